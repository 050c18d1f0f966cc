"""Attention and Transformer layers as `torch.nn` has them, and the names in their calls."""

from __future__ import annotations

from typing import Any

from tensorlift.frameworks.torch.writing.names import nn, writes_layer
from tensorlift.passes.references import References
from tensorlift.pivot import ops
from tensorlift.pivot.code import OMIT, from_node, unless
from tensorlift.pivot.nodes import NewLayer

_ENCODER = {"attn_mask": "src_mask", "key_padding_mask": "src_key_padding_mask"}
_DECODER = {
    "attn_mask": "tgt_mask", "key_padding_mask": "tgt_key_padding_mask",
    "cross_mask": "memory_mask", "cross_padding_mask": "memory_key_padding_mask",
    "source_attn_mask": "src_mask", "source_padding_mask": "src_key_padding_mask",
}  # fmt: skip


def name_call_arguments(references: References) -> None:
    """Gives the masks and states in the calls of PyTorch's own layers the names they have there."""
    for call in references.applications():
        made = references.layers(call.callee) if call.keywords else []
        names = next((_names(layer) for layer in made if isinstance(layer, NewLayer)), {})
        for entry in call.keywords:
            entry.arg = names.get(str(entry.arg), entry.arg)
        if call.keywords and call.keywords[0].arg in ("hx", "memory") and len(call.args) == 1:
            call.args.append(call.keywords.pop(0).value)


def _names(layer: NewLayer) -> dict[str, str]:
    if layer.definition in (ops.recurrent, ops.recurrent_cell):
        return {"state": "hx"}
    if layer.definition is ops.split_attention:
        return {"average_weights": "average_attn_weights"}
    if layer.definition is ops.encoder_decoder:
        return _DECODER
    if layer.definition not in (ops.transformer_block, ops.transformer_stack):
        return {}
    if from_node(layer.get("decoder")):
        return _DECODER
    return _ENCODER | ({"attn_mask": "mask"} if layer.definition is ops.transformer_stack else {})


@writes_layer(ops.split_attention)
def _attention(
    *, width: Any, heads: Any, rate: Any, bias: Any, batch_first: Any, widths: Any = (OMIT, OMIT)
) -> Any:
    return nn.MultiheadAttention(
        width, heads, dropout=unless(rate, 0), bias=unless(bias, True), kdim=widths[0],
        vdim=widths[1], batch_first=unless(batch_first, False),
    )  # fmt: skip


def _block_options(
    *, hidden: Any, rate: Any, activation: Any, epsilon: Any, batch_first: Any, norm_first: Any,
    bias: Any,
) -> dict[str, Any]:  # fmt: skip
    return {
        "dim_feedforward": unless(hidden, 2048),
        "dropout": unless(rate, 0.1),
        "activation": unless(activation, "relu"),
        "layer_norm_eps": unless(epsilon, 1e-5),
        "batch_first": unless(batch_first, False),
        "norm_first": unless(norm_first, False),
        "bias": unless(bias, True),
    }


@writes_layer(ops.transformer_block)
def _block(*, decoder: bool, width: Any, heads: Any, **options: Any) -> Any:
    kind = nn.TransformerDecoderLayer if decoder else nn.TransformerEncoderLayer
    return kind(width, heads, **_block_options(**options))


@writes_layer(ops.transformer_stack)
def _stack(*, decoder: bool, block: Any, depth: Any, norm: Any, skips_padding: Any) -> Any:
    return (nn.TransformerDecoder if decoder else nn.TransformerEncoder)(
        block, depth, norm=unless(norm, None),
        enable_nested_tensor=OMIT if decoder else unless(skips_padding, True),
    )  # fmt: skip


@writes_layer(ops.encoder_decoder)
def _transformer(
    *, width: Any, heads: Any, encoder_depth: Any, decoder_depth: Any, **options: Any
) -> Any:
    return nn.Transformer(width, heads, encoder_depth, decoder_depth, **_block_options(**options))
