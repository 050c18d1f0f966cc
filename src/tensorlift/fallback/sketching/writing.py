"""Writes a finished graph as the text of a sketch."""

from __future__ import annotations

import ast
import functools
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorlift.fallback import templates
from tensorlift.fallback.blocks import Block, Cutter
from tensorlift.fallback.bodies import Step, Syntax
from tensorlift.fallback.classes import ClassWriter, members_of, reference
from tensorlift.fallback.nodes import Frame, Graph, Layer, Node, Symbol, map_values
from tensorlift.fallback.sizes import measure_sizes
from tensorlift.fallback.sketching.building import SMALL, plain, uniform
from tensorlift.fallback.sketching.framing import settle_frames
from tensorlift.fallback.sketching.graphs import captures, graphs_in, prune
from tensorlift.fallback.sketching.layering import Held, gather_layers
from tensorlift.fallback.spelling import (
    ATOM,
    LOOSE,
    OPERATORS,
    UNARY,
    Spelled,
    Speller,
)
from tensorlift.fallback.transcripts import Counterpart
from tensorlift.pivot import sizes
from tensorlift.pivot.definitions import DEFINITIONS

_INFIX = {
    "subtract": "sub", "multiply": "mul", "divide": "div", "power": "pow", "equal": "eq",
    "not_equal": "ne", "less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge",
}  # fmt: skip
_PREFIXES = {"negative": "-", "invert": "~"}
_UNPRINTED = re.compile(r"ops\.|, (rank=\d|\w+=(False|None))|\b(shape|perm|first|second|size)=")
_READ_TWICE = ("resize", "normalize_features", "noise_like")
_STRUCTURAL = ("rank", "axes")


@dataclass
class Sketch:
    entry: str
    text: str
    weights: dict[str, Counterpart | np.ndarray]
    """By its path in the sketch, each weight of the source, or the value of a large constant."""


def write_sketch(
    graph: Graph,
    holders: Mapping[sizes.Dimension, Node],
    name: str,
    summary: str,
    frozen: Collection[str],
    *,
    nested: bool,
) -> Sketch:
    """Unless it is `nested`, the model is one class. `frozen` names weights of the source."""
    prune(graph, holders)
    gather_layers(graph)
    homes = Counter(
        weight
        for inner in graphs_in(graph)
        for weight in {x for n in inner.nodes if n.op != "control" for x in n.operands}
    )
    for node in (node for inner in graphs_in(graph) for node in inner.nodes):
        if node.op == "control":
            node.args["captured"] = captures(node.args["control"], lambda x: homes[x] < 2)
    prune(graph, holders)
    root = _cutter(graph, nested).root(name)
    entry, text = _SketchWriter(root, frozen).write(summary)
    whole = root if entry == name else next(iter(root.members.values()))
    return Sketch(entry, text, dict(_weights_of(whole)))


def _cutter(graph: Graph, nested: bool) -> Cutter:
    paths, chains = settle_frames(graph, nested=nested)
    layers = {
        held: Layer(path, _construction(held), held.counterparts()) for held, path in paths.items()
    }
    taken = {*paths.values(), *(frame.path for node in graph.nodes for frame in node.scope)}
    for node in graph.nodes:
        parts = {"unpacked": True} if "unpacked" in node.args else {}
        if node.op == "layer":
            node.become(
                "layer", layer=layers[node.args["held"]], inputs=node.args["inputs"], **parts
            )
        elif node.op == "control":
            prefix = f"{node.scope[-1].path}." if node.scope else ""
            path = templates.unused_name(prefix + node.args["control"].kind.lower(), taken)
            taken.add(path)
            inputs = [*node.args["state"], *node.args["captured"], *node.args["given"]]
            node.become("layer", layer=_control_block(node, path), inputs=inputs, **parts)
    for node in (*graph.inputs, *graph.nodes):
        node.args, node.shape = map_values(_as_symbol, (node.args, node.shape))
    measure_sizes(graph)
    graph.prune()
    return Cutter(graph, chains, _SYNTAX)


