"""What frameworks' matrix functions have in common."""

from __future__ import annotations

from tensorlift.graphs.algebra import indexing
from tensorlift.graphs.algebra.arrays import Array, absolute, apply, arange, log, several, sign
from tensorlift.pivot import ops
from tensorlift.pivot.info import TensorType
from tensorlift.pivot.ops.inference import broadcast


def _stacked_alike(a: Array, b: Array) -> list[Array]:
    batch = broadcast(a.shape[:-2], b.shape[:-2])
    return [x.broadcast_to((*batch, *x.shape[-2:])) for x in (a, b)]


def solve(a: Array, b: Array) -> Array:
    """The matrix `x` of `a @ x == b`."""
    return apply(ops.solve, *_stacked_alike(a, b))


def inverse(a: Array) -> Array:
    return solve(a, apply(ops.eye, size=a.shape[-1], dtype=a.dtype))


def triangular_solve(a: Array, b: Array, *, lower: bool, **options: bool) -> Array:
    usual = {"left": True, "transpose": False, "conjugate": False, "unit_diagonal": False}
    return apply(ops.triangular_solve, *_stacked_alike(a, b), lower=lower, **usual | options)


def _pivoted_diagonal(a: Array) -> tuple[Array, Array]:
    """The diagonal of the upper factor, and the sign of the row swaps."""
    swaps = TensorType(a.shape[:-1], "int32")
    factors, pivots, _ = several(ops.lu, [a.type, swaps, swaps], a)
    count = apply(ops.not_equal, pivots, arange(a.shape[-1])).astype("int32").sum(-1)
    return indexing.diagonal(factors), (1 - 2 * apply(ops.remainder, count, 2)).astype(a.dtype)


def determinant(a: Array) -> Array:
    diagonal, parity = _pivoted_diagonal(a)
    return parity * diagonal.reduce(ops.reduce_prod, -1)


def log_determinant(a: Array) -> tuple[Array, Array]:
    """The determinant's sign, and the logarithm of its magnitude."""
    diagonal, parity = _pivoted_diagonal(a)
    return parity * sign(diagonal).reduce(ops.reduce_prod, -1), log(absolute(diagonal)).sum(-1)


def eigh(a: Array, *, lower: bool) -> list[Array]:
    types = [TensorType(a.shape[:-1], a.dtype), a.type]
    return several(ops.eigh, types, a, lower=lower, symmetrize=False, algorithm=None)


def svd(a: Array, *, full_matrices: bool) -> list[Array]:
    """`u`, the singular values and `vh`."""
    *batch, height, width = a.shape
    rank = min(height, width)
    left, right = (height, width) if full_matrices else (rank, rank)
    shapes = (height, left), (rank,), (right, width)
    types = [TensorType((*batch, *shape), a.dtype) for shape in shapes]
    return several(ops.svd, types, a, full_matrices=full_matrices, algorithm=None)


def qr(a: Array, *, full_matrices: bool) -> list[Array]:
    *batch, height, width = a.shape
    inner = height if full_matrices else min(height, width)
    types = [TensorType((*batch, *shape), a.dtype) for shape in ((height, inner), (inner, width))]
    return several(ops.qr, types, a, full_matrices=full_matrices, pivoting=False)
