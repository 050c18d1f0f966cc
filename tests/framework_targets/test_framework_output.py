"""PyTorch and TensorFlow as targets: gradients, derivative rules, `tf.function` and free sizes."""

import functools
import runpy

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
import torch
from jax import lax

import tensorlift

TARGETS = ("torch", "tensorflow")


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype("float32")


def assert_close(actual, expected):
    for got, wanted in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(np.asarray(got), wanted, rtol=2e-4, atol=2e-5, strict=True)


def value_and_gradient(target, function, x, *others):
    """By the target's own differentiation. TensorFlow's runs under `tf.function`."""
    if target == "torch":
        tensors = map(torch.tensor, (x, *others))
        return torch.func.grad_and_value(function)(*tensors)[::-1]

    @tf.function
    def run(x, *others):
        with tf.GradientTape() as tape:
            tape.watch(x)
            value = function(x, *others)
        return value, tf.convert_to_tensor(tape.gradient(value, x))

    return run(*map(tf.constant, (x, *others)))


def total(*results):
    return sum(jnp.sin(result).sum() for result in results)


@jax.custom_vjp
def clip_gradient(x, limit):
    return x


clip_gradient.defvjp(lambda x, limit: (x, limit), lambda limit, g: (g.clip(-limit, limit), None))


@jax.custom_jvp
def straight_through(x):
    return jnp.round(x), x.argmax()


@straight_through.defjvp
def _(primals, tangents):
    return straight_through(*primals), (tangents[0], np.zeros((), jax.dtypes.float0))


@jax.custom_jvp
def twisted_square(z):
    return z * z


twisted_square.defjvp(lambda z, t: (twisted_square(*z), (1 + 2j) * z[0] * t[0]))


def derivative_rules(x):
    def step(state, row):
        return straight_through(3 * state + row)[0] / 3, state

    return total(
        *lax.scan(step, x[0], x, reverse=True),
        clip_gradient(x, 0.1) * lax.stop_gradient(x),
        abs(twisted_square(x + 1j * x[::-1]) + 1),
    )


def control_flow(x):
    def outer(i, x):
        def inner(level, row):
            return lax.cond(level > row, lambda: level - row, lambda: level * i), level

        return lax.scan(inner, x[i], x)[1] + lax.switch(i, [jnp.sin, jnp.cos, jnp.tanh], x)

    return total(lax.fori_loop(0, 5, outer, x))


def indexing(x, positions):
    return total(
        *(x[positions], x[1, :, positions], x.at[positions].add(x[0]), jnp.sort(x, 1)[:, 0]),
        x.at[:, positions].set(x[:, :1] * positions[:, None]),
        lax.dynamic_update_slice(x, x[:1, :2] * 2, (positions[1], positions[2], 0)),
        jnp.cumprod(x * (x > -1), 1),
        x % 0.7,
    )


def windows(x):
    layouts, window = ("NHWC", "HWIO", "NHWC"), (1, 2, 2, 1)
    convolve = functools.partial(lax.conv_general_dilated, dimension_numbers=layouts)
    return total(
        convolve(
            x, x[0, :2, :2, None], (2, 1), [(1, 1)] * 2, (1, 2), (2, 1), feature_group_count=2
        ),
        lax.reduce_window(x * (x > 0) + x / 1e9, -jnp.inf, lax.max, window, (1,) * 4, "SAME"),
        lax.reduce_window(x, 0.0, lax.add, window, window, "SAME"),
        lax.pad(x, x.mean(), ((0, 0, 0), (1, -1, 1), (0, 2, 0), (0, 0, 0))),
    )


def solvers(x):
    a = x @ x.T + 3 * jnp.eye(3)
    iterated = jax.scipy.sparse.linalg.cg(a, x[0])[0]
    return total(iterated, jnp.linalg.inv(a), jnp.linalg.cholesky(a), jnp.linalg.slogdet(x)[1])


def devices(x, key):
    def replica(x):
        keep = jax.random.bernoulli(jax.random.fold_in(key, lax.axis_index("i")), 0.5, x.shape)
        return lax.fori_loop(0, 2, lambda i, y: lax.pmean(y * keep, "i") * i + x, x)

    return total(jax.pmap(replica, "i")(x))


LOSSES = {
    derivative_rules: [floats(3, 2)],
    control_flow: [floats(4)],
    indexing: [floats(3, 4, 2), np.array([1, -1, 7, 1], "int32")],
    windows: [floats(1, 5, 4, 2)],
    solvers: [floats(3, 3)],
    devices: [floats(2, 6), np.array([3, 4], "uint32")],
}


@pytest.mark.parametrize("loss", LOSSES)
def test_target_differentiates_as_jax_does(loss):
    args = LOSSES[loss]
    expected = jax.jit(jax.value_and_grad(loss))(*args)
    for target in TARGETS:
        result = tensorlift.decompile(loss, *args, to=target, verify=False)
        assert_close(value_and_gradient(target, result.function, *args), expected)


