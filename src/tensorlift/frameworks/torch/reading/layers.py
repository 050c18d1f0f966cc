"""`torch.nn`'s layers, and their twins in `torch.nn.functional`."""

from __future__ import annotations

import functools
from typing import Any

from torch import nn
from torch.nn import functional

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.torch.reading.dialect import DIALECT, reads
from tensorlift.frameworks.torch.reading.pooling import extended
from tensorlift.frameworks.torch.reading.registering import FIRST, in_each_rank
from tensorlift.lifting.rules import applied, require, series
from tensorlift.passes.chains import as_ops
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, same, to_node, type_of
from tensorlift.pivot.evidence import compact, entries, examples, fixed, known, was
from tensorlift.pivot.models import Training
from tensorlift.pivot.notes import note

# Dropout


@reads(nn.Dropout)
def _dropout(p: Any = 0.5, inplace: Any = False) -> Any:
    return ops.dropout.layer(rate=p)


@in_each_rank("Dropout")
def _channel_dropout(rank: int, p: Any = 0.5, inplace: Any = False) -> Any:
    return ops.channel_dropout.layer(rate=p, rank=rank, **FIRST)


def _functional_dropout(
    layer: Any, input: Code, p: Any = 0.5, training: Any = True, inplace: Any = False
) -> Any:
    if isinstance(to_node(training), Training):
        return as_ops(to_node(reads.get(layer)(p)), to_node(input))  # type: ignore[misc]
    if same(training, False):
        return input
    raise UnsupportedError(
        "this dropout does not follow the model's mode", help="pass `training=self.training`"
    )


for _name in ("", "1d", "2d", "3d"):
    _rule = functools.partial(_functional_dropout, getattr(nn, f"Dropout{_name}"))
    reads(getattr(functional, f"dropout{_name}"))(_rule)


# Layers with weights


@reads(nn.Linear)
def _linear(in_features: Any, out_features: Any, bias: Any = True) -> Any:
    return ops.dense.layer(in_features=in_features, out_features=out_features, bias=bias)


@DIALECT.layer_calls(nn.Linear)
def _call_linear(layer: Code, input: Code) -> Any:
    if getattr(type_of(input), "rank", None) != 1:
        return applied(layer, input)
    # Other frameworks' layers want a batch.
    return ops.squeeze(applied(layer, ops.expand_dims(input, axis=0)), axis=0)


@in_each_rank("Conv")
def _conv(
    rank: int,
    in_channels: Any,
    out_channels: Any,
    kernel_size: Any,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
    bias: Any = True,
    padding_mode: Any = "zeros",
) -> Any:
    before = []
    if not same(fixed(padding_mode), "zeros"):
        if was(padding, str):
            require("padding", padding, 1)
        amounts = tuple((cells, cells) for cells in entries(padding, rank))
        before, padding = [extended(rank, amounts, padding_mode)], 0
    made = ops.conv.layer(
        rank=rank, in_channels=in_channels, out_channels=out_channels, kernel=kernel_size,
        stride=stride, padding=padding, dilation=dilation, groups=groups, bias=bias, **FIRST,
    )  # fmt: skip
    return series(*before, made)


@in_each_rank("ConvTranspose")
def _conv_transpose(
    rank: int,
    in_channels: Any,
    out_channels: Any,
    kernel_size: Any,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: Any = 1,
    bias: Any = True,
    dilation: Any = 1,
) -> Any:
    settings = dict(
        rank=rank, in_channels=in_channels, out_channels=out_channels, kernel=kernel_size,
        stride=stride, padding=padding, output_padding=output_padding, bias=bias, **FIRST,
    )  # fmt: skip
    if same(known(groups), 1) and same(compact(known(dilation)), 1):
        return ops.conv_transpose.layer(**settings)
    return ops.grouped_conv_transpose.layer(**settings, groups=groups, dilation=dilation)


def _affine(affine: Any, bias: Any) -> Any:
    return affine if bias or not affine else "scale"


@in_each_rank("BatchNorm")
def _batch_norm(
    rank: int,
    num_features: Any,
    eps: Any = 1e-5,
    momentum: Any = 0.1,
    affine: Any = True,
    track_running_stats: Any = True,
    *,
    bias: Any = True,
) -> Any:
    require("track_running_stats", track_running_stats, True)
    if None in examples(momentum):
        require("momentum", None, 0.1)
    # The 1d layer also takes rows without a spatial axis.
    return ops.batch_norm.layer(
        rank=None if rank == 1 else rank, in_channels=num_features, epsilon=eps, momentum=momentum,
        affine=_affine(affine, bias), **FIRST,
    )  # fmt: skip


