"""Splits a builder function into a constructor and a call, each with the builder's control flow."""

from __future__ import annotations

import ast
from typing import Any

from tensorlift.errors import UnsupportedError
from tensorlift.passes.builders.slicing import drop_unneeded, drop_unused_column
from tensorlift.passes.builders.stages import is_builder, is_stage
from tensorlift.passes.builders.storing import SELF, Store
from tensorlift.passes.builders.timing import Timing, at_stage
from tensorlift.passes.chains import NotAChain, chain_statements
from tensorlift.passes.references import References
from tensorlift.pivot import ops
from tensorlift.pivot.code import to_node, variable
from tensorlift.pivot.definitions import is_op
from tensorlift.pivot.info import clone, info, inherit, placed
from tensorlift.pivot.models import FORWARD, AddLayers, ModelBase, NewChain, NewModel, Program
from tensorlift.pivot.nodes import Apply
from tensorlift.pivot.scopes import all_parameters
from tensorlift.pivot.signatures import base_constructor, body_start
from tensorlift.pivot.statements import (
    as_target,
    assign,
    blocks,
    bound_names,
    evaluate,
    fresh_name,
    function,
    parameters,
    read_names,
)
from tensorlift.pivot.text import camel_case

_VERBS = ("build_", "make_", "create_", "get_", "define_")
Halves = tuple[list[ast.stmt], list[ast.stmt]]


def split_builders(program: Program) -> None:
    """Replaces each builder by a class. One that users call stays too, and returns an instance."""
    body = program.tree.body
    for builder in [
        node for node in body if isinstance(node, ast.FunctionDef) and is_builder(node)
    ]:
        references = References(program)
        stem = next(
            (builder.name[len(verb) :] for verb in _VERBS if builder.name.startswith(verb)),
            builder.name,
        )
        stage = is_stage(builder)
        wanted = camel_case(builder.name if stage else stem)
        name = fresh_name(
            f"{wanted}Model" if wanted == builder.name and not stage else wanted,
            bound_names(program.tree) - ({builder.name} if stage else set()),
        )
        uses = references.uses(builder)
        made: list[ast.stmt] = [Splitter(builder, references).as_class(name)]
        for use in uses if stage else ():
            use.id = name
        position = body.index(builder)
        body[position : position + 1] = made if stage else [*made, _delegate(builder, name)]
    for node in ast.walk(program.tree):
        if isinstance(node, NewModel):
            raise UnsupportedError(
                "a functional model is built inside a class or another function",
                origin=info(node).origin,
                help="build it in a top-level function that returns it",
            )


def _delegate(builder: ast.FunctionDef, name: str) -> ast.FunctionDef:
    given = builder.args
    args: list[ast.expr] = [
        to_node(variable(entry.arg)) for entry in (*given.posonlyargs, *given.args)
    ]
    args += [ast.Starred(to_node(variable(given.vararg.arg)), ast.Load())] if given.vararg else []
    keywords = [ast.keyword(entry.arg, to_node(variable(entry.arg))) for entry in given.kwonlyargs]
    keywords += [ast.keyword(None, to_node(variable(given.kwarg.arg)))] if given.kwarg else []
    return function(
        builder.name, given, [ast.Return(ast.Call(to_node(variable(name)), args, keywords))]
    )


