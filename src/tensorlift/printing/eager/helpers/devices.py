"""Maps over devices, run one device after another.

A function that talks to other devices is a generator: it pauses at each collective until its
peers have reached theirs.
"""

import functools
import inspect
import itertools
from typing import Any


def peers_of(device: Any, mesh: Any, axes: Any, groups: Any = None) -> Any:
    """The devices that differ from `device` only along `axes` and are in its group, in order."""
    axes = axes if isinstance(axes, tuple) else () if axes is None else (axes,)
    peers = tuple(
        tuple(dict(zip(axes, place)).get(name, own) for name, own in zip(mesh, device))
        for place in itertools.product(*(range(mesh[name]) for name in axes))
    )
    if groups is None:
        return peers
    return next(
        tuple(peers[at] for at in group) for group in groups if peers.index(device) in group
    )


def run_in_turn(runs: Any, mesh: Any) -> Any:
    """The result of each device's generator. Each runs until it has to wait for its peers."""
    results, waiting = {}, dict[Any, Any]()
    ready: list[Any] = [(device, None) for device in runs]
    while ready:
        device, reply = ready.pop(0)
        try:
            x, axes, groups = runs[device].send(reply)
        except StopIteration as finished:
            results[device] = finished.value
            continue
        peers = peers_of(device, mesh, axes, groups)
        if x is None:
            ready.append((device, peers.index(device)))
            continue
        waiting.setdefault(peers, {})[device] = x
        if len(waiting[peers]) == len(peers):
            values = [waiting[peers].pop(peer) for peer in peers]
            ready += [(peer, (values, position)) for position, peer in enumerate(peers)]
    if len(results) < len(runs):
        raise RuntimeError("a device waits at a collective that its peers never reach")
    return results


def block_of(shape: Any, spec: Any, device: Any, mesh: Any) -> Any:
    """The slices that one device holds of an array whose axes are split as `spec` says."""
    slices = []
    for size, axes in zip(shape, spec):
        peers = peers_of(device, mesh, axes)
        length, position = size // len(peers), peers.index(device)
        slices.append(slice(position * length, (position + 1) * length))
    return tuple(slices)


def joined(concatenate: Any, blocks: Any, spec: Any, device: Any, mesh: Any, axis: int = 0) -> Any:
    """The array that `spec` splits into the devices' blocks. Of copies, the first one stays."""
    if axis == len(spec):
        return blocks[device]
    peers = peers_of(device, mesh, spec[axis])
    parts = [joined(concatenate, blocks, spec, peer, mesh, axis + 1) for peer in peers]
    return concatenate(parts, axis)


def shard_map(
    function: Any, operands: Any, mesh: Any, in_specs: Any, out_specs: Any, concatenate: Any
) -> Any:
    """Runs `function` on each device's blocks of the operands, and joins what it returns.

    A spec names, for each leading axis of its array, the axes of the mesh that split it.
    """
    results = {}
    for device in itertools.product(*map(range, mesh.values())):
        blocks = [x[block_of(x.shape, spec, device, mesh)] for x, spec in zip(operands, in_specs)]
        results[device] = function(*blocks)
    if inspect.isgeneratorfunction(function):
        results = run_in_turn(results, mesh)
    wholes = []
    for position, spec in enumerate(out_specs):
        parts = {at: own if len(out_specs) == 1 else own[position] for at, own in results.items()}
        wholes.append(joined(concatenate, parts, spec, (0,) * len(mesh), mesh))
    return wholes[0] if len(wholes) == 1 else tuple(wholes)


def share_of(x: Any, axis: int, position: int, count: int) -> Any:
    """One of `count` equal parts of `x` along `axis`."""
    size = x.shape[axis] // count
    return x[(slice(None),) * axis + (slice(position * size, (position + 1) * size),)]


def axis_index(axes: Any) -> Any:
    """This device's position."""
    return (yield None, axes, None)


def all_reduce(combine: Any, x: Any, axes: Any, groups: Any = None) -> Any:
    """Every device's `x`, combined."""
    values, _ = yield x, axes, groups
    return functools.reduce(combine, values)


def all_mean(x: Any, axes: Any, groups: Any = None) -> Any:
    """The mean of every device's `x`."""
    values, _ = yield x, axes, groups
    return sum(values) / len(values)


def all_gather(join: Any, x: Any, axes: Any, groups: Any = None, axis: int = 0) -> Any:
    """Every device's `x`, joined along `axis`."""
    values, _ = yield x, axes, groups
    return join(values, axis)


def sum_scatter(x: Any, axes: Any, groups: Any = None, axis: int = 0, tiled: bool = False) -> Any:
    """This device's part of the sum of every device's `x`."""
    values, position = yield x, axes, groups
    part = share_of(sum(values), axis, position, len(values))
    return part if tiled else part[(slice(None),) * axis + (0,)]


def all_to_all(
    concatenate: Any, x: Any, axes: Any, split_axis: int, concat_axis: int, groups: Any = None
) -> Any:
    """This device's part of every device's `x`, concatenated."""
    values, position = yield x, axes, groups
    parts = [share_of(value, split_axis, position, len(values)) for value in values]
    return concatenate(parts, concat_axis)


def permute(x: Any, axes: Any, pairs: Any, zeros_like: Any) -> Any:
    """The `x` that a `(source, destination)` pair sends to this device, or else zeros."""
    values, position = yield x, axes, None
    sources = [source for source, destination in pairs if destination == position]
    return values[sources[0]] if sources else zeros_like(x)
