"""Decompiled functions against their originals."""

import os

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"

import jax
import jax.numpy as jnp
import numpy as np
from decompile.bonds import pair_potential
from decompile.training import MLP_ARGUMENTS, mlp_loss, normal
from timing import row, side_by_side

import tensorlift


def three_smallest(shards):
    candidates = jax.pmap(lambda shard: jnp.sort(shard)[:3])(shards)
    return jnp.sort(candidates.reshape(-1))[:3]


def total_over_ranks(block):
    return jax.lax.psum(block + jax.lax.axis_index("rank"), "rank")


def transformer_loss(blocks, x):
    def normed(x):
        return (x - x.mean(-1, keepdims=True)) / jnp.sqrt(x.var(-1, keepdims=True) + 1e-5)

    for projections, merge, up, down in blocks:
        q, k, v = jnp.moveaxis((normed(x) @ projections).reshape(*x.shape[:2], 3, 4, -1), 2, 0)
        shares = jax.nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", q, k) / q.shape[-1] ** 0.5)
        x = x + jnp.einsum("bhqk,bkhd->bqhd", shares, v).reshape(x.shape) @ merge
        x = x + jax.nn.gelu(normed(x) @ up) @ down
    return jnp.mean(x**2)


BLOCK = normal(128, 384), normal(128, 128), normal(128, 512), normal(512, 128)
MLP, PAIR = "MLP gradient", "Pair potential"
CASES = {
    "MLP inference": (mlp_loss, MLP_ARGUMENTS),
    MLP: (jax.grad(mlp_loss), MLP_ARGUMENTS),
    "Sorting": (three_smallest, (normal(2, 4096),)),
    PAIR: (jax.value_and_grad(pair_potential), (normal(3), normal(3) + 1, *jnp.array([0.5, 20]))),
    "All-reduce": (jax.pmap(total_over_ranks, "rank"), (normal(2, 64, 64),)),
    "Transformer gradient": (jax.grad(transformer_loss), ([BLOCK] * 2, normal(4, 64, 128))),
}


def call(function, args):
    return lambda: jax.block_until_ready(function(*args))


if __name__ == "__main__":
    printed = {name: tensorlift.decompile(f, *args).function for name, (f, args) in CASES.items()}
    for name, (original, args) in CASES.items():
        both = (call(jax.jit(function), args) for function in (printed[name], original))
        row(f"{name}: JAX, both under `jit`", side_by_side(*both, rounds=101), 1.05)
    for name, factor in ((MLP, 12), (PAIR, 25)):
        original, args = CASES[name]
        figures = side_by_side(call(printed[name], args), call(original, args), rounds=41)
        row(f"{name}: JAX, both eager", figures, 1 / factor)
    for name, goal in ((MLP, 1.0), (PAIR, 0.5)):
        original, args = CASES[name]
        ours, arrays = (
            tensorlift.decompile(original, *args, to="numpy").function,
            jax.tree.map(np.array, args),
        )
        figures = side_by_side(lambda f=ours, x=arrays: f(*x), call(jax.jit(original), args), 101)
        row(f"{name}: NumPy against `jit`", figures, goal)
