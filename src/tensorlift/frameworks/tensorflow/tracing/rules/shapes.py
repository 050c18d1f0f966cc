"""Ops that make, measure and rearrange tensors."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np
import tensorflow as tf

from tensorlift.frameworks.tensorflow.tracing.contents import dtype_name, from_known, static
from tensorlift.frameworks.tensorflow.tracing.rules.table import Call, reads
from tensorlift.graphs.algebra import arrays, indexing
from tensorlift.graphs.algebra.arrays import Array, full


@reads("Const")
def read_constant(call: Call, *, value: Any) -> Array:
    dtype_name(call.op.outputs[0].dtype)
    return arrays.constant(tf.make_ndarray(value))


@reads("ReadVariableOp", "PreventGradient", "EnsureShape", "DeepCopy", "PlaceholderWithDefault")
@reads("CheckNumerics", "CheckNumericsV2", "Conj")
def read_identity(call: Call, x: Array) -> Array:
    return x


@reads("Shape", "ShapeN", "VariableShape")
def read_shape(call: Call, *operands: Array) -> list[Array]:
    return [from_known(x.shape, call.dtype) for x in operands]


@reads("Size", "Rank")
def read_size(call: Call, x: Array) -> Array:
    return from_known(x.size if call.name == "Size" else x.rank, call.dtype)


@reads("ConcatOffset")
def read_offsets(call: Call, axis: Array, *shapes: Array) -> list[Array]:
    sizes, rank = [static(shape)[static(axis)] for shape in shapes], shapes[0].shape[0]
    starts = [0, *itertools.accumulate(sizes[:-1])]
    unit = np.eye(rank, dtype=int)[static(axis)].tolist()
    return [from_known([start * flag for flag in unit], call.dtype) for start in starts]


@reads("ZerosLike", "OnesLike")
def read_fill_like(call: Call, x: Any) -> Any:
    return (
        full(int(call.name == "OnesLike"), x.shape, x.dtype) if isinstance(x, Array) else x.zeros()
    )


@reads("Fill")
def read_fill(call: Call, shape: Array, value: Array) -> Array:
    return value.broadcast_to(np.ravel(static(shape)).tolist())


@reads("Range")
def read_range(call: Call, *bounds: Array) -> Array:
    start, stop, step = map(static, bounds)
    if "int" in call.dtype and step > 0:
        empty = all(isinstance(bound, int) for bound in (start, stop)) and stop < start
        return arrays.arange(start if empty else stop, call.dtype, start, step)
    first, last, gap = (np.array(bound, call.dtype) for bound in (start, stop, step))
    count = math.ceil(abs((last - first) / gap))
    return start + step * arrays.arange(count, call.dtype)


@reads("Reshape")
def read_reshape(call: Call, x: Array, shape: Array) -> Array:
    sizes = static(shape)
    return x.reshape(sizes if isinstance(sizes, list) else [sizes])


@reads("BroadcastTo")
def read_broadcast(call: Call, x: Array, shape: Array) -> Array:
    return x.broadcast_to(static(shape))


@reads("ExpandDims")
def read_expand(call: Call, x: Array, axis: Array) -> Array:
    return x.expand(*np.ravel(static(axis)).tolist())


@reads("Squeeze")
def read_squeeze(call: Call, x: Array, *, squeeze_dims: Any) -> Array:
    return x.squeeze(squeeze_dims or [axis for axis, size in enumerate(x.shape) if size == 1])


@reads("Transpose", "ConjugateTranspose")
def read_transpose(call: Call, x: Array, perm: Array) -> Array:
    return x.transpose(static(perm))


@reads("ReverseV2")
def read_reverse(call: Call, x: Array, axes: Array) -> Array:
    return x.flip(static(axes))


@reads("Roll")
def read_roll(call: Call, x: Array, shifts: Array, axes: Array) -> Array:
    for shift, axis in zip(*(np.ravel(static(entry)).tolist() for entry in (shifts, axes))):
        x = indexing.roll(x, shift, axis)
    return x


@reads("Tile")
def read_tile(call: Call, x: Array, repeats: Array) -> Array:
    return arrays.tile(x, static(repeats))


@reads("ConcatV2")
def read_concatenate(call: Call, *operands: Array) -> Array:
    return arrays.concatenate(operands[:-1], static(operands[-1]))


@reads("Pack")
def read_stack(call: Call, *parts: Array, axis: int) -> Array:
    return arrays.stack(parts, axis)


@reads("Unpack")
def read_unstack(call: Call, x: Array, *, axis: int) -> list[Array]:
    return indexing.rows(x, axis)


@reads("Split")
def read_equal_split(call: Call, axis: Array, x: Array) -> list[Array]:
    count = len(call.op.outputs)
    return arrays.split(x, [x.shape[static(axis)] // count] * count, static(axis))


@reads("SplitV")
def read_split(call: Call, x: Array, sizes: Array, axis: Array) -> list[Array]:
    rest = x.shape[static(axis)] - sum(size for size in static(sizes) if size != -1)
    return arrays.split(x, [rest if size == -1 else size for size in static(sizes)], static(axis))


@reads("Pad", "PadV2")
def read_pad(call: Call, x: Array, padding: Array, value: Any = 0) -> Array:
    return indexing.pad(x, static(padding), value)


@reads("MirrorPad", "MirrorPadGrad")
def read_mirror_pad(call: Call, x: Array, padding: Array, *, mode: str) -> Array:
    extend = indexing.extend if call.name == "MirrorPad" else indexing.extend_gradient
    return extend(x, static(padding), mode.lower())


@reads("SpaceToBatchND")
def read_space_to_batch(call: Call, x: Array, block: Array, padding: Array) -> Array:
    steps = static(block)
    rank, rest = len(steps), x.shape[1 + len(steps) :]
    x = indexing.pad(x, [(0, 0), *static(padding), *[(0, 0)] * len(rest)])
    counts = [size // step for size, step in zip(x.shape[1:], steps)]
    blocks = x.reshape([x.shape[0], *itertools.chain(*zip(counts, steps)), *rest])
    order = [
        *range(2, 2 * rank + 1, 2),
        0,
        *range(1, 2 * rank, 2),
        *range(2 * rank + 1, blocks.rank),
    ]
    return blocks.transpose(order).reshape([-1, *counts, *rest])


@reads("BatchToSpaceND")
def read_batch_to_space(call: Call, x: Array, block: Array, crops: Array) -> Array:
    steps = static(block)
    rank, rest = len(steps), x.shape[1 + len(steps) :]
    blocks = x.reshape([*steps, -1, *x.shape[1:]])
    pairs = itertools.chain(*((rank + 1 + axis, axis) for axis in range(rank)))
    moved = blocks.transpose([rank, *pairs, *range(2 * rank + 1, blocks.rank)])
    whole = moved.reshape([-1, *(size * step for size, step in zip(x.shape[1:], steps)), *rest])
    cropping = [(-before, -after) for before, after in static(crops)]
    return indexing.pad(whole, [(0, 0), *cropping, *[(0, 0)] * len(rest)])


@reads("DepthToSpace", "SpaceToDepth")
def read_pixel_shuffle(call: Call, x: Array, *, block_size: int) -> Array:
    batch, height, width, _ = x.shape
    if call.name == "DepthToSpace":
        split = [height, width, block_size, block_size]
        height, width = height * block_size, width * block_size
    else:
        height, width = height // block_size, width // block_size
        split = [height, block_size, width, block_size]
    return x.reshape([batch, *split, -1]).swap(2, 3).reshape([batch, height, width, -1])
