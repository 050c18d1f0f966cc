"""Keeps a GPU from rounding `float32` products to TF32's 10 bits, which would look like a fault."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any


@contextmanager
def full_precision() -> Iterator[None]:
    """Acts on each framework that is loaded and has a GPU. On a CPU it would only cost compiles."""
    with ExitStack() as stack:
        if (torch := sys.modules.get("torch")) and torch.cuda.is_available():
            # PyTorch refuses to tell these flags once a program has used its newer ones.
            with suppress(RuntimeError):
                stack.enter_context(in_torch(torch))
        if (tf := sys.modules.get("tensorflow")) and tf.config.list_physical_devices("GPU"):
            stack.enter_context(in_tensorflow(tf))
        # Asking JAX would start it, and it would take most of a GPU that it may never use.
        if (jax := sys.modules.get("jax")) and importlib.util.find_spec("jax_plugins"):
            stack.enter_context(jax.default_matmul_precision("highest"))
        yield


@contextmanager
def in_torch(torch: Any) -> Iterator[None]:
    before = torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before[0])
        torch.backends.cudnn.allow_tf32 = before[1]


@contextmanager
def in_tensorflow(tf: Any) -> Iterator[None]:
    before = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(before)
