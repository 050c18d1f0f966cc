"""Recurrent layers and attention."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tensorlift.fallback.nodes import Node
from tensorlift.fallback.sketching.building import Refused, emit, layer, uniform, view
from tensorlift.fallback.sketching.layering import chain
from tensorlift.fallback.sketching.simplifying import WHOLE
from tensorlift.frameworks.onnx.reading.table import choice, reads, require
from tensorlift.frameworks.onnx.runner_common import cell_bias, cell_kernel

_SWAP = (1, 0, 2)
_CELLS: dict[str, dict[tuple[str, ...], Any]] = {
    "LSTM": {("Sigmoid", "Tanh", "Tanh"): "lstm"},
    "GRU": {("Sigmoid", "Tanh"): "gru"},
    "RNN": {("Tanh",): "tanh", ("Relu",): "relu"},
}


def _recurrent(
    op_type: str, x: Node, kernel: Node, recurrent: Node, bias: Node | None = None,
    lengths: Node | None = None, hidden: Node | None = None, memory: Node | None = None, *,
    activations: Any = None, direction: str = "forward", hidden_size: int = 0, layout: int = 0,
    linear_before_reset: int = 0,
) -> Any:  # fmt: skip
    count = choice("direction", direction, {"forward": 1, "reverse": 1, "bidirectional": 2})
    cells = {names * count: cell for names, cell in _CELLS[op_type].items()}
    cell = choice("activations", activations or next(iter(cells)), cells)
    if bias is not None and not chain(bias) and uniform(bias) == 0:
        bias = None
    if not all(chain(weight) for weight in (kernel, recurrent, bias) if weight):
        raise Refused("its weights are no initializers")
    if lengths is not None and _are_whole(lengths, x.shape[layout]):
        lengths = None
    if lengths and direction == "reverse":
        raise Refused("`direction='reverse'` has no translation with `sequence_lens`")

    # Batch first, as every target has it. Exporters turn their sequences the other way before.
    x = x if layout else emit.transpose(x, perm=_SWAP)
    (batch, steps, _), units = x.shape, recurrent.shape[-1]
    given = [hidden, memory][: 1 + (cell == "lstm")]
    state = []
    if any(part is not None and uniform(part) != 0 for part in given):
        zeros = functools.partial(emit.full, 0.0, shape=(count, batch, units), dtype="float32")
        state = [_turned(part, layout) if part else zeros() for part in given]
    x = emit.flip(x, axis=1) if direction == "reverse" else x
    settings = {"cell": cell, "in_features": kernel.shape[-1], "units": units, "bias": bool(bias)}
    if cell == "gru" and not linear_before_reset:
        if count > 1 or lengths:
            raise Refused("`linear_before_reset=0` translates for one direction and whole rows")
        y, final = _early_reset(
            x, _weights("GRU", 1, kernel, recurrent, bias, True), state, settings
        )
    else:
        weights = _weights(op_type, count, kernel, recurrent, bias, cell != "gru")
        x = emit.pack_steps(x, lengths, batch_first=True) if lengths else x
        y, final = layer(
            "recurrent", x, weights, *state, **settings, layers=1, bidirectional=count == 2,
            batch_first=True, packed=bool(lengths),
        )  # fmt: skip
        if lengths:
            y = emit.unpack_steps(y, batch_first=True, value=0.0, length=steps)[0]
    y = emit.flip(y, axis=1) if direction == "reverse" else y
    if count == 1:
        y = emit.expand_dims(y if layout else emit.transpose(y, perm=_SWAP), axis=1 + layout)
    else:
        y = emit.reshape(y, shape=(batch, steps, count, units))
        y = y if layout else emit.transpose(y, perm=(1, 2, 0, 3))
    return y, *(_turned(part, layout) for part in (final if cell == "lstm" else [final]))


for _op_type in _CELLS:
    reads(_op_type)(functools.partial(_recurrent, _op_type))


def _turned(state: Node, layout: int) -> Any:
    return emit.transpose(state, perm=_SWAP) if layout else state


def _are_whole(lengths: Node, steps: Any) -> bool:
    while lengths.op in ("broadcast_to", "cast", "tile"):
        lengths = lengths.args["x"]
    values = lengths.args["values"] if lengths.op == "tensor" else uniform(lengths)
    return all(value == steps for value in np.ravel(np.array(values, object)))


def _weights(
    op_type: str, count: int, kernel: Node, recurrent: Node, bias: Node | None, summed: bool
) -> dict[str, Node]:
    found = {}
    for way, ending in enumerate(("", "_reverse")[:count]):
        for name, weight in (("kernel", kernel), ("recurrent_kernel", recurrent)):
            found[name + ending] = view(weight, functools.partial(cell_kernel, op_type, way), way)
        if bias:
            convert = functools.partial(cell_bias, op_type, way, summed=summed)
            found[f"bias{ending}"] = view(bias, convert, way)
    return found


def _early_reset(x: Node, weights: Any, state: list[Node], settings: dict[str, Any]) -> Any:
    y, final = layer(
        "cell_scan", x, weights, *(emit.index(part, (0,)) for part in state), **settings,
        activation="tanh", reset_after=False, dropout=0, state_dropout=0, sequences=True,
        state=True, backwards=False, merge=None,
    )  # fmt: skip
    return y, emit.expand_dims(final, axis=0)


@reads("Attention")
def _attention(
    query: Node, key: Node, value: Node, mask: Node | None = None, past_key: Node | None = None,
    past_value: Node | None = None, *, is_causal: int = 0, kv_num_heads: int = 0,
    q_num_heads: int = 0, scale: float | None = None, qk_matmul_output_mode: int = 0,
) -> Any:  # fmt: skip
    is_flat = len(query.shape) == 3
    if is_flat:
        heads = (q_num_heads, kv_num_heads, kv_num_heads)
        query, key, value = map(_split_heads, (query, key, value), heads)
    if past_key and past_value:
        require("is_causal", is_causal, 0)
        key = emit.concatenate([past_key, key], axis=2)
        value = emit.concatenate([past_value, value], axis=2)
    present, shared = (key, value), query.shape[1] // key.shape[1]
    if not isinstance(shared, int):
        raise Refused("the number of its heads is a free size")
    if shared > 1:
        key, value = (emit.repeat_each(x, count=shared, axis=1) for x in present)
    if mask is not None:
        lengths = mask.shape[-1], key.shape[2]
        if all(isinstance(n, int) for n in lengths) and lengths[0] != lengths[1]:
            raise Refused("its mask is shorter than its keys")
        require("dtype", mask.dtype, "bool", "float32")
        mask = _with_causality(mask, query, key) if is_causal else mask
    causal = bool(is_causal) and mask is None
    y = emit.attend(query, key, value, mask, causal=causal, scale=scale, rate=0)
    if is_flat:
        y = emit.transpose(y, perm=(0, 2, 1, 3))
        y = emit.reshape(y, shape=(*y.shape[:2], y.shape[2] * y.shape[3]))
    return y, *present


def _split_heads(x: Node, heads: int) -> Any:
    x = emit.reshape(x, shape=(*x.shape[:2], heads, x.shape[2] // heads))
    return emit.transpose(x, perm=(0, 2, 1, 3))


def _with_causality(mask: Node, query: Node, key: Node) -> Any:
    rows, columns = (
        emit.arange(start=0, stop=x.shape[2], step=1, dtype="int64") for x in (query, key)
    )
    kept = emit.less_equal(columns, emit.index(rows, (WHOLE, None)))
    return emit.bitwise_and(mask, kept) if mask.dtype == "bool" else emit.where(kept, mask, -np.inf)
