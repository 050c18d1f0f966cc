"""Convolutions, pools, resizing, and other ops on images and signals."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlift.frameworks.onnx.building import (
    Tensor,
    as_size,
    as_tensor,
    build,
    cast,
    constant,
    node,
    shape_tensor,
    writes,
)
from tensorlift.frameworks.onnx.models.modules import Settings, writes_layer
from tensorlift.frameworks.onnx.models.scalars import fixed_size
from tensorlift.frameworks.onnx.writing.shapes import positions
from tensorlift.pivot import ops
from tensorlift.pivot.ops.neural import per_axis
from tensorlift.pivot.sizes import Dimension

Pairs = list[tuple[Any, Any]]


def channels_first(rule: Callable[..., Any]) -> Callable[..., Any]:
    """Spares the rule of an op or of a layer the attributes `rank` and `channels_last`."""

    @functools.wraps(rule)
    def moved(*args: Any, **attributes: Any) -> Any:
        at = int(isinstance(args[0], Settings))
        last = args[0].channels_last if at else attributes.pop("channels_last")
        stated = getattr(args[0], "rank", None) if at else attributes.pop("rank")
        x = as_tensor(args[at])
        unbatched = stated is not None and x.ndim == stated + 1
        x = x[None] if unbatched else x
        x = build.move_axis(x, source=-1, destination=1) if last else x
        result = rule(*args[:at], x, *args[at + 1 :], **attributes)
        result = build.move_axis(result, source=1, destination=-1) if last else result
        return build.squeeze(result, axis=0) if unbatched else result

    return moved


def kernel_form(kernel: np.ndarray) -> np.ndarray:
    """ONNX has a kernel's spatial axes last, and the other two the other way round."""
    return kernel.transpose(-1, -2, *range(kernel.ndim - 2))


def _whole(value: Any, rank: int) -> list[int]:
    listed = per_axis(value, rank)
    return [fixed_size(entry) for entry in listed * (rank if len(listed) == 1 else 1)]


def _unless(values: Sequence[int], default: int) -> list[int] | None:
    return [*values] if any(value != default for value in values) else None


def _flat(pairs: Pairs) -> list[Any]:
    return [pair[side] for side in (0, 1) for pair in pairs]


