"""Writes the loops that take a function as plain ones, with the function's body in place."""

from __future__ import annotations

import ast
from typing import Any

from tensorlift.errors import UnsupportedError
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, from_node, same, to_node, variable
from tensorlift.pivot.definitions import attributes_of, is_op
from tensorlift.pivot.evidence import examples, is_tensor
from tensorlift.pivot.info import TensorType, clone, info, inherit, placed
from tensorlift.pivot.models import Program
from tensorlift.pivot.nodes import Op
from tensorlift.pivot.notes import translating
from tensorlift.pivot.scopes import Comprehension, Function, Scopes
from tensorlift.pivot.statements import (
    as_target,
    assign,
    bound_names,
    evaluate,
    fresh_name,
    function,
    read_names,
)

_LOOPS = (ops.scan_steps, ops.count_steps, ops.repeat_while)


def write_loops(program: Program) -> None:
    while found := [node for node in ast.walk(program.tree) if is_op(node, *_LOOPS)]:
        scopes = Scopes(program.tree)
        innermost = (n for n in found if not any(n in scopes.ancestors(m) for m in found))
        loop = min(innermost, key=scopes.position)
        assert isinstance(loop, Op)
        with translating(info(loop).origin):
            if isinstance(holder := scopes.function(loop), ast.Lambda):
                _name_lambda(holder, scopes)
            else:
                _Loop(loop, scopes).write()


def inline_lambdas(tree: ast.AST) -> None:
    """Rewrites `(lambda x: f(x))(y)` as `f(y)`, where that computes nothing twice."""

    class Inline(ast.NodeTransformer):
        def visit_Call(self, node: ast.Call) -> ast.expr:
            self.generic_visit(node)
            callee = node.func
            if not isinstance(callee, ast.Lambda) or not _takes(callee, len(node.args)):
                return node
            given = dict(zip((entry.arg for entry in callee.args.args), node.args))
            reads = [part.id for part in ast.walk(callee.body) if isinstance(part, ast.Name)]
            cheap = all(
                isinstance(value, ast.Name | ast.Constant) or reads.count(name) < 2
                for name, value in given.items()
            )
            starred = any(isinstance(value, ast.Starred) for value in node.args)
            if node.keywords or starred or not cheap or bound_names(callee.body):
                return node
            return inherit(_Substitute(given).visit(callee.body), node)

    Inline().visit(tree)


class _Substitute(ast.NodeTransformer):
    def __init__(self, values: dict[str, ast.expr]) -> None:
        self.values = values

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return clone(self.values[node.id]) if node.id in self.values else node


def _takes(callee: Function, count: int) -> bool:
    given = callee.args
    return len(given.args) == count and not (given.vararg or given.kwarg or given.kwonlyargs)


def _require_statement(node: ast.expr, scopes: Scopes) -> None:
    """Refuses an expression that does not run exactly once with its statement."""
    for outer in scopes.ancestors(node):
        if isinstance(outer, Comprehension | ast.IfExp | ast.BoolOp | ast.While):
            raise UnsupportedError(
                "a loop inside this expression has no translation",
                help="assign its result to a variable in a statement of its own",
            )
        if isinstance(outer, ast.stmt):
            return


def _name_lambda(holder: ast.Lambda, scopes: Scopes) -> None:
    """A loop needs statements, which a `lambda` has no room for."""
    while isinstance(outer := scopes.function(holder), ast.Lambda):
        holder = outer
    _require_statement(holder, scopes)
    name = fresh_name("run", bound_names(scopes.tree))
    body = placed(ast.Return(holder.body), holder)
    scopes.insert_before(holder, placed(function(name, holder.args, [body]), holder))
    scopes.replace(holder, placed(to_node(variable(name)), holder))


def _like(name: str, seen: list[Any]) -> ast.expr:
    """A variable that is known to have had these values."""
    node = to_node(variable(name))
    details = info(node)
    details.observed, details.is_tensor = seen, any(isinstance(x, TensorType) for x in seen)
    details.type = seen[0] if len(seen) == 1 and details.is_tensor else None
    return node


