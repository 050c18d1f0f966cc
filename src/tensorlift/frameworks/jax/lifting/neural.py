"""`jax.nn` and `jax.image`."""

from __future__ import annotations

import functools
import math
from typing import Any

import jax
import numpy as np

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.jax.lifting.table import read_dtype, reads
from tensorlift.lifting.arrays import apply_unary, as_flags, as_tuple, rank_of
from tensorlift.lifting.dialect import Dialect
from tensorlift.lifting.rules import mode, require
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, type_of
from tensorlift.pivot.evidence import entries, examples, fixed, known
from tensorlift.pivot.notes import note

LOWEST = float(np.finfo(np.float32).min)

_SAME_NAME = (
    "relu relu6 sigmoid softplus silu selu mish log_sigmoid hard_sigmoid hard_silu hard_tanh "
    "identity"
)
for _name in _SAME_NAME.split():
    reads(f"nn.{_name}")(functools.partial(apply_unary, getattr(ops, _name)))
reads("nn.soft_sign")(functools.partial(apply_unary, ops.softsign))
reads("lax.logistic", "jax.scipy.special.expit")(functools.partial(apply_unary, ops.sigmoid))
reads("nn.gelu")(lambda x, approximate=True: ops.gelu(x, approximate=approximate))
reads("nn.leaky_relu")(lambda x, negative_slope=0.01: ops.leaky_relu(x, slope=negative_slope))
reads("nn.elu")(lambda x, alpha=1.0: ops.elu(x, alpha=alpha))
reads("nn.celu")(lambda x, alpha=1.0: ops.celu(x, alpha=alpha))
reads("nn.glu")(lambda x, axis=-1: ops.glu(x, axis=axis))
reads("nn.log_softmax")(lambda x, axis=-1: ops.log_softmax(x, axis=as_tuple(axis)))


@reads("nn.softmax")
def _softmax(x: Code, axis: Any = -1, where: Any = None) -> Any:
    if where is None:
        return ops.softmax(x, axis=as_tuple(axis))
    return ops.where(where, ops.softmax(ops.where(where, x, LOWEST), axis=as_tuple(axis)), 0.0)


@reads("nn.squareplus")
def _squareplus(x: Code, b: Any = 4) -> Any:
    return ops.divide(ops.add(x, ops.sqrt(ops.add(ops.square(x), b))), 2)


@reads("nn.standardize")
def _standardize(x: Code, axis: Any = -1, *, epsilon: Any = 1e-5) -> Any:
    along = {"axis": as_tuple(axis), "keepdims": True}
    scale = ops.rsqrt(ops.add(ops.variance(x, correction=0, **along), epsilon))
    return ops.multiply(ops.subtract(x, ops.reduce_mean(x, **along)), scale)


@reads("nn.one_hot")
def _one_hot(x: Code, num_classes: Any, *, dtype: Any = None) -> Any:
    return ops.indicator(x, count=num_classes, dtype=read_dtype(dtype, "float32"))


@reads("nn.dot_product_attention")
def _attend(
    query: Code, key: Code, value: Code, bias: Any = None, mask: Any = None, *, scale: Any = None,
    is_causal: Any = False,
) -> Any:  # fmt: skip
    heads = {seen.shape[-2] for seen in map(type_of, (query, key)) if seen}
    require("as many heads of keys as of queries", len(heads) <= 1, True)
    q, k, v = (ops.swap_axes(x, first=-3, second=-2) for x in (query, key, value))
    if known(mask) is None:
        mixed = ops.attend(q, k, v, bias, causal=is_causal, scale=scale, rate=0)
        return ops.swap_axes(mixed, first=-3, second=-2)
    # A row without keys is the mean of the values in JAX, and zeros in the targets' functions.
    require("is_causal beside a mask", is_causal, False)
    factor = ops.shape_of(query)[-1] ** -0.5 if scale is None else scale
    scores = ops.multiply(ops.einsum(query, key, equation="...thd,...shd->...hts"), factor)
    scores = scores if bias is None else ops.add(scores, bias)
    weights = ops.softmax(ops.where(as_flags(mask), scores, LOWEST), axis=-1)
    return ops.einsum(weights, value, equation="...hts,...shd->...thd")


_METHODS = {"nearest": "nearest"} | dict.fromkeys(
    ("linear", "bilinear", "trilinear", "triangle"), "linear"
)


def _resize(
    channels_last: bool, image: Code, shape: Any, method: Any, antialias: Any = True
) -> Any:
    """JAX resizes any axis. The pivot leaves the batch and the channels as they are."""
    count, kind = rank_of(image), mode("method", method, _METHODS)
    sizes = entries(shape, count)
    if isinstance(shape, tuple | list):
        wanted = [[*filter(None, examples(size))] for size in sizes]
    else:
        wanted = [[seen[axis] for seen in examples(shape)] for axis in range(count)]
    had = [[seen.shape[axis] for seen in examples(image)] for axis in range(count)]
    kept = [{*before} == {*after} for before, after in zip(had, wanted)]
    if channels_last:
        space = range(int(count > 3 or (count == 3 and kept[0])), count - 1)
    else:
        space = range(2 if count > 3 and kept[1] else 1, count)
    if not space or not all(kept[axis] for axis in range(count) if axis not in space):
        raise UnsupportedError(
            "only the spatial axes of an image can be resized",
            help="keep the sizes of the batch and of the channels",
        )
    if kind == "linear" and fixed(antialias):
        if any(min(wanted[axis], default=math.inf) < min(had[axis], default=0) for axis in space):
            raise UnsupportedError(
                "shrinking an image with antialiasing has no translation",
                help="pass `antialias=False`, or pool",
            )
        note("fixed", "resize", "translated for enlarging; JAX antialiases when it shrinks")
    return ops.resize(
        image, rank=len(space), size=tuple(sizes[axis] for axis in space), scale=None, method=kind,
        align_corners=False, channels_last=channels_last,
    )  # fmt: skip


def read_resizing(dialect: Dialect) -> None:
    """Adds the rule that has to know where the dialect's images have their channels."""
    dialect.calls(jax.image.resize)(functools.partial(_resize, dialect.channels_last))
