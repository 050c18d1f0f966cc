"""Exported graphs as sources. `migrate` runs the printed code against onnxruntime."""

import pytest
import torch
from exported_models import CASES, exported

import tensorlift
from tensorlift.cli.commands import run


@pytest.mark.parametrize("target", ["torch", "keras", "flax"])
@pytest.mark.parametrize("name", CASES)
def test_graphs_compute_the_same(name, target, tmp_path):
    result = tensorlift.migrate(exported(name, tmp_path), *CASES[name][1], to=target)
    assert result.report.ok


def test_the_class_has_layers_that_train(tmp_path):
    inputs = CASES["shared"][1]
    model = tensorlift.migrate(exported("shared", tmp_path), *inputs, to="torch").model
    assert {torch.nn.Embedding, torch.nn.Linear} <= set(map(type, model.modules()))
    model(*map(torch.tensor, inputs)).square().sum().backward()
    assert all(weight.grad is not None for weight in model.parameters())


def test_a_saved_folder_is_checked_again(tmp_path):
    source, folder = str(exported("patches", tmp_path)), str(tmp_path / "out")
    assert run(["migrate", source, "--to", "torch", "-o", folder]) == 0
    assert run(["verify", folder]) == 0
