"""Plain arithmetic, comparisons, casts, reductions, shapes and products."""

from __future__ import annotations

from typing import Any

import jax

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.jax.reading.table import RULES, Equation, reads, reads_elementwise
from tensorlift.graphs.rules.products import LETTERS, equation_for
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, to_node, type_of
from tensorlift.pivot.definitions import Definition
from tensorlift.pivot.info import TensorType, info
from tensorlift.pivot.sizes import may_be_zero
from tensorlift.printing.eager.dtypes import extreme

_ELEMENTWISE = {
    "add": ops.add,
    "add_any": ops.add,
    "sub": ops.subtract,
    "neg": ops.negative,
    "pow": ops.power,
    "max": ops.maximum,
    "min": ops.minimum,
    "abs": ops.absolute,
    "sign": ops.sign,
    "floor": ops.floor,
    "ceil": ops.ceil,
    "square": ops.square,
    "sqrt": ops.sqrt,
    "rsqrt": ops.rsqrt,
    "exp": ops.exp,
    "expm1": ops.expm1,
    "log": ops.log,
    "log1p": ops.log1p,
    "sin": ops.sin,
    "cos": ops.cos,
    "tanh": ops.tanh,
    "erf": ops.erf,
    "logistic": ops.sigmoid,
    "is_finite": ops.isfinite,
    "eq": ops.equal,
    "ne": ops.not_equal,
    "lt": ops.less,
    "le": ops.less_equal,
    "gt": ops.greater,
    "ge": ops.greater_equal,
    "and": ops.bitwise_and,
    "or": ops.bitwise_or,
    "xor": ops.bitwise_xor,
    "not": ops.invert,
    "stop_gradient": ops.stop_gradient,
}
_REDUCTIONS = {
    "reduce_sum": ops.reduce_sum,
    "reduce_prod": ops.reduce_prod,
    "reduce_max": ops.reduce_max,
    "reduce_min": ops.reduce_min,
    "reduce_or": ops.reduce_any,
    "reduce_and": ops.reduce_all,
}


def _type(x: Code) -> TensorType:
    found = type_of(x)
    assert found is not None, "every operand of an equation has a type"
    return found


def _as(x: Code, dtype: str) -> Code:
    return x if _type(x).dtype == dtype else ops.cast(x, dtype=dtype)


reads_elementwise(_ELEMENTWISE)


@reads("mul")
def read_multiply(equation: Equation, x: Code, y: Code, out_dtype: Any = None) -> Code:
    dtype = equation.result_types[0].dtype
    return ops.multiply(_as(x, dtype), _as(y, dtype))


@reads("div")
def read_divide(equation: Equation, x: Code, y: Code) -> Code:
    return ops.truncated_divide(x, y) if "int" in _type(x).dtype else ops.divide(x, y)


@reads("integer_pow")
def read_integer_power(_: Equation, x: Code, *, y: int) -> Code:
    return ops.power(x, y)


@reads("select_n")
def read_select(_: Equation, which: Code, *cases: Code) -> Code:
    if _type(which).dtype == "bool":
        return ops.where(which, cases[1], cases[0]) if len(cases) > 1 else cases[0]
    chosen = cases[-1]
    for position in reversed(range(len(cases) - 1)):
        chosen = ops.where(ops.less_equal(which, position), cases[position], chosen)
    return chosen


@reads("clamp")
def read_clamp(_: Equation, low: Code, x: Code, high: Code) -> Code:
    return (ops.clamp if "float" in _type(x).dtype else ops.clip)(x, low, high)


@reads("convert_element_type")
def read_cast(equation: Equation, x: Code, **_: Any) -> Code:
    dtype = equation.result_types[0].dtype
    if "complex" in _type(x).dtype and "complex" not in dtype:
        x = ops.real(x)
    return ops.cast(x, dtype=dtype)


@reads("copy", "name", "stage", "layout_constraint")
def read_identity(_: Equation, x: Code, **_params: Any) -> Code:
    return x


@reads("empty", "empty2", "zeros_like")
def read_zeros(equation: Equation, *_: Code, **_params: Any) -> Code:
    (result,) = equation.result_types
    return ops.full(0, shape=result.shape, dtype=result.dtype)


@reads(*_REDUCTIONS)
def read_reduction(equation: Equation, x: Code, *, axes: Any, **_: Any) -> Code:
    reduction: Definition = _REDUCTIONS[equation.primitive]
    if reduction in (ops.reduce_any, ops.reduce_all) and _type(x).dtype != "bool":
        return RULES["reduce_xor"](equation, x, axes=axes)
    axis = _axis(axes, _type(x).rank)
    if reduction in (ops.reduce_max, ops.reduce_min):
        x = _never_empty(x, axes, highest=reduction is ops.reduce_min)
    return reduction(x, axis=axis) if axes else x


def _never_empty(x: Code, axes: Any, highest: bool) -> Code:
    """JAX has an extreme of no values, as of `x[1:]` with one row. Others need a value to take."""
    kind = _type(x)
    lacking = [axis in axes and may_be_zero(size) for axis, size in enumerate(kind.shape)]
    if not any(lacking):
        return x
    neutral = ops.full(extreme(kind.dtype, highest=highest), shape=(), dtype=kind.dtype)
    padding = tuple((0, int(flag)) for flag in lacking)
    return ops.pad(x, neutral, padding=padding, interior=(0,) * kind.rank)


def _axis(axes: Any, rank: int) -> Any:
    return None if len(axes) == rank else axes[0] if len(axes) == 1 else tuple(sorted(axes))


@reads("argmax", "argmin")
def read_position(equation: Equation, x: Code, *, axes: Any, **_: Any) -> Code:
    found = (ops.argmax if equation.primitive == "argmax" else ops.argmin)(x, axis=axes[0])
    (result,) = equation.result_types
    info(to_node(found)).type = TensorType(result.shape, jax.dtypes.canonicalize_dtype(int).name)
    return _as(found, result.dtype)


