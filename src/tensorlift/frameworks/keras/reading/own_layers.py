"""The layers that our own Keras output defines, back to those that they stand for."""

from __future__ import annotations

import ast
import functools
from typing import Any, NoReturn

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.keras.reading.classes import Static
from tensorlift.frameworks.keras.reading.dialect import DIALECT, preparations
from tensorlift.frameworks.keras.reading.registering import LAST
from tensorlift.frameworks.keras.writing.names import (
    attention_helpers,
    helpers,
    sequence_helpers,
    spatial_helpers,
)
from tensorlift.lifting.rules import applied, mode, require, series
from tensorlift.passes.references import References
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, from_node, same, to_node, type_of, unless
from tensorlift.pivot.definitions import attributes_of, is_op
from tensorlift.pivot.evidence import compact, fixed
from tensorlift.pivot.info import clone, info
from tensorlift.pivot.models import Program
from tensorlift.pivot.nodes import NewLayer

reads = DIALECT.helpers


def _written_inside(value: Any, *definitions: Any) -> NewLayer:
    """A layer whose weights are from now on those of the layer around it."""
    node = to_node(value)
    if not isinstance(node, NewLayer) or node.definition not in definitions:
        _refuse()
    for part in ast.walk(node):
        if isinstance(part, NewLayer):
            info(part).site = None
    return node


def _refuse() -> NoReturn:
    raise UnsupportedError(
        "this layer has a translation only in the form in which tensorlift writes it",
        help="construct its parts right in the call",
    )


@reads(helpers.ChannelPReLU)
def _prelu(count: Any, start: Any) -> Any:
    return ops.channel_prelu.layer(rank=None, in_channels=count, start=start, **LAST)


@reads(helpers.TiedDense)
def _tied(embedding: Code, use_bias: Any) -> Any:
    return ops.tied_dense.layer(table=embedding, bias=use_bias)


@reads(spatial_helpers.Bilinear)
def _bilinear(first: Any, second: Any, units: Any, use_bias: Any) -> Any:
    return ops.bilinear.layer(first=first, second=second, out_features=units, bias=use_bias)


@reads(spatial_helpers.GroupedConvTranspose)
def _grouped(filters: Any, kernel_size: Any, strides: Any, use_bias: Any, **others: Any) -> Any:
    rank = len(kernel_size if isinstance(kernel_size, tuple | list) else fixed(kernel_size))
    return ops.grouped_conv_transpose.layer(
        rank=rank, in_channels=None, out_channels=filters, kernel=compact(kernel_size),
        stride=compact(strides), bias=use_bias, **others, **LAST,
    )  # fmt: skip


@reads(helpers.built)
def _built(layer: Code, input_shape: Any) -> Any:
    """The shape tells what no call is going to."""
    if not isinstance(input_shape, tuple):
        _refuse()
    for made in (node for node in ast.walk(to_node(layer)) if isinstance(node, NewLayer)):
        given = attributes_of(made)
        if made.definition.weights and made.definition.implicit:
            for name, size in made.definition.implicit(input_shape, **given).items():
                if given[name] is None:
                    made.set(name, to_node(size))
            break
    return layer


reads(attention_helpers.called_once)(lambda block, width, decoder: block)


# Recurrence

_CELLS = {"LSTM": "lstm", "GRU": "gru", "SimpleRNN": "tanh"}


@preparations.append
def _open_partial_layers(tree: ast.stmt, static: Static) -> None:
    """Rewrites `StackedRNN(partial(layers.GRU, 8))` to take `("GRU", 8, ...)`, which makes none."""
    for node in ast.walk(tree):
        match node:
            case ast.Call(callee, [ast.Call(maker, [kind, units], keywords), *_]) if (
                static(maker) is functools.partial
                and DIALECT.calls.get(static(callee))
                and getattr(static(callee), "__name__", "").startswith("StackedRNN")
                and DIALECT.owns(static(kind))
            ):
                given = {entry.arg: entry.value for entry in keywords}
                options = given.pop("activation", "tanh"), given.pop("use_bias", True)
                if not given:
                    node.args[0] = to_node((static(kind).__name__, units, *options))


