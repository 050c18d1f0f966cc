"""The layers of `equinox.nn` that work on vectors, and its containers. Their keys are gone."""

from __future__ import annotations

import ast
import functools
from typing import Any

from equinox import nn

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.equinox.reading.composites import composite
from tensorlift.frameworks.equinox.reading.dialect import DIALECT, reads
from tensorlift.frameworks.jax.lifting import read_dtype
from tensorlift.lifting.arrays import as_tuple, is_sequence
from tensorlift.lifting.rules import (
    applied,
    complement,
    read_settings,
    require,
    series,
    spread,
)
from tensorlift.pivot import ops
from tensorlift.pivot.code import OMIT, Code, conditional, same, starred, to_node, unless, variable
from tensorlift.pivot.evidence import examples, fixed, is_tensor, known, was
from tensorlift.pivot.info import TensorType
from tensorlift.pivot.models import NewChain
from tensorlift.pivot.notes import note
from tensorlift.pivot.statements import fresh_name, read_names

_MOST_SPELLED_OUT = 4


def require_single_precision(dtype: Any) -> None:
    require("dtype", read_dtype(dtype, "float32"), "float32")


def is_scalar(size: Any) -> bool:
    return (isinstance(size, str) or was(size, str)) and fixed(size) == "scalar"


def _linear_parts(in_features: Any, out_features: Any, bias: Any) -> list[Code]:
    takes, gives = is_scalar(in_features), is_scalar(out_features)
    sizes = {
        "in_features": 1 if takes else in_features,
        "out_features": 1 if gives else out_features,
    }
    return [
        *[ops.expand_dims.layer(axis=-1)] * takes,
        ops.dense.layer(**sizes, bias=bias),
        *[ops.squeeze.layer(axis=-1)] * gives,
    ]


@reads(nn.Linear)
def _linear(in_features: Any, out_features: Any, use_bias: Any = True, dtype: Any = None) -> Any:
    require_single_precision(dtype)
    return series(*_linear_parts(in_features, out_features, use_bias))


@reads(nn.Lambda)
def _function(fn: Any) -> Any:
    if any(map(DIALECT.is_layer, examples(fn))):
        raise UnsupportedError(
            "a layer in the place of a function has no translation",
            help="put the layers in a `Sequential`",
        )
    return ops.call_function.layer(function=fn)


@reads(nn.MLP)
def _mlp(
    in_size: Any, out_size: Any, width_size: Any, depth: Any, activation: Any = None,
    final_activation: Any = None, use_bias: Any = True, use_final_bias: Any = True,
    dtype: Any = None,
) -> Any:  # fmt: skip
    require_single_precision(dtype)

    def hidden(size: Any) -> list[Code]:
        function = ops.relu.layer() if activation is None else _function(activation)
        return [*_linear_parts(size, width_size, use_bias), function]

    first = [ops.expand_dims.layer(axis=-1)] * is_scalar(in_size)
    in_size, depth = 1 if first else in_size, known(depth)
    if isinstance(depth, int) and depth <= _MOST_SPELLED_OUT:
        body = [part for at in range(depth) for part in hidden(width_size if at else in_size)]
    else:
        name = fresh_name("i", read_names(to_node([in_size, width_size, use_bias, activation])))
        size = (
            in_size
            if same(in_size, width_size)
            else conditional(variable(name), width_size, in_size)
        )
        loop = ast.comprehension(
            ast.Name(name, ast.Store()), to_node(variable("range")(depth)), [], 0
        )
        body = [starred(ast.ListComp(to_node(series(*hidden(size))), [loop]))]
    size = width_size if same(in_size, width_size) else conditional(depth, width_size, in_size)
    last = _linear_parts(size, out_size, use_final_bias)
    if final_activation is not None and not same(depth, 0):  # Equinox skips it at depth 0.
        last.append(conditional(depth, _function(final_activation), ops.identity.layer()))
    return NewChain([*map(to_node, [*first, *body, *last])])


reads(nn.Sequential)(lambda layers: NewChain(spread(layers)))
reads(nn.Identity)(lambda *_args, **_keywords: ops.identity.layer())


@reads(nn.Dropout)
def _dropout(p: Any = 0.5, inference: Any = False) -> Any:
    """`inference_mode` sets the flag anew, as the model's mode does in the target."""
    return ops.dropout.layer(rate=p)


@reads(nn.Embedding)
def _embedding(
    num_embeddings: Any, embedding_size: Any, weight: Any = None, dtype: Any = None
) -> Any:
    if weight is not None:
        raise UnsupportedError(
            "an embedding with given values has no translation",
            help="construct it by its sizes, and pass the trained model as `weights`",
        )
    require_single_precision(dtype)
    return ops.embedding.layer(count=num_embeddings, width=embedding_size, padding_index=None)


@reads(nn.PReLU)
def _prelu(init_alpha: Any = 0.25) -> Any:
    slope = init_alpha if is_tensor(init_alpha) else ops.tensor(init_alpha, dtype="float32")
    return composite("PReLU", slope)