def test_derivative_rule_is_differentiated_in_its_turn():
    @jax.custom_jvp
    def cube(x):
        return x**3

    cube.defjvp(lambda x, t: (cube(*x), jnp.sin(*x) * t[0]))
    x = np.float32(0.5)
    printed = tensorlift.decompile(cube, x, to="torch").function
    assert_close(torch.func.grad(torch.func.grad(printed))(torch.tensor(x)), np.cos(x))

    printed, x_tensor = tensorlift.decompile(cube, x, to="tensorflow").function, tf.Variable(x)
    with tf.GradientTape() as outer:
        with tf.GradientTape() as inner:
            y = printed(x_tensor)
        slope = inner.gradient(y, x_tensor)
    assert_close(outer.gradient(slope, x_tensor), np.cos(x))


@pytest.mark.parametrize("target", TARGETS)
def test_rule_without_translation_raises_only_when_differentiated(target):
    @jax.custom_vjp
    def double(x):
        return 2 * x

    double.defvjp(lambda x: (2 * x, None), lambda _, g: (jax.pure_callback(np.copy, g, g),))
    result = tensorlift.decompile(lambda x: double(x).sum(), floats(2), to=target)
    assert [note.kind for note in result.report.notes] == ["untranslated"]
    with pytest.raises(NotImplementedError, match="pure_callback"):
        value_and_gradient(target, result.function, floats(2))


@pytest.mark.parametrize("target", TARGETS)
def test_verifier_checks_the_gradient(target):
    a = floats(3, 3) @ floats(3, 3).T + np.eye(3, dtype="float32")
    verdicts = [
        tensorlift.decompile(function, a, to=target).report["gradients"].verdict
        for function in (jnp.linalg.cholesky, jax.scipy.linalg.cholesky)
    ]
    assert verdicts == [tensorlift.Verdict.PASSED, tensorlift.Verdict.DECLARED]


def test_loops_on_values_become_loops_of_the_graph():
    def grow(x):
        def unfinished(state):
            size = abs(state[0]).sum()
            return size * size + size < 500

        x, steps = lax.while_loop(unfinished, lambda state: (2 * state[0], state[1] + 1), (x, 0))
        return lax.fori_loop(8, steps, lambda i, y: y + i, x)

    compiled = tf.function(tensorlift.decompile(grow, floats(3), to="tensorflow").function)
    printed = tensorlift.decompile(grow, floats(3), to="torch").function
    for x in (floats(3), floats(3) / 1000):
        assert_close((compiled(tf.constant(x)), printed(torch.tensor(x))), [grow(x)] * 2)
    assert compiled.experimental_get_tracing_count() == 1


@pytest.mark.parametrize("target", TARGETS)
def test_free_sizes_and_large_constants_in_a_saved_file(target, tmp_path):
    table = floats(30, 3)

    def resized(x, options):
        count = x.shape[0]
        return (
            *(x[::-2], x[1:].max(0, initial=0), x.var(0, ddof=-1), jnp.sort(x, 0), x @ table.T),
            *(jnp.eye(count), lax.pad(x, 0.0, ((0, -1, 2), (0, 0, 0))), x[x.argmax() + 3] / count),
            lax.scan(lambda level, row: (level + row, level), x[0], x[1:], reverse=True),
            lax.fori_loop(0, count, lambda i, level: level + x[i] * i, x[0]),
            clip_gradient(x, 1.0) * options["scale"],
            jax.random.normal(jax.random.key(1), x.shape),
        )

    args = floats(4, 3), {"scale": 2.0}
    shapes = ("count, _", None)
    result = tensorlift.decompile(resized, *args, to=target, dynamic_shapes=shapes, verify=False)
    result.save(tmp_path / "printed.py")
    printed = runpy.run_path(str(tmp_path / "printed.py"))["resized"]
    for x in (floats(1, 3), floats(5, 3)):
        tensor = (torch.tensor if target == "torch" else tf.constant)(x)
        assert_close(printed(tensor, args[1]), jax.jit(resized)(x, args[1]))
    with pytest.raises(ValueError, match="other shapes"):
        printed(tensor[:, :2], args[1])


@pytest.mark.parametrize("target", TARGETS)
def test_first_nan_is_found(target):
    gradient = jax.grad(lambda x: jnp.log(1 + jnp.exp(x)))
    result = tensorlift.decompile(gradient, 100.0, to=target, find_nan=True, verify=False)
    assert result.nan.expression.endswith(".exp(x)") and result.nan.nan.kind == "NaN"


def test_numbers_beside_16_bit_floats_have_their_rounded_values():
    x = jnp.array([0.996, 1], "bfloat16")
    printed = tensorlift.decompile(lambda x: x - 0.996, x, to="torch").function
    assert printed(torch.tensor([0.996, 1]).bfloat16()).tolist() == [0, 2**-8]
