"""Attention and Transformer layers for generated Keras models, copied in where they are used."""

import math
from typing import Any

import keras
from keras import layers, ops


def attention_weights(query: Any, key: Any, mask: Any = None, scale: Any = None) -> Any:
    """The weight of each key. `mask` keeps or adds, and gives zeros where it keeps no key."""
    scores = ops.matmul(query, ops.swapaxes(key, -2, -1))
    scores = scores * (query.shape[-1] ** -0.5 if scale is None else scale)
    if mask is None:
        return ops.softmax(scores)
    is_boolean = keras.backend.standardize_dtype(mask.dtype) == "bool"
    bias = ops.cast(ops.where(mask, 0.0, -math.inf) if is_boolean else mask, scores.dtype)
    empty = ops.all(bias == -math.inf, axis=-1, keepdims=True)
    return ops.where(empty, 0.0, ops.softmax(scores + ops.where(empty, 0.0, bias)))


def attend(
    query: Any,
    key: Any,
    value: Any,
    mask: Any = None,
    causal: bool = False,
    scale: Any = None,
    rate: float = 0.0,
    seed: Any = None,
) -> Any:
    """Scaled dot-product attention over (..., steps, features), with dropout of the weights."""
    if causal:
        mask = ops.tri(ops.shape(query)[-2], ops.shape(key)[-2], dtype="bool")
    weights = attention_weights(query, key, mask, scale)
    return ops.matmul(keras.random.dropout(weights, rate, seed=seed) if rate else weights, value)


def score_bias(mask: Any) -> Any:
    """What a mask adds to the scores. A boolean one is true where a key is blocked."""
    is_boolean = keras.backend.standardize_dtype(mask.dtype) == "bool"
    return ops.where(mask, -math.inf, 0.0) if is_boolean else mask


