"""Ops that PyTorch and TensorFlow both lack, as simpler ops."""

from __future__ import annotations

import ast
import math
from typing import Any

from tensorlift.errors import UnsupportedError
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, Helpers, to_node, type_of, unless
from tensorlift.pivot.definitions import Definition
from tensorlift.pivot.notes import note
from tensorlift.printing.eager.dtypes import (
    dtype_in,
    extreme,
    in_dtype,
    is_complex,
    is_constant,
    is_integer,
    is_narrow_float,
    width_of,
)
from tensorlift.printing.eager.lowering import scalar, typed
from tensorlift.printing.eager.rules import (
    SHARED_RULES,
    as_tuple,
    entries_of,
    geometry,
    sizes_of,
    with_new_axes,
)
from tensorlift.printing.lowering import Rule, Rules
from tensorlift.printing.operands import items_of, rank_of, unless_all
from tensorlift.printing.operators import OPERATOR_RULES

composes = Rules("a framework")
composes.table.update(OPERATOR_RULES | SHARED_RULES)
composes.table[ops.shape_of] = lambda x: x.shape
composes.table[ops.round_even] = lambda x: ops.round_nearest(x, to_even=True)


def permuted(x: Code, perm: Any) -> Code:
    """`ops.transpose`, unless it moves nothing."""
    return x if [*perm] == sorted(perm) else ops.transpose(x, perm=tuple(perm))


def padded(x: Code, value: Any, padding: Any, dilation: Any = None) -> Code:
    """`ops.pad`, unless it adds nothing. `dilation` is one more than its `interior`."""
    interior = tuple(step - 1 for step in dilation or [1] * len(padding))
    if not any(interior) and all(pair == (0, 0) for pair in padding):
        return x
    return ops.pad(x, value, padding=tuple(padding), interior=interior)


def is_natural(size: Any) -> bool:
    """Whether a size is a constant that is not negative."""
    return isinstance(size, int) and size >= 0


def note_tie_order(stable: bool) -> None:
    if not stable:
        note("changed", "tie-order", "equal keys keep their order, which JAX leaves open here")


def note_one_triangle(symmetrize: bool) -> None:
    if not symmetrize:
        message = "the gradient for a matrix of which one triangle is read comes out symmetric"
        note("declared", "symmetric-gradient", message)


def note_stray_indices(mode: str) -> None:
    if mode == "loose":
        message = "what is added at an index out of range has no gradient, where JAX gives it one"
        note("declared", "stray-gradient", message)


def with_complex_order(rule: Rule, beats: Definition) -> Rule:
    """`rule` for a maximum or a minimum, with complex numbers ordered by their parts in turn."""

    def write(x: Code, y: Code) -> Any:
        if not is_complex(dtype := dtype_in(x, y)):
            return rule(x, y)
        x, y, part = scalar(x, dtype), scalar(y, dtype), f"float{width_of(dtype) // 2}"
        real, imag = ([typed(take(one), part) for one in (x, y)] for take in (ops.real, ops.imag))
        return ops.where(ops.where(ops.equal(*real), beats(*imag), beats(*real)), x, y)

    return write


def with_empty_axes(rule: Rule, *, highest: bool) -> Rule:
    """`rule` for a largest or smallest value, which JAX has for no values too."""

    def write(x: Code, *, axis: Any, keepdims: bool) -> Any:
        kind = type_of(x)
        if kind is None or 0 not in kind.shape:
            return rule(x, axis=axis, keepdims=keepdims)
        zeros = ops.reduce_sum(x, axis=axis, keepdims=keepdims)
        return ops.add(zeros, extreme(kind.dtype, highest=not highest))

    return write


def with_reversal(rule: Rule) -> Rule:
    """`rule(x, axis)` for a running reduction, in both directions."""

    def write(x: Code, *, axis: int, reverse: bool) -> Any:
        if not reverse:
            return rule(x, axis)
        return ops.flip(typed(rule(ops.flip(x, axis=axis), axis), dtype_in(x)), axis=axis)

    return write


