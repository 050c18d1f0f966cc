"""`jax.numpy`, the methods of arrays, and the tensor functions of `jax.lax`."""

from __future__ import annotations

import functools
from typing import Any

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.jax.lifting.table import ATTRIBUTES, read_dtype, reads
from tensorlift.lifting.arrays import (
    NUMPY,
    apply_binary,
    apply_unary,
    arange,
    as_counts,
    as_flags,
    as_tuple,
    filled_like,
    is_sequence,
    kind_of,
    rank_of,
    transposed,
)
from tensorlift.lifting.rules import mode, packed, require
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, same, type_of
from tensorlift.pivot.evidence import entries, examples, fixed, is_tensor, known, was
from tensorlift.pivot.info import TensorType

for _name in NUMPY:
    reads(f"jnp.{_name}")(NUMPY[_name])
_METHODS = "max min any all prod argmax argmin sort argsort round swapaxes"
for _name in _METHODS.split():
    reads(f".{_name}")(NUMPY[_name])
_SAME_IN_LAX = "abs square sqrt exp log log1p sin cos tanh add transpose"
for _alias, _name in {
    "jnp.amax": "max", "jnp.amin": "min", "jnp.concat": "concatenate", "jnp.pow": "power",
    "jnp.remainder": "mod", "jnp.permute_dims": "transpose", "jnp.fabs": "abs",
    "lax.max": "maximum", "lax.min": "minimum", "lax.sub": "subtract", "lax.mul": "multiply",
    "lax.pow": "power", "lax.integer_pow": "power", "lax.neg": "negative", "lax.dot": "matmul",
    "lax.batch_matmul": "matmul", "lax.rev": "flip",
    **{f"lax.{name}": name for name in _SAME_IN_LAX.split()},
}.items():  # fmt: skip
    reads(_alias)(NUMPY[_name])
for _name in ("shape", "size", "ndim"):
    ATTRIBUTES(_name)(NUMPY[_name])


# Elementwise


def as_floats(x: Any) -> Any:
    """`x`, with integers and flags as the floats that JAX takes them for."""
    whole = (seen := type_of(x)) is not None and "float" not in seen.dtype
    return ops.cast(x, dtype="float32") if whole else as_array(x)


def as_array(x: Any) -> Any:
    """`x`, or a tensor of it where it is plain data."""
    plain = not isinstance(x, Code) or (bool(examples(x)) and not is_tensor(x))
    return ops.tensor(x, dtype="float32") if plain else x


def _of_floats(definition: Any, x: Code) -> Any:
    return definition(as_floats(x))


for _name in ["sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tan", "sinh", "cosh", "tanh"]:
    reads(f"jnp.{_name}")(functools.partial(_of_floats, getattr(ops, _name)))
reads("lax.rsqrt")(functools.partial(_of_floats, ops.rsqrt))
reads("lax.erf", "jax.scipy.special.erf")(functools.partial(apply_unary, ops.erf))
reads("lax.stop_gradient")(functools.partial(apply_unary, ops.stop_gradient))
reads("jnp.invert", "jnp.bitwise_not")(functools.partial(apply_unary, ops.invert))
for _name in ("bitwise_and", "bitwise_or", "bitwise_xor"):
    reads(f"jnp.{_name}")(functools.partial(apply_binary, getattr(ops, _name)))
reads("jnp.log2")(lambda x: ops.divide(ops.log(as_floats(x)), 0.6931471805599453))
reads("jnp.log10")(lambda x: ops.divide(ops.log(as_floats(x)), 2.302585092994046))
reads("jnp.exp2")(lambda x: ops.power(2.0, x))
reads("jnp.copy", ".copy", ".block_until_ready", "jax.device_put")(lambda x: ops.identity(x))
reads("lax.with_sharding_constraint")(lambda x, shardings: ops.identity(x))
reads("lax.clamp")(lambda min, x, max: ops.clip(x, min, max))
reads("lax.select")(lambda pred, on_true, on_false: ops.where(pred, on_true, on_false))


@reads("jnp.where")
def _where(condition: Code, x: Any, y: Any) -> Any:
    return ops.where(as_flags(condition) if type_of(condition) else condition, x, y)


@reads("jnp.clip", ".clip")
def _clip(x: Code, min: Any = None, max: Any = None) -> Any:
    if known(min) is None:
        return x if known(max) is None else ops.minimum(x, max)
    return ops.maximum(x, min) if known(max) is None else ops.clip(x, min, max)


