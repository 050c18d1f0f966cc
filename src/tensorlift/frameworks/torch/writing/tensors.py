"""Ops as PyTorch's functions and tensor methods."""

from __future__ import annotations

import ast
import functools
from typing import Any

from tensorlift.frameworks.torch.writing.arrays import sizes
from tensorlift.frameworks.torch.writing.layers import is_same_padding, pool_options, resize_options
from tensorlift.frameworks.torch.writing.names import F, dtype_of, helpers, torch, writes
from tensorlift.pivot import ops
from tensorlift.pivot.code import (
    Code,
    conditional,
    from_node,
    same,
    to_node,
    unless,
    variable,
)
from tensorlift.pivot.evidence import compact, is_tensor, was
from tensorlift.printing.operators import OPERATOR_RULES

writes.table.update(OPERATOR_RULES)


def _call(function: Any, *operands: Code) -> Code:
    result: Code = function(*operands)
    return result


_SAME_NAME = "sign floor ceil square sqrt rsqrt exp expm1 log log1p sin cos tanh erf sigmoid where"
for _name in _SAME_NAME.split():
    writes(getattr(ops, _name))(functools.partial(_call, getattr(torch, _name)))
for _definition, _name in {
    ops.relu: "relu", ops.relu6: "relu6", ops.silu: "silu", ops.selu: "selu", ops.mish: "mish",
    ops.softplus: "softplus", ops.softsign: "softsign", ops.hard_sigmoid: "hardsigmoid",
    ops.hard_silu: "hardswish", ops.hard_tanh: "hardtanh", ops.log_sigmoid: "logsigmoid",
}.items():  # fmt: skip
    writes(_definition)(functools.partial(_call, getattr(F, _name)))

writes(ops.absolute)(lambda x: x.abs())
writes(ops.stop_gradient)(lambda x: x.detach())
writes(ops.clip)(lambda x, low, high: x.clamp(low, high))
writes(ops.gelu)(
    lambda x, approximate: F.gelu(
        x, approximate=unless(conditional(approximate, "tanh", "none"), "none")
    )
)
writes(ops.elu)(lambda x, alpha: F.elu(x, unless(alpha, 1)))
writes(ops.leaky_relu)(lambda x, slope: F.leaky_relu(x, unless(slope, 0.01)))
writes(ops.softmax)(
    lambda x, axis: NotImplemented if was(axis, tuple | list) else F.softmax(x, dim=axis)
)
writes(ops.log_softmax)(
    lambda x, axis: NotImplemented if was(axis, tuple | list) else F.log_softmax(x, dim=axis)
)
writes(ops.normalize)(lambda x, axis, epsilon: F.normalize(x, dim=axis, eps=unless(epsilon, 1e-12)))
writes(ops.activation)(
    lambda x, function, axis: helpers.make_activation(function, dim=unless(axis, -1))(x)
)


def _extreme(name: str, bound: str, x: Code, y: Code) -> Any:
    x, y = (x, y) if is_tensor(x) else (y, x)
    return getattr(torch, name)(x, y) if is_tensor(y) else x.clamp(**{bound: y})


writes(ops.maximum)(functools.partial(_extreme, "maximum", "min"))
writes(ops.minimum)(functools.partial(_extreme, "minimum", "max"))


@writes(ops.rescale)
def _rescale(x: Code, *, scale: Any, offset: Any) -> Any:
    return x * scale if same(offset, 0) else x * scale + offset


@writes(ops.cast)
def _cast(x: Code, *, dtype: Any) -> Any:
    if not is_tensor(x):
        return torch.tensor(x, dtype=dtype_of(dtype))
    return x.float() if same(dtype, "float32") else x.to(dtype_of(dtype))


def _reduction(name: str, x: Code, *, axis: Any, keepdims: Any, correction: Any = 1) -> Any:
    return getattr(x, name)(
        dim=unless(axis, None), correction=unless(correction, 1), keepdim=unless(keepdims, False)
    )


for _definition, _name in {
    ops.reduce_sum: "sum", ops.reduce_mean: "mean", ops.reduce_prod: "prod", ops.reduce_max: "amax",
    ops.reduce_min: "amin", ops.reduce_any: "any", ops.reduce_all: "all", ops.argmax: "argmax",
    ops.argmin: "argmin", ops.variance: "var", ops.standard_deviation: "std",
}.items():  # fmt: skip
    writes(_definition)(functools.partial(_reduction, _name))


