"""Replaces a loop that does nothing but step a recurrent cell by a layer for the whole sequence."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from tensorlift.passes.references import References
from tensorlift.passes.tidying import remove_dead_code
from tensorlift.pivot import ops
from tensorlift.pivot.code import from_node, same, to_node, variable
from tensorlift.pivot.definitions import attributes_of, is_op
from tensorlift.pivot.info import info, placed
from tensorlift.pivot.models import Program
from tensorlift.pivot.nodes import Apply, NewLayer, Op
from tensorlift.pivot.statements import assign, bound_names, fresh_name


def use_recurrent_layers(program: Program) -> None:
    references = References(program)
    for cell in references.nodes:
        if not isinstance(cell, NewLayer) or cell.definition is not ops.recurrent_cell:
            continue
        calls = [c for c in references.applications() if cell in references.sources(c.callee)]
        loops = [_as_sequence(call, references) for call in calls]
        if loops and all(loops) and all(references.sources(c.callee) == [cell] for c in calls):
            whole = to_node(ops.recurrent.layer(**attributes_of(cell)))
            cell.definition, cell.attributes = ops.recurrent, whole.attributes  # type: ignore[attr-defined]
            for loop in filter(None, loops):
                loop.rewrite(from_node(cell.get("cell")) == "lstm", references)
            remove_dead_code(program.tree)
            return use_recurrent_layers(program)


@dataclass
class _Sequence:
    """A loop over `steps` from a zero `state`, which may gather the hidden states in `outputs`."""

    loop: ast.For
    call: Apply
    steps: ast.expr
    state: str
    stacks: list[ast.expr]
    lists: list[ast.stmt]

    def rewrite(self, is_lstm: bool, references: References) -> None:
        taken = bound_names(references.function(self.loop) or self.loop)
        outputs = self.lists[0].targets[0].id if self.lists else "_"  # type: ignore[attr-defined]
        match [references.parents[stack] for stack in self.stacks]:
            case [ast.Assign([ast.Name(name)]) as copy] if copy in references.block_of(
                self.loop
            ) and not references.binders_at(name, copy):
                references.block_of(copy).remove(copy)
                outputs, self.stacks = name, []
        names = (
            [fresh_name(name, taken) for name in ("hidden", "cell")] if is_lstm else [self.state]
        )
        last = [ops.index(_tensor(name), -1) for name in names]
        for part in last:
            info(to_node(part)).is_tensor = True
        run = placed(Apply(self.call.callee, [self.steps], []), self.call)
        made = [
            assign((outputs, tuple(names) if is_lstm else self.state), run),
            assign(self.state, tuple(last) if is_lstm else last[0]),
        ]
        block = references.block_of(self.loop)
        position = block.index(self.loop)
        block[position : position + 1] = [placed(statement, self.loop) for statement in made]
        for stack in self.stacks:
            read = _tensor(outputs)
            info(read).type, info(read).observed = info(stack).type, info(stack).observed
            references.replace(stack, placed(read, stack))


def _tensor(name: str) -> ast.expr:
    node = to_node(variable(name))
    info(node).is_tensor = True
    return node


def _as_sequence(call: Apply, references: References) -> _Sequence | None:
    loop = references.parents[references.statement(call)]
    if not isinstance(loop, ast.For) or not isinstance(loop.target, ast.Name):
        return None
    steps = loop.iter
    if not (isinstance(steps, Op) and is_op(steps, ops.axis_slices)):
        return None
    seen = info(steps.operands[0]).type
    if not same(from_node(steps.get("axis")), 1) or (seen and seen.rank != 3):
        return None
    match call:
        case Apply(args=[ast.Name(loop.target.id)], keywords=[ast.keyword(_, state)]):
            pass
        case _:
            return None
    # Each variable of the body, as a term of the state before ("old") and after ("new") the step.
    carried = [
        n for n in ast.walk(loop) if isinstance(n, ast.Name) and _is_carried(n, loop, references)
    ]
    if len({use.id for use in carried}) != 1:
        return None
    name = carried[0].id
    terms: dict[str, object] = {name: "old"}
    gathered: dict[str, object] = {}

    def term(node: ast.expr) -> object:
        match node:
            case ast.Name(known):
                return terms.get(known)
            case ast.Subscript(whole, ast.Constant(int(0 | 1) as at)):
                return _half(term(whole), at)
            case ast.Tuple([first, second]):
                pair = term(first), term(second)
                return next((w for w in ("old", "new") if pair == ((w, 0), (w, 1))), None)
        return "new" if node is call and term(state) == "old" else None

    for statement in loop.body:
        match statement:
            case ast.Assign([ast.Name(target)], value) if term(value):
                terms[target] = term(value)
            case ast.Assign([ast.Tuple([ast.Name(first), ast.Name(second)])], value) if term(value):
                terms[first], terms[second] = _half(term(value), 0), _half(term(value), 1)
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(owner), "append"), [value])):
                gathered[owner] = None if gathered else term(value)
            case _:
                return None
    is_lstm = from_node(references.sources(call.callee)[0].get("cell")) == "lstm"  # type: ignore[attr-defined]
    if terms[name] != "new" or any(
        t != (("new", 0) if is_lstm else "new") for t in gathered.values()
    ):
        return None
    inside = set(ast.walk(loop))
    starts = [b for use in carried for b in references.binders(use) if b not in inside]
    if not all(_is_zero(start, references) for start in starts):
        return None
    stores = (n for n in inside if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))
    if any(n.id != name and not inside.issuperset(references.uses(n)) for n in stores):
        return None
    found = _Sequence(loop, call, steps.operands[0], name, [], [])
    for owner in gathered:
        (binder, *others) = references.binders_at(owner, loop)
        found.lists = [references.statement(binder)]
        later = [use for use in references.uses(binder) if use not in inside]
        found.stacks = [references.parents[use] for use in later]  # type: ignore[misc]
        empty = from_node(getattr(found.lists[0], "value", loop.iter)) == []
        if others or empty is not True or not all(map(_stacks_steps, found.stacks)):
            return None
    return found


def _is_carried(use: ast.Name, loop: ast.For, references: References) -> bool:
    places = {loop in references.ancestors(binder) for binder in references.binders(use)}
    return places == {True, False}


def _half(whole: object, position: int) -> object:
    return (whole, position) if whole in ("old", "new") else None


def _stacks_steps(node: ast.AST) -> bool:
    return isinstance(node, Op) and is_op(node, ops.stack) and same(from_node(node.get("axis")), 1)


def _is_zero(node: ast.AST, references: References) -> bool:
    def zero(source: ast.AST) -> bool:
        if isinstance(source, ast.Tuple):
            return all(_is_zero(item, references) for item in source.elts)
        return is_op(source, ops.full) and same(from_node(source.operands[0]), 0)  # type: ignore[attr-defined]

    sources = references.sources(node)
    return bool(sources) and all(map(zero, sources))
