"""The part of writing a node as an expression that is the same in every framework."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorlift.fallback import templates
from tensorlift.fallback.nodes import ByMode, Node

LOOSE, _COMPARISON, _OR, _AND, SUM, PRODUCT, UNARY, _POWER, ATOM = range(9)
Spelled = tuple[str, int]
"""An expression, and how tightly it binds."""
Operand = Callable[[Node, int], str]
"""The text of a node, in a place that needs it to bind at least so tightly."""

OPERATORS = {
    "add": ("+", SUM), "sub": ("-", SUM), "mul": ("*", PRODUCT), "div": ("/", PRODUCT),
    "floor_divide": ("//", PRODUCT), "remainder": ("%", PRODUCT), "matmul": ("@", PRODUCT),
    "mm": ("@", PRODUCT), "bmm": ("@", PRODUCT), "pow": ("**", _POWER), "and": ("&", _AND),
    "bitwise_and": ("&", _AND), "or": ("|", _OR), "bitwise_or": ("|", _OR),
    "eq": ("==", _COMPARISON), "ne": ("!=", _COMPARISON), "lt": ("<", _COMPARISON),
    "le": ("<=", _COMPARISON), "gt": (">", _COMPARISON), "ge": (">=", _COMPARISON),
}  # fmt: skip
PREFIXES = {"neg": "-", "bitwise_not": "~"}


class Speller:
    DTYPE = "{!r}"
    VARYING: tuple[str, ...] = ()
    """The arguments whose integers may become parameters of a block."""

    def __init__(self, node: Node, operand: Operand) -> None:
        self.node = node
        self.args = node.args
        self.operand = operand

    def text(self, value: Any, name: str = "", binding: int = LOOSE) -> str:
        """Sizes and factors may differ between the instances of a block, and axes may not."""
        if isinstance(value, Node):
            return self.operand(value, binding)
        if isinstance(value, ByMode):
            if value.training is True and value.inference is False:
                return "self.training"
            sides = (self.text(side, name) for side in (value.training, value.inference))
            return "({} if self.training else {})".format(*sides)
        if isinstance(value, list | tuple):
            return f"[{', '.join(self.text(item, name) for item in value)}]"
        if isinstance(value, slice):
            parts = (value.start, value.stop, value.step)
            return ":".join("" if x is None else self.text(x) for x in parts).removesuffix(":")
        if name == "dtype":
            return self.DTYPE.format(value)
        if isinstance(value, float) or (name in self.VARYING and type(value) is int and value > 1):
            name = "size" if type(value) is int else "factor" if name in ("", "other") else name
            written = templates.hole(name, value)
        else:
            written = templates.literal(value)
        negative = isinstance(value, int | float) and value < 0
        return f"({written})" if negative and binding > UNARY else written

    def receiver(self) -> str:
        return self.text(self.args["self"], binding=ATOM)

    def binary(self, op: str, left: Any, right: Any) -> Spelled:
        sign, binding = OPERATORS[op]
        first = self.text(left, binding=binding + (binding in (_POWER, _COMPARISON)))
        return f"{first} {sign} {self.text(right, binding=binding + 1)}", binding

    def spell_size(self) -> str:
        return f"{self.receiver()}.shape[{self.args['dim']}]"

    def spell_getitem(self) -> str:
        return f"{self.receiver()}[{self.args['index']}]"

    def spell_subscript(self) -> str:
        return f"{self.receiver()}[{', '.join(map(self.text, self.args['key']))}]"
