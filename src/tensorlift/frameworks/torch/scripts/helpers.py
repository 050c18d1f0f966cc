"""What generated PyTorch scripts may need. Each is copied in where it is used."""

import itertools
from typing import Any

import numpy as np
import torch
from torch import nn


def as_tensor(values: Any) -> torch.Tensor:
    """An array or a table as a tensor, in single precision if it holds floats."""
    tensor = values if torch.is_tensor(values) else torch.tensor(np.asarray(values))
    return tensor.float() if tensor.dtype == torch.float64 else tensor


def scheduled(optimizer: Any, schedule: Any) -> Any:
    """`optimizer`, which takes each step's rate from `schedule(the number of steps so far)`."""
    steps = itertools.count()

    def set_rate(*_: Any) -> None:
        optimizer.param_groups[0]["lr"] = schedule(next(steps))

    optimizer.register_step_pre_hook(set_rate)
    return optimizer


def with_decay(optimizer: Any, decay: float) -> Any:
    """`optimizer`, with weight decay that bypasses the gradients, as in AdamW."""

    def shrink(*_: Any) -> None:
        for group in optimizer.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    weight.data *= 1 - group["lr"] * decay

    optimizer.register_step_pre_hook(shrink)
    return optimizer


class RMSprop(torch.optim.Optimizer):
    """RMSprop with its epsilon under the root, and its rate inside the momentum."""

    def __init__(
        self,
        weights: Any,
        lr: float,
        rho: float,
        epsilon: float,
        momentum: float = 0.0,
        centered: bool = False,
    ) -> None:
        super().__init__(weights, {"lr": lr})
        self.rho, self.epsilon = rho, epsilon
        self.momentum, self.centered = momentum, centered

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                state, gradient = self.state[weight], weight.grad
                state["square"] = self.rho * state.get("square", 0) + (1 - self.rho) * gradient**2
                spread = state["square"] + self.epsilon
                if self.centered:
                    state["mean"] = self.rho * state.get("mean", 0) + (1 - self.rho) * gradient
                    spread = spread - state["mean"] ** 2
                change = group["lr"] * gradient / spread.sqrt()
                if self.momentum:
                    change = state["velocity"] = self.momentum * state.get("velocity", 0) + change
                weight -= change


def clip_each_norm(weights: Any, limit: float) -> None:
    """Bounds the norm of each gradient by itself."""
    for weight in weights:
        nn.utils.clip_grad_norm_(weight, limit)


def start_like(model: Any, framework: str) -> None:
    """Draws the weights from the distributions that the script's old framework has by default."""

    def kernel(weight: Any) -> None:
        if framework == "keras":
            nn.init.xavier_uniform_(weight)
        else:
            nn.init.kaiming_normal_(weight, nonlinearity="linear")

    for layer in model.modules():
        is_affine = isinstance(
            layer, nn.Linear | nn.modules.conv._ConvNd | nn.RNNBase | nn.RNNCellBase
        )
        for name, weight in layer.named_parameters(recurse=False) if is_affine else ():
            start = nn.init.orthogonal_ if name.startswith("weight_hh") else kernel
            (nn.init.zeros_ if name.startswith("bias") else start)(weight)
            if framework == "keras" and isinstance(layer, nn.LSTM) and name.startswith("bias_ih"):
                nn.init.ones_(weight.data.chunk(4)[1])  # The forget gate starts open.
        if isinstance(layer, nn.Embedding):
            if framework == "keras":
                nn.init.uniform_(layer.weight, -0.05, 0.05)
            else:
                nn.init.normal_(layer.weight, std=layer.embedding_dim**-0.5)
