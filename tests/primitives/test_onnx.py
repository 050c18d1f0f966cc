"""Functions as ONNX graphs, run in onnxruntime against JAX."""

import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import tensorlift

SHARED = runpy.run_path(str(Path(__file__).with_name("primitive_cases.py")))["CASES"]
REFUSED = {
    **dict.fromkeys(("complex", "complex-order", "triangular-solve"), "complex64"),
    **dict.fromkeys(("reflections", "eigh", "fourier"), "complex64"),
    **{"qr": "qr", "eig": "eig", "reduced-forms": "schur", "sparse-solve": "sparse_solve"},
}
# These are slow, and the reader turns them into ops that other cases have.
LEFT_OUT = ("sparse", "random-gamma", "search", "cholesky-update", "ragged")
RANDOM = np.random.default_rng(0)


def floats(*shape, dtype="float32"):
    return RANDOM.standard_normal(shape).astype(dtype)


def ints(*values):
    return np.array(values, "int32")


def complex_steps(x, y):
    z = x + 1j * y
    results = (
        *(jnp.fft.fft2(z), jnp.fft.ifft(z * 2j), jnp.fft.rfft(x, 6), jnp.fft.fftshift(z)),
        *(z @ z.T.conj(), z / (z + 2), z**2, z**-1, z**0.5, z.mean(), z * (1j ** np.arange(5))),
        *(jnp.exp(z), jnp.log(z), jnp.sqrt(z), jnp.sin(z), jnp.cos(z), jnp.where(x > 0, z, 1j)),
        *(z.at[0].set(2), z[ints(1, 9)], lax.cond(x[0, 0] > 0, lambda: z, lambda: -z)),
        lax.scan(lambda a, b: (a * b + 1j, a), z[0], z)[1],
    )
    return [(part.real, part.imag) for part in results], jnp.angle(z), jnp.fft.irfft2(z)


def decompositions(a):
    square = a[..., :3, :]
    u, singular, vh = jnp.linalg.svd(a)
    values, vectors = jnp.linalg.eigh(square + square.mT)
    solutions = [
        lax.linalg.triangular_solve(square + 4 * jnp.eye(3), square, left_side=left, lower=lower)
        for left in (True, False)
        for lower in (True, False)
    ]
    return (
        *(singular, u @ u.mT, (u[..., :3] * singular[..., None, :]) @ vh, jnp.linalg.svdvals(a.mT)),
        *(values, (vectors * values[..., None, :]) @ vectors.mT, vectors @ vectors.mT),
        *(jnp.linalg.qr(a, "complete"), jnp.linalg.qr(a.mT), solutions),
    )


def diverging_devices(x):
    position, ring = lax.axis_index("i"), [(0, 1), (1, 0)]
    return (
        lax.scan(lambda c, row: (lax.ppermute(c, "i", ring) + row, lax.psum(c, "i")), x[0], x),
        lax.while_loop(lambda a: abs(a).sum() < 50, lambda a: a * 1.5, x),
        lax.fori_loop(0, position + 2, lambda i, a: a + i, x),
        lax.switch(position, [jnp.sin, jnp.cos, abs], x),
        lax.cond(lax.psum(x.sum(), "i") > 0, lambda: lax.pmax(x, "i") * x, lambda: x),
    )


def half_precision(x):
    return (
        *(x * x + 1, x @ x.T, jax.nn.softmax(x), x.at[ints(0, 0)].add(1), jnp.sort(x), x.max(0)),
        *(lax.erfc(x), jnp.pad(x, 1), x.astype("int32"), x.astype("float8_e5m2") * 2),
    )


def loose_kernels(x):
    """Each is wrong if it is left to onnxruntime's kernel or to its optimizer."""
    image = jnp.stack([x, -abs(x), x * jnp.nan, x - jnp.inf]).reshape(1, 4, 2, 2)
    padded = jnp.pad(image, ((0, 0), (0, 0), (1, 1), (1, 1)))
    pooled = [
        lax.reduce_window(y, -jnp.inf, lax.max, (1, 1, 2, 2), (1,) * 4, "VALID")
        for y in (image, padded)
    ]
    return pooled, jnp.log(lax.logistic(x - 20)), lax.top_k(x * 0, 3)[1]


def repeated_positions(x, positions):
    """Enough of them for several threads, and for a sum in turn to lose digits."""
    tenths = jnp.full((len(positions), 2), 0.125) * x[0]
    return x.at[positions].add(tenths), (tenths * 0.1 + 1).mean(0)


