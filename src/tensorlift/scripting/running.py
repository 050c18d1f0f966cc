"""Runs the first steps of a script, and tells what its models and optimizers did in them."""

from __future__ import annotations

import contextlib
import io
import os
import random
import sys
import types
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tensorlift.checking.failures import silence
from tensorlift.frameworks import installed
from tensorlift.frameworks.precision import full_precision
from tensorlift.frameworks.running import replaced
from tensorlift.scripting.sandbox import Sandbox, sandboxed


class Stop(BaseException):
    """Ends the script. It is no `Exception`, so that the script does not catch it."""


@dataclass(frozen=True)
class Launch:
    """How the user would start the script."""

    path: Path
    arguments: Sequence[str] = ()


@dataclass
class Watcher:
    """What a framework's `scripts.probes.watching` reports to."""

    framework: str
    most_steps: int
    repeatable: bool = False
    """Whether nothing is shuffled, and all draws are the same in every framework."""
    alike: Collection[str] = ()
    """The topics of the declared differences that the probes are to turn off."""
    on_call: Callable[[Any], None] = lambda model: None
    """Is given each model before each of its calls, until the first step."""
    on_first_step: Callable[[Watcher], None] = lambda watcher: None
    compiles: bool = False
    """Whether what the script compiles is really traced. It then ends with its first update."""
    models: list[Any] = field(default_factory=list)
    """Those that the script itself has called, in that order."""
    inputs: dict[int, list[np.ndarray]] = field(default_factory=dict)
    losses: list[float] = field(default_factory=list)
    pending: list[float] = field(default_factory=list)
    """The losses that have been differentiated since the last step."""
    steps: int = 0
    shuffles: bool = False
    sandbox: Sandbox = field(init=False)
    stack: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)
    _draws: Counter[tuple[str, tuple[int, ...]]] = field(default_factory=Counter)

    def meet(self, model: Any, inputs: Sequence[np.ndarray] | None = None) -> None:
        """Is told of a model that is about to be called, and has been built if it was lazy."""
        if not self.models and self.repeatable:  # Not before, or all weights would start alike.
            self.stack.close()  # The pins have to find the framework's own samplers.
            self.stack.enter_context(installed.model_probes(self.framework).pinned([], mark=False))
            self.stack.enter_context(installed.script_part(self.framework, "probes").samplers(self))
        if not any(model is other for other in self.models):
            self.models.append(model)
        if inputs is not None:
            self.inputs.setdefault(id(model), [*inputs])
        if not self.steps:
            self.on_call(model)

    def step(self) -> None:
        """Is told of an update of the weights that is about to happen."""
        if not self.pending:  # A further optimizer takes its share of the same gradients.
            return
        if not self.steps:
            self.on_first_step(self)
        if self.steps == self.most_steps:
            raise Stop
        self.steps += 1
        self.losses.append(sum(self.pending))
        self.pending = []

    def sampler(
        self, real: Callable[..., Any], repeatable: Callable[..., Any]
    ) -> Callable[..., Any]:
        """`real`, but `repeatable` where the script's own code calls it outside its models."""
        is_model = installed.model_runner(self.framework).is_model

        def sample(*args: Any, **keywords: Any) -> Any:
            caller = sys._getframe(1)
            ours = caller.f_globals.get("__name__") == "__main__" and self.repeatable
            chosen = repeatable if ours and not is_model(caller.f_locals.get("self")) else real
            return chosen(*args, **keywords)

        return sample

    def draw(self, distribution: str, shape: Any) -> np.ndarray:
        """Standard values that depend only on how many draws of this kind and shape came before."""
        sizes = () if shape is None else tuple(map(int, np.atleast_1d(shape)))
        self._draws[distribution, sizes] += 1
        seed = zlib.crc32(repr((distribution, sizes, self._draws[distribution, sizes])).encode())
        return np.asarray(getattr(np.random.default_rng(seed), distribution)(size=sizes))

    def integers(self, low: Any, high: Any = None, size: Any = None, dtype: Any = int) -> Any:
        low, high = (0, low) if high is None else (low, high)
        return (low + np.floor(self.draw("uniform", size) * (high - low))).astype(dtype)[()]

    def order(self, items: Any) -> np.ndarray:
        """What a shuffle leaves of a count or an array."""
        self.shuffles = True
        return np.arange(items) if np.ndim(items) == 0 else np.array(items)


@contextlib.contextmanager
def started(code: types.CodeType, launch: Launch, watcher: Watcher, **names: Any) -> Iterator[Any]:
    """Runs `code` as the main program until `watcher` stops it, and yields its module.

    Files stay untouched until the block ends. `names` are further globals.
    """
    module = types.ModuleType("__main__")
    vars(module).update(names, __file__=str(launch.path))
    folder, before, loaded = str(launch.path.parent), sys.modules["__main__"], {*sys.modules}
    generators = random.getstate(), np.random.get_state()
    with contextlib.ExitStack() as stack:
        stack.callback(_forget_siblings, folder, loaded)
        stack.callback(random.setstate, generators[0])
        stack.callback(np.random.set_state, generators[1])
        stack.callback(os.chdir, os.getcwd())
        stack.callback(sys.modules.__setitem__, "__main__", before)
        sys.modules["__main__"] = module
        settings = {"argv": [str(launch.path), *launch.arguments], "stdin": io.StringIO()}
        for name, value in (settings | {"path": [folder, *sys.path]}).items():
            stack.enter_context(replaced(sys, name, value))
        os.environ.setdefault("MPLBACKEND", "Agg")  # A window would wait for someone to close it.
        stack.enter_context(silence())
        stack.enter_context(full_precision())
        probes = installed.script_part(watcher.framework, "probes")
        watcher.sandbox = stack.enter_context(sandboxed())
        try:
            with probes.watching(watcher), contextlib.ExitStack() as host, watcher.stack:
                if watcher.repeatable:
                    host.enter_context(_repeatable_host(watcher))
                    watcher.stack.enter_context(probes.samplers(watcher))
                exec(code, vars(module))
        except Stop:
            pass
        except SystemExit as stop:
            if stop.code:
                raise
        yield module


def _forget_siblings(folder: str, loaded: set[str]) -> None:
    """Another script may have other neighbours of the same names."""
    for name in sys.modules.keys() - loaded:
        file = vars(sys.modules[name]).get("__file__") or ""
        if file.startswith(os.path.join(folder, name.partition(".")[0])):
            del sys.modules[name]


@contextlib.contextmanager
def _repeatable_host(watcher: Watcher) -> Iterator[None]:
    def normal(loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return loc + scale * watcher.draw("normal", size)

    def uniform(low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        return low + (high - low) * watcher.draw("uniform", size)

    np.random.seed(0)
    random.seed(0)
    ours: dict[str, Any] = dict(
        normal=normal, uniform=uniform, randint=watcher.integers, permutation=watcher.order
    )
    with contextlib.ExitStack() as stack:
        for name, function in ours.items():
            sampler = watcher.sampler(getattr(np.random, name), function)
            stack.enter_context(replaced(np.random, name, sampler))
        generator = np.random.default_rng
        seeded = watcher.sampler(generator, lambda seed=None: generator(seed or 0))
        stack.enter_context(replaced(np.random, "default_rng", seeded))
        for owner in (np.random, random):
            still = watcher.sampler(owner.shuffle, lambda items: watcher.order(0))
            stack.enter_context(replaced(owner, "shuffle", still))
        for owner in (np.random, random):  # One framework's seed may be everyone's, or its own.
            stack.enter_context(replaced(owner, "seed", lambda *_, **__: None))
        yield
