"""Settles which nodes form a block, and what blocks and layers are called.

A reader gives each node the frames that its name tells. They may be missing, or not fit the graph.
"""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from tensorlift.fallback import templates
from tensorlift.fallback.nodes import Frame, Graph, Node
from tensorlift.fallback.sketching.graphs import sizes_in
from tensorlift.fallback.sketching.hoisting import Scope, common_scope, hoist_shared
from tensorlift.fallback.sketching.layering import Held
from tensorlift.fallback.sketching.repeats import frame_repeats

_CHAIN_LINKS = (
    "relu relu6 silu selu mish sigmoid tanh softplus softsign hard_sigmoid hard_silu gelu elu "
    "leaky_relu softmax log_softmax dropout flatten max_pool average_pool adaptive_average_pool "
    "adaptive_max_pool resize pixel_shuffle pad_spatial"
)
_SHORT_NAMES = {"grouped_conv_transpose": "conv_transpose", "channel_prelu": "prelu"}
_PATH = re.compile(r"\w+([./]\w+)+")
_ROLE = re.compile(r"(.+)_(weight|bias)")
_MOST_PLUMBING = 8
_LEAST_WEIGHTLESS = 4


def settle_frames(graph: Graph, *, nested: bool) -> tuple[dict[Held, str], set[str]]:
    """Returns each layer's path, and the paths of the lists that are chains of layers."""
    nodes = graph.nodes
    if not nested:
        _dissolve(nodes, lambda frame: True)
    elif not any(node.scope for node in nodes):
        _frames_from_weights(nodes)
    _merge_repeated_calls(nodes)
    hoist_shared(graph)
    _split_repeated_calls(nodes)
    called = {"", *(frame.path for frame in _members(nodes))}
    paths = _take_own_frames(nodes)
    _dissolve_misfits(nodes, paths)
    if nested and not any(node.scope for node in nodes) and not any(map(_is_item, paths.values())):
        paths = frame_repeats(graph, paths)
    every = {*paths.values(), *(frame.path for node in nodes for frame in node.scope)}
    holders = {path.rpartition(".")[0] for path in every if _is_item(path)}
    inside = _members(nodes)
    again = {frame.path for frame in inside if frame.call}
    _dissolve(nodes, lambda frame: frame.path in holders - again and not _is_item(frame.path))
    _dissolve(nodes, lambda frame: _is_slight(frame, inside[frame]))
    _name_classes(nodes)
    return _placed(nodes, paths), holders & called


def _frames_of(path: str) -> Scope:
    """The calls around a module with this dotted path. A list of modules is never called."""
    parts = path.split(".") if path else []
    ends = [end for end in range(1, len(parts) + 1) if not "".join(parts[end : end + 1]).isdigit()]
    return tuple(Frame(".".join(parts[:end]), "", "") for end in ends)


def _is_item(path: str) -> bool:
    return path.rpartition(".")[2].isdigit()


def _stores(node: Node) -> list[Held | Node]:
    own = [node.args["held"]] if node.op == "layer" else []
    return [*own, *(x for x in node.operands if x.op == "weight")]


def _members(nodes: Sequence[Node]) -> dict[Frame, list[Node]]:
    found = defaultdict(list)
    for node in nodes:
        for frame in node.scope:
            found[frame].append(node)
    return found


def _dissolve(nodes: Sequence[Node], unwanted: Callable[[Frame], bool]) -> None:
    dropped = {*filter(unwanted, _members(nodes))}
    for node in nodes:
        node.scope = tuple(frame for frame in node.scope if frame not in dropped)


def _stated_path(layer: Held) -> str:
    """What the names of a layer's weights say, as in `encoder.fc.weight`."""
    for name in (weight.args["source"] for weight in layer.sources):
        if _PATH.fullmatch(name):
            owner, _, last = name.replace("/", ".").rpartition(".")
            named = _ROLE.fullmatch(last)
            return f"{owner}.{named[1]}" if named else owner
    return ""


def _frames_from_weights(nodes: Sequence[Node]) -> None:
    """What lies between two layers ends the outermost block that only the first one is in."""
    stated = [
        (at, _frames_of(path))
        for at, node in enumerate(nodes)
        if node.op == "layer" and (path := _stated_path(node.args["held"]))
    ]
    for (start, before), (stop, after) in itertools.pairwise([*stated, (len(nodes), ())]):
        nodes[start].scope = before
        between = before[:-1][: len(common_scope([before, after])) + 1]
        for node in nodes[start + 1 : stop]:
            is_part = node.op == "getitem"
            node.scope = node.args["self"].scope if is_part else between


def _merge_repeated_calls(nodes: Sequence[Node]) -> None:
    """Exporters number the later calls of a module, as in `block_1`. Its weights give it away."""
    first: dict[Held | Node, Scope] = {}
    same: dict[Frame, Frame] = {}
    for node in nodes:
        for store in _stores(node):
            earlier = first.setdefault(store, node.scope)
            for one, other in zip(earlier, node.scope) if len(earlier) == len(node.scope) else ():
                if one != other and re.sub(r"_\d+(?=\.|$)", "", other.path) == one.path:
                    same[other] = replace(one, call=other.path)
    for node in nodes:
        scope: list[Frame] = []
        for outer, frame in zip((None, *node.scope), node.scope):
            if outer in same and frame not in same:
                path = same[outer].path + frame.path.removeprefix(outer.path)
                same[frame] = replace(frame, path=path, call=frame.path)
            scope.append(same.get(frame, frame))
        node.scope = tuple(scope)


