"""Arithmetic, reductions, shapes, products and constants in `jax.numpy`."""

from __future__ import annotations

from typing import Any

from jax import config

from tensorlift.frameworks.jax.writing.table import jax, jnp, lax, np, writes
from tensorlift.pivot import ops
from tensorlift.pivot.code import OMIT, Code, from_node, same, to_node, type_of, unless
from tensorlift.pivot.definitions import Definition
from tensorlift.printing.operators import OPERATOR_RULES

writes.table.update(OPERATOR_RULES)

_EVERYTHING = slice(None)
_FUNCTIONS: dict[Definition, Code] = {
    **{
        definition: getattr(jnp, definition.name)
        for definition in (
            *(ops.maximum, ops.minimum, ops.sign, ops.floor, ops.ceil, ops.square, ops.sqrt),
            *(ops.exp, ops.expm1, ops.log, ops.log1p, ops.sin, ops.cos, ops.tanh, ops.where),
            *(ops.clip, ops.isnan, ops.isfinite, ops.outer, ops.logaddexp),
        )
    },
    ops.absolute: jnp.abs,
    ops.erf: lax.erf,
    ops.rsqrt: lax.rsqrt,
    ops.stop_gradient: lax.stop_gradient,
    ops.sigmoid: jax.nn.sigmoid,
    ops.relu: jax.nn.relu,
    ops.silu: jax.nn.silu,
    ops.softplus: jax.nn.softplus,
    ops.shape_of: jnp.shape,
    ops.leaves: jax.tree.leaves,
}
writes.table.update(_FUNCTIONS)

_REDUCTIONS = {
    ops.reduce_sum: jnp.sum,
    ops.reduce_mean: jnp.mean,
    ops.reduce_prod: jnp.prod,
    ops.reduce_max: jnp.max,
    ops.reduce_min: jnp.min,
    ops.reduce_any: jnp.any,
    ops.reduce_all: jnp.all,
    ops.argmax: jnp.argmax,
    ops.argmin: jnp.argmin,
}


def spell_dtype(dtype: Any) -> Any:
    if isinstance(dtype, Code):
        return dtype
    return jax.dtypes.float0 if dtype == "float0" else getattr(jnp, dtype.replace("bool", "bool_"))


def default_dtypes() -> tuple[str, ...]:
    """What Python's numbers become, and what needs no `dtype=`."""
    bits = 64 if config.jax_enable_x64 else 32
    return f"float{bits}", f"int{bits}", "bool", f"complex{2 * bits}"


def _rank(x: Code) -> int | None:
    found = type_of(x)
    return None if found is None else found.rank


def _axis(axis: Any, x: Code) -> Any:
    """An axis as a person would give it."""
    rank = _rank(x)
    axis = axis[0] if isinstance(axis, tuple) and len(axis) == 1 else axis
    return -1 if isinstance(axis, int) and rank and rank > 1 and axis == rank - 1 else axis


def _register_reduction(definition: Definition, function: Code) -> None:
    @writes(definition)
    def write_reduction(x: Code, *, axis: Any, keepdims: Any) -> Code:
        dtype = found.dtype if (found := type_of(x)) else "float32"
        # `jnp` widens the narrow dtypes, where the op works in the operand's own.
        narrow = dtype not in (*default_dtypes(), "float32", "complex64")
        widened = narrow and definition in (ops.reduce_sum, ops.reduce_prod)
        return function(
            x,
            axis=OMIT if _rank(x) == 1 else unless(_axis(axis, x), None),
            dtype=spell_dtype(dtype) if widened else OMIT,
            keepdims=unless(keepdims, False),
        )


for _entry in _REDUCTIONS.items():
    _register_reduction(*_entry)


@writes(ops.variance)
def write_variance(
    x: Code, *, axis: Any, correction: Any, keepdims: Any, function: Any = jnp.var
) -> Code:
    axis = unless(_axis(axis, x), None)
    return function(x, axis=axis, ddof=unless(correction, 0), keepdims=unless(keepdims, False))


