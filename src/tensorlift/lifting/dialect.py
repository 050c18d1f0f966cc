"""What the lifter must be told about a source framework."""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from tensorlift.lifting.changes import Mutability
from tensorlift.lifting.custom import Rule, RuleT, outside_call_rule, outside_rule
from tensorlift.lifting.recognising import HelperRules
from tensorlift.pivot.info import TensorType
from tensorlift.pivot.models import Program


class Table:
    """Rules by name, or by the identity of a library's function or class."""

    def __init__(self, preferred: Callable[[Any], Rule | None] | None = None) -> None:
        self._rules: dict[Any, tuple[Any, Rule]] = {}
        self._preferred = preferred

    def __call__(self, *keys: Any) -> Callable[[RuleT], RuleT]:
        def register(rule: RuleT) -> RuleT:
            # The key is kept alive, so that its `id` is never reused.
            self._rules.update({self._key(key): (key, rule) for key in keys})
            return rule

        return register

    def get(self, key: Any) -> Rule | None:
        preferred = self._preferred(key) if self._preferred else None
        return preferred or self._rules.get(self._key(key), (None, None))[1]

    def __getitem__(self, key: Any) -> Rule:
        return self._rules[self._key(key)][1]

    def __iter__(self) -> Any:
        return (key for key, _ in self._rules.values())

    @staticmethod
    def _key(key: Any) -> Any:
        return key if isinstance(key, str) else id(key)


@dataclass
class Dialect:
    """A source framework. A rule has the source's own signature and returns pivot code.

    Arguments arrive as Python values where they are literal, and as `Code` elsewhere.
    """

    name: str
    packages: tuple[str, ...]
    layer_class: type
    variable_classes: tuple[type, ...]
    bases: dict[type, bool]
    """The classes that users derive from, and whether each is a chain."""
    tensor_type: Callable[[Any], TensorType | None]
    dtype_name: Callable[[Any], str | None]
    prepare: Callable[[ast.stmt, Callable[[ast.expr], Any]], None]
    """Rewrites the framework's conventions for classes, given a way to resolve global names."""
    takes_more_inputs: tuple[type, ...]
    """The built-in layers whose calls may have several arguments."""
    channels_last: bool
    implicit_sizes: bool
    calls: Table = field(default_factory=lambda: Table(outside_rule))
    """Functions and layer classes by identity, and tensor methods by name."""
    tensor_attributes: Table = field(default_factory=Table)
    layer_methods: Table = field(default_factory=Table)
    layer_attributes: Table = field(default_factory=Table)
    layer_calls: Table = field(default_factory=lambda: Table(outside_call_rule))
    """By a built-in layer's class: the rule for its calls, which is given the layer first."""
    openers: list[Callable[[Program], None]] = field(default_factory=list)
    """Passes that come before any other, for code that the others could not follow as it is."""
    helpers: HelperRules = field(default_factory=HelperRules)
    """For the helpers that our own output in this framework has."""
    finishers: list[Callable[[Program], None]] = field(default_factory=list)
    """Passes over the lifted program, for conventions that span several statements."""
    tensor_classes: tuple[type, ...] = ()
    shape_classes: tuple[type, ...] = ()
    """What the framework holds shapes in, other than tuples."""
    mutability: Mutability | None = None
    """For a framework whose tensors can change in place."""
    base_view: Callable[[Any, type, Collection[str]], Any] | None = None
    """An instance of a derived layer as one of its built-in base, without the named attributes."""
    synonyms: dict[str, str] = field(default_factory=dict)
    """Other names that functions accept for a parameter."""
    idle_keywords: tuple[str, ...] = ()
    """The keywords that never change a result."""
    defaults: dict[str, Any] = field(default_factory=dict)
    """The usual defaults of keywords, for functions that do not tell their signature."""
    tuple_fields: tuple[str, ...] = ()
    """The field names of the named tuples that the framework's functions return."""
    mode_words: tuple[str, ...] = ("training",)
    """Code that holds none of them runs the same lines in training."""
    literal: Callable[[Any], Any] = lambda value: None
    """The plain data that stands for one of the framework's values, if there is any."""
    creation: Callable[[Any], Any] = lambda value: None
    """The variable that a call has made, where its result is only a tensor."""
    variables_at: Callable[[Any, str], list[Any]] | None = None
    """The variables in an attribute of a layer, where they are plain tensors."""
    is_mapped: Callable[[Any, Sequence[TensorType]], bool] = lambda model, inputs: False
    """Whether the model takes one example, and was run on each row of these inputs."""
    lasting: Callable[[Any, Sequence[Any]], list[Any]] = lambda model, made: [*made]
    """The model's own layers for what one place has made, where each call makes them anew."""

    def owns(self, value: Any) -> bool:
        """Whether `value` is one of the framework's modules, classes, functions or objects."""
        is_module = isinstance(value, type(sys))
        home = value.__name__ if is_module else getattr(value, "__module__", None)
        homes = (home, type(value).__module__)
        return any(
            isinstance(name, str) and name.partition(".")[0] in self.packages for name in homes
        )

    def can_be_held(self, base: Any) -> bool:
        """Whether a class that derives from `base` can hold an instance of it instead."""
        built_in = self.is_layer_class(base) and self.owns(base) and base not in self.bases
        is_container = hasattr(base, "__getitem__")
        return bool(built_in and self.base_view and self.calls.get(base) and not is_container)

    def is_layer(self, value: Any) -> bool:
        return isinstance(value, self.layer_class)

    def is_layer_class(self, value: Any) -> bool:
        return isinstance(value, type) and issubclass(value, self.layer_class)
