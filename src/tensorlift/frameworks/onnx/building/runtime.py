"""onnxruntime: its sessions, and the dtypes that it has kernels for."""

from __future__ import annotations

import ctypes
import functools
import os
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

_ERRORS_ONLY, _SILENT = 3, 4
_FOREIGN = re.compile(r"bfloat16|float[48]|int[24]\b")


def _onnxruntime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It is read once, at import.
    import onnxruntime

    return onnxruntime


def open_session(model: str | os.PathLike[str] | bytes, *, to_check: bool = False) -> Any:
    """An `InferenceSession` on the CPU, with the graph optimizations that users get by default.

    One `to_check` holds no memory between calls, and runs a graph that is no file node by node.
    """
    runtime = _onnxruntime()
    options = runtime.SessionOptions()
    options.log_severity_level = _SILENT if to_check else _ERRORS_ONLY  # An error is raised too.
    options.enable_cpu_mem_arena = not to_check
    if to_check and isinstance(model, bytes):
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # Idle threads would spin, and take the cores from the framework that runs next.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    source = model if isinstance(model, bytes) else os.fspath(model)
    return runtime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def run_session(session: Any, feed: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    """`session.run`, also for the dtypes that NumPy lacks, such as `bfloat16`."""
    kinds = [entry.type for entry in (*session.get_inputs(), *session.get_outputs())]
    if not any(_FOREIGN.search(kind) for kind in kinds):
        return [*session.run(None, feed)]
    values = {name: _as_value(array) for name, array in feed.items()}
    return [*map(_as_array, session.run_with_ort_values(None, values))]


def _as_value(array: np.ndarray) -> Any:
    proto = onnx.numpy_helper.from_array(array)
    value = _onnxruntime().OrtValue.ortvalue_from_shape_and_type(array.shape, proto.data_type)
    if array.size:
        ctypes.memmove(value.data_ptr(), proto.raw_data, value.tensor_size_in_bytes())
    return value


def _as_array(value: Any) -> np.ndarray:
    size = value.tensor_size_in_bytes()
    content = ctypes.string_at(value.data_ptr(), size) if size else b""
    proto = onnx.TensorProto(dims=value.shape(), data_type=value.element_type(), raw_data=content)
    return np.array(onnx.numpy_helper.to_array(proto))


@functools.cache
def kernel_types(opset: int) -> dict[str, dict[str, set[str]]]:
    """Per op and type parameter, the types that run on the CPU, as in `"tensor(float)"`."""
    _onnxruntime()
    # No public function lists the kernels.
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_opkernel_def

    found: dict[str, dict[str, set[str]]] = {}
    for kernel in get_all_opkernel_def():
        first, last = kernel.version_range
        on_cpu = kernel.provider == "CPUExecutionProvider"
        if on_cpu and not kernel.domain and first <= opset <= last:
            parameters = found.setdefault(kernel.op_name, defaultdict(set))
            for parameter, types in kernel.type_constraints.items():
                parameters[parameter].update(types)
    return found
