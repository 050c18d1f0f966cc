"""Keeps large weights in temporary files, so that a model need not fit into memory.

The models on both sides are real and can be called. Their weights are mapped from files, of which
the operating system keeps in memory only what it has room for.
"""

from __future__ import annotations

import math
import mmap
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import IO, Any

import numpy as np

from tensorlift.frameworks.buffers import LEAST_VALUES, aligned, contiguous

# Each mapping holds a file descriptor, so many tensors share one.
_FILE_BYTES = 2**30


class Store:
    def __init__(self, stack: ExitStack, takes_target: bool) -> None:
        self.takes_target = takes_target
        """Whether the target's weights go to files too, which costs the time to write them."""
        self._stack, self._used = stack, 0
        self._file: IO[bytes]
        self._memory: Any = b""

    def blank(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        """Zeros that take no room until they are written."""
        count = math.prod(shape)
        size = -(-count * np.dtype(dtype).itemsize // mmap.PAGESIZE) * mmap.PAGESIZE
        if self._used + size > len(self._memory):
            self._file = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            self._file.truncate(max(size, _FILE_BYTES))
            self._memory, self._used = mmap.mmap(self._file.fileno(), 0), 0
        self._file.seek(self._used)
        self._used += size
        return np.frombuffer(self._memory, dtype, count, self._used - size).reshape(shape)

    def copy(self, value: np.ndarray) -> np.ndarray:
        stored = self.blank(value.shape, value.dtype)
        # Through the file, where a full disk is an error. In the mapping it would be a crash.
        self._file.write(contiguous(value).view("uint8").data)
        self._file.flush()
        return stored


_store: ContextVar[Store | None] = ContextVar("store", default=None)


def store_for(weight: Any) -> Store | None:
    """Where to keep `weight`, if it is large and weights are being spilled."""
    store = _store.get()
    return store if store and math.prod(getattr(weight, "shape", ())) >= LEAST_VALUES else None


def placed(value: Any, dtype: Any) -> np.ndarray:
    """A copy of `value` that a target can use in place. It lies in a file, if it is to."""
    array = aligned(np.shape(value), dtype, value)
    store = store_for(array)
    return store.copy(array) if store and store.takes_target else array


@contextmanager
def spilled(*, with_target: bool) -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(_store.reset, _store.set(Store(stack, with_target)))
        yield
