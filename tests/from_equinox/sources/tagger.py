"""Scans over cells: one that a recurrent layer can stand for, and one that stays a loop."""

import equinox as eqx
import jax
import jax.numpy as jnp
import jax.random as jr


class Tagger(eqx.Module):
    ahead: eqx.nn.LSTMCell
    back: eqx.nn.GRUCell
    out: eqx.nn.Linear
    hidden_size: int = eqx.field(static=True)

    def __init__(self, hidden_size=5, *, key):
        keys = jr.split(key, 3)
        self.hidden_size = hidden_size
        self.ahead = eqx.nn.LSTMCell(3, hidden_size, key=keys[0])
        self.back = eqx.nn.GRUCell(hidden_size, hidden_size, key=keys[1])
        self.out = eqx.nn.Linear(2 * hidden_size, 2, key=keys[2])

    def __call__(self, xs):
        def step(state, x):
            state = self.ahead(x, state)
            return state, state[0]

        def gated(h, pair):
            row, keep = pair
            h = jax.lax.cond(keep, lambda: self.back(row, h), lambda: h)
            return h, h

        zeros = jnp.zeros(self.hidden_size)
        (_, c), hs = jax.lax.scan(step, (zeros, zeros), xs)
        _, backs = jax.lax.scan(gated, c, (hs, xs[:, 0] > -0.5), reverse=True)
        return jax.vmap(self.out)(jnp.concatenate([hs, backs], axis=1))
