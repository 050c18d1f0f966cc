"""The ops of einops, which stay in the output, as they take the tensors of any framework."""

from __future__ import annotations

import re
from typing import Any

from tensorlift.pivot.code import OMIT, Code, member
from tensorlift.pivot.definitions import op
from tensorlift.pivot.sizes import Dimension, Shape, element_count

Groups = list[list[str]]

_GROUP = re.compile(r"\(([^)]*)\)|(\S+)")


def _groups(side: str) -> list[list[str]]:
    found = _GROUP.findall(side.replace("(", " (").replace(")", ") "))
    return [(inside or single).split() for inside, single in found]


def _patterned(x: Shape, *, pattern: Any, names: Any, sizes: Any, **_others: Any) -> Shape:
    if not isinstance(pattern, str) or isinstance(x, list):
        raise ValueError("the pattern is not a constant, or its operand is a list")
    _, after, known = pattern_axes(x, pattern, dict(zip(names, sizes)))
    return tuple(element_count(tuple(known[name] for name in group)) for group in after)


def pattern_axes(
    x: Shape, pattern: str, sizes: dict[str, Dimension]
) -> tuple[Groups, Groups, dict[str, Dimension]]:
    """The names in each axis of the operand and of the result, and the size of each name."""
    before, after = map(_groups, pattern.split("->"))
    spare = [f"...{at}" for at in range(len(x) - len(before) + 1)]

    def opened(groups: list[list[str]]) -> list[list[str]]:
        if ["..."] in groups:
            at = groups.index(["..."])
            return [*groups[:at], *([name] for name in spare), *groups[at + 1 :]]
        return [[n for name in one for n in (spare if name == "..." else [name])] for one in groups]

    known = sizes | {word: int(word) for word in re.findall(r"\b\d+\b", pattern)}
    for group, size in zip(opened(before), x, strict=True):
        given = element_count(tuple(known[name] for name in group if name in known))
        known |= {name: size // given for name in group if name not in known}
    return opened(before), opened(after), known


@op(infer=_patterned)
def by_pattern(
    x: Code, *, function: str, pattern: Any, reduction: Any, names: Any, sizes: Any
) -> Code:
    """`rearrange`, `repeat` or `reduce`, with the `sizes` of the axes that have these `names`."""
    how = reduction if function == "reduce" else OMIT
    result: Code = member("einops", function)(x, pattern, how, **dict(zip(names, sizes)))
    return result
