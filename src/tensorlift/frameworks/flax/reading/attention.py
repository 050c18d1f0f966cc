"""Flax's attention: the layer, the function and the masks."""

from __future__ import annotations

import ast
from typing import Any

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.flax.reading.layers import flag, with_attribute
from tensorlift.frameworks.jax.lifting import read_dtype
from tensorlift.frameworks.jax.lifting.neural import LOWEST
from tensorlift.lifting.arrays import as_flags, rank_of
from tensorlift.lifting.rules import applied, require
from tensorlift.passes.references import References
from tensorlift.pivot import ops
from tensorlift.pivot.code import OMIT, Code, compare, conditional, same, to_node, type_of, unless
from tensorlift.pivot.definitions import attributes_of
from tensorlift.pivot.evidence import examples, known, was
from tensorlift.pivot.info import TensorType, info
from tensorlift.pivot.models import Program
from tensorlift.pivot.nodes import NewLayer, Op
from tensorlift.pivot.notes import note


def _or(value: Any, fallback: Any) -> Any:
    """`value or fallback`, where `None` is a size that the input is to give."""
    if known(value) is None or was(value, int):
        return fallback if known(value) is None else value
    if fallback is None:
        require("a size that may be `None`", value, None)
        return None
    return Code(ast.BoolOp(ast.Or(), [to_node(value), to_node(fallback)]))


def _declare_shared_mask(rate: Any, broadcast_dropout: Any) -> None:
    if not same(known(rate), 0) and not same(known(broadcast_dropout), False):
        message = "each example and head draws its own dropout mask; in Flax they share one"
        note("declared", "dropout-mask", message)


def attention(
    num_heads: Any, in_features: Any, qkv_features: Any = None, out_features: Any = None, *,
    in_kv_features: Any = None, broadcast_dropout: Any = True, dropout_rate: Any = 0.0,
    use_bias: Any = True, decode: Any = None, deterministic: Any = None,
) -> Any:  # fmt: skip
    require("decode", decode, False, None)
    _declare_shared_mask(dropout_rate, broadcast_dropout)
    width, others = _or(qkv_features, in_features), _or(in_kv_features, in_features)
    return ops.head_attention.layer(
        in_features=in_features, value_features=others, key_features=others,
        out_features=_or(out_features, None if known(out_features) is None else in_features),
        heads=num_heads, key_size=None if width is None else width // num_heads, value_size=None,
        rate=dropout_rate, bias=use_bias,
    )  # fmt: skip


def _unless_none(value: Any, fallback: Any) -> Any:
    if value is None or None not in examples(value):
        return fallback if value is None else value
    chosen = conditional(compare(value, ast.Is, None), fallback, value)
    info(to_node(chosen)).is_tensor = True
    return chosen


def call_attention(
    layer: Code, inputs_q: Code, inputs_k: Any = None, inputs_v: Any = None, *,
    inputs_kv: Any = None, mask: Any = None, deterministic: Any = None, decode: Any = None,
    is_causal: Any = False, sow_weights: Any = False,
) -> Any:  # fmt: skip
    require("decode", decode, False, None)
    require("the rank of the query", getattr(type_of(inputs_q), "rank", 3), 3)
    key = _unless_none(inputs_k if inputs_kv is None else inputs_kv, inputs_q)
    value = _unless_none(inputs_v, key)
    ranks = {seen.rank for seen in examples(mask) if isinstance(seen, TensorType)}
    if 3 in ranks or 1 in ranks:  # Its first axis is that of the heads, and not that of the batch.
        require("the rank of the mask", len(examples(mask)) == 1 or type_of(mask) is not None, True)
        mask = ops.index(mask, (None,) * (4 - rank_of(mask)))
    return applied(
        layer, inputs_q, value, OMIT if same(key, value) else key, mask=unless(mask, None),
        causal=unless(is_causal, False), **flag(deterministic),
    )  # fmt: skip


def call_self_attention(
    layer: Code, inputs_q: Code, mask: Any = None, deterministic: Any = None
) -> Any:
    return call_attention(layer, inputs_q, mask=mask, deterministic=deterministic)


def keep_empty_rows(program: Program) -> None:
    """Where a mask leaves a query no key, Flax takes the mean of the values."""
    references = References(program)
    for call in references.applications():
        masked = any(entry.arg == "mask" for entry in call.keywords)
        for layer in references.sources(call.callee) if masked else ():
            attends = isinstance(layer, NewLayer) and layer.definition is ops.head_attention
            if attends and isinstance(layer, NewLayer) and "empty_rows" not in attributes_of(layer):
                with_attribute(layer, "empty_rows", "mean")


