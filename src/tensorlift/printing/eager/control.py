"""Turns loops and branches that take functions into Python's own `for`, `while` and `if`."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, conditional, to_node, type_of, variable
from tensorlift.pivot.definitions import attributes_of, is_op
from tensorlift.pivot.info import info, placed
from tensorlift.pivot.nodes import Op
from tensorlift.pivot.sizes import may_be_zero
from tensorlift.pivot.statements import as_target, assign, bound_names, evaluate, fresh_name
from tensorlift.printing.eager.loops import UNUSED, Loops
from tensorlift.printing.operands import bare, number_in


def inline_control_flow(tree: ast.Module, loops: Loops) -> None:
    """Pastes the function of every loop and branch in `tree` where its op stands."""
    for statement in tree.body:
        if isinstance(statement, ast.FunctionDef):
            _inline_in(statement, loops)


@dataclass
class _Body:
    """A function, taken apart."""

    parameters: list[str]
    statements: list[ast.stmt]
    results: list[ast.expr]

    @classmethod
    def of(cls, function: ast.FunctionDef) -> _Body:
        start = int(ast.get_docstring(function) is not None)
        *statements, last = function.body[start:]
        assert isinstance(last, ast.Return)
        results = _items(last.value)
        for result in results[:1]:
            info(result).comments_above = info(last).comments_above
        return cls([parameter.arg for parameter in function.args.args], statements, results)

    @property
    def nodes(self) -> list[ast.AST]:
        return [*self.statements, *self.results]

    def rename(self, names: Mapping[str, str]) -> None:
        self.parameters = [names.get(name, name) for name in self.parameters]
        _rename(self.nodes, names)

    def absorb(self, name: str, position: int) -> None:
        """Computes a result straight into `name`, where that saves a copy and loses no value."""
        result = self.results[position]
        if not isinstance(result, ast.Name) or result.id in self.parameters:
            return
        binders = [
            at
            for at, node in enumerate(self.statements)
            if not isinstance(node, ast.FunctionDef) and result.id in _bound([node])
        ]
        if not binders:
            return
        first, later = self.statements[binders[0]], self.nodes[binders[0] + 1 :]
        clashing = [*later, *first.targets] if isinstance(first, ast.Assign) else [*later, first]
        if name not in _mentioned(clashing):
            self.rename({result.id: name})
            if (
                isinstance(first, ast.Assign)
                and _name(first.value) == _name(first.targets[0]) == name
            ):
                self.statements.remove(first)


@dataclass
class _Site:
    """One op, with what its statement and its surroundings allow."""

    targets: list[ast.expr]
    writable: set[str]
    """The results' names that may be written before the op has finished."""
    taken: set[str]
    loops: Loops

    def fresh(self, wanted: str) -> str:
        name = fresh_name(wanted, self.taken)
        self.taken.add(name)
        return name

    def carried(self, body: _Body, first: int, count: int) -> list[str]:
        """The variables of a loop's state: the results' own names where those are free."""
        for position in range(count):
            if body.parameters[first + position] == UNUSED:
                body.parameters[first + position] = self.fresh("carry")
            body.absorb(body.parameters[first + position], position)
        for position, target in enumerate(map(_name, self.targets[:count])):
            if target in self.writable - {*body.parameters, *_mentioned(body.nodes)}:
                body.rename({body.parameters[first + position]: target})
        return body.parameters[first : first + count]

    def finish(self, values: Sequence[Any]) -> list[ast.stmt]:
        return _assign_all([_name(target) for target in self.targets], values)


def _inline_in(function: ast.FunctionDef, loops: Loops) -> None:
    # What a pasted body must not overwrite. The variables of other pasted bodies are dead by then.
    reserved = _own_names(function) | _free_names(function)

    def visit(block: list[ast.stmt]) -> list[ast.stmt]:
        done: list[ast.stmt] = []
        for statement in block:
            value = statement.value if isinstance(statement, ast.Assign | ast.Expr) else None
            if isinstance(value, Op) and value.definition in _WRITERS:
                done += _paste(statement, value, done, reserved, loops)
                continue
            if isinstance(statement, ast.FunctionDef):
                _inline_in(statement, loops)
            elif isinstance(statement, ast.For):
                statement.body = visit(statement.body)
            done.append(statement)
        return done

    function.body = visit(function.body)


