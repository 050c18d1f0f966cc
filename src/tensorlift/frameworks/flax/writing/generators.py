"""Hands `rngs` down from the model's constructor to each place that makes a layer or draws.

A constructor, and any function outside a model, takes it as a keyword. A method that runs after
the construction finds generators of the module's own in `self.rngs`.
"""

from __future__ import annotations

import ast

from tensorlift.frameworks.flax.writing.names import Generators, helpers_of, nnx, rngs
from tensorlift.passes.references import References
from tensorlift.pivot.code import same, to_node, variable
from tensorlift.pivot.info import inherit, placed
from tensorlift.pivot.models import FORWARD, NewChain
from tensorlift.pivot.scopes import Function
from tensorlift.pivot.signatures import constructor_of, is_base_call
from tensorlift.pivot.statements import assign

NAME = "rngs"
_helpers = helpers_of("containers")


def pass_generators(references: References) -> None:
    _Passing(references).run()


def hold(definition: ast.ClassDef, statement: ast.stmt, references: References) -> ast.FunctionDef:
    """Adds a statement to the constructor that the class runs, and returns that."""
    constructor = references.method(definition, "__init__") or constructor_of(definition)
    returns = any(isinstance(node, ast.Return) for node in ast.walk(constructor))
    constructor.body.insert(
        _after_base_call(constructor) if returns else len(constructor.body), statement
    )
    return constructor


def _after_base_call(constructor: ast.FunctionDef) -> int:
    return next((at + 1 for at, node in enumerate(constructor.body) if is_base_call(node)), 0)


class _Passing:
    def __init__(self, references: References) -> None:
        self.references = references
        self.takers: set[Function] = set()
        self.holders: set[ast.ClassDef] = set()
        self.served: set[ast.Call] = set()
        self.pending: list[ast.expr] = [
            node for node in references.nodes if isinstance(node, Generators)
        ]
        self.building = self.reached_from_constructors()
        self.steps = self.functions_as_layers()

    def run(self) -> None:
        self.serve(self.references.program.entry)
        while self.pending:
            self.resolve(self.pending.pop())
        for step, functions in self.steps.items():
            if not self.takers.isdisjoint(functions):
                self.wrap(step, functions)

    def reached_from_constructors(self) -> set[ast.AST]:
        references = self.references
        calls = [node for node in references.nodes if isinstance(node, ast.Call)]
        found: set[ast.AST] = set(references.functions_called(references.program.entry))
        found |= {n for n in references.nodes if getattr(n, "name", None) == "__init__"}
        before = 0
        while len(found) > before:
            before = len(found)
            for call in calls:
                if references.function(call) in found:
                    found.update(references.functions_called(call))
        return found

    def functions_as_layers(self) -> dict[ast.expr, list[Function]]:
        """The items of chains that are functions. They run long after the constructor."""
        references = self.references
        chains = (node for node in references.nodes if isinstance(node, NewChain))
        items = {item for chain in chains for item in references.items(chain)}
        items |= {
            source
            for call in references.applications()
            for source in references.sources(call.callee)
            if isinstance(source, ast.Lambda)
        }
        found = {
            item: [end for end in references.sources(item) if isinstance(end, Function)]
            for item in sorted(items & references.parents.keys(), key=references.position)
            if isinstance(item, ast.expr)
        }
        return {item: functions for item, functions in found.items() if functions}

    def wrap(self, step: ast.expr, functions: list[Function]) -> None:
        for function in functions:
            self.take(function)
        source = to_node(rngs())
        wrapped = _helpers.Stochastic(step, rngs=source)
        self.references.replace(step, placed(to_node(wrapped), step))
        self.pending.append(source)
        while self.pending:
            self.resolve(self.pending.pop())

    def provider(self, node: ast.AST) -> Function | None:
        """The function through which `rngs` reaches `node`. A nested one shares its holder's."""
        function = self.references.function(node)
        while function is not None and not self.stands_alone(function):
            function = self.references.function(function)
        return function

    def stands_alone(self, function: Function) -> bool:
        parent = self.references.parents[function]
        is_lazy = isinstance(parent, ast.Call) and same(parent.func, _helpers.Lazy)
        return (
            self.references.function(function) is None
            or function in self.takers
            or is_lazy
            or isinstance(parent, ast.ClassDef)
            or any(function in functions for functions in self.steps.values())
        )

    def resolve(self, node: ast.expr) -> None:
        references, function = self.references, self.provider(node)
        found = variable(NAME)
        if function is None:  # Outside any function there is nobody to ask.
            found = nnx.Rngs(0)
        elif (owner := self.model_of(function)) is not None:
            found = variable("self").rngs
            if not self.holders.intersection(references.lineage(owner)):
                self.holders.add(owner)
                own = assign(variable("self").rngs, variable(NAME).fork())
                self.take(hold(owner, own, references))
        else:
            self.take(function)
        references.replace(node, inherit(to_node(found), node))

    def model_of(self, function: Function) -> ast.ClassDef | None:
        """The class of a method that runs once the model is built."""
        owner = self.references.parents[function]
        is_bound = [entry.arg for entry in function.args.args[:1]] == ["self"]
        late = function not in self.building or getattr(function, "name", "") == FORWARD
        fits = is_bound and late and isinstance(owner, ast.ClassDef)
        return owner if fits and self.references.is_model(owner) else None  # type: ignore[return-value]

    def take(self, function: Function) -> None:
        """Gives the function the keyword, and each of its calls the argument."""
        if function in self.takers:
            return
        self.takers.add(function)
        function.args.kwonlyargs.append(ast.arg(NAME))
        function.args.kw_defaults.append(None)
        calls = [*self.references.callers[function]]
        if function not in self.references.parents:  # It is a constructor that was just added.
            made = (node for node in self.references.nodes if isinstance(node, ast.Call))
            calls = [call for call in made if function in self.references.functions_called(call)]
        for call in calls:
            self.serve(call)

    def serve(self, call: ast.Call) -> None:
        if call in self.served:
            return
        self.served.add(call)
        references, callees = self.references, self.callees(call)
        if call is not references.program.entry:
            source = to_node(rngs())
            keyword = ast.keyword(NAME, source)
            spread = (at for at, entry in enumerate(call.keywords) if entry.arg is None)
            call.keywords.insert(next(spread, len(call.keywords)), keyword)
            references.parents.update({keyword: call, source: keyword})
            self.pending.append(source)
        # Whatever else the call may reach has to accept the keyword too.
        for callee in callees:
            if isinstance(callee, ast.ClassDef):
                self.take(references.method(callee, "__init__") or constructor_of(callee))
            elif isinstance(callee, Function):
                self.take(callee)

    def callees(self, call: ast.Call) -> list[ast.AST]:
        references = self.references
        bodies = references.forwards_of(call) if references.class_of(call) else []
        others = (references.enclosing(body, ast.ClassDef) for body in bodies if body is not call)
        return [*references.sources(call.func), *filter(None, others)]
