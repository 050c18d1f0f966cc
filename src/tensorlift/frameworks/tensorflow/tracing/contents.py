"""What a tensor of a graph may stand for besides an array, and the arrays that are known now."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.tensorflow.tracing import internals
from tensorlift.graphs.algebra import arrays, indexing
from tensorlift.graphs.algebra.arrays import Array
from tensorlift.graphs.graph import Value
from tensorlift.graphs.values import literal, number_of
from tensorlift.pivot import ops
from tensorlift.pivot.sizes import Size

KEEP_FIXED = "keep that axis fixed in `dynamic_shapes`"
_MOST_KNOWN = 4096
# These only move elements about or tell them apart, so a number can stand in for a free size.
_MOVING = {
    *("Identity", "StridedSlice", "Slice", "Pack", "Unpack", "ConcatV2", "GatherV2", "Reshape"),
    *("ExpandDims", "Squeeze", "DynamicStitch", "Split", "ReverseV2", "Transpose", "SelectV2"),
    "BroadcastGradientArgs",
    "BroadcastArgs",
}
_FIRST_STAND_IN = 2**30
_ARITHMETIC = {
    **dict.fromkeys(("Add", "AddV2"), operator.add),
    "Sub": operator.sub,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "FloorMod": lambda x, y: x - x // y * y,
}


@dataclass(frozen=True)
class Missing:
    """Something without a translation. The error is raised only if a result needs it."""

    error: UnsupportedError


@dataclass(eq=False)
class Variable:
    array: Array | Missing
    label: str
    before: Value | None = None
    """What it holds at first, if it is no argument."""


def dtype_name(dtype: Any) -> str:
    if not (dtype.is_floating or dtype.is_integer or dtype.is_bool):
        raise UnsupportedError(
            f"a tensor of the dtype `{dtype.name}` has no translation from TensorFlow",
            help="compute with dense tensors of real numbers",
        )
    return str(dtype.name)


def static(x: Array) -> Any:
    """The numbers in an operand that gives a shape, an axis or a count."""
    if x.known is None:
        raise UnsupportedError(
            "a shape or an axis here depends on the values in a tensor",
            help="give it as a Python number, and list its argument in `static_argnums`",
        )
    return x.known.tolist()


def element(vector: Array, position: int) -> Any:
    """One element: a number if it is known, even where its neighbours are not."""
    if vector.known is not None:
        return vector.known.tolist()[position]
    if vector.value.op is ops.stack:
        part = vector.value.operands[0][position]
        return Array(part) if number_of(part) is None else number_of(part)
    return indexing.take(vector, position, 0)


def from_known(known: Any, dtype: str) -> Array:
    """The array of these numbers and free sizes."""
    known = np.array(known, dtype=object)
    if not any(isinstance(entry, Size) for entry in known.flat):
        return arrays.constant(known.astype(dtype))
    parts = [Array(literal(entry, dtype)) for entry in known.flat]
    return Array(
        (arrays.stack(parts, 0) if known.ndim else parts[0]).reshape(known.shape).value, known
    )


def evaluated(op: Any, inputs: Sequence[Any]) -> list[np.ndarray] | None:
    """The results of an op whose operands are small and known. Shapes are computed this way."""
    known = [x.known if isinstance(x, Array) else None for x in inputs]
    small = all((x.shape.num_elements() or 0) <= _MOST_KNOWN for x in op.outputs)
    numbers = all(x.dtype.is_floating or x.dtype.is_integer or x.dtype.is_bool for x in op.outputs)
    if any(x is None or x.size > _MOST_KNOWN for x in known) or internals.is_stateful(op):
        return None
    if not (small and numbers and inputs):
        return None
    given: list[Any] = known
    if any(x.dtype == object for x in given):
        return _with_free_sizes(op, given)
    try:
        return internals.run_op(op, given)
    except (tf.errors.OpError, TypeError, ValueError):  # A rule may still know the op.
        return None


def _with_free_sizes(op: Any, known: list[np.ndarray]) -> list[np.ndarray] | None:
    if not all(x.dtype.is_integer for x in op.outputs):
        return None
    if op.type in _ARITHMETIC:
        return [np.array(_ARITHMETIC[op.type](*(x.astype(object) for x in known)), dtype=object)]
    if op.type == "Cast":
        return known
    if op.type == "Prod" and known[0].ndim == 1 and not op.get_attr("keep_dims"):
        return [np.array(known[0].prod(), dtype=object)]
    if op.type == "Maximum" and known[1].dtype != object and np.all(known[1] == 1):
        at_least_one = [max(x, 1) if isinstance(x, int) else x for x in known[0].flat]
        return [np.array(at_least_one, dtype=object).reshape(known[0].shape)]
    shaping = op.type in ("Reshape", "StridedSlice", "Slice") and object in [
        x.dtype for x in known[1:]
    ]
    if op.type not in _MOVING or shaping:
        return None
    sizes = [*dict.fromkeys(x for array in known for x in array.flat if isinstance(x, Size))]
    numbers = {size: _FIRST_STAND_IN + at for at, size in enumerate(sizes)}
    results = internals.run_op(op, [_mapped(numbers, x).tolist() for x in known])
    return [_mapped({number: size for size, number in numbers.items()}, x) for x in results]


def _mapped(table: dict[Any, Any], array: np.ndarray) -> np.ndarray:
    entries = [table.get(entry, entry) for entry in array.ravel().tolist()]
    return np.array(entries, dtype=object).reshape(array.shape)
