"""Keras's models, containers and weights, and the lookup of a name in each of its namespaces."""

from __future__ import annotations

import ast
import functools
import sys
from collections.abc import Callable
from typing import Any

import keras
from keras.src.backend.common import get_keras_mask

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.keras.reading.classes import Static, prepare
from tensorlift.lifting.dialect import Dialect
from tensorlift.lifting.rules import declare_initializers, read_settings, require, spread
from tensorlift.passes.references import References
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, to_node
from tensorlift.pivot.evidence import fixed, is_tensor, known, was
from tensorlift.pivot.info import TensorType, info
from tensorlift.pivot.models import AddLayers, NewChain, NewModel, NewVariable, Program
from tensorlift.pivot.notes import current_origin, note
from tensorlift.pivot.statements import assign

_ROOTS = {
    "keras": keras,
    "ops": keras.ops,
    "layers": keras.layers,
    "tf": sys.modules.get("tensorflow"),
}


def find(*paths: str) -> list[Any]:
    """The objects at dotted paths such as `tf.nn.relu`, as far as they are installed."""
    found = []
    for path in paths:
        root, *names = path.split(".")
        found.append(
            functools.reduce(lambda owner, name: getattr(owner, name, None), names, _ROOTS[root])
        )
    return [value for value in found if value is not None]


def _dtype_name(value: Any) -> str | None:
    is_dtype = any(isinstance(value, kind) for kind in find("tf.DType"))
    return str(value.name) if is_dtype else None


class MaskedType(TensorType):
    """The type of a tensor that had one of Keras's masks attached."""


def _tensor_type(value: Any) -> TensorType | None:
    if isinstance(value, keras.KerasTensor | keras.Variable) or keras.ops.is_tensor(value):
        shape = tuple(size if isinstance(size, int) else None for size in value.shape)
        kind = TensorType if get_keras_mask(value) is None else MaskedType
        return kind(shape, keras.backend.standardize_dtype(value.dtype))
    return None


preparations: list[Callable[[ast.stmt, Static], None]] = []
"""Rewrites that bring a statement into the form that a rule takes."""


def _prepare(tree: ast.stmt, static: Static) -> None:
    for rewrite in (*preparations, prepare):
        rewrite(tree, static)


DIALECT = Dialect(
    name="keras",
    packages=("keras", "tensorflow"),
    layer_class=keras.layers.Layer,
    variable_classes=(keras.Variable,),
    bases={keras.Model: False, keras.layers.Layer: False, keras.Sequential: True},
    tensor_type=_tensor_type,
    dtype_name=_dtype_name,
    prepare=_prepare,
    takes_more_inputs=(),
    channels_last=True,
    implicit_sizes=True,
    tensor_classes=tuple(find("tf.Tensor")),
    shape_classes=tuple(find("tf.TensorShape")),
    idle_keywords=("name",),
    tuple_fields=("values", "indices"),
)


def reads(*paths: str) -> Any:
    """Registers a rule for each of the objects at `paths`."""
    return DIALECT.calls(*find(*paths))


def read_options(options: dict[str, Any]) -> None:
    """Checks the keywords that every layer takes and that leave its function as it is."""
    for name, value in options.items():
        if name.endswith("_initializer") or name == "unit_forget_bias":
            declare_initializers()
        elif name.endswith(("_regularizer", "_constraint")):
            if known(value) is not None:
                note(
                    "declared", "regularizers", f"`{name}` is left out; add it to the training loop"
                )
        elif name == "data_format":
            require(name, value, None, "channels_last")
        elif name == "dtype":
            require(name, value, None, "float32")
        elif name == "trainable":
            require(name, value, True)
        elif name not in ("name", "seed", "input_length", "unroll", "use_cudnn"):
            raise UnsupportedError(f"the argument `{name}` has no translation", help="leave it out")


def _constraint(*_args: Any, **_keywords: Any) -> str:
    """Stands for a constraint, which `read_options` declares."""
    return "constraint"


DIALECT.calls(*filter(callable, vars(keras.constraints).values()))(_constraint)


@reads("keras.Input")
def _input(shape: Any, batch_size: Any = None, dtype: Any = None, name: Any = None) -> Any:
    return ops.model_input(shape=shape, dtype=dtype)


