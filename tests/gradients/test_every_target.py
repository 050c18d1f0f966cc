"""Both sources against all five targets. `TENSORLIFT_UPDATE=1` rewrites the snapshots."""

import math
import os
import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import torch
import torch.nn.functional as F

import tensorlift
from tensorlift import trees
from tensorlift.decompiling.pipeline import gradient_of
from tensorlift.frameworks.installed import function_runner
from tensorlift.options import FUNCTION_TARGETS

SNAPSHOTS = Path(__file__).parent / "snapshots"
RANDOM = np.random.default_rng(0)


def normal(*shape):
    return (0.5 * RANDOM.normal(size=shape)).astype("float32")


def torch_cnn(params, images, labels):
    features = F.relu(F.conv2d(images, params["conv1"], params["bias1"], padding=1))
    pooled = F.max_pool2d(features, 2)
    hidden = F.relu(F.conv2d(pooled, params["conv2"], stride=2))
    logits = F.linear(hidden.flatten(1), params["dense"], params["bias"])
    return F.cross_entropy(logits, labels)


def torch_block(params, x):
    batch, steps, width = x.shape
    normed = F.layer_norm(x, (width,), params["gain"], params["shift"])
    qkv = F.linear(normed, params["projection"], params["projection_bias"])
    q, k, v = qkv.split(width, dim=-1)
    q = q.view(batch, steps, 2, -1).transpose(1, 2)
    k = k.view(batch, steps, 2, -1).transpose(1, 2)
    v = v.view(batch, steps, 2, -1).transpose(1, 2)
    scores = q @ k.transpose(-2, -1) / math.sqrt(width // 2)
    mask = torch.ones(steps, steps, dtype=torch.bool).triu(1)
    weights = scores.masked_fill(mask, -math.inf).softmax(-1)
    mixed = (weights @ v).transpose(1, 2).reshape(batch, steps, width)
    x = x + mixed @ params["out"]
    hidden = F.gelu(x @ params["up"])
    y = x + hidden @ params["down"]
    return y.square().mean()


def tf_cnn(params, images, labels):
    features = tf.nn.relu(tf.nn.conv2d(images, params["conv1"], 1, "SAME") + params["bias1"])
    pooled = tf.nn.max_pool2d(features, 2, 2, "VALID")
    hidden = tf.nn.relu(tf.nn.conv2d(pooled, params["conv2"], 2, "SAME"))
    logits = tf.reshape(hidden, [tf.shape(hidden)[0], -1]) @ params["dense"] + params["bias"]
    return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))


