"""Triangular factors and solvers. ONNX has none, so each is a scan over the matrix's columns."""

from __future__ import annotations

import math
from typing import Any

from tensorlift.frameworks.onnx.building import Tensor, as_size, build, cast, node, scan, writes
from tensorlift.frameworks.onnx.writing.indexing import along
from tensorlift.frameworks.onnx.writing.shapes import broadcast_together, move_axes, positions
from tensorlift.pivot import ops


def transposed(a: Tensor) -> Tensor:
    return move_axes(a, [a.ndim - 1], a.ndim - 2)


def grid(a: Tensor) -> tuple[Tensor, Tensor]:
    """The numbers of the rows as a column, and those of the columns as a row."""
    return positions(a.shape[-2])[:, None], positions(a.shape[-1])


def row(a: Tensor, position: Tensor) -> Tensor:
    return along(a, -2, position[None])


def column(a: Tensor, position: Tensor) -> Tensor:
    return along(a, -1, position[None])


def identity(like: Tensor, rows: Any, columns: Any) -> Any:
    """An identity matrix for each matrix of `like`."""
    ones = positions(rows)[:, None] == positions(columns)
    return build.full(ones, shape=(*like.shape[:-2], rows, columns), dtype=like.dtype)


def shorter_side(a: Tensor) -> Any:
    rows, columns = a.shape[-2:]
    if isinstance(rows, int) and isinstance(columns, int):
        return min(rows, columns)
    return rows if rows == columns else as_size(build.minimum(rows, columns))


def for_each(step: Any, carry: list[Tensor], count: Any, *, reverse: bool = False) -> list[Tensor]:
    """`scan` over the positions below `count`. The stacked results have them as their last axis."""
    results = scan(step, carry, [positions(count)], length=count, reverse=reverse)
    return [*results[: len(carry)], *(move_axes(y, [0], y.ndim) for y in results[len(carry) :])]


def _reordered(a: Tensor, order: Tensor) -> Tensor:
    """The rows of each matrix in that matrix's `order`, which is a column."""
    order = build.broadcast_to(cast(order, "int64"), shape=a.shape)
    return node("GatherElements", a, order, axis=-2, shape=a.shape)


def _swapped(rows: Tensor, first: Tensor, second: Tensor) -> Any:
    return build.where(rows == first, second, build.where(rows == second, first, rows))


@writes(ops.cholesky)
def write_cholesky(a: Tensor, *, symmetrize: bool) -> Any:
    if 0 in a.shape:
        return a
    rows, columns = grid(a)

    def factor_column(rest: Tensor, j: Tensor) -> list[Tensor]:
        entries = column(rest, j)
        entries = build.where(rows >= j, entries / build.sqrt(row(entries, j)), 0)
        return [rest - entries * transposed(entries), entries[..., 0]]

    _, factor = for_each(factor_column, [(a + transposed(a)) / 2 if symmetrize else a], a.shape[-1])
    failed = build.reduce_any(build.isnan(factor), axis=(-2, -1), keepdims=True)
    return build.where(failed & (rows >= columns), math.nan, factor)


@writes(ops.triangular_solve)
def write_triangular_solve(
    a: Tensor, b: Tensor, *, left: bool, lower: bool, transpose: bool, conjugate: bool,
    unit_diagonal: bool,
) -> Any:  # fmt: skip
    if 0 in b.shape:
        return b
    if transpose == left:
        a, lower = transposed(a), not lower
    rows, _ = grid(a)

    def substitute(rest: Tensor, j: Tensor) -> list[Tensor]:
        entries = column(a, j)
        known = row(rest, j) if unit_diagonal else row(rest, j) / row(entries, j)
        pending = rows > j if lower else rows < j
        return [build.where(pending, rest - entries * known, rest), known[..., 0, :]]

    _, x = for_each(substitute, [b if left else transposed(b)], a.shape[-1], reverse=not lower)
    return transposed(x) if left else x


