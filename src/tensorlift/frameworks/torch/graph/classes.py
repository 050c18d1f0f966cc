"""What PyTorch's classes say about weights: how they are made, tied and frozen."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from tensorlift.errors import UnsupportedError
from tensorlift.fallback import templates
from tensorlift.fallback.blocks import Block
from tensorlift.fallback.classes import ClassWriter, members_of, reference, weights_of
from tensorlift.fallback.nodes import WAY_ON, Layer, Node
from tensorlift.fallback.transcripts import Counterpart
from tensorlift.frameworks.torch.graph.spelling import dtype_argument

_LARGEST_LITERAL = 4096


class ModuleWriter(ClassWriter):
    """`stored` holds the original's weights by every name that they have."""

    IMPORTS = "import torch\nfrom torch import nn\nfrom torch.nn import functional as F"

    def __init__(self, root: Block, stored: Mapping[str, Any]) -> None:
        super().__init__(root)
        self._stored = stored

    def class_name(self, kind: str) -> str:
        return templates.identifier(kind) if not hasattr(torch.nn, kind) else f"{kind}Block"

    def ending(self) -> list[str]:
        return [*self._ties(), *self._freezes()]

    def stored(self, name: str, member: Node) -> str:
        if member.op == "constant":
            if member.args["value"].numel() > _LARGEST_LITERAL:
                raise UnsupportedError(
                    f"`{member.args['name']}` is a large constant that is not among the weights",
                    help="register it as a persistent buffer",
                )
            values = templates.literal(member.args["value"].tolist())
            made = f"torch.tensor({values}, dtype=torch.{member.dtype})"
            return f"self.register_buffer({name!r}, {made}, persistent=False)"
        sizes = [templates.hole("size", size) for size in member.shape] or ["()"]
        made = templates.call("torch.zeros", [*sizes, dtype_argument(member.dtype)])
        weight = self._stored[member.args["name"]]
        if not isinstance(weight, torch.nn.Parameter):
            return f"self.register_buffer({name!r}, {made})"
        frozen = "" if weight.requires_grad else ", requires_grad=False"
        return f"self.{name} = nn.Parameter({made}{frozen})"

    def _ties(self) -> Iterator[str]:
        first: dict[int, tuple[str, Counterpart]] = {}
        for name, counterpart in weights_of(self._root):
            weight = self._stored[counterpart.name]
            other, same = first.setdefault(id(weight), (name, counterpart))
            if other == name:
                continue
            if same.transposed != counterpart.transposed or not isinstance(
                weight, torch.nn.Parameter
            ):
                raise UnsupportedError(f"several modules share `{counterpart.name}`", help=WAY_ON)
            yield f"{reference(name)} = {reference(other)}"

    def _freezes(self) -> Iterator[str]:
        for name, member in members_of(self._root):
            if isinstance(member, Layer):
                held = {key: self._stored[other.name] for key, other in member.weights.items()}
                learnt = {k: w for k, w in held.items() if isinstance(w, torch.nn.Parameter)}
                frozen = [key for key, weight in learnt.items() if not weight.requires_grad]
                whole = [name] if len(frozen) == len(learnt) else [f"{name}.{k}" for k in frozen]
                yield from (f"{reference(path)}.requires_grad_(False)" for path in whole if frozen)
