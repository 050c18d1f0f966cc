"""Finds the model's mode in code that hands it on as an argument, such as `train` in Flax.

In the pivot, dropout and batch norms follow the mode by themselves. A reader leaves the flag that
such a layer was given under the name `INFERENCE`, as an attribute or as a keyword of the call. Each
is shown to be the mode, and then goes, with the parameters and attributes that only carried it.
"""

from __future__ import annotations

import ast
import enum
from collections import defaultdict
from collections.abc import Collection, Mapping

from tensorlift.errors import UnsupportedError
from tensorlift.passes.builders.compact import constructs
from tensorlift.passes.references import References
from tensorlift.passes.tidying import remove_dead_code
from tensorlift.pivot import ops
from tensorlift.pivot.code import from_node, same
from tensorlift.pivot.info import info, inherit
from tensorlift.pivot.models import FORWARD, Program, Training
from tensorlift.pivot.nodes import Apply, NewLayer
from tensorlift.pivot.notes import note, translating
from tensorlift.pivot.scopes import Function, all_parameters
from tensorlift.pivot.signatures import defaults, match_arguments, remove_parameter

INFERENCE = "inference"


class _Flag(enum.Enum):
    TRAINING = enum.auto()
    INFERENCE = enum.auto()
    TRUE = enum.auto()
    FALSE = enum.auto()
    NONE = enum.auto()
    OTHER = enum.auto()


_MODES = {_Flag.TRAINING, _Flag.INFERENCE}
_OPPOSITES = {
    _Flag.TRAINING: _Flag.INFERENCE, _Flag.INFERENCE: _Flag.TRAINING, _Flag.TRUE: _Flag.FALSE,
    _Flag.FALSE: _Flag.TRUE, _Flag.NONE: _Flag.TRUE, _Flag.OTHER: _Flag.OTHER,
}  # fmt: skip
Call = ast.Call | Apply


def read_mode_flags(
    program: Program,
    names: Mapping[str, bool],
    attributes: Collection[str],
    fields: Collection[str],
) -> None:
    """`names` tells of each usual name of a flag whether it is true in training.

    From outside, the mode arrives in such parameters of the entry's methods, in its constructor's
    `fields`, and in every object's `attributes`.
    """
    flags = _Flags(References(program), names, attributes, fields)
    carriers = flags.carriers()
    flags.settle_layers()
    flags.replace_reads()
    while _drop_carriers(program, carriers, flags.calls):
        pass