@reads("jnp.astype", ".astype", "lax.convert_element_type")
def _cast(x: Code, dtype: Any) -> Any:
    return ops.cast(x, dtype=read_dtype(dtype, "float32"))


@ATTRIBUTES("dtype")
def _dtype(x: Code) -> Any:
    seen = {example.dtype for example in examples(x) if isinstance(example, TensorType)}
    return seen.pop() if len(seen) == 1 else x.dtype


# Products and reductions


@reads("jnp.dot", ".dot")
def _dot(a: Code, b: Code) -> Any:
    ranks = [getattr(type_of(side), "rank", None) for side in (a, b)]
    return ops.multiply(a, b) if 0 in ranks else NUMPY["dot"](a, b)


@reads("jnp.inner", "jnp.vdot")
def _inner(a: Code, b: Code) -> Any:
    require("the ranks of the operands", (rank_of(a), rank_of(b)), (1, 1))
    return ops.matmul(a, b)


@reads("jnp.sum", ".sum")
def _sum(x: Code, axis: Any = None, *, keepdims: Any = False) -> Any:
    return ops.reduce_sum(as_counts(x), axis=as_tuple(axis), keepdims=keepdims)


@reads("jnp.mean", ".mean", "jnp.average")
def _mean(x: Code, axis: Any = None, *, keepdims: Any = False) -> Any:
    return ops.reduce_mean(as_floats(x), axis=as_tuple(axis), keepdims=keepdims)


def _spread(
    definition: Any, x: Code, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False
) -> Any:
    return definition(as_floats(x), axis=as_tuple(axis), correction=ddof, keepdims=keepdims)


reads("jnp.var", ".var")(functools.partial(_spread, ops.variance))
reads("jnp.std", ".std")(functools.partial(_spread, ops.standard_deviation))


@reads("nn.logsumexp", "jax.scipy.special.logsumexp")
def _logsumexp(x: Code, axis: Any = None, *, keepdims: Any = False) -> Any:
    axes = tuple(range(rank_of(x))) if axis is None else as_tuple(axis)
    return ops.logsumexp(x, axis=axes, keepdims=keepdims)


def _running(definition: Any, x: Code, axis: Any = None) -> Any:
    x, axis = _along(as_counts(x), axis)
    return definition(x, axis=axis)


def _along(x: Code, axis: Any) -> tuple[Code, Any]:
    """Without an axis, NumPy works on all elements in a row."""
    if axis is not None:
        return x, axis
    return (x if getattr(type_of(x), "rank", None) == 1 else _ravel(x)), 0


for _definition in (ops.cumsum, ops.cumprod):
    _name = _definition.name
    reads(f"jnp.{_name}", f".{_name}")(functools.partial(_running, _definition))
reads("lax.top_k")(lambda operand, k: ops.top_k(operand, k=k, axis=-1))


@reads("jnp.diff")
def _differences(a: Code, n: Any = 1, axis: Any = -1) -> Any:
    require("n", n, 1)
    return ops.subtract(_part(a, slice(1, None), axis), _part(a, slice(None, -1), axis))


# Shapes


@reads("jnp.reshape", "lax.reshape")
def _reshape(x: Code, shape: Any) -> Any:
    sizes = as_tuple(shape) if is_sequence(shape) or not examples(shape) else (shape,)
    return _ravel(x) if same(sizes, (-1,)) else ops.reshape(x, shape=sizes)


@reads(".reshape")
def _reshape_by_sizes(x: Code, *shape: Any) -> Any:
    return _reshape(x, packed(shape))


@reads("jnp.ravel", ".ravel", ".flatten")
def _ravel(x: Code) -> Code:
    if getattr(type_of(x), "rank", None) == 0:
        return ops.expand_dims(x, axis=0)
    return ops.flatten(x, start=0, end=-1)


@reads(".transpose")
def _transpose_by_axes(x: Code, *axes: Any) -> Any:
    return transposed(x, packed(axes)) if axes else _reversed_axes(x)


@ATTRIBUTES("T")
def _reversed_axes(x: Code) -> Any:
    return x if rank_of(x) < 2 else _matrix_transpose(x) if rank_of(x) == 2 else transposed(x)


@ATTRIBUTES("mT")
@reads("jnp.matrix_transpose")
def _matrix_transpose(x: Code) -> Any:
    return ops.swap_axes(x, first=-2, second=-1)


