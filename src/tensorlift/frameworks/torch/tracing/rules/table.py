"""The table of rules, by the op's name without its overload or the `_` of a write in place."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from tensorlift.errors import UnsupportedError
from tensorlift.graphs.algebra.arrays import Array, as_array
from tensorlift.pivot.info import TensorType

RuleT = TypeVar("RuleT", bound=Callable[..., Any])

RULES: dict[str, Callable[..., Any]] = {}


@dataclass(frozen=True)
class Call:
    """One call of an op, which has already run."""

    name: str
    args: tuple[Any, ...]
    """As PyTorch passed them."""
    result: Any
    types: list[TensorType]
    is_known: Callable[[Any], bool]
    """Whether the tensors in a part of `args` are the same for all arguments."""

    @property
    def dtype(self) -> str:
        return self.types[0].dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.types[0].shape

    def promoted(self, *operands: Any) -> list[Array]:
        """Tensors and numbers in the dtype of the result, in which most ops compute."""
        return [as_array(operand, self.dtype) for operand in operands]

    def refusal(self, part: str = "this use of") -> UnsupportedError:
        what = f"{part} the op" if self.name.removesuffix("_") in RULES else "the op"
        return UnsupportedError(
            f"{what} `{self.name}` has no translation",
            help="express it with simpler tensor operations, or compute it outside of the function",
        )


def reads(*names: str) -> Callable[[RuleT], RuleT]:
    """Registers `rule(call, *arguments)`, which has the op's signature, defaults included.

    Tensors arrive as `Array`s, and dtypes by name. It returns an array for each result, which is
    then broadcast and cast to the result's type; `None` for a result, or `NotImplemented` for all,
    is refused if something needs it.
    """

    def register(rule: RuleT) -> RuleT:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register
