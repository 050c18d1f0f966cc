"""TensorFlow functions as sources: tapes, variables, control flow, options and refusals."""

import linecache

import keras
import numpy as np
import pytest
import tensorflow as tf

import tensorlift
from tensorlift.decompiling.pipeline import gradient_of

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return tf.constant(RANDOM.normal(size=shape), tf.float32)


W, X, V, LABELS = normal(3, 3), normal(4, 3), normal(3), tf.constant([2, 0, 1, 2])
TABLE = tf.Variable(normal(3, 3))
SMALL = keras.Sequential(
    [
        keras.Input((3,)),
        keras.layers.Dense(5, "relu"),
        keras.layers.BatchNormalization(),
        keras.layers.Dense(3),
    ]
)
RECURRENT = keras.layers.GRU(2, return_sequences=True)
ATTENTION = keras.layers.MultiHeadAttention(2, 2)


def loss(w, x):
    hidden = tf.tanh(x @ w)
    return tf.reduce_mean(hidden**2)


def train_step(x, labels):
    with tf.GradientTape() as tape:
        logits = SMALL(x, training=True)
        value = keras.losses.SparseCategoricalCrossentropy(from_logits=True)(labels, logits)
    return value, tape.gradient(value, SMALL.trainable_variables)


def of_variables(params, ids):
    with tf.GradientTape() as tape:
        rows = tf.gather(TABLE, ids)
        value = loss(params["w"], rows)
    return tape.gradient(value, {"table": TABLE, **params})


def sgd_step(w, x, rate):
    with tf.GradientTape() as tape:
        value = loss(w, x)
    w.assign_sub(rate * tape.gradient(value, w))
    return w


def second_order(w, x):
    with tf.GradientTape() as outer:
        outer.watch(w)
        slope = of(loss, 1)(w, x)
        value = tf.reduce_sum(slope**2)
    return outer.gradient(value, w)