def _margins(x: Tensor, padding: Any, windows: Sequence[int], strides: Sequence[int]) -> Pairs:
    """The cells before and after each spatial axis. With a free size they may be free too."""
    if padding == "causal":
        return [(window - 1, 0) for window in windows]
    if padding != "same":
        amounts = per_axis(0 if padding == "valid" else padding, x.ndim - 2)
        return [(before, after) for before, after in (per_axis(entry, 2) for entry in amounts)]
    pairs: Pairs = []
    for size, window, stride in zip(x.shape[2:], windows, strides):
        size = fixed_size(size) if 1 < window < stride else size
        total = 0 if window == 1 else window - size + (size - 1) // stride * stride
        total = max(total, 0) if isinstance(total, int) else total
        pairs.append((total // 2, total - total // 2))
    return pairs


def _sliding(
    op_type: str, x: Tensor, *others: Tensor | None, channels: Dimension, kernel: Sequence[int],
    stride: Any, padding: Any, dilation: Any = 1, ceil_mode: bool = False, **attributes: Any,
) -> Tensor:  # fmt: skip
    strides, gaps = _whole(stride, x.ndim - 2), _whole(dilation, x.ndim - 2)
    windows = [gap * (size - 1) + 1 for size, gap in zip(kernel, gaps)]
    pairs = _margins(x, padding, windows, strides)
    counts = [_count(*entry, ceil_mode) for entry in zip(x.shape[2:], windows, strides, pairs)]
    if padding == "same":
        counts = [(size + step - 1) // step for size, step in zip(x.shape[2:], strides)]
    if all(isinstance(amount, int) for amount in _flat(pairs)):
        attributes["pads"] = _unless(_flat(pairs), 0)
    elif padding == "same" and gaps == [1] * len(gaps):
        attributes["auto_pad"] = "SAME_UPPER"
    elif op_type == "Conv":
        x = build.pad_axes(x, amounts=pairs, mode="constant", value=0)
    else:
        attributes["pads"] = [*map(fixed_size, _flat(pairs))]
    return node(
        op_type, x, *others, shape=(x.shape[0], channels, *counts), kernel_shape=[*kernel],
        strides=_unless(strides, 1), dilations=_unless(gaps, 1), ceil_mode=1 if ceil_mode else None,
        **attributes,
    )  # fmt: skip


def _count(size: Any, window: int, stride: int, pair: Any, ceil_mode: bool) -> Any:
    room = size + pair[0] + pair[1] - window
    if not ceil_mode:
        return room // stride + 1
    # A last window that would start in the padding is left out.
    return (room + min(stride - 1, window - 1 - pair[1])) // stride + 1


# Convolutions


def _convolved(
    x: Tensor, kernel: Tensor, bias: Tensor | None, groups: int, **others: Any
) -> Tensor:
    sizes = [*map(fixed_size, kernel.shape[2:])]
    return _sliding(
        "Conv", cast(x, kernel.dtype), kernel, bias, channels=kernel.shape[0], kernel=sizes,
        group=None if groups == 1 else groups, **others,
    )  # fmt: skip


@writes_layer(ops.conv, ops.depthwise_conv, count=lambda layer: 1 + bool(layer.bias))
@channels_first
def _conv(layer: Settings, x: Tensor) -> Tensor:
    kernel = layer.weights.tensor("kernel", 0, form=kernel_form)
    groups = getattr(layer, "groups", None) or kernel.shape[0] // layer.multiplier
    return _convolved(
        x, kernel, layer.weights.optional("bias", 1), groups, stride=layer.stride,
        padding=layer.padding, dilation=layer.dilation,
    )  # fmt: skip


@writes(ops.convolve)
@channels_first
def _convolve(x: Tensor, weight: Tensor, **attributes: Any) -> Tensor:
    return _convolved(x, weight, None, fixed_size(x.shape[1] // weight.shape[1]), **attributes)


@writes_layer(
    ops.conv_transpose, ops.grouped_conv_transpose, count=lambda layer: 1 + bool(layer.bias)
)
@channels_first
def _conv_transpose(layer: Settings, x: Tensor) -> Any:
    kernel = layer.weights.tensor("kernel", 0, form=kernel_form)
    rank, groups = x.ndim - 2, getattr(layer, "groups", 1)
    strides, gaps = _whole(layer.stride, rank), _whole(getattr(layer, "dilation", 1), rank)
    windows = [gap * (fixed_size(size) - 1) + 1 for size, gap in zip(kernel.shape[2:], gaps)]
    if layer.padding == "same":
        excess = [window - stride for window, stride in zip(windows, strides)]
        pairs: Pairs = [(max(n, 0) // 2, n - max(n, 0) // 2) for n in excess]
    else:
        pairs = _margins(x, layer.padding, windows, strides)
    # Cells that are added at the end are cells that are not cut off there.
    pairs = [(a, b - extra) for (a, b), extra in zip(pairs, _whole(layer.output_padding, rank))]
    added = [min(max(-after, 0), stride - 1) for (_, after), stride in zip(pairs, strides)]
    beyond = [(0, max(-after, 0) - extra) for (_, after), extra in zip(pairs, added)]
    cuts = [(before, max(after, 0)) for before, after in pairs]
    sizes = [
        (size - 1) * stride + window - sum(cut) + extra
        for size, stride, window, cut, extra in zip(x.shape[2:], strides, windows, cuts, added)
    ]
    bias, is_whole = layer.weights.optional("bias", 1), not any(_flat(beyond))
    result = node(
        "ConvTranspose", cast(x, kernel.dtype), kernel, bias if is_whole else None,
        shape=(x.shape[0], kernel.shape[1] * groups, *sizes), strides=_unless(strides, 1),
        dilations=_unless(gaps, 1), pads=_unless(_flat(cuts), 0), output_padding=_unless(added, 0),
        group=None if groups == 1 else groups,
    )  # fmt: skip
    if is_whole:
        return result
    result = build.pad_axes(result, amounts=beyond, mode="constant", value=0)
    return result if bias is None else result + build.reshape(bias, shape=(-1, *[1] * rank))


# Pools


def _pool(
    kind: str, x: Tensor, *, kernel: Any, stride: Any, padding: Any, ceil_mode: Any,
    count_padding: Any = False,
) -> Tensor:  # fmt: skip
    rank = x.ndim - 2
    unpadded = padding == "valid" or per_axis(padding, rank) == (0,) * rank
    if unpadded and per_axis(kernel, rank) == x.shape[2:]:
        return _global(kind, x)
    return _sliding(
        f"{kind}Pool", x, channels=x.shape[1], kernel=_whole(kernel, rank), stride=stride,
        padding=padding, ceil_mode=bool(ceil_mode),
        count_include_pad=1 if count_padding and not unpadded else None,
    )  # fmt: skip


def _global(kind: str, x: Tensor) -> Tensor:
    return node(f"Global{kind}Pool", x, shape=(*x.shape[:2], *[1] * (x.ndim - 2)))


def _adaptive(kind: str, x: Tensor, *, size: Any) -> Any:
    pairs = [*zip(x.shape[2:], per_axis(size, x.ndim - 2))]
    pairs = [(old, old if new is None else new) for old, new in pairs]
    if all(old == new for old, new in pairs):
        return x
    if all(new == 1 for _, new in pairs):
        return _global(kind, x)
    if all(isinstance(old, int) and isinstance(new, int) and old % new == 0 for old, new in pairs):
        window = [old // new for old, new in pairs]
        return _pool(kind, x, kernel=window, stride=window, padding=0, ceil_mode=False)
    # With the channels last, onnxruntime gathers and sums whole rows instead of single cells.
    x = build.move_axis(x, source=1, destination=-1)
    for axis, (old, new) in enumerate(pairs, start=1):
        bins = positions(new)[:, None]
        starts, ends = bins * old // new, ((bins + 1) * old + new - 1) // new
        cells = starts + positions(old // new + 2)
        found = build.pick(x, build.minimum(cells, ends - 1), axis=axis)
        if kind == "Max":
            x = build.reduce_max(found, axis=axis + 1)
            continue
        later = [*range(2, x.ndim - axis + 1)]
        found = build.where(build.expand_dims(cells < ends, axis=later), found, 0)
        counts = build.reshape(cast(ends - starts, x.dtype), shape=(new, *[1] * len(later)))
        x = build.reduce_sum(found, axis=axis + 1) / counts
    return build.move_axis(x, source=-1, destination=1)


for _kind, _plain, _binned in (
    ("Max", ops.max_pool, ops.adaptive_max_pool),
    ("Average", ops.average_pool, ops.adaptive_average_pool),
):
    writes(_plain)(channels_first(functools.partial(_pool, _kind)))
    writes(_binned)(channels_first(functools.partial(_adaptive, _kind)))


# Resizing


@writes(ops.resize)
@channels_first
def _resize(x: Tensor, *, size: Any, scale: Any, method: str, align_corners: Any) -> Any:
    olds = x.shape[2:]
    if size is None:
        factors = [float(factor) for factor in per_axis(scale, len(olds))]
        news = [_scaled(old, factor) for old, factor in zip(olds, factors)]
    else:
        news = [*map(as_size, per_axis(size, len(olds)))]
        ratios = [new // old for old, new in zip(olds, news)]
        whole = all(
            isinstance(r, int) and old * r == new for old, new, r in zip(olds, news, ratios)
        )
        factors = [*map(float, ratios)] if whole else []  # type: ignore[arg-type]
    if method in ("floor", "nearest"):
        if not factors or not all(factor.is_integer() for factor in factors):
            return _nearest(x, news, factors, centred=method == "nearest")
        settings = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    else:
        corners = {"coordinate_transformation_mode": "align_corners"} if align_corners else {}
        settings = {"mode": method, **corners}
    shape = (*x.shape[:2], *news)
    if factors:
        return node(
            "Resize", x, None, constant([1, 1, *factors], "float32"), shape=shape, **settings
        )
    return node("Resize", x, None, None, shape_tensor(shape), shape=shape, **settings)


def _scaled(size: Dimension, factor: float) -> Dimension:
    if isinstance(size, int):
        return math.floor(size * factor)
    numerator, denominator = factor.as_integer_ratio()
    # onnxruntime computes the size in single precision, which is exact only for such factors.
    return (
        size * numerator // denominator if denominator <= 64 else _scaled(fixed_size(size), factor)
    )


def _nearest(x: Tensor, sizes: Sequence[Dimension], factors: Sequence[float], centred: bool) -> Any:
    """By position, since `Resize` rounds another way where a sample falls between two cells."""
    for at, (old, new) in enumerate(zip(x.shape[2:], sizes)):
        if factors:
            step = as_tensor(1 / factors[at], "float32")
        else:
            step = as_tensor(old, "float32") / as_tensor(new, "float32")
        cells = cast(positions(new), "float32")
        nearest = cast((cells + 0.5 if centred else cells) * step, "int64")
        x = x if old == new else build.pick(x, build.minimum(nearest, old - 1), axis=at + 2)
    return x


# Padding, cropping and moving cells


@writes(ops.pad_spatial)
@channels_first
def _pad_spatial(x: Tensor, *, amounts: Any) -> Any:
    pairs = [per_axis(amount, 2) for amount in per_axis(amounts, x.ndim - 2)]
    return build.pad_axes(x, amounts=pairs, mode="constant", value=0)


@writes(ops.extend_spatial)
@channels_first
def _extend_spatial(x: Tensor, **attributes: Any) -> Any:
    return build.pad_axes(x, **attributes)


@writes(ops.center_crop)
@channels_first
def _center_crop(x: Tensor, *, size: Any) -> Any:
    # Unlike `Slice`, `Split` fails on an image that is too small.
    for axis, (old, new) in enumerate(zip(x.shape[2:], size), start=2):
        start = (old - new) // 2
        x = build.split_sizes(x, sizes=[start, new, old - new - start], axis=axis)[1]
    return x


def _to_space(mode: str, x: Tensor, *, factor: int) -> Tensor:
    batch, channels, height, width = x.shape
    shape = batch, channels // factor**2, height * factor, width * factor
    return node("DepthToSpace", x, blocksize=factor, mode=mode, shape=shape)


writes(ops.pixel_shuffle)(channels_first(functools.partial(_to_space, "CRD")))
writes(ops.depth_to_space)(channels_first(functools.partial(_to_space, "DCR")))


@writes(ops.pixel_unshuffle)
@channels_first
def _pixel_unshuffle(x: Tensor, *, factor: int) -> Any:
    batch, channels = x.shape[:2]
    rows, columns = (size // factor for size in x.shape[2:])
    cells = build.reshape(x, shape=(batch, channels, rows, factor, columns, factor))
    return build.flatten(build.transpose(cells, perm=(0, 1, 3, 5, 2, 4)), start=1, end=3)


@writes(ops.shuffle_channels)
@channels_first
def _shuffle_channels(x: Tensor, *, groups: int) -> Any:
    order = np.arange(fixed_size(x.shape[1])).reshape(groups, -1).T.ravel()
    return build.pick(x, constant(order), axis=1)


@writes(ops.patches)
@channels_first
def _patches(
    x: Tensor, *, kernel: Any, stride: Any, padding: Any, dilation: Any, channels_inside: bool
) -> Any:
    sizes, strides, gaps = (_whole(value, 2) for value in (kernel, stride, dilation))
    windows = [gap * (size - 1) + 1 for size, gap in zip(sizes, gaps)]
    x = build.pad_axes(x, amounts=_margins(x, padding, windows, strides), mode="constant", value=0)
    for at in (1, 0):
        starts = positions((x.shape[at + 2] - windows[at]) // strides[at] + 1) * strides[at]
        x = build.pick(x, constant(np.arange(sizes[at])[:, None] * gaps[at]) + starts, axis=at + 2)
    order = (0, 2, 4, 1, 3, 5) if channels_inside else (0, 1, 2, 4, 3, 5)
    return build.flatten(build.transpose(x, perm=order), start=1, end=3)