writes(ops.shape_of)(lambda x: x.shape)
# Never `view`: it raises on what a permute has left out of order.
writes(ops.reshape)(lambda x, shape: x.reshape(*sizes(shape)))
writes(ops.transpose)(lambda x, perm: x.permute(*perm) if perm != (0, 2, 1) else x.transpose(1, 2))
writes(ops.swap_axes)(lambda x, first, second: x.transpose(first, second))
writes(ops.flatten)(lambda x, start, end: x.flatten(start, unless(end, -1)))
writes(ops.squeeze)(lambda x, axis: x.squeeze(unless(axis, None)))
writes(ops.broadcast_to)(lambda x, shape: x.expand(*sizes(shape)))
writes(ops.flip)(lambda x, axis: x.flip(*sizes(axis)))
writes(ops.tile)(lambda x, repeats: x.repeat(*sizes(repeats)))
writes(ops.concatenate)(lambda parts, axis: torch.cat(parts, dim=axis))
writes(ops.stack)(lambda parts, axis: torch.stack(parts, dim=axis))
writes(ops.split_equally)(lambda x, count, axis: x.chunk(count, dim=axis))
writes(ops.split_sizes)(lambda x, sizes, axis: x.split(sizes, dim=axis))
writes(ops.split_every)(lambda x, size, axis: x.split(size, dim=axis))
writes(ops.unflatten)(lambda x, axis, sizes: x.unflatten(axis, sizes))
writes(ops.add_optional)(lambda x, y: helpers.add_bias(x, y))
writes(ops.einsum)(lambda *operands, equation: torch.einsum(equation, *operands))
writes(ops.dropout)(lambda x, rate: F.dropout(x, rate, variable("self").training))


@writes(ops.index)
def _index(x: Code, entries: Code) -> Any:
    """PyTorch has no negative steps, so a reversal becomes a `flip`."""
    listed = from_node(to_node(entries))
    listed = listed if isinstance(listed, tuple) else (listed,)
    backwards = [at for at, entry in enumerate(listed) if same(entry, slice(None, None, -1))]
    if not backwards or not all(isinstance(entry, slice) for entry in listed[: backwards[-1]]):
        return x[entries]
    rest = tuple(slice(None) if at in backwards else entry for at, entry in enumerate(listed))
    flipped = x.flip(*backwards)
    return flipped if all(same(entry, slice(None)) for entry in rest) else flipped[rest]


@writes(ops.reshape_rows)
def _reshape_rows(x: Code, *, shape: Any) -> Any:
    if isinstance(to_node(x), ast.Name) and isinstance(shape, tuple | list):
        return x.reshape(x.shape[0], *shape)
    return x.flatten(1).unflatten(1, shape)


@writes(ops.expand_dims)
def _expand_dims(x: Code, *, axis: Any) -> Any:
    return functools.reduce(lambda result, one: result.unsqueeze(one), sizes(axis), x)


@writes(ops.recurrent_summary)
def _recurrent_summary(result: Code, *, cell: str, bidirectional: Any) -> Any:
    hidden = result[1][0] if cell == "lstm" else result[1]
    return hidden.transpose(0, 1).flatten(1) if bidirectional else hidden[-1]


def _pool(
    name: str, x: Code, *, rank: int, kernel: Any, stride: Any, padding: Any, ceil_mode: Any,
    count_padding: Any = True, channels_last: bool,
) -> Any:  # fmt: skip
    if is_same_padding(padding):
        return NotImplemented
    options = pool_options(kernel, stride, padding, ceil_mode, count_padding)
    return getattr(F, f"{name}_pool{rank}d")(x, compact(kernel), **options)


@writes(ops.resize)
def _resize(
    x: Code, *, rank: int, size: Any, scale: Any, method: str, align_corners: Any,
    channels_last: bool,
) -> Any:  # fmt: skip
    return F.interpolate(x, **resize_options(rank, size, scale, method, align_corners))


writes(ops.max_pool)(functools.partial(_pool, "max"))
writes(ops.average_pool)(functools.partial(_pool, "avg"))
for _definition, _name in ((ops.adaptive_average_pool, "avg"), (ops.adaptive_max_pool, "max")):
    writes(_definition)(
        functools.partial(
            lambda name, x, rank, size, channels_last: getattr(F, f"adaptive_{name}_pool{rank}d")(
                x, compact(size)
            ),
            _name,
        )
    )


@writes(ops.normalize_features)
def _normalize_features(x: Code, scale: Code, bias: Code, *, axis: Any, epsilon: Any) -> Any:
    first = min(axis) if isinstance(axis, tuple) else axis
    return F.layer_norm(x, x.shape[first:], scale, bias, eps=unless(epsilon, 1e-5))
