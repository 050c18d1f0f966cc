"""Looks inside a live Keras model for the verifier.

Keras has no public way to pin a random draw, to watch operations or to change a built model's
dtype. This is the one place where the verifier reaches below its public API.
"""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import keras
import numpy as np
from keras import layers, ops
from keras.src import backend

from tensorlift import trees
from tensorlift.frameworks.keras import runner, runner_functions
from tensorlift.frameworks.keras.memory import undrawn
from tensorlift.frameworks.keras.runner_common import common_layers, innermost_layers, is_native
from tensorlift.frameworks.lineage import Lineage
from tensorlift.frameworks.running import (
    PINNED_NORMAL,
    PINNED_UNIFORM,
    Draw,
    Gradients,
    LayerObserver,
    Role,
    WeightInfo,
    dropout_scale,
    replaced,
)

__all__ = ["common_layers", "undrawn"]

_STATISTICS: dict[str, Role] = {"moving_mean": "mean", "moving_variance": "variance"}
_LEARNT = {"bias", "gamma", "beta", "alpha", "scale"}


def describe(model: Any) -> dict[str, WeightInfo]:
    outer = {id(weight): layer for layer in innermost_layers(model) for weight in layer.weights}
    trainable = {id(weight) for weight in model.trainable_weights}
    described = {}
    for name, (layer, weight) in runner.owned_weights(model).items():
        role, fan_in = _role(layer, weight)
        described[name] = WeightInfo(
            role=role,
            trainable=id(weight) in trainable,
            layer=outer.get(id(weight), layer),
            fan_in=fan_in,
            retention=getattr(layer, "momentum", None),
            epsilon=getattr(layer, "epsilon", None) if is_native(layer) else None,
        )
    return described


def gradients(
    model: Any, inputs: Sequence[np.ndarray], cotangents: Sequence[np.ndarray | None]
) -> Gradients:
    trainable = {id(weight) for weight in model.trainable_weights}
    weights = {name: w for name, w in runner.weights(model).items() if id(w) in trainable}
    found = runner_functions.gradients(
        lambda *tensors: runner.apply(model, tensors, training=False),
        [ops.convert_to_tensor(array) for array in inputs],
        cotangents,
        list(weights.values()),
    )
    return Gradients(found[: len(inputs)], dict(zip(weights, found[len(inputs) :])))


def penalty(model: Any) -> float:
    return sum(float(runner.to_numpy(loss).sum()) for loss in model.losses)


@contextmanager
def observing(
    model: Any, observer: LayerObserver, lineage: Lineage | None = None
) -> Iterator[None]:
    def observed(layer: Any) -> Callable[..., Any]:
        original = layer.call

        @functools.wraps(original)
        def call(*args: Any, **keywords: Any) -> Any:
            if not _is_eager():
                return original(*args, **keywords)
            inputs = _tensors_in(args or keywords)
            sources = lineage.sources(inputs) if lineage else frozenset()
            with _before_activation(layer) as inner:
                output = original(*args, **keywords)
            outputs = _tensors_in([output, inner])
            if lineage and outputs:
                lineage.layer(sources, outputs)
            observer(layer, [*map(runner.to_numpy, inputs)], [*map(runner.to_numpy, outputs)])
            return output

        return call

    with ExitStack() as stack:
        if lineage and keras.backend.backend() == "tensorflow":
            stack.enter_context(_following(lineage))
        for layer in innermost_layers(model):
            stack.enter_context(replaced(layer, "call", observed(layer)))
        yield


@contextmanager
def constructing(observer: Callable[[Any], None]) -> Iterator[None]:
    original = layers.Layer.__init__

    @functools.wraps(original)
    def initialize(self: Any, *args: Any, **keywords: Any) -> None:
        original(self, *args, **keywords)
        observer(self)

    # Keras reads a constructor's arguments in a way that does not see through `wraps`.
    vars(initialize)["__signature__"] = inspect.signature(original)
    with replaced(layers.Layer, "__init__", initialize):
        yield


@contextmanager
def pinned(draws: list[Draw], *, mark: bool) -> Iterator[None]:
    def dropout(inputs: Any, rate: float, noise_shape: Any = None, *_: Any, **__: Any) -> Any:
        if rate == 0:
            return inputs
        sizes = inputs.shape if noise_shape is None else noise_shape
        mask = [inputs.shape[-axis] if n is None else n for axis, n in enumerate(sizes[::-1], 1)]
        draws.append(Draw("dropout", math.prod(map(int, mask)), float(rate)))
        return inputs * dropout_scale(float(rate), mark)

    def normal(shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, **_: Any) -> Any:
        draws.append(Draw("normal", math.prod(map(int, shape))))
        return ops.full(shape, PINNED_NORMAL, dtype or keras.config.floatx()) * stddev + mean

    def uniform(
        shape: Any, minval: Any = 0, maxval: Any = None, dtype: Any = None, **_: Any
    ) -> Any:
        draws.append(Draw("uniform", math.prod(map(int, shape))))
        width = (1.0 if maxval is None else maxval) - minval
        return ops.full(shape, minval + width * PINNED_UNIFORM, dtype or keras.config.floatx())

    places = [(backend.random, rule) for rule in (dropout, normal, uniform)]
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        places += [(tf.nn, dropout), (tf.random, normal), (tf.random, uniform)]
    with ExitStack() as stack:
        for module, rule in places:
            original = getattr(module, rule.__name__)
            chooser = functools.partial(_unless_tracing, rule, original)
            stack.enter_context(replaced(module, rule.__name__, chooser))
        yield


