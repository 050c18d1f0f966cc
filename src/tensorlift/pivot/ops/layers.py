"""Layers that hold weights. `weights` gives the form in which their values cross the pivot.

An attribute that a source leaves implicit is `None` until the sizes pass has filled it in.

A `TUNABLE` layer may have one more attribute, `tuning`: rows of a topic, `"weight"` or `"bias"`,
and plain data. An `"initializer"` is one of Keras's names, or a tuple of a name and its arguments.
A `"penalty"` is the factors by `"l1"` and `"l2"`. `"trainable"` is a flag for the layer.
"""

from __future__ import annotations

from typing import Any

from tensorlift.pivot.code import Code
from tensorlift.pivot.definitions import Axes, op
from tensorlift.pivot.ops.inference import like_operand
from tensorlift.pivot.ops.neural import per_axis, windowed, with_space
from tensorlift.pivot.sizes import Dimension, Shape


def _channels(x: Shape, *, channels_last: bool, **_others: Any) -> dict[str, Any]:
    return {"in_channels": x[-1 if channels_last else 1], "rank": len(x) - 2}


@op(
    infer=lambda x, *, out_features, **_: (*x[:-1], out_features),
    implicit=lambda x, **_: {"in_features": x[-1]},
    weights={"kernel": "in, out", "bias": "out"},
)
def dense(x: Code, *, in_features: Any, out_features: Any, bias: Any) -> None:
    """An affine map of the last axis."""


@op(
    axes=Axes.SPATIAL,
    infer=lambda x, *, out_channels, **others: windowed(x, out_channels, **others),
    implicit=_channels,
    weights={"kernel": "*space, in / groups, out", "bias": "out"},
)
def conv(
    x: Code,
    *,
    rank: Any,
    in_channels: Any,
    out_channels: Any,
    kernel: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: Any,
    bias: Any,
    channels_last: Any,
) -> None:
    """A cross-correlation. `padding` may also be `"causal"`: all of it before the first cell."""


def _multiplied(x: Shape, *, multiplier: Any, **others: Any) -> Shape:
    return windowed(x, _channels(x, **others)["in_channels"] * multiplier, **others)


@op(
    axes=Axes.SPATIAL,
    infer=_multiplied,
    implicit=_channels,
    weights={"kernel": "*space, 1, in * multiplier", "bias": "in * multiplier"},
)
def depthwise_conv(
    x: Code,
    *,
    rank: Any,
    in_channels: Any,
    multiplier: Any,
    kernel: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    bias: Any,
    channels_last: Any,
) -> None:
    """A `conv` with one group for each input channel."""


def _spread(x: Shape, *, rank: int, out_channels: Any, channels_last: bool, **others: Any) -> Shape:
    def count(size: Any, kernel: Any, stride: Any, padding: Any, extra: Any) -> Dimension:
        if padding == "same":
            return size * stride
        return (size - 1) * stride + kernel + extra - (0 if padding == "valid" else 2 * padding)

    names = ("kernel", "stride", "padding", "output_padding")
    values = [per_axis(others[name], rank) for name in names]
    return with_space(x, channels_last, lambda sizes: map(count, sizes, *values), out_channels)


@op(
    axes=Axes.SPATIAL,
    infer=_spread,
    implicit=_channels,
    weights={"kernel": "*space, out, in", "bias": "out"},
)
def conv_transpose(
    x: Code,
    *,
    rank: Any,
    in_channels: Any,
    out_channels: Any,
    kernel: Any,
    stride: Any,
    padding: Any,
    output_padding: Any,
    bias: Any,
    channels_last: Any,
) -> None:
    """The gradient of the `conv` with this padding, and `output_padding` more cells at the end."""


def _dilated(x: Shape, *, rank: int, kernel: Any, dilation: Any, **others: Any) -> Shape:
    spans = (
        gap * (size - 1) + 1 for size, gap in zip(per_axis(kernel, rank), per_axis(dilation, rank))
    )
    return _spread(x, rank=rank, kernel=tuple(spans), **others)


@op(
    axes=Axes.SPATIAL,
    infer=_dilated,
    implicit=_channels,
    weights={"kernel": "*space, out / groups, in", "bias": "out"},
)
def grouped_conv_transpose(
    x: Code, *, rank: Any, in_channels: Any, out_channels: Any, kernel: Any, stride: Any,
    padding: Any, output_padding: Any, dilation: Any, groups: Any, bias: Any, channels_last: Any,
) -> None:  # fmt: skip
    """A `conv_transpose` with groups or dilation."""


@op(weights={"kernel": "out, first, second", "bias": "out"})
def bilinear(x: Code, y: Code, *, first: Any, second: Any, out_features: Any, bias: Any) -> None:
    """`x @ kernel @ y` for each output."""


@op(
    axes=Axes.SPATIAL,
    infer=like_operand,
    implicit=_channels,
    weights=dict.fromkeys(("scale", "bias", "mean", "variance"), "channels"),
)
def batch_norm(
    x: Code,
    *,
    rank: Any,
    in_channels: Any,
    epsilon: Any,
    momentum: Any,
    affine: Any,
    channels_last: Any,
) -> None:
    """Normalises each channel over the batch. `momentum` weighs the new statistics.

    `affine` is a flag, or `"scale"` or `"bias"` for a layer that learns only that.
    """


@op(
    axes=Axes.SPATIAL,
    infer=like_operand,
    implicit=_channels,
    weights={"scale": "channels", "bias": "channels"},
)
def group_norm(
    x: Code,
    *,
    rank: Any,
    in_channels: Any,
    groups: Any,
    epsilon: Any,
    affine: Any,
    channels_last: Any,
) -> None:
    """Normalises groups of neighbouring channels, per example. `groups=None` is one per channel."""


