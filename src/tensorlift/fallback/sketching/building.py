"""Builds a graph of the pivot's ops. Each is simplified as it is emitted.

Every tensor is a `Node`. The values of a `constant` are known, and so are those of a `tensor`,
which lists sizes. Ops on known values are folded, so shape arithmetic leaves no nodes behind.
"""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from tensorlift.errors import UnsupportedError
from tensorlift.fallback.nodes import Frame, Node
from tensorlift.fallback.sketching.inference import Unknowns, result_type
from tensorlift.pivot.definitions import DEFINITIONS, Axes
from tensorlift.pivot.info import TensorType
from tensorlift.pivot.sizes import Dimension, Size, size_of, symbols_in

RuleT = TypeVar("RuleT", bound=Callable[..., Any])

SMALL = 64
"""The most values that are folded, or written as a literal."""
_RANDOM = ("noise", "noise_like", "dropout")
_RULES: dict[str, list[tuple[Callable[..., Any], set[str]]]] = defaultdict(list)
_current: ContextVar[Builder] = ContextVar("builder")


class Refused(UnsupportedError):
    """What a node asks for cannot be sketched. The reader adds which node that is."""


class Builder:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.scope: tuple[Frame, ...] = ()
        self.unknowns = Unknowns()
        self.holders: dict[Dimension, Node] = {}
        """For each free size, the first tensor that has it."""
        self.remainders: set[Dimension] = set()
        """Sizes that are known not to be negative, although their formula does not show it."""
        self.assumed_batch: tuple[Size, int] | None = None
        """The batch size and the number that it stands for, if the graph spells that out."""
        self._made: dict[Hashable, Node] = {}

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    @contextmanager
    def inner(self) -> Iterator[list[Node]]:
        """Gathers the nodes of a loop's body or of a branch apart from the others."""
        outer = self.nodes, self.scope, self._made, self.holders
        self.nodes, self.scope, self._made, self.holders = [], (), {}, dict(self.holders)
        try:
            yield self.nodes
        finally:
            self.nodes, self.scope, self._made, self.holders = outer

    def input(self, name: str, shape: Sequence[Dimension], dtype: str) -> Node:
        return self._noticed(Node("input", {"name": name}, tuple(shape), dtype))

    def add(self, op: str, args: dict[str, Any], kind: Any) -> Any:
        """A new node of this type, or for a list of types, one for each part of it."""
        if isinstance(kind, TensorType):
            key = op, self.scope, _key(args), kind
            if key not in self._made or op in _RANDOM:
                self._made[key] = self._noticed(Node(op, args, kind.shape, kind.dtype, self.scope))
                self.nodes.append(self._made[key])
                _label(self._made[key])
            return self._made[key]
        whole = Node(op, {**args, "unpacked": True}, (len(kind),), "", self.scope)
        self.nodes.append(whole)
        return [self.add("getitem", {"self": whole, "index": at}, x) for at, x in enumerate(kind)]

    def _noticed(self, node: Node) -> Node:
        for size in node.shape:
            if isinstance(size, Size):
                self.holders.setdefault(size, node)
        return node


def builder() -> Builder:
    return _current.get()


def rewrites(*names: str) -> Callable[[RuleT], RuleT]:
    """Registers a rule for ops. It takes their arguments, and gives a simpler result or `None`.

    It may also name `op`, and `kind` for the type of the result.
    """

    def register(rule: RuleT) -> RuleT:
        for name in names:
            _RULES[name].append((rule, {*inspect.signature(rule).parameters}))
        return rule

    return register


class _Emitter:
    def __getattr__(self, name: str) -> Callable[..., Any]:
        return lambda *operands, **attributes: _emit(name, operands, attributes)


emit = _Emitter()
"""`emit.softmax(x, axis=1)` adds that op, or whatever simpler thing computes the same."""


def _emit(name: str, operands: Sequence[Any], attributes: dict[str, Any]) -> Any:
    definition = DEFINITIONS[name]
    kind = result_type(definition, operands, attributes, builder().unknowns)
    if definition.axes is Axes.ELEMENTWISE and len(operands) > 1:
        operands = _with_literals(name, [*operands], kind)
    for rule, parameters in _RULES[name]:
        wanted = {key: value for key, value in (("op", name), ("kind", kind)) if key in parameters}
        if (simpler := rule(*operands, **attributes, **wanted)) is not None:
            return simpler
    args = dict(definition.signature.bind(*operands, **attributes).arguments)
    return builder().add(name, args, kind)


