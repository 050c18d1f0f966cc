"""What the dialects of NNX and Linen share: conventions, functions, and the members of layers."""

from __future__ import annotations

import ast
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from flax import linen, nnx, struct

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.flax.reading import attention, layers, recurrent, steps
from tensorlift.frameworks.flax.reading.initializers import described
from tensorlift.frameworks.jax.lifting import Static, jax_dialect, prepare_arrays
from tensorlift.lifting.dialect import Dialect
from tensorlift.lifting.rules import drop_statements, plain_base_calls, read_settings, require
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, member, to_node
from tensorlift.pivot.evidence import was
from tensorlift.pivot.info import info, inherit, placed
from tensorlift.pivot.models import FORWARD, Program
from tensorlift.pivot.notes import note, translating
from tensorlift.pivot.signatures import is_base_call, own_method

_TRANSPARENT = (
    linen.compact, linen.nowrap, linen.jit, linen.remat, linen.named_call, nnx.jit, nnx.remat,
    linen.with_partitioning, linen.with_logical_partitioning, linen.with_logical_constraint,
    nnx.with_partitioning, nnx.with_metadata, nnx.data, nnx.static,
)  # fmt: skip
_LIFTED = (
    linen.scan, linen.vmap, linen.remat_scan, linen.map_variables, linen.while_loop, nnx.scan,
    nnx.split_rngs,
)  # fmt: skip
_SETTINGS = {
    "features": "out_features out_channels width units", "num_embeddings": "count",
    "in_features": "in_features in_channels", "out_features": "out_features out_channels",
    "num_heads": "heads",
    "hidden_features": "units", "rate": "rate", "epsilon": "epsilon", "kernel_size": "kernel",
}  # fmt: skip


def flax_dialect(library: Any, read_modes: Callable[[Program], None], **fields: Any) -> Dialect:
    """A dialect for `library`, which is `nnx` or `linen`, with all that is the same in both."""
    dialect = jax_dialect(
        packages=("flax",),
        layer_class=library.Module,
        takes_more_inputs=(),
        channels_last=True,
        mode_words=("train", "deterministic", "use_running_average", "inference"),
        literal=described,
        **fields,
    )
    dialect.openers += [
        steps.name_repeated_operands,
        read_modes,
        recurrent.read_recurrences,
        attention.keep_empty_rows,
        steps.wrap_chained_functions,
        steps.fill_in_ranks,
    ]
    reads, calls = dialect.calls, dialect.layer_calls
    reads(library.max_pool)(layers.max_pool)
    reads(library.avg_pool)(layers.average_pool)
    reads(nnx.min_pool)(layers.min_pool)
    for home in (linen, nnx):
        reads(home.dot_product_attention)(attention.attend)
        reads(home.make_attention_mask)(attention.attention_mask)
        reads(home.make_causal_mask)(attention.causal_mask)
        reads(home.combine_masks)(attention.combine_masks)
        reads(home.initializers.zeros_init)(lambda: "zeros")
        reads(home.initializers.ones_init)(lambda: "ones")
    reads(linen.dot_product_attention_weights)(attention.attention_weights)
    reads(*_LIFTED)(_lifted)
    calls(library.Conv, library.ConvTranspose)(layers.call_conv)
    calls(library.BatchNorm)(layers.call_batch_norm)
    calls(library.Dropout)(layers.call_dropout)
    calls(library.MultiHeadAttention)(attention.call_attention)
    cells = (library.LSTMCell, library.OptimizedLSTMCell, library.GRUCell, library.SimpleCell)
    calls(*cells)(recurrent.call_cell)
    calls(library.RNN, library.Bidirectional)(recurrent.call_rnn)
    dialect.layer_methods("initialize_carry")(recurrent.initial_carry)
    dialect.layer_methods("attend")(_attend)
    dialect.layer_attributes("embedding")(_table)
    for name in ("kernel", "bias"):
        dialect.layer_attributes(name)(functools.partial(_dense_weight, name))
    dialect.tensor_attributes("value")(lambda variable: variable)
    read_settings(dialect, _SETTINGS, per_axis=("kernel_size",))
    return dialect


def _lifted(*_args: Any, **_keywords: Any) -> Any:
    raise UnsupportedError(
        "a transformation of modules has no translation",
        help="use `RNN` for a cell, or a Python loop over a list of modules",
    )


def _table(layer: Code) -> Any:
    return ops.layer_weight(layer, kind="embedding", name="table")


def _attend(layer: Code, query: Code) -> Any:
    return ops.matmul(query, ops.swap_axes(_table(layer), first=0, second=1))


def _dense_weight(name: str, layer: Code) -> Any:
    require(f"`.{name}` of anything but a `Linear`", was(layer, nnx.Linear), True)
    return ops.layer_weight(layer, kind="dense", name=name)


