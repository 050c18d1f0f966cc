"""The tool's own time and memory. Given a job as JSON, this file measures it in a new process."""

import json
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import psutil
from timing import row, seconds, side_by_side


def program(equations):
    """A gradient of about that many equations, whose steps differ so that no loop can hold them."""
    import jax
    import jax.numpy as jnp

    steps = [jnp.tanh, jnp.sin, jnp.cos, jnp.square, jax.lax.logistic]

    def loss(x, w):
        for turn in range(equations * 10 // 118):
            x = steps[turn * turn % 7 % 5](x * w + turn) - x
        return x.sum()

    return jax.grad(loss, (0, 1)), jnp.ones(8), jnp.ones(8)


def gpt2():
    import transformers

    return transformers.GPT2LMHeadModel(transformers.GPT2Config(use_cache=False))


def measured(job, with_files=True):
    """The seconds that `job` takes, and the most resident memory that it adds."""
    process, done = psutil.Process(), threading.Event()

    def held():
        memory = process.memory_info()
        return memory.rss - (0 if with_files else memory.shared)

    peaks = [held()]

    def watch():
        while not done.wait(0.01):
            peaks.append(held())

    threading.Thread(target=watch, daemon=True).start()
    taken = seconds(job)
    done.set()
    return taken, max(*peaks, held()) - peaks[0]


def work(kind, *given):
    import numpy as np
    from networks import NETWORKS
    from subjects import chain

    import tensorlift

    if kind == "equations":
        tensorlift.decompile(*program(50), verify=False)
        return measured(lambda: tensorlift.decompile(*program(*given), verify=False))
    target = given[-1]
    tensorlift.migrate(chain, "2x4", to=target, init={"depth": 2, "width": 4})
    if kind == "chain":
        init, x = {"depth": given[0], "width": given[1]}, f"2x{given[1]}"
        options = {"init": init, "weights": given[2], "verify": False}
        return measured(lambda: tensorlift.migrate(chain, x, to=target, **options), not given[2])
    if kind == "GPT-2":
        from transformers import GPT2LMHeadModel  # noqa: F401  It belongs to the frameworks' own.

        entry, x = gpt2, np.arange(32).reshape(2, 16)
    else:
        entry, x = NETWORKS[2].entry("torch"), NETWORKS[2].inputs("torch", 1)
    return measured(
        lambda: tensorlift.migrate(entry, x, to=target, weights=given[0], verify=given[1])
    )


def apart(*job):
    done = subprocess.run(
        [sys.executable, __file__, json.dumps(job)], capture_output=True, text=True
    )
    if done.returncode:
        raise SystemExit(done.stderr[-2000:])
    return json.loads(done.stdout.splitlines()[-1])


def megabytes(count):
    return f"{count / 1e6:,.0f} MB"


def tenfold(what, smaller, larger):
    (first_time, first_memory), (time, memory) = apart(*smaller), apart(*larger)
    row(f"{what}: time", (time / first_time, time, first_time), 14)
    row(f"{what}: memory", (memory / max(first_memory, 1), memory, first_memory), 11, megabytes)


def start_up():
    def run(*command):
        return lambda: subprocess.run(command, capture_output=True, check=True)

    ours = run(Path(sys.executable).with_name("tensorlift"), "--help")
    row(
        "`tensorlift --help` against importing NumPy",
        side_by_side(ours, run(sys.executable, "-c", "import numpy")),
        2,
    )


def decompiling():
    import jax

    import tensorlift

    def trace():
        function, *args = program(10_000)
        return jax.make_jaxpr(function)(*args)

    tensorlift.decompile(*program(50), verify=False)
    title = f"Decompiling {len(trace().eqns):,} equations against `make_jaxpr`"
    row(
        title,
        side_by_side(
            lambda: tensorlift.decompile(*program(10_000), verify=False), trace, 3, warm=0
        ),
        4,
    )


def growth():
    tenfold("100,000 against 10,000 equations", ("equations", 10_000), ("equations", 100_000))
    tenfold("300 against 30 layers", *(("chain", n, 256, None, "keras") for n in (30, 300)))
    tenfold("200 M against 20 M weights", *(("chain", 5, n, None, "keras") for n in (2000, 6325)))


def checkpoints():
    import safetensors.torch
    from networks import NETWORKS

    for title, entry in (("GPT-2", gpt2), ("VGG16", NETWORKS[2].entry("torch"))):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.safetensors")
            safetensors.torch.save_model(entry(), path)
            for verify, goal in ((False, 3), (True, 5)):
                size, (_, memory) = path.stat().st_size, apart(title, str(path), verify, "keras")
                what = f"{title} to Keras, {'' if verify else 'un'}verified, against its file"
                row(what, (memory / size, memory, size), goal, megabytes)


def shards():
    import safetensors.torch
    import torch

    with tempfile.TemporaryDirectory() as folder:
        homes = {}
        for at in range(32):
            tensors = {f"{at}.weight": torch.eye(4096), f"{at}.bias": torch.zeros(4096)}
            safetensors.torch.save_file(tensors, Path(folder, f"{at}.safetensors"))
            homes |= dict.fromkeys(tensors, f"{at}.safetensors")
        Path(folder, "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
        for title in ("Keras", "Flax", "ONNX"):
            size, (_, memory) = (
                32 * 4096 * 4097 * 4,
                apart("chain", 32, 4096, folder, title.lower()),
            )
            what = f"32 shards to {title}, against their size"
            row(what, (memory / size, memory, size), 1, megabytes)


PARTS = {part.__name__: part for part in (start_up, decompiling, growth, checkpoints, shards)}

if __name__ == "__main__":
    if sys.argv[1:2] and sys.argv[1].startswith("["):
        print(json.dumps(work(*json.loads(sys.argv[1]))))
    else:
        for name in sys.argv[1:] or PARTS:
            PARTS[name]()
