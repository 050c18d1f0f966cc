"""PyTorch and TensorFlow functions and their gradients as saved ONNX files."""

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
import torch
from torch.nn import functional

import tensorlift
from tensorlift import trees

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape).astype("float32")


def torch_loss(params, images, labels):
    maps = functional.max_pool2d(functional.gelu(functional.conv2d(images, params["kernel"])), 2)
    tokens = functional.layer_norm(maps.flatten(2).mT, (4,))
    mixed = functional.scaled_dot_product_attention(tokens, tokens, tokens, is_causal=True)
    return functional.cross_entropy(functional.silu(mixed).mean(1) @ params["head"], labels)


def torch_arithmetic(x, counts):
    rounded = x // 0.3, x % -0.7, counts // -2, counts % -2, counts.sum(), counts / 2
    return *rounded, functional.gelu(x), functional.softplus(x), x.argmax(1), *x.topk(2)


def tensorflow_gradient(kernel, images):
    with tf.GradientTape() as tape:
        tape.watch(kernel)
        maps = tf.nn.max_pool2d(tf.nn.relu(tf.nn.conv2d(images, kernel, 1, "SAME")), 2, 2, "VALID")
        loss = tf.reduce_mean(tf.nn.log_softmax(maps) ** 2)
    return loss, tape.gradient(loss, kernel)


PARAMS = {"kernel": floats(4, 2, 3, 3), "head": floats(4, 3)}
CASES = {
    "torch-gradient": (
        torch.func.grad(torch_loss),
        torch.tensor,
        (PARAMS, floats(2, 2, 6, 6), np.array([2, 0])),
    ),
    "torch-arithmetic": (torch_arithmetic, torch.tensor, (floats(2, 3), np.array([-7, 0, 7]))),
    "tensorflow-gradient": (
        tensorflow_gradient,
        tf.constant,
        (floats(3, 3, 2, 4), floats(2, 4, 4, 2)),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_saved_file_agrees_with_its_source(name, tmp_path):
    function, to_tensor, arrays = CASES[name]
    args = trees.map_leaves(to_tensor, arrays)
    path = tensorlift.decompile(function, *args, to="onnx").save(tmp_path / "function.onnx")
    session = onnxruntime.InferenceSession(path)
    names = [entry.name for entry in session.get_inputs()]
    actual = session.run(None, dict(zip(names, trees.leaves(arrays), strict=True)))
    for got, wanted in zip(actual, trees.leaves(function(*args)), strict=True):
        np.testing.assert_allclose(got, wanted.numpy(), rtol=1e-4, atol=1e-5, strict=True)
