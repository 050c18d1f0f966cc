"""Goes between a mode that a model remembers and one that each call is given."""

from __future__ import annotations

import ast
from collections import defaultdict

from tensorlift.errors import UnsupportedError
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, fingerprint, from_node, to_node
from tensorlift.pivot.evidence import known
from tensorlift.pivot.info import clone, info, placed
from tensorlift.pivot.nodes import Apply
from tensorlift.pivot.scopes import Comprehension, Scopes
from tensorlift.pivot.statements import assign, blocks, evaluate
from tensorlift.scripting.script import Entry, Script, splice
from tensorlift.scripting.updates import all_ops, op_of

State = dict[Entry, frozenset[bool]]
_EITHER = frozenset({True, False})


def model_calls(root: ast.AST, script: Script) -> list[Apply]:
    return [n for n in ast.walk(root) if isinstance(n, Apply) and script.entry_of(n.callee)]


def mode_of(call: Apply) -> ast.expr:
    return next((k.value for k in call.keywords if k.arg == "training"), ast.Constant(False))


def tell_each_call(script: Script) -> None:
    """Gives each call its mode. Where that varies, the model holds it in `training`."""
    flow, scopes = _Modes(script), script.scopes()
    flow.block(script.top.body, {})
    calls = model_calls(script.top, script)
    varying = {script.entry_of(call.callee) for call in calls if len(flow.modes[call]) > 1}
    for call in calls:
        flag: ast.expr = ast.Constant(all(flow.modes[call]))
        if script.entry_of(call.callee) in varying:
            flag = to_node(Code(clone(root_of(call.callee, script))).training)
            info(flag).observed = [*_EITHER]
        call.keywords.append(ast.keyword("training", flag))
    for change in all_ops(script, ops.set_mode):
        with script.marking(change, scopes):
            if not script.is_whole_model(model := change.operands[0]):
                raise UnsupportedError("a part of a model has a mode of its own", help="freeze it")
            setting = assign(Code(model).training, change.get("training"))
            splice(
                scopes.statement(change), [setting] * (script.entry_of(model) in varying), scopes
            )
    for made in all_ops(script, ops.new_model):
        statement = scopes.statement(made)
        if script.entry_of(made) in varying and isinstance(statement, ast.Assign):
            model = clone(statement.targets[0])
            vars(model)["ctx"] = ast.Load()
            splice(statement, [statement, assign(Code(model).training, True)], scopes)


def root_of(layer: ast.expr, script: Script) -> ast.expr:
    inner = isinstance(layer, ast.Attribute | ast.Subscript) and not script.is_whole_model(layer)
    return root_of(layer.value, script) if inner else layer  # type: ignore[attr-defined]


class _Modes:
    """Follows the modes that each model may be in. A new one trains."""

    def __init__(self, script: Script) -> None:
        self.script = script
        self.modes: dict[Apply, frozenset[bool]] = defaultdict(frozenset)
        self.functions = {n.name: n for n in ast.walk(script.top) if isinstance(n, ast.FunctionDef)}
        self.running: set[ast.AST] = set()

    def joined(self, *states: State) -> State:
        fresh = frozenset({True})
        return {
            e: frozenset().union(*(s.get(e, fresh) for s in states)) for e in self.script.entries
        }

    def block(self, statements: list[ast.stmt], state: State) -> State:
        for node in statements:
            state = self.statement(node, state)
        return state

    def statement(self, node: ast.stmt, state: State) -> State:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            return state
        if change := op_of(node, ops.set_mode):
            flag = known(from_node(change.get("training")))
            modes = frozenset({flag}) if isinstance(flag, bool) else _EITHER
            entry = self.script.entry_of(change.operands[0])
            return state | {entry: modes} if entry else state
        heads = (child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.stmt))
        for part in (part for head in heads for part in ast.walk(head)):
            state = self.expression(part, state)
        if isinstance(node, ast.If):
            return self.joined(self.block(node.body, state), self.block(node.orelse, state))
        if isinstance(node, ast.For | ast.While):
            state = self.joined(state, self.block(node.body, state))
            return self.joined(state, self.block([*node.body, *node.orelse], state))
        for block in blocks(node):
            state = self.block(block, state)
        return state

    def expression(self, node: ast.AST, state: State) -> State:
        if isinstance(node, Apply) and (entry := self.script.entry_of(node.callee)):
            self.modes[node] |= self.joined(state)[entry]
        elif (
            is_new := self.script.entry_of(node)
            if getattr(node, "definition", 0) is ops.new_model
            else None
        ):
            return state | {is_new: frozenset({True})}
        elif isinstance(node, ast.Call):
            name = getattr(node.func, "id", None) or getattr(node.func, "attr", "")
            if (function := self.functions.get(name)) and function not in self.running:
                self.running.add(function)
                state = self.block(function.body, state)
                self.running.remove(function)
        return state


def set_before_calls(script: Script) -> None:
    """Sets the mode ahead of each call, or of the outermost loop whose calls all share it."""
    scopes, done = script.scopes(), set()
    calls = sorted(model_calls(script.top, script), key=scopes.position)
    flags = {call: mode_of(call) for call in calls}
    places = {call: _place_for(call, flags, scopes, script) for call in calls}
    for call, place in places.items():
        call.keywords = [entry for entry in call.keywords if entry.arg != "training"]
        block, entry = scopes.block_of(place), script.entry_of(call.callee)
        if (place, entry) not in done:
            done.add((place, entry))
            change = ops.set_mode(clone(root_of(call.callee, script)), training=clone(flags[call]))
            block.insert(block.index(place), placed(evaluate(change), place))
    for place in dict.fromkeys(places.values()):
        inside = {*ast.walk(place)}
        repeats = any(isinstance(node, ast.For | ast.While | Comprehension) for node in inside)
        infers = all(from_node(flags[call]) is False for call in calls if call in inside)
        if repeats and infers and inside.isdisjoint(all_ops(script, ops.train_step)):
            item = ast.withitem(to_node(ops.without_gradients()), None)
            splice(place, [ast.With([item], [place], lineno=0)], scopes)


def _place_for(
    call: Apply, flags: dict[Apply, ast.expr], scopes: Scopes, script: Script
) -> ast.stmt:
    place, entry = scopes.statement(call), script.entry_of(call.callee)
    users = {scopes.function(other) for other in flags if script.entry_of(other.callee) is entry}
    names = {getattr(function, "name", "") for function in users}
    for outer in scopes.ancestors(place):
        if isinstance(outer, ast.FunctionDef):
            break
        others = (
            other for other in model_calls(outer, script) if script.entry_of(other.callee) is entry
        )
        called = {getattr(n.func, "id", None) for n in ast.walk(outer) if isinstance(n, ast.Call)}
        if (
            called & names
            or any(fingerprint(flags[other]) != fingerprint(flags[call]) for other in others)
            or not all(scopes.means_the_same(part, outer) for part in (call.callee, flags[call]))
        ):
            break
        place = outer if isinstance(outer, ast.For | ast.While) else place
    return place
