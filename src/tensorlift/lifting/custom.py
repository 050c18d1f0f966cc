"""Rules for what belongs to no framework: those that users register, and those of einops."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from tensorlift.errors import UsageError
from tensorlift.pivot import ops

Rule = Callable[..., Any]
RuleT = TypeVar("RuleT", bound=Rule)

# Each original is kept beside its rule, so that its `id` is never reused.
_registered: dict[int, tuple[Any, Rule]] = {}
_layer_calls: dict[int, Rule] = {}


def register_rule(*originals: Any) -> Callable[[RuleT], RuleT]:
    """Says what a function or a layer class means, in the place of its source code.

    The rule takes the original's arguments, and returns ops of `tensorlift.pivot.ops` for a
    function, or `ops.name.layer(...)` for a class. Arguments that are not literals arrive as
    expressions, which can be passed on and computed with. The verifier checks the result.

        @tensorlift.register_rule(fused_gate)
        def gate(x, y):
            return ops.multiply(x, ops.sigmoid(y))
    """
    if not originals or not all(map(callable, originals)):
        raise UsageError(
            "a rule is registered for a function or a class",
            help="write `@tensorlift.register_rule(function)`",
        )

    def register(rule: RuleT) -> RuleT:
        _registered.update({id(original): (original, rule) for original in originals})
        return rule

    return register


@contextmanager
def temporary_rules(rules: Sequence[tuple[Any, Rule, Rule | None]]) -> Iterator[None]:
    """Registers rules for the block: an original, its rule, and for a layer that for its calls."""
    added = [entry for entry in rules if id(entry[0]) not in _registered]
    _registered.update({id(original): (original, rule) for original, rule, _ in added})
    _layer_calls.update({id(original): call for original, _, call in added if call})
    try:
        yield
    finally:
        for original, _, _ in added:
            _registered.pop(id(original), None)
            _layer_calls.pop(id(original), None)


def copies(rule: RuleT) -> RuleT:
    """Marks the rule of a function that copies a layer, as `copy.deepcopy` does."""
    vars(rule)["copies"] = True
    return rule


def is_copier(function: Any) -> bool:
    return function is copy.deepcopy or hasattr(outside_rule(function), "copies")


def outside_call_rule(kind: Any) -> Rule | None:
    """The rule for the calls of a layer whose class has an `outside_rule`."""
    return _layer_calls.get(id(kind))


def outside_rule(value: Any) -> Rule | None:
    """The rule for a function or class, where no framework's table is to decide."""
    if id(value) in _registered:
        return _registered[id(value)][1]
    # By name, as einops is optional and has a module of layers for each framework.
    from_einops = str(getattr(value, "__module__", "")).startswith("einops.")
    return _EINOPS.get(getattr(value, "__name__", "")) if from_einops else None


def _settings(function: str, pattern: Any, reduction: Any, sizes: dict[str, Any]) -> dict[str, Any]:
    names, lengths = tuple(sizes), tuple(sizes.values())
    return dict(function=function, pattern=pattern, reduction=reduction, names=names, sizes=lengths)


def _move(function: str, tensor: Any, pattern: Any, **sizes: Any) -> Any:
    return ops.by_pattern(tensor, **_settings(function, pattern, None, sizes))


def _reduce(tensor: Any, pattern: Any, reduction: Any, **sizes: Any) -> Any:
    return ops.by_pattern(tensor, **_settings("reduce", pattern, reduction, sizes))


def _moving_layer(pattern: Any, **sizes: Any) -> Any:
    return ops.by_pattern.layer(**_settings("rearrange", pattern, None, sizes))


def _reducing_layer(pattern: Any, reduction: Any, **sizes: Any) -> Any:
    return ops.by_pattern.layer(**_settings("reduce", pattern, reduction, sizes))


_EINOPS: dict[str, Rule] = {
    "rearrange": functools.partial(_move, "rearrange"),
    "repeat": functools.partial(_move, "repeat"),
    "reduce": _reduce,
    "Rearrange": _moving_layer,
    "Reduce": _reducing_layer,
}
