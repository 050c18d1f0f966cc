"""The one table of rules from the pivot's ops to ONNX, and the one evaluator of pivot trees.

A tree is compiled to Python in which each op is a call of `apply`. Its host code thus just runs.
"""

from __future__ import annotations

import ast
import builtins
import functools
import importlib
import re
from collections.abc import Callable, Sequence
from typing import Any

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.onnx.building.graphs import current_builder
from tensorlift.frameworks.onnx.building.operands import as_tensor, promoted
from tensorlift.frameworks.onnx.building.tensors import Operand, Tensor
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, to_node
from tensorlift.pivot.definitions import DEFINITIONS, Axes, Definition
from tensorlift.pivot.info import Info, TensorType, clone, info
from tensorlift.pivot.nodes import Imported, Op
from tensorlift.pivot.notes import translating
from tensorlift.printing.lowering import Rules

writes = Rules("onnx")
"""A rule has its definition's signature, takes and returns values, and adds nodes as it runs.

Without a rule, or where it returns `NotImplemented`, the definition's decomposition is evaluated.
"""

interceptors: list[Callable[[Definition, Sequence[Any], dict[str, Any]], Any]] = []
"""Each takes over the ops on its own kind of `Operand`, and gives `NotImplemented` for others."""

_HELD = "__held__"
_LITERALS = (type(None), type(...), bool, int, float, complex, str, bytes)


def apply(definition: Definition, /, *operands: Any, **attributes: Any) -> Any:
    """The result of an op. Those of an elementwise one first become tensors of one dtype."""
    bound = definition.signature.bind(*operands, **attributes)
    bound.apply_defaults()
    arguments, attributes = [*bound.args], bound.kwargs
    for intercept in interceptors:
        if (result := intercept(definition, arguments, attributes)) is not NotImplemented:
            return result
    if definition is ops.where:
        arguments = [as_tensor(arguments[0], "bool"), *promoted(*arguments[1:])]
    elif definition.axes is Axes.ELEMENTWISE and definition is not ops.cast:
        arguments = promoted(*arguments)
    rule = writes.table.get(definition)
    result = NotImplemented if rule is None else rule(*arguments, **attributes)
    return decompose(definition, arguments, attributes) if result is NotImplemented else result


def decompose(
    definition: Definition, operands: Any, attributes: Any, case: str = "in this form"
) -> Any:
    """The result of the simpler ops that a definition stands for."""
    simpler = definition.body(*(Code(_as_node(operand)) for operand in operands), **attributes)
    if simpler is None:
        raise UnsupportedError(
            f"`{definition.name}` has no translation to ONNX {case}",
            help="express it with simpler operations, or choose another target",
        )
    return Evaluator().evaluate(to_node(simpler))


class _Ops:
    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in DEFINITIONS:
            raise AttributeError(name)
        return functools.partial(apply, DEFINITIONS[name])


build = _Ops()
"""`build.softmax(x, axis=1)` is `apply(ops.softmax, x, axis=1)`."""


