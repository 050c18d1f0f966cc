"""`keras.layers`, and the activations that they take by name or as functions."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable
from typing import Any

from tensorlift.frameworks.keras.reading.dialect import reads
from tensorlift.frameworks.keras.reading.registering import (
    LAST,
    in_each_rank,
    layer,
    padding_mode,
)
from tensorlift.lifting.rules import complement, declare_initializers, mode, require, series
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, is_static, same, to_node, variable
from tensorlift.pivot.definitions import attributes_of
from tensorlift.pivot.evidence import compact, entries, examples, fixed, known
from tensorlift.pivot.info import clone
from tensorlift.pivot.nodes import NewLayer, Op
from tensorlift.pivot.signatures import defaults
from tensorlift.pivot.statements import parameters, read_names

_SAME_NAME = (
    "relu relu6 sigmoid tanh selu silu mish softplus softsign hard_sigmoid hard_silu hard_tanh "
    "log_sigmoid"
)
ACTIVATIONS: dict[str, Callable[[], Code]] = {
    **{name: getattr(ops, name).layer for name in _SAME_NAME.split()},
    "swish": ops.silu.layer,
    "hard_swish": ops.hard_silu.layer,
    "exponential": ops.exp.layer,
    "hard_shrink": lambda: ops.hard_shrink.layer(level=0.5),
    "soft_shrink": lambda: ops.soft_shrink.layer(level=0.5),
    "tanh_shrink": ops.tanh_shrink.layer,
    "celu": lambda: ops.celu.layer(alpha=1.0),
    "elu": lambda: ops.elu.layer(alpha=1.0),
    "gelu": lambda: ops.gelu.layer(approximate=False),
    "leaky_relu": lambda: ops.leaky_relu.layer(slope=0.2),
    "softmax": lambda: ops.softmax.layer(axis=-1),
    "log_softmax": lambda: ops.log_softmax.layer(axis=-1),
}


def activated(activation: Any) -> list[Any]:
    """The layers that an `activation` argument adds. One that is not a constant stays open."""
    activation = known(activation)
    if activation is None or same(activation, "linear"):
        return []
    if isinstance(activation, str):
        return [mode("activation", activation, ACTIVATIONS)()]
    match to_node(activation):
        case NewLayer():
            return [activation]
        case ast.Lambda(arguments, Op(operands=[ast.Name(name)]) as body) if (
            name == arguments.args[0].arg
        ):
            if is_static([*attributes_of(body).values()]):
                return [NewLayer(body.definition, body.attributes)]
    for example in examples(activation):
        if isinstance(example, str):
            require("activation", example, "linear", *ACTIVATIONS)
    return [ops.activation.layer(function=activation)]


# Activations and dropout


@layer("Activation")
@reads("keras.activations.get")
def _activation(activation: Any) -> Any:
    return series(*activated(activation) or [ops.identity.layer()])


@layer("ReLU")
def _relu(max_value: Any = None, negative_slope: Any = 0, threshold: Any = 0) -> Any:
    require("threshold", threshold, 0)
    if max_value is None and not same(negative_slope, 0):
        return ops.leaky_relu.layer(slope=negative_slope)
    require("negative_slope", negative_slope, 0)
    if max_value is None or same(max_value, 6):
        return (ops.relu if max_value is None else ops.relu6).layer()
    return (
        ops.relu.layer() if fixed(max_value) is None else ops.bounded.layer(low=0, high=max_value)
    )


@layer("LeakyReLU")
def _leaky_relu(negative_slope: Any = 0.3, *, alpha: Any = None) -> Any:
    return ops.leaky_relu.layer(slope=negative_slope if alpha is None else alpha)


layer("ELU")(lambda alpha=1.0: ops.elu.layer(alpha=alpha))
layer("Softmax")(lambda axis=-1: ops.softmax.layer(axis=axis))
layer("Identity")(lambda: ops.identity.layer())
layer("AlphaDropout")(lambda rate: ops.alpha_dropout.layer(rate=rate))
layer("GaussianDropout")(lambda rate: ops.gaussian_dropout.layer(rate=rate))
layer("GaussianNoise")(lambda stddev: ops.gaussian_noise.layer(deviation=stddev))
layer("UnitNormalization")(lambda axis=-1: ops.normalize.layer(axis=axis, epsilon=1e-7))


@in_each_rank("SpatialDropout{}D")
def _spatial_dropout(rank: int, rate: Any) -> Any:
    if rank == 1:  # Mostly between an embedding and a recurrent layer, which need no transposes.
        return ops.step_dropout.layer(rate=rate)
    return ops.channel_dropout.layer(rate=rate, rank=rank, **LAST)


def _as_layer(function: ast.expr) -> Code | None:
    """The layer for `lambda x: pool(x, ...)`, which can then follow a change of layout."""
    match function:
        case ast.Lambda(arguments, Op(operands=[ast.Name(name)]) as body) if (
            name == arguments.args[0].arg
        ):
            # A default holds the value of now, and so does a layer's attribute.
            bound = defaults(function)
            used = set().union(*map(read_names, body.attributes))
            if name not in used and len(arguments.args) == len(bound) + 1:
                for entry in body.attributes:
                    entry.value = _Defaults(bound).visit(entry.value)
                return Code(NewLayer(body.definition, body.attributes))
    return None


class _Defaults(ast.NodeTransformer):
    def __init__(self, bound: dict[str, ast.expr]) -> None:
        self.bound = bound

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return clone(self.bound[node.id]) if node.id in self.bound else node


@layer("Lambda")
def _lambda(function: Any, output_shape: Any = None, *, arguments: Any = None) -> Any:
    if arguments is None and (made := _as_layer(to_node(function))) is not None:
        return made
    if arguments is not None:
        call = ast.Call(to_node(function), [to_node(variable("tensor"))], [])
        call.keywords.append(ast.keyword(None, to_node(arguments)))
        function = ast.Lambda(parameters(["tensor"]), call)
    return ops.call_function.layer(function=function)


# Layers with weights


@layer("Dense")
def _dense(units: Any, activation: Any = None, use_bias: Any = True) -> Any:
    return [
        ops.dense.layer(in_features=None, out_features=units, bias=use_bias),
        *activated(activation),
    ]


@in_each_rank("Conv{}D")
def _conv(
    rank: int,
    filters: Any,
    kernel_size: Any,
    strides: Any = 1,
    padding: Any = "valid",
    *,
    dilation_rate: Any = 1,
    groups: Any = 1,
    activation: Any = None,
    use_bias: Any = True,
) -> Any:
    made = ops.conv.layer(
        rank=rank, in_channels=None, out_channels=filters, kernel=kernel_size, stride=strides,
        padding=padding_mode(padding), dilation=dilation_rate, groups=groups, bias=use_bias, **LAST,
    )  # fmt: skip
    return [made, *activated(activation)]


@in_each_rank("DepthwiseConv{}D")
def _depthwise(
    rank: int,
    kernel_size: Any,
    strides: Any = 1,
    padding: Any = "valid",
    depth_multiplier: Any = 1,
    *,
    dilation_rate: Any = 1,
    activation: Any = None,
    use_bias: Any = True,
) -> Any:
    made = ops.depthwise_conv.layer(
        rank=rank, in_channels=None, multiplier=depth_multiplier, kernel=kernel_size,
        stride=strides, padding=padding_mode(padding), dilation=dilation_rate, bias=use_bias,
        **LAST,
    )  # fmt: skip
    return [made, *activated(activation)]


@in_each_rank("SeparableConv{}D")
def _separable(
    rank: int,
    filters: Any,
    kernel_size: Any,
    strides: Any = 1,
    padding: Any = "valid",
    *,
    dilation_rate: Any = 1,
    depth_multiplier: Any = 1,
    activation: Any = None,
    use_bias: Any = True,
) -> Any:
    spatial = ops.depthwise_conv.layer(
        rank=rank, in_channels=None, multiplier=depth_multiplier, kernel=kernel_size,
        stride=strides, padding=padding_mode(padding), dilation=dilation_rate, bias=False, **LAST,
    )  # fmt: skip
    pointwise = ops.conv.layer(
        rank=rank, in_channels=None, out_channels=filters, kernel=1, stride=1, padding="valid",
        dilation=1, groups=1, bias=use_bias, **LAST,
    )  # fmt: skip
    return [spatial, pointwise, *activated(activation)]


@in_each_rank("Conv{}DTranspose")
def _conv_transpose(
    rank: int,
    filters: Any,
    kernel_size: Any,
    strides: Any = 1,
    padding: Any = "valid",
    output_padding: Any = None,
    *,
    activation: Any = None,
    use_bias: Any = True,
) -> Any:
    pairs = zip(entries(kernel_size, rank), entries(strides, rank))
    has_gaps = any(size < step for k, s in pairs for size in examples(k) for step in examples(s))
    padding, extra, after = padding_mode(padding), 0, []
    if has_gaps or (output_padding is not None and examples(output_padding) != [None]):
        settings = (entries(fixed(value), rank) for value in (kernel_size, strides, output_padding))
        margins = [_margins(k, s, o, fixed(padding).lower()) for k, s, o in zip(*settings)]
        padding = compact(tuple(start for start, _ in margins))
        extra = compact(tuple(max(start - end, 0) for start, end in margins))
        if any(end > start for start, end in margins):
            amounts = tuple((0, min(start - end, 0)) for start, end in margins)
            after = [ops.pad_spatial.layer(rank=rank, amounts=amounts, **LAST)]
    elif output_padding is not None:
        require("output_padding", output_padding, None)
    made = ops.conv_transpose.layer(
        rank=rank, in_channels=None, out_channels=filters, kernel=kernel_size, stride=strides,
        padding=padding, output_padding=extra, bias=use_bias, **LAST,
    )  # fmt: skip
    return [made, *after, *activated(activation)]


def _margins(kernel: int, stride: int, extra: int | None, padding: str) -> tuple[int, int]:
    """The cells that Keras cuts off the full result at each end. A negative number adds cells."""
    if padding == "valid":
        return 0, -(max(stride - kernel, 0) if extra is None else extra)
    excess = kernel - (stride if extra is None else kernel % 2 + extra)
    start = max(excess, 0) // 2
    return start, excess - start


def _affine(center: Any, scale: Any) -> Any:
    if same(center, scale) or fixed(center) == fixed(scale):
        return scale
    return "scale" if fixed(scale) else "bias"


def _rank_for(axis: Any) -> int | None:
    """An axis that is counted from the front is the channels' only for one number of axes."""
    require("axis", axis, -1, 1, 2, 3, 4)
    return None if fixed(axis) == -1 else fixed(axis) - 1


