"""Tells what the code after the first steps would work on, without running it.

It goes through each branch and loop once. Tensor operations are tried on stand-ins of the right
types, and objects of the framework that have no effects are built. Nothing else is called.
"""

from __future__ import annotations

import ast
import builtins
import contextlib
import inspect
import itertools
import types
from collections import ChainMap
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorlift.pivot.info import TensorType, clone, info
from tensorlift.pivot.nodes import Op, PivotNode
from tensorlift.pivot.ops.training import NO_TENSORS
from tensorlift.pivot.scopes import Comprehension, all_parameters
from tensorlift.pivot.signatures import defaults
from tensorlift.scripting.recording import observe
from tensorlift.scripting.script import Script

Variables = ChainMap[str, Any]


class Unknown:
    """A value that is no tensor, of which nothing more is known."""


HOST, TENSOR = Unknown(), object()
_MOST_DEPTH = 8
_BUILTINS = "len float int bool abs round min max sum list tuple dict iter next zip enumerate range"
_HARMLESS = {getattr(builtins, name) for name in f"{_BUILTINS} reversed sorted".split()}
_WRITES = ("save", "load", "file", "dump", "mmap", "memmap", "put", "copyto", "fill", "sort", "set")


@dataclass
class _Closure:
    node: ast.FunctionDef | ast.Lambda
    variables: Variables
    given: tuple[Any, ...] = ()


def rehearse(script: Script) -> None:
    """Gives each expression that has no evidence yet the values that it would have."""
    _Rehearsal(script).block(script.top.body, ChainMap())


