"""The tables of rules for Keras's and TensorFlow's scripts."""

from __future__ import annotations

import functools
from typing import Any

import keras
import tensorflow as tf

from tensorlift.frameworks.keras.reading import DIALECT as MODELS
from tensorlift.scripting.dialect import ScriptDialect


def _is_loss_class(value: Any) -> bool:
    is_loss = isinstance(value, type) and issubclass(value, keras.losses.Loss)
    return is_loss and DIALECT.functions.get(value) is not None


DIALECT = ScriptDialect(
    models=MODELS,
    companions=("tensorflow_datasets", "tensorflow_addons", "tensorflow_hub", "keras_hub"),
    stand_in=lambda kind: tf.ones([size or 1 for size in kind.shape], kind.dtype),
    is_data=lambda value: isinstance(value, tf.data.Dataset),
    is_loss_class=_is_loss_class,
    decorators=(tf.function,),
    keeps_mode=False,
)
methods, attributes, prepares = DIALECT.methods, DIALECT.attributes, DIALECT.preparations.append


def reads(*keys: Any) -> Any:
    return DIALECT.functions(*keys)


def bound(rule: Any, *args: Any, **keywords: Any) -> Any:
    """`rule` with its first arguments given, which may be tried out like any pure one."""
    made = functools.partial(rule, *args, **keywords)
    vars(made)["pure"] = True
    return made
