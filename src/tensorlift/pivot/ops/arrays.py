"""Array ops in the forms in which people write them in models, where sizes are expressions."""

from __future__ import annotations

import functools
from typing import Any

from tensorlift.pivot.code import Code, from_node, to_node
from tensorlift.pivot.definitions import DEFINITIONS, Axes, op
from tensorlift.pivot.ops.elementwise import divide, subtract, unary
from tensorlift.pivot.ops.inference import broadcast, like_operand, positive_axes, reduced, replaced
from tensorlift.pivot.sizes import Shape, element_count


@op()
def model_input(*, shape: Any, dtype: Any) -> None:
    """A model's declared input. `shape` leaves out the batch, and `None` is a free size."""


def _flattened(x: Shape, *, start: Any, end: Any) -> Shape:
    first, last = positive_axes((start, end), len(x))
    return (*x[:first], element_count(x[first : last + 1]), *x[last + 1 :])


@op(infer=_flattened)
def flatten(x: Code, *, start: Any, end: Any) -> None:
    """Merges the axes from `start` to `end`, both included."""


def _rows_reshaped(x: Shape, *, shape: Any) -> Shape:
    given = element_count(tuple(size for size in shape if size != -1))
    return (x[0], *(element_count(x[1:]) // given if size == -1 else size for size in shape))


@op(infer=_rows_reshaped)
def reshape_rows(x: Code, *, shape: Any) -> None:
    """Reshapes each example of the batch."""


def _swapped(x: Shape, *, first: Any, second: Any) -> Shape:
    sizes = [*x]
    sizes[first], sizes[second] = x[second], x[first]
    return tuple(sizes)


@op(infer=_swapped)
def swap_axes(x: Code, *, first: Any, second: Any) -> None:
    """Exchanges two axes."""


def _equal_parts(x: Shape, *, count: Any, axis: Any) -> list[Shape]:
    return [replaced(x, axis, x[axis] // count)] * count


@op(axes=Axes.NAMED, infer=_equal_parts)
def split_equally(x: Code, *, count: Any, axis: Any) -> None:
    """A list of `count` parts of one size. The axis must divide."""


@op(
    axes=Axes.NAMED,
    infer=lambda x, *, sizes, axis: [replaced(x, axis, size) for size in sizes],
)
def split_sizes(x: Code, *, sizes: Any, axis: Any) -> None:
    """A list of parts with these sizes, which add up to the axis."""


def _even_parts(x: Shape, *, size: Any, axis: Any) -> list[Shape]:
    count = x[axis] // size
    if not isinstance(count, int) or count * size != x[axis]:
        raise ValueError("the number of parts is not a constant")
    return [replaced(x, axis, size)] * count


@op(axes=Axes.NAMED, infer=_even_parts)
def split_every(x: Code, *, size: Any, axis: Any) -> None:
    """A list of parts of this size, of which the last may be smaller."""


@op(infer=lambda x, *, repeats: tuple(size * count for size, count in zip(x, repeats, strict=True)))
def tile(x: Code, *, repeats: Any) -> None:
    """`x` repeated as a whole along each axis."""


def _padded(x: Shape, *, amounts: Any, **_others: Any) -> Shape:
    pairs = [(0, 0)] * (len(x) - len(amounts)) + [*amounts]
    return tuple(size + before + after for size, (before, after) in zip(x, pairs))


@op(infer=_padded)
def pad_axes(x: Code, *, amounts: Any, mode: Any, value: Any) -> None:
    """Pads the last axes by a pair each. `mode` is NumPy's."""


@op(infer=like_operand)
def triangle(x: Code, *, upper: Any, diagonal: Any) -> None:
    """Zeroes what lies below, or else above, a diagonal of the last two axes."""


@op(axes=Axes.NAMED, infer=reduced)
def lower_median(x: Code, *, axis: Any, keepdims: Any = False) -> None:
    """The middle value, or the smaller of the two middle ones."""


@op(axes=Axes.ELEMENTWISE, infer=like_operand)
def fill_like(x: Code, *, value: Any) -> None:
    """An array like `x` that is filled with one value."""


@op(axes=Axes.ELEMENTWISE, infer=like_operand)
def noise_like(x: Code, *, distribution: Any) -> None:
    """`noise` in the shape of `x`."""


@op(infer=lambda *, shape, distribution: tuple(shape))
def noise(*, shape: Any, distribution: Any) -> None:
    """Standard `"normal"` or `"uniform"` values from the framework's own generator."""


@op()
def tensor(values: Code, *, dtype: Any) -> None:
    """An array of Python or NumPy values. `dtype=None` is float32 for Python's floats."""


@op(infer=lambda parts, *, how: broadcast(*parts))
def merge(parts: Code, *, how: Any) -> Code:
    """A list of arrays combined by the binary op named `how`, or by their `"mean"`."""
    items = from_node(to_node(parts))
    if isinstance(items, Code):
        reductions = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}
        if how == "subtract":
            return subtract(items[0], items[1])
        stacked = DEFINITIONS["stack"](items, axis=0)
        return DEFINITIONS[f"reduce_{reductions.get(how, how)}"](stacked, axis=0, keepdims=False)
    total: Code = functools.reduce(DEFINITIONS["add" if how == "mean" else how], items)
    return divide(total, len(items)) if how == "mean" else total


round_even = unary("round_even")
is_infinite = unary("is_infinite")


@op(axes=Axes.NAMED, infer=reduced)
def vector_norm(x: Code, *, order: Any, axis: Any, keepdims: Any) -> None:
    """The Euclidean norm, or with `order=1` the sum of magnitudes. Its gradient at 0 is 0."""


@op(axes=Axes.NAMED, infer=like_operand)
def rotate(x: Code, *, shift: Any, axis: Any) -> None:
    """Moves the elements along one axis. What leaves at the end comes in at the start."""


@op(axes=Axes.NAMED, infer=lambda x, *, count, axis: replaced(x, axis, x[axis] * count))
def repeat_each(x: Code, *, count: Any, axis: Any) -> None:
    """Repeats each element along an axis."""


@op(infer=lambda x, *, count: (x[0], count, x[1]))
def repeat_rows(x: Code, *, count: Any) -> None:
    """(batch, features) as `count` equal steps."""


@op()
def axis_slices(x: Code, *, axis: Any) -> None:
    """The list of the slices along an axis."""


@op(infer=lambda x, *, axis, sizes: replaced(x, axis, *sizes))
def unflatten(x: Code, *, axis: Any, sizes: Any) -> None:
    """Splits one axis into several."""


@op()
def move_axis(x: Code, *, source: Any, destination: Any) -> None:
    """Moves an axis and keeps the order of the others."""


@op(infer=lambda x, indices, *, axis: replaced(x, axis, *indices))
def pick(x: Code, indices: Code, *, axis: Any) -> None:
    """The slices at `indices` along an axis."""


@op(infer=lambda x, indices, *, axis: indices)
def pick_along(x: Code, indices: Code, *, axis: Any) -> None:
    """For each position of `indices`, the element of `x` that it names along one axis."""


@op(infer=like_operand)
def with_part(x: Code, entries: Code, values: Code) -> None:
    """A copy of `x` in which `x[entries]` is `values`."""


@op(infer=lambda x, *, count, dtype: (*x, count))
def indicator(x: Code, *, count: Any, dtype: Any) -> None:
    """A new last axis of `count` zeros, with a one at the position `x`."""


@op(infer=lambda *, start, stop, count: (count,))
def even_steps(*, start: Any, stop: Any, count: Any) -> None:
    """`count` evenly spaced values, both ends included."""


@op()
def coordinate_grids(*vectors: Code, indexing: Any) -> None:
    """NumPy's `meshgrid`."""


@op()
def count_elements(x: Code) -> None:
    """The number of elements, as a number."""


@op()
def is_array(value: Code) -> None:
    """Whether a value is a tensor of the framework's, as a flag."""


@op(infer=like_operand)
def put_along(x: Code, indices: Code, values: Code, *, axis: Any, add: Any) -> None:
    """A copy of `x` with `values` set or added at the places from which `pick_along` takes."""


@op(infer=lambda x: (*x[:-1], 1))
def draw_class(weights: Code) -> None:
    """For each row, a position that is drawn in proportion to its weight."""


@op()
def main_diagonal(x: Code, *, offset: Any, first: Any, second: Any) -> None:
    """The diagonal of two axes, as a new last axis."""


def _paired(pair: list[Shape], *, axes: Any, **_others: Any) -> Shape:
    x, y = (replaced(shape, axis) for shape, axis in zip(pair, axes))
    return (x[0], *((*x[1:], *y[1:]) or (1,)))


@op(infer=_paired)
def row_products(pair: Code, *, axes: Any, normalize: Any) -> None:
    """For each example, the dot products of two arrays along an axis of each. At least 2 axes."""