def _control_block(node: Node, path: str) -> Block:
    control, captured = node.args["control"], node.args["captured"]
    block = Block(path, control.kind)
    for name, body in control.bodies.items():
        twins = {x: Node("input", {}, x.shape, x.dtype, label=x.label) for x in captured}
        swap = functools.partial(_swapped, twins)
        for inner in graphs_in(body):
            inner.output = map_values(swap, inner.output)
            for own in inner.nodes:
                own.args = map_values(swap, own.args)
        body.inputs = [*body.inputs, *twins.values()]
        kind = control.kind + name.title().replace("_", "")
        block.members[name] = _cutter(body, nested=False).inner(Frame("", kind, ""))
    names: list[str] = []
    for x in captured:
        names.append(templates.unused_name("mask" if x.label.endswith("mask") else "x", names))
    block.forward = control.write(names)
    return block


def _swapped(twins: Mapping[Node, Node], value: Any) -> Any:
    return twins.get(value, value) if isinstance(value, Node) else value


def _as_symbol(value: Any) -> Any:
    if not isinstance(value, sizes.Size):
        return value
    return Symbol(ast.unparse(sizes.size_expression(value, lambda x: ast.Name(x.name, ast.Load()))))


def _construction(layer: Held) -> str:
    arguments = [
        f"{name}={value!r}" if name in _STRUCTURAL else templates.keyword(name, value)
        for name, value in layer.attributes.items()
    ]
    return templates.call(f"layers.{layer.op}", arguments)


def _weights_of(root: Any) -> Iterator[tuple[str, Counterpart | np.ndarray]]:
    for name, member in members_of(root):
        if isinstance(member, Layer):
            yield from ((f"{name}.{key}", other) for key, other in member.weights.items())
        elif isinstance(member, Node) and member.op == "weight":
            yield name, Counterpart(member.args["source"])
        elif isinstance(member, Node) and _formula(member.args["value"]) is None:
            yield name, member.args["value"]


def _formula(values: np.ndarray) -> str | None:
    """An expression for a constant, unless it is too large for one."""
    dtype, shape = values.dtype.name, values.shape
    if values.size > 1 and (number := uniform(values)) is not None:
        return f"ops.full({templates.literal(number)}, shape={shape}, dtype={dtype!r})"
    if values.size > 4 and np.array_equal(values.ravel(), np.arange(values.size)):
        text = f"ops.arange(start=0, stop={values.size}, step=1, dtype={dtype!r})"
        return text if values.ndim == 1 else f"ops.reshape({text}, shape={shape})"
    for upper, triangle in ((False, np.tril), (True, np.triu)):
        if values.size > SMALL and values.ndim > 1:
            for diagonal in (0, 1 if upper else -1):
                if np.array_equal(values, triangle(np.ones(shape, bool), diagonal)):
                    ones = f"ops.full(1, shape={shape}, dtype='float32')"
                    text = f"ops.triangle({ones}, upper={upper}, diagonal={diagonal})"
                    return text if dtype == "float32" else f"ops.cast({text}, dtype={dtype!r})"
    if not values.size:
        return f"ops.full(0, shape={shape}, dtype={dtype!r})"
    if values.size <= SMALL:
        return f"ops.tensor({templates.literal(plain(values))}, dtype={dtype!r})"
    return None


class _SketchWriter(ClassWriter):
    def __init__(self, root: Block, frozen: Collection[str]) -> None:
        super().__init__(root)
        self._frozen = frozen

    def stored(self, name: str, member: Node) -> str:
        if member.op == "constant" and (text := _formula(member.args["value"])):
            return f"self.{name} = {text}"
        shape = "".join(f"{templates.hole('size', size)}, " for size in member.shape)
        zeros = f"ops.full(0, shape=({shape}), dtype={member.dtype!r})"
        if member.op == "constant":
            return f"self.{name} = nn.Buffer({zeros})"
        frozen = ", trainable=False" * (member.args["source"] in self._frozen)
        return f"self.{name} = nn.Parameter({zeros}{frozen})"

    def ending(self) -> list[str]:
        return [
            f"ops.set_trainable({reference(name)}, trainable=False)"
            for name, member in members_of(self._root)
            if isinstance(member, Layer)
            and any(other.name in self._frozen for other in member.weights.values())
        ]


