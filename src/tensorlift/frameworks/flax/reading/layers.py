"""Flax's layers, with the parameters that NNX gives them. Linen's lack the size of the input."""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Callable
from typing import Any

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.flax.layouts import Contraction
from tensorlift.lifting.arrays import as_tuple
from tensorlift.lifting.rules import applied, complement, require, series
from tensorlift.passes.modes import INFERENCE
from tensorlift.pivot import ops
from tensorlift.pivot.code import OMIT, Code, conditional, is_static, same, to_node, type_of
from tensorlift.pivot.evidence import compact, entries, examples, fixed, known, was
from tensorlift.pivot.info import info
from tensorlift.pivot.nodes import NewLayer

LAST = {"channels_last": True}
SHARED_AXES = "shared_axes"
"""An extra attribute of a dropout, until the rank of its input is known."""


def with_attribute(layer: Any, name: str, value: Any) -> Any:
    """`layer`, with an attribute that a later step of the reader takes off again."""
    node = to_node(layer)
    assert isinstance(node, NewLayer)
    if value is not None:
        node.attributes.append(ast.keyword(name, to_node(value)))
    return layer


def _sizes(value: Any) -> tuple[Any, ...]:
    """A number or a sequence as a tuple."""
    if isinstance(value, tuple | list):
        return tuple(value)
    counts = {len(seen) if isinstance(seen, tuple | list) else 0 for seen in examples(value)}
    if len(counts) > 1:
        raise UnsupportedError("the number of axes varies here", help="make one layer for each")
    return entries(value, max(counts, default=0) or 1)


def _product(sizes: tuple[Any, ...]) -> Any:
    return functools.reduce(operator.mul, sizes)


# Dense layers


def dense(in_features: Any, out_features: Any, use_bias: Any = True) -> Any:
    return ops.dense.layer(in_features=in_features, out_features=out_features, bias=use_bias)


def _contracting(count: int, inputs: Any, outputs: tuple[Any, ...], bias: Any) -> list[Any]:
    before = [ops.flatten.layer(start=-count, end=-1)] if count > 1 else []
    after = [ops.unflatten.layer(axis=-1, sizes=outputs)] if len(outputs) > 1 else []
    return [*before, dense(inputs, _product(outputs), bias), *after]


def general(in_features: Any, out_features: Any, axis: Any = -1, *, use_bias: Any = True) -> Any:
    axes = _sizes(fixed(axis))
    require("axis", axes, tuple(range(-len(axes), 0)))
    inputs = None if in_features is None else _product(_sizes(in_features))
    return series(*_contracting(len(axes), inputs, _sizes(out_features), use_bias))


def einsum(equation: Any, shape: Any, bias: Any) -> Any:
    """A dense layer between two transposes."""
    if not isinstance(fixed(equation), str):
        raise UnsupportedError(
            "the equation of this `Einsum` is given in the call", help="give it to the constructor"
        )
    plan = Contraction.of(fixed(equation))
    if plan is None:
        raise UnsupportedError(
            f"`{fixed(equation)}` is no product of some axes of the input with the whole kernel",
            help="hold the kernel as a parameter, and call `jnp.einsum`",
        )
    sizes = entries(shape, len(plan.order))
    ordered = tuple(sizes[axis] for axis in plan.order)
    inputs, outputs = ordered[: plan.count], ordered[plan.count :]
    before, after = ([ops.transpose.layer(perm=perm)] if perm else [] for perm in plan.transposes)
    return series(*before, *_contracting(plan.count, _product(inputs), outputs, bias), *after)


def embedding(num_embeddings: Any, features: Any) -> Any:
    return ops.embedding.layer(count=num_embeddings, width=features, padding_index=None)


def prelu(negative_slope_init: Any = 0.01) -> Any:
    return ops.channel_prelu.layer(rank=None, in_channels=1, start=negative_slope_init, **LAST)


# Windows


def _step(value: Any) -> Any:
    """Strides or a dilation, for which `None` is 1."""
    if known(value) is None:
        return 1
    seen = examples(value)
    if None in seen:
        return (
            Code(ast.BoolOp(ast.Or(), [to_node(value), ast.Constant(1)]))
            if len(seen) > 1
            else (fixed(value) or 1)
        )
    return as_tuple(value)


def _by_padding(padding: Any, rank: int, make: Callable[[Any], Any]) -> Any:
    """`make` of a mode in upper case, or of a pair for each axis. One that varies stays open."""
    padding, seen = known(padding), examples(padding)
    modes = sorted({example for example in seen if isinstance(example, str)})
    if len(seen) == 1 and modes:
        return make(fixed(padding).upper())
    if not is_static(padding) and not seen:
        raise UnsupportedError("the kind of this padding is not known", help="write it out")
    if isinstance(padding, Code):
        info(to_node(padding)).observed = [x for x in seen if not isinstance(x, str)] or [
            ((0, 0),) * rank
        ]
    result = make(tuple(entries(amount, 2) for amount in entries(padding, rank)))
    if isinstance(padding, Code):
        info(to_node(padding)).observed = seen
    for name in modes:
        result = conditional(padding == name, make(name.upper()), result)
    return result


