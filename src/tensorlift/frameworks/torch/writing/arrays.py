"""More ops in PyTorch: orders, picks, norms, padding, and ways to make a tensor."""

from __future__ import annotations

import ast
import functools
from typing import Any

from tensorlift.frameworks.torch.writing.names import F, dtype_of, helpers, torch, writes
from tensorlift.passes.references import References
from tensorlift.pivot import ops
from tensorlift.pivot.code import OMIT, Code, same, to_node, type_of, unless, variable
from tensorlift.pivot.definitions import is_op
from tensorlift.pivot.evidence import fixed, was
from tensorlift.pivot.info import TensorType, info
from tensorlift.pivot.nodes import Op
from tensorlift.pivot.signatures import positional


def _call(function: Code, *operands: Code, **attributes: Any) -> Any:
    return function(*operands, *attributes.values())


_SAME_NAME = (
    "tan sinh cosh arcsin arccos arctan arctan2 arcsinh arctanh isnan isfinite logaddexp outer "
    "arccosh erfinv"
)
for _name in _SAME_NAME.split():
    writes(getattr(ops, _name))(functools.partial(_call, getattr(torch, _name)))
for _definition, _function in (
    (ops.round_even, torch.round), (ops.is_infinite, torch.isinf), (ops.rotate, torch.roll),
    (ops.count_elements, torch.numel), (ops.repeat_each, torch.repeat_interleave),
    (ops.move_axis, torch.movedim), (ops.axis_slices, torch.unbind), (ops.glu, F.glu),
    (ops.bounded, F.hardtanh), (ops.threshold, F.threshold), (ops.celu, F.celu),
    (ops.hard_shrink, F.hardshrink), (ops.soft_shrink, F.softshrink),
    (ops.tanh_shrink, F.tanhshrink), (ops.is_array, torch.is_tensor),
    (ops.main_diagonal, torch.diagonal),
):  # fmt: skip
    writes(_definition)(functools.partial(_call, _function))


def _running(name: str, x: Code, *, axis: Any, reverse: Any) -> Any:
    return NotImplemented if reverse else getattr(x, name)(axis)


for _name in ("cumsum", "cumprod"):
    writes(getattr(ops, _name))(functools.partial(_running, _name))


@writes(ops.logsumexp)
def _logsumexp(x: Code, *, axis: Any, keepdims: Any) -> Any:
    return x.logsumexp(axis, keepdim=unless(keepdims, False))


@writes(ops.vector_norm)
def _norm(x: Code, *, order: int, axis: Any, keepdims: Any) -> Any:
    return torch.linalg.vector_norm(
        x, unless(order, 2), dim=unless(axis, None), keepdim=unless(keepdims, False)
    )


@writes(ops.sort)
def _sort(x: Code, *, axis: Any, stable: Any) -> Any:
    return x.sort(dim=axis).values


@writes(ops.argsort)
def _argsort(x: Code, *, axis: Any, stable: Any, dtype: Any) -> Any:
    return x.argsort(dim=axis, stable=True).to(dtype_of(dtype))


@writes(ops.lower_median)
def _median(x: Code, *, axis: Any, keepdims: Any) -> Any:
    return x.median(axis, keepdim=unless(keepdims, False)).values


@writes(ops.class_loss)
def _class_loss(
    scores: Code, labels: Code, *, normalized: bool, ignored: Any, smoothing: Any, reduction: Any
) -> Any:
    options = {"ignore_index": unless(ignored, -100), "reduction": unless(reduction, "mean")}
    if normalized:
        return (
            F.nll_loss(scores, labels.long(), **options) if same(smoothing, 0) else NotImplemented
        )
    return F.cross_entropy(scores, labels.long(), **options, label_smoothing=unless(smoothing, 0))


@writes(ops.draw_class)
def _draw(weights: Code) -> Any:
    return torch.multinomial(weights, 1)


@writes(ops.noise_like)
def _noise_like(x: Code, *, distribution: str) -> Any:
    return (torch.randn_like if distribution == "normal" else torch.rand_like)(x)


@writes(ops.top_k)
def _top_k(x: Code, *, k: Any, axis: Any) -> Any:
    return x.topk(k, dim=unless(axis, -1))


@writes(ops.pick)
def _pick(x: Code, indices: Code, *, axis: Any) -> Any:
    place, whole = fixed(axis), slice(None)
    if place < 0:
        return x[(..., indices, *[whole] * (-1 - place))]
    return x[(*[whole] * place, indices)] if place else x[indices]


@writes(ops.pick_along)
def _pick_along(x: Code, indices: Code, *, axis: Any) -> Any:
    return x.take_along_dim(indices.long(), dim=axis)


@writes(ops.repeat_rows)
def _repeat_rows(x: Code, *, count: Any) -> Any:
    return x.unsqueeze(1).expand(-1, count, -1)


