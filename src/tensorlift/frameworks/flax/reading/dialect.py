"""The conventions of Flax NNX: modules, containers, variables and streams of random numbers."""

from __future__ import annotations

import ast
import functools
from typing import Any

import jax
from flax import nnx

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.flax.reading import attention, layers, recurrent
from tensorlift.frameworks.flax.reading.common import flax_dialect, is_module, prepare_module
from tensorlift.frameworks.flax.reading.options import read_layer
from tensorlift.frameworks.jax.lifting import Static, tensor_type
from tensorlift.frameworks.jax.modes import FLAGS, MODE_ATTRIBUTES
from tensorlift.lifting.rules import as_list
from tensorlift.passes.modes import read_mode_flags
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, to_node
from tensorlift.pivot.evidence import is_tensor, known, was
from tensorlift.pivot.info import TensorType, info, placed
from tensorlift.pivot.models import NewChain, NewVariable, Program
from tensorlift.pivot.signatures import base_constructor, body_start, is_base_call, own_method
from tensorlift.pivot.statements import evaluate

_SAMPLERS = ("normal", "uniform", "bernoulli", "truncated_normal", "gumbel", "categorical")


def _prepare(tree: ast.stmt, static: Static) -> None:
    if isinstance(tree, ast.ClassDef) and is_module(tree, static, DIALECT):
        _call_base_constructor(tree, static)
    _Members().visit(tree)
    prepare_module(tree, static, DIALECT)


def _call_base_constructor(tree: ast.ClassDef, static: Static) -> None:
    """NNX does not need that call, and the other frameworks do."""
    constructor = own_method(tree, "__init__")
    if constructor is None or any(map(is_base_call, ast.walk(constructor))):
        return
    if all(static(base).__init__ is nnx.Module.__init__ for base in tree.bases):
        constructor.body.insert(body_start(constructor), evaluate(base_constructor()()))


class _Members(ast.NodeTransformer):
    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        chained = node.attr == "layers" and was(Code(node.value), nnx.Sequential)
        return node.value if chained else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        """`rngs.normal(shape)` has the rule of `jax.random.normal`, whose key is never read."""
        self.generic_visit(node)
        match node.func:
            case ast.Attribute(owner, name) if name in _SAMPLERS and _is_stream(owner):
                node.func = placed(
                    ast.Attribute(ast.Tuple([], ast.Load()), f"rngs.{name}", ast.Load()), node
                )
            case ast.Attribute(variable, "get_value") if is_tensor(variable) and not node.args:
                return variable
        return node


def _is_stream(node: ast.expr) -> bool:
    names = {getattr(part, "id", getattr(part, "attr", "")) for part in ast.walk(node)}
    return was(Code(node), nnx.Rngs | nnx.RngStream) or (
        not info(node).observed and "rngs" in names
    )


def _tensor_type(value: Any) -> TensorType | None:
    return tensor_type(value.get_value() if isinstance(value, nnx.Variable) else value)


def _read_modes(program: Program) -> None:
    read_mode_flags(program, FLAGS, attributes=MODE_ATTRIBUTES, fields=())


DIALECT = flax_dialect(
    nnx,
    _read_modes,
    name="flax",
    variable_classes=(nnx.Variable,),
    bases={nnx.Module: False},
    prepare=_prepare,
    tensor_type=_tensor_type,
    implicit_sizes=False,
)
reads = DIALECT.calls

for _kind, _rule in {
    nnx.Linear: layers.dense,
    nnx.LinearGeneral: layers.general,
    nnx.Einsum: lambda einsum_str, kernel_shape, bias_shape=None: layers.einsum(
        einsum_str, kernel_shape, known(bias_shape) is not None
    ),
    nnx.Embed: layers.embedding,
    nnx.PReLU: layers.prelu,
    nnx.Conv: layers.conv,
    nnx.ConvTranspose: layers.conv_transpose,
    nnx.BatchNorm: layers.batch_norm,
    nnx.LayerNorm: layers.layer_norm,
    nnx.RMSNorm: layers.rms_norm,
    nnx.GroupNorm: layers.group_norm,
    nnx.InstanceNorm: layers.instance_norm,
    nnx.Dropout: layers.dropout,
    nnx.MultiHeadAttention: attention.attention,
    nnx.LSTMCell: functools.partial(recurrent.cell, "lstm"),
    nnx.OptimizedLSTMCell: functools.partial(recurrent.cell, "lstm"),
    nnx.GRUCell: functools.partial(recurrent.cell, "gru"),
    nnx.SimpleCell: recurrent.simple_cell,
    nnx.RNN: recurrent.rnn,
    nnx.Bidirectional: recurrent.bidirectional,
}.items():
    read_layer(DIALECT, _kind, _rule)  # type: ignore[arg-type]
for _name in _SAMPLERS:
    reads(f"rngs.{_name}")(reads[getattr(jax.random, _name)])

reads(nnx.Sequential)(lambda *items: NewChain([*map(to_node, items)]))
reads(nnx.List)(lambda items=None: [] if items is None else as_list(items))
for _name in ("append", "extend", "keys", "values", "items"):
    DIALECT.layer_methods(_name)(lambda holder, *args, name=_name: getattr(holder, name)(*args))


@reads(nnx.Dict)
def _dict(items: Any = None, **named: Any) -> Any:
    if items is None or isinstance(to_node(items), ast.Dict | ast.DictComp):
        return named if items is None else items
    raise UnsupportedError("the keys of this `Dict` are hidden", help="pass a dict display")


def _variable(role: Any, value: Any, **_metadata: Any) -> Any:
    return NewVariable(to_node(value if is_tensor(value) else ops.tensor(value, dtype=None)), role)


reads(nnx.Param)(functools.partial(_variable, "trained"))
reads(nnx.Variable, nnx.BatchStat)(functools.partial(_variable, "buffer"))
