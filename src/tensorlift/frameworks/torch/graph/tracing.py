"""Exports a model and reads the result. The only module here that touches PyTorch's internals."""

from __future__ import annotations

import contextlib
import io
import logging
import operator
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tensorlift.errors import UnsupportedError
from tensorlift.fallback.nodes import (
    WAY_ON,
    Frame,
    Graph,
    Node,
    Symbol,
    map_values,
    nodes_in,
)
from tensorlift.frameworks.torch import runner
from tensorlift.pivot.info import Origin

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_PLACEMENT = ("device", "layout", "pin_memory", "memory_format", "non_blocking", "copy")
_TORCH_FOLDER = str(Path(torch.__file__).parent)


def export(model: Any, inputs: Sequence[np.ndarray], *, training: bool, free: bool = True) -> Any:
    """The program of `model` in one mode, with every size free that can be, or only the batch."""
    batch = len(inputs[0]) if inputs[0].ndim else None
    batched = [bool(x.ndim) and len(x) == batch for x in inputs]
    # An axis of length one would be taken for a constant.
    doubled = [np.concatenate([x, x]) if on and batch == 1 else x for x, on in zip(inputs, batched)]
    automatic = torch.export.Dim.AUTO
    other = automatic if free else torch.export.Dim.STATIC
    attempts = [(doubled, torch.export.Dim("batch")), (doubled, automatic)]
    for arrays, leading in [*attempts, *[(list(inputs), automatic)] * (batch == 1)]:
        tensors, shapes = tuple(runner.to_tensors(model, arrays)), torch.export.ShapesCollection()
        for tensor, on in zip(tensors, batched):
            shapes[tensor] = {a: leading if on and not a else other for a in range(tensor.ndim)}
        try:
            with runner.mode(model, training=training), quietly():
                return torch.export.export(model, tensors, dynamic_shapes=shapes, strict=False)
        except Exception as error:
            failure = error
    raise UnsupportedError(
        f"the model has no fixed graph in {'training' if training else 'inference'}: "
        f"{type(failure).__name__}: {str(failure).strip().partition(chr(10))[0][:300]}",
        origin=_origin_of_failure(failure),
        help=f"switch off caches and branches on the values of tensors, or {WAY_ON}",
    ) from failure


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Export logs each size that it fixes, and prints a partial graph where it fails."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)


def _origin_of_failure(error: BaseException) -> Origin | None:
    origin, frame = None, error.__traceback__
    while frame is not None:
        file = frame.tb_frame.f_code.co_filename
        if not file.startswith((_TORCH_FOLDER, "<")) and file != __file__:
            origin = Origin(file, frame.tb_lineno)
        frame = frame.tb_next
    return origin


def mode_arguments(op: str, *, training: bool) -> dict[str, Any]:
    """What puts an op of a saved program into a mode."""
    if op.endswith("dropout"):
        return {"train": training}
    if op == "scaled_dot_product_attention" and not training:
        return {"dropout_p": 0.0}
    return {"training": training} if op == "batch_norm" else {}


def run(program: Any, weights: Mapping[str, Any], inputs: Sequence[Any], *, training: bool) -> Any:
    """The output of a saved program with other weights, and in either mode."""

    class InMode(torch.fx.Interpreter):
        def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
            name = target.__name__.partition(".")[0].strip("_")
            changes = mode_arguments(name, training=training)
            if not changes:
                return target(*args, **kwargs)
            given = dict(zip((entry.name for entry in target._schema.arguments), args)) | kwargs
            stateless = name == "batch_norm" and given["running_mean"] is None
            return target(**given | ({} if stateless else changes))

    remaining, stored = iter(inputs), {**program.constants, **weights}
    values = [
        next(remaining) if spec.kind.name == "USER_INPUT" else stored[spec.target]
        for spec in program.graph_signature.input_specs
    ]
    return _nest(program.call_spec.out_spec, iter(InMode(program.graph_module).run(*values)))


def root_kind(program: Any) -> str:
    """The qualified name of the class that was exported."""
    stacks = (node.meta.get("nn_module_stack") or {} for node in program.graph.nodes)
    kinds = (kind for stack in stacks for path, kind in stack.values() if not path)
    return next(kinds, "Model")


