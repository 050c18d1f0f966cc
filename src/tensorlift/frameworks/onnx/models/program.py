"""Runs a model's pivot program: its classes and layers, its free sizes and its control flow."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable
from typing import Any

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.onnx.building import Evaluator, Tensor
from tensorlift.frameworks.onnx.models import scalars
from tensorlift.frameworks.onnx.models.changes import branch
from tensorlift.frameworks.onnx.models.flow import Flow, Function, as_rounds
from tensorlift.frameworks.onnx.models.loops import (
    Collected,
    concatenate_collected,
    stack_collected,
)
from tensorlift.frameworks.onnx.models.modules import Chain, Module, Series, Workshop
from tensorlift.frameworks.onnx.models.scalars import Rounds, Scalar, Sizes, plain, truth, wrapped
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, to_node, variable
from tensorlift.pivot.definitions import Definition, is_op
from tensorlift.pivot.info import Info, clone, info
from tensorlift.pivot.models import AddLayers, ModelBase, NewChain, NewVariable, Training
from tensorlift.pivot.nodes import Apply, NewLayer, PivotNode
from tensorlift.pivot.notes import note, translating
from tensorlift.pivot.scopes import Scopes
from tensorlift.pivot.signatures import base_constructor
from tensorlift.pivot.sizes import Size
from tensorlift.pivot.statements import assign, read_names

_MODEL = "__model__"
# A function with any of these is left to Python, where an open test fixes a size or is refused.
_PYTHONS_OWN = (ast.Yield, ast.YieldFrom, ast.Nonlocal, ast.Global, ast.Try, ast.With, ast.Match)
_WATCHED = {function.__name__ for function in scalars.FUNCTIONS}
_WATCHED |= {"len", "enumerate", "zip", "reversed"}
_JOINS = {ops.stack: stack_collected, ops.concatenate: concatenate_collected}


class ModelEvaluator(Evaluator):
    def __init__(self, workshop: Workshop) -> None:
        super().__init__()
        self.workshop = workshop
        self.flow = Flow(_compiled)
        self._functions: list[ast.FunctionDef | None] = []
        """Those around the node that is visited. `None` is one that is left to Python."""
        self._lists: set[ast.AST] = set()

    def construct(self, tree: ast.Module) -> Any:
        """The model that the last statement of `tree` makes."""
        *definitions, entry = tree.body
        assert isinstance(entry, ast.Expr | ast.Assign)
        return self.run(ast.Module([*definitions, assign(_MODEL, clone(entry.value))], []))[_MODEL]

    def apply(
        self, definition: Definition, details: Info, /, *operands: Any, **attributes: Any
    ) -> Any:
        if definition is ops.is_array:
            return isinstance(operands[0], Tensor)
        if definition is ops.copy_layer:
            return self.workshop.copy(operands[0])
        if definition in _JOINS and any(isinstance(part, Collected) for part in operands[0]):
            return _JOINS[definition](operands[0], attributes["axis"])
        if definition is ops.squeeze and attributes["axis"] is None:
            _declare_squeeze(operands[0], details)
        settings = {name: plain(value) for name, value in attributes.items()}
        result = super().apply(definition, details, *scalars.beside(operands), **settings)
        return Sizes(wrapped(result)) if definition is ops.shape_of else wrapped(result)

    # The nodes of models

    def visit_ModelBase(self, node: ModelBase) -> ast.expr:
        return self.hold(Chain if node.chain else Module)

    def visit_Training(self, node: Training) -> ast.expr:
        return ast.Constant(False)

    def visit_NewLayer(self, node: NewLayer) -> ast.expr:
        self.generic_visit(node)
        make = functools.partial(self.workshop.layer, node.definition, info(node))
        return ast.Call(self.hold(make), [], node.attributes)

    def visit_NewVariable(self, node: NewVariable) -> ast.expr:
        return self.call(self.workshop.variable, self.hold(info(node)))

    def visit_NewChain(self, node: NewChain) -> Any:
        if node.kind == "base":
            return self.visit(to_node(base_constructor()(*node.items)))
        self.generic_visit(node)
        return self.call(Series if node.kind == "series" else Chain, *node.items)

    def visit_AddLayers(self, node: AddLayers) -> ast.expr:
        self.generic_visit(node)
        return to_node(Code(node.chain).extend(node.items))

    def visit_Apply(self, node: Apply) -> ast.expr:
        self.generic_visit(node)
        return ast.Call(node.callee, node.args, node.keywords)

    def generic_visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, PivotNode) and not hasattr(self, f"visit_{type(node).__name__}"):
            raise UnsupportedError(
                "this has no translation to ONNX",
                origin=info(node).origin,
                help="give the layer its sizes as arguments of its constructor",
            )
        return super().generic_visit(node)

    # Python that may meet a free size or a tensor

    def visit_Module(self, node: ast.Module) -> Any:
        self._lists = _collecting_lists(Scopes(node))
        return self.generic_visit(node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        parts = [*ast.walk(node)]
        stepped = None not in self._functions and not any(map(_needs_python, parts))
        inner = (x for x in parts[1:] if isinstance(x, ast.FunctionDef | ast.Lambda))
        captured = frozenset().union(*map(read_names, inner))
        stores = [x for x in parts if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)]
        lists = {x.id for x in stores} - {x.id for x in stores if x not in self._lists}
        is_method = "super" in read_names(node) or any(
            getattr(x, "kind", 0) == "base" for x in parts
        )
        self._functions.append(node if stepped else None)
        super().visit_FunctionDef(node)
        self._functions.pop()
        if stepped:
            run = functools.partial(self.flow.call, Function(node.body, captured, lists))
            scopes = (self.call(function) for function in (globals, locals))
            # Naming `__class__` makes it one of the locals, for `super` to find.
            node.body = [ast.Expr(to_node(variable("__class__")))] if is_method else []
            node.body.append(ast.Return(self.call(run, *scopes)))
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        name = getattr(node.func, "id", None) or getattr(node.func, "attr", None)
        name = name or getattr(node.func, "member", None)
        self.generic_visit(node)
        function = self._functions[-1] if self._functions else None
        if name == "super" and not node.args and function is not None:
            own = [*function.args.posonlyargs, *function.args.args][0].arg
            node.args = [to_node(variable("__class__")), to_node(variable(own))]
        elif name in _WATCHED:
            return ast.Call(self.hold(_watched_call), [node.func, *node.args], node.keywords)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        self.generic_visit(node)
        reads_shape = node.attr == "shape" and isinstance(node.ctx, ast.Load)
        return self.call(_shape, node.value) if reads_shape else node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        return self.call(scalars.opposite, node.operand) if isinstance(node.op, ast.Not) else node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        self.generic_visit(node)
        if not self._may_defer(node):
            return node
        stops_at = ast.Constant(isinstance(node.op, ast.Or))
        return self.call(_short_circuit, stops_at, *map(_deferred, node.values))

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        self.generic_visit(node)
        if not self._may_defer(node):
            return node
        arms = map(_deferred, (node.body, node.orelse))
        return self.call(_choose, self.call(globals), node.test, *arms)

    def call(self, function: Callable[..., Any], *arguments: ast.expr) -> ast.expr:
        return ast.Call(self.hold(function), [*arguments], [])

    def _may_defer(self, node: ast.expr) -> bool:
        stepped = bool(self._functions) and self._functions[-1] is not None
        return stepped and not any(isinstance(x, ast.NamedExpr) for x in ast.walk(node))


def _declare_squeeze(x: Tensor, details: Info) -> None:
    if any(isinstance(size, Size) for size in x.shape):
        with translating(details.origin):
            note("declared", "squeeze", "a free axis stays, also where its size happens to be 1")


def _compiled(tree: ast.Module | ast.Expression) -> Any:
    mode = "eval" if isinstance(tree, ast.Expression) else "exec"
    return compile(ast.fix_missing_locations(_unplaced(tree)), "<pivot>", mode, dont_inherit=True)


def _unplaced(tree: Any) -> Any:
    """Without the positions of the source's text, which the passes have left in disorder."""
    for node in ast.walk(tree):
        for name in node._attributes:
            vars(node).pop(name, None)
    return tree


