"""Containers of layers, where those of `flax.nnx` would do something else."""

from pathlib import Path
from typing import Any

import jax.numpy as jnp
import safetensors.flax
from flax import nnx


def load_weights(model: Any, file: Path) -> None:
    """Fills each variable of `model` from the tensor that is named after its path."""
    stored, wanted = safetensors.flax.load_file(file), nnx.All(nnx.Variable, nnx.Not(nnx.RngState))
    held = {".".join(map(str, path)): x for path, x in nnx.to_flat_state(nnx.state(model, wanted))}
    for name in sorted({*held, *stored}):
        if name not in held or name not in stored or held[name].shape != stored[name].shape:
            raise ValueError(f"{file} does not fit the model: they differ in {name}")
        held[name][...] = stored[name]


class Chain(nnx.Sequential):
    """Hands each result on as one argument, be it a tuple or a dict."""

    def __call__(self, x: Any) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x


class MaskedSequential(nnx.Sequential):
    """Tells the first layer that takes a mask which steps are padding."""

    def __call__(self, x: Any) -> Any:
        mask = None
        for layer in self.layers:
            if isinstance(layer, nnx.Embed):
                mask = x != 0
            elif hasattr(layer, "mask_value"):
                mask = (x != layer.mask_value).any(-1)
            x, mask = (
                (layer(x, mask=mask), None) if hasattr(layer, "takes_mask") else (layer(x), mask)
            )
        return x


class PaddedSequential(nnx.Sequential):
    """Tells the first layer that takes a mask which of the ids are not 0, the padding."""

    def __call__(self, x: Any) -> Any:
        mask = x != 0
        for f in self.layers:
            x, mask = (f(x, mask=mask), None) if hasattr(f, "takes_mask") else (f(x), mask)
        return x


class TimeDistributed(nnx.Sequential):
    """Runs its layers on each step of (batch, steps, ...)."""

    deterministic = False

    def __call__(self, x: Any) -> Any:
        run = super().__call__
        if not self.deterministic:  # Each step has batch statistics of its own.
            return jnp.stack([run(step) for step in jnp.unstack(x, axis=1)], axis=1)
        y = run(x.reshape(-1, *x.shape[2:]))
        return y.reshape(*x.shape[:2], *y.shape[1:])


class OrderedDict(nnx.Dict):
    """Keeps its order under transformations, which sort the keys of an `nnx.Dict`."""

    def __init__(self, items: Any) -> None:
        self._order: tuple[str, ...] = ()
        self.update(items)

    def __setitem__(self, key: str, value: Any) -> None:
        super().__setitem__(key, value)
        self._order = tuple(dict.fromkeys((*self._order, key)))

    def __iter__(self) -> Any:
        return iter(self._order)


class Stochastic(nnx.Module):
    """A function that draws random numbers, with generators of its own."""

    def __init__(self, function: Any, *, rngs: Any) -> None:
        self.function, self.rngs = function, rngs.fork()

    def __call__(self, *inputs: Any) -> Any:
        return self.function(*inputs, rngs=self.rngs)


class Lazy(nnx.Module):
    """Makes a layer for its first input. Call the model once before you make an optimizer."""

    deterministic = False

    def __init__(self, make: Any, *, rngs: Any) -> None:
        self.make, self.rngs, self.layer = make, rngs.fork(), nnx.data(None)

    def __call__(self, *inputs: Any, **keywords: Any) -> Any:
        if self.layer is None:
            count = self.make.__code__.co_argcount  # A key that is left out is the value.
            self.layer = self.make(*(*inputs, inputs[-1], inputs[-1])[:count], rngs=self.rngs)
            if self.deterministic:
                self.layer.eval()
        return self.layer(*inputs, **keywords)