CASES = {
    **{
        name: SHARED[name]
        for name in SHARED
        if name not in REFUSED and not name.startswith(LEFT_OUT)
    },
    "complex-steps": (complex_steps, (floats(3, 5), floats(3, 5))),
    "decompositions": (decompositions, (np.stack([floats(5, 3), np.eye(5, 3, dtype="float32")]),)),
    "diverging-devices": (jax.pmap(diverging_devices, "i"), (floats(2, 3, 4) * [[[9]], [[0.1]]],)),
    "half-precision": (half_precision, (floats(3, 4, dtype="float16"),)),
    "loose-kernels": (loose_kernels, (np.array([-1, 2, -3, 4], "float32"),)),
    "repeated-positions": (
        repeated_positions,
        (np.ones((3, 2), "float32"), RANDOM.integers(0, 3, 300_000, dtype="int32")),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_graph_agrees_with_jax(name, agrees):
    function, args = CASES[name]
    agrees(function, *args, targets=["onnx"])


@pytest.mark.parametrize("name", REFUSED)
def test_refusal_names_its_cause(name):
    function, args = SHARED[name]
    with pytest.raises(tensorlift.UnsupportedError, match=f"`{REFUSED[name]}`"):
        tensorlift.decompile(function, *args, to="onnx", verify=False)


def integers(x, y):
    return (
        *(x.sum(), x.prod(), x.max(), x.argmin(), jnp.sort(x), jnp.cumsum(x), x @ y, x**3, -x),
        *(
            x // y,
            x % y,
            lax.mulhi(x, y),
            x >> 3,
            jnp.where(x > y, x, y),
            x.at[ints(0, 0)].max(y[:2]),
        ),
        (x * 1.0).astype(x.dtype),
    )


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_wide_integers_wrap_and_keep_every_digit(dtype, agrees):
    top, bottom = np.iinfo(dtype).max, np.iinfo(dtype).min
    x, y = np.array([[top, bottom, top - 6, 77], [3, top, 0, 5]], dtype)
    with jax.enable_x64():
        agrees(integers, x, y, targets=["onnx"])


@pytest.mark.parametrize(
    "name", ["trigonometric", "hyperbolic", "error-functions", "pooling", "convolution-grouped"]
)
def test_double_precision_where_onnxruntime_has_only_single(name, agrees):
    function, args = SHARED[name]
    with jax.enable_x64():
        agrees(function, *(x.astype(float) for x in args), targets=["onnx"])


def test_random_bits_that_are_not_partitionable(agrees):
    function, args = SHARED["random-mapped"]
    with jax.threefry_partitionable(False):
        agrees(function, *args, targets=["onnx"])


def resized(x):
    count = x.shape[0]
    return (
        *(x.reshape(-1), jnp.concatenate([x, x[1:]]), x[::2], x[::-1], jnp.tile(x, (2, 1))),
        *(x[1:].mean(0), x[1:].max(0, initial=0), x.var(0), x[1:] @ x[1:].T, jnp.sort(x, 0)),
        *(jnp.eye(count), jnp.ones((count // 2, 2)), lax.pad(x, 0.0, ((0, -1, 2), (0, 0, 0)))),
        lax.scan(lambda total, row: (total + row, total), x[0], x[1:]),
        lax.fori_loop(0, count, lambda i, total: total + x[i] * i, x[0]),
        jax.random.normal(jax.random.key(1), x.shape),
        jnp.linalg.cholesky(x @ x.T + jnp.eye(count)),
    )


def recurrent_loss(weights, table, tokens):
    def step(hidden, x):
        return jnp.tanh(hidden @ weights + x), hidden.sum()

    return lax.scan(step, jnp.zeros((tokens.shape[1], 3)), table[tokens])[1].sum()


def convolutional_loss(kernel, images):
    layouts, window = ("NHWC", "HWIO", "NHWC"), (1, 2, 2, 1)
    maps = lax.conv_general_dilated(images, kernel, (2, 2), "SAME", dimension_numbers=layouts)
    return jnp.sin(lax.reduce_window(maps, -jnp.inf, lax.max, window, window, "SAME")).mean()


FREE_SIZES = {
    "shapes": (resized, lambda n: (floats(n, 3),), ("n, _",)),
    "offsets": (
        lambda x, y: x[2:] + y[::2],
        lambda n: (floats(n + 2), floats(2 * n)),
        ("n + 2", "2 * n"),
    ),
    "recurrent-gradient": (
        jax.grad(recurrent_loss, (0, 1)),
        lambda n: (floats(3, 3), floats(5, 3), RANDOM.integers(-7, 7, (n, n + 1), dtype="int32")),
        (None, None, "steps, batch"),
    ),
    "convolutional-gradient": (
        jax.grad(convolutional_loss, (0, 1)),
        lambda n: (floats(3, 3, 2, 4), floats(n, 7, 6, 2)),
        (None, "batch, ..."),
    ),
}


@pytest.mark.parametrize("name", FREE_SIZES)
def test_free_sizes(name, agrees):
    function, examples, shapes = FREE_SIZES[name]
    agrees(function, *examples(4), also=[examples(1)], targets=["onnx"], dynamic_shapes=shapes)