@reads("broadcast_in_dim")
def read_broadcast(
    _: Equation, x: Code, *, shape: Any, broadcast_dimensions: Any, **_p: Any
) -> Code:
    sizes = dict(zip(broadcast_dimensions, _type(x).shape))
    order = sorted(range(len(broadcast_dimensions)), key=broadcast_dimensions.__getitem__)
    if order != sorted(order):
        x = ops.transpose(x, perm=tuple(order))
    new = tuple(axis for axis in range(len(shape)) if axis not in broadcast_dimensions)
    if new and broadcast_dimensions:
        x = ops.expand_dims(x, axis=new)
    if sizes and all(size == sizes.get(axis, 1) for axis, size in enumerate(shape)):
        return x
    return ops.broadcast_to(x, shape=tuple(shape))


@reads("reshape")
def read_reshape(_: Equation, x: Code, *, new_sizes: Any, dimensions: Any, **_params: Any) -> Code:
    if dimensions is not None:
        x = ops.transpose(x, perm=tuple(dimensions))
    return ops.reshape(x, shape=tuple(new_sizes))


@reads("tile")
def read_tile(equation: Equation, x: Code, *, reps: Any) -> Code:
    shape = _type(x).shape
    spread = ops.expand_dims(x, axis=tuple(range(0, 2 * len(shape), 2)))
    repeated = ops.broadcast_to(spread, shape=tuple(n for pair in zip(reps, shape) for n in pair))
    return ops.reshape(repeated, shape=equation.result_types[0].shape)


@reads("squeeze")
def read_squeeze(_: Equation, x: Code, *, dimensions: Any) -> Code:
    return ops.squeeze(x, axis=tuple(dimensions))


@reads("transpose")
def read_transpose(_: Equation, x: Code, *, permutation: Any) -> Code:
    return ops.transpose(x, perm=tuple(permutation))


@reads("rev")
def read_flip(_: Equation, x: Code, *, dimensions: Any) -> Code:
    return ops.flip(x, axis=tuple(dimensions)) if dimensions else x


@reads("concatenate")
def read_concatenate(_: Equation, *parts: Code, dimension: int) -> Code:
    return ops.concatenate([*parts], axis=dimension)


@reads("stack")
def read_stack(_: Equation, *parts: Code, axis: int) -> Code:
    return ops.stack([*parts], axis=axis)


def _slice(start: Any, stop: Any, step: int, size: Any) -> slice:
    if stop == size:
        stop = None
    elif not isinstance(stop, int) and isinstance(stop - size, int):
        stop -= size
    elif isinstance(size, int) and size > 3 and stop == size - 1 and start == 0:
        stop = -1
    if not isinstance(start, int) and isinstance(start - size, int) and start != size:
        start -= size
    return slice(None if start == 0 else start, stop, None if step == 1 else step)


@reads("slice")
def read_slice(
    _: Equation, x: Code, *, start_indices: Any, limit_indices: Any, strides: Any
) -> Code:
    steps = strides or (1,) * len(start_indices)
    return ops.index(x, tuple(map(_slice, start_indices, limit_indices, steps, _type(x).shape)))


@reads("split")
def read_split(_: Equation, x: Code, *, sizes: Any, axis: int) -> Any:
    return ops.split_parts(x, sizes=tuple(sizes), axis=axis) if len(sizes) > 1 else x


@reads("unstack")
def read_unstack(equation: Equation, x: Code, *, axis: int) -> tuple[Code, ...]:
    rows = range(len(equation.result_types))
    return tuple(ops.index(x, (*[slice(None)] * axis, row)) for row in rows)


@reads("iota")
def read_iota(equation: Equation, *, shape: Any, dimension: int, **_: Any) -> Code:
    dtype = equation.result_types[0].dtype
    positions = ops.arange(start=0, stop=shape[dimension], step=1, dtype=dtype)
    if later := tuple(range(1, len(shape) - dimension)):
        positions = ops.expand_dims(positions, axis=later)
    return positions if len(shape) == 1 else ops.broadcast_to(positions, shape=tuple(shape))


@reads("dot_general")
def read_product(
    equation: Equation, x: Code, y: Code, *, dimension_numbers: Any, precision: Any, **_: Any
) -> Code:
    (summed_x, summed_y), (batch_x, batch_y) = dimension_numbers
    left = LETTERS[: _type(x).rank]
    shared = dict(zip((*summed_y, *batch_y), (*summed_x, *batch_x)))
    right = "".join(
        left[shared[axis]] if axis in shared else LETTERS[len(left) + axis]
        for axis in range(_type(y).rank)
    )
    free = [letter for letter in left + right if (letter in left) != (letter in right)]
    spelled = equation_for([left, right], "".join([*(left[axis] for axis in batch_x), *free]))
    dtype, hint = equation.result_types[0].dtype, _precision(precision)
    if hint is None and dtype in (_type(x).dtype, _type(y).dtype):
        return ops.einsum(_as(x, dtype), _as(y, dtype), equation=spelled)
    return ops.contract(x, y, equation=spelled, precision=hint, dtype=dtype)


def _precision(precision: Any) -> Any:
    if isinstance(precision, tuple) and not hasattr(precision, "_fields"):
        first, second = (entry.name.lower() for entry in precision)
        return (first, second) if first != second else None if first == "default" else first
    if precision is None or hasattr(precision, "name"):
        return precision and precision.name
    raise UnsupportedError(
        "a product with a hand-made `DotAlgorithm` has no translation",
        help="use a `DotAlgorithmPreset` or a `Precision`",
    )