class _Flags:
    def __init__(
        self,
        references: References,
        names: Mapping[str, bool],
        attributes: Collection[str],
        fields: Collection[str],
    ) -> None:
        self.references, self.attributes, self.fields = references, attributes, fields
        self.named = {n: _Flag.TRAINING if on else _Flag.INFERENCE for n, on in names.items()}
        self.entry = {
            older
            for thing in references.sources(references.program.entry)
            if (definition := references.class_of(thing))
            for older in references.lineage(definition)
        }
        self.calls: dict[ast.AST, list[Call]] = defaultdict(list)
        for node in references.nodes:
            if isinstance(node, Call):
                for function in self._targets(node):
                    self.calls[function].append(node)
        self._asking: set[ast.AST] = set()

    def _targets(self, call: Call) -> set[ast.AST]:
        references = self.references
        callee = call.callee if isinstance(call, Apply) else call.func
        found: set[ast.AST | None] = set()
        for thing in references.sources(_bound_by(call) or callee):
            if isinstance(thing, ast.ClassDef):
                found.add(references.method(thing, "__init__"))
            else:
                found.update(references.forwards_of(thing))
        return {function for function in found if isinstance(function, Function)}

    # What an expression can be

    def of(self, node: ast.AST) -> set[_Flag]:
        if node in self._asking:
            return set()
        self._asking.add(node)
        try:
            return self._of(node)
        finally:
            self._asking.remove(node)

    def _of(self, node: ast.AST) -> set[_Flag]:
        references = self.references
        match node:
            case Training():
                return {_Flag.TRAINING}
            case ast.Constant(bool() | None as value):
                return {{True: _Flag.TRUE, False: _Flag.FALSE, None: _Flag.NONE}[value]}
            case ast.UnaryOp(ast.Not(), operand):
                return {_OPPOSITES[flag] for flag in self.of(operand)}
            case ast.Call(ast.Name("bool"), [operand]):
                return self.of(operand)
            case ast.IfExp(test, first, second):
                truth = self.of(test)
                if truth <= _MODES and (self.of(first) | self.of(second)) == {
                    _Flag.TRUE,
                    _Flag.FALSE,
                }:
                    return (
                        truth if self.of(first) == {_Flag.TRUE} else {_OPPOSITES[x] for x in truth}
                    )
                arms = [first] * (truth != {_Flag.FALSE}) + [second] * (truth != {_Flag.TRUE})
                found = {flag for arm in arms for flag in self.of(arm)}
                return found - {_Flag.NONE} or found if isinstance(test, ast.Compare) else found
            case ast.Compare(left, [ast.Is() | ast.IsNot() as test], [ast.Constant(None)]):
                given = self.of(left)
                answers = {(flag is _Flag.NONE) == isinstance(test, ast.Is) for flag in given}
                if _Flag.OTHER not in given:
                    return {_Flag.TRUE if answer else _Flag.FALSE for answer in answers}
            case ast.Name(ctx=ast.Load()) if binders := references.binders(node):
                found = {flag for binder in binders for flag in self.of(binder)}
                # One that is `None` has been given a value under a test for that.
                return found - {_Flag.NONE} if len(binders) > 1 else found
            case ast.Name() | ast.Attribute(ctx=ast.Store()):
                if isinstance(statement := references.parents[node], ast.Assign):
                    return self.of(statement.value)
            case ast.arg():
                return self._of_parameter(node)
            case ast.Attribute(owner, name):
                return self._of_attribute(owner, name)
        return {_Flag.OTHER}

    def _of_attribute(self, owner: ast.expr, name: str) -> set[_Flag]:
        references = self.references
        own = getattr(owner, "id", None) == "self"
        if name in self.attributes or (name in self.named and not own):
            return {self.named[name]}
        definition = references.enclosing(owner, ast.ClassDef) if own else None
        stores = references.stores(definition, name) if definition else []
        return {flag for store in stores for flag in self.of(store)} or {_Flag.OTHER}

    def _of_parameter(self, parameter: ast.arg) -> set[_Flag]:
        references, name = self.references, parameter.arg
        function = references.function(parameter)
        assert function is not None
        calls = self.calls[function]
        role = getattr(function, "name", "") if references.parents[function] in self.entry else ""
        outside = name in self.fields if role == "__init__" else role == FORWARD or not calls
        if outside and name in self.named:
            return {self.named[name]}
        given = {call: match_arguments(function, call.args, call.keywords) for call in calls}
        is_bound = any(_bound_by(call) and name in given[call] for call in calls)
        seen: dict[bool, set[_Flag]] = {True: set(), False: set()}
        for call in calls:
            hidden = any(entry.arg is None for entry in call.keywords)
            value = given[call].get(name)
            if _bound_by(call):  # What it gives by position belongs to other parameters.
                value = match_arguments(function, call.args[1:], call.keywords).get(name)
            elif value is None and hidden:
                seen[True].add(_Flag.OTHER)
            elif value is None and not is_bound:
                value = defaults(function).get(name)
            ran = bool(info(references.statement(call)).observed) or not info(call).origin
            seen[ran] |= self.of(value) if value is not None else set()
        # A method that the example never runs, such as `generate`, follows the mode from now on.
        return seen[True] if seen[True] & _MODES else seen[True] | seen[False] or {_Flag.OTHER}

    def mode(self, node: ast.AST) -> _Flag | None:
        found = self.of(node)
        return next(iter(found)) if len(found) == 1 and found <= _MODES else None

    # Edits

    def carriers(self) -> set[ast.AST]:
        """The parameters and attributes that hold a flag."""

        def is_flag(node: ast.AST, name: str) -> bool:
            return bool(self.mode(node)) or (
                name in self.named and _Flag.OTHER not in self.of(node)
            )

        return {
            node
            for node in self.references.parents
            if (isinstance(node, ast.arg) and node.arg != "self" and is_flag(node, node.arg))
            or (
                isinstance(node, ast.Attribute)
                and isinstance(node.ctx, ast.Store)
                and node.attr not in self.attributes
                and is_flag(node, node.attr)
            )
        }

    def settle_layers(self) -> None:
        references = self.references
        given: dict[ast.AST, set[_Flag]] = defaultdict(set)
        holders = [node.attributes for node in references.nodes if isinstance(node, NewLayer)]
        holders += [call.keywords for call in references.applications()]
        entries = [(held, entry) for held in holders for entry in held if entry.arg == INFERENCE]
        for _, entry in entries:
            holder = references.parents[entry]
            flags = self.of(entry.value) - {_Flag.NONE}
            layers = references.sources(holder.callee) if isinstance(holder, Apply) else [holder]
            for layer in (part for whole in layers for part in ast.walk(whole)):
                if isinstance(layer, NewLayer):
                    given[layer] |= {self._at(holder, flag) for flag in flags}
        for held, entry in entries:
            held.remove(entry)
        for layer, flags in given.items():
            assert isinstance(layer, NewLayer)
            with translating(info(layer).origin):
                _settle(layer, flags)

    def _at(self, node: ast.AST, flag: _Flag) -> _Flag:
        """Under `if train:`, a flag that says `False` to inference follows the mode."""
        for control, arm in self.references.controls(node):
            if isinstance(control, ast.If) and (mode := self.mode(control.test)):
                trains = (mode is _Flag.TRAINING) == (arm == "body")
                if flag is (_Flag.FALSE if trains else _Flag.TRUE):
                    return _Flag.INFERENCE
        return flag

    def replace_reads(self) -> None:
        references = self.references
        reads = {
            node: mode
            for node in references.nodes
            if isinstance(node, ast.Name | ast.Attribute | ast.IfExp | ast.UnaryOp)
            and isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
            and (mode := self.mode(node))
            and self._knows_mode(node)
        }
        for node, mode in reads.items():
            if reads.keys().isdisjoint(references.ancestors(node)):
                on = mode is _Flag.TRAINING
                made = Training() if on else ast.UnaryOp(ast.Not(), Training())
                references.replace(node, inherit(made, node))

    def _knows_mode(self, node: ast.AST) -> bool:
        """A plain function keeps its parameter, unless it is going to become a class."""
        references = self.references
        if references.is_model(references.enclosing(node, ast.ClassDef)):
            return True
        function = references.enclosing(node, ast.FunctionDef)
        return function is not None and constructs(function, references)


