"""Finds where decompiled code first yields a NaN or an infinity, by running it."""

from __future__ import annotations

import ast
import linecache
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import safetensors.numpy

from tensorlift import trees
from tensorlift.checking.comparing import is_inexact
from tensorlift.checking.lines import arguments_for
from tensorlift.drafts import FunctionDraft
from tensorlift.frameworks.installed import function_runner
from tensorlift.output.importing import Scratch
from tensorlift.pivot.info import Origin, info
from tensorlift.pivot.statements import walk_in_order

_WATCH = "__watch__"
_COMPUTING = (ast.BinOp, ast.Call)
_READING = (ast.Name, ast.Attribute, ast.Subscript, ast.UnaryOp, ast.Tuple, ast.List, ast.Dict)


@dataclass(frozen=True)
class NanFinding:
    """The first expression of the printed code that yields a value which is not finite."""

    kind: str
    """`"NaN"` or `"infinity"`."""
    line: int
    text: str
    """That line of the printed code."""
    expression: str
    origin: Origin | None
    """The user's line behind it."""
    inherited: bool = False
    """Whether the expression only reads an argument or a constant that was NaN already."""
    nan: NanFinding | None = None
    """After an infinity: the first NaN, if one follows."""

    def __str__(self) -> str:
        lines = [f"first {self.kind}: {self._describe()}"]
        if self.nan is not None:
            lines.append(f"first NaN: {self.nan._describe()}")
        return "\n".join(lines)

    def _describe(self) -> str:
        how = "is NaN before it is used, on" if self.inherited else "on"
        lines = [f"`{self.expression}` {how} line {self.line} of the generated code"]
        lines.append(f"    {self.text.strip()}")
        if self.origin is not None:
            source = linecache.getline(self.origin.file, self.origin.line).strip()
            lines += [f"  from {self.origin}", *[f"    {source}"] * bool(source)]
        return "\n".join(lines)


@dataclass
class _Site:
    """One expression, and the kinds of value that it held when it was last evaluated."""

    line: int
    expression: str
    origin: Origin | None
    computes: bool
    operands: list[_Site]
    held: set[str] = field(default_factory=set)


def find_nan(draft: FunctionDraft) -> NanFinding | None:
    """Runs the draft on its examples. Infinities that are given, such as a mask's, do not count."""
    tree = ast.parse(draft.code)
    sites = _instrument(tree, draft.tree)
    first: dict[str, _Site] = {}

    def watch(number: int, value: Any) -> Any:
        site = sites[number]
        site.held = set()
        _look_at(draft.target, value, lambda array: site.held.update(_kinds(array)))
        given = any("infinity" in operand.held for operand in site.operands)
        if "infinity" in site.held and site.computes and not given:
            first.setdefault("infinity", site)
        if "NaN" in site.held and not site.expression.endswith(".nan"):
            first.setdefault("NaN", site)
        return value

    scratch = Scratch()
    path = scratch.path / f"{draft.name}.py"
    if draft.constants:
        safetensors.numpy.save_file(draft.constants, path.with_suffix(".safetensors"))
    names: dict[str, Any] = {"__name__": draft.name, "__file__": str(path), _WATCH: watch}
    exec(compile(ast.fix_missing_locations(tree), str(path), "exec"), names)
    static = draft.static_argnums
    args = arguments_for(draft.target, draft.source, draft.args, static)
    with np.errstate(all="ignore"):
        if draft.target == "jax":
            from tensorlift.frameworks.jax.watching import run_stepwise

            run_stepwise(names[draft.name], args, static)
        else:
            names[draft.name](*args)

    lines, finding = draft.code.splitlines(), None
    for kind, site in reversed(first.items()):
        later = finding if kind == "infinity" else None
        text, inherited = lines[site.line - 1], not site.computes
        finding = NanFinding(kind, site.line, text, site.expression, site.origin, inherited, later)
    return finding


def _look_at(target: str, value: Any, look: Callable[[Any], None]) -> None:
    """Shows `look` each array of floats in a value of the printed code."""
    if target == "jax":
        from tensorlift.frameworks.jax.watching import look_at

        look_at(value, look)
        return
    runner = function_runner(target)
    for leaf in trees.leaves(value):
        array = runner.plain(leaf) if runner.is_tensor(leaf) or type(leaf) is float else None
        if array is not None and is_inexact(array):
            look(array)


def _kinds(array: Any) -> list[str]:
    array = np.asarray(array)
    return ["NaN"] * bool(np.isnan(array).any()) + ["infinity"] * bool(np.isinf(array).any())


def _statements(function: ast.AST) -> Iterator[Any]:
    """The statements that compute something, in the order of the text."""
    for node in walk_in_order(function):
        if isinstance(node, ast.Assign | ast.Return | ast.Expr) and node.value is not None:
            yield node


def _instrument(tree: ast.Module, printed_from: ast.Module | None) -> list[_Site]:
    """Wraps the expressions of the translated functions, not of copied helpers, in `_WATCH`."""
    sites: list[_Site] = []
    body = printed_from.body if printed_from else tree.body
    twins = {entry.name: entry for entry in body if isinstance(entry, ast.FunctionDef)}

    def wrap(node: Any, origins: dict[ast.AST, Origin | None], origin: Origin | None) -> Any:
        """The watched expression, and its site if it has one."""
        if not isinstance(node, _COMPUTING + _READING):
            return node, None
        origin = origins.get(node) or origin
        site = _Site(node.lineno, ast.unparse(node), origin, isinstance(node, _COMPUTING), [])

        def visit(inner: Any) -> Any:
            watched, found = wrap(inner, origins, origin)
            site.operands += [found] if found else []
            return watched

        if isinstance(node, ast.BinOp):
            node.left, node.right = visit(node.left), visit(node.right)
        elif isinstance(node, ast.Call):
            if isinstance(node.func, ast.Attribute):
                node.func.value = visit(node.func.value)
            node.args = [*map(visit, node.args)]
            for keyword in node.keywords:
                keyword.value = visit(keyword.value)
        elif isinstance(node, ast.Tuple | ast.List):
            node.elts = [*map(visit, node.elts)]
        elif isinstance(node, ast.Dict):
            node.values = [*map(visit, node.values)]
        elif isinstance(node, ast.UnaryOp):
            node.operand = visit(node.operand)
        elif not isinstance(node, ast.Name) and _computes(node.value):
            node.value = visit(node.value)
        sites.append(site)
        call = ast.Call(ast.Name(_WATCH, ast.Load()), [ast.Constant(len(sites) - 1), node], [])
        return call, site

    for function in tree.body:
        if not isinstance(function, ast.FunctionDef) or function.name not in twins:
            continue
        # A checkpointed function is traced even without `jit`, and its values are the same.
        function.decorator_list = [
            entry for entry in function.decorator_list if "checkpoint" not in ast.unparse(entry)
        ]
        for statement, twin in zip([*_statements(function)], _statements(twins[function.name])):
            ours, theirs = (
                [node for node in walk_in_order(entry.value) if isinstance(node, _COMPUTING)]
                for entry in (statement, twin)
            )
            pairs = zip(ours, theirs) if len(ours) == len(theirs) else zip((), ())
            origins: dict[ast.AST, Origin | None] = {a: info(b).origin for a, b in pairs}
            fallback = info(twin).origin or info(twin.value).origin
            statement.value, _ = wrap(statement.value, origins, fallback)
    return sites


def _computes(node: ast.AST) -> bool:
    return any(isinstance(inner, _COMPUTING) for inner in ast.walk(node))
