"""`keras.ops`, `keras.activations` and TensorFlow's functions on tensors."""

from __future__ import annotations

import functools
from typing import Any

from tensorlift.frameworks.keras.reading.dialect import DIALECT, reads
from tensorlift.frameworks.keras.reading.layers import ACTIVATIONS
from tensorlift.lifting.arrays import (
    NUMPY,
    apply_unary,
    arange,
    as_tuple,
    contracted,
    kind_of,
    rank_of,
    transposed,
)
from tensorlift.lifting.rules import require
from tensorlift.passes.chains import as_ops
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, same, to_node, type_of
from tensorlift.pivot.evidence import entries, fixed, was

for _name in NUMPY:
    reads(f"ops.{_name}")(NUMPY[_name])
_RAW_NAMES = (
    "abs negative sign floor ceil square sqrt exp expm1 log log1p sin cos add subtract multiply "
    "divide maximum minimum equal not_equal less less_equal greater greater_equal tensordot einsum "
    "expand_dims squeeze tile broadcast_to stack zeros_like ones_like"
)
for _name in _RAW_NAMES.split():
    reads(f"tf.{_name}", f"tf.math.{_name}")(NUMPY[_name])
for _raw, _name in {
    "pow": "power", "reverse": "flip", "concat": "concatenate", "math.reduce_variance": "var",
    "math.reduce_std": "std",
    **{f"reduce_{name}": name for name in ("sum", "mean", "prod", "max", "min", "any", "all")},
}.items():  # fmt: skip
    reads(f"tf.{_raw}")(NUMPY[_name])


# Activations, where one name can have three defaults

for _name, _layer in ACTIVATIONS.items():
    _rule = functools.partial(lambda layer, x: as_ops(to_node(layer()), to_node(x)), _layer)
    reads(f"keras.activations.{_name}", f"ops.{_name}", f"tf.nn.{_name}", f"tf.math.{_name}")(_rule)
reads("keras.activations.linear", "tf.identity")(lambda x: ops.identity(x))
reads("keras.activations.gelu", "tf.nn.gelu")(
    lambda x, approximate=False: ops.gelu(x, approximate=approximate)
)
reads("ops.gelu")(lambda x, approximate=True: ops.gelu(x, approximate=approximate))
reads("tf.nn.leaky_relu")(lambda x, alpha=0.2: ops.leaky_relu(x, slope=alpha))
reads("keras.activations.leaky_relu", "ops.leaky_relu")(
    lambda x, negative_slope=0.2: ops.leaky_relu(x, slope=negative_slope)
)
for _name in ("softmax", "log_softmax"):
    reads(f"keras.activations.{_name}", f"ops.{_name}", f"tf.nn.{_name}")(
        functools.partial(
            lambda definition, x, axis=-1: definition(x, axis=axis), getattr(ops, _name)
        )
    )


# Elementwise


for _name in ("rsqrt", "erf", "stop_gradient"):
    _rule = functools.partial(apply_unary, getattr(ops, _name))
    reads(f"ops.{_name}", f"tf.{_name}", f"tf.math.{_name}")(_rule)


@reads("keras.activations.relu")
def _bent(x: Code, negative_slope: Any = 0, max_value: Any = None) -> Any:
    x = ops.relu(x) if same(negative_slope, 0) else ops.leaky_relu(x, slope=negative_slope)
    return x if max_value is None else ops.minimum(x, max_value)


reads("ops.where", "tf.where")(lambda condition, x1, x2: ops.where(condition, x1, x2))
reads("ops.clip", "tf.clip_by_value")(lambda x, x_min, x_max: ops.clip(x, x_min, x_max))
reads("ops.cast", "tf.cast")(lambda x, dtype: ops.cast(x, dtype=dtype))


@reads("tf.matmul")
def _matmul(a: Code, b: Code, transpose_a: Any = False, transpose_b: Any = False) -> Any:
    sides = ((a, transpose_a), (b, transpose_b))
    return ops.matmul(*(ops.swap_axes(x, first=-2, second=-1) if swap else x for x, swap in sides))


