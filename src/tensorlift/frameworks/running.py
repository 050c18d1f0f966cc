"""What the translator and the verifier need of a live model or function, whatever its framework.

A framework's `runner` module is a `ModelRunner`, its `runner_probes` module a `ModelProbes`, and
its `runner_functions` module a `FunctionRunner`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

from tensorlift import trees
from tensorlift.frameworks.lineage import Lineage

if TYPE_CHECKING:
    import numpy as np

Role = Literal["kernel", "recurrent", "embedding", "vector", "mean", "variance", "counter", "fixed"]
LayerObserver = Callable[[Any, Sequence[Any], Sequence[Any]], None]

PINNED_NORMAL = 0.7
PINNED_UNIFORM = 0.6
"""What every standard normal and every uniform draw yields while randomness is pinned."""


@dataclass(frozen=True)
class WeightInfo:
    """What a stored tensor is for."""

    role: Role
    """`mean` and `variance` are running statistics; `fixed` is a constant such as a mask."""
    trainable: bool
    layer: Any
    fan_in: int = 1
    padding_row: int | None = None
    retention: float | None = None
    """The share of a running statistic that survives one training step."""
    unbiased: bool = False
    """Whether a running variance divides by n - 1."""
    epsilon: float | None = None

    @property
    def is_learnt(self) -> bool:
        """Whether an optimizer would train it, unless it is frozen."""
        return self.role in ("kernel", "recurrent", "embedding", "vector")


@dataclass(frozen=True)
class CommonLayer:
    """The weights of one layer in a form that is the same in every framework.

    Kernels are (spatial..., in, out), and recurrent gates are in PyTorch's order.
    """

    paths: tuple[str, ...]
    """The names that its author may know it by."""
    kind: str
    layer: Any
    names: tuple[str, ...]
    to_common: Callable[[Sequence[np.ndarray]], Sequence[np.ndarray]] = list
    from_common: Callable[[Sequence[np.ndarray]], Sequence[np.ndarray]] = list


@dataclass(frozen=True)
class Draw:
    """One use of random numbers in a training step."""

    kind: Literal["dropout", "normal", "uniform"]
    count: int | None
    """How many independent numbers were drawn. `None` where that is a matter of padding."""
    rate: float | None = None


@dataclass
class Gradients:
    """The gradients of a weighted sum of the outputs. `None`: no gradient flows there."""

    inputs: list[np.ndarray | None]
    weights: dict[str, np.ndarray | None]


@dataclass(frozen=True)
class Traits:
    """What a function does that decides how it can be checked."""

    decompositions: frozenset[str] = frozenset()
    """Those of `svd`, `eig`, `eigh`, `qr` and `schur` that it uses. Their signs are arbitrary."""
    has_domain: bool = False
    """Whether unrelated inputs could make it loop forever or break a solver's precondition."""
    communicates: bool = False
    """Whether it waits for other processes, which must then all call it equally often."""
    custom_derivatives: bool = False
    differentiable: bool = True
    """Whether its gradient can be taken from outside, which one that it takes inside prevents."""
    dtypes: frozenset[str] = field(default_factory=frozenset)
    disturbed: Callable[..., Any] | None = None
    """The function with a `uint32` seed before its arguments, by which it rounds differently."""


