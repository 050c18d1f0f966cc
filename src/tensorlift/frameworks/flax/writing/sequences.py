"""Recurrent layers, on the cells and the `RNN` of `flax.nnx`, and masks of steps."""

from __future__ import annotations

import ast
from typing import Any

from tensorlift.frameworks.flax.writing.layers import dropout as dropout_layer
from tensorlift.frameworks.flax.writing.names import (
    helpers_of,
    nnx,
    rngs,
    writes,
    writes_layer,
)
from tensorlift.pivot import ops
from tensorlift.pivot.code import OMIT, Code, same, to_node, unless, variable
from tensorlift.pivot.evidence import known
from tensorlift.pivot.nodes import NewLayer
from tensorlift.pivot.notes import note
from tensorlift.pivot.statements import parameters

helpers = helpers_of("sequences")

_RESULTS = {ops.recurrent_steps: "steps", ops.recurrent_summary: "summary"}


def take_result(first: NewLayer, second: NewLayer) -> bool:
    """For `join_neighbours`: tells a recurrent layer which part of its result is wanted."""
    taken = any(entry.arg == "returns" for entry in first.attributes)
    if first.definition is not ops.recurrent or second.definition not in _RESULTS or taken:
        return False
    first.attributes.append(ast.keyword("returns", to_node(_RESULTS[second.definition])))
    return True


def _cell(
    cell: str, in_features: Any, units: Any, bias: Any, activation: str = "tanh",
    reset_after: bool = True, drops: bool = False,
) -> Any:  # fmt: skip
    if cell != "gru" or not reset_after:
        note("declared", "recurrent-bias", "Flax trains one bias where PyTorch trains two")
    if cell == "gru":
        variant = helpers.DroppingGRUCell if drops else helpers.GRUCell if bias else nnx.GRUCell
        kind = variant if reset_after else helpers.ResetFirstGRUCell
    elif cell == "lstm":
        kind = nnx.OptimizedLSTMCell
    else:
        kind, activation = nnx.SimpleCell, cell
    function = getattr(nnx, {"softsign": "soft_sign"}.get(activation, activation))
    options = {"activation_fn": OMIT if activation == "tanh" else function}
    made = kind(in_features, units, **options, rngs=rngs())
    return made if bias else helpers.without_bias(made)


@writes_layer(ops.recurrent)
def _recurrent(
    *, cell: str, in_features: Any, units: Any, bias: Any, layers: Any, dropout: Any,
    bidirectional: Any, batch_first: Any, packed: bool, returns: str | None = None,
) -> Any:  # fmt: skip
    def last(steps: Any) -> Any:
        return ast.Lambda(parameters(["steps"]), to_node(steps))

    if returns and same((known(layers), known(batch_first)), (1, True)) and not packed:
        made = nnx.RNN(_cell(cell, in_features, units, bias))
        summary = last(variable("steps")[:, -1])
        if bidirectional:
            made = nnx.Bidirectional(made, nnx.RNN(_cell(cell, in_features, units, bias)))
            summary = helpers.final_states
        return made if returns == "steps" else [made, summary]
    size = "size" if "size" not in ast.dump(to_node(units)) else "features"
    make_cell = ast.Lambda(parameters([size]), to_node(_cell(cell, variable(size), units, bias)))
    return helpers.StackedRNN(
        make_cell, in_features, depth=unless(layers, 1),
        dropout=OMIT if same(known(dropout), 0) else dropout_layer(dropout),
        bidirectional=unless(bidirectional, False), batch_first=unless(batch_first, True),
        is_lstm=unless(cell == "lstm", False), packed=unless(packed, False),
        returns=unless(returns, None),
    )  # fmt: skip


@writes(ops.recurrent_summary)
def _summary(result: Code, *, cell: str, bidirectional: Any) -> Any:
    hidden = result[1][0] if cell == "lstm" else result[1]
    return ops.concatenate(hidden[-2:], axis=-1) if bidirectional else hidden[-1]


@writes_layer(ops.recurrent_cell)
def _recurrent_cell(*, cell: str, in_features: Any, units: Any, bias: Any) -> Any:
    made = _cell(cell, in_features, units, bias)
    return helpers.Step(made, is_lstm=unless(cell == "lstm", False))


@writes_layer(ops.cell_step)
def _cell_step(
    *, cell: str, in_features: Any, units: Any, bias: Any, activation: str, reset_after: bool,
    dropout: Any, state_dropout: Any, **_others: Any,
) -> Any:  # fmt: skip
    if not same((known(dropout), known(state_dropout)), (0, 0)):
        return NotImplemented
    made = _cell(cell, in_features, units, bias, activation, reset_after)
    return helpers.ListStep(made, is_lstm=unless(cell == "lstm", False))


@writes_layer(ops.cell_scan)
def _scan(
    *, cell: str, in_features: Any, units: Any, bias: Any, activation: str, reset_after: bool,
    dropout: Any, state_dropout: Any, sequences: bool, state: bool, backwards: bool, merge: Any,
) -> Any:  # fmt: skip
    drops = not same(known(state_dropout), 0)
    if drops:
        note("declared", "dropout-mask", "the gates share each dropout mask; in Keras they do not")

    def one_way(backwards: bool) -> Any:
        return helpers.Recurrent(
            _cell(cell, in_features, units, bias, activation, reset_after, drops),
            is_lstm=unless(cell == "lstm", False),
            sequences=unless(sequences, False),
            states=unless(state, False),
            backwards=unless(backwards, False),
            dropout=OMIT if same(known(dropout), 0) else dropout_layer(dropout, [1]),
            state_dropout=dropout_layer(state_dropout) if drops else OMIT,
        )

    if merge is None:
        return one_way(backwards)
    return helpers.Bidirectional(
        one_way(False), one_way(True), merge=unless(merge, "concat"),
        steps=unless(sequences, False), with_states=unless(state, False),
    )  # fmt: skip


@writes(ops.pack_steps)
def _pack(x: Code, lengths: Code, *, batch_first: Any) -> Any:
    return x if batch_first else x.swapaxes(0, 1), ops.tensor(lengths, dtype=None)


@writes(ops.unpack_steps)
def _unpack(packed: Code, *, batch_first: Any, value: Any, length: Any) -> Any:
    return helpers.unpack(
        packed, batch_first=unless(batch_first, True), value=unless(value, 0),
        length=unless(length, None),
    )  # fmt: skip


writes_layer(ops.mask_steps)(lambda value, masks: helpers.Masking(unless(value, 0)))
writes_layer(ops.masked_mean)(lambda keepdims: helpers.MaskedMean(unless(keepdims, False)))


@writes(ops.masked_mean)
def _masked_mean(x: Code, mask: Code, *, keepdims: Any) -> Any:
    return helpers.masked_mean(x, mask, keepdims=unless(keepdims, False))
