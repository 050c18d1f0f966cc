"""Code that reads, ties or freezes the weights of Keras's layers."""

from __future__ import annotations

import ast
from typing import Any

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.keras.writing import layers as _rules  # noqa: F401
from tensorlift.frameworks.keras.writing.names import (
    helpers,
    keras,
    layers,
    writes,
    writes_layer,
)
from tensorlift.passes.references import References
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, to_node, unless
from tensorlift.pivot.definitions import attributes_of, is_op
from tensorlift.pivot.evidence import fixed, is_tensor, was
from tensorlift.pivot.info import clone, info, inherit, placed
from tensorlift.pivot.models import COPY_SITE, NewVariable, Program
from tensorlift.pivot.nodes import NewLayer, Op
from tensorlift.pivot.statements import assign, evaluate
from tensorlift.printing.models import tune_layers

_ATTRIBUTES = {
    ("dense", "kernel"): "kernel",
    ("dense", "bias"): "bias",
    ("embedding", "table"): "embeddings",
    ("layer_norm", "scale"): "gamma",
    ("layer_norm", "bias"): "beta",
}
_WEIGHT_NAMES = {
    "Depthwise": ("depthwise", "bias"),
    "Conv": ("kernel", "bias"),
    "Dense": ("kernel", "bias"),
    "Embedding": ("embeddings", "bias"),
    "Normalization": ("gamma", "beta"),
}
_INPUT_SIZES = {
    ops.dense: "in_features",
    ops.conv: "in_channels",
    ops.embedding: "count",
    ops.layer_norm: "shape",
}


@writes(ops.layer_weight)
def _weight(layer: Code, *, kind: str, name: str) -> Any:
    if kind == "conv":
        return helpers.conv_weight(layer, unless(name, "weight"))
    return getattr(layer, _ATTRIBUTES[kind, name])


@writes(ops.copy_layer)
def _copy(layer: Code) -> Any:
    made = helpers.clone(layer)
    info(to_node(made)).site = COPY_SITE
    return made


@writes(ops.model_weights)
def _weights(layer: Code) -> Any:
    return helpers.learned_weights(layer)


@writes_layer(ops.tied_dense)
def _tied(*, table: Code, bias: Any) -> Any:
    return helpers.TiedDense(table, use_bias=unless(bias, False))


def _initializer(described: Any) -> Any:
    if described is None or was(described, str):
        return unless(described, None)
    name, *arguments = fixed(described) if isinstance(described, Code) else described
    return getattr(keras.initializers, name.title().replace("_", ""))(*arguments)


@writes(ops.initial_weight)
def _initial(*, shape: Any, initializer: Any) -> Any:
    made = _initializer(initializer)
    return (keras.initializers.get(made) if was(initializer, str) else made)(shape)


def _tuned(_definition: Any, rule: Any, *, tuning: Any = (), **attributes: Any) -> Any:
    """Gives the one of a rule's layers that has weights the keywords for their training."""
    made = rule(**attributes)
    if not tuning or made is NotImplemented:
        return made
    calls: list[Any] = [*map(to_node, made if isinstance(made, list) else [made])]
    call, names = next(
        (call, names)
        for call in calls
        for word, names in _WEIGHT_NAMES.items()
        if word in call.func.attr
    )
    for topic, weight, value in tuning:
        if topic == "penalty":
            return NotImplemented  # Only Keras itself has those.
        keyword = topic if topic == "trainable" else f"{names[weight == 'bias']}_initializer"
        given = value if topic == "trainable" else _initializer(value)
        call.keywords.append(ast.keyword(keyword, to_node(given)))
    return made


tune_layers(writes_layer, _tuned)


@writes(ops.set_initializers)
def _set_initializers(target: Code, *, kinds: tuple[str, ...], weight: Any, bias: Any) -> Any:
    if is_tensor(target):
        return helpers.fill(target, _initializer(weight))
    depthwise = [f"Depthwise{kind}" for kind in kinds if kind in ("Conv1D", "Conv2D")]
    return helpers.set_initializers(
        target,
        *(getattr(layers, kind) for kind in (*kinds, *depthwise)),
        weight=_initializer(weight),
        bias=_initializer(bias),
    )


def adapt_weights(program: Program) -> None:
    references = References(program)
    built: set[ast.AST] = set()
    for node in references.nodes:
        match node:
            case Op(definition=ops.layer_weight, operands=[layer]):
                for made in references.layers(layer):
                    if made not in built:
                        _build_at_once(made, node, references)
                    built.add(made)
            case ast.Expr(Op(operands=[layer]) as change) if is_op(change, ops.set_trainable):
                setting = assign(Code(layer).trainable, change.get("trainable"))
                references.replace(node, inherit(setting, node))
            case Op(definition=ops.by_pattern, operands=[stored]) if any(
                isinstance(end, NewVariable) for end in references.sources(stored)
            ):
                # einops knows the backend's tensors, but not Keras's variables.
                node.operands[0] = to_node(Code(stored).value)


def _build_at_once(layer: ast.AST, reader: Op, references: References) -> None:
    """A weight may be read before the layer's first call, or in place of any."""
    statement = references.statement(layer)
    if not isinstance(layer, NewLayer) or layer.definition not in _INPUT_SIZES:
        raise UnsupportedError(
            "the weights of a tied or wrapped layer cannot be read",
            origin=info(reader).origin,
            help="read them from the layer that holds them",
        )
    if info(layer).site in references.program.idle_sites:
        return  # It is built where it is made in any case.
    size = clone(layer.get(_INPUT_SIZES[layer.definition]))
    match statement:
        case ast.Assign([target], value) if value is layer:
            block = references.block_of(statement)
            holder = clone(target)
            vars(holder)["ctx"] = ast.Load()
            free = (None,) * (1 + attributes_of(layer).get("rank", 0))
            shape = free if layer.definition is ops.embedding else (*free, size)
            block.insert(
                block.index(statement) + 1, placed(evaluate(Code(holder).build(shape)), statement)
            )
