"""One test for each cell of the README's tables of sources against targets."""

import json
import textwrap

import numpy as np
import pytest
import torch
from exported_models import export
from model_cases import import_path

import tensorlift
from tensorlift.cli.commands import run

MODELS = {
    "torch": """
        from torch import nn

        def Net():
            return nn.Sequential(nn.Linear(6, 4), nn.LayerNorm(4), nn.Tanh(), nn.Linear(4, 2))
    """,
    "keras": """
        import keras
        from keras import layers

        def Net():
            return keras.Sequential(
                [keras.Input((6,)), layers.Dense(4), layers.LayerNormalization(), layers.Dense(2)]
            )
    """,
    "flax": """
        from flax import nnx

        class Net(nnx.Module):
            def __init__(self, rngs):
                self.dense, self.norm = nnx.Linear(6, 4, rngs=rngs), nnx.LayerNorm(4, rngs=rngs)

            def __call__(self, x):
                return nnx.tanh(self.norm(self.dense(x)))
    """,
    "linen": """
        import flax.linen as nn

        class Net(nn.Module):
            @nn.compact
            def __call__(self, x):
                return nn.tanh(nn.LayerNorm()(nn.Dense(4)(x)))
    """,
    "equinox": """
        import equinox as eqx
        import jax.numpy as jnp

        class Net(eqx.Module):
            dense: eqx.nn.Linear
            norm: eqx.nn.LayerNorm

            def __init__(self, key):
                self.dense, self.norm = eqx.nn.Linear(6, 4, key=key), eqx.nn.LayerNorm(4)

            def __call__(self, x):
                return jnp.tanh(self.norm(self.dense(x)))
    """,
}
FUNCTIONS = {
    "jax": "import jax.numpy as jnp\n\ndef loss(w, x):\n    return jnp.tanh(x @ w).sum()\n",
    "torch": "import torch\n\ndef loss(w, x):\n    return torch.tanh(x @ w).sum()\n",
    "tensorflow": (
        "import tensorflow as tf\n\ndef loss(w, x):\n    return tf.reduce_sum(tf.tanh(x @ w))\n"
    ),
}
X = np.random.default_rng(0).normal(size=(2, 6)).astype("float32")


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (source, target)
        for source in [*MODELS, "onnx"]
        for target in ("torch", "keras", "flax", "onnx")
        if source != target
    ],
)
def test_models(source, target, tmp_path):
    path = tmp_path / "net.py"
    path.write_text(textwrap.dedent(MODELS.get(source, MODELS["torch"])))
    entry = import_path(path).Net
    if source == "onnx":
        torch.manual_seed(0)
        entry = export(entry(), [X], tmp_path / "net.onnx")
    report = tensorlift.migrate(entry, X, to=target).report
    assert (report.source, report.target, report.ok) == (source, target, True)


@pytest.mark.parametrize("target", ["jax", "numpy", "torch", "tensorflow", "onnx"])
@pytest.mark.parametrize("source", FUNCTIONS)
def test_gradients(source, target, tmp_path, capsys):
    (tmp_path / "losses.py").write_text(FUNCTIONS[source])
    options = ["--grad", "-i", "6x3", "-i", "2x6", "--to", target, "--json"]
    assert run(["decompile", f"{tmp_path}/losses.py:loss", *options]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["source"], report["target"], report["ok"]) == (source, target, True)