@reads("layers.InputLayer")
def _input_layer(
    shape: Any = None, *, input_shape: Any = None, dtype: Any = None, name: Any = None
) -> Any:
    return ops.model_input.layer(shape=input_shape if shape is None else shape, dtype=dtype)


@reads("keras.Sequential")
def _sequential(layers: Any = None, name: Any = None) -> Any:
    chain = NewChain([] if layers is None else spread(layers))
    info(chain).label = name if isinstance(name, str) else None
    return chain


@reads("keras.Model")
def _model(inputs: Any, outputs: Any, name: Any = None) -> Any:
    return NewModel(to_node([*inputs] if isinstance(inputs, tuple) else inputs), to_node(outputs))


@DIALECT.layer_methods("add")
def _add(chain: Code, layer: Any) -> Any:
    return AddLayers(to_node(chain), [to_node(layer)])


@DIALECT.layer_methods("add_weight")
def _add_weight(
    _owner: Code,
    shape: Any = (),
    initializer: Any = "glorot_uniform",
    *,
    trainable: Any = True,
    regularizer: Any = None,
    constraint: Any = None,
    **options: Any,
) -> Any:
    initializer = "glorot_uniform" if initializer is None else initializer
    read_options(options | {"weight_regularizer": regularizer, "weight_constraint": constraint})
    constants, start = {"zeros": 0, "zero": 0, "ones": 1, "one": 1}, known(initializer)
    if isinstance(start, str) and start in constants:
        value = ops.full(constants[start], shape=shape, dtype="float32")
    else:
        value = ops.initial_weight(shape=shape, initializer=initializer)
    return NewVariable(to_node(value), "trained" if fixed(trainable) else "frozen")


read_settings(
    DIALECT,
    {
        "units": "units out_features", "filters": "out_channels", "kernel_size": "kernel",
        "strides": "stride", "dilation_rate": "dilation", "pool_size": "kernel", "rate": "rate",
        "input_dim": "count", "output_dim": "width", "epsilon": "epsilon", "num_heads": "heads",
    },
    per_axis=("kernel_size", "strides", "dilation_rate", "pool_size"),
)  # fmt: skip
DIALECT.layer_attributes("name")(lambda _layer: "layer")  # It serves only to make other names.
for _name in ("dtype", "compute_dtype", "variable_dtype"):
    # `read_options` lets no other through.
    DIALECT.layer_attributes(_name)(lambda _layer: "float32")


@DIALECT.layer_attributes("layers")
def _members(holder: Code) -> Any:
    require("`.layers` of anything but a `Sequential`", was(holder, keras.Sequential), True)
    return holder


@DIALECT.finishers.append
def _require_plain_members(program: Program) -> None:
    """Keras leaves the `Input` out of `layers`, so positions in such a chain would be off."""
    references = References(program)
    for chain in references.inspected():
        items = references.items(chain) if isinstance(chain, NewChain) else []
        ends = (end for item in items for end in references.sources(item))
        if any(getattr(end, "definition", None) is ops.model_input for end in ends):
            raise UnsupportedError(
                "the `layers` of a `Sequential` that starts with an `Input` have no translation",
                origin=info(chain).origin,
                help="leave the `Input` out",
            )


@reads("keras.Variable")
def _variable(initializer: Any, *, dtype: Any = None, trainable: Any = True) -> Any:
    require("dtype", dtype, None, "float32")
    value = initializer if is_tensor(initializer) else ops.tensor(initializer, dtype="float32")
    return NewVariable(to_node(value), "trained" if fixed(trainable) else "frozen")


@reads("tf.Variable")
def _raw_variable(*_args: Any, **_keywords: Any) -> Any:
    raise UnsupportedError(
        "Keras 3 neither trains nor saves a `tf.Variable`, so it is none of the model's weights",
        help="write `keras.Variable`, which takes the same first argument",
    )


@DIALECT.layer_methods("compute_mask")
def _compute_mask(*_args: Any, **_keywords: Any) -> Any:
    raise UnsupportedError(
        "a Keras mask that leaves a layer of your own has no translation",
        help="compute the mask in the model's `call`, and pass it to the layers that need it",
    )


@DIALECT.layer_methods("add_loss")
def _add_loss(owner: Code, loss: Code) -> ast.stmt:
    origin = current_origin()
    name = f"added_loss_{origin.line if origin else 0}"
    note("changed", "added-loss", f"each call leaves this term in `{name}`; add it to your loss")
    return assign(getattr(owner, name), loss)
