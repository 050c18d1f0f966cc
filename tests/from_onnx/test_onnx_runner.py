"""An ONNX file as one side of the verifier."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import tensorlift
from tensorlift.frameworks.onnx import runner

pytestmark = pytest.mark.filterwarnings("ignore")


def network(activation):
    torch.manual_seed(0)
    layers = nn.Conv1d(3, 4, 3), activation, nn.Flatten(), nn.Linear(24, 5), nn.LayerNorm(5)
    return nn.Sequential(*layers).eval()


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "net.onnx"
    free = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}}
    torch.onnx.export(network(nn.GELU()), (torch.zeros(2, 3, 8),), path, dynamo=False, **free)
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="data", size_threshold=0)
    return path


def test_a_file_is_checked_with_perturbed_weights_and_not_in_training(file):
    report = tensorlift.verify(runner.Model(file), network(nn.GELU()))
    assert report.ok, report
    assert report["outputs, perturbed weights"].verdict.value == "passed"
    assert report["gradients and training"].reason == runner.NO_TRAINING
    assert not tensorlift.verify(runner.Model(file), network(nn.GELU("tanh"))).ok


def test_rewritten_weights_are_run_and_saved(file, tmp_path):
    model, x = runner.Model(file), np.ones((3, 3, 8), np.float32)
    before = model(x)
    runner.write(model.weights["4.bias"], np.full(5, 2.0))
    runner.save(model, tmp_path / "other.onnx")
    for changed in (model, runner.Model(tmp_path / "other.onnx")):
        np.testing.assert_allclose(changed(x), before + 2, atol=1e-5)


def test_missing_external_data_is_named(file):
    (file.parent / "data").unlink()
    with pytest.raises(tensorlift.Error, match="`data`, which is not there"):
        runner.Model(file)
