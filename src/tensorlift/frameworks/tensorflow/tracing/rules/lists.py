"""The lists behind `tf.TensorArray` and the gradient of a loop. They exist only while reading."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from typing import Any

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.tensorflow.tracing.contents import from_known, static
from tensorlift.frameworks.tensorflow.tracing.rules.table import Call, reads
from tensorlift.graphs.algebra import arrays, indexing
from tensorlift.graphs.algebra.arrays import Array, full


@dataclass(frozen=True)
class Row:
    """A row of an array, which is cut out where it is read."""

    source: Array
    position: int


@dataclass(frozen=True)
class TensorList:
    items: tuple[Any, ...]
    """`None` stands for zeros."""
    shape: Any = None
    """Of an element, where that is known."""

    def at(self, position: int) -> Any:
        item = self.items[position]
        return indexing.take(item.source, item.position, 0) if isinstance(item, Row) else item

    def filled(self, position: int, shape: Array, dtype: Any) -> Any:
        if (item := self.at(position)) is not None:
            return item
        stated = static(shape)
        known = isinstance(stated, list) and -1 not in stated
        if not known and self.shape is None:
            raise UnsupportedError(
                "this reads an element of a `tf.TensorArray` that was never written",
                help="give the array an `element_shape`",
            )
        return full(0, stated if known else self.shape, dtype.name)

    def zeros(self) -> TensorList:
        return replace(self, items=(None,) * len(self.items))

    def __add__(self, other: TensorList) -> TensorList:
        totals = [
            y if x is None else x if y is None else self.at(at) + other.at(at)
            for at, (x, y) in enumerate(itertools.zip_longest(self.items, other.items))
        ]
        return TensorList(tuple(totals), self.shape or other.shape)


def _stated(shape: Array) -> Any:
    sizes = None if shape.known is None else shape.known.tolist()
    return tuple(sizes) if isinstance(sizes, list) and -1 not in sizes else None


@reads("EmptyTensorList", "TensorListReserve")
def read_new_list(call: Call, shape: Array, count: Array) -> TensorList:
    return TensorList((None,) * (static(count) if "Reserve" in call.name else 0), _stated(shape))


@reads("TensorListFromTensor")
def read_rows(call: Call, x: Array, shape: Array) -> TensorList:
    return TensorList(tuple(Row(x, position) for position in range(x.shape[0])), x.shape[1:])


@reads("TensorListPushBack")
def read_push(call: Call, held: TensorList, item: Any) -> TensorList:
    return TensorList((*held.items, item), getattr(item, "shape", None))


@reads("TensorListPopBack")
def read_pop(call: Call, held: TensorList, shape: Array, *, element_dtype: Any) -> list[Any]:
    return [replace(held, items=held.items[:-1]), held.filled(-1, shape, element_dtype)]


@reads("TensorListGetItem")
def read_item(
    call: Call, held: TensorList, position: Array, shape: Array, *, element_dtype: Any
) -> Any:
    return held.filled(static(position), shape, element_dtype)


@reads("TensorListSetItem")
def read_item_update(
    call: Call,
    held: TensorList,
    position: Array,
    item: Array,
    *,
    resize_if_index_out_of_bounds: bool,
) -> TensorList:
    items = [*held.items, *[None] * (static(position) + 1 - len(held.items))]
    items[static(position)] = item
    return TensorList(tuple(items), item.shape)


@reads("TensorListResize")
def read_resize(call: Call, held: TensorList, count: Array) -> TensorList:
    return replace(held, items=(*held.items, *[None] * static(count))[: static(count)])


@reads("TensorListStack")
def read_stack(call: Call, held: TensorList, shape: Array, *, element_dtype: Any) -> Array:
    if not held.items:
        return full(0, (0, *(held.shape or static(shape))), element_dtype.name)
    return arrays.stack([held.filled(at, shape, element_dtype) for at in range(len(held.items))], 0)


@reads("TensorListLength")
def read_length(call: Call, held: TensorList) -> Array:
    return from_known(len(held.items), call.dtype)


@reads("TensorListElementShape")
def read_element_shape(call: Call, held: TensorList) -> Array:
    return from_known(-1 if held.shape is None else held.shape, call.dtype)
