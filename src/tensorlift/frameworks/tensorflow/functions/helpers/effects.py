"""Hand-written derivative rules, and printing."""

import functools
from typing import Any

import tensorflow as tf


def with_gradient(backward: Any) -> Any:
    """A decorator: `backward(*arguments, *cotangents)` gives the gradients of the arguments."""

    def decorate(function: Any) -> Any:
        @functools.wraps(function)
        @tf.custom_gradient
        def differentiable(*arguments: Any) -> Any:
            # `tf.custom_gradient` keeps AutoGraph from reaching these two.
            forward, pull_back = function, backward
            if not tf.executing_eagerly():
                forward, pull_back = tf.function(function), tf.function(backward)
            results = forward(*arguments)

            def gradient(*cotangents: Any) -> Any:
                dense = [
                    tf.zeros_like(result) if cotangent is None else tf.convert_to_tensor(cotangent)
                    for result, cotangent in zip(tf.nest.flatten(results), cotangents)
                ]
                return pull_back(*arguments, *dense)

            return results, gradient

        return differentiable

    return decorate


def print_values(text: str, /, *values: Any, **named: Any) -> None:
    """Prints `text` with the values filled in, whenever the code runs."""
    leaves = tf.nest.flatten((values, named))

    def show(*tensors: Any) -> None:
        arrays = iter(tensors)
        shown = [next(arrays).numpy() if tf.is_tensor(leaf) else leaf for leaf in leaves]
        positional, keywords = tf.nest.pack_sequence_as((values, named), shown)
        print(text.format(*positional, **keywords))

    tf.py_function(show, [tf.stop_gradient(leaf) for leaf in leaves if tf.is_tensor(leaf)], [])
