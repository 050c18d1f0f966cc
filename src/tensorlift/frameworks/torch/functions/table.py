"""The rules that spell a function's ops in PyTorch: those of models, and what functions add."""

from __future__ import annotations

from pathlib import Path

from tensorlift.frameworks.torch.writing import names
from tensorlift.frameworks.torch.writing.names import F, torch
from tensorlift.pivot.code import Code, Helpers
from tensorlift.printing.eager.composites import composes
from tensorlift.printing.eager.dtypes import require_common
from tensorlift.printing.eager.random import random_rules
from tensorlift.printing.lowering import Rules

__all__ = ["MODEL_RULES", "F", "dtype_name", "helpers_in", "torch", "writes"]

MODEL_RULES = names.writes.table
"""A rule for functions falls back on one of these wherever it means the same."""


def helpers_in(name: str) -> Helpers:
    """The definitions of one file of the folder `helpers`."""
    return Helpers(Path(__file__).with_name("helpers") / f"{name}.py")


def dtype_name(dtype: str) -> Code:
    """How the output names a dtype."""
    return getattr(torch, require_common(dtype, "PyTorch"))


writes = Rules("PyTorch")
writes.table.update(MODEL_RULES | composes.table | random_rules(helpers_in("random"), dtype_name))
