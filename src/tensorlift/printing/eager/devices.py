"""Maps over devices, run in turn: a function that talks to other devices is a generator."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensorlift.errors import UnsupportedError
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, Helpers, to_node, unless
from tensorlift.pivot.definitions import Definition, attributes_of
from tensorlift.pivot.info import Origin, info, inherit
from tensorlift.pivot.nodes import Op
from tensorlift.printing.lowering import Rule
from tensorlift.printing.operands import items_of

_helpers = Helpers(Path(__file__).with_name("helpers") / "devices.py")

COLLECTIVES = frozenset(
    {
        ops.device_index,
        ops.all_reduce,
        ops.all_gather,
        ops.reduce_scatter,
        ops.all_to_all,
        ops.permute_devices,
    }
)


def await_collectives(tree: ast.Module) -> None:
    """A collective is a `yield`, so its function is a generator and is called by `yield from`."""
    waiter = _Waiter()
    waiter.visit(tree)
    entry = [statement for statement in tree.body if isinstance(statement, ast.FunctionDef)][-1]
    for axis, origin in waiter.axes_used[entry.name].items():
        raise UnsupportedError(
            f"the collective over {axis!r} is not inside of a map over that axis",
            help="decompile the function together with its `pmap` or `shard_map`",
            origin=origin,
        )


class _Waiter(ast.NodeTransformer):
    def __init__(self) -> None:
        self.axes_used: dict[str, dict[Any, Origin | None]] = {}
        self.current: dict[Any, Origin | None] = {}

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        outer, self.current = self.current, {}
        self.generic_visit(node)
        self.axes_used[node.name], self.current = self.current, outer
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        used = self.axes_used.get(node.func.id) if isinstance(node.func, ast.Name) else None
        self.current.update(used or {})
        return inherit(ast.YieldFrom(node), node) if used else node

    def visit_Op(self, node: Op) -> ast.AST:
        self.generic_visit(node)
        if node.definition in COLLECTIVES:
            self.current.update(dict.fromkeys(attributes_of(node)["axes"], info(node).origin))
        elif node.definition is ops.shard_map and isinstance(body := node.operands[0], ast.Name):
            for axis, origin in self.axes_used[body.id].items():
                if axis not in attributes_of(node)["manual"]:
                    raise UnsupportedError(
                        f"the collective over {axis!r} reaches out of a nested device map",
                        help="map over both axes with one `shard_map`",
                        origin=origin,
                    )
        return node


@dataclass(frozen=True)
class DeviceRules:
    """The rules for maps and collectives, given the functions of a library by their names."""

    concatenate: Code
    stack: Code
    zeros_like: Code
    reducers: dict[str, Code]
    """What combines two arrays for a `"sum"`, a `"max"` and a `"min"`."""

    def table(self) -> dict[Definition, Rule]:
        return {
            ops.shard_map: self.write_shard_map,
            ops.device_index: self.write_device_index,
            ops.all_reduce: self.write_all_reduce,
            ops.all_gather: self.write_all_gather,
            ops.reduce_scatter: self.write_reduce_scatter,
            ops.all_to_all: self.write_all_to_all,
            ops.permute_devices: self.write_permute_devices,
        }

    def write_shard_map(
        self, body: Code, operands: Code, *, mesh: Any, manual: Any, check: bool, **specs: Any
    ) -> Code:
        mapped = {_name(name): size for name, size, *_ in mesh if name in manual}
        short = {side: [tuple(map(_names, one)) for one in given] for side, given in specs.items()}
        blocks = items_of(operands)
        return _helpers.shard_map(body, blocks, mesh=mapped, **short, concatenate=self.concatenate)

    def write_device_index(self, *, axes: Any) -> Code:
        return ops.full(_awaited(_helpers.axis_index(_names(axes))), shape=(), dtype="int32")

    def write_all_reduce(self, x: Code, *, combine: str, axes: Any, groups: Any) -> Code:
        peers = _names(axes), unless(groups, None)
        if combine == "mean":
            return _awaited(_helpers.all_mean(x, *peers))
        return _awaited(_helpers.all_reduce(self.reducers[combine], x, *peers))

    def write_all_gather(
        self, x: Code, *, axes: Any, groups: Any, axis: int, tiled: bool, invariant: bool
    ) -> Code:
        join, peers = (
            self.concatenate if tiled else self.stack,
            (_names(axes), unless(groups, None)),
        )
        return _awaited(_helpers.all_gather(join, x, *peers, axis=unless(axis, 0)))

    def write_reduce_scatter(
        self, x: Code, *, axes: Any, groups: Any, axis: int, tiled: bool
    ) -> Code:
        options = {"axis": unless(axis, 0), "tiled": unless(tiled, False)}
        return _awaited(_helpers.sum_scatter(x, _names(axes), unless(groups, None), **options))

    def write_all_to_all(self, x: Code, *, axes: Any, groups: Any, **array_axes: int) -> Code:
        options = {**array_axes, "groups": unless(groups, None)}
        return _awaited(_helpers.all_to_all(self.concatenate, x, _names(axes), **options))

    def write_permute_devices(self, x: Code, *, axes: Any, pairs: Any) -> Code:
        return _awaited(_helpers.permute(x, _names(axes), pairs, self.zeros_like))


def _awaited(call: Code) -> Code:
    return Code(ast.YieldFrom(to_node(call)))


def _names(axes: Any) -> Any:
    """Mesh axes as in a `PartitionSpec`: none, one, or a tuple."""
    names = tuple(map(_name, axes))
    return None if not names else names[0] if len(names) == 1 else names


def _name(axis: Any) -> Any:
    return "pmap" if axis == "_internal_pmap_axis_name" else axis
