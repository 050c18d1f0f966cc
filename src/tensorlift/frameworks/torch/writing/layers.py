"""Layers as `torch.nn` modules."""

from __future__ import annotations

import functools
import math
from typing import Any

from tensorlift.frameworks.torch.writing.names import helpers, nn, spatial_helpers, writes_layer
from tensorlift.pivot import ops
from tensorlift.pivot.code import OMIT, Code, conditional, is_static, same, to_node, unless
from tensorlift.pivot.definitions import attributes_of
from tensorlift.pivot.evidence import compact, entries, examples, known, was
from tensorlift.pivot.info import info
from tensorlift.pivot.nodes import NewLayer
from tensorlift.pivot.notes import note

for _definition, _name in {
    ops.relu: "ReLU", ops.relu6: "ReLU6", ops.silu: "SiLU", ops.selu: "SELU", ops.mish: "Mish",
    ops.sigmoid: "Sigmoid", ops.tanh: "Tanh", ops.softplus: "Softplus", ops.softsign: "Softsign",
    ops.hard_sigmoid: "Hardsigmoid", ops.hard_silu: "Hardswish", ops.hard_tanh: "Hardtanh",
    ops.log_sigmoid: "LogSigmoid", ops.identity: "Identity",
}.items():  # fmt: skip
    writes_layer(_definition)(functools.partial(lambda name: getattr(nn, name)(), _name))

writes_layer(ops.gelu)(
    lambda approximate: nn.GELU(
        approximate=unless(conditional(approximate, "tanh", "none"), "none")
    )
)
for _definition, _name in {
    ops.threshold: "Threshold", ops.celu: "CELU", ops.hard_shrink: "Hardshrink", ops.glu: "GLU",
    ops.soft_shrink: "Softshrink", ops.tanh_shrink: "Tanhshrink", ops.unflatten: "Unflatten",
}.items():  # fmt: skip
    writes_layer(_definition)(
        functools.partial(lambda name, **given: getattr(nn, name)(*given.values()), _name)
    )
writes_layer(ops.elu)(lambda alpha: nn.ELU(unless(alpha, 1)))
writes_layer(ops.leaky_relu)(lambda slope: nn.LeakyReLU(unless(slope, 0.01)))
writes_layer(ops.softmax)(
    lambda axis: NotImplemented if was(axis, tuple | list) else nn.Softmax(dim=axis)
)
writes_layer(ops.log_softmax)(
    lambda axis: NotImplemented if was(axis, tuple | list) else nn.LogSoftmax(dim=axis)
)
writes_layer(ops.activation)(
    lambda function, axis: helpers.make_activation(function, dim=unless(axis, -1))
)
writes_layer(ops.call_function)(lambda function: helpers.Lambda(function))
writes_layer(ops.model_input)(lambda shape, dtype: [])

writes_layer(ops.dropout)(lambda rate: nn.Dropout(rate))
writes_layer(ops.step_dropout)(
    lambda rate, moved: (nn.Dropout1d if moved else helpers.StepDropout)(rate)
)
writes_layer(ops.gaussian_noise)(lambda deviation: helpers.GaussianNoise(deviation))
writes_layer(ops.channel_dropout)(lambda rate, rank, channels_last: ranked("Dropout", rank)(rate))

writes_layer(ops.flatten)(
    lambda start, end: nn.Flatten(start_dim=unless(start, 1), end_dim=unless(end, -1))
)
writes_layer(ops.transpose)(lambda perm: helpers.Permute(*perm))
writes_layer(ops.reshape_rows)(lambda shape: helpers.Reshape(shape))
writes_layer(ops.recurrent_steps)(lambda: helpers.Steps())
writes_layer(ops.recurrent_summary)(lambda cell, bidirectional: helpers.FinalState())


