"""Padding of every kind, and the derivatives of pooling."""

from typing import Any

import torch

from tensorlift.printing.eager.helpers.geometry import padded_layout, window_parts


def pad(x: Any, value: Any, padding: Any, interior: Any = None) -> Any:
    """`x` with `value` around it and between its elements. Negative `padding` crops."""
    shape, placed, kept = padded_layout(x.shape, padding, interior)
    value = torch.as_tensor(value, dtype=x.dtype, device=x.device)
    result = value.expand(shape).clone(memory_format=torch.contiguous_format)
    result[placed] = x
    return result[kept]


def at_pooled(
    x: Any, values: Any, window: Any, strides: Any, dilation: Any = None, largest: bool = True
) -> Any:
    """`values` at the first largest, or else smallest, element of each window of `x`."""
    rivals = torch.stack(window_parts(x, window, strides, dilation))
    winner = rivals.argmax(0, keepdim=True) if largest else rivals.argmin(0, keepdim=True)
    return torch.stack(window_parts(values, window, strides, dilation)).gather(0, winner)[0]


def pool_gradient(x: Any, d_pooled: Any, window: Any, strides: Any, largest: bool = True) -> Any:
    """Adds each of `d_pooled` at the first largest, or else smallest, element of its window."""
    places = torch.arange(x.numel(), device=x.device).reshape(x.shape)
    winners = at_pooled(x, places, window, strides, largest=largest)
    d_x = d_pooled.new_zeros(x.numel()).index_add(0, winners.flatten(), d_pooled.flatten())
    return d_x.reshape(x.shape)