@writes(ops.standard_deviation)
def write_standard_deviation(x: Code, **attributes: Any) -> Code:
    return write_variance(x, **attributes, function=jnp.std)


@writes(ops.softmax)
def write_softmax(x: Code, *, axis: Any) -> Code:
    return jax.nn.softmax(x, axis=OMIT if _rank(x) == 1 else _axis(axis, x))


@writes(ops.log_softmax)
def write_log_softmax(x: Code, *, axis: Any) -> Code:
    return jax.nn.log_softmax(x, axis=OMIT if _rank(x) == 1 else _axis(axis, x))


@writes(ops.logsumexp)
def write_logsumexp(x: Code, *, axis: Any, keepdims: Any) -> Code:
    return jax.nn.logsumexp(x, axis=unless(_axis(axis, x), None), keepdims=unless(keepdims, False))


@writes(ops.clamp)
def write_clamp(x: Code, low: Code, high: Code) -> Code:
    return lax.clamp(low, x, high)


@writes(ops.cast)
def write_cast(x: Code, *, dtype: Any) -> Code:
    found = type_of(x)
    if found is not None and found.rank == 0 and (found.weak or found.dtype == "bool"):
        return jnp.asarray(x, spell_dtype(dtype))  # It may be a Python number.
    return x.astype(spell_dtype(dtype))


@writes(ops.full)
def write_full(value: Code, *, shape: Any, dtype: Any) -> Any:
    number = from_node(to_node(value))
    if dtype == "float0":
        return np.zeros(shape, spell_dtype(dtype))
    if same(shape, ()):
        return spell_dtype(dtype)(value)
    shape = shape[0] if isinstance(shape, tuple) and len(shape) == 1 else shape
    if repr(number) in ("0", "0.0", "0j", "False", "1", "1.0", "(1+0j)", "True"):
        spelled = OMIT if dtype == default_dtypes()[0] else spell_dtype(dtype)
        return (jnp.ones if number else jnp.zeros)(shape, spelled)
    return jnp.full(shape, value, spell_dtype(dtype))


@writes(ops.constant_array)
def write_constant(data: Code, *, shape: Any, dtype: str) -> Code:
    written_out = isinstance(from_node(to_node(data)), list)
    if written_out:
        return jnp.array(data, OMIT if dtype in default_dtypes() else spell_dtype(dtype))
    return jnp.asarray(data, spell_dtype(dtype))


@writes(ops.arange)
def write_arange(*, start: Any, stop: Any, step: Any, dtype: Any) -> Code:
    bounds = (stop,) if same((start, step), (0, 1)) else (start, stop, unless(step, 1))
    return jnp.arange(*bounds, dtype=OMIT if dtype == default_dtypes()[1] else spell_dtype(dtype))


@writes(ops.eye)
def write_eye(*, size: Any, dtype: Any) -> Code:
    return jnp.eye(size, dtype=OMIT if dtype == default_dtypes()[0] else spell_dtype(dtype))


@writes(ops.gelu)
def write_gelu(x: Code, *, approximate: Any) -> Code:
    return jax.nn.gelu(x, approximate=unless(approximate, True))


@writes(ops.reshape)
def write_reshape(x: Code, *, shape: Any) -> Code:
    return x.reshape(*shape) if isinstance(shape, tuple) and shape else x.reshape(shape)


@writes(ops.transpose)
def write_transpose(x: Code, *, perm: Any) -> Code:
    if same(perm, (1, 0)):
        return x.T
    if isinstance(perm, tuple) and perm == (*range(len(perm) - 2), len(perm) - 1, len(perm) - 2):
        return x.swapaxes(-1, -2)
    return x.transpose(*perm) if isinstance(perm, tuple) and perm else x.transpose(perm)


