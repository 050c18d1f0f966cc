"""Turns the steps of one `forward` into statements, with nested calls and named variables."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tensorlift.fallback import templates
from tensorlift.fallback.nodes import Node, nodes_in
from tensorlift.fallback.spelling import ATOM, LOOSE, Operand, Spelled

_VARIABLE = re.compile("\x04(\\d+)\x05")
_LONGEST_NESTING = 56
_RESERVED = ("self", "torch", "nn", "F", "ops", "layers", "layer")


@dataclass(eq=False)
class Step:
    """An op, a call of a submodule, or a loop over submodules."""

    outputs: list[Node]
    inputs: list[Node]
    spell: Callable[[Operand], Spelled]
    is_op: bool = False
    movable: bool = True
    loop: str | None = None
    """The list that it runs through. Its first input is passed from one layer to the next."""
    pattern: list[Any] | None = None
    """The outputs in nested lists, where they are the parts of one result."""


@dataclass(frozen=True)
class Syntax:
    """What sets one framework's transcripts apart."""

    spell: Callable[[Node, Operand], Spelled]
    roles: Callable[[Sequence[Step]], Iterable[tuple[Node, str]]]
    """The values among the steps that deserve a variable, each with its name."""
    attributes: frozenset[str]
    """The names that a model has already."""
    length: Callable[[str], int] = len
    """How long an expression is going to be in the output."""


class BodyWriter:
    """Writes one `forward`. `stored` gives the text of a weight or a constant."""

    def __init__(
        self,
        inputs: Sequence[Node],
        steps: list[Step],
        output: Any,
        stored: Callable[[Node], str],
        syntax: Syntax,
        *,
        is_root: bool,
    ) -> None:
        self._is_root = is_root
        self._inputs = inputs
        self._steps = steps
        self._output = output
        self._stored = stored
        self._uses = Counter([*(x for step in steps for x in step.inputs), *nodes_in(output)])
        self._roles = dict(syntax.roles(steps))
        self._length = syntax.length
        self._values: list[Node] = []
        self._nestable: dict[Node, tuple[Step, Spelled]] = {}
        self._statements: dict[Step, str] = {}
        self._room = 0

    def write(self) -> list[str]:
        """The lines of the method, with its `def`."""
        for step in self._steps:
            self._room = 0 if step.loop else _LONGEST_NESTING
            spelled = step.spell(self._operand)
            self._statements[step] = spelled[0]
            first = step.outputs[0]
            single = len(step.outputs) == 1 and self._uses[first] == 1
            if single and step.movable and not step.loop and first not in self._roles:
                self._nestable[first] = step, spelled
        self._room = 2 * _LONGEST_NESTING if isinstance(self._output, Node) else _LONGEST_NESTING
        return self._named(self._nest(self._output))

    def _nest(self, value: Any) -> str:
        if isinstance(value, dict):
            return f"{{{', '.join(f'{k!r}: {self._nest(item)}' for k, item in value.items())}}}"
        if isinstance(value, list | tuple):
            items = ", ".join(map(self._nest, value))
            return (
                f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
            )
        return self._operand(value, LOOSE) if isinstance(value, Node) else templates.literal(value)

    def _operand(self, node: Node, binding: int) -> str:
        if node.is_stored:
            return self._stored(node)
        if node in self._nestable:
            step, (text, own) = self._nestable.pop(node)
            length = self._length(_VARIABLE.sub("name", templates.outline(text)))
            if length <= self._room:
                self._room -= length
                del self._statements[step]
                return text if own >= binding or own == ATOM else f"({text})"
        self._values.append(node)
        return f"\x04{len(self._values) - 1}\x05"

    def _read_by(self, text: str) -> list[Node]:
        return [self._values[int(index)] for index in _VARIABLE.findall(text)]

    def _named(self, result: str) -> list[str]:
        texts = [*self._statements.values(), result]
        last_use = {node: at for at, text in enumerate(texts) for node in self._read_by(text)}
        names: dict[Node, str] = {}

        def filled(text: str) -> str:
            return _VARIABLE.sub(lambda found: names[self._values[int(found[1])]], text)

        for node in self._inputs:
            wanted = node.args["name"] if self._is_root else _usual_name(node)
            names[node] = _free(wanted, [*names.values()])
        lines = [f"def forward({', '.join(['self', *names.values()])}):"]
        for at, (step, text) in enumerate(self._statements.items()):
            for node in step.outputs:
                busy = [name for other, name in names.items() if last_use.get(other, -1) > at]
                read = [x for x in self._read_by(text) if step.loop or _kind(x) == _kind(node)]
                if step.loop:  # The other inputs are read again in every round.
                    busy += [names[x] for x in read[1:]]
                special = {*self._roles, *(self._inputs if self._is_root else ())}
                special.update(x for x in read if x.label)
                freed = [names[x] for x in read if names[x] not in busy and x not in special]
                wanted = self._roles.get(node) or node.label or [*freed, _usual_name(node)][0]
                names[node] = _free(wanted, busy) if node in last_use else "_"
            targets = _targets(step.pattern or step.outputs, names)
            if step.loop:
                carried = names[step.inputs[0]]
                lines += [f"    {targets} = {carried}"] * (carried != targets)
                rest = filled(text).replace(carried, targets, 1)
                lines += [f"    for layer in {step.loop}:", f"        {targets} = layer({rest})"]
            else:
                lines.append(f"    {targets} = {filled(text)}")
        return [*lines, f"    return {filled(result)}"]


def _targets(pattern: Sequence[Any], names: dict[Node, str]) -> str:
    parts = (names[x] if isinstance(x, Node) else f"({_targets(x, names)})" for x in pattern)
    return ", ".join(parts)


def _free(wanted: str, busy: Sequence[str]) -> str:
    options = ("x", "y", "z") if wanted == "x" else (wanted,)
    taken = {*busy, *_RESERVED}
    return next(
        (name for name in options if name not in taken), templates.unused_name(wanted, taken)
    )


def _kind(node: Node) -> str:
    return "float" if "float" in node.dtype else node.dtype


def _usual_name(node: Node) -> str:
    if node.label:
        return node.label
    if node.op == "size":
        rank, axis = len(node.args["self"].shape), node.args["dim"]
        return "batch_size" if axis == 0 else "length" if rank <= 3 else "size"
    if not node.dtype:
        return "parts" if node.shape else "size"
    if node.op == "ramp":
        return "positions"
    return "mask" if node.dtype == "bool" else "x" if "float" in node.dtype else "ids"
