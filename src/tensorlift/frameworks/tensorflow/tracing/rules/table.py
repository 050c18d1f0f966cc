"""The table of rules, by the op's type."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.tensorflow.tracing import internals
from tensorlift.frameworks.tensorflow.tracing.contents import dtype_name

RuleT = TypeVar("RuleT", bound=Callable[..., Any])

RULES: dict[str, Callable[..., Any]] = {}

# These count operands, choose a kernel or switch a check, and change no result.
_IDLE_ATTRIBUTES = {
    *("N", "num", "num_split", "use_cudnn_on_gpu", "grad_a", "grad_b", "grad_x", "grad_y"),
    *("message", "validate_indices", "incompatible_shape_error", "num_elements", "shape"),
}


@dataclass(frozen=True)
class Call:
    op: Any

    @property
    def name(self) -> str:
        return str(self.op.type)

    @property
    def dtype(self) -> str:
        return dtype_name(self.op.outputs[0].dtype)

    def apply(self, inputs: list[Any]) -> Any:
        """The rule's results. An attribute that it does not name must have its default."""
        if self.name not in RULES:
            raise self.refusal()
        rule, attributes = RULES[self.name], {}
        for entry in internals.definition(self.op).attr:
            if entry.name in _keywords(rule):
                value = self.op.get_attr(entry.name)
                attributes[entry.name] = value.decode() if isinstance(value, bytes) else value
            elif "type" not in entry.type and entry.name not in _IDLE_ATTRIBUTES:
                given = self.op.node_def.attr.get(entry.name, entry.default_value)
                if given != entry.default_value:
                    raise self.refusal(f"the attribute `{entry.name}` of")
        found = rule(self, *inputs, **attributes)
        if found is NotImplemented:
            raise self.refusal()
        return found

    def refusal(self, part: str = "this use of") -> UnsupportedError:
        if any(word in self.name for word in ("Random", "Multinomial", "TruncatedNormal", "Rng")):
            return UnsupportedError(
                f"`{self.name}` draws random numbers, which no other code can repeat",
                help="draw them outside and pass them as an argument, or turn dropout off with "
                "`training=False`",
            )
        if self.name in ("Where", "Unique", "UniqueV2", "DynamicPartition", "DenseBincount"):
            return UnsupportedError(
                f"the shape of the result of `{self.name}` depends on the values in a tensor",
                help="keep the shape and mask the values, as in `tf.where(mask, x, 0.0)`",
            )
        what = f"{part} the op" if self.name in RULES else "the op"
        return UnsupportedError(
            f"{what} `{self.name}` has no translation",
            help="express it with simpler tensor operations, or compute it outside of the function",
        )


@functools.cache
def _keywords(rule: Callable[..., Any]) -> set[str]:
    entries = inspect.signature(rule).parameters.values()
    return {entry.name for entry in entries if entry.kind is entry.KEYWORD_ONLY}


def reads(*types: str) -> Callable[[RuleT], RuleT]:
    """Registers `rule(call, *inputs, **attributes)`, which returns one `Array` per output.

    Outputs that it leaves out at the end, or all if it returns `NotImplemented`, are refused if
    something needs them.
    """

    def register(rule: RuleT) -> RuleT:
        RULES.update(dict.fromkeys(types, rule))
        return rule

    return register
