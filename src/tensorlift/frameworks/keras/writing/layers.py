"""Layers as `keras.layers`."""

from __future__ import annotations

import ast
import functools
from typing import Any

from tensorlift.frameworks.keras.writing.arrays import crops
from tensorlift.frameworks.keras.writing.names import (
    helpers,
    layers,
    sequence_helpers,
    writes_layer,
)
from tensorlift.lifting.rules import complement
from tensorlift.pivot import ops
from tensorlift.pivot.code import OMIT, is_static, member, same, to_node, unless, variable
from tensorlift.pivot.definitions import attributes_of
from tensorlift.pivot.evidence import compact, entries, examples, fixed, known, was
from tensorlift.pivot.nodes import NewLayer
from tensorlift.pivot.notes import note
from tensorlift.pivot.statements import parameters

_PLAIN = (
    "relu relu6 sigmoid tanh selu silu mish softplus softsign hard_sigmoid hard_silu hard_tanh "
    "log_sigmoid tanh_shrink"
)
_NAMED: dict[Any, dict[str, Any]] = {
    **{getattr(ops, name): {} for name in _PLAIN.split()},
    ops.gelu: {"approximate": False},
    ops.elu: {"alpha": 1},
    ops.leaky_relu: {"slope": 0.2},
    ops.softmax: {"axis": -1},
    ops.log_softmax: {"axis": -1},
}
"""The activations that Keras knows by the op's name, with the attributes that the name implies."""
_TAKES_ACTIVATION = (ops.dense, ops.conv, ops.depthwise_conv, ops.conv_transpose)
_RESULTS = {ops.recurrent_steps: "steps", ops.recurrent_summary: "summary"}


def _activation_name(definition: Any, attributes: dict[str, Any]) -> str | None:
    implied = _NAMED.get(definition)
    fits = implied is not None and all(
        same(attributes[name], value) for name, value in implied.items()
    )
    return definition.name if fits else None


def fuse(first: NewLayer, second: NewLayer) -> bool:
    """Takes the second layer into the first, where a Keras layer does both."""
    fused = {entry.arg for entry in first.attributes} & {"activation", "returns", "flatten"}
    if fused:
        return False
    if first.definition in _TAKES_ACTIVATION:
        extra = "activation", _activation_name(second.definition, attributes_of(second))
    elif first.definition is ops.recurrent:
        extra = "returns", _RESULTS.get(second.definition)
    else:
        pooled = first.definition in (ops.adaptive_average_pool, ops.adaptive_max_pool)
        whole = pooled and same(compact(attributes_of(first)["size"]), 1)
        flattens = second.definition is ops.flatten and same(
            [*attributes_of(second).values()], [1, -1]
        )
        extra = "flatten", "yes" if whole and flattens else None
    if extra[1] is not None:
        first.attributes.append(ast.keyword(extra[0], to_node(extra[1])))
    return extra[1] is not None


def _by_name(definition: Any, **attributes: Any) -> Any:
    name = _activation_name(definition, attributes)
    return NotImplemented if name is None else layers.Activation(name)


for _definition in _NAMED:
    writes_layer(_definition)(functools.partial(_by_name, _definition))
writes_layer(ops.relu)(lambda: layers.ReLU())
writes_layer(ops.elu)(lambda alpha: layers.ELU(unless(alpha, 1)))
writes_layer(ops.leaky_relu)(lambda slope: layers.LeakyReLU(unless(slope, 0.3)))
writes_layer(ops.softmax)(lambda axis: layers.Softmax(axis=unless(axis, -1)))
writes_layer(ops.identity)(lambda: layers.Identity())
writes_layer(ops.call_function)(lambda function: layers.Lambda(function))
writes_layer(ops.dropout)(lambda rate: layers.Dropout(rate))
writes_layer(ops.channel_dropout)(
    lambda rate, rank, channels_last: (ranked("SpatialDropout", rank) if rank else layers.Dropout)(
        rate
    )
)
writes_layer(ops.step_dropout)(
    lambda rate, moved: layers.SpatialDropout1D(rate) if not moved else NotImplemented
)
writes_layer(ops.gaussian_noise)(lambda deviation: layers.GaussianNoise(deviation))
writes_layer(ops.gaussian_dropout)(lambda rate: layers.GaussianDropout(rate))
writes_layer(ops.repeat_rows)(lambda count: layers.RepeatVector(count))
writes_layer(ops.model_input)(lambda shape, dtype: [])
writes_layer(ops.activation)(
    lambda function, axis: layers.Activation(function) if same(axis, -1) else NotImplemented
)
writes_layer(ops.reshape_rows)(lambda shape: layers.Reshape(shape))
writes_layer(ops.transpose)(
    lambda perm: layers.Permute(perm[1:]) if perm[0] == 0 else NotImplemented
)
writes_layer(ops.flatten)(
    lambda start, end: layers.Flatten() if same((start, end), (1, -1)) else NotImplemented
)


