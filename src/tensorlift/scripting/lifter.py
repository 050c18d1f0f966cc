"""Lifts a script's statements. One that has no translation is marked, and the rest goes on."""

from __future__ import annotations

import ast
import linecache
import re
import sys
from collections.abc import Mapping
from typing import Any, cast

from tensorlift.errors import UnsupportedError
from tensorlift.lifting.arguments import call_rule
from tensorlift.lifting.changes import Changes
from tensorlift.lifting.lifter import Lifter
from tensorlift.lifting.sources import MISSING, SourceFile, is_users
from tensorlift.lifting.unit import attribute_names
from tensorlift.lifting.values import LibraryValues
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, fingerprint, from_node, starred, to_node, variable
from tensorlift.pivot.definitions import is_op
from tensorlift.pivot.evidence import fixed, is_tensor
from tensorlift.pivot.info import TensorType, clone, info, placed
from tensorlift.pivot.nodes import Apply, Helper, Imported, Op
from tensorlift.pivot.ops.training import NO_TENSORS
from tensorlift.pivot.statements import as_target
from tensorlift.scripting.rehearsal import HOST
from tensorlift.scripting.script import Script

_WAY_ON = "write this part by hand; docs/scripts.md lists what carries over"
_CONTAINERS = (list, dict, set, tuple, str)


class _Globals:
    """What the lifter asks of a unit. A script keeps its definitions, so only imports remain."""

    def __init__(self, script: Script, imports: Mapping[str, Imported]) -> None:
        self.script, self.imports = script, imports
        self.dialect, self.sources = script.dialect.models, self
        self.values = LibraryValues(self.dialect, [])
        self.changes = Changes(None)
        self.attribute_names = attribute_names(script.file.tree)

    def is_users_module(self, _value: Any) -> bool:
        return False

    def is_library(self, value: Any) -> bool:
        return self.script.is_library(value)

    def reference(self, name: str, file: SourceFile) -> ast.expr:
        if name not in self.imports or name in self.script.builders:
            return ast.Name(name, ast.Load())
        path = getattr(sys.modules.get(self.imports[name].module), "__file__", None)
        packages = "|".join(self.dialect.packages)
        text = "".join(linecache.getlines(path)) if path and is_users(path, None) else ""
        if re.search(rf"^\s*(import|from) ({packages})\b", text, re.M):
            raise UnsupportedError(
                f"`{name}` lies in another file, of which only models are translated",
                help="move it into the script",
            )
        return clone(self.imports[name])


def lift_script(script: Script, imports: Mapping[str, Imported]) -> None:
    unit = _Globals(script, imports)
    lifter = _ScriptLifter(script, unit)
    body = [made for node in script.top.body for made in lifter.visit(node)]
    script.top.body = [*unit.values.adapters({*script.file.namespace}), *body]
    for node in ast.walk(script.top):
        if isinstance(node, Op) and node.definition in NO_TENSORS:
            info(node).is_tensor = False


