"""What each tensor holds at this point of a run, through views and writes in place."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.reading import Change
from tensorlift.frameworks.torch.runner import to_numpy
from tensorlift.frameworks.torch.tracing import internals
from tensorlift.frameworks.torch.tracing.locating import own_frames, tensors_in
from tensorlift.frameworks.torch.tracing.sizes import type_of
from tensorlift.graphs.algebra import indexing
from tensorlift.graphs.algebra.arrays import Array, arange, constant
from tensorlift.graphs.assembling import Assembler
from tensorlift.graphs.graph import Graph
from tensorlift.graphs.hints import given_name
from tensorlift.graphs.locating import Names
from tensorlift.pivot import ops
from tensorlift.pivot.notes import current_origin

View = Callable[[Array], Array]


@dataclass(eq=False)
class Slot:
    """A tensor's value. That of a view is made again whenever its base has changed."""

    array: Array
    graph: Graph
    known: bool = False
    """Whether the run's own elements hold for all arguments. Only a root's counts."""
    detached: bool = False
    """Whether gradients stop at it. That is written out only where it meets other tensors."""
    base: Slot | None = None
    view: View | None = None
    seen: Array | None = None
    """The value of `base` from which `array` was made."""
    outer: torch.Tensor | None = None
    """The tensor, if it was there before the call."""
    label: str | None = None
    """What to call it in a message, if it outlives the call."""

    @property
    def root(self) -> Slot:
        slot = self
        while slot.base is not None:
            slot = slot.base
        return slot


class Memory:
    def __init__(self, assembler: Assembler) -> None:
        self.assembler = assembler
        self.names = Names(tensors_in)
        # Each tensor is kept, so that no other one gets its id or its storage.
        self.slots: dict[int, tuple[torch.Tensor, Slot]] = {}
        self.owners: dict[int, torch.Tensor] = {}
        self.changes: dict[Slot, Change] = {}
        self.saved: list[tuple[torch.Tensor, torch.Tensor]] = []

    def add_argument(self, tensor: torch.Tensor, array: Array) -> None:
        name = given_name(array.value)
        self.bind(tensor, array).label = f"the argument `{name}`" if name else "an argument"

    def bind(self, tensor: torch.Tensor, array: Array, *, known: bool = False) -> Slot:
        slot = Slot(array, self.assembler.graph, known)
        self.slots[id(tensor)] = tensor, slot
        self.owners.setdefault(internals.storage_of(tensor), tensor)
        return slot

    def bind_view(self, tensor: torch.Tensor, array: Array, base: Slot, view: View) -> None:
        slot = self.bind(tensor, array)
        slot.base, slot.view, slot.seen = base, view, self.value(base)

    def slot(self, tensor: torch.Tensor) -> Slot:
        if id(tensor) not in self.slots:
            self._meet(tensor)
        return self.slots[id(tensor)][1]

    def read(self, tensor: torch.Tensor) -> Array:
        return self.value(self.slot(tensor))

    def is_known(self, tensor: torch.Tensor) -> bool:
        return self.slot(tensor).root.known and not internals.is_symbolic(tensor)

    def value(self, slot: Slot) -> Array:
        if slot.base is None or slot.view is None:
            return slot.array
        base = self.value(slot.base)
        if base is slot.seen:
            return slot.array
        array = slot.view(base)
        self.assembler.place(array)
        if self.assembler.graph is slot.graph:
            slot.array, slot.seen = array, base
        return array

    def before_write(self, tensor: torch.Tensor) -> None:
        """Notes a write to a tensor that outlives the call, and saves what that holds."""
        root = self.slot(tensor).root
        if root.graph is not self.assembler.graph:
            raise UnsupportedError(
                "this line changes a tensor from outside of its branch or loop in place",
                help="return the new value instead",
            )
        if root.label and root not in self.changes:
            before = None if root.outer is None else root.array.value
            self.changes[root] = Change(root.label, current_origin(), before)
            if root.outer is not None:
                with internals.unobserved():
                    self.saved.append((root.outer, root.outer.clone()))

    def write(self, slot: Slot, array: Array, *, known: bool) -> None:
        if slot.base is None or slot.view is None:
            slot.array, slot.known = array, slot.known and known and slot.outer is None
            return
        whole = _written_back(self.value(slot.base), slot.view, array)
        self.assembler.place(whole)
        self.write(slot.base, whole, known=known)
        slot.array, slot.seen = array, self.value(slot.base)

    def restore(self) -> None:
        """Puts back what the tensors that the function closes over held before the trace."""
        with internals.unobserved():
            for tensor, before in self.saved:
                tensor.data.copy_(before)

    def _meet(self, tensor: torch.Tensor) -> None:
        """A tensor that no op has made: a constant, or another object for a known tensor."""
        owner = self.owners.get(internals.storage_of(tensor))
        if owner is not None and is_same_place(owner, tensor):
            self.slots[id(tensor)] = tensor, self.slot(owner)
            return
        if internals.is_symbolic(tensor) or (owner is not None and not self.is_known(owner)):
            raise UnsupportedError(
                "this line reads a tensor that shares another one's memory by way of no PyTorch op",
                help="make it with ordinary tensor operations",
            )
        type_of(tensor)
        with internals.unobserved():
            self.names.learn(own_frames() if id(tensor) not in self.names.known else ())
            name = self.names.known.get(id(tensor))
            array = constant(to_numpy(tensor), name)
        slot = self.bind(tensor, self.assembler.outside(array), known=True)
        slot.graph, slot.outer = self.assembler.main, tensor
        slot.label = f"`{name}`" if name else "a tensor from outside of the function"


def is_same_place(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Whether two tensors are the very same elements of memory."""
    shared = internals.storage_of(first) == internals.storage_of(second)
    return shared and _geometry(first) == _geometry(second)


def _geometry(tensor: torch.Tensor) -> tuple[object, ...]:
    return tensor.dtype, str(tensor.shape), str(tensor.stride()), str(tensor.storage_offset())


def _written_back(base: Array, view: View, part: Array) -> Array:
    """`base` after `part` has been written to a view of it."""
    node = view(base).value
    direct = bool(node.operands) and node.operands[0] is base.value
    if node is base.value or (direct and node.op is ops.stop_gradient):
        return part
    if direct and node.op in (ops.reshape, ops.expand_dims, ops.squeeze):
        return part.reshape(base.shape)
    if direct and node.op is ops.transpose:
        return part.transpose(map(node["perm"].index, range(base.rank)))
    if direct and node.op in (ops.index, ops.lookup):
        entries = [Array(x) if hasattr(x, "op") else x for x in node.operands[1]]
        return indexing.update(base, entries, part)
    positions = view(arange(base.size).reshape(base.shape))
    return indexing.update(base.reshape([-1]), [positions], part).reshape(base.shape)
