"""Shows a model's layers, shapes and parameters, and what stands in the way of each target."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tensorlift import options, progress
from tensorlift.api import listings
from tensorlift.api.models import find_sites, make_draft
from tensorlift.api.obstacles import Obstacle, find_obstacles
from tensorlift.api.outcomes import as_errors
from tensorlift.api.verification import example_for
from tensorlift.checking import ports, tracing
from tensorlift.checking.failures import silence, source_failure
from tensorlift.checking.pair import Arrays, Side
from tensorlift.checking.report import FORMAT_VERSION, LayerRow, Listing, to_data
from tensorlift.errors import SourceError
from tensorlift.frameworks import installed
from tensorlift.loading import entries
from tensorlift.migrating import construction


@dataclass
class Inspection:
    """One model, as `inspect` finds it."""

    name: str
    framework: str
    layers: list[LayerRow]
    parameters: int
    trainable: int
    obstacles: dict[str, list[Obstacle]]
    listing: Listing | None = field(default=None, repr=False)

    @property
    def headline(self) -> str:
        counts = f"{self.parameters:,} parameters, {self.trainable:,} of them trainable"
        calls = f"{len(self.layers)} layer call" + "s" * (len(self.layers) != 1)
        return f"{self.name} ({self.framework}): {calls}, {counts}"

    @property
    def open_targets(self) -> list[str]:
        """Those that nothing blocks."""
        return [name for name, found in self.obstacles.items() if not any(x.blocks for x in found)]

    def remarks(self) -> list[str]:
        lines = []
        for target, obstacles in self.obstacles.items():
            state = "can be migrated" if target in self.open_targets else "blocked"
            lines.append(f"to {target}: {state}")
            for advice in dict.fromkeys(obstacle.help for obstacle in obstacles):
                lines += [f"  {obstacle}" for obstacle in obstacles if obstacle.help == advice]
                lines += [f"    help: {advice}"] if advice else []
        return lines

    def __str__(self) -> str:
        cells = [
            (r.place.path, r.place.kind, str(r.shape), f"{r.parameters:,}") for r in self.layers
        ]
        widths = [max(map(len, column)) for column in zip(*cells)]
        rows = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
        return "\n".join([self.headline, *rows, *self.remarks()])

    __repr__ = __str__

    def to_json(self) -> str:
        content = {key: value for key, value in to_data(self).items() if key != "listing"}
        return json.dumps({"format": FORMAT_VERSION, **content}, indent=2)

    def to_html(self) -> str:
        """One page that needs no other file."""
        from tensorlift.checking.page import render_model

        return render_model(self.headline, self.layers, self.remarks(), self.listing)

    def _repr_html_(self) -> str:
        from tensorlift.checking.page import framed

        return framed(self.to_html())


def inspect(
    model: Any, *inputs: Any, init: Mapping[str, Any] | None = None, trust_pickle: bool = False
) -> Inspection:
    """Runs a model once and tries each target on it. The arguments are those of `migrate`."""
    init = dict(init or {})
    progress.step("loading the source")
    with entries.opened(model, "model", trusted=trust_pickle) as entry, as_errors():
        side = _build(entry, init)
        example = example_for(side, inputs)
        try:
            with silence():
                calls = tracing.trace(side, lambda: side.call(example))
        except Exception as error:
            raise source_failure(error, "the model fails on the example input") from error
        if side.model is not entry:
            find_sites(side, entry, init)
        learnt = {name: info for name, info in side.info.items() if info.is_learnt}
        files = [site.file for site in side.sites.values()]
        files += ports.own_files(side.framework, side.model)
        targets = [target for target in options.MODEL_TARGETS if target != side.framework]
        return Inspection(
            name=getattr(entry, "__name__", type(entry).__name__),
            framework=side.framework,
            layers=tracing.describe_layers(side, calls),
            parameters=sum(map(side.size, learnt)),
            trainable=sum(side.size(name) for name, info in learnt.items() if info.trainable),
            obstacles={target: _obstacles(entry, example, target, init) for target in targets},
            listing=listings.listing(next(iter(files), None)),
        )


def _build(entry: Any, init: dict[str, Any]) -> Side:
    model = entry
    if installed.framework_of_model(entry) is None and callable(entry):
        entry, init = construction.without_partial(entry, init)
        init = construction.with_randomness(entry, init)
        entries.require_arguments(entry, init)
        try:
            with silence():
                model = entry(**init)
        except Exception as error:
            raise source_failure(error, "the model cannot be built", "check `--init`") from error
    framework = installed.framework_of_model(model)
    if framework is None:
        raise SourceError(
            f"a {type(model).__name__} is not a PyTorch, Keras, Flax or Equinox model",
            help="name a model class, a function that builds a model, or a live model",
        )
    return Side(framework, model)


def _obstacles(entry: Any, example: Arrays, target: str, init: dict[str, Any]) -> list[Obstacle]:
    with silence():
        return find_obstacles(lambda: make_draft(entry, list(example), target, init))