def index_entries(entries: Code) -> list[ast.expr]:
    """The entries of an index, in dtypes that can index."""
    return [
        entry if dtype_in(entry) in ("", "int32", "int64") else to_node(in_dtype(entry, "int64"))
        for entry in entries_of(entries)
    ]


def array_axes(entries: list[ast.expr]) -> list[int]:
    """The axes whose entries are arrays with at least one axis."""
    return [axis for axis, entry in enumerate(entries) if rank_of(entry)]


def only_array_axis(entries: list[ast.expr]) -> int | None:
    """The one axis whose entry is not `:`, if that entry is an array."""
    axes = [axis for axis, entry in enumerate(entries) if not _is_everything(entry)]
    indexed = len(axes) == 1 and not isinstance(entries[axes[0]], ast.Slice)
    return axes[0] if indexed and not is_constant(entries[axes[0]]) else None


def _is_everything(entry: ast.expr) -> bool:
    return isinstance(entry, ast.Slice) and not (entry.lower or entry.upper or entry.step)


@composes(ops.expand_dims)
def write_expand_dims(x: Code, *, axis: Any) -> Code:
    # Only an operand that a rule has made lacks a type, and then the axes count from the front.
    rank = rank_of(x)
    return with_new_axes(x, axis, max(as_tuple(axis)) + 1 if rank is None else rank)


@composes(ops.contract)
def write_contract(x: Code, y: Code, *, equation: str, precision: Any, dtype: str) -> Code:
    wide = "float32" if is_narrow_float(dtype) and dtype_in(x) != dtype else dtype
    return in_dtype(ops.einsum(in_dtype(x, wide), in_dtype(y, wide), equation=equation), dtype)


@composes(ops.multiply_high)
def write_multiply_high(x: Code, y: Code) -> Any:
    dtype = dtype_in(x, y)
    if width_of(dtype) > 32:
        return NotImplemented
    product = ops.multiply(in_dtype(x, "int64"), in_dtype(y, "int64"))
    return ops.cast(ops.shift_right_arithmetic(product, width_of(dtype)), dtype=dtype)


def exact_top_k(top_k: Rule) -> Rule:
    """The rule for `ops.approximate_top_k`, from one for `ops.top_k` that takes `largest`."""

    def write(x: Code, *, k: Any, axis: int, largest: bool, aggregate: bool, **_: Any) -> Any:
        # Narrow floats are often equal, and which of those it picks is up to XLA.
        if not aggregate or is_narrow_float(dtype_in(x)):
            return NotImplemented
        note_tie_order(stable=False)
        return top_k(x, k=k, axis=axis, largest=largest)

    return write


def convolution_dtype(x: Code, dtype: str, target: str) -> str:
    """The dtype to convolve in. The frameworks convolve only floats."""
    if not is_integer(dtype) and dtype != "bool":
        return "float32" if is_narrow_float(dtype) and dtype_in(x) != dtype else dtype
    if width_of(dtype_in(x)) > 16:
        raise UnsupportedError(
            f"{target} cannot convolve `{dtype_in(x)}` exactly", help="convolve floats"
        )
    return "float64"


def convolution_result(result: Code, wide: str, dtype: str) -> Code:
    """What was computed in `convolution_dtype`, in `dtype`. Integers wrap around."""
    result = typed(result, wide)
    return in_dtype(in_dtype(result, "int64") if is_integer(dtype) else result, dtype)


def spatial_letters(layouts: Any, target: str) -> str:
    """The letters of a convolution's spatial axes, in the order of its attributes."""
    spatial: str = layouts[1].replace("O", "").replace("I", "")
    if not 1 <= len(spatial) <= 3:
        raise UnsupportedError(
            f"{target} has no convolution over {len(spatial)} axes", help="use one to three"
        )
    return spatial