def ranked(name: str, rank: int, suffix: str = "") -> Any:
    return getattr(layers, f"{name}{rank}D{suffix}")


def _is_mode(padding: Any) -> bool:
    return isinstance(padding, str) or was(padding, str)


@writes_layer(ops.dense)
def _dense(*, in_features: Any, out_features: Any, bias: Any, activation: Any = OMIT) -> Any:
    return layers.Dense(out_features, activation=activation, use_bias=unless(bias, True))


def _keeps_size(kernel: Any, stride: Any, padding: Any, dilation: Any, rank: int) -> bool:
    """Whether equal padding on both sides is what Keras calls "same", for every input."""
    values = [entries(known(value), rank) for value in (kernel, stride, padding, dilation)]
    return is_static(values) and all(s == 1 and 2 * p == d * (k - 1) for k, s, p, d in zip(*values))


def _exceeds_one(value: Any, rank: int) -> bool:
    seen = (example for entry in examples(value) for example in entries(entry, rank))
    return any(number > 1 for entry in seen for number in examples(entry))


@writes_layer(ops.conv)
def _conv(
    *, rank: int, in_channels: Any, out_channels: Any, kernel: Any, stride: Any, padding: Any,
    dilation: Any, groups: Any, bias: Any, channels_last: bool, activation: Any = OMIT,
) -> Any:  # fmt: skip
    before, after = [], []
    if _exceeds_one(stride, rank) and _exceeds_one(dilation, rank):
        # Keras's layer takes only one of the two, so the stride picks from all positions.
        steps = [slice(None, None, step) for step in entries(stride, rank)]
        picked = ast.Lambda(parameters(["x"]), to_node(variable("x")[(slice(None), *steps)]))
        after, stride = [layers.Lambda(picked)], 1
    if not _is_mode(padding):
        if same(compact(padding), 0):
            padding = "valid"
        elif _keeps_size(kernel, stride, padding, dilation, rank):
            padding = "same"
        else:
            before, padding = [_pad(rank=rank, amounts=padding, channels_last=True)], "valid"
    options = {
        "strides": unless(compact(stride), 1),
        "padding": unless(padding, "valid"),
        "dilation_rate": unless(compact(dilation), 1),
        "activation": activation,
        "use_bias": unless(bias, True),
    }
    if (
        rank < 3
        and same(groups, in_channels)
        and same(groups, out_channels)
        and not same(groups, 1)
    ):
        return [*before, ranked("DepthwiseConv", rank)(compact(kernel), **options), *after]
    return [
        *before,
        ranked("Conv", rank)(out_channels, compact(kernel), groups=unless(groups, 1), **options),
        *after,
    ]


@writes_layer(ops.depthwise_conv)
def _depthwise(*, in_channels: Any, multiplier: Any, **others: Any) -> Any:
    wide = in_channels if same(multiplier, 1) else in_channels * multiplier
    return _conv(in_channels=in_channels, out_channels=wide, groups=in_channels, **others)


@writes_layer(ops.conv_transpose)
def _conv_transpose(
    *, rank: int, in_channels: Any, out_channels: Any, kernel: Any, stride: Any, padding: Any,
    output_padding: Any, bias: Any, channels_last: bool, activation: Any = OMIT,
) -> Any:  # fmt: skip
    columns = [entries(known(value), rank) for value in (kernel, stride, padding, output_padding)]
    options: dict[str, Any] = {"output_padding": compact(output_padding)}
    margins: Any = padding
    if _is_mode(padding):
        if not same(compact(output_padding), 0) or any(k < s for k, s in zip(*fixed(columns[:2]))):
            return NotImplemented
        options, margins = {"padding": unless(padding, "valid")}, 0
    elif is_static(columns) and all(k >= s and extra <= p for k, s, p, extra in zip(*columns)):
        options, margins = {}, tuple((p, p - extra) for _, _, p, extra in zip(*columns))
        if all(k - s == 2 * p and not extra for k, s, p, extra in zip(*columns)):
            options, margins = {"padding": "same"}, 0
    made = ranked("Conv", rank, "Transpose")(
        out_channels, compact(kernel), strides=unless(compact(stride), 1), **options,
        activation=activation, use_bias=unless(bias, True),
    )  # fmt: skip
    margins = _amounts(margins, rank)
    return [made] if same(margins, 0) else [made, ranked("Cropping", rank)(margins)]


