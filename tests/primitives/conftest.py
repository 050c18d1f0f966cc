"""Runs printed code against JAX, with a comparison that does not depend on the verifier."""

import jax
import numpy as np
import pytest

import tensorlift
from tensorlift import trees
from tensorlift.frameworks.installed import function_runner


def assert_same_leaves(actual, expected):
    actual, expected = jax.tree.leaves(actual), jax.tree.leaves(expected)
    for got, wanted in zip(map(np.asarray, actual), map(np.asarray, expected), strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        if wanted.dtype.kind in "biu":
            np.testing.assert_array_equal(got, wanted)
            continue
        tolerance = 2e-2 if wanted.itemsize <= 2 else 1e-4 if wanted.real.itemsize == 4 else 1e-12
        wide = complex if wanted.dtype.kind == "c" else float
        got, wanted = got.astype(wide), wanted.astype(wide)
        scale = abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance * scale / 10)


def on_numpy_arrays(function, target):
    """A printed function that takes and returns the target's tensors, as one of NumPy's."""
    runner = function_runner(target)

    def run(*args):
        tensors = runner.with_values(args, [*map(np.asarray, trees.leaves(args))])
        before = jax.tree.map(np.copy, runner.plain(tensors))
        results = function(*tensors)
        assert all(map(runner.is_tensor, trees.leaves(results)))
        jax.tree.map(np.testing.assert_array_equal, runner.plain(tensors), before)
        return runner.plain(results)

    return run


@pytest.fixture
def agrees():
    """`agrees(function, *args)` holds each target's output to `function`, and returns the code."""

    def check(function, *args, targets=("jax", "numpy"), also=(), **options):
        codes = {}
        examples = [(values, jax.jit(function)(*values)) for values in (args, *also)]
        for target in targets:
            result = tensorlift.decompile(function, *args, to=target, verify=False, **options)
            run = jax.jit(result.function) if target == "jax" else result.function
            run = on_numpy_arrays(run, target) if target in ("torch", "tensorflow") else run
            for values, expected in examples:
                copies = jax.tree.map(lambda x: x.copy() if hasattr(x, "copy") else x, values)
                with np.errstate(all="ignore"):
                    assert_same_leaves(run(*copies), expected)
                jax.tree.map(np.testing.assert_array_equal, copies, values)
            codes[target] = result.code
        return codes

    return check
