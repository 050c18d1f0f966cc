"""Lets a class make its layers in its call, as a compact module of Flax Linen does.

The call's body moves to the end of the constructor, which so becomes a builder and has its sizes
worked out like any other. `methods.py` then splits it.
"""

from __future__ import annotations

import ast

from tensorlift.errors import UnsupportedError
from tensorlift.passes.builders.stages import move_to_top
from tensorlift.passes.references import References
from tensorlift.pivot import ops
from tensorlift.pivot.code import to_node, variable
from tensorlift.pivot.info import clone, info, inherit, placed
from tensorlift.pivot.models import FORWARD, NewChain, NewModel, NewVariable, Program
from tensorlift.pivot.nodes import NewLayer
from tensorlift.pivot.scopes import Function, all_parameters
from tensorlift.pivot.signatures import body_start, constructor_of, own_method, positional
from tensorlift.pivot.statements import assign, bound_names, fresh_name, read_names

COMPACT = "compact"
"""The label of a forward method that may make layers."""
FIELD = "field"
"""That of a statement which keeps an argument in an attribute, and which the user never wrote."""


def is_construction(node: ast.AST, references: References) -> bool:
    """Whether an expression gives a new layer or variable, by itself or through a function."""
    if isinstance(node, NewLayer | NewChain | NewVariable):
        return True
    if not isinstance(node, ast.Call):
        return False
    return any(
        isinstance(made, NewLayer | NewChain | NewVariable | NewModel)
        or (isinstance(made, ast.Call) and references.is_model(references.class_of(made)))
        for made in references.sources(node)
        if not _is_stored(made, node, references)
    )


def _is_stored(made: ast.AST, call: ast.Call, references: References) -> bool:
    """Whether `call` only hands out what a constructor has made, as `self.heads.get(name)` does."""
    return (
        made is not call
        and getattr(references.function(made), "name", "") == "__init__"
        and (references.function(made) is not references.function(call))
    )


def constructs(tree: ast.AST, references: References) -> bool:
    return any(is_construction(node, references) for node in ast.walk(tree))


def open_compact_classes(program: Program) -> None:
    while _free_one_helper(References(program)):
        pass
    for definition in [node for node in ast.walk(program.tree) if isinstance(node, ast.ClassDef)]:
        forward = own_method(definition, FORWARD)
        if forward is not None and info(forward).label == COMPACT:
            _move_into_constructor(forward, constructor_of(definition))


def _free_one_helper(references: References) -> bool:
    """Makes a top-level function of a method, or of a function in one, that makes layers."""
    helpers = [
        node
        for node in references.nodes
        if isinstance(node, ast.FunctionDef)
        and node.name not in ("__init__", FORWARD)
        and references.enclosing(node, ast.ClassDef)
        and references.callers[node]
        and _applies_new_layers(node, references)
    ]
    for helper in helpers:
        inside = set(ast.walk(helper))
        # Those that it calls go first, as it could not be passed them.
        if not any(
            inside & {*references.callers[other]} for other in helpers if other is not helper
        ):
            _free(helper, references)
            return True
    return False


def _applies_new_layers(function: ast.FunctionDef, references: References) -> bool:
    own = [node for node in ast.walk(function) if references.function(node) is function]
    results = references.returned(function)
    only_makes = all(is_construction(result, references) for result in results)
    return not only_makes and any(is_construction(node, references) for node in own)


def _free(helper: ast.FunctionDef, references: References) -> None:
    """Each attribute of `self` that it reads becomes a parameter."""
    calls, taken = references.callers[helper], bound_names(helper) | read_names(helper)
    names: dict[str, str] = {}
    for use in [node for node in ast.walk(helper) if getattr(node, "id", None) == "self"]:
        read = references.parents[use]
        if not isinstance(read, ast.Attribute) or not isinstance(read.ctx, ast.Load):
            raise UnsupportedError(
                "a function that makes layers hands `self` on",
                origin=info(use).origin,
                help="pass it the attributes that it needs",
            )
        if read.attr not in names:
            names[read.attr] = fresh_name(read.attr, taken | {*names.values()})
            helper.args.kwonlyargs.append(ast.arg(names[read.attr]))
            helper.args.kw_defaults.append(None)
            for call in calls:
                call.keywords.append(ast.keyword(names[read.attr], clone(read)))
        references.replace(read, inherit(ast.Name(names[read.attr], ast.Load()), read))
    if isinstance(owner := references.parents[helper], ast.ClassDef):
        helper.args.args, helper.decorator_list = positional(helper), []
        owner.body.remove(helper)
        body = references.tree.body
        helper.name = fresh_name(helper.name, bound_names(references.tree))
        body.insert(body.index(owner), helper)
        for call in calls:
            call.func = placed(ast.Name(helper.name, ast.Load()), call)
    else:
        move_to_top(helper, calls, References(references.program))