def jacobian(x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.nn.softmax(x * x)
    return tape.jacobian(y, x)


def branch(x, w):
    def gentle():
        return tf.sqrt(tf.reduce_sum(x)) * w

    def steep():
        squared = tf.reduce_sum(x**2)
        return squared * tf.cos(w)

    return tf.reduce_sum(tf.cond(tf.reduce_sum(x) > 0, gentle, steep))


def newton(x):
    def step(count, root):
        return count + 1, (root + x / root) / 2

    return tf.while_loop(lambda _, y: tf.reduce_max(abs(y * y - x)) > 1e-3, step, (0, x + 1))


def iterated(w, x):
    def step(i, state):
        state = tf.tanh(state @ w)
        return i + 1, state

    _, final = tf.while_loop(lambda i, _: i < 6, step, (0, x))
    return tf.reduce_sum(final)


def scanned(w, x):
    states = tf.scan(lambda state, row: tf.sin(tf.linalg.matvec(w, state) + row), x)
    return tf.reduce_sum(tf.map_fn(tf.reduce_max, states))


@tf.function
def converted(x):
    for _ in tf.range(3):
        doubled = tf.sin(x) * 2
        if tf.reduce_sum(doubled) > 0:
            doubled *= x
        x = doubled - 1
    return tf.reduce_sum(x)


@tf.custom_gradient
def rounded(x):
    return tf.round(x), lambda d_y: tf.where(abs(x) < 1, d_y, 0.0)


def of(function, argnums=0):
    return gradient_of(function, argnums, source="tensorflow")


CASES = {
    "keras model": (train_step, X, LABELS),
    "variables": (of_variables, {"w": tf.Variable(W), "unused": tf.Variable(V)}, LABELS),
    "sgd": (sgd_step, tf.Variable(W), X, 0.1),
    "second order": (second_order, W, X),
    "jacobian": (jacobian, V),
    "tf.gradients": (tf.function(lambda w, x: tf.gradients(loss(w, x), w)), W, X),
    "vectorized_map": (lambda w, x: tf.vectorized_map(lambda row: of(loss)(w, row[None]), x), W, X),
    "cond": (branch, V, W),
    "cond, gradient": (of(branch, (0, 1)), V, W),
    "switch_case": (lambda i, x: tf.switch_case(i, [lambda: x, lambda: -x]), tf.constant(-1), V),
    "while_loop": (newton, abs(V)),
    "while_loop, gradient": (of(iterated, (0, 1)), W, X),
    "scan, gradient": (of(scanned, (0, 1)), W, X),
    "autograph": (converted, V),
    "autograph, gradient": (of(converted), V),
    "recurrent": (of(lambda x: tf.reduce_sum(RECURRENT(x))), normal(2, 3, 3)),
    "attention": (
        of(lambda x: tf.reduce_sum(ATTENTION(x, x, use_causal_mask=True))),
        normal(2, 3, 4),
    ),
    "custom gradient": (of(lambda x: tf.reduce_sum(rounded(x) * x)), X),
    "settings": (lambda x, n, kind: tf.stack([getattr(tf, kind)(x)] * n), V, 2, "sin"),
}


@pytest.mark.parametrize("case", CASES)
def test_the_output_agrees_with_tensorflow(case):
    report = tensorlift.decompile(*CASES[case], to="numpy").report
    assert {check.verdict.name for check in report.checks} == {"PASSED"}, report


def test_tracing_leaves_the_users_state_alone():
    before = SMALL.get_weights()
    result = tensorlift.decompile(lambda x: SMALL(x, training=True), X, to="numpy")
    assert all(map(np.array_equal, SMALL.get_weights(), before))
    assert any("moving_mean` in place" in note.message for note in result.report.notes)


def test_a_custom_gradient_that_is_not_run_is_declared():
    report = tensorlift.decompile(lambda x: rounded(x) * x, X, to="tensorflow").report
    assert report["gradients"].verdict.name == "DECLARED"


def test_free_sizes():
    def classify(w, x, labels):
        rows = tf.concat([x @ w, x], 1) + tf.reduce_mean(x, 0)[0]
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, rows)
        steps = tf.reduce_sum(rows[1:] * rows[:-1]) / tf.cast(tf.shape(x)[0], x.dtype)
        return tf.reduce_mean(losses) + steps

    free = {"x": {0: "batch"}, "labels": "batch"}
    result = tensorlift.decompile(
        of(classify, (0, 1)), W, X, LABELS, dynamic_shapes=free, to="numpy"
    )
    assert result.report["outputs, other sizes"].verdict.name == "PASSED"


def counting(x):
    TABLE.assign_add(tf.ones((3, 3)))
    return x * TABLE


def deciding(x):
    if tf.reduce_sum(x) > 0:
        return x
    return -x


REFUSALS = {
    "branch": (deciding, "if tf.reduce_sum(x) > 0", "tf.cond"),
    "numpy": (lambda x: tf.constant(np.sin(x.numpy())), "x.numpy()", "tf.where"),
    "mask": (lambda x: tf.reduce_sum(x[x > 0]), "x[x > 0]", "tf.where(mask"),
    "dropout": (lambda x: tf.nn.dropout(x, 0.5), "tf.nn.dropout", "training=False"),
    "state": (counting, "TABLE.assign_add", "return its new value"),
    "loop gradient": (of(lambda x: newton(abs(x))[1][0]), "tf.while_loop(", "fixed number"),
    "python": (lambda x: tf.numpy_function(np.sin, [x], x.dtype), "tf.numpy_function", "outside"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_a_refusal_names_the_line_and_a_way_on(case):
    function, line, way_on = REFUSALS[case]
    with pytest.raises(tensorlift.UnsupportedError) as caught:
        tensorlift.decompile(function, V, to="numpy")
    origin = caught.value.origin
    assert origin.file == __file__
    assert line in linecache.getline(origin.file, origin.line)
    assert way_on in caught.value.help