@writes(ops.expand_dims)
def write_expand_dims(x: Code, *, axis: Any) -> Code:
    rank, axes = _rank(x), axis if isinstance(axis, tuple) else (axis,)
    if rank is None or not all(isinstance(entry, int) for entry in axes):
        return jnp.expand_dims(x, axis)
    total = rank + len(axes)
    new = {entry % total for entry in axes}
    entries = [None if position in new else _EVERYTHING for position in range(total)]
    return write_index(x, Code(to_node(tuple(entries))))


@writes(ops.index)
def write_index(x: Code, entries: Code) -> Code:
    parts = from_node(to_node(entries))
    if not isinstance(parts, tuple) or not parts:
        return x[entries]
    whole = [isinstance(part, slice) and same(part, _EVERYTHING) for part in parts]
    leading = whole.index(False) if False in whole else 0
    complete = sum(part is not None for part in parts) == _rank(x)
    end = len(parts) - (whole[::-1].index(False) if False in whole else len(parts) - 1)
    if leading > 1 and complete and leading >= len(parts) - end + 1:
        kept = (..., *parts[leading:])
    else:
        kept = parts[:end]
    return x[kept[0] if len(kept) == 1 else kept]


@writes(ops.squeeze)
def write_squeeze(x: Code, *, axis: Any) -> Code:
    return x.squeeze(_axis(axis, x))


@writes(ops.broadcast_to)
def write_broadcast(x: Code, *, shape: Any) -> Code:
    return jnp.broadcast_to(x, shape)


@writes(ops.flip)
def write_flip(x: Code, *, axis: Any) -> Code:
    return x[::-1] if same(axis, (0,)) else jnp.flip(x, _axis(axis, x))


@writes(ops.rotate)
def write_rotate(x: Code, *, shift: int, axis: int) -> Code:
    return jnp.roll(x, shift, axis=OMIT if _rank(x) == 1 else _axis(axis, x))


@writes(ops.concatenate)
def write_concatenate(parts: Code, *, axis: Any) -> Code:
    return jnp.concatenate(parts, axis=unless(axis, 0))


@writes(ops.stack)
def write_stack(parts: Code, *, axis: Any) -> Code:
    return jnp.stack(parts, axis=unless(axis, 0))


@writes(ops.split_parts)
def write_split(x: Code, *, sizes: Any, axis: int) -> Code:
    ends = [sum(sizes[: count + 1]) for count in range(len(sizes) - 1)]
    sections = len(sizes) if len(set(sizes)) == 1 and sizes[0] != 0 else ends
    return jnp.split(x, sections, axis=unless(_axis(axis, x), 0))


@writes(ops.einsum)
def write_einsum(*operands: Code, equation: Any) -> Code:
    return jnp.einsum(equation, *operands)


@writes(ops.contract)
def write_contract(x: Code, y: Code, *, equation: str, precision: Any, dtype: str) -> Code:
    dtypes = {found.dtype if (found := type_of(operand)) else None for operand in (x, y)}
    if isinstance(precision, str) and precision.isupper():
        precision = getattr(lax.DotAlgorithmPreset, precision)
    if len(dtypes) > 1:  # `jnp` would promote the operands by its own rules.
        x, y = (ops.cast(operand, dtype=dtype) for operand in (x, y))
    if dtypes == {dtype} and equation in ("ij,j->i", "ij,jk->ik", "i,ij->j", "i,i->"):
        return jnp.matmul(x, y, precision=precision)
    return jnp.einsum(
        equation,
        x,
        y,
        precision=unless(precision, None),
        preferred_element_type=OMIT if dtypes == {dtype} else spell_dtype(dtype),
    )


@writes(ops.rebuild_like)
def write_rebuild(tree: Code, values: Code) -> Code:
    return jax.tree.unflatten(jax.tree.structure(tree), values)


@writes(ops.own_arrays)
def write_own_arrays(tree: Code, *, nested: bool) -> Code:
    return jax.tree.map(jnp.asarray, tree) if nested else jnp.asarray(tree)