class Evaluator(ast.NodeTransformer):
    """Runs pivot trees inside a `Builder`. A subclass visits further kinds of node."""

    def __init__(self) -> None:
        self._held: list[Any] = []

    def run(self, tree: ast.Module, namespace: dict[str, Any] | None = None) -> dict[str, Any]:
        """Runs a copy of `tree` as a module, and returns its globals."""
        namespace = {} if namespace is None else namespace
        exec(self._compiled(ast.Module(clone(tree).body, []), "exec"), self._globals(namespace))
        return namespace

    def evaluate(self, expression: ast.expr) -> Any:
        """The value of an expression that reads no variable."""
        return eval(self._compiled(ast.Expression(clone(expression)), "eval"), self._globals({}))

    def hold(self, value: Any) -> ast.expr:
        """An expression for any live object."""
        self._held.append(value)
        return ast.Subscript(
            ast.Name(_HELD, ast.Load()), ast.Constant(len(self._held) - 1), ast.Load()
        )

    def apply(
        self, definition: Definition, details: Info, /, *operands: Any, **attributes: Any
    ) -> Any:
        """What an `Op` of the tree calls."""
        with translating(details.origin):
            result = apply(definition, *operands, **attributes)
        # The frameworks differ in the dtype of a position, so the definitions leave it open.
        if definition in (ops.argmax, ops.argmin) and details.type is not None:
            return apply(ops.cast, result, dtype=details.type.dtype)
        return result

    def tensors_in(self, name: str, value: Any) -> list[tuple[str, Tensor]]:
        """The tensors that the variable `name` holds, each with a name for it."""
        return [(name, value)] if isinstance(value, Tensor) else []

    def visit_Op(self, node: Op) -> ast.expr:
        self.generic_visit(node)
        call = functools.partial(self.apply, node.definition, info(node))
        return ast.Call(self.hold(call), node.operands, node.attributes)

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        return node if type(node.value) in _LITERALS else self.hold(node.value)

    def visit_Imported(self, node: Imported) -> ast.expr:
        # Imported only if the line runs, as the module may not be installed.
        return ast.Call(self.hold(functools.partial(_imported, node.module, node.member)), [], [])

    def visit_Slice(self, node: ast.Slice) -> ast.expr:
        parts = (node.lower, node.upper, node.step)
        return ast.Call(self.hold(slice), [self.visit(p or ast.Constant(None)) for p in parts], [])

    def visit_Assign(self, node: ast.Assign) -> Any:
        self.generic_visit(node)
        names = [name for target in node.targets for name in _stored_names(target)]
        return [node, self._naming(names)] if names else node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        self.generic_visit(node)
        for parameter in node.args.args:
            if (kind := info(parameter).type) is not None:
                parameter.annotation = self.hold(kind)  # A loop's counter gets its dtype from here.
        if names := [parameter.arg for parameter in node.args.args]:
            node.body.insert(int(ast.get_docstring(node) is not None), self._naming(names))
        return node

    def _naming(self, names: list[str]) -> ast.stmt:
        def assign(*values: Any) -> None:
            # Values get numbers of their own, to which a variable's would only add.
            stems = (re.sub(r"(?<=.)_\d+$", "", name) for name in names)
            pairs = (self.tensors_in(stem, value) for stem, value in zip(stems, values))
            current_builder().assign([pair for found in pairs for pair in found])

        return ast.Expr(ast.Call(self.hold(assign), [ast.Name(n, ast.Load()) for n in names], []))

    def _compiled(self, tree: ast.Module | ast.Expression, mode: str) -> Any:
        plain = self.visit(tree)
        for node in ast.walk(plain):
            if "lineno" in node._attributes:
                vars(node).update(lineno=1, end_lineno=1, col_offset=0, end_col_offset=0)
        return compile(plain, "<pivot>", mode, dont_inherit=True)

    def _globals(self, namespace: dict[str, Any]) -> dict[str, Any]:
        namespace.setdefault("__name__", builtins.__name__)  # Dataclasses look their module up.
        namespace[_HELD] = self._held
        return namespace


def _imported(module: str, member: str | None) -> Any:
    loaded = importlib.import_module(module)
    if member is None:
        return loaded
    return (
        getattr(loaded, member)
        if hasattr(loaded, member)
        else _imported(f"{module}.{member}", None)
    )


def _stored_names(target: ast.expr) -> list[str]:
    if isinstance(target, ast.Tuple | ast.List):
        return [name for item in target.elts for name in _stored_names(item)]
    return [target.id] if isinstance(target, ast.Name) and target.id != "_" else []


def _as_node(value: Any) -> ast.expr:
    if type(value) in (tuple, list):
        return to_node(type(value)(map(_as_node, value)))
    node = to_node(value)
    if isinstance(value, Operand):
        info(node).type = TensorType(value.shape, value.dtype)
    return node
