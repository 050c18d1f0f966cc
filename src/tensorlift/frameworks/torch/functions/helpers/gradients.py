"""Hand-written derivative rules."""

import functools
from typing import Any

import torch


def with_gradient(backward: Any) -> Any:
    """A decorator: `backward(*arguments, *cotangents)` gives the gradients of the arguments."""

    def decorate(function: Any) -> Any:
        class WithGradient(torch.autograd.Function):
            generate_vmap_rule = True

            @staticmethod
            def forward(*arguments: Any) -> Any:
                results = function(*arguments)
                if isinstance(results, tuple):  # Copies, as a result may be an argument.
                    return tuple(result.clone() for result in results)
                return results.clone()

            @staticmethod
            def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
                ctx.save_for_backward(*inputs)

            @staticmethod
            def backward(ctx: Any, *cotangents: Any) -> Any:
                return backward(*ctx.saved_tensors, *cotangents)

        return functools.wraps(function)(lambda *arguments: WithGradient.apply(*arguments))

    return decorate
