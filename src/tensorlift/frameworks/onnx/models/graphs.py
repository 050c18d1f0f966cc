"""Builds a model's graph, with as many of its input sizes left free as its code allows."""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Collection, Sequence
from typing import Any

import onnx_ir as ir

from tensorlift import trees
from tensorlift.errors import Error, UnsupportedError
from tensorlift.frameworks.graph_writing import GraphJob, WrittenGraph
from tensorlift.frameworks.onnx import writing  # noqa: F401
from tensorlift.frameworks.onnx.building import Builder, Tensor, as_tensor
from tensorlift.frameworks.onnx.models import rules  # noqa: F401
from tensorlift.frameworks.onnx.models.constants import RANDOM_OPS
from tensorlift.frameworks.onnx.models.modules import Chain, Workshop
from tensorlift.frameworks.onnx.models.program import ModelEvaluator
from tensorlift.frameworks.onnx.models.scalars import SizeNeeded, beside
from tensorlift.frameworks.onnx.models.tidying import tidy
from tensorlift.frameworks.onnx.models.weights import Ledger
from tensorlift.frameworks.onnx.runner import Model, as_text
from tensorlift.pivot import notes
from tensorlift.pivot.sizes import Symbol, size_of
from tensorlift.pivot.statements import fresh_name

_VAGUE_NAME = re.compile(r".{1,2}\d*|out|outs|result|inputs?")


def write_graph(job: GraphJob) -> WrittenGraph:
    """Where the code needs a size as a constant, that size is fixed and the job starts over."""
    example: dict[str, int] = {}
    for shape, kind in zip(job.shapes, job.inputs):
        example |= {
            size: n
            for size, n in zip(shape, kind.shape)
            if isinstance(size, str) and isinstance(n, int) and n
        }
    free = [*example]
    batches = {shape[0] for shape in job.shapes[:1] if shape}
    remarks: list[notes.Note] = []
    while True:
        try:
            written = _attempt(job, free)
            written.notes += remarks
            return written
        except SizeNeeded as need:
            named = {symbol.name for symbol in need.symbols}
            failure = UnsupportedError(
                "this needs the size of the batch as a constant, and an ONNX graph leaves it free",
                origin=need.origin,
                help="work on the whole batch with tensors",
            )
        except UnsupportedError as error:
            named, failure = set(), error
        candidates = [name for name in free if name not in batches]
        if not candidates:
            raise failure
        for name in [name for name in candidates if name in named] or candidates[-1:]:
            free.remove(name)
            message = f"this needs a fixed size, so the graph takes only {name} = {example[name]}"
            remarks.append(notes.Note("fixed", "size", message, failure.origin))


def _attempt(job: GraphJob, free: Collection[str]) -> WrittenGraph:
    ledger = Ledger(job.weights)
    evaluator = ModelEvaluator(Workshop(ledger))
    with notes.collecting() as remarks, Builder(job.name) as builder:
        for name in free:
            builder.names.claim(name)
        try:
            model = evaluator.construct(job.tree)
            evaluator.workshop.name_parts(model)
            drawn = [node for node in builder.frame.nodes if node.op_type.startswith(RANDOM_OPS)]
            evaluator.flow.inputs = inputs = _inputs(builder, job, free, model)
            result = model(*inputs)
            outputs = _outputs(result, None if _is_chain(model) else evaluator.flow.last_return)
        except (Error, RecursionError):
            raise
        except Exception as error:
            raise UnsupportedError(
                f"the model has no translation to ONNX: {type(error).__name__}: {error}",
                help="this is a fault of tensorlift's; `--verbose` prints the traceback to report",
            ) from error
        built = builder.finish(
            outputs, inspect.cleandoc(vars(type(model)).get("__doc__") or "") or None
        )
    if any(node.graph is not None for node in drawn):
        raise UnsupportedError(
            "the constructor draws random values that are not saved with the model's weights",
            help="hold them in a buffer, or in a weight that is not trained",
        )
    tidy(built)
    links = ledger.links(built.graph.initializers)
    _state_constants(built, {name for link in links for name in link.targets})
    live = Model(built)
    return WrittenGraph(live, as_text(live), links, remarks, evaluator.flow.reached)


def _is_chain(model: Any) -> bool:
    return type(model).forward is Chain.forward


def _inputs(builder: Builder, job: GraphJob, free: Collection[str], model: Any) -> list[Tensor]:
    sizes = {name: size_of(Symbol(name)) for name in free}
    listed = inspect.signature(model.forward).parameters.values()
    names = [entry.name for entry in listed if entry.kind <= entry.POSITIONAL_OR_KEYWORD]
    names = ([] if _is_chain(model) else names) + ["input"] * len(job.inputs)
    return [
        builder.input(name, [sizes.get(str(a), b) for a, b in zip(shape, kind.shape)], kind.dtype)
        for name, shape, kind in zip(names, job.shapes, job.inputs)
    ]


def _outputs(result: Any, last: ast.Return | None) -> dict[str, Tensor]:
    """Each is called after its key, or else after the variable that is returned."""
    value = last.value if last else None
    returned: Sequence[Any] = value.elts if isinstance(value, ast.Tuple | ast.List) else [value]
    variables = [getattr(node, "id", "") for node in returned]
    items = result if isinstance(result, tuple | list) else [result]
    variables = [*getattr(result, "_fields", variables if len(variables) == len(items) else ())]
    outputs: dict[str, Tensor] = {}
    for position, item in enumerate(items):
        stem = "".join(variables[position : position + 1])
        for path, leaf in trees.named_leaves(item):
            keys = re.findall(r"\w+", path)
            has_words = any(not key.isdigit() for key in keys)
            start = [] if has_words else ["output" if _VAGUE_NAME.fullmatch(stem or "x") else stem]
            name = fresh_name("_".join([*start, *keys]), outputs)
            outputs[name] = as_tensor(*beside((leaf,)))
    if not outputs:
        raise UnsupportedError("the model returns no tensor", help="an ONNX graph needs an output")
    return outputs


def _state_constants(model: ir.Model, weights: Collection[str]) -> None:
    """Marks the initializers that are no weights, so that nothing takes them for such."""
    for name, value in model.graph.initializers.items():
        tensor = value.const_value
        if name not in weights and tensor is not None and tensor.dtype.is_floating_point():
            tensor.metadata_props["role"] = "fixed"
