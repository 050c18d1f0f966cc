"""Attention as ONNX's `Attention`, with each framework's answer for a query that has no key."""

from __future__ import annotations

import functools
import math
from typing import Any

from tensorlift.frameworks.onnx.building import Tensor, build, cast, node, writes
from tensorlift.frameworks.onnx.models.modules import Settings, writes_layer
from tensorlift.frameworks.onnx.models.rules.layers import projected
from tensorlift.frameworks.onnx.models.weights import Weights
from tensorlift.frameworks.onnx.writing.shapes import positions
from tensorlift.pivot import ops

_BLOCKED = -1e9
"""The score that Keras gives to a key that is masked."""


def projection_count(layer: Settings) -> int:
    return 4 * (1 + bool(layer.bias))


def _projections(weights: Weights) -> list[Weights]:
    size, names = len(weights) // 4, ("query", "key", "value", "output")
    return [weights.part(name, at * size, size) for at, name in enumerate(names)]


def _transposed(x: Tensor) -> Any:
    return build.swap_axes(x, first=-2, second=-1)


def _split(x: Tensor, heads: int) -> Any:
    return build.swap_axes(build.unflatten(x, axis=-1, sizes=(heads, -1)), first=1, second=2)


def _joined(x: Tensor) -> Any:
    return build.flatten(build.swap_axes(x, first=1, second=2), start=2, end=3)


def _past(query: Tensor, key: Tensor) -> Any:
    return positions(query.shape[-2])[:, None] >= positions(key.shape[-2])


def _as_bias(mask: Tensor, dtype: str) -> Tensor:
    return cast(build.where(mask, 0.0, -math.inf) if mask.dtype == "bool" else mask, dtype)


def _combined(first: Tensor | None, second: Tensor | None, dtype: str) -> Any:
    """Two masks, each of which keeps or adds, as one."""
    if first is None or second is None:
        return second if first is None else first
    if first.dtype == second.dtype == "bool":
        return first & second
    return _as_bias(first, dtype) + _as_bias(second, dtype)


def _has_keys(mask: Tensor) -> Any:
    kept = mask if mask.dtype == "bool" else mask != -math.inf
    return build.reduce_any(kept, axis=-1, keepdims=True)


def _weights(query: Tensor, key: Tensor, mask: Tensor | None, scale: Any = None) -> Any:
    """The weight of each key, which is zero throughout a row that has none."""
    if scale is None:
        scale = cast(build.tensor(query.shape[-1], dtype="float32"), query.dtype) ** -0.5
    scores = query @ _transposed(key) * scale
    if mask is None:
        return build.softmax(scores, axis=-1)
    weights = build.softmax(scores + _as_bias(mask, scores.dtype), axis=-1)
    return build.where(_has_keys(mask), weights, 0)


def _native(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, *, causal: bool = False,
    scale: float | None = None, heads: int | None = None,
) -> Any:  # fmt: skip
    """Of (batch, heads, steps, size), or with `heads` of (batch, steps, features).

    A row without keys gives zeros.
    """
    if query.dtype == "float64":
        parts = [_split(x, heads) if heads else x for x in (query, key, value)]
        mask = _combined(mask, _past(query, key) if causal else None, query.dtype)
        mixed = _weights(parts[0], parts[1], mask, scale) @ parts[2]
        return _joined(mixed) if heads else mixed
    if mask is not None:
        mask = _combined(mask, _past(query, key) if causal else None, query.dtype)
        mask = mask if mask.dtype == "bool" else cast(mask, query.dtype)
        # onnxruntime does not broadcast a mask along its last two axes.
        mask = build.expand_dims(mask, axis=[*range(4 - mask.ndim)])
        mask = build.broadcast_to(mask, shape=(*mask.shape[:2], query.shape[-2], key.shape[-2]))
    return node(
        "Attention", query, key, value, mask, shape=(*query.shape[:-1], value.shape[-1]),
        is_causal=1 if causal and mask is None else None, scale=scale, q_num_heads=heads,
        kv_num_heads=heads,
    )  # fmt: skip


@writes(ops.attend)
def _attend(
    query: Tensor, key: Tensor, value: Tensor, mask: Any, *, causal: Any, scale: Any, rate: Any
) -> Any:
    leading = [x.shape[:-2] for x in (query, key, value)]
    stretched = any(1 in sizes and len({*sizes}) > 1 for sizes in zip(*leading))
    plain = {*map(len, leading)} == {2} and not stretched and not isinstance(scale, Tensor)
    if plain and not rate:
        factor = None if scale is None else float(scale)
        return _native(query, key, value, mask, causal=bool(causal), scale=factor)
    mask = _combined(mask, _past(query, key) if causal else None, query.dtype)
    weights = _weights(query, key, mask, scale)
    if rate:  # It is the caller's to pass none in inference.
        kept = build.noise_like(weights, distribution="uniform") >= rate
        weights = build.where(kept, weights / (1 - rate), 0)
    return weights @ value


