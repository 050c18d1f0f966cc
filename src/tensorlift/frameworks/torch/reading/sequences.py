"""Recurrent cells and packed sequences."""

from __future__ import annotations

import ast
import functools
from typing import Any

from torch import nn
from torch.nn.utils import rnn

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.torch.reading.dialect import DIALECT, reads
from tensorlift.lifting.rules import applied
from tensorlift.pivot import ops
from tensorlift.pivot.code import OMIT, Code, type_of
from tensorlift.pivot.definitions import is_op
from tensorlift.pivot.evidence import fixed, was
from tensorlift.pivot.models import Program
from tensorlift.pivot.nodes import NewLayer


def _cell(cell: str, input_size: Any, hidden_size: Any, bias: Any = True) -> Any:
    return ops.recurrent_cell.layer(cell=cell, in_features=input_size, units=hidden_size, bias=bias)


reads(nn.LSTMCell)(functools.partial(_cell, "lstm"))
reads(nn.GRUCell)(functools.partial(_cell, "gru"))


@reads(nn.RNNCell)
def _plain_cell(
    input_size: Any, hidden_size: Any, bias: Any = True, nonlinearity: Any = "tanh"
) -> Any:
    return _cell(fixed(nonlinearity), input_size, hidden_size, bias)


def require_batch(input: Any, rank: int = 3) -> None:
    if (seen := type_of(input)) and seen.rank < rank:
        raise UnsupportedError(
            f"this layer gets {seen.rank} axes, and has a translation for {rank}",
            help="give its input a batch axis",
        )


@DIALECT.layer_calls(nn.LSTM, nn.GRU, nn.RNN, nn.LSTMCell, nn.GRUCell, nn.RNNCell)
def _call_with_state(layer: Code, input: Any, hx: Any = None) -> Any:
    require_batch(input, 2 if was(layer, nn.RNNCellBase) else 3)
    return applied(layer, input, state=OMIT if hx is None else hx)


@reads(rnn.pack_padded_sequence)
def _pack(input: Code, lengths: Any, batch_first: Any = False, enforce_sorted: Any = True) -> Any:
    return ops.pack_steps(input, lengths, batch_first=batch_first)


@reads(rnn.pad_packed_sequence)
def _unpack(
    sequence: Code, batch_first: Any = False, padding_value: Any = 0, total_length: Any = None
) -> Any:
    return ops.unpack_steps(
        sequence, batch_first=batch_first, value=padding_value, length=total_length
    )


@DIALECT.finishers.append
def _expect_packed_input(program: Program) -> None:
    """Where a program packs at all, any of its recurrent layers may be given the result."""
    nodes = [*ast.walk(program.tree)]
    if any(is_op(node, ops.pack_steps) for node in nodes):
        for node in nodes:
            if isinstance(node, NewLayer) and node.definition is ops.recurrent:
                node.set("packed", ast.Constant(True))
