"""Decompositions into orthogonal matrices: by Householder's reflections and Jacobi's rotations."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.onnx.building import Tensor, as_tensor, build, cast, loop, node, writes
from tensorlift.frameworks.onnx.writing.reductions import sorting_order
from tensorlift.frameworks.onnx.writing.shapes import positions
from tensorlift.frameworks.onnx.writing.solving import (
    column,
    for_each,
    grid,
    identity,
    row,
    shorter_side,
    transposed,
)
from tensorlift.pivot import ops
from tensorlift.pivot.notes import note

_MOST_SWEEPS = 60
_NEGLIGIBLE = 1e-14


@writes(ops.qr_reflectors)
def write_qr_reflectors(a: Tensor) -> Any:
    """With LAPACK's choice of signs."""
    if 0 in a.shape:
        return a, build.full(0, shape=(*a.shape[:-2], shorter_side(a)), dtype=a.dtype)
    rows, columns = grid(a)

    def reflect(a: Tensor, k: Tensor) -> list[Tensor]:
        top, below = row(column(a, k), k), build.where(rows > k, column(a, k), 0)
        squares = build.reduce_sum(below * below, axis=-2, keepdims=True)
        norm = build.sqrt(top * top + squares)
        new_top = build.where(squares == 0, top, build.where(top < 0, norm, -norm))
        scale = build.where(squares == 0, 0, (new_top - top) / new_top)
        vector = build.where(rows == k, 1, build.where(squares == 0, 0, below / (top - new_top)))
        stored = build.where(rows == k, new_top, vector)
        changed = build.where(columns == k, stored, a - scale * vector * (transposed(vector) @ a))
        return [build.where((rows >= k) & (columns >= k), changed, a), scale[..., 0, 0]]

    return tuple(cast(x, a.dtype) for x in for_each(reflect, [cast(a, "float64")], shorter_side(a)))


@writes(ops.householder_multiply)
def write_householder_multiply(
    reflectors: Tensor, scales: Tensor, c: Tensor, *, left: bool, transpose: bool
) -> Tensor:
    if 0 in c.shape:
        return c
    rows, _ = grid(reflectors)

    def reflect(c: Tensor, k: Tensor) -> list[Tensor]:
        vector = build.where(rows > k, column(reflectors, k), cast(rows == k, c.dtype))
        change = vector * (transposed(vector) @ c) if left else (c @ vector) * transposed(vector)
        return [c - column(scales, k)[..., None] * change]

    return for_each(reflect, [c], scales.shape[-1], reverse=left != transpose)[0]


@writes(ops.householder_product)
def write_householder_product(reflectors: Tensor, scales: Tensor) -> Tensor:
    start = identity(reflectors, *reflectors.shape[-2:])
    return write_householder_multiply(reflectors, scales, start, left=True, transpose=False)


@writes(ops.qr)
def write_qr(a: Tensor, *, full_matrices: bool, pivoting: bool) -> Any:
    if pivoting:
        return NotImplemented
    reflectors, scales = write_qr_reflectors(a)
    count, (rows, columns) = a.shape[-2] if full_matrices else shorter_side(a), grid(a)
    start = identity(a, a.shape[-2], count)
    q = write_householder_multiply(reflectors, scales, start, left=True, transpose=False)
    return q, build.where(rows <= columns, reflectors, 0)[..., :count, :]


def _diagonal(a: Tensor, partners: Tensor | None = None) -> Tensor:
    """For each column, its entry in the row of its partner, as a row. By default that is itself."""
    chosen = positions(a.shape[-1]) if partners is None else partners
    chosen = build.broadcast_to(chosen, shape=(*a.shape[:-2], 1, a.shape[-1]))
    return node("GatherElements", a, chosen, axis=-2, shape=chosen.shape)


def _jacobi(
    a: Tensor, products: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]], both_sides: bool
) -> list[Tensor]:
    """Rotates pairs of columns until `products`, a symmetric matrix's diagonal and its entries for
    the pairs, shows that matrix to be diagonal. Gives `a` and the product of the rotations."""
    count, own = a.shape[-1], positions(a.shape[-1])

    def rotate(a: Tensor, vectors: Tensor, moved: Tensor, turn: Tensor) -> list[Tensor]:
        partners = (turn - own) % count  # Over all turns, each column meets every other.
        diagonal, between = products(a, partners)
        other = diagonal[..., partners]
        matters = (own != partners) & (
            abs(between) > _NEGLIGIBLE * build.sqrt(abs(diagonal * other))
        )
        ratio = (other - diagonal) / (2 * between)
        sign = build.where(ratio == 0, cast(build.sign(partners - own), a.dtype), build.sign(ratio))
        tangent = build.where(matters, sign / (abs(ratio) + build.sqrt(ratio * ratio + 1)), 0)
        cosine = build.rsqrt(tangent * tangent + 1)

        def turned(x: Tensor) -> Any:
            return cosine * (x - tangent * x[..., partners])

        a = turned(transposed(turned(a))) if both_sides else turned(a)
        return [a, turned(vectors), moved | build.reduce_any(abs(tangent) > _NEGLIGIBLE, axis=None)]

    def sweep(_done: Tensor, a: Tensor, vectors: Tensor, _moved: Tensor) -> list[Tensor]:
        return for_each(rotate, [a, vectors, as_tensor(False)], count)

    start = [a, identity(a, count, count), as_tensor(True)]
    return loop(sweep, start, count=_MOST_SWEEPS, condition=lambda a, vectors, moved: moved)[:2]


