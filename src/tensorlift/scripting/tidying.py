"""Small passes over a lifted script that every target needs."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterator

from tensorlift.errors import UnsupportedError
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, from_node, same, to_node, type_of, variable
from tensorlift.pivot.definitions import Axes, attributes_of, is_op
from tensorlift.pivot.evidence import is_tensor
from tensorlift.pivot.info import clone, info, inherit, placed
from tensorlift.pivot.nodes import Apply, Configured, Imported, Op
from tensorlift.pivot.scopes import Comprehension, Scopes
from tensorlift.pivot.statements import assign, blocks, evaluate, function, read_names
from tensorlift.scripting.script import Script, splice
from tensorlift.scripting.updates import all_ops

_COMPARISONS = (ops.equal, ops.not_equal, ops.less, ops.less_equal, ops.greater, ops.greater_equal)


def resolve_shuffles(script: Script) -> None:
    """Tells each `batches` whether its examples were shuffled on their way to it."""
    scopes, taken = script.scopes(), set()
    for made in all_ops(script, ops.batches):
        for source in _upstream(made.operands[0], scopes):
            if is_op(source, ops.shuffled):
                made.set("shuffle", ast.Constant(True))
                taken.add(source)
    for marker in all_ops(script, ops.shuffled):
        with script.marking(marker, scopes):
            if marker not in taken:
                raise UnsupportedError(
                    "this shuffles something else than the examples of a batching",
                    help="shuffle right before `batch`",
                )
            scopes.replace(marker, inherit(marker.operands[0], marker))
    for node in [*ast.walk(script.top)]:
        match node:
            case ast.Assign([ast.Name(name)], ast.Name(other)) if name == other:
                scopes.block_of(node).remove(node)


def _upstream(data: ast.expr | None, scopes: Scopes) -> Iterator[ast.expr]:
    while data is not None:
        yield data
        passes_on = isinstance(data, Op) and is_op(data, ops.shuffled, ops.mapped)
        data = data.operands[0] if passes_on else scopes.only_value(data)  # type: ignore[attr-defined]


def keep_layout(script: Script, channels_last: bool) -> None:
    """Outside its models a script keeps the source's order of axes, so ops on images transpose."""
    scopes = script.scopes()
    for node in [*ast.walk(script.top)]:
        if not isinstance(node, Configured) or node.definition.axes is not Axes.SPATIAL:
            continue
        given = attributes_of(node)
        with script.marking(node, scopes):
            seen = type_of(node.operands[0]) if isinstance(node, Op) else None
            rank = (given["rank"] + 2) if given["rank"] is not None else seen and seen.rank
            if not isinstance(node, Op) or not seen or not rank:
                raise UnsupportedError(
                    "a layer for images stands outside the model",
                    help="make it a part of the model",
                )
            to_last, to_first = (0, *range(2, rank), 1), (0, rank - 1, *range(1, rank - 1))
            there, back = (to_last, to_first) if channels_last else (to_first, to_last)
            moves, single = given["channels_last"] != channels_last, seen.rank < rank
            x = Code(node.operands[0])
            x = ops.expand_dims(x, axis=0) if single else x
            inner = Op(
                node.definition,
                [to_node(ops.transpose(x, perm=there) if moves else x), *node.operands[1:]],
                node.attributes,
            )
            inner.set("rank", ast.Constant(rank - 2))
            inner.set("channels_last", ast.Constant(channels_last))
            x = ops.transpose(inner, perm=back) if moves else Code(inner)
            scopes.replace(node, inherit(to_node(ops.squeeze(x, axis=0) if single else x), node))


def call_models_once(script: Script) -> None:
    """A rule may use its operand twice, which must not run a model twice."""
    scopes = script.scopes()
    for outer in [node for node in ast.walk(script.top) if isinstance(node, Op)]:
        inline = any(
            isinstance(n, ast.Lambda | ast.IfExp | Comprehension) for n in scopes.ancestors(outer)
        )
        for operand in (
            outer.operands
            if is_op(outer, ops.huber_loss, ops.binary_loss, ops.cross_entropy)
            and not _is_plain(outer)
            and not inline
            else ()
        ):
            if any(isinstance(part, Apply) for part in ast.walk(operand)):
                name = _name_value(operand, scopes, script)
                scopes.replace(operand, name)
                scopes = script.scopes()
    twins = defaultdict(list)
    for call in (node for node in ast.walk(script.top) if isinstance(node, Apply)):
        if script.entry_of(call.callee):
            twins[scopes.statement(call), info(call).origin].append(call)
    for calls in (calls for calls in twins.values() if len(calls) > 1):
        name = _name_value(calls[0], scopes, script)
        for call in calls:
            scopes.replace(call, clone(name))


def _is_plain(loss: Op) -> bool:
    """Whether every target has one call for it."""
    given = attributes_of(loss)
    return loss.definition is ops.cross_entropy and same(given["smoothing"], 0)


def _name_value(value: ast.expr, scopes: Scopes, script: Script) -> ast.expr:
    name = variable(script.new_name("outputs"))
    scopes.insert_before(value, placed(assign(name, clone(value)), scopes.statement(value)))
    return inherit(to_node(name), value)