@contextmanager
def calibrating(model: Any) -> Iterator[None]:
    with ExitStack() as stack:
        for layer in runner.layers(model).values():
            if isinstance(layer, layers.BatchNormalization):
                stack.enter_context(replaced(layer, "momentum", 0.0))
        yield


@contextmanager
def preserved(model: Any) -> Iterator[None]:
    saved = [(variable, np.array(runner.read(variable))) for variable in model.variables]
    try:
        yield
    finally:
        for variable, value in saved:
            variable.assign(value)


@contextmanager
def double_precision(model: Any) -> Iterator[None]:
    if keras.backend.backend() != "tensorflow":
        raise NotImplementedError("Keras computes in float64 on its TensorFlow backend only")
    import tensorflow as tf

    with ExitStack() as stack:
        stack.enter_context(runner_functions.double_precision())
        policy = keras.DTypePolicy("float64")
        every = list(runner.layers(model).values())
        # A `Sequential` runs a hidden functional model, with an input layer of its own.
        hidden = [inner for layer in every if (inner := vars(layer).get("_functional"))]
        every += [*hidden, *(inner.layers[0] for inner in hidden)]
        for layer in every:
            stack.enter_context(replaced(layer, "_dtype_policy", policy))
            typed = [layer] if isinstance(layer, layers.InputLayer) else []
            for holder in layer.inputs if isinstance(layer, keras.Function) else typed:
                if "float" in holder.dtype:
                    stack.enter_context(replaced(holder, "_dtype", "float64"))
        for weight in (weight for weight in model.weights if "float" in weight.dtype):
            wide = tf.Variable(runner.read(weight).astype(np.float64), trainable=weight.trainable)
            stack.enter_context(replaced(weight, "_value", wide))
            stack.enter_context(replaced(weight, "_dtype", "float64"))
        yield


def _is_eager() -> bool:
    if keras.backend.backend() != "tensorflow":
        return True
    import tensorflow as tf

    return bool(tf.executing_eagerly())


def _unless_tracing(rule: Any, original: Any, *args: Any, **keywords: Any) -> Any:
    # A `tf.function` would keep the pinned draw for good, in the user's own model.
    return (rule if _is_eager() else original)(*args, **keywords)


@contextmanager
def _before_activation(layer: Any) -> Iterator[list[Any]]:
    """Collects what a fused activation takes, which is a layer's output in other frameworks."""
    seen: list[Any] = []
    original = vars(layer).get("activation") if is_native(layer) else None
    if original in (None, keras.activations.linear) or not hasattr(layer, "kernel_initializer"):
        yield seen
        return

    def activation(x: Any) -> Any:
        seen.append(x)
        return original(x)

    with replaced(layer, "activation", activation):
        yield seen


@contextmanager
def _following(lineage: Lineage) -> Iterator[None]:
    from tensorflow.python.framework import op_callbacks

    def follow(kind: str, inputs: Any, attributes: Any, outputs: Any, *_: Any, **__: Any) -> None:
        if kind != "Shape":
            lineage.operation(_tensors_in(inputs), _tensors_in(outputs))

    op_callbacks.add_op_callback(follow)
    try:
        yield
    finally:
        op_callbacks.remove_op_callback(follow)


def _tensors_in(tree: Any) -> list[Any]:
    return [leaf for leaf in trees.leaves(tree) if ops.is_tensor(leaf)]


def _role(layer: Any, weight: Any) -> tuple[Role, int]:
    name, shape, kind = weight.name, tuple(weight.shape), type(layer).__name__
    if name in _STATISTICS:
        return _STATISTICS[name], 1
    if "float" not in weight.dtype:
        return "fixed", 1
    if not is_native(layer):
        return "vector" if weight.trainable else "fixed", 1
    if name == "embeddings":
        return "embedding", 1
    if name.endswith("kernel"):
        outputs = shape[-2] if "Transpose" in kind else shape[-1]
        if kind.startswith("Depthwise") or name == "depthwise_kernel":
            outputs = shape[-2] * shape[-1]
        elif kind == "EinsumDense":
            outputs = max(outputs, math.prod(shape[1:]) if layer.name != "attention_output" else 1)
        role: Role = "recurrent" if name == "recurrent_kernel" else "kernel"
        return role, math.prod(shape) // max(outputs, 1)
    return "vector" if weight.trainable or name in _LEARNT else "fixed", 1