class Splitter:
    def __init__(self, builder: ast.FunctionDef, references: References) -> None:
        self.builder = builder
        self.references = references
        self.timing = Timing(builder)
        self.store = Store(builder, references, self.timing)
        self.zipped: list[ast.For] = []
        model = next(node for node in ast.walk(builder) if isinstance(node, NewModel))
        self.inputs = [
            getattr(item, "id", "") for item in getattr(model.inputs, "elts", [model.inputs])
        ]
        if not all(self.inputs):
            raise UnsupportedError(
                "the model's inputs are not plain variables",
                origin=info(model).origin,
                help="give each `Input` a variable, and list those",
            )

    def as_class(self, name: str) -> ast.ClassDef:
        builder = self.builder
        start = body_start(builder)
        early, late = self.split(builder.body[start:], depth=0)
        drop_unneeded(late, self.timing.optional)
        for loop in self.zipped:
            drop_unused_column(loop, ast.Module(late, []))
        drop_unneeded(late, self.timing.optional)
        early = [*self.share(late), *early, *self.store.variables]
        arguments = clone(builder.args)
        (arguments.posonlyargs or arguments.args).insert(0, ast.arg("self"))
        base = evaluate(base_constructor()())
        methods = [
            function("__init__", arguments, [base, *early]),
            function(FORWARD, parameters(["self", *self.inputs]), late),
        ]
        return inherit(
            ast.ClassDef(name, [ModelBase()], [], [*builder.body[:start], *methods], []), builder
        )

    def share(self, late: list[ast.stmt]) -> list[ast.stmt]:
        """Hands the arguments that the call needs over in attributes."""
        call = ast.Module(late, [])
        names = [p.arg for p in all_parameters(self.builder) if p.arg in read_names(call)]
        rebound = bound_names(call)

        class Rename(ast.NodeTransformer):
            def visit_Name(self, node: ast.Name) -> ast.expr:
                stored = node.id in names and node.id not in rebound
                return inherit(to_node(getattr(SELF, node.id)), node) if stored else node

        Rename().visit(call)
        late[:0] = [assign(name, getattr(SELF, name)) for name in names if name in rebound]
        return [assign(getattr(SELF, name), variable(name)) for name in names]

    def split(self, statements: list[ast.stmt], depth: int) -> Halves:
        early: list[ast.stmt] = []
        late: list[ast.stmt] = []
        for statement in statements:
            first, second = self.statement(statement, depth)
            early += first
            late += second
        return early, late

    def statement(self, node: ast.stmt, depth: int) -> Halves:
        if not self.timing.is_late(node):
            copy = at_stage(node, "late")
            self.timing.optional.add(copy)
            return [at_stage(node, "early")], [copy] if "self" not in read_names(node) else []
        if isinstance(node, ast.Assign) and is_op(node.value, ops.model_input):
            names = [getattr(target, "id", "") for target in node.targets]
            own = next(name for name in names if name in self.inputs)
            return [], [placed(assign(name, variable(own)), node) for name in names if name != own]
        if not any(blocks(node)):
            early = [*self.store.hoist(node, in_loop=depth > 0)]
            if isinstance(node, ast.Return) and isinstance(node.value, NewModel):
                node.value = node.value.outputs
                early += [ast.Return(None)] if node is not self.builder.body[-1] else []
            return early, [at_stage(node, "late")]
        header = node.iter if isinstance(node, ast.For) else getattr(node, "test", None)
        if header is None or self.timing.is_late(header):
            if any(isinstance(part, Apply) for part in ast.walk(node)):
                raise UnsupportedError(
                    "which layers are made here depends on a list of tensors or on their values",
                    origin=info(node).origin,
                    help="loop over the sizes, or a `range`, and pick the tensors inside",
                )
            return [], [at_stage(node, "late")]
        if isinstance(node, ast.If):
            return self.branch(node, depth)
        return (depth == 0 and self.as_chain(node)) or self.loop(node, depth)  # type: ignore[arg-type]

    def branch(self, node: ast.If, depth: int) -> Halves:
        mark = len(self.store.lists)
        then, otherwise = self.split(node.body, depth), self.split(node.orelse, depth)
        self.skippable(mark)
        halves = [
            [placed(ast.If(at_stage(node.test, stage), body or [ast.Pass()], orelse), node)]
            if body or orelse
            else []
            for stage, body, orelse in zip(("early", "late"), then, otherwise)
        ]
        return halves[0], halves[1]  # type: ignore[return-value]

    def as_chain(self, node: ast.stmt) -> Halves | None:
        """A loop that only passes one tensor through its layers fills a chain."""
        flowing = [name for name in bound_names(node) if name in self.timing.late_names]
        if len(flowing) != 1:
            return None
        holder = ast.Attribute(to_node(SELF), "", ast.Load())
        try:
            filled, _ = chain_statements(
                [clone(node)],
                {*flowing},
                lambda layer: evaluate(AddLayers(holder, [layer])),
                self.timing.late_names,
            )
        except NotAChain:
            return None
        holder.attr = self.store.new_attribute("stack")
        early = [
            placed(assign(holder, NewChain([])), node),
            *(at_stage(part, "early") for part in filled),
        ]
        late = assign(flowing[0], Apply(clone(holder), [to_node(variable(flowing[0]))], []))
        return early, [placed(late, node)]

    def skippable(self, mark: int) -> None:
        """The layers that were stored since `mark` are not made once in each round."""
        for entry in self.store.lists[mark:]:
            entry.in_every_round = False

    def loop(self, node: ast.For | ast.While, depth: int) -> Halves:
        mark = len(self.store.lists)
        first, late = (at_stage(node, stage) for stage in ("early", "late"))
        first.body, late.body = self.split(node.body, depth + 1)
        early: list[ast.stmt] = [first] if first.body else []
        jumps = any(isinstance(part, ast.Break | ast.Continue) for part in ast.walk(node))
        if depth or jumps or isinstance(node, ast.While):
            self.skippable(mark)
        if depth:
            return early, [late]
        lists, self.store.lists = self.store.lists, []
        items = {entry.attribute: entry.item for entry in lists if entry.in_every_round}

        class Pick(ast.NodeTransformer):
            def visit_Call(self, call: ast.Call) -> Any:
                match call:
                    case ast.Call(ast.Name("next"), [ast.Name(name)]) if name in items:
                        return to_node(variable(items[name]))
                return self.generic_visit(call)

        if items and isinstance(late, ast.For):
            Pick().visit(late)
            late.target = as_target((late.target, *items.values()))
            late.iter = to_node(
                variable("zip")(late.iter, *(getattr(SELF, name) for name in items))
            )
            self.zipped.append(late)
        names = [entry.attribute for entry in lists]
        made = [placed(assign(getattr(SELF, name), []), node) for name in names]
        opened = [
            placed(assign(name, variable("iter")(getattr(SELF, name))), node)
            for name in names
            if name not in items
        ]
        return [*made, *early], [*opened, late]