@writes(ops.triangle)
def _triangle(x: Code, *, upper: bool, diagonal: Any) -> Any:
    return (x.triu if upper else x.tril)(unless(diagonal, 0))


@writes(ops.indicator)
def _one_hot(x: Code, *, count: Any, dtype: Any) -> Any:
    return ops.cast(_tensor(F.one_hot(x.long(), count)), dtype=dtype)


def _tensor(value: Code) -> Code:
    info(to_node(value)).is_tensor = True
    return value


@writes(ops.coordinate_grids)
def _meshgrid(*vectors: Code, indexing: Any) -> Any:
    return torch.meshgrid(*vectors, indexing=indexing)


@writes(ops.pad_axes)
def _pad_axes(x: Code, *, amounts: Any, mode: str, value: Any) -> Any:
    pairs = [*amounts]
    while len(pairs) > 1 and same(pairs[0], (0, 0)):
        del pairs[0]
    if mode != "constant":
        # `F.pad` has no symmetric mode, and reflects only some axes of some ranks.
        if mode in ("edge", "wrap"):
            return helpers.extend(x, tuple(pairs), wrap=unless(mode == "wrap", False))
        return helpers.mirror(x, tuple(pairs), repeat_edge=unless(mode == "symmetric", False))
    return F.pad(
        x, tuple(side for pair in reversed(pairs) for side in pair), value=unless(value, 0)
    )


@writes(ops.fill_like)
def _fill_like(x: Code, *, value: Any) -> Any:
    for number, name in ((0, "zeros_like"), (1, "ones_like")):
        if same(value, number):
            return getattr(torch, name)(x)
    return torch.full_like(x, value)


# Tensors that are made from nothing, and so have to be told their device


def sizes(shape: Any) -> tuple[Any, ...]:
    return tuple(shape) if isinstance(shape, tuple | list) and shape else (shape,)


@writes(ops.full)
def _full(value: Code, *, shape: Any, dtype: Any, device: Any = OMIT) -> Any:
    kind = OMIT if same(dtype, "float32") else dtype_of(dtype)
    for number, name in ((0, "zeros"), (1, "ones")):
        if same(value, number):
            return getattr(torch, name)(*sizes(shape), dtype=kind, device=device)
    return torch.full(shape, value, dtype=dtype_of(dtype), device=device)


@writes(ops.arange)
def _arange(*, start: Any, stop: Any, step: Any, dtype: Any, device: Any = OMIT) -> Any:
    bounds = (stop,) if same((start, step), (0, 1)) else (start, stop, unless(step, 1))
    kind = OMIT if same(dtype, "int32") else dtype_of(dtype)
    return torch.arange(*bounds, dtype=kind, device=device)


@writes(ops.noise)
def _noise(*, shape: Any, distribution: str, device: Any = OMIT) -> Any:
    whole = to_node(shape)
    like = (
        type_of(whole.operands[0]) if isinstance(whole, Op) and is_op(whole, ops.shape_of) else None
    )
    if like and like.dtype == "float32":
        return ops.noise_like(whole.operands[0], distribution=distribution)  # type: ignore[attr-defined]
    return (torch.randn if distribution == "normal" else torch.rand)(*sizes(shape), device=device)


@writes(ops.tensor)
def _constant(values: Code, *, dtype: Any, device: Any = OMIT) -> Any:
    if dtype is None and was(values, int):
        dtype = "int32"
    return torch.as_tensor(values, dtype=OMIT if dtype is None else dtype_of(dtype), device=device)


@writes(ops.eye)
def _eye(*, size: Any, dtype: Any, device: Any = OMIT) -> Any:
    return torch.eye(size, dtype=OMIT if same(dtype, "float32") else dtype_of(dtype), device=device)


@writes(ops.even_steps)
def _linspace(*, start: Any, stop: Any, count: Any, device: Any = OMIT) -> Any:
    return torch.linspace(start, stop, count, device=device)


def place_new_tensors(references: References) -> None:
    """Puts each tensor that a function makes on the device of one that it is given."""
    makers = (ops.full, ops.arange, ops.noise, ops.tensor, ops.eye, ops.even_steps)
    for node in references.nodes:
        function = references.function(node) if is_op(node, *makers) else None
        if function is None or getattr(function, "name", "") == "__init__":
            continue
        assert isinstance(node, Op)
        for parameter in positional(function):
            reads = [
                use
                for use in ast.walk(function)
                if isinstance(use, ast.Name) and use.id == parameter.arg
            ]
            seen = [value for use in reads for value in info(use).observed]
            if seen and all(isinstance(value, TensorType) for value in seen):
                device = to_node(variable(parameter.arg).device)
                node.attributes.append(ast.keyword("device", device))
                break
