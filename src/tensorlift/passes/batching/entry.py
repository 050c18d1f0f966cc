"""Runs the batching pass from the model's call, and then over the code that it never reaches."""

from __future__ import annotations

import ast
from typing import Any

from tensorlift.errors import UnsupportedError
from tensorlift.passes.batching.flow import Flow, Widenings
from tensorlift.passes.batching.values import (
    Group,
    Lead,
    Many,
    Tensor,
    Value,
    Widen,
    lead_of,
    refuse,
    require_lead,
)
from tensorlift.passes.loops import inline_lambdas
from tensorlift.passes.references import References
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, to_node, variable
from tensorlift.pivot.definitions import attributes_of, is_op
from tensorlift.pivot.info import TensorType, info, placed
from tensorlift.pivot.models import FORWARD, NewChain, Program
from tensorlift.pivot.nodes import NewLayer
from tensorlift.pivot.notes import note, translating
from tensorlift.pivot.scopes import all_parameters
from tensorlift.pivot.signatures import body_start, defaults, positional
from tensorlift.pivot.statements import assign, bound_names, fresh_name


def batch_examples(program: Program, *, per_example: bool) -> None:
    """With `per_example`, the source's own layers take one example, and not a batch."""
    if per_example or any(is_op(node, ops.for_examples) for node in ast.walk(program.tree)):
        references = References(program)
        with translating(info(program.entry_definition).origin):
            _Batching(references, per_example).run()
    inline_lambdas(program.tree)


