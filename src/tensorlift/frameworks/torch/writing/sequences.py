"""Recurrent cells, masks and attention in PyTorch."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from tensorlift.frameworks.torch.writing.names import F, nn, writes, writes_layer
from tensorlift.pivot import ops
from tensorlift.pivot.code import OMIT, Code, Helpers, same, unless
from tensorlift.pivot.evidence import known
from tensorlift.pivot.notes import note

helpers = Helpers(Path(__file__).with_name("sequence_helpers.py"))


def _cell(
    cell: str, sizes: tuple[Any, Any], bias: Any, activation: str, reset_after: bool, drops: bool
) -> Any:
    function = OMIT if activation == "tanh" else getattr(F, activation)
    options = {"bias": unless(bias, True)}
    if cell != "gru" or not reset_after:
        message = "PyTorch trains two biases for one, so their sum moves twice as fast"
        note("declared", "recurrent-bias", message)
    if cell == "gru" and (function is not OMIT or drops or not reset_after):
        return helpers.GRUCell(
            *sizes, **options, activation=function, reset_after=unless(reset_after, True)
        )
    if cell == "lstm" and function is not OMIT:
        return helpers.LSTMCell(*sizes, function, **options)
    if cell in ("lstm", "gru"):
        return getattr(nn, f"{cell.upper()}Cell")(*sizes, **options)
    return nn.RNNCell(*sizes, **options, nonlinearity=unless(cell, "tanh"))


@writes_layer(ops.cell_scan)
def _scan(
    *, cell: str, in_features: Any, units: Any, bias: Any, activation: str, reset_after: bool,
    dropout: Any, state_dropout: Any, sequences: bool, state: bool, backwards: bool, merge: Any,
) -> Any:  # fmt: skip
    drops = not same(known(state_dropout), 0)
    if drops:
        note("declared", "dropout-mask", "the gates share each dropout mask; in Keras they do not")
    made = helpers.Recurrent(
        _cell(cell, (in_features, units), bias, activation, reset_after, drops),
        is_lstm=unless(cell == "lstm", False),
        return_sequences=unless(sequences, False),
        return_state=unless(state, False),
        go_backwards=unless(backwards, False),
        dropout=unless(dropout, 0),
        state_dropout=unless(state_dropout, 0),
    )
    if merge is None:
        return made
    results = {"steps": unless(sequences, False), "states": unless(state, False)}
    return helpers.Bidirectional(made, merge=unless(merge, "concat"), **results)


@writes_layer(ops.cell_step)
def _step(
    *, cell: str, in_features: Any, units: Any, bias: Any, activation: str, reset_after: bool,
    dropout: Any, state_dropout: Any, **_others: Any,
) -> Any:  # fmt: skip
    if not same((known(dropout), known(state_dropout)), (0, 0)):
        return NotImplemented
    made = _cell(cell, (in_features, units), bias, activation, reset_after, drops=False)
    return helpers.Step(made, is_lstm=unless(cell == "lstm", False))


@writes_layer(ops.recurrent_cell)
def _plain_cell(*, cell: str, in_features: Any, units: Any, bias: Any) -> Any:
    return _cell(cell, (in_features, units), bias, "tanh", reset_after=True, drops=False)


@writes(ops.pack_steps)
def _pack(x: Code, lengths: Code, *, batch_first: Any) -> Any:
    return nn.utils.rnn.pack_padded_sequence(
        x, lengths.cpu(), batch_first=unless(batch_first, False), enforce_sorted=False
    )


@writes(ops.unpack_steps)
def _unpack(packed: Code, *, batch_first: Any, value: Any, length: Any) -> Any:
    return nn.utils.rnn.pad_packed_sequence(
        packed, batch_first=unless(batch_first, False), padding_value=unless(value, 0),
        total_length=unless(length, None),
    )  # fmt: skip


@writes_layer(ops.mask_steps)
def _masking(*, value: Any, masks: Any) -> Any:
    return helpers.Masking(unless(value, 0))


@writes(ops.mask_steps)
def _mask_steps(x: Code, *, value: Any, masks: Any) -> Any:
    return helpers.Masking(unless(value, 0))(x)


@writes_layer(ops.masked_mean)
def _masked_mean_layer(*, keepdims: Any) -> Any:
    return helpers.MaskedMean(keepdim=unless(keepdims, False))


@writes(ops.masked_mean)
def _masked_mean(x: Code, mask: Code, *, keepdims: Any) -> Any:
    return helpers.masked_mean(x, mask, keepdim=unless(keepdims, False))


@writes_layer(ops.head_attention)
def _head_attention(
    *, in_features: Any, value_features: Any, key_features: Any, out_features: Any, heads: Any,
    key_size: Any, value_size: Any, rate: Any, bias: Any, empty_rows: str | None = None,
) -> Any:  # fmt: skip
    return helpers.MultiHeadAttention(
        (in_features, value_features, key_features), heads, key_size,
        value_size=unless(value_size, None), out_features=unless(out_features, None),
        dropout=unless(rate, 0), bias=unless(bias, True),
        zero_empty=False if empty_rows else OMIT,
    )  # fmt: skip


@writes_layer(ops.dot_attention, ops.additive_attention)
def _attention(*, scaled: Any, rate: Any, in_features: Any = OMIT) -> Any:
    return helpers.Attention(
        scaled=unless(scaled, False), dropout=unless(rate, 0), additive=in_features
    )


@writes(ops.attend)
def _attend(
    query: Code, key: Code, value: Code, mask: Code, *, causal: Any, scale: Any, rate: Any
) -> Any:
    return F.scaled_dot_product_attention(
        query, key, value, attn_mask=unless(mask, None), dropout_p=unless(rate, 0),
        is_causal=unless(causal, False), scale=unless(scale, None),
    )  # fmt: skip
