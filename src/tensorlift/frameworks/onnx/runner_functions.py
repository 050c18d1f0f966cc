"""Runs ONNX functions for the verifier. Like NumPy's, they take and return NumPy's arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from tensorlift import trees
from tensorlift.frameworks.running import prepare_eager, unknown_traits


def is_tensor(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic)


def plain(tree: Any) -> Any:
    return trees.map_leaves(np.asarray, tree)


def gradients(
    function: Callable[..., Any], args: Sequence[Any], cotangents: Sequence[np.ndarray | None]
) -> list[np.ndarray | None]:
    raise NotImplementedError("onnxruntime does not differentiate")


with_values = trees.with_leaves
prepare = functools.partial(prepare_eager, plain)
traits = unknown_traits
double_precision = nullcontext
