"""Registers one rule for a layer, its function, and each of its ranks."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from torch import nn
from torch.nn import functional

from tensorlift.frameworks.torch.reading.dialect import reads
from tensorlift.passes.chains import as_ops
from tensorlift.pivot.code import to_node

FIRST = {"channels_last": False}


def with_function(*functions: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Also reads functions that take a tensor and then the arguments of the layer."""

    def register(rule: Callable[..., Any]) -> Callable[..., Any]:
        def applied(input: Any, *args: Any, **keywords: Any) -> Any:
            return as_ops(to_node(rule(*args, **keywords)), to_node(input))

        signature = inspect.signature(rule)
        first = inspect.Parameter("input", inspect.Parameter.POSITIONAL_OR_KEYWORD)
        listed = [first, *signature.parameters.values()]
        vars(applied)["__signature__"] = signature.replace(parameters=listed)
        reads(*functions)(applied)
        return rule

    return register


def in_each_rank(layer: str, function: str | None = None) -> Callable[[Any], Any]:
    """Registers a rule whose first parameter is the rank, for the 1d, 2d and 3d names."""

    def register(rule: Any) -> Any:
        for rank in (1, 2, 3):
            ranked = reads(getattr(nn, f"{layer}{rank}d"))(functools.partial(rule, rank))
            if function:
                with_function(getattr(functional, f"{function}{rank}d"))(ranked)
        return rule

    return register