def prepare_module(tree: ast.stmt, static: Static, dialect: Dialect) -> None:
    """`__call__` becomes the forward method, and what only serves Flax itself goes."""
    plain_base_calls(tree)
    if is_module(tree, static, dialect) and isinstance(tree, ast.ClassDef):
        if call := own_method(tree, "__call__"):
            call.name = FORWARD
        for node in ast.walk(tree):
            if isinstance(node, ast.Call) and is_base_call(node, "__call__"):
                node.func.attr = FORWARD  # type: ignore[attr-defined]
    drop_statements(tree, _only_reports)
    _Habits(static, dialect).visit(tree)
    prepare_arrays(tree, static, generators=(nnx.Rngs, nnx.RngStream))


def is_module(tree: ast.stmt, static: Static, dialect: Dialect) -> bool:
    return any(dialect.is_layer_class(static(base)) for base in getattr(tree, "bases", ()))


def _only_reports(node: ast.stmt) -> bool:
    match node:
        case ast.Expr(ast.Call(ast.Attribute(ast.Name("self"), "sow"))):
            note("changed", "sow", "`sow` is left out, so this value is not kept")
            return True
    return False


class _Habits(ast.NodeTransformer):
    def __init__(self, static: Static, dialect: Dialect) -> None:
        self.static, self.dialect = static, dialect

    def is_transparent(self, node: ast.expr) -> bool:
        if isinstance(node, ast.Call):
            partial = self.static(node.func) is functools.partial
            node = node.args[0] if partial else node.func
        return any(self.static(node) is known for known in _TRANSPARENT)

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.ClassDef) -> ast.AST:
        node.decorator_list = [d for d in node.decorator_list if not self.is_transparent(d)]
        for position, decorator in enumerate(node.decorator_list):
            if self.static(getattr(decorator, "func", decorator)) is struct.dataclass:
                frozen = member("dataclasses", "dataclass")(frozen=True)
                node.decorator_list[position] = placed(to_node(frozen), decorator)
        return self.generic_visit(node)

    visit_ClassDef = visit_FunctionDef

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        whole = isinstance(node.slice, ast.Constant) and node.slice.value is ...
        return node.value if whole and isinstance(node.ctx, ast.Load) else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        callee = self.static(node.func)
        if any(callee is known for known in _TRANSPARENT) and node.args:
            return self.visit(node.args[0])
        made = node.func.func if isinstance(node.func, ast.Call) else None
        if (
            made
            and not info(node.func).observed
            and self.dialect.layer_calls.get(self.static(made))
        ):
            # The rule for a call goes by the layer's class, also in code that never ran.
            info(node.func).observed = [object.__new__(self.static(made))]
        self.read_initializers(node, callee)
        self.generic_visit(node)
        if callee is struct.field:
            node.func = placed(to_node(member("dataclasses", "field")), node)
            node.keywords = [entry for entry in node.keywords if entry.arg != "pytree_node"]
        match node.func:
            case ast.Attribute(record, "replace") if was(Code(record), object) and all(
                map(dataclasses.is_dataclass, info(record).observed)
            ):
                call = ast.Call(to_node(member("dataclasses", "replace")), [record], node.keywords)
                return inherit(call, node)
        return node

    def read_initializers(self, node: ast.Call, callee: object) -> None:
        """A layer of Flax's own gets as plain data the initializer that a variable stood for."""
        if callee is functools.partial and node.args:
            callee = (info(node.args[0]).observed or [self.static(node.args[0])])[0]
        seen = [getattr(value, "func", value) for value in info(node.func).observed]
        if not any(
            self.dialect.is_layer_class(c) and self.dialect.owns(c) for c in (callee, *seen)
        ):
            return
        for entry in [entry for entry in node.keywords if str(entry.arg).endswith("_init")]:
            if entry.arg in ("carry_init", "negative_slope_init"):
                continue
            with translating(info(entry.value).origin):
                entry.value = literal_initializer(entry.value, self.static) or ast.Constant("")
            if isinstance(entry.value, ast.Constant) and not entry.value.value:
                node.keywords.remove(entry)
                note(
                    "declared",
                    "initializers",
                    f"`{entry.arg}` is left out; loaded weights are not affected",
                )


def literal_initializer(node: ast.expr, static: Static) -> ast.expr | None:
    """`node` if it calls one of JAX's initializers, or else the one that it was seen to be."""
    seen = info(node).observed or [static(node)]
    found = {described(value) for value in seen}
    maker = static(node.func) if isinstance(node, ast.Call) else None
    if "initializers" in str(getattr(maker, "__module__", "")) and (
        None not in found or not info(node).observed
    ):
        return node
    if len(found) != 1 or None in found:
        return None
    if static(node) is not seen[0]:
        note(
            "fixed", "initializer", "fresh weights start as in the example, whatever is given here"
        )
    return placed(to_node(found.pop()), node)
