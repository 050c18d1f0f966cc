"""Making, rearranging, joining and multiplying whole arrays."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlift import trees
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
from tensorlift.frameworks.onnx.building.dtypes import is_float, numpy_dtype
from tensorlift.frameworks.onnx.building.naming import LONGEST_LITERAL
from tensorlift.frameworks.onnx.building.nodes import broadcast_shapes
from tensorlift.pivot import ops
from tensorlift.pivot.ops.inference import positive_axes, replaced
from tensorlift.pivot.sizes import Dimension, Shape, Size, element_count

BEFORE_FIRST = -(2**63)
"""The end of a backward slice that includes the first element."""

writes.table.update(
    {
        ops.shape_of: lambda x: getattr(x, "shape", ()),
        ops.leaves: trees.leaves,
        ops.own_arrays: lambda tree, *, nested: tree,
        ops.unstack: lambda x: tuple(x),
        ops.barrier: lambda *operands: operands[0] if len(operands) == 1 else operands,
    }
)


def sizes_of(shape: Any) -> Shape:
    """One size or several, of which any may be a scalar tensor."""
    return tuple(map(as_size, shape if isinstance(shape, tuple | list) else (shape,)))


def move_axes(x: Tensor, axes: Sequence[int], position: int = 0) -> Tensor:
    """`x` with `axes` side by side from `position` on, and the others in their order."""
    others = [axis for axis in range(x.ndim) if axis not in axes]
    return write_transpose(x, perm=(*others[:position], *axes, *others[position:]))


def restore_axes(x: Tensor, order: Sequence[int]) -> Tensor:
    """Undoes a transposition by `order`."""
    return write_transpose(x, perm=tuple(np.argsort(order)))


def positions(count: Dimension, step: int = 1) -> Tensor:
    """An `int64` vector of `count` numbers from zero on."""
    return write_arange(start=0, stop=count * step, step=step, dtype="int64")


def _is_literal(x: Tensor) -> bool:
    return x.known is not None and x.known.size <= LONGEST_LITERAL


@writes(ops.constant_array)
def write_constant_array(data: Any, *, shape: Any, dtype: str) -> Tensor:
    return constant(np.array(data, numpy_dtype(dtype)).reshape(shape))


@writes(ops.reshape)
def write_reshape(x: Any, *, shape: Any) -> Tensor:
    x, sizes = as_tensor(x), sizes_of(shape)
    if -1 in sizes:
        rest = element_count(x.shape) // (element_count(tuple(s for s in sizes if s != -1)) or 1)
        sizes = tuple(rest if size == -1 else size for size in sizes)
    if sizes == x.shape:
        return x
    free = [size for size in sizes if isinstance(size, Size)]
    if _is_literal(x) and not free:
        return constant(x.known.reshape(sizes))
    if len(free) == 1 and 0 not in sizes:
        stated = [-1 if isinstance(size, Size) else size for size in sizes]
        return node("Reshape", x, shape_tensor(stated), shape=sizes)
    allow_zero = 1 if free or 0 in sizes else None
    return node("Reshape", x, shape_tensor(sizes), shape=sizes, allowzero=allow_zero)


@writes(ops.transpose)
def write_transpose(x: Tensor, *, perm: Any) -> Tensor:
    order = [int(axis) % x.ndim for axis in perm]
    if order == sorted(order):
        return x
    return node("Transpose", x, perm=order, shape=[x.shape[axis] for axis in order])


@writes(ops.expand_dims)
def write_expand_dims(x: Any, *, axis: Any) -> Tensor:
    x, new = as_tensor(x), [*axis] if isinstance(axis, tuple | list) else [axis]
    if not new:
        return x
    axes, sizes = positive_axes(new, x.ndim + len(new)), iter(x.shape)
    shape = [1 if at in axes else next(sizes) for at in range(x.ndim + len(new))]
    if _is_literal(x):
        return write_reshape(x, shape=shape)
    return node("Unsqueeze", x, shape_tensor(new), shape=shape)


@writes(ops.squeeze)
def write_squeeze(x: Tensor, *, axis: Any) -> Tensor:
    ones = [at for at, size in enumerate(x.shape) if size == 1]
    axes = ones if axis is None else positive_axes(axis, x.ndim)
    shape = [size for at, size in enumerate(x.shape) if at not in axes]
    return node("Squeeze", x, shape_tensor(axes), shape=shape) if axes else x


@writes(ops.broadcast_to)
def write_broadcast_to(x: Any, *, shape: Any) -> Tensor:
    x, sizes = as_tensor(x), sizes_of(shape)
    own = (1,) * (len(sizes) - x.ndim) + x.shape
    sizes = tuple(old if new == -1 else new for old, new in zip(own, sizes))
    if sizes == x.shape:
        return x
    if sizes == own:
        return write_expand_dims(x, axis=[*range(len(sizes) - x.ndim)])
    stated = [1 if isinstance(new, Size) and new == old else new for old, new in zip(own, sizes)]
    return node("Expand", x, shape_tensor(stated), shape=sizes)


def broadcast_together(*tensors: Tensor) -> list[Tensor]:
    """The tensors, each repeated to the shape that they share."""
    shape = broadcast_shapes(*(x.shape for x in tensors))
    if None in shape:
        common = tensors[0]
        for other in tensors[1:]:
            sizes = broadcast_shapes(common.shape, other.shape)
            common = node("Expand", common, shape_tensor(other.shape), shape=sizes)
        shape = [*common.shape]
    return [write_broadcast_to(x, shape=shape) for x in tensors]


@writes(ops.full)
def write_full(value: Any, *, shape: Any, dtype: str | None) -> Tensor:
    return write_broadcast_to(as_tensor(value, dtype), shape=shape)


@writes(ops.flip)
def write_flip(x: Tensor, *, axis: Any) -> Tensor:
    axes = [at for at in positive_axes(axis, x.ndim) if x.shape[at] not in (0, 1)]
    if not axes:
        return x
    backward, ends = shape_tensor([-1] * len(axes)), shape_tensor([BEFORE_FIRST] * len(axes))
    return node("Slice", x, backward, ends, shape_tensor(axes), backward, shape=x.shape)


@writes(ops.concatenate)
def write_concatenate(parts: Any, *, axis: int) -> Tensor:
    tensors: list[Tensor] = promoted(*parts)
    if len(tensors) == 1:
        return tensors[0]
    columns = zip(*(x.shape for x in tensors))
    shape = tuple(min(sizes, key=lambda size: isinstance(size, Size)) for sizes in columns)
    total: Dimension = sum(x.shape[axis] for x in tensors)
    return node("Concat", *tensors, axis=axis, shape=replaced(shape, axis, total))


@writes(ops.stack)
def write_stack(parts: Any, *, axis: int) -> Tensor:
    return write_concatenate([write_expand_dims(x, axis=axis) for x in promoted(*parts)], axis=axis)


@writes(ops.split_parts)
def write_split_parts(x: Tensor, *, sizes: Any, axis: int) -> tuple[Tensor, ...]:
    types = [(replaced(x.shape, axis, size), x.dtype) for size in sizes_of(sizes)]
    return tuple(nodes("Split", x, shape_tensor(sizes), types=types, axis=axis))


@writes(ops.arange)
def write_arange(*, start: Any, stop: Any, step: Any, dtype: str | None) -> Tensor:
    bounds = start, stop, step
    dtype = dtype or promoted(*bounds)[0].dtype
    is_whole = not any(isinstance(b, float) or is_float(getattr(b, "dtype", "")) for b in bounds)
    count: Dimension | None = None
    if all(isinstance(bound, int | float) for bound in bounds):
        count = max(math.ceil((stop - start) / step), 0)
        if count <= LONGEST_LITERAL:
            return constant(start + step * np.arange(count), dtype)
    elif all(isinstance(bound, int | Size) for bound in bounds):
        count = (
            (stop + step - 1) // step if start == 0 and isinstance(step, int) and step > 0 else None
        )
    exact = ("int32" if dtype == "int32" else "int64") if is_whole else "float64"
    return cast(node("Range", *(as_tensor(b, exact) for b in bounds), shape=(count,)), dtype)


@writes(ops.matmul)
def write_matmul(x: Any, y: Any) -> Tensor:
    x, y = promoted(x, y)
    if x.dtype == "bool":  # A count in `uint8` could wrap to zero.
        return cast(write_matmul(cast(x, "int64"), cast(y, "int64")), "bool")
    columns = y.shape[-1:] if y.ndim > 1 else ()
    shape = (*broadcast_shapes(x.shape[:-2], y.shape[:-2]), *x.shape[-2:-1], *columns)
    return node("MatMul", x, y, shape=shape)


@writes(ops.einsum)
def write_einsum(*operands: Any, equation: str) -> Tensor:
    tensors: list[Tensor] = promoted(*operands)
    if tensors[0].dtype == "bool":
        return cast(write_einsum(*(cast(x, "int64") for x in tensors), equation=equation), "bool")
    terms, output = _explicit(equation, [x.ndim for x in tensors])
    found: dict[str, list[Shape]] = {}
    for term, x in zip(terms, tensors):
        for letter, size in zip(term, x.shape):
            found.setdefault(letter, []).append((size,))
    shape = [broadcast_shapes(*found[letter])[0] for letter in output]
    if any(0 in x.shape for x in tensors) and None not in shape:
        return write_full(0, shape=shape, dtype=tensors[0].dtype)
    if len(tensors) == 2 and not all(terms):  # ONNX cannot parse an empty term.
        other = int(not terms[0])
        product = build.multiply(*tensors)
        same = terms[other] == output
        return product if same else write_einsum(product, equation=f"{terms[other]}->{output}")
    return node("Einsum", *tensors, equation=f"{','.join(terms)}->{output}", shape=shape)


def _explicit(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """The terms and the output, with letters for each ellipsis."""
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    terms = inputs.split(",")
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks)]
    letters = "zyxwvutsrqponmlkjihgfedcbaZYXWVUTSRQPONMLKJIHGFEDCBA"
    spare = "".join(letter for letter in letters if letter not in equation)[: max(hidden)]
    if not arrow:
        output = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    terms = [term.replace("...", spare[len(spare) - n :]) for term, n in zip(terms, hidden)]
    return terms, output.replace("...", spare)
