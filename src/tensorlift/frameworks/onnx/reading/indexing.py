"""Ops that read and write at positions."""

from __future__ import annotations

from typing import Any

from tensorlift.fallback.nodes import Node
from tensorlift.fallback.sketching.building import Refused, emit, known
from tensorlift.fallback.sketching.simplifying import WHOLE
from tensorlift.frameworks.onnx.reading.table import (
    axes_of,
    choice,
    number,
    numbers,
    reads,
    sizes,
)

# Exporters write "up to the end" as the largest integer of one width or another.
_BEYOND = 2**31 - 2
_MOVES = ("index", "reshape", "expand_dims", "squeeze", "transpose", "broadcast_to", "tile")


@reads("Slice")
def _slice(x: Node, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    firsts, lasts = sizes("starts", starts), sizes("ends", ends)
    chosen = range(len(firsts)) if axes is None else axes_of(axes, len(x.shape))
    strides = (1,) * len(firsts) if steps is None else numbers("steps", steps)
    entries = [WHOLE] * len(x.shape)
    for axis, start, stop, step in zip(chosen, firsts, lasts, strides):
        if step < 0:  # PyTorch has no negative steps.
            x, start, stop, step = emit.flip(x, axis=axis), -1 - start, -1 - stop, -step
        size = x.shape[axis]
        if isinstance(start, int) and (start == 0 or start <= -_limit(size)):
            start = None
        if stop == size or (isinstance(stop, int) and stop >= _limit(size)):
            stop = None
        start, stop = (
            max(-_BEYOND, min(n, _BEYOND)) if type(n) is int else n for n in (start, stop)
        )
        entries[axis] = slice(start, stop, None if step == 1 else step)
    return emit.index(x, tuple(entries))


def _limit(size: Any) -> int:
    return size if isinstance(size, int) else _BEYOND


@reads("Gather")
def _gather(x: Node, indices: Node, *, axis: int = 0) -> Any:
    return emit.pick(x, indices, axis=axis % len(x.shape))


def _from_start(indices: Node, size: Any) -> Any:
    """Positions without negative ones, which not every target takes in every op."""
    values = known(indices)
    counted = indices
    while counted.op in _MOVES:
        counted = counted.args["x"]
    if counted.op in ("argmax", "argmin", "argsort"):
        return indices
    if counted.op == "arange" and counted.args["start"] == 0 < counted.args["step"]:
        return indices
    if values is not None and values.dtype != object and (values >= 0).all():
        return indices
    return emit.remainder(indices, size)


@reads("GatherElements")
def _gather_elements(x: Node, indices: Node, *, axis: int = 0) -> Any:
    axis %= len(x.shape)
    # ONNX reads a corner of `x` where NumPy would broadcast the positions.
    corner = (
        WHOLE if at == axis or own == size else slice(None, own)
        for at, (size, own) in enumerate(zip(x.shape, indices.shape))
    )
    positions = _from_start(indices, x.shape[axis])
    return emit.pick_along(emit.index(x, tuple(corner)), positions, axis=axis)


def _coordinates(x: Node, indices: Node, first: int = 0) -> list[Node]:
    depth = indices.shape[-1]
    if not isinstance(depth, int):
        raise Refused("the number of its coordinates is a free size")
    return [_from_start(emit.index(indices, (..., at)), x.shape[first + at]) for at in range(depth)]


@reads("GatherND")
def _gather_nd(x: Node, indices: Node, *, batch_dims: int = 0) -> Any:
    rank, rows = len(indices.shape) - 1, []
    for axis in range(batch_dims):
        positions = emit.arange(start=0, stop=x.shape[axis], step=1, dtype="int64")
        rows.append(emit.reshape(positions, shape=(-1, *[1] * (rank - axis - 1))))
    return emit.index(x, (*rows, *_coordinates(x, indices, batch_dims)))


@reads("ScatterElements", "Scatter")
def _scatter_elements(
    x: Node, indices: Node, updates: Node, *, axis: int = 0, reduction: str = "none"
) -> Any:
    axis, adds = axis % len(x.shape), choice("reduction", reduction, {"none": False, "add": True})
    return emit.put_along(x, _from_start(indices, x.shape[axis]), updates, axis=axis, add=adds)


@reads("ScatterND")
def _scatter_nd(x: Node, indices: Node, updates: Node) -> Any:
    """As a change of rows, since the targets spell that alike."""
    coordinates = _coordinates(x, indices)
    rows, rest = coordinates[0], x.shape[len(coordinates) :]
    for size, coordinate in zip(x.shape[1:], coordinates[1:]):
        rows = emit.add(emit.multiply(rows, size), coordinate)
    values = emit.reshape(updates, shape=(-1, *rest))
    rows = emit.broadcast_to(emit.reshape(rows, shape=(-1, *[1] * len(rest))), shape=values.shape)
    table = emit.reshape(x, shape=(-1, *rest))
    return emit.reshape(emit.put_along(table, rows, values, axis=0, add=False), shape=x.shape)


@reads("OneHot")
def _one_hot(indices: Node, depth: Node, values: Node, *, axis: int = -1) -> Any:
    """A position outside the range is nowhere, so this is a comparison."""
    count, (off, on) = int(number("depth", depth)), numbers("values", values)
    axis %= len(indices.shape) + 1
    positions = emit.expand_dims(emit.cast(indices, dtype="int64"), axis=axis)
    classes = emit.arange(start=0, stop=count, step=1, dtype="int64")
    classes = emit.reshape(classes, shape=(count, *[1] * (len(indices.shape) - axis)))
    hits = emit.bitwise_or(
        emit.equal(positions, classes), emit.equal(positions, emit.subtract(classes, count))
    )
    return emit.cast(hits if (off, on) == (0, 1) else emit.where(hits, on, off), dtype=values.dtype)
