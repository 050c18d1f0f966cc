"""Attention, and the Transformer's layers.

A layer with several operands is called with them by position, and with its masks by keyword.
"""

from __future__ import annotations

from typing import Any

from tensorlift.pivot.code import Code
from tensorlift.pivot.definitions import op
from tensorlift.pivot.ops.inference import like_operand
from tensorlift.pivot.sizes import Shape

_PROJECTIONS = dict.fromkeys(("query", "key", "value", "output"), "a dense kernel and its bias")
_BLOCKS = {"parts": "the attentions, the two dense layers and the norms of each block, in turn"}


@op(infer=lambda query, key, value, mask, **_: (*query[:-1], value[-1]))
def attend(
    query: Code, key: Code, value: Code, mask: Code, *, causal: Any, scale: Any, rate: Any
) -> None:
    """Scaled dot-product attention over (..., steps, features), with dropout of the weights.

    `mask` is `None`, true where a key is kept, or added to the scores. A row without keys is zeros.
    """


@op(infer=lambda x, **_: [x, None], weights=_PROJECTIONS)
def split_attention(
    x: Code, *, width: Any, heads: Any, rate: Any, bias: Any, batch_first: Any
) -> None:
    """Attention whose heads divide `width`. Takes query, key and value; gives output and weights.

    `attn_mask` and `key_padding_mask` are true where a key is blocked, or are added to the scores.
    """


def _widths(
    query: Shape, value: Shape, key: Shape | None = None, *, heads: Any, **_: Any
) -> dict[str, Any]:
    return {
        "key_size": query[-1] // heads,
        "in_features": query[-1],
        "value_features": value[-1],
        "key_features": (key or value)[-1],
    }


def _projected(query: Shape, *_others: Shape, out_features: Any, **_: Any) -> Shape:
    return query if out_features is None else (*query[:-1], out_features)


@op(infer=_projected, implicit=_widths, weights=_PROJECTIONS)
def head_attention(
    query: Code, value: Code, key: Code, *, in_features: Any, value_features: Any,
    key_features: Any, out_features: Any, heads: Any, key_size: Any, value_size: Any, rate: Any,
    bias: Any,
) -> None:  # fmt: skip
    """Attention whose heads have sizes of their own. Its masks are true where a step is kept.

    With one more attribute, `empty_rows="mean"`, a query that keeps no key weighs all alike.
    """


def _mixed(query: Shape, value: Shape, *_key: Shape, **_: Any) -> Shape:
    return (*query[:-1], value[-1])


@op(infer=_mixed, weights={"scale": "one number"})
def dot_attention(query: Code, value: Code, key: Code, *, scaled: Any, rate: Any) -> None:
    """Attention by plain dot products, without projections or heads."""


@op(infer=_mixed, implicit=lambda x, *_, **__: {"in_features": x[-1]}, weights={"scale": "in"})
def additive_attention(
    query: Code, value: Code, key: Code, *, in_features: Any, scaled: Any, rate: Any
) -> None:
    """Attention whose score is the weighted sum of `tanh(query + key)`."""


@op(infer=like_operand, weights=_BLOCKS)
def transformer_block(
    x: Code, *, decoder: Any, width: Any, heads: Any, hidden: Any, rate: Any, activation: Any,
    epsilon: Any, batch_first: Any, norm_first: Any, bias: Any,
) -> None:  # fmt: skip
    """Self-attention, for a `decoder` attention to a memory, and a feed-forward network."""


@op(infer=like_operand, weights=_BLOCKS)
def transformer_stack(
    x: Code, *, decoder: Any, block: Any, depth: Any, norm: Any, skips_padding: Any = True
) -> None:
    """`depth` copies of a `transformer_block`, and then the layer `norm` if there is one.

    `skips_padding` is PyTorch's `enable_nested_tensor`.
    """


@op(weights=_BLOCKS)
def encoder_decoder(
    x: Code, *, width: Any, heads: Any, encoder_depth: Any, decoder_depth: Any, hidden: Any,
    rate: Any, activation: Any, epsilon: Any, batch_first: Any, norm_first: Any, bias: Any,
) -> None:  # fmt: skip
    """An encoder and a decoder `transformer_stack`, each with a final norm."""
