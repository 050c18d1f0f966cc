"""Reading rules for the functions that several frameworks take from NumPy, by NumPy's names."""

from __future__ import annotations

import functools
import itertools
from typing import Any

from tensorlift.lifting.dialect import Table
from tensorlift.lifting.rules import mode, require, rolled
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, builtin, same, type_of
from tensorlift.pivot.evidence import fixed, was

NUMPY = Table()


def as_tuple(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def is_sequence(value: Any) -> bool:
    return isinstance(value, tuple | list) or was(value, tuple | list)


def rank_of(x: Code) -> int:
    seen = type_of(x)
    require("a known number of axes", seen is not None, True)
    return seen.rank if seen else 0


def kind_of(value: Any) -> str:
    """The dtype of a tensor, or the one that a plain number takes."""
    if seen := type_of(value):
        return seen.dtype
    return "bool" if was(value, bool) else "int32" if was(value, int) else "float32"


def as_flags(x: Code) -> Code:
    return x if getattr(type_of(x), "dtype", None) == "bool" else ops.cast(x, dtype="bool")


def as_counts(x: Code) -> Code:
    """`x`, with flags as the integers that a sum takes them for."""
    return ops.cast(x, dtype="int32") if getattr(type_of(x), "dtype", None) == "bool" else x


# Elementwise


def apply_unary(definition: Any, x: Code) -> Any:
    return definition(x)


def apply_binary(definition: Any, x1: Any, x2: Any) -> Any:
    return definition(x1, x2)


def _logical(definition: Any, *operands: Code) -> Any:
    return definition(*map(as_flags, operands))


_UNARY = (
    "absolute negative sign floor ceil square sqrt exp expm1 log log1p sin cos tan sinh cosh tanh "
    "arcsin arccos arctan arcsinh arctanh isnan isfinite"
)
_BINARY = (
    "add subtract multiply divide floor_divide power maximum minimum equal not_equal less "
    "less_equal greater greater_equal matmul arctan2 outer logaddexp"
)
for _name, _definition in {
    **{name: getattr(ops, name) for name in _UNARY.split()},
    "abs": ops.absolute, "round": ops.round_even, "isinf": ops.is_infinite,
}.items():  # fmt: skip
    NUMPY(_name)(functools.partial(apply_unary, _definition))
for _name, _definition in {
    **{name: getattr(ops, name) for name in _BINARY.split()},
    "mod": ops.remainder, "true_divide": ops.divide,
}.items():  # fmt: skip
    NUMPY(_name)(functools.partial(apply_binary, _definition))
for _name, _definition in (
    ("not", ops.invert), ("and", ops.bitwise_and), ("or", ops.bitwise_or), ("xor", ops.bitwise_xor)
):  # fmt: skip
    NUMPY(f"logical_{_name}")(functools.partial(_logical, _definition))
NUMPY("reciprocal")(lambda x: ops.divide(1, x))


# Products


@NUMPY("dot")
def _dot(x1: Code, x2: Code) -> Any:
    require("the rank of the second operand", getattr(type_of(x2), "rank", None), 1, 2)
    return ops.matmul(x1, x2)


@NUMPY("tensordot")
def _tensordot(a: Code, b: Code, axes: Any = 2) -> Any:
    ranks = [rank_of(a), rank_of(b)]
    if same(axes, 1) and ranks[1] <= 2:
        return ops.matmul(a, b)
    given = fixed(axes)
    pairs = (range(-given, 0), range(given)) if isinstance(given, int) else given
    return contracted(a, b, *([side] if isinstance(side, int) else side for side in pairs))


def contracted(a: Code, b: Code, first: Any, second: Any, *, batched: bool = False) -> Code:
    """The sum over products along paired axes, with the other axes in their order."""
    left, right = [*"abcdefgh"[: rank_of(a)]], [*"ijklmnop"[: rank_of(b)]]
    for one, other in [*zip(first, second), *[(0, 0)] * batched]:
        right[other] = left[one]
    summed = {left[axis] for axis in first}
    kept = "".join(dict.fromkeys(letter for letter in left + right if letter not in summed))
    return ops.einsum(a, b, equation=f"{''.join(left)},{''.join(right)}->{kept}")


@NUMPY("einsum")
def _einsum(equation: Any, *operands: Any) -> Any:
    return ops.einsum(*operands, equation=equation)


# Along an axis


def reduction(definition: Any, x: Code, axis: Any = None, keepdims: Any = False) -> Any:
    extra = {"correction": 0} if "correction" in definition.attribute_names else {}
    return definition(x, axis=as_tuple(axis), keepdims=keepdims, **extra)


def _running(definition: Any, x: Code, axis: Any) -> Any:
    return definition(as_counts(x), axis=axis)


def _position(definition: Any, x: Code, axis: Any = None, keepdims: Any = False) -> Any:
    return ops.cast(definition(x, axis=axis, keepdims=keepdims), dtype="int32")


for _name in ("sum", "mean", "prod", "max", "min", "any", "all"):
    NUMPY(_name)(functools.partial(reduction, getattr(ops, f"reduce_{_name}")))
NUMPY("var")(functools.partial(reduction, ops.variance))
NUMPY("std")(functools.partial(reduction, ops.standard_deviation))
for _definition in (ops.cumsum, ops.cumprod):
    NUMPY(_definition.name)(functools.partial(_running, _definition))
for _definition in (ops.argmax, ops.argmin):
    NUMPY(_definition.name)(functools.partial(_position, _definition))


@NUMPY("linalg.norm")
def _norm(x: Code, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    order = mode("ord", ord, {None: 2, "euclidean": 2, 2: 2, 1: 1})
    if not was(axis, int) and getattr(type_of(x), "rank", None) != 1:
        require("ord", ord, None, "euclidean")  # Over two axes, the others are norms of a matrix.
    return ops.vector_norm(x, order=order, axis=as_tuple(axis), keepdims=keepdims)


NUMPY("sort")(lambda x, axis=-1: ops.sort(x, axis=axis))
NUMPY("argsort")(lambda x, axis=-1: ops.argsort(x, axis=axis))
NUMPY("take")(lambda x, indices, axis: ops.pick(x, indices, axis=axis))
NUMPY("take_along_axis")(lambda x, indices, axis: ops.pick_along(x, indices, axis=axis))
NUMPY("roll")(rolled)
NUMPY("repeat")(lambda x, repeats, axis: ops.repeat_each(x, count=repeats, axis=axis))
NUMPY("triu")(lambda x, k=0: ops.triangle(x, upper=True, diagonal=k))
NUMPY("tril")(lambda x, k=0: ops.triangle(x, upper=False, diagonal=k))


# Shapes

NUMPY("shape")(lambda x: ops.shape_of(x))
NUMPY("size")(lambda x: ops.count_elements(x))
NUMPY("ndim")(lambda x: builtin("len")(ops.shape_of(x)))
NUMPY("reshape")(lambda x, newshape: ops.reshape(x, shape=as_tuple(newshape)))
NUMPY("ravel")(lambda x: ops.reshape(x, shape=(-1,)))
NUMPY("swapaxes")(lambda x, axis1, axis2: ops.swap_axes(x, first=axis1, second=axis2))
NUMPY("expand_dims")(lambda x, axis: ops.expand_dims(x, axis=axis))
NUMPY("squeeze")(lambda x, axis=None: ops.squeeze(x, axis=as_tuple(axis)))
NUMPY("flip")(lambda x, axis: ops.flip(x, axis=as_tuple(axis)))
NUMPY("tile")(lambda x, repeats: ops.tile(x, repeats=as_tuple(repeats)))
NUMPY("broadcast_to")(lambda x, shape: ops.broadcast_to(x, shape=as_tuple(shape)))
NUMPY("concatenate")(lambda values, axis=0: ops.concatenate(values, axis=axis))
NUMPY("stack")(lambda values, axis=0: ops.stack(values, axis=axis))


@NUMPY("moveaxis")
def _move(x: Code, source: Any, destination: Any) -> Any:
    return ops.move_axis(x, source=source, destination=destination)


@NUMPY("transpose")
def transposed(x: Code, axes: Any = None) -> Any:
    order = range(rank_of(x))[::-1] if axes is None else fixed(axes)
    return ops.transpose(x, perm=tuple(axis % len(order) for axis in order))


@NUMPY("split")
def _split(x: Code, indices_or_sections: Any, axis: Any = 0) -> Any:
    if not is_sequence(indices_or_sections):
        return ops.split_equally(x, count=indices_or_sections, axis=axis)
    written = isinstance(indices_or_sections, tuple | list)
    cuts = [*(indices_or_sections if written else fixed(indices_or_sections))]
    cuts.append(ops.shape_of(x)[axis])
    return ops.split_sizes(
        x, sizes=[cuts[0], *(b - a for a, b in itertools.pairwise(cuts))], axis=axis
    )


# New tensors


def filled_like(value: Any, x: Code, dtype: Any = None) -> Any:
    return ops.fill_like(x if dtype is None else ops.cast(x, dtype=dtype), value=value)


NUMPY("zeros_like")(functools.partial(filled_like, 0))
NUMPY("ones_like")(functools.partial(filled_like, 1))
NUMPY("full_like")(lambda x, fill_value: filled_like(fill_value, x))


@NUMPY("linspace")
def _linspace(start: Any, stop: Any, num: Any = 50, *, dtype: Any = None) -> Any:
    require("dtype", dtype, None, "float32")
    return ops.even_steps(start=start, stop=stop, count=num)


@NUMPY("diagonal")
def _diagonal(x: Code, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Any:
    return ops.main_diagonal(x, offset=offset, first=axis1, second=axis2)


@NUMPY("arange")
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    start, stop = (0, start) if stop is None else (start, stop)
    if dtype is None:
        dtype = "float32" if any(was(bound, float) for bound in (start, stop, step)) else "int32"
    return ops.arange(start=start, stop=stop, step=step, dtype=dtype)


@NUMPY("eye")
def _eye(size: Any, *, dtype: Any = "float32") -> Any:
    return ops.eye(size=size, dtype=dtype)


@NUMPY("meshgrid")
def _meshgrid(*vectors: Code, indexing: Any = "xy") -> Any:
    return ops.coordinate_grids(*vectors, indexing=indexing)