def layer(name: str, x: Node, weights: dict[str, Node], *state: Node, **attributes: Any) -> Any:
    """An op that exists only as a layer. The `weights` are in the pivot's form."""
    kind = result_type(DEFINITIONS[name], [x], attributes, builder().unknowns)
    args = {"x": x, "state": [*state], "weights": weights, "attributes": attributes}
    return builder().add(name, args, kind)


def view(x: Node, convert: Callable[[np.ndarray], np.ndarray], *key: Hashable) -> Node:
    """A weight in another form, for a layer to hold. `key` tells one `convert` from another."""
    shape = convert(np.broadcast_to(np.float32(0), x.shape)).shape
    return Node("view", {"x": x, "convert": convert, "key": key}, shape, x.dtype)


def constant(values: Any, dtype: str | None = None, name: str = "constant") -> Node:
    """Known values, among which there may be free sizes."""
    array = np.asarray(values, object if isinstance(values, Size) else None)
    if array.dtype == object and any(isinstance(value, Size) for value in array.flat):
        args = {"values": array.tolist(), "dtype": dtype or "int64"}
        node: Node = builder().add("tensor", args, TensorType(array.shape, args["dtype"]))
        return node
    array = array.astype(dtype or ("int64" if array.dtype == object else array.dtype), copy=False)
    return Node("constant", {"name": name, "value": array}, array.shape, array.dtype.name)


def known(x: Any) -> np.ndarray | None:
    """The values of `x`, as objects where a free size is among them."""
    if not isinstance(x, Node):
        return None if x is None else np.asarray(x, object if isinstance(x, Size) else None)
    if x.op == "full" and is_static(x.shape) and np.prod(x.shape) <= SMALL:
        return np.full(x.shape, x.args["value"], x.dtype)
    if x.op == "tensor":
        return np.array(x.args["values"], object)
    return x.args["value"] if x.op == "constant" else None


def uniform(x: Any) -> Any:
    """The one number that fills `x`, or `None`."""
    if isinstance(x, Node) and x.op == "full":
        return x.args["value"]
    values = known(x)
    if values is None or values.dtype == object or not values.size:
        return None
    return plain(values.flat[0]) if values.size == 1 or (values == values.flat[0]).all() else None


def plain(value: Any) -> Any:
    """NumPy data as Python's, each float with no more digits than its type can tell apart."""
    if isinstance(value, np.ndarray):
        return [plain(item) for item in value] if value.ndim else plain(value[()])
    if isinstance(value, np.floating):
        # The short form of the largest float lies beyond it, which PyTorch refuses to convert.
        is_limit = abs(value) == np.finfo(value.dtype).max
        return float(value) if is_limit else float(np.format_float_scientific(value))
    return value.item() if isinstance(value, np.generic) else value


def is_static(sizes: Any) -> bool:
    return not any(isinstance(size, Size) for size in sizes)


def is_measured(shape: Sequence[Dimension]) -> bool:
    """Whether each size can be read off a tensor that exists."""
    return all(size_of(x) in builder().holders for size in shape for x in symbols_in(size))


def operands_of(x: Any, op: str) -> list[Any] | None:
    """The arguments of `x` in the order of its definition, if it is that op."""
    return [*x.args.values()] if isinstance(x, Node) and x.op == op else None


def _with_literals(name: str, operands: list[Any], kind: TensorType) -> list[Any]:
    """Numbers for uniform tensors, and no broadcasts, where the other operands give the shape."""
    for at in reversed(range(len(operands))):
        x, others = operands[at], [y for i, y in enumerate(operands) if i != at]
        shapes = [y.shape for y in others if isinstance(y, Node)]
        if not isinstance(x, Node) or not shapes:
            continue
        if x.op == "broadcast_to":
            inner = x.args["x"]
            if builder().unknowns.broadcast(inner.shape, *shapes) == kind.shape:
                x = operands[at] = inner
        typed = [y for y in others[name == "where" :] if isinstance(y, Node)]
        keeps_type = bool(typed) or x.dtype == "float32"
        fits = builder().unknowns.broadcast(*shapes) == kind.shape
        if fits and keeps_type and x.dtype != "bool" and (number := uniform(x)) is not None:
            operands[at] = number
    return operands


def _key(value: Any) -> Hashable:
    if isinstance(value, dict):
        value = [*value.items()]
    if isinstance(value, slice):
        value = [slice, value.start, value.stop, value.step]
    if isinstance(value, list | tuple):
        return tuple(map(_key, value))
    return repr(value) if isinstance(value, int | float) else value  # 1, 1.0 and True differ.


def _label(node: Node) -> None:
    """What is computed from nothing but a mask is one too."""
    if node.op == "arange":
        node.label = "positions"
    tensors = [x for x in node.operands if x.op != "constant"]
    if tensors and all(x.label.endswith("mask") for x in tensors):
        node.label = "mask"
