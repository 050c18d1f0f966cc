"""Attention in Flax: its own layer where that means the same, and else a helper."""

from __future__ import annotations

import ast
from typing import Any

from tensorlift.frameworks.flax.writing.layers import dropout
from tensorlift.frameworks.flax.writing.names import (
    helpers_of,
    nnx,
    rngs,
    writes,
    writes_layer,
)
from tensorlift.frameworks.flax.writing.tensors import activation as any_activation
from tensorlift.frameworks.flax.writing.tensors import gelu_layer
from tensorlift.passes.attention import (
    drop_weights,
    leaves_padding_out,
    settle_stack,
    takes_only_output,
)
from tensorlift.passes.references import References
from tensorlift.pivot import ops
from tensorlift.pivot.code import OMIT, Code, same, to_node, type_of, unless
from tensorlift.pivot.definitions import attributes_of
from tensorlift.pivot.evidence import known, was
from tensorlift.pivot.info import info
from tensorlift.pivot.nodes import Apply, NewLayer
from tensorlift.pivot.statements import parameters

helpers = helpers_of("attention")


@writes(ops.attend)
def _attend(
    query: Code, key: Code, value: Code, mask: Code, *, causal: Any, scale: Any, rate: Any
) -> Any:
    drops = not same(known(rate), 0)
    return helpers.attend(
        query, key, value, mask=unless(mask, None), causal=unless(causal, False),
        scale=unless(scale, None), dropout=dropout(rate) if drops else OMIT,
    )  # fmt: skip


def adapt_attention(references: References) -> None:
    """Marks the layers for which Flax's own will do, and rewrites their calls."""
    for layer in references.nodes:
        if not isinstance(layer, NewLayer):
            continue
        if layer.definition is ops.transformer_stack:
            settle_stack(layer, references)
        if layer.definition not in (ops.split_attention, ops.head_attention):
            continue
        calls = [c for c in references.applications() if layer in references.sources(c.callee)]
        if layer.definition is ops.split_attention and calls:
            _settle_widths(layer, calls[0])
        if calls and all(_fits(layer, call, references) for call in calls):
            layer.attributes.append(ast.keyword("native", ast.Constant(True)))
            for call in calls:
                _rewrite_call(layer, call, references)


def _settle_widths(layer: NewLayer, call: Apply) -> None:
    """The widths of key and value show in a call, where they are not that of the query."""
    widths = [seen.shape[-1] for seen in map(type_of, call.args) if seen]
    if len(widths) == 3 and len({*widths}) > 1 and "widths" not in attributes_of(layer):
        layer.attributes.append(ast.keyword("widths", to_node(tuple(widths[1:]))))


def _fits(layer: NewLayer, call: Apply, references: References) -> bool:
    given = {name: known(value) for name, value in attributes_of(layer).items()}
    widths = given.get("widths") or (given.get("key_features"), given.get("value_features"))
    if references.sources(call.callee) != [layer] or not same(*widths):
        return False
    if layer.definition is ops.split_attention:
        return same(given["batch_first"], True) and takes_only_output(call, references)
    # With dropout, Keras gives zeros for a row without keys, and Flax still the mean of the values.
    takes_mean = same(given["rate"], 0) or given.get("empty_rows") == "mean"
    equal_heads = given["value_size"] is None or same(given["value_size"], given["key_size"])
    return equal_heads and all(
        entry.arg == "causal" or (entry.arg == "mask" and takes_mean and _has_one_rank(entry.value))
        for entry in call.keywords
    )


def _has_one_rank(mask: ast.expr) -> bool:
    """A mask may lack the axis of the heads, which a variable that is `None` cannot be given."""
    seen = type_of(mask)
    return seen is not None and (seen.rank == 4 or not isinstance(mask, ast.Name | ast.Attribute))


def _rewrite_call(layer: NewLayer, call: Apply, references: References) -> None:
    query, key, value = (*call.args, call.args[-1])[:3]
    if layer.definition is ops.head_attention:
        key, value = value, key
    call.args = [query, key, value]
    while len(call.args) > 1 and _are_one(*call.args[-2:]):
        call.args.pop()
    if layer.definition is ops.split_attention:
        call.keywords = []
        drop_weights(call, references)
    for entry in call.keywords:
        if entry.arg == "causal":
            entry.arg = "is_causal"
        elif (seen := type_of(entry.value)) and seen.rank < 4:
            batch = slice(None) if seen.rank == 3 else None
            entry.value = to_node(Code(entry.value)[batch, None])


def _are_one(first: ast.expr, second: ast.expr) -> bool:
    return first is second or (isinstance(first, ast.Name) and same(Code(first), Code(second)))


