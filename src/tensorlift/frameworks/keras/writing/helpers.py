"""What generated Keras models may need besides `keras`. Each is copied in where it is used."""

import math
from typing import Any

import keras
from keras import layers, ops


def pool_padding(
    x: Any, kernel: Any, stride: Any, padding: Any, ceil_mode: bool = False
) -> list[Any]:
    """The cells to add around each axis. `ceil_mode` lets a last, partial window hang over."""
    amounts = [(0, 0)]
    for size, window, step, pad in zip(x.shape[1:-1], kernel, stride, padding):
        overhang = -(size + 2 * pad - window) % step if ceil_mode else 0
        starts_in_padding = overhang + pad >= window
        amounts.append((pad, pad + (0 if starts_in_padding else overhang)))
    return [*amounts, (0, 0)]


def padded_max_pool(x: Any, kernel: Any, stride: Any, padding: Any, ceil_mode: bool = False) -> Any:
    """Max pooling with equal padding on both sides, which never wins."""
    amounts = pool_padding(x, kernel, stride, padding, ceil_mode)
    return ops.max_pool(ops.pad(x, amounts, constant_values=-math.inf), kernel, stride)


def padded_average_pool(
    x: Any,
    kernel: Any,
    stride: Any,
    padding: Any,
    ceil_mode: bool = False,
    count_padding: bool = True,
) -> Any:
    """Average pooling with equal padding on both sides. An overhang never counts."""
    amounts = pool_padding(x, kernel, stride, padding, ceil_mode)
    counted = ops.pad(
        ops.ones_like(x), [(pad, pad) for pad, _ in amounts], constant_values=float(count_padding)
    )
    counted = ops.pad(counted, [(0, after - before) for before, after in amounts])
    return ops.average_pool(ops.pad(x, amounts), kernel, stride) / ops.average_pool(
        counted, kernel, stride
    )


