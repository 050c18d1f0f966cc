"""What the pivot's classes, chains and layers are while a graph is built from them."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.onnx.building import Tensor, apply, build, current_builder
from tensorlift.frameworks.onnx.models.scalars import plain
from tensorlift.frameworks.onnx.models.weights import Ledger, Weights, joined
from tensorlift.pivot import ops
from tensorlift.pivot.definitions import Definition
from tensorlift.pivot.info import Info
from tensorlift.pivot.notes import translating

Rule = Callable[..., Any]


@dataclass(frozen=True)
class LayerRule:
    call: Rule
    """Takes the layer's `Settings`, and then the arguments of the call."""
    count: Callable[[Settings], int]
    """How many arrays the layer holds, in the common form."""


LAYER_RULES: dict[Definition, LayerRule] = {}


def writes_layer(*definitions: Definition, count: Callable[[Settings], int]) -> Rule:
    """Registers the rule of a layer that is more than its op."""

    def register(rule: Rule) -> Rule:
        LAYER_RULES.update(dict.fromkeys(definitions, LayerRule(rule, count)))
        return rule

    return register


class Settings(SimpleNamespace):
    """A layer's attributes and its `weights`."""

    weights: Weights

    def changed(self, **attributes: Any) -> Settings:
        return Settings(**vars(self) | attributes)


class Module:
    """The base of the model's own classes."""

    _onnx_path: str | None = None
    """The attributes that lead to it from the model."""

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        builder = current_builder()
        with builder.scope(self._onnx_path or builder.names.prefix):
            return self.forward(*args, **keywords)

    def forward(self, *args: Any, **keywords: Any) -> Any:
        raise UnsupportedError(f"`{type(self).__name__}` has no call", help="call one of its parts")


class Layer(Module):
    """One `NewLayer`."""

    def __init__(self, definition: Definition, details: Info, attributes: dict[str, Any]) -> None:
        self.definition, self.details = definition, details
        self.attributes = {
            key: plain(value) for key, value in attributes.items() if key != "tuning"
        }
        self.weights: Weights | None = None

    @property
    def settings(self) -> Settings:
        if self.weights is None:
            raise UnsupportedError(
                "this layer has no weights yet, as the example never calls it",
                origin=self.details.origin,
                help="give an example that reaches it, or remove it",
            )
        self.weights.path = self._onnx_path or self.details.label or self.definition.name
        return Settings(**self.attributes, weights=self.weights)

    def forward(self, *args: Any, **keywords: Any) -> Any:
        with translating(self.details.origin):
            if rule := LAYER_RULES.get(self.definition):
                given = {name: plain(value) for name, value in keywords.items()}
                result = rule.call(self.settings, *plain(args), **given)
            else:
                result = apply(self.definition, *plain(args), **keywords, **self.attributes)
        names = current_builder().names
        value, path = getattr(result, "value", None), self._onnx_path
        if value and path and names.prefixes.get(value) == path and value not in names.variables:
            names.prefixes[value], names.variables[value] = "", path
        return result


class Chain(Module):
    """Layers that run one after another. It hands a mask on from its start to its first taker."""

    def __init__(self, *items: Any) -> None:
        self._items = [*items]

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __getitem__(self, key: Any) -> Any:
        return Chain(*self._items[key]) if isinstance(key, slice) else self._items[key]

    def __setitem__(self, position: int, item: Any) -> None:
        self._items[position] = item

    def extend(self, items: Iterable[Any]) -> Chain:
        self._items += items
        return self

    def forward(self, x: Any, *args: Any, **keywords: Any) -> Any:
        mask, merged = None, []
        for item in self._items:
            taken = False
            for part in _parts(item):
                definition = getattr(part, "definition", None)
                if definition is ops.merge_steps:
                    merged.append(x.shape[:2])
                    x = build.flatten(x, start=0, end=1)
                elif definition is ops.split_steps:
                    x = build.unflatten(x, axis=0, sizes=merged.pop())
                elif mask is not None and definition in (ops.cell_scan, ops.masked_mean):
                    x, taken = part(x, mask=mask), True
                    if part.attributes.get("backwards"):
                        mask = build.flip(mask, axis=1)
                elif definition is not ops.model_input:
                    if definition and part.attributes.get("masks"):
                        mask = _mask_of(part, x)
                    x, args, keywords = part(x, *args, **keywords), (), {}
            mask = None if taken else mask
        return x


