"""Pooling, resizing, padding and patches, with the channels last."""

from __future__ import annotations

import functools
from typing import Any

from tensorlift.frameworks.flax.writing.arrays import padded
from tensorlift.frameworks.flax.writing.names import (
    helpers_of,
    nnx,
    partial,
    writes,
    writes_layer,
)
from tensorlift.pivot import ops
from tensorlift.pivot.code import OMIT, Code, same, unless
from tensorlift.pivot.evidence import compact, entries, examples, known, was

helpers = helpers_of("spatial")


def padding_of(padding: Any) -> Any:
    """A mode by its name in Flax. Numbers stay what they are."""
    return padding.upper() if was(padding, str) else padding


def _pool(
    name: str, *, rank: int, kernel: Any, stride: Any, padding: Any, ceil_mode: Any,
    channels_last: bool, count_padding: Any = True,
) -> tuple[Code, dict[str, Any]]:  # fmt: skip
    """The function and its keywords. Flax's stride is 1 unless it is given."""
    options = {"window_shape": entries(kernel, rank), "strides": entries(stride, rank)}
    counting = {"count_include_pad": unless(count_padding, True)}
    if not same(known(ceil_mode), False):
        cells = entries(0 if same(padding, "valid") else padding, rank)
        options |= {"padding": cells, "ceil_mode": unless(ceil_mode, True)}
        return getattr(helpers, f"ceil_{name}"), options | counting
    if same(padding, "valid") or same(compact(padding), 0):
        return getattr(nnx, name), options
    named = was(padding, str)
    amounts = padding_of(padding) if named else [(n, n) for n in entries(padding, rank)]
    return getattr(nnx, name), options | {"padding": amounts} | counting


def _pool_op(name: str, x: Code, **attributes: Any) -> Any:
    function, options = _pool(name, **attributes)
    return function(x, options.pop("window_shape"), **options)


def _pool_layer(name: str, **attributes: Any) -> Any:
    function, options = _pool(name, **attributes)
    return partial(function, **options)


for _definition, _name in ((ops.max_pool, "max_pool"), (ops.average_pool, "avg_pool")):
    writes(_definition)(functools.partial(_pool_op, _name))
    writes_layer(_definition)(functools.partial(_pool_layer, _name))


def _adaptive(name: str, x: Code, *, rank: int, size: Any, channels_last: bool) -> Any:
    if same(compact(size), 1):
        return getattr(x, name)(axis=compact(tuple(range(1, rank + 1))), keepdims=True)
    return helpers.adaptive_pool(x, entries(size, rank), largest=unless(name == "max", False))


writes(ops.adaptive_average_pool)(functools.partial(_adaptive, "mean"))
writes(ops.adaptive_max_pool)(functools.partial(_adaptive, "max"))


@writes(ops.resize)
def _resize(
    x: Code, *, rank: int, size: Any, scale: Any, method: str, align_corners: Any,
    channels_last: bool,
) -> Any:  # fmt: skip
    factors = [seen for entry in entries(scale, rank) for seen in examples(entry) or [None]]
    whole = size is None and all(n is not None and float(n).is_integer() for n in factors)
    if size is not None and (not isinstance(size, Code) or was(size, int)):
        size = entries(size, rank)
    if same(known(align_corners), False) and method != "cubic":
        if whole:
            kind = "linear" if method == "linear" else "nearest"
            return helpers.upsample(x, entries(scale, rank), unless(kind, "nearest"))
        if size is not None and method != "floor":
            return helpers.resize(x, size, method)
    given = {"scale": entries(scale, rank)} if size is None else {"size": size}
    return helpers.resample(x, method, **given, align_corners=unless(align_corners, False))


@writes(ops.pad_spatial)
def _pad(x: Code, *, rank: int, amounts: Any, channels_last: bool) -> Any:
    pairs = (entries(amount, 2) for amount in entries(amounts, rank))
    return padded(x, ((0, 0), *pairs, (0, 0)), "constant", 0)


@writes(ops.extend_spatial)
def _extend(x: Code, *, rank: int, amounts: Any, mode: str, value: Any, channels_last: bool) -> Any:
    return padded(x, ((0, 0), *amounts, (0, 0)), mode, value)


def _by_helper(name: str, x: Code, *, rank: Any, channels_last: bool, **attributes: Any) -> Any:
    return getattr(helpers, name)(x, *attributes.values())


for _definition in (
    ops.pixel_shuffle, ops.pixel_unshuffle, ops.depth_to_space, ops.shuffle_channels,
    ops.center_crop, ops.response_norm, ops.normalize_groups,
):  # fmt: skip
    writes(_definition)(functools.partial(_by_helper, _definition.name))


@writes(ops.patches)
def _patches(
    x: Code, *, kernel: Any, stride: Any, padding: Any, dilation: Any, channels_inside: bool,
    channels_last: bool, rank: int,
) -> Any:  # fmt: skip
    amounts = padding_of(padding) if was(padding, str) else [(n, n) for n in entries(padding, rank)]
    return helpers.patches(
        x, entries(kernel, rank), entries(stride, rank), amounts,
        dilation=OMIT if same(compact(dilation), 1) else entries(dilation, rank),
        channels_inside=unless(channels_inside, False),
    )  # fmt: skip


@writes(ops.convolve)
def _convolve(
    x: Code, weight: Code, *, rank: int, stride: Any, padding: Any, dilation: Any,
    channels_last: bool,
) -> Any:  # fmt: skip
    amounts = padding_of(padding) if was(padding, str) else [(n, n) for n in entries(padding, rank)]
    gaps = OMIT if same(compact(dilation), 1) else entries(dilation, rank)
    return helpers.convolve(x, weight, entries(stride, rank), amounts, gaps)
