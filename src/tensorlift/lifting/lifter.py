"""Turns one definition of the user's into the pivot, through the dialect's rules."""

from __future__ import annotations

import ast
import copy
import functools
import types
import typing
from typing import TYPE_CHECKING, Any

from tensorlift.errors import UnsupportedError
from tensorlift.lifting.arguments import call_rule, expand_keywords, expand_partial, fit_arguments
from tensorlift.lifting.changes import changed_in_place
from tensorlift.lifting.resolving import Resolver
from tensorlift.lifting.rules import replayed
from tensorlift.lifting.sources import MISSING, SourceFile
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, NeedsValue, member, to_node
from tensorlift.pivot.definitions import is_op
from tensorlift.pivot.evidence import is_tensor, pinning
from tensorlift.pivot.guards import guards
from tensorlift.pivot.info import Info, TensorType, clone, info, inherit, placed
from tensorlift.pivot.models import ModelBase, NewChain
from tensorlift.pivot.nodes import Apply, NewLayer, Op
from tensorlift.pivot.notes import translating
from tensorlift.pivot.statements import assign

if TYPE_CHECKING:
    from tensorlift.lifting.unit import Unit

_OPERATORS = {
    ast.Add: ops.add,
    ast.Sub: ops.subtract,
    ast.Mult: ops.multiply,
    ast.Div: ops.divide,
    ast.FloorDiv: ops.floor_divide,
    ast.Mod: ops.remainder,
    ast.Pow: ops.power,
    ast.MatMult: ops.matmul,
    ast.BitAnd: ops.bitwise_and,
    ast.BitOr: ops.bitwise_or,
    ast.BitXor: ops.bitwise_xor,
    ast.USub: ops.negative,
    ast.Invert: ops.invert,
    ast.Eq: ops.equal,
    ast.NotEq: ops.not_equal,
    ast.Lt: ops.less,
    ast.LtE: ops.less_equal,
    ast.Gt: ops.greater,
    ast.GtE: ops.greater_equal,
}
_HOST_METHODS = frozenset(name for kind in (str, list, dict, tuple) for name in dir(kind))
_SPLITS = (ops.split_equally, ops.split_sizes, ops.split_every, ops.axis_slices, ops.top_k)
_NO_TENSORS = (
    ops.shape_of,
    ops.model_weights,
    ops.count_elements,
    ops.layer_setting,
    ops.is_array,
    ops.copy_layer,
)
_TYPE_TESTS = (isinstance, issubclass, hasattr)
_WAY_ON = "rewrite it with the layers and ops that docs/support.md lists"


