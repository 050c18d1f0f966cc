"""Finds the user's expression behind an op, and the user's names for other tensors."""

from __future__ import annotations

import bisect
import os
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch

from tensorlift.frameworks.torch.tracing import internals
from tensorlift.graphs.graph import Provenance
from tensorlift.graphs.locating import Places, Stack, is_machinery

_LAYERS = os.path.join(internals.TORCH_FOLDER, "nn", "modules", "")
_CHAINS = f"{_LAYERS}container.py"
_CALLERS = (f"{_LAYERS}module.py", _CHAINS)
_FUNCTIONAL = os.path.join(internals.TORCH_FOLDER, "nn", "functional.py")
# The other functions there only pass their arguments on.
_WRITTEN_OUT = ("multi_head_attention_forward", "_in_projection_packed", "_in_projection")
_CONTROL = os.path.join(os.path.dirname(__file__), "control.py")
_ENTRY = os.path.join(os.path.dirname(__file__), "__init__.py")
_RECOMPUTING = (
    os.path.join(internals.TORCH_FOLDER, "utils", "checkpoint.py"),
    _CONTROL,
)
_CUSTOM_FUNCTION = os.path.join(internals.TORCH_FOLDER, "autograd", "function.py")


def is_plumbing(file: str) -> bool:
    """PyTorch's layers are written as a user would write them, so their lines are worth quoting."""
    if file.startswith(internals.TORCH_FOLDER):
        return not file.startswith((_LAYERS, _FUNCTIONAL)) or file in _CALLERS
    return is_machinery(file) or file == "<string>"


def frames() -> Iterator[FrameType]:
    """The frames inside of the trace, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame and (frame.f_code.co_name, frame.f_code.co_filename) != ("trace", _ENTRY):
        yield frame
        frame = frame.f_back


def in_custom_function() -> bool:
    """Whether the `forward` of a user's `torch.autograd.Function` is running."""
    files = (frame.f_code.co_filename for frame in frames())
    return (
        next((file for file in files if file in (_CUSTOM_FUNCTION, _CONTROL)), "")
        == _CUSTOM_FUNCTION
    )


class Locator:
    """Autograd numbers its steps, which leads from an op on the way back to its source."""

    def __init__(self) -> None:
        self.places = Places(is_plumbing)
        self.numbers: list[int] = []
        self.stacks: list[Stack] = []

    def locate(self) -> Provenance:
        live, node = [*frames()], internals.running_node()
        engine = (at for at, one in enumerate(live) if one.f_code.co_name == internals.ENGINE_CALL)
        inside = live[: next(engine, len(live))]
        caller = () if node is None else self._stack_of(internals.node_number(node))
        again = any(frame.f_code.co_filename in _RECOMPUTING for frame in inside)
        own = filter(None, map(self._place, inside))
        stack = self.places.stack(own, caller) if node is None or again else caller
        latest = internals.next_node_number() - 1
        if not self.numbers or latest > self.numbers[-1]:
            self.numbers.append(latest)
            self.stacks.append(stack)
        return self.places.provenance(stack, node is not None and stack is caller)

    def _place(self, frame: FrameType) -> Any:
        code = frame.f_code
        if code.co_filename == _CHAINS and "module" in code.co_varnames:
            return self.places.link(frame, frame.f_locals.get("module"))
        passes_on = code.co_filename == _FUNCTIONAL and code.co_name not in _WRITTEN_OUT
        return None if passes_on else (code, frame.f_lasti)

    def _stack_of(self, number: int) -> Stack:
        """A step is recorded just before its first op runs. A leaf's has the largest number."""
        position = bisect.bisect_left(self.numbers, number)
        return self.stacks[position] if position < len(self.stacks) else ()


def tensors_in(name: str, value: Any) -> Iterator[tuple[Any, str]]:
    """The tensors that a variable holds, each with a name."""
    if isinstance(value, torch.Tensor):
        yield value, name
    elif isinstance(value, torch.nn.Module):
        for path, tensor in (*value.named_parameters(), *value.named_buffers()):
            yield tensor, path if path[0].isalpha() else f"{name}.{path}"


def own_frames() -> list[FrameType]:
    """The frames of the user's code and of layers, outermost first."""
    return [frame for frame in frames() if not is_plumbing(frame.f_code.co_filename)][::-1]
