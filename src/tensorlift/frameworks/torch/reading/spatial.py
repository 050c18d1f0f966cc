"""PyTorch's less common layers and functions for images."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn
from torch.nn import functional

from tensorlift.frameworks.torch.reading.dialect import reads
from tensorlift.frameworks.torch.reading.registering import FIRST, in_each_rank, with_function
from tensorlift.lifting.rules import require, series
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, to_node, type_of
from tensorlift.pivot.evidence import entries, fixed, was
from tensorlift.pivot.info import TensorType, info


@with_function(functional.unfold)
@reads(nn.Unfold)
def _unfold(kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1) -> Any:
    cut = ops.patches.layer(
        kernel=kernel_size, stride=stride, padding=padding, dilation=dilation,
        channels_inside=False, **FIRST,
    )  # fmt: skip
    return series(cut, ops.flatten.layer(start=2, end=-1))


@with_function(torch.channel_shuffle)
@reads(nn.ChannelShuffle)
def _shuffle(groups: Any) -> Any:
    return ops.shuffle_channels.layer(groups=groups, rank=None, **FIRST)


@in_each_rank("LPPool", "lp_pool")
def _power_pool(rank: int, norm_type: Any, kernel_size: Any, stride: Any = None) -> Any:
    first, *others = entries(kernel_size, rank)
    for size in others:
        first = first * size
    mean = ops.average_pool.layer(
        rank=rank, kernel=kernel_size, stride=kernel_size if stride is None else stride, padding=0,
        ceil_mode=False, count_padding=True, **FIRST,
    )  # fmt: skip
    total = ops.rescale.layer(scale=first, offset=0)
    return series(ops.raised.layer(to=norm_type), mean, total, ops.raised.layer(to=1 / norm_type))


def per_channel(x: Code, result: Code, scale: Any, bias: Any) -> Code:
    """`result`, which has the axes of `x`, times a scale and plus a bias for each channel."""
    kind = type_of(x)
    require("a known number of axes", kind is not None, True)
    assert kind is not None

    def typed(value: Code, rank: int) -> Code:
        details = info(to_node(value))
        details.type, details.is_tensor = TensorType((None,) * rank, kind.dtype), True
        return value

    for definition, vector in ((ops.multiply, scale), (ops.add, bias)):
        if vector is not None and (was(vector, TensorType) or fixed(vector) is not None):
            column = ops.reshape(vector, shape=(-1, *[1] * (kind.rank - 2)))
            result = definition(typed(result, kind.rank), typed(column, kind.rank - 1))
    return result


@reads(functional.group_norm)
def _group_norm(
    input: Code, num_groups: Any, weight: Any = None, bias: Any = None, eps: Any = 1e-5
) -> Any:
    plain = ops.normalize_groups(input, rank=None, groups=num_groups, epsilon=eps, **FIRST)
    return per_channel(input, plain, weight, bias)


@reads(functional.instance_norm)
def _instance_norm(input: Code, *, weight: Any = None, bias: Any = None, eps: Any = 1e-5) -> Any:
    return _group_norm(input, ops.shape_of(input)[1], weight, bias, eps)