def zero_padded_average_pool(x: Any, kernel: Any, stride: Any) -> Any:
    """Average pooling with "same" padding, whose zeros count."""
    sizes = zip(ops.shape(x)[1:-1], kernel, stride)
    totals = [max(window - 1 - (size - 1) % step, 0) for size, window, step in sizes]
    amounts = [(0, 0), *((total // 2, total - total // 2) for total in totals), (0, 0)]
    return ops.average_pool(ops.pad(x, amounts), kernel, stride)


def resample(x: Any, size: Any, method: str, align_corners: bool = False, scale: Any = None) -> Any:
    """Resizes each spatial axis by "floor", "nearest", "linear" or "cubic" (a = -0.75) sampling."""
    for axis, new in enumerate(size, start=1):
        old, cells = ops.shape(x)[axis], ops.arange(new, dtype="float32")
        step = old / new if scale is None else 1 / scale[axis - 1]
        if method in ("floor", "nearest"):
            at = ops.floor((cells if method == "floor" else cells + 0.5) * step)
            x = ops.take(x, ops.cast(ops.minimum(at, old - 1), "int32"), axis=axis)
            continue
        at = cells * ((old - 1) / max(new - 1, 1)) if align_corners else (cells + 0.5) * step - 0.5
        total = 0
        for offset in (0, 1) if method == "linear" else (-1, 0, 1, 2):
            index = ops.floor(at) + offset
            gap = ops.abs(at - index)
            near, far = (1.25 * gap - 2.25) * gap**2 + 1, -0.75 * (gap - 1) * (gap - 2) ** 2
            weight = 1 - gap if method == "linear" else ops.where(gap <= 1, near, far)
            taken = ops.take(x, ops.cast(ops.clip(index, 0, old - 1), "int32"), axis=axis)
            total = total + taken * ops.reshape(weight, (-1,) + (1,) * (len(x.shape) - axis - 1))
        x = total
    return x


def scaled_size(x: Any, scale: Any) -> list[int]:
    """The spatial sizes of `x` after scaling."""
    factors = scale if isinstance(scale, tuple | list) else [scale] * (len(x.shape) - 2)
    return [int(size * factor) for size, factor in zip(x.shape[1:-1], factors)]


def pixel_shuffle(x: Any, factor: int) -> Any:
    """Spreads channels, ordered as (channel, row, column), over squares of `factor` cells."""
    batch, height, width, channels = ops.shape(x)
    x = ops.reshape(x, (batch, height, width, channels // factor**2, factor, factor))
    x = ops.transpose(x, (0, 1, 4, 2, 5, 3))
    return ops.reshape(x, (batch, height * factor, width * factor, channels // factor**2))


def flatten(x: Any, start: int = 1, end: int = -1) -> Any:
    """Merges the axes from `start` to `end`."""
    shape, end = ops.shape(x), end % len(x.shape)
    merged = x.shape[start : end + 1]
    return ops.reshape(
        x, (*shape[:start], -1 if None in merged else math.prod(merged), *shape[end + 1 :])
    )


def split_every(x: Any, size: int, axis: int) -> list[Any]:
    """Parts of `size` cells, of which the last may be smaller."""
    return ops.split(x, list(range(size, x.shape[axis], size)), axis=axis)


def normalize(x: Any, axis: int, epsilon: float = 1e-12) -> Any:
    """`x` over the larger of its Euclidean norm and `epsilon`."""
    return x / ops.sqrt(ops.maximum(ops.sum(ops.square(x), axis, keepdims=True), epsilon**2))


def variance(x: Any, axis: Any, correction: int = 1, keepdims: bool = False) -> Any:
    """The variance over the count less `correction`."""
    biased = ops.var(x, axis, keepdims=keepdims)
    count = ops.cast(ops.size(x) // ops.size(biased), biased.dtype)
    return biased * count / (count - correction)


def deviation(x: Any, axis: Any, correction: int = 1, keepdims: bool = False) -> Any:
    """The standard deviation, whose gradient at zero is zero and not NaN."""
    squared = variance(x, axis, correction, keepdims)
    return ops.where(squared == 0, 0.0, ops.sqrt(ops.where(squared == 0, 1.0, squared)))


@keras.saving.register_keras_serializable()
class ChannelPReLU(layers.Layer):
    """A leaky ReLU with a learned slope for each of `count` channels, or one for all."""

    def __init__(self, count: int = 1, start: float = 0.25, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.slope = self.add_weight(shape=(count,), initializer=keras.initializers.Constant(start))

    def call(self, x: Any) -> Any:
        return ops.where(x > 0, x, ops.squeeze(self.slope) * x)


class TiedDense(layers.Layer):
    """A dense layer whose kernel is the transposed table of an embedding."""

    def __init__(self, embedding: Any, use_bias: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.embedding, self.bias = embedding, None
        if use_bias:
            self.bias = self.add_weight(shape=(embedding.input_dim,), initializer="zeros")

    def build(self, input_shape: Any) -> None:
        self.embedding.build((None,))

    def call(self, x: Any) -> Any:
        logits = ops.matmul(x, ops.transpose(self.embedding.embeddings))
        return logits if self.bias is None else logits + self.bias


def learned_weights(layer: Any) -> Any:
    """The weights that training may change. They exist once the layer has been called."""
    return iter(layer.trainable_weights)


def add_bias(x: Any, bias: Any) -> Any:
    """`x + bias`, if there is one."""
    return x if bias is None else x + bias


def lower_median(x: Any, axis: int, keepdims: bool = False) -> Any:
    """The middle value, or the smaller of the two middle ones."""
    middle = ops.take(ops.sort(x, axis), (ops.shape(x)[axis] - 1) // 2, axis)
    return ops.expand_dims(middle, axis) if keepdims else middle


def top_k(x: Any, k: int, axis: int = -1) -> Any:
    """The `k` largest values along an axis, and their positions."""
    values, positions = ops.top_k(ops.moveaxis(x, axis, -1), k)
    return ops.moveaxis(values, -1, axis), ops.cast(ops.moveaxis(positions, -1, axis), "int64")


def norm(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """The Euclidean norm, whose gradient at zero is zero."""
    total = ops.sum(ops.square(x), axis, keepdims=keepdims)
    return ops.where(total == 0, 0.0, ops.sqrt(ops.where(total == 0, 1.0, total)))


def unflatten(x: Any, axis: int, sizes: Any) -> Any:
    """Splits one axis into several."""
    shape, axis = ops.shape(x), axis % len(x.shape)
    sizes = [shape[axis] // -math.prod(sizes) if size == -1 else size for size in sizes]
    return ops.reshape(x, (*shape[:axis], *sizes, *shape[axis + 1 :]))


def extend(x: Any, amounts: Any, wrap: bool = False) -> Any:
    """Pads each axis with copies of its outermost cells, or by wrapping around."""
    for axis, (before, after) in enumerate(amounts):
        if before or after:
            size = ops.shape(x)[axis]
            cells = ops.arange(-before, size + after)
            x = ops.take(x, cells % size if wrap else ops.clip(cells, 0, size - 1), axis)
    return x


def pixel_unshuffle(x: Any, factor: int) -> Any:
    """Gathers squares of `factor` cells into channels, ordered as (channel, row, column)."""
    batch, height, width, channels = ops.shape(x)
    x = ops.reshape(x, (batch, height // factor, factor, width // factor, factor, channels))
    x = ops.transpose(x, (0, 1, 3, 5, 2, 4))
    return ops.reshape(x, (batch, height // factor, width // factor, channels * factor**2))


def cross_entropy(
    scores: Any,
    labels: Any,
    normalized: bool = False,
    ignored: int = -100,
    smoothing: float = 0.0,
    reduction: str = "mean",
) -> Any:
    """The loss of integer labels, with the classes on axis 1. An `ignored` label does not count."""
    logs, kept = scores if normalized else ops.log_softmax(scores, axis=1), labels != ignored
    losses = -ops.take_along_axis(logs, ops.where(kept, labels, 0)[:, None], axis=1)[:, 0]
    if smoothing:
        losses = (1 - smoothing) * losses - smoothing * ops.mean(logs, axis=1)
    losses = ops.where(kept, losses, 0.0)
    if reduction == "none":
        return losses
    return ops.sum(losses) / (ops.sum(ops.cast(kept, logs.dtype)) if reduction == "mean" else 1)


def built(layer: Any, input_shape: tuple[Any, ...]) -> Any:
    """`layer` with its weights made now, as a first call may never reach it."""
    layer.build(input_shape)
    return layer


def fill(variable: Any, initializer: Any) -> None:
    """Gives new values to a variable whose axes are (out, in, ...)."""
    order = [*range(len(variable.shape))][::-1]
    values = keras.initializers.get(initializer)(tuple(variable.shape[axis] for axis in order))
    variable.assign(ops.transpose(values, order))


def set_initializers(model: Any, *kinds: type, weight: Any = None, bias: Any = None) -> None:
    """Says how the weights start, for `model` or for those of its layers that are of `kinds`."""
    found = [model]
    for layer in found:
        held = keras.tree.flatten([*vars(layer).values()])
        found += {x for x in held if isinstance(x, layers.Layer) and x not in found}
    parts = dict.fromkeys(("kernel", "depthwise", "embeddings", "gamma"), weight)
    for layer in found:
        for name, given in {**parts, "bias": bias, "beta": bias}.items():
            chosen = not kinds or isinstance(layer, kinds)
            if given is None or not chosen or not hasattr(layer, f"{name}_initializer"):
                continue
            template = keras.initializers.get(given)
            config = template.get_config()  # A copy, as an initializer repeats its own values.
            if name in ("depthwise", "embeddings") and "mode" in config:
                swapped = {"fan_in": "fan_out", "fan_out": "fan_in"}
                config["mode"] = swapped.get(config["mode"], config["mode"])
            initializer = type(template).from_config(config)
            setattr(layer, f"{name}_initializer", initializer)
            if layer.built and (variable := getattr(layer, name, None)) is not None:
                variable.assign(initializer(variable.shape))


def convolve(x: Any, weight: Any, stride: Any = 1, padding: Any = 0, dilation: Any = 1) -> Any:
    """A convolution by a weight of shape (out, in / groups, *space)."""
    rank = len(x.shape) - 2
    if not isinstance(padding, str):
        cells = [padding] * rank if isinstance(padding, int) else padding
        x, padding = ops.pad(x, [(0, 0), *((n, n) for n in cells), (0, 0)]), "valid"
    kernel = ops.transpose(weight, (*range(2, rank + 2), 1, 0))
    return ops.conv(x, kernel, stride, padding, dilation_rate=dilation)


def response_norm(x: Any, count: int, alpha: float, beta: float, offset: float) -> Any:
    """Damps each channel by the mean square of the `count` channels around it."""
    amounts = [(0, 0)] * (len(x.shape) - 1) + [(count // 2, (count - 1) // 2)]
    squares = ops.pad(ops.square(x), amounts)
    total = sum(squares[..., start : start + x.shape[-1]] for start in range(count))
    return x / (offset + alpha * total / count) ** beta


def is_tensor(value: Any) -> bool:
    """Whether `value` is a tensor, a symbolic one or a weight."""
    return ops.is_tensor(value) or isinstance(value, keras.KerasTensor | keras.Variable)


def clone(thing: Any) -> Any:
    """A deep copy of a layer that has not been called yet."""
    if isinstance(thing, keras.Variable):
        return keras.Variable(thing.numpy(), trainable=thing.trainable)
    if isinstance(thing, keras.random.SeedGenerator):
        return keras.random.SeedGenerator()
    if keras.tree.is_nested(thing):
        return keras.tree.map_structure(clone, thing)
    if not isinstance(thing, layers.Layer):
        return thing
    if isinstance(thing, layers.Lambda):
        return layers.Lambda(thing.function)
    chain = [clone(thing.layers)] if isinstance(thing, keras.Sequential) else []
    if type(thing).__module__.startswith("keras.") and not chain:
        return type(thing).from_config({**thing.get_config(), "name": None})
    kind: Any = type(thing)
    twin = kind.__new__(kind)
    base = next(older for older in kind.__mro__ if older.__module__.startswith("keras."))
    base.__init__(twin, *chain)
    for name, value in vars(thing).items():
        if name not in vars(twin) and not name.startswith("_self_"):
            setattr(twin, name, clone(value))
    return twin


def conv_weight(layer: Any, name: str = "kernel") -> Any:
    """A convolution's kernel as (out, in / groups, *space), or its bias."""
    conv = next(part for part in getattr(layer, "layers", [layer]) if hasattr(part, "bias"))
    if name == "bias":
        return conv.bias
    last = (conv.rank, conv.rank + 1)  # A depthwise kernel ends in (out, 1).
    order = last if hasattr(conv, "depth_multiplier") else last[::-1]
    return ops.transpose(conv.kernel, (*order, *range(conv.rank)))
