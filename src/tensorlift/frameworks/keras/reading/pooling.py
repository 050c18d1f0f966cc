"""Layers that pool, resize and pad."""

from __future__ import annotations

import functools
from typing import Any

from tensorlift.frameworks.keras.reading.layers import flatten_layer
from tensorlift.frameworks.keras.reading.registering import (
    LAST,
    in_each_rank,
    layer,
    padding_mode,
)
from tensorlift.lifting.rules import mode
from tensorlift.pivot import ops
from tensorlift.pivot.evidence import entries, was


def _window(rank: int, pool_size: Any, strides: Any, padding: Any) -> dict[str, Any]:
    stride = pool_size if strides is None else strides
    return {
        "rank": rank,
        "kernel": pool_size,
        "stride": stride,
        "padding": padding_mode(padding),
        "ceil_mode": False,
        **LAST,
    }


@in_each_rank("MaxPooling{}D")
def _max_pool(rank: int, pool_size: Any = 2, strides: Any = None, padding: Any = "valid") -> Any:
    return ops.max_pool.layer(**_window(rank, pool_size, strides, padding))


@in_each_rank("AveragePooling{}D")
def _average_pool(rank: int, pool_size: Any, strides: Any = None, padding: Any = "valid") -> Any:
    return ops.average_pool.layer(**_window(rank, pool_size, strides, padding), count_padding=False)


def _adaptive(definition: Any, rank: int, output_size: Any) -> Any:
    return definition.layer(rank=rank, size=output_size, **LAST)


def _global(definition: Any, rank: int, *, keepdims: Any = False) -> Any:
    return [_adaptive(definition, rank, 1), *([] if keepdims else [flatten_layer()])]


for _name, _definition in (("Average", ops.adaptive_average_pool), ("Max", ops.adaptive_max_pool)):
    in_each_rank(f"Adaptive{_name}Pooling{{}}D")(functools.partial(_adaptive, _definition))
    in_each_rank(f"Global{_name}Pooling{{}}D")(functools.partial(_global, _definition))


@in_each_rank("UpSampling{}D")
def _upsampling(rank: int, size: Any = 2, *, interpolation: Any = "nearest") -> Any:
    # For a whole factor, the cell under the corner is the cell under the centre.
    method = mode("interpolation", interpolation, {"nearest": "floor", "bilinear": "linear"})
    return ops.resize.layer(
        rank=rank, size=None, scale=size, method=method, align_corners=False, **LAST
    )


@layer("Resizing")
def _resizing(height: Any, width: Any, interpolation: Any = "bilinear") -> Any:
    method = mode("interpolation", interpolation, {"bilinear": "linear", "nearest": "nearest"})
    return ops.resize.layer(
        rank=2, size=(height, width), scale=None, method=method, align_corners=False, **LAST
    )


def _amounts(rank: int, given: Any) -> tuple[Any, ...]:
    """A pair for each axis. For one axis, Keras takes the pair by itself."""
    if rank == 1 and (isinstance(given, tuple | list) or was(given, tuple | list)):
        given = (given,)
    return tuple(entries(amount, 2) for amount in entries(given, rank))


@in_each_rank("ZeroPadding{}D")
def _zero_padding(rank: int, padding: Any = 1) -> Any:
    return ops.pad_spatial.layer(rank=rank, amounts=_amounts(rank, padding), **LAST)


@in_each_rank("Cropping{}D")
def _cropping(rank: int, cropping: Any) -> Any:
    amounts = tuple((-before, -after) for before, after in _amounts(rank, cropping))
    return ops.pad_spatial.layer(rank=rank, amounts=amounts, **LAST)
