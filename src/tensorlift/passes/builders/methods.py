"""Gives the body of a compact call back to its method, and leaves the layers in the constructor."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorlift.errors import UnsupportedError
from tensorlift.passes.builders.compact import FIELD, constructs, is_construction
from tensorlift.passes.builders.slicing import drop_unneeded, drop_unused_column
from tensorlift.passes.builders.splitting import Halves, Splitter
from tensorlift.passes.builders.stages import is_builder
from tensorlift.passes.builders.storing import SELF
from tensorlift.passes.builders.timing import at_stage
from tensorlift.passes.references import References
from tensorlift.pivot import ops
from tensorlift.pivot.code import to_node, variable
from tensorlift.pivot.definitions import is_op
from tensorlift.pivot.info import info, inherit, placed
from tensorlift.pivot.models import FORWARD, NewModel, NewVariable, Program, Staged, Training
from tensorlift.pivot.nodes import Apply, NewLayer
from tensorlift.pivot.scopes import Comprehension, all_parameters
from tensorlift.pivot.signatures import body_start, own_method
from tensorlift.pivot.statements import assign, blocks, bound_names, fresh_name, read_names


def split_compact_classes(program: Program) -> None:
    for definition in [node for node in ast.walk(program.tree) if isinstance(node, ast.ClassDef)]:
        constructor, forward = (own_method(definition, name) for name in ("__init__", FORWARD))
        if constructor is not None and forward is not None and is_builder(constructor):
            _store_lasting_layers(constructor, definition, References(program))
            _MethodSplitter(constructor, definition, References(program)).give_back(forward)
    _shorten_fields(program)


def _declares_input(node: ast.stmt) -> bool:
    return is_op(getattr(node, "value", None), ops.model_input)


def _shorten_fields(program: Program) -> None:
    """A constructor reads its own arguments, and keeps only those that a method needs."""
    tree = program.tree
    constructors = {
        node: fields
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef)
        and (fields := [part for part in node.body if info(part).label == FIELD])
    }
    for constructor, fields in constructors.items():
        names = {name for field in fields for name in read_names(field)} - {"self"}
        _Arguments(names - bound_names(ast.Module(constructor.body, []))).visit(constructor)
    references = References(program)
    reads = [node for node in references.nodes if isinstance(node, ast.Attribute)]
    reads = [node for node in reads if isinstance(node.ctx, ast.Load)]
    for constructor, fields in constructors.items() if "getattr" not in read_names(tree) else ():
        owner = references.parents[constructor]
        read = {node.attr for node in reads if _may_read(node, owner, references)}
        unread = [field for field in fields if read.isdisjoint(read_names(field))]
        constructor.body = [node for node in constructor.body if node not in unread]


def _may_read(read: ast.Attribute, owner: ast.AST, references: References) -> bool:
    reader = references.enclosing(read, ast.ClassDef)
    own = reader is not None and getattr(read.value, "id", None) == "self"
    return not (own and reader) or owner in references.lineage(reader)


class _Arguments(ast.NodeTransformer):
    def __init__(self, names: set[str]) -> None:
        self.names = names

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        own = getattr(node.value, "id", None) == "self" and isinstance(node.ctx, ast.Load)
        if own and node.attr in self.names:
            return inherit(ast.Name(node.attr, ast.Load()), node)
        return self.generic_visit(node)


def _attributes(definition: ast.ClassDef) -> set[str]:
    names = {
        node.attr
        for node in ast.walk(definition)
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "self"
    }
    return names | {node.name for node in definition.body if isinstance(node, ast.FunctionDef)}


def _store_lasting_layers(
    constructor: ast.FunctionDef, definition: ast.ClassDef, references: References
) -> None:
    """A variable that is given a new layer, once for all its uses, becomes an attribute."""
    splitter = _MethodSplitter(constructor, definition, references)
    nodes = [node for node in ast.walk(constructor) if isinstance(node, ast.Name)]
    for name in sorted({node.id for node in nodes if node in splitter.holders}):
        binders = [n for n in nodes if n.id == name and isinstance(n.ctx, ast.Store)]
        uses = [n for n in nodes if n.id == name and isinstance(n.ctx, ast.Load)]
        plain = all(
            binder in splitter.holders
            and isinstance(references.statement(binder), ast.Assign)
            and all(isinstance(control, ast.If) for control, _ in references.controls(binder))
            for binder in binders
        )
        late = [use for use in uses if splitter.is_read_in_the_call(use)]
        if plain and late and all({*references.binders(use)} == {*binders} for use in late):
            attribute = fresh_name(name, _attributes(definition))
            for node in (*binders, *uses):
                stored = ast.Attribute(to_node(variable("self")), attribute, node.ctx)
                references.replace(node, inherit(stored, node))


class _MethodSplitter(Splitter):
    def __init__(
        self, constructor: ast.FunctionDef, definition: ast.ClassDef, references: References
    ) -> None:
        super().__init__(constructor, references)
        self.store.reserve(_attributes(definition))
        self.holders: set[ast.AST] = set()
        """The bindings whose values only the constructor can make, as they hold its layers."""
        count = -1
        while count != len(self.holders):
            count = len(self.holders)
            for node in ast.walk(constructor):
                simple = isinstance(node, ast.stmt) and not any(blocks(node))
                if simple and not self.timing.is_late(node) and self.holds_layers(node):
                    self.holders.update(self.changed_by(node))

    def changed_by(self, statement: ast.AST) -> Iterator[ast.AST]:
        for node in ast.walk(statement):
            match node:
                case ast.Name(ctx=ast.Store()):
                    if not self.references.enclosing(node, ast.comprehension):
                        yield node
                case ast.Expr(ast.Call(ast.Attribute(ast.Name() as filled))) | ast.Subscript(
                    ast.Name() as filled, ctx=ast.Store()
                ):
                    yield from self.references.binders(filled)

    def is_holder(self, node: ast.AST) -> bool:
        is_read = isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)
        return is_read and not self.holders.isdisjoint(self.references.binders(node))  # type: ignore[arg-type]

    def holds_layers(self, node: ast.AST) -> bool:
        return constructs(node, self.references) or any(map(self.is_holder, ast.walk(node)))

    def is_read_in_the_call(self, use: ast.Name) -> bool:
        inside = any(is_construction(n, self.references) for n in self.references.ancestors(use))
        return not inside and self.timing.is_late(self.references.statement(use))

    def give_back(self, forward: ast.FunctionDef) -> None:
        body = self.builder.body
        start = next(at for at, node in enumerate(body) if _declares_input(node))
        early, late = self.split(body[start:], depth=0)
        drop_unneeded(late, self.timing.optional)
        for loop in self.zipped:
            drop_unused_column(loop, ast.Module(late, []))
        drop_unneeded(late, self.timing.optional)
        self.require_no_input(early, forward)
        body[start:] = [*early, *self.store.variables]
        forward.body[body_start(forward) :] = [*self.passed_on(late, forward), *late]

    def passed_on(self, late: list[ast.stmt], forward: ast.FunctionDef) -> list[ast.stmt]:
        """Where working out a size has made the call read an argument of the constructor."""
        call = ast.Module(late, [])
        free = read_names(call) - bound_names(call) - bound_names(forward.args)
        names = [p.arg for p in all_parameters(self.builder) if p.arg in free]
        return [assign(name, getattr(SELF, name)) for name in names]

    def require_no_input(self, early: list[ast.stmt], forward: ast.FunctionDef) -> None:
        for statement in early:
            for node in ast.walk(statement):
                stray = isinstance(node, ast.Name) and node.id in self.timing.late_names
                if isinstance(node, Training) or (stray and node.id not in bound_names(statement)):  # type: ignore[attr-defined]
                    raise UnsupportedError(
                        "a layer is made from something that is known only in the call",
                        origin=info(node).origin or info(statement).origin or info(forward).origin,
                        help="make that a field of the module",
                    )

    def statement(self, node: ast.stmt, depth: int) -> Halves:
        if isinstance(node, ast.Assign) and _declares_input(node):
            own, given = ast.unparse(node.targets[0]), str(info(node.value).label)
            return [], [] if own == given else [assign(own, variable(given))]
        if self.in_late_block(node) and not self.holds_layers(node):
            return [], [at_stage(node, "late")]
        if isinstance(node, ast.FunctionDef) or not self.timing.is_late(node):
            return self.plain_statement(node)
        if not any(blocks(node)):
            early = self.hoist(node, node, depth)
            if isinstance(node, ast.Return) and isinstance(node.value, NewModel):
                node.value = node.value.outputs
                last = node is self.builder.body[-1]
                early += [] if last or self.in_late_block(node) else [ast.Return(None)]
            return early, [at_stage(node, "late")]
        header = node.iter if isinstance(node, ast.For) else getattr(node, "test", None)
        if isinstance(node, ast.If) and self.timing.is_late(node.test):
            return self.late_branch(node, depth)
        if header is None or self.timing.is_late(header):
            if self.holds_layers(node):
                raise UnsupportedError(
                    "how many layers are made here depends on the input",
                    origin=info(node).origin,
                    help="make them before the loop, or loop over a field of the module",
                )
            return [], [at_stage(node, "late")]
        if isinstance(node, ast.If):
            return self.decided(node, depth)
        return self.loop(node, depth)  # type: ignore[arg-type]

    def plain_statement(self, node: ast.stmt) -> Halves:
        """Plain Python runs in the constructor, and again in the call if that needs its result."""
        targets = (n for n in ast.walk(node) if isinstance(getattr(n, "ctx", None), ast.Store))
        stores = any(isinstance(target, ast.Attribute) for target in targets)
        if stores or self.holds_layers(node):
            return [at_stage(node, "early")], []
        self.timing.optional.add(copy := at_stage(node, "late"))
        return [] if self.timing.is_late(node) else [at_stage(node, "early")], [copy]

    def decided(self, node: ast.If, depth: int) -> Halves:
        """The call keeps to what the constructor has concluded from the sizes of tensors."""
        known = {*self.store.attributes}
        early, late = self.branch(node, depth)
        made = [name for name in self.store.attributes if name not in known]
        if made and not depth and any(isinstance(part, Staged) for part in ast.walk(node.test)):
            flag = self.store.new_attribute(f"has_{made[0]}")
            first, second = early[0], late[0]
            assert isinstance(first, ast.If) and isinstance(second, ast.If)
            early.insert(0, placed(assign(getattr(SELF, flag), first.test), node))
            first.test, second.test = (to_node(getattr(SELF, flag)) for _ in range(2))
        return early, late

    def in_late_block(self, node: ast.stmt) -> bool:
        tests = (getattr(outer, "test", None) for outer in self.references.ancestors(node))
        return any(map(self.timing.is_late, filter(None, tests)))

    def late_branch(self, node: ast.If, depth: int) -> Halves:
        """The constructor cannot tell which arm will run, so it makes the layers of both."""
        for arm in (node.body, node.orelse):
            made = [n for part in arm for n in ast.walk(part) if self.has_weights(n)]
            if made and not info(arm[0]).observed:
                raise UnsupportedError(
                    "this arm makes weights, and the example never takes it",
                    origin=info(made[0]).origin,
                    help="give an example that reaches it",
                )
        early, mark = self.hoist(node.test, node, depth), len(self.store.lists)
        (first, node.body), (second, node.orelse) = (
            self.split(arm, depth) for arm in (node.body, node.orelse)
        )
        for entry in self.store.lists[mark:]:
            if not entry.in_every_round:
                raise UnsupportedError(
                    "layers are made in a loop, under a condition that is known only in the call",
                    origin=info(node).origin,
                    help="make them before the condition",
                )
        node.test, node.body = at_stage(node.test, "late"), node.body or [ast.Pass()]
        return [*early, *first, *second], [node]

    def has_weights(self, node: ast.AST) -> bool:
        weightless = isinstance(node, NewLayer) and not node.definition.weights
        return is_construction(node, self.references) and not weightless

    def hoist(self, part: ast.AST, statement: ast.stmt, depth: int) -> list[ast.stmt]:
        """Rewrites `part` to use stored layers and variables. Returns the code that stores them."""
        early = []
        for value in [*self.stored_values(part)]:
            # The store takes callees, so each value is one for a moment.
            holder = Apply(value, [], [])
            self.references.replace(value, placed(holder, value))
            early.append(placed(self.store.store(holder, in_loop=depth > 0), statement))
            self.references.replace(holder, inherit(holder.callee, value))
        return early

    def stored_values(self, node: ast.AST) -> Iterator[ast.expr]:
        """The largest expressions that need no input and that hold layers, inner calls first."""
        if isinstance(node, ast.expr) and not self.timing.is_late(node):
            own = isinstance(node, ast.Tuple | ast.Starred | ast.Slice | ast.Attribute | ast.Lambda)
            if not own and self.holds_layers(node) and not self.is_loop_item(node):
                yield node
                return
        if isinstance(node, NewLayer | NewVariable):
            yield node  # It reads the input, which is refused once it is in the constructor.
            return
        children = [*ast.iter_child_nodes(node)]
        for child in children[1:] + children[:1] if isinstance(node, Apply) else children:
            yield from self.stored_values(child)

    def is_loop_item(self, node: ast.expr) -> bool:
        return isinstance(self.references.parents[node], ast.comprehension) and not isinstance(
            node, ast.Name | Comprehension
        )
