"""Finds the calls of `torch.nn`'s own layers in a graph, and makes one node of each."""

from __future__ import annotations

import inspect
import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn

from tensorlift.fallback import templates
from tensorlift.fallback.nodes import (
    Frame,
    Graph,
    Layer,
    Node,
    nodes_in,
)
from tensorlift.fallback.transcripts import Counterpart
from tensorlift.frameworks.torch.reading import DIALECT

_IGNORED = ("device", "dtype", "inplace")
_RECURRENT_OPS = ("lstm", "gru", "rnn_tanh", "rnn_relu")
_PER_AXIS = ("kernel_size", "stride", "padding", "output_padding", "dilation", "output_size")


def gather_layers(graph: Graph, modules: Mapping[str, Any], *, training: bool) -> None:
    """`modules` holds the live module of each path."""
    graph.prune()
    users = defaultdict(set)
    for node in graph.nodes:
        for operand in node.operands:
            users[operand].add(node)
    returned = set(nodes_in(graph.output))
    for _, group in itertools.groupby([*graph.nodes], key=lambda node: node.scope):
        inner = [*group]
        last, inside = inner[-1], set(inner)
        read = {x for node in inner for x in node.operands if x not in inside and not x.is_stored}
        leaks = any(node in returned or users[node] - inside for node in inner[:-1])
        module = modules.get(last.scope[-1].path) if last.scope else None
        if isinstance(module, nn.RNNBase) and len(read) == 1:
            _gather_recurrent(inner, read.pop(), module)
            continue
        if module is None or not last.dtype or leaks or len(read) > 1:
            continue
        layer = _native(last.scope[-1], module) or _transposed_linear(inner, module)
        operands = [*read] or _stored_operand(inner, layer)
        if layer is None or len(operands) != 1:
            continue
        for node in inner:
            flag = node.args.get("train", node.args.get("training", training))
            if flag != training and getattr(module, "track_running_stats", True):
                raise node.refusal("a layer does not follow the model's mode")
        last.become("layer", self=operands[0], layer=layer)
        last.scope = last.scope[:-1]
    graph.prune()


def _gather_recurrent(inner: Sequence[Node], operand: Node, module: Any) -> None:
    """ATen gives an LSTM's result as three tensors in a row, and the layer as `steps, (h, c)`."""
    cores = [node for node in inner if node.op in _RECURRENT_OPS]
    layer = _native(inner[0].scope[-1], module)
    if layer is None or len(cores) != 1 or cores[0].args.get("input") is not operand:
        return
    (core,) = cores
    parts = inner[inner.index(core) + 1 :]
    if any(part.op != "getitem" for part in parts):
        return
    for part in parts:
        if core.op == "lstm" and part.args["index"]:
            part.become("state", self=core, index=part.args["index"] - 1)
    core.become("layer", self=operand, layer=layer)
    for node in (core, *parts):
        node.scope = node.scope[:-1]


def _stored_operand(inner: Sequence[Node], layer: Layer | None) -> list[Node]:
    """The input of a layer that is applied to a buffer or to a weight of another module."""
    first = inner[0].operands
    chosen = inner[0].args.get("indices", first[0] if first else None)
    return [chosen] if layer is not None and chosen is not None else []


def _native(frame: Frame, module: Any) -> Layer | None:
    kind = type(module)
    if getattr(nn, kind.__name__, None) is not kind or DIALECT.calls.get(kind) is None:
        return None
    if [*module.children()] or is_customised(module):
        return None
    arguments = []
    declared = nn.RNNBase if isinstance(module, nn.RNNBase) else kind
    for name, parameter in inspect.signature(declared).parameters.items():
        if name in _IGNORED or name.startswith("_") or (name, declared) == ("mode", nn.RNNBase):
            continue
        if not hasattr(module, name):
            return None
        value = getattr(module, name)
        if name == "bias" and not isinstance(value, bool):
            value = value is not None or module.weight is None
        if isinstance(value, list | tuple):
            alike = len(set(value)) == 1 and (name in _PER_AXIS or name == "normalized_shape")
            value = value[0] if alike and (name in _PER_AXIS or len(value) == 1) else tuple(value)
        if parameter.default is parameter.empty:
            arguments.append(templates.hole(name, value))
        else:
            arguments.append(templates.keyword(name, value, parameter.default))
    if getattr(module, "nonlinearity", None) == "relu" and declared is nn.RNNBase:
        arguments.append('nonlinearity="relu"')
    weights = {name: Counterpart(f"{frame.path}.{name}") for name in module.state_dict()}
    return Layer(frame.path, templates.call(f"nn.{kind.__name__}", arguments), weights)


def is_customised(module: Any) -> bool:
    """Whether hooks or a replaced `forward` make a module differ from a new one of its class."""
    hooks = (value for name, value in vars(module).items() if name.endswith("_hooks"))
    return "forward" in vars(module) or any(hooks)


def _transposed_linear(inner: Sequence[Node], module: Any) -> Layer | None:
    """A module that is `x @ weight + bias` on the last axis, and nothing else."""
    if [node.op for node in inner] != ["view", "addmm", "view"] or [*module.children()]:
        return None
    rows, product, result = inner
    weight, bias, x = product.args["mat2"], product.args["self"], rows.args["self"]
    path = result.scope[-1].path
    if (
        (product.args["mat1"], result.args["self"]) != (rows, product)
        or (product.args["alpha"], product.args["beta"]) != (1, 1)
        or any(part.op != "weight" for part in (weight, bias))
        or {part.args["name"] for part in (weight, bias)}
        != {f"{path}.{n}" for n in module.state_dict()}
        or (x.shape[-1], *bias.shape) != weight.shape
        or result.shape != (*x.shape[:-1], *bias.shape)
    ):
        return None
    sizes = map(templates.hole, ("in_features", "out_features"), weight.shape)
    weights = {
        "weight": Counterpart(weight.args["name"], transposed=True),
        "bias": Counterpart(bias.args["name"]),
    }
    return Layer(path, templates.call("nn.Linear", [*sizes]), weights)