def fuse(first: NewLayer, second: NewLayer) -> bool:
    """Takes the padding before a convolution into it, and the cropping after a transposed one."""
    one, other = attributes_of(first), attributes_of(second)
    if first.definition is ops.pad_spatial and second.definition in (ops.conv, ops.depthwise_conv):
        pairs = _pairs(one)
        even = all(
            same(before, after) and min(examples(before), default=-1) >= 0
            for before, after in pairs
        )
        if not even or not same(other["padding"], "valid"):
            return False
        first.definition, first.attributes = second.definition, second.attributes
        info(first).site, info(first).origin = info(second).site, info(second).origin
        first.set("padding", to_node(compact(tuple(before for before, _ in pairs))))
        return True
    if first.definition is not ops.conv_transpose or second.definition is not ops.pad_spatial:
        return False
    pairs, extra = _pairs(other), entries(one["output_padding"], one["rank"])
    stride = entries(one["stride"], one["rank"])
    if not same(one["padding"], "valid") or not is_static([pairs, extra, stride]):
        return False
    extra = tuple(more + after - before for more, (before, after) in zip(extra, pairs))
    if any(before > 0 for before, _ in pairs) or not all(0 <= a < b for a, b in zip(extra, stride)):
        return False
    first.set("padding", to_node(compact(tuple(-before for before, _ in pairs))))
    first.set("output_padding", to_node(compact(extra)))
    return True


def _pairs(padding: dict[str, Any]) -> tuple[Any, ...]:
    return tuple(entries(amount, 2) for amount in entries(padding["amounts"], padding["rank"]))


def ranked(name: str, rank: int) -> Any:
    return getattr(nn, f"{name}{rank}d")


def _sized(name: str, size: Any) -> Any:
    """A layer's class with the size of its input, or else its lazy twin."""
    if size is None:
        return getattr(nn, f"Lazy{name}")
    return functools.partial(getattr(nn, name), size)


@writes_layer(ops.dense)
def _dense(*, in_features: Any, out_features: Any, bias: Any) -> Any:
    return _sized("Linear", in_features)(out_features, bias=unless(bias, True))


def window(kernel: Any, dilation: Any, rank: int) -> Any:
    """How many cells a dilated kernel spans."""
    if same(compact(dilation), 1):
        return compact(kernel)
    return compact(
        tuple(d * (k - 1) + 1 for k, d in zip(entries(kernel, rank), entries(dilation, rank)))
    )


def _history(kernel: Any, dilation: Any) -> Any:
    """How many earlier steps a causal convolution sees."""
    (size,), (gap,) = entries(kernel, 1), entries(dilation, 1)
    return gap if same(size, 2) else size - 1 if same(gap, 1) else gap * (size - 1)


@writes_layer(ops.conv)
def _conv(
    *, rank: int, in_channels: Any, out_channels: Any, kernel: Any, stride: Any, padding: Any,
    dilation: Any, groups: Any, bias: Any, channels_last: bool,
) -> Any:  # fmt: skip
    kernel, stride, dilation, before = compact(kernel), compact(stride), compact(dilation), []
    if isinstance(known(padding), Code) and was(padding, str) and same(known(stride), 1):
        pass  # Without a stride, PyTorch knows the modes by the same names.
    elif not was(padding, str):
        padding = compact(padding)
    elif padding == "causal":
        before, padding = [nn.ZeroPad1d((_history(kernel, dilation), 0))], 0
    elif padding == "same" and same(kernel, 1):
        padding = 0
    elif padding == "same" and not same(known(stride), 1):
        # PyTorch refuses "same" with a stride, where the padding depends on the input's size.
        before, padding = [helpers.SamePadding(window(kernel, dilation, rank), stride)], 0
    made = _sized(f"Conv{rank}d", in_channels)(
        out_channels,
        kernel,
        stride=unless(stride, 1),
        padding=OMIT if same(padding, "valid") else unless(padding, 0),
        dilation=unless(dilation, 1),
        groups=unless(groups, 1),
        bias=unless(bias, True),
    )
    return [*before, made]


@writes_layer(ops.depthwise_conv)
def _depthwise(*, in_channels: Any, multiplier: Any, padding: Any, **others: Any) -> Any:
    wide = in_channels if same(multiplier, 1) else in_channels * multiplier
    return _conv(
        in_channels=in_channels, out_channels=wide, groups=in_channels, padding=padding, **others
    )