def _amounts(amounts: Any, rank: int) -> Any:
    """A padding or a cropping in its shortest form."""
    short = tuple(compact(amount) for amount in entries(amounts, rank))
    if rank == 1 or not any(isinstance(amount, tuple) for amount in short):
        return compact(short)
    return tuple(entries(amount, 2) for amount in short)


@writes_layer(ops.pad_spatial)
def _pad(*, rank: int, amounts: Any, channels_last: bool) -> Any:
    if crops(entries(amount, 2) for amount in entries(amounts, rank)):
        return NotImplemented
    return ranked("ZeroPadding", rank)(_amounts(amounts, rank))


def _affine(affine: Any) -> dict[str, Any]:
    center, scale = (
        (affine == "bias", affine == "scale") if isinstance(affine, str) else [affine] * 2
    )
    return {"center": unless(center, True), "scale": unless(scale, True)}


@writes_layer(ops.batch_norm)
def _batch_norm(
    *, rank: Any, in_channels: Any, epsilon: Any, momentum: Any, affine: Any, channels_last: bool
) -> Any:
    note("declared", "running-variance", "Keras's running variance divides by n, not by n - 1")
    return layers.BatchNormalization(
        momentum=unless(complement(momentum), 0.99),
        epsilon=unless(epsilon, 1e-3),
        **_affine(affine),
    )


@writes_layer(ops.group_norm)
def _group_norm(
    *, rank: Any, in_channels: Any, groups: Any, epsilon: Any, affine: Any, channels_last: bool
) -> Any:
    return layers.GroupNormalization(
        -1 if groups is None else groups, epsilon=unless(epsilon, 1e-3), **_affine(affine)
    )


@writes_layer(ops.layer_norm)
def _layer_norm(*, axes: int, shape: Any, epsilon: Any, scale: Any, bias: Any) -> Any:
    return layers.LayerNormalization(
        axis=OMIT if axes == 1 else tuple(range(-axes, 0)),
        epsilon=unless(epsilon, 1e-3),
        center=unless(bias, True),
        scale=unless(scale, True),
    )


@writes_layer(ops.channel_prelu)
def _prelu(*, rank: Any, in_channels: Any, start: Any, channels_last: bool) -> Any:
    return helpers.ChannelPReLU(unless(in_channels, 1), start=unless(start, 0.25))


@writes_layer(ops.embedding)
def _embedding(*, count: Any, width: Any, padding_index: Any, masks: Any) -> Any:
    if known(padding_index) is not None:
        note("declared", "padding-gradient", "the padding row is trained like any other")
    return layers.Embedding(count, width)


@writes_layer(ops.rms_norm)
def _rms_norm(*, shape: Any, epsilon: Any) -> Any:
    return layers.RMSNormalization(epsilon=unless(epsilon, 1e-6))


@writes_layer(ops.alpha_dropout)
def _alpha_dropout(*, rate: Any) -> Any:
    return layers.AlphaDropout(rate)


def _cell_options(cell: str, bias: Any) -> tuple[str, dict[str, Any]]:
    if cell != "gru":
        message = "Keras trains one bias for two, so their sum moves half as fast"
        note("declared", "recurrent-bias", message)
    kind = cell.upper() if cell in ("lstm", "gru") else "SimpleRNN"
    return kind, {"activation": "relu" if cell == "relu" else OMIT, "use_bias": unless(bias, True)}


@writes_layer(ops.recurrent_cell)
def _cell(*, cell: str, in_features: Any, units: Any, bias: Any) -> Any:
    kind, options = _cell_options(cell, bias)
    return sequence_helpers.Step(getattr(layers, f"{kind}Cell")(units, **options))


