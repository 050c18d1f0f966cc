"""Flax NNX and Linen models as sources. `migrate` runs the printed code against them."""

import jax
import numpy as np
import orbax.checkpoint
import pytest
from flax import nnx, serialization
from flax_cases import define, example, write
from flax_sources import LINEN, NNX
from rotation import in_turns

import tensorlift
from tensorlift.cli.commands import run
from tensorlift.frameworks import installed

SOURCES = {f"nnx-{name}": case for name, case in NNX.items()} | {
    f"linen-{name}": case for name, case in LINEN.items()
}
SMALL_NNX = """
class Net(nnx.Module):
    def __init__(self, rngs):
        self.dense = nnx.Linear(6, 3, rngs=rngs)
        self.norm = nnx.BatchNorm(3, use_running_average=True, rngs=rngs)

    def __call__(self, x):
        return self.norm(self.dense(x))
"""
SMALL_LINEN = """
class Net(nn.Module):
    @nn.compact
    def __call__(self, x, train=False):
        return nn.BatchNorm(use_running_average=not train)(nn.Dense(3)(x))
"""


def targets_of(name):
    return ["torch", "keras", *["flax"] * name.startswith("linen")]


@pytest.mark.parametrize(("name", "target"), in_turns(zip(SOURCES), targets_of))
def test_models_compute_the_same(name, target, tmp_path):
    source, shape = SOURCES[name]
    result = tensorlift.migrate(define(tmp_path, source), example(shape), to=target)
    assert result.report.ok
    assert "get_parameter" not in result.code
    assert not any(note.topic == "graph" for note in result.report.notes)


def shifted(tree):
    random = np.random.default_rng(0)
    return jax.tree.map(lambda x: x + random.uniform(0.1, 1, x.shape).astype(x.dtype), tree)


def stored(tree, form, folder):
    if form == "msgpack":
        (folder / "weights.msgpack").write_bytes(serialization.msgpack_serialize(tree))
        return folder / "weights.msgpack"
    with orbax.checkpoint.StandardCheckpointer() as checkpointer:
        checkpointer.save(folder / "checkpoint", tree)
    return folder / "checkpoint"


def output_of(result, x):
    return installed.model_runner(result.target).call(result.model, [x])


@pytest.mark.parametrize("form", ["orbax", "msgpack"])
def test_nnx_checkpoints_load(form, tmp_path):
    entry, x = define(tmp_path, SMALL_NNX), example((6,))
    model = entry(nnx.Rngs(1))
    nnx.update(model, shifted(nnx.state(model)))
    state = nnx.state(model)
    path = stored(nnx.to_pure_dict(state) if form == "msgpack" else state, form, tmp_path)
    result = tensorlift.migrate(entry, x, to="torch", weights=path, verify=False)
    np.testing.assert_allclose(output_of(result, x), model(x), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("form", ["orbax", "msgpack"])
def test_linen_checkpoints_load_from_a_trainers_state(form, tmp_path):
    entry, x = define(tmp_path, SMALL_LINEN), example((6,))
    variables = shifted(entry().init(jax.random.key(1), x))
    state = {**variables, "opt_state": {"mu": shifted(variables["params"])}}
    path = stored(state, form, tmp_path)
    result = tensorlift.migrate(entry, x, to="torch", weights=path, verify=False)
    expected = entry().apply(variables, x)
    np.testing.assert_allclose(output_of(result, x), expected, rtol=1e-5, atol=1e-6)


def test_a_checkpoint_that_lacks_a_weight_is_refused(tmp_path):
    entry, x = define(tmp_path, SMALL_LINEN), example((6,))
    path = stored({"params": entry().init(jax.random.key(1), x)["params"]}, "msgpack", tmp_path)
    with pytest.raises(tensorlift.SourceError, match="mean"):
        tensorlift.migrate(entry, x, to="torch", weights=path, verify=False)


@pytest.mark.parametrize("source", [SMALL_NNX, SMALL_LINEN], ids=["nnx", "linen"])
def test_a_saved_folder_is_checked_again(source, tmp_path):
    folder, entry = str(tmp_path / "out"), f"{write(tmp_path, source)}:Net"
    assert run(["migrate", entry, "--to", "torch", "-i", "2x6", "-o", folder]) == 0
    assert run(["verify", folder]) == 0
