"""The node kinds that only models need: their classes, containers, variables and mode."""

from __future__ import annotations

import ast
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field
from typing import Literal

from tensorlift.pivot.info import Origin, TensorType
from tensorlift.pivot.nodes import PivotNode

FORWARD = "forward"
"""The pivot's name for the method that a call of a model runs."""
COPY_SITE = "copy"
"""The site of a call that copies a layer, where no weight is made that is not there already."""


class ModelBase(PivotNode):
    """The framework's base class of models, or of chains of layers."""

    _fields = ("chain",)

    def __init__(self, chain: bool = False) -> None:
        self.chain = chain


class Training(PivotNode):
    """Whether the model runs in training mode."""

    _fields = ()


class InputShape(PivotNode):
    """In a constructor: the shape of the input that the model is going to get."""

    _fields = ()


class NewChain(PivotNode):
    """Layers that run one after another. An item may be starred.

    - `container`: the user's own, which stays one.
    - `series`: what one source layer became, which may dissolve into the chain around it.
    - `base`: the constructor call of a class that is itself a chain.
    """

    _fields = ("items", "kind")

    def __init__(
        self, items: list[ast.expr], kind: Literal["container", "series", "base"] = "container"
    ) -> None:
        self.items = items
        self.kind = kind


class AddLayers(PivotNode):
    """Appends to a chain. An item may be starred."""

    _fields = ("chain", "items")

    def __init__(self, chain: ast.expr, items: list[ast.expr]) -> None:
        self.chain = chain
        self.items = items


class NewVariable(PivotNode):
    """A tensor that is saved with a model, and its initial value."""

    _fields = ("value", "role")

    def __init__(self, value: ast.expr, role: Literal["trained", "frozen", "buffer"]) -> None:
        self.value = value
        self.role = role


class NewModel(PivotNode):
    """The model that computes `outputs` from the symbolic `inputs` of a builder function."""

    _fields = ("inputs", "outputs")

    def __init__(self, inputs: ast.expr, outputs: ast.expr) -> None:
        self.inputs = inputs
        self.outputs = outputs


class Staged(PivotNode):
    """A tensor's size in a builder: `early` for the constructor, `late` for the call."""

    _fields = ("early", "late")

    def __init__(self, early: ast.expr, late: ast.expr) -> None:
        self.early = early
        self.late = late


@dataclass
class Program:
    """A model's code, and what the recorded run says about it as a whole."""

    tree: ast.Module
    entry: ast.Call
    """The call that builds the model, with the user's arguments. It is part of `tree`."""
    inputs: list[TensorType]
    makers: dict[int, Origin] = field(default_factory=dict)
    """For the `id` of each live layer, the call that made it."""
    idle_sites: Collection[Hashable] = ()
    """The sites of the layers that the example never calls."""
    input_ranks: dict[Hashable, set[int]] = field(default_factory=dict)
    """By site, the ranks of the inputs that its layers were seen to get."""
    mapped: bool = False
    """Whether the model's code is written for one row of the inputs."""
    is_lazy: bool = False
    """Whether the written model makes weights only in its first call."""

    @property
    def entry_definition(self) -> ast.ClassDef | ast.FunctionDef:
        assert isinstance(self.entry.func, ast.Name)
        return next(
            node
            for node in self.tree.body
            if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name == self.entry.func.id
        )