def read(program: Any) -> Graph:
    """The graph of an exported program."""
    graph, given = Graph([], [], None), []
    placeholders = [node for node in program.graph.nodes if node.op == "placeholder"]
    for spec, placeholder in zip(program.graph_signature.input_specs, placeholders, strict=True):
        if spec.kind.name == "USER_INPUT":
            node = _typed(Node("input", {"name": placeholder.name}), placeholder)
            graph.inputs.append(node)
        elif spec.kind.name == "PARAMETER" or spec.persistent:
            node = _typed(Node("weight", {"name": spec.target}), placeholder)
        else:
            value = program.constants[spec.target]
            node = _typed(Node("constant", {"name": spec.target, "value": value}), placeholder)
        given.append(node)
    if any(spec.kind.name != "USER_OUTPUT" for spec in program.graph_signature.output_specs):
        raise UnsupportedError("the program has been decomposed", help="save it as it is exported")
    reader = _Reader(graph.nodes)
    leaves = reader.read(program.graph_module, given)
    graph.output = _nest(program.call_spec.out_spec, iter(leaves))
    reader.require_no_hidden_change(graph.output)
    graph.limits = [*dict.fromkeys(_limits(program, graph.inputs))]
    for symbol, bounds in program.range_constraints.items():
        upper = int(bounds.upper) if bounds.upper < 2**62 else None
        graph.bounds[Symbol(str(symbol))] = int(max(bounds.lower, 0)), upper
    return graph