def _paste(
    statement: ast.stmt, node: Op, before: list[ast.stmt], reserved: set[str], loops: Loops
) -> list[ast.stmt]:
    names = {operand.id for operand in node.operands if isinstance(operand, ast.Name)}
    functions: dict[str, ast.FunctionDef] = {}
    while before and isinstance(last := before[-1], ast.FunctionDef) and last.name in names:
        functions[last.name] = last
        before.pop()
    targets = _items(statement.targets[0]) if isinstance(statement, ast.Assign) else []
    carry = _CARRY_OPERAND.get(node.definition)
    still_read = _mentioned(item for at, item in enumerate(node.operands) if at != carry)
    still_read = still_read.union(*map(_free_names, functions.values()))
    taken = reserved | _bound(functions.values()) | _mentioned(functions.values())
    site = _Site(targets, set(map(_name, targets)) - still_read - {UNUSED}, taken, loops)
    bodies = {}
    for name, function in functions.items():
        clashes = _own_names(function) & reserved - site.writable - {UNUSED}
        bodies[name] = _Body.of(function)
        bodies[name].rename({clash: site.fresh(clash) for clash in sorted(clashes)})
    operands = [bodies.get(_name(operand), operand) for operand in node.operands]
    pasted = _WRITERS[node.definition](site, *operands, **attributes_of(node))
    for first in pasted[:1]:
        commented = [*reversed(functions.values()), statement, first]
        info(first).comments_above = [
            line for one in commented for line in info(one).comments_above
        ]
    return [placed(new, statement) if info(new).origin is None else new for new in pasted]


def _write_scan(
    site: _Site, body: _Body, carry: ast.expr, xs: ast.expr, *, length: Any, reverse: bool, **_: Any
) -> list[ast.stmt]:
    count, loops = len(_items(carry)), site.loops
    state = site.carried(body, 0, count)
    setup, stores = _assign_all(state, _items(carry)), list[ast.stmt]()
    finals: list[Any] = [variable(name) for name in state]
    local_names, step = {*body.parameters, *_mentioned(body.nodes)}, None
    for target, value in zip(site.targets[count:], body.results[count:]):
        name, kind = _name(target), type_of(target)
        if name != UNUSED and name not in site.writable - local_names:
            name = site.fresh(f"stacked_{name}")
        finals.append(variable(name))
        if name == UNUSED:
            continue
        if isinstance(length, int) and not length and kind:
            finals[-1] = ops.full(0, shape=kind.shape, dtype=kind.dtype)
        elif (storage := loops.storage(kind, length)) is None:
            setup.append(assign(name, []))
            stores.append(_with_comments(evaluate(variable(name).append(value)), value))
            finals[-1] = ops.stack(variable(name)[::-1] if reverse else variable(name), axis=0)
            if kind and None not in kind.shape[1:] and may_be_zero(length):
                empty = ops.full(0, shape=(0, *kind.shape[1:]), dtype=kind.dtype)
                finals[-1] = conditional(variable(name), finals[-1], empty)
        else:
            step = step or site.fresh(next((c for c in "ijk" if c not in site.taken), "i"))
            setup.append(assign(name, storage))
            stores.append(_with_comments(loops.store(name, variable(step), value), value))
            finals[-1] = loops.stored(variable(name))
    used = _mentioned(body.nodes)
    rows = {name: Code(x) for name, x in zip(body.parameters[count:], _items(xs)) if name in used}
    target, iterable, before, opening = loops.head(rows, step, length, reverse, site.fresh)
    block = [*opening, *body.statements, *stores, *_assign_all(state, body.results[:count])]
    return [*setup, *before, _for(target, iterable, block), *site.finish(finals)]


