"""The conventions of Flax Linen: compact methods, `param` and `variable`, and names of modules."""

from __future__ import annotations

import ast
import functools
from typing import Any

from flax import linen

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.flax.reading import attention, layers, recurrent
from tensorlift.frameworks.flax.reading.common import (
    flax_dialect,
    is_module,
    literal_initializer,
    prepare_module,
)
from tensorlift.frameworks.flax.reading.options import read_layer, require_float32
from tensorlift.frameworks.jax.lifting import Static, tensor_type
from tensorlift.frameworks.jax.lifting.initializers import initial_value
from tensorlift.frameworks.jax.modes import FLAGS
from tensorlift.frameworks.linen import scopes
from tensorlift.frameworks.linen.reading.fields import add_constructors
from tensorlift.lifting.rules import spread
from tensorlift.passes.builders.compact import COMPACT, open_compact_classes
from tensorlift.passes.modes import INFERENCE, read_mode_flags
from tensorlift.passes.references import References
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, compare, conditional, from_node, to_node
from tensorlift.pivot.evidence import fixed, is_tensor, known
from tensorlift.pivot.info import TensorType, info, placed
from tensorlift.pivot.models import FORWARD, NewChain, NewVariable, Program
from tensorlift.pivot.notes import translating
from tensorlift.pivot.signatures import own_method


def _prepare(tree: ast.stmt, static: Static) -> None:
    if isinstance(tree, ast.ClassDef) and is_module(tree, static, DIALECT):
        tree.keywords = []  # `kw_only`, without which the same calls work.
        for method in [node for node in tree.body if isinstance(node, ast.FunctionDef)]:
            with translating(info(method).origin):
                _mark_compact(method, static)
    for node in ast.walk(tree):
        info(node).observed = [*map(_untransformed, info(node).observed)]
    _Members(static).visit(tree)
    prepare_module(tree, static, DIALECT)


def _untransformed(value: Any) -> Any:
    """`remat` and `jit` derive a class from the one that they are given, which stands for it."""
    kind = value if isinstance(value, type) else type(value)
    if not DIALECT.is_layer_class(kind) or kind.__module__ != linen.transforms.__name__:
        return value
    if kind is value:
        return _untransformed(kind.__bases__[0])
    plain: Any = object.__new__(_untransformed(kind))
    vars(plain).update(vars(value))
    return plain


def _mark_compact(method: ast.FunctionDef, static: Static) -> None:
    if method.name == "__post_init__":
        raise UnsupportedError(
            "`__post_init__` has no translation", help="move its work to `setup`"
        )
    if method.name == "__call__" and any(static(d) is linen.compact for d in method.decorator_list):
        info(method).label = COMPACT


class _Members(ast.NodeTransformer):
    def __init__(self, static: Static) -> None:
        self.static = static

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node.func:
            case ast.Attribute(ast.Name("self"), "make_rng"):
                return node
            case ast.Attribute(ast.Name("self"), "param") if len(node.args) > 1:
                self.call_initializer(node, 1, has_key=True)
            case ast.Attribute(ast.Name("self"), "variable") if len(node.args) > 2:
                self.call_initializer(node, 2, has_key=False)
        callee = self.static(node.func)
        made = any(map(DIALECT.is_layer, info(node).observed)) or DIALECT.is_layer_class(callee)
        is_function = callable(callee) and not isinstance(callee, type)
        if made and not is_function and not DIALECT.owns(callee):
            for entry in [entry for entry in node.keywords if entry.arg == "name"]:
                node.keywords.remove(entry)
                info(node).label = name if isinstance(name := from_node(entry.value), str) else None
        return self.generic_visit(node)

    def call_initializer(self, node: ast.Call, at: int, *, has_key: bool) -> None:
        """`param(name, init, shape)` gets the initial value in the place of its last arguments."""
        function, *args = node.args[at:]
        keywords = [entry for entry in node.keywords if entry.arg != "unbox"]
        with translating(info(node).origin):
            literal = literal_initializer(function, self.static) if has_key else None
        if literal is not None:
            node.func.attr = "param.initializer"  # type: ignore[attr-defined]
            node.args[at] = literal
            return
        key: list[ast.expr] = [placed(ast.Constant(None), node)] * has_key
        if isinstance(function, ast.Lambda) and not args and not keywords:
            value = function.body
        else:
            value = ast.Call(function, [*key, *args], keywords)
            info(value).observed = [
                seen for seen in info(node).observed if isinstance(seen, TensorType)
            ]
            if has_key and isinstance(function, ast.Lambda | ast.Name | ast.Attribute | ast.Call):
                value.args[0] = _key_like(node)
        node.args[at:], node.keywords = [placed(value, node)], []


