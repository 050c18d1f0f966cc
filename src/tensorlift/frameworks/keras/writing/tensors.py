"""Ops as `keras.ops`."""

from __future__ import annotations

import functools
from typing import Any

from tensorlift.frameworks.keras.writing.names import helpers, keras, keras_ops, writes
from tensorlift.lifting.rules import shifted
from tensorlift.pivot import ops
from tensorlift.pivot.code import OMIT, Code, from_node, same, to_node, type_of, unless
from tensorlift.pivot.evidence import compact, entries, examples, fixed, was
from tensorlift.printing.operators import OPERATOR_RULES

writes.table.update(OPERATOR_RULES)


def call_op(name: str, *operands: Code) -> Code:
    result: Code = getattr(keras_ops, name)(*operands)
    return result


_SAME_NAME = (
    "sign floor ceil square sqrt rsqrt exp expm1 log log1p sin cos tanh erf sigmoid relu relu6 "
    "silu selu softplus softsign hard_sigmoid hard_silu hard_tanh log_sigmoid maximum minimum "
    "where clip stop_gradient"
)
for _name in _SAME_NAME.split():
    writes(getattr(ops, _name))(functools.partial(call_op, _name))
writes(ops.absolute)(functools.partial(call_op, "abs"))
writes(ops.shape_of)(functools.partial(call_op, "shape"))


def _arithmetic(definition: Any, x: Code, y: Code) -> Any:
    """An operator where both sides have one dtype. Only `keras.ops` promotes on every backend."""
    kinds = {seen.dtype for seen in map(type_of, (x, y)) if seen}
    whole = any(not kind.startswith("float") for kind in kinds)
    floats = definition is ops.divide or any(
        was(from_node(to_node(side)), float) for side in (x, y)
    )
    # A tensor whose rank varies has no one type, and must not be taken for a plain number.
    told = all(type_of(side) or was(from_node(to_node(side)), int) for side in (x, y))
    if kinds == {"bool"} and told and not floats and definition.name in _NUMERIC.split():
        return _of_flags(definition, x, y)
    if len(kinds) > 1 or (whole and floats) or "bool" in kinds:
        return call_op("mod" if definition is ops.remainder else definition.name, x, y)
    return OPERATOR_RULES[definition](x, y)


def _of_flags(definition: Any, x: Code, y: Code) -> Any:
    """Flags stay flags among themselves, and count in `int64` beside a plain number."""
    if type_of(x) and type_of(y):
        return x & y if definition is ops.multiply else x | y  # PyTorch refuses the others.
    counted = (keras_ops.cast(side, "int64") if type_of(side) else side for side in (x, y))
    return OPERATOR_RULES[definition](*counted)


_NUMERIC = "add subtract multiply floor_divide remainder power"
for _name in f"{_NUMERIC} divide equal not_equal less less_equal greater greater_equal".split():
    writes(getattr(ops, _name))(functools.partial(_arithmetic, getattr(ops, _name)))

writes(ops.mish)(lambda x: keras.activations.mish(x))
writes(ops.gelu)(lambda x, approximate: keras_ops.gelu(x, approximate=unless(approximate, True)))
writes(ops.elu)(lambda x, alpha: keras_ops.elu(x, unless(alpha, 1)))
writes(ops.leaky_relu)(lambda x, slope: keras_ops.leaky_relu(x, unless(slope, 0.2)))
writes(ops.softmax)(lambda x, axis: keras_ops.softmax(x, axis=unless(_from_end(x, axis), -1)))
writes(ops.log_softmax)(
    lambda x, axis: keras_ops.log_softmax(x, axis=unless(_from_end(x, axis), -1))
)
writes(ops.normalize)(lambda x, axis, epsilon: helpers.normalize(x, axis, unless(epsilon, 1e-12)))
writes(ops.rescale)(lambda x, scale, offset: shifted(x, scale, offset))
writes(ops.cast)(lambda x, dtype: keras_ops.cast(x, dtype))


def _from_end(x: Code, axis: Any) -> Any:
    """-1 for the only feature axis of a batch of rows, which no layout can have moved."""
    seen = type_of(x)
    return -1 if seen and seen.rank == 2 and same(axis, 1) else axis


def reduce_by(name: str, x: Code, *, axis: Any, keepdims: Any) -> Any:
    return getattr(keras_ops, name)(x, axis=unless(axis, None), keepdims=unless(keepdims, False))


for _name in ("sum", "mean", "prod", "max", "min", "any", "all"):
    writes(getattr(ops, f"reduce_{_name}"))(functools.partial(reduce_by, _name))
for _name in ("argmax", "argmin"):
    writes(getattr(ops, _name))(functools.partial(reduce_by, _name))


@writes(ops.standard_deviation)
def _deviation(x: Code, *, axis: Any, correction: Any, keepdims: Any) -> Any:
    return helpers.deviation(
        x, axis, correction=unless(correction, 1), keepdims=unless(keepdims, False)
    )


@writes(ops.variance)
def _variance(x: Code, *, axis: Any, correction: Any, keepdims: Any) -> Any:
    if same(correction, 0):
        return reduce_by("var", x, axis=axis, keepdims=keepdims)
    return helpers.variance(
        x, axis, correction=unless(correction, 1), keepdims=unless(keepdims, False)
    )


