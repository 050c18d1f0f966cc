"""Turns numbers, arrays and free sizes into tensors."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.onnx.building.dtypes import is_float, is_integer
from tensorlift.frameworks.onnx.building.graphs import constant, current_builder
from tensorlift.frameworks.onnx.building.nodes import cast, node
from tensorlift.frameworks.onnx.building.tensors import Tensor
from tensorlift.pivot.sizes import Atom, Dimension, Quotient, Size, size_of, substitute, symbols_in


def as_tensor(value: Any, dtype: str | None = None) -> Tensor:
    """A tensor, a free size, an array, a number or nested lists of those, as a tensor."""
    if isinstance(value, Size):
        value = _size_scalar(value)
    if isinstance(value, Tensor):
        return cast(value, dtype or value.dtype)
    if isinstance(value, list | tuple) and not _is_plain(value):
        rows = [as_tensor(row, dtype) for row in promoted(*value)]
        first = constant([0], "int64")
        parts = [node("Unsqueeze", row, first, shape=(1, *row.shape)) for row in rows]
        return node("Concat", *parts, axis=0, shape=(len(rows), *rows[0].shape))
    return constant(value, dtype or _dtype_of(value))


def as_size(value: Any) -> Dimension:
    """An integer scalar as a size. It must not be negative when the graph runs."""
    if not isinstance(value, Tensor):
        return value if isinstance(value, Size) else int(value)
    if value.known is not None:
        return int(value.known.item())
    builder = current_builder()
    symbol = builder.new_symbol()
    builder.sources[symbol] = value, None, builder.frame
    return size_of(symbol)


def shape_tensor(shape: Sequence[Any]) -> Tensor:
    """Integers, free sizes and integer scalars as one `int64` vector."""
    parts: list[Tensor] = []
    for is_fixed, group in itertools.groupby(
        shape, lambda size: isinstance(size, int | np.integer)
    ):
        sizes = [*group]
        parts += [constant(sizes, "int64")] if is_fixed else map(_size_vector, sizes)
    if len(parts) > 1:
        return node("Concat", *parts, axis=0, shape=(len(shape),))
    return parts[0] if parts else constant(np.zeros(0, "int64"))


def may_be_zero(size: Dimension) -> bool:
    """Whether a free size, such as `n - 1`, is zero for the least values of its symbols."""
    try:
        return isinstance(size, Size) and substitute(size, lambda _: 1) <= 0  # type: ignore[operator]
    except ZeroDivisionError:
        return True


def promoted(*operands: Any) -> list[Any]:
    """The operands as tensors of one dtype, by PyTorch's rule. `None` stays.

    The highest kind wins: a float over an integer over a flag. Within it an array decides, then a
    scalar tensor, and only then a number.
    """
    ranked = [(_dtype_of(x), _weight(x)) for x in operands if x is not None]
    best = max(((_kind(dtype), weight) for dtype, weight in ranked), default=None)
    dtypes = {dtype for dtype, weight in ranked if (_kind(dtype), weight) == best}
    common = functools.reduce(_common_dtype, sorted(dtypes)) if dtypes else None
    return [None if x is None else as_tensor(x, common) for x in operands]


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return not isinstance(value, Tensor | Size)


def _dtype_of(value: Any) -> str:
    if isinstance(value, Tensor):
        return value.dtype
    if isinstance(value, Size):
        return "int64"
    if not _is_plain(value):
        return as_tensor(value).dtype
    dtype = str(np.asarray(value).dtype.name)
    if dtype == "object" or dtype.startswith(("str", "bytes")):
        raise UnsupportedError(
            f"a `{type(value).__name__}` stands where ONNX needs a tensor",
            help="pass tensors or numbers here",
        )
    return "float32" if dtype == "float64" and not isinstance(value, np.ndarray) else dtype


def _kind(dtype: str) -> int:
    return 2 if is_float(dtype) else int(is_integer(dtype))


def _weight(value: Any) -> int:
    return 0 if not isinstance(value, Tensor) else 2 if value.shape else 1


def _common_dtype(first: str, second: str) -> str:
    if is_float(first):
        return "float64" if "float64" in (first, second) else "float32"
    return str(np.promote_types(first, second).name)


def _size_scalar(size: Size) -> Tensor:
    builder = current_builder()
    for symbol in symbols_in(size):
        tensor, axis, frame = builder.sources[symbol]
        if size == size_of(symbol) and axis is None and not tensor.ndim and frame in builder.frames:
            return cast(tensor, "int64")
    return node("Squeeze", _size_vector(size), shape=())


def _size_vector(size: Dimension | Tensor) -> Tensor:
    """`size` as an `int64` vector of one element."""
    if isinstance(size, Tensor):
        return node("Reshape", cast(size, "int64"), constant([1], "int64"), shape=(1,))
    if not isinstance(size, Size):
        return constant([size], "int64")
    terms = []
    for product, coefficient in size.terms:
        factors = [*map(_atom_vector, product)]
        factors += [_size_vector(coefficient)] if coefficient != 1 or not product else []
        terms.append(functools.reduce(functools.partial(node, "Mul"), factors))
    return functools.reduce(functools.partial(node, "Add"), terms)


def _atom_vector(atom: Atom) -> Tensor:
    if isinstance(atom, Quotient):
        numerator, denominator = _size_vector(atom.numerator), _size_vector(atom.denominator)
        if not (is_natural(atom.numerator) and is_natural(atom.denominator)):
            numerator = node("Sub", numerator, node("Mod", numerator, denominator))  # `Div` cuts.
        return node("Div", numerator, denominator)
    builder = current_builder()
    tensor, axis, frame = builder.sources[atom]
    if frame not in builder.frames:
        raise UnsupportedError(
            "a size that is known only inside a loop or a branch is used outside of it",
            help="read the size from a tensor that the loop or the branch returns",
        )
    if axis is None:
        return _size_vector(tensor)
    found = node("Shape", tensor, start=axis, end=axis + 1, dtype="int64", shape=(1,))
    offset = substitute(tensor.shape[axis], lambda _: 0)
    step = substitute(tensor.shape[axis], lambda _: 1) - offset
    found = node("Sub", found, _size_vector(offset)) if offset else found
    return found if step == 1 else node("Div", found, _size_vector(step))


def is_natural(size: Dimension) -> bool:
    """Whether `size` cannot be negative."""
    if isinstance(size, int):
        return size >= 0
    quotients = [a for product, _ in size.terms for a in product if isinstance(a, Quotient)]
    return all(coefficient > 0 for _, coefficient in size.terms) and all(
        is_natural(part) for atom in quotients for part in (atom.numerator, atom.denominator)
    )