def _native(heads: Any, width: Any, rate: Any, bias: Any, **sizes: Any) -> Any:
    drops = {"dropout_rate": rate, "broadcast_dropout": False, "deterministic": False}
    others = {name: unless(size, width) for name, size in sizes.items() if size is not None}
    return nnx.MultiHeadAttention(
        heads, width, **others,
        **({} if same(known(rate), 0) else drops), use_bias=unless(bias, True), decode=False,
        rngs=rngs(),
    )  # fmt: skip


@writes_layer(ops.split_attention)
def _split_attention(
    *, width: Any, heads: Any, rate: Any, bias: Any, batch_first: Any, widths: Any = (None, None),
    native: bool = False,
) -> Any:  # fmt: skip
    key_features, value_features = widths
    if native:
        return _native(heads, width, rate, bias, in_kv_features=key_features)
    return helpers.MultiheadAttention(
        width, heads, dropout=unless(rate, 0), use_bias=unless(bias, True),
        batch_first=unless(batch_first, True), key_features=unless(key_features, None),
        value_features=unless(value_features, None), rngs=rngs(),
    )  # fmt: skip


@writes_layer(ops.head_attention)
def _head_attention(
    *, in_features: Any, value_features: Any, key_features: Any, out_features: Any, heads: Any,
    key_size: Any, value_size: Any, rate: Any, bias: Any, empty_rows: str | None = None,
    native: bool = False,
) -> Any:  # fmt: skip
    if native:
        return _native(
            heads, in_features, rate, bias, qkv_features=heads * key_size,
            out_features=out_features, in_kv_features=key_features,
        )  # fmt: skip
    return helpers.MultiHeadAttention(
        (in_features, value_features, key_features), heads, key_size,
        value_size=unless(value_size, None), out_features=unless(out_features, None),
        dropout=unless(rate, 0), use_bias=unless(bias, True),
        zero_empty_rows=OMIT if empty_rows is None else False, rngs=rngs(),
    )  # fmt: skip


@writes_layer(ops.dot_attention, ops.additive_attention)
def _attention(*, scaled: Any, rate: Any, in_features: Any = OMIT) -> Any:
    dropping = OMIT if same(known(rate), 0) else dropout(rate)
    return helpers.Attention(scaled=unless(scaled, False), dropout=dropping, additive=in_features)


@writes_layer(ops.transformer_block)
def _block(
    *, decoder: bool, width: Any, heads: Any, hidden: Any, rate: Any, activation: Any,
    epsilon: Any, batch_first: Any, norm_first: Any, bias: Any,
) -> Any:  # fmt: skip
    if isinstance(activation, str):
        activation = gelu_layer(approximate=False) if activation == "gelu" else OMIT
    elif was(activation, str):
        activation = any_activation(function=activation)
    return helpers.TransformerBlock(
        width, heads, hidden, dropout=unless(rate, 0.1), activation=activation,
        epsilon=unless(epsilon, 1e-5), batch_first=unless(batch_first, True),
        norm_first=unless(norm_first, False), use_bias=unless(bias, True),
        decoder=unless(decoder, False), rngs=rngs(),
    )  # fmt: skip


@writes_layer(ops.transformer_stack)
def _stack(*, decoder: bool, block: Any, depth: Any, norm: Any, skips_padding: Any) -> Any:
    copy = ast.Lambda(parameters([]), to_node(helpers_of("weights").clone(block, rngs=rngs())))
    if isinstance(to_node(block), NewLayer):
        info(to_node(block)).site = None  # Its weights are the stack's.
        copy.body = to_node(block)
    return _stacked(copy, depth, norm, skips_padding)


def _stacked(make_block: ast.Lambda, depth: Any, norm: Any, skips_padding: Any) -> Any:
    return helpers.TransformerStack(
        make_block, depth, norm=unless(norm, None), skip_padding=unless(skips_padding, False)
    )


@writes_layer(ops.encoder_decoder)
def _transformer(*, encoder_depth: Any, decoder_depth: Any, **settings: Any) -> Any:
    def stack(decoder: bool, depth: Any) -> Any:
        block = ast.Lambda(parameters([]), to_node(_block(decoder=decoder, **settings)))
        norm = writes_layer.table[ops.layer_norm](
            axes=1, shape=settings["width"], epsilon=settings["epsilon"], scale=True,
            bias=settings["bias"],
        )  # fmt: skip
        return _stacked(block, depth, norm, leaves_padding_out(not decoder, **settings))

    return helpers.Transformer(stack(False, encoder_depth), stack(True, decoder_depth))
