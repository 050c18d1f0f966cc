"""A value with Python's operators, and the ops that keep or rearrange its elements."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tensorlift.graphs import values
from tensorlift.graphs.graph import DATA, Value
from tensorlift.graphs.hints import identifier
from tensorlift.pivot import ops
from tensorlift.pivot.definitions import Definition
from tensorlift.pivot.info import TensorType
from tensorlift.pivot.ops.inference import broadcast, positive_axes
from tensorlift.pivot.sizes import Size, element_count


def _operator(op: Definition, *, reflected: bool = False) -> Callable[[Any, Any], Array]:
    return lambda x, y: apply(op, y, x) if reflected else apply(op, x, y)


class Array:
    """A value of the graph. The other operand of an operator has its dtype, or is a number."""

    def __init__(self, value: Value, known: np.ndarray | None = None) -> None:
        self.value = value
        self.known = known
        """Its elements, where a reader has them. Free sizes may be among them."""

    @property
    def type(self) -> TensorType:
        kind: TensorType = self.value.type
        return kind

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.value.shape

    @property
    def rank(self) -> int:
        return self.value.rank

    @property
    def dtype(self) -> str:
        return self.value.dtype

    @property
    def size(self) -> Any:
        return element_count(self.shape)

    __add__, __radd__ = _operator(ops.add), _operator(ops.add, reflected=True)
    __sub__, __rsub__ = _operator(ops.subtract), _operator(ops.subtract, reflected=True)
    __mul__, __rmul__ = _operator(ops.multiply), _operator(ops.multiply, reflected=True)
    __truediv__, __rtruediv__ = _operator(ops.divide), _operator(ops.divide, reflected=True)
    __lt__, __le__ = _operator(ops.less), _operator(ops.less_equal)
    __gt__, __ge__ = _operator(ops.greater), _operator(ops.greater_equal)
    __and__, __or__ = _operator(ops.bitwise_and), _operator(ops.bitwise_or)

    def __neg__(self) -> Array:
        return apply(ops.negative, self)

    def __invert__(self) -> Array:
        return apply(ops.invert, self)

    def __pow__(self, exponent: Any) -> Array:
        number = values.number_of(unwrapped(exponent))
        if isinstance(exponent, Array) and exponent.rank and number is not None:
            return (self**number).broadcast_to(broadcast(self.shape, exponent.shape))
        if number == 0:
            return full(1, self.shape, self.dtype)
        if number is not None and abs(number) <= 64 and number == int(number):
            return apply(ops.power, self, int(number))
        return apply(ops.power, self, as_array(exponent, self.dtype))

    def __bool__(self) -> bool:
        raise TypeError("a value of a graph is not known while it is read")

    def called(self, hint: str) -> Array:
        """Suggests a name, for the case that this new value gets a line."""
        if not self.value.placed:
            self.value.hint = hint
        return self

    def astype(self, dtype: str) -> Array:
        return self if dtype == self.dtype else apply(ops.cast, self, dtype=dtype)

    def axis(self, axis: int) -> int:
        """`axis`, counted from the front. A scalar passes for having one."""
        return axis % max(self.rank, 1)

    def axes(self, axes: int | Iterable[int] | None) -> tuple[int, ...]:
        """Sorted axes from the front. `None` is all of them."""
        listed = axes if axes is None or isinstance(axes, int) else tuple(axes)
        return tuple(sorted({*positive_axes(listed, self.rank)})) if self.rank else ()

    def count(self, axes: Any) -> Any:
        """How many elements a reduction along `axes` takes for each result."""
        return element_count(tuple(self.shape[axis] for axis in self.axes(axes)))

    def reshape(self, shape: Sequence[Any]) -> Array:
        if -1 in shape:
            given = element_count(tuple(size for size in shape if size != -1))
            shape = [(self.size // given if given else 0) if size == -1 else size for size in shape]
        same = tuple(shape) == self.shape
        return self if same else apply(ops.reshape, self, shape=tuple(shape))

    def transpose(self, perm: Iterable[int]) -> Array:
        order = tuple(map(self.axis, perm))
        return self if [*order] == sorted(order) else apply(ops.transpose, self, perm=order)

    def swap(self, first: int = -2, second: int = -1) -> Array:
        other = {self.axis(first): self.axis(second), self.axis(second): self.axis(first)}
        return self.transpose(other.get(axis, axis) for axis in range(self.rank))

    def move(self, source: int, destination: int) -> Array:
        order = [axis for axis in range(self.rank) if axis != self.axis(source)]
        order.insert(self.axis(destination), self.axis(source))
        return self.transpose(order)

    def expand(self, *axes: int) -> Array:
        """With new axes of size one at these positions of the result."""
        rank = self.rank + len(axes)
        return Array(values.expanded(self.value, sorted(axis % rank for axis in axes)))

    def squeeze(self, axes: Any) -> Array:
        return apply(ops.squeeze, self, axis=self.axes(axes)) if self.axes(axes) else self

    def along(self, axis: int, rank: int) -> Array:
        """A vector, ready to broadcast along one of `rank` axes."""
        return self.expand(*range(1, rank - axis % rank))

    def broadcast_to(self, shape: Sequence[Any]) -> Array:
        return Array(values.broadcast(self.value, tuple(shape)))

    def flip(self, axes: Any) -> Array:
        return apply(ops.flip, self, axis=self.axes(axes)) if self.axes(axes) else self

    def reduce(
        self, op: Definition, axes: Any = None, keepdims: bool = False, **more: Any
    ) -> Array:
        """A reduction. Along no axes it changes nothing."""
        chosen = self.axes(axes)
        if not chosen:
            return self
        axis = None if len(chosen) == self.rank else chosen[0] if len(chosen) == 1 else chosen
        return apply(op, self, axis=axis, keepdims=bool(keepdims), **more)

    def sum(self, axes: Any = None, keepdims: bool = False) -> Array:
        return self.reduce(ops.reduce_sum, axes, keepdims)

    def mean(self, axes: Any = None, keepdims: bool = False) -> Array:
        return self.reduce(ops.reduce_mean, axes, keepdims)


def unwrapped(nest: Any) -> Any:
    """`nest` with values in place of its arrays."""
    if type(nest) in (tuple, list):
        return type(nest)(map(unwrapped, nest))
    return nest.value if isinstance(nest, Array) else nest


def apply(op: Definition, *operands: Any, **attributes: Any) -> Array:
    """An op that has a shape rule."""
    if any(isinstance(operand, Size) for operand in operands):
        dtype = next(x.dtype for x in reversed(operands) if isinstance(x, Array))
        operands = tuple(as_array(x, dtype) if isinstance(x, Size) else x for x in operands)
    node = values.make(op, *unwrapped(operands), **attributes)
    if node.type is None:
        raise TypeError(f"the type of `{op.name}` does not follow from its operands")
    return Array(node)


def stated(op: Definition, shape: Any, kind: str, *operands: Any, **attributes: Any) -> Array:
    """An op whose result has this shape, and the dtype `kind`."""
    return Array(Value(op, unwrapped(operands), attributes, TensorType(tuple(shape), kind)))


def several(op: Definition, types: Iterable[Any], *operands: Any, **attributes: Any) -> list[Array]:
    """The results of an op that has a tuple of them."""
    node = Value(op, unwrapped(operands), attributes).with_outputs(types)
    return [*map(Array, node.results)]


def as_array(operand: Any, dtype: str) -> Array:
    """An array, a number or a free size in `dtype`."""
    if isinstance(operand, Array):
        return operand.astype(dtype)
    return Array(values.literal(operand, dtype, weak=True))


def full(number: Any, shape: Sequence[Any], dtype: str) -> Array:
    return Array(values.filled(number, TensorType(tuple(shape), dtype)))


def constant(array: np.ndarray, name: str | None = None) -> Array:
    """A copy of an array that is known now. One with a name is kept whole, even if all zero."""
    array, dtype = np.array(array, order="C"), array.dtype.name
    raw = array.reshape(-1).view("uint8").reshape(array.size, array.itemsize)
    if (raw == raw[:1]).all() and not (name and array.ndim and array.size):
        return Array(full(array.flat[0] if array.size else 0, array.shape, dtype).value, array)
    kind, hint = TensorType(array.shape, dtype), name and identifier(name)
    return Array(Value(DATA, (), {"array": array}, kind, hint=hint), array)


def arange(stop: Any, dtype: str = "int32", start: Any = 0, step: Any = 1) -> Array:
    return apply(ops.arange, start=start, stop=stop, step=step, dtype=dtype)


def retyped(x: Array, dtype: str) -> Array:
    """A new node whose op leaves the dtype open, as `argmax` does, in `dtype`."""
    x.value.type = dataclasses.replace(x.type, dtype=dtype, weak=False)
    return x


def concatenate(parts: Sequence[Array], axis: int) -> Array:
    return apply(ops.concatenate, [*parts], axis=parts[0].axis(axis))


def stack(parts: Sequence[Array], axis: int) -> Array:
    return apply(ops.stack, [*parts], axis=axis % (parts[0].rank + 1))


def split(x: Array, sizes: Sequence[Any], axis: int) -> list[Array]:
    axis = x.axis(axis)
    types = [TensorType((*x.shape[:axis], size, *x.shape[axis + 1 :]), x.dtype) for size in sizes]
    return several(ops.split_parts, types, x, sizes=tuple(sizes), axis=axis) if sizes[1:] else [x]


def tile(x: Array, repeats: Sequence[Any]) -> Array:
    """`x` repeated as a whole along each axis."""
    return _repeated(x, repeats, inner=False)


def repeat_each(x: Array, repeats: Sequence[Any]) -> Array:
    """Each element repeated in place along each axis."""
    return _repeated(x, repeats, inner=True)


def _repeated(x: Array, repeats: Sequence[Any], *, inner: bool) -> Array:
    spread: list[Any] = []
    new = []
    for size, count in zip(x.shape, repeats, strict=True):
        if 1 in (size, count):
            spread.append(size * count)
        else:
            new.append(len(spread) + inner)
            spread += [size, count] if inner else [count, size]
    joined = [size * count for size, count in zip(x.shape, repeats)]
    return x.expand(*new).broadcast_to(spread).reshape(joined)


where = functools.partial(apply, ops.where)
equal = functools.partial(apply, ops.equal)
not_equal = functools.partial(apply, ops.not_equal)
maximum = functools.partial(apply, ops.maximum)
minimum = functools.partial(apply, ops.minimum)
absolute = functools.partial(apply, ops.absolute)
sign = functools.partial(apply, ops.sign)
sqrt = functools.partial(apply, ops.sqrt)
rsqrt = functools.partial(apply, ops.rsqrt)
exp = functools.partial(apply, ops.exp)
log = functools.partial(apply, ops.log)
tanh = functools.partial(apply, ops.tanh)
sigmoid = functools.partial(apply, ops.sigmoid)