def _key_like(place: ast.AST) -> ast.expr:
    """An argument that goes with all other keys, as the parameter that takes it does."""
    key = placed(ast.Constant(None), place)
    info(key).observed = [scopes.new_key(0)]
    return key


def _tensor_type(value: Any) -> TensorType | None:
    return tensor_type(value.value if isinstance(value, linen.Variable) else value)


def _read_modes(program: Program) -> None:
    add_constructors(program)
    references = References(program)
    for thing in references.sources(program.entry):
        definition = references.class_of(thing)
        if definition and (forward := references.method(definition, FORWARD)):
            _take_inputs_by_position(forward)
    read_mode_flags(program, FLAGS, attributes=(), fields=_given_flags(program, references))


def _given_flags(program: Program, references: References) -> list[str]:
    """The entry's fields that hold the mode, as opposed to leaving it to the call."""
    found = []
    for thing in references.sources(program.entry):
        definition = references.class_of(thing)
        constructor = definition and own_method(definition, "__init__")
        for node in ast.walk(definition) if definition and constructor else ():
            if isinstance(node, ast.Attribute) and node.attr in FLAGS:
                found += [node.attr] * any(isinstance(seen, bool) for seen in info(node).observed)
    return found


def _take_inputs_by_position(forward: ast.FunctionDef) -> None:
    """The output is called as `model(x)`, also where the source has `def __call__(self, *, x)`."""
    given = forward.args
    while given.kwonlyargs and given.kw_defaults[0] is None and not given.defaults:
        given.args.append(given.kwonlyargs.pop(0))
        del given.kw_defaults[0]


DIALECT = flax_dialect(
    linen,
    _read_modes,
    name="linen",
    variable_classes=(),
    bases={linen.Module: False, linen.RNNCellBase: False},
    prepare=_prepare,
    tensor_type=_tensor_type,
    implicit_sizes=True,
    creation=scopes.variable_behind,
    lasting=scopes.lasting,
)
DIALECT.openers.append(open_compact_classes)
reads = DIALECT.calls


def _flagged(rule: Any, name: str) -> Any:
    """Unlike in NNX, the flag that a layer is made with decides whether it trains."""

    @functools.wraps(rule)
    def read(*args: Any, **keywords: Any) -> Any:
        return layers.with_attribute(rule(*args, **keywords), INFERENCE, keywords.get(name))

    return read


def _einsum(shape: Any, einsum_str: Any = None, use_bias: Any = True) -> Any:
    return layers.einsum(einsum_str, shape, use_bias)


def _batch_norm(
    use_running_average: Any = None, *, momentum: Any = 0.99, epsilon: Any = 1e-5,
    use_bias: Any = True, use_scale: Any = True,
) -> Any:  # fmt: skip
    options = {"momentum": momentum, "epsilon": epsilon, "use_bias": use_bias}
    made = layers.batch_norm(None, use_scale=use_scale, **options)
    return layers.with_attribute(made, INFERENCE, use_running_average)


