"""What the script lifter must be told about a source framework, beyond its models' dialect."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from tensorlift.lifting.custom import Rule, RuleT
from tensorlift.lifting.dialect import Dialect, Table
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, type_of
from tensorlift.pivot.info import TensorType

if TYPE_CHECKING:
    from tensorlift.scripting.script import Script


class Members:
    """Rules for the methods or the attributes of the framework's objects, by class and name."""

    def __init__(self) -> None:
        self._rules: list[tuple[Any, str, Rule]] = []

    def __call__(self, kind: Any, *names: str) -> Callable[[RuleT], RuleT]:
        def register(rule: RuleT) -> RuleT:
            self._rules += [(kind, name, rule) for name in names]
            return rule

        return register

    def get(self, owner: Any, name: str) -> Rule | None:
        """A tensor is given as its `TensorType`."""
        found = (rule for kind, own, rule in self._rules if own == name and isinstance(owner, kind))
        return next(found, None)


def pure(rule: RuleT) -> RuleT:
    """Marks the rule of what has no effects, and so may be tried out in code that never ran."""
    vars(rule)["pure"] = True
    return rule


@pure
def read_item(x: Code) -> Code:
    """`x.item()`, which is an integer, a flag or a float as the tensor is."""
    dtype = getattr(type_of(x), "dtype", "float32")
    return ops.to_number(x, kind=next((kind for kind in ("int", "bool") if kind in dtype), "float"))


@dataclass
class ScriptDialect:
    models: Dialect
    companions: tuple[str, ...]
    """The packages that work only with this framework."""
    stand_in: Callable[[TensorType], Any]
    """A tensor of a type, to try code out on."""
    is_data: Callable[[Any], bool]
    """Whether a value is one of the framework's datasets or loaders."""
    functions: Table = field(default_factory=Table)
    """By identity, or by a dotted name where the library need not be installed."""
    methods: Members = field(default_factory=Members)
    attributes: Members = field(default_factory=Members)
    plain_bases: tuple[type, ...] = ()
    """The base classes that a class of the user's can do without."""
    preparations: list[Callable[[Script], None]] = field(default_factory=list)
    """Rewrites of what spans several statements. Each sees the evidence for what came before."""
    is_loss_class: Callable[[Any], bool] = lambda value: False
    """The rule of such a class takes two tensors, and then the constructor's arguments."""
    decorators: tuple[Any, ...] = ()
    """Those that compile a function."""
    keeps_mode: bool = True
    """Whether a model remembers its mode, as opposed to being told in each call."""

    def owns(self, value: Any) -> bool:
        is_module = isinstance(value, type(ast))
        home = value.__name__ if is_module else getattr(value, "__module__", None)
        homes = (str(name).partition(".")[0] for name in (home, type(value).__module__))
        return self.models.owns(value) or any(name in self.companions for name in homes)

    def rule_for(self, function: Any) -> Rule | None:
        package = str(getattr(function, "__module__", "")).partition(".")[0]
        by_name = f"{package}.{getattr(function, '__name__', '')}"
        return self.functions.get(function) or self.functions.get(by_name)