class _Speller(Speller):
    VARYING = ("shape", "sizes", "size", "stop", "repeats")

    def text(self, value: Any, name: str = "", binding: int = LOOSE) -> str:
        if isinstance(value, tuple):
            return f"({''.join(f'{self.text(item, name)}, ' for item in value)})"
        return "..." if value is ... else super().text(value, name, binding)

    def spell(self) -> Spelled:
        op, args = self.node.op, self.args
        if _INFIX.get(op, op) in OPERATORS:
            return self.binary(_INFIX.get(op, op), *args.values())
        if op in _PREFIXES:
            return _PREFIXES[op] + self.text(args["x"], binding=UNARY), UNARY
        if op in ("size", "getitem"):
            return getattr(self, f"spell_{op}")(), ATOM
        if op == "index":
            entries = ", ".join(map(self.text, args["entries"]))
            return f"{self.text(args['x'], binding=ATOM)}[{entries}]", ATOM
        if op == "tensor" and not self.node.shape:
            op = "cast"  # Keras holds a free size as a tensor of its own type.
        elif op == "transpose" and len(moved := _moved_axes(args["perm"])) == 2:
            op, args = "swap_axes", {"x": args["x"], "first": moved[0], "second": moved[1]}
        attributes = DEFINITIONS[op].attribute_names
        given = (
            args["operands"]
            if op == "einsum"
            else [value for name, value in args.items() if name not in (*attributes, "unpacked")]
        )
        arguments = [*map(self.text, given)]
        arguments += [
            f"{name}={self.text(args[name], name)}" for name in attributes if name in args
        ]
        return f"ops.{op}({', '.join(arguments)})", ATOM


def _moved_axes(perm: Sequence[int]) -> list[int]:
    return [axis for axis, source in enumerate(perm) if axis != source]


def _roles(steps: Sequence[Step]) -> Iterator[tuple[Node, str]]:
    """The parts of an attention, masks that are handed on, and what a target has to measure."""
    made = {node for step in steps for node in step.outputs}
    for step in steps:
        if not step.is_op:
            yield from ((x, x.label) for x in step.inputs if x in made and x.label == "mask")
        elif step.outputs[0].op in _READ_TWICE and (x := step.inputs[0]) in made:
            yield x, x.label or "x"
        for node, role in _attention_parts(step.outputs[0]) if step.is_op else ():
            yield node, role
            while node.op in ("transpose", "reshape") and node.args["x"] in made:
                node = node.args["x"]
                node.label = role if node.op in ("reshape", "getitem") else node.label


def _attention_parts(node: Node) -> Iterator[tuple[Node, str]]:
    if node.op == "attend":
        yield from ((node.args[name], name) for name in ("query", "key", "value"))
    elif node.op == "matmul" and (weights := node.args["x"]).op == "softmax":
        scores = product = weights.args["x"]
        while product.op in ("add", "multiply", "divide", "where"):
            floats = (x for x in product.operands if x.dtype == scores.dtype and not x.label)
            product = next((x for x in floats if len(x.shape) == len(scores.shape)), weights)
        if product.op == "matmul":
            yield from zip(product.operands, ("query", "key"))
            yield from ((scores, "scores"), (node.args["y"], "value"))


_SYNTAX = Syntax(
    spell=lambda node, operand: _Speller(node, operand).spell(),
    roles=_roles,
    attributes=frozenset(["forward", "members"]),
    length=lambda text: len(_UNPRINTED.sub("", text)),
)
