"""Attention and Transformer layers with the calls and the masks that they have in the source."""

import functools
from typing import Any

import jax.numpy as jnp
from flax import nnx


def attention_weights(query: Any, key: Any, mask: Any = None, scale: Any = None) -> Any:
    """The weight of each key. `mask` keeps or adds, and gives zeros where it keeps no key."""
    scores = query @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    if mask is None:
        return nnx.softmax(scores)
    bias = jnp.where(mask, 0.0, -jnp.inf) if mask.dtype == bool else mask
    empty = (bias == -jnp.inf).all(-1, keepdims=True)
    return jnp.where(empty, 0, nnx.softmax(scores + jnp.where(empty, 0, bias)))


def attend(
    query: Any,
    key: Any,
    value: Any,
    mask: Any = None,
    causal: bool = False,
    scale: Any = None,
    dropout: Any = None,
) -> Any:
    """Scaled dot-product attention over (..., steps, features)."""
    if causal:
        mask = jnp.tri(query.shape[-2], key.shape[-2], dtype=bool)
    weights = attention_weights(query, key, mask, scale)
    return (weights if dropout is None else dropout(weights)) @ value


def score_bias(mask: Any) -> Any:
    """What a mask adds to the scores. A boolean one is true where a key is blocked."""
    return jnp.where(mask, -jnp.inf, 0.0) if mask.dtype == bool else mask


