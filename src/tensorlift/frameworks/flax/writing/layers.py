"""Dense, convolutional, normalising and random layers, as those of `flax.nnx`."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

from tensorlift.frameworks.flax.writing.names import (
    helpers_of,
    nnx,
    rngs,
    writes,
    writes_layer,
)
from tensorlift.frameworks.flax.writing.spatial import padding_of
from tensorlift.lifting.rules import complement
from tensorlift.pivot import ops
from tensorlift.pivot.code import OMIT, Code, is_static, member, same, unless
from tensorlift.pivot.evidence import compact, entries, known, was
from tensorlift.pivot.models import Training
from tensorlift.pivot.notes import note

helpers = helpers_of("layers")


@writes_layer(ops.dense)
def _dense(*, in_features: Any, out_features: Any, bias: Any) -> Any:
    return nnx.Linear(in_features, out_features, use_bias=unless(bias, True), rngs=rngs())


@writes_layer(ops.tied_dense)
def _tied(*, table: Code, bias: Any) -> Any:
    return helpers.TiedLinear(table, use_bias=unless(bias, False))


@writes_layer(ops.bilinear)
def _bilinear(*, first: Any, second: Any, out_features: Any, bias: Any) -> Any:
    return helpers.Bilinear(first, second, out_features, use_bias=unless(bias, True), rngs=rngs())


@writes_layer(ops.embedding)
def _embedding(*, count: Any, width: Any, padding_index: Any, masks: Any) -> Any:
    if known(padding_index) is None:
        return nnx.Embed(count, width, rngs=rngs())
    return helpers.PaddedEmbed(count, width, padding_index=padding_index, rngs=rngs())


def _keeps_size(kernel: Any, stride: Any, padding: Any, dilation: Any, rank: int) -> bool:
    """Whether equal padding on both sides is what Flax calls "SAME", for every input."""
    values = [entries(known(value), rank) for value in (kernel, stride, padding, dilation)]
    return is_static(values) and all(
        (s == 1 or k == 1) and 2 * p == d * (k - 1) for k, s, p, d in zip(*values)
    )


@writes_layer(ops.conv)
def _conv(
    *, rank: int, in_channels: Any, out_channels: Any, kernel: Any, stride: Any, padding: Any,
    dilation: Any, groups: Any, bias: Any, channels_last: bool,
) -> Any:  # fmt: skip
    if same(padding, "valid") and same(compact(kernel), 1):
        padding = "same"
    elif not was(padding, str):
        if _keeps_size(kernel, stride, padding, dilation, rank):
            padding = "same"
        elif same(padding := compact(padding), 0):
            padding = "valid"
    # To Flax, a single number is the size of a kernel with one axis.
    return nnx.Conv(
        in_channels, out_channels, entries(kernel, rank), strides=unless(compact(stride), 1),
        padding=unless(padding_of(padding), "SAME"), kernel_dilation=unless(compact(dilation), 1),
        feature_group_count=unless(groups, 1), use_bias=unless(bias, True), rngs=rngs(),
    )  # fmt: skip


@writes_layer(ops.depthwise_conv)
def _depthwise(*, in_channels: Any, multiplier: Any, padding: Any, **others: Any) -> Any:
    wide = in_channels if same(multiplier, 1) else in_channels * multiplier
    return _conv(
        in_channels=in_channels, out_channels=wide, groups=in_channels, padding=padding, **others
    )


def _margins(rank: int, kernel: Any, stride: Any, padding: Any, extra: Any, dilation: Any) -> Any:
    """What Flax takes as a transposed convolution's padding: the zeros around the spread cells."""
    if was(padding, str) and padding == "same" and same(compact(extra), 0):
        return "SAME"

    def pair(size: Any, step: Any, cut: Any, more: Any, gap: Any) -> tuple[Any, Any]:
        reach = size - 1 if same(gap, 1) else gap * (size - 1)
        if was(cut, str):
            ends = ((size - step) // 2, (size - step + 1) // 2) if cut == "same" else (0, 0)
        else:
            ends = cut, cut
        before, after = (reach if same(cells, 0) else reach - cells for cells in ends)
        return before, after if same(more, 0) else after + more

    pairs = [*map(pair, *(entries(x, rank) for x in (kernel, stride, padding, extra, dilation)))]
    sizes = [entries(value, rank) for value in (kernel, stride)]
    if is_static([pairs, sizes]) and same(compact(dilation), 1):
        if all(k >= s and ends == (k - 1, k - 1) for k, s, ends in zip(*sizes, pairs)):
            return "VALID"
        if all(k >= s and (k + s) == 2 * a + 2 == 2 * b + 2 for k, s, (a, b) in zip(*sizes, pairs)):
            return "SAME"
    return pairs


@writes_layer(ops.conv_transpose, ops.grouped_conv_transpose)
def _conv_transpose(
    *, rank: int, in_channels: Any, out_channels: Any, kernel: Any, stride: Any, padding: Any,
    output_padding: Any, bias: Any, channels_last: bool, dilation: Any = 1, groups: Any = 1,
) -> Any:  # fmt: skip
    margins = _margins(rank, kernel, stride, padding, output_padding, dilation)
    sizes = (in_channels, out_channels, entries(kernel, rank))
    options = {
        "strides": unless(compact(stride), 1),
        "padding": unless(margins, "SAME"),
        "kernel_dilation": unless(compact(dilation), 1),
        "use_bias": unless(bias, True),
    }
    if not same(known(groups), 1):
        return helpers.GroupedConvTranspose(*sizes, groups=groups, **options, rngs=rngs())
    return nnx.ConvTranspose(*sizes, **options, transpose_kernel=True, rngs=rngs())


def _norm_options(scale: Any, bias: Any) -> dict[str, Any]:
    """Flax's fast variance loses all its digits where the mean is large."""
    flags = {"use_scale": unless(scale, True), "use_bias": unless(bias, True)}
    return {**flags, "use_fast_variance": False, "rngs": rngs()}


def _affine(affine: Any) -> dict[str, Any]:
    flags = (affine == "scale", affine == "bias") if isinstance(affine, str) else (affine, affine)
    return _norm_options(*flags)


@writes_layer(ops.batch_norm)
def _batch_norm(
    *, rank: Any, in_channels: Any, epsilon: Any, momentum: Any, affine: Any, channels_last: bool
) -> Any:
    note("declared", "running-variance", "Flax's running variance divides by n, not by n - 1")
    return nnx.BatchNorm(
        in_channels, momentum=unless(complement(momentum), 0.99), epsilon=unless(epsilon, 1e-5),
        **_affine(affine),
    )  # fmt: skip


@writes_layer(ops.group_norm)
def _group_norm(
    *, rank: Any, in_channels: Any, groups: Any, epsilon: Any, affine: Any, channels_last: bool
) -> Any:
    options = {"epsilon": unless(epsilon, 1e-6), **_affine(affine)}
    if groups is None:
        return nnx.InstanceNorm(in_channels, **options)
    return nnx.GroupNorm(in_channels, num_groups=groups, **options)


def _feature_count(shape: Any) -> Any:
    if isinstance(shape, tuple | list):
        return math.prod(shape) if is_static(shape) else functools.reduce(operator.mul, shape)
    return member("math", "prod")(shape) if was(shape, tuple | list) else shape


@writes_layer(ops.layer_norm)
def _layer_norm(*, axes: int, shape: Any, epsilon: Any, scale: Any, bias: Any) -> Any:
    last = OMIT if axes == 1 else tuple(range(-axes, 0))
    return nnx.LayerNorm(
        _feature_count(shape), epsilon=unless(epsilon, 1e-6), reduction_axes=last,
        feature_axes=last, **_norm_options(scale, bias),
    )  # fmt: skip


@writes_layer(ops.rms_norm)
def _rms_norm(*, shape: Any, epsilon: Any) -> Any:
    return nnx.RMSNorm(_feature_count(shape), epsilon=unless(epsilon, 1e-6), rngs=rngs())


@writes_layer(ops.standardize)
def _standardize(
    *, rank: Any, in_channels: Any, mean: Any, variance: Any, channels_last: bool
) -> Any:
    if mean is None:
        return helpers.Standardize(in_channels)
    return helpers.FixedStandardize(mean, variance)


@writes_layer(ops.channel_prelu)
def _channel_prelu(*, rank: Any, in_channels: Any, start: Any, channels_last: bool) -> Any:
    return helpers.PReLU((in_channels,), start)


@writes_layer(ops.position_prelu)
def _position_prelu(*, shape: Any, shared: Any, start: Any, moved: bool) -> Any:
    return NotImplemented if moved else helpers.PReLU(shape, start)


# Random layers

RANDOM = (
    ops.dropout, ops.channel_dropout, ops.step_dropout, ops.example_dropout, ops.alpha_dropout,
    ops.gaussian_dropout, ops.gaussian_noise,
)  # fmt: skip


def dropout(rate: Any, shared: Any = ()) -> Any:
    """The layer, with one draw along the `shared` axes."""
    return nnx.Dropout(rate, broadcast_dims=unless(tuple(shared), ()), rngs=rngs())


@writes_layer(ops.channel_dropout)
def _channel_dropout(*, rate: Any, rank: int, channels_last: bool) -> Any:
    return dropout(rate, range(1, rank + 1))


@writes_layer(ops.example_dropout)
def _example_dropout(*, rate: Any, rank: Any, channels_last: bool) -> Any:
    if isinstance(rank, int):
        return dropout(rate, range(1, rank + 2))
    return helpers.StochasticDepth(rate, rngs=rngs())


writes_layer(ops.dropout)(lambda rate: dropout(rate))
writes_layer(ops.step_dropout)(lambda rate, moved: dropout(rate, [2 if moved else 1]))
writes_layer(ops.alpha_dropout)(lambda rate: helpers.AlphaDropout(rate, rngs=rngs()))
writes_layer(ops.gaussian_dropout)(lambda rate: helpers.GaussianDropout(rate, rngs=rngs()))
writes_layer(ops.gaussian_noise)(lambda deviation: helpers.GaussianNoise(deviation, rngs=rngs()))


def _on_the_spot(definition: Any, x: Code, **attributes: Any) -> Any:
    """A random layer that is made in the call, where `train` and `eval` cannot reach it."""
    made = writes_layer.table[definition](**attributes)
    return helpers.in_mode(made, Training())(x)


for _definition in RANDOM:
    writes(_definition)(functools.partial(_on_the_spot, _definition))