def _optional(operand: Any, plain: Code, change: Any) -> Any:
    """`change(plain)`, unless `operand` is `None` now or when it runs."""
    if operand is None or (examples(operand) and None not in examples(operand)):
        return plain if operand is None else change(plain)
    chosen = conditional(compare(operand, ast.Is, None), plain, change(plain))
    info(to_node(chosen)).is_tensor = True
    return chosen


def attention_weights(
    query: Code, key: Code, bias: Any = None, mask: Any = None, *, broadcast_dropout: Any = True,
    dropout_rng: Any = None, dropout_rate: Any = 0.0, deterministic: Any = False,
    is_causal: Any = False, dtype: Any = None,
) -> Any:  # fmt: skip
    scaled = ops.multiply(query, ops.shape_of(query)[-1] ** -0.5)
    scores = ops.einsum(scaled, key, equation="...qhd,...khd->...hqk")
    if bias is not None:
        scores = ops.add(scores, _unless_none(bias, 0.0))
    if is_causal:
        steps = (ops.shape_of(x)[-3] for x in (query, key))
        scores = ops.where(_lower_triangle((*steps,), "bool"), scores, LOWEST)
    scores = _optional(mask, scores, lambda x: ops.where(as_flags(mask), x, LOWEST))
    weights = ops.softmax(scores, axis=-1)
    if same(known(dropout_rate), 0) or same(known(deterministic), True):
        return weights
    _declare_shared_mask(dropout_rate, broadcast_dropout)
    return ops.dropout(weights, rate=dropout_rate)


def attend(
    query: Code, key: Code, value: Code, bias: Any = None, mask: Any = None, *,
    broadcast_dropout: Any = True, dropout_rng: Any = None, dropout_rate: Any = 0.0,
    deterministic: Any = False, is_causal: Any = False, dtype: Any = None,
) -> Any:  # fmt: skip
    weights = attention_weights(
        query, key, bias, mask, broadcast_dropout=broadcast_dropout, dropout_rate=dropout_rate,
        deterministic=deterministic, is_causal=is_causal,
    )  # fmt: skip
    return ops.einsum(weights, value, equation="...hqk,...khd->...qhd")


def _lower_triangle(shape: tuple[Any, ...], dtype: Any) -> Code:
    return ops.triangle(ops.full(1, shape=shape, dtype=dtype), upper=False, diagonal=0)


def _as_dtype(mask: Code, dtype: Any, now: str | None) -> Code:
    wanted = read_dtype(dtype, "float32")
    return mask if same(wanted, now) else ops.cast(mask, dtype=wanted)


def attention_mask(
    query_input: Code, key_input: Code, pairwise_fn: Any = None, extra_batch_dims: Any = 0,
    dtype: Any = None,
) -> Any:  # fmt: skip
    require("extra_batch_dims", extra_batch_dims, 0)
    everything = slice(None)
    rows = ops.index(query_input, (..., None, everything, None))
    columns = ops.index(key_input, (..., None, None, everything))
    flags = all(getattr(type_of(x), "dtype", None) == "bool" for x in (query_input, key_input))
    match None if pairwise_fn is None else to_node(pairwise_fn):
        case None:
            pair = ops.bitwise_and if flags else ops.multiply
        case ast.Lambda(arguments, Op(attributes=[]) as body) if [
            getattr(operand, "id", None) for operand in body.operands
        ] == [entry.arg for entry in arguments.args]:
            pair = body.definition
        case _:
            raise UnsupportedError(
                "this `pairwise_fn` has no translation", help="name a function of `jax.numpy`"
            )
    return _as_dtype(pair(rows, columns), dtype, "bool" if pair is ops.bitwise_and else None)


def causal_mask(x: Code, extra_batch_dims: Any = 0, dtype: Any = None) -> Any:
    require("extra_batch_dims", extra_batch_dims, 0)
    sizes = [ops.shape_of(x)[axis] for axis in range(rank_of(x))]
    return _lower_triangle((*sizes[:-1], 1, sizes[-1], sizes[-1]), read_dtype(dtype, "float32"))


def combine_masks(*masks: Any, dtype: Any = None) -> Any:
    given = [mask for mask in masks if mask is not None]
    optional = [mask for mask in given if None in examples(mask)]
    sure = [mask for mask in given if not any(mask is other for other in optional)]
    if not sure:
        first, *others = optional or [None]
        if first is None:
            return None
        with_first = _joined([first], others, dtype)
        return conditional(
            compare(first, ast.Is, None), combine_masks(*others, dtype=dtype), with_first
        )
    return _joined(sure, optional, dtype)


def _joined(sure: list[Code], optional: list[Code], dtype: Any) -> Any:
    joined = as_flags(sure[0])
    for mask in sure[1:]:
        joined = ops.bitwise_and(joined, as_flags(mask))
    for mask in optional:
        joined = _optional(mask, joined, lambda x, mask=mask: ops.bitwise_and(x, as_flags(mask)))
    return _as_dtype(joined, dtype, "bool")