@reads(sequence_helpers.StackedRNN, returns=(None, "steps", "summary"))
def _stacked(make_layer: Any, depth: Any, returns: Any, **options: Any) -> Any:
    if not isinstance(make_layer, tuple):
        _refuse()
    kind, units, activation, bias = make_layer
    cell = mode("the kind of layer", kind, _CELLS)
    require("activation", activation, "tanh", *(["relu"] if cell == "tanh" else []))
    cell = fixed(activation) if cell == "tanh" else cell
    core = ops.recurrent.layer(
        cell=cell, in_features=None, units=units, bias=bias, layers=depth, **options
    )
    if fixed(returns) is None:
        return core
    summary = ops.recurrent_summary.layer(cell=cell, bidirectional=options["bidirectional"])
    return series(core, ops.recurrent_steps.layer() if fixed(returns) == "steps" else summary)


@reads(sequence_helpers.Step)
def _step(cell: Code) -> Any:
    given = attributes_of(_written_inside(cell, ops.cell_step))
    usual = {"activation": "tanh", "reset_after": True, "dropout": 0, "state_dropout": 0}
    for name, value in usual.items():
        require(name, given[name], value)
    return ops.recurrent_cell.layer(cell=given["cell"], units=given["units"], bias=given["bias"])


# Attention


@reads(attention_helpers.MultiheadAttention)
def _attention(width: Any, heads: Any, dropout: Any, use_bias: Any, batch_first: Any) -> Any:
    return ops.split_attention.layer(
        width=width, heads=heads, rate=dropout, bias=use_bias, batch_first=batch_first
    )


@DIALECT.finishers.append
def _note_other_widths(program: Program) -> None:
    """Keras learns the widths of key and value in the first call, and PyTorch has to be told."""
    if not any(getattr(n, "definition", 0) is ops.split_attention for n in ast.walk(program.tree)):
        return
    references = References(program)
    for call in references.applications():
        widths = [seen.shape[-1] for seen in map(type_of, call.args) if seen]
        for layer in references.sources(call.callee) if len({*widths}) > 1 else ():
            if isinstance(layer, NewLayer) and layer.definition is ops.split_attention:
                layer.attributes.append(ast.keyword("widths", to_node(tuple(widths[1:]))))


@reads(attention_helpers.TransformerBlock, dropout=(0.0, 0))
def _block(dropout: Any, use_bias: Any, decoder: Any, **others: Any) -> Any:
    return ops.transformer_block.layer(
        decoder=fixed(decoder), rate=dropout, bias=use_bias, **others
    )


@reads(attention_helpers.TransformerStack)
def _stack(make_block: Code, depth: Any, norm: Any, skip_padding: Any) -> Any:
    maker = to_node(make_block)
    if not isinstance(maker, ast.Lambda):
        _refuse()
    if is_op(maker.body, ops.copy_layer):
        block = maker.body.operands[0]  # type: ignore[attr-defined]
        decoder = any(hasattr(seen, "cross") for seen in info(block).observed)
    else:
        block = _written_inside(maker.body, ops.transformer_block)
        decoder = from_node(block.get("decoder"))
        if isinstance(last := to_node(norm), NewLayer) and last.definition is ops.layer_norm:
            last.set("shape", clone(block.get("width")))
    return ops.transformer_stack.layer(
        decoder=decoder, block=block, depth=depth, norm=norm, skips_padding=skip_padding
    )


@reads(attention_helpers.Transformer)
def _transformer(encoder: Code, decoder: Code) -> Any:
    stacks = [attributes_of(_written_inside(x, ops.transformer_stack)) for x in (encoder, decoder)]
    first, second = (
        attributes_of(_written_inside(stack["block"], ops.transformer_block)) for stack in stacks
    )
    kinds = first.pop("decoder"), second.pop("decoder")
    norms = [attributes_of(_written_inside(stack["norm"], ops.layer_norm)) for stack in stacks]
    alike = all(same(first[name], second[name]) for name in first) and all(
        same(
            [norm["epsilon"], norm["bias"], norm["scale"]], [first["epsilon"], first["bias"], True]
        )
        for norm in norms
    )
    if kinds != (False, True) or not alike:
        _refuse()
    return ops.encoder_decoder.layer(
        encoder_depth=stacks[0]["depth"], decoder_depth=stacks[1]["depth"], **first
    )


@reads.calls(
    "Bilinear", "StackedRNN", "Step", "MultiheadAttention", "TransformerBlock", "TransformerStack",
    "Transformer",
)  # fmt: skip
def _call(layer: Code, *inputs: Any, **keywords: Any) -> Any:
    """The keywords of these layers are the pivot's."""
    return applied(layer, *inputs, **{name: unless(x, None) for name, x in keywords.items()})
