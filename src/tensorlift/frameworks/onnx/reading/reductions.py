"""Reductions, products, and the other ops that work along axes."""

from __future__ import annotations

import functools
import re
import string
from typing import Any

from tensorlift.fallback.nodes import Node
from tensorlift.fallback.sketching.building import Refused, emit
from tensorlift.frameworks.onnx.reading.shapes import flatten
from tensorlift.frameworks.onnx.reading.table import axes_of, number, reads, require, sizes


def last_as_negative(axis: int, x: Node) -> int:
    return -1 if axis % len(x.shape) == len(x.shape) - 1 else axis % len(x.shape)


def _norm(order: int, x: Node, *, axis: Any, keepdims: bool) -> Any:
    require("dtype", x.dtype, "float32")
    return emit.vector_norm(x, order=order, axis=axis, keepdims=keepdims)


def _extreme(name: str, of_flags: str, x: Node, **settings: Any) -> Any:
    return getattr(emit, of_flags if x.dtype == "bool" else name)(x, **settings)


def _product(x: Node, *, axis: Any, keepdims: bool) -> Any:
    """PyTorch takes one axis at a time."""
    for one in (
        sorted((a % len(x.shape) for a in axis), reverse=True) if type(axis) is tuple else [axis]
    ):
        x = emit.reduce_prod(x, axis=one, keepdims=keepdims)
    return x


def _reduce(
    steps: tuple[Any, Any, Any], x: Node, axes: Any = None, *, keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Any:  # fmt: skip
    before, reduction, after = steps
    chosen = () if axes is None else axes_of(axes, max(len(x.shape), 1))
    x = before(x) if before else x
    if x.shape and (chosen or not noop_with_empty_axes):
        chosen = tuple(sorted(chosen or range(len(x.shape))))
        if any(x.shape[axis] == 0 for axis in chosen):
            raise Refused("it reduces an empty axis")
        axis: Any = last_as_negative(chosen[0], x) if len(chosen) == 1 else chosen
        if len(chosen) == len(x.shape) > 1 and not keepdims and reduction is not _log_sum_exp:
            axis = None
        x = reduction(x, axis=axis, keepdims=bool(keepdims))
    elif getattr(reduction, "func", None) is _norm:
        x = emit.absolute(x)
    return after(x) if after else x


def _mean(x: Node, *, axis: Any, keepdims: bool) -> Any:
    require("dtype", x.dtype, "float32")
    return emit.reduce_mean(x, axis=axis, keepdims=keepdims)


_log_sum_exp = emit.logsumexp
for _op_type, _steps in {
    "ReduceSum": (None, emit.reduce_sum, None),
    "ReduceMean": (None, _mean, None),
    "ReduceProd": (None, _product, None),
    "ReduceMax": (None, functools.partial(_extreme, "reduce_max", "reduce_any"), None),
    "ReduceMin": (None, functools.partial(_extreme, "reduce_min", "reduce_all"), None),
    "ReduceL1": (emit.absolute, emit.reduce_sum, None),
    "ReduceL2": (None, functools.partial(_norm, 2), None),
    "ReduceSumSquare": (emit.square, emit.reduce_sum, None),
    "ReduceLogSum": (None, emit.reduce_sum, emit.log),
    "ReduceLogSumExp": (None, _log_sum_exp, None),
}.items():
    reads(_op_type)(functools.partial(_reduce, _steps))


def _position(
    name: str, x: Node, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Any:
    axis = last_as_negative(axis, x)
    searched = emit.flip(x, axis=axis) if select_last_index else x
    first = getattr(emit, name)(searched, axis=axis, keepdims=bool(keepdims))
    return emit.subtract(x.shape[axis] - 1, first) if select_last_index else first


reads("ArgMax")(functools.partial(_position, "argmax"))
reads("ArgMin")(functools.partial(_position, "argmin"))


def _softmax(name: str, x: Node, *, axis: int | None = None, opset: int) -> Any:
    """Before opset 13, it works on all axes from `axis` on."""
    axis = last_as_negative((-1 if opset >= 13 else 1) if axis is None else axis, x)
    if opset >= 13 or axis == -1:
        return getattr(emit, name)(x, axis=axis)
    return emit.reshape(getattr(emit, name)(flatten(x, axis=axis), axis=-1), shape=x.shape)


reads("Softmax")(functools.partial(_softmax, "softmax"))
reads("LogSoftmax")(functools.partial(_softmax, "log_softmax"))


@reads("CumSum")
def _cumsum(x: Node, axis: Node, *, exclusive: int = 0, reverse: int = 0) -> Any:
    along = number("axis", axis) % len(x.shape)
    x = emit.flip(x, axis=along) if reverse else x
    if exclusive:
        amounts = ((1, 0), *[(0, 0)] * (len(x.shape) - along - 1))
        x = emit.pad_axes(x, amounts=amounts, mode="constant", value=0)
        x = emit.index(x, (*[slice(None)] * along, slice(None, -1)))
    x = emit.cumsum(x, axis=along, reverse=False)
    return emit.flip(x, axis=along) if reverse else x


@reads("TopK")
def _top_k(
    x: Node, k: Any, *, axis: int = -1, largest: int = 1, sorted: int = 1, outputs: list[bool]
) -> Any:
    count, axis = sizes("k", k)[0], axis % len(x.shape)
    if largest and not outputs[1]:
        return emit.top_k(x, k=count, axis=last_as_negative(axis, x))[:1]
    # Of equal values the first comes first, which PyTorch promises only for a stable sort.
    keys = emit.cast(x, dtype="int32") if x.dtype == "uint8" else x
    keys = (emit.negative if x.dtype == "float32" else emit.invert)(keys) if largest else keys
    order = emit.argsort(keys, axis=axis, stable=True, dtype="int64")
    positions = emit.index(order, (*[slice(None)] * axis, slice(None, count)))
    return emit.pick_along(x, positions, axis=axis), positions


reads("MatMul")(lambda x, y: emit.matmul(x, y))


@reads("Gemm")
def _gemm(
    a: Node, b: Node, c: Node | None = None, *, alpha: float = 1.0, beta: float = 1.0,
    transA: int = 0, transB: int = 0,
) -> Any:  # fmt: skip
    a, b = (emit.transpose(x, perm=(1, 0)) if flag else x for x, flag in ((a, transA), (b, transB)))
    product = emit.multiply(alpha, emit.matmul(a, b))
    return product if c is None or not beta else emit.add(product, emit.multiply(beta, c))


@reads("Einsum")
def _einsum(*operands: Node, equation: str) -> Any:
    """Each axis gets a letter, and the output is spelled out."""
    given, arrow, output = equation.replace(" ", "").partition("->")
    terms = given.split(",")
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)
    hidden = [len(x.shape) - len(term.replace("...", "")) for x, term in zip(operands, terms)]
    most = max(hidden)
    if not arrow:
        letters = re.sub(r"\W", "", given)
        output = "..." + "".join(sorted(x for x in letters if letters.count(x) == 1))
    terms = [term.replace("...", spare[most - count : most]) for term, count in zip(terms, hidden)]
    return emit.einsum(
        *operands, equation=f"{','.join(terms)}->{output.replace('...', spare[:most])}"
    )
