"""The examples of docs/gradients.md, the command line, and a machine without JAX."""

import re
import runpy
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import torch

import tensorlift
from tensorlift.cli.commands import run

PAGE = (Path(__file__).parents[2] / "docs" / "gradients.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)

# Neither function names its framework, which only the file's imports tell.
FILES = {
    "torch": (
        "import torch\n\ndef loss(w, x):\n    hidden = (x @ w).tanh()\n    return hidden.sum()\n"
    ),
    "tensorflow": (
        "import tensorflow as tf\n\ndef loss(w, x):\n    hidden = x * w\n    return hidden[0, 0]\n"
    ),
}


def run_example(position, folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    (folder / "gate.py").write_text(EXAMPLES[position])
    return runpy.run_path(str(folder / "gate.py"))


def test_the_printed_backward_pass_serves_an_autograd_function(tmp_path, monkeypatch):
    names = run_example(0, tmp_path, monkeypatch)
    inputs = [torch.randn(7, 3, requires_grad=True), names["w"].requires_grad_()]
    own, printed = (
        torch.autograd.grad(gate(*inputs).square().sum(), inputs)
        for gate in (names["gate"], names["Gate"].apply)
    )
    torch.testing.assert_close(printed, own, rtol=1e-4, atol=1e-4)
    (shown,) = re.findall(r"```py\n(.*?)```", PAGE, re.DOTALL)
    assert textwrap.indent(shown, "    ") in (tmp_path / "torch_gate.py").read_text()


def test_the_printed_backward_pass_serves_a_custom_gradient(tmp_path, monkeypatch):
    names = run_example(1, tmp_path, monkeypatch)
    inputs = [names["x"], names["w"]]

    def gradients(gate):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            loss = tf.reduce_sum(gate(*inputs) ** 2)
        return tape.gradient(loss, inputs)

    # As an argument of a `tf.function`, it would lose its decorator.
    compiled = tf.function(lambda: gradients(names["edited_gate"]))
    for printed, own in zip(compiled(), gradients(names["gate"])):
        np.testing.assert_allclose(printed, own, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("source", FILES)
def test_the_command_tells_the_framework_and_differentiates(source, tmp_path, capsys):
    (tmp_path / "losses.py").write_text(FILES[source])
    arguments = ["--grad", "--with-value", "-i", "f32[3]", "-i", "f32[batch,3]", "--to", "numpy"]
    assert run(["decompile", f"{tmp_path / 'losses.py'}:loss", *arguments]) == 0
    code = capsys.readouterr().out
    assert "def loss_value_and_grad(w, x):" in code
    assert re.search(r"# Backward through `hidden = .*` \(losses.py:4\)\n    d_\w+ = ", code)


def test_the_gradient_of_what_is_no_scalar_is_wrong_usage(tmp_path, capsys):
    (tmp_path / "losses.py").write_text("def loss(w):\n    return w * w\n")
    arguments = ["--grad", "--from", "pytorch", "-i", "f32[3]"]
    assert run(["decompile", f"{tmp_path / 'losses.py'}:loss", *arguments]) == 2
    assert "only a scalar has a gradient" in capsys.readouterr().err


@pytest.mark.parametrize("target", ["jax", "numpy", "torch", "tensorflow"])
def test_a_nan_is_traced_to_the_source_line(target):
    def length(x):
        squared = (x * x).sum()
        return squared.sqrt()

    result = tensorlift.decompile(torch.func.grad(length), torch.zeros(3), to=target, find_nan=True)
    # The root's gradient is infinite, and the NaN comes where the product multiplies that by 0.
    assert result.nan.origin.line == length.__code__.co_firstlineno + 1


def test_neither_source_needs_jax(tmp_path):
    script = textwrap.dedent("""
        import sys
        sys.modules["jax"] = sys.modules["jaxlib"] = None
        from tensorlift.cli.commands import run
        for name, target in (("torch", "numpy"), ("tensorflow", "torch")):
            inputs = ["-i", "f32[3]", "-i", "f32[2,3]", "--to", target, "--find-nan"]
            assert run(["decompile", f"{name}_loss.py:loss", "--grad", *inputs]) == 0
    """)
    for source, text in FILES.items():
        (tmp_path / f"{source}_loss.py").write_text(text)
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("def loss_grad(w, x):") == 2