class _Batching:
    def __init__(self, references: References, per_example: bool) -> None:
        self.references, self.program, self.per_example = (
            references,
            references.program,
            per_example,
        )
        self.things = references.layers(self.program.entry)

    def run(self) -> None:
        flow, result = self.follow(mapped=self.program.mapped)
        lone = self.per_example and not self.program.mapped and self.takes_one_example(flow)
        if lone:
            flow, result = self.follow(mapped=True, drop=0)
        if self.per_example:
            self.fill_in_ranks(flow)
        flow.edits.visit(self.program.tree)
        if lone:
            self.add_batch(result)

    def fill_in_ranks(self, flow: Flow) -> None:
        """A norm of one example takes any rank, and a target may have a class for each."""
        for layer in self.references.nodes:
            if not isinstance(layer, NewLayer) or attributes_of(layer).get("rank", 0) is not None:
                continue
            match [*flow.calls.ranks[layer] - {None}]:
                case [int(rank)]:
                    layer.set("rank", ast.Constant(rank - 1))
                case _ if layer.definition is ops.batch_norm:
                    raise UnsupportedError(
                        "the example does not tell one number of axes for the layers made here",
                        origin=info(layer).origin,
                        help="give an example that runs them, and make each kind in its own place",
                    )

    def takes_one_example(self, flow: Flow) -> bool:
        """Whether the model's layers get its input without any map in between."""
        return () in flow.calls.layer_leads and (0,) in self.probe().calls.layer_leads

    def probe(self) -> Flow:
        return self.follow(mapped=True, drop=0, others=False)[0]

    def follow(self, *, mapped: bool, drop: int = 1, others: bool = True) -> tuple[Flow, Value]:
        widenings: Widenings = {}
        while True:
            flow = Flow(self.references, widenings, self.per_example)
            lead = (0,) * mapped
            flow.levels = [None] * mapped
            inputs = [Tensor(lead, x.rank - drop * mapped) for x in self.program.inputs]
            try:
                result = flow.calls.through(self.things, None, inputs, self.masks(lead))
                require_lead(result, lead)
                leads = {*flow.calls.layer_leads}
                self.follow_the_rest(flow) if others else None
                flow.calls.layer_leads = leads
                return flow, result
            except Widen as need:
                wider = tuple(sorted({*widenings.get(need.source, ()), *need.lead}))
                if widenings.get(need.source) == wider:
                    raise refuse("a tensor that is the same for all examples") from None
                widenings[need.source] = wider

    def masks(self, lead: Lead) -> dict[str | None, Value]:
        """A mask that the example leaves out is going to be given for each row, like the inputs."""
        bodies = (body for thing in self.things for body in self.references.forwards_of(thing))
        functions = [body for body in bodies if isinstance(body, ast.FunctionDef)] if lead else []
        return {
            name: Tensor(lead, None)
            for function in functions
            for name in defaults(function).keys()
            - {parameter.arg for parameter in positional(function)[: len(self.program.inputs)]}
            if "mask" in name
        }

    def follow_the_rest(self, flow: Flow) -> None:
        """Constructors, and the methods that the example never calls, which take what calls do."""
        references, calls = self.references, flow.calls
        functions = [node for node in references.nodes if isinstance(node, ast.FunctionDef)]
        for function in sorted(functions, key=lambda node: node.name != FORWARD):
            if calls.visits.get(function) or references.function(function):
                continue
            holder, depth = references.parents[function], 0
            builds = function.name == "__init__" or any(
                info(statement).observed for statement in function.body
            )
            if isinstance(holder, ast.ClassDef) and references.is_model(holder) and not builds:
                visits = calls.visits.get(references.method(holder, FORWARD))  # type: ignore[arg-type]
                depth = len(lead_of(next(iter(visits))[0])) if visits else int(self.per_example)
            calls.settled = set() if builds else {seen for seen, by in calls.visits.items() if by}
            lead, flow.levels = tuple(range(depth)), [None] * depth
            values: dict[str, Value] = dict.fromkeys(p.arg for p in all_parameters(function))
            for parameter in positional(function) if depth else ():
                if parameter.arg not in defaults(function):
                    values[parameter.arg] = Tensor(lead, None)
            calls.run(function, values)

    def add_batch(self, result: Value) -> None:
        """Lets a model of one example run it as a batch of one."""
        note(
            "changed",
            "batch",
            "the model takes one example, as in the source; give it a batch to get one for batches",
        )
        references = References(self.program)
        for body in (body for thing in self.things for body in references.forwards_of(thing)):
            if isinstance(body, NewChain) and not references.inspected() & {body}:
                body.items.insert(0, to_node(ops.expand_dims.layer(axis=0)))
                body.items.append(to_node(ops.squeeze.layer(axis=0)))
            elif isinstance(body, ast.FunctionDef):
                self.wrap(body, result, references)
            else:
                raise refuse("a model that takes no batch")

    def wrap(self, forward: ast.FunctionDef, result: Value, references: References) -> None:
        for value in references.returned(forward):
            statement = references.statement(value)
            if not isinstance(result, Tensor) and not isinstance(value, ast.Tuple | ast.Dict):
                name = fresh_name("outputs", bound_names(forward))
                references.insert_before(value, placed(assign(name, value), statement))
                value = to_node(variable(name))
            statement.value = placed(to_node(_first(value, result)), statement)  # type: ignore[attr-defined]
        for parameter, example in reversed([*zip(positional(forward), self.program.inputs)]):
            batch = to_node(ops.expand_dims(variable(parameter.arg), axis=0))
            info(batch).is_tensor = True
            info(batch).type = TensorType((1, *example.shape), example.dtype)
            forward.body.insert(body_start(forward), assign(parameter.arg, batch))


def _first(node: ast.expr, value: Value) -> Any:
    """The one example of a result."""
    if isinstance(value, Tensor):
        return ops.index(node, 0)
    if isinstance(value, Many):
        item = to_node(_first(to_node(variable("output")), value.item))
        return ast.ListComp(item, [ast.comprehension(ast.Name("output", ast.Store()), node, [], 0)])
    if not isinstance(value, Group):
        return node
    keys = value.keys or range(len(value.items))
    written = getattr(node, "elts", None) or getattr(node, "values", None)
    parts = written or [to_node(Code(node)[key]) for key in keys]
    items = tuple(map(_first, parts, value.items))
    return dict(zip(keys, items)) if value.keys else items