def _move_into_constructor(forward: ast.FunctionDef, constructor: ast.FunctionDef) -> None:
    """The method keeps its signature and its docstring."""
    start = body_start(forward)
    body = ast.Module(forward.body[start:], [])
    listed = [parameter.arg for parameter in all_parameters(forward)[1:]]
    _inline_attributes(body, listed)
    names = {name: name for name in (*listed, *bound_names(body))}
    for name in sorted(names.keys() & bound_names(constructor)):
        names[name] = fresh_name(name, names.keys() | bound_names(constructor))
    _rename(body, names)
    inputs = [variable(names[parameter.arg]) for parameter in positional(forward)]
    for result in _own_returns(body):
        result.value = NewModel(to_node(tuple(inputs)), result.value or ast.Constant(None))
        inputs = [variable(names[parameter.arg]) for parameter in positional(forward)]
    for name in listed:
        declared = ops.model_input(shape=None, dtype=None)
        info(to_node(declared)).label = name
        constructor.body.append(assign(names[name], declared))
    constructor.body += body.body
    forward.body[start:] = [ast.Pass()]


def _own_returns(node: ast.AST) -> list[ast.Return]:
    inner = (child for child in ast.iter_child_nodes(node) if not isinstance(child, Function))
    return [node] if isinstance(node, ast.Return) else [x for c in inner for x in _own_returns(c)]


def _inline_attributes(body: ast.Module, parameters: list[str]) -> None:
    """Drops `config = self.config`, whose variable would hide the constructor's argument."""
    stores = [n for n in ast.walk(body) if isinstance(getattr(n, "ctx", None), ast.Store)]
    stores += [node for node in ast.walk(body) if isinstance(node, ast.arg)]
    bound = [*parameters, *(getattr(node, "id", getattr(node, "arg", "")) for node in stores)]
    aliases = set()
    for statement in [*body.body]:
        match statement:
            case ast.Assign([ast.Name(name)], ast.Attribute(ast.Name("self"), attribute)):
                if name == attribute and bound.count(name) == 1:
                    aliases.add(name)
                    body.body.remove(statement)

    class Inline(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            stored = to_node(getattr(variable("self"), node.id)) if node.id in aliases else node
            return inherit(stored, node)

    Inline().visit(body)


def _rename(tree: ast.AST, names: dict[str, str]) -> None:
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = names.get(node.id, node.id)
        elif isinstance(node, ast.arg):
            node.arg = names.get(node.arg, node.arg)
        elif isinstance(node, ast.FunctionDef):
            node.name = names.get(node.name, node.name)


def compact_constructor(node: ast.AST, references: References) -> ast.FunctionDef | None:
    """The constructor with a call's body in it that holds `node`."""
    function = references.function(node)
    if not isinstance(function, ast.FunctionDef) or function.name != "__init__":
        return None
    return function if any(isinstance(part, NewModel) for part in ast.walk(function)) else None


def needed_to_construct(constructor: ast.FunctionDef, references: References) -> set[ast.AST]:
    """The nodes whose values the making of layers depends on, through sizes but not tensors."""
    needed: set[ast.AST] = set()
    pending = [node for node in ast.walk(constructor) if is_construction(node, references)]

    def require(node: ast.AST) -> None:
        if node in needed:
            return
        needed.add(node)
        if getattr(node, "definition", None) is ops.shape_of:
            return
        if isinstance(node, ast.Name) and not info(node).type:
            binders = [b for b in references.binders(node) if isinstance(b, ast.Name)]
            holders = (references.parents[use] for b in binders for use in references.uses(b))
            changes = (references.parents[h] for h in holders if isinstance(h, ast.Attribute))
            pending.extend(change for change in changes if isinstance(change, ast.Call))
            pending.extend(_given_to(binder, references) for binder in binders)
        for child in ast.iter_child_nodes(node):
            require(child)

    while pending:
        if (node := pending.pop()) not in needed:
            require(node)
            for outer in references.ancestors(node):
                generators = getattr(outer, "generators", [outer])
                headers = (getattr(g, "test", getattr(g, "iter", None)) for g in generators)
                pending += filter(None, headers)
    return needed


def _given_to(binder: ast.AST, references: References) -> ast.AST:
    holder = next(n for n in references.ancestors(binder) if not isinstance(n, ast.expr))
    return holder.iter if isinstance(holder, ast.For | ast.comprehension) else holder
