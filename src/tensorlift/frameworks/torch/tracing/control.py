"""`torch.cond` and `torch.while_loop`, whose functions become bodies of the graph."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.torch.tracing import internals
from tensorlift.frameworks.torch.tracing.internals import tree_flatten, tree_leaves, tree_map
from tensorlift.frameworks.torch.tracing.recording import Recorder
from tensorlift.graphs.algebra.arrays import Array, several
from tensorlift.graphs.graph import Graph
from tensorlift.pivot import ops

Tensors = Sequence[torch.Tensor]
Body = Callable[..., Tensors]


def in_python() -> AbstractContextManager[None]:
    """Runs both as the plain Python that they stand for, which spares a compilation per call."""

    def cond(predicate: Any, if_true: Any, if_false: Any, operands: Any) -> Any:
        if internals.is_batched(predicate):
            choose = functools.partial(torch.where, predicate.reshape(()).bool())
            return tree_map(choose, if_true(*operands), if_false(*operands))
        return (if_true if predicate else if_false)(*operands)

    return internals.control_flow_as({"cond": cond, "while_loop": _loop_in_python})


def _loop_in_python(condition: Any, body: Any, carry: Any, _: Any = ()) -> Any:
    result = carry
    while condition(*tree_leaves(result)):
        result = body(*tree_leaves(result))
    return result


def traced_by(recorder: Recorder) -> AbstractContextManager[None]:
    handlers = {"cond": _cond, "while_loop": _while_loop}
    return internals.control_flow_as(
        {name: functools.partial(handler, recorder) for name, handler in handlers.items()}
    )


class _Captures(TorchFunctionMode):
    """Finds the tensors that code reads from outside, or else puts others in their place."""

    def __init__(self, stand_ins: dict[int, torch.Tensor] | None = None) -> None:
        super().__init__()
        self.stand_ins = stand_ins or {}
        self.read: dict[int, torch.Tensor] = {}
        self.made: dict[int, Any] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def visit(leaf: Any) -> Any:
            if isinstance(leaf, torch.Tensor) and id(leaf) not in self.made:
                self.read[id(leaf)] = leaf
            return self.stand_ins.get(id(leaf), leaf)

        args, kwargs = tree_map(visit, (args, kwargs or {}))
        result = func(*args, **kwargs)
        self.made.update((id(leaf), leaf) for leaf in tree_leaves(result))
        return result


def _copies(result: Any) -> list[torch.Tensor]:
    return [torch.as_tensor(leaf).clone() for leaf in tree_leaves(result)]


def _closed(recorder: Recorder, calls: Sequence[Any]) -> tuple[list[torch.Tensor], Any, Any]:
    """What the calls read from outside, a way to run code on other tensors, and a last result."""
    with recorder.paused(), _Captures() as captures:
        for call in calls:
            _copies(result := call())
    outer = [*captures.read.values()]

    def on(function: Any, *inner: torch.Tensor) -> list[torch.Tensor]:
        own = inner[len(outer) :]
        with _Captures(dict(zip(map(id, outer), inner))):
            return _copies(function(*own))

    # An op, so that an enclosing body finds these too.
    return [tensor.view_as(tensor) for tensor in outer], on, result


def _cond(recorder: Recorder, predicate: Any, if_true: Any, if_false: Any, operands: Any) -> Any:
    calls = [functools.partial(branch, *operands) for branch in (if_true, if_false)]
    predicate = predicate.reshape(()).bool()
    if recorder.idle or internals.is_batched(predicate):
        return tree_map(functools.partial(torch.where, predicate), *(call() for call in calls))
    outer, on, example = _closed(recorder, calls)
    names = [_name(if_true, "if_true"), _name(if_false, "if_false")]
    branches = [(name, functools.partial(on, call)) for name, call in zip(names, calls)]
    results = _Cond.apply(_Branches(recorder, branches), predicate, *outer)
    return internals.tree_unflatten(results, tree_flatten(example)[1])


def _name(function: Any, default: str) -> str:
    name = getattr(function, "__name__", "")
    return name if name.isidentifier() else default


def _graph(recorder: Recorder, name: str, body: Body, carry: Tensors = ()) -> tuple[Graph, Tensors]:
    """The graph of `body(*carry)`, and the tensors that it returned."""
    memory, returned = recorder.memory, list[torch.Tensor]()
    recorder.locator.locate()  # Autograd's latest step is the whole choice or loop.

    def read(*parameters: Array) -> list[Array]:
        with recorder.paused():
            tensors = [tensor.clone() for tensor in carry]
        for tensor, parameter in zip(tensors, parameters):
            memory.bind(tensor, parameter)
        with torch.enable_grad():  # Otherwise the body would seem to stop gradients.
            returned.extend(body(*tensors))
        with recorder.here():
            return [memory.read(internals.unwrapped(tensor)) for tensor in returned]

    return recorder.assembler.body(name, [*map(recorder.sizes.type_of, carry)], read), returned


def _add(recorder: Recorder, op: Any, results: Tensors, *operands: Any) -> tuple[torch.Tensor, ...]:
    with recorder.here():
        read = tree_map(lambda x: recorder.memory.read(x) if torch.is_tensor(x) else x, operands)
        arrays = several(op, map(recorder.sizes.type_of, results), *read)
        recorder.assembler.place(arrays)
    for tensor, array in zip(results, arrays):
        recorder.memory.bind(tensor, array)
    return tuple(results)


class _Branches:
    """Both arms by name. It is no container, which `torch.func` would take apart."""

    def __init__(self, recorder: Recorder, named: Sequence[tuple[str, Body]]) -> None:
        self.recorder, self.named = recorder, named


class _Cond(torch.autograd.Function):
    """A choice whose way back is a choice again, each arm of which repeats its forward pass."""

    @staticmethod
    def forward(branches: _Branches, predicate: torch.Tensor, *outer: torch.Tensor) -> Any:
        recorder = branches.recorder
        arms = [
            _graph(recorder, name, functools.partial(body, *outer)) for name, body in branches.named
        ]
        (if_true, first), (if_false, second) = arms
        if [*map(recorder.sizes.type_of, first)] != [*map(recorder.sizes.type_of, second)]:
            with recorder.here():
                raise UnsupportedError(
                    "the branches of this `torch.cond` return different shapes or dtypes",
                    help="return alike tensors from both",
                )
        with recorder.paused():
            results = [torch.where(predicate, *pair) for pair in zip(first, second)]
        return _add(recorder, ops.cond, results, predicate, if_true, if_false)

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Any) -> None:
        context.branches = inputs[0]
        context.save_for_backward(*inputs[1:])

    @staticmethod
    def backward(context: Any, *cotangents: torch.Tensor) -> Any:
        predicate, *outer = context.saved_tensors
        wanted = [at for at, needed in enumerate(context.needs_input_grad[2:]) if needed]

        def way_back(body: Body, *given: torch.Tensor) -> Tensors:
            inner = [*given[: len(outer)]]
            with torch.enable_grad():
                for at in wanted:
                    inner[at] = inner[at].view_as(inner[at]).requires_grad_()
                pairs = [x for x in zip(body(*inner), given[len(outer) :]) if x[0].requires_grad]
            leaves = [inner[at] for at in wanted]
            if not pairs:
                return [*map(torch.zeros_like, leaves)]
            results, seeds = zip(*pairs)
            return torch.autograd.grad(
                results, leaves, seeds, create_graph=True, materialize_grads=True
            )

        named = [
            (f"{name}_backward", functools.partial(way_back, body))
            for name, body in context.branches.named
        ]
        branches = _Branches(context.branches.recorder, named)
        found = dict(zip(wanted, _Cond.apply(branches, predicate, *outer, *cotangents)))
        return None, None, *map(found.get, range(len(outer)))


def _while_loop(recorder: Recorder, condition: Any, body: Any, carry: Any, _: Any = ()) -> Any:
    carry = _copies(carry)
    if recorder.idle:
        condition(*carry)
        return body(*carry)
    calls = [functools.partial(function, *carry) for function in (condition, body)]
    outer, on, example = _closed(recorder, calls)
    named = [
        (name, functools.partial(on, x)) for name, x in (("keep_going", condition), ("step", body))
    ]
    results = _Loop.apply(_Branches(recorder, named), len(carry), *carry, *outer)
    return internals.tree_unflatten(results, tree_flatten(example)[1])


class _Loop(torch.autograd.Function):
    @staticmethod
    def forward(functions: _Branches, count: int, *tensors: torch.Tensor) -> Any:
        recorder, carry, outer = functions.recorder, tensors[:count], tensors[count:]
        (first, test), (second, step) = functions.named

        def decide(*state: torch.Tensor) -> Tensors:
            return [test(*outer, *state)[0].reshape(()).bool()]

        condition, _ = _graph(recorder, first, decide, carry)
        body, after = _graph(recorder, second, functools.partial(step, *outer), carry)
        if [*map(recorder.sizes.type_of, after)] != [*map(recorder.sizes.type_of, carry)]:
            with recorder.here():
                raise UnsupportedError(
                    "the body of this `torch.while_loop` changes the shapes or dtypes of its state",
                    help="return tensors like those that it takes",
                )
        # What is recorded does not depend on values, so those after one round will do.
        with recorder.paused():
            results = [tensor.clone() for tensor in after]
        return _add(recorder, ops.while_loop, results, condition, body, tuple(carry))

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Any) -> None:
        context.recorder = inputs[0].recorder

    @staticmethod
    def backward(context: Any, *cotangents: torch.Tensor) -> Any:
        with context.recorder.here():
            raise UnsupportedError(
                "the gradient of this `torch.while_loop` needs a record of unknown length",
                help="loop a fixed number of times in Python, holding finished values with "
                "`torch.where`",
            )