@reads("jnp.squeeze", ".squeeze", "lax.squeeze")
def _squeeze(x: Code, axis: Any = None) -> Any:
    return ops.squeeze(x, axis=as_tuple(axis))


@reads("jnp.atleast_1d")
def _at_least_vector(x: Code) -> Any:
    return x if rank_of(x) else ops.expand_dims(x, axis=0)


@reads("jnp.flip")
def _flip(x: Code, axis: Any = None) -> Any:
    return ops.flip(x, axis=tuple(range(rank_of(x))) if axis is None else as_tuple(axis))


@reads("jnp.repeat", ".repeat")
def _repeat(x: Code, repeats: Any, axis: Any = None) -> Any:
    x, axis = _along(x, axis)
    return ops.repeat_each(x, count=repeats, axis=axis)


@reads("jnp.take", ".take")
def _take(x: Code, indices: Any, axis: Any = None) -> Any:
    x, axis = _along(x, axis)
    return ops.pick(x, indices, axis=axis)


@reads("jnp.tile")
def _tile(x: Code, reps: Any) -> Any:
    if not is_sequence(reps):
        reps = (reps,)
    counts = entries(reps, len(reps if isinstance(reps, tuple | list) else examples(reps)[0]))
    return ops.tile(x, repeats=(1,) * (rank_of(x) - len(counts)) + counts)


@reads("jnp.unstack")
def _unstack(x: Code, *, axis: Any = 0) -> Any:
    return ops.axis_slices(x, axis=axis)


@reads("jnp.hstack")
def _side_by_side(parts: Any) -> Any:
    return ops.concatenate(parts, axis=0 if _rank_of_parts(parts) == 1 else 1)


@reads("jnp.vstack")
def _on_top(parts: Any) -> Any:
    return (ops.stack if _rank_of_parts(parts) == 1 else ops.concatenate)(parts, axis=0)


def _rank_of_parts(parts: Any) -> int:
    written = isinstance(parts, tuple | list)
    types = map(type_of, parts) if written else (x for seen in examples(parts) for x in seen)
    ranks = {getattr(seen, "rank", 0) for seen in types}
    require("parts of one rank", len(ranks) == 1 and 0 not in ranks, True)
    return ranks.pop()


@reads("jnp.pad")
def _pad(x: Code, pad_width: Any, mode: Any = "constant", constant_values: Any = 0) -> Any:
    require("mode", mode, "constant", "reflect", "symmetric", "edge", "wrap")
    require("one value for all sides", is_sequence(constant_values), False)
    rank = rank_of(x)
    seen = pad_width if isinstance(pad_width, tuple | list) else examples(pad_width)[:1]
    seen = seen if isinstance(pad_width, tuple | list) or not seen else seen[0]
    if not isinstance(seen, tuple | list):
        pairs = [(pad_width, pad_width)] * rank
    elif not any(map(is_sequence, seen)):
        sides = entries(pad_width, len(seen))
        pairs = [(sides[0], sides[-1])] * rank
    else:
        pairs = [entries(pair, 2) for pair in entries(pad_width, len(seen))]
        pairs *= rank // len(pairs)
    return ops.pad_axes(x, amounts=tuple(pairs), mode=fixed(mode), value=constant_values)


# Parts


def _part(x: Code, entry: Any, axis: Any) -> Code:
    place, whole = fixed(axis), slice(None)
    before = (...,) if place < 0 else (whole,) * place
    return ops.index(x, (*before, entry, *[whole] * (-1 - place)))


@reads("lax.slice_in_dim")
def _slice(
    operand: Code, start_index: Any, limit_index: Any, stride: Any = 1, axis: Any = 0
) -> Any:
    return _part(
        operand, slice(start_index, limit_index, None if same(stride, 1) else stride), axis
    )


@reads("lax.dynamic_slice_in_dim")
def _window(operand: Code, start_index: Any, slice_size: Any, axis: Any = 0) -> Any:
    require("start_index", start_index, 0)  # JAX moves any other window until it fits.
    return _part(operand, slice(None, slice_size), axis)


def _update(combine: Any, x: Code, position: Any, values: Any) -> Any:
    if combine is not None:
        listed = position if isinstance(position, tuple) else (position,)
        if any(isinstance(entry, list) or _names_several(entry) for entry in listed):
            raise UnsupportedError(
                "an update at an array of positions, which may repeat, has no translation",
                help="use `one_hot` and a product, or `.set`",
            )
        values = combine(ops.index(x, position), values)
    return ops.with_part(x, position, values)