@writes_layer(ops.conv_transpose)
def _conv_transpose(
    *, rank: int, in_channels: Any, out_channels: Any, kernel: Any, stride: Any, padding: Any,
    output_padding: Any, bias: Any, channels_last: bool,
) -> Any:  # fmt: skip
    after = []
    if is_same_padding(padding):
        excess = [k - s for k, s in zip(entries(kernel, rank), entries(stride, rank))]
        padding = compact(tuple(cells // 2 for cells in excess))
        odd = tuple((0, -(cells % 2)) for cells in excess)
        # "same" drops an odd cell at the end, where `output_padding` would drop it at the start.
        after = (
            []
            if is_static(odd) and not any(end for _, end in odd)
            else [_pad(rank=rank, amounts=odd, channels_last=False)]
        )
    made = _sized(f"ConvTranspose{rank}d", in_channels)(
        out_channels,
        compact(kernel),
        stride=unless(compact(stride), 1),
        padding=OMIT if same(padding, "valid") else unless(padding, 0),
        output_padding=unless(output_padding, 0),
        bias=unless(bias, True),
    )
    return [made, *after]


@writes_layer(ops.grouped_conv_transpose)
def _grouped_conv_transpose(
    *, rank: int, in_channels: Any, out_channels: Any, kernel: Any, bias: Any, channels_last: bool,
    **settings: Any,
) -> Any:  # fmt: skip
    usual = {"stride": 1, "padding": 0, "output_padding": 0, "groups": 1, "dilation": 1}
    options = {name: unless(compact(settings[name]), value) for name, value in usual.items()}
    make = _sized(f"ConvTranspose{rank}d", in_channels)
    return make(out_channels, compact(kernel), **options, bias=unless(bias, True))


@writes_layer(ops.bilinear)
def _bilinear(*, first: Any, second: Any, out_features: Any, bias: Any) -> Any:
    return nn.Bilinear(first, second, out_features, bias=unless(bias, True))


@writes_layer(ops.channel_prelu)
def _channel_prelu(*, rank: Any, in_channels: Any, start: Any, channels_last: bool) -> Any:
    return nn.PReLU(unless(in_channels, 1), init=unless(start, 0.25))


@writes_layer(ops.batch_norm)
def _batch_norm(
    *, rank: int, in_channels: Any, epsilon: Any, momentum: Any, affine: Any, channels_last: bool
) -> Any:
    note("declared", "running-variance", "PyTorch's running variance divides by n - 1, not by n")
    make = _sized(f"BatchNorm{max(rank, 1)}d", in_channels)
    return _affine(make, affine, eps=unless(epsilon, 1e-5), momentum=unless(momentum, 0.1))


def _affine(make: Any, affine: Any, **options: Any) -> Any:
    if not isinstance(affine, str):
        return make(**options, affine=unless(affine, True))
    return spatial_helpers.without(make(**options), "bias" if affine == "scale" else "weight")


@writes_layer(ops.group_norm)
def _group_norm(
    *, rank: Any, in_channels: Any, groups: Any, epsilon: Any, affine: Any, channels_last: bool
) -> Any:
    count = in_channels if groups is None else groups
    make = functools.partial(nn.GroupNorm, count, in_channels)
    return _affine(make, affine, eps=unless(epsilon, 1e-5))


@writes_layer(ops.layer_norm)
def _layer_norm(*, axes: int, shape: Any, epsilon: Any, scale: Any, bias: Any) -> Any:
    if not scale and bias:
        return spatial_helpers.without(nn.LayerNorm(shape, eps=unless(epsilon, 1e-5)), "weight")
    options = {"bias": unless(bias, True)} if scale else {"elementwise_affine": False}
    return nn.LayerNorm(shape, eps=unless(epsilon, 1e-5), **options)


@writes_layer(ops.rms_norm)
def _rms_norm(*, shape: Any, epsilon: Any) -> Any:
    return nn.RMSNorm(shape, eps=epsilon)


@writes_layer(ops.position_prelu)
def _prelu(*, shape: Any, shared: Any, start: Any, moved: bool) -> Any:
    return helpers.PositionPReLU(shape, unless(start, 0), channels_first=unless(moved, False))


@writes_layer(ops.alpha_dropout)
def _alpha_dropout(*, rate: Any) -> Any:
    return nn.AlphaDropout(rate)


@writes_layer(ops.gaussian_dropout)
def _gaussian_dropout(*, rate: Any) -> Any:
    return helpers.GaussianDropout(rate)


@writes_layer(ops.bounded)
def _bounded(*, low: Any, high: Any) -> Any:
    return nn.Hardtanh(low, high)


@writes_layer(ops.embedding)
def _embedding(*, count: Any, width: Any, padding_index: Any, masks: Any) -> Any:
    return nn.Embedding(count, width, padding_idx=unless(padding_index, None))


@writes_layer(ops.recurrent)
def _recurrent(
    *, cell: str, in_features: Any, units: Any, bias: Any, layers: Any, dropout: Any,
    bidirectional: Any, batch_first: Any, packed: Any,
) -> Any:  # fmt: skip
    if cell != "gru":
        note(
            "declared",
            "recurrent-bias",
            "PyTorch trains two biases for one, so their sum moves twice as fast",
        )
    return getattr(nn, cell.upper() if cell in ("lstm", "gru") else "RNN")(
        in_features,
        units,
        num_layers=unless(layers, 1),
        nonlinearity="relu" if cell == "relu" else OMIT,
        bias=unless(bias, True),
        batch_first=unless(batch_first, False),
        dropout=unless(dropout, 0),
        bidirectional=unless(bidirectional, False),
    )


def pool_options(
    kernel: Any, stride: Any, padding: Any, ceil_mode: Any, count_padding: Any
) -> dict[str, Any]:
    """The keywords that pooling layers and functions share, for any padding but `"same"`."""
    padded = not was(padding, str) and not same(compact(padding), 0)
    return {
        "stride": unless(compact(stride), compact(kernel)),
        "padding": compact(padding) if padded else OMIT,
        "ceil_mode": unless(ceil_mode, False),
        "count_include_pad": unless(count_padding, True) if padded else OMIT,
    }


def is_same_padding(padding: Any) -> bool:
    return bool(was(padding, str) and padding == "same")


def _pool(
    name: str, *, rank: int, kernel: Any, stride: Any, padding: Any, ceil_mode: Any,
    count_padding: Any = True, channels_last: bool,
) -> Any:  # fmt: skip
    kind, kernel, stride = ranked(name, rank), compact(kernel), compact(stride)
    sizes = entries(kernel, rank)
    if is_same_padding(padding) and same(stride, 1) and is_static(sizes) and math.prod(sizes) % 2:
        padding = tuple(size // 2 for size in sizes)
    if not is_same_padding(padding):
        return kind(kernel, **pool_options(kernel, stride, padding, ceil_mode, count_padding))
    pool = kind(kernel, stride=unless(stride, kernel))
    if name == "MaxPool":
        return [helpers.SamePadding(kernel, stride, -math.inf), pool]
    if count_padding:
        return [helpers.SamePadding(kernel, stride), pool]
    return helpers.SameAveragePool(pool)


writes_layer(ops.max_pool)(functools.partial(_pool, "MaxPool"))
writes_layer(ops.average_pool)(functools.partial(_pool, "AvgPool"))
for _definition, _name in (
    (ops.adaptive_average_pool, "AdaptiveAvgPool"),
    (ops.adaptive_max_pool, "AdaptiveMaxPool"),
):
    writes_layer(_definition)(
        functools.partial(
            lambda name, rank, size, channels_last: ranked(name, rank)(compact(size)), _name
        )
    )


def resize_options(
    rank: int, size: Any, scale: Any, method: str, align_corners: Any
) -> dict[str, Any]:
    """The keywords that `nn.Upsample` and `F.interpolate` share."""
    modes = {"floor": "nearest", "nearest": "nearest-exact", "cubic": "bicubic"}
    mode = modes.get(method) or ("linear", "bilinear", "trilinear")[rank - 1]
    return {
        "size": unless(size, None),
        "scale_factor": unless(compact(scale), None),
        "mode": unless(mode, "nearest"),
        "align_corners": unless(align_corners, False),
    }


@writes_layer(ops.resize)
def _resize(
    *, rank: int, size: Any, scale: Any, method: str, align_corners: Any, channels_last: bool
) -> Any:
    return nn.Upsample(**resize_options(rank, size, scale, method, align_corners))


@writes_layer(ops.pad_spatial)
def _pad(*, rank: int, amounts: Any, channels_last: bool) -> Any:
    flat = tuple(side for amount in reversed(entries(amounts, rank)) for side in entries(amount, 2))
    return ranked("ZeroPad", rank)(compact(flat))
