"""What NNX asks of a module's attributes: which hold data, and how a variable is read and set."""

from __future__ import annotations

import ast
from typing import Any

from tensorlift.frameworks.flax.writing.names import helpers_of, jax, nnx
from tensorlift.passes.references import References
from tensorlift.passes.wrapping import CONTAINERS, holds_layers
from tensorlift.pivot import ops
from tensorlift.pivot.code import OMIT, Code, same, to_node
from tensorlift.pivot.definitions import is_op
from tensorlift.pivot.evidence import is_tensor
from tensorlift.pivot.info import clone, info, inherit
from tensorlift.pivot.models import NewChain, NewVariable
from tensorlift.pivot.nodes import Apply, NewLayer, Op
from tensorlift.pivot.scopes import Function
from tensorlift.pivot.statements import as_target

helpers = helpers_of("containers")


def register_attributes(references: References) -> None:
    """NNX refuses layers and arrays in a plain list, and in an attribute that began without."""
    edits: list[tuple[ast.AST, Any]] = []
    for node in references.nodes:
        for target, value in _attribute_stores(node):
            if _holds_data(value, references):
                edits += _registered(value, references)
            elif _gets_data_later(target, references):
                edits.append((value, nnx.data))
    edits += _replacing_functions(references)
    for held, kind in dict(edits).items():
        empty = isinstance(held, ast.List) and not held.elts and kind is _LIST
        references.replace(held, to_node(kind(OMIT if empty else held)))


_LIST = nnx.List


def _replacing_functions(references: References) -> list[tuple[ast.AST, Any]]:
    """A layer without weights may become a function, which makes its attribute a static one."""
    stores = [
        (target, node.value)
        for node in references.nodes
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Attribute)
    ]
    plain = [target for target, value in stores if _is_stateless(value, references)]
    return [
        (value, nnx.data)
        for target, value in stores
        if any(_may_follow(target, other, references) for other in plain if other is not target)
        and _is_module(value, references)
    ]


def _is_stateless(value: ast.expr, references: References) -> bool:
    ends = references.sources(value)
    return any(isinstance(end, NewLayer) and not end.definition.weights for end in ends)


def _is_module(value: ast.expr, references: References) -> bool:
    return any(
        isinstance(end, NewChain)
        or (isinstance(end, NewLayer) and bool(end.definition.weights))
        or references.is_model(references.class_of(end))
        for end in references.sources(value)
    )


def _may_follow(store: ast.Attribute, other: ast.Attribute, references: References) -> bool:
    """Whether `store` can replace what `other` has put into the same attribute of a module."""
    owner = references.enclosing(other, ast.ClassDef)
    if store.attr != other.attr or owner is None:
        return False
    return store in references.stores(owner, store.attr) and _both_run(store, other, references)


def _both_run(first: ast.AST, second: ast.AST, references: References) -> bool:
    """Whether no branch keeps the two apart."""
    arms, others = (references.controls(references.statement(node)) for node in (first, second))
    return all(dict(arms).get(control, arm) == arm for control, arm in others)


def _attribute_stores(node: ast.AST) -> list[tuple[ast.Attribute, ast.expr]]:
    match node:
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if len(targets) == len(values):
            pairs = [*zip(targets, values)]
        case ast.Assign(targets, value):
            pairs = [(target, value) for target in targets]
        case ast.AnnAssign(target, _, ast.expr() as value):
            pairs = [(target, value)]
        case _:
            pairs = []
    return [
        (target, value)
        for target, value in pairs
        if isinstance(target, ast.Attribute) and getattr(target.value, "id", None) == "self"
    ]


def _holds_data(value: ast.AST, references: References) -> bool:
    """Whether `value` is a plain container with layers, variables or arrays in it."""
    if not any(isinstance(end, CONTAINERS) for end in references.sources(value)):
        return False
    return not is_tensor(value) and (
        holds_layers(value, references) or any(map(is_tensor, references.items(value)))
    )


def _registered(value: Any, references: References) -> list[tuple[ast.AST, Any]]:
    """Each container that has to be one of NNX's, with that class. The inner ones come first."""
    if isinstance(value, ast.IfExp):
        arms = [arm for arm in (value.body, value.orelse) if _holds_data(arm, references)]
        return [edit for arm in arms for edit in _registered(arm, references)]
    inner = [
        edit
        for item in references.items(value)
        if item in references.parents and _holds_data(item, references)
        for edit in _registered(item, references)
    ]
    sources = references.sources(value)
    if not any(isinstance(end, ast.Dict | ast.DictComp) for end in sources):
        return [*inner, (value, _LIST)]
    walked = [*references.looked_at(), *_listed(references)]
    in_order = any(
        not isinstance(references.parents[use], ast.Subscript)
        and not {*sources}.isdisjoint(references.sources(use))
        for use in walked
    )
    return [*inner, (value, helpers.OrderedDict if in_order else nnx.Dict)]


