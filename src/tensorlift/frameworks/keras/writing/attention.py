"""Attention in Keras: its own layer where that means the same, and else a helper."""

from __future__ import annotations

import ast
from typing import Any

from tensorlift.frameworks.keras.writing.names import attention_helpers as helpers
from tensorlift.frameworks.keras.writing.names import helpers as general
from tensorlift.frameworks.keras.writing.names import layers, writes, writes_layer
from tensorlift.passes.attention import (
    drop_weights,
    leaves_padding_out,
    settle_stack,
    takes_only_output,
)
from tensorlift.passes.references import References
from tensorlift.pivot import ops
from tensorlift.pivot.code import OMIT, Code, from_node, same, to_node, unless
from tensorlift.pivot.evidence import known
from tensorlift.pivot.info import info
from tensorlift.pivot.models import Program
from tensorlift.pivot.nodes import Apply, NewLayer
from tensorlift.pivot.statements import parameters


@writes(ops.attend)
def _attend(
    query: Code, key: Code, value: Code, mask: Code, *, causal: Any, scale: Any, rate: Any,
    seed: Any = OMIT,
) -> Any:  # fmt: skip
    return helpers.attend(
        query, key, value, mask=unless(mask, None), causal=unless(causal, False),
        scale=unless(scale, None), rate=unless(rate, 0), seed=seed,
    )  # fmt: skip


def prefer_native_attention(program: Program) -> None:
    """Marks the layers whose calls have no masks and drop the weights, and rewrites the calls."""
    references = References(program)
    _name_head_arguments(references)
    for layer in references.nodes:
        if not isinstance(layer, NewLayer) or layer.definition is not ops.split_attention:
            continue
        calls = [c for c in references.applications() if layer in references.sources(c.callee)]
        if (
            calls
            and same(known(from_node(layer.get("batch_first"))), True)
            and all(references.sources(call.callee) == [layer] for call in calls)
            and all(takes_only_output(call, references) for call in calls)
        ):
            layer.attributes.append(ast.keyword("native", ast.Constant(True)))
            for call in calls:
                _rewrite_call(call, references)


def _rewrite_call(call: Apply, references: References) -> None:
    query, key, value = call.args
    shared = isinstance(key, ast.Name) and same(Code(key), Code(value))
    call.args, call.keywords = [query, value, *([] if shared else [key])], []
    drop_weights(call, references)


@writes_layer(ops.split_attention)
def _attention(
    *, width: Any, heads: Any, rate: Any, bias: Any, batch_first: Any, native: bool = False
) -> Any:
    options = {"dropout": unless(rate, 0), "use_bias": unless(bias, True)}
    if native:
        return layers.MultiHeadAttention(heads, width // heads, **options)
    return helpers.MultiheadAttention(
        width, heads, **options, batch_first=unless(batch_first, True)
    )


@writes_layer(ops.head_attention)
def _head_attention(
    *, in_features: Any, value_features: Any, key_features: Any, out_features: Any, heads: Any,
    key_size: Any, value_size: Any, rate: Any, bias: Any, empty_rows: str | None = None,
) -> Any:  # fmt: skip
    if empty_rows and not same(known(rate), 0):
        # With dropout, Keras's own layer gives zeros for a query that keeps no key.
        return helpers.MaskedAttention(
            heads, key_size, rate, features=unless(out_features, None), use_bias=unless(bias, True)
        )
    return layers.MultiHeadAttention(
        heads, key_size, value_dim=OMIT if value_size is None else unless(value_size, key_size),
        dropout=unless(rate, 0), use_bias=unless(bias, True),
        output_shape=OMIT if out_features is None else unless(out_features, in_features),
    )  # fmt: skip


def _name_head_arguments(references: References) -> None:
    names = {
        "mask": "attention_mask",
        "causal": "use_causal_mask",
        "return_scores": "return_attention_scores",
    }
    for call in references.applications():
        made = references.layers(call.callee) if call.keywords else []
        if any(getattr(layer, "definition", None) is ops.head_attention for layer in made):
            for entry in call.keywords:
                entry.arg = names.get(str(entry.arg), entry.arg)


def _block_options(
    *, rate: Any, activation: Any, epsilon: Any, batch_first: Any, norm_first: Any, bias: Any
) -> dict[str, Any]:
    return {
        "dropout": unless(rate, 0.1),
        "activation": unless(activation, "relu"),
        "epsilon": unless(epsilon, 1e-5),
        "batch_first": unless(batch_first, True),
        "norm_first": unless(norm_first, False),
        "use_bias": unless(bias, True),
    }


@writes_layer(ops.transformer_block)
def _block(*, decoder: bool, width: Any, heads: Any, hidden: Any, **options: Any) -> Any:
    return helpers.TransformerBlock(
        width, heads, hidden, **_block_options(**options), decoder=unless(decoder, False)
    )


def make_stacked_blocks(program: Program) -> None:
    """Gives each stack a function that makes its blocks, in the place of a block to copy."""
    references = References(program)
    called = {
        thing for call in references.applications() for thing in references.sources(call.callee)
    }
    for stack in references.nodes:
        if not isinstance(stack, NewLayer) or stack.definition is not ops.transformer_stack:
            continue
        given, block = stack.get("block"), settle_stack(stack, references)
        targets = getattr(references.parents[block], "targets", [])
        if block in called or any(isinstance(target, ast.Attribute) for target in targets):
            stack.set("block", ast.Lambda(parameters([]), to_node(general.clone(given))))
        elif not isinstance(references.parents[block], ast.Lambda):
            info(block).site = None  # Its weights are the stack's.
            maker = ast.Lambda(parameters([]), block)
            if len(targets) == 1 and references.uses(targets[0]) == [given]:
                references.block_of(statement := references.statement(block)).remove(statement)
                stack.set("block", maker)
            else:
                references.replace(block, maker)


@writes_layer(ops.transformer_stack)
def _stack(*, decoder: bool, block: Any, depth: Any, norm: Any, skips_padding: Any) -> Any:
    return helpers.TransformerStack(
        block, depth, norm=unless(norm, None), skip_padding=unless(skips_padding, False)
    )


@writes_layer(ops.encoder_decoder)
def _transformer(*, encoder_depth: Any, decoder_depth: Any, **settings: Any) -> Any:
    def stack(decoder: bool, depth: Any) -> Any:
        block = ast.Lambda(parameters([]), to_node(_block(decoder=decoder, **settings)))
        norm = layers.LayerNormalization(
            epsilon=settings["epsilon"], center=unless(settings["bias"], True)
        )
        skips = leaves_padding_out(not decoder, **settings)
        return _stack(decoder=decoder, block=block, depth=depth, norm=norm, skips_padding=skips)

    return helpers.Transformer(stack(False, encoder_depth), stack(True, decoder_depth))
