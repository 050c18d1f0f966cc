"""Makes a function of each training step, for the targets that differentiate and compile one."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tensorlift.errors import UnsupportedError
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, fingerprint, from_node, to_node, variable
from tensorlift.pivot.definitions import is_op
from tensorlift.pivot.evidence import is_tensor
from tensorlift.pivot.info import TensorType, clone, info, inherit
from tensorlift.pivot.nodes import Op
from tensorlift.pivot.scopes import Comprehension, Scopes, all_parameters
from tensorlift.pivot.statements import (
    assign,
    bound_names,
    evaluate,
    fresh_name,
    function,
    parameters,
    read_names,
)
from tensorlift.scripting.modes import mode_of, model_calls
from tensorlift.scripting.script import Script, splice
from tensorlift.scripting.updates import all_ops, op_of

_ON_THE_HOST = (
    ops.to_host, ops.for_metric, ops.to_number, ops.noise, ops.noise_like, ops.random_integers,
    ops.random_order, ops.get_rate, ops.set_rate,
)  # fmt: skip


@dataclass
class Step:
    """What is differentiated, and the update that follows it."""

    body: list[ast.stmt]
    update: Op
    results: list[str]
    """The variables of `body` that later code reads, other than the loss."""
    arguments: list[ast.Name]
    """The models and the arrays that `body` reads."""
    taken: set[str]

    def new_variable(self, wanted: str) -> Code:
        return variable(fresh_name(wanted, self.taken))

    @property
    def optimizer(self) -> Code:
        return Code(self.update.operands[0])

    @property
    def loss(self) -> Code:
        return Code(self.update.operands[1])

    @property
    def layers(self) -> list[Code]:
        return [*map(Code, self.update.operands[2:])]

    @property
    def clip(self) -> list[tuple[str, Any]]:
        listed: list[tuple[str, Any]] = from_node(self.update.get("clip"))
        return listed


@dataclass
class StepWriter:
    statements: Callable[[Step], list[ast.stmt]]
    decorator: Callable[[list[str]], Code]
    """Compiles a function, given those of its parameters that are no arrays."""
    captures: bool
    """Whether a compiled function may change a model that it was not given."""


def write_steps(script: Script, writer: StepWriter) -> None:
    written, differentiated = set[ast.AST](), set[ast.AST]()
    for update in sorted(all_ops(script, ops.train_step), key=script.scopes().position):
        with script.marking(update, scopes := script.scopes()):
            outliner = _Outliner(script, scopes, update, writer)
            outliner.write(written)
            differentiated |= outliner.differentiated
    for node in all_ops(script, ops.stop_gradient):
        scopes = script.scopes()
        # A method may be called from a step, which cannot be told by its name.
        if node not in differentiated and scopes.enclosing(node, ast.ClassDef) is None:
            passed = scopes.function(node) is not script.top and getattr(
                scopes.function(node), "name", ""
            ) in _passed_on(script)
            if not passed and not isinstance(scopes.function(node), ast.Lambda):
                scopes.replace(node, inherit(node.operands[0], node))


def _passed_on(script: Script) -> set[str]:
    """The names that are read other than to be called, as a loss is that a step takes."""
    nodes = [*ast.walk(script.top)]
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    return {node.id for node in nodes if isinstance(node, ast.Name) and node not in called}


def compile_inference(script: Script, infer: Code, *, any_mode: bool) -> None:
    """Sends the calls of models in loops through the compiled function `infer`."""
    scopes = script.scopes()
    for call in model_calls(script.top, script):
        holder = scopes.function(call)
        outers = [node for node in scopes.ancestors(call) if scopes.function(node) is holder]
        repeats = any(isinstance(outer, ast.For | ast.While | Comprehension) for outer in outers)
        in_step = any(outer in script.compiled for outer in scopes.ancestors(call))
        plain = all(entry.arg == "training" for entry in call.keywords) and all(
            is_tensor(argument) for argument in call.args
        )
        infers = any_mode or from_node(mode_of(call)) is False
        if repeats and plain and infers and not in_step and script.is_whole_model(call.callee):
            scopes.replace(call, inherit(to_node(infer(call.callee, *call.args)), call))


class _Outliner:
    def __init__(self, script: Script, scopes: Scopes, update: Op, writer: StepWriter) -> None:
        self.script, self.scopes, self.update, self.writer = script, scopes, update, writer
        self.statement, self.differentiated = scopes.statement(update), set[ast.AST]()
        self.optimizer = fingerprint(update.operands[0])
        self.changed = _changed_names(script, scopes)
        self.block = scopes.block_of(self.statement)
        self.functions: dict[str, ast.AST] = {}
        for node in ast.walk(script.top):
            match node:
                case ast.FunctionDef(name):
                    self.functions[name] = node
                case ast.Assign([ast.Name(name)], ast.Lambda() as made):
                    self.functions[name] = made

    def reach(self, node: ast.AST) -> list[ast.AST]:
        """The nodes under `node`, and those of the script's functions that it names."""
        found, seen = [*ast.walk(node)], set[Any]()
        for part in found:
            passed = (x.__name__ for x in info(part).observed if inspect.isroutine(x))
            for name in {getattr(part, "id", None), *passed} & self.functions.keys() - seen:
                seen.add(name)
                found += ast.walk(self.functions[str(name)])
        return found

    def uses_model(self, node: ast.AST) -> bool:
        return any(map(self.script.entry_of, self.reach(node)))

    def needs_host(self, node: ast.AST) -> bool:
        """Whether running it once, to trace it, would not do."""
        return any(
            is_op(part, *_ON_THE_HOST)
            or (isinstance(part, ast.If | ast.IfExp | ast.While) and is_tensor(part.test))
            or (isinstance(part, ast.Expr) and isinstance(part.value, ast.Call))
            or (isinstance(part, ast.Attribute) and part.attr == "random")
            or isinstance(part, ast.Global | ast.Nonlocal)
            for part in self.reach(node)
        )

    def reads_what_changes(self, body: list[ast.stmt]) -> bool:
        """Whether a function that the step calls would have an outer value traced into it."""
        own = {node for statement in body for node in ast.walk(statement)}
        for node in (x for statement in body for x in self.reach(statement) if x not in own):
            if isinstance(node, ast.Attribute) and node.attr in self.changed:
                return True
            if not isinstance(node, ast.Name) or not isinstance(node.ctx, ast.Load):
                continue
            home = self.scopes.function(node)
            outer = [
                x for x in self.scopes.binders(node) if home not in {*self.scopes.ancestors(x)}
            ]
            loops = (x for binder in outer for x in self.scopes.ancestors(binder))
            repeated = any(isinstance(x, ast.For | ast.While) for x in loops)
            if outer and (len(outer) > 1 or repeated or node.id in self.changed):
                return True
        return False

    def split(self, written: set[ast.AST]) -> tuple[list[ast.stmt], list[ast.stmt]]:
        """The statements that lead from the first use of a model to the loss, and those between."""
        before = self.block[: self.block.index(self.statement)]
        needed, chosen = read_names(self.update.operands[1]), list[ast.stmt]()
        for node in reversed(before):
            makes_model = any(is_op(part, ops.new_model) for part in ast.walk(node))
            if bound_names(node) & needed and not makes_model:
                replaces = bound_names(node) if isinstance(node, ast.Assign) else set()
                needed = needed - replaces | read_names(node)
                chosen.insert(0, node)
        start = next((before.index(node) for node in chosen if self.uses_model(node)), None)
        if start is None or not written.isdisjoint(before[start:]):
            raise UnsupportedError(
                "this loss rests on a call of the model that lies outside its own step",
                help="call the model again after the earlier update, in the same block",
            )
        inside, later = list[ast.stmt](), list[ast.stmt]()
        for at, node in enumerate(before[start:], start):
            rebound = set().union(*map(bound_names, before[at + 1 :]))
            stays = node in chosen or read_names(node) & rebound or op_of(node, ops.set_mode)
            is_mark = isinstance(node, ast.Raise)
            (inside if stays or is_mark or model_calls(node, self.script) else later).append(node)
        return inside, later

    def write(self, written: set[ast.AST]) -> None:
        body, later = self.split(written)
        nodes = {node for statement in (*body, self.statement) for node in ast.walk(statement)}
        ordered = sorted(nodes, key=self.scopes.position)
        escaping = (
            node.id
            for node in ordered
            if isinstance(node, ast.Name) and not nodes.issuperset(self.scopes.uses(node))
        )
        results, holder = [*dict.fromkeys(escaping)], self.scopes.function(self.statement)
        loss = getattr(self.update.operands[1], "id", "")
        given = self.inputs(ordered, nodes)
        own = {entry.arg for entry in all_parameters(holder)} if holder else set()
        stateful = [name for name, use in given.items() if self.is_stateful(use)]
        is_open = any(map(self.needs_host, body)) or self.reads_what_changes(body)
        stays = (
            holder in self.script.compiled
            and not self.needs_host(holder or self.statement)
            and (self.writer.captures or own.issuperset(stateful))
        )
        if not stays:
            self.rename(given, ordered)
        used = set().union(*map(read_names, body))
        arguments = [
            inherit(ast.Name(name, ast.Load()), use)
            for name, use in given.items()
            if name in used and (self.script.entry_of(use) or _is_array(use))
        ]
        taken = (
            {node.id for node in ast.walk(holder) if isinstance(node, ast.Name)}
            if stays and holder
            else {*given}
        )
        taken = taken.union(used, *map(bound_names, body))
        step = Step(body, self.update, [name for name in results if name != loss], arguments, taken)
        self.differentiated.update(node for statement in body for node in self.reach(statement))
        statements = self.writer.statements(step)
        self.block[:] = [node for node in self.block if node not in (*body, *later)]
        if stays and isinstance(holder, ast.FunctionDef):
            static = [name for name, use in given.items() if name in own and self.is_static(use)]
            holder.decorator_list.append(to_node(self.writer.decorator(static)))
            splice(self.statement, [*statements, *later], self.scopes)
            return
        names = tuple(map(variable, results))
        result: Any = names[0] if len(names) == 1 else names
        static = [name for name, use in given.items() if self.is_static(use)]
        hashable = all(x.__hash__ for name in static for x in info(given[name]).observed)
        compiles = hashable and not is_open
        made = function(
            self.script.new_name("train_step"),
            parameters(given),
            [*statements, *[ast.Return(to_node(result))] * bool(results)],
            [self.writer.decorator(static)] * compiles,
        )
        self.script.compiled.add(made)
        call = variable(made.name)(*given.values())
        taking = assign(result, call) if results else evaluate(call)
        written.add(taking)
        self.script.define(made, self.statement, self.scopes)
        splice(self.statement, [taking, *later], self.scopes)

    def inputs(self, ordered: list[ast.AST], nodes: set[ast.AST]) -> dict[str, ast.expr]:
        """By a name for each, what the step reads of the code around it."""
        found: dict[Any, ast.expr] = {}
        for use in ordered:
            binders = self.scopes.binders(use) if isinstance(use, ast.Name) else []
            if nodes.issuperset(binders) or self.is_lasting(use, binders):
                continue
            while self.is_record(use) and isinstance(
                outer := self.scopes.parents[use], ast.Attribute
            ):
                if getattr(self.scopes.parents[outer], "func", None) is outer:
                    break
                use = outer
            if getattr(outer := self.scopes.parents[use], "attr", "") == "training":
                found.setdefault(fingerprint(outer), outer)  # type: ignore[arg-type]
            found.setdefault(fingerprint(use), use)  # type: ignore[arg-type]
        given: dict[str, ast.expr] = {}

        def rank(use: ast.expr) -> tuple[bool, ...]:
            return (
                not self.script.entry_of(use),
                not self.is_stateful(use),
                _is_array(use),
            )

        taken = {node.id for node in ordered if isinstance(node, ast.Name)}
        for use in sorted(found.values(), key=rank):
            name = getattr(use, "id", None) or fresh_name(
                getattr(use, "attr", ""), taken | {*given}
            )
            given[name] = clone(use)
            vars(given[name])["ctx"] = ast.Load()
        return given

    def rename(self, given: dict[str, ast.expr], ordered: list[ast.AST]) -> None:
        names = {
            fingerprint(use): name for name, use in given.items() if not isinstance(use, ast.Name)
        }
        for node in ordered:
            if isinstance(node, ast.Attribute) and (name := names.get(fingerprint(node))):
                self.scopes.replace(node, inherit(ast.Name(name, ast.Load()), node))

    def is_lasting(self, use: Any, binders: list[ast.AST]) -> bool:
        """Whether it is a global that is set once, and has no state."""
        top = self.script.top
        once = len(binders) == 1 and self.scopes.statement(binders[0]) in top.body
        varies = isinstance(self.scopes.statement(binders[0]), ast.For) or isinstance(
            binders[0], ast.arg
        )
        varies = varies or use.id in self.changed
        return once and not varies and not self.is_stateful(use) and not _is_array(use)

    def is_stateful(self, use: ast.AST) -> bool:
        return fingerprint(use) == self.optimizer or bool(self.script.entry_of(use))

    def is_record(self, use: ast.AST) -> bool:
        return not self.is_stateful(use) and not _is_array(use)

    def is_static(self, use: ast.expr) -> bool:
        floats = info(use).observed and all(type(x) is float for x in info(use).observed)
        return not (self.is_stateful(use) or _is_array(use) or floats)


def _changed_names(script: Script, scopes: Scopes) -> set[str]:
    """The attributes that are set after construction, their holders, and declared globals."""
    found: set[str] = set()
    for node in ast.walk(script.top):
        if isinstance(node, ast.Global | ast.Nonlocal):
            found.update(node.names)
        elif isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
            is_later = getattr(scopes.function(node), "name", "") != "__init__"
            found.update([getattr(node, "attr", ""), getattr(node.value, "id", "")] * is_later)
    return found


def _is_array(use: ast.AST) -> bool:
    """Whether it is a tensor or an array, or a container of those."""

    def holds(value: Any) -> bool:
        if isinstance(value, list | tuple | dict):
            return bool(value) and all(
                map(holds, value.values() if isinstance(value, dict) else value)
            )
        return isinstance(value, TensorType) or hasattr(value, "__array__")

    return info(use).is_tensor or any(map(holds, info(use).observed))
