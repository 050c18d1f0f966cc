"""Maps over devices: each op of the body is applied to one device's values after another's."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from tensorlift import trees
from tensorlift.frameworks.onnx.building import apply, as_tensor, build, writes
from tensorlift.frameworks.onnx.building.evaluating import interceptors
from tensorlift.frameworks.onnx.building.tensors import Operand
from tensorlift.frameworks.onnx.writing.control import named_like, packed, spread
from tensorlift.frameworks.onnx.writing.indexing import along
from tensorlift.pivot import ops
from tensorlift.pivot.definitions import Definition
from tensorlift.printing.lowering import Rules

Device = dict[str, int]
"""A position along some axes of the mesh."""

_mesh: ContextVar[dict[str, int]] = ContextVar("mesh")
_rules = Rules("onnx")
"""For the ops that see all devices at once."""


@dataclass(eq=False, repr=False)
class PerDevice(Operand):
    """A value that differs along some axes of the mesh. Any other value is the same everywhere."""

    values: dict[tuple[tuple[str, int], ...], Any]

    @property
    def axes(self) -> list[str]:
        return [name for name, _ in next(iter(self.values))]

    @property
    def shape(self) -> Any:  # type: ignore[override]
        return next(iter(self.values.values())).shape

    @property
    def dtype(self) -> Any:  # type: ignore[override]
        return next(iter(self.values.values())).dtype


def _devices(axes: Iterable[str]) -> list[Device]:
    """The positions along `axes`, in row-major order."""
    names = [*axes]
    places = itertools.product(*(range(_mesh.get()[name]) for name in names))
    return [dict(zip(names, place)) for place in places]


def _axes_of(value: Any) -> set[str]:
    if type(value) in (tuple, list):
        return {axis for item in value for axis in _axes_of(item)}
    return {*value.axes} if isinstance(value, PerDevice) else set()


def _on(device: Device, value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(_on(device, item) for item in value)
    if not isinstance(value, PerDevice):
        return value
    return value.values[tuple((name, device.get(name, 0)) for name in value.axes)]


def _each(axes: Iterable[str], compute: Callable[[Device], Any]) -> Any:
    """What `compute` gives on each device, where only `axes` matter."""
    results = {tuple(device.items()): compute(device) for device in _devices(sorted(axes))}
    if () in results:
        return results[()]
    if type(first := next(iter(results.values()))) is not tuple:
        return PerDevice(results)
    return tuple(
        PerDevice({key: own[at] for key, own in results.items()}) for at in range(len(first))
    )


def _intercept(definition: Definition, operands: Sequence[Any], attributes: dict[str, Any]) -> Any:
    if _mesh.get(None) is None:
        return NotImplemented
    if definition in _rules.table:
        return _rules.table[definition](*operands, **attributes)
    if not (axes := _axes_of(operands)):
        return NotImplemented
    return _each(axes, lambda device: apply(definition, *_on(device, operands), **attributes))


interceptors.insert(0, _intercept)


def _position(device: Device, axes: Sequence[str]) -> int:
    return _devices(axes).index({name: device[name] for name in axes})


def _part(x: Any, axis: int, position: int, count: int) -> Any:
    size = x.shape[axis] // count
    return x if count == 1 else along(x, axis, slice(position * size, (position + 1) * size))


@writes(ops.shard_map)
@_rules(ops.shard_map)
def write_shard_map(
    body: Any, operands: Any, *, mesh: Any, in_specs: Any, out_specs: Any, manual: Any, check: Any
) -> Any:
    mapped = {name: size for name, size, *_ in mesh if name in manual}

    def splits(spec: Any) -> list[list[str]]:
        return [[name for name in names or () if name in mapped] for names in spec]

    def block(x: Any, spec: Any, device: Device) -> Any:
        x = _on(device, x)
        for axis, names in enumerate(splits(spec)):
            x = _part(x, axis, _position(device, names), len(_devices(names)))
        return x

    def joined(x: Any, spec: Any, device: Device, axis: int = 0) -> Any:
        if axis == len(spec):
            return _on(device, x)
        parts = [joined(x, spec, device | peer, axis + 1) for peer in _devices(splits(spec)[axis])]
        return parts[0] if len(parts) == 1 else build.concatenate(parts, axis=axis)

    token = _mesh.set(_mesh.get({}) | mapped)
    try:
        blocks = [
            _each(_axes_of(x).union(*splits(spec)), functools.partial(block, x, spec))
            for x, spec in zip(operands, in_specs)
        ]
        results = zip(spread(body(*blocks)), out_specs)
        return packed(
            [
                _each(_axes_of(x) - {*mapped}, functools.partial(joined, x, spec))
                for x, spec in results
            ]
        )
    finally:
        _mesh.reset(token)


def _collective(
    x: Any, axes: Any, groups: Any, combine: Callable[[list[Any], int], Any], *, alike: bool
) -> Any:
    """`combine(values, position)` on each device. `alike`: it does not depend on the position."""

    def compute(device: Device) -> Any:
        own = _position(dict.fromkeys(axes, 0) | device, axes)
        peers = _devices(axes)
        group = next(group for group in groups or [range(len(peers))] if own in group)
        return combine([_on(device | peers[at], x) for at in group], group.index(own))

    return _each(_axes_of(x) - {*axes} if alike and not groups else _axes_of(x) | {*axes}, compute)


@_rules(ops.device_index)
def _device_index(*, axes: Any) -> Any:
    return _each(axes, lambda device: as_tensor(_position(device, axes), "int32"))


@_rules(ops.all_reduce)
def _all_reduce(x: Any, *, combine: str, axes: Any, groups: Any) -> Any:
    step = {"max": build.maximum, "min": build.minimum}.get(combine, build.add)

    def reduce(values: list[Any], _position: int) -> Any:
        total = functools.reduce(step, values)
        return total / len(values) if combine == "mean" else total

    return _collective(x, axes, groups, reduce, alike=True)


@_rules(ops.all_gather)
def _all_gather(x: Any, *, axes: Any, groups: Any, axis: int, tiled: bool, invariant: Any) -> Any:
    join = build.concatenate if tiled else build.stack
    return _collective(x, axes, groups, lambda values, _: join(values, axis=axis), alike=True)


@_rules(ops.reduce_scatter)
def _reduce_scatter(x: Any, *, axes: Any, groups: Any, axis: int, tiled: bool) -> Any:
    def share(values: list[Any], position: int) -> Any:
        total = functools.reduce(build.add, values)
        return _part(total, axis, position, len(values)) if tiled else along(total, axis, position)

    return _collective(x, axes, groups, share, alike=False)


@_rules(ops.all_to_all)
def _all_to_all(x: Any, *, axes: Any, groups: Any, split_axis: int, concat_axis: int) -> Any:
    def exchange(values: list[Any], position: int) -> Any:
        parts = [_part(value, split_axis, position, len(values)) for value in values]
        return build.concatenate(parts, axis=concat_axis)

    return _collective(x, axes, groups, exchange, alike=False)


@_rules(ops.permute_devices)
def _permute_devices(x: Any, *, axes: Any, pairs: Any) -> Any:
    sources = {destination: source for source, destination in pairs}

    def receive(values: list[Any], position: int) -> Any:
        if position in sources:
            return values[sources[position]]
        return build.full(0, shape=x.shape, dtype=x.dtype)

    return _collective(x, axes, None, receive, alike=False)


# All devices go through loops and branches together, so that collectives inside them work. Where
# their conditions may differ, each keeps the results that are its own, as under `vmap`.


def _everywhere(values: Any) -> list[Any]:
    """`values` with an entry for every device, which is the form that a loop carries."""
    return [_each(_mesh.get(), functools.partial(_tensor_on, x)) for x in spread(values)]


def _tensor_on(value: Any, device: Device) -> Any:
    own = _on(device, value)
    return own if isinstance(own, Operand) else as_tensor(own)


def _across(combine: Any, x: Any) -> Any:
    return functools.reduce(combine, trees.leaves(x))


def _chosen(condition: Any, first: Any, second: Any) -> list[Any]:
    return [build.where(condition, *pair) for pair in zip(spread(first), spread(second))]


@_rules(ops.scan)
def _scan(body: Any, carry: Any, xs: Any, **attributes: Any) -> Any:
    @named_like(body)
    def step(*values: Any) -> Any:
        results = spread(body(*values))
        return [*_everywhere(results[: len(carry)]), *results[len(carry) :]]

    return writes.table[ops.scan](step, _everywhere(carry), xs, **attributes)


@_rules(ops.while_loop)
def _while_loop(condition: Any, body: Any, carry: Any) -> Any:
    def any_going(*values: Any) -> Any:
        return _across(build.bitwise_or, condition(*values))

    @named_like(body)
    def step(*values: Any) -> Any:
        return _everywhere(_chosen(condition(*values), body(*values), values))

    return writes.table[ops.while_loop](any_going, step, _everywhere(carry))


@_rules(ops.fori_loop)
def _fori_loop(lower: Any, upper: Any, body: Any, carry: Any, **attributes: Any) -> Any:
    @named_like(body)
    def step(position: Any, *values: Any) -> Any:
        results = body(position, *values)
        if _axes_of([lower, upper]):
            results = _chosen((position >= lower) & (position < upper), results, values)
        return _everywhere(results)

    bounds = _across(build.minimum, lower), _across(build.maximum, upper)
    return writes.table[ops.fori_loop](*bounds, step, _everywhere(carry), **attributes)


@_rules(ops.cond)
def _cond(predicate: Any, if_true: Any, if_false: Any) -> Any:
    if _axes_of(predicate):
        return packed(_chosen(predicate, if_true(), if_false()))
    arms = (lambda: _everywhere(if_true()), lambda: _everywhere(if_false()))
    return packed(writes.table[ops.cond](predicate, *arms))


_rules.table[ops.switch] = lambda *operands: writes.table[ops.switch](*operands)