class MultiheadAttention(layers.Layer):
    """Returns the output and the weights. `key_padding_mask` and `attn_mask` block or add."""

    def __init__(
        self,
        width: int,
        heads: int,
        dropout: float = 0.0,
        use_bias: bool = True,
        batch_first: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.width, self.heads, self.batch_first = width, heads, batch_first
        self.projections = [layers.Dense(width, use_bias=use_bias) for _ in range(4)]
        self.dropout = layers.Dropout(dropout)

    def split_heads(self, x: Any) -> Any:
        x = ops.reshape(x, (*ops.shape(x)[:2], self.heads, self.width // self.heads))
        return ops.transpose(x, (0, 2, 1, 3) if self.batch_first else (1, 2, 0, 3))

    def call(
        self,
        query: Any,
        key: Any,
        value: Any,
        *,
        key_padding_mask: Any = None,
        attn_mask: Any = None,
        need_weights: bool = True,
        average_weights: bool = True,
    ) -> Any:
        pairs = zip(self.projections, (query, key, value))
        queries, keys, values = (self.split_heads(project(x)) for project, x in pairs)
        bias: Any = None if attn_mask is None else score_bias(attn_mask)
        if attn_mask is not None and len(attn_mask.shape) == 3:
            bias = ops.reshape(bias, (-1, self.heads, *ops.shape(bias)[1:]))
        if key_padding_mask is not None:
            padding = score_bias(key_padding_mask)[:, None, None]
            bias = padding if attn_mask is None else bias + padding
        weights = self.dropout(attention_weights(queries, keys, bias))
        order = (0, 2, 1, 3) if self.batch_first else (2, 0, 1, 3)
        mixed = ops.transpose(ops.matmul(weights, values), order)
        output = self.projections[3](ops.reshape(mixed, ops.shape(query)))
        if not need_weights:
            return output, None
        return output, ops.mean(weights, axis=1) if average_weights else weights


class MaskedAttention(layers.Layer):
    """Multi-head attention in which a query without keys takes the mean of the values."""

    def __init__(
        self,
        heads: int,
        key_dim: int,
        dropout: float,
        features: Any = None,
        use_bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.heads, self.key_dim, self.features = heads, key_dim, features
        self.projections = [layers.Dense(heads * key_dim, use_bias=use_bias) for _ in range(3)]
        self.dropout, self.use_bias = layers.Dropout(dropout), use_bias

    def build(self, query_shape: Any) -> None:
        self.merge = layers.Dense(self.features or query_shape[-1], use_bias=self.use_bias)

    def call(
        self,
        query: Any,
        value: Any,
        key: Any = None,
        *,
        attention_mask: Any = None,
        use_causal_mask: bool = False,
    ) -> Any:
        q, k, v = (
            ops.reshape(project(x), (*ops.shape(x)[:2], self.heads, self.key_dim))
            for project, x in zip(self.projections, (query, value if key is None else key, value))
        )
        scores = ops.einsum("bqhd,bkhd->bhqk", q, k) * self.key_dim**-0.5
        if attention_mask is not None:
            mask = ops.cast(attention_mask, "bool")
            scores = ops.where(mask[:, None] if ops.ndim(mask) == 3 else mask, scores, -1e30)
        if use_causal_mask:
            scores = ops.where(ops.tri(*ops.shape(scores)[2:], dtype="bool"), scores, -1e30)
        mixed = ops.einsum("bhqk,bkhd->bqhd", self.dropout(ops.softmax(scores)), v)
        return self.merge(ops.reshape(mixed, (*ops.shape(query)[:2], self.heads * self.key_dim)))


class TransformerBlock(layers.Layer):
    """Self-attention and a feed-forward network. A `decoder` attends to a memory in between."""

    def __init__(
        self,
        width: int,
        heads: int,
        hidden: int,
        dropout: float = 0.1,
        activation: Any = "relu",
        epsilon: float = 1e-5,
        batch_first: bool = True,
        norm_first: bool = False,
        use_bias: bool = True,
        decoder: bool = False,
    ) -> None:
        super().__init__()
        self.norm_first, self.decoder = norm_first, decoder
        self.attention = MultiheadAttention(width, heads, dropout, use_bias, batch_first)
        if decoder:
            self.cross = MultiheadAttention(width, heads, dropout, use_bias, batch_first)
        self.expand = layers.Dense(hidden, activation=activation, use_bias=use_bias)
        self.contract = layers.Dense(width, use_bias=use_bias)
        self.norms = [
            layers.LayerNormalization(epsilon=epsilon, center=use_bias) for _ in range(2 + decoder)
        ]
        self.dropout = layers.Dropout(dropout)

    def add(self, x: Any, y: Any, norm: Any) -> Any:
        return x + self.dropout(y) if self.norm_first else norm(x + self.dropout(y))

    def call(
        self,
        x: Any,
        *,
        memory: Any = None,
        attn_mask: Any = None,
        key_padding_mask: Any = None,
        cross_mask: Any = None,
        cross_padding_mask: Any = None,
    ) -> Any:
        y = self.norms[0](x) if self.norm_first else x
        y, _ = self.attention(y, y, y, key_padding_mask=key_padding_mask, attn_mask=attn_mask)
        x = self.add(x, y, self.norms[0])
        if self.decoder:
            y = self.norms[1](x) if self.norm_first else x
            y, _ = self.cross(
                y, memory, memory, key_padding_mask=cross_padding_mask, attn_mask=cross_mask
            )
            x = self.add(x, y, self.norms[1])
        y = self.expand(self.norms[-1](x) if self.norm_first else x)
        return self.add(x, self.contract(self.dropout(y)), self.norms[-1])


def called_once(block: Any, width: int, decoder: bool = False) -> Any:
    """`block` with its weights made now, as the model never calls it."""
    x = ops.zeros((1, 1, width))
    if decoder:
        block(x, memory=x)
    else:
        block(x)
    return block


class TransformerStack(layers.Layer):
    """`depth` blocks in a row. With `skip_padding`, inference zeroes the padding at a row's end."""

    def __init__(
        self, make_block: Any, depth: int, norm: Any = None, skip_padding: bool = False
    ) -> None:
        super().__init__()
        self.blocks = [make_block() for _ in range(depth)]
        self.norm, self.skip_padding = norm, skip_padding

    def call(
        self,
        x: Any,
        training: bool = False,
        *,
        memory: Any = None,
        attn_mask: Any = None,
        key_padding_mask: Any = None,
        cross_mask: Any = None,
        cross_padding_mask: Any = None,
    ) -> Any:
        for block in self.blocks:
            x = block(
                x,
                memory=memory,
                attn_mask=attn_mask,
                key_padding_mask=key_padding_mask,
                cross_mask=cross_mask,
                cross_padding_mask=cross_padding_mask,
            )
        if (
            self.skip_padding
            and key_padding_mask is not None
            and attn_mask is None
            and not training
        ):
            padded = ops.cast(key_padding_mask, "bool")
            x = ops.where(padded[..., None] & ops.all(padded[:, 1:] | ~padded[:, :-1]), 0.0, x)
        return x if self.norm is None else self.norm(x)


class Transformer(layers.Layer):
    """An encoder and a decoder."""

    def __init__(self, encoder: Any, decoder: Any) -> None:
        super().__init__()
        self.encoder, self.decoder = encoder, decoder

    def call(
        self,
        source: Any,
        target: Any,
        *,
        source_attn_mask: Any = None,
        source_padding_mask: Any = None,
        attn_mask: Any = None,
        key_padding_mask: Any = None,
        cross_mask: Any = None,
        cross_padding_mask: Any = None,
    ) -> Any:
        memory = self.encoder(
            source, attn_mask=source_attn_mask, key_padding_mask=source_padding_mask
        )
        return self.decoder(
            target,
            memory=memory,
            attn_mask=attn_mask,
            key_padding_mask=key_padding_mask,
            cross_mask=cross_mask,
            cross_padding_mask=cross_padding_mask,
        )
