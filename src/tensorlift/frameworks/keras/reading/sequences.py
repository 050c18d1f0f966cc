"""Keras's recurrent and attention layers, and the calls of them."""

from __future__ import annotations

import ast
import functools
import inspect
from typing import Any

import keras

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.keras.reading.dialect import DIALECT
from tensorlift.frameworks.keras.reading.registering import layer
from tensorlift.lifting.rules import applied, mode, require, series
from tensorlift.passes.references import References
from tensorlift.pivot import ops
from tensorlift.pivot.code import OMIT, Code, from_node, same, to_node, type_of, unless
from tensorlift.pivot.definitions import Axes, attributes_of
from tensorlift.pivot.evidence import examples, fixed, known, was
from tensorlift.pivot.info import info, inherit, placed
from tensorlift.pivot.models import Program
from tensorlift.pivot.nodes import NewLayer
from tensorlift.pivot.notes import note, translating

_CELL_ACTIVATIONS = ("tanh", "relu", "sigmoid", "elu", "selu", "softsign")
_MERGES = {"concat": "concat", "sum": "sum", "mul": "mul", "ave": "ave", None: "pair"}


def _recurrent(
    cell: str, units: Any, activation: Any = "tanh", *, recurrent_activation: Any = "sigmoid",
    use_bias: Any = True, dropout: Any = 0, recurrent_dropout: Any = 0,
    return_sequences: Any = False, return_state: Any = False, go_backwards: Any = False,
    stateful: Any = False, reset_after: Any = True,
) -> Any:  # fmt: skip
    require("activation", activation, *_CELL_ACTIVATIONS[: 2 if cell == "simple" else None])
    require("recurrent_activation", recurrent_activation, "sigmoid")
    require("stateful", stateful, False)
    if cell == "simple":
        cell, activation = fixed(activation), "tanh"
    return ops.cell_scan.layer(
        cell=cell, in_features=None, units=units, bias=use_bias, activation=fixed(activation),
        reset_after=bool(reset_after), dropout=dropout, state_dropout=recurrent_dropout,
        sequences=bool(return_sequences), state=bool(return_state), backwards=bool(go_backwards),
        merge=None,
    )  # fmt: skip


for _name, _cell in (("LSTM", "lstm"), ("GRU", "gru"), ("SimpleRNN", "simple")):
    layer(_name)(functools.partial(_recurrent, _cell))


def _step(kind: str, units: Any, activation: Any = "tanh", **options: Any) -> Any:
    scan = to_node(_recurrent(kind, units, activation, **options))
    assert isinstance(scan, NewLayer)
    return Code(NewLayer(ops.cell_step, scan.attributes))


for _name, _kind in (("LSTM", "lstm"), ("GRU", "gru"), ("SimpleRNN", "simple")):
    _rule = functools.partial(_step, _kind)
    vars(_rule)["__signature__"] = inspect.signature(functools.partial(_recurrent, _kind))
    layer(f"{_name}Cell")(_rule)


@layer("StackedRNNCells")
def _stacked(cells: Any) -> Any:
    return [*cells] if isinstance(cells, tuple | list) else cells


@layer("RNN")
def _scan(
    cell: Any, return_sequences: Any = False, return_state: Any = False, go_backwards: Any = False
) -> Any:
    held = to_node(cell)
    cells = getattr(held, "elts", None) or getattr(held, "items", [held])
    if not all(isinstance(one, NewLayer) and one.definition is ops.cell_step for one in cells):
        raise UnsupportedError(
            "`RNN` has a translation only around Keras's own cells, written inside its call",
            help="loop over the steps, and call the cell",
        )
    if len(cells) > 1:
        require("return_state, for several cells,", return_state, False)
    scans = []
    for one in cells:
        given = attributes_of(one) | {"state": bool(return_state)}
        given["sequences"] = one is not cells[-1] or bool(return_sequences)
        given["backwards"] = one is cells[0] and bool(go_backwards)
        scans.append(ops.cell_scan.layer(**given))
        info(to_node(scans[-1])).site = info(one).site
    return scans


@DIALECT.layer_calls(keras.layers.LSTMCell, keras.layers.GRUCell, keras.layers.SimpleRNNCell)
def _call_cell(layer: Code, inputs: Code, states: Any) -> Any:
    return applied(layer, inputs, states)


def _parts(wrapped: Code) -> list[NewLayer]:
    return [node for node in ast.walk(to_node(wrapped)) if isinstance(node, NewLayer)]


@layer("Bidirectional")
def _bidirectional(layer: Code, merge_mode: Any = "concat") -> Any:
    merge = mode("merge_mode", merge_mode, _MERGES)
    scans = [part for part in _parts(layer) if part.definition is ops.cell_scan]
    if not scans:
        raise UnsupportedError(
            "the recurrent layer is not written inside `Bidirectional`", help="construct it there"
        )
    for scan in scans:
        require("go_backwards", from_node(scan.get("backwards")), False)
        info(scan).site = None  # The wrapper holds copies of the layer, with weights of their own.
        scan.set("merge", to_node(merge))
    return layer


@layer("TimeDistributed")
def _time_distributed(layer: Code) -> Any:
    parts = [part.definition for part in _parts(layer)]
    last_axis = (ops.dense, ops.layer_norm, ops.rms_norm, ops.activation)
    is_softmax = [
        part.definition is ops.softmax and same(from_node(part.get("axis")), -1)
        for part in _parts(layer)
    ]
    written_out = (
        isinstance(to_node(layer), NewLayer) or getattr(to_node(layer), "kind", "") == "series"
    )
    if written_out and all(
        part in last_axis or part.axes is Axes.ELEMENTWISE or softmax
        for part, softmax in zip(parts, is_softmax)
    ):
        return layer
    ends = [ops.merge_steps.layer(), ops.split_steps.layer()]
    for end in ends:
        info(to_node(end)).site = "steps"  # The weights belong to the site of the inner layer.
    return [ends[0], layer, ends[1]]


