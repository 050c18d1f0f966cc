"""A Transformer whose calls hand on keys, a mask and the mode."""

import equinox as eqx
import jax
import jax.numpy as jnp
import jax.random as jr
from jaxtyping import PRNGKeyArray


class Block(eqx.Module):
    attention: eqx.nn.MultiheadAttention
    norm1: eqx.nn.LayerNorm
    norm2: eqx.nn.LayerNorm
    mlp: eqx.nn.MLP
    dropout: eqx.nn.Dropout

    def __init__(self, width, heads, rate, *, key: PRNGKeyArray):
        attention_key, mlp_key = jr.split(key)
        self.attention = eqx.nn.MultiheadAttention(heads, width, dropout_p=rate, key=attention_key)
        self.norm1 = eqx.nn.LayerNorm(width)
        self.norm2 = eqx.nn.LayerNorm(width)
        self.mlp = eqx.nn.MLP(width, width, 2 * width, 1, activation=jax.nn.gelu, key=mlp_key)
        self.dropout = eqx.nn.Dropout(rate)

    def __call__(self, x, mask, inference, key):
        key1, key2 = (None, None) if key is None else jr.split(key)
        y = jax.vmap(self.norm1)(x)
        x = x + self.attention(y, y, y, mask=mask, inference=inference, key=key1)
        y = jax.vmap(lambda token: self.mlp(self.norm2(token)))(x)
        return x + self.dropout(y, inference=inference, key=key2)


class TextClassifier(eqx.Module):
    embedding: eqx.nn.Embedding
    positions: jax.Array
    start: jax.Array
    blocks: list[Block]
    head: eqx.nn.Linear

    def __init__(self, width=8, depth=2, rate=0.1, *, key):
        keys = jr.split(key, depth + 3)
        self.embedding = eqx.nn.Embedding(10, width, key=keys[0])
        self.positions = 0.02 * jr.normal(keys[1], (16, width))
        self.start = jnp.zeros((1, width))
        self.blocks = [Block(width, 2, rate, key=k) for k in keys[3:]]
        self.head = eqx.nn.Linear(width, "scalar", key=keys[2])

    def __call__(self, ids, *, inference=False, key=None):
        x = jax.vmap(self.embedding)(ids) * jnp.sqrt(self.start.shape[-1])
        x = jnp.concatenate([self.start, x])
        x += self.positions[: x.shape[0]]
        real = jnp.pad(ids > 0, (1, 0), constant_values=True)
        mask = real[:, None] & real[None, :]
        keys = [None] * len(self.blocks) if key is None else jr.split(key, len(self.blocks))
        for block, subkey in zip(self.blocks, keys):
            x = block(x, mask, inference, subkey)
        return self.head(x[0]), x @ self.embedding.weight.T
