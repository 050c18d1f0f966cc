"""Equinox models as sources. `migrate` runs the printed code against them."""

from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import pytest
from model_cases import import_path
from rotation import in_turns

import tensorlift
from tensorlift.cli.commands import run
from tensorlift.frameworks import installed

SOURCES = Path(__file__).parent / "sources"
IDS = np.array([[3, 1, 4, 0, 0], [2, 7, 1, 8, 0]], "int32")
INPUTS = {
    "autoencoder.py:Autoencoder": ["2x2x8x8"],
    "digit_net.py:DigitNet": ["2x1x8x8"],
    "expressions.py:Expressions": ["2x3x4", IDS[:, :2] % 2],
    "normed_net.py:NormedNet": ["4x2x5x5"],
    "rotary_layer.py:RotaryLayer": ["2x5x8"],
    "sampler.py:Sampler": ["2x4"],
    "tagger.py:Tagger": ["2x4x3"],
    "text_classifier.py:TextClassifier": [IDS],
}


@pytest.mark.parametrize(
    ("entry", "target"), in_turns(zip(INPUTS), lambda _: ["flax", "torch", "keras"])
)
def test_models_compute_the_same(entry, target):
    result = tensorlift.migrate(f"{SOURCES}/{entry}", *INPUTS[entry], to=target)
    assert result.report.ok
    assert "vmap(" not in result.code


def test_serialised_leaves_load(tmp_path):
    entry = import_path(SOURCES / "digit_net.py").DigitNet
    model = entry(jax.random.key(7))
    eqx.tree_serialise_leaves(tmp_path / "net.eqx", model)
    x = np.random.default_rng(0).normal(size=(2, 1, 8, 8)).astype("float32")
    result = tensorlift.migrate(entry, x, to="torch", weights=tmp_path / "net.eqx", verify=False)
    found = installed.model_runner("torch").call(result.model, [x])
    np.testing.assert_allclose(found, jax.vmap(model)(x), rtol=1e-5, atol=1e-6)


def test_a_saved_folder_is_checked_again(tmp_path):
    entry, folder = f"{SOURCES}/digit_net.py:DigitNet", str(tmp_path / "out")
    assert run(["migrate", entry, "--to", "torch", "-i", "2x1x8x8", "-o", folder]) == 0
    assert run(["verify", folder]) == 0
