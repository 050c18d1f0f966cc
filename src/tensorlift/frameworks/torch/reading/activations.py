"""The activations of `torch.nn`, and their functions."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.torch.reading.dialect import reads
from tensorlift.frameworks.torch.reading.registering import FIRST, with_function
from tensorlift.lifting.rules import mode, require, series
from tensorlift.pivot import ops
from tensorlift.pivot.code import same

for _layer, _functions, _definition in (
    (nn.ReLU, (functional.relu, torch.relu, "relu", "relu_"), ops.relu),
    (nn.ReLU6, (functional.relu6,), ops.relu6),
    (nn.SiLU, (functional.silu,), ops.silu),
    (nn.SELU, (functional.selu, torch.selu), ops.selu),
    (nn.Mish, (functional.mish,), ops.mish),
    (nn.Hardswish, (functional.hardswish,), ops.hard_silu),
    (nn.Hardsigmoid, (functional.hardsigmoid,), ops.hard_sigmoid),
    (nn.Sigmoid, (functional.sigmoid, torch.sigmoid, "sigmoid", "sigmoid_"), ops.sigmoid),
    (nn.Tanh, (functional.tanh, torch.tanh, "tanh", "tanh_"), ops.tanh),
    (nn.Softsign, (functional.softsign,), ops.softsign),
    (nn.LogSigmoid, (functional.logsigmoid,), ops.log_sigmoid),
):

    def _plain(definition: Any, inplace: Any = False) -> Any:
        return definition.layer()

    with_function(*_functions)(reads(_layer)(functools.partial(_plain, _definition)))


@reads(nn.Identity)
def _identity(*_args: Any, **_keywords: Any) -> Any:
    return ops.identity.layer()


@with_function(functional.gelu)
@reads(nn.GELU)
def _gelu(approximate: Any = "none") -> Any:
    return ops.gelu.layer(
        approximate=mode("approximate", approximate, {"none": False, "tanh": True})
    )


@with_function(functional.leaky_relu)
@reads(nn.LeakyReLU)
def _leaky_relu(negative_slope: Any = 0.01, inplace: Any = False) -> Any:
    return ops.leaky_relu.layer(slope=negative_slope)


@with_function(functional.elu)
@reads(nn.ELU)
def _elu(alpha: Any = 1.0, inplace: Any = False) -> Any:
    return ops.elu.layer(alpha=alpha)


for _layer, _name in ((nn.Softmax, "softmax"), (nn.LogSoftmax, "log_softmax")):

    def _along(definition: Any, dim: Any = None) -> Any:
        if dim is None:
            raise UnsupportedError("without `dim`, the axis depends on the rank", help="pass `dim`")
        return definition.layer(axis=dim)

    _rule = reads(_layer)(functools.partial(_along, getattr(ops, _name)))
    with_function(getattr(functional, _name), getattr(torch, _name), _name)(_rule)


@reads(nn.PReLU)
def _prelu(num_parameters: Any = 1, init: Any = 0.25) -> Any:
    return ops.channel_prelu.layer(rank=None, in_channels=num_parameters, start=init, **FIRST)


@with_function(functional.softplus)
@reads(nn.Softplus)
def _softplus(beta: Any = 1, threshold: Any = 20) -> Any:
    require("threshold", threshold, 20)  # From there on, float32 cannot tell the two apart.
    return ops.softplus.layer() if same(beta, 1) else ops.steep_softplus.layer(beta=beta)


@with_function(functional.hardtanh)
@reads(nn.Hardtanh)
def _hardtanh(min_val: Any = -1, max_val: Any = 1, inplace: Any = False) -> Any:
    for bounds, definition in (((-1, 1), ops.hard_tanh), ((0, 6), ops.relu6)):
        if same((min_val, max_val), bounds):
            return definition.layer()
    return ops.bounded.layer(low=min_val, high=max_val)


@with_function(functional.celu, torch.celu)
@reads(nn.CELU)
def _celu(alpha: Any = 1.0, inplace: Any = False) -> Any:
    return ops.celu.layer(alpha=alpha)


@with_function(functional.threshold)
@reads(nn.Threshold)
def _threshold(threshold: Any, value: Any, inplace: Any = False) -> Any:
    return ops.threshold.layer(level=threshold, value=value)


def _shrink(definition: Any, lambd: Any = 0.5) -> Any:
    return definition.layer(level=lambd)


for _layer, _function, _definition in (
    (nn.Hardshrink, functional.hardshrink, ops.hard_shrink),
    (nn.Softshrink, functional.softshrink, ops.soft_shrink),
):
    with_function(_function)(reads(_layer)(functools.partial(_shrink, _definition)))


@with_function(functional.tanhshrink)
@reads(nn.Tanhshrink)
def _tanh_shrink() -> Any:
    return ops.tanh_shrink.layer()


@with_function(functional.glu)
@reads(nn.GLU)
def _glu(dim: Any = -1) -> Any:
    return ops.glu.layer(axis=dim)


@reads(nn.Softmax2d)
def _channel_softmax() -> Any:
    return ops.softmax.layer(axis=-3)


@reads(nn.AlphaDropout)
def _alpha_dropout(p: Any = 0.5, inplace: Any = False) -> Any:
    return ops.alpha_dropout.layer(rate=p)


@with_function(functional.local_response_norm)
@reads(nn.LocalResponseNorm)
def _response_norm(size: Any, alpha: Any = 1e-4, beta: Any = 0.75, k: Any = 1.0) -> Any:
    return ops.response_norm.layer(
        rank=None, count=size, alpha=alpha, beta=beta, offset=k, channels_last=False
    )


@with_function(functional.softmin)
@reads(nn.Softmin)
def _softmin(dim: Any) -> Any:
    return series(ops.negative.layer(), ops.softmax.layer(axis=dim))
