"""The recurrent cells and the attention of `equinox.nn`."""

from __future__ import annotations

import ast
import functools
from typing import Any

from equinox import nn

from tensorlift.frameworks.equinox.reading.composites import composite
from tensorlift.frameworks.equinox.reading.dialect import DIALECT, reads
from tensorlift.frameworks.equinox.reading.layers import require_single_precision
from tensorlift.lifting.rules import applied
from tensorlift.passes.references import References
from tensorlift.pivot import ops
from tensorlift.pivot.code import OMIT, Code, compare, conditional, same, to_node, unless
from tensorlift.pivot.definitions import attributes_of
from tensorlift.pivot.evidence import compact, examples, known
from tensorlift.pivot.info import clone, info, inherit
from tensorlift.pivot.models import Program
from tensorlift.pivot.nodes import NewLayer
from tensorlift.pivot.notes import note


def _cell(
    cell: str, input_size: Any, hidden_size: Any, use_bias: Any = True, dtype: Any = None
) -> Any:
    require_single_precision(dtype)
    if cell == "gru":
        message = "the reset and update gates get two biases for one, so their sum moves faster"
        note("declared", "recurrent-bias", message)
    return ops.recurrent_cell.layer(
        cell=cell, in_features=input_size, units=hidden_size, bias=use_bias
    )


reads(nn.GRUCell)(functools.partial(_cell, "gru"))
reads(nn.LSTMCell)(functools.partial(_cell, "lstm"))


@DIALECT.layer_calls(nn.GRUCell, nn.LSTMCell)
def _call_cell(layer: Code, input: Any, hidden: Any) -> Any:
    return applied(layer, input, state=hidden)


@reads(nn.RotaryPositionalEmbedding)
def _rotary(embedding_size: Any, theta: Any = 10000.0, dtype: Any = None) -> Any:
    require_single_precision(dtype)
    return composite("RotaryPositionalEmbedding", embedding_size, unless(theta, 10000.0))


def _or_else(size: Any, default: Any) -> Any:
    if known(size) is None:
        return default
    optional = any(seen is None for seen in examples(size))
    return conditional(compare(size, ast.Is, None), default, size) if optional else size


@reads(nn.MultiheadAttention)
def _attention(
    num_heads: Any, query_size: Any, key_size: Any = None, value_size: Any = None,
    output_size: Any = None, qk_size: Any = None, vo_size: Any = None, use_query_bias: Any = False,
    use_key_bias: Any = False, use_value_bias: Any = False, use_output_bias: Any = False,
    dropout_p: Any = 0.0, inference: Any = False, dtype: Any = None,
) -> Any:  # fmt: skip
    require_single_precision(dtype)
    biases = (use_query_bias, use_key_bias, use_value_bias, use_output_bias)
    usual = query_size // num_heads
    return ops.head_attention.layer(
        in_features=query_size, key_features=_or_else(key_size, query_size),
        value_features=_or_else(value_size, query_size), heads=num_heads, rate=dropout_p,
        out_features=None if output_size is None else _or_else(output_size, query_size),
        bias=compact(biases),
        key_size=_or_else(qk_size, usual),
        value_size=None if qk_size is vo_size is None else _or_else(vo_size, usual),
    )  # fmt: skip


@DIALECT.layer_calls(nn.MultiheadAttention)
def _call_attention(
    layer: Code, query: Any, key_: Any, value: Any, mask: Any = None, *, inference: Any = None,
    deterministic: Any = None, process_heads: Any = None,
) -> Any:  # fmt: skip
    flag = inference if deterministic is None else deterministic
    options = {"mask": mask, "inference": flag, "process_heads": process_heads}
    given = {name: OMIT if option is None else option for name, option in options.items()}
    return applied(layer, query, value, key_, **given)


@DIALECT.openers.append
def _settle_attention(program: Program) -> None:
    """Gives a class of its own to each attention that the targets' layers cannot stand for."""
    references = References(program)
    for layer in references.nodes:
        if not isinstance(layer, NewLayer) or layer.definition is not ops.head_attention:
            continue
        calls = [c for c in references.applications() if layer in references.sources(c.callee)]
        options = {entry.arg for call in calls for entry in call.keywords}
        given = attributes_of(layer)
        if isinstance(given["bias"], tuple) or "process_heads" in options:
            for name, usual in (("out_features", "in_features"), ("value_size", "key_size")):
                given[name] = given[usual] if given[name] is None else given[name]
            sizes = ("in_features", "key_features", "value_features", "out_features")
            biases = given["bias"] if isinstance(given["bias"], tuple) else (given["bias"],) * 4
            made = composite(
                "MultiheadAttention", given["heads"], tuple(given[name] for name in sizes),
                given["key_size"], given["value_size"], biases, unless(given["rate"], 0),
            )  # fmt: skip
            stand_in = clone(to_node(made))
            info(stand_in).site = info(layer).site
            references.replace(layer, inherit(stand_in, layer))
            continue
        if "mask" in options:
            layer.attributes.append(ast.keyword("empty_rows", ast.Constant("mean")))
        for call in calls:
            if isinstance(call.args[1], ast.Name) and same(*map(Code, call.args[1:])):
                del call.args[2:]
