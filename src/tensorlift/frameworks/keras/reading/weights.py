"""Code that reaches into a layer for its weights: to read them, freeze them or fill them."""

from __future__ import annotations

import ast
import functools
from typing import Any

import keras
from keras import layers

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.keras.reading.classes import Static
from tensorlift.frameworks.keras.reading.dialect import DIALECT, preparations
from tensorlift.frameworks.keras.writing.names import helpers
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, to_node
from tensorlift.pivot.evidence import examples, was
from tensorlift.pivot.info import placed
from tensorlift.pivot.statements import blocks, evaluate

_CONVOLUTIONS = layers.Conv1D | layers.Conv2D | layers.Conv3D
_MEMBERS = {
    layers.Dense: ("dense", {"kernel": "kernel", "bias": "bias"}),
    _CONVOLUTIONS: ("conv", {"kernel": "weight", "bias": "bias"}),
    layers.Embedding: ("embedding", {"embeddings": "table"}),
    layers.LayerNormalization: ("layer_norm", {"gamma": "scale", "beta": "bias"}),
}


def _weight(attribute: str, layer: Code) -> Any:
    for kind, (name, members) in _MEMBERS.items():
        if was(layer, kind) and attribute in members:
            held = ops.layer_weight(layer, kind=name, name=members[attribute])
            if members[attribute] != "weight":
                return held
            return ops.transpose(held, perm=(*range(2, examples(layer)[0].rank + 2), 1, 0))
    raise UnsupportedError(
        f"reading this layer's `.{attribute}` has no translation",
        help="call the layer, or hold the tensor in an `add_weight` of your own",
    )


for _attribute in ("kernel", "bias", "embeddings", "gamma", "beta"):
    DIALECT.layer_attributes(_attribute)(functools.partial(_weight, _attribute))
DIALECT.tensor_attributes("value")(lambda variable: variable)


@DIALECT.helpers(helpers.conv_weight, name=("kernel", "bias"))
def _conv_weight(layer: Code, name: str) -> Any:
    return ops.layer_weight(layer, kind="conv", name="bias" if name == "bias" else "weight")


@DIALECT.helpers(helpers.fill)
def _fill(variable: Code, initializer: Any) -> Any:
    return ops.set_initializers(variable, kinds=(), weight=initializer, bias=None)


@DIALECT.helpers(
    helpers.set_initializers, weight=(None, "zeros", "ones"), bias=(None, "zeros", "ones")
)
def _set_initializers(model: Code, kinds: tuple[str, ...], weight: Any, bias: Any) -> Any:
    plain = tuple(kind for kind in kinds if not kind.startswith("Depthwise"))
    return ops.set_initializers(model, kinds=plain, weight=weight, bias=bias)


@DIALECT.layer_methods("set_trainable")
def _set_trainable(layer: Code, trainable: Any) -> Any:
    inner = (part for seen in examples(layer) for part in seen._flatten_layers())
    if any(isinstance(part, layers.BatchNormalization) for part in inner):
        raise UnsupportedError(
            "a frozen batch norm no longer follows the batch in Keras, and still does elsewhere",
            help="leave it out, and freeze the result",
        )
    return ops.set_trainable(layer, trainable=trainable)


@preparations.append
def _open_weight_statements(tree: ast.stmt, static: Static) -> None:
    """Rewrites `layer.trainable = ` as a call, and the classes of `set_initializers` as names."""
    for block in [block for node in ast.walk(tree) for block in blocks(node)]:
        for position, node in enumerate(block):
            match node:
                case ast.Assign([ast.Attribute(layer, "trainable")], value) if was(
                    Code(layer), keras.Layer
                ):
                    call = to_node(Code(layer).set_trainable(value))
                    block[position] = placed(evaluate(call), node)
                case ast.Expr(ast.Call(ast.Name(name) as callee, [_, *kinds]) as call) if (
                    name.startswith("set_initializers") and DIALECT.calls.get(static(callee))
                ):
                    call.args[1:] = [ast.Constant(static(kind).__name__) for kind in kinds]
