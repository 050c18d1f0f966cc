"""Array code under `vmap`."""

from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import jax.random as jr


def standardise(x):
    return (x - x.mean()) / x.std()


class Expressions(eqx.Module):
    """Operands of every mix of mapped and shared."""

    matrix: jax.Array

    def __init__(self, key):
        self.matrix = jr.normal(key, (4, 4))

    @eqx.filter_jit
    def __call__(self, x, ids):
        row, w = x[0], self.matrix
        products = w @ row, row @ w, x @ row, row @ row, x.T @ x, w @ x.T, jnp.outer(row, w[0])
        sums = jnp.einsum("tc,cd", x, w), jnp.einsum("...c,c->...", x, row), jnp.dot(x, w)
        picks = w[ids], x[ids], x[ids[0]], jnp.take(x, ids, axis=1), x[..., 1:3], x[::2, -1]
        shapes = x.reshape(2, -1), x[None].squeeze(0), jnp.tile(row, 2), jnp.stack([row, w[0]], 1)
        along = x.sum(), x.argmax(), jnp.cumsum(x, 0), jax.nn.softmax(x, 0), jnp.flip(x, 1)
        parts = x.at[0].set(1.0), w.at[1].add(row), jnp.roll(x, 1, 0), jnp.repeat(row, 2)
        scalars = x / jnp.linalg.norm(x), jnp.where(row > 0, x, w[0]), w * x.max(), x.sum() / x.size
        pairs = jax.vmap(lambda a: jax.vmap(lambda b: jnp.sum((a - b) ** 2 * row))(w))(x)
        columns = jax.vmap(partial(jnp.multiply, 2.0), in_axes=1)(x)
        shared = standardise(row), jax.vmap(standardise)(x), jax.vmap(jnp.dot, (0, None))(x, row)
        power = jax.lax.fori_loop(0, 3, lambda i, v: jnp.tanh(v @ w) + i * row, jnp.ones(4))
        first, *_ = x
        hot = jax.nn.one_hot(ids, 3), jnp.clip(x, min=0.0), jnp.broadcast_to(row, (2, 4))
        return (
            products,
            sums,
            picks,
            shapes,
            along,
            parts,
            scalars,
            pairs,
            columns,
            shared,
            power,
            first,
            hot,
        )
