"""Adds single nodes to the graph, in dtypes for which onnxruntime has a kernel."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import onnx.defs

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.onnx.building.dtypes import is_float, onnx_dtype, type_string
from tensorlift.frameworks.onnx.building.graphs import OPSET, Sizes, constant, current_builder
from tensorlift.frameworks.onnx.building.runtime import kernel_types
from tensorlift.frameworks.onnx.building.tensors import Tensor
from tensorlift.pivot.sizes import Dimension, Shape

_LATER_OPS = {"BitCast": 26}
_RANDOM_OPS = ("Random", "Bernoulli", "Multinomial", "Dropout")
# Each holds every value of the key. An integer result wraps on its way back, as it would have.
_WIDER = {
    "bool": ("uint8", "int32", "int64"),
    "int8": ("int16", "int32", "int64"),
    "uint8": ("int16", "int32", "uint32", "int64"),
    "int16": ("int32", "int64"),
    "uint16": ("int32", "uint32", "int64"),
    "int32": ("int64",),
    "uint32": ("int64", "uint64"),
    **dict.fromkeys(("int2", "uint2", "int4", "uint4"), ("int8", "int16", "int32", "int64")),
}
# The bits of these results do not depend on whether the top bit is a sign.
_SIGN_BLIND = ("Where", "Neg", "Einsum", "CumSum", "Trilu")


def node(
    op_type: str,
    *inputs: Tensor | None,
    dtype: str | None = None,
    shape: Sizes | None = None,
    **attributes: Any,
) -> Tensor:
    """The one result of a node: by default in the first input's dtype and the broadcast shape."""
    given = [tensor for tensor in inputs if tensor is not None]
    sizes = broadcast_shapes(*(tensor.shape for tensor in given)) if shape is None else shape
    return nodes(op_type, *inputs, types=[(sizes, dtype or given[0].dtype)], **attributes)[0]


def nodes(
    op_type: str, *inputs: Tensor | None, types: Sequence[tuple[Sizes, str]], **attributes: Any
) -> list[Tensor]:
    """The results of a node, given their shapes and dtypes. An attribute of `None` is left out.

    An input for whose dtype there is no kernel is cast to a wider one, and the results back.
    """
    builder = current_builder()
    opset = _LATER_OPS.get(op_type, OPSET)
    if opset > OPSET and op_type not in kernel_types(opset):
        raise UnsupportedError(
            f"this needs ONNX's `{op_type}`, which the installed onnxruntime does not run",
            help="upgrade onnxruntime",
        )
    builder.opset = max(builder.opset, opset)
    schema = onnx.defs.get_schema(op_type, opset)
    operands, widened = [*inputs], dict[str, str]()
    while operands and operands[-1] is None:
        operands.pop()
    for position, tensor in enumerate(operands):
        if tensor is not None:
            parameter = _parameter(schema.inputs, position)
            runnable = _runnable_dtype(op_type, parameter, tensor.dtype)
            if runnable != tensor.dtype:
                widened[parameter], operands[position] = runnable, cast(tensor, runnable)
    computed = [
        (shape, widened.get(_parameter(schema.outputs, position), dtype))
        for position, (shape, dtype) in enumerate(types)
    ]
    stated = {key: value for key, value in attributes.items() if value is not None}
    results = _emit(op_type, operands, computed, stated)
    return [cast(result, dtype) for result, (_, dtype) in zip(results, types)]


def cast(x: Tensor, dtype: str) -> Tensor:
    """ONNX's `Cast`, which leaves open what becomes of a float that an integer cannot hold."""
    if x.dtype == dtype:
        return x
    if x.known is not None and (is_float(dtype) or not is_float(x.dtype)):
        return constant(x.known, dtype)
    overflow = {"saturate": 0} if dtype.startswith("float8") else {}
    return _emit("Cast", [x], [(x.shape, dtype)], {"to": int(onnx_dtype(dtype)), **overflow})[0]


def broadcast_shapes(*shapes: Shape) -> list[Dimension | None]:
    """NumPy's broadcasting. Of two different free sizes either may be 1, so the result is open."""
    rank = max(map(len, shapes), default=0)
    result: list[Dimension | None] = []
    for sizes in zip(*((1,) * (rank - len(shape)) + tuple(shape) for shape in shapes)):
        distinct = {*sizes} - {1} or {1}
        fixed = [size for size in distinct if isinstance(size, int)]
        if len(fixed) > 1:
            raise ValueError(f"the shapes {shapes} do not broadcast")
        result.append(fixed[0] if fixed else distinct.pop() if len(distinct) == 1 else None)
    return result


def _emit(
    op_type: str,
    inputs: Sequence[Tensor | None],
    types: Sequence[tuple[Sizes, str]],
    attributes: dict[str, Any],
) -> list[Tensor]:
    builder, key = current_builder(), None
    is_plain = all(
        isinstance(value, int | float | str | list | tuple) for value in attributes.values()
    )
    if is_plain and not op_type.startswith(_RANDOM_OPS):
        key = op_type, *(None if x is None else x.value for x in inputs), repr((types, attributes))
        for frame in builder.frames:
            if key in frame.results:
                return frame.results[key]
    values = builder.add(op_type, inputs, len(types), attributes)
    results = [builder.tensor(value, *kind) for value, kind in zip(values, types)]
    if key is not None:
        builder.frame.results[key] = results
    return results


def _parameter(formals: Sequence[Any], position: int) -> str:
    """The type parameter at a position. The last of `formals` may stand for many."""
    return str(formals[min(position, len(formals) - 1)].type_str)


@functools.cache
def _runnable_dtype(op_type: str, parameter: str, dtype: str) -> str:
    opset = _LATER_OPS.get(op_type, OPSET)
    constraints = onnx.defs.get_schema(op_type, opset).type_constraints
    stated = {entry.type_param_str: entry.allowed_type_strs for entry in constraints}
    allowed = {*stated.get(parameter, [parameter])}
    kernels = kernel_types(opset).get(op_type, {}).get(parameter)
    if kernels:
        # onnxruntime runs half precision in single by itself, and a GPU has kernels for it.
        allowed &= kernels | ({"tensor(float16)"} if "tensor(float)" in kernels else set())
    elif op_type not in kernel_types(opset):
        allowed -= {"tensor(bfloat16)"}  # It is run as the ops that define it.
    is_narrow = is_float(dtype) and dtype != "float64"
    candidates = [dtype, *(["float32"] if is_narrow else _WIDER.get(dtype, ()))]
    candidates += ["int64"] if dtype == "uint64" and op_type in _SIGN_BLIND else []
    for candidate in candidates:
        if type_string(candidate) in allowed:
            return candidate
    raise UnsupportedError(
        f"onnxruntime has no `{op_type}` for `{dtype}`, nor for a dtype that holds its values",
        help="compute this step in `float32`, or choose another target",
    )
