"""Ops that make, copy and rearrange tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorlift.frameworks.torch.tracing.rules.elementwise import truth
from tensorlift.frameworks.torch.tracing.rules.table import Call, reads
from tensorlift.graphs.algebra import arrays, indexing
from tensorlift.graphs.algebra.arrays import Array, arange, as_array, constant, full
from tensorlift.graphs.values import is_float
from tensorlift.pivot.sizes import Size


@reads("clone", "detach", "alias", "lift_fresh", "lift_fresh_copy", "_to_copy", "expand")
@reads("prims::convert_element_type", "_lazy_clone", "detach_copy", "alias_copy", "expand_copy")
def read_copy(call: Call, x: Array, *_: Any, **_options: Any) -> Array:
    return truth(x) if call.dtype == "bool" else x


@reads("copy")
def read_write(call: Call, x: Array, source: Any, non_blocking: bool = False) -> Array:
    source = source if isinstance(source, Array) else as_array(source, call.dtype)
    return read_copy(call, source.squeeze(range(source.rank - x.rank)))


@reads("zeros", "zeros_like", "new_zeros", "zero", "_efficientzerotensor")
@reads("empty", "empty_like", "new_empty", "empty_strided", "new_empty_strided", "empty_permuted")
@reads("_new_zeros_with_same_feature_meta")
def read_zeros(call: Call, *_: Any, **_options: Any) -> Array:
    return full(0, call.shape, call.dtype)


@reads("ones", "ones_like", "new_ones")
def read_ones(call: Call, *_: Any, **_options: Any) -> Array:
    return full(1, call.shape, call.dtype)


@reads("full", "full_like", "new_full", "fill", "scalar_tensor")
def read_full(call: Call, *arguments: Any, **_options: Any) -> Array:
    value = arguments[-1]
    return value if isinstance(value, Array) else full(value, call.shape, call.dtype)


@reads("arange")
def read_arange(call: Call, *bounds: Any, **_options: Any) -> Array:
    start, _, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    (count,) = call.shape
    if all(isinstance(number, int | Size) for number in (start, step)) and step > 0:
        return arange(start + count * step, call.dtype, start, step)
    return start + step * arange(count, call.dtype)


@reads("linspace")
def read_linspace(call: Call, start: Any, stop: Any, count: Any, **_options: Any) -> Any:
    if not is_float(call.dtype) or count == 1:
        return NotImplemented
    start, stop = call.promoted(start, stop)
    return start + (stop - start) * (arange(count, call.dtype) / (count - 1))


@reads("eye")
def read_eye(call: Call, *_: Any, **_options: Any) -> Array:
    return arrays.equal(*indexing.offsets(*call.shape))


@reads("view", "_unsafe_view", "_reshape_alias", "view_copy", "squeeze", "unsqueeze")
@reads("prims::split_dim", "prims::collapse_view", "prims::squeeze", "prims::view_of")
def read_reshape(call: Call, x: Array, *arguments: Any) -> Any:
    if arguments and isinstance(arguments[0], str):
        return x if arguments[0] == x.dtype else NotImplemented
    if call.name == "unsqueeze":
        return x.expand(arguments[0])
    return x.reshape(call.shape)


@reads("prims::broadcast_in_dim")
def read_broadcast(call: Call, x: Array, shape: Any, kept: Any) -> Array:
    return x.expand(*(axis for axis in range(len(shape)) if axis not in kept))


@reads("permute", "prims::transpose")
def read_permute(call: Call, x: Array, dims: Any) -> Array:
    return x.transpose(dims)


@reads("transpose", "t")
def read_transpose(call: Call, x: Array, first: int = 0, second: int = -1) -> Array:
    return x.swap(first, second)


@reads("flip")
def read_flip(call: Call, x: Array, dims: Any) -> Array:
    return x.flip(dims)


@reads("roll")
def read_roll(call: Call, x: Array, shifts: Any, dims: Any = ()) -> Array:
    if not dims:
        return indexing.roll(x.reshape([-1]), shifts[0], 0).reshape(x.shape)
    for shift, axis in zip(shifts, dims):
        x = indexing.roll(x, shift, axis)
    return x


@reads("repeat")
def read_repeat(call: Call, x: Array, repeats: Any) -> Array:
    return arrays.tile(x.expand(*range(len(repeats) - x.rank)), repeats)


@reads("cat")
def read_concatenate(call: Call, parts: list[Array], dim: int = 0) -> Array:
    # An empty vector may stand among tensors of any rank.
    kept = [part for part in parts if part.shape != (0,)] or parts
    return arrays.concatenate(call.promoted(*kept), dim)


@reads("stack")
def read_stack(call: Call, parts: list[Array], dim: int = 0) -> Array:
    return arrays.stack(call.promoted(*parts), dim)


@reads("split", "split_with_sizes", "unsafe_split", "unsafe_split_with_sizes")
def read_split(call: Call, x: Array, sizes: Any, dim: int = 0) -> list[Array]:
    return arrays.split(x, [kind.shape[dim] for kind in call.types], dim)


@reads("unbind")
def read_unbind(call: Call, x: Array, dim: int = 0) -> list[Array]:
    return indexing.rows(x, dim)


@reads("constant_pad_nd")
def read_pad(call: Call, x: Array, amounts: Any, value: Any = 0) -> Array:
    return indexing.pad(x, _pairs(amounts, x.rank), value)


def _pairs(amounts: Any, rank: int) -> list[tuple[int, int]]:
    """PyTorch lists the last axis first."""
    pairs = [*zip(amounts[::2], amounts[1::2])][::-1]
    return [(0, 0)] * (rank - len(pairs)) + pairs


_EXTENSIONS = [f"{kind}_pad{rank}d" for kind in ("reflection", "replication") for rank in (1, 2, 3)]


def _mode(call: Call) -> str:
    return "reflect" if call.name.startswith("reflection") else "edge"


@reads(*_EXTENSIONS)
def read_extension(call: Call, x: Array, amounts: Any) -> Array:
    return indexing.extend(x, _pairs(amounts, x.rank), _mode(call))


@reads(*(f"{name}_backward" for name in _EXTENSIONS))
def read_extension_gradient(call: Call, grad: Array, x: Array, amounts: Any) -> Array:
    return indexing.extend_gradient(grad, _pairs(amounts, x.rank), _mode(call))


@reads("tril", "triu")
def read_triangle(call: Call, x: Array, diagonal: int = 0) -> Array:
    return indexing.band(x, *((None, diagonal) if "tril" in call.name else (diagonal, None)))


@reads("as_strided")
def read_strided(call: Call, x: Array, shape: Any, strides: Any, offset: Any = None) -> Any:
    """Follows the layout of this run's memory, which the same code always has."""
    source = call.args[0]
    if call.name.endswith("_"):
        return x if x.shape == call.shape and x.size == max(x.shape, default=1) else NotImplemented
    own = _addresses(source.shape, source.stride(), source.storage_offset())
    wanted = _addresses(shape, strides, source.storage_offset() if offset is None else offset)
    if np.array_equal(own.ravel(), wanted.ravel()):
        return x.reshape(call.shape)
    if not np.isin(wanted, own).all():
        return NotImplemented
    order = np.argsort(own.ravel())
    positions = order[np.searchsorted(own.ravel(), wanted, sorter=order)].astype("int32")
    return indexing.take(x.reshape([-1]), constant(positions).called("positions"), 0)


def _addresses(shape: Any, strides: Any, offset: Any) -> np.ndarray:
    if not all(type(number) is int for number in (*shape, *strides, offset)):
        raise TypeError("the layout has a free size")
    return np.asarray(offset + sum(grid * step for grid, step in zip(np.indices(shape), strides)))