@layer("BatchNormalization")
def _batch_norm(
    axis: Any = -1, momentum: Any = 0.99, epsilon: Any = 1e-3, center: Any = True, scale: Any = True
) -> Any:
    return ops.batch_norm.layer(
        rank=_rank_for(axis), in_channels=None, epsilon=epsilon, momentum=complement(momentum),
        affine=_affine(center, scale), **LAST,
    )  # fmt: skip


@layer("GroupNormalization")
def _group_norm(
    groups: Any = 32, axis: Any = -1, epsilon: Any = 1e-3, center: Any = True, scale: Any = True
) -> Any:
    return ops.group_norm.layer(
        rank=_rank_for(axis), in_channels=None, groups=None if same(groups, -1) else groups,
        epsilon=epsilon,        affine=_affine(center, scale), **LAST,
    )  # fmt: skip


@layer("LayerNormalization")
def _layer_norm(axis: Any = -1, epsilon: Any = 1e-3, center: Any = True, scale: Any = True) -> Any:
    given = fixed(axis)
    axes = sorted(given) if isinstance(given, tuple | list) else [given]
    require("axis", axes, [*range(-len(axes), 0)])
    return ops.layer_norm.layer(
        axes=len(axes), shape=None, epsilon=epsilon, scale=scale, bias=center
    )


