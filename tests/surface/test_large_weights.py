"""Large weights take ways of their own, which spare copies."""

import gc

import keras
import numpy as np
import onnx
import pytest
import torch
from torch import nn

import tensorlift
from tensorlift.checking import gradients, parity
from tensorlift.frameworks import buffers, installed

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(2, 1100)).astype("float32")


class Wide(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden = nn.Linear(1100, 1001)
        self.head = nn.Linear(1001, 3)

    def forward(self, x):
        return self.head(self.hidden(x).tanh())


@pytest.mark.parametrize("shape", [(), (0, 3), (5, 7), (1025, 300), (65, 4100), (3, 4, 5)])
def test_a_transposed_array_is_copied_whole(shape):
    value = RANDOM.normal(size=shape).T
    copy = buffers.aligned(value.shape, "float32", value)
    np.testing.assert_array_equal(copy, value.astype("float32"))
    assert copy.flags.c_contiguous
    assert not copy.size or copy.ctypes.data % 64 == 0


@pytest.mark.parametrize("target", ["keras", "flax", "onnx"])
def test_they_arrive(target):
    model = Wide()
    result = tensorlift.migrate(Wide, X, to=target, weights=model)
    found = installed.model_runner(target).call(result.load(), [X])
    np.testing.assert_allclose(found, model(torch.tensor(X)).detach(), atol=1e-5)
    if target == "onnx":
        onnx.checker.check_model(result.weights_path, full_check=True)
        assert len(onnx.load(result.weights_path).graph.input) == 1


def test_no_layer_of_the_translation_outlives_the_call():
    def wide_layers():
        gc.collect()
        return sum(type(x) is keras.layers.Dense and x.units == 1001 for x in gc.get_objects())

    keras.saving.get_custom_objects().pop("Custom>Wide", None)
    before = wide_layers()
    tensorlift.migrate(Wide, X, to="keras", verify=False)
    assert wide_layers() <= before


@pytest.mark.parametrize("is_given", [False, True])
def test_unverified_parity_data_fits_the_saved_weights(is_given, tmp_path):
    weights = Wide() if is_given else None
    result = tensorlift.migrate(Wide, X, to="flax", weights=weights, verify=False)
    ((_, (stored,)),) = parity.read(result.save(tmp_path) / parity.DATA_FILE).runs
    np.testing.assert_allclose(result.model(X), stored, atol=1e-5)


@pytest.mark.parametrize("kind", ["dense", "rank one", "one row", "last value"])
def test_a_digest_keeps_the_distance_of_two_gradients(kind):
    first = RANDOM.normal(size=(1100, 1001)).astype("float32")
    change = RANDOM.normal(size=first.shape).astype("float32") / 1000
    if kind == "rank one":
        change = np.outer(change[:, 0], first[0])
    elif kind != "dense":
        change.flat[: -1001 if kind == "one row" else -1] = 0
    found = np.linalg.norm(gradients._digest(first + change) - gradients._digest(first))
    assert found == pytest.approx(np.linalg.norm(change), rel=0.1)