def _listed(references: References) -> list[ast.expr]:
    return [
        node.value
        for node in references.nodes
        if isinstance(node, ast.Attribute) and node.attr in ("items", "keys", "values")
    ]


def _gets_data_later(target: ast.Attribute, references: References) -> bool:
    definition = references.enclosing(target, ast.ClassDef)
    if definition is None or _is_data(target, references):
        return False
    return any(
        _is_data(other, references) and _both_run(target, other, references)
        for other in references.stores(definition, target.attr)
    )


def _is_data(target: ast.Attribute, references: References) -> bool:
    values = [v for t, v in _attribute_stores(references.statement(target)) if t is target]
    return any(
        is_tensor(end)
        or isinstance(end, NewLayer | NewChain | NewVariable)
        or references.is_model(references.class_of(end))
        or _holds_data(end, references)
        for value in values
        for end in (value, *references.sources(value))
    )


def open_variables(references: References) -> None:
    """Writes `x[...]` wherever the value of a variable is read or replaced."""
    reads: list[ast.expr] = []
    stores = []
    for node in references.nodes:
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            if _replaces_value(node, references):
                stores.append(node)
        elif isinstance(node, ast.expr) and _may_be_variable(node, references):
            info(node).is_tensor = True
            if _needs_value(node, references):
                reads.append(node)
    for node in reads:
        references.replace(node, inherit(to_node(Code(node)[...]), node))
    for node in stores:
        held = clone(node)
        held.ctx = ast.Load()
        references.replace(node, inherit(as_target(Code(held)[...]), node))


def _may_be_variable(node: ast.AST, references: References) -> bool:
    if not isinstance(node, ast.Attribute | ast.Subscript | ast.Name):
        return False
    if isinstance(node, ast.Name) and all(
        isinstance(references.parents.get(binder), ast.Assign)
        and not isinstance(references.parents[binder].value, NewVariable)  # type: ignore[attr-defined]
        for binder in references.binders(node)
    ):
        return False  # It was given the value.
    ends = references.sources(node) if isinstance(node.ctx, ast.Load) else []
    return any(isinstance(end, NewVariable) for end in ends)


def _needs_value(node: ast.expr, references: References) -> bool:
    parent = references.parents[node]
    is_optional = any(
        same(end, None) for end in references.sources(node) if isinstance(end, ast.Constant)
    )
    if isinstance(parent, ast.keyword):
        parent = references.parents[parent]
    if is_op(parent, ops.index, ops.shape_of) and parent.operands[0] is node:  # type: ignore[attr-defined]
        return False
    if is_op(parent, ops.set_initializers, ops.add_optional, ops.normalize_features, ops.is_array):
        return node is parent.operands[0] and not is_op(parent, ops.set_initializers, ops.is_array)  # type: ignore[attr-defined]
    if isinstance(parent, Op):
        return True
    # Outside the constructors, a variable is never handed on for its own sake.
    function = references.function(node)
    runs_later = isinstance(function, Function) and getattr(function, "name", "") != "__init__"
    looked_at = isinstance(parent, ast.Compare | ast.Attribute | ast.Expr)
    return (
        runs_later
        and not is_optional
        and not looked_at
        and (isinstance(node, ast.Attribute | ast.Subscript) or isinstance(parent, Apply))
    )


def _replaces_value(target: ast.Attribute, references: References) -> bool:
    """Whether an array is assigned to an attribute that holds a variable."""
    definition = references.enclosing(target, ast.ClassDef)
    statement = references.statement(target)
    if definition is None or getattr(target.value, "id", None) != "self":
        return False

    def makes_variable(store: ast.Attribute) -> bool:
        values = (v for t, v in _attribute_stores(references.statement(store)) if t is store)
        ends = (end for value in values for end in references.sources(value))
        return any(isinstance(end, NewVariable) for end in ends)

    values = [v for t, v in _attribute_stores(statement) if t is target]
    gets_array = isinstance(statement, ast.AugAssign) or any(map(is_tensor, values))
    others = references.stores(definition, target.attr)
    return gets_array and not makes_variable(target) and any(map(makes_variable, others))


def register_records(references: References) -> None:
    """A dataclass of arrays has to be a pytree, or no transformation can return it."""
    for definition in references.tree.body:
        if not isinstance(definition, ast.ClassDef) or references.is_model(definition):
            continue
        names = {
            getattr(n, "member", None) or getattr(n, "attr", None)
            for d in definition.decorator_list
            for n in ast.walk(d)
        }
        calls = (references.parents[use] for use in references.uses(definition))
        given = (
            part
            for call in calls
            if isinstance(call, ast.Call)
            for part in (*call.args, *(entry.value for entry in call.keywords))
        )
        if "dataclass" in names and any(map(is_tensor, given)):
            definition.decorator_list.insert(0, to_node(jax.tree_util.register_dataclass))