def _write_fori_loop(
    site: _Site, lower: ast.expr, upper: ast.expr, body: _Body, carry: ast.expr, **_: Any
) -> list[ast.stmt]:
    state, counter = site.carried(body, 1, len(_items(carry))), body.parameters[0]
    first, stop = number_in(lower), number_in(upper)
    bounds = (bare(upper),) if first == 0 else (bare(lower), bare(upper))
    if isinstance(first, int) and isinstance(stop, int) and first >= 0:
        _trust_counter(body, counter, stop)
    uses = [node for root in body.nodes for node in ast.walk(root) if _name(node) == counter]
    indices = {id(entry) for entry in _index_entries(body.nodes, site.loops.clips_integers)}
    # Python's integers do not overflow and have no dtype, so they serve only as indices.
    kinds = [type_of(use) for use in uses if id(use) not in indices]
    iterable = site.loops.counter(bounds, next((kind.dtype for kind in kinds if kind), None))
    block = [*body.statements, *_assign_all(state, body.results)]
    loop = _for(counter if uses else UNUSED, iterable, block)
    return [*_assign_all(state, _items(carry)), loop, *site.finish([*map(variable, state)])]


def _trust_counter(body: _Body, counter: str, stop: int) -> None:
    """Spares the range check of each read at a counter that stays within its axis."""
    if counter in _bound(body.statements):
        return
    for node in (node for root in body.nodes for node in ast.walk(root)):
        if isinstance(node, Op) and is_op(node, ops.lookup) and (kind := type_of(node.operands[0])):
            inside = (
                isinstance(entry, ast.Slice)
                or (_name(entry) == counter and isinstance(size, int) and stop <= size)
                for entry, size in zip(_items(node.operands[1]), kind.shape)
            )
            if all(inside):
                node.set("mode", ast.Constant("inside"))


def _write_while_loop(
    site: _Site, condition: _Body, body: _Body, carry: ast.expr
) -> list[ast.stmt]:
    state = site.carried(body, 0, len(_items(carry)))
    assigned = _bound(condition.statements)
    hidden = _mentioned(condition.nodes) - set(condition.parameters) - assigned
    body.rename({name: site.fresh(name) for name in sorted(_bound(body.nodes) & hidden)})
    # The condition reads the state under the body's names, and must not write to it.
    names = {name: site.fresh(name) for name in sorted(assigned & {*state, *condition.parameters})}
    copied = [
        assign(names[own], variable(name))
        for own, name in zip(condition.parameters, state)
        if own in names
    ]
    condition.rename({**dict(zip(condition.parameters, state)), **names})
    (test,) = condition.results
    block = [*body.statements, *_assign_all(state, body.results)]
    if condition.statements:
        leave = ast.If(ast.UnaryOp(ast.Not(), test), [ast.Break()], [])
        test = to_node(site.loops.forever())
        block = [*copied, *condition.statements, leave, *block]
    loop = ast.While(test, block, [])
    return [*_assign_all(state, _items(carry)), loop, *site.finish([*map(variable, state)])]


def _branch(site: _Site, body: _Body) -> list[ast.stmt]:
    for position, target in enumerate(map(_name, site.targets)):
        if target != UNUSED and _name(body.results[position]) not in map(_name, site.targets):
            body.absorb(target, position)
    return [*body.statements, *site.finish(body.results)]


def _write_cond(site: _Site, predicate: ast.expr, true: _Body, false: _Body) -> list[ast.stmt]:
    return [ast.If(predicate, _branch(site, true), _branch(site, false))]


def _write_switch(site: _Site, position: ast.expr, *branches: _Body) -> list[ast.stmt]:
    setup: list[ast.stmt] = []
    name = _name(position)
    if not name:
        name = site.fresh("branch")
        setup.append(assign(name, position))
    chain = _branch(site, branches[-1])
    for number in reversed(range(len(branches) - 1)):
        test = variable(name) == number if number else variable(name) <= 0
        chain = [ast.If(to_node(test), _branch(site, branches[number]), chain)]
    return [*setup, *chain]


