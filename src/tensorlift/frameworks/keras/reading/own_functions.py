"""The functions that our own Keras output defines, back to the ops that they stand for."""

from __future__ import annotations

import ast
import functools
from typing import Any

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.keras.reading.dialect import DIALECT
from tensorlift.frameworks.keras.reading.registering import LAST
from tensorlift.frameworks.keras.reading.spatial import resized
from tensorlift.frameworks.keras.reading.tensors import as_tuple, padded, rank_of
from tensorlift.frameworks.keras.writing.names import (
    attention_helpers,
    helpers,
    sequence_helpers,
    spatial_helpers,
)
from tensorlift.lifting.custom import copies
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, builtin, from_node, same, to_node
from tensorlift.pivot.definitions import is_op
from tensorlift.pivot.evidence import compact, entries, fixed, was
from tensorlift.pivot.info import info
from tensorlift.pivot.nodes import Op

reads = DIALECT.helpers


def _same_names(definition: Any, operands: int, /, **given: Any) -> Any:
    """For a helper whose parameters are the op's operands, and then its attributes by name."""
    names = [name for name in definition.signature.parameters][:operands]
    values = [given.pop(name) for name in names]
    return definition(*values, **given)


for _helper, _definition in (
    (helpers.flatten, ops.flatten), (helpers.split_every, ops.split_every),
    (helpers.normalize, ops.normalize), (helpers.variance, ops.variance),
    (helpers.deviation, ops.standard_deviation),
    (helpers.lower_median, ops.lower_median), (helpers.top_k, ops.top_k),
    (helpers.unflatten, ops.unflatten), (helpers.is_tensor, ops.is_array),
    (helpers.learned_weights, ops.model_weights), (spatial_helpers.put_along, ops.put_along),
    (sequence_helpers.pack, ops.pack_steps), (sequence_helpers.unpack, ops.unpack_steps),
):  # fmt: skip
    reads(_helper)(functools.partial(_same_names, _definition, _definition.operand_count))
reads(helpers.cross_entropy, reduction=("mean", "sum", "none"))(
    functools.partial(_same_names, ops.class_loss, 2)
)
reads(helpers.add_bias)(lambda x, bias: ops.add_optional(x, bias))
reads(helpers.norm)(lambda x, **along: ops.vector_norm(x, order=2, **along))


@reads(helpers.clone)
@copies
def _clone(thing: Code) -> Any:
    return ops.copy_layer(thing)


@reads(attention_helpers.attend)
def _attend(query: Code, key: Code, value: Code, mask: Any, seed: Any, **options: Any) -> Any:
    return ops.attend(query, key, value, mask, **options)


# Images


def _spatial(definition: Any, /, x: Code, **given: Any) -> Any:
    short = {name: compact(value) for name, value in given.items()}
    return definition(x, rank=rank_of(x) - 2, **short, **LAST)


for _helper, _definition in (
    (helpers.padded_max_pool, ops.max_pool), (helpers.padded_average_pool, ops.average_pool),
    (helpers.pixel_shuffle, ops.pixel_shuffle), (helpers.pixel_unshuffle, ops.pixel_unshuffle),
    (helpers.response_norm, ops.response_norm), (spatial_helpers.group_norm, ops.normalize_groups),
    (spatial_helpers.shuffle_channels, ops.shuffle_channels),
):  # fmt: skip
    reads(_helper)(functools.partial(_spatial, _definition))
reads(spatial_helpers.patches)(functools.partial(_spatial, ops.patches, channels_inside=False))
reads(spatial_helpers.pad_or_crop)(lambda x, amounts, value: padded(x, amounts, "constant", value))
reads(helpers.extend)(lambda x, amounts, wrap: padded(x, amounts, "wrap" if wrap else "edge", 0))


@reads(helpers.convolve, padding=(0, "same", "valid"))
def _convolve(x: Code, weight: Code, **window: Any) -> Any:
    return ops.convolve(x, weight, rank=rank_of(x) - 2, **window, **LAST)


@reads(helpers.scaled_size)
def _scaled_size(x: Code, scale: Any) -> Any:
    factors = entries(scale, rank_of(x) - 2)
    sizes = (ops.shape_of(x)[axis] * factor for axis, factor in enumerate(factors, start=1))
    return tuple(
        size if was(factor, int) else builtin("int")(size) for size, factor in zip(sizes, factors)
    )


@reads(helpers.resample, method=("floor", "nearest", "linear", "cubic"))
def _resample(x: Code, size: Any, method: Any, align_corners: Any, scale: Any) -> Any:
    options = {"rank": rank_of(x) - 2, "method": fixed(method), "align_corners": align_corners}
    if scale is None:
        return resized(x, as_tuple(size), **options)
    if not same(size, _scaled_size(x, scale)):
        raise UnsupportedError("this size does not follow from `scale`", help="pass only one")
    return ops.resize(x, size=None, scale=compact(scale), **options, **LAST)


# Picks and updates


def _entry(value: Any) -> Any:
    """Inside brackets, a slice has a syntax of its own."""
    match to_node(value):
        case ast.Call(ast.Name("slice"), bounds):
            return slice(*map(from_node, bounds))
    return value


reads(spatial_helpers.pick)(lambda x, positions: ops.index(x, positions))


@reads(spatial_helpers.take_at)
def _take_at(x: Code, entries: tuple[Any, ...]) -> Any:
    listed = tuple(map(_entry, entries))
    return ops.index(x, listed if len(listed) > 1 else listed[0])


@reads(spatial_helpers.places_of)
def _places(x: Code) -> Any:
    numbers = ops.arange(start=0, stop=ops.count_elements(x), step=1, dtype="int32")
    return ops.reshape(numbers, shape=ops.shape_of(x))


@reads(spatial_helpers.with_values)
def _with_values(x: Code, places: Code, values: Any, add: Any) -> Any:
    picked = to_node(places)
    if is_op(picked, ops.index, ops.pick) and same(add, False):
        assert isinstance(picked, Op)
        whole, index = picked.operands[0], Code(picked.operands[1])
        if picked.definition is ops.pick and (axis := fixed(from_node(picked.get("axis")))):
            index = Code(to_node((*[slice(None)] * (axis % rank_of(x)), index)))
        if same(Code(whole), _places(x)):
            made = ops.with_part(x, index, values)
            info(to_node(made)).is_tensor = True
            return made
    raise UnsupportedError(
        "these places have no translation", help="index `places_of` right in the call"
    )