class _Rehearsal:
    def __init__(self, script: Script) -> None:
        self.script, self.dialect, self.models = script, script.dialect, script.dialect.models
        self.settled = {
            node for node in ast.walk(script.top) if any(x is not HOST for x in info(node).observed)
        }
        self.stack: list[ast.AST] = []
        self.results: list[list[Any]] = []
        self.methods: dict[tuple[str, str], _Closure] = {}
        self.stored: dict[tuple[int, str], Any] = {}
        self.entered: set[tuple[ast.AST, ...]] = set()

    # Statements

    def block(self, statements: list[ast.stmt], variables: Variables) -> None:
        for node in statements:
            self.statement(node, variables)

    def statement(self, node: Any, variables: Variables) -> None:
        match node:
            case ast.FunctionDef(name):
                variables[name] = _Closure(node, variables)
            case ast.ClassDef(name, body=body):
                for method in (one for one in body if isinstance(one, ast.FunctionDef)):
                    self.methods[name, method.name] = _Closure(method, variables)
            case ast.Assign(_, value) | ast.AnnAssign(value=ast.expr() as value):
                result = self.value(value, variables)
                for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                    self.store(target, result, variables)
            case ast.AugAssign(target, operator, value):
                current = clone(target)
                vars(current)["ctx"] = ast.Load()
                sides = [self.value(side, variables) for side in (current, value)]
                self.note(target, sides[0])
                self.store(
                    target, self.combine(ast.BinOp(current, operator, value), sides), variables
                )
            case ast.For(target, iterable, body, orelse):
                item = self.item_of(self.value(iterable, variables))
                for _ in range(2):  # The second round sees what the first one has changed.
                    self.store(target, item, variables)
                    self.block(body, variables)
                self.block(orelse, variables)
            case ast.Return(ast.expr() as value):
                self.results[-1].append(self.value(value, variables))
            case ast.withitem(context, target):
                found = self.value(context, variables)
                if target is not None:
                    self.store(target, found, variables)
            case _:
                for child in ast.iter_child_nodes(node):
                    if isinstance(child, ast.expr):
                        self.value(child, variables)
                    else:
                        self.statement(child, variables)

    def store(self, target: ast.expr, value: Any, variables: Variables) -> None:
        match target:
            case ast.Name(name):
                if value is not None or variables.get(name) is None:  # Another arm may know more.
                    variables[name] = value
            case ast.Tuple(items) | ast.List(items):
                fits = isinstance(value, list | tuple) and len(value) == len(items)
                for at, item in enumerate(items):
                    self.store(item, value[at] if fits else self.item_of(value), variables)
            case ast.Attribute(owner, name):
                self.stored[id(self.value(owner, variables)), name] = value
            case ast.Subscript(owner, position):
                holder, key = self.value(owner, variables), self.value(position, variables)
                if type(holder) is dict and isinstance(key, str):
                    holder[key] = value

    def item_of(self, values: Any) -> Any:
        """The first item. An iterator of the script's own is left as it is."""
        values = getattr(values, "iterable", values) if _is_progress_bar(values) else values
        if isinstance(values, _Items):
            return values.item
        walkable = isinstance(values, list | tuple | dict | range | np.ndarray)
        if walkable or self.dialect.is_data(values) or self.is_tensor(values):
            with contextlib.suppress(Exception):
                return next(iter(values))
        return TENSOR if self.is_tensor(values) else HOST

    # Expressions

    def value(self, node: ast.expr, variables: Variables) -> Any:
        found = self.worked_out(node, variables)
        if node in self.settled:
            if isinstance(found, _Closure | _Items) or (
                isinstance(node, ast.Name) and type(found) in (list, dict) and found
            ):
                return found
            return self.restored(info(node).observed[-1])
        self.note(node, found)
        return found

    def note(self, node: ast.expr, value: Any) -> None:
        details = info(node)
        if node in self.settled or isinstance(node, ast.Constant | ast.Starred | ast.Slice):
            return
        if value is not HOST and all(seen is HOST for seen in details.observed):
            details.observed = []
        if value is TENSOR:
            details.is_tensor = True
        elif isinstance(value, _Closure | _Items) or value is HOST:
            details.observed = details.observed or [HOST]
        elif type(value) in (int, float) and not isinstance(node, ast.Name | ast.Attribute):
            details.observed = [type(value)(1), type(value)(2)]  # No rule may take it for given.
        else:
            observe(node, value, self.models)

    def restored(self, summary: Any) -> Any:
        """A value like the one that was seen, which the rehearsal may change."""
        if isinstance(summary, TensorType):
            return self.dialect.stand_in(summary)
        if type(summary) is dict:
            return {key: self.restored(item) for key, item in summary.items()}
        if isinstance(summary, list | tuple) and len(summary) <= 256:
            items = [*map(self.restored, summary)]
            return items if isinstance(summary, list) else getattr(summary, "_make", tuple)(items)
        return [*summary] if isinstance(summary, list) else summary

    def is_tensor(self, value: Any) -> bool:
        return value is TENSOR or self.models.tensor_type(value) is not None

    def worked_out(self, node: ast.expr, variables: Variables) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return variables[name] if name in variables else self.script.file.lookup(name)
            case ast.Lambda():
                return _Closure(node, variables)
            case ast.Attribute(owner, name):
                return self.attribute(self.value(owner, variables), name)
            case ast.Call():
                return self.call(node, variables)
            case ast.NamedExpr(target, value):
                self.store(target, found := self.value(value, variables), variables)
                return found
            case ast.IfExp(test, first, second):
                arms = [self.value(part, variables) for part in (test, first, second)][1:]
                return next((arm for arm in arms if arm is not None and arm is not HOST), HOST)
        if isinstance(node, Comprehension):
            inner = variables.new_child()
            for loop in node.generators:
                self.store(loop.target, self.item_of(self.value(loop.iter, inner)), inner)
                for condition in loop.ifs:
                    self.value(condition, inner)
            if isinstance(node, ast.DictComp):
                return self.combine(ast.Dict([node.key], [node.value]), [
                    self.value(node.key, inner), self.value(node.value, inner)
                ])  # fmt: skip
            return [self.value(node.elt, inner)]
        children = (
            getattr(c, "value", c) if isinstance(c, ast.keyword) else c
            for c in ast.iter_child_nodes(node)
        )
        parts = [self.value(child, variables) for child in children if isinstance(child, ast.expr)]
        if isinstance(node, PivotNode | ast.JoinedStr | ast.FormattedValue | ast.Starred):
            return TENSOR if isinstance(node, Op) and node.definition not in NO_TENSORS else HOST
        return self.combine(node, parts)

    def combine(self, node: ast.expr, parts: list[Any]) -> Any:
        """The value of an operator, a subscript or a display, given those of its parts."""
        names = (ast.Name(f"part_{at}", ast.Load()) for at in itertools.count())
        shape = type(node)(**dict(ast.iter_fields(node)))
        for field, child in ast.iter_fields(node):
            if isinstance(child, ast.expr):
                setattr(shape, field, next(names))
            elif isinstance(child, list):
                setattr(
                    shape, field, [next(names) if isinstance(c, ast.expr) else c for c in child]
                )
        if isinstance(shape, ast.Slice):
            given = iter(part if isinstance(part, int) else None for part in parts)
            bounds = (shape.lower, shape.upper, shape.step)
            return slice(*(None if bound is None else next(given) for bound in bounds))
        is_display = isinstance(node, ast.Tuple | ast.List | ast.Dict)
        if isinstance(node, ast.Subscript) and parts[1] is HOST and not isinstance(parts[0], dict):
            return self.item_of(parts[0])
        if is_display or all(
            map(self.is_plain, parts[:1] if isinstance(node, ast.Subscript) else parts)
        ):
            with contextlib.suppress(Exception), np.errstate(all="ignore"):
                code = compile(ast.fix_missing_locations(ast.Expression(shape)), "<part>", "eval")
                return eval(code, {f"part_{at}": part for at, part in enumerate(parts)})
        tensors = [*filter(self.is_tensor, parts[:1] if isinstance(node, ast.Subscript) else parts)]
        if len(tensors) == 1 and isinstance(node, ast.BinOp) and not isinstance(node.op, ast.Div):
            return tensors[0]
        return TENSOR if tensors else HOST

    def is_plain(self, value: Any) -> bool:
        """Whether its operators are no code of the user's."""
        if value is HOST or value is TENSOR:
            return False
        home = type(value).__module__.partition(".")[0]
        known = home in ("builtins", "numpy", "pandas") or isinstance(value, tuple)
        return known or self.dialect.owns(value) or self.dialect.is_data(value)

    def attribute(self, owner: Any, name: str) -> Any:
        if owner is TENSOR:
            return HOST if name in ("shape", "dtype", "device", "ndim") else TENSOR
        if (id(owner), name) in self.stored:
            return self.stored[id(owner), name]
        for kind in type(owner).__mro__:
            if kind.__module__ == "__main__" and (
                method := self.methods.get((kind.__name__, name))
            ):
                return _Closure(method.node, method.variables, (owner,))
        member = inspect.getattr_static(type(owner), name, None)
        if owner is HOST or (isinstance(member, property) and not self.is_plain(owner)):
            return HOST
        with contextlib.suppress(Exception):
            return getattr(owner, name)
        return HOST

    # Calls

    def call(self, node: ast.Call, variables: Variables) -> Any:
        owner = None
        if isinstance(node.func, ast.Attribute):
            owner = self.value(node.func.value, variables)
            self.note(node.func, callee := self.attribute(owner, node.func.attr))
        else:
            callee = self.value(node.func, variables)
        args = []
        for argument in node.args:
            starred = isinstance(argument, ast.Starred)
            found = self.value(argument.value if starred else argument, variables)  # type: ignore[attr-defined]
            args += [*found] if starred and isinstance(found, list | tuple) else [found]
        keywords = {entry.arg or "": self.value(entry.value, variables) for entry in node.keywords}
        if isinstance(callee, _Closure):
            return self.enter(callee, args, keywords)
        given = [*args, *keywords.values()]
        for function in (value for value in given if isinstance(value, _Closure)):
            if self.dialect.is_data(owner):  # It is mapped over the data.
                item = self.item_of(owner)
                self.enter(function, [*item] if isinstance(item, tuple) else [item], {})
        if (
            callee in (enumerate, zip, iter, next)
            if isinstance(callee, type | types.BuiltinFunctionType)
            else False
        ):
            items = [*map(self.item_of, args[: None if callee is zip else 1])]
            made = (
                (0, *items) if callee is enumerate else tuple(items) if callee is zip else items[0]
            )
            return made if callee is next else _Items(made)
        if _is_progress_bar(callee):
            return _Items(self.item_of(args[0])) if args else HOST
        if node in self.settled and not type(owner) is list:  # noqa: E714
            return HOST
        return self.tried(callee, owner, getattr(node.func, "attr", ""), args, keywords)

    def enter(self, function: _Closure, args: list[Any], keywords: dict[str, Any]) -> Any:
        node = function.node
        if node in self.stack or len(self.stack) > _MOST_DEPTH:
            return HOST
        variables = function.variables.new_child(
            {entry.arg: HOST for entry in all_parameters(node)}
        )
        for name, default in defaults(node).items():
            variables[name] = self.value(default, function.variables)
        names = [entry.arg for entry in (*node.args.posonlyargs, *node.args.args)]
        variables.update(zip(names, (*function.given, *args)), **keywords)
        self.stack.append(node)
        self.results.append([])
        if isinstance(node, ast.Lambda):
            self.results[-1].append(self.value(node.body, variables))
        else:
            self.block(node.body, variables)
        self.stack.pop()
        results = [found for found in self.results.pop() if found is not None and found is not HOST]
        return results[-1] if results else HOST

    def tried(self, callee: Any, owner: Any, name: str, args: list[Any], named: Any) -> Any:
        """The result of a call that is not the user's own code."""
        if entry := next((e for e in self.script.entries if e.maker is callee), None):
            return entry.instance
        if entry := self.script.roots.get(id(callee)):
            whole = type(callee) is type(entry.instance) and entry.output is not None
            return self.restored(entry.output) if whole else TENSOR
        kind = self.models.tensor_type(owner) or owner
        rule = self.dialect.rule_for(callee) or self.dialect.methods.get(kind, name)
        rule = rule or self.dialect.methods.get(callee, "__call__")
        on_tensors = self.models.calls.get(name if self.is_tensor(owner) else callee) is not None
        on_tensors |= self.models.is_layer(callee) and self.dialect.owns(callee)
        if hasattr(rule, "pure") or (not rule and on_tensors) or _is_harmless(callee, owner, name):
            given = [*args, *named.values()]
            if not any(isinstance(value, _Closure | _Items) for value in given):
                with contextlib.suppress(Exception), np.errstate(all="ignore"):
                    return callee(*args, **named)
            if self.dialect.is_data(owner):
                return owner
        if owner is TENSOR and name in ("item", "numpy", "tolist", "size", "numel", "dim"):
            return HOST
        return TENSOR if on_tensors and not self.models.is_layer_class(callee) else HOST


@dataclass
class _Items:
    """What a loop can go through, of which one item is known."""

    item: Any


def _is_progress_bar(value: Any) -> bool:
    return str(getattr(value, "__module__", "")).startswith("tqdm")


def _is_harmless(callee: Any, owner: Any, name: str) -> bool:
    if isinstance(callee, type | types.BuiltinFunctionType) and callee in _HARMLESS:
        return True
    if type(owner) in (list, dict):
        return name in ("append", "extend", "items", "values", "keys", "get")
    is_numpy = isinstance(owner, np.ndarray | np.generic) or owner is np
    return is_numpy and not any(word in name for word in _WRITES)
