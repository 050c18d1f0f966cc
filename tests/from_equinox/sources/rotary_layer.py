"""The layers that become classes of their own."""

import equinox as eqx
import jax
import jax.numpy as jnp


class RotaryLayer(eqx.Module):
    norm: eqx.nn.RMSNorm
    rope: eqx.nn.RotaryPositionalEmbedding
    attention: eqx.nn.MultiheadAttention
    mix: eqx.nn.Conv1d

    def __init__(self, width=8, *, key):
        self.norm = eqx.nn.RMSNorm(width)
        self.rope = eqx.nn.RotaryPositionalEmbedding(width // 2)
        self.attention = eqx.nn.MultiheadAttention(2, width, use_output_bias=True, key=key)
        self.mix = eqx.nn.Conv1d(1, 2, 3, key=key)

    def __call__(self, x):
        def rotate(queries, keys, values):
            turn = jax.vmap(self.rope, in_axes=1, out_axes=1)
            return turn(queries), turn(keys), values

        steps = len(x)
        y = eqx.filter_vmap(self.norm)(x)
        y = self.attention(y, y, y, jnp.tril(jnp.ones((steps, steps), bool)), process_heads=rotate)
        return jax.vmap(self.mix)(y[:, None]).reshape(steps, -1)
