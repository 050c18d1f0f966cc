"""Parts of the framework that the user holds as values: `act=F.relu`, `norm=nn.BatchNorm2d`.

Each becomes a small function with the source's signature, which is then lifted like any other.
"""

from __future__ import annotations

import ast
import inspect
from collections import defaultdict
from collections.abc import Hashable
from typing import Any

from tensorlift.errors import UnsupportedError
from tensorlift.lifting.arguments import call_rule
from tensorlift.lifting.dialect import Dialect
from tensorlift.lifting.recording import Creation
from tensorlift.pivot import ops
from tensorlift.pivot.code import NeedsValue, to_node
from tensorlift.pivot.definitions import is_op
from tensorlift.pivot.evidence import pinning
from tensorlift.pivot.guards import guards
from tensorlift.pivot.info import Origin, info
from tensorlift.pivot.models import NewVariable
from tensorlift.pivot.nodes import NewLayer, Op
from tensorlift.pivot.notes import current_origin, note, translating
from tensorlift.pivot.statements import fresh_name, function, parameters
from tensorlift.pivot.text import snake_case

_KINDS = (("relu", "leakyrelu", "elu", "gelu", "silu", "sigmoid", "tanh"), ("gru", "lstm"))


def _plain(name: str) -> str:
    return name.lower().replace("_", "")