_WRITERS: dict[Any, Callable[..., list[ast.stmt]]] = {
    ops.scan: _write_scan,
    ops.fori_loop: _write_fori_loop,
    ops.while_loop: _write_while_loop,
    ops.cond: _write_cond,
    ops.switch: _write_switch,
}
_CARRY_OPERAND = {ops.scan: 1, ops.fori_loop: 3, ops.while_loop: 2}


def _assign_all(names: Sequence[str], values: Sequence[Any]) -> list[ast.stmt]:
    """Assigns the values as if at once, on lines of their own where the order allows."""
    pending = [(name, to_node(value)) for name, value in zip(names, values, strict=True)]
    pending = [(name, value) for name, value in pending if name not in (UNUSED, _name(value))]
    statements: list[ast.stmt] = []
    while pending:
        for pair in pending:
            if pair[0] not in _mentioned(other[1] for other in pending if other is not pair):
                statements.append(_with_comments(assign(*pair), pair[1]))
                pending = [other for other in pending if other is not pair]
                break
        else:
            targets, sources = zip(*pending)
            return [*statements, _with_comments(assign(targets, sources), sources[0])]
    return statements


def _with_comments(statement: ast.stmt, value: ast.expr) -> ast.stmt:
    info(statement).comments_above, info(value).comments_above = info(value).comments_above, []
    return placed(statement, value)


def _for(target: Any, iterable: Any, block: list[ast.stmt]) -> ast.For:
    return ast.For(as_target(target), to_node(iterable), block, [], lineno=0)


def _items(node: ast.expr | None) -> list[ast.expr]:
    return [*node.elts] if isinstance(node, ast.Tuple) else [node] if node else []


def _name(node: ast.AST) -> str:
    return node.id if isinstance(node, ast.Name) else node.arg if isinstance(node, ast.arg) else ""


def _index_entries(roots: Iterable[ast.AST], checked_too: bool) -> Iterator[ast.expr]:
    for root in roots:
        for node in ast.walk(root):
            if not isinstance(node, Op) or not is_op(node, ops.index, ops.lookup, ops.update):
                continue
            if checked_too or attributes_of(node).get("mode", "inside") == "inside":
                yield from _items(node.operands[1])


def _mentioned(roots: Iterable[ast.AST]) -> set[str]:
    return {_name(node) for root in roots for node in ast.walk(root)} - {""}


def _bound(roots: Iterable[ast.AST]) -> set[str]:
    return set().union(*map(bound_names, roots))


def _in_own_scope(function: ast.FunctionDef) -> Iterator[ast.AST]:
    pending: list[ast.AST] = [function.args, *function.body]
    while pending:
        node = pending.pop()
        yield node
        if not isinstance(node, ast.FunctionDef):
            pending.extend(ast.iter_child_nodes(node))


def _own_names(function: ast.FunctionDef) -> set[str]:
    names = set()
    for node in _in_own_scope(function):
        match node:
            case ast.Name(name, ast.Store()) | ast.arg(name) | ast.FunctionDef(name):
                names.add(name)
    return names


def _free_names(function: ast.FunctionDef) -> set[str]:
    names = set()
    for node in _in_own_scope(function):
        if isinstance(node, ast.Name):
            names.add(node.id)
        elif isinstance(node, ast.FunctionDef):
            names |= _free_names(node)
    return names - _own_names(function)


def _rename(roots: Iterable[ast.AST], names: Mapping[str, str]) -> None:
    # One node may stand in several places, and a swap of two names must reach it only once.
    for node in {id(node): node for root in roots for node in ast.walk(root)}.values():
        if isinstance(node, ast.Name):
            node.id = names.get(node.id, node.id)
        elif isinstance(node, ast.arg):
            node.arg = names.get(node.arg, node.arg)
        elif isinstance(node, ast.FunctionDef):
            node.name = names.get(node.name, node.name)
