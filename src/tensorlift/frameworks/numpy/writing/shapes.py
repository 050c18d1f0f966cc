"""Making, rearranging, joining and multiplying whole arrays."""

from __future__ import annotations

import ast
import itertools
from typing import Any

from tensorlift.frameworks.numpy.writing.table import dtype_name, np, writes
from tensorlift.pivot import ops
from tensorlift.pivot.code import OMIT, Code, to_node, unless
from tensorlift.printing.eager.dtypes import is_integer, is_narrow_float
from tensorlift.printing.eager.rules import shape_argument, with_new_axes
from tensorlift.printing.operands import dtype_of, from_end, number_in, rank_of


@writes(ops.reshape)
def write_reshape(x: Code, *, shape: Any) -> Code:
    if not isinstance(shape, tuple) or not shape:
        return x.reshape(shape)
    return x.reshape(*shape)


@writes(ops.transpose)
def write_transpose(x: Code, *, perm: Any) -> Code:
    rank = len(perm)
    if tuple(perm) == tuple(reversed(range(rank))):
        return x.T
    return x.mT if tuple(perm) == (*range(rank - 2), rank - 1, rank - 2) else x.transpose(*perm)


@writes(ops.expand_dims)
def write_expand_dims(x: Code, *, axis: Any) -> Code:
    rank = rank_of(x)
    return np.expand_dims(x, shape_argument(axis)) if rank is None else with_new_axes(x, axis, rank)


@writes(ops.squeeze)
def write_squeeze(x: Code, *, axis: Any) -> Code:
    return x.squeeze(from_end(shape_argument(axis), x))


@writes(ops.broadcast_to)
def write_broadcast_to(x: Code, *, shape: Any) -> Code:
    return np.full(shape_argument(shape), x) if rank_of(x) == 0 else np.broadcast_to(x, shape)


@writes(ops.flip)
def write_flip(x: Code, *, axis: Any) -> Code:
    return x[::-1] if shape_argument(axis) == 0 else np.flip(x, shape_argument(axis))


@writes(ops.rotate)
def write_rotate(x: Code, *, shift: int, axis: int) -> Code:
    return np.roll(x, shift, axis=OMIT if rank_of(x) == 1 else from_end(axis, x))


@writes(ops.concatenate)
def write_concatenate(parts: Code, *, axis: int) -> Code:
    return np.concatenate(parts, axis=unless(axis, 0))


@writes(ops.stack)
def write_stack(parts: Code, *, axis: int) -> Code:
    return np.stack(parts, axis=unless(axis, 0))


@writes(ops.tile)
def write_tile(x: Code, *, repeats: Any) -> Code:
    return np.tile(x, shape_argument(repeats))


@writes(ops.triangle)
def write_triangle(x: Code, *, upper: bool, diagonal: Any) -> Code:
    return (np.triu if upper else np.tril)(x, unless(diagonal, 0))


@writes(ops.einsum)
def write_einsum(*operands: Code, equation: str) -> Code:
    # Without `optimize`, NumPy runs its own loop in place of BLAS.
    summed = set(equation.partition("->")[0]) - set(equation.partition("->")[2]) - {","}
    fast = len(operands) > 1 and summed and not is_integer(dtype_of(*operands))
    return np.einsum(equation, *operands, optimize=True if fast else OMIT)


@writes(ops.full)
def write_full(value: Code, *, shape: Any, dtype: str) -> Code:
    number = number_in(value)
    if shape == () and dtype != "float0":
        return (np.bool_ if dtype == "bool" else dtype_name(dtype))(value)
    if repr(number) in ("0", "0.0", "0j", "False"):
        return np.zeros(shape_argument(shape), dtype_name(dtype))
    if number is not None and number == 1:
        return np.ones(shape_argument(shape), dtype_name(dtype))
    return np.full(shape_argument(shape), value, dtype_name(dtype))


@writes(ops.arange)
def write_arange(*, start: Any, stop: Any, step: Any, dtype: str) -> Code:
    bounds = (stop,) if (start, step) == (0, 1) else (start, stop, unless(step, 1))
    if dtype in ("int32", "int64", "uint32", "uint64", "float32", "float64"):
        return np.arange(*bounds, dtype=dtype_name(dtype))
    # In a narrow dtype the steps would add up their rounding, or overflow.
    return np.arange(*bounds).astype(dtype_name(dtype))


@writes(ops.constant_array)
def write_constant_array(data: Code, *, shape: Any, dtype: str) -> Code:
    if 0 in shape:
        return np.zeros(shape_argument(shape), dtype_name(dtype))
    listed = isinstance(to_node(data), ast.List)
    return (np.array if listed else np.asarray)(data, dtype_name(dtype))


writes.table[ops.shape_of] = np.shape


@writes(ops.split_parts)
def write_split_parts(x: Code, *, sizes: Any, axis: int) -> Code:
    equal = len(set(sizes)) == 1 and sizes[0] != 0
    sections = len(sizes) if equal else [*itertools.accumulate(sizes[:-1])]
    return np.split(x, sections, axis=unless(from_end(axis, x), 0))


@writes(ops.contract)
def write_contract(x: Code, y: Code, *, equation: str, precision: Any, dtype: str) -> Code:
    wide = "float32" if is_narrow_float(dtype) else dtype
    product = write_einsum(ops.cast(x, dtype=wide), ops.cast(y, dtype=wide), equation=equation)
    return product if wide == dtype else product.astype(dtype_name(dtype))
