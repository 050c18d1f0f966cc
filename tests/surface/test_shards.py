"""A checkpoint in shards, whose large weights stay in files unless the translation is verified."""

import json

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import tensorlift
from tensorlift.frameworks import installed, spilling

X = np.random.default_rng(0).normal(size=(2, 600)).astype("float32")


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(600, 500), nn.Linear(500, 700)
        self.norm = nn.LayerNorm(700)

    def forward(self, x):
        return self.norm(self.second(self.first(x).tanh()))


def sharded(model, folder, dtype=torch.float32):
    homes = {name: f"{name.partition('.')[0]}.safetensors" for name in model.state_dict()}
    for file in {*homes.values()}:
        own = {name: x.to(dtype) for name, x in model.state_dict().items() if homes[name] == file}
        safetensors.torch.save_file(own, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    return folder


@pytest.mark.parametrize(
    ("target", "dtype", "verify", "spilled"),
    [
        ("flax", torch.float32, False, 2),
        ("flax", torch.bfloat16, False, 4),
        ("onnx", torch.float32, False, 2),
        ("keras", torch.float32, False, 2),
        ("keras", torch.float32, True, 0),
    ],
)
def test_shards_give_the_same_model(target, dtype, verify, spilled, tmp_path, monkeypatch):
    model, copies, copy = Net().to(dtype).float(), [], spilling.Store.copy
    monkeypatch.setattr(spilling.Store, "copy", lambda *given: copies.append(1) or copy(*given))
    folder = sharded(model, tmp_path, dtype)
    result = tensorlift.migrate(Net, X, to=target, weights=folder, verify=verify)
    assert len(copies) == spilled
    found = installed.model_runner(target).call(result.load(), [X])
    np.testing.assert_allclose(found, model(torch.tensor(X)).detach(), atol=2e-5)


def test_a_missing_shard_is_named(tmp_path):
    sharded(Net(), tmp_path)
    (tmp_path / "second.safetensors").unlink()
    with pytest.raises(tensorlift.SourceError, match=r"second\.safetensors"):
        tensorlift.migrate(Net, X, to="keras", weights=tmp_path, verify=False)
