"""Gathers how each evaluation of an expression wants it rewritten, and finds one way for all."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tensorlift.errors import UnsupportedError
from tensorlift.passes.batching.sites import Site
from tensorlift.passes.batching.values import Group, Many, Tensor, Value, lead_of
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, fingerprint, from_node, to_node
from tensorlift.pivot.definitions import is_op
from tensorlift.pivot.info import TensorType, info, inherit
from tensorlift.pivot.notes import translating
from tensorlift.printing.lowering import unshared

Change = Callable[[Site, Any], Any]
"""From a site and the node, whose parts are rewritten already, to what stands for the node."""
STAGES = ("itself", "wider", "slices")


class Edits(ast.NodeTransformer):
    def __init__(self) -> None:
        self.wishes: dict[tuple[ast.AST, str], list[tuple[Site, Change]]] = defaultdict(list)
        self.seen: dict[tuple[ast.AST, str], list[Value]] = defaultdict(list)

    def wish(self, node: ast.AST, stage: str, site: Site, change: Change) -> None:
        self.wishes[node, stage].append((site, change))

    def notice(self, node: ast.AST, stage: str, value: Value) -> None:
        """Notes what the node is after a stage, so that its types can follow."""
        if value not in self.seen[node, stage]:
            self.seen[node, stage].append(value)

    def visit(self, node: ast.AST) -> Any:
        self.generic_visit(node)
        if not isinstance(node, ast.expr):
            return _unpacking_whole_shape(node)
        before, current = info(node).copy(), _plain_size(node)
        for stage in STAGES:
            with translating(before.origin):
                new = self.agreed(current, self.wishes.get((node, stage), []))
            if new is not current and stage != "slices":
                kept = new in ast.iter_child_nodes(current)
                current = new if kept else inherit(new, current)
                if kept:
                    continue
            current = new
            info(current).origin = info(current).origin or before.origin
            if lead_of(values := self.seen.get((node, stage), [])):
                details = info(current)
                details.observed = [_batched(x, v) for x in before.observed for v in values]
                types = {_batched(before.type, value) for value in values}
                details.type = types.pop() if len(types) == 1 else None
        return current

    def agreed(self, node: ast.expr, wishes: list[tuple[Site, Change]]) -> ast.expr:
        real = [w for w in wishes if not any(getattr(v, "absent", False) for v in w[0].values)]
        wishes = real or wishes
        if not any(site.lead for site, _ in wishes):
            return node
        for from_end in (False, True):
            made = [
                to_node(change(replace(site, from_end=from_end), node))
                if site.lead or from_end
                else node
                for site, change in wishes
            ]
            if len({*map(fingerprint, made)}) == 1:
                return node if fingerprint(made[0]) == fingerprint(node) else unshared(made[0])
        raise UnsupportedError(
            "this runs for operands that are mapped in different ways, and no one form suits all",
            help="give each use a function or a class of its own",
        )


def _batched(seen: Any, value: Value) -> Any:
    """A recorded value of one example, with the leading axes of `value`."""
    if isinstance(seen, TensorType) and isinstance(value, Tensor):
        return TensorType((*[None] * len(value.lead), *seen.shape), seen.dtype)
    if type(seen) in (tuple, list) and isinstance(value, Group | Many):
        parts = value.items if isinstance(value, Group) else [value.item] * len(seen)
        return type(seen)(map(_batched, seen, parts))
    return seen


def _skipped(node: ast.AST) -> int | None:
    """The `n` of `x.shape[n:]`."""
    match node:
        case ast.Subscript(shape, ast.Slice(ast.Constant(int(count)), None, None)):
            return count if is_op(shape, ops.shape_of) else None
    return None


def _plain_size(node: ast.expr) -> ast.expr:
    """Rewrites `x.shape[1:][0]` as `x.shape[1]`."""
    if not isinstance(node, ast.Subscript) or (count := _skipped(node.value)) is None:
        return node

    def moved(at: Any) -> Any:
        return at + count if at is not None and at >= 0 else at

    shape, position = Code(node.value.value), from_node(node.slice)  # type: ignore[attr-defined]
    if isinstance(position, int):
        return inherit(to_node(shape[moved(position)]), node)
    if isinstance(position, slice) and position.step is None:
        start, stop = position.start or 0, position.stop
        if isinstance(start, int) and isinstance(stop, int | None) and count > 0 <= start:
            return inherit(to_node(shape[moved(start) : moved(stop)]), node)
    return node


def _unpacking_whole_shape(node: ast.AST) -> ast.AST:
    """Rewrites `a, b = x.shape[1:]` as `_, a, b = x.shape`."""
    match node:
        case ast.Assign([ast.Tuple(names)], value) if (count := _skipped(value) or 0) > 0:
            names[:0] = [ast.Name("_", ast.Store()) for _ in range(count)]
            node.value = value.value  # type: ignore[attr-defined]
    return node
