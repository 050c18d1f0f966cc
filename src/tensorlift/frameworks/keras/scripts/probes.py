"""Tells a `Watcher` what a running Keras or TensorFlow script does."""

from __future__ import annotations

import inspect
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import h5py
import keras
import numpy as np
import tensorflow as tf
from keras.src.optimizers.base_optimizer import BaseOptimizer

from tensorlift.frameworks.running import replaced
from tensorlift.scripting.running import Stop, Watcher


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    call, gradient, apply = keras.Layer.__call__, tf.GradientTape.gradient, BaseOptimizer.apply
    open_file, running, aligner = h5py.File.__init__, list[Any](), _Aligner(watcher)

    def called(model: Any, *args: Any, **keywords: Any) -> Any:
        running.append(model)
        try:
            inputs = keras.tree.flatten(args)
            is_real = tf.executing_eagerly() and not any(
                isinstance(x, keras.KerasTensor) for x in inputs
            )
            if len(running) == 1 and is_real and not _is_part(model, watcher):
                if not model.built:
                    call(model, *args)
                if isinstance(model, keras.Model) or model.trainable_weights:
                    watcher.meet(model, [np.array(x) for x in inputs if hasattr(x, "shape")])
            return call(model, *args, **keywords)
        finally:
            running.pop()

    def differentiated(tape: Any, target: Any, *args: Any, **keywords: Any) -> Any:
        watcher.pending += [float(np.sum(x)) for x in keras.tree.flatten(target)]
        found = gradient(tape, target, *args, **keywords)
        if "sparse-gradient" in watcher.alike:
            return tf.nest.map_structure(
                lambda x: x if x is None else tf.convert_to_tensor(x), found
            )
        return found

    def applied(optimizer: Any, *args: Any, **keywords: Any) -> Any:
        if watcher.compiles:
            apply(optimizer, *args, **keywords)
            raise Stop
        watcher.step()
        with aligner.aligned(optimizer):
            return apply(optimizer, *args, **keywords)

    def opened(file: Any, name: Any, mode: str = "r", *args: Any, **keywords: Any) -> None:
        box = watcher.sandbox
        open_file(
            file,
            (box.for_reading if mode == "r" else box.for_writing)(name),
            mode,
            *args,
            **keywords,
        )

    eager = [(keras.Layer, "__call__", called), (tf.GradientTape, "gradient", differentiated)]
    changes = [
        *(() if watcher.compiles else eager),
        (BaseOptimizer, "apply", applied),
        (h5py.File, "__init__", opened),
        # These write through TensorFlow's own file system, which the sandbox does not see.
        (tf.summary, "create_file_writer", lambda *_, **__: tf.summary.create_noop_writer()),
        (tf.train.CheckpointManager, "save", lambda *_, **__: None),
        (tf.train.Checkpoint, "save", lambda *_, **__: None),
        (keras.callbacks.TensorBoard, "set_model", keras.callbacks.Callback.set_model),
        *(
            (keras.callbacks.TensorBoard, name, lambda *_, **__: None)
            for name in vars(keras.callbacks.TensorBoard)
            if name.startswith("on_")
        ),
    ]
    with ExitStack() as stack:
        stack.callback(tf.config.run_functions_eagerly, tf.config.functions_run_eagerly())
        tf.config.run_functions_eagerly(not watcher.compiles)
        for change in (*changes, *(_in_order(watcher) if watcher.repeatable else ())):
            stack.enter_context(replaced(*change))
        yield


def _is_part(layer: Any, watcher: Watcher) -> bool:
    return any(
        layer is x for model in watcher.models for x in model._flatten_layers(include_self=False)
    )


def _in_order(watcher: Watcher) -> list[tuple[Any, str, Any]]:
    fit, from_folder = keras.Model.fit, keras.utils.image_dataset_from_directory

    def unshuffled(data: Any, *_: Any, **__: Any) -> Any:
        watcher.shuffles = True
        return data

    def fitted(*args: Any, **keywords: Any) -> Any:
        given = inspect.signature(fit).bind(*args, **keywords).arguments
        watcher.shuffles |= bool(given.get("shuffle", True)) and not isinstance(
            given["x"], tf.data.Dataset
        )
        return fit(**given | {"shuffle": False})

    def images(*args: Any, **keywords: Any) -> Any:
        given = inspect.signature(from_folder).bind(*args, **keywords).arguments
        watcher.shuffles |= bool(given.get("shuffle", True))
        # A split rests on the seeded order of the files, which a translation keeps.
        return from_folder(**given | ({} if given.get("validation_split") else {"shuffle": False}))

    homes = (keras.utils, keras.preprocessing, tf.keras.utils, tf.keras.preprocessing)
    return [
        (tf.data.Dataset, "shuffle", unshuffled),
        (keras.Model, "fit", fitted),
        *((home, from_folder.__name__, images) for home in homes),
    ]


@contextmanager
def samplers(watcher: Watcher) -> Iterator[None]:
    """Makes the script's own draws those of `watcher`."""

    def normal(shape: Any, mean: Any = 0.0, stddev: Any = 1.0, **_: Any) -> Any:
        return tf.constant(watcher.draw("normal", shape), "float32") * stddev + mean

    def uniform(shape: Any, minval: Any = 0.0, maxval: Any = 1.0, **_: Any) -> Any:
        return tf.constant(watcher.draw("uniform", shape), "float32") * (maxval - minval) + minval

    with ExitStack() as stack:
        for home in {tf.random, keras.random, tf.keras.random}:
            for ours in (normal, uniform):
                sampler = watcher.sampler(getattr(home, ours.__name__), ours)
                stack.enter_context(replaced(home, ours.__name__, sampler))
        yield


class _Aligner:
    """Turns off what Keras's optimizers compute unlike the others."""

    def __init__(self, watcher: Watcher) -> None:
        self.alike = watcher.alike
        self.rates: dict[int, float] = {}

    @contextmanager
    def aligned(self, optimizer: Any) -> Iterator[None]:
        if "sgd-momentum" in self.alike and isinstance(optimizer, keras.optimizers.SGD):
            rate = float(optimizer.learning_rate)
            for velocity in (x for x in getattr(optimizer, "momentums", ()) if x is not None):
                velocity.assign(velocity * rate / (self.rates.get(id(optimizer)) or rate or 1))
            self.rates[id(optimizer)] = rate
        with ExitStack() as stack:
            if "adam-epsilon" in self.alike and isinstance(optimizer, keras.optimizers.Adam):
                correction = math.sqrt(1 - optimizer.beta_2 ** (int(optimizer.iterations) + 1))
                stack.enter_context(replaced(optimizer, "epsilon", optimizer.epsilon * correction))
            yield
