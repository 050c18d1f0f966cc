"""The type of an op's result, for sizes that are numbers or symbolic.

Unlike the pivot's own rules, these never take two sizes for equal because most runs make them so.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from tensorlift.pivot import ops
from tensorlift.pivot.definitions import Axes, Definition
from tensorlift.pivot.info import TensorType
from tensorlift.pivot.ops.inference import replaced
from tensorlift.pivot.ops.neural import per_axis
from tensorlift.pivot.sizes import Dimension, Shape, Size, Symbol, size_of

_FLAGS = (
    "equal not_equal less less_equal greater greater_equal isnan isfinite is_infinite "
    "reduce_any reduce_all"
)
_DTYPES = {
    **dict.fromkeys(_FLAGS.split(), "bool"),
    **dict.fromkeys(("argmax", "argmin"), "int64"),
    **dict.fromkeys(("embedding", "noise"), "float32"),
}


class Unknowns:
    """The sizes that no formula gives. Equal causes lead to the same symbol."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Size] = {}
        self._members: dict[Dimension, frozenset[Dimension]] = {}

    def size(self, cause: Hashable = None) -> Size:
        key = object() if cause is None else cause
        return self._made.setdefault(key, size_of(Symbol(f"s{len(self._made)}")))

    def broadcast(self, *shapes: Shape) -> Shape:
        rank = max(map(len, shapes))
        padded = [(1,) * (rank - len(shape)) + tuple(shape) for shape in shapes]
        return tuple(self._largest({*sizes} - {1}) for sizes in zip(*padded))

    def _largest(self, sizes: set[Dimension]) -> Dimension:
        """Any free size may turn out to be one."""
        if len(sizes) < 2 or any(isinstance(size, int) for size in sizes):
            return min(sizes, key=lambda size: isinstance(size, Size), default=1)
        members = frozenset().union(*(self._members.get(size, {size}) for size in sizes))
        self._members[self.size(members)] = members
        return self.size(members)


def result_type(
    definition: Definition,
    operands: Sequence[Any],
    attributes: Mapping[str, Any],
    unknowns: Unknowns | None = None,
) -> Any:
    """A `TensorType`, or nested lists of them. An operand has `shape` and `dtype`, or is data."""
    unknowns = unknowns or Unknowns()
    dtype = attributes.get("dtype") or _DTYPES.get(definition.name) or _dtype(definition, operands)
    if definition in _SHAPES:
        shape = _SHAPES[definition](unknowns, *operands, **attributes)
    elif definition.axes is Axes.ELEMENTWISE:
        shape = unknowns.broadcast(*map(_shape, operands))
    else:
        assert definition.infer is not None, definition
        shape = definition.infer(*map(_shape, operands), **attributes)

    def typed(found: Any) -> Any:
        return [*map(typed, found)] if isinstance(found, list) else TensorType(found, dtype)

    result = typed(shape)
    if definition in (ops.top_k, ops.unpack_steps):
        result[1] = TensorType(result[1].shape, "int64")
    return result


def _shape(operand: Any) -> Any:
    if isinstance(operand, list | tuple):
        return [*map(_shape, operand)]
    return getattr(operand, "shape", ())


def _dtype(definition: Definition, operands: Sequence[Any]) -> str:
    given = operands[1:] if definition is ops.where else operands
    flat = [x for operand in given for x in (operand if isinstance(operand, list) else [operand])]
    first = next((x.dtype for x in flat if hasattr(x, "dtype")), None)
    return str(first or ("int64" if type(flat[0]) is int else "float32"))


def _sliced(unknowns: Unknowns, size: Dimension, entry: slice) -> Dimension:
    """A free size is at least one, but may be less than any other bound."""
    start, stop, step = entry.start or 0, entry.stop, entry.step or 1
    if not any(isinstance(part, Size) for part in (size, start, stop)):
        return len(range(*entry.indices(size)))  # type: ignore[arg-type]
    ends = {0: 0, 1: 1, -1: size - 1, None: size, size: size}
    if start in ends and stop in ends and (start == 0 or ends[stop] == size):
        return (ends[stop] - ends[start] + step - 1) // step
    return unknowns.size((size, start, stop, step))


def _indexed(unknowns: Unknowns, x: Any, entries: Any) -> Shape:
    """Index arrays stand side by side."""
    entries = [*entries] if isinstance(entries, tuple) else [entries]
    skipped = len(x.shape) - sum(entry is not None and entry is not ... for entry in entries)
    arrays = [entry.shape for entry in entries if hasattr(entry, "shape")]
    sizes, result = iter(x.shape), list[Dimension]()
    for entry in entries:
        if entry is None:
            result.append(1)
        elif entry is ...:
            result.extend(next(sizes) for _ in range(skipped))
        elif isinstance(entry, slice):
            result.append(_sliced(unknowns, next(sizes), entry))
        else:
            next(sizes)
            if arrays and hasattr(entry, "shape"):
                result.extend(unknowns.broadcast(*arrays))
                arrays = []
    return (*result, *sizes)


