"""Reductions, running reductions and sorting."""

from __future__ import annotations

from typing import Any

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.numpy.writing.table import dtype_name, helpers_in, np, special, writes
from tensorlift.pivot import ops
from tensorlift.pivot.code import OMIT, Code, type_of, unless
from tensorlift.printing.eager.composites import note_tie_order
from tensorlift.printing.eager.dtypes import is_integer, is_narrow_float
from tensorlift.printing.lowering import Rule
from tensorlift.printing.operands import dtype_of, from_end, rank_of, unless_last

activations, indexing = helpers_in("activations"), helpers_in("indexing")


def axis_argument(axis: Any, x: Code) -> Any:
    """`axis` in its shortest form, which is none at all for every axis."""
    axes = axis if isinstance(axis, tuple) else (axis,)
    if axis is None or len(axes) == rank_of(x):
        return OMIT
    return from_end(axes[0], x) if len(axes) == 1 else axes


def kept_dtype(x: Code) -> Any:
    """The argument that stops NumPy from accumulating small integers in large ones."""
    dtype = dtype_of(x)
    return dtype_name(dtype) if is_integer(dtype) and not dtype.endswith("64") else OMIT


def _reduction(method: str, *, accumulates: bool = False) -> Rule:
    def write(x: Code, *, axis: Any, keepdims: bool, correction: Any = 0) -> Code:
        return getattr(x, method)(
            axis=axis_argument(axis, x),
            dtype=kept_dtype(x) if accumulates else OMIT,
            ddof=unless(correction, 0),
            keepdims=unless(keepdims, False),
        )

    return write


def _extreme(method: str, sign: int) -> Rule:
    def write(x: Code, *, axis: Any, keepdims: bool) -> Code:
        kind, initial = type_of(x), OMIT
        # A size that is free or unknown is at least one.
        if kind and 0 in kind.shape:
            initial = lowest(kind.dtype) if sign > 0 else highest(kind.dtype)
        axis, kept = axis_argument(axis, x), unless(keepdims, False)
        return getattr(x, method)(axis=axis, keepdims=kept, initial=initial)

    return write


def lowest(dtype: str) -> Any:
    """The value that no other of the dtype is below."""
    if is_integer(dtype):
        return 0 if dtype.startswith("u") else np.iinfo(dtype_name(dtype)).min
    return False if dtype == "bool" else -np.inf


def highest(dtype: str) -> Any:
    """The value that no other of the dtype is above."""
    return np.iinfo(dtype_name(dtype)).max if is_integer(dtype) else dtype == "bool" or np.inf


def _running(accumulate: Rule) -> Rule:
    def write(x: Code, *, axis: int, reverse: bool) -> Code:
        dtype = kept_dtype(x)
        if not reverse:
            return accumulate(x, axis=axis_argument(axis, x), dtype=dtype)
        axis = axis_argument(axis, x)
        return np.flip(accumulate(np.flip(x, axis), axis=axis, dtype=dtype), axis)

    return write


writes.table.update(
    {
        ops.reduce_sum: _reduction("sum", accumulates=True),
        ops.reduce_prod: _reduction("prod", accumulates=True),
        ops.reduce_mean: _reduction("mean"),
        ops.reduce_any: _reduction("any"),
        ops.reduce_all: _reduction("all"),
        ops.variance: _reduction("var"),
        ops.standard_deviation: _reduction("std"),
        ops.reduce_max: _extreme("max", 1),
        ops.reduce_min: _extreme("min", -1),
        ops.argmax: _reduction("argmax"),
        ops.argmin: _reduction("argmin"),
        ops.cumsum: _running(np.cumsum),
        ops.cumprod: _running(np.cumprod),
        ops.cummax: _running(lambda x, axis, dtype: np.maximum.accumulate(x, axis=axis)),
        ops.cummin: _running(lambda x, axis, dtype: np.minimum.accumulate(x, axis=axis)),
        ops.cumlogsumexp: _running(np.logaddexp.accumulate),
    }
)


@writes(ops.softmax)
def write_softmax(x: Code, *, axis: Any) -> Code:
    return activations.softmax(x, axis=axis_argument(axis, x))


@writes(ops.log_softmax)
def write_log_softmax(x: Code, *, axis: Any) -> Code:
    return activations.log_softmax(x, axis=axis_argument(axis, x))


@writes(ops.logsumexp)
def write_logsumexp(x: Code, *, axis: Any, keepdims: bool) -> Code:
    return special.logsumexp(x, axis=axis_argument(axis, x), keepdims=unless(keepdims, False))


@writes(ops.sort)
def write_sort(x: Code, *, axis: int, stable: bool) -> Code:
    return np.sort(x, axis=unless_last(axis, x), stable=True if _has_signed_zero(x) else OMIT)


def _has_signed_zero(x: Code) -> bool:
    """Only the two zeros are equal and yet can be told apart after a sort."""
    return not is_integer(dtype_of(x)) and dtype_of(x) != "bool"


@writes(ops.argsort)
def write_argsort(x: Code, *, axis: int, stable: bool, dtype: str) -> Code:
    note_tie_order(stable)
    return np.argsort(x, axis=unless_last(axis, x), stable=True).astype(dtype_name(dtype))


@writes(ops.sort_together)
def write_sort_together(*operands: Code, axis: int, key_count: int, stable: bool) -> Code:
    note_tie_order(stable or key_count == len(operands))
    axis = unless_last(axis, operands[0])
    return indexing.sort_together(*operands, axis=axis, key_count=unless(key_count, 1))


@writes(ops.top_k)
def write_top_k(x: Code, *, k: Any, axis: int) -> Code:
    return indexing.top_k(x, k, axis=unless_last(axis, x))


@writes(ops.approximate_top_k)
def write_approximate_top_k(
    x: Code, *, k: Any, axis: int, largest: bool, aggregate: bool, **_accuracy: Any
) -> Any:
    if not aggregate:
        return NotImplemented
    if is_narrow_float(dtype_of(x)):
        raise UnsupportedError(
            f"`{dtype_of(x)}` values are often equal, and which of those an approximate top-k "
            "picks is up to XLA",
            help="use `lax.top_k`, which picks the first",
        )
    note_tie_order(stable=False)
    return indexing.top_k(x, k, axis=unless_last(axis, x), largest=unless(largest, True))


@writes(ops.reduce_bits)
def write_reduce_bits(x: Code, *, operator: str, axis: Any) -> Code:
    return getattr(np, f"bitwise_{operator}").reduce(x, axis=axis[0] if len(axis) == 1 else axis)
