"""Making, rearranging and reducing whole arrays."""

from __future__ import annotations

import ast
import functools
import math
from typing import Any

from tensorlift.frameworks.torch.functions.table import (
    MODEL_RULES,
    dtype_name,
    helpers_in,
    torch,
    writes,
)
from tensorlift.pivot import ops
from tensorlift.pivot.code import OMIT, Code, from_node, to_node, unless
from tensorlift.pivot.definitions import Definition
from tensorlift.pivot.ops.inference import positive_axes
from tensorlift.printing.eager.composites import with_empty_axes, with_reversal
from tensorlift.printing.eager.dtypes import dtype_in, is_integer, named
from tensorlift.printing.eager.rules import as_tuple, shape_argument, write_index
from tensorlift.printing.lowering import Rule
from tensorlift.printing.operands import from_end, number_in, rank_of

writes.table[ops.split_parts] = lambda x, sizes, axis: x.split(
    list(sizes), dim=unless(from_end(axis, x), 0)
)
writes.table[ops.stack] = lambda parts, axis: torch.stack(parts, dim=unless(axis, 0))
writes.table[ops.squeeze] = lambda x, axis: x.squeeze(from_end(shape_argument(axis), x))


@writes(ops.index)
def write_subscript(x: Code, entries: Code) -> Code:
    steps = [node.step for node in ast.walk(to_node(entries)) if isinstance(node, ast.Slice)]
    backwards = any(step is not None and (number_in(step) or 0) < 0 for step in steps)
    return (MODEL_RULES[ops.index] if backwards else write_index)(x, entries)


@writes(ops.transpose)
def write_transpose(x: Code, *, perm: Any) -> Code:
    moved = [axis for axis, source in enumerate(perm) if axis != source]
    if moved == [len(perm) - 2, len(perm) - 1]:
        return x.T if len(perm) == 2 else x.mT
    return x.transpose(*moved) if len(moved) == 2 else x.permute(*perm) if moved else x


@writes(ops.full)
def write_full(value: Code, *, shape: Any, dtype: str) -> Code:
    number, kind = from_node(to_node(value)), dtype_name(dtype)
    if shape == ():
        implied = (dtype, type(number)) in (("float32", float), ("bool", bool))
        return torch.tensor(value, dtype=OMIT if implied else kind)
    if isinstance(number, float) and math.copysign(1, number) < 0:  # The model's rule drops -0.
        return torch.full(shape, value, dtype=kind)
    return MODEL_RULES[ops.full](number, shape=shape, dtype=dtype)


@writes(ops.arange)
def write_arange(*, start: Any, stop: Any, step: Any, dtype: str) -> Code:
    bounds = (stop,) if (start, step) == (0, 1) else (start, stop, unless(step, 1))
    if dtype in ("int32", "int64", "float32", "float64"):
        return torch.arange(*bounds, dtype=OMIT if dtype == "int64" else dtype_name(dtype))
    # In a narrow dtype the steps would add up their rounding, or overflow.
    return torch.arange(*bounds).to(dtype_name(dtype))


@writes(ops.eye)
def write_eye(*, size: Any, dtype: str) -> Any:
    stored_only = dtype in ("uint16", "uint32", "uint64")
    return NotImplemented if stored_only else MODEL_RULES[ops.eye](size=size, dtype=dtype)


@writes(ops.constant_array)
def write_constant_array(data: Code, *, shape: Any, dtype: str) -> Code:
    if 0 in shape:
        return ops.full(0, shape=shape, dtype=dtype)
    listed = isinstance(to_node(data), ast.List)
    return (torch.tensor if listed else torch.as_tensor)(data, dtype=dtype_name(dtype))


def _dim(axis: Any, x: Code, keepdims: bool) -> Any:
    """`axis` in its shortest form, which is `None` for all axes unless they are to be kept."""
    rank = rank_of(x)
    axes = tuple(range(rank or 0)) if axis is None else as_tuple(axis)
    if (axis is None or len(axes) == rank) and not (keepdims and axes):
        return None
    return from_end(shape_argument(axes), x)


def _kept_dtype(x: Code) -> Any:
    """The argument that stops PyTorch from accumulating small integers in large ones."""
    dtype = dtype_in(x)
    return dtype_name(dtype) if is_integer(dtype) and dtype != "int64" else OMIT


def _reduction(definition: Definition) -> Rule:
    def write(x: Code, *, axis: Any, keepdims: bool, **others: Any) -> Code:
        dim = _dim(axis, x, keepdims)
        return MODEL_RULES[definition](x, axis=dim, keepdims=keepdims and dim is not None, **others)

    return write


for _definition in named(
    "reduce_mean reduce_any reduce_all variance standard_deviation argmax argmin"
):
    writes.table[_definition] = _reduction(_definition)
writes.table.update(
    {
        ops.reduce_max: with_empty_axes(_reduction(ops.reduce_max), highest=True),
        ops.reduce_min: with_empty_axes(_reduction(ops.reduce_min), highest=False),
        ops.cumsum: with_reversal(lambda x, axis: x.cumsum(axis, dtype=_kept_dtype(x))),
        ops.cumprod: with_reversal(lambda x, axis: x.cumprod(axis, dtype=_kept_dtype(x))),
        ops.cummax: with_reversal(lambda x, axis: x.cummax(axis).values),
        ops.cummin: with_reversal(lambda x, axis: x.cummin(axis).values),
        ops.cumlogsumexp: with_reversal(lambda x, axis: x.logcumsumexp(axis)),
    }
)


@writes(ops.reduce_sum)
def write_sum(x: Code, *, axis: Any, keepdims: bool) -> Code:
    dim = _dim(axis, x, keepdims)
    kept = unless(keepdims and dim is not None, False)
    return x.sum(dim=unless(dim, None), keepdim=kept, dtype=_kept_dtype(x))


@writes(ops.reduce_prod)
def write_product(x: Code, *, axis: Any, keepdims: bool) -> Code:
    dim, dtype = _dim(axis, x, keepdims), _kept_dtype(x)
    if dim is None:
        return x.prod(dtype=dtype)
    # `prod` takes one axis at a time.
    return functools.reduce(
        lambda rest, one: rest.prod(dim=one, keepdim=unless(keepdims, False), dtype=dtype),
        sorted(positive_axes(dim, rank_of(x) or 0), reverse=True),
        x,
    )


@writes(ops.logsumexp)
def write_logsumexp(x: Code, *, axis: Any, keepdims: bool) -> Any:
    dim = _dim(axis, x, keepdims=True)
    return x if dim is None else MODEL_RULES[ops.logsumexp](x, axis=dim, keepdims=keepdims)


def _along_one_axis(definition: Definition) -> Rule:
    def write(x: Code, *, axis: Any) -> Any:
        dim = _dim(axis, x, keepdims=True)
        return MODEL_RULES[definition](x, axis=dim) if isinstance(dim, int) else NotImplemented

    return write


writes.table.update({one: _along_one_axis(one) for one in (ops.softmax, ops.log_softmax)})


@writes(ops.reduce_bits)
def write_reduce_bits(x: Code, *, operator: str, axis: Any) -> Code:
    combine = getattr(torch, f"bitwise_{operator}")
    return helpers_in("arithmetic").reduce_bits(combine, x, axis, unless(-(operator == "and"), 0))
