"""TensorFlow's ops, forward and back. The examples hold ties, zeros and activations' bounds."""

import os
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

import tensorlift

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(size=shape).astype("float32")


EXAMPLES = {
    "x": np.float32([[0.0, 1.0, 1.0, -1.0], [3.0, -3.0, 0.5, 6.0], [-0.5, 2.5, 2.5, 0.0]]),
    "y": np.float32([[0.0, 1.0, -2.0, 0.7], [1.5, -3.0, 0.25, 2.0], [0.3, -1.5, 2.5, 4.0]]),
    "p": RANDOM.uniform(0.1, 0.9, (3, 4)).astype("float32"),
    "v": normal(4),
    "t": normal(2, 3, 4),
    "a": normal(3, 3) + 3 * np.eye(3, dtype="float32"),
    "image": normal(2, 5, 6, 4).round(1),
    "kernel": normal(3, 2, 4, 2),
    "i": np.int32([[-7, 7, 0, 5], [2, -2, 9, -9], [1, 1, 3, 4]]),
    "j": np.int32([2, -2, 3, -4]),
    "ids": np.int32([3, 0, 3]),
}

OPS = {
    "arithmetic": """
        x + 2 * y - x / p; 1 - x; -abs(x); tf.sign(x); p**y; 2**x; x**3; p**-0.5; x % 1.5; y % -p
        m.reciprocal(p); x // p; tf.floor(x) + m.ceil(y); tf.round(x); tf.maximum(x, y)
        tf.square(x); tf.minimum(x, 1); tf.clip_by_value(x, 0, 1); tf.where(x > y, x, 0.5)
        tf.add_n([x, y, x]); m.squared_difference(x, v); m.divide_no_nan(x, y)
        m.multiply_no_nan(x, y); m.xlogy(x, p); m.xdivy(x, p); m.xlog1py(x, p)
        tf.clip_by_norm(x, 1); tf.stop_gradient(x) * x; tf.compat.v1.where(ids > 0, x, y)
        tf.debugging.check_numerics(x, "x")
    """,
    "integers": """
        i // j; i % j; tf.truncatediv(i, j); tf.truncatemod(i, j); i / j; i // 2; i**2; abs(i)
        tf.reduce_mean(i, 1); tf.cast(x, tf.int64); tf.cast(x, tf.bool); tf.cast(i, tf.float32) * x
        i & 3 | j ^ 1; tf.bitwise.left_shift(i, 2); tf.bitwise.right_shift(i, 1); x == y
        (x > 0) & ~(y <= 0) | (i != 1); tf.reduce_any(x > 2, 0); tf.reduce_all(x > -9); tf.cumsum(i)
        tf.one_hot(ids - 1, 3); tf.one_hot(ids, 4, 2, -1, axis=0); m.is_nan(x / y); m.is_inf(1 / x)
        m.is_finite(1 / x); m.count_nonzero(x); tf.sequence_mask(ids, 4); m.in_top_k(ids, x, 2)
        tf.searchsorted([0.0, 1.0, 2.5], x[0], "right")
    """,
    "special": """
        tf.exp(x) + m.expm1(x); m.log(p) + m.log1p(p); tf.sqrt(p) + m.rsqrt(p); tf.atan2(x, p)
        tf.sin(x) * tf.cos(y) + tf.tan(p); tf.asin(p) + tf.acos(p) * tf.atan(x); tf.sigmoid(x)
        tf.sinh(x) + tf.cosh(y) + tf.tanh(x); tf.asinh(x) + tf.acosh(p + 1) + tf.atanh(p)
        m.erf(x) + m.erfc(y) + m.erfinv(p); m.lgamma(p); m.digamma(p); m.log_sigmoid(x)
    """,
    "activations": """
        nn.relu(x); nn.relu6(x); nn.leaky_relu(x); nn.elu(x); nn.selu(x); nn.gelu(x); nn.silu(x)
        nn.gelu(x, approximate=True); nn.softplus(x); nn.softsign(x); nn.softmax(x, 0)
        nn.log_softmax(t); keras.ops.hard_sigmoid(x); keras.activations.mish(x); nn.bias_add(t, v)
    """,
    "reductions": """
        tf.reduce_sum(x); tf.reduce_sum(t, (0, 2), True); tf.reduce_mean(t, 1); tf.reduce_prod(x, 1)
        tf.reduce_max(x); tf.reduce_max(x, 1); tf.reduce_min(x, (0, 1)); tf.argmax(x, 1); tf.norm(x)
        tf.argmin(x, output_type=tf.int32); tf.reduce_logsumexp(x, 1); m.reduce_std(t, 1)
        nn.moments(x, [0])[1]; tf.norm(x, 1, 0); m.l2_normalize(x, 1); nn.l2_loss(x)
        tf.cumsum(x, 1); tf.cumsum(x, 1, True, True); m.cumprod(p, exclusive=True)
        m.cumulative_logsumexp(p, 1); tf.sort(p); tf.argsort(x, stable=True); m.top_k(x, 2).values
        m.top_k(x, 3).indices
    """,
    "shapes": """
        tf.reshape(t, [-1, 4]); tf.transpose(t, [2, 0, 1]); tf.squeeze(x[None])
        tf.expand_dims(x, -1); tf.broadcast_to(v, [3, 4]); tf.tile(x, [2, 3]); tf.repeat(x, 2, 1)
        tf.reverse(t, [0, 2]); tf.roll(x, [1, -2], [0, 1]); tf.concat([x, y], -1)
        tf.stack([x, y], 1); tf.split(x, 2, 1)[1]; tf.split(x, [1, -1], 1)[1]
        tf.unstack(x, axis=1)[2]; tf.pad(x, [[1, 0], [0, 2]], "constant", 3)
        tf.pad(x, [[2, 1], [0, 2]], "reflect"); tf.pad(x, [[2, 1], [0, 2]], "symmetric")
        la.band_part(x, 1, 0); la.diag(v); la.diag_part(t, k=1); la.set_diag(x, v[:3]); la.trace(a)
        v * tf.range(4.0) + tf.linspace(0.0, 1.0, 4); x * tf.eye(3, 4); tf.fill([2, 2], v[0])
        tf.range(1, 0, -0.3) * v; tf.ones_like(x) + tf.zeros_like(y); tf.meshgrid(v, x[0])[0]
        nn.depth_to_space(image, 2); nn.space_to_depth(image[:, :4], 2)
        tf.reverse_sequence(x, ids, 1, 0)
    """,
    "indexing": """
        x[1]; x[:, -1]; x[1:, ::2]; t[..., None, 1:-1]; x[::-1, 3:0:-2]; v[ids[0]]
        t[1, ids[1], 1:3]; tf.slice(x, [1, 1], [-1, 2]); tf.gather(x, ids, axis=1)
        tf.gather(v, ids); tf.gather(x, [0, 2]); tf.gather(x, ids, batch_dims=1)
        tf.gather(t, i[:2, :2] % 4, axis=2, batch_dims=1)
        tf.gather_nd(x, tf.stack([ids % 3, ids], 1)); tf.scatter_nd(ids[:, None], x, [5, 4])
        tf.tensor_scatter_nd_update(x, [[0], [2]], y[:2]); nn.embedding_lookup(tf.transpose(x), ids)
        tf.tensor_scatter_nd_add(v, ids[:, None], x[:, 0]); m.unsorted_segment_sum(x, ids - 1, 3)
        m.unsorted_segment_max(x, ids, 4); m.unsorted_segment_mean(x, ids, 4)
        m.segment_sum(x, [0, 0, 2]); tf.boolean_mask(x, [True, False, True])
        tf.stop_gradient(tf.slice(v, [ids[0] // 2], [2]))
    """,
    "products": """
        la.matvec(x, v); tf.matmul(x, y, transpose_b=True); t @ tf.transpose(x); a @ t
        tf.matmul(t, t, adjoint_a=True); tf.einsum("bij,kj->kbi", t, x); tf.einsum("...j,j", t, v)
        tf.einsum("ij->ji", x); tf.tensordot(t, x, 2); tf.tensordot(t, x, [[2], [1]]); la.inv(a)
        la.cross(a, x[:, :3]); la.det(a); la.solve(a, x); la.cholesky(a @ tf.transpose(a))
        la.logdet(a @ tf.transpose(a)); la.triangular_solve(a, x, adjoint=True)
        la.eigvalsh(a + tf.transpose(a)); la.svd(p, compute_uv=False)
    """,
    "losses": """
        nn.softmax_cross_entropy_with_logits(p, x)
        nn.sparse_softmax_cross_entropy_with_logits(ids, x)
        nn.sigmoid_cross_entropy_with_logits(p, x); nn.weighted_cross_entropy_with_logits(p, x, 2)
        losses.MeanSquaredError()(x, y); losses.mean_absolute_error(x, y); losses.Huber()(x, y)
        losses.sparse_categorical_crossentropy(ids, x, from_logits=True); losses.hinge(x, y)
        losses.categorical_crossentropy(nn.softmax(p), nn.softmax(x), label_smoothing=0.1)
        losses.binary_crossentropy(p, tf.clip_by_value(x, 0, 1)); losses.kl_divergence(p, p[::-1])
        losses.cosine_similarity(x, y); losses.log_cosh(x, y)
    """,
    "networks": """
        nn.conv2d(image, kernel, 2, "SAME")
        nn.conv2d(image, kernel, [1, 2], [[0, 0], [1, 2], [0, 1], [0, 0]])
        nn.conv1d(t, kernel[0], 1, "SAME")
        nn.conv2d_transpose(image[..., :2], kernel, [2, 10, 11, 4], 2)
        nn.depthwise_conv2d(image, kernel, [1, 2, 2, 1], "SAME")
        nn.atrous_conv2d(image, kernel, 2, "SAME")
        nn.conv3d(image[:, None], kernel[None], [1] * 5, "SAME"); nn.max_pool2d(image, 3, 2, "SAME")
        nn.max_pool1d(t, 2, 1, "VALID"); nn.avg_pool2d(image, 3, 2, "SAME")
        nn.avg_pool2d(image, [1, 2], [1, 2], "VALID"); tf.image.resize(image, [7, 4])
        tf.image.resize(image, [10, 4], "nearest"); tf.image.resize(image, [8, 3], "bicubic")
        tf.compat.v1.nn.fused_batch_norm(image, v, x[0])[0]
        tf.compat.v1.nn.fused_batch_norm(t[None], v, v)[2]
        tf.compat.v1.nn.fused_batch_norm(image, v, x[0], y[0], p[0], is_training=False)[0]
        nn.batch_normalization(t, *nn.moments(t, [0, 1]), v, x[0], 1e-3)
    """,
}
MODULES = {"tf": tf, "m": tf.math, "nn": tf.nn, "la": tf.linalg}
MODULES |= {"keras": keras, "losses": keras.losses}