def _names_several(entry: Any) -> bool:
    return is_tensor(entry) and getattr(type_of(entry), "rank", None) != 0


for _name, _combine in {
    "set": None, "add": ops.add, "subtract": ops.subtract, "multiply": ops.multiply,
    "mul": ops.multiply, "divide": ops.divide, "max": ops.maximum, "min": ops.minimum,
}.items():  # fmt: skip
    reads(f".at.{_name}")(functools.partial(_update, _combine))


@reads("jnp.diagonal", ".diagonal")
def _diagonal(x: Code, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Any:
    return ops.main_diagonal(x, offset=offset, first=axis1, second=axis2)


@reads("jnp.diag")
def _to_or_from_diagonal(x: Code) -> Any:
    if mode("the rank", rank_of(x), {1: False, 2: True}):
        return _diagonal(x)
    return ops.where(ops.eye(size=ops.shape_of(x)[0], dtype="bool"), x, 0)


# New tensors


def as_shape(shape: Any) -> Any:
    """A shape, which JAX also takes as one size."""
    single = isinstance(shape, int) or was(shape, int)
    return (shape,) if single else as_tuple(shape)


def _filled(value: int, shape: Any, dtype: Any = None) -> Any:
    return ops.full(value, shape=as_shape(shape), dtype=read_dtype(dtype, "float32"))


def _filled_like(value: int, x: Code, dtype: Any = None) -> Any:
    return filled_like(value, x, read_dtype(dtype))


for _name, _value in (("zeros", 0), ("empty", 0), ("ones", 1)):
    reads(f"jnp.{_name}")(functools.partial(_filled, _value))
    reads(f"jnp.{_name}_like")(functools.partial(_filled_like, _value))


@reads("jnp.full")
def _full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    if is_tensor(fill_value):
        require("dtype", dtype, None)
        return ops.broadcast_to(fill_value, shape=as_shape(shape))
    return ops.full(fill_value, shape=as_shape(shape), dtype=read_dtype(dtype, kind_of(fill_value)))


@reads("jnp.arange")
def _arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    return arange(start, stop, 1 if step is None else step, read_dtype(dtype))


@reads("jnp.eye", "jnp.identity")
def _eye(size: Any, *, dtype: Any = None) -> Any:
    return ops.eye(size=size, dtype=read_dtype(dtype, "float32"))


@reads("jnp.tri")
def _lower_ones(rows: Any, columns: Any = None, k: Any = 0, dtype: Any = None) -> Any:
    ones = _filled(1, (rows, rows if columns is None else columns), dtype)
    return ops.triangle(ones, upper=False, diagonal=k)


@reads("jnp.array", "jnp.asarray")
def _array(values: Any, dtype: Any = None) -> Any:
    dtype = read_dtype(dtype)
    if not is_tensor(values) and _holds_tensors(values):
        values = ops.stack(values, axis=0)
    elif not is_tensor(values):
        return ops.tensor(values, dtype=_plain_dtype(values) if dtype is None else dtype)
    return values if dtype is None else ops.cast(values, dtype=dtype)


def _holds_tensors(values: Any) -> bool:
    if isinstance(values, tuple | list):
        return any(map(is_tensor, values))
    seen = (example for example in examples(values) if isinstance(example, tuple | list))
    return any(isinstance(item, TensorType) for example in seen for item in example)


def _plain_dtype(values: Any) -> str | None:
    """The dtype that JAX gives to Python's or NumPy's data, where the example tells it."""
    if isinstance(values, tuple | list):
        kinds = {*map(_plain_dtype, values)}
    elif isinstance(values, Code):
        kinds = {*map(_plain_dtype, examples(values))}
    else:
        return read_dtype(str(values.dtype)) if hasattr(values, "dtype") else kind_of(values)
    return next((kind for kind in (None, "float32", "int32", "bool") if kind in kinds), None)


def _scalar(dtype: str, x: Any) -> Any:
    return ops.cast(x, dtype=dtype) if is_tensor(x) else ops.tensor(x, dtype=dtype)


for _name in ("float32", "float16", "bfloat16", "int32", "bool"):
    reads(f"jnp.{_name}")(functools.partial(_scalar, _name))
