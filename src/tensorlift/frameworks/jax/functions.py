"""Writes a decompiled function as JAX."""

from __future__ import annotations

import ast
import math
from typing import Any

from tensorlift.frameworks.jax.scalars import guard_python_numbers
from tensorlift.frameworks.jax.writing.control import items_of, packed
from tensorlift.frameworks.jax.writing.core import default_dtypes
from tensorlift.frameworks.jax.writing.table import jnp, writes
from tensorlift.graphs import narrowing
from tensorlift.graphs.programs import Program
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, to_node, type_of, variable
from tensorlift.pivot.nodes import Op
from tensorlift.pivot.statements import as_target, assign, bound_names, fresh_name, read_names
from tensorlift.printing.lowering import Lowering

COMPOSITES = frozenset({ops.gelu, ops.silu, ops.softplus, ops.floor_divide, ops.remainder})


def narrow(program: Program) -> None:
    """Unless 64 bits are turned on, JAX cuts every wider array down as it takes it."""
    if "float64" not in default_dtypes():
        stand_ins = {"int64": "int32", "uint64": "uint32", "float64": "float32"}
        way_on = 'use 32-bit dtypes, or first call `jax.config.update("jax_enable_x64", True)`'
        narrowing.narrow(program.main, stand_ins, way_on)


def lower(tree: ast.Module) -> ast.Module:
    """`tree` in JAX's spelling."""
    guard_python_numbers(tree)
    with_aux = [call for function in tree.body for call in _pack_state(function)]
    tree = _Lowering(writes).visit(tree)
    for statement in with_aux:
        statement.value.keywords.append(ast.keyword("has_aux", ast.Constant(True)))
    return tree


class _Lowering(Lowering):
    def spell(self, node: Op) -> Any:
        if node.definition is ops.power and _is_two(node.operands[1]):
            x = Code(node.operands[0])
            # Outside `jit`, `x**2` takes three times as long.
            if (found := type_of(x)) and "float" in found.dtype:
                return jnp.square(x)
        return super().spell(node)

    def visit_Constant(self, node: ast.Constant) -> Any:
        if not isinstance(node.value, float) or math.isfinite(node.value):
            return node
        return to_node(
            jnp.nan if math.isnan(node.value) else jnp.inf if node.value > 0 else -jnp.inf
        )


def _is_two(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and type(node.value) is int and node.value == 2


def _pack_state(block: Any) -> list[Any]:
    """Gives each body the signature that its `lax` function calls it with.

    Returns the linear solves that have more results than right sides.
    """
    with_aux = []
    functions: dict[str, ast.FunctionDef] = {}
    for statement in getattr(block, "body", ()):
        with_aux += _pack_state(statement)
        if isinstance(statement, ast.FunctionDef):
            functions[statement.name] = statement
        node = getattr(statement, "value", None)
        if not isinstance(node, Op):
            continue
        operands: list[Any] = node.operands
        if node.definition is ops.scan:
            body, count = functions[operands[0].id], len(operands[1].elts)
            _group_parameters(body, {"carry": count, "x": len(operands[2].elts)})
            _split_results(body, statement, count)
        elif node.definition is ops.while_loop:
            for name in operands[:2]:
                _group_parameters(functions[name.id], {"carry": len(operands[2].elts)})
        elif node.definition is ops.fori_loop:
            _group_parameters(functions[operands[2].id], {"i": 1, "carry": len(operands[3].elts)})
        elif node.definition is ops.linear_solve:
            count = len(operands[3].elts)
            _group_parameters(functions[operands[0].id], {"x": count})
            has_aux = len(items_of(statement.targets[0])) > count
            for solver in (
                functions[name.id] for name in operands[1:3] if isinstance(name, ast.Name)
            ):
                _group_parameters(solver, {"multiply": 0, "b": count})
                if has_aux:
                    last: Any = solver.body[-1]
                    last.value = _in_two(last.value, count)
            if has_aux:
                statement.targets = [as_target(_in_two(statement.targets[0], count))]
                with_aux.append(statement)
    return with_aux


def _group_parameters(function: ast.FunctionDef, groups: dict[str, int]) -> None:
    """Replaces the flat parameters by one per group, which the body unpacks."""
    taken, read = bound_names(function) | read_names(function), read_names(function)
    flat = [argument.arg for argument in function.args.args]
    function.args.args, unpacking = [], []
    for wanted, count in groups.items():
        names, flat = flat[:count], flat[count:]
        name = names[0] if count == 1 else fresh_name(wanted if count else "_", taken)
        taken.add(name)
        function.args.args.append(ast.arg(name))
        if count > 1 and read & {*names}:
            unpacking.append(
                assign([part if part in read else "_" for part in names], variable(name))
            )
    function.body[:0] = unpacking


def _in_two(display: ast.expr, count: int) -> ast.expr:
    items = items_of(display)
    return to_node((packed(items[:count]), packed(items[count:])))


def _split_results(body: ast.FunctionDef, statement: Any, count: int) -> None:
    """A scan and its body give a pair: the carry, and the outputs."""
    last: Any = body.body[-1]
    last.value = _in_two(last.value, count)
    if isinstance(statement, ast.Assign):
        targets = items_of(statement.targets[0])
        halves = [
            packed(half) if any(ast.unparse(name) != "_" for name in half) else "_"
            for half in (targets[:count], targets[count:])
        ]
        statement.targets = [as_target(halves)]
