"""Writes one class for each distinct block. The numbers that differ become its arguments."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from tensorlift.fallback import templates
from tensorlift.fallback.blocks import Block, Member, Series
from tensorlift.fallback.nodes import Layer, Node
from tensorlift.fallback.transcripts import Counterpart

_PARAMETER = re.compile("\x06(\\w+)")


class ClassWriter:
    """The text calls its containers `nn.Module`, `nn.ModuleList` and `nn.Sequential`."""

    IMPORTS = ""

    def __init__(self, root: Block) -> None:
        self._root = root
        self._definitions: dict[str, str] = {}

    def stored(self, name: str, member: Node) -> str:
        """The statement that makes a weight or a constant."""
        raise NotImplementedError

    def ending(self) -> list[str]:
        """The last statements of the root's constructor."""
        return []

    def class_name(self, kind: str) -> str:
        return templates.identifier(kind)

    def write(self, summary: str) -> tuple[str, str]:
        """The name of the entry and the text of the module."""
        levels: dict[int, list[Block]] = defaultdict(list)
        _sort_by_height(self._root, levels)
        name = self._root.kind = self.class_name(self._root.kind)
        for height in sorted(levels)[:-1]:
            groups: dict[str, list[tuple[Block, str]]] = defaultdict(list)
            for block in levels[height]:
                text = self._text(block, [])
                groups[f"{block.kind}\n{templates.outline(text)}"].append((block, text))
            for group in groups.values():
                self._define(group, {*self._definitions, name})
        ending = self.ending()
        members = [*self._root.members.values()]
        if len(members) == 1 and not ending and self._is_only_a_chain(members[0]):
            name = "build_model"
            body = templates.filled(f'    """{summary}"""\n    return {self._making(members[0])}')
            self._definitions[name] = f"def {name}():\n{body}"
        else:
            text = f'    """{summary}"""\n\n{self._text(self._root, ending)}'
            self._define([(self._root, text)], set())
        return name, "\n\n\n".join([self.IMPORTS, *self._definitions.values()]) + "\n"

    def _is_only_a_chain(self, member: Member) -> bool:
        call = re.fullmatch(r"    return self\.\w+\(\w+\)", self._root.forward[1])
        return isinstance(member, Series) and member.is_chain and call is not None

    def _define(self, group: list[tuple[Block, str]], taken: set[str]) -> None:
        first = group[0][0]
        name = templates.unused_name(self.class_name(first.kind), taken, joint="")
        merged = templates.generalise([text for _, text in group], first.members, "\x06{}")
        constructor, _, forward = merged.text.partition("\n    def forward(")
        kept = dict.fromkeys(_PARAMETER.findall(forward))
        constructor = _PARAMETER.sub(r"\1", constructor).replace(
            "(self):", f"({', '.join(['self', *merged.parameters])}):", 1
        )
        constructor += "".join(f"        self.{parameter} = {parameter}\n" for parameter in kept)
        if not first.members and not kept:
            constructor = constructor.partition("    def __init__")[0]
        forward = _PARAMETER.sub(r"self.\1", forward)
        self._definitions[name] = (
            f"class {name}(nn.Module):\n{constructor}\n    def forward({forward}"
        )
        for at, (block, _) in enumerate(group):
            given = [
                templates.keyword(key, values[at]) for key, values in merged.parameters.items()
            ]
            block.construction = templates.call(name, given)

    def _text(self, block: Block, ending: list[str]) -> str:
        statements = [self._statement(name, member) for name, member in block.members.items()]
        constructor = (f"    {line}" for line in ["super().__init__()", *statements, *ending])
        lines = ["def __init__(self):", *constructor, "", *block.forward]
        return "\n".join(f"    {line}".rstrip(" ") for line in lines)

    def _statement(self, name: str, member: Member) -> str:
        if not isinstance(member, Node):
            return f"self.{name} = {self._making(member)}"
        return self.stored(name, member)

    def _making(self, member: Member) -> str:
        if not isinstance(member, Series):
            assert not isinstance(member, Node)
            return member.construction
        runs = [
            (text, len([*run])) for text, run in itertools.groupby(map(self._making, member.items))
        ]
        items = [
            text if count == 1 else f"*[{text} for _ in range({templates.hole('repeats', count)})]"
            for text, count in runs
        ]
        if member.is_chain:
            return f"nn.Sequential({', '.join(items)})"
        listed = items[0][1:] if len(items) == 1 and runs[0][1] > 1 else f"[{', '.join(items)}]"
        return f"nn.ModuleList({listed})"


def members_of(member: Member, name: str = "") -> Iterator[tuple[str, Member]]:
    """`member` and all inside it, by their names in the transcript."""
    yield name, member
    inner: Any = ()
    if isinstance(member, Block | Series):
        inner = member.members.items() if isinstance(member, Block) else enumerate(member.items)
    for key, item in inner:
        yield from members_of(item, f"{name}.{key}".lstrip("."))


def weights_of(root: Member) -> Iterator[tuple[str, Counterpart]]:
    for name, member in members_of(root):
        if isinstance(member, Layer):
            yield from ((f"{name}.{key}", other) for key, other in member.weights.items())
        elif isinstance(member, Node) and member.op == "weight":
            yield name, Counterpart(member.args["name"])


def reference(name: str) -> str:
    return re.sub(r"\.(\d+)", r"[\1]", f"self.{name}")


def _sort_by_height(member: Member, levels: dict[int, list[Block]]) -> int:
    if isinstance(member, Series):
        return max(_sort_by_height(item, levels) for item in member.items)
    if not isinstance(member, Block):
        return 0
    height = 1 + max((_sort_by_height(item, levels) for item in member.members.values()), default=0)
    levels[height].append(member)
    return height
