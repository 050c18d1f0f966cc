"""onnxruntime: its sessions, and the dtypes that it has kernels for."""

from __future__ import annotations

import functools
import os
from collections import defaultdict
from typing import Any

_ERRORS_ONLY = 3


def _onnxruntime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It is read once, at import.
    import onnxruntime

    return onnxruntime


def open_session(model: str | os.PathLike[str] | bytes) -> Any:
    """An `InferenceSession` on the CPU, with the graph optimizations that users get by default."""
    runtime = _onnxruntime()
    options = runtime.SessionOptions()
    options.log_severity_level = _ERRORS_ONLY
    # Idle threads would spin, and take the cores from the framework that runs next.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    source = model if isinstance(model, bytes) else os.fspath(model)
    return runtime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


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