@layer("Embedding")
def _embedding(input_dim: Any, output_dim: Any, *, mask_zero: Any = False) -> Any:
    masks = bool(fixed(mask_zero))
    return ops.embedding.layer(count=input_dim, width=output_dim, padding_index=None, masks=masks)


@layer("RMSNormalization")
def _rms_norm(axis: Any = -1, epsilon: Any = 1e-6) -> Any:
    require("axis", axis, -1)
    return ops.rms_norm.layer(shape=None, epsilon=epsilon)


@layer("PReLU")
def _prelu(alpha_initializer: Any = "zeros", *, shared_axes: Any = None) -> Any:
    shared = fixed(shared_axes) or ()
    match known(alpha_initializer):
        case (str("constant"), start):
            pass
        case other:
            start = 0.0
            if not same(other, "zeros"):
                declare_initializers()
    axes = tuple(shared) if isinstance(shared, tuple | list) else (shared,)
    return ops.position_prelu.layer(shape=None, shared=axes, start=start)


# Shapes and merging


@layer("Flatten")
def flatten_layer() -> Any:
    return ops.flatten.layer(start=1, end=-1)


layer("Reshape")(lambda target_shape: ops.reshape_rows.layer(shape=target_shape))
layer("Permute")(lambda dims: ops.transpose.layer(perm=(0, *fixed(dims))))
layer("RepeatVector")(lambda n: ops.repeat_rows.layer(count=n))
layer("Concatenate")(lambda axis=-1: ops.concatenate.layer(axis=axis))


@reads("layers.concatenate")
def _concatenate(inputs: Any, axis: Any = -1, name: Any = None) -> Any:
    return ops.concatenate(inputs, axis=axis)


for _name, _how in {
    "Add": "add", "Subtract": "subtract", "Multiply": "multiply", "Average": "mean",
    "Maximum": "maximum", "Minimum": "minimum",
}.items():  # fmt: skip
    layer(_name)(functools.partial(lambda how: ops.merge.layer(how=how), _how))
    reads(f"layers.{_name.lower()}")(
        functools.partial(lambda how, inputs, name=None: ops.merge.body(inputs, how=how), _how)
    )