def cancel_conversions(script: Script) -> None:
    scopes = script.scopes()
    for node in all_ops(script, ops.to_host, ops.to_number):
        while is_op(inner := node.operands[0], ops.stop_gradient):
            scopes.replace(inner, inner.operands[0])  # type: ignore[attr-defined]
        if isinstance(inner, Op) and is_op(inner, ops.from_host):
            plain, kind = inner.operands[0], attributes_of(node).get("kind")
            scopes.replace(node, to_node(variable(kind)(plain)) if kind else plain)
    for node in all_ops(script, ops.from_host, ops.get_weights):
        match (scopes := script.scopes()).parents[node], node.definition is ops.from_host:
            case ast.FormattedValue() | ast.Call(ast.Name("print")), True:
                scopes.replace(node, node.operands[0])
            case ast.Call(
                ast.Attribute(_, "deepcopy") | Imported(member="deepcopy")
            ) as copy, False:
                scopes.replace(copy, node)
    for node in all_ops(script, ops.reduce_mean):
        compares = is_op(node.operands[0], *_COMPARISONS)
        if compares or "float" not in getattr(type_of(node.operands[0]), "dtype", "float"):
            node.operands[0] = to_node(ops.cast(node.operands[0], dtype="float32"))


def name_lambdas(tree: ast.AST) -> None:
    """`name = lambda: ...` as a `def`, where the lambda is ours."""

    class Define(ast.NodeTransformer):
        def visit_Assign(self, node: ast.Assign) -> ast.stmt:
            match node:
                case ast.Assign([ast.Name(name)], ast.Lambda(arguments, body) as made) if (
                    not hasattr(made, "lineno")
                ):
                    return inherit(function(name, arguments, [ast.Return(body)]), node)
            return node

    Define().visit(tree)


def fold_constant_tests(tree: ast.AST) -> None:
    """A question about the framework that has been answered leaves a constant behind."""

    class Fold(ast.NodeTransformer):
        def visit_If(self, node: ast.If | ast.IfExp) -> object:
            self.generic_visit(node)
            if isinstance(from_node(node.test), bool) and not hasattr(node.test, "lineno"):
                return node.body if from_node(node.test) else node.orelse
            return node

        visit_IfExp = visit_If

    Fold().visit(tree)


def require_statements(script: Script) -> None:
    """`model = Net().eval()` becomes two statements. Other uses of such a result are marked."""
    effects = (ops.set_mode, ops.set_weights, ops.load_weights, ops.clipping, ops.apply_gradients)
    for node in all_ops(script, *effects):
        holder = (scopes := script.scopes()).parents[node]
        if isinstance(holder, ast.Expr) or is_op(node.operands[0], ops.optimizer, ops.clipping):
            continue
        with script.marking(node, scopes):
            if not (is_op(node, ops.set_mode) and isinstance(holder, ast.Assign)):
                raise UnsupportedError("the result of this call has no translation", help="drop it")
            holder.value, node.operands[0] = node.operands[0], loaded(holder.targets[0], node)
            splice(holder, [holder, evaluate(node)], scopes)


def loaded(target: ast.expr, value: ast.expr) -> ast.expr:
    """A read of what an assignment has stored."""
    read = clone(target)
    vars(read)["ctx"], info(read).observed = ast.Load(), info(value).observed
    return read


def drop_unused(script: Script, used: set[str]) -> None:
    """Removes the constants that only the source's framework had a use for, such as its device."""
    idle = used - read_names(script.top).union(*map(read_names, script.builders.values()))
    for block in [block for node in ast.walk(script.top) for block in blocks(node)]:
        for node in [*block]:
            match node:
                case ast.Assign([ast.Name(name)], ast.Constant()) if name in idle:
                    block.remove(node)


def stop_gradients(script: Script) -> None:
    """What a block without gradients hands to a training step must not be differentiated there."""
    scopes, steps = script.scopes(), all_ops(script, ops.backward)
    around = {
        node
        for step in steps
        for one in scopes.block_of(scopes.statement(step))
        for node in ast.walk(one)
    }
    named = {node.id for node in around if isinstance(node, ast.Name)}
    for context in all_ops(script, ops.without_gradients):
        block = scopes.statement(context)
        if block in around or getattr(scopes.function(block), "name", "") in named:
            for node in ast.walk(block):
                if (
                    isinstance(node, ast.Assign | ast.Return)
                    and node.value
                    and is_tensor(node.value)
                ):
                    node.value = inherit(to_node(ops.stop_gradient(node.value)), node.value)


def fill_empty_blocks(tree: ast.AST) -> None:
    """Drops an `if` that has lost its statements, and gives any other such block a `pass`."""
    for node in reversed([*ast.walk(tree)]):
        for block in blocks(node):
            block[:] = [x for x in block if not (isinstance(x, ast.If) and not x.body + x.orelse)]
    for node in ast.walk(tree):
        if getattr(node, "body", None) == []:
            vars(node)["body"] = [ast.Pass()]


def name_files(script: Script, suffix: str) -> None:
    """Gives the files of weights the target's suffix, where nothing else knows their names."""
    saves, loads = all_ops(script, ops.save_weights), all_ops(script, ops.load_weights)
    scopes = script.scopes()
    for load in () if saves else loads:
        with script.marking(load, scopes):
            raise UnsupportedError(
                "this file holds weights in the source's format",
                help="convert it with `tensorlift migrate --weights`, and load the result here",
            )
    paths = [node.operands[1] for node in (*saves, *loads)]
    names = {from_node(path) for path in paths if isinstance(path, ast.Constant)}
    texts = [n for n in ast.walk(script.top) if isinstance(n, ast.Constant) and n not in paths]
    if all(isinstance(path, ast.Constant) for path in paths) and names.isdisjoint(
        n.value for n in texts
    ):
        for path in paths:
            vars(path)["value"] = re.sub(r"(\.weights)?\.\w+$", "", from_node(path)) + suffix
            info(path).spelling = None