class Series(Chain):
    """What one layer of the source became."""


class Workshop:
    """Makes the layers and variables of one model, each with the weights of its twin."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self._made: dict[int, tuple[Any, Info, bool]] = {}
        """In the order of their making, each with whether it is a copy."""

    def layer(self, definition: Definition, details: Info, /, **attributes: Any) -> Layer:
        return self._supplied(Layer(definition, details, attributes), copied=False)

    def variable(self, details: Info, copied: bool = False) -> Tensor:
        weights = self._claim(details, 1, copied)
        if weights is None:
            raise UnsupportedError(
                "this variable has no counterpart in the source model",
                origin=details.origin,
                help="make it in the constructor, by a direct call",
            )
        tensor = weights.tensor("variable", 0)
        self._made[id(tensor)] = tensor, details, copied
        return tensor

    def copy(self, original: Any) -> Any:
        """A deep copy, whose parts get the weights of the source's copy."""
        parts = {id(part): part for _, part in named_parts(original)}
        memo = {key: part for key, part in parts.items() if isinstance(part, Tensor | Layer)}
        # The source lists the copies of a site after its originals.
        for key, (part, details, _) in sorted(self._made.items(), key=lambda entry: entry[1][2]):
            if key in parts and isinstance(part, Layer):
                memo[key] = self._supplied(copy.copy(part), copied=True)
            elif key in parts:
                memo[key] = self.variable(details, copied=True)
        for twin in [twin for twin in memo.values() if isinstance(twin, Layer)]:
            twin.attributes = copy.deepcopy(twin.attributes, memo)
        return copy.deepcopy(original, memo)

    def name_parts(self, model: Any) -> None:
        """Gives each layer and variable the attributes that lead to it as its name."""
        names = current_builder().names
        for path, part in named_parts(model):
            if isinstance(part, Module):
                part._onnx_path = path
            elif isinstance(part, Tensor) and id(part) in self._made:
                part.value.name = names.claim(path)
            elif isinstance(part, Tensor):
                names.variables[part.value], names.prefixes[part.value] = path, ""
        for path, series in named_parts(model):
            steps = [*_parts(series)] if isinstance(series, Series) else []
            weighted = [step for step in steps if isinstance(step, Layer) and step.weights]
            for step in steps:
                if isinstance(step, Layer) and [step] != (weighted or steps[-1:]):
                    step._onnx_path = joined(path, step.definition.name)

    def _supplied(self, layer: Layer, copied: bool) -> Layer:
        rule = LAYER_RULES.get(layer.definition)
        count = rule.count(Settings(**layer.attributes)) if rule else 0
        layer.weights = self._claim(layer.details, count, copied)
        self._made[id(layer)] = layer, layer.details, copied
        return layer

    def _claim(self, details: Info, count: int, copied: bool) -> Weights | None:
        site: Hashable = details.site
        return self.ledger.claim(site, count, id(details), copied)


def named_parts(whole: Any) -> Iterator[tuple[str, Any]]:
    """Each module and tensor under `whole` once, by the shortest path that leads to it."""
    seen, level = {id(whole)}, [("", whole)]
    while level:
        yield from ((path, x) for path, x in level if isinstance(x, Module | Tensor))
        inner = [(joined(path, str(key)), x) for path, part in level for key, x in _members(part)]
        level = []
        for path, part in inner:
            if id(part) not in seen:
                seen.add(id(part))
                level.append((path, part))


def _members(part: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(part, Layer):
        return part.attributes.items()
    if isinstance(part, Module):
        own = [(name, value) for name, value in vars(part).items() if name != "_items"]
        items = enumerate(vars(part).get("_items", ()))
        return [*own, *(("" if isinstance(part, Series) else at, x) for at, x in items)]
    if isinstance(part, dict):
        return part.items()
    return enumerate(part) if isinstance(part, list | tuple) else ()


def _parts(item: Any) -> Iterator[Any]:
    if isinstance(item, Series):
        yield from (part for inner in item for part in _parts(inner))
    else:
        yield item


def _mask_of(start: Layer, x: Tensor) -> Tensor:
    if start.definition is ops.embedding:
        return build.not_equal(x, 0)
    return build.reduce_any(x != start.attributes["value"], axis=-1)
