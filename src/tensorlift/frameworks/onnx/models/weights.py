"""Deals the source's weights out to the layers, and records which initializers they become."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from tensorlift.drafts import WeightLink
from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.graph_writing import SiteWeights, WeightGroup
from tensorlift.frameworks.onnx.building import Tensor, constant
from tensorlift.frameworks.onnx.building.dtypes import is_float
from tensorlift.frameworks.spilling import placed
from tensorlift.pivot.info import Origin

Form = Callable[..., np.ndarray]
"""Makes an initializer from arrays in the common form. It is linear."""
Slot = tuple[WeightGroup, int]


@dataclass(frozen=True)
class _Stored:
    tensor: Tensor
    slots: tuple[Slot, ...]
    form: Form


class Weights:
    """The arrays of one layer in the common form, which become initializers as they are used."""

    def __init__(self, ledger: Ledger, slots: Sequence[Slot], path: str = "") -> None:
        self.ledger, self.slots, self.path = ledger, tuple(slots), path

    def __len__(self) -> int:
        return len(self.slots)

    def part(self, name: str, start: int, count: int) -> Weights:
        """Those of an inner layer."""
        return Weights(self.ledger, self.slots[start : start + count], joined(self.path, name))

    def tensor(self, name: str, *positions: int, form: Form = np.asarray) -> Tensor:
        slots = tuple(self.slots[position] for position in positions)
        return self.ledger.initializer(joined(self.path, name), slots, form)

    def optional(self, name: str, position: int) -> Tensor | None:
        return self.tensor(name, position) if position < len(self) else None


class Ledger:
    """Layers take their turn at each site, as their twins in the source did."""

    def __init__(self, sites: dict[Hashable, SiteWeights]) -> None:
        self.sites = sites
        self._queues = {
            (site, copied): deque(None if own is None else _slots(own) for own in made)
            for site, held in sites.items()
            for copied, made in ((False, held.made), (True, held.copies))
        }
        self._unbuilt: dict[Hashable, set[Hashable]] = defaultdict(set)
        self._stored: dict[Hashable, _Stored] = {}

    def claim(self, site: Hashable, count: int, maker: Hashable, copied: bool) -> Weights | None:
        """The next `count` arrays. `None` if the source's layer was never built.

        One source layer may have become several, each with its own `maker`.
        """
        key, queue = (site, copied), self._queues.get((site, copied), deque())
        while queue and count:
            if queue[0] is None and maker not in self._unbuilt[key]:
                self._unbuilt[key].add(maker)
                return None
            if queue[0] is not None and len(queue[0]) >= count:
                return Weights(self, [queue[0].popleft() for _ in range(count)])
            queue.popleft()
            self._unbuilt[key].clear()
        return None if count else Weights(self, ())

    def initializer(self, name: str, slots: tuple[Slot, ...], form: Form) -> Tensor:
        """It is made once, however many layers share the arrays."""
        sources = [(group.names if all(group.names) else group, at) for group, at in slots]
        key = (*sources, form)
        if key not in self._stored:
            array = np.asarray(form(*(group.arrays[at] for group, at in slots)))
            array = array if array.flags.c_contiguous else placed(array, array.dtype)
            self._stored[key] = _Stored(constant(array, name=name), slots, form)
        return self._stored[key].tensor

    def links(self, kept: Collection[str | None]) -> list[WeightLink]:
        """How the initializers with these names follow from the source's weights.

        A link without targets holds weights that the graph does not need.
        """
        origins = {
            group: site if isinstance(site, Origin) else None
            for site, held in self.sites.items()
            for own in (*held.made, *held.copies)
            for group in own or ()
        }
        stored = [entry for entry in self._stored.values() if entry.tensor.value.name in kept]
        for group, _ in (slot for entry in stored for slot in entry.slots):
            if not all(group.names):
                raise UnsupportedError(
                    "the model uses this layer, but its weights are none of the model's own",
                    origin=origins[group],
                    help="hold it in an attribute, or in one of the framework's containers",
                )
        # Each direction of a recurrent layer is a group, and one initializer holds both.
        clusters: dict[tuple[str, ...], dict[tuple[str, ...], WeightGroup]] = {
            group.names: {group.names: group} for group in origins if all(group.names)
        }
        for entry in stored:
            whole = {k: v for group, _ in entry.slots for k, v in clusters[group.names].items()}
            clusters.update(dict.fromkeys(whole, whole))
        targets: dict[int, list[_Stored]] = defaultdict(list)
        for entry in stored:
            if is_float(entry.tensor.dtype):
                targets[id(clusters[entry.slots[0][0].names])].append(entry)
        links = []
        for cluster in {id(cluster): cluster for cluster in clusters.values()}.values():
            groups, made = [*cluster.values()], targets[id(cluster)]
            recipes = [([(g.names, at) for g, at in entry.slots], entry.form) for entry in made]
            links.append(
                WeightLink(
                    origins[groups[0]],
                    tuple(name for group in groups for name in group.names),
                    tuple(str(entry.tensor.value.name) for entry in made),
                    functools.partial(_convert, {g.names: g.to_common for g in groups}, recipes),
                )
            )
        return links


def joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path and name else path or name


def _slots(groups: Sequence[WeightGroup]) -> deque[Slot]:
    return deque((group, at) for group in groups for at in range(len(group.arrays)))


def _convert(
    groups: dict[tuple[str, ...], Callable[[Sequence[np.ndarray]], Sequence[np.ndarray]]],
    recipes: Sequence[tuple[list[tuple[tuple[str, ...], int]], Form]],
    values: Sequence[np.ndarray],
) -> list[np.ndarray]:
    rest = iter(values)
    common = {names: make([*itertools.islice(rest, len(names))]) for names, make in groups.items()}
    return [form(*(common[names][at] for names, at in slots)) for slots, form in recipes]
