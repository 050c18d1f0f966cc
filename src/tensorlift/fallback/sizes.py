"""Replaces each free size in a graph by a measurement of a tensor that is at hand."""

from __future__ import annotations

import ast
import functools
from typing import Any

from tensorlift.fallback.nodes import Frame, Graph, Node, Symbol, map_values

_OPERATORS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.FloorDiv: "floor_divide"}


def measure_sizes(graph: Graph) -> None:
    measurer = _Measurer(graph.inputs)
    for node in graph.nodes:
        measurer.notice(node, only_arguments=True)
    for node in graph.nodes:
        if node.op == "ramp":
            node.args["shape"] = node.shape
        if node.op == "reshape":
            _infer_one_size(node)
        measurer.notice(node)
        node.args = map_values(functools.partial(measurer.resolve, node), node.args)
        measurer.add(node)
    graph.nodes = measurer.nodes


def _infer_one_size(node: Node) -> None:
    """`-1` reads better than a product of sizes."""
    shape = node.args["shape"]
    computed = [s for s in shape if isinstance(s, Symbol) and not s.text.isidentifier()]
    if len(computed) == 1 and -1 not in shape:
        node.args["shape"] = [-1 if size is computed[0] else size for size in shape]


class _Measurer:
    def __init__(self, inputs: list[Node]) -> None:
        self.nodes: list[Node] = []
        self._at_hand: dict[tuple[Frame, ...], list[Node]] = {(): [*inputs]}
        self._measured: dict[tuple[tuple[Frame, ...], str], Node] = {}

    def notice(self, node: Node, *, only_arguments: bool = False) -> None:
        """An operand is at hand in every call that it passes through on its way to `node`.

        The arguments of a call are so from its start.
        """
        for operand in node.operands:
            shared = 0
            while shared < min(len(node.scope), len(operand.scope)):
                if node.scope[shared] != operand.scope[shared]:
                    break
                shared += 1
            for depth in range(shared + only_arguments, len(node.scope) + 1):
                self._at_hand.setdefault(node.scope[:depth], []).append(operand)

    def add(self, node: Node) -> None:
        self.nodes.append(node)
        self._at_hand.setdefault(node.scope, []).append(node)

    def resolve(self, user: Node, value: Any) -> Any:
        if not isinstance(value, Symbol):
            return value
        return self._computed(user, ast.parse(value.text, mode="eval").body)

    def _computed(self, user: Node, size: ast.expr) -> Any:
        text = ast.unparse(size)
        if (user.scope, text) in self._measured:
            return self._measured[user.scope, text]
        made = self._measurement(user, text, outside=isinstance(size, ast.Name))
        match size:
            case _ if made is not None:
                pass
            case ast.Constant(int()) | ast.UnaryOp(ast.USub(), ast.Constant(int())):
                return ast.literal_eval(size)
            case ast.BinOp(left, operation, right) if type(operation) in _OPERATORS:
                sides = {"self": self._computed(user, left), "other": self._computed(user, right)}
                made = Node(_OPERATORS[type(operation)], sides)
            case ast.Call(ast.Name("Mod" | "PythonMod"), [left, right]):
                sides = {"self": self._computed(user, left), "other": self._computed(user, right)}
                made = Node("remainder", sides)
            case _:
                raise user.refusal(f"the size `{text}` cannot be computed from those of the input")
        made.scope = user.scope
        self.notice(made)
        self.nodes.append(made)
        self._measured[user.scope, text] = made
        return made

    def _candidates(self, scope: tuple[Frame, ...]) -> list[Node]:
        """The arguments of a call, and then its latest tensors, which break up no chain."""
        found = self._at_hand.get(scope, [])
        given = [x for x in found if x.op == "input" or x.scope[: len(scope)] != scope]
        return [*given, *reversed(found)]

    def _measurement(self, user: Node, text: str, *, outside: bool) -> Node | None:
        depths = range(len(user.scope), -1, -1) if outside else [len(user.scope)]
        for tensor in (x for depth in depths for x in self._candidates(user.scope[:depth])):
            for axis, size in enumerate(tensor.shape):
                if isinstance(size, Symbol) and ast.unparse(ast.parse(size.text)) == text:
                    return Node("size", {"self": tensor, "dim": axis})
        return None
