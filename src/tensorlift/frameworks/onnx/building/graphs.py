"""The graph under construction: its inputs, constants, free sizes and subgraphs."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import onnx_ir as ir

from tensorlift.frameworks.onnx.building.assembling import Assembly, Body, Frame
from tensorlift.frameworks.onnx.building.dtypes import is_integer, numpy_dtype, onnx_dtype
from tensorlift.frameworks.onnx.building.naming import LONGEST_LITERAL, Names, literal_name
from tensorlift.frameworks.onnx.building.tensors import Tensor
from tensorlift.pivot.sizes import Dimension, Size, Symbol, size_of, symbols_in

OPSET = 23
"""The first with Attention. A graph gets a later one only if it holds a later op."""

Sizes = Sequence[Dimension | None]
_current: ContextVar[Builder] = ContextVar("onnx builder")


class Builder:
    """Collects the nodes that are made inside its `with` block."""

    def __init__(self, name: str, *, strict: bool = False) -> None:
        self.name = name
        self.strict = strict
        """Spends nodes where a kernel is looser than the op: on NaNs, far tails and long sums."""
        self.opset = OPSET
        self.names = Names()
        self.frames = [Frame()]
        self.sources: dict[Symbol, tuple[Tensor, int | None, Frame]] = {}
        """For each symbol, a tensor and the axis from whose size it follows. `None`: its value."""
        self.helpers: dict[Hashable, tuple[Body, list[str]]] = {}
        """The model's own functions, with the dtypes of their results."""
        self.bodies: dict[ir.Node, Mapping[str, Body]] = {}
        self._literals: dict[Hashable, Tensor] = {}

    def __enter__(self) -> Builder:
        self._token = _current.set(self)
        return self

    def __exit__(self, *_error: object) -> None:
        _current.reset(self._token)

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    def input(self, name: str | None, shape: Sizes, dtype: str) -> Tensor:
        """A new input of the innermost graph. Only a subgraph's may go without a name."""
        value = ir.Value(name=name and self.names.claim(name))
        self.frame.inputs.append(value)
        return self.tensor(value, shape, dtype)

    def tensor(self, value: ir.Value, shape: Sizes, dtype: str) -> Tensor:
        """`value` with its type. A `None` in `shape` is a size that only the run can tell."""
        sizes = [size_of(self.new_symbol()) if size is None else size for size in shape]
        tensor = Tensor(value, tuple(s if isinstance(s, Size) else int(s) for s in sizes), dtype)
        for axis, size in enumerate(tensor.shape):
            if isinstance(size, Size) and _is_linear(size):
                self.sources.setdefault(next(symbols_in(size)), (tensor, axis, self.frame))
        value.type = ir.TensorType(onnx_dtype(dtype))
        value.shape = ir.Shape([s if isinstance(s, int) else repr(s) for s in tensor.shape])
        return tensor

    def new_symbol(self) -> Symbol:
        """A symbol with a name of its own, as onnxruntime takes sizes of one name for equal."""
        name = self.names.claim("size")
        return self.new_symbol() if any(old.name == name for old in self.sources) else Symbol(name)

    def is_visible(self, size: Dimension) -> bool:
        """Whether `size` can be computed in the innermost graph."""
        return all(self.sources[symbol][2] in self.frames for symbol in symbols_in(size))

    def constant(self, array: np.ndarray, name: str | None) -> Tensor:
        if name is not None or array.size > LONGEST_LITERAL:
            return self._initializer(array, name)
        key = array.dtype.name, array.shape, array.tobytes()
        if key not in self._literals:
            self._literals[key] = self._initializer(array, None)
            self.names.literals[self._literals[key].value] = literal_name(array)
        return self._literals[key]

    def _initializer(self, array: np.ndarray, name: str | None) -> Tensor:
        value = ir.Value(name=name and self.names.claim(name))
        tensor = self.tensor(value, array.shape, array.dtype.name)
        value.const_value = ir.Tensor(array, name=value.name)
        tensor.known = array if name is None else None
        self.frame.unnamed.append(value)
        return tensor

    @contextmanager
    def scope(self, prefix: str) -> Iterator[None]:
        """Starts the names of the values that are made inside the block with `prefix`."""
        frame, before, waiting = self.frame, self.names.prefix, self.frame.unnamed
        self.names.prefix, frame.unnamed = prefix, []
        try:
            yield
        finally:
            self.names.prefix, frame.unnamed = before, waiting

    def assign(self, variables: Sequence[tuple[str, Tensor]]) -> None:
        """Names tensors after variables, and the steps that led to them after the first."""
        for name, tensor in variables:
            self.names.variables.setdefault(tensor.value, name)
        if variables:
            self.names.purposes.update(dict.fromkeys(self.frame.unnamed, variables[0][0]))
            self.frame.unnamed.clear()

    def add(
        self,
        op_type: str,
        inputs: Sequence[Tensor | None],
        count: int,
        attributes: Any,
        domain: str = "",
    ) -> Any:
        """The outputs of a new node, without types."""
        bodies = {key: value for key, value in attributes.items() if isinstance(value, Body)}
        plain = {key: value for key, value in attributes.items() if key not in bodies}
        values = [None if tensor is None else tensor.value for tensor in inputs]
        made = ir.node(op_type, values, plain, num_outputs=count, domain=domain)
        self.frame.nodes.append(made)
        self.frame.unnamed += made.outputs
        self.names.prefixes.update(dict.fromkeys(made.outputs, self.names.prefix))
        if bodies:
            self.bodies[made] = bodies
        return made.outputs

    @contextmanager
    def subgraph(self) -> Iterator[Frame]:
        """Sends the nodes that are made inside the block to a frame of their own."""
        self.frames.append(Frame())
        try:
            yield self.frame
        finally:
            self.frames.pop()

    @contextmanager
    def reopened(self, frame: Frame) -> Iterator[None]:
        """Adds to a subgraph of the innermost graph once more."""
        self.frames.append(frame)
        try:
            yield
        finally:
            self.frames.pop()

    def own_values(self, tensors: Sequence[Tensor]) -> list[ir.Value]:
        """`tensors` as outputs, each of which needs a node of its own in the innermost graph."""
        own, values = set(self.frame.nodes), list[ir.Value]()
        for tensor in tensors:
            value = tensor.value
            if value.producer() not in own or value in values:
                (value,) = self.add("Identity", [tensor], 1, {})
                self.tensor(value, tensor.shape, tensor.dtype)
                if original := tensor.value.name or self.names.variables.get(tensor.value):
                    self.names.variables[value] = original
            values.append(value)
        return values

    def finish(self, outputs: Mapping[str, Tensor], description: str | None = None) -> ir.Model:
        """The model that computes `outputs`, without the nodes that they do not need."""
        values = self.own_values([*outputs.values()])
        for name, value in zip(outputs, values):
            value.name = self.names.claim(name)
        assembly = Assembly(self.names, self.bodies, [body for body, _ in self.helpers.values()])
        return assembly.model(Body(self.name, self.frames[0], values), self.opset, description)


def current_builder() -> Builder:
    """The builder of the innermost `with` block."""
    return _current.get()


def constant(value: Any, dtype: str | None = None, *, name: str | None = None) -> Tensor:
    """An initializer. One with a `name` is a weight: it keeps that name, and is never folded."""
    array = np.asarray(value)
    if dtype is not None and array.dtype.name != dtype:
        if is_integer(dtype) and array.dtype.kind == "f" and not isinstance(value, np.ndarray):
            array = np.array(value, numpy_dtype(dtype))  # Integers beyond `int64` stay exact.
        with np.errstate(over="ignore"):
            array = array.astype(numpy_dtype(dtype))
    return current_builder().constant(array, name)


def _is_linear(size: Size) -> bool:
    """Whether `size` is a multiple of one symbol, plus a constant."""
    products = [product for product, _ in size.terms if product]
    return len(products) == 1 and len(products[0]) == 1 and isinstance(products[0][0], Symbol)