def batch_dot(x: Code, y: Code, axes: Any = None) -> Code:
    ranks = rank_of(x), rank_of(y)
    given = (ranks[0] - 1, max(ranks[1] - 2, 1)) if axes is None else entries(fixed(axes), 2)
    product = contracted(x, y, given[:1], given[1:], batched=True)
    return ops.expand_dims(product, axis=1) if ranks == (2, 2) else product


# Shapes


@DIALECT.calls("get_shape")
@DIALECT.tensor_attributes("shape")
@reads("tf.shape")
def _shape(x: Code) -> Any:
    return ops.shape_of(x)


@DIALECT.tensor_attributes("dtype")
def _dtype(x: Code) -> Any:
    seen = type_of(x)
    return seen.dtype if seen else x.dtype


reads("tf.reshape")(lambda tensor, shape: ops.reshape(tensor, shape=as_tuple(shape)))
reads("tf.fill")(lambda dims, value: ops.full(value, shape=as_tuple(dims), dtype=kind_of(value)))


@reads("tf.transpose")
def _raw_transpose(a: Code, perm: Any = None) -> Any:
    return transposed(a, perm)


@reads("tf.split")
def _split_by_sizes(value: Code, num_or_size_splits: Any, axis: Any = 0) -> Any:
    if isinstance(num_or_size_splits, tuple | list) or was(num_or_size_splits, tuple | list):
        return ops.split_sizes(value, sizes=num_or_size_splits, axis=axis)
    return ops.split_equally(value, count=num_or_size_splits, axis=axis)


def padded(x: Code, paddings: Any, how: str, value: Any) -> Any:
    """Padding that leaves batch and channels alone is spatial, and so fits either layout."""
    pairs = tuple(map(tuple, paddings if isinstance(paddings, tuple | list) else fixed(paddings)))
    if len(pairs) in (4, 5) and same((pairs[0], pairs[-1]), ((0, 0), (0, 0))):
        spatial = {"rank": len(pairs) - 2, "amounts": pairs[1:-1], "channels_last": True}
        if how == "constant" and same(value, 0):
            return ops.pad_spatial(x, **spatial)
        if how != "symmetric":
            return ops.extend_spatial(x, mode=how, value=value, **spatial)
    return ops.pad_axes(x, amounts=pairs, mode=how, value=value)


def _pad(x: Code, paddings: Any, kind: Any, value: Any) -> Any:
    chosen = fixed(kind).lower()
    require("mode", chosen, "constant", "reflect", "symmetric")
    return padded(x, paddings, chosen, value)


reads("tf.pad")(
    lambda tensor, paddings, mode="constant", constant_values=0: _pad(
        tensor, paddings, mode, constant_values
    )
)
reads("ops.pad")(
    lambda x, pad_width, mode="constant", constant_values=0: _pad(
        x, pad_width, mode, constant_values
    )
)


# New tensors


for _name, _value in (("zeros", 0), ("ones", 1)):
    reads(f"ops.{_name}", f"tf.{_name}")(
        functools.partial(
            lambda value, shape, dtype="float32": ops.full(
                value, shape=as_tuple(shape), dtype=dtype
            ),
            _value,
        )
    )
reads("ops.convert_to_tensor", "ops.array", "tf.constant", "tf.convert_to_tensor")(
    lambda value, dtype=None: ops.tensor(value, dtype=dtype)
)


reads("tf.range")(lambda start, limit=None, delta=1, dtype=None: arange(start, limit, delta, dtype))


@reads("ops.layer_normalization")
def _layer_normalization(
    x: Code, gamma: Any = None, beta: Any = None, axis: Any = -1, epsilon: Any = None
) -> Any:
    axes = as_tuple(fixed(axis))
    require("axis", axes, -1, tuple(range(-len(axes) if isinstance(axes, tuple) else -1, 0)))
    epsilon = 1e-7 if epsilon is None else epsilon
    return ops.normalize_features(x, gamma, beta, axis=axes, epsilon=epsilon)
