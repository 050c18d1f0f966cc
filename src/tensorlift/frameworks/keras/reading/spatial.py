"""Pools, patches and crops as functions, and Keras's layers that have no twin elsewhere."""

from __future__ import annotations

import ast
import functools
from typing import Any

from tensorlift.frameworks.keras.reading.dialect import reads
from tensorlift.frameworks.keras.reading.registering import LAST, layer, padding_mode
from tensorlift.lifting.arrays import as_tuple, rank_of
from tensorlift.lifting.rules import mode, require
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, from_node, same, to_node
from tensorlift.pivot.evidence import compact, entries, fixed, was


def _per_axis(value: Any, rank: int) -> Any:
    """TensorFlow also takes a list that has a 1 for the batch and for the channels."""
    if not isinstance(value, tuple | list) and not was(value, tuple | list):
        return value
    listed = tuple(value if isinstance(value, tuple | list) else fixed(value))
    if len(listed) == rank + 2:
        require("the entries for batch and channels", (listed[0], listed[-1]), (1, 1))
        return listed[1:-1]
    return listed * rank if len(listed) == 1 else listed


def _pool(
    definition: Any, inputs: Code, pool_size: Any, strides: Any = None, padding: Any = "valid"
) -> Any:
    rank = rank_of(inputs) - 2
    return definition(
        inputs, rank=rank, kernel=_per_axis(pool_size, rank), ceil_mode=False, **LAST,
        stride=_per_axis(pool_size if strides is None else strides, rank),
        padding=padding_mode(padding),
        **({"count_padding": False} if definition is ops.average_pool else {}),
    )  # fmt: skip


for _name, _raw, _definition in (
    ("max", "max", ops.max_pool),
    ("average", "avg", ops.average_pool),
):
    _paths = (f"tf.nn.{_raw}_pool{rank}" for rank in ("", "1d", "2d", "3d"))
    reads(f"ops.{_name}_pool", *_paths)(functools.partial(_pool, _definition))


def _adaptive(definition: Any, inputs: Code, output_size: Any) -> Any:
    return definition(inputs, rank=rank_of(inputs) - 2, size=as_tuple(output_size), **LAST)


reads("ops.adaptive_max_pool")(functools.partial(_adaptive, ops.adaptive_max_pool))
reads("ops.adaptive_average_pool")(functools.partial(_adaptive, ops.adaptive_average_pool))


def resized(x: Code, size: Any, *, rank: int, method: str, align_corners: Any = False) -> Any:
    """A resize, by whole factors where the size is written as multiples of that of `x`."""
    factors = []
    for axis, entry in enumerate(size if isinstance(size, tuple) else (), start=1):
        match to_node(entry):
            case ast.BinOp(old, ast.Mult(), factor) if same(Code(old), ops.shape_of(x)[axis]):
                factors += [from_node(factor)] if was(from_node(factor), int) else []
    scaled = len(factors) == rank
    return ops.resize(
        x, rank=rank, size=None if scaled else size, scale=compact(factors) if scaled else None,
        method=method, align_corners=align_corners, **LAST,
    )  # fmt: skip


@reads("ops.image.resize")
def _resize(images: Code, size: Any, interpolation: Any = "bilinear") -> Any:
    method = mode("interpolation", interpolation, {"bilinear": "linear", "nearest": "nearest"})
    return resized(images, as_tuple(size), rank=2, method=method)


@reads("tf.image.resize")
def _raw_resize(images: Code, size: Any, method: Any = "bilinear") -> Any:
    return _resize(images, size, method)


@reads("ops.image.extract_patches")
def _patches(
    images: Code, size: Any, strides: Any = None, dilation_rate: Any = 1, padding: Any = "valid"
) -> Any:
    return ops.patches(
        images, kernel=as_tuple(size), stride=as_tuple(size if strides is None else strides),
        padding=padding_mode(padding), dilation=as_tuple(dilation_rate), channels_inside=True,
        **LAST,
    )  # fmt: skip


@reads("tf.image.extract_patches")
def _raw_patches(images: Code, sizes: Any, strides: Any, rates: Any, padding: Any) -> Any:
    return _patches(images, *(_per_axis(value, 2) for value in (sizes, strides, rates)), padding)


@reads("tf.nn.space_to_depth")
def _to_depth(input: Code, block_size: Any) -> Any:
    return _patches(input, block_size)


@reads("tf.nn.depth_to_space")
def _to_space(input: Code, block_size: Any) -> Any:
    return ops.depth_to_space(input, factor=block_size, **LAST)


@layer("CenterCrop")
def _center_crop(height: Any, width: Any) -> Any:
    return ops.center_crop.layer(size=(height, width), **LAST)


@layer("Dot")
def _dot_layer(axes: Any, normalize: Any = False) -> Any:
    return ops.row_products.layer(axes=entries(as_tuple(axes), 2), normalize=normalize)


@reads("layers.dot")
def _dot(inputs: Any, axes: Any = -1, normalize: Any = False, name: Any = None) -> Any:
    return ops.row_products(inputs, axes=entries(as_tuple(axes), 2), normalize=normalize)
