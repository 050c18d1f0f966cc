"""`torch.distributed` calls that return new tensors, as mpi4jax's do."""

import functools
from typing import Any

import torch
import torch.distributed as dist


class Message(torch.autograd.Function):
    """A copy of a tensor to communicate in. A gradient passes it only as mpi4jax defines one."""

    @staticmethod
    def forward(ctx: Any, x: Any, passes_gradient: bool) -> Any:
        ctx.passes_gradient = passes_gradient
        return x.clone(memory_format=torch.contiguous_format)

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        if not ctx.passes_gradient:
            raise NotImplementedError(
                "of the collectives, only a sum over all ranks has a gradient"
            )
        return gradient, None


def message(x: Any, passes_gradient: bool = False) -> Any:
    """A new tensor like `x`, whose `.data` a collective may overwrite."""
    return Message.apply(x, passes_gradient)


def require_process(size: int, rank: int | None = None) -> None:
    """Stops a process other than the one for which this code was traced."""
    own, count = dist.get_rank(), dist.get_world_size()
    if count != size or rank not in (None, own):
        which = f"{size} processes" if rank is None else f"rank {rank} of {size}"
        raise RuntimeError(f"this code is for {which}, not for rank {own} of {count}")


def all_reduce(x: Any, op: Any) -> Any:
    """`x` combined over all ranks."""
    result = message(x, passes_gradient=op == dist.ReduceOp.SUM)
    dist.all_reduce(result.data, op)
    return result


def reduce(x: Any, op: Any, root: int) -> Any:
    """`x` combined over all ranks on `root`, and `x` itself elsewhere."""
    result = message(x)
    dist.reduce(result.data, root, op)
    return result if dist.get_rank() == root else x


def scan(x: Any, op: Any) -> Any:
    """`x` combined over the ranks up to and including this one."""
    parts, kinds = all_gather(x)[: dist.get_rank() + 1], dist.ReduceOp
    functions = [(kinds.SUM, torch.add), (kinds.PRODUCT, torch.mul), (kinds.MAX, torch.maximum)]
    functions += [(kinds.MIN, torch.minimum), (kinds.BAND, torch.bitwise_and)]
    functions += [(kinds.BOR, torch.bitwise_or), (kinds.BXOR, torch.bitwise_xor)]
    return functools.reduce(next(function for kind, function in functions if kind == op), parts)


def broadcast(x: Any, root: int) -> Any:
    """The `x` of `root`."""
    result = message(x)
    dist.broadcast(result.data, root)
    return result


def all_gather(x: Any) -> Any:
    """The `x` of every rank, stacked."""
    result = message(x.expand(dist.get_world_size(), *x.shape))
    dist.all_gather(list(result.data), x.detach().contiguous())
    return result


def gather(x: Any, root: int) -> Any:
    """The `x` of every rank, stacked, on `root`, and `x` itself elsewhere."""
    result, is_root = message(x.expand(dist.get_world_size(), *x.shape)), dist.get_rank() == root
    dist.gather(x.detach().contiguous(), list(result.data) if is_root else None, root)
    return result if is_root else x


def scatter(x: Any, root: int) -> Any:
    """This rank's row of the `x` of `root`. Elsewhere, `x` gives only a row's shape and dtype."""
    is_root = dist.get_rank() == root
    result = message(x[0] if is_root else x)
    dist.scatter(result.data, list(x.detach().contiguous()) if is_root else None, root)
    return result


def all_to_all(x: Any) -> Any:
    """This rank's row of the `x` of every rank, stacked."""
    result = message(x)
    dist.all_to_all_single(result.data, x.detach().contiguous())
    return result


def send(x: Any, dest: int, tag: int = 0) -> None:
    """Sends `x` to the rank `dest`."""
    dist.send(x.detach().contiguous(), dest, tag=tag)


def recv(like: Any, source: int | None, tag: int = 0) -> Any:
    """A tensor from the rank `source`, or from any, with the shape and the dtype of `like`."""
    result = message(like)
    dist.recv(result.data, source, tag=tag)
    return result


def sendrecv(
    x: Any, like: Any, source: int | None, dest: int, sendtag: int = 0, recvtag: int = 0
) -> Any:
    """Sends `x` to `dest` while it receives a tensor like `like` from `source`."""
    if source == dest == dist.get_rank():
        return x.reshape(like.shape)
    sending = dist.isend(x.detach().contiguous(), dest, tag=sendtag)
    # The result depends on another rank's `x`, so it refuses a gradient wherever `x` wants one.
    result = message(like + x.flatten()[:0].sum().to(like.dtype))
    dist.recv(result.data, source, tag=recvtag)
    sending.wait()
    return result