def _multiplied(unknowns: Unknowns, x: Any, y: Any) -> Shape:
    columns = y.shape[-1:] if len(y.shape) > 1 else ()
    return (*unknowns.broadcast(x.shape[:-2], y.shape[:-2]), *x.shape[-2:-1], *columns)


def _contracted(unknowns: Unknowns, *operands: Any, equation: str) -> Shape:
    inputs, output = equation.split("->")
    axes = [*zip(inputs.replace(",", ""), (size for x in operands for size in x.shape))]
    columns = ([(size,) for other, size in axes if other == letter] for letter in output)
    return tuple(unknowns.broadcast(*column)[0] for column in columns)


def _pooled(
    unknowns: Unknowns, x: Any, *, rank: int, ceil_mode: bool, **settings: Any
) -> Shape:  # fmt: skip
    def count(size: Any, kernel: int, stride: int, padding: Any) -> Dimension:
        if padding == "same":
            return (size + stride - 1) // stride
        if ceil_mode and isinstance(size, Size):
            return unknowns.size((size, kernel, stride, padding, "ceil"))
        steps = (size + 2 * padding - kernel + (stride - 1) * ceil_mode) // stride
        return steps + (not ceil_mode or steps * stride < size + padding)

    columns = (per_axis(settings[name], rank) for name in ("kernel", "stride", "padding"))
    return (*x.shape[:2], *map(count, x.shape[2:], *columns))


def _resized(unknowns: Unknowns, x: Any, *, rank: int, size: Any, scale: Any, **_: Any) -> Shape:
    def scaled(old: Dimension, factor: Any) -> Dimension:
        if isinstance(old, int):
            return math.floor(old * factor)
        return old * factor if isinstance(factor, int) else unknowns.size((old, factor))

    sizes = per_axis(size, rank) if size else map(scaled, x.shape[2:], per_axis(scale, rank))
    return (*x.shape[:2], *sizes)


def _spread(_: Unknowns, x: Any, *, rank: int, out_channels: int, **settings: Any) -> Shape:
    def count(size: Any, kernel: int, stride: int, padding: int, extra: int, gap: int) -> Dimension:
        return (size - 1) * stride + gap * (kernel - 1) + 1 + extra - 2 * padding

    names = ("kernel", "stride", "padding", "output_padding", "dilation")
    columns = (per_axis(settings[name], rank) for name in names)
    return (x.shape[0], out_channels, *map(count, x.shape[2:], *columns))


def _convolved(_: Unknowns, x: Any, weight: Any, **settings: Any) -> Shape:
    assert ops.conv.infer is not None
    kernel, channels = weight.shape[2:], weight.shape[0]
    shape: Shape = ops.conv.infer(x.shape, out_channels=channels, kernel=kernel, **settings)
    return shape


def _unshuffled(_: Unknowns, x: Any, *, factor: int, **_others: Any) -> Shape:
    return (x.shape[0], x.shape[1] * factor**2, *(size // factor for size in x.shape[2:]))


def _ranged(_: Unknowns, *, start: Any, stop: Any, step: Any, dtype: str) -> Shape:
    if isinstance(stop - start, Size):
        return (((stop - start) * (1 if step > 0 else -1) + abs(step) - 1) // abs(step),)
    return (max(math.ceil((stop - start) / step), 0),)


def _same(copies: int | None, _: Unknowns, x: Any, *_operands: Any, **_attributes: Any) -> Any:
    return x.shape if copies is None else [x.shape] * copies


_SHAPES: dict[Definition, Callable[..., Any]] = {
    ops.index: _indexed,
    ops.matmul: _multiplied,
    ops.einsum: _contracted,
    ops.max_pool: _pooled,
    ops.average_pool: _pooled,
    ops.resize: _resized,
    ops.grouped_conv_transpose: _spread,
    ops.convolve: _convolved,
    ops.pixel_unshuffle: _unshuffled,
    ops.arange: _ranged,
    ops.tensor: lambda _, values, dtype: np.array(values, object).shape,
    ops.top_k: lambda _, x, k, axis: [replaced(x.shape, axis, k)] * 2,
    ops.attend: lambda _, query, key, value, mask, **__: (*query.shape[:-1], value.shape[-1]),
    ops.pack_steps: functools.partial(_same, None),
    ops.unpack_steps: functools.partial(_same, 2),
    ops.set_trainable: lambda *_, **__: (),
}
