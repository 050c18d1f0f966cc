"""Recurrent and attention layers for generated PyTorch models, copied in where they are used."""

import copy
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn


class LSTMCell(nn.LSTMCell):
    """An LSTM cell with another activation in the place of `tanh`."""

    def __init__(self, in_features: int, units: int, activation: Any, bias: bool = True) -> None:
        super().__init__(in_features, units, bias)
        self.activation = activation

    def forward(self, x: torch.Tensor, state: Any) -> Any:
        gates = F.linear(x, self.weight_ih, self.bias_ih)
        i, f, g, o = (gates + F.linear(state[0], self.weight_hh, self.bias_hh)).chunk(4, dim=1)
        c = f.sigmoid() * state[1] + i.sigmoid() * self.activation(g)
        return o.sigmoid() * self.activation(c), c


class GRUCell(nn.GRUCell):
    """A GRU cell whose reset gate may act before the product, or that has another activation."""

    def __init__(
        self, *args: Any, activation: Any = None, reset_after: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.activation, self.reset_after = activation, reset_after

    def forward(self, x: torch.Tensor, h: torch.Tensor, *, keep: Any = None) -> torch.Tensor:
        kept = h if keep is None else h * keep
        x_r, x_z, x_n = F.linear(x, self.weight_ih, self.bias_ih).chunk(3, dim=1)
        h_r, h_z, h_n = F.linear(kept, self.weight_hh, self.bias_hh).chunk(3, dim=1)
        r, z = (x_r + h_r).sigmoid(), (x_z + h_z).sigmoid()
        if self.reset_after:
            h_n = r * h_n
        else:
            h_n = F.linear(r * kept, self.weight_hh, self.bias_hh).chunk(3, dim=1)[2]
        return z * h + (1 - z) * (self.activation or torch.tanh)(x_n + h_n)


class Step(nn.Module):
    """One step of a cell, from an input and a list of states to an output and such a list."""

    def __init__(self, cell: Any, is_lstm: bool = False) -> None:
        super().__init__()
        self.cell, self.is_lstm = cell, is_lstm

    def forward(self, x: torch.Tensor, states: Any) -> Any:
        new = [*self.cell(x, tuple(states))] if self.is_lstm else [self.cell(x, *states)]
        return new[0], new


class Recurrent(nn.Module):
    """Runs a cell over (batch, steps, features). A masked step repeats the one before."""

    takes_mask = True

    def __init__(
        self,
        cell: Any,
        is_lstm: bool = False,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        dropout: float = 0.0,
        state_dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.cell, self.return_sequences, self.go_backwards = cell, return_sequences, go_backwards
        self.is_lstm, self.return_state = is_lstm, return_state
        self.dropout, self.state_dropout = dropout, state_dropout

    def _dropped_step(self, x: torch.Tensor, state: Any, keep: torch.Tensor) -> Any:
        if isinstance(self.cell, nn.LSTMCell):
            return self.cell(x, (state[0] * keep, state[1]))
        if isinstance(self.cell, nn.GRUCell):
            return [self.cell(x, state[0], keep=keep)]
        return [self.cell(x, state[0] * keep)]

    def forward(self, x: torch.Tensor, *, initial_state: Any = None, mask: Any = None) -> Any:
        state = [x.new_zeros(x.shape[0], self.cell.hidden_size)] * (2 if self.is_lstm else 1)
        if initial_state is not None:
            state = [initial_state] if torch.is_tensor(initial_state) else initial_state
        if self.dropout:  # It draws once, for all steps.
            x = x * F.dropout(torch.ones_like(x[:, :1]), self.dropout, self.training)
        if self.state_dropout:
            keep = F.dropout(torch.ones_like(state[0]), self.state_dropout, self.training)
        outputs = []
        for t in range(x.shape[1])[:: -1 if self.go_backwards else 1]:
            if self.state_dropout:
                new = self._dropped_step(x[:, t], state, keep)
            else:
                new = self.cell(x[:, t], state) if self.is_lstm else [self.cell(x[:, t], *state)]
            state = new if mask is None else [a.where(mask[:, [t]], b) for a, b in zip(new, state)]
            outputs.append(state[0])
        if initial_state is not None and mask is not None:  # Before any step, the output is zero.
            begun = (mask.flip(1) if self.go_backwards else mask).cumsum(1) > 0
            outputs = [step * begun[:, t, None] for t, step in enumerate(outputs)]
        output = torch.stack(outputs, dim=1) if self.return_sequences else outputs[-1]
        return (output, *state) if self.return_state else output


class Bidirectional(nn.Module):
    """A `Recurrent` layer and a second one that reads backwards. Masked steps give zeros."""

    takes_mask = True

    def __init__(
        self, layer: Any, merge: str = "concat", steps: bool = False, states: bool = False
    ) -> None:
        super().__init__()
        self.ahead, self.back = layer, copy.deepcopy(layer)
        self.merge, self.steps, self.states = merge, steps, states
        self.back.cell.reset_parameters()

    def forward(self, x: torch.Tensor, *, initial_state: Any = None, mask: Any = None) -> Any:
        half = len(initial_state) // 2 if initial_state else 0
        a = self.ahead(x, initial_state=initial_state and initial_state[:half], mask=mask)
        behind = None if mask is None else mask.flip(1)
        b = self.back(x.flip(1), initial_state=initial_state and initial_state[half:], mask=behind)
        if self.states:
            (a, *ahead), (b, *back) = a, b
        if self.steps:
            a, b = (y if mask is None else y * mask[..., None] for y in (a, b.flip(1)))
        if self.merge == "pair":
            return (a, b, *ahead, *back) if self.states else (a, b)
        if self.merge == "concat":
            output = torch.cat([a, b], dim=-1)
        else:
            output = {"sum": a + b, "mul": a * b, "ave": (a + b) / 2}[self.merge]
        return (output, *ahead, *back) if self.states else output


def masked_mean(x: torch.Tensor, mask: Any, keepdim: bool = False) -> torch.Tensor:
    """The mean over the steps that the mask keeps."""
    if mask is None:
        return x.mean(1, keepdim)
    return (x * mask[..., None]).sum(1, keepdim) / mask[..., None].sum(1, keepdim)


class MaskedMean(nn.Module):
    """The mean over the steps that the mask keeps."""

    takes_mask = True

    def __init__(self, keepdim: bool = False) -> None:
        super().__init__()
        self.keepdim = keepdim

    def forward(self, x: torch.Tensor, mask: Any = None) -> torch.Tensor:
        return masked_mean(x, mask, self.keepdim)


class Masking(nn.Module):
    """Zeroes the steps whose features all equal `mask_value`."""

    def __init__(self, mask_value: float = 0.0) -> None:
        super().__init__()
        self.mask_value = mask_value

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x * (x != self.mask_value).any(-1, keepdim=True)


class MaskedSequential(nn.Sequential):
    """Tells the first layer that takes a mask which steps are padding."""

    def forward(self, x: Any) -> Any:
        mask = None
        for layer in self:
            if isinstance(layer, nn.Embedding):
                mask = x != 0
            elif hasattr(layer, "mask_value"):
                mask = (x != layer.mask_value).any(-1)
            if hasattr(layer, "takes_mask"):
                x, mask = layer(x, mask=mask), None
            else:
                x = layer(x)
        return x


class PaddedSequential(nn.Sequential):
    """Tells the first layer that takes a mask which of the ids are not 0, the padding."""

    def forward(self, x: Any) -> Any:
        mask = x != 0
        for layer in self:
            takes = hasattr(layer, "takes_mask")
            x, mask = (layer(x, mask=mask), None) if takes else (layer(x), mask)
        return x


class MultiHeadAttention(nn.Module):
    """Attention whose heads have any size. Takes query, value, key; true in a mask means kept."""

    def __init__(
        self,
        features: tuple[int, int, int],
        heads: int,
        key_size: int,
        value_size: Any = None,
        out_features: Any = None,
        dropout: float = 0.0,
        bias: bool = True,
        zero_empty: bool = True,
    ) -> None:
        super().__init__()
        self.heads, value_width = heads, heads * (value_size or key_size)
        self.query = nn.Linear(features[0], heads * key_size, bias)
        self.key = nn.Linear(features[2], heads * key_size, bias)
        self.value = nn.Linear(features[1], value_width, bias)
        self.output = nn.Linear(value_width, out_features or features[0], bias)
        self.dropout, self.zero_empty = dropout, zero_empty

    def forward(
        self,
        query: torch.Tensor,
        value: torch.Tensor,
        key: Any = None,
        *,
        mask: Any = None,
        query_mask: Any = None,
        value_mask: Any = None,
        key_mask: Any = None,
        causal: bool = False,
        return_scores: bool = False,
    ) -> Any:
        projected = self.query(query), self.key(value if key is None else key), self.value(value)
        q, k, v = (x.unflatten(-1, (self.heads, -1)).transpose(1, 2) for x in projected)
        if not return_scores and (
            mask is None and query_mask is None and value_mask is None and key_mask is None
        ):
            if self.dropout:
                rate = self.dropout if self.training else 0.0
                mixed = F.scaled_dot_product_attention(q, k, v, dropout_p=rate, is_causal=causal)
            else:
                mixed = F.scaled_dot_product_attention(q, k, v, is_causal=causal)
            return self.output(mixed.transpose(1, 2).flatten(2))
        scores = q @ k.mT * q.shape[-1] ** -0.5
        kept = torch.ones_like(scores, dtype=torch.bool)
        kept = kept.tril() if causal else kept
        if mask is not None:
            kept = kept & (mask[:, None] if mask.ndim == 3 else mask).bool()
        if query_mask is not None:
            kept = kept & query_mask[:, None, :, None].bool()
        if value_mask is not None:
            kept = kept & value_mask[:, None, None].bool()
        if key_mask is not None:
            kept = kept & key_mask[:, None, None].bool()
        weights = scores.masked_fill(~kept, -1e9).softmax(-1)
        if self.zero_empty and (self.dropout or return_scores):
            weights = weights * kept  # Otherwise a row without keys takes the mean of the values.
        mixed = (F.dropout(weights, self.dropout, self.training) if self.dropout else weights) @ v
        output = self.output(mixed.transpose(1, 2).flatten(2))
        return (output, weights) if return_scores else output


class Attention(nn.Module):
    """Attention without projections or heads. With `additive` features, it scores by sums."""

    def __init__(self, scaled: bool = False, dropout: float = 0.0, additive: Any = None) -> None:
        super().__init__()
        self.additive, self.dropout = additive, dropout
        self.scale = nn.Parameter(torch.ones(additive or ())) if scaled else 1.0

    def forward(
        self,
        query: torch.Tensor,
        value: torch.Tensor,
        key: Any = None,
        *,
        query_mask: Any = None,
        value_mask: Any = None,
        causal: bool = False,
        return_scores: bool = False,
    ) -> Any:
        key = value if key is None else key
        if self.additive:
            scores = (self.scale * torch.tanh(query[:, :, None] + key[:, None])).sum(-1)
        else:
            scores = query @ key.mT * self.scale
        kept = torch.ones_like(scores, dtype=torch.bool)
        kept = kept.tril() if causal else kept
        kept = kept if value_mask is None else kept & value_mask[:, None].bool()
        if causal or value_mask is not None:
            weights = scores.masked_fill(~kept, -1e9).softmax(-1) * kept
        else:
            weights = scores.softmax(-1)
        weights = F.dropout(weights, self.dropout, self.training) if self.dropout else weights
        output = weights @ value if query_mask is None else weights @ value * query_mask[..., None]
        return (output, weights) if return_scores else output