class ModelRunner(Protocol):
    WEIGHTS_FILE: str

    def is_model(self, value: Any) -> bool:
        """Whether `value` is a live model or layer of this framework."""

    def is_built(self, model: Any) -> bool:
        """Whether `model` has its weights. A lazy one makes them in its first call."""

    def call(self, model: Any, inputs: Sequence[np.ndarray], *, training: bool = False) -> Any:
        """The model's output in its own nesting, with NumPy arrays as leaves."""

    def as_received(self, model: Any, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """`inputs` after the casts that the framework makes by itself."""

    def apply(self, model: Any, tensors: Sequence[Any], *, training: bool) -> Any:
        """Like `call`, from and to the framework's own tensors."""

    def weights(self, model: Any) -> dict[str, Any]:
        """Each stored tensor once, under a name that is the same for every instance."""

    def read(self, weight: Any) -> np.ndarray:
        """The value of one of `weights`. It may share memory, so copy it before a `write`."""

    def write(self, weight: Any, value: np.ndarray) -> None:
        """Sets one of `weights` in place."""

    def load(self, model: Any, weights: Any | Mapping[str, Any]) -> None:
        """Copies into a built `model` the weights of a live twin or of a checkpoint file."""

    def save(self, model: Any, path: Path) -> None:
        """Writes the file that a generated `load_model` reads."""

    def layers(self, model: Any) -> dict[str, Any]:
        """Each layer once by its path, the model itself under the empty one."""

    def given_name(self, layer: Any) -> str | None:
        """The name that the layer's author gave it, if any."""

    def stated_inputs(self, model: Any) -> list[tuple[tuple[int | None, ...], str]]:
        """The shape and dtype of each input, where the model states them."""


class GraphRunner(ModelRunner, Protocol):
    """The runner of a framework whose `WEIGHTS_FILE` is the whole model."""

    def open_model(self, path: Path) -> Any:
        """The live model in a file."""

    def open_session(self, path: Path) -> Any:
        """The model in a file, as the framework's users run it."""

    def as_text(self, model: Any) -> str:
        """The graph for people to read."""

    def noise_floor(self, model: Any) -> float:
        """The error that the runtime's kernels make in a result, however small that is."""


class ModelProbes(Protocol):
    def describe(self, model: Any) -> dict[str, WeightInfo]:
        """What each of the runner's `weights` is for."""

    def common_layers(self, model: Any) -> list[CommonLayer]:
        """The model's weights, layer by layer, for pairing them with those of a hand port."""

    def gradients(
        self, model: Any, inputs: Sequence[np.ndarray], cotangents: Sequence[np.ndarray | None]
    ) -> Gradients:
        """One backward pass in inference mode, given a cotangent for each output leaf."""

    def penalty(self, model: Any) -> float:
        """What the model's regularizers add to its loss."""

    def observing(
        self, model: Any, observer: LayerObserver, lineage: Lineage | None = None
    ) -> AbstractContextManager[None]:
        """Passes each innermost layer to `observer` after its call, with inputs and outputs.

        What a fused activation takes counts as a further output. `lineage` has learnt of the call
        by then, and of the operations before it.
        """

    def constructing(self, observer: Callable[[Any], None]) -> AbstractContextManager[None]:
        """Passes each layer that is made to `observer`, from inside its constructor."""

    def undrawn(self) -> AbstractContextManager[Any]:
        """Spares the work and memory of initial weights, in a model that gets others next."""

    def pinned(self, draws: list[Draw], *, mark: bool) -> AbstractContextManager[None]:
        """Replaces random draws by constants and lists them. Dropout keeps everything.

        With `mark` it still divides by 1 - rate, so that its place shows in the outputs.
        """

    def calibrating(self, model: Any) -> AbstractContextManager[None]:
        """Makes a training step replace the running statistics with those of its batch."""

    def preserved(self, model: Any) -> AbstractContextManager[None]:
        """Puts back the model's weights, state and random generators afterwards."""

    def double_precision(self, model: Any) -> AbstractContextManager[None]:
        """Makes the model store and compute in float64."""


class FunctionRunner(Protocol):
    def is_tensor(self, value: Any) -> bool:
        """Whether `value` is an array of this framework."""

    def plain(self, tree: Any) -> Any:
        """`tree` as dicts, lists and tuples of NumPy arrays, as other frameworks see it."""

    def with_values(self, tree: Any, values: Sequence[np.ndarray]) -> Any:
        """`tree` in this framework's own types, holding `values` for the leaves of its `plain`."""

    def prepare(self, function: Callable[..., Any], static: Sequence[int]) -> Callable[..., Any]:
        """`function`, ready to be called with `with_values` arguments. It returns `plain` data."""

    def traits(
        self, function: Callable[..., Any], args: Sequence[Any], static: Sequence[int]
    ) -> Traits:
        """What can be learnt of `function` without running it."""

    def gradients(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        cotangents: Sequence[np.ndarray | None],
    ) -> list[np.ndarray | None]:
        """Per leaf of `args`, the gradient given a cotangent for each output leaf."""

    def double_precision(self) -> AbstractContextManager[Any]:
        """Makes float64 available and the default."""


def prepare_eager(
    plain: Callable[[Any], Any], function: Callable[..., Any], static: Sequence[int]
) -> Callable[..., Any]:
    """A `FunctionRunner`'s `prepare`, for a framework that runs op by op."""
    return lambda *args: plain(function(*args))


def unknown_traits(
    function: Callable[..., Any], args: Sequence[Any], static: Sequence[int]
) -> Traits:
    """A `FunctionRunner`'s `traits`, for a framework that cannot look into a function."""
    return Traits(has_domain=True)


_nesting: ContextVar[Sequence[Any] | None] = ContextVar("nesting", default=None)


@contextmanager
def nested_like(arguments: Sequence[Any]) -> Iterator[None]:
    """Makes the runners pass their flat inputs in the dicts and around the `None`s of these."""
    token = _nesting.set(arguments)
    try:
        yield
    finally:
        _nesting.reset(token)


def arguments_from(tensors: Sequence[Any]) -> Sequence[Any]:
    """What a model is to be called with."""
    nesting = _nesting.get()
    return tensors if nesting is None else trees.with_leaves(nesting, tensors)


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Sets an attribute for the length of the block, unseen by a framework's attribute tracking."""
    setter: Any = setattr if isinstance(owner, type) else object.__setattr__
    had_own, before = name in vars(owner), vars(owner).get(name)
    setter(owner, name, value)
    try:
        yield
    finally:
        if had_own:
            setter(owner, name, before)
        else:
            (delattr if isinstance(owner, type) else object.__delattr__)(owner, name)


def dropout_scale(rate: float, mark: bool) -> float:
    """What a pinned dropout multiplies by."""
    return (1 / (1 - rate) if rate < 1 else 0.0) if mark else 1.0