@reads(nn.GroupNorm)
def _group_norm(
    num_groups: Any, num_channels: Any, eps: Any = 1e-5, affine: Any = True, *, bias: Any = True
) -> Any:
    return ops.group_norm.layer(
        rank=None, in_channels=num_channels, groups=num_groups, epsilon=eps,
        affine=_affine(affine, bias), **FIRST,
    )  # fmt: skip


@in_each_rank("InstanceNorm")
def _instance_norm(
    rank: int,
    num_features: Any,
    eps: Any = 1e-5,
    momentum: Any = 0.1,
    affine: Any = False,
    track_running_stats: Any = False,
) -> Any:
    require("track_running_stats", track_running_stats, False)
    return ops.group_norm.layer(
        rank=rank, in_channels=num_features, groups=None, epsilon=eps, affine=affine, **FIRST
    )


@reads(nn.SyncBatchNorm)
def _shared_batch_norm(
    num_features: Any, eps: Any = 1e-5, momentum: Any = 0.1, affine: Any = True
) -> Any:
    note("declared", "synchronized", "each device keeps to its own batch statistics")
    return _batch_norm(1, num_features, eps, momentum, affine)


# A lazy layer is the plain one without its first argument, which Keras does not ask for either.
for _name, _lazy in vars(nn).items():
    if _name.startswith("Lazy") and (_plain_rule := reads.get(getattr(nn, _name[4:]))):
        # A lazy instance norm has other defaults than its twin.
        _own = {"affine": True, "track_running_stats": True} if "Instance" in _name else {}
        reads(_lazy)(functools.partial(_plain_rule, None, **_own))


@reads(nn.Bilinear)
def _bilinear(in1_features: Any, in2_features: Any, out_features: Any, bias: Any = True) -> Any:
    return ops.bilinear.layer(
        first=in1_features, second=in2_features, out_features=out_features, bias=bias
    )


@reads(nn.LayerNorm)
def _layer_norm(
    normalized_shape: Any, eps: Any = 1e-5, elementwise_affine: Any = True, bias: Any = True
) -> Any:
    if isinstance(normalized_shape, tuple | list):
        axes = len(normalized_shape)
    else:
        axes = len(examples(normalized_shape)[0]) if was(normalized_shape, tuple | list) else 1
    affine = bool(elementwise_affine)
    return ops.layer_norm.layer(
        axes=axes, shape=normalized_shape, epsilon=eps, scale=affine, bias=affine and bias
    )


@reads(nn.Embedding)
def _embedding(
    num_embeddings: Any, embedding_dim: Any, padding_idx: Any = None, *, sparse: Any = False
) -> Any:
    return ops.embedding.layer(count=num_embeddings, width=embedding_dim, padding_index=padding_idx)


@reads(nn.EmbeddingBag)
def _bag(
    num_embeddings: Any, embedding_dim: Any, *, mode: Any = "mean", sparse: Any = False
) -> Any:
    require("mode", mode, "mean", "sum", "max")
    pooled = getattr(ops, f"reduce_{fixed(mode)}").layer(axis=1)
    return series(_embedding(num_embeddings, embedding_dim), pooled)


def _recurrent(
    cell: str,
    input_size: Any,
    hidden_size: Any,
    num_layers: Any = 1,
    bias: Any = True,
    batch_first: Any = False,
    dropout: Any = 0,
    bidirectional: Any = False,
) -> Any:
    return ops.recurrent.layer(
        cell=cell, in_features=input_size, units=hidden_size, layers=num_layers, bias=bias,
        batch_first=batch_first, dropout=dropout, bidirectional=bidirectional,
    )  # fmt: skip


reads(nn.LSTM)(functools.partial(_recurrent, "lstm"))
reads(nn.GRU)(functools.partial(_recurrent, "gru"))


@reads(nn.RNN)
def _rnn(
    input_size: Any,
    hidden_size: Any,
    num_layers: Any = 1,
    nonlinearity: Any = "tanh",
    **others: Any,
) -> Any:
    return _recurrent(fixed(nonlinearity), input_size, hidden_size, num_layers, **others)


# Shapes


@reads(nn.Flatten)
def _flatten(start_dim: Any = 1, end_dim: Any = -1) -> Any:
    return ops.flatten.layer(start=start_dim, end=end_dim)


@reads(nn.Unflatten)
def _unflatten(dim: Any, unflattened_size: Any) -> Any:
    if not same(dim, 1):
        return ops.unflatten.layer(axis=dim, sizes=unflattened_size)
    return ops.reshape_rows.layer(shape=unflattened_size)


@reads(functional.normalize)
def _normalize(input: Code, p: Any = 2, dim: Any = 1, eps: Any = 1e-12) -> Any:
    require("p", p, 2)
    return ops.normalize(input, axis=dim, epsilon=eps)
