"""Ops that make tensors, measure them and rearrange them."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from tensorlift.fallback.nodes import Node
from tensorlift.fallback.sketching.building import (
    Refused,
    builder,
    constant,
    emit,
    is_measured,
    is_static,
    uniform,
)
from tensorlift.frameworks.onnx.reading.table import (
    DTYPES,
    axes_of,
    choice,
    dtype_named,
    number,
    numbers,
    reads,
    require,
    short,
    sizes,
)
from tensorlift.pivot.sizes import Shape, Size, element_count, substitute

reads("Shape")(lambda x, *, start=0, end=None: constant(np.array(x.shape[start:end], object)))
reads("Size")(lambda x: constant(element_count(x.shape)))


@reads("Reshape")
def _reshape(x: Node, shape: Node, *, allowzero: int = 0) -> Any:
    given = sizes("shape", shape)
    target = tuple(x.shape[at] if n == 0 and not allowzero else n for at, n in enumerate(given))
    if builder().assumed_batch and is_static(target) and not is_static(x.shape):
        target = _with_batch(x.shape, target)
    return emit.reshape(x, shape=target)


def _with_batch(old: Shape, new: tuple[Any, ...]) -> Shape:
    """Guesses which of the `new` sizes holds the batch. Whoever frees it checks the result."""
    batch, count = builder().assumed_batch or (0, 0)
    before: Any = [substitute(size, lambda _: count) for size in old]
    after = [math.prod(before) // -math.prod(new) if size == -1 else size for size in new]
    axis = next(at for at, size in enumerate(old) if isinstance(size, Size))
    start, end = math.prod(before[:axis]), math.prod(before[: axis + 1])
    spans = [*itertools.pairwise([1, *itertools.accumulate(after, lambda a, b: a * b)])]
    alone = [
        at for at, (low, high) in enumerate(spans) if after[at] == count and start <= low <= end
    ]
    merged = [at for at, (_, high) in enumerate(spans) if axis and high == end and start > 1]
    leading = [at for at, (low, _) in enumerate(spans) if low == start]
    keeps_rank = len(new) == len(old)
    place = next(iter([*alone, *([] if keeps_rank else merged), *leading]), None)
    if place is None or after[place] % count:
        raise Refused("the batch cannot be found in its shape")
    if new[place] == -1:
        return new
    return (*new[:place], batch * (after[place] // count), *new[place + 1 :])


@reads("Flatten")
def flatten(x: Node, *, axis: int = 1) -> Any:
    return emit.reshape(x, shape=(element_count(x.shape[:axis]), element_count(x.shape[axis:])))


@reads("Squeeze")
def _squeeze(x: Node, axes: Any = None) -> Any:
    if axes is None and not is_static(x.shape):
        raise Refused("without `axes`, its result depends on whether a free size is one")
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    chosen = ones if axes is None else sorted(axes_of(axes, len(x.shape)))
    return emit.squeeze(x, axis=short(chosen)) if chosen else x


@reads("Unsqueeze")
def _unsqueeze(x: Node, axes: Any) -> Any:
    rank = len(x.shape) + len(numbers("axes", axes))
    return emit.expand_dims(x, axis=short(sorted(axes_of(axes, rank))))


@reads("Transpose")
def _transpose(x: Node, *, perm: tuple[int, ...] | None = None) -> Any:
    return emit.transpose(x, perm=perm or tuple(reversed(range(len(x.shape)))))


@reads("Expand")
def _expand(x: Node, shape: Node) -> Any:
    target = sizes("shape", shape)
    both = builder().unknowns.broadcast(x.shape, target)
    if is_measured(both) or both == target:
        return emit.broadcast_to(x, shape=both)
    # Either of two free sizes may be one, and only an op that broadcasts finds the other.
    ones = emit.full(True if x.dtype == "bool" else 1, shape=target, dtype=x.dtype)
    return (emit.bitwise_and if x.dtype == "bool" else emit.multiply)(x, ones)


@reads("Tile")
def _tile(x: Node, repeats: Node) -> Any:
    return emit.tile(x, repeats=sizes("repeats", repeats))


@reads("Concat")
def _concatenate(*parts: Node, axis: int) -> Any:
    axis %= len(parts[0].shape)
    batch, count = builder().assumed_batch or (None, None)
    if axis and any(x.shape[0] == batch for x in parts):  # A class token is made for the batch.
        parts = tuple(
            emit.broadcast_to(x, shape=(batch, *x.shape[1:])) if x.shape[0] == count == 1 else x
            for x in parts
        )
    return emit.concatenate([*parts], axis=axis)


@reads("Split")
def _split(
    x: Node, split: Any = None, *, axis: int = 0, num_outputs: int = 0, outputs: list[bool]
) -> Any:
    axis, count = axis % len(x.shape), num_outputs or len(outputs)
    whole = x.shape[axis]
    if split is not None:
        parts = sizes("split", split)
    else:
        part = (whole + count - 1) // count if num_outputs else whole // count
        parts = (*[part] * (count - 1), whole - part * (count - 1) if num_outputs else part)
    if len(parts) == 1:
        return x
    if len({*parts}) == 1 and parts[0] != 0:
        return emit.split_equally(x, count=len(parts), axis=axis)
    return emit.split_sizes(x, sizes=parts, axis=axis)


@reads("Pad")
def _pad(
    x: Node, pads: Any, value: Any = None, axes: Any = None, *, mode: str = "constant"
) -> Any:  # fmt: skip
    require("mode", mode, "constant", "reflect", "edge", "wrap")
    rank, listed = len(x.shape), sizes("pads", pads)
    chosen = range(rank) if axes is None else axes_of(axes, rank)
    given = dict(zip(chosen, zip(listed, listed[len(chosen) :])))
    pairs = [given.get(axis, (0, 0)) for axis in range(rank)]
    filler = 0 if value is None or mode != "constant" else number("constant_value", value)
    if any(isinstance(n, int) and n < 0 for n in listed):
        cuts = [[n if isinstance(n, int) and n < 0 else 0 for n in pair] for pair in pairs]
        if any(isinstance(size, int) and size + sum(cut) < 0 for size, cut in zip(x.shape, cuts)):
            raise Refused("it cuts off more than there is")
        x = emit.index(x, tuple(slice(-before or None, after or None) for before, after in cuts))
        pairs = [(a - cut[0], b - cut[1]) for (a, b), cut in zip(pairs, cuts)]
    if all(pair == (0, 0) for pair in pairs):
        return x
    if 2 < rank < 6 and pairs[:2] == [(0, 0)] * 2:
        spatial = {"rank": rank - 2, "amounts": tuple(pairs[2:]), "channels_last": False}
        if mode == "constant" and filler == 0:
            return emit.pad_spatial(x, **spatial)
        return emit.extend_spatial(x, **spatial, mode=mode, value=filler)
    require("mode", mode, "constant", "reflect")
    return emit.pad_axes(x, amounts=tuple(pairs), mode=mode, value=filler)


@reads("Trilu")
def _triangle(x: Node, k: Node | None = None, *, upper: int = 1) -> Any:
    return emit.triangle(x, upper=bool(upper), diagonal=0 if k is None else sizes("k", k)[0])


@reads("DepthToSpace")
def _depth_to_space(x: Node, *, blocksize: int, mode: str = "DCR") -> Any:
    op = choice("mode", mode, {"DCR": emit.depth_to_space, "CRD": emit.pixel_shuffle})
    return op(x, factor=blocksize, channels_last=False)


@reads("SpaceToDepth")
def _space_to_depth(x: Node, *, blocksize: int) -> Any:
    batch, channels, *space = x.shape
    rows, columns = (size // blocksize for size in space)
    x = emit.reshape(x, shape=(batch, channels, rows, blocksize, columns, blocksize))
    x = emit.transpose(x, perm=(0, 3, 5, 1, 2, 4))
    return emit.reshape(x, shape=(batch, channels * blocksize**2, rows, columns))


@reads("ConstantOfShape")
def _full(shape: Node, *, value: Any = None) -> Any:
    value = np.float32(0) if value is None else value
    require("dtype", value.dtype.name, *DTYPES)
    return emit.full(uniform(value), shape=sizes("input", shape), dtype=value.dtype.name)


@reads("Range")
def _range(start: Node, limit: Node, delta: Node) -> Any:
    (first,), (stop,), step = sizes("start", start), sizes("limit", limit), number("delta", delta)
    if not is_static((first, stop)):
        if not all(isinstance(n, Size) or n == int(n) for n in (first, stop, step)):
            raise Refused("it takes fractional steps up to a free size")
        first, stop, step = (n if isinstance(n, Size) else int(n) for n in (first, stop, step))
    return emit.arange(start=first, stop=stop, step=step, dtype=start.dtype)


@reads("EyeLike")
def _eye(x: Node, *, dtype: int | None = None, k: int = 0) -> Any:
    rows, columns = (emit.arange(start=0, stop=n, step=1, dtype="int64") for n in x.shape)
    diagonal = emit.equal(emit.add(emit.expand_dims(rows, axis=1), k), columns)
    return emit.cast(diagonal, dtype=x.dtype if dtype is None else dtype_named(dtype))


def _noise(distribution: str, like: Node | None, shape: Any, dtype: int | None) -> Any:
    require("dtype", dtype_named(dtype) if dtype else getattr(like, "dtype", "float32"), "float32")
    if like is not None and like.dtype == "float32" and like.op != "full":
        return emit.noise_like(like, distribution=distribution)
    return emit.noise(shape=shape if like is None else like.shape, distribution=distribution)


@reads("RandomNormal", "RandomNormalLike")
def _normal(
    like: Node | None = None, *, shape: Any = None, dtype: int | None = None, mean: float = 0.0,
    scale: float = 1.0,
) -> Any:  # fmt: skip
    return emit.add(emit.multiply(_noise("normal", like, shape, dtype), scale), mean)


@reads("RandomUniform", "RandomUniformLike")
def _uniform(
    like: Node | None = None, *, shape: Any = None, dtype: int | None = None, low: float = 0.0,
    high: float = 1.0,
) -> Any:  # fmt: skip
    return emit.add(emit.multiply(_noise("uniform", like, shape, dtype), high - low), low)
