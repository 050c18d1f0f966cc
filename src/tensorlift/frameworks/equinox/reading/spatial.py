"""The convolutions and pools of `equinox.nn`."""

from __future__ import annotations

import functools
from typing import Any

from equinox import nn

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.equinox.reading.composites import composite
from tensorlift.frameworks.equinox.reading.dialect import reads
from tensorlift.frameworks.equinox.reading.layers import require_single_precision
from tensorlift.lifting.arrays import as_tuple, is_sequence
from tensorlift.lifting.rules import mode, require, series
from tensorlift.pivot import ops
from tensorlift.pivot.code import same, unless
from tensorlift.pivot.evidence import compact, entries, fixed, known, was

_FIRST = {"channels_last": False}
_EXTENSIONS = {"ZEROS": "constant", "REFLECT": "reflect", "REPLICATE": "edge", "CIRCULAR": "wrap"}


def _named(padding: Any) -> str | None:
    if not isinstance(padding, str) and not was(padding, str):
        return None
    return str(mode("padding", fixed(padding).upper(), {"SAME": "same", "VALID": "valid"}))


def _pairs(padding: Any, rank: int) -> tuple[tuple[Any, ...], ...]:
    return tuple(entries(amount, 2) for amount in entries(padding, rank))


def _on_both_sides(padding: Any, rank: int) -> Any:
    """The padding of each axis as one number, or `None` where its sides differ."""
    if not any(map(is_sequence, entries(padding, rank))):
        return as_tuple(padding)
    pairs = _pairs(padding, rank)
    return tuple(pair[0] for pair in pairs) if all(same(*pair) for pair in pairs) else None


def _even(padding: Any, rank: int) -> Any:
    if (found := _on_both_sides(padding, rank)) is None:
        raise UnsupportedError(
            "a padding that differs between the sides has no translation for this layer",
            help="pad or crop in a step of its own",
        )
    return found


@reads(nn.Conv)
def _conv(
    num_spatial_dims: Any, in_channels: Any, out_channels: Any, kernel_size: Any, stride: Any = 1,
    padding: Any = 0, dilation: Any = 1, groups: Any = 1, use_bias: Any = True,
    padding_mode: Any = "ZEROS", dtype: Any = None,
) -> Any:  # fmt: skip
    require_single_precision(dtype)
    rank, named = fixed(num_spatial_dims), _named(padding)
    extension = mode("padding_mode", fixed(padding_mode).upper(), _EXTENSIONS)
    inner, before = named or _on_both_sides(padding, rank), []
    if named != "valid" and (extension != "constant" or inner is None):
        if named:
            require("the stride beside `SAME` and a `padding_mode`", compact(stride), 1)
            spans = zip(entries(kernel_size, rank), entries(dilation, rank))
            totals = (size - 1 if same(gap, 1) else gap * (size - 1) for size, gap in spans)
            padding = tuple((total // 2, total - total // 2) for total in totals)
        amounts = {"rank": rank, "amounts": _pairs(padding, rank), **_FIRST}
        inner, before = 0, [
            ops.pad_spatial.layer(**amounts)
            if extension == "constant"
            else ops.extend_spatial.layer(**amounts, mode=extension, value=0)
        ]  # fmt: skip
    made = ops.conv.layer(
        rank=rank, in_channels=in_channels, out_channels=out_channels, kernel=as_tuple(kernel_size),
        stride=as_tuple(stride), padding=inner, dilation=as_tuple(dilation), groups=groups,
        bias=use_bias, **_FIRST,
    )  # fmt: skip
    return series(*before, made)


@reads(nn.ConvTranspose)
def _conv_transpose(
    num_spatial_dims: Any, in_channels: Any, out_channels: Any, kernel_size: Any, stride: Any = 1,
    padding: Any = 0, output_padding: Any = 0, dilation: Any = 1, groups: Any = 1,
    use_bias: Any = True, padding_mode: Any = "ZEROS", dtype: Any = None,
) -> Any:  # fmt: skip
    require_single_precision(dtype)
    require("padding_mode", fixed(padding_mode).upper(), "ZEROS")
    rank, named = fixed(num_spatial_dims), _named(padding)
    plain = same((compact(known(dilation)), known(groups)), (1, 1))
    if named == "same":
        require("output_padding beside `SAME`", compact(output_padding), 0)
        require("dilation and groups beside `SAME`", (compact(dilation), groups), (1, 1))
    settings = {
        "rank": rank, "in_channels": in_channels, "out_channels": out_channels,
        "kernel": as_tuple(kernel_size), "stride": as_tuple(stride), "bias": use_bias,
        "padding": "same" if named == "same" else 0 if named else _even(padding, rank),
        "output_padding": as_tuple(output_padding), **_FIRST,
    }  # fmt: skip
    if plain or named == "same":
        return ops.conv_transpose.layer(**settings)
    return ops.grouped_conv_transpose.layer(**settings, dilation=as_tuple(dilation), groups=groups)


def _conv_transpose_of_rank(
    rank: int, in_channels: Any, out_channels: Any, kernel_size: Any, stride: Any = 1,
    output_padding: Any = 0, padding: Any = 0, dilation: Any = 1, groups: Any = 1,
    use_bias: Any = True, padding_mode: Any = "ZEROS", dtype: Any = None,
) -> Any:  # fmt: skip
    """These classes take the two paddings in the other order."""
    return _conv_transpose(
        rank, in_channels, out_channels, kernel_size, stride, padding, output_padding, dilation,
        groups, use_bias, padding_mode, dtype,
    )  # fmt: skip


def _pool(
    largest: bool, rank: int, kernel_size: Any, stride: Any = 1, padding: Any = 0,
    use_ceil: Any = False,
) -> Any:  # fmt: skip
    settings = {
        "rank": rank, "kernel": as_tuple(kernel_size), "stride": as_tuple(stride),
        "padding": _even(padding, rank), **_FIRST,
    }  # fmt: skip
    if largest:
        return ops.max_pool.layer(**settings, ceil_mode=use_ceil)
    require("use_ceil", use_ceil, False)  # Equinox counts the cells that hang over as zeros.
    return ops.average_pool.layer(**settings, ceil_mode=False, count_padding=True)


def _adaptive_pool(largest: bool, rank: int, target_shape: Any) -> Any:
    """Unless there is only one bin, Equinox's are not those of the other frameworks."""
    if same(compact(known(target_shape)), 1):
        definition = ops.adaptive_max_pool if largest else ops.adaptive_average_pool
        return definition.layer(rank=rank, size=1, **_FIRST)
    return composite("AdaptivePool", entries(target_shape, rank), largest=unless(largest, False))


for _rank in (1, 2, 3):
    reads(getattr(nn, f"Conv{_rank}d"))(functools.partial(_conv, _rank))
    reads(getattr(nn, f"ConvTranspose{_rank}d"))(functools.partial(_conv_transpose_of_rank, _rank))
    for _name, _largest in (("Max", True), ("Avg", False)):
        reads(getattr(nn, f"{_name}Pool{_rank}d"))(functools.partial(_pool, _largest, _rank))
        reads(getattr(nn, f"Adaptive{_name}Pool{_rank}d"))(
            functools.partial(_adaptive_pool, _largest, _rank)
        )