class MultiheadAttention(nnx.MultiHeadAttention):
    """Returns the output and the weights. `key_padding_mask` and `attn_mask` block or add."""

    def __init__(
        self,
        width: int,
        heads: int,
        dropout: float = 0.0,
        use_bias: bool = True,
        batch_first: bool = True,
        key_features: Any = None,
        value_features: Any = None,
        *,
        rngs: Any,
    ) -> None:
        super().__init__(heads, width, in_kv_features=key_features, use_bias=use_bias, rngs=rngs)
        if key_features or value_features:
            sizes = value_features or width, (heads, self.head_dim)
            self.value = nnx.LinearGeneral(*sizes, use_bias=use_bias, rngs=rngs)
        self.dropout, self.batch_first = nnx.Dropout(dropout, rngs=rngs), batch_first

    def __call__(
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
        steps = 1 if self.batch_first else 0
        projected = self.query(query), self.key(key), self.value(value)
        q, k, v = (jnp.moveaxis(x, steps, 2) for x in projected)
        bias: Any = None if attn_mask is None else score_bias(attn_mask)
        if attn_mask is not None and attn_mask.ndim == 3:
            bias = bias.reshape(-1, self.num_heads, *bias.shape[1:])
        if key_padding_mask is not None:
            padding = score_bias(key_padding_mask)[:, None, None]
            bias = padding if attn_mask is None else bias + padding
        weights = self.dropout(attention_weights(q, k, bias))
        output = self.out(jnp.moveaxis(weights @ v, 2, steps))
        if not need_weights:
            return output, None
        return output, weights.mean(1) if average_weights else weights


class MultiHeadAttention(nnx.Module):
    """Attention whose heads have any size. Takes query, value, key; true in a mask means kept."""

    def __init__(
        self,
        features: tuple[int, int, int],
        heads: int,
        key_size: int,
        value_size: Any = None,
        out_features: Any = None,
        dropout: float = 0.0,
        use_bias: bool = True,
        zero_empty_rows: bool = True,
        *,
        rngs: Any,
    ) -> None:
        self.heads, value_width = heads, heads * (value_size or key_size)
        linear = functools.partial(nnx.Linear, use_bias=use_bias, rngs=rngs)
        sizes = [(features[0], heads * key_size), (features[2], heads * key_size)]
        self.inward = nnx.List(linear(*pair) for pair in [*sizes, (features[1], value_width)])
        self.out = linear(value_width, out_features or features[0])
        self.dropout, self.zero_empty_rows = nnx.Dropout(dropout, rngs=rngs), zero_empty_rows

    def __call__(
        self,
        query: Any,
        value: Any,
        key: Any = None,
        *,
        mask: Any = None,
        query_mask: Any = None,
        value_mask: Any = None,
        key_mask: Any = None,
        causal: bool = False,
        return_scores: bool = False,
    ) -> Any:
        inputs = zip(self.inward, (query, value if key is None else key, value))
        q, k, v = (f(x).reshape(*x.shape[:2], self.heads, -1).swapaxes(1, 2) for f, x in inputs)
        scores = q @ k.mT * q.shape[-1] ** -0.5
        kept = jnp.tri(*scores.shape[-2:], dtype=bool) if causal else True
        if mask is not None:
            kept = kept & (mask[:, None] if mask.ndim == 3 else mask).astype(bool)
        if query_mask is not None:
            kept = kept & query_mask[:, None, :, None].astype(bool)
        if value_mask is not None:
            kept = kept & value_mask[:, None, None].astype(bool)
        if key_mask is not None:
            kept = kept & key_mask[:, None, None].astype(bool)
        weights = nnx.softmax(jnp.where(kept, scores, -1e9))
        if self.zero_empty_rows and (self.dropout.rate or return_scores):
            weights = weights * kept  # Otherwise a row without keys takes the mean of the values.
        output = self.out((self.dropout(weights) @ v).swapaxes(1, 2).reshape(*query.shape[:2], -1))
        return (output, weights) if return_scores else output


class Attention(nnx.Module):
    """Attention without projections or heads. With `additive` features, it scores by sums."""

    def __init__(self, scaled: bool = False, dropout: Any = None, additive: Any = None) -> None:
        self.additive, self.dropout = additive, dropout
        self.scale = nnx.Param(jnp.ones(additive or ())) if scaled else 1.0

    def __call__(
        self,
        query: Any,
        value: Any,
        key: Any = None,
        *,
        query_mask: Any = None,
        value_mask: Any = None,
        causal: bool = False,
        return_scores: bool = False,
    ) -> Any:
        key = value if key is None else key
        if self.additive:
            scores = (self.scale * jnp.tanh(query[:, :, None] + key[:, None])).sum(-1)
        else:
            scores = self.scale * (query @ key.mT)
        kept = jnp.tri(*scores.shape[-2:], dtype=bool) if causal else True
        kept = kept if value_mask is None else kept & value_mask[:, None].astype(bool)
        if causal or value_mask is not None:
            weights = nnx.softmax(jnp.where(kept, scores, -1e9)) * kept
        else:
            weights = nnx.softmax(scores)
        weights = weights if self.dropout is None else self.dropout(weights)
        output = weights @ value if query_mask is None else weights @ value * query_mask[..., None]
        return (output, weights) if return_scores else output


class TransformerBlock(nnx.Module):
    """Self-attention and a feed-forward network. A `decoder` attends to a memory in between."""

    def __init__(
        self,
        width: int,
        heads: int,
        hidden: int,
        dropout: float = 0.1,
        activation: Any = nnx.relu,
        epsilon: float = 1e-5,
        batch_first: bool = True,
        norm_first: bool = False,
        use_bias: bool = True,
        decoder: bool = False,
        *,
        rngs: Any,
    ) -> None:
        self.activation, self.norm_first, self.decoder = activation, norm_first, decoder
        self.attention = MultiheadAttention(width, heads, dropout, use_bias, batch_first, rngs=rngs)
        if decoder:
            self.cross = MultiheadAttention(width, heads, dropout, use_bias, batch_first, rngs=rngs)
        self.linear1 = nnx.Linear(width, hidden, use_bias=use_bias, rngs=rngs)
        self.linear2 = nnx.Linear(hidden, width, use_bias=use_bias, rngs=rngs)
        self.norms = nnx.List(
            nnx.LayerNorm(
                width, epsilon=epsilon, use_bias=use_bias, use_fast_variance=False, rngs=rngs
            )
            for _ in range(3 if decoder else 2)
        )
        self.dropout = nnx.Dropout(dropout, rngs=rngs)

    def add(self, x: Any, y: Any, norm: Any) -> Any:
        return x + self.dropout(y) if self.norm_first else norm(x + self.dropout(y))

    def __call__(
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
        y = self.activation(self.linear1(self.norms[-1](x) if self.norm_first else x))
        return self.add(x, self.linear2(self.dropout(y)), self.norms[-1])


class TransformerStack(nnx.Module):
    """`depth` blocks in a row. With `skip_padding`, inference zeroes the padding at a row's end."""

    def __init__(
        self, make_block: Any, depth: int, norm: Any = None, skip_padding: bool = False
    ) -> None:
        self.blocks = nnx.List(make_block() for _ in range(depth))
        self.norm, self.skip_padding = norm, skip_padding

    def __call__(
        self,
        x: Any,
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
            and self.blocks[0].dropout.deterministic
        ):
            padded = key_padding_mask.astype(bool)
            x = jnp.where(padded[..., None] & (padded[:, 1:] | ~padded[:, :-1]).all(), 0, x)
        return x if self.norm is None else self.norm(x)


class Transformer(nnx.Module):
    """An encoder and a decoder."""

    def __init__(self, encoder: Any, decoder: Any) -> None:
        self.encoder, self.decoder = encoder, decoder

    def __call__(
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