@layer("Masking")
def _masking(mask_value: Any = 0.0) -> Any:
    return ops.mask_steps.layer(value=mask_value)


@DIALECT.layer_calls(
    keras.layers.LSTM,
    keras.layers.GRU,
    keras.layers.SimpleRNN,
    keras.layers.RNN,
    keras.layers.Bidirectional,
)
def _call_recurrent(
    layer: Code, sequences: Code, initial_state: Any = None, mask: Any = None
) -> Any:
    return applied(
        layer, sequences, initial_state=unless(initial_state, None), mask=unless(mask, None)
    )


def prefer_whole_sequences(program: Program, masked: set[ast.AST]) -> None:
    """Rewrites each `cell_scan` that uses none of its extras as the faster `recurrent`."""
    references = References(program)
    special = masked | {
        thing
        for call in references.applications()
        if call.keywords
        for source in references.sources(call.callee)
        for thing in ast.walk(source)
    }
    for node in references.nodes:
        if isinstance(node, NewLayer) and node.definition is ops.cell_scan and node not in special:
            with translating(info(node).origin):
                parts = [placed(to_node(part), node) for part in _as_recurrent(node)]
            for part in parts:
                info(part).site = info(node).site
            if parts:
                made = to_node(series(*parts))
                info(made).label = info(node).label
                references.replace(node, inherit(made, node))


def _as_recurrent(scan: NewLayer) -> list[Code]:
    given = attributes_of(scan)
    usual = {
        "activation": "tanh", "reset_after": True, "state_dropout": 0, "state": False,
        "backwards": False,
    }  # fmt: skip
    if given["merge"] not in (None, "concat") or not all(
        same(known(given[name]), value) for name, value in usual.items()
    ):
        return []
    cell, both = given["cell"], given["merge"] is not None
    # Keras draws one mask over the features and keeps it for every step.
    dropped = [ops.step_dropout.layer(rate=given["dropout"])]
    if same(known(given["dropout"]), 0):
        dropped = []
    elif both:
        note("declared", "dropout-mask", "both directions share one dropout mask of the input")
    core = ops.recurrent.layer(
        cell=cell, in_features=None, units=given["units"], bias=given["bias"], bidirectional=both
    )
    if given["sequences"]:
        return [*dropped, core, ops.recurrent_steps.layer()]
    return [*dropped, core, ops.recurrent_summary.layer(cell=cell, bidirectional=both)]


# Attention


@layer("MultiHeadAttention")
def _head_attention(
    num_heads: Any, key_dim: Any, value_dim: Any = None, dropout: Any = 0, use_bias: Any = True,
    output_shape: Any = None,
) -> Any:  # fmt: skip
    if output_shape is not None and not was(output_shape, int):
        require("output_shape", output_shape, None)
        output_shape = None
    return ops.head_attention.layer(
        in_features=None, value_features=None, key_features=None, out_features=output_shape,
        heads=num_heads, key_size=key_dim, value_size=value_dim, rate=dropout, bias=use_bias,
    )  # fmt: skip


def _flags(scores: Any, causal: Any) -> dict[str, Any]:
    return {"return_scores": unless(scores, False), "causal": unless(causal, False)}


@DIALECT.layer_calls(keras.layers.MultiHeadAttention)
def _call_head_attention(
    layer: Code, query: Code, value: Code, key: Any = None, *, attention_mask: Any = None,
    return_attention_scores: Any = False, use_causal_mask: Any = False,
) -> Any:  # fmt: skip
    require("the rank of the query", getattr(type_of(query), "rank", 3), 3)
    return applied(
        layer, query, value, OMIT if key is None else key, mask=unless(attention_mask, None),
        **_flags(return_attention_scores, use_causal_mask),
    )  # fmt: skip


@layer("Attention")
def _dot_attention(use_scale: Any = False, score_mode: Any = "dot", dropout: Any = 0) -> Any:
    require("score_mode", score_mode, "dot")
    return ops.dot_attention.layer(scaled=use_scale, rate=dropout)


@layer("AdditiveAttention")
def _additive_attention(use_scale: Any = True, dropout: Any = 0) -> Any:
    return ops.additive_attention.layer(in_features=None, scaled=use_scale, rate=dropout)


def _items(sequence: Any) -> list[Any]:
    if isinstance(sequence, tuple | list):
        return [*sequence]
    counts = {len(seen) for seen in examples(sequence)}
    if len(counts) != 1 or not isinstance(to_node(sequence), ast.Name):
        raise UnsupportedError("the items of this list are hidden", help="write them in the call")
    return [sequence[position] for position in range(counts.pop())]


@DIALECT.layer_calls(keras.layers.Attention, keras.layers.AdditiveAttention)
def _call_attention(
    layer: Code, inputs: Any, mask: Any = None, *, return_attention_scores: Any = False,
    use_causal_mask: Any = False,
) -> Any:  # fmt: skip
    masks = dict(zip(("query_mask", "value_mask"), [] if mask is None else _items(mask)))
    return applied(
        layer, *_items(inputs), **masks, **_flags(return_attention_scores, use_causal_mask)
    )