def _attention(num_heads: Any, *, qkv_features: Any = None, out_features: Any = None,
    broadcast_dropout: Any = True, dropout_rate: Any = 0.0, deterministic: Any = None,
    use_bias: Any = True, decode: Any = False,
) -> Any:  # fmt: skip
    made = attention.attention(
        num_heads, None, qkv_features, out_features, broadcast_dropout=broadcast_dropout,
        dropout_rate=dropout_rate, use_bias=use_bias, decode=decode,
    )  # fmt: skip
    return layers.with_attribute(made, INFERENCE, deterministic)


_FEATURES = {"in_features": None, "out_features": "features", "hidden_features": "features"}
_ATTENTIONS = (linen.MultiHeadDotProductAttention, linen.MultiHeadAttention, linen.SelfAttention)
for _kind, _rule in {
    linen.Dense: layers.dense,
    linen.DenseGeneral: layers.general,
    linen.Conv: layers.conv,
    linen.ConvTranspose: layers.conv_transpose,
    linen.LSTMCell: functools.partial(recurrent.cell, "lstm"),
    linen.OptimizedLSTMCell: functools.partial(recurrent.cell, "lstm"),
    linen.GRUCell: functools.partial(recurrent.cell, "gru"),
    linen.SimpleCell: recurrent.simple_cell,
}.items():
    read_layer(DIALECT, _kind, _rule, _FEATURES)  # type: ignore[arg-type]
for _kind, _rule in {
    linen.LayerNorm: layers.layer_norm,
    linen.RMSNorm: layers.rms_norm,
    linen.GroupNorm: layers.group_norm,
    linen.InstanceNorm: layers.instance_norm,
}.items():
    read_layer(DIALECT, _kind, _rule, {"num_features": None})  # type: ignore[arg-type]
for _kind, _rule in {
    linen.Einsum: _einsum,
    linen.Embed: layers.embedding,
    linen.PReLU: lambda *, negative_slope_init=0.01: layers.prelu(negative_slope_init),
    linen.BatchNorm: _batch_norm,
    linen.Dropout: _flagged(layers.dropout, "deterministic"),
    linen.RNN: recurrent.rnn,
    linen.Bidirectional: recurrent.bidirectional,
    **dict.fromkeys(_ATTENTIONS, _attention),
}.items():
    read_layer(DIALECT, _kind, _rule)
DIALECT.layer_calls(linen.MultiHeadDotProductAttention)(attention.call_attention)
DIALECT.layer_calls(linen.SelfAttention)(attention.call_self_attention)
DIALECT.layer_methods("is_initializing")(lambda _module: False)
DIALECT.layer_methods("perturb")(lambda _module, name, value: value)
DIALECT.layer_attributes("name")(lambda _module: "module")  # It serves only to make other names.


@reads(linen.Sequential)
def _sequential(layers: Any, name: Any = None) -> Any:
    return _labelled(NewChain(spread(layers)), name)


@reads(linen.merge_param)
def _merged(name: Any, a: Any, b: Any) -> Any:
    return conditional(compare(a, ast.Is, None), b, a)


def _labelled(node: ast.expr, name: Any) -> ast.expr:
    info(node).label = name if isinstance(name := known(name), str) else None
    return node


@DIALECT.layer_methods("param")
def _parameter(_module: Code, name: Any, value: Any) -> Any:
    return _variable(_module, "params", name, value)


@DIALECT.layer_methods("param.initializer")
def _initialized(_module: Code, name: Any, initializer: Any, shape: Any, dtype: Any = None) -> Any:
    require_float32(dtype)
    return _parameter(_module, name, initial_value(initializer, shape))


@DIALECT.layer_methods("variable")
def _variable(_module: Code, collection: Any, name: Any, value: Any) -> Any:
    role: Any = "trained" if fixed(collection) == "params" else "buffer"
    makes_tensor = (
        is_tensor(value)
        or isinstance(to_node(value), ast.Call)
        or hasattr(to_node(value), "operands")
    )
    made = NewVariable(to_node(value if makes_tensor else ops.tensor(value, dtype=None)), role)
    return _labelled(made, name)
