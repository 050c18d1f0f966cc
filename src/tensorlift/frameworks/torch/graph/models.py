"""Whole models: their copies, their transcripts, and which weight of one is which of the other."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from tensorlift.errors import UnsupportedError, some
from tensorlift.fallback import templates
from tensorlift.fallback.blocks import Block, Cutter
from tensorlift.fallback.classes import weights_of
from tensorlift.fallback.nodes import WAY_ON, Graph, Node, Symbol
from tensorlift.fallback.sizes import measure_sizes
from tensorlift.fallback.transcripts import Counterpart, Transcript
from tensorlift.frameworks.torch import runner
from tensorlift.frameworks.torch.graph import tracing
from tensorlift.frameworks.torch.graph.classes import ModuleWriter
from tensorlift.frameworks.torch.graph.layers import gather_layers, is_customised
from tensorlift.frameworks.torch.graph.modes import merge_modes
from tensorlift.frameworks.torch.graph.saved import SavedModel
from tensorlift.frameworks.torch.graph.simplifying import simplify
from tensorlift.frameworks.torch.graph.spelling import SYNTAX

_SEQUENTIAL = f"{nn.Sequential.__module__}.Sequential"
_LONGEST_PROBE = 4097


def private_copy(model: Any) -> Any:
    try:
        return copy.deepcopy(model).eval()
    except Exception as error:
        raise UnsupportedError(f"the model cannot be copied: {error}", help=WAY_ON) from error


def constructor_arguments(model: Any, inputs: Sequence[np.ndarray]) -> dict[str, Any] | None:
    """None are needed if the class, called without any, gives the same in all but the weights."""
    try:
        with torch.random.fork_rng(devices=[]):
            fresh = type(model)()
    except Exception:
        return None
    return {} if _same_settings(model, fresh) else None


def _same_settings(one: Any, other: Any) -> bool:
    if type(one) is not type(other):
        return False
    if isinstance(one, nn.Module):
        states = [{**vars(side), "training": None} for side in (one, other)]
        stored = {id(weight) for weight in one.state_dict(keep_vars=True).values()}
        constants = [
            (buffer, getattr(other, name, None))
            for name, buffer in one.named_buffers(recurse=False)
            if id(buffer) not in stored
        ]
        plain = [(v, states[1].get(k)) for k, v in states[0].items() if torch.is_tensor(v)]
        return (
            not is_customised(one)
            and _same_settings(*states)
            and all(torch.equal(*pair) for pair in [*constants, *plain])
            and [*runner.weights(one)] == [*runner.weights(other)]
        )
    if torch.is_tensor(one):
        facts = [(side.shape, side.dtype, side.requires_grad) for side in (one, other)]
        return facts[0] == facts[1]
    if isinstance(one, Mapping):
        return [*one] == [*other] and _same_settings([*one.values()], [*other.values()])
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(_same_settings, one, other))
    if type(one).__name__ == "ReferenceType":  # Recurrent layers watch their own weights.
        return True
    return (one == other) is True


def makes_models(value: Any) -> bool:
    return any(value is maker for maker in (torch.load, torch.hub.load))


def stated_inputs(model: Any) -> list[tuple[tuple[int | None, ...], str]]:
    inputs = model.graph(training=False).inputs if isinstance(model, SavedModel) else []
    return [(tuple(s if isinstance(s, int) else None for s in x.shape), x.dtype) for x in inputs]


def transcribe(model: Any, inputs: Sequence[np.ndarray], *, free: bool = True) -> Transcript:
    """Unless sizes are `free`, the code takes those of the example only, but for the batch."""
    graph = merge_modes(*(_graph(model, inputs, free, training=mode) for mode in (True, False)))
    saved = isinstance(model, SavedModel)
    kind = tracing.root_kind(model.program()) if saved else type(model).__name__
    is_chain = type(model) is nn.Sequential or kind == _SEQUENTIAL
    chains = _dissolve_frames(graph) | ({""} if is_chain else set())
    measure_sizes(graph)
    root = Cutter(graph, chains, SYNTAX).root("Model" if is_chain else kind)
    if not free:
        root.forward[1:1] = [line for node in graph.inputs for line in _guard(node)]
    stored = model.state_dict(keep_vars=True)
    conditions = [*map(_described, graph.inputs), *(f"`{limit}`" for limit in graph.limits)]
    frozen = [
        "the model was read from its graph, so its settings and the arguments that the example "
        "leaves out are constants, and new weights start from the layers' defaults",
        f"the graph holds for {', '.join(conditions)}",
        *_keep_unused_weights(root, model),
    ]
    if saved:
        frozen.append(
            "a saved program has one mode: only dropout and batch norm differ in training"
        )
    listed = "".join(f"    - {entry}\n" for entry in conditions)
    entry, text = ModuleWriter(root, stored).write(f"Valid for these inputs:\n\n{listed}    ")
    canonical = {id(weight): name for name, weight in runner.weights(model).items()}

    def counterparts(instance: Any) -> dict[str, Counterpart]:
        whole = next(iter(root.members.values())) if type(instance) is nn.Sequential else root
        return {
            name: dataclasses.replace(other, name=canonical[id(stored[other.name])])
            for name, other in weights_of(whole)
        }

    probes = [*_other_shapes(graph, inputs)]
    return Transcript(entry, text, counterparts, frozen=frozen, other_shapes=probes)


def transcriptions(model: Any, inputs: Sequence[np.ndarray]) -> list[Callable[[], Transcript]]:
    """A model that branches on sizes, or computes with them in Python, may still serve one size."""
    resizable = not isinstance(model, SavedModel) and any(array.ndim > 1 for array in inputs)
    return [
        functools.partial(transcribe, model, inputs, free=free)
        for free in ((True, False) if resizable else (True,))
    ]


def _dissolve_frames(graph: Graph) -> set[str]:
    """Takes out the calls that need no class. Returns the paths of the `nn.Sequential`s."""
    sizes = Counter(frame for node in graph.nodes for frame in node.scope)
    stateful = {
        frame
        for node in graph.nodes
        if node.op == "layer" or any(operand.is_stored for operand in node.operands)
        for frame in node.scope
    } | graph.training_only
    chains = {frame.path for frame in sizes if frame.kind == _SEQUENTIAL} - {
        frame.path for frame in graph.training_only
    }
    for node in graph.nodes:
        node.scope = tuple(
            frame
            for frame in node.scope
            if frame.path not in chains
            and (sizes[frame] > 1 or frame in stateful)
            and "parametrizations" not in frame.path.split(".")
        )
    return chains


def _guard(node: Node) -> list[str]:
    name, sizes = node.args["name"], [*enumerate(node.shape)][1:]
    tests = " or ".join(f"{name}.shape[{axis}] != {size}" for axis, size in sizes)
    message = f"this code serves only {_described(node)}"
    return [f"    if {tests}:", f"        raise ValueError({message!r})"] if tests else []


def _graph(model: Any, inputs: Sequence[np.ndarray], free: bool, *, training: bool) -> Graph:
    if isinstance(model, SavedModel):
        graph = model.graph(training=training)
        modules = model.layers(graph)
    else:
        graph = tracing.read(tracing.export(model, inputs, training=training, free=free))
        modules = dict(model.named_modules(remove_duplicate=False))
    gather_layers(graph, modules, training=training)
    _require_free_batch(graph)
    simplify(graph)
    return graph


def _require_free_batch(graph: Graph) -> None:
    """A graph for one batch size fits the others as long as it spells out no size or position."""
    if not graph.inputs[0].shape or isinstance(graph.inputs[0].shape[0], Symbol):
        return
    for node in graph.nodes:
        sizes = node.args.get("size", node.args.get("shape", node.args.get("repeats")))
        counted = node.op == "arange" or (
            node.op in ("slice", "split")
            and node.args["dim"] == 0
            and node.args.get("end", 0) < 2**62
        )
        if counted or (sizes and sizes[0] != -1):
            raise UnsupportedError(
                f"the graph is made for batches of {graph.inputs[0].shape[0]} alone",
                origin=node.origin,
                help="take sizes from the input, and export with a dynamic first axis",
            )


def _described(node: Node) -> str:
    sizes = [str(size) if isinstance(size, int) else "any" for size in node.shape[1:]]
    return f"`{node.args['name']}` of shape ({', '.join(['batch', *sizes] if node.shape else [])})"


def _other_shapes(graph: Graph, inputs: Sequence[np.ndarray]) -> Iterator[list[tuple[int, ...]]]:
    """Shapes at which a branch on a size would show: at one, nearby, and just past each bound."""
    axes: dict[Any, list[tuple[int, int]]] = {}
    for index, node in enumerate(graph.inputs):
        for axis, size in enumerate(node.shape):
            axes.setdefault(size if isinstance(size, Symbol) else (axis, size), []).append(
                (index, axis)
            )
    for key, places in axes.items():
        own = inputs[places[0][0]].shape[places[0][1]]
        lower, upper = graph.bounds.get(key, (0, None))
        for size in sorted({1, own + 1, max(lower - 1, 1), (upper or own) + 1} - {own}):
            shapes = [[*array.shape] for array in inputs]
            for index, axis in places:
                shapes[index][axis] = size
            if size <= max(own + 1, _LONGEST_PROBE):
                yield [*map(tuple, shapes)]


def _keep_unused_weights(root: Block, model: Any) -> list[str]:
    """Gives the root each weight that the graph never reads, so that none is lost."""
    stored = model.state_dict(keep_vars=True)
    used = {id(stored[other.name]) for _, other in weights_of(root)}
    unused = {name: w for name, w in runner.weights(model).items() if id(w) not in used}
    for name, weight in unused.items():
        dtype = str(weight.dtype).removeprefix("torch.")
        attribute = templates.unused_name(templates.identifier(f"unused.{name}"), root.members)
        root.members[attribute] = Node("weight", {"name": name}, tuple(weight.shape), dtype)
    names = some([f"`{name}`" for name in unused])
    return [f"the example does not use {names}, so the code only holds them"] if unused else []
