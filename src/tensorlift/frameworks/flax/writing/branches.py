"""Turns each branch on a tensor's value into `nnx.cond`, as `jit` cannot decide a Python `if`.

Both arms are then traced, so a branch stays an `if` where an arm does more than compute arrays.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from typing import Any

from tensorlift.frameworks.flax.writing.layers import RANDOM
from tensorlift.frameworks.flax.writing.names import jnp, nnx
from tensorlift.passes.references import References
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, to_node, variable
from tensorlift.pivot.evidence import is_tensor
from tensorlift.pivot.info import TensorType, clone, info, inherit, placed
from tensorlift.pivot.models import NewChain, Program, Training
from tensorlift.pivot.nodes import Apply, Imported, NewLayer
from tensorlift.pivot.notes import note, translating
from tensorlift.pivot.statements import (
    assign,
    bound_names,
    fresh_name,
    function,
    parameters,
    walk_in_order,
)

TOPIC = "traced-branch"
_DRAWING = (*RANDOM, ops.noise, ops.noise_like, ops.draw_class, ops.attend)
_JUMPS = (ast.Raise, ast.Assert, ast.Break, ast.Continue, ast.Delete, ast.Global, ast.Nonlocal)


def stage_branches(program: Program) -> None:
    kept: set[ast.AST] = set()
    while True:
        references = References(program)
        found = [
            node
            for node in references.nodes
            if isinstance(node, ast.If | ast.IfExp) and node not in kept and _on_values(node.test)
        ]
        if not found:
            return
        branch = found[-1]  # The last is inside no other that is still to come.
        kept.add(branch)
        holder = references.enclosing(branch, ast.FunctionDef)
        if holder is not None and holder.name != "__init__":
            _Branch(branch, holder, references).stage()


def _on_values(test: ast.expr) -> bool:
    match test:
        case ast.BoolOp(_, parts):
            return any(map(_on_values, parts))
        case ast.UnaryOp(ast.Not(), inner):
            return _on_values(inner)
    return is_tensor(_without_item(test))


def _without_item(test: ast.expr) -> ast.expr:
    """A test in which no tensor is made a Python number first."""
    match test:
        case ast.Call(
            ast.Name("bool" | "float") | Imported(module="builtins", member="bool" | "float"),
            [inner],
        ) if is_tensor(_without_item(inner)):
            return _without_item(inner)
        case ast.Compare(
            left,
            [ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE() | ast.Eq() | ast.NotEq()] as signs,
            [right],
        ):
            sides = [_without_item(left), _without_item(right)]
            if any(map(is_tensor, sides)):
                made = ast.Compare(sides[0], signs, sides[1:])
                info(made).is_tensor = True
                return made
    return test


def _predicate(test: ast.expr) -> Any:
    match test:
        case ast.BoolOp(sign, [first, *others]):
            joined = jnp.logical_and if isinstance(sign, ast.And) else jnp.logical_or
            rest = others[0] if len(others) == 1 else ast.BoolOp(sign, others)
            return joined(_predicate(first), _predicate(rest))
        case ast.UnaryOp(ast.Not(), inner):
            return jnp.logical_not(_predicate(inner))
    plain = _without_item(test)
    ranks = {
        seen.rank
        for part in (plain, *getattr(plain, "comparators", ()), getattr(plain, "left", plain))
        for seen in _types(part)
    }
    return Code(plain) if ranks <= {0} else Code(plain).squeeze()


def _types(node: ast.AST) -> list[TensorType]:
    return [seen for seen in info(node).observed if isinstance(seen, TensorType)]


class _Branch:
    def __init__(self, node: ast.If | ast.IfExp, holder: ast.FunctionDef, references: References):
        self.node, self.holder, self.references = node, holder, references

    def stage(self) -> None:
        node = self.node
        if self.split_off_plain_tests():
            return
        if isinstance(node, ast.IfExp):
            if self.are_arrays([node.body, node.orelse]):
                names = self.modules([node.body, node.orelse])
                arms = (ast.Lambda(parameters(names), arm) for arm in (node.body, node.orelse))
                self.references.replace(node, inherit(self.cond(arms, names), node))
        elif any(isinstance(part, ast.Return) for part in self.own_nodes([node])):
            self.stage_returns(node)
        else:
            self.stage_assignments(node)

    def split_off_plain_tests(self) -> bool:
        """In `mask is not None and mask.any()`, the first test keeps the arm from being traced."""
        node = self.node
        match node.test:
            case ast.BoolOp(sign, [first, *others]) if not _on_values(first):
                inner = clone(node)
                inner.test = others[0] if len(others) == 1 else ast.BoolOp(sign, others)
                arm: Any = inner if isinstance(node, ast.IfExp) else [inner]
                node.test = first
                setattr(node, "body" if isinstance(sign, ast.And) else "orelse", arm)
                return True
        return False

    def stage_returns(self, node: ast.If) -> None:
        block = self.references.block_of(node)
        at = block.index(node)
        arms = [arm if _ends(arm) else [*arm, *block[at + 1 :]] for arm in (node.body, node.orelse)]
        if not all(map(_ends, arms)) or not any(map(_ends, (node.body, node.orelse))):
            return
        statements = [statement for arm in arms for statement in arm]
        results = [n.value for n in self.own_nodes(statements) if isinstance(n, ast.Return)]
        if self.only_compute(statements) and self.are_arrays(results):
            names = self.operands(statements)
            made = self.functions(arms, names)
            result = ast.Return(self.cond([variable(arm.name) for arm in made], names))
            block[at:] = [*made, placed(result, node)]

    def stage_assignments(self, node: ast.If) -> None:
        references, statements = self.references, [*node.body, *node.orelse]
        inside = set(ast.walk(node))
        stores = [
            part
            for part in self.own_nodes(statements)
            if isinstance(part, ast.Name)
            and isinstance(part.ctx, ast.Store)
            and any(use not in inside or self.comes_round(use) for use in references.uses(part))
        ]
        results = [*dict.fromkeys(store.id for store in stores)]
        earlier = [name for name in results if self.is_bound_before(name)]
        whole = all(
            name in earlier or name in bound_names(ast.Module(arm, []))
            for name in results
            for arm in (node.body, node.orelse)
        )
        values = (
            [self.value_of(store) for store in stores if store.id == name] for name in results
        )
        if not (whole and self.only_compute(statements) and all(map(self.are_arrays, values))):
            return
        kept = [
            n for n in earlier if any(n not in _surely_bound(a) for a in (node.body, node.orelse))
        ]
        names = [*dict.fromkeys([*self.operands(statements), *kept])]
        returned: Any = tuple(map(variable, results)) if len(results) != 1 else variable(results[0])
        arms = [[*arm, ast.Return(clone(to_node(returned)))] for arm in (node.body, node.orelse)]
        made = self.functions([_shortened(arm) for arm in arms], names)
        call = self.cond([variable(arm.name) for arm in made], names)
        last = assign(returned, call) if results else ast.Expr(call)
        block = references.block_of(node)
        at = block.index(node)
        block[at : at + 1] = [*made, placed(last, node)]

    def comes_round(self, use: ast.Name) -> bool:
        """Whether a use in an arm sees an earlier value, which a loop may have brought round."""
        inside = set(ast.walk(self.node))
        return any(binder not in inside for binder in self.references.binders(use))

    def is_bound_before(self, name: str) -> bool:
        binders = self.references.binders_at(name, self.node)
        return any(
            self.references.position(b) < self.references.position(self.node) for b in binders
        )

    def value_of(self, store: ast.Name) -> ast.expr:
        """The assigned expression, or else a use of the name, which has the same value."""
        parent = self.references.parents[store]
        if isinstance(parent, ast.Assign):
            return parent.value
        return next(iter(self.references.uses(store)), store)

    def own_nodes(self, statements: Sequence[ast.AST]) -> Iterator[ast.AST]:
        nodes = (part for statement in statements for part in walk_in_order(statement))
        return (
            part
            for part in nodes
            if self.references.function(part) is self.references.function(self.node)
        )

    def only_compute(self, statements: list[ast.stmt]) -> bool:
        for part in (node for statement in statements for node in ast.walk(statement)):
            changes = isinstance(part, ast.Attribute | ast.Subscript) and not isinstance(
                part.ctx, ast.Load
            )
            sets_variable = (
                isinstance(part, ast.Subscript) and getattr(part.slice, "value", 0) is ...
            )
            acts = isinstance(part, ast.Expr) and not isinstance(part.value, ast.Constant)
            undecided = isinstance(part, ast.If | ast.IfExp | ast.While) and _on_values(part.test)
            if isinstance(part, _JUMPS) or acts or undecided or (changes and not sets_variable):
                return False
        return True

    def are_arrays(self, values: Sequence[ast.expr | None]) -> bool:
        """Whether the results are made of tensors, and of one type as far as they were seen."""
        displays = [value for value in values if isinstance(value, ast.Tuple)]
        if displays and len(displays) == len(values):
            rows = [display.elts for display in displays]
            return len({*map(len, rows)}) == 1 and all(map(self.are_arrays, zip(*rows)))
        if not all(value and (is_tensor(value) or isinstance(value, Apply)) for value in values):
            return False
        seen = [frozenset(_types(value)) for value in values if value and _types(value)]
        return len({*seen}) <= 1

    def modules(self, statements: Sequence[ast.AST]) -> list[str]:
        """The variables through which an arm reaches layers, whose state it may change."""
        references, found = self.references, []
        inside = {part for statement in statements for part in ast.walk(statement)}
        for part in (node for statement in statements for node in walk_in_order(statement)):
            if isinstance(part, Training) or getattr(part, "definition", None) in _DRAWING:
                found.append("self")
            elif isinstance(part, ast.Name) and isinstance(part.ctx, ast.Load):
                binders = references.binders(part)
                is_local = any(
                    references.function(b) is not None and b not in inside for b in binders
                )
                if is_local and (part.id == "self" or self.is_module(part)):
                    found.append(part.id)
        is_method = "self" in bound_names(self.holder.args)
        return [name for name in dict.fromkeys(found) if name != "self" or is_method]

    def is_module(self, use: ast.Name) -> bool:
        references = self.references
        return any(
            references.is_model(references.class_of(end))
            or isinstance(end, NewChain)
            or (isinstance(end, NewLayer) and (end.definition.weights or end.definition in RANDOM))
            for end in references.sources(use)
        )

    def operands(self, statements: list[ast.stmt]) -> list[str]:
        """The modules, and the tensors that an arm reads before it assigns to their names."""
        inside = {part for statement in statements for part in ast.walk(statement)}
        assigned = bound_names(ast.Module(statements, []))
        reread = [
            part.id
            for part in self.own_nodes(statements)
            if isinstance(part, ast.Name)
            and part.id in assigned
            and any(binder not in inside for binder in self.references.binders(part))
        ]
        return [*dict.fromkeys([*self.modules(statements), *reread])]

    def functions(self, arms: list[list[ast.stmt]], names: list[str]) -> list[ast.FunctionDef]:
        taken = bound_names(self.holder)
        made = [
            function(fresh_name(name, taken), parameters(names), arm)
            for name, arm in zip(("if_true", "if_false"), arms)
        ]
        return [placed(arm, self.node) for arm in made]

    def cond(self, arms: Any, names: list[str]) -> ast.expr:
        with translating(info(self.node).origin):
            note(
                "changed", TOPIC, "this branch on a value is an `nnx.cond`, which traces both arms"
            )
        call = to_node(nnx.cond(_predicate(self.node.test), *arms, *map(variable, names)))
        info(call).is_tensor = True
        return placed(call, self.node)


def _ends(arm: list[ast.stmt]) -> bool:
    return bool(arm) and isinstance(arm[-1], ast.Return)


def _surely_bound(arm: list[ast.stmt]) -> set[str]:
    return set().union(*(bound_names(node) for node in arm if isinstance(node, ast.Assign)))


def _shortened(arm: list[ast.stmt]) -> list[ast.stmt]:
    """Returns at once what the last statement only gives a name."""
    match arm[-2:]:
        case [ast.Assign([ast.Name(name)], value) as last, ast.Return(ast.Name(result))] if (
            name == result
        ):
            return [*arm[:-2], inherit(ast.Return(value), last)]
    return arm
