"""Pairs each weight of a source model with its counterpart in the translation, and copies it.

Layers are paired by the place in the source that constructs them and by their turn there, never by
name or shape. To learn that for the translation, a twin of its code is run that reports each layer.
"""

from __future__ import annotations

import ast
import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorlift.drafts import WeightLink
from tensorlift.errors import UnsupportedError, some
from tensorlift.frameworks import installed
from tensorlift.frameworks.graph_writing import SiteWeights, WeightGroup
from tensorlift.pivot.code import to_node, variable
from tensorlift.pivot.info import Origin, clone, info
from tensorlift.pivot.models import COPY_SITE
from tensorlift.printing.printer import print_module

Sites = Mapping[Hashable, list[Any]]
Side = tuple[str, Any, Sites]
"""A framework, a model, and the model's layers and variables by site."""


def build_twin(tree: ast.Module, target: str, inputs: Sequence[np.ndarray]) -> tuple[Any, Sites]:
    """A built instance of the translation with fresh weights, and its layers by site."""
    sites: list[Hashable] = []
    made: dict[Hashable, list[Any]] = defaultdict(list)

    pairs: list[tuple[Any, Any]] = []

    def report(index: int, layer: Any) -> Any:
        made[sites[index]].append(layer)
        return layer

    def copied(copy: Any, original: Any, **options: Any) -> Any:
        pairs.append((original, copy(original, **options)))
        return pairs[-1][1]

    class Report(ast.NodeTransformer):
        def visit_Call(self, node: ast.Call) -> ast.expr:
            self.generic_visit(node)
            if info(node).site is None:
                return node
            if info(node).site == COPY_SITE:
                return ast.Call(
                    to_node(variable("__copied__")), [node.func, *node.args], node.keywords
                )
            sites.append(info(node).site)
            return to_node(variable("__report__")(len(sites) - 1, node))

    twin = Report().visit(clone(tree))
    loader = twin.body[-1]
    construction = next(node for node in loader.body if isinstance(node, ast.Assign))
    loader.body = [ast.Return(construction.value)]
    namespace: dict[str, Any] = {"__name__": __name__, "__report__": report, "__copied__": copied}
    runner = installed.model_runner(target)
    try:
        exec(
            compile(
                print_module(twin, formatted=False), "<translation>", "exec", dont_inherit=True
            ),
            namespace,
        )
        with installed.model_probes(target).undrawn():
            model = namespace[loader.name]()
            getattr(runner, "try_out", runner.call)(model, inputs)
    except Exception as error:
        raise UnsupportedError(
            f"the translation does not run: {_cause(error)}",
            help="this is a fault of tensorlift; simpler tensor code around it may avoid it",
        ) from error
    found = with_copies(runner, made, pairs)
    # Keras registers the twin's classes for good, whose globals would keep its layers alive.
    made.clear()
    pairs.clear()
    return model, found


def _cause(error: Exception) -> str:
    """Keras wraps the cause once for each enclosing layer, and sets it in bold."""
    text = str(error).rpartition("\x1b[1m")[2].partition("\x1b[0m")[0]
    return f"{type(error).__name__}: {' '.join(text.split())}"


def with_copies(runner: Any, sites: Sites, pairs: Sequence[tuple[Any, Any]]) -> Sites:
    """Lets the parts of each deep copy count as made where those of its original were."""
    found = {site: [*made] for site, made in sites.items()}
    for original, copy in pairs:
        twins: dict[int, Any] = {}
        for parts_of in (runner.layers, runner.weights):
            copied = parts_of(copy)
            twins |= {id(part): copied.get(name) for name, part in parts_of(original).items()}
        for made in found.values():
            made += [twin for part in made if (twin := twins.get(id(part))) is not None]
    return found


@dataclass(frozen=True)
class _Part:
    names: tuple[str, ...]
    to_common: Any
    from_common: Any
    count: int = 1
    """How many arrays its common form has."""
    weights: tuple[Any, ...] = ()


def link_weights(source: Side, target: Side) -> list[WeightLink]:
    """Copies every weight across, and returns how. A weight without a counterpart is an error."""
    links = []
    runners = [installed.model_runner(side[0]) for side in (source, target)]
    held = [runner.weights(side[1]) for runner, side in zip(runners, (source, target))]
    found = [_parts_by_site(*side) for side in (source, target)]
    holders = Counter(part.names for made in found[0].values() for own in made for part in own)
    for site in {**found[0], **found[1]}:
        origin = site if isinstance(site, Origin) else None
        ours, theirs = (_held(parts.get(site, [])) for parts in found)
        if len(ours) < len(found[0].get(site, [])) <= sum(map(bool, theirs)):
            # A functional model drops a layer that leads to no output, and code runs it in vain.
            ours = [own if _held([own]) else [] for own in found[0][site]]
        if len(ours) > len(theirs) == sum(map(bool, ours)):
            ours = [*filter(None, ours)]  # A layer that serves only to be copied is never built.
        if len(ours) == len(theirs):
            # Of two layers that share all their weights, the translation builds only one.
            pairs = [
                (mine, twins)
                for mine, twins in zip(ours, theirs)
                if twins or not mine or any(holders[part.names] == 1 for part in mine)
            ]
            ours, theirs = ([pair[side] for pair in pairs] for side in (0, 1))
        flat = [part for parts in theirs for part in parts]
        each = max(map(len, ours), default=0) or len(flat) // max(len(ours), 1)
        # A lazy layer that never ran has no weights, so its twin keeps its fresh ones.
        missing: list[Any] = [None] * each
        wanted = [part for parts in ours for part in parts or missing]
        if len(wanted) != len(flat) and all(ours):
            wanted, flat = _regrouped([part for parts in ours for part in parts], flat)
        if len(wanted) != len(flat):
            raise UnsupportedError(
                "this layer has weights on only one side, as the example never calls it",
                origin=origin,
                help="give an example that reaches it, or remove it",
            )
        for one, other in zip(wanted, flat):
            if one is None:
                fresh = [np.array(runners[1].read(held[1][name])) for name in other.names]
                one = _Part((), functools.partial(_constant, other.to_common(fresh)), list)
            # Without the live weights, which would keep both models in memory.
            convert = functools.partial(_convert, one.to_common, other.from_common)
            links.append(WeightLink(origin, one.names, other.names, convert))
    for side, linked in ((source, "sources"), (target, "targets")):
        require_linked(side, {name for link in links for name in getattr(link, linked)})
    for link in links:
        values = link.convert([runners[0].read(held[0][name]) for name in link.sources])
        for name, value in zip(link.targets, values, strict=True):
            if value.shape != tuple(held[1][name].shape):
                raise UnsupportedError(
                    f"`{name}` is {tuple(held[1][name].shape)} and should be {value.shape}",
                    origin=link.origin,
                    help="this is a fault of tensorlift; explicit sizes nearby may avoid it",
                )
            runners[1].write(held[1][name], value)
    return links