def expressions(group):
    return [entry.strip() for line in OPS[group].strip().splitlines() for entry in line.split(";")]


def forward_and_back(listed):
    """A function with the value of each expression, and its gradients for an uneven cotangent."""

    def function(examples):
        leaves = [x for x in examples.values() if x.dtype.is_floating]
        results = {}
        for expression in listed:
            with tf.GradientTape() as tape:
                tape.watch(leaves)
                value, gradients = eval(expression, MODULES | examples), ()
            if value.dtype.is_floating:
                cotangent = tf.cast(tf.range(tf.size(value)) + 1, value.dtype)
                gradients = tape.gradient(value, leaves, tf.reshape(cotangent, tf.shape(value)))
            results[expression] = value, [x for x in gradients if x is not None]
        return results

    return function


def assert_agreement(listed):
    function = forward_and_back(listed)
    result = tensorlift.decompile(function, EXAMPLES, to="numpy", source="tensorflow")
    assert result.report["outputs"].verdict.name == "PASSED", result.report


@pytest.mark.parametrize("group", OPS)
def test_values_and_gradients_agree_with_tensorflow(group):
    assert_agreement(expressions(group))


def test_a_dilated_convolution_and_its_gradients_agree_with_tensorflow():
    """TensorFlow has this gradient only with oneDNN, which it turns on at import for some CPUs."""
    listed = ['nn.conv2d(image, kernel, 1, "VALID", dilations=2)']
    program = f"import runpy; runpy.run_path({__file__!r})['assert_agreement']({listed!r})"
    settings = os.environ | {"TF_ENABLE_ONEDNN_OPTS": "1"}
    subprocess.run([sys.executable, "-c", program], env=settings, check=True)


def test_gradients_at_kinks_are_tensorflows_in_jax():
    def gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = (
                abs(x[0])
                + tf.clip_by_value(x[1], 0, 1)
                + tf.reduce_max(x[2:4])
                + tf.maximum(x[4], x[5])
            )
        return tape.gradient(y, x)

    result = tensorlift.decompile(gradient, tf.zeros(6), to="jax")
    assert np.asarray(result.function(np.zeros(6, "float32"))).tolist() == [0, 1, 0.5, 0.5, 1, 0]
