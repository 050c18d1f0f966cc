"""Convolutions, pooling and resizing."""

from __future__ import annotations

import functools
import math
from typing import Any

from tensorlift.fallback.nodes import Node
from tensorlift.fallback.sketching.building import Refused, builder, emit, layer
from tensorlift.fallback.sketching.layering import chain
from tensorlift.frameworks.onnx.reading import table
from tensorlift.frameworks.onnx.reading.table import axes_of, numbers, reads, require, short

Pairs = list[tuple[int, int]]


def _rank(x: Node) -> int:
    require("dtype", x.dtype, "float32")
    if not 2 < len(x.shape) < 6:
        raise Refused(f"it has {len(x.shape) - 2} spatial axes, and translates with one to three")
    return len(x.shape) - 2


def _pairs(pads: Any, rank: int) -> Pairs:
    return [*zip(pads, pads[rank:])] if pads else [(0, 0)] * rank


def _same(x: Node, spans: Any, strides: Any, *, lower: bool = False) -> Pairs | None:
    """The padding that gives `ceil(size / stride)` outputs, unless that hangs on a free size."""
    totals = []
    for size, span, stride in zip(x.shape[2:], spans, strides):
        if stride > 1 and not isinstance(size, int):
            return None
        totals.append(max(span - ((size - 1) % stride + 1 if stride > 1 else 1), 0))
    return [(n - n // 2, n // 2) if lower else (n // 2, n - n // 2) for n in totals]


def _padding(x: Node, auto_pad: str, pads: Any, spans: Any, strides: Any) -> Pairs | str:
    """`"same"`, or the cells before and after each axis."""
    require("auto_pad", auto_pad, "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    if auto_pad == "SAME_UPPER":
        pairs = _same(x, spans, strides)
        return pairs if pairs and _is_even(pairs) else "same"
    if auto_pad == "SAME_LOWER":
        pairs = _same(x, spans, strides, lower=True)
        if pairs is None:
            raise Refused("`auto_pad='SAME_LOWER'` with a stride has no translation for free sizes")
        return pairs
    pairs = _pairs(pads if auto_pad == "NOTSET" else None, len(spans))
    return "same" if not _is_even(pairs) and pairs == _same(x, spans, strides) else pairs


def _is_even(pairs: Pairs) -> bool:
    return all(before == after for before, after in pairs)


def _padded(x: Node, pairs: Pairs, value: float = 0) -> Any:
    spatial = {"rank": len(pairs), "amounts": tuple(pairs), "channels_last": False}
    if value:
        return emit.extend_spatial(x, **spatial, mode="constant", value=value)
    return emit.pad_spatial(x, **spatial)


def _kernel(weight: Node, bias: Node | None) -> dict[str, Node]:
    kernel = emit.transpose(weight, perm=(*range(2, len(weight.shape)), 1, 0))
    return {"kernel": kernel, **({"bias": bias} if bias else {})}


def per_channel(vector: Node, x: Node) -> Any:
    return emit.reshape(vector, shape=(*vector.shape, *[1] * (len(x.shape) - 2)))


@reads("Conv")
def _conv(
    x: Node, weight: Node, bias: Node | None = None, *, auto_pad: str = "NOTSET",
    dilations: Any = None, group: int = 1, kernel_shape: Any = None, pads: Any = None,
    strides: Any = None,
) -> Any:  # fmt: skip
    rank, kernel = _rank(x), weight.shape[2:]
    strides, dilations = strides or (1,) * rank, dilations or (1,) * rank
    spans = [gap * (size - 1) + 1 for size, gap in zip(kernel, dilations)]
    padding: Any = _padding(x, auto_pad, pads, spans, strides)
    if padding == "same" and not chain(weight):
        padding = _same(x, spans, strides)
        if padding is None:
            raise Refused("its kernel is computed, and its padding depends on a free size")
    if padding != "same":
        x, padding = (x, padding) if _is_even(padding) else (_padded(x, padding), [(0, 0)])
        padding = short([before for before, _ in padding])
    settings = {"rank": rank, "stride": short(strides), "padding": padding}
    settings |= {"dilation": short(dilations), "channels_last": False}
    held = bias if chain(weight) and chain(bias) else None
    if chain(weight):
        sizes = {"in_channels": weight.shape[1] * group, "out_channels": weight.shape[0]}
        settings |= {"kernel": short(kernel), "groups": group, "bias": held is not None}
        y = layer("conv", x, _kernel(weight, held), **sizes, **settings)
    elif group == 1:
        y = emit.convolve(x, weight, **settings)
    else:
        raise Refused("it has groups, and its kernel is no initializer")
    return y if bias is held else emit.add(y, per_channel(bias, y))  # type: ignore[arg-type]


@reads("ConvTranspose")
def _conv_transpose(
    x: Node, weight: Node, bias: Node | None = None, *, auto_pad: str = "NOTSET",
    dilations: Any = None, group: int = 1, kernel_shape: Any = None, output_padding: Any = None,
    pads: Any = None, strides: Any = None,
) -> Any:  # fmt: skip
    rank, kernel = _rank(x), weight.shape[2:]
    if not chain(weight) or (bias and not chain(bias)):
        raise Refused("its weights are no initializers")
    strides, dilations = strides or (1,) * rank, dilations or (1,) * rank
    extras, pairs = output_padding or (0,) * rank, _pairs(pads, rank)
    if auto_pad.startswith("SAME"):
        totals = [d * (k - 1) + 1 + e - s for k, d, e, s in zip(kernel, dilations, extras, strides)]
        if min(totals) < 0:
            raise Refused(f"`auto_pad={auto_pad!r}` has no translation with so small a kernel")
        pairs = [(n // 2, n - n // 2)[:: 1 if auto_pad == "SAME_UPPER" else -1] for n in totals]
    # The layer drops equally many cells at both ends. What more is to go is cut off afterwards.
    even = [min(pair) for pair in pairs]
    settings = {
        "rank": rank, "in_channels": weight.shape[0], "out_channels": weight.shape[1] * group,
        "kernel": short(kernel), "stride": short(strides), "padding": short(even),
        "output_padding": short(extras), "bias": bias is not None, "channels_last": False,
    }  # fmt: skip
    if group == 1 and max(dilations) == 1:
        y = layer("conv_transpose", x, _kernel(weight, bias), **settings)
    else:
        settings |= {"dilation": short(dilations), "groups": group}
        y = layer("grouped_conv_transpose", x, _kernel(weight, bias), **settings)
    cuts = [slice(a - n or None, n - b or None) for (a, b), n in zip(pairs, even)]
    return emit.index(y, (slice(None), slice(None), *cuts))


def _pool(
    is_max: bool, x: Node, *, kernel_shape: Any, auto_pad: str = "NOTSET", ceil_mode: int = 0,
    count_include_pad: int = 0, dilations: Any = None, pads: Any = None, strides: Any = None,
) -> Any:  # fmt: skip
    rank = _rank(x)
    require("dilations", short(dilations or (1,)), 1)
    strides = strides or (1,) * rank
    padding: Any = _padding(x, auto_pad, pads, kernel_shape, strides)
    if auto_pad != "NOTSET":
        require("ceil_mode", ceil_mode, 0)
    if padding == "same" and (count_include_pad or ceil_mode):
        padding = _same(x, kernel_shape, strides)
        if padding is None:
            raise Refused("it counts a padding that depends on a free size")
    if padding != "same":
        if not _is_even(padding) or any(2 * n > k for (n, _), k in zip(padding, kernel_shape)):
            if ceil_mode or not (is_max or count_include_pad):
                raise Refused(f"the padding {padding} has no translation with these attributes")
            x, padding = _padded(x, padding, -math.inf if is_max else 0), [(0, 0)]
        padding = short([before for before, _ in padding])
    settings = {"rank": rank, "kernel": short(kernel_shape), "stride": short(strides)}
    settings |= {"padding": padding, "ceil_mode": bool(ceil_mode), "channels_last": False}
    name = "max_pool" if is_max else "average_pool"
    settings |= {} if is_max else {"count_padding": bool(count_include_pad) or padding == 0}
    if padding == "same":  # PyTorch needs a layer for it.
        return layer(name, x, {}, **settings)
    return getattr(emit, name)(x, **settings)


reads("MaxPool")(functools.partial(_pool, True))
reads("AveragePool")(functools.partial(_pool, False))


def _global_pool(name: str, x: Node) -> Any:
    return getattr(emit, name)(x, rank=_rank(x), size=1, channels_last=False)


reads("GlobalAveragePool")(functools.partial(_global_pool, "adaptive_average_pool"))
reads("GlobalMaxPool")(functools.partial(_global_pool, "adaptive_max_pool"))


@reads("Upsample")
def _upsample(x: Node, scales: Any, *, mode: str = "nearest") -> Any:
    require("mode", mode, "nearest")
    factors = numbers("scales", scales)
    if not all(factor >= 1 and factor.is_integer() for factor in factors):
        raise Refused("its factors are no whole numbers")
    return _resize(x, None, factors, opset=11)


@reads("Resize")
def _resize(
    x: Node, roi: Any = None, scales: Any = None, sizes: Any = None, *, axes: Any = None,
    coordinate_transformation_mode: str = "half_pixel", cubic_coeff_a: float = -0.75,
    mode: str = "nearest", nearest_mode: str = "round_prefer_floor", opset: int,
) -> Any:  # fmt: skip
    if opset < 11:
        return _upsample(x, roi, mode=mode)
    rank, by_size = _rank(x), sizes is not None and sizes.shape != (0,)
    chosen = range(rank + 2) if axes is None else axes_of(axes, rank + 2)
    listed = table.sizes("sizes", sizes) if by_size else numbers("scales", scales)
    kept = x.shape if by_size else (1.0,) * (rank + 2)
    given = [dict(zip(chosen, listed)).get(axis, own) for axis, own in enumerate(kept)]
    batch = builder().assumed_batch
    if given[1] != kept[1] or given[0] not in (kept[0], batch and by_size and batch[1]):
        raise Refused("it resizes the batch or the channels")
    space = [n if by_size or not n.is_integer() else int(n) for n in given[2:]]
    if by_size:
        whole = all(
            n // old * old == n and isinstance(n // old, int) for n, old in zip(space, x.shape[2:])
        )
    else:
        whole = all(isinstance(n, int) for n in space)
    grid = coordinate_transformation_mode
    settings = {
        "rank": rank, "size": tuple(space) if by_size else None,
        "scale": None if by_size else short(space), "channels_last": False,
    }  # fmt: skip
    if mode == "nearest":
        return emit.resize(
            x, **settings, method=_nearest(grid, nearest_mode, whole), align_corners=False
        )
    require("mode", mode, "linear", *["cubic"] * (rank == 2))
    require("cubic_coeff_a", cubic_coeff_a if mode == "cubic" else -0.75, -0.75)
    require(
        "coordinate_transformation_mode",
        grid,
        "half_pixel",
        "pytorch_half_pixel",
        *["align_corners"] * (by_size or whole),
    )
    y = emit.resize(x, **settings, method=mode, align_corners=grid == "align_corners")
    if grid == "pytorch_half_pixel" and any(new == 1 != old for new, old in zip(y.shape, x.shape)):
        raise Refused("`pytorch_half_pixel` has no translation for a size of one")
    return y


def _nearest(grid: str, rounding: str, whole: bool) -> str:
    """With a `whole` factor, no point lies halfway between two cells."""
    centred = grid in ("half_pixel", "pytorch_half_pixel") and rounding.startswith("round")
    if (grid, rounding) == ("asymmetric", "floor") or (centred and whole):
        return "floor"
    if (grid, rounding) in (("half_pixel", "round_prefer_ceil"), ("tf_half_pixel_for_nn", "floor")):
        return "nearest"
    raise Refused(f"`nearest_mode={rounding!r}` has no translation with `{grid}` and these sizes")