def _split_repeated_calls(nodes: Sequence[Node]) -> None:
    """Other exporters give all calls of a module one name. Then its layers come round again."""
    for depth in range(max((len(node.scope) for node in nodes), default=0)):
        for frame, inside in _members(nodes).items():
            if inside[0].scope[depth : depth + 1] != (frame,) or not any(map(_stores, inside)):
                continue
            steps = [(node.op, *_stores(node)) for node in inside]
            periods = (n for n in range(1, len(steps) + 1) if len(steps) % n == 0)
            period = next(n for n in periods if steps[n:] == steps[:-n])
            for at, node in enumerate(inside[period:], period):
                later = (replace(x, call=f"{x.call}@{at // period}") for x in node.scope[depth:])
                node.scope = (*node.scope[:depth], *later)


def _take_own_frames(nodes: Sequence[Node]) -> dict[Held, str]:
    """A frame that is no more than a layer gives it its path, and is gone."""
    paths: dict[Held, str] = {}
    taken, links = set(), dict[Any, Held]()
    for frame, inside in _members(nodes).items():
        if any(node.scope[-1] != frame for node in inside):
            continue
        if len(inside) == 1 and _is_item(frame.path):
            _as_link(inside[0], links)
        layers = [node.args["held"] for node in inside if node.op == "layer"]
        stacked = all("cell" in layer.attributes for layer in layers)
        named_inside = any(_stated_path(x).startswith(f"{frame.path}.") for x in layers)
        bare = any(x.op == "weight" for node in inside for x in node.operands)
        few = len(layers) == 1 and len(inside) <= _MOST_PLUMBING
        if layers and (stacked or few) and not named_inside and not bare:
            taken.add(frame)
            for layer in layers:
                paths.setdefault(layer, frame.path)
    _dissolve(nodes, taken.__contains__)
    return paths


def _as_link(node: Node, links: dict[Any, Held]) -> None:
    """An op that is an item of a list becomes a layer, so that the list can be a chain."""
    if node.op in _CHAIN_LINKS.split() and not sizes_in(node.args):
        attributes = {name: value for name, value in node.args.items() if name != "x"}
        key = node.scope[-1].path, node.op, repr(attributes)
        node.become(
            "layer", held=links.setdefault(key, Held(node.op, attributes)), inputs=node.operands
        )


def _dissolve_misfits(nodes: Sequence[Node], paths: dict[Held, str]) -> None:
    """A block runs in one piece, does the same in each call, and alone holds its weights."""
    while misfits := {*_misfits(nodes)}:
        _dissolve(nodes, lambda frame: frame.path in misfits)


def _misfits(nodes: Sequence[Node]) -> Iterator[str]:
    places = {node: at for at, node in enumerate(nodes)}
    calls: dict[str, set[tuple[object, ...]]] = defaultdict(set)
    for frame, inside in _members(nodes).items():
        calls[frame.path].add(tuple((node.op, *_stores(node)) for node in inside))
        if places[inside[-1]] - places[inside[0]] >= len(inside) or len(calls[frame.path]) > 1:
            yield frame.path
    users: dict[Held | Node, list[set[str]]] = defaultdict(list)
    for node in nodes:
        for store in _stores(node):
            users[store].append({frame.path for frame in node.scope})
    for scopes in users.values():
        yield from set.union(*scopes) - set.intersection(*scopes)


def _is_slight(frame: Frame, inside: list[Node]) -> bool:
    stores = any(_stores(node) or node.op == "control" for node in inside)
    return not stores and len(inside) < _LEAST_WEIGHTLESS and not _is_item(frame.path)


def _name_classes(nodes: Sequence[Node]) -> None:
    """After the attribute that holds each, and after its holder too where that says too little."""
    words = {
        frame: [re.sub(r"_?\d+$", "", part) for part in frame.path.split(".") if not part.isdigit()]
        for frame in _members(nodes)
    }
    owners: dict[str, set[tuple[str, ...]]] = defaultdict(set)
    for frame, own in words.items():
        if own and _is_item(frame.path):
            own[-1] = re.sub(r"(?<=[^s])s$", "", own[-1])
        owners["".join(own[-1:])].add(tuple(own[-2:-1]))
    kinds = {}
    for frame, own in words.items():
        last = "".join(own[-1:])
        vague = last in ("layer", "self", "module", "model") or len(last) < 3
        chosen = own[-2:] if vague or len(owners[last]) > 1 else [last]
        if _is_item(frame.path) and (len(last) < 3 or (vague and len(own) < 2)):
            chosen = [*own[-2:-1], "block"]
        kinds[frame] = frame.kind or camel_case("_".join(chosen)) or "Block"
    for node in nodes:
        node.scope = tuple(replace(frame, kind=kinds[frame]) for frame in node.scope)


def camel_case(text: str) -> str:
    return "".join(part[:1].upper() + part[1:] for part in re.split(r"[\W_]+", text))


def _placed(nodes: Sequence[Node], wanted: dict[Held, str]) -> dict[Held, str]:
    """A path of its own for each layer, inside the block that calls it."""
    paths: dict[Held, str] = {}
    taken = {frame.path for frame in _members(nodes)}
    for node in nodes:
        if node.op != "layer" or (layer := node.args["held"]) in paths:
            continue
        prefix = f"{node.scope[-1].path}." if node.scope else ""
        path = wanted.get(layer) or _stated_path(layer)
        if not path or not path.startswith(prefix):
            kind = layer.attributes.get("cell") or _SHORT_NAMES.get(layer.op, layer.op)
            path = prefix + {"tanh": "rnn", "relu": "rnn"}.get(layer.attributes.get("cell"), kind)
        paths[layer] = templates.unused_name(path, taken)
        taken.add(paths[layer])
    return paths
