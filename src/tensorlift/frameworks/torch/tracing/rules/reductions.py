"""Sums, extremes, moments and norms."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

from tensorlift.frameworks.torch.tracing.rules.elementwise import read_formula, truth
from tensorlift.frameworks.torch.tracing.rules.table import Call, reads
from tensorlift.graphs.algebra import indexing, products
from tensorlift.graphs.algebra.arrays import Array, absolute, apply, arange, not_equal, sqrt, where
from tensorlift.pivot import ops

_REDUCTIONS = {
    "mean": ops.reduce_mean,
    "prod": ops.reduce_prod,
    "logsumexp": ops.logsumexp,
    "amax": ops.reduce_max,
    "amin": ops.reduce_min,
}
_RUNNING = {"cumsum": ops.cumsum, "cumprod": ops.cumprod, "_logcumsumexp": ops.cumlogsumexp}
_RUNNING["logcumsumexp"] = ops.cumlogsumexp


def _axes(dim: Any) -> Any:
    """An empty list stands for all axes."""
    return None if dim in ([], ()) else dim


@reads("sum")
def read_sum(
    call: Call, x: Array, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Any:
    if call.dtype == "bool":
        return truth(x).reduce(ops.reduce_any, _axes(dim), keepdim)
    return products.total(x.astype(call.dtype), _axes(dim), keepdim)


@reads(*_REDUCTIONS)
def read_reduction(
    call: Call, x: Array, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Array:
    x = x.astype("int32" if call.dtype == "bool" else call.dtype)
    return x.reduce(_REDUCTIONS[call.name], _axes(dim), keepdim)


@reads("any", "all", "_is_any_true", "_is_all_true")
def read_truth(call: Call, x: Array, dim: Any = None, keepdim: bool = False) -> Array:
    return truth(x).reduce(ops.reduce_any if "any" in call.name else ops.reduce_all, dim, keepdim)


@reads("argmax", "argmin")
def read_position(call: Call, x: Array, dim: int | None = None, keepdim: bool = False) -> Array:
    flat = dim is None or not x.rank
    op = ops.argmax if "max" in call.name else ops.argmin
    found = indexing.position_of(op, x.reshape([-1]) if flat else x, dim or 0, "int64")
    return found.reshape(call.shape)


@reads("max", "min")
def read_extreme(call: Call, x: Array, dim: Any = None, keepdim: bool = False) -> Any:
    if isinstance(dim, Array):
        return read_formula(dataclasses.replace(call, name=f"{call.name}imum"), x, dim)
    op = ops.reduce_max if call.name == "max" else ops.reduce_min
    values = (x.astype("int32") if x.dtype == "bool" else x).reduce(op, dim, keepdim)
    return values if dim is None else (values, read_position(call, x, dim))


@reads(*_RUNNING)
def read_running(call: Call, x: Array, dim: int, dtype: Any = None) -> Array:
    op, x = _RUNNING[call.name.removesuffix("_")], x.astype(call.dtype)
    return apply(op, x, axis=x.axis(dim), reverse=False) if x.rank else x


@reads("cummax", "cummin")
def read_running_extreme(call: Call, x: Array, dim: int) -> tuple[Array, Array]:
    """Of equal values, the last one's position is given."""
    axis = x.axis(dim)
    values = apply(ops.cummax if call.name == "cummax" else ops.cummin, x, axis=axis, reverse=False)
    positions = arange(x.shape[axis]).along(axis, x.rank)
    taken = where(apply(ops.equal, x, values) | not_equal(x, x), positions, 0)
    return values, apply(ops.cummax, taken, axis=axis, reverse=False)


@reads("var", "std", "var_mean", "std_mean")
def read_spread(
    call: Call, x: Array, dim: Any = None, correction: Any = None, keepdim: bool = False
) -> Any:
    if not x.rank:
        return NotImplemented
    op = ops.variance if call.name.startswith("var") else ops.standard_deviation
    spread = x.reduce(op, _axes(dim), keepdim, correction=1 if correction is None else correction)
    return (spread, x.mean(_axes(dim), keepdim)) if call.name.endswith("mean") else spread


@reads("linalg_vector_norm", "norm")
def read_norm(
    call: Call, x: Array, order: Any = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Array:
    x, axes = x.astype(call.dtype), _axes(dim)
    if order in (2, None):
        return sqrt((x**2).sum(axes, keepdim)).called("norm")
    if math.isinf(order):
        return absolute(x).reduce(ops.reduce_max if order > 0 else ops.reduce_min, axes, keepdim)
    if order == 0:
        return not_equal(x, 0).astype(x.dtype).sum(axes, keepdim)
    return (absolute(x) ** order).sum(axes, keepdim) ** (1 / order)


@reads("_cdist_forward")
def read_distances(call: Call, x: Array, y: Array, order: float, mode: Any = None) -> Array:
    return read_norm(call, x.expand(-2) - y.expand(-3), order, -1)


@reads("_cdist_backward")
def read_distances_gradient(
    call: Call, grad: Array, x: Array, y: Array, order: float, distances: Array
) -> Any:
    offsets = x.expand(-2) - y.expand(-3)
    if order == 1:
        return (grad.expand(-1) * apply(ops.sign, offsets)).sum(-2)
    scale = where(apply(ops.equal, distances, 0), 0, grad / distances)
    return (scale.expand(-1) * offsets).sum(-2) if order == 2 else NotImplemented
