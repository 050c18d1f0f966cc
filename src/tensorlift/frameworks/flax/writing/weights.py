"""Code that reads, copies, fills, freezes or penalises the weights of layers."""

from __future__ import annotations

import ast
from typing import Any

from tensorlift.frameworks.flax.writing import layers  # noqa: F401
from tensorlift.frameworks.flax.writing.names import (
    helpers_of,
    jnp,
    nnx,
    rngs,
    writes,
    writes_layer,
)
from tensorlift.pivot import ops
from tensorlift.pivot.code import OMIT, Code, same, to_node, unless
from tensorlift.pivot.evidence import is_tensor, known, was
from tensorlift.pivot.info import info
from tensorlift.pivot.models import COPY_SITE
from tensorlift.printing.models import tune_layers

helpers = helpers_of("weights")

_CLASSES = {
    "Dense": "Linear", "Embedding": "Embed", "LayerNormalization": "LayerNorm",
    "GroupNormalization": "GroupNorm", "BatchNormalization": "BatchNorm",
}  # fmt: skip
_WEIGHTS = {
    ops.embedding: "embedding",
    **dict.fromkeys((ops.layer_norm, ops.group_norm, ops.batch_norm), "scale"),
}
_BY_FANS = {f"{who}_{how}" for who in ("glorot", "he", "lecun") for how in ("normal", "uniform")}
_DISTRIBUTIONS = {"normal": "truncated_normal", "untruncated_normal": "normal"}


@writes(ops.layer_weight)
def _weight(layer: Code, *, kind: str, name: str) -> Any:
    if name == "bias":
        return layer.bias  # It may be `None`.
    if kind == "conv":
        return jnp.moveaxis(layer.kernel[...], (-1, -2), (0, 1))
    return getattr(layer, {"table": "embedding"}.get(name, name))[...]


@writes(ops.copy_layer)
def _copy(layer: Code) -> Any:
    made = helpers.clone(layer, rngs=rngs())
    info(to_node(made)).site = COPY_SITE
    return made


writes(ops.model_weights)(lambda layer: helpers.learned_weights(layer))
writes(ops.set_trainable)(lambda layer, trainable: helpers.set_trainable(layer, trainable))


def initializer(described: Any, vector: bool = False) -> Any:
    """Flax's own initializer, where the description is written out. A `vector` may lack fans."""
    described = known(described)
    name, *args = described if isinstance(described, tuple | list) else [described]
    if not isinstance(name, str):
        return helpers.make_initializer(described)
    if name in ("zeros", "ones"):
        return getattr(nnx.initializers, name)
    if name in ("constant", "orthogonal"):
        return getattr(nnx.initializers, name)(*args)
    if name in (*_BY_FANS, "variance_scaling"):
        args[2:] = [_DISTRIBUTIONS.get(shape, shape) for shape in args[2:]]
        made = getattr(nnx.initializers, name)(*args)
        return helpers.for_any_rank(made) if vector else made
    if name in ("uniform", "random_uniform"):
        low, high = args or (-0.05, 0.05)
        return nnx.initializers.uniform(high) if same(low, 0) else helpers.uniform(low, high)
    if name in ("normal", "random_normal", "truncated_normal"):
        mean, deviation = args or (0, 0.05)
        made = getattr(nnx.initializers, name.removeprefix("random_"))(deviation)
        return made if same(mean, 0) else helpers.shifted(made, mean)
    return helpers.make_initializer(described)


@writes(ops.initial_weight)
def _initial(*, shape: Any, **given: Any) -> Any:
    shape = (shape,) if was(shape, int) else shape
    for name in ("zeros", "ones"):
        if same(known(given["initializer"]), name):
            return getattr(jnp, name)(shape)
    vector = not isinstance(shape, tuple | list) or len(shape) < 2
    return initializer(given["initializer"], vector)(rngs().params(), shape)


@writes(ops.set_initializers)
def _set_initializers(target: Code, *, kinds: tuple[str, ...], weight: Any, bias: Any) -> Any:
    if is_tensor(target):
        return helpers.fill(target, initializer(weight), rngs=rngs())
    names = (
        _CLASSES.get(kind, "ConvTranspose" if "Transpose" in kind else "Conv") for kind in kinds
    )
    return helpers.initialize(
        target, *(getattr(nnx, name) for name in dict.fromkeys(names)),
        weight=OMIT if weight is None else initializer(weight),
        bias=OMIT if bias is None else initializer(bias, vector=True), rngs=rngs(),
    )  # fmt: skip


def _tuned(definition: Any, rule: Any, *, tuning: Any = (), **attributes: Any) -> Any:
    made, penalties = rule(**attributes), {}
    call = to_node(made)
    assert isinstance(call, ast.Call)
    for topic, part, value in tuning:
        name = "bias" if part == "bias" else _WEIGHTS.get(definition, "kernel")
        if topic == "initializer" and not same(known(value), {"bias": "zeros"}.get(name)):
            chosen = initializer(value, vector=name in ("bias", "scale"))
            call.keywords.insert(-1, ast.keyword(f"{name}_init", to_node(chosen)))
        elif topic == "penalty":
            penalties[name] = value
    made = helpers.regularized(made, **penalties) if penalties else made
    for topic, _, value in tuning:
        if topic == "trainable" and unless(value, True) is not OMIT:
            made = helpers.set_trainable(made, value)
    return made


tune_layers(writes_layer, _tuned)