def _needs_python(node: ast.AST) -> bool:
    name = getattr(node, "attr", "")
    return isinstance(node, _PYTHONS_OWN) or (name.startswith("__") and not name.endswith("__"))


def _collecting_lists(scopes: Scopes) -> set[ast.AST]:
    """The bindings that hold no list, or one that is only appended to and then stacked."""

    def collects(use: ast.Name) -> bool:
        parent = scopes.parents[use]
        return getattr(parent, "attr", None) == "append" or is_op(parent, *_JOINS)

    found: set[ast.AST] = set()
    for node in scopes.parents:
        match node:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                pairs = [*zip(targets, values)]
            case ast.Assign([target], value):
                pairs = [(target, value)]
            case _:
                continue
        for target, value in pairs:
            is_list = isinstance(value, ast.List)
            if all(map(collects, scopes.uses(target))) if is_list else info(value).is_tensor:
                found.add(target)
    return found


def _deferred(value: ast.expr) -> ast.Lambda:
    return ast.Lambda(ast.arguments([], [], None, [], [], None, []), value)


def _shape(owner: Any) -> Any:
    return Sizes(wrapped(owner.shape)) if isinstance(owner, Tensor) else owner.shape


def _short_circuit(stops_at: bool, *parts: Callable[[], Any]) -> Any:
    """`and`, or with `stops_at` `or`. After an open flag, the other parts are all computed."""
    going: bool | Scalar = True
    for position, part in enumerate(parts, 1):
        value = part()
        if going is True and position == len(parts):
            return value
        flag = truth(value)
        if isinstance(flag, Scalar) and getattr(value, "dtype", None) != "bool":
            flag.refuse()  # The result would be the number itself.
        if flag is stops_at:
            return value if going is True else stops_at
        going = scalars.both(going, scalars.opposite(flag) if stops_at else flag)
    return scalars.opposite(going) if stops_at else going


