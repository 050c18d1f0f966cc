"""Indexing that never raises and never changes its argument, and sorting that keeps ties."""

from typing import Any

import torch

from tensorlift.printing.eager.helpers.geometry import fitted_block, lined_up


def held_within(indices: Any, size: int, wrap: bool) -> Any:
    """The indices moved into `range(size)`, and which of them were in range."""
    if wrap:
        indices = torch.where(indices < 0, indices + size, indices)
    return indices.clamp(0, size - 1), (indices >= 0) & (indices < size)


def take(x: Any, indices: Any, dim: int = 0, fill_value: Any = None, wrap: bool = True) -> Any:
    """The slices at `indices`. Out of range: `fill_value`, or the nearest, without a gradient."""
    indices, inside = held_within(indices, x.shape[dim], wrap)
    values = x[(slice(None),) * dim + (indices,)]
    inside = inside[(..., *[None] * (x.ndim - dim - 1))]
    return torch.where(inside, values, values.detach() if fill_value is None else fill_value)


def take_along(x: Any, indices: Any, dim: int, fill_value: Any) -> Any:
    """`torch.take_along_dim`, with `fill_value` where an index is out of range."""
    indices, inside = held_within(indices, x.shape[dim], wrap=True)
    return torch.where(inside, x.take_along_dim(indices, dim), fill_value)


def add_slices(x: Any, indices: Any, values: Any, dim: int = 0, wrap: bool = True) -> Any:
    """A copy of `x` with `values` added to the slices at `indices` that are in range."""
    indices, inside = held_within(indices, x.shape[dim], wrap)
    before, after = x.shape[:dim], x.shape[dim + 1 :]
    values = torch.where(inside[(..., *[None] * len(after))], values, x.new_zeros(()))
    values = values.expand(*before, *indices.shape, *after).reshape(
        *before, indices.numel(), *after
    )
    return x.index_add(dim, indices.flatten(), values)


def flat_positions(x: Any, index: Any, wrap: bool) -> Any:
    """Where each element of `x[index]` lies in `x.flatten()`, and which of them are in range."""
    positions, inside = torch.tensor(0, device=x.device), torch.tensor(True, device=x.device)
    for size, (entry, spread) in zip(x.shape, lined_up(index, x.ndim)):
        if isinstance(entry, slice):
            entry = torch.arange(size, device=x.device)[entry]
        entry, within = held_within(torch.as_tensor(entry).long()[spread], size, wrap)
        positions, inside = positions * size + entry, inside & within
    return positions, inside


def get_at(x: Any, index: Any, fill_value: Any = None, wrap: bool = True) -> Any:
    """`x[index]`. Out of range: `fill_value`, or the nearest element, without a gradient."""
    positions, inside = flat_positions(x, index, wrap)
    values = x.flatten()[positions]
    return torch.where(inside, values, values.detach() if fill_value is None else fill_value)


def flat_update(x: Any, index: Any, values: Any, wrap: bool) -> Any:
    """`x`, positions and `values` as vectors. What is out of range goes to a spare last slot."""
    positions, inside = flat_positions(x, index, wrap)
    values = torch.as_tensor(values, dtype=x.dtype, device=x.device).expand(positions.shape)
    positions = torch.where(inside, positions, x.numel())
    return torch.cat([x.flatten(), x.new_zeros(1)]), positions.flatten(), values.flatten()


def set_at(x: Any, index: Any, values: Any, wrap: bool = True) -> Any:
    """A copy of `x` with `values` at `index`. The last wins; what is out of range is dropped."""
    flat, positions, values = flat_update(x, index, values, wrap)
    turns = torch.arange(len(flat), len(flat) + len(values), device=x.device)
    sources = torch.arange(len(flat), device=x.device).scatter_reduce(0, positions, turns, "amax")
    return torch.cat([flat, values])[sources[:-1]].reshape(x.shape)


def add_at(x: Any, index: Any, values: Any, wrap: bool = True) -> Any:
    """A copy of `x` with `values` added at `index`. What is out of range is dropped."""
    flat, positions, values = flat_update(x, index, values, wrap)
    return flat.index_add(0, positions, values)[:-1].reshape(x.shape)


def reduce_at(x: Any, index: Any, values: Any, how: str, wrap: bool = True) -> Any:
    """A copy of `x` with `values` reduced into it at `index`. What is out of range is dropped."""
    flat, positions, values = flat_update(x, index, values, wrap)
    return flat.scatter_reduce(0, positions, values, how)[:-1].reshape(x.shape)


def apply_at(function: Any, x: Any, index: Any, wrap: bool = True) -> Any:
    """A copy of `x` with `function` applied as often as `index` names a position."""
    counts = add_at(torch.zeros_like(x, dtype=torch.int64), index, 1, wrap)
    for done in range(counts.max() if x.numel() else 0):
        x = torch.where(counts > done, function(x), x)
    return x


def set_part(x: Any, index: Any, values: Any) -> Any:
    """A copy of `x` in which `x[index]` is `values`."""
    result = x.clone(memory_format=torch.contiguous_format)
    result[index] = values
    return result


def add_part(x: Any, index: Any, values: Any) -> Any:
    """A copy of `x` with `values` added to `x[index]`."""
    return set_part(x, index, x[index] + values)


def dynamic_slice(x: Any, starts: Any, sizes: Any, wrap: bool = True) -> Any:
    """The block of `sizes` at `starts`."""
    return x[fitted_block(x.shape, starts, sizes, wrap)]


def dynamic_update_slice(x: Any, block: Any, starts: Any, wrap: bool = True) -> Any:
    """A copy of `x` with `block` at `starts`."""
    return set_part(x, fitted_block(x.shape, starts, block.shape, wrap), block)


def reordered(x: Any, order: Any, dim: int) -> Any:
    """`torch.gather`, which itself lacks the wide unsigned dtypes."""
    if x.dtype in (torch.uint16, torch.uint32, torch.uint64):
        return x.long().gather(dim, order).to(x.dtype)
    return x.gather(dim, order)


def sort_together(*operands: Any, dim: int = -1, key_count: int = 1) -> Any:
    """All operands, in the lexicographic order of the first `key_count`."""
    for key in reversed(range(key_count)):
        order = operands[key].argsort(dim=dim, stable=True)
        operands = tuple(reordered(operand, order, dim) for operand in operands)
    return operands


def top_k(x: Any, k: int, dim: int = -1, largest: bool = True) -> Any:
    """The `k` largest or smallest values and their positions. Of equal ones, the first wins."""
    keys = x
    if x.is_floating_point():
        # As integers that order all floats, with -0 below 0 and a NaN beyond its sign's infinity.
        keys = x.detach().view({2: torch.int16, 4: torch.int32, 8: torch.int64}[x.itemsize])
        keys = torch.where(keys < 0, keys ^ torch.iinfo(keys.dtype).max, keys)
    order = keys.argsort(dim=dim, descending=largest, stable=True).narrow(dim, 0, k)
    return reordered(x, order, dim), order.int()