def _cell_settings(
    *, cell: str, bias: Any, activation: str, reset_after: bool, dropout: Any, state_dropout: Any,
    **_others: Any,
) -> tuple[str, dict[str, Any]]:  # fmt: skip
    return cell.upper() if cell in ("lstm", "gru") else "SimpleRNN", {
        "activation": unless("relu" if cell == "relu" else activation, "tanh"),
        "use_bias": unless(bias, True),
        "reset_after": unless(reset_after, True) if cell == "gru" else OMIT,
        "dropout": unless(dropout, 0),
        "recurrent_dropout": unless(state_dropout, 0),
    }


@writes_layer(ops.cell_step)
def _step(*, units: Any, **settings: Any) -> Any:
    kind, options = _cell_settings(**settings)
    return getattr(layers, f"{kind}Cell")(units, **options)


@writes_layer(ops.cell_scan)
def _scan(
    *, units: Any, sequences: Any, state: Any, backwards: Any, merge: Any, **settings: Any
) -> Any:
    kind, options = _cell_settings(**settings)
    made = getattr(layers, kind)(
        units, **options, return_sequences=unless(sequences, False),
        return_state=unless(state, False), go_backwards=unless(backwards, False),
    )  # fmt: skip
    if merge is None:
        return made
    return layers.Bidirectional(
        made, merge_mode=None if merge == "pair" else unless(merge, "concat")
    )


@writes_layer(ops.recurrent)
def _recurrent(
    *, cell: str, in_features: Any, units: Any, bias: Any, dropout: Any, bidirectional: Any,
    batch_first: Any, packed: bool, returns: str | None = None, **stack: Any,
) -> Any:  # fmt: skip
    kind, options = _cell_options(cell, bias)
    single = same(known(stack["layers"]), 1) and same(known(batch_first), True)
    if returns and single and not packed:
        made = getattr(layers, kind)(
            units, **options, return_sequences=unless(returns == "steps", False)
        )
        return layers.Bidirectional(made) if bidirectional else made
    return sequence_helpers.StackedRNN(
        member("functools", "partial")(getattr(layers, kind), units, **options),
        depth=unless(stack["layers"], 1),
        dropout=unless(dropout, 0),
        bidirectional=unless(bidirectional, False),
        batch_first=unless(batch_first, True),
        returns=unless(returns, None),
        packed=unless(packed, False),
    )


def _pool(
    name: str,
    *,
    rank: int,
    kernel: Any,
    stride: Any,
    padding: Any,
    ceil_mode: Any,
    count_padding: Any = False,
    channels_last: bool,
) -> Any:
    if same(compact(padding), 0):
        padding = "valid"
    elif not _is_mode(padding) and _keeps_size(kernel, stride, padding, 1, rank):
        padding = "same"
    counts = not same(padding, "valid") and not same(count_padding, False)
    if not same(known(ceil_mode), False) or not _is_mode(padding) or counts:
        return NotImplemented
    kernel, stride = compact(kernel), compact(stride)
    return ranked(name, rank)(
        kernel, strides=unless(stride, kernel), padding=unless(padding, "valid")
    )


def _adaptive(name: str, *, rank: int, size: Any, channels_last: bool, flatten: Any = None) -> Any:
    if same(compact(size), 1):
        return ranked(f"Global{name}", rank)(keepdims=OMIT if flatten else True)
    return ranked(f"Adaptive{name}", rank)(compact(size))


writes_layer(ops.max_pool)(functools.partial(_pool, "MaxPooling"))
writes_layer(ops.average_pool)(functools.partial(_pool, "AveragePooling"))
writes_layer(ops.adaptive_max_pool)(functools.partial(_adaptive, "MaxPooling"))
writes_layer(ops.adaptive_average_pool)(functools.partial(_adaptive, "AveragePooling"))


@writes_layer(ops.resize)
def _resize(
    *, rank: int, size: Any, scale: Any, method: str, align_corners: Any, channels_last: bool
) -> Any:
    if size is not None or not was(compact(scale), int) or not same(align_corners, False):
        return NotImplemented
    if method == "linear" and rank == 2:
        return layers.UpSampling2D(compact(scale), interpolation="bilinear")
    return (
        ranked("UpSampling", rank)(compact(scale))
        if method in ("floor", "nearest")
        else NotImplemented
    )
