"""Writes a decompiled function as an ONNX model whose inputs and outputs are all its leaves."""

from __future__ import annotations

import ast
import functools
import itertools
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

import tensorlift.frameworks.onnx.models.rules
import tensorlift.frameworks.onnx.writing  # noqa: F401  (Both fill the table of rules.)
from tensorlift import trees
from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.onnx.building import (
    Builder,
    Evaluator,
    Tensor,
    as_tensor,
    current_builder,
)
from tensorlift.frameworks.onnx.building.dtypes import numpy_dtype, onnx_dtype
from tensorlift.frameworks.onnx.building.files import as_text, write_model
from tensorlift.frameworks.onnx.building.runtime import open_session, run_session
from tensorlift.frameworks.onnx.building.tensors import Operand
from tensorlift.graphs.graph import OUTPUT, Value
from tensorlift.graphs.hints import identifier
from tensorlift.graphs.programs import Program
from tensorlift.pivot import ops
from tensorlift.pivot.definitions import Definition
from tensorlift.pivot.info import Info
from tensorlift.pivot.statements import fresh_name, read_names

COMPOSITES = frozenset({ops.gelu, ops.silu, ops.softplus, ops.floor_divide, ops.remainder})

Keys = tuple[Any, ...]
"""The way to a leaf."""
Plain = Callable[[Any], Any]
"""The source's arguments as dicts, lists and tuples of NumPy arrays."""


@dataclass
class ExportedFunction:
    """A model, and how the original's arguments and results map to its inputs and outputs."""

    model: ir.Model
    plain: Plain
    static: Mapping[int, Any]
    inputs: Sequence[tuple[str, str]]
    """The name and dtype for each of the arguments' `trees.leaves`."""
    outputs: Any
    """The result, with the position of an output for each leaf."""
    suffix = ".onnx"

    @functools.cached_property
    def text(self) -> str:
        return as_text(self.model)

    def write(self, path: Path) -> list[Path]:
        return write_model(self.model, path)

    def load(self, path: Path) -> Callable[..., Any]:
        session = open_session(path)

        def run(*args: Any) -> Any:
            for position, value in self.static.items():
                if position >= len(args) or args[position] != value:
                    raise ValueError(f"decompiled only for {value!r} as argument {position}")
            arrays = [arg for position, arg in enumerate(args) if position not in self.static]
            leaves = trees.leaves(self.plain(arrays))
            if len(leaves) != len(self.inputs):
                raise ValueError(f"the model takes {len(self.inputs)} arrays, not {len(leaves)}")
            feed = {
                name: _as_input(leaf, dtype) for (name, dtype), leaf in zip(self.inputs, leaves)
            }
            return _with_leaves(self.outputs, iter(run_session(session, feed)))

        run.__name__ = run.__qualname__ = self.model.graph.name or run.__name__
        return run


def _as_input(leaf: Any, dtype: str) -> np.ndarray:
    """A number takes the input's dtype. An array must have it."""
    array = np.asarray(leaf)
    if array.ndim == 0 and np.can_cast(array.dtype, numpy_dtype(dtype), "same_kind"):
        return array.astype(numpy_dtype(dtype))
    return array


def export(
    tree: ast.Module, constants: Mapping[str, np.ndarray], program: Program, plain: Plain
) -> ExportedFunction:
    """The model for the function of `program`, which `tree` defines."""
    name, parts = program.main.name, zip(program.main.parameters, program.arguments, program.args)
    leaves: dict[Value, Tensor] = {}
    with Builder(name, strict=True) as builder:
        args = [
            arg if facts.static else _inputs(value, arg, plain, leaves)
            for value, facts, arg in parts
        ]
        result = _function(tree, name, constants)(*args)
        found = [(path, _as_output(leaf)) for path, leaf in _in_order(result, result, ())]
        if not found:
            raise UnsupportedError(
                "the function returns no array, and an ONNX model needs an output",
                help="return what it computes",
            )
        static = {at: args[at] for at, facts in enumerate(program.arguments) if facts.static}
        given = trees.leaves([arg for at, arg in enumerate(args) if at not in static])
        inputs = [(str(x.value.name), x.dtype) for x in given]
        model = builder.finish(_named_outputs(found, program, leaves))
    return ExportedFunction(model, plain, static, inputs, _with_leaves(result, itertools.count()))