@op(
    infer=like_operand,
    implicit=lambda x, *, axes, **_: {"shape": x[-1] if axes == 1 else x[-axes:]},
    weights={"scale": "*shape", "bias": "*shape"},
)
def layer_norm(x: Code, *, axes: Any, shape: Any, epsilon: Any, scale: Any, bias: Any) -> None:
    """Normalises the last `axes` axes."""


@op(
    axes=Axes.SPATIAL,
    infer=like_operand,
    implicit=_channels,
    weights={"slope": "in_channels, which may be 1"},
)
def channel_prelu(x: Code, *, rank: Any, in_channels: Any, start: Any, channels_last: Any) -> None:
    """A leaky ReLU with a learned slope for each channel, or one for all."""


@op(infer=lambda x, *, width, **_: (*x, width), weights={"table": "count, width"})
def embedding(x: Code, *, count: Any, width: Any, padding_index: Any, masks: Any = False) -> None:
    """Looks up rows. The row at `padding_index` starts as zeros and gets no gradient.

    With `masks`, it starts a mask of the ids other than 0 for the chain that holds it.
    """


def _recurred(x: Shape, *, units: Any, bidirectional: Any, cell: str, **others: Any) -> list[Any]:
    if not isinstance(bidirectional, bool):
        raise ValueError("the number of directions is not a constant")
    directions = 2 if bidirectional else 1
    state = (others["layers"] * directions, x[0 if others["batch_first"] else 1], units)
    return [(*x[:2], directions * units), [state, state] if cell == "lstm" else state]


@op(
    infer=_recurred,
    implicit=lambda x, **_: {"in_features": x[-1]},
    weights={
        "kernel": "in, gates * units",
        "recurrent_kernel": "units, gates * units",
        "bias": "gates * units; a GRU's has two rows, for input and state",
    },
)
def recurrent(
    x: Code,
    *,
    cell: Any,
    in_features: Any,
    units: Any,
    bias: Any,
    layers: Any = 1,
    dropout: Any = 0,
    bidirectional: Any = False,
    batch_first: Any = True,
    packed: Any = False,
) -> None:
    """Stacked recurrent layers, with `dropout` between them. Returns `(steps, state)`.

    `cell` is `"lstm"` (gates i, f, g, o), `"gru"` (r, z, n, with the reset after the product),
    `"tanh"` or `"relu"`. A state is (layers * directions, batch, units); an LSTM's is a pair
    `(h, c)` of those. Each layer and direction has its own set of the weights. `packed` says that
    its input may come from `pack_steps`.
    """


@op(infer=lambda result: result[0])
def recurrent_steps(result: Code) -> Code:
    """The output at every step, from the result of `recurrent`."""
    return result[0]


def _summarised(result: Any, *, cell: str, **_others: Any) -> Shape:
    hidden = result[1][0] if cell == "lstm" else result[1]
    return hidden[1], result[0][-1]


@op(infer=_summarised)
def recurrent_summary(result: Code, *, cell: Any, bidirectional: Any) -> None:
    """The top layer's final hidden state, with the directions side by side."""


@op(infer=like_operand, implicit=lambda x, **_: {"shape": x[-1]}, weights={"scale": "*shape"})
def rms_norm(x: Code, *, shape: Any, epsilon: Any) -> None:
    """Divides the last axis by its root mean square, and scales it."""


def _slopes(x: Shape, *, shared: Any, **_others: Any) -> dict[str, Any]:
    return {"shape": tuple(1 if axis in shared else x[axis] for axis in range(1, len(x)))}


@op(axes=Axes.EITHER, infer=like_operand, implicit=_slopes, weights={"slope": "*shape"})
def position_prelu(x: Code, *, shape: Any, shared: Any, start: Any, moved: Any = False) -> None:
    """A leaky ReLU with a learned slope for each position, but one along the `shared` axes."""


@op(weights={"bias": "out"})
def tied_dense(x: Code, *, table: Any, bias: Any) -> None:
    """A `dense` whose kernel is the transposed table of the `embedding` layer `table`."""


@op()
def layer_weight(layer: Code, *, kind: Any, name: Any) -> None:
    """The weight `name` of a layer whose definition is called `kind`, in the pivot's order."""


@op()
def layer_setting(layer: Code, *, name: Any, choices: Any, per_axis: Any) -> None:
    """What a layer was given for the first of the attributes `choices` that it has.

    `name` is the source's word for it. With `per_axis`, it is a tuple even where it was a number.
    """


@op()
def copy_layer(layer: Code) -> None:
    """A layer like `layer`, which shares no weight with it."""


@op()
def model_weights(layer: Code) -> None:
    """A list of all the weights of a layer that training may change."""


@op()
def tie_weights(first: Code, second: Code) -> None:
    """Makes two layers share their kernel. It stands only as a statement, until `tied_dense`."""


@op()
def set_trainable(layer: Code, *, trainable: Any) -> None:
    """Freezes or thaws all the weights of a layer. It stands only as a statement."""


@op(infer=lambda *, shape, initializer: tuple(shape))
def initial_weight(*, shape: Any, initializer: Any) -> None:
    """The values that an initializer draws for a weight whose last axes are (in, out)."""


@op()
def set_initializers(target: Code, *, kinds: Any, weight: Any, bias: Any) -> None:
    """Says how weights start: those of a variable or a layer, or of its layers of `kinds`.

    It stands only as a statement. Kinds have Keras's names, and fans count as in PyTorch.
    """


TUNABLE = (dense, conv, conv_transpose, embedding, layer_norm, group_norm, batch_norm)
