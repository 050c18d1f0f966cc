"""Recurrent layers with the calls that they have in the source. Flax's LSTM state is (c, h)."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx


class GRUCell(nnx.GRUCell):
    """A GRU cell with a second bias, which the reset gate scales along with the state."""

    def __init__(self, in_features: int, units: int, **options: Any) -> None:
        super().__init__(in_features, units, **options)
        self.dense_h.bias, self.dense_h.use_bias = nnx.Param(jnp.zeros(3 * units)), True


class DroppingGRUCell(GRUCell):
    """A GRU cell whose gates see the state times `keep`."""

    def __call__(self, h: Any, x: Any, keep: Any) -> Any:
        x_r, x_z, x_n = jnp.split(self.dense_i(x), 3, axis=-1)
        h_r, h_z, h_n = jnp.split(self.dense_h(h * keep), 3, axis=-1)
        r, z = nnx.sigmoid(x_r + h_r), nnx.sigmoid(x_z + h_z)
        return (z * h + (1 - z) * self.activation_fn(x_n + r * h_n),) * 2


class ResetFirstGRUCell(nnx.GRUCell):
    """A GRU cell whose reset gate acts on the state before the product."""

    reset_after = False

    def __call__(self, h: Any, x: Any, keep: Any = 1) -> Any:
        x_r, x_z, x_n = jnp.split(self.dense_i(x), 3, axis=-1)
        w_r, w_z, w_n = jnp.split(self.dense_h.kernel[...], 3, axis=-1)
        r, z = nnx.sigmoid(x_r + h * keep @ w_r), nnx.sigmoid(x_z + h * keep @ w_z)
        return (z * h + (1 - z) * self.activation_fn(x_n + r * h * keep @ w_n),) * 2


def without_bias(cell: Any) -> Any:
    """A recurrent cell with its biases taken out."""
    for linear in (cell.dense_i, cell.dense_h):
        linear.bias, linear.use_bias = None, False
    return cell


def final_states(steps: Any) -> Any:
    """From the steps of a bidirectional layer, the last state of each direction."""
    half = steps.shape[-1] // 2
    return jnp.concatenate([steps[:, -1, :half], steps[:, 0, half:]], axis=-1)


class StackedRNN(nnx.Module):
    """Recurrent layers, whose state is (layers * directions, batch, units), or a pair (h, c).

    Without `returns`, which is "steps" or "summary", it gives the steps and the state.
    With `packed`, a batch and its lengths may stand in the place of the steps.
    """

    def __init__(
        self,
        make_cell: Any,
        in_features: int,
        depth: int = 1,
        dropout: Any = None,
        bidirectional: bool = False,
        batch_first: bool = True,
        is_lstm: bool = False,
        packed: bool = False,
        returns: str | None = None,
    ) -> None:
        self.batch_first, self.packed, self.returns = batch_first, packed, returns
        self.directions, self.is_lstm = 2 if bidirectional else 1, is_lstm
        self.rnns, self.dropout = nnx.List(), dropout
        for _ in range(depth):
            cells = [make_cell(in_features) for _ in range(self.directions)]
            self.rnns += [
                nnx.RNN(cell, return_carry=True, reverse=way == 1, keep_order=True)
                for way, cell in enumerate(cells)
            ]
            in_features = sum(cell.hidden_features for cell in cells)

    def __call__(self, x: Any, *, state: Any = None) -> Any:
        x, lengths = x if self.packed and isinstance(x, tuple) else (x, None)
        x = x if self.batch_first or lengths is not None else x.swapaxes(0, 1)
        if state is not None:
            starts = [*zip(state[1], state[0])] if self.is_lstm else state
        finals: list[Any] = []
        for first in range(0, len(self.rnns), self.directions):
            if self.dropout is not None:
                x = self.dropout(x) if first else x
            results = [
                self.rnns[at](
                    x, initial_carry=None if state is None else starts[at], seq_lengths=lengths
                )
                for at in range(first, first + self.directions)
            ]
            x = jnp.concatenate([steps for _, steps in results], axis=-1)
            finals += [carry for carry, _ in results]
        final = jax.tree.map(lambda *parts: jnp.stack(parts), *finals)
        final = final[::-1] if self.is_lstm else final
        if self.returns == "summary":
            return jnp.concatenate((final[0] if self.is_lstm else final)[-self.directions :], -1)
        if lengths is not None:
            x = x, lengths
        elif not self.batch_first:
            x = x.swapaxes(0, 1)
        return x if self.returns == "steps" else (x, final)


def unpack(packed: Any, batch_first: bool = True, value: float = 0.0, length: Any = None) -> Any:
    """The batch, padded to `length` or else to its longest row, and the lengths."""
    x, lengths = packed
    at = jnp.arange(int(lengths.max()) if length is None else length)
    x = jnp.where((at < lengths[:, None])[..., None], x[:, at], value)
    return x if batch_first else x.swapaxes(0, 1), lengths


class Step(nnx.Module):
    """One step of a cell: from an input and a state, or zeros, to the next state."""

    def __init__(self, cell: Any, is_lstm: bool = False) -> None:
        self.cell, self.is_lstm = cell, is_lstm

    def __call__(self, x: Any, *, state: Any = None) -> Any:
        if state is None:
            zeros = jnp.zeros((len(x), self.cell.hidden_features), x.dtype)
            state = (zeros, zeros) if self.is_lstm else zeros
        return self.cell(state[::-1], x)[0][::-1] if self.is_lstm else self.cell(state, x)[0]


class ListStep(nnx.Module):
    """One step of a cell, from an input and a list of states to an output and such a list."""

    def __init__(self, cell: Any, is_lstm: bool = False) -> None:
        self.cell, self.is_lstm = cell, is_lstm

    def __call__(self, x: Any, states: Any) -> Any:
        states = jax.tree.leaves(states)
        carry, output = self.cell(states[::-1] if self.is_lstm else states[0], x)
        return output, [output, carry[0]] if self.is_lstm else [output]


class Recurrent(nnx.Module):
    """Runs a cell over (batch, steps, features). A masked step repeats the one before."""

    takes_mask = True

    def __init__(
        self,
        cell: Any,
        is_lstm: bool = False,
        sequences: bool = False,
        states: bool = False,
        backwards: bool = False,
        dropout: Any = None,
        state_dropout: Any = None,
    ) -> None:
        self.cell, self.sequences, self.backwards = cell, sequences, backwards
        self.is_lstm, self.states = is_lstm, states
        self.dropout, self.state_dropout = dropout, state_dropout

    def __call__(self, x: Any, *, initial_state: Any = None, mask: Any = None) -> Any:
        def step(old: Any, inputs: Any) -> Any:
            if self.state_dropout is None:
                new = self.cell(old[0], inputs[0])
            elif self.is_lstm:
                new = self.cell((old[0][0], old[0][1] * keep), inputs[0])
            elif isinstance(self.cell, nnx.GRUCell):
                new = self.cell(old[0], inputs[0], keep)
            else:
                new = self.cell(old[0] * keep, inputs[0])
            if mask is not None:
                new = jax.tree.map(lambda a, b: jnp.where(inputs[1][:, None], a, b), new, old)
            return new, new[1]

        zeros = jnp.zeros((len(x), self.cell.hidden_features), x.dtype)
        start = (zeros, zeros) if self.is_lstm else zeros
        if initial_state is not None:
            parts = jax.tree.leaves(initial_state)
            start = (parts[1], parts[0]) if self.is_lstm else parts[0]
        if self.dropout is not None:
            x = self.dropout(x)
        if self.state_dropout is not None:
            keep = self.state_dropout(jnp.ones_like(zeros))
        by_step = jax.tree.map(lambda a: a.swapaxes(0, 1), (x, mask))
        final, steps = jax.lax.scan(step, (start, zeros), by_step, reverse=self.backwards)
        steps = (steps[::-1] if self.backwards else steps).swapaxes(0, 1)
        output = steps if self.sequences else final[1]
        return (output, *jax.tree.leaves(final[0])[::-1]) if self.states else output


class Bidirectional(nnx.Module):
    """A `Recurrent` layer and a second one that reads backwards. Masked steps give zeros."""

    takes_mask = True

    def __init__(
        self,
        ahead: Any,
        back: Any,
        merge: str = "concat",
        steps: bool = False,
        with_states: bool = False,
    ) -> None:
        self.ahead, self.back = ahead, back
        self.merge, self.steps, self.with_states = merge, steps, with_states

    def __call__(self, x: Any, *, initial_state: Any = None, mask: Any = None) -> Any:
        half = len(initial_state) // 2 if initial_state else 0
        a = self.ahead(x, initial_state=initial_state and initial_state[:half], mask=mask)
        b = self.back(x, initial_state=initial_state and initial_state[half:], mask=mask)
        if self.with_states:
            (a, *ahead), (b, *back) = a, b
        if self.steps:
            a, b = (y if mask is None else y * mask[..., None] for y in (a, b[:, ::-1]))
        if self.merge == "pair":
            return (a, b, *ahead, *back) if self.with_states else (a, b)
        if self.merge == "concat":
            output = jnp.concatenate([a, b], axis=-1)
        else:
            output = {"sum": a + b, "mul": a * b, "ave": (a + b) / 2}[self.merge]
        return (output, *ahead, *back) if self.with_states else output


def masked_mean(x: Any, mask: Any, keepdims: bool = False) -> Any:
    """The mean over the steps that the mask keeps."""
    return x.mean(1, keepdims=keepdims, where=None if mask is None else mask[..., None] != 0)


class MaskedMean(nnx.Module):
    """The mean over the steps that the mask keeps."""

    takes_mask = True

    def __init__(self, keepdims: bool = False) -> None:
        self.keepdims = keepdims

    def __call__(self, x: Any, mask: Any = None) -> Any:
        return masked_mean(x, mask, self.keepdims)


class Masking(nnx.Module):
    """Zeroes the steps whose features all equal `mask_value`."""

    def __init__(self, mask_value: float = 0.0) -> None:
        self.mask_value = mask_value

    def __call__(self, x: Any) -> Any:
        return x * (x != self.mask_value).any(-1, keepdims=True)