writes(ops.reshape)(lambda x, shape: keras_ops.reshape(x, shape))
writes(ops.transpose)(lambda x, perm: keras_ops.transpose(x, perm))
writes(ops.swap_axes)(lambda x, first, second: keras_ops.swapaxes(x, first, second))
writes(ops.expand_dims)(
    lambda x, axis: keras_ops.expand_dims(
        x, compact(axis) if isinstance(axis, tuple) and len(axis) == 1 else axis
    )
)
writes(ops.squeeze)(lambda x, axis: keras_ops.squeeze(x, axis=unless(axis, None)))
writes(ops.broadcast_to)(lambda x, shape: keras_ops.broadcast_to(x, shape))
writes(ops.flip)(lambda x, axis: keras_ops.flip(x, axis=axis))
writes(ops.tile)(lambda x, repeats: keras_ops.tile(x, repeats))
writes(ops.concatenate)(lambda parts, axis: keras_ops.concatenate(parts, axis=unless(axis, 0)))
writes(ops.stack)(lambda parts, axis: keras_ops.stack(parts, axis=unless(axis, 0)))
writes(ops.split_equally)(lambda x, count, axis: keras_ops.split(x, count, axis=axis))
writes(ops.split_every)(lambda x, size, axis: helpers.split_every(x, size, axis))
writes(ops.einsum)(lambda *operands, equation: keras_ops.einsum(equation, *operands))
writes(ops.triangle)(
    lambda x, upper, diagonal: call_op("triu" if upper else "tril", x, unless(diagonal, 0))
)
writes(ops.tensor)(lambda values, dtype: keras_ops.convert_to_tensor(values, unless(dtype, None)))
writes(ops.pixel_shuffle)(lambda x, factor, channels_last, rank: helpers.pixel_shuffle(x, factor))
writes(ops.noise_like)(
    lambda x, distribution: ops.noise(shape=ops.shape_of(x), distribution=distribution)
)
writes(ops.flatten)(
    lambda x, start, end: helpers.flatten(x, start=unless(start, 1), end=unless(end, -1))
)


@writes(ops.fill_like)
def _fill_like(x: Code, *, value: Any) -> Any:
    for number, name in ((0, "zeros_like"), (1, "ones_like")):
        if same(value, number):
            return call_op(name, x)
    return keras_ops.full_like(x, value)


@writes(ops.noise)
def _noise(*, shape: Any, distribution: str, seed: Any = OMIT) -> Any:
    return getattr(keras.random, distribution)(shape, seed=seed)


@writes(ops.split_sizes)
def _split_sizes(x: Code, *, sizes: Any, axis: Any) -> Any:
    listed = sizes if isinstance(sizes, tuple | list) else fixed(sizes)
    cuts = [functools.reduce(lambda a, b: a + b, listed[:count]) for count in range(1, len(listed))]
    return keras_ops.split(x, cuts, axis=axis)


@writes(ops.full)
def _full(value: Code, *, shape: Any, dtype: Any) -> Any:
    for number, name in ((0, "zeros"), (1, "ones")):
        if same(from_node(to_node(value)), number):
            return getattr(keras_ops, name)(shape, dtype=unless(dtype, "float32"))
    return keras_ops.full(shape, value, dtype=dtype)


@writes(ops.arange)
def _arange(*, start: Any, stop: Any, step: Any, dtype: Any) -> Any:
    bounds = (stop,) if same((start, step), (0, 1)) else (start, stop, unless(step, 1))
    return keras_ops.arange(*bounds, dtype=dtype)


def _pool(
    name: str,
    x: Code,
    *,
    rank: int,
    kernel: Any,
    stride: Any,
    padding: Any,
    ceil_mode: Any,
    channels_last: bool,
    **counting: Any,
) -> Any:
    if was(padding, str) or (same(compact(padding), 0) and same(ceil_mode, False)):
        pool, mode = (
            getattr(keras_ops, name),
            unless(padding, "valid") if was(padding, str) else OMIT,
        )
        if mode is not OMIT and counting.get("count_padding", False):
            if not same(padding, "same"):
                return NotImplemented
            return helpers.zero_padded_average_pool(x, entries(kernel, rank), entries(stride, rank))
        # The JAX backend does not default the strides to the window.
        return pool(x, compact(kernel), strides=compact(stride), padding=mode)
    return getattr(helpers, f"padded_{name}")(
        x,
        *(entries(value, rank) for value in (kernel, stride, padding)),
        ceil_mode=unless(ceil_mode, False),
        **{option: unless(value, True) for option, value in counting.items()},
    )


def _adaptive(
    name: str, reduction: Any, x: Code, *, rank: int, size: Any, channels_last: bool
) -> Any:
    if same(compact(size), 1):
        return reduction(x, axis=compact(tuple(range(1, rank + 1))), keepdims=True)
    return getattr(keras_ops, f"adaptive_{name}")(x, compact(size))


writes(ops.max_pool)(functools.partial(_pool, "max_pool"))
writes(ops.average_pool)(functools.partial(_pool, "average_pool"))
writes(ops.adaptive_max_pool)(functools.partial(_adaptive, "max_pool", ops.reduce_max))
writes(ops.adaptive_average_pool)(functools.partial(_adaptive, "average_pool", ops.reduce_mean))


@writes(ops.resize)
def _resize(
    x: Code,
    *,
    rank: int,
    size: Any,
    scale: Any,
    method: str,
    align_corners: Any,
    channels_last: bool,
) -> Any:
    if size is None:
        factors = [seen for entry in entries(scale, rank) for seen in examples(entry)]
        size = helpers.scaled_size(x, compact(scale))
        if not factors or not all(float(factor).is_integer() for factor in factors):
            # PyTorch then samples by the factor, and not by the ratio of the sizes.
            corners = unless(align_corners, False)
            return helpers.resample(
                x, size, method, align_corners=corners, scale=entries(scale, rank)
            )
    elif not isinstance(size, Code) or was(size, int):
        size = entries(size, rank)
    if rank == 2 and method in ("linear", "nearest") and same(align_corners, False):
        return keras_ops.image.resize(x, size, interpolation=OMIT if method == "linear" else method)
    return helpers.resample(x, size, method, align_corners=unless(align_corners, False))
