"""Array ops in the forms in which people write them in models."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from tensorlift.frameworks.onnx.building import (
    Tensor,
    as_size,
    as_tensor,
    build,
    cast,
    constant,
    node,
    nodes,
    promoted,
    shape_tensor,
    writes,
)
from tensorlift.frameworks.onnx.building.dtypes import is_float, onnx_dtype
from tensorlift.frameworks.onnx.models.scalars import Rounds, fixed_size, plain
from tensorlift.frameworks.onnx.writing.indexing import along
from tensorlift.frameworks.onnx.writing.shapes import positions, sizes_of
from tensorlift.pivot import ops
from tensorlift.pivot.ops.inference import positive_axes, reduced, replaced
from tensorlift.pivot.sizes import Size, element_count


def _listed(value: Any) -> list[Any]:
    return [*value] if isinstance(value, tuple | list) else [value]


# Shapes


@writes(ops.flatten)
def _flatten(x: Tensor, *, start: int, end: int) -> Any:
    shape = ops.flatten.infer(x.shape or (1,), start=start, end=end)  # type: ignore[misc]
    if len(shape) == 2 < x.ndim and start in (1, 1 - x.ndim):
        return node("Flatten", x, shape=shape)
    return build.reshape(x, shape=shape)


@writes(ops.unflatten)
def _unflatten(x: Tensor, *, axis: int, sizes: Any) -> Any:
    sizes = sizes_of(sizes)
    rest = x.shape[axis] // element_count(tuple(size for size in sizes if size != -1))
    return build.reshape(x, shape=replaced(x.shape, axis, *(rest if n == -1 else n for n in sizes)))


@writes(ops.reshape_rows)
def _reshape_rows(x: Tensor, *, shape: Any) -> Any:
    return build.reshape(x, shape=ops.reshape_rows.infer(x.shape, shape=sizes_of(shape)))  # type: ignore[misc]


@writes(ops.swap_axes)
def _swap_axes(x: Tensor, *, first: int, second: int) -> Any:
    order = [*range(x.ndim)]
    if x.ndim > 1:
        order[first], order[second] = order[second], order[first]
    return build.transpose(x, perm=order)


@writes(ops.move_axis)
def _move_axis(x: Tensor, *, source: Any, destination: Any) -> Any:
    sources, places = ([axis % x.ndim for axis in _listed(side)] for side in (source, destination))
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(places, sources)):
        order.insert(place, axis)
    return build.transpose(x, perm=order)


writes(ops.count_elements)(lambda x: element_count(x.shape))


# Splitting, joining and repeating


@writes(ops.split_sizes)
def _split_sizes(x: Tensor, *, sizes: Any, axis: int) -> list[Tensor]:
    sizes = sizes_of(sizes)
    if sum(sizes) != x.shape[axis]:
        rest = x.shape[axis] - sum(size for size in sizes if size != -1)
        sizes = [rest if size == -1 else size for size in sizes]
    return [*build.split_parts(x, sizes=sizes, axis=axis)] if len(sizes) > 1 else [x]


@writes(ops.split_equally)
def _split_equally(x: Tensor, *, count: int, axis: int) -> list[Tensor]:
    size, count = x.shape[axis], fixed_size(count)
    if count == 1:
        return [x]
    # PyTorch's `chunk` leaves the last part smaller, as ONNX does.
    part = (size + count - 1) // count
    types = [(replaced(x.shape, axis, n), x.dtype) for n in [part] * (count - 1)]
    types.append((replaced(x.shape, axis, size - part * (count - 1)), x.dtype))
    return nodes("Split", x, types=types, axis=axis, num_outputs=count)


@writes(ops.split_every)
def _split_every(x: Tensor, *, size: Any, axis: int) -> list[Tensor]:
    count, rest = divmod(fixed_size(x.shape[axis]), fixed_size(size))
    return _split_sizes(x, sizes=[size] * count + [rest] * bool(rest), axis=axis)


@writes(ops.axis_slices)
def _axis_slices(x: Tensor, *, axis: int) -> Any:
    count = x.shape[axis]
    if isinstance(count, Size):
        return Rounds(count, lambda position: along(x, axis, plain(position)))
    return [along(x, axis, position) for position in range(count)]


@writes(ops.merge)
def _merge(parts: Any, *, how: str) -> Any:
    parts = [*map(as_tensor, parts)]
    rank = max(x.ndim for x in parts)
    # Keras lines a part with fewer axes up at the batch and at the end.
    parts = [
        build.expand_dims(x, axis=[*range(1, 1 + rank - x.ndim)]) if x.ndim else x for x in parts
    ]
    total = functools.reduce(getattr(build, "add" if how == "mean" else how), parts)
    return total / len(parts) if how == "mean" else total


@writes(ops.tile)
def _tile(x: Any, *, repeats: Any) -> Any:
    x, counts = as_tensor(x), sizes_of(repeats)
    counts = (1,) * (x.ndim - len(counts)) + counts
    x = build.expand_dims(x, axis=[*range(len(counts) - x.ndim)])
    shape = [size * count for size, count in zip(x.shape, counts)]
    if all(1 in pair for pair in zip(x.shape, counts)):
        return build.broadcast_to(x, shape=shape)
    return node("Tile", x, shape_tensor(counts), shape=shape)


@writes(ops.repeat_each)
def _repeat_each(x: Tensor, *, count: Any, axis: int) -> Any:
    axis %= x.ndim
    if isinstance(count, list | tuple) or getattr(count, "ndim", 0) > 0:
        counts = build.broadcast_to(as_tensor(count, "int64"), shape=x.shape[axis : axis + 1])
        ends = build.cumsum(counts, axis=0)
        passed = positions(as_size(ends[-1]))[:, None] >= ends
        return along(x, axis, build.reduce_sum(cast(passed, "int64"), axis=1))
    shape = replaced(x.shape, axis, x.shape[axis], as_size(count))
    copies = build.broadcast_to(build.expand_dims(x, axis=axis + 1), shape=shape)
    return _flatten(copies, start=axis, end=axis + 1)


@writes(ops.repeat_rows)
def _repeat_rows(x: Tensor, *, count: Any) -> Any:
    return build.broadcast_to(x[:, None], shape=(x.shape[0], count, x.shape[1]))


@writes(ops.rotate)
def _rotate(x: Tensor, *, shift: Any, axis: Any) -> Any:
    for cells, one in zip(_listed(shift), _listed(axis)):
        size = x.shape[one]
        if isinstance(size, int) and isinstance(cells, int):
            cut = -cells % size
            first, second = _split_sizes(x, sizes=[cut, size - cut], axis=one)
            x = build.concatenate([second, first], axis=one) if cut else x
        else:
            x = along(x, one, (positions(size) - cells) % size)
    return x


@writes(ops.pad_axes)
def _pad_axes(x: Tensor, *, amounts: Any, mode: str, value: Any) -> Any:
    given = [[n if isinstance(n, int | Size) else as_size(n) for n in pair] for pair in amounts]
    pairs = [[0, 0]] * (x.ndim - len(given)) + given
    flat = [pair[side] for side in (0, 1) for pair in pairs]
    if all(amount == 0 for amount in flat):
        return x
    if mode in ("symmetric", "wrap"):  # onnxruntime wraps only a single axis rightly.
        for axis, (before, after) in enumerate(pairs):
            size = x.shape[axis]
            cells = (positions(size + before + after) - before) % (
                size if mode == "wrap" else 2 * size
            )
            cells = cells if mode == "wrap" else build.minimum(cells, -cells + (2 * size - 1))
            x = x if before == after == 0 else along(x, axis, cells)
        return x
    is_plain = mode != "constant" or (isinstance(value, int | float) and value == 0)
    return node(
        "Pad", x, shape_tensor(flat), None if is_plain else as_tensor(value, x.dtype),
        mode=None if mode == "constant" else mode,
        shape=[size + before + after for size, (before, after) in zip(x.shape, pairs)],
    )  # fmt: skip


# Picking and putting


@writes(ops.pick)
def _pick(x: Any, indices: Any, *, axis: int) -> Tensor:
    x, indices = as_tensor(x), as_tensor(indices)
    indices = indices if indices.dtype == "int32" else cast(indices, "int64")
    return node(
        "Gather", x, indices, axis=axis or None, shape=replaced(x.shape, axis, *indices.shape)
    )


@writes(ops.pick_along)
def _pick_along(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    def stretched(one: Tensor, other: Tensor) -> Any:
        pairs = enumerate(zip(one.shape, other.shape))
        shape = [b if a == 1 and at != axis % x.ndim else a for at, (a, b) in pairs]
        return build.broadcast_to(one, shape=shape)

    x, indices = stretched(x, indices), stretched(cast(indices, "int64"), x)
    return node("GatherElements", x, indices, axis=axis, shape=indices.shape)


@writes(ops.put_along)
def _put_along(x: Tensor, indices: Tensor, values: Any, *, axis: int, add: bool) -> Tensor:
    values = as_tensor(values, x.dtype)
    if not values.ndim:
        values = build.broadcast_to(values, shape=indices.shape)
    elif values.shape != indices.shape:
        values = values[tuple(map(slice, indices.shape))]
    operands = x, cast(indices, "int64"), values
    return node(
        "ScatterElements", *operands, axis=axis, reduction="add" if add else None, shape=x.shape
    )


@writes(ops.with_part)
def _with_part(x: Tensor, entries: Any, values: Any) -> Any:
    values = as_tensor(values, x.dtype)
    if getattr(entries, "dtype", None) == "bool" and not values.ndim:
        return build.where(entries[(..., *[None] * (x.ndim - entries.ndim))], values, x)
    return build.update(x, entries, values, combine="set", mode="inside", wrap=True)


@writes(ops.triangle)
def _triangle(x: Tensor, *, upper: bool, diagonal: Any) -> Tensor:
    offset = None if isinstance(diagonal, int) and not diagonal else as_tensor(diagonal, "int64")
    return node("Trilu", x, offset, upper=None if upper else 0, shape=x.shape)


@writes(ops.main_diagonal)
def _main_diagonal(x: Tensor, *, offset: int, first: int, second: int) -> Any:
    x = _move_axis(x, source=(first, second), destination=(-2, -1))
    row, column = max(-offset, 0), max(offset, 0)
    rows, columns = x.shape[-2] - row, x.shape[-1] - column
    if rows != columns:
        known = isinstance(rows, int) and isinstance(columns, int)
        rows = min(rows, columns) if known else as_size(build.minimum(rows, columns))
    cells = positions(rows) * (x.shape[-1] + 1) + (row * x.shape[-1] + column)
    return along(_flatten(x, start=-2, end=-1), -1, cells)


@writes(ops.indicator)
def _indicator(x: Tensor, *, count: Any, dtype: str | None) -> Tensor:
    return cast(cast(x, "int64")[..., None] == positions(count), dtype or "float32")


# Reductions


@writes(ops.lower_median)
def _lower_median(x: Tensor, *, axis: int, keepdims: bool) -> Any:
    middle = along(build.sort(x, axis=axis), axis, (x.shape[axis] - 1) // 2)
    return build.expand_dims(middle, axis=axis) if keepdims else middle


@writes(ops.vector_norm)
def _vector_norm(x: Tensor, *, order: int, axis: Any, keepdims: bool) -> Tensor:
    axes = tuple(positive_axes(axis, x.ndim))
    shape = reduced(x.shape, axis=axes, keepdims=keepdims)
    return node(f"ReduceL{order}", x, shape_tensor(axes), keepdims=int(keepdims), shape=shape)


@writes(ops.row_products)
def _row_products(pair: Any, *, axes: Any, normalize: bool) -> Any:
    x, y = (_move_axis(part, source=axis, destination=-1) for part, axis in zip(pair, axes))
    if normalize:
        x, y = (build.normalize(part, axis=-1, epsilon=1e-7) for part in (x, y))
    left, right = (_reshape_rows(part, shape=(-1, part.shape[-1])) for part in (x, y))
    products = left @ _swap_axes(right, first=1, second=2)
    return _reshape_rows(products, shape=(*x.shape[1:-1], *y.shape[1:-1]) or (1,))


@writes(ops.class_loss)
def _class_loss(
    scores: Tensor, labels: Tensor, *, normalized: bool, ignored: int, smoothing: float,
    reduction: str,
) -> Any:  # fmt: skip
    if is_float(labels.dtype) or scores.ndim < 2:
        return NotImplemented
    logs, kept = scores if normalized else build.log_softmax(scores, axis=1), labels != ignored
    losses = -_pick_along(logs, build.where(kept, labels, 0)[:, None], axis=1)[:, 0]
    if smoothing:
        losses = (1 - smoothing) * losses - smoothing * build.reduce_mean(logs, axis=1)
    losses = build.where(kept, losses, 0)
    if reduction == "none":
        return losses
    total, count = (build.reduce_sum(cast(x, logs.dtype), axis=None) for x in (losses, kept))
    return total / count if reduction == "mean" else total


# New tensors


writes(ops.fill_like)(lambda x, value: build.full(value, shape=x.shape, dtype=x.dtype))


@writes(ops.tensor)
def _tensor(values: Any, *, dtype: str | None) -> Tensor:
    return as_tensor([*values] if isinstance(values, range) else values, dtype)


@writes(ops.round_even)
def _round_even(x: Tensor) -> Tensor:
    return node("Round", x) if is_float(x.dtype) else x


@writes(ops.is_infinite)
def _is_infinite(x: Tensor) -> Any:
    return build.equal(build.absolute(x), math.inf)


@writes(ops.even_steps)
def _even_steps(*, start: Any, stop: Any, count: Any) -> Any:
    if all(isinstance(number, int | float) for number in (start, stop, count)):
        return constant(np.linspace(start, stop, count), "float32")
    start, stop, steps = (as_tensor(x, "float64") for x in (start, stop, count - 1))
    step = (stop - start) / build.maximum(steps, 1)
    return cast(start + cast(positions(count), "float64") * step, "float32")


@writes(ops.coordinate_grids)
def _coordinate_grids(*vectors: Tensor, indexing: str) -> list[Any]:
    places = [*range(len(vectors))]
    if indexing == "xy":
        places[:2] = places[1::-1]
    shape = [vectors[at].shape[0] for at in places]
    columns = (
        x[(..., *[None] * (len(shape) - 1 - at))] for x, at in zip(promoted(*vectors), places)
    )
    return [build.broadcast_to(column, shape=shape) for column in columns]


@writes(ops.noise_like)
def _noise_like(x: Tensor, *, distribution: str) -> Tensor:
    drawn = cast(x, "float64" if x.dtype == "float64" else "float32")
    return cast(
        node(f"Random{distribution.title()}Like", drawn),
        x.dtype if is_float(x.dtype) else "float32",
    )


@writes(ops.noise)
def _noise(*, shape: Any, distribution: str) -> Tensor:
    return _noise_like(build.full(0, shape=shape, dtype="float32"), distribution=distribution)


@writes(ops.initial_weight)
def _initial_weight(*, shape: Any, initializer: Any) -> Tensor:
    """A variable takes its values from the source. Any other use of these is refused as random."""
    return _noise(shape=shape, distribution="normal")


@writes(ops.draw_class)
def _draw_class(weights: Tensor) -> Tensor:
    kind = int(onnx_dtype("int64"))
    types = [((weights.shape[0], 1), "int64")]
    return nodes("Multinomial", build.log(weights), types=types, **{"dtype": kind})[0]