def require_linked(side: Side, linked: Collection[str]) -> None:
    described = installed.model_probes(side[0]).describe(side[1])
    lost = [name for name, x in described.items() if name not in linked and x.role != "counter"]
    if lost:
        raise UnsupportedError(
            f"these weights have no counterpart in the translation: {some(lost)}",
            help="make each layer and parameter in the constructor, by a direct call",
        )


def weights_by_site(source: Side, originals: Sites) -> dict[Hashable, SiteWeights]:
    """The source's weights in the common form, for a target that has none before it gets these."""
    runner, found = installed.model_runner(source[0]), {}

    def groups(held: Any, parts: list[_Part]) -> list[WeightGroup] | None:
        if runner.is_model(held) and not runner.is_built(held):
            return None
        values = (part.to_common([*map(runner.read, part.weights)]) for part in parts)
        return [WeightGroup(part.names, x, part.to_common) for part, x in zip(parts, values)]

    for site, made in _parts_by_site(*source).items():
        every, count = [*map(groups, source[2][site], made)], len(originals.get(site, ()))
        found[site] = SiteWeights(every[:count], every[count:])
    return found


def _regrouped(ours: list[_Part], theirs: list[_Part]) -> tuple[list[Any], list[_Part]]:
    """Joins neighbours where one side's attention layer is the other's four dense ones."""
    ends = [set(itertools.accumulate(part.count for part in parts)) for parts in (ours, theirs)]

    def grouped(parts: list[_Part]) -> Iterator[_Part]:
        start = 0
        for stop, end in enumerate(itertools.accumulate(part.count for part in parts), 1):
            if end in ends[0] & ends[1] or stop == len(parts):
                yield _joined(parts[start:stop])
                start = stop

    agree = max(ends[0], default=0) == max(ends[1], default=0)
    return ([*grouped(ours)], [*grouped(theirs)]) if agree else (ours, theirs)


def _joined(parts: list[_Part]) -> _Part:
    def to_common(values: Sequence[np.ndarray]) -> list[np.ndarray]:
        rest = iter(values)
        return [x for part in parts for x in part.to_common([next(rest) for _ in part.names])]

    def from_common(values: Sequence[np.ndarray]) -> list[np.ndarray]:
        rest = iter(values)
        return [x for p in parts for x in p.from_common([*itertools.islice(rest, p.count)])]

    return _Part(tuple(name for part in parts for name in part.names), to_common, from_common)


def _constant(values: Sequence[np.ndarray], _sources: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
    return values


def _convert(
    to_common: Any, from_common: Any, values: Sequence[np.ndarray]
) -> Sequence[np.ndarray]:
    converted: Sequence[np.ndarray] = from_common(to_common(values))
    return converted


def _parts_by_site(framework: str, model: Any, sites: Sites) -> dict[Hashable, list[list[_Part]]]:
    runner, probes = installed.model_runner(framework), installed.model_probes(framework)
    names = {id(weight): name for name, weight in runner.weights(model).items()}
    counters = {name for name, about in probes.describe(model).items() if about.role == "counter"}
    tables = {
        layer.names[0]: layer.layer
        for layer in probes.common_layers(model)
        if layer.kind == "embedding"
    }

    def parts(held: Any) -> Iterator[_Part]:
        if not runner.is_model(held):
            yield _Part((names.get(id(held), ""),), list, list, weights=(held,))
            return
        weights = runner.weights(held)
        own = {name: names.get(id(weight), "") for name, weight in weights.items()}

        def alone(name: str, known_as: str) -> _Part:
            return _Part((known_as,), list, list, weights=(weights[name],))

        for layer in probes.common_layers(held):
            found = tuple(own.pop(name) for name in layer.names)
            # A table that a dense layer is tied to crosses once, with its embedding.
            if tables.get(found[0], held) is not held:
                yield from map(alone, layer.names[1:], found[1:])
                continue
            live = tuple(weights[name] for name in layer.names)
            # A layer that was thrown away may be lazy still, and so have nothing to read.
            count = len(layer.to_common([*map(runner.read, live)])) if all(found) else 1
            yield _Part(found, layer.to_common, layer.from_common, count, live)
        yield from (alone(*entry) for entry in own.items() if entry[1] not in counters)

    return {site: [[*parts(held)] for held in made] for site, made in sites.items()}


def _held(made: list[list[_Part]]) -> list[list[_Part]]:
    """Without the layers that were made and then thrown away, which have no names in the model."""
    return [own for own in made if all(name for part in own for name in part.names)]