def _bound_by(call: Call) -> ast.expr | None:
    """The function of a `partial`."""
    callee = getattr(call, "func", None)
    name = getattr(callee, "member", None) or getattr(callee, "attr", None)
    return call.args[0] if name == "partial" and call.args else None


def _settle(layer: NewLayer, flags: set[_Flag]) -> None:
    has_rate = "rate" in layer.definition.attribute_names
    if not has_rate and layer.definition is not ops.batch_norm:
        return
    if flags <= {_Flag.INFERENCE} or (has_rate and same(from_node(layer.get("rate")), 0)):
        return
    if has_rate and flags == {_Flag.TRUE}:
        layer.set("rate", ast.Constant(0.0))
        note("changed", "mode", "this layer is never told to train, so its dropout has the rate 0")
        return
    raise UnsupportedError(
        "whether this layer trains does not follow the model's mode, as it must in the target",
        help="give the model's call a `train` argument, and hand it on to this layer unchanged",
    )


def _drop_carriers(
    program: Program, carriers: set[ast.AST], calls: Mapping[ast.AST, list[Call]]
) -> bool:
    """Removes those that nothing reads any more, and tells whether there were any."""
    remove_dead_code(program.tree)
    references = References(program)
    loads = [node for node in references.nodes if isinstance(getattr(node, "ctx", 0), ast.Load)]
    read = {
        store
        for node in loads
        if isinstance(node, ast.Attribute) and (owner := references.enclosing(node, ast.ClassDef))
        for store in references.stores(owner, node.attr)
    }
    unread = [
        node
        for node in references.parents
        if node in carriers and node not in read and not references.uses(node)
    ]
    arguments: list[tuple[Call, ast.AST | None]] = []
    for node in unread:
        if isinstance(node, ast.arg) and (function := references.function(node)):
            for call in calls[function]:
                given = call.args[1:] if _bound_by(call) else call.args
                arguments.append(
                    (call, match_arguments(function, given, call.keywords).get(node.arg))
                )
    for call, value in arguments:
        call.args = [argument for argument in call.args if argument is not value]
        call.keywords = [entry for entry in call.keywords if entry.value is not value]
    for node in unread:
        carriers.remove(node)
        function = references.function(node)
        if isinstance(node, ast.arg) and function and node in all_parameters(function):
            remove_parameter(function, node.arg)
        else:
            references.block_of(statement := references.statement(node)).remove(statement)
    return bool(unread)
