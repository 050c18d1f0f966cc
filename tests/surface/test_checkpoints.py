"""Checkpoints as people save them."""

import argparse

import keras
import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import tensorlift
from tensorlift.frameworks.checkpoints import TrustedCheckpoint
from tensorlift.frameworks.keras import runner as keras_runner
from tensorlift.frameworks.torch import runner as torch_runner


def tied(width=4):
    model = nn.Sequential(nn.Embedding(5, width), nn.BatchNorm1d(width), nn.Linear(width, 5))
    model[2].weight = model[0].weight
    return model


def prefixed(model, prefix):
    return {prefix + name: value for name, value in model.state_dict().items()}


TORCH_SAVERS = {
    "plain.pt": lambda model, path: torch.save(model.state_dict(), path),
    "parallel.pth": lambda model, path: torch.save(prefixed(model, "module."), path),
    "nested.bin": lambda model, path: torch.save({"epoch": 3, "model": model.state_dict()}, path),
    "lightning.ckpt": lambda model, path: torch.save(
        {"state_dict": prefixed(model, "model._orig_mod.")}, path
    ),
    "own-names.pt": lambda model, path: torch.save(
        {"generator": prefixed(model, "net."), "optimizer": {"state": {}}, "best": np.float64(0.5)},
        path,
    ),
    "safetensors.bin": lambda model, path: safetensors.torch.save_model(model, str(path)),
    "tied.safetensors": lambda model, path: safetensors.torch.save_model(model, str(path)),
}


@pytest.mark.parametrize("name", TORCH_SAVERS)
def test_a_pytorch_checkpoint_loads(name, tmp_path):
    trained, model = tied(), tied()
    TORCH_SAVERS[name](trained, tmp_path / name)
    torch_runner.load(model, tmp_path / name)
    torch.testing.assert_close(model.state_dict(), trained.state_dict(), rtol=0, atol=0)


def test_a_missing_an_extra_and_a_misshapen_tensor_are_named():
    state = {**tied().state_dict(), "1.bias": torch.ones(9), "spare": torch.ones(1)}
    del state["2.bias"]
    expected = r"missing: `2.bias`; extra: `spare`; misshapen: `1.bias` is \(9,\)"
    with pytest.raises(tensorlift.SourceError, match=expected):
        torch_runner.load(tied(), state)


def test_two_state_dicts_that_fit_are_not_guessed_between():
    with pytest.raises(tensorlift.SourceError, match=r"\['student', 'teacher'\]"):
        torch_runner.load(tied(), {name: tied().state_dict() for name in ("student", "teacher")})


def test_a_git_lfs_pointer_is_named_as_such(tmp_path):
    (tmp_path / "net.pt").write_text("version https://git-lfs.github.com/spec/v1\nsize 9\n")
    with pytest.raises(tensorlift.SourceError, match="git lfs pull"):
        torch_runner.load(tied(), tmp_path / "net.pt")


def test_two_values_for_one_tied_tensor_are_refused():
    with pytest.raises(tensorlift.SourceError, match="ties"):
        torch_runner.load(tied(), {**tied().state_dict(), "2.weight": torch.ones(5, 4)})


def test_a_pickled_object_loads_only_when_trusted(tmp_path):
    trained, model, path = tied(), tied(), tmp_path / "run.pt"
    torch.save({"state_dict": trained.state_dict(), "options": argparse.Namespace()}, path)
    with pytest.raises(tensorlift.SourceError, match="--trust-pickle"):
        torch_runner.load(model, path)
    torch_runner.load(model, TrustedCheckpoint(str(path)))
    assert torch.equal(model[0].weight, trained[0].weight)


def dense(*widths):
    stack = [keras.layers.Dense(width) for width in widths]
    return keras.Sequential([keras.Input((3,)), keras.layers.Dropout(0.1), *stack])


@pytest.mark.parametrize("name", ["net.weights.h5", "net.keras", "legacy.h5"])
def test_a_keras_checkpoint_loads_without_its_optimizer(name, tmp_path):
    trained, model = dense(4, 2), dense(4, 2)
    trained.compile("adam", "mse", metrics=["mae"], run_eagerly=True)
    trained.train_on_batch(np.ones((2, 3)), np.ones((2, 2)))
    (trained.save_weights if "weights" in name else trained.save)(tmp_path / name)
    keras_runner.load(model, tmp_path / name)
    for got, wanted in zip(model.get_weights(), trained.get_weights(), strict=True):
        np.testing.assert_array_equal(got, wanted)


def test_a_keras_checkpoint_with_a_further_layer_is_refused(tmp_path):
    dense(4, 2, 7).save_weights(tmp_path / "net.weights.h5")
    with pytest.raises(tensorlift.SourceError, match=r"extra: .*\(2, 7\)"):
        keras_runner.load(dense(4, 2), tmp_path / "net.weights.h5")


def test_keras_weights_have_the_same_names_in_every_instance():
    assert list(keras_runner.weights(dense(4))) == ["layers.1.kernel", "layers.1.bias"]
    assert list(keras_runner.weights(dense(4))) == ["layers.1.kernel", "layers.1.bias"]


def test_a_saved_keras_model_with_code_in_it_needs_trust(tmp_path):
    model = keras.Sequential([keras.Input((3,)), keras.layers.Lambda(lambda x: x * 2)])
    model.save(tmp_path / "net.keras")
    with pytest.raises(tensorlift.SourceError, match="--trust-pickle"):
        tensorlift.inspect(tmp_path / "net.keras")


@pytest.mark.parametrize("name", ["net.pt", "net.safetensors", "net.weights.h5"])
def test_a_truncated_checkpoint_is_refused(name, tmp_path):
    path = tmp_path / name
    runner, model = (keras_runner, dense(4)) if "h5" in name else (torch_runner, tied())
    torch.save(model.state_dict(), path) if name == "net.pt" else runner.save(model, path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(tensorlift.SourceError, match="cut short"):
        runner.load(model, path)
