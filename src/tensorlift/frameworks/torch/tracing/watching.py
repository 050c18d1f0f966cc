"""Watches the calls of PyTorch's Python interface whose meaning does not reach the kernels."""

from __future__ import annotations

from typing import Any

import torch
from torch.overrides import TorchFunctionMode, redispatch_function

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.torch.tracing import internals
from tensorlift.frameworks.torch.tracing.locating import in_custom_function
from tensorlift.frameworks.torch.tracing.recording import Recorder
from tensorlift.pivot.notes import note

Tensor = torch.Tensor

_READING_VALUES = {
    *(Tensor.item, Tensor.tolist, Tensor.numpy, Tensor.__array__, Tensor.__dlpack__),
    *(Tensor.__bool__, Tensor.__int__, Tensor.__float__, Tensor.__index__, Tensor.__complex__),
}
_UNSEEN_WRITES = (Tensor.apply_, Tensor.map_, Tensor.data.__set__)
_DETACHING = (Tensor.detach, Tensor.detach_, torch.detach, Tensor.data.__get__, torch.tensor)
_SHOWING = (Tensor.__repr__, Tensor.__format__)
_FROM_LISTS = (torch.tensor, torch.as_tensor, torch.asarray)


class Watcher(TorchFunctionMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        recorder, kwargs = self.recorder, kwargs or {}
        if recorder.idle:
            return func(*args, **kwargs)
        if func in _SHOWING:
            with recorder.here():
                note("declared", "printing", "the output does not show this tensor")
            return "tensor(...)"
        if func in _READING_VALUES:
            with recorder.here():
                recorder.require_known(args[:1])
        if func in _UNSEEN_WRITES:
            with recorder.here():
                raise UnsupportedError(
                    "this line changes a tensor by way of no PyTorch op",
                    help="compute the new value with tensor operations, or write it with `copy_`",
                )
        if func in (torch.autograd.grad, torch.autograd.backward, Tensor.backward):
            return self._differentiate(func, types, args, kwargs)
        custom = not torch.is_grad_enabled() and in_custom_function()
        recorder.detaching = func in _DETACHING or not (torch.is_grad_enabled() or custom)
        if custom and internals.running_node() is None:
            recorder.custom_call = recorder.custom_call or recorder.locator.locate()
        try:
            return _spelled_out(func, args, kwargs)
        finally:
            recorder.detaching = False

    def _differentiate(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        """Stays on watch for the Python code of custom gradients, and pairs up the results."""
        with self:
            gradients = redispatch_function(func, types, args, kwargs)
        memory = self.recorder.memory
        self.recorder.custom_call = None
        if func is torch.autograd.grad:
            pairs = [*zip(gradients, internals.tree_leaves(args[1]))]
        else:
            leaves = [x for x, _ in memory.slots.values() if x.requires_grad and x.is_leaf]
            pairs = [(leaf.grad, leaf) for leaf in leaves]
        for pair in pairs:
            if all(isinstance(tensor, Tensor) for tensor in pair):
                with self.recorder.here():
                    gradient, primal = (memory.read(internals.unwrapped(x)).value for x in pair)
                self.recorder.assembler.gradients[gradient] = primal
        return gradients


def _spelled_out(func: Any, args: Any, kwargs: Any) -> Any:
    """The call. Where PyTorch would read a tensor's values on the way, ops that do the same."""
    if (
        func in _FROM_LISTS
        and args
        and isinstance(args[0], list | tuple)
        and _holds_tensors(args[0])
    ):
        return func(_stacked(args[0]).detach(), *args[1:], **kwargs)
    if func is torch.nn.functional.one_hot:
        count = args[1] if args[1:] else kwargs.get("num_classes", -1)
        if args and count != -1:
            return (args[0].unsqueeze(-1) == torch.arange(count)).long()
    if func is Tensor.__getitem__:
        x, entries = args[0], args[1] if type(args[1]) is tuple else (args[1],)
        basic = all(type(entry) in (int, slice) or _is_position(entry) for entry in entries)
        if basic and any(map(_is_position, entries)):
            for axis, entry in reversed([*enumerate(entries)]):
                if _is_position(entry):
                    x = torch.ops.aten.index(x, [*[None] * axis, entry])
                else:
                    x = x[(*[slice(None)] * axis, entry)]
            return x
    return func(*args, **kwargs)


def _is_position(entry: Any) -> bool:
    return (
        isinstance(entry, Tensor) and not entry.ndim and entry.dtype in (torch.int32, torch.int64)
    )


def _holds_tensors(data: Any) -> bool:
    return any(isinstance(leaf, Tensor) for leaf in internals.tree_leaves(data))


def _stacked(data: Any) -> torch.Tensor:
    if isinstance(data, list | tuple):
        return torch.stack([*map(_stacked, data)])
    tensor = torch.as_tensor(data)
    return tensor.reshape(()) if tensor.numel() == 1 else tensor
