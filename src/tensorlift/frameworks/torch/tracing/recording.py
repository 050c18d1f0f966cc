"""Turns each ATen op of a run into nodes, by the rules of the package `rules`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.reading import as_numpy
from tensorlift.frameworks.torch.runner import to_numpy
from tensorlift.frameworks.torch.tracing import internals
from tensorlift.frameworks.torch.tracing.internals import tree_leaves, tree_map
from tensorlift.frameworks.torch.tracing.locating import Locator
from tensorlift.frameworks.torch.tracing.memory import Memory, Slot, is_same_place
from tensorlift.frameworks.torch.tracing.rules import RULES, Call
from tensorlift.frameworks.torch.tracing.sizes import KEEP_FIXED, FreeSizes, dtype_name
from tensorlift.graphs.algebra.arrays import Array, apply, as_array, constant
from tensorlift.graphs.assembling import Assembler, refused
from tensorlift.graphs.graph import Provenance
from tensorlift.graphs.sources import users_line
from tensorlift.graphs.values import is_float
from tensorlift.pivot import ops
from tensorlift.pivot.notes import note
from tensorlift.pivot.sizes import Size

_READING_VALUES = ("_local_scalar_dense", "is_nonzero", "equal", "allclose")
_CHECKS = ("_linalg_check_errors", "_assert_async", "_assert_scalar", "_assert_tensor_metadata")
_SHAPED_BY_VALUES = ("nonzero", "masked_select", "bincount", "repeat_interleave", "unique")
_NOT_WRITES = ("resize_", "set_", "resize_as_")


def needs_values() -> UnsupportedError:
    return UnsupportedError(
        "this line needs the values in a tensor, and only the example's would be translated",
        help="use `torch.where`, `torch.cond` or `torch.while_loop`, keep a number as a tensor in "
        "place of `.item()`, or list the argument that decides it in `static_argnums`",
    )


def _tensors(nest: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(nest) if isinstance(leaf, torch.Tensor)]


class Recorder(internals.TorchDispatchMode):
    def __init__(self, assembler: Assembler, sizes: FreeSizes) -> None:
        super().__init__()
        self.assembler, self.sizes = assembler, sizes
        self.memory, self.locator = Memory(assembler), Locator()
        self.idle = False
        self.detaching = False
        """Whether the user's call stops gradients. Autograd's own `detach` is no such call."""
        self.validations: set[int] = set()
        self.custom_call: Provenance | None = None
        """The first `torch.autograd.Function` since the last backward pass."""

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        before, self.idle = self.idle, True
        try:
            yield
        finally:
            self.idle = before

    @contextlib.contextmanager
    def here(self) -> Iterator[None]:
        """Charges the block to the user's expression that is running."""
        provenance = self.locator.locate()
        self.sizes.note_assumptions(users_line(provenance.stack))
        with self.assembler.at(provenance):
            yield

    def result(self, leaf: Any) -> Array:
        if isinstance(leaf, torch.Tensor):
            array = self._operand(internals.unwrapped(leaf))
        elif isinstance(size := self.sizes.plain(leaf), Size | Array):
            array = size if isinstance(size, Array) else as_array(size, "int32")
        else:
            array = constant(as_numpy(size))
        self.assembler.place(array)
        return array

    def require_known(self, tensors: Sequence[torch.Tensor]) -> None:
        for tensor in map(internals.unwrapped, tensors):
            if id(tensor) in self.validations:
                note("declared", "assertion", "the output does not validate the values here")
            elif not self.memory.is_known(tensor):
                raise needs_values()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = internals.op_name(op)
        if self.idle or name.startswith(("prim::", "profiler::", "sym_")) or name in _CHECKS:
            return op(*args, **kwargs or {})
        with self.here(), torch.no_grad():
            return self._record(op, name, args, kwargs or {})

    def _record(self, op: Any, name: str, args: Any, kwargs: Any) -> Any:
        read = _tensors([args, kwargs])
        if name in _READING_VALUES:
            self.require_known(read)
            return op(*args, **kwargs)
        if name == "copy_" and len(read) == 2 and is_same_place(*read):  # The end of `x[i] += y`.
            return op(*args, **kwargs)
        if name not in RULES and internals.is_composite(op):
            with self:
                return op.decompose(*args, **kwargs)
        random = torch.Tag.nondeterministic_seeded in op.tags
        known = self._is_known(read) and not random
        written, keywords = internals.written_arguments(op, args, kwargs)
        stem = name.removesuffix("_") if written and name not in _NOT_WRITES else name
        stem = stem.replace("__i", "__", 1) + "_" if written and name.startswith("__i") else stem
        viewed = self.memory.slot(args[0]) if internals.is_view(op) else None
        statistics = _tensors(args[3:5]) if name == "native_batch_norm" and args[5] else []
        written = [] if viewed else written
        for tensor in (*written, *statistics):
            self.memory.before_write(tensor)
        if not known and name.lstrip("_").startswith(_SHAPED_BY_VALUES):
            raise UnsupportedError(
                f"the shape of the result of `{name}` depends on the values in a tensor",
                help="keep the shape and mask the values, as in `torch.where(mask, x, 0)`",
            )
        if stem not in RULES and not (random or viewed):
            result = self._decomposed(op, args, kwargs, written)
            if result is not NotImplemented:
                return result

        operands, named = tree_map(self._operand, (args, keywords))
        result = self._run(op, name, args, kwargs, known)
        outputs = written or _tensors(result)
        types = [*map(self.sizes.type_of, [*outputs, *statistics])]
        call = Call(name, args, result, types, self._is_known)
        if name == "lift_fresh":
            self.memory.slot(args[0]).label = self.memory.slot(args[0]).outer = None

        def rule(first: Any = operands[:1]) -> list[Array]:
            return _apply(RULES.get(stem), call, (*first, *operands[1:]), named, random)

        arrays = self._finished(rule, call, [*outputs, *statistics], known, operands)
        self.assembler.place(arrays)
        for position, (tensor, array) in enumerate(zip([*outputs, *statistics], arrays)):
            if written or position >= len(outputs):
                self.memory.write(self.memory.slot(tensor), array, known=known)
            elif viewed:
                self.memory.bind_view(tensor, array, viewed, self._view(rule, position, viewed))
            else:
                self.memory.bind(tensor, array, known=known)
            if not written:
                self.memory.slot(tensor).detached = self.detaching
        self.validations.update(map(id, outputs if name in internals.VALIDATIONS else ()))
        return result

    def _is_known(self, nest: Any) -> bool:
        return all([*map(self.memory.is_known, _tensors(nest))])

    def _run(self, op: Any, name: str, args: Any, kwargs: Any, known: bool) -> Any:
        masks = name == "index" and any(x.dtype == torch.bool for x in _tensors(args[1]))
        if masks and not self._is_known(args[1]):
            raise UnsupportedError(
                "the shape of `x[mask]` depends on the values in the mask",
                help="keep the shape and mask the values, as in `torch.where(mask, x, 0)`",
            )
        result = op(*args, **kwargs)
        # A kernel's choice of an algorithm does not change what it computes, as a view's does.
        origin = users_line(self.assembler.provenance.stack)
        self.sizes.note_assumptions(origin, harmless=name != "slice")
        return result

    def _finished(
        self, rule: Callable[[], list[Array]], call: Call, outputs: Any, known: bool, operands: Any
    ) -> list[Array]:
        """The rule's results. Without a rule, constants or else refusals."""
        try:
            return rule()
        except UnsupportedError as error:
            refusal = error
        except TypeError:
            if self.sizes.mode is None:
                raise
            cause = f"`{call.name}` has no translation with a free size in this place"
            refusal = UnsupportedError(cause, help=KEEP_FIXED)
        if known and self.sizes.mode is None:
            with internals.unobserved():
                return [constant(to_numpy(tensor)) for tensor in outputs]
        return refused(refusal, call.types, operands)

    def _view(self, rule: Any, position: int, base: Slot) -> Callable[[Array], Array]:
        stops = base.detached and not self.detaching
        return lambda array: rule([_stopped(array) if stops else array])[position]

    def _operand(self, leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            slot = self.memory.slot(leaf)
            stops = slot.detached and not (self.detaching or slot.root.known)
            return _stopped(self.memory.value(slot)) if stops else self.memory.value(slot)
        return dtype_name(leaf) if isinstance(leaf, torch.dtype) else self.sizes.plain(leaf)

    def _decomposed(self, op: Any, args: Any, kwargs: Any, written: list[torch.Tensor]) -> Any:
        """Records PyTorch's own spelling of an op. The run goes on with the op's real results."""
        spelling = internals.decomposition(op)
        if spelling is None:
            return NotImplemented
        with self:
            spelled = spelling(*args, **kwargs)
        if written or spelled is NotImplemented:
            return spelled
        result = op(*args, **kwargs)
        for tensor, twin in zip(tree_leaves(result), tree_leaves(spelled), strict=True):
            if isinstance(tensor, torch.Tensor) and isinstance(twin, torch.Tensor):
                array = self.memory.read(twin).astype(dtype_name(tensor.dtype))
                self.assembler.place(array)
                self.memory.bind(
                    tensor, array, known=self.memory.is_known(twin)
                ).detached = self.detaching
        return result


def _stopped(array: Array) -> Array:
    return apply(ops.stop_gradient, array) if is_float(array.dtype) else array


def _apply(rule: Any, call: Call, operands: Any, named: Any, random: bool) -> list[Array]:
    """A rule's results in the types that PyTorch gave, without those that it left out."""
    found = NotImplemented if rule is None else rule(call, *operands, **named)
    if found is NotImplemented and random:
        raise UnsupportedError(
            f"`{call.name}` draws random numbers, which no other code can repeat",
            help="draw them outside and pass them as an argument, or turn dropout off with "
            "`model.eval()`",
        )
    if found is NotImplemented:
        raise call.refusal()
    found = [found] if isinstance(found, Array) else [*found]
    if isinstance(call.result, tuple | list):
        absent = [at for at, entry in enumerate(call.result) if entry is None]
        found = [entry for at, entry in enumerate(found) if at not in absent]
    arrays = []
    for array, kind in zip(found, call.types):
        if array is None or (array.shape != kind.shape and 0 in kind.shape):
            (array,) = refused(call.refusal("this result of"), [kind])
        elif array.shape != kind.shape:
            array = array.broadcast_to(kind.shape) if _broadcasts(array, kind.shape) else None
        if array is None:
            raise call.refusal()
        arrays.append(array.astype(kind.dtype))
    if len(arrays) < len(call.types):
        raise call.refusal()
    return arrays


def _broadcasts(array: Array, shape: Any) -> bool:
    pairs = zip(reversed(array.shape), reversed(shape))
    return array.rank <= len(shape) and all(own in (1, wanted) for own, wanted in pairs)