# Norms


def _count_axes(shape: Any) -> int:
    if not is_sequence(shape):
        return 1
    counts = {len(seen) for seen in examples(shape)}
    require("one number of axes", len(counts), 1)
    return counts.pop()


@reads(nn.LayerNorm)
def _layer_norm(
    shape: Any, eps: Any = 1e-5, use_weight: Any = True, use_bias: Any = True, dtype: Any = None,
    *, elementwise_affine: Any = None,
) -> Any:  # fmt: skip
    require_single_precision(dtype)
    if elementwise_affine is not None:
        use_weight = use_bias = elementwise_affine
    axes = _count_axes(shape)
    size = shape[0] if axes == 1 and is_sequence(shape) else as_tuple(shape)
    return ops.layer_norm.layer(axes=axes, shape=size, epsilon=eps, scale=use_weight, bias=use_bias)


@reads(nn.RMSNorm)
def _rms_norm(
    shape: Any, eps: Any = 1e-5, use_weight: Any = True, use_bias: Any = True, dtype: Any = None
) -> Any:
    require_single_precision(dtype)
    require("the number of axes", _count_axes(shape), 1)
    width = shape[0] if is_sequence(shape) else shape
    if same((use_weight, use_bias), (True, False)):
        return ops.rms_norm.layer(shape=width, epsilon=eps)
    flags = {"use_weight": unless(use_weight, True), "use_bias": unless(use_bias, True)}
    return composite("RMSNorm", width, eps=unless(eps, 1e-5), **flags)


@reads(nn.GroupNorm)
def _group_norm(
    groups: Any, channels: Any = None, eps: Any = 1e-5, channelwise_affine: Any = True,
    dtype: Any = None,
) -> Any:  # fmt: skip
    require_single_precision(dtype)
    shared = {"rank": None, "groups": groups, "epsilon": eps, "channels_last": False}
    if channels is None:
        return ops.normalize_groups.layer(**shared)
    return ops.group_norm.layer(in_channels=channels, affine=channelwise_affine, **shared)


@reads(nn.BatchNorm)
def _batch_norm(
    input_size: Any, axis_name: Any, eps: Any = 1e-5, channelwise_affine: Any = True,
    momentum: Any = 0.99, inference: Any = False, dtype: Any = None, mode: Any = "legacy",
) -> Any:  # fmt: skip
    require_single_precision(dtype)
    how = "does not correct for their start" if same(mode, "batch") else "trains by the batch's own"
    message = f"the running statistics are the layer's, with no `State`, and the target {how}"
    note("declared", "running-statistics", message)
    return ops.batch_norm.layer(
        rank=None, in_channels=input_size, epsilon=eps, momentum=complement(momentum),
        affine=channelwise_affine, channels_last=False,
    )  # fmt: skip


# Calls and members


@DIALECT.layer_calls(nn.Dropout, nn.BatchNorm)
def _call_with_mode(
    layer: Code, x: Any, *, inference: Any = None, deterministic: Any = None
) -> Any:
    flag = inference if deterministic is None else deterministic
    return applied(layer, x, inference=OMIT if flag is None else flag)


@DIALECT.layer_calls(nn.Linear, nn.MLP)
def _call_on_vector(layer: Code, x: Any) -> Any:
    if any(seen.rank > 1 for seen in examples(x) if isinstance(seen, TensorType)):
        raise UnsupportedError(
            "this layer takes a vector, and multiplies a matrix from the left",
            help="map it over the rows with `jax.vmap`",
        )
    return applied(layer, x)


def _weight(attribute: str, layer: Code) -> Any:
    if was(layer, nn.Embedding) and attribute == "weight":
        return ops.layer_weight(layer, kind="embedding", name="table")
    if was(layer, nn.Linear):
        held = ops.layer_weight(
            layer, kind="dense", name="kernel" if attribute == "weight" else "bias"
        )
        return ops.swap_axes(held, first=-2, second=-1) if attribute == "weight" else held
    raise UnsupportedError(
        f"reading this layer's `.{attribute}` has no translation",
        help="call the layer, or hold the array in a field of your own",
    )


for _attribute in ("weight", "bias"):
    DIALECT.layer_attributes(_attribute)(functools.partial(_weight, _attribute))


@DIALECT.layer_attributes("layers")
def _members(holder: Code) -> Any:
    require("`.layers` of anything but a `Sequential`", was(holder, nn.Sequential), True)
    return holder


_SAME = "in_features out_features in_channels out_channels groups stride dilation"
read_settings(
    DIALECT,
    {name: name for name in _SAME.split()}
    | {
        "kernel_size": "kernel", "eps": "epsilon", "p": "rate", "embedding_size": "width",
        "num_embeddings": "count", "hidden_size": "units", "input_size": "in_features",
        "num_heads": "heads", "query_size": "in_features",
    },
    per_axis=("kernel_size", "stride", "dilation"),
)  # fmt: skip