class _ScriptLifter(Lifter):
    def __init__(self, script: Script, unit: _Globals) -> None:
        super().__init__(cast(Any, unit), script.top, script.file)
        self.script, self.own = script, script.dialect

    def statement(self, node: ast.stmt) -> list[ast.stmt]:
        try:
            return [made for made in super().statement(node) if not _is_idle(made)]
        except UnsupportedError as error:
            if not isinstance(node, ast.With):
                return [self.script.marked(node, error)]
            inside = (made for inner in node.body for made in self.visit(inner))
            return [self.script.marked(node, error, header=True), *inside]

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, Helper | Imported):
            return node
        lifted = super().visit(node)
        if isinstance(lifted, Op) and lifted.definition in NO_TENSORS:
            info(lifted).is_tensor = False
        return lifted

    def base(self, node: ast.expr) -> Any:
        value = self.resolver.static(node)
        if value is MISSING or not self.unit.is_library(value):
            return self.visit(node)
        if value not in self.own.plain_bases:
            raise UnsupportedError(
                f"this class derives from `{ast.unparse(node)}`, and is no model that the first "
                "steps use",
                help=_WAY_ON,
            )
        return None

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.ClassDef:
        node = super().visit_ClassDef(node)
        for store in ast.walk(node) if None in node.bases else ():
            match store:  # A dataset is indexed row by row, which only NumPy does quickly.
                case ast.Assign([ast.Attribute()], value) if is_tensor(value):
                    store.value = _placed(ops.to_host(value), value)
        node.bases = [*filter(None, node.bases)]
        return node

    def visit_Import(self, node: ast.Import | ast.ImportFrom) -> Any:
        names = [getattr(node, "module", None) or entry.name for entry in node.names]
        if any(name.split(".")[0] in self.own.companions for name in names):
            return None
        return super().visit_Import(node)

    visit_ImportFrom = visit_Import

    def visit_Assign(self, node: ast.Assign) -> Any:
        self.require_no_library_store(node.targets[0])
        return super().visit_Assign(node)

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        if not isinstance(node.target, ast.Name | ast.Subscript) or not self.sliced_tensor(
            node.target
        ):
            self.require_no_library_store(node.target)
            node.target, node.value = self.visit(node.target), self.visit(node.value)
            return node  # A running total may well start as a plain number.
        return super().visit_AugAssign(node)

    def require_no_library_store(self, target: ast.expr) -> None:
        owner = getattr(target, "value", None) if isinstance(target, ast.Attribute) else None
        if owner is not None and any(map(self.is_frameworks, self.resolver.values(owner))):
            raise UnsupportedError(
                f"setting `{ast.unparse(target)}` has no translation", help=_WAY_ON
            )

    def is_frameworks(self, value: Any) -> bool:
        """Whether `value` is an object with a state of the framework's."""
        plain = isinstance(value, TensorType | tuple | dict | list)
        return not plain and (self.unit.is_library(value) or self.dialect.is_layer(value))

    def member_rule(self, table: Any, owner: ast.expr, name: str) -> Any:
        tensor = self.resolver.is_tensor(owner) or is_tensor(owner)
        seen = [*self.resolver.values(owner), *[TensorType((), "")] * tensor]
        return next(filter(None, (table.get(value, name) for value in seen)), None)

    def require_whole(self, holder: ast.expr, name: str | None = None) -> None:
        """A translation keeps the names of parts, but fuses and splits a chain's links."""
        entry, chains = (
            self.script.entry_of(holder),
            [x for x, is_chain in self.dialect.bases.items() if is_chain],
        )
        is_chain = any(
            isinstance(x, tuple(chains)) or type(x).__name__ == "Sequential"
            for x in info(holder).observed
        )
        if entry and (entry.is_graph or is_chain or name == "layers"):
            raise UnsupportedError(
                "this part of the model has no counterpart at the same place in the translation",
                help="hold it in an attribute of a model class",
            )

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        self.require_whole(node.value)
        return super().visit_Subscript(node)

    def visit_For(self, node: ast.For | ast.comprehension) -> Any:
        self.require_whole(node.iter)
        return self.generic_visit(node)

    visit_comprehension = visit_For

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        if self.script.entry_of(node) or node.attr == "layers":
            self.require_whole(node.value, node.attr)
        if self.resolver.static(node.value) is not MISSING:
            holder = self.resolver.static(node.value)
            if self.own.owns(holder):
                return self.unit.values.library_value(self.resolver.static(node), ast.unparse(node))
        elif rule := self.member_rule(self.own.attributes, node.value, node.attr):
            return self.finish(call_rule(rule, f".{node.attr}", [self.visit(node.value)], []), node)
        elif any(map(self.is_foreign_object, self.resolver.values(node.value))):
            raise UnsupportedError(f"`{ast.unparse(node)}` has no translation", help=_WAY_ON)
        return super().visit_Attribute(node)

    def is_foreign_object(self, value: Any) -> bool:
        return self.is_frameworks(value) and not self.dialect.is_layer(value)

    def operator(self, operator: ast.AST, *operands: ast.expr) -> ast.expr:
        return super().operator(operator, *map(_as_tensor, operands))

    def finish(self, result: ast.AST, node: ast.AST) -> Any:
        for part in ast.walk(result):
            if isinstance(part, Op) and part.definition not in (
                *NO_TENSORS,
                ops.tensor,
                ops.from_host,
            ):
                part.operands = [*map(_as_tensor, part.operands)]
        return super().finish(result, node)

    def visit_Call(self, node: ast.Call) -> Any:
        callee, func = self.resolver.static(node.func), node.func
        if entry := next((x for x in self.script.entries if x.maker is callee), None):
            node.keywords = [keyword for keyword in node.keywords if keyword.arg != "rngs"]
            self.lift_arguments(node)
            if entry.name != entry.maker.__name__ or not isinstance(func, ast.Name):
                node.func = ast.Name(entry.name, ast.Load())
            if entry.is_graph:
                fixed([*map(from_node, (*node.args, *(x.value for x in node.keywords)))])
                node.args, node.keywords = [], []
            return to_node(ops.new_model(node))
        if self.own.is_loss_class(callee):
            self.lift_arguments(node)
            loss = self.own.functions[callee]
            return self.finish(call_rule(loss, ast.unparse(func), node.args, node.keywords), node)
        if callee is not MISSING and (rule := self.own.rule_for(callee)):
            return self.by_rule(rule, ast.unparse(func), node, [])
        if isinstance(func, ast.Attribute) and callee is MISSING:
            if rule := self.member_rule(self.own.methods, func.value, func.attr):
                return self.by_rule(rule, f".{func.attr}", node, [self.visit(func.value)])
            if any(map(self.is_foreign_object, self.resolver.values(func.value))):
                raise UnsupportedError(f"`{ast.unparse(func)}` has no translation", help=_WAY_ON)
        if rule := self.member_rule(self.own.methods, func, "__call__"):
            return self.by_rule(rule, ast.unparse(func), node, [self.visit(func)])
        if self.script.entry_of(func):
            return self.model_call(node)
        is_foreign = self.is_foreign_call(node, callee)
        lifted = super().visit_Call(node)
        if lifted is node and callee in (float, int, bool) and any(map(is_tensor, node.args)):
            return to_node(ops.to_number(node.args[0], kind=callee.__name__))
        if lifted is node and is_foreign:
            node.args = [*map(self.for_host, node.args)]
            for entry in node.keywords:
                entry.value = self.for_host(entry.value)
        return lifted

    def is_foreign_call(self, node: ast.Call, callee: Any) -> bool:
        """Whether the callee is neither Python's nor the script's, and so knows no tensor."""
        if isinstance(node.func, Helper):
            return True
        if callee is not MISSING:
            home = str(getattr(callee, "__module__", "")).partition(".")[0]
            return home not in ("builtins", "__main__", "tqdm", "itertools", "functools", "copy")
        if not isinstance(node.func, ast.Attribute):
            return False
        owners = self.resolver.values(node.func.value)
        ours = (isinstance(x, _CONTAINERS) or type(x).__module__ == "__main__" for x in owners)
        return not any(ours) and not self.resolver.is_tensor(node.func.value)

    def for_host(self, argument: ast.expr) -> ast.expr:
        seen = info(argument).observed
        if any(self.is_frameworks(value) and not self.own.is_data(value) for value in seen):
            raise UnsupportedError(
                "this hands a model or an optimizer to a library that knows only the source's",
                help=_WAY_ON,
            )
        if is_tensor(argument):
            return _placed(ops.to_host(argument), argument)
        if any(isinstance(x, list) and x and isinstance(x[0], TensorType) for x in seen):
            loop = ast.comprehension(as_target("item"), argument, [], 0)
            return ast.ListComp(to_node(ops.to_host(variable("item"))), [loop])
        return argument

    def model_call(self, node: ast.Call) -> Apply:
        """In the pivot a model takes its inputs one by one."""
        entry = self.script.entry_of(node.func)
        whole = self.script.is_whole_model(node.func)
        several = entry and len(entry.inputs) > 1 and whole
        node.func = self.visit(node.func)
        self.lift_arguments(node)
        if several and len(node.args) == 1 and not isinstance(node.args[0], ast.Starred):
            node.args = getattr(node.args[0], "elts", None) or [to_node(starred(node.args[0]))]
        inputs = [_as_tensor(argument, unknown=True) for argument in node.args]
        for at, wanted in enumerate(entry.inputs[: len(inputs)] if entry and whole else ()):
            given = info(inputs[at]).type  # Keras casts to the dtype that a model has declared.
            if given and ("float" in given.dtype) != ("float" in wanted.dtype):
                inputs[at] = _placed(ops.cast(inputs[at], dtype=wanted.dtype), inputs[at])
        return Apply(node.func, inputs, node.keywords)


def _placed(made: Code, original: ast.expr) -> ast.expr:
    return placed(to_node(made), original)


def _as_tensor(node: ast.expr, unknown: bool = False) -> ast.expr:
    """Keras and JAX take an array for a tensor, and PyTorch does not."""
    arrays = (hasattr(x, "__array__") or (unknown and x is HOST) for x in info(node).observed)
    if isinstance(node, ast.Starred) or is_op(node, ops.from_host) or not any(arrays):
        return node
    made = _placed(ops.from_host(node), node)
    info(made).is_tensor = True
    seen = info(node).observed[-1]
    if hasattr(seen, "dtype"):
        info(made).type = TensorType(seen.shape, seen.dtype.name.replace("float64", "float32"))
    return made


def _is_idle(made: ast.stmt) -> bool:
    """What is left of a statement that only told the framework where or how to run."""
    match made:
        case ast.Expr(ast.Constant(None) | ast.Name() | ast.Attribute()):
            return True
        case ast.Assign([target], value):
            return fingerprint(target) == fingerprint(value)
    return False
