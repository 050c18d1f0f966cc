"""Names and describes a function after what it is: `loss`, or the gradient of `loss`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tensorlift.graphs.graph import ITEM, LITERAL, PARAMETER, Value
from tensorlift.graphs.hints import given_name, identifier

_TRANSFORMATIONS = {
    "grad": ("grad", "Gradient of {} with respect to {}"),
    "grad_with_aux": ("grad", "Gradient of {} with respect to {}, and its auxiliary result"),
    "value_and_grad": ("value_and_grad", "Value of {}, and its gradient with respect to {}"),
    "grad_and_value": ("grad_and_value", "Gradient of {} with respect to {}, and its value"),
    "jacobian": ("jacobian", "Jacobian of {} with respect to {}"),
    "batched": ("batched", "{}, mapped over a batch"),
}


@dataclass(frozen=True)
class Step:
    """One transformation around a function."""

    kind: str
    argnums: int | Sequence[int] = ()


@dataclass(frozen=True)
class Description:
    name: str
    docstring: str
    transformation: str | None = None
    """The outermost one, if it is a gradient."""
    positions: tuple[int, ...] = ()


def describe(
    function: Any, names: list[str], transformation: Callable[[Any], Step | None]
) -> Description:
    """Looks through the wrappers around `function`. `transformation` tells what one is for."""
    steps = []
    seen = set()
    while id(function) not in seen:
        seen.add(id(function))
        if step := transformation(function):
            listed = (step.argnums,) if isinstance(step.argnums, int) else step.argnums
            steps.append((step.kind, tuple(at for at in listed if -len(names) <= at < len(names))))
        inner = function.func if isinstance(function, functools.partial) else function
        function = getattr(function, "__wrapped__", inner)
    name = str(getattr(function, "__name__", type(function).__name__))
    subject = f"`{name}`" if name.isidentifier() else "a function"
    name = identifier(name) if name.isidentifier() else "function"
    if not steps:
        own = inspect.getdoc(function) if inspect.isroutine(function) else None
        summary = " ".join((own or "").partition("\n\n")[0].split())
        return Description(
            name, summary if 0 < len(summary) <= 90 else f"Decompiled from {subject}."
        )
    for kind, positions in reversed(steps):
        suffix, sentence = _TRANSFORMATIONS[kind]
        text = sentence.format(subject, _listed([f"`{names[at]}`" for at in positions]))
        name, subject = f"{name}_{suffix}", f"the {text[0].lower()}{text[1:]}"
    if [kind for kind, _ in steps] == ["jacobian", "jacobian"] and steps[0] == steps[1]:
        name = name.replace("jacobian_jacobian", "hessian")
        text = text.replace("Jacobian of the jacobian", "Hessian").rpartition(" with ")[0]
    text = text if len(text) <= 90 else f"Decompiled from `{name}`"
    kind, positions = steps[0]
    return Description(
        name, f"{text[0].upper()}{text[1:]}.", kind if "grad" in kind else None, positions
    )


def _listed(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def hint_results(results: list[Value], keys: list[list[str]], arguments: list[Value]) -> None:
    """Suggests for each result the last of its keys, or `new_key` if it succeeds an argument."""
    taken = {(given_name(value), value.shape) for value in arguments}
    for value, path in zip(results, keys):
        key = path[-1] if path else None
        if key and not value.hint and value.op not in (LITERAL, ITEM, PARAMETER):
            value.hint = f"new_{key}" if (key, value.shape) in taken else key