def rearranged(x: Code, layout: str, wanted: str) -> Code:
    """`x`, whose axes have the letters of `layout`, with them in the order `wanted`."""
    return permuted(x, [layout.index(letter) for letter in wanted])


def padded_spatially(x: Code, layout: str, spatial: str, padding: Any, dilation: Any) -> Code:
    """A convolution's input with its zeros."""
    pairs, steps = dict(zip(spatial, padding)), dict(zip(spatial, dilation))
    return padded(
        x, 0, [pairs.get(axis, (0, 0)) for axis in layout], [steps.get(axis, 1) for axis in layout]
    )


def neutral_of(reducer: str, x: Code) -> Any:
    """What padding has to hold so as not to count in a `"sum"`, a `"max"` or a `"min"`."""
    return 0 if reducer == "sum" else extreme(dtype_in(x), highest=reducer == "min")


def pooled_axes(window: Any, strides: Any, window_dilation: Any) -> tuple[slice, bool] | None:
    """The spatial axes of a window that a pooling function takes, and if channels come last."""
    idle = [size == stride == 1 for size, stride in zip(window, strides)]
    if not 3 <= len(window) <= 5 or not idle[0] or any(gap != 1 for gap in window_dilation):
        return None
    return (slice(1, -1), True) if idle[-1] else (slice(2, None), False) if idle[1] else None


def window_parts(x: Code, window: Any, strides: Any, dilation: Any) -> Code:
    return geometry.window_parts(x, window, strides, unless_all(dilation, 1))


def pooling_derivatives(windows: Helpers) -> dict[Definition, Rule]:
    """The rules that call `pool_gradient` and `at_pooled` of a helper file."""

    def write_route(
        x: Code, values: Code, *, reducer: str, window: Any, strides: Any, padding: Any
    ) -> Code:
        x, largest = padded(x, neutral_of(reducer, x), padding), unless(reducer == "max", True)
        routed = windows.pool_gradient(x, values, window, strides, largest=largest)
        return padded(routed, 0, [(-before, -after) for before, after in padding])

    def write_select(
        x: Code, values: Code, *, reducer: str, window: Any, strides: Any, **others: Any
    ) -> Code:
        spacing = others["padding"], others["input_dilation"]
        x, values = padded(x, neutral_of(reducer, x), *spacing), padded(values, 0, *spacing)
        dilation, largest = unless_all(others["window_dilation"], 1), unless(reducer == "max", True)
        return windows.at_pooled(x, values, window, strides, dilation, largest=largest)

    return {ops.window_route: write_route, ops.window_select: write_select}


@composes(ops.fold)
def write_fold(function: Code, operands: Code, initial: Code, *, axis: Any) -> Code:
    arrays = [Code(node) for node in items_of(operands)]
    sizes = sizes_of(arrays[0])
    others = [at for at in range(len(sizes)) if at not in axis]
    shape, count = tuple(sizes[at] for at in others), math.prod(sizes[at] for at in axis)
    rows = [
        ops.axis_slices(ops.reshape(permuted(x, [*axis, *others]), shape=(count, *shape)), axis=0)
        for x in arrays
    ]
    starts = [
        ops.broadcast_to(scalar(value, dtype_in(x)), shape=shape)
        for value, x in zip(items_of(initial), arrays)
    ]
    return geometry.fold(function, rows, starts)


@composes(ops.window_fold)
def write_window_fold(
    function: Code,
    operands: Code,
    initial: Code,
    *,
    window: Any,
    strides: Any,
    padding: Any,
    input_dilation: Any,
    window_dilation: Any,
) -> Code:
    starts = [scalar(value, dtype_in(x)) for value, x in zip(items_of(initial), items_of(operands))]
    parts = [
        window_parts(
            padded(Code(x), start, padding, input_dilation), window, strides, window_dilation
        )
        for x, start in zip(items_of(operands), starts)
    ]
    return geometry.fold(function, parts, starts)
