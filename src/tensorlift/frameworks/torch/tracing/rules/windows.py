"""Convolution, pooling and interpolation."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from tensorlift.frameworks.torch.tracing import internals
from tensorlift.frameworks.torch.tracing.rules.table import Call, reads
from tensorlift.graphs.algebra import indexing
from tensorlift.graphs.algebra.arrays import Array
from tensorlift.graphs.algebra.windows import SPATIAL, Convolution, Pool, resample

_RANKS = (2, 3)


def _each(values: Any, rank: int) -> tuple[int, ...]:
    listed = [values] if isinstance(values, int) else [*values]
    return tuple(listed * rank if len(listed) == 1 else listed)


def _convolution(
    kernel: Array, stride: Any, padding: Any, dilation: Any, groups: int
) -> Convolution:
    rank = kernel.rank - 2
    pairs = tuple((amount, amount) for amount in _each(padding, rank))
    layouts = f"NC{SPATIAL[rank]}", f"OI{SPATIAL[rank]}"
    return Convolution(*layouts, _each(stride, rank), pairs, _each(dilation, rank), groups)


@reads("convolution")
def read_convolution(call: Call, x: Array, kernel: Array, bias: Any, *options: Any) -> Array:
    *geometry, transposed, _, groups = options
    convolution = _convolution(kernel, *geometry, groups)  # type: ignore[call-arg]
    y = (
        convolution.input_gradient(x, kernel, call.shape)
        if transposed
        else convolution.apply(x, kernel)
    )
    return y if bias is None else y + bias.along(1, y.rank)


@reads("convolution_backward")
def read_convolution_gradient(
    call: Call, grad: Array, x: Array, kernel: Array, *options: Any
) -> Any:
    _, *geometry, transposed, _, groups, _ = options
    convolution = _convolution(kernel, *geometry, groups)  # type: ignore[call-arg]
    if transposed:
        # Padding of the result can make room for a window that no element of `x` stands for.
        d_x = indexing.index(convolution.apply(grad, kernel), [*map(slice, x.shape)])
        d_kernel = convolution.kernel_gradient(grad, x, kernel.shape)
    else:
        d_x = convolution.input_gradient(grad, kernel, x.shape)
        d_kernel = convolution.kernel_gradient(x, grad, kernel.shape)
    return d_x, d_kernel, grad.sum([0, *range(2, grad.rank)])


def _rank(call: Call) -> int:
    return next(rank for rank in (1, 2, 3) if f"{rank}d" in call.name)


def _pool(
    call: Call, x: Array, pooled: Any, kernel: Any, stride: Any, padding: Any, dilation: Any = 1
) -> Pool:
    """The last window of `ceil_mode` hangs over the padding, which is then made longer."""
    rank = _rank(call)
    ones = (1,) * (x.rank - rank)
    window, strides, gaps = (
        ones + _each(one, rank) for one in (kernel, stride or kernel, dilation)
    )
    pairs = []
    for size, count, width, step, before, gap in zip(
        x.shape, pooled, window, strides, (0,) * len(ones) + _each(padding, rank), gaps
    ):
        needed = (count - 1) * step + (width - 1) * gap + 1 - size - before
        pairs.append((before, max(before, needed) if isinstance(needed, int) else before))
    return Pool(window, strides, tuple(pairs), gaps if {*gaps} != {1} else ())


@reads(*(f"max_pool{rank}d_with_indices" for rank in _RANKS))
def read_max_pool(
    call: Call,
    x: Array,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    *_: Any,
) -> Any:
    return _pool(call, x, call.shape, kernel, stride, padding, dilation).reduce(x, "max"), None


@reads(*(f"max_pool{rank}d_with_indices_backward" for rank in _RANKS))
def read_max_pool_gradient(call: Call, grad: Array, x: Array, *options: Any) -> Any:
    pool = _pool(call, x, grad.shape, *options[:4])
    return NotImplemented if pool.dilation else pool.max_gradient(x, grad)


def _average(
    call: Call, x: Array, pooled: Any, kernel: Any, stride: Any = (), padding: Any = 0,
    ceil_mode: bool = False, count_padding: bool = True, divisor: Any = None,
) -> tuple[Pool, Any]:  # fmt: skip
    pool = _pool(call, x, pooled, kernel, stride, padding)
    counted = [before * count_padding for before, _ in pool.padding]
    return pool, divisor or pool.cells(x.shape, x.dtype, counted)


@reads(*(f"avg_pool{rank}d" for rank in _RANKS))
def read_average_pool(call: Call, x: Array, *options: Any) -> Any:
    pool, cells = _average(call, x, call.shape, *options)
    return pool.reduce(x, "sum") / cells if "float" in x.dtype else NotImplemented


@reads(*(f"avg_pool{rank}d_backward" for rank in _RANKS))
def read_average_pool_gradient(call: Call, grad: Array, x: Array, *options: Any) -> Array:
    pool, cells = _average(call, x, grad.shape, *options)
    return pool.sum_gradient(grad / cells, x.shape)


def _even_bins(shape: Any, pooled: Any) -> Pool | None:
    if any(size != count and size % count for size, count in zip(shape, pooled)):
        return None
    window = tuple(size // count for size, count in zip(shape, pooled))
    return Pool(window, window, ((0, 0),) * len(window))


@reads(*(f"adaptive_max_pool{rank}d" for rank in _RANKS))
def read_adaptive_max_pool(call: Call, x: Array, _: Any) -> Any:
    pool = _even_bins(x.shape, call.shape)
    return NotImplemented if pool is None else (pool.reduce(x, "max"), None)


@reads(*(f"adaptive_max_pool{rank}d_backward" for rank in _RANKS))
def read_adaptive_max_pool_gradient(call: Call, grad: Array, x: Array, _: Array) -> Any:
    pool = _even_bins(x.shape, grad.shape)
    return NotImplemented if pool is None else pool.max_gradient(x, grad)


def _weights(call: Call, shape: Any, resampled: Any, options: Any) -> dict[int, np.ndarray]:
    """The op mixes each axis by itself, so its result for each unit vector tells how."""
    rank, op = _rank(call), getattr(torch.ops.aten, call.name.removesuffix("_backward"))
    flags = [option for option in options if isinstance(option, bool)]
    scales = [*options[len(flags) :], *[None] * rank][:rank]
    found = {}
    for at, (old, new) in enumerate(zip(shape[-rank:], resampled[-rank:])):
        if not isinstance(old, int) or not isinstance(new, int):
            raise TypeError("a resampled axis has a free size")
        # The other axes keep a size of 2, as the antialiasing kernels go wrong at 1.
        sizes = [[size if axis == at else 2 for axis in range(rank)] for size in (old, new)]
        own = [scale if axis == at else None for axis, scale in enumerate(scales)]
        with internals.unobserved():
            units = torch.eye(old, dtype=getattr(torch, call.dtype))
            units = units.reshape(old, 1, *(old if axis == at else 1 for axis in range(rank)))
            extra = own if "upsample" in call.name else []
            mixed = op(units.expand(old, 1, *sizes[0]).contiguous(), sizes[1], *flags, *extra)
            matrix = mixed.movedim(2 + at, -1).reshape(old, -1, new)[:, 0].T.double().numpy()
        found[len(shape) - rank + at] = matrix.astype(
            "float64" if "64" in call.dtype else "float32"
        )
    return found


_RESAMPLING = (
    *(
        f"{kind}{rank}d"
        for kind in ("upsample_nearest", "_upsample_nearest_exact")
        for rank in "123"
    ),
    *("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d"),
    *("_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa"),
    *(f"_adaptive_avg_pool{rank}d" for rank in _RANKS),
)


@reads(*_RESAMPLING)
def read_resampling(call: Call, x: Array, _: Any, *options: Any) -> Any:
    if "float" not in x.dtype:
        return NotImplemented
    if "adaptive" in call.name and (pool := _even_bins(x.shape, call.shape)):
        return pool.reduce(x, "sum") / pool.cells(x.shape, x.dtype)
    return resample(x, _weights(call, x.shape, call.shape, options))


@reads(*(f"{name}_backward" for name in _RESAMPLING))
def read_resampling_gradient(call: Call, grad: Array, *options: Any) -> Array:
    if "adaptive" in call.name and (pool := _even_bins(call.shape, grad.shape)):
        return pool.sum_gradient(grad / pool.cells(call.shape, grad.dtype), call.shape)
    return resample(grad, _weights(call, call.shape, grad.shape, options[2:]), backward=True)