class LibraryValues:
    """Lifts such values, and keeps track of which pivot node each live layer belongs to."""

    def __init__(self, dialect: Dialect, creations: list[Creation]) -> None:
        self._dialect = dialect
        self._creations = creations
        self._direct: set[Origin | None] = set()
        self._claimed: dict[ast.AST, Origin | None] = {}
        self._own_copies: set[int] = set()
        self._buffers: dict[Hashable, list[Any]] = {}
        self._adopted: dict[int, tuple[Hashable, Any]] = {}
        self._indirect: list[tuple[list[ast.expr], list[ast.keyword], list[Any]]] = []
        self._bound: set[str] = set()
        """The keywords that a `partial` gives, so that a call need not."""
        self._classes: dict[type, tuple[Origin | None, list[ast.Name]]] = {}

    def claim(self, result: ast.AST, call: ast.AST) -> None:
        """Marks what a rule made as coming from `call`."""
        origin, kept = info(call).origin, set(ast.walk(result))
        for node in ast.walk(call):  # A layer may take over the weights of its arguments.
            if node in self._claimed and info(node).site is None:
                self._direct.discard(self._claimed[node])
            elif is_op(node, ops.copy_layer) and node not in kept:
                self._own_copies.update(map(id, info(node).observed))
        for node in ast.walk(result):
            details = info(node)
            details.origin = details.origin or origin
            if isinstance(node, NewLayer | NewVariable) and details.site is None:
                details.site = origin
                self._direct.add(origin)
                self._claimed[node] = origin
        match result:
            case ast.Assign([ast.Attribute(owner, name)]) if self._dialect.variables_at and any(
                isinstance(node, NewVariable) for node in ast.walk(result)
            ):
                found = (self._dialect.variables_at(x, name) for x in info(owner).observed)
                self._buffers[origin] = [variable for held in found for variable in held]
            case ast.Assign(
                [ast.Attribute(owner, name)],
                NewVariable() | ast.IfExp(body=NewVariable()) | ast.IfExp(orelse=NewVariable()),
            ):
                held = (getattr(holder, name, None) for holder in info(owner).observed)
                self._buffers[origin] = [tensor for tensor in held if tensor is not None]

    def open_copies(self, pairs: list[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
        """Those originals and copies for which the output has a call that copies."""
        return [pair for pair in pairs if id(pair[1]) not in self._own_copies]

    def instances(self, kind: type) -> list[Any]:
        """The live layers of a class."""
        return [made.value for made in self._creations if isinstance(made.value, kind)]

    def adopt(self, site: Hashable, views: dict[int, Any]) -> None:
        """Lets `site` stand for the built-in parts of derived layers, which are given by `id`."""
        self._adopted |= {key: (site, view) for key, view in views.items()}

    def by_site(self) -> dict[Hashable, list[Any]]:
        """The live layers and variables of each site, in the order of their creation."""
        found: dict[Any, list[Any]] = defaultdict(list, self._buffers)
        for creation in self._creations:
            if id(creation.value) in self._adopted:
                site, view = self._adopted[id(creation.value)]
                found[site].append(view)
            elif creation.origin in self._direct:
                found[creation.origin].append(creation.value)
            elif type(creation.value) in self._classes:
                found[type(creation.value)].append(creation.value)
        return found

    def notice_call(self, call: ast.Call, is_partial: bool) -> None:
        """Remembers the arguments that a layer class gets through a variable."""
        callee, args = (call.args[0], call.args[1:]) if is_partial else (call.func, call.args)
        seen = [getattr(value, "func", value) for value in info(callee).observed]
        classes = [self._constructed(v) for v in seen if self._dialect.is_layer_class(v)]
        if any(map(self._dialect.owns, classes)) or (is_partial and not seen):
            self._indirect.append(([*args], [*call.keywords], classes))
            self._bound.update(str(entry.arg) for entry in call.keywords if is_partial)

    def _constructed(self, kind: type) -> type:
        """The class that gets the arguments: `kind`, or the base whose constructor it inherits."""
        return next(c for c in kind.__mro__ if "__init__" in vars(c) or self._dialect.owns(c))

    def library_value(self, value: Any, written: str) -> ast.expr:
        """The pivot for a name of the framework's that is not being called."""
        if isinstance(value, int | float | str | None):
            return ast.Constant(value)
        if (dtype := self._dialect.dtype_name(value)) is not None:
            return ast.Constant(dtype)
        if (data := self._dialect.literal(value)) is not None:
            return to_node(data)
        rule = self._dialect.calls.get(value)
        if rule is None:
            raise UnsupportedError(
                f"`{written}` has no translation as a value",
                help="use one of the layers and ops that docs/support.md lists",
            )
        if isinstance(value, type):
            placeholder = ast.Name("", ast.Load())
            self._classes.setdefault(value, (current_origin(), []))[1].append(placeholder)
            return placeholder
        names = _required(rule)
        operands: list[ast.expr] = [ast.Name(name, ast.Load()) for name in names]
        for operand in operands:
            info(operand).is_tensor = True
        body = to_node(call_rule(rule, written, operands, []))
        info(body).is_tensor = isinstance(body, Op)
        return ast.Lambda(parameters(names), body)

    def members(self, owner: Any, names: list[Any], written: str) -> ast.Dict:
        """A table for `getattr(owner, name)`: the names seen, and the usual ones of their kind."""
        kinds = [kind for kind in _KINDS if any(_plain(name) in kind for name in names)]
        wanted = kinds[0] if kinds else _KINDS[0]
        usual = [name for name in dir(owner) if _plain(name) in wanted and name[-1] != "_"]
        chosen = [name for name in usual if self._dialect.calls.get(getattr(owner, name))]
        chosen += [name for name in names if name not in chosen]
        values = [self.library_value(getattr(owner, name), f"{written}.{name}") for name in chosen]
        note("fixed", "lookup", f"only these of `{written}` are translated: {', '.join(chosen)}")
        return ast.Dict([ast.Constant(name) for name in chosen], values)

    def adapters(self, taken: set[str]) -> list[ast.stmt]:
        """A function for each layer class that is used as a value."""
        made: list[ast.stmt] = []
        for kind, (origin, placeholders) in self._classes.items():
            name = fresh_name(f"make_{snake_case(kind.__name__)}", taken)
            taken.add(name)
            for placeholder in placeholders:
                placeholder.id = name
            with translating(origin):
                made.append(self._adapter(kind, name))
        return made

    def _adapter(self, kind: type, name: str) -> ast.FunctionDef:
        rule = self._dialect.calls.get(kind)
        assert rule is not None
        signature = inspect.signature(rule)
        examples: dict[str, list[Any]] = {entry: [] for entry in _required(rule)}
        own = [call for call in self._indirect if kind in call[2]]
        omitted: set[str] = set()
        for args, keywords, _ in own or self._indirect:
            try:
                named = {str(entry.arg): entry.value for entry in keywords}
                bound = signature.bind_partial(*args, **named)
            except TypeError:
                continue
            omitted |= signature.parameters.keys() - bound.arguments.keys() - self._bound
            for parameter, node in bound.arguments.items():
                if isinstance(node, ast.expr):
                    seen = [node.value] if isinstance(node, ast.Constant) else info(node).observed
                    examples.setdefault(parameter, []).extend(seen)
        used = [entry for entry in signature.parameters.values() if entry.name in examples]
        defaults = {
            entry.name: _shaped_like(entry.default, examples[entry.name])
            for entry in used
            if entry.default is not entry.empty
        }
        for parameter in omitted & defaults.keys():
            examples[parameter].append(defaults[parameter])
        keywords = [ast.keyword(entry.name, ast.Name(entry.name, ast.Load())) for entry in used]
        for keyword in keywords:
            seen = examples[str(keyword.arg)]
            info(keyword.value).observed = [*{repr(value): value for value in seen}.values()]
        try:
            with pinning() as pins:
                result = ast.Return(to_node(call_rule(rule, kind.__name__, [], keywords)))
        except NeedsValue:
            raise UnsupportedError(
                f"`{kind.__name__}` is passed as a value, and gets arguments that vary",
                help="construct it directly",
            ) from None
        for node in ast.walk(result):
            info(node).site = kind if isinstance(node, NewLayer) else None
        arguments = parameters(_required(rule), defaults)
        return function(name, arguments, [*guards(pins, result), result])


def _shaped_like(default: Any, seen: list[Any]) -> Any:
    """A stride of 1 as `(1, 1)` where the others are pairs, so that sizes can be worked out."""
    counts = {len(value) if isinstance(value, tuple) else 0 for value in seen}
    is_tuple = type(default) is int and len(counts) == 1 and 0 not in counts
    return (default,) * counts.pop() if is_tuple else default


def _required(rule: Any) -> list[str]:
    listed = inspect.signature(rule).parameters.values()
    return [
        entry.name
        for entry in listed
        if entry.default is entry.empty and entry.kind is entry.POSITIONAL_OR_KEYWORD
    ]
