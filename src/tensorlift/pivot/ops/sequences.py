"""Recurrent cells, and sequences of which only some steps count."""

from __future__ import annotations

from typing import Any

from tensorlift.pivot.code import Code
from tensorlift.pivot.definitions import define, op
from tensorlift.pivot.ops.inference import like_operand
from tensorlift.pivot.sizes import Shape

_CELL = {"kernel": "as in `recurrent`", "recurrent_kernel": "likewise", "bias": "likewise"}


def _next_state(x: Shape, *, cell: str, units: Any, **_: Any) -> Any:
    return [(x[0], units)] * 2 if cell == "lstm" else (x[0], units)


@op(infer=_next_state, implicit=lambda x, **_: {"in_features": x[-1]}, weights=_CELL)
def recurrent_cell(x: Code, *, cell: Any, units: Any, bias: Any, in_features: Any = None) -> None:
    """One step of `recurrent`. Takes an input and maybe a state, and gives the next state."""


def _scanned(
    x: Shape, *, cell: str, units: Any, sequences: Any, state: Any, merge: Any, **_: Any
) -> Any:
    output = (*x[: 2 if sequences else 1], 2 * units if merge == "concat" else units)
    outputs = [output] * (2 if merge == "pair" else 1)
    if state:
        outputs += [(x[0], units)] * (2 if cell == "lstm" else 1) * (1 if merge is None else 2)
    return outputs if len(outputs) > 1 else output


@op(infer=_scanned, implicit=lambda x, **_: {"in_features": x[-1]}, weights=_CELL)
def cell_scan(
    x: Code, *, cell: Any, in_features: Any, units: Any, bias: Any, activation: Any,
    reset_after: Any, dropout: Any, state_dropout: Any, sequences: Any, state: Any,
    backwards: Any, merge: Any,
) -> None:  # fmt: skip
    """A cell run over (batch, steps, features). A call may give `initial_state` and `mask`.

    It gives every step or the last, and then each part of the `state`. A masked step repeats the
    one before. `backwards` leaves the steps reversed. With `merge`, a second cell runs the other
    way, masked steps are zeros, and the two outputs are joined by `"concat"`, `"sum"`, `"mul"`
    or `"ave"`, or stay a `"pair"`.
    """


def _stepped(x: Shape, *, cell: str, units: Any, **_: Any) -> Any:
    return [(x[0], units), [(x[0], units)] * (2 if cell == "lstm" else 1)]


cell_step = define(
    "cell_step", cell_scan.body, infer=_stepped, implicit=cell_scan.implicit, weights=_CELL
)
"""One step of `cell_scan`, from an input and a list of states to an output and such a list."""


@op(infer=lambda x, lengths, **_: x)
def pack_steps(x: Code, lengths: Code, *, batch_first: Any) -> None:
    """A padded batch with its lengths, which `recurrent` takes and gives in place of a tensor."""


def _unpacked(x: Shape, *, batch_first: Any, length: Any, **_: Any) -> list[Shape]:
    """Only the features hold for certain, as the longest row may be shorter than the batch."""
    sizes = (x[0], length or x[1]) if batch_first else (length or x[0], x[1])
    return [(*sizes, *x[2:]), (sizes[0 if batch_first else 1],)]


@op(infer=_unpacked)
def unpack_steps(packed: Code, *, batch_first: Any, value: Any, length: Any) -> None:
    """The batch, padded with `value` to `length` or else to its longest row, and the lengths."""


@op(infer=like_operand)
def mask_steps(x: Code, *, value: Any, masks: Any = True) -> None:
    """Zeroes the steps whose features all equal `value`. `masks` is as for `embedding`."""


def _averaged(x: Shape, *_mask: Shape, keepdims: Any) -> Shape:
    return (x[0], 1, x[2]) if keepdims else (x[0], x[2])


@op(infer=_averaged)
def masked_mean(x: Code, *mask: Code, keepdims: Any) -> None:
    """The mean over the steps that the mask keeps. In a chain, the mask is the chain's."""


# No layer needs the size of the batch, so the shape rules keep the number of steps in its place.


@op(infer=lambda x: x[1:])
def merge_steps(x: Code) -> None:
    """In a series: from here to `split_steps`, each step of (batch, steps, ...) runs by itself."""


@op(infer=lambda x: (x[0], *x))
def split_steps(x: Code) -> None:
    """The end of what `merge_steps` began."""