def _choose(
    variables: dict[str, Any], test: Any, then: Callable[[], Any], otherwise: Callable[[], Any]
) -> Any:
    flag = truth(test)
    if isinstance(flag, Scalar):
        return branch(flag, (then, otherwise), variables)
    return then() if flag else otherwise()


def _watched_call(function: Any, /, *args: Any, **keywords: Any) -> Any:
    """Calls one of Python's functions, or what stands in for it where a value is open."""
    if function is len and isinstance(args[0], Tensor | Rounds):
        return wrapped(args[0].count if isinstance(args[0], Rounds) else args[0].shape[0])
    if function in (enumerate, zip, reversed) and not keywords:
        return _walk(function, [*map(as_rounds, args)])
    if function in (min, max) and len(args) == 1 and isinstance(args[0], tuple | list):
        args = tuple(args[0]) if len(args[0]) > 1 else args
    if function in (int, float, bool, range):
        args = tuple(scalars.number_of(x) if isinstance(x, Tensor) else x for x in args)
    stand_in = next((new for old, new in scalars.FUNCTIONS.items() if old is function), None)
    if stand_in and not keywords and any(isinstance(x, Scalar) for x in args):
        return stand_in(*args)
    return function(*args, **keywords)


def _walk(function: Any, sequences: list[Any]) -> Any:
    first = sequences[0] if sequences else None
    if not isinstance(first, Rounds) or not all(
        isinstance(other, Rounds) and other.count == first.count for other in sequences
    ):
        return function(*sequences)
    items = {
        enumerate: lambda at: (at, first.item(at)),
        zip: lambda at: tuple(x.item(at) for x in sequences),
        reversed: lambda at: first.item(wrapped(first.count) - 1 - at),
    }
    return Rounds(first.count, items[function])