def _in_order(original: Any, plain: Any, path: Keys) -> Iterator[tuple[Keys, Any]]:
    """The leaves of `plain` with their keys, in JAX's order, which keeps an ordered dict's own."""
    if isinstance(plain, Mapping):
        keys = [*original] if isinstance(original, OrderedDict) else trees.sorted_keys(plain)
        for key in keys:
            yield from _in_order(
                original[key] if isinstance(original, Mapping) else None, plain[key], (*path, key)
            )
    elif isinstance(plain, list | tuple):
        originals = original if isinstance(original, list | tuple) else plain
        for key, own, item in zip(getattr(plain, "_fields", range(len(plain))), originals, plain):
            yield from _in_order(own, item, (*path, key))
    elif plain is not None:
        yield path, plain


def _with_leaves(result: Any, leaves: Iterator[Any]) -> Any:
    """`trees.with_leaves` in the order of `_in_order`."""
    if isinstance(result, OrderedDict):
        return OrderedDict((key, _with_leaves(item, leaves)) for key, item in result.items())
    if isinstance(result, Mapping):
        return {key: _with_leaves(result[key], leaves) for key in trees.sorted_keys(result)}
    if isinstance(result, list | tuple):
        items = [_with_leaves(item, leaves) for item in result]
        return type(result)(*items) if hasattr(result, "_fields") else type(result)(items)
    return None if result is None else next(leaves)


def _inputs(parameter: Value, example: Any, plain: Plain, made: dict[Value, Tensor]) -> Any:
    """An argument with a new input for each of its leaves, which is also added to `made`."""
    values: list[Value] = [parameter] if parameter.type else parameter.attributes.get("leaves", [])
    numbered = trees.with_leaves(plain(example), itertools.count())
    for path, position in _in_order(example, numbered, (parameter.name,)):
        leaf = values[position]
        # A node that only JAX knows is a list here, but its leaves remember their keys.
        keys = (*path[:-1], leaf.hint) if leaf.op is OUTPUT and leaf.hint != "leaf" else path
        made[leaf] = current_builder().input(_joined(keys), leaf.shape, leaf.dtype)
    return trees.map_leaves(lambda position: made[values[position]], numbered)


def _joined(keys: Sequence[Any]) -> str:
    return identifier("_".join(map(str, keys)))


def _as_output(leaf: Any) -> Tensor:
    if isinstance(leaf, Operand):
        onnx_dtype(leaf.dtype)  # It refuses what cannot leave a graph.
    return as_tensor(leaf)


def _named_outputs(
    found: Sequence[tuple[Keys, Tensor]], program: Program, inputs: Mapping[Value, Tensor]
) -> dict[str, Tensor]:
    """Each output, named after the input whose gradient it is, its keys or its variable."""
    variables, named = current_builder().names.variables, dict[str, Tensor]()
    taken = {str(tensor.value.name) for tensor in inputs.values()}
    primals = program.primals if len(program.primals) == len(found) else [None] * len(found)
    for (path, tensor), primal in zip(found, primals):
        name = variables.get(tensor.value)
        if primal is not None and primal in inputs:
            name = f"d_{inputs[primal].value.name}"
        elif any(isinstance(key, str) for key in path):
            name = _joined([*itertools.dropwhile(lambda key: not isinstance(key, str), path)])
        name = name or _joined(("output", *path))
        named[fresh_name(f"new_{name}" if name in taken else name, {*taken, *named})] = tensor
    return named


def _function(tree: ast.Module, name: str, constants: Mapping[str, np.ndarray]) -> Any:
    """The function of `tree` on symbolic tensors. The model's inputs check their own shapes."""
    namespace: dict[str, Any] = {}
    for statement in [*tree.body]:
        if isinstance(statement, ast.Assign) and "__file__" in read_names(statement):
            namespace[ast.unparse(statement.targets[0])] = constants
            tree.body.remove(statement)
        elif isinstance(statement, ast.FunctionDef) and statement.name == name:
            statement.body = [line for line in statement.body if not isinstance(line, ast.If)]
    return _FunctionEvaluator().run(tree, namespace)[name]


class _FunctionEvaluator(Evaluator):
    def apply(
        self, definition: Definition, details: Info, /, *operands: Any, **attributes: Any
    ) -> Any:
        result = super().apply(definition, details, *operands, **attributes)
        stated = details.type
        if not isinstance(result, Tensor) or stated is None or stated.rank != result.ndim:
            return result  # A rolled-up loop, or a function for `fold`, serves several ranks.
        # The trace knows how a free size follows from the inputs, where a rule left it open.
        pairs = zip(stated.shape, result.shape, strict=True)
        sizes = [own if size is None or isinstance(own, int) else size for size, own in pairs]
        if tuple(sizes) == result.shape:
            return result
        return current_builder().tensor(result.value, sizes, result.dtype)

    def tensors_in(self, name: str, value: Any) -> list[tuple[str, Tensor]]:
        parts = trees.leaves(value) if isinstance(value, Operand) else []
        return [(name, part) for part in parts]
