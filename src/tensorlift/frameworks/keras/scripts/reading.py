"""A Keras or TensorFlow script to the pivot: seeds, tensors on the host, models and files."""

from __future__ import annotations

import ast
from typing import Any

import keras
import tensorflow as tf

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.keras.scripts import data, fitting, losses, optimizers, tapes  # noqa: F401
from tensorlift.frameworks.keras.scripts.table import DIALECT, attributes, methods, prepares, reads
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, to_node
from tensorlift.pivot.info import TensorType, inherit
from tensorlift.pivot.notes import note
from tensorlift.scripting.dialect import pure
from tensorlift.scripting.preparing import calls_in, seen_as
from tensorlift.scripting.script import Script

__all__ = ["DIALECT"]

reads(keras.utils.set_random_seed)(lambda seed: ops.set_seed(seed=seed, everything=True))
reads(tf.random.set_seed)(lambda seed: ops.set_seed(seed=seed, everything=False))
reads(tf.config.list_physical_devices)(lambda device_type=None: [])
reads(keras.ops.convert_to_numpy)(pure(lambda x: ops.to_host(x)))
methods(TensorType, "numpy")(pure(lambda x: ops.to_host(x)))


@reads(
    keras.backend.clear_session, tf.config.experimental.enable_op_determinism,
    tf.config.experimental.set_memory_growth, tf.config.threading.set_intra_op_parallelism_threads,
    tf.config.threading.set_inter_op_parallelism_threads,
)  # fmt: skip
def _setting(*_args: Any, **_keywords: Any) -> None:
    """How TensorFlow runs is no concern of another framework."""


methods(keras.Model, "summary")(lambda model, **_: ops.show_model(model))
methods(keras.Layer, "count_params")(pure(lambda model: ops.count_weights(model)))
methods(keras.Layer, "get_weights")(lambda model: ops.get_weights(model))
methods(keras.Layer, "set_weights")(lambda model, weights: ops.set_weights(model, weights))
methods(keras.Model, "load_weights")(lambda model, filepath: ops.load_weights(model, filepath))
methods(keras.Model, "build")(lambda model, input_shape=None: None)
attributes(keras.Layer, "trainable_weights", "trainable_variables")(
    lambda model: ops.model_weights(model)
)


@methods(keras.Model, "save_weights")
def _save(model: Code, filepath: Any, overwrite: Any = True) -> Any:
    return ops.save_weights(model, filepath)


@methods(keras.Model, "save")
def _save_whole(model: Code, filepath: Any, overwrite: Any = True) -> Any:
    note("changed", "saving", "only the weights are saved, and not the model or its optimizer")
    return ops.save_weights(model, filepath)


@methods(keras.Model, "compile", "fit", "evaluate", "predict")
def _left_over(*_args: Any, **_keywords: Any) -> Any:
    raise UnsupportedError(
        "this call rests on a model or a `compile` that has no translation", help="write it by hand"
    )


@prepares
def _read_penalties(script: Script) -> None:
    resolver = script.resolver()
    for call in calls_in(script):
        match call:
            case ast.Call(function, [ast.Attribute(model, "losses")]) if script.entry_of(model):
                if resolver.static(function) in (sum, tf.add_n, tf.reduce_sum, keras.ops.sum):
                    penalty = seen_as(ops.penalty(model), TensorType((), "float32"))
                    script.scopes().replace(call, inherit(to_node(penalty), call))