@writes_layer(ops.split_attention, count=projection_count)
def split_attention(
    layer: Settings, query: Tensor, key: Tensor, value: Tensor, *, key_padding_mask: Any = None,
    attn_mask: Any = None, need_weights: bool = True, average_weights: bool = True,
) -> tuple[Any, Any]:  # fmt: skip
    *inner, outer = _projections(layer.weights)
    given = [
        x if layer.batch_first else build.swap_axes(x, first=0, second=1)
        for x in (query, key, value)
    ]
    query, key, value = map(projected, inner, given)
    blocked, padding = (
        ~mask if getattr(mask, "dtype", None) == "bool" else mask
        for mask in (attn_mask, key_padding_mask)
    )
    if blocked is not None and blocked.ndim == 3:
        blocked = build.unflatten(blocked, axis=0, sizes=(query.shape[0], layer.heads))
    mask = _combined(blocked, None if padding is None else padding[:, None, None], query.dtype)
    output = projected(outer, _native(query, key, value, mask, heads=layer.heads))
    output = output if layer.batch_first else build.swap_axes(output, first=0, second=1)
    if not need_weights:
        return output, None
    weights = _weights(_split(query, layer.heads), _split(key, layer.heads), mask)
    return output, build.reduce_mean(weights, axis=1) if average_weights else weights


@writes_layer(ops.head_attention, count=projection_count)
def _head_attention(
    layer: Settings, query: Tensor, value: Tensor, key: Any = None, *, mask: Any = None,
    query_mask: Any = None, value_mask: Any = None, key_mask: Any = None, causal: bool = False,
    return_scores: bool = False,
) -> Any:  # fmt: skip
    *inner, outer = _projections(layer.weights)
    query, key, value = map(projected, inner, (query, value if key is None else key, value))
    masks = [mask[:, None] if mask.ndim == 3 else mask] if mask is not None else []
    masks += [query_mask[:, None, :, None]] if query_mask is not None else []
    masks += [x[:, None, None] for x in (value_mask, key_mask) if x is not None]
    masks += [_past(query, key)] if causal and (masks or return_scores) else []
    kept = functools.reduce(build.bitwise_and, [cast(x, "bool") for x in masks]) if masks else None
    mixed = _native(query, key, value, kept, causal=causal and kept is None, heads=layer.heads)
    averages = getattr(layer, "empty_rows", None) == "mean" or not (layer.rate or return_scores)
    if kept is not None and averages:
        filled = build.expand_dims(_has_keys(kept), axis=[*range(4 - kept.ndim)])
        heads, mean = (
            build.unflatten(x, axis=-1, sizes=(layer.heads, -1))
            for x in (mixed, build.reduce_mean(value, axis=1, keepdims=True))
        )
        heads = build.where(build.swap_axes(filled, first=1, second=2), heads, mean)
        mixed = build.reshape(heads, shape=mixed.shape)
    output = projected(outer, mixed)
    if not return_scores:
        return output
    return output, _weights(_split(query, layer.heads), _split(key, layer.heads), kept)


def _plain_attention(
    additive: bool, layer: Settings, query: Tensor, value: Tensor, key: Any = None, *,
    query_mask: Any = None, value_mask: Any = None, causal: bool = False,
    return_scores: bool = False,
) -> Any:  # fmt: skip
    key, scale = value if key is None else key, layer.weights.optional("scale", 0)
    scores = build.tanh(query[:, :, None] + key[:, None]) if additive else query @ _transposed(key)
    scores = scores if scale is None else scores * scale
    scores = build.reduce_sum(scores, axis=-1) if additive else scores
    present = None if value_mask is None else cast(value_mask, "bool")[:, None]
    kept = _combined(present, _past(query, key) if causal else None, query.dtype)
    weights = build.softmax(
        scores if kept is None else build.where(kept, scores, _BLOCKED), axis=-1
    )
    weights = weights if kept is None else weights * kept
    output = weights @ value
    output = output if query_mask is None else output * cast(query_mask, output.dtype)[..., None]
    return (output, weights) if return_scores else output


for _definition in (ops.dot_attention, ops.additive_attention):
    writes_layer(_definition, count=lambda layer: int(bool(layer.scaled)))(
        functools.partial(_plain_attention, _definition is ops.additive_attention)
    )
