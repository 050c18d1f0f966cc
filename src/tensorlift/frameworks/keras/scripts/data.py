"""Plain `tf.data` pipelines, and Keras's folders of images."""

from __future__ import annotations

import ast
from typing import Any

import keras
import tensorflow as tf

from tensorlift.frameworks.keras.scripts.table import methods, prepares, reads
from tensorlift.lifting.rules import mode, require
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, builtin, same, to_node, unless, variable
from tensorlift.pivot.info import clone, info, inherit
from tensorlift.pivot.notes import note
from tensorlift.pivot.statements import parameters
from tensorlift.scripting.dialect import pure
from tensorlift.scripting.lowering import data as arrays
from tensorlift.scripting.lowering import images, np
from tensorlift.scripting.preparing import arguments_of, callee
from tensorlift.scripting.script import Script

_FROM_FOLDER = keras.utils.image_dataset_from_directory

reads(tf.data.Dataset.from_tensor_slices)(pure(lambda tensors: ops.array_dataset(tensors)))
methods(tf.data.Dataset, "prefetch")(pure(lambda data, buffer_size: data))
methods(tf.data.Dataset, "cache")(lambda data: data)
methods(tf.data.Dataset, "cardinality")(pure(lambda data: ops.from_host(builtin("len")(data))))


reads(keras.utils.to_categorical)(
    pure(lambda x, num_classes=None: arrays.to_categorical(x, unless(num_classes, None)))
)


@reads(keras.datasets.mnist.load_data)
def _mnist() -> Any:
    note("changed", "download", "the data set is read from Keras's cache, and not downloaded")
    return arrays.load_mnist()


@methods(tf.data.Dataset, "map")
@pure
def _map(
    data: Code, map_func: Any, num_parallel_calls: Any = None, deterministic: Any = None
) -> Any:
    return ops.mapped(data, map_func)


@methods(tf.data.Dataset, "shuffle")
@pure
def _shuffle(
    data: Code, buffer_size: Any, seed: Any = None, reshuffle_each_iteration: Any = True
) -> Any:
    require("reshuffle_each_iteration", reshuffle_each_iteration, True)
    note("changed", "shuffle", "all examples are shuffled, however small the buffer was")
    return ops.shuffled(data)


@methods(tf.data.Dataset, "batch")
@pure
def _batch(data: Code, batch_size: Any, drop_remainder: Any = False) -> Any:
    return ops.batches(data, size=batch_size, shuffle=False, drop_last=drop_remainder, collate=None)


@reads(_FROM_FOLDER)
@pure
def _folder(
    directory: Any, *, label_mode: Any = "int", color_mode: Any = "rgb", batch_size: Any = 32,
    image_size: Any = (256, 256), shuffle: Any = True, seed: Any = None,
    validation_split: Any = None, subset: Any = None, verbose: Any = True,
) -> Any:  # fmt: skip
    note(
        "changed",
        "decoding",
        "Pillow decodes the images, which in a JPEG may move a pixel by a few levels",
    )
    colors = mode("color_mode", color_mode, {"rgb": "RGB", "grayscale": "L", "rgba": "RGBA"})

    def examples(validation: bool) -> Any:
        transform = _function(["image"], images.bilinear_pixels(variable("image"), image_size))
        found = ops.image_dataset(directory, mode=colors, transform=transform)
        if validation_split is not None:
            found = images.split_images(
                found, validation_split, seed if shuffle else None, validation
            )
        label = variable("label")
        one_hot = np.eye(builtin("len")(images.class_names(directory)), dtype="float32")[label]
        labels = mode(
            "label_mode",
            label_mode,
            {"int": None, "binary": np.float32([label]), "categorical": one_hot},
        )
        if labels is not None:
            found = ops.mapped(found, _function(["image", "label"], (variable("image"), labels)))
        mixes = shuffle if not (validation and same(subset, "both")) else False
        return ops.batches(found, size=batch_size, shuffle=mixes, drop_last=False, collate=None)

    require("a folder without batches", batch_size is None, False)
    parts = mode(
        "subset",
        subset,
        {None: [False], "training": [False], "validation": [True], "both": [False, True]},
    )
    return examples(*parts) if len(parts) == 1 else tuple(map(examples, parts))


def _function(names: list[str], body: Any) -> ast.Lambda:
    return ast.Lambda(parameters(names), to_node(body))


@prepares
def _read_class_names(script: Script) -> None:
    scopes, resolver = script.scopes(), script.resolver()
    for node in [*ast.walk(script.top)]:
        if (
            isinstance(node, ast.Attribute)
            and node.attr == "class_names"
            and isinstance(node.value, ast.Name)
        ):
            sources = (
                getattr(scopes.statement(binder), "value", None)
                for binder in scopes.binders(node.value)
            )
            made = next((call for call in sources if callee(call, resolver) is _FROM_FOLDER), None)
            if isinstance(made, ast.Call) and info(node).observed:
                folder = clone(arguments_of(made, _FROM_FOLDER)["directory"])
                scopes.replace(node, inherit(to_node(images.class_names(folder)), node))
