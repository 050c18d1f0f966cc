"""What generated PyTorch models may need besides `torch.nn`. Each is copied in where it is used."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn


class Permute(nn.Module):
    """Reorders the axes."""

    def __init__(self, *dims: int) -> None:
        super().__init__()
        self.dims = dims

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.permute(self.dims)


class Lambda(nn.Module):
    """A function as a module."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Any) -> Any:
        return self.function(x)


class Reshape(nn.Module):
    """Reshapes each example of the batch."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.shape = shape

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.reshape(x.shape[0], *self.shape)


def make_activation(activation: Any, dim: int = -1) -> nn.Module:
    """The module for an activation that is given by its name in Keras, as a function, or not."""
    if callable(activation):
        return activation if isinstance(activation, nn.Module) else Lambda(activation)
    name = (activation or "linear").replace("_", "").replace("silu", "swish")
    special = {"linear": nn.Identity(), "swish": nn.SiLU(), "leakyrelu": nn.LeakyReLU(0.2)}
    special |= {"softmax": nn.Softmax(dim), "logsoftmax": nn.LogSoftmax(dim), "glu": nn.GLU(dim)}
    special |= {"exponential": Lambda(torch.exp)}
    return special.get(name) or {key.lower(): kind for key, kind in vars(nn).items()}[name]()


class SamePadding(nn.Module):
    """Pads so that a window leaves `ceil(size / stride)` cells. An odd cell goes at the end."""

    def __init__(self, window: Any, stride: Any, value: float = 0.0) -> None:
        super().__init__()
        self.window, self.stride, self.value = window, stride, value

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        amounts: list[int] = []
        for axis, size in enumerate(x.shape[2:]):
            window = self.window if isinstance(self.window, int) else self.window[axis]
            stride = self.stride if isinstance(self.stride, int) else self.stride[axis]
            total = max(window - 1 - (size - 1) % stride, 0)
            amounts = [total // 2, total - total // 2, *amounts]
        return F.pad(x, amounts, value=self.value)


class SameAveragePool(nn.Module):
    """Average pooling to `ceil(size / stride)` cells, in which the padding does not count."""

    def __init__(self, pool: nn.Module) -> None:
        super().__init__()
        self.pad, self.pool = SamePadding(pool.kernel_size, pool.stride), pool

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.pool(self.pad(x)) / self.pool(self.pad(torch.ones_like(x[:1, :1])))


class Steps(nn.Module):
    """Takes the output at every step from a recurrent layer's result."""

    def forward(self, result: Any) -> torch.Tensor:
        return result[0]


class FinalState(nn.Module):
    """Takes the final hidden state from a recurrent layer's result, its directions side by side."""

    def forward(self, result: Any) -> torch.Tensor:
        hidden = result[1][0] if isinstance(result[1], tuple) else result[1]
        return hidden.transpose(0, 1).flatten(1)


class StepDropout(nn.Dropout1d):
    """Dropout of (batch, steps, features) that keeps one mask for all steps."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return super().forward(x.transpose(1, 2)).transpose(1, 2)


class GaussianNoise(nn.Module):
    """Adds normal noise in training."""

    def __init__(self, deviation: float) -> None:
        super().__init__()
        self.deviation = deviation

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.deviation * torch.randn_like(x) if self.training else x


class GaussianDropout(nn.Module):
    """Multiplies by normal noise around 1 in training."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.deviation = (rate / (1 - rate)) ** 0.5

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x * (1 + self.deviation * torch.randn_like(x)) if self.training else x


class PositionPReLU(nn.Module):
    """A leaky ReLU with a learned slope for each position. `shape` has the channels last."""

    def __init__(
        self, shape: tuple[int, ...], start: float = 0.0, channels_first: bool = False
    ) -> None:
        super().__init__()
        self.slope = nn.Parameter(torch.full(shape, float(start)))
        self.channels_first = channels_first

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        slope = self.slope.movedim(-1, 0) if self.channels_first else self.slope
        return F.relu(x) - slope * F.relu(-x)


def mirror(x: torch.Tensor, amounts: Any, repeat_edge: bool = False) -> torch.Tensor:
    """Pads the last axes, by a pair each, with their mirror images."""
    skip = 0 if repeat_edge else 1
    for dim, (before, after) in enumerate(amounts, start=-len(amounts)):
        start, end = x.narrow(dim, skip, before), x.narrow(dim, x.shape[dim] - skip - after, after)
        x = torch.cat([start.flip(dim), x, end.flip(dim)], dim) if before or after else x
    return x


def extend(x: torch.Tensor, amounts: Any, wrap: bool = False) -> torch.Tensor:
    """Pads the last axes, by a pair each, with their outermost cells or by wrapping around."""
    for dim, (before, after) in enumerate(amounts, start=-len(amounts)):
        size = x.shape[dim]
        cells = torch.arange(-before, size + after, device=x.device)
        x = x.index_select(dim, cells % size if wrap else cells.clamp(0, size - 1))
    return x


class Lazy(nn.Module):
    """Makes a layer for its first input. Call the model once before you make an optimizer."""

    def __init__(self, make: Callable[..., nn.Module]) -> None:
        super().__init__()
        self.make = make
        self.layer: nn.Module | None = None

    def forward(self, *inputs: Any, **keywords: Any) -> Any:
        if self.layer is None:
            count = self.make.__code__.co_argcount  # A key that is left out is the value.
            given = (*inputs, inputs[-1], inputs[-1])[:count]
            self.layer = self.make(*given).to(inputs[0].device).train(self.training)
        return self.layer(*inputs, **keywords)


class TimeDistributed(nn.Sequential):
    """Runs its layers on each step of (batch, steps, ...)."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        run = super().forward
        if self.training:  # Each step has batch statistics of its own.
            return torch.stack([run(step) for step in x.unbind(1)], dim=1)
        return run(x.flatten(0, 1)).unflatten(0, x.shape[:2])


def convolve(x: torch.Tensor, weight: torch.Tensor, **options: Any) -> torch.Tensor:
    """A convolution with as many groups as the shapes call for."""
    function = (F.conv1d, F.conv2d, F.conv3d)[x.ndim - 3]
    return function(x, weight, groups=x.shape[1] // weight.shape[1], **options)


def add_bias(x: torch.Tensor, bias: Any) -> torch.Tensor:
    """`x + bias`, if there is one."""
    return x if bias is None else x + bias