class Lifter(ast.NodeTransformer):
    """Lifts one top-level statement. The resolver is asked about a node before it is lifted."""

    def __init__(self, unit: Unit, statement: ast.stmt, file: SourceFile) -> None:
        self.unit = unit
        self.dialect = unit.dialect
        self.resolver = Resolver(statement, file, unit.dialect)
        self.sizes: set[ast.AST] = set()
        """The bindings that hold a shape or a size."""

    def visit(self, node: ast.AST) -> Any:
        with translating(info(node).origin):
            if isinstance(node, ast.stmt):
                return self.statement(node)
            if not isinstance(node, ast.expr):
                return super().visit(node)
            tensor, seen = self.resolver.is_tensor(node), self.resolver.values(node)
            lifted = super().visit(node)
            if isinstance(lifted, ast.expr):
                details = info(inherit(lifted, node))
                details.is_tensor = details.is_tensor or tensor or _makes_tensor(lifted)
                details.observed = details.observed or seen
                if details.is_tensor and self.is_size(lifted):
                    _as_plain_size(details)
            return lifted

    def is_size(self, node: ast.expr) -> bool:
        """Whether a value comes from shapes alone. TensorFlow holds even those in tensors."""
        match node:
            case ast.Name():
                binders = self.resolver.scopes.binders(node)
                return bool(binders) and self.sizes.issuperset(binders)
            case ast.Subscript(whole):
                return self.is_size(whole)
            case ast.BinOp(left, _, right):
                return self.is_size(left) or self.is_size(right)
        return is_op(node, ops.shape_of)

    def statement(self, node: ast.stmt) -> list[ast.stmt]:
        try:
            with pinning() as pins:
                lifted = super().visit(node)
            made = [] if lifted is None else [inherit(lifted, node)]
            return [*guards(pins, node), *made]
        except NeedsValue as need:
            raise UnsupportedError(
                "this value decides what the translation looks like, and it is not a constant",
                origin=info(need.node).origin,
                help="write it as a literal, or hold it in a variable outside the comprehension",
            ) from None

    # Statements

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.ClassDef:
        bases = [self.base(base) for base in node.bases]
        node.bases = []
        self.generic_visit(node)
        node.bases = bases
        return node

    def base(self, node: ast.expr) -> Any:
        value = self.resolver.static(node)
        if value is MISSING or not self.unit.is_library(value):
            return self.visit(node)
        if value not in self.dialect.bases:
            raise UnsupportedError(
                f"a class derived from `{ast.unparse(node)}` has no translation",
                help="hold the layer in an attribute of a plain model class instead",
            )
        return inherit(ModelBase(self.dialect.bases[value]), node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        node.returns = None if self.mentions_library(node.returns) else node.returns
        return self.generic_visit(node)

    def visit_arg(self, node: ast.arg) -> Any:
        node.annotation = None if self.mentions_library(node.annotation) else node.annotation
        return self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        if not isinstance(self.resolver.scopes.parents[node], ast.ClassDef):
            return node.value and self.generic_visit(
                ast.Assign([node.target], node.value, lineno=0)
            )
        if not self.mentions_library(node.annotation):
            return self.generic_visit(node)
        node.value = node.value and self.visit(node.value)
        node.annotation = to_node(member("typing", "Any"))
        return node

    def mentions_library(self, annotation: ast.expr | None) -> bool:
        names = [] if annotation is None else [*ast.walk(annotation)]
        values = (self.resolver.static(name) for name in names if isinstance(name, ast.Name))
        quoted = any(isinstance(getattr(name, "value", None), str) for name in names)
        return quoted or any(
            value is MISSING or self.unit.is_library(value) or isinstance(value, typing.TypeVar)
            for value in values
        )

    def visit_Import(self, node: ast.Import | ast.ImportFrom) -> Any:
        names = [getattr(node, "module", None) or entry.name for entry in node.names]
        return None if all(name.split(".")[0] in self.dialect.packages for name in names) else node

    visit_ImportFrom = visit_Import

    def visit_Assign(self, node: ast.Assign) -> Any:
        scopes = self.resolver.scopes
        uses = scopes.uses(node.targets[0])
        if uses and all(self.resolver.static(use) is not MISSING for use in uses):
            return None  # Only another name for a part of the framework.
        if len(node.targets) == 1 and (whole := self.sliced_tensor(node.targets[0])):
            entries, values = self.visit(node.targets[0].slice), self.visit(node.value)  # type: ignore[attr-defined]
            return assign(whole, placed(to_node(ops.with_part(whole, entries, values)), node))
        self.generic_visit(node)
        for target in node.targets:
            self.learn(target, node.value)
        return node

    def learn(self, target: ast.expr, value: ast.expr) -> None:
        """Notes what kind of value a binding gets, for the uses that never ran."""
        if isinstance(target, ast.Tuple):
            items = value.elts if isinstance(value, ast.Tuple) else [value] * len(target.elts)
            for name, item in zip(target.elts, items):
                self.learn(name, item)
                info(name).is_tensor |= is_op(value, *_SPLITS)
        elif self.is_size(value):
            self.sizes.add(target)
        else:
            info(target).is_tensor = is_tensor(value)

    def sliced_tensor(self, target: ast.expr) -> ast.Name | None:
        """The `x` of `x[...] = `, if it is a tensor of which no other name sees the change."""
        match target:
            case ast.Subscript(ast.Name() as whole) if self.resolver.is_tensor(whole):
                scopes = self.resolver.scopes
                for binder in scopes.binders(whole):
                    given = getattr(scopes.parents[binder], "value", None)
                    shared = isinstance(given, ast.Name | ast.Attribute | ast.Subscript)
                    if shared or isinstance(binder, ast.arg) or is_op(given, ops.index):
                        return None
                return whole
        return None

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        if whole := self.sliced_tensor(node.target):
            entries = self.visit(node.target.slice)  # type: ignore[union-attr]
            part = to_node(ops.index(clone(whole), clone(entries)))
            values = self.operator(node.op, part, self.visit(node.value))
            return assign(whole, placed(to_node(ops.with_part(whole, entries, values)), node))
        current = clone(node.target)
        current.ctx = ast.Load()
        tensor = self.resolver.is_tensor(node.target)
        if self.unit.changes.causes(info(node.target).origin):
            current = self.visit(current)
        node.target, node.value = self.visit(node.target), self.visit(node.value)
        if not (tensor or is_tensor(node.value)):
            return node
        if not isinstance(node.target, ast.Name):
            raise UnsupportedError("a stored tensor is changed in place", help=_WAY_ON)
        result = self.operator(node.op, current, node.value)
        return assign(node.target, placed(result, node))

    def visit_Expr(self, node: ast.Expr) -> Any:
        changed = changed_in_place(node.value)
        target = changed and self.resolver.is_tensor(changed) and clone(changed)
        lifted = self.visit(node.value)
        if isinstance(lifted, ast.stmt):
            return lifted
        if isinstance(target, ast.Name):
            return assign(target, lifted)
        if target:
            raise UnsupportedError("a stored tensor is changed in place", help=_WAY_ON)
        node.value = lifted
        return node

    # Expressions

    def visit_Constant(self, node: ast.Constant) -> ast.Constant:
        return node

    def visit_Name(self, node: ast.Name) -> Any:
        if not isinstance(node.ctx, ast.Load) or not node.id:  # An adapter has no name yet.
            return node
        value = self.resolver.static(node)
        if value is not MISSING and self.unit.is_library(value):
            return self.unit.values.library_value(value, ast.unparse(node))
        constant = self.resolver.constant(node)
        lifted = (
            self.unit.reference(node.id, self.resolver.file)
            if self.resolver.is_global(node)
            else node
        )
        info(lifted).constant = constant
        causes = self.unit.changes.causes(info(node).origin)
        return replayed(causes, lifted, self.dialect) if causes else lifted

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        value, holder = self.resolver.static(node), self.resolver.static(node.value)
        if isinstance(holder, types.ModuleType):
            if self.unit.sources.is_users_module(holder):
                file = self.unit.sources.file(str(holder.__file__), vars(holder))
                return self.unit.reference(node.attr, file)
            if self.dialect.owns(holder):
                return self.unit.values.library_value(value, ast.unparse(node))
        if self.resolver.is_tensor(node.value):
            return self.member(self.dialect.tensor_attributes, "a tensor's", node)
        if self.is_library_member(node):
            return self.member(self.dialect.layer_attributes, "a layer's", node)
        plain_tuple = all(type(seen) is tuple for seen in self.resolver.values(node.value))
        node.value = self.visit(node.value)
        if is_tensor(node.value):
            return self.member(self.dialect.tensor_attributes, "a tensor's", node, lifted=True)
        if (
            plain_tuple
            and node.attr in self.dialect.tuple_fields
            and (info(node.value).observed or isinstance(node.value, ast.Tuple))
        ):
            return _item(node.value, self.dialect.tuple_fields.index(node.attr))
        return node

    def is_library_member(self, node: ast.Attribute) -> bool:
        """Whether `node` is something that the framework, and not the user, gave to a layer."""
        layers = [seen for seen in self.resolver.values(node.value) if self.dialect.is_layer(seen)]
        if not layers and getattr(node.value, "id", None) == "self":  # In a class that never ran.
            inherited = self.dialect.layer_methods.get(node.attr) or node.attr == "training"
            return bool(inherited) and node.attr not in self.unit.attribute_names
        if not layers or any(map(self.dialect.is_layer, self.resolver.values(node))):
            return False
        if all(self.unit.is_library(type(layer)) for layer in layers):
            return True
        return node.attr not in self.unit.attribute_names

    def member(self, table: Any, owner: str, node: ast.Attribute, lifted: bool = False) -> Any:
        rule = table.get(node.attr)
        if rule is None or not isinstance(node.ctx, ast.Load):
            raise UnsupportedError(
                f"this use of {owner} `.{node.attr}` has no translation", help=_WAY_ON
            )
        receiver = node.value if lifted else self.visit(node.value)
        return self.finish(call_rule(rule, f".{node.attr}", [receiver], []), node)

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        self.generic_visit(node)
        if not is_tensor(node.value):
            made = isinstance(node.value, ast.Tuple) and isinstance(node.slice, ast.Constant)
            return _item(node.value, node.slice.value) if made else node  # type: ignore[attr-defined]
        if not isinstance(node.ctx, ast.Load):
            raise UnsupportedError(
                "assignment to a part of a tensor has no translation",
                help="build the tensor with `where`, `stack` or `concatenate`",
            )
        return to_node(ops.index(node.value, node.slice))

    def operator(self, operator: ast.AST, *operands: ast.expr) -> ast.expr:
        if type(operator) not in _OPERATORS:
            raise UnsupportedError("this operator has no translation for tensors", help=_WAY_ON)
        return to_node(_OPERATORS[type(operator)](*operands))

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        self.generic_visit(node)
        tensor = is_tensor(node.left) or is_tensor(node.right)
        return self.operator(node.op, node.left, node.right) if tensor else node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        self.generic_visit(node)
        tensor = is_tensor(node.operand) and not isinstance(node.op, ast.Not)
        return self.operator(node.op, node.operand) if tensor else node

    def visit_Compare(self, node: ast.Compare) -> Any:
        self.generic_visit(node)
        sides = [node.left, *node.comparators]
        if len(sides) == 2 and type(node.ops[0]) in _OPERATORS and any(map(is_tensor, sides)):
            return self.operator(node.ops[0], *sides)
        return node

    def visit_Call(self, node: ast.Call) -> Any:
        expand_partial(node, self.resolver)
        callee = self.resolver.static(node.func)
        if callee is not MISSING and self.unit.is_library(callee):
            name = ast.unparse(node.func)
            return self.by_rule(self.dialect.calls.get(callee), name, node, [])
        owner = self.resolver.static(node.args[0]) if callee is getattr else None
        if isinstance(owner, types.ModuleType) and self.dialect.owns(owner):
            seen, written = self.resolver.values(node.args[1]), ast.unparse(node.args[0])
            return ast.Subscript(
                self.unit.values.members(owner, seen, written), self.visit(node.args[1]), ast.Load()
            )
        if callee is copy.deepcopy and self.resolver.is_layer(node.args[0]):
            return to_node(ops.copy_layer(self.visit(node.args[0])))
        if (
            callee is isinstance
            and self.resolver.static(node.args[1]) in self.dialect.tensor_classes
        ):
            return to_node(ops.is_array(self.visit(node.args[0])))
        if any(callee is test for test in _TYPE_TESTS) and self.mentions_framework(node):
            raise UnsupportedError(
                "a test for one of the framework's types or features has no translation",
                help="decide by an argument instead",
            )
        if isinstance(node.func, ast.Attribute) and callee is MISSING:
            if (lifted := self.method_call(node, node.func)) is not None:
                return lifted
        else:
            layer = self.resolver.is_layer(node.func)
            node.func = self.visit(node.func)
            if layer or self.makes_layer(node.func):
                return self.application(node)
        self.unit.values.notice_call(node, callee is functools.partial)
        self.lift_arguments(node)
        if callee is len and is_tensor(node.args[0]):
            return to_node(ops.shape_of(node.args[0])[0])
        return node

    def mentions_framework(self, call: ast.Call) -> bool:
        values = (self.resolver.static(part) for arg in call.args for part in ast.walk(arg))
        return any(value is not MISSING and self.unit.is_library(value) for value in values)

    def makes_layer(self, node: ast.expr) -> bool:
        callee = info(node.func).observed if isinstance(node, ast.Call) else []
        return isinstance(node, NewLayer | NewChain) or any(
            map(self.dialect.is_layer_class, callee)
        )

    def method_call(self, node: ast.Call, method: ast.Attribute) -> Any:
        """The lifted call if it is the framework's. Otherwise `None`, with the callee lifted."""
        if self.resolver.is_layer(method):
            node.func = self.visit(method)
            return self.application(node)
        if self.is_library_member(method):
            rule = self.dialect.layer_methods.get(method.attr)
            return self.by_rule(rule, f".{method.attr}", node, [self.visit(method.value)])
        seen, values = self.resolver.values(method.value), self.resolver.values(method)
        method.value = self.visit(method.value)
        rule = self.dialect.calls.get(method.attr)
        # An optional input that the example left out has only ever been `None`.
        seen = [value for value in seen if value is not None]
        likely = not seen and rule is not None and method.attr not in _HOST_METHODS
        own = isinstance(method.value, ast.Name) and method.value.id == "self"
        if is_tensor(method.value) or (likely and not own and not _is_super(method.value)):
            return self.by_rule(rule, f".{method.attr}", node, [method.value])
        info(method).observed = values
        return None

    def lift_arguments(self, node: ast.Call) -> None:
        node.args = [self.visit(arg) for arg in node.args]
        node.keywords = [self.visit(keyword) for keyword in node.keywords]

    def application(self, node: ast.Call) -> ast.AST:
        self.lift_arguments(node)
        seen = info(node.func).observed
        rules = {self.dialect.layer_calls.get(type(layer)) for layer in seen}
        if len(rules) == 1 and (rule := rules.pop()) is not None:
            return call_rule(rule, type(seen[0]).__name__, [node.func, *node.args], node.keywords)
        native = isinstance(node.func, NewLayer | NewChain) or any(
            self.dialect.is_layer(layer)
            and self.unit.is_library(type(layer))
            and not isinstance(layer, self.dialect.takes_more_inputs)
            for layer in seen
        )
        if native and not node.args and [k.arg for k in node.keywords] in (["input"], ["inputs"]):
            node.args, node.keywords = [node.keywords[0].value], []
        if native and (node.keywords or len(node.args) != 1):
            raise UnsupportedError(
                "a built-in layer is called with more than its input, which has no translation",
                help="call it with one tensor, and leave its state, mask and mode to the defaults",
            )
        return Apply(node.func, node.args, node.keywords)

    def by_rule(self, rule: Any, name: str, node: ast.Call, receiver: list[ast.expr]) -> Any:
        if rule is None:
            raise UnsupportedError(f"`{name}` has no translation", help=_WAY_ON)
        original = None if receiver else self.resolver.static(node.func)
        expand_keywords(node, self.resolver, original)
        self.lift_arguments(node)
        fit_arguments(node, rule, original, self.dialect, len(receiver))
        return self.finish(call_rule(rule, name, [*receiver, *node.args], node.keywords), node)

    def finish(self, result: ast.AST, node: ast.AST) -> Any:
        self.unit.values.claim(result, node)
        info(result).label = info(result).label or info(node).label
        for part in ast.walk(result):
            if (
                isinstance(part, Op)
                and info(part).origin == info(node).origin
                and part is not result
            ):
                info(part).is_tensor |= _makes_tensor(part)
        return result


def _as_plain_size(details: Info) -> None:
    """Two examples tell rules that it is an integer, and keep them from fixing its value."""
    length = details.type.shape[0] if details.type and details.type.rank else None
    details.observed = [(size,) * length if isinstance(length, int) else size for size in (1, 2)]
    details.is_tensor, details.type = False, None


def _is_super(node: ast.expr) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "id", None) == "super"


def _makes_tensor(node: ast.expr) -> bool:
    if seen := info(node).observed:
        return any(isinstance(value, TensorType) for value in seen)
    return isinstance(node, Apply | Op) and not is_op(node, *_NO_TENSORS, *_SPLITS)


def _item(sequence: ast.expr, position: Any) -> ast.expr:
    if isinstance(sequence, ast.Tuple) and isinstance(position, int):
        return sequence.elts[position]
    return to_node(Code(sequence)[position])
