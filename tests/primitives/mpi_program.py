"""Run on two ranks: decompiles programs that use mpi4jax, and holds the output to them."""

import runpy
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import mpi4jax
import numpy as np
import pytest
import torch
import torch.distributed as dist
from mpi4py import MPI

import tensorlift

WORLD, FOLDER = MPI.COMM_WORLD, Path(sys.argv[1])
RANK, OTHER = WORLD.rank, 1 - WORLD.rank
TARGETS = ("jax", "numpy", "torch")

dist.init_process_group("gloo", init_method=(FOLDER / "store").as_uri(), rank=RANK, world_size=2)


def exchange(x):
    if RANK == 0:
        mpi4jax.send(x.T, 1, tag=5)
        received = x.T
    else:
        received = mpi4jax.recv(x.T, source=0, tag=5)
    mpi4jax.barrier()
    return (
        received,
        mpi4jax.allreduce(x, MPI.MAX, comm=WORLD),
        mpi4jax.allreduce(x.sum(), MPI.SUM),
        mpi4jax.reduce(x, MPI.PROD, 1),
        mpi4jax.scan(x, MPI.SUM),
        mpi4jax.bcast(x, 1),
        mpi4jax.allgather(x[0, 0]),
        mpi4jax.gather(x, 0),
        mpi4jax.scatter(x if RANK == 0 else x[0], 0),
        mpi4jax.alltoall(x),
        mpi4jax.sendrecv(x, x, OTHER, OTHER),
    )


def loss(x):
    def relax(_, state):
        return jnp.sin(mpi4jax.allreduce(state * x, MPI.SUM))

    return jax.lax.fori_loop(0, 2, relax, x).sum()


def load(name, target, rank):
    printed = runpy.run_path(str(FOLDER / f"{name}_{target}_{rank}.py"))[name]
    if target == "torch":
        return lambda x: jax.tree.map(torch.Tensor.numpy, printed(torch.tensor(x)))
    return printed


x = np.arange(6, dtype="float32").reshape(2, 3) / 10 + RANK
for name, function in (("exchange", exchange), ("gradient", jax.grad(loss))):
    expected = jax.device_get(jax.jit(function)(x / 2))
    for target in TARGETS:
        result = tensorlift.decompile(function, x, to=target, name=name)
        result.save(FOLDER / f"{name}_{target}_{RANK}.py")
        WORLD.Barrier()
        # Code that only sums over the ranks is the same for all of them.
        printed = load(name, target, OTHER if name == "gradient" else RANK)
        actual = jax.device_get((jax.jit(printed) if target == "jax" else printed)(x / 2))
        for got, wanted in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-5, strict=True)

for target in TARGETS:
    with pytest.raises(RuntimeError, match=f"for rank {OTHER} of 2"):
        load("exchange", target, OTHER)(x)

# PyTorch's own backward pass goes through a sum over the ranks, and through nothing else.
tensor = torch.tensor(x, requires_grad=True)
tensorlift.decompile(loss, x, to="torch").function(tensor).backward()
np.testing.assert_allclose(tensor.grad, jax.grad(loss)(x), rtol=1e-5)
gathered = tensorlift.decompile(lambda x: mpi4jax.allgather(x), x, to="torch").function(tensor)
with pytest.raises(NotImplementedError, match="only a sum"):
    gathered.sum().backward()
with pytest.raises(tensorlift.UnsupportedError, match="mpi_allreduce"):
    tensorlift.decompile(loss, x, to="tensorflow", verify=False)
dist.destroy_process_group()

half = WORLD.Split(RANK)
with pytest.raises(tensorlift.Error, match="communicator"):
    tensorlift.decompile(lambda x: mpi4jax.allreduce(x, MPI.SUM, comm=half), x)
print(f"rank {RANK} agrees")