class _Loop:
    def __init__(self, node: Op, scopes: Scopes) -> None:
        _require_statement(node, scopes)
        self.node, self.scopes, self.statement = node, scopes, scopes.statement(node)
        self.step, self.start = node.operands[:2]
        self.holder = scopes.function(node) or scopes.tree
        self.taken: set[str] = set()

    def write(self) -> None:
        if self.node.definition is ops.scan_steps:
            made, result = self.scan()
        elif self.node.definition is ops.count_steps:
            (counter, carry), body, value = self.body("i", "carry")
            bounds = attributes_of(self.node)
            limits = [*([] if same(bounds["start"], 0) else [bounds["start"]]), bounds["stop"]]
            for part in (part for inner in (*body, value) for part in ast.walk(inner)):
                if getattr(part, "id", None) == counter:
                    info(part).type, info(part).observed, info(part).is_tensor = None, [0, 1], False
            loop = self.over(counter, variable("range")(*limits), [*body, assign(carry, value)])
            made, result = [assign(carry, self.start), loop], to_node(variable(carry))
        else:
            (carry,), body, value = self.body("carry")
            test = ast.Call(self.node.operands[2], [to_node(variable(carry))], [])
            made = [assign(carry, self.start), ast.While(test, [*body, assign(carry, value)], [])]
            result = to_node(variable(carry))
        for statement in made:
            if not _changes_nothing(statement):
                info(statement).observed = info(self.statement).observed
                self.scopes.insert_before(self.statement, placed(statement, self.statement))
        self.scopes.replace(self.node, inherit(result, self.node))
        self.simplify(result)

    def fresh(self, wanted: str) -> str:
        self.taken.add(name := fresh_name(wanted, self.taken))
        return name

    def over(self, name: str, items: Any, body: list[ast.stmt]) -> ast.For:
        kept = [statement for statement in body if not _changes_nothing(statement)]
        target = as_target(name)
        for at, statement in enumerate(kept):
            others = ast.Module([*kept[:at], *kept[at + 1 :]], [])
            match statement:
                case ast.Assign([ast.Tuple() as parts], ast.Name(whole)) if whole == name:
                    earlier = ast.Module(kept[:at], [])
                    touched = read_names(earlier) | bound_names(earlier)
                    if name not in read_names(others) and touched.isdisjoint(bound_names(parts)):
                        target, kept = parts, others.body
                    break
        return ast.For(target, to_node(items), kept or [ast.Pass()], [], lineno=0)

    def body(self, *wanted: str) -> tuple[list[str], list[ast.stmt], ast.expr]:
        """The names of the step's parameters, its statements, and what it returns."""
        step = self.only_definition(len(wanted))
        inside = set(ast.walk(step)) if step else set()
        outer = [node for node in ast.walk(self.holder) if node not in inside]
        self.taken = {str(getattr(node, "id", getattr(node, "arg", ""))) for node in outer}
        self.taken |= {node.name for node in outer if isinstance(node, ast.FunctionDef)}
        if step is None:
            names = [*map(self.fresh, wanted)]
            arguments = [to_node(variable(name)) for name in names]
            return names, [], placed(ast.Call(self.step, arguments, []), self.node)
        own = bound_names(step) - {getattr(step, "name", "")}
        clashing = sorted(own & (self.taken - self.assigned_only()) - {"_"})
        self.taken |= own | read_names(step)
        renamed = {name: self.fresh(name) for name in clashing}
        carry = step.args.args[wanted.index("carry")].arg
        if (result := self.result_name()) and result not in own | read_names(step):
            renamed[carry] = result
        for node in inside:
            if isinstance(node, ast.Name):
                node.id = renamed.get(node.id, node.id)
            elif isinstance(node, ast.arg):
                node.arg = renamed.get(node.arg, node.arg)
        names = [entry.arg for entry in step.args.args]
        if isinstance(step, ast.Lambda):
            return names, [], step.body
        self.scopes.block_of(step).remove(step)
        return names, step.body[:-1], step.body[-1].value  # type: ignore[attr-defined]

    def result_name(self) -> str | None:
        """The new variable that gets the last carry, and may as well hold it from the start."""
        targets = getattr(self.scopes.parents[self.node], "targets", [None])
        first = getattr(targets[0], "elts", targets)[0]
        scans = self.node.definition is ops.scan_steps
        name = getattr(first, "id", "_") if scans == (first is not targets[0]) else "_"
        return name if name != "_" and name in self.assigned_only() else None

    def assigned_only(self) -> set[str]:
        """The names that the loop's statement binds anew, so that the body may use them before."""
        if not isinstance(self.statement, ast.Assign):
            return set()
        return bound_names(ast.Tuple(self.statement.targets)) - read_names(self.statement)

    def only_definition(self, count: int) -> Function | None:
        """The step, if it is a local function that serves nothing else and ends in its `return`."""
        if isinstance(self.step, ast.Lambda):
            return self.step if _takes(self.step, count) else None
        match self.scopes.binders(self.step) if isinstance(self.step, ast.Name) else None:
            case [ast.FunctionDef(body=[*_, ast.Return(ast.expr())], decorator_list=[]) as found]:
                returns = sum(isinstance(node, ast.Return) for node in ast.walk(found))
                alone = self.scopes.uses(found) == [self.step] and returns == 1
                local = self.scopes.function(found) is self.holder
                plain = ast.get_docstring(found) is None and _takes(found, count)
                return found if alone and local and plain else None
        return None

    def scan(self) -> tuple[list[ast.stmt], ast.expr]:
        (carry, item), body, value = self.body("carry", "x")
        attributes, xs = attributes_of(self.node), self.node.operands[2]
        seen = [result for result in info(self.node).observed if isinstance(result, tuple)]
        reverse = not same(attributes["reverse"], False)
        if not isinstance(value, ast.Tuple) or len(value.elts) != 2:
            output = self.fresh("y")
            body.append(placed(assign((carry, output), value), self.node))
            value = ast.Tuple([to_node(variable(carry)), to_node(variable(output))], ast.Load())
        outputs = self.outputs(value.elts[1], [result[1] for result in seen])
        lists = [self.fresh("outputs") for _ in outputs]
        for name, part in zip(lists, outputs):
            body.append(placed(evaluate(variable(name).append(part)), value))
        body.append(placed(assign(carry, value.elts[0]), value))
        loop = self.over(item, _steps(xs, attributes["length"], reverse), body)
        stacked = [
            ops.stack(variable(name)[::-1] if reverse else variable(name), axis=0) for name in lists
        ]
        grouped = isinstance(value.elts[1], ast.Tuple) or any(type(r[1]) is tuple for r in seen)
        ys = tuple(stacked) if grouped and stacked else next(iter(stacked), None)
        for whole in stacked:
            info(placed(to_node(whole), self.node)).is_tensor = True
        if len(stacked) == 1 and not grouped:
            inherit(to_node(ys), _like("", [result[1] for result in seen]))
        result = to_node((_like(carry, [result[0] for result in seen]), ys))
        return [assign(carry, self.start), *(assign(name, []) for name in lists), loop], result

    def outputs(self, y: ast.expr, seen: list[Any]) -> list[ast.expr]:
        """The tensors of a step's output that have to be gathered."""
        match self.scopes.parents[self.node]:
            case ast.Assign([ast.Tuple([_, ast.Name() as ys])]) if not self.scopes.uses(ys):
                return []
            case ast.Subscript(_, ast.Constant(0)):
                return []
        if from_node(y) is None or (seen and all(result is None for result in seen)):
            return []
        parts = [x for result in seen for x in (result if type(result) is tuple else [result])]
        if not all(isinstance(part, TensorType) for part in parts):
            raise UnsupportedError(
                "the steps of this loop give more than a tensor or a flat tuple of tensors",
                help="return them side by side in one tuple",
            )
        if isinstance(y, ast.Tuple):
            return y.elts
        if seen and type(seen[0]) is tuple:
            return [to_node(Code(clone(y))[position]) for position in range(len(seen[0]))]
        return [y]

    def simplify(self, result: ast.expr) -> None:
        """Takes apart the pair that a scan gives, where its statement does."""
        parent, statement = self.scopes.parents[result], self.statement
        block = self.scopes.block_of(statement)
        made = [statement]
        match parent, result:
            case ast.Subscript(_, ast.Constant(0 | 1 as taken)), ast.Tuple(items):
                self.scopes.replace(parent, inherit(items[1 if taken else 0], parent))
            case ast.Assign([ast.Tuple([first, second])]), ast.Tuple([carry, ys]):
                made = [inherit(assign(first, carry), statement)]
                if from_node(ys) is not None or self.scopes.uses(second):
                    made.append(placed(assign(second, ys), statement))
        position = block.index(statement)
        block[position : position + 1] = [node for node in made if not _changes_nothing(node)]


def _changes_nothing(statement: ast.stmt) -> bool:
    match statement:
        case ast.Assign([ast.Name(target)], ast.Name(source)):
            return target == source
    return False


def _steps(xs: ast.expr, length: Any, reverse: bool) -> Any:
    def slices(x: Any) -> Code:
        if examples(Code(to_node(x))) and not is_tensor(x):
            raise UnsupportedError(
                "a loop over anything but tensors, such as stacked layers, has no translation",
                help="keep the layers in a list, and write a `for` over it",
            )
        steps = ops.axis_slices(x, axis=0)
        return variable("reversed")(steps) if reverse else steps

    if from_node(xs) is None:
        if length is None:
            raise UnsupportedError("this loop has no length", help="pass `length`")
        return variable("range")(length)
    seen = [example for example in info(xs).observed if type(example) is tuple]
    if isinstance(xs, ast.Tuple):
        return variable("zip")(*map(slices, xs.elts))
    if seen and all(isinstance(part, TensorType) for part in seen[0]):
        return variable("zip")(*(slices(Code(clone(xs))[at]) for at in range(len(seen[0]))))
    return slices(xs)