def _symmetric(pairs: Any) -> Any:
    even = all(same(before, after) for before, after in pairs)
    return compact(tuple(before for before, _ in pairs)) if even else None


def conv(
    in_features: Any, out_features: Any, kernel_size: Any, strides: Any = 1, padding: Any = "SAME",
    *, kernel_dilation: Any = 1, feature_group_count: Any = 1, use_bias: Any = True,
) -> Any:  # fmt: skip
    kernel = _sizes(kernel_size)  # A number is a kernel of one axis.
    rank, dilation = len(kernel), _step(kernel_dilation)

    def make(padding: Any) -> Any:
        before = []
        if padding in ("CIRCULAR", "REFLECT") if isinstance(padding, str) else False:
            gaps = entries(dilation, rank)
            spans = [k - 1 if same(d, 1) else d * (k - 1) for k, d in zip(kernel, gaps)]
            amounts = tuple((span // 2, (span + 1) // 2) for span in spans)
            how = {"mode": "wrap" if padding == "CIRCULAR" else "reflect", "value": 0}
            before, padding = (
                [ops.extend_spatial.layer(rank=rank, amounts=amounts, **how, **LAST)],
                0,
            )
        elif isinstance(padding, str):
            require("padding", padding, "SAME", "VALID", "CAUSAL", "CIRCULAR", "REFLECT")
            padding = padding.lower()
        elif (even := _symmetric(padding)) is not None:
            padding = even
        else:
            before, padding = [ops.pad_spatial.layer(rank=rank, amounts=padding, **LAST)], 0
        made = ops.conv.layer(
            rank=rank, in_channels=in_features, out_channels=out_features,
            kernel=as_tuple(kernel_size), stride=_step(strides), padding=padding, dilation=dilation,
            groups=feature_group_count, bias=use_bias, **LAST,
        )  # fmt: skip
        return series(*before, made)

    return _by_padding(padding, rank, make)


def conv_transpose(
    in_features: Any, out_features: Any, kernel_size: Any, strides: Any = None,
    padding: Any = "SAME", *, use_bias: Any = True, transpose_kernel: Any = False,
) -> Any:  # fmt: skip
    """Either arrangement of the kernel computes the same, once the weights have crossed."""
    rank, stride = len(_sizes(kernel_size)), _step(strides)

    def make(padding: Any) -> Any:
        steps = zip(_sizes(kernel_size), entries(stride, rank))
        gaps = any(k < s for size, step in steps for k in examples(size) for s in examples(step))
        extra, after = 0, []
        if isinstance(padding, str):
            require("padding", padding, "SAME", "VALID")
        if isinstance(padding, str) and not gaps:
            padding = padding.lower()
        else:
            columns = zip(_sizes(fixed(kernel_size)), entries(fixed(stride), rank))
            pads = [padding] * rank if isinstance(padding, str) else fixed(padding)
            cuts = [_margins(k, s, pad) for (k, s), pad in zip(columns, pads)]
            require("a padding below the kernel's size", min(start for start, _ in cuts) >= 0, True)
            padding = compact(tuple(start for start, _ in cuts))
            extra = compact(tuple(max(start - end, 0) for start, end in cuts))
            if any(end > start for start, end in cuts):
                amounts = tuple((0, min(start - end, 0)) for start, end in cuts)
                after = [ops.pad_spatial.layer(rank=rank, amounts=amounts, **LAST)]
        made = ops.conv_transpose.layer(
            rank=rank, in_channels=in_features, out_channels=out_features,
            kernel=as_tuple(kernel_size), stride=stride, padding=padding, output_padding=extra,
            bias=use_bias, **LAST,
        )  # fmt: skip
        return series(made, *after)

    return _by_padding(padding, rank, make)


def _margins(kernel: int, stride: int, padding: Any) -> tuple[int, int]:
    """The cells that JAX cuts off the full result at each end. A negative number adds cells."""
    if not isinstance(padding, str):
        return kernel - 1 - padding[0], kernel - 1 - padding[1]
    if padding == "VALID" or stride >= kernel:
        return 0, min(kernel - stride, 0)
    return (kernel - stride) // 2, (kernel - stride + 1) // 2


def _with_one_batch_axis(x: Code, rank: int, compute: Callable[[Code], Any]) -> Any:
    """Flax takes any number of leading axes for the batch, or none."""
    extra = seen.rank - rank - 2 if (seen := type_of(x)) and rank else 0
    if extra < 0:
        return ops.squeeze(compute(ops.expand_dims(x, axis=0)), axis=0)
    if not extra:
        return compute(x)
    leading = tuple(ops.shape_of(x)[axis] for axis in range(extra + 1))
    return ops.unflatten(compute(ops.flatten(x, start=0, end=extra)), axis=0, sizes=leading)


def call_conv(layer: Code, inputs: Code) -> Any:
    kernels = [vars(seen).get("kernel_size", ()) for seen in examples(layer)]
    rank = max((1 if isinstance(kernel, int) else len(kernel) for kernel in kernels), default=0)
    return _with_one_batch_axis(inputs, rank, functools.partial(applied, layer))


def _pool(
    definition: Any, inputs: Code, window_shape: Any, strides: Any, padding: Any, **counting: Any
) -> Any:
    rank = len(_sizes(window_shape))
    window = {"rank": rank, "kernel": as_tuple(window_shape), "stride": _step(strides), **LAST}

    def pooled(x: Code, padding: Any) -> Any:
        if isinstance(padding, str):
            require("padding", padding, "SAME", "VALID")
            padding = padding.lower()
        elif (even := _symmetric(padding)) is not None:
            padding = even
        else:
            require("count_include_pad", counting.get("count_padding", True), True)
            filler = 0 if counting else float("-inf")
            how = {"mode": "constant", "value": filler, **LAST}
            x, padding = ops.extend_spatial(x, rank=rank, amounts=padding, **how), 0
        counts = {
            name: False if same(padding, "valid") else flag for name, flag in counting.items()
        }
        return definition(x, **window, padding=padding, ceil_mode=False, **counts)

    return _with_one_batch_axis(
        inputs, rank, lambda x: _by_padding(padding, rank, functools.partial(pooled, x))
    )


def max_pool(inputs: Code, window_shape: Any, strides: Any = None, padding: Any = "VALID") -> Any:
    return _pool(ops.max_pool, inputs, window_shape, strides, padding)


def min_pool(inputs: Code, window_shape: Any, strides: Any = None, padding: Any = "VALID") -> Any:
    return ops.negative(max_pool(ops.negative(inputs), window_shape, strides, padding))


def average_pool(
    inputs: Code, window_shape: Any, strides: Any = None, padding: Any = "VALID",
    count_include_pad: Any = True,
) -> Any:  # fmt: skip
    counts = bool(count_include_pad)
    return _pool(ops.average_pool, inputs, window_shape, strides, padding, count_padding=counts)


# Norms and dropout


def _affine(use_bias: Any, use_scale: Any) -> Any:
    if same(use_bias, use_scale) or fixed(use_bias) == fixed(use_scale):
        return use_scale
    return "scale" if fixed(use_scale) else "bias"


def batch_norm(
    num_features: Any, *, momentum: Any = 0.99, epsilon: Any = 1e-5, use_bias: Any = True,
    use_scale: Any = True, use_running_average: Any = None,
) -> Any:  # fmt: skip
    """NNX's `train` and `eval` overwrite the flag that it is made with."""
    return ops.batch_norm.layer(
        rank=None, in_channels=num_features, epsilon=epsilon, momentum=complement(momentum),
        affine=_affine(use_bias, use_scale), **LAST,
    )  # fmt: skip


def layer_norm(
    num_features: Any, epsilon: Any = 1e-6, *, use_bias: Any = True, use_scale: Any = True
) -> Any:
    return ops.layer_norm.layer(
        axes=1, shape=num_features, epsilon=epsilon, scale=use_scale, bias=use_bias
    )


def rms_norm(num_features: Any, epsilon: Any = 1e-6) -> Any:
    return ops.rms_norm.layer(shape=num_features, epsilon=epsilon)


def group_norm(
    num_features: Any, num_groups: Any = 32, group_size: Any = None, *, epsilon: Any = 1e-6,
    use_bias: Any = True, use_scale: Any = True,
) -> Any:  # fmt: skip
    if known(num_groups) is None and same(known(group_size), 1):
        num_groups = None
    elif num_features is not None and was(group_size, int):
        num_groups = num_features // group_size
    else:
        require("group_size", group_size, None)
    return ops.group_norm.layer(
        rank=None, in_channels=num_features, groups=num_groups, epsilon=epsilon,
        affine=_affine(use_bias, use_scale), **LAST,
    )  # fmt: skip


def instance_norm(
    num_features: Any, epsilon: Any = 1e-6, *, use_bias: Any = True, use_scale: Any = True
) -> Any:
    options = {"epsilon": epsilon, "use_bias": use_bias, "use_scale": use_scale}
    return group_norm(num_features, None, 1, **options)


def dropout(rate: Any, broadcast_dims: Any = (), deterministic: Any = None) -> Any:
    shared = tuple(fixed(broadcast_dims)) or None
    return with_attribute(ops.dropout.layer(rate=rate), SHARED_AXES, shared)


def flag(value: Any) -> dict[str, Any]:
    """The keyword by which a layer's call hands its flag to `passes/modes.py`."""
    return {INFERENCE: OMIT if value is None else value}


def call_batch_norm(layer: Code, x: Code, use_running_average: Any = None) -> Any:
    return applied(layer, x, **flag(use_running_average))


def call_dropout(layer: Code, inputs: Code, deterministic: Any = None) -> Any:
    return applied(layer, inputs, **flag(deterministic))