@writes(ops.lu)
def write_lu(a: Tensor) -> Any:
    rows, columns = grid(a)

    def eliminate(a: Tensor, k: Tensor) -> list[Tensor]:
        sizes = build.where(rows >= k, abs(column(a, k)), -1)
        pivot = build.argmax(sizes, axis=-2, keepdims=True)
        a = _reordered(a, _swapped(rows, k, pivot))
        top = row(column(a, k), k)
        factors = column(a, k) / build.where(top == 0, 1, top)
        below = build.where(columns == k, factors, a - factors * row(a, k))
        return [build.where((rows > k) & (columns >= k), below, a), pivot[..., 0, 0]]

    if 0 in a.shape:
        factors, pivots = a, build.full(0, shape=(*a.shape[:-2], shorter_side(a)), dtype="int64")
    else:
        factors, pivots = for_each(eliminate, [a], shorter_side(a))
    return factors, cast(pivots, "int32"), write_pivots_to_permutation(pivots, size=a.shape[-2])


@writes(ops.pivots_to_permutation)
def write_pivots_to_permutation(pivots: Tensor, *, size: Any) -> Tensor:
    rows = positions(size)[:, None]
    order = build.broadcast_to(rows, shape=(*pivots.shape[:-1], size, 1))

    def swap(order: Tensor, k: Tensor) -> list[Tensor]:
        return [_reordered(order, _swapped(rows, k, cast(column(pivots, k), "int64")[..., None]))]

    return cast(for_each(swap, [order], pivots.shape[-1])[0][..., 0], "int32")


@writes(ops.solve)
def write_solve(a: Tensor, b: Tensor) -> Any:
    if b.ndim == 1:
        return write_solve(a, build.broadcast_to(b[:, None], shape=(*a.shape[:-1], 1)))[..., 0]
    factors, _, order = write_lu(a)
    b = _reordered(broadcast_together(b, order[..., None])[0], order[..., None])
    plain = {"left": True, "transpose": False, "conjugate": False}
    b = write_triangular_solve(factors, b, lower=True, unit_diagonal=True, **plain)
    return write_triangular_solve(factors, b, lower=False, unit_diagonal=False, **plain)


@writes(ops.inverse)
def write_inverse(a: Tensor) -> Any:
    return write_solve(a, identity(a, *a.shape[-2:]))


@writes(ops.tridiagonal_solve)
def write_tridiagonal_solve(
    below: Tensor, diagonal: Tensor, above: Tensor, b: Tensor, *, perturb: bool
) -> Any:
    """Gaussian elimination that swaps neighbouring rows. A row is its three entries and its `b`."""
    if perturb or 0 in b.shape:
        return NotImplemented if perturb else b
    count = b.shape[-2]
    above = build.where(positions(count) < count - 1, above, 0)
    system = build.concatenate([build.stack([below, diagonal, above], axis=-1), b], axis=-1)
    zeros = build.full(0, shape=(*b.shape[:-2], 1, system.shape[-1]), dtype=b.dtype)
    later = build.concatenate([system[..., 1:, :], zeros], axis=-2)

    def advanced(entries: Tensor) -> Any:
        return build.concatenate([entries[..., 1:3], zeros[..., :1], entries[..., 3:]], axis=-1)

    def eliminate(current: Tensor, k: Tensor) -> list[Tensor]:
        following = row(later, k)
        keep = abs(current[..., :1]) >= abs(following[..., :1])
        top, other = build.where(keep, current, following), build.where(keep, following, current)
        return [advanced(other - other[..., :1] / top[..., :1] * top), top]

    _, upper = for_each(eliminate, [advanced(system[..., :1, :])], count)

    def substitute(first: Tensor, second: Tensor, k: Tensor) -> list[Tensor]:
        entries = upper[..., 0, :, k]
        rest = entries[..., 3:] - entries[..., 1:2] * first - entries[..., 2:3] * second
        return [rest / entries[..., :1], first, rest / entries[..., :1]]

    start = zeros[..., 0, 3:]
    return transposed(for_each(substitute, [start, start], count, reverse=True)[2])