def _in_order(order: Tensor, x: Tensor) -> Tensor:
    return node(
        "GatherElements", x, build.broadcast_to(order, shape=x.shape), axis=-1, shape=x.shape
    )


def _unless_invalid(a: Tensor, x: Tensor) -> Tensor:
    """`x` in the dtype of `a`, and NaN for a matrix that is not finite."""
    valid = build.reduce_all(build.isfinite(a), axis=(-2, -1), keepdims=True)
    return cast(build.where(valid, x, math.nan), a.dtype)


def _note_signs(vectors: str) -> None:
    note("declared", "factor-signs", f"{vectors} may have other signs than in the source")


@writes(ops.eigh)
def write_eigh(a: Tensor, *, lower: bool, symmetrize: bool, algorithm: Any) -> Any:
    if 0 in a.shape:
        return build.full(0, shape=a.shape[:-1], dtype=a.dtype), a
    _note_signs("eigenvectors")
    rows, columns = grid(a)
    a = (a + transposed(a)) / 2 if symmetrize else a
    a = build.where(rows >= columns if lower else rows <= columns, a, transposed(a))

    def products(a: Tensor, partners: Tensor) -> tuple[Tensor, Tensor]:
        between = _diagonal(a, partners)
        return _diagonal(a), (between + between[..., partners]) / 2

    rotated, vectors = _jacobi(cast(a, "float64"), products, both_sides=True)
    order = sorting_order([_diagonal(rotated)], -1)
    values, vectors = (
        _unless_invalid(a, _in_order(order, x)) for x in (_diagonal(rotated), vectors)
    )
    return values[..., 0, :], vectors


def _is_wide(a: Tensor) -> bool:
    rows, columns = a.shape[-2:]
    if isinstance(rows, int) and isinstance(columns, int):
        return rows < columns
    if rows == columns:
        return False
    raise UnsupportedError(
        "a singular value decomposition in ONNX must know which side of the matrix is longer",
        help="keep the sizes of the matrix fixed",
    )


def _orthogonal_columns(a: Tensor) -> list[Tensor]:
    """The singular values as a row, `u` times them, and `v`, for a matrix that is not wide."""

    def products(a: Tensor, partners: Tensor) -> tuple[Tensor, Tensor]:
        own, other = (
            build.reduce_sum(a * x, axis=-2, keepdims=True) for x in (a, a[..., partners])
        )
        return own, (other + other[..., partners]) / 2

    scaled, vectors = _jacobi(cast(a, "float64"), products, both_sides=False)
    values = build.sqrt(build.reduce_sum(scaled * scaled, axis=-2, keepdims=True))
    order = sorting_order([values], -1, largest=True)
    return [_in_order(order, x) for x in (values, scaled, vectors)]


@writes(ops.singular_values)
def write_singular_values(a: Tensor, *, algorithm: Any) -> Any:
    if 0 in a.shape:
        return build.full(0, shape=(*a.shape[:-2], shorter_side(a)), dtype=a.dtype)
    values = _orthogonal_columns(transposed(a) if _is_wide(a) else a)[0]
    return _unless_invalid(a, values)[..., 0, :]


@writes(ops.svd)
def write_svd(a: Tensor, *, full_matrices: bool, algorithm: Any) -> Any:
    if _is_wide(a):
        u, values, vh = write_svd(transposed(a), full_matrices=full_matrices, algorithm=algorithm)
        return transposed(vh), values, transposed(u)
    if 0 in a.shape:
        rows, columns = a.shape[-2:]
        u = identity(a, rows, rows if full_matrices else columns)
        return u, write_singular_values(a, algorithm=algorithm), identity(a, columns, columns)
    _note_signs("singular vectors")
    values, scaled, v = _orthogonal_columns(a)
    # Dividing by the singular values would leave nothing where one is zero.
    u, r = write_qr(scaled, full_matrices=full_matrices, pivoting=False)
    v = build.where(_diagonal(r) < 0, -v, v)
    u, values, v = (_unless_invalid(a, x) for x in (u, values, v))
    return u, values[..., 0, :], transposed(v)