def tf_block(params, x):
    batch, steps, width = x.shape
    mean, variance = tf.nn.moments(x, [-1], keepdims=True)
    normed = (x - mean) * tf.math.rsqrt(variance + 1e-5) * params["gain"] + params["shift"]
    qkv = normed @ params["projection"] + params["projection_bias"]
    q, k, v = tf.split(qkv, 3, axis=-1)
    q = tf.transpose(tf.reshape(q, [batch, steps, 2, -1]), [0, 2, 1, 3])
    k = tf.transpose(tf.reshape(k, [batch, steps, 2, -1]), [0, 2, 1, 3])
    v = tf.transpose(tf.reshape(v, [batch, steps, 2, -1]), [0, 2, 1, 3])
    scores = tf.matmul(q, k, transpose_b=True) / math.sqrt(width // 2)
    mask = tf.linalg.band_part(tf.ones([steps, steps], tf.bool), -1, 0)
    weights = tf.nn.softmax(tf.where(mask, scores, -1e9))
    mixed = tf.reshape(tf.transpose(weights @ v, [0, 2, 1, 3]), [batch, steps, width])
    x = x + mixed @ params["out"]
    hidden = tf.nn.gelu(x @ params["up"])
    y = x + hidden @ params["down"]
    return tf.reduce_mean(tf.square(y))


def torch_flow(w, x):
    rows = x.clone()
    rows[:, 1:] -= x[:, :1].detach()
    hidden = torch.cond(x.sum() > 0, lambda: F.silu(rows @ w), lambda: rows.cos() * w[0], ())
    return hidden.logsumexp(1).mean()


def tf_flow(w, x):
    rows = x - tf.stop_gradient(x[:, :1])
    hidden = tf.cond(
        tf.reduce_sum(x) > 0, lambda: tf.nn.silu(rows @ w), lambda: tf.cos(rows) * w[0]
    )
    _, hidden = tf.while_loop(lambda i, _: i < 2, lambda i, h: (i + 1, tf.tanh(h @ w)), (0, hidden))
    return tf.reduce_mean(tf.reduce_logsumexp(hidden, 1))


def cnn_arguments(images, **shapes):
    shapes |= {"bias1": (3,), "bias": (5,)}
    return (
        {key: normal(*shape) for key, shape in shapes.items()},
        normal(*images),
        np.int64([0, 2, 1, 4]),
    )


def block_arguments(projection):
    shapes = {"gain": (8,), "shift": (8,), "projection": projection, "projection_bias": (24,)}
    shapes |= {"out": (8, 8), "up": (8, 16), "down": (16, 8)}
    return {key: normal(*shape) for key, shape in shapes.items()}, normal(3, 5, 8)


CASES = {
    torch_cnn: cnn_arguments((4, 1, 8, 8), conv1=(3, 1, 3, 3), conv2=(6, 3, 2, 2), dense=(5, 24)),
    tf_cnn: cnn_arguments((4, 8, 8, 1), conv1=(3, 3, 1, 3), conv2=(3, 3, 3, 6), dense=(24, 5)),
    torch_block: block_arguments((24, 8)),
    tf_block: block_arguments((8, 24)),
    torch_flow: (normal(3, 3), normal(4, 3)),
    tf_flow: (normal(3, 3), normal(4, 3)),
}


def source_of(function):
    return "torch" if function.__name__.startswith("torch") else "tensorflow"


def arguments(framework, arrays):
    return function_runner(framework).with_values(arrays, trees.leaves(arrays))


def name(function):
    return function.__name__


@pytest.mark.parametrize("target", FUNCTION_TARGETS)
@pytest.mark.parametrize("loss", CASES, ids=name)
def test_value_and_gradient(loss, target):
    source = source_of(loss)
    function = gradient_of(loss, 0, with_value=True, source=source)
    report = tensorlift.decompile(function, *arguments(source, CASES[loss]), to=target).report
    assert [check.name for check in report.checks] == ["outputs", "outputs, other values"]
    assert {check.verdict.name for check in report.checks} == {"PASSED"}, report


@pytest.mark.parametrize("target", FUNCTION_TARGETS)
@pytest.mark.parametrize("loss", [torch_flow, tf_flow], ids=name)
def test_the_function_itself_with_a_free_batch(loss, target):
    examples, free = arguments(source_of(loss), CASES[loss]), {"x": {0: "batch"}}
    report = tensorlift.decompile(loss, *examples, to=target, dynamic_shapes=free).report
    wanted = ["outputs", "outputs, other values", "outputs, other sizes"]
    wanted += ["gradients"] if target in ("torch", "tensorflow") else []
    assert [check.name for check in report.checks if check.verdict.name == "PASSED"] == wanted, (
        report
    )


@pytest.mark.parametrize("loss", [torch_cnn, torch_block, tf_cnn, tf_block], ids=name)
def test_printed_gradients_match_their_snapshots(loss):
    source = source_of(loss)
    function, examples = gradient_of(loss, source=source), arguments(source, CASES[loss])
    result = tensorlift.decompile(function, *examples, to=source, verify=False)
    code = re.sub(r"\.py:\d+", ".py", result.code[result.code.index(f"def {result.name}") :])
    path = SNAPSHOTS / f"{loss.__name__}_gradient.txt"
    if os.environ.get("TENSORLIFT_UPDATE"):
        path.write_text(code)
    assert code == path.read_text()