class _Reader:
    def __init__(self, nodes: list[Node]) -> None:
        self._nodes = nodes
        self._memory: dict[Node, Node] = {}
        self._writes: list[Node] = []

    def read(self, module: Any, inputs: Sequence[Any]) -> list[Any]:
        values: dict[Any, Any] = {}
        remaining = iter(inputs)

        def convert(value: Any) -> Any:
            if isinstance(value, torch.fx.Node):
                return values[value]
            return str(value).removeprefix("torch.") if isinstance(value, torch.dtype) else value

        for found in module.graph.nodes:
            example = found.meta.get("val")
            if found.op == "placeholder":
                values[found] = next(remaining)
            elif found.op == "get_attr":
                values[found] = getattr(module, found.target)
            elif found.op == "output":
                return list(map_values(convert, found.args[0]))
            elif isinstance(example, (*_SYMBOLIC, int)):
                values[found] = _size(example)
            elif not str(found.target).startswith(("aten._assert", "aten.sym_constrain")):
                values[found] = self._call(found, *map_values(convert, (found.args, found.kwargs)))
                if values[found] in self._writes[-1:] and (renewed := self._write_back()):
                    stale = (key for key, value in values.items() if value is renewed[0])
                    values |= dict.fromkeys(stale, renewed[1])
        raise AssertionError("every graph ends in an output")

    def _call(self, found: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        node = _typed(Node("", {}, scope=_scope(found), origin=_origin(found)), found)
        name = found.target.__name__.partition(".")[0]
        if found.target is operator.getitem:
            if isinstance(args[0], list):
                return args[0][args[1]]
            node.become("getitem", self=args[0], index=args[1])
            self._memory[node] = self._memory.get(args[0], node)
        elif name == "wrap_with_set_grad_enabled":
            results = self.read(args[1], args[2:])
            return results if args[0] else [self._detached(result) for result in results]
        elif name == "wrap_with_autocast" and not args[2]:
            return self.read(args[4], args[5:])
        elif getattr(found.target, "namespace", None) == "aten":
            self._bind(node, name, found.target._schema, args, keywords)
        else:
            raise node.refusal(f"`{name}` has no translation")
        self._nodes.append(node)
        return node

    def _write_back(self) -> tuple[Node, Node] | None:
        """After a change of a slice: the tensor that it is cut from, and its new value."""
        new = write = self._writes[-1]
        part = write.args["self"]
        if part.op not in ("slice", "select"):
            return None

        def added(op: str, like: Node, /, **args: Any) -> Node:
            self._nodes.append(Node(op, args, like.shape, like.dtype, write.scope, write.origin))
            return self._nodes[-1]

        if write.op in ("copy", "fill", "zero"):
            self._nodes.pop()
            given = write.args.get("src", write.args.get("value", 0))
            if isinstance(given, Node):
                new = added("to", part, self=added("expand", part, self=given, size=[*part.shape]))
                new.args["self"].dtype = given.dtype
            else:
                new = added("full", part, size=[*part.shape], fill_value=given)
        while part.op in ("slice", "select"):
            where = dict(part.args)
            whole = where.pop("self")
            if isinstance(where.get("end"), int) and where["end"] >= 2**62:
                where["end"] = None
            new = added(f"{part.op}_scatter", whole, self=whole, src=new, **where)
            part = whole
        self._writes[-1], self._memory[new] = new, self._memory.pop(write)
        return part, new

    def _detached(self, value: Node) -> Node:
        node = Node("detach", {"self": value}, value.shape, value.dtype, value.scope)
        self._nodes.append(node)
        return node

    def _bind(
        self, node: Node, name: str, schema: Any, args: Sequence[Any], keywords: Mapping[str, Any]
    ) -> None:
        given = dict(zip((entry.name for entry in schema.arguments), args)) | dict(keywords)
        for entry in schema.arguments:
            if entry.has_default_value():
                node.defaults[entry.name] = entry.default_value
            if entry.name not in _PLACEMENT:
                node.args[entry.name] = given.get(entry.name, entry.default_value)
        node.op = name.strip("_").removeprefix("i") if re.match("__i", name) else name.strip("_")
        alias = schema.arguments[0].alias_info if schema.arguments else None
        if alias is not None and isinstance(args[0], Node):
            self._memory[node] = self._memory.get(args[0], args[0])
            if alias.is_write:
                self._writes.append(node)

    def require_no_hidden_change(self, output: Any) -> None:
        """An op in place is read as a pure one, which is right if none but its result is used."""
        position = {node: at for at, node in enumerate(self._nodes)}
        last_use = {operand: at for at, node in enumerate(self._nodes) for operand in node.operands}
        last_use |= dict.fromkeys(nodes_in(output), len(self._nodes))
        for write in self._writes:
            base, at = self._memory[write], position[write]
            if base.is_stored and not base.args["name"].endswith("num_batches_tracked"):
                raise write.refusal("a stored tensor is changed in place")
            views = [base, *(node for node, owner in self._memory.items() if owner is base)]
            if any(position.get(view, -1) < at < last_use.get(view, -1) for view in views):
                raise write.refusal("a tensor is changed in place through a view of it")


def _size(value: Any) -> Any:
    if not isinstance(value, _SYMBOLIC):
        return value
    expression = value.node.expr
    if isinstance(value, torch.SymInt) and expression.is_number:
        return int(expression)
    return Symbol(str(expression))


def _typed(node: Node, found: Any) -> Node:
    example = found.meta.get("val")
    if isinstance(example, torch.Tensor):
        node.shape = tuple(map(_size, example.shape))
        node.dtype = str(example.dtype).removeprefix("torch.")
    elif isinstance(example, list | tuple):
        node.shape = (len(example),)
    return node


def _scope(found: Any) -> tuple[Frame, ...]:
    stack = found.meta.get("nn_module_stack") or {}
    return tuple(Frame(path, str(kind), call) for call, (path, kind) in stack.items() if path)


def _origin(found: Any) -> Origin | None:
    places = re.findall(r'File "(.+)", line (\d+)', found.meta.get("stack_trace") or "")
    outside = [(file, line) for file, line in places if not file.startswith(_TORCH_FOLDER)]
    return Origin(outside[-1][0], int(outside[-1][1])) if outside else None


def _nest(spec: Any, leaves: Iterator[Any]) -> Any:
    if spec.is_leaf():
        return next(leaves)
    children = [_nest(spec.child(index), leaves) for index in range(spec.num_children)]
    if isinstance(spec.type, type) and issubclass(spec.type, Mapping):
        return dict(zip(spec.context, children, strict=True))
    if spec.type in (list, tuple) or hasattr(spec.context, "_fields"):
        return children if spec.type is list else tuple(children)
    raise UnsupportedError(
        f"the model returns a `{spec.type.__name__}`, which has no translation",
        help="make it return tensors in tuples, lists or dicts",
    )


def _limits(program: Any, inputs: Sequence[Node]) -> Iterator[str]:
    """The conditions under which the model takes the way that was recorded."""
    names: dict[str, str] = {}
    for node in inputs:
        for axis, size in enumerate(node.shape):
            place = f"{node.args['name']}.shape[{axis}]"
            text = _in_words(size.text, names) if isinstance(size, Symbol) else str(size)
            if isinstance(size, Symbol) and text == size.text and text.isidentifier():
                names[text] = place
            elif isinstance(size, Symbol):
                yield f"{place} == {text}"
    for symbol, bounds in program.range_constraints.items():
        if str(symbol) in names and bounds.lower > 2:
            yield f"{names[str(symbol)]} >= {bounds.lower}"
        if str(symbol) in names and bounds.upper < 2**62:
            yield f"{names[str(symbol)]} <= {bounds.upper}"
    for guard in getattr(program, "_guards_code", ()):
        text = re.sub(r"L\['(\w+)'\]", r"\1", guard).replace(".size()", ".shape")
        free = any(place in text for place in names.values())
        # PyTorch asks of every size whether it is one, to choose strides and to broadcast.
        restated = re.fullmatch(r"\w+\.shape\[\d+\] == \w+\.shape\[\d+\]", text)
        if free and not restated and not text.endswith("!= 1"):
            yield text


def _in_words(text: str, names: Mapping[str, str]) -> str:
    return re.sub(r"\w+", lambda word: names.get(word[0], word[0]), text)
