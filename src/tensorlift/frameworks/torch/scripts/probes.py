"""Tells a `Watcher` what a running PyTorch script does."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import safetensors.torch
import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils import data

from tensorlift import trees
from tensorlift.frameworks.running import replaced
from tensorlift.frameworks.torch import runner
from tensorlift.scripting.running import Watcher


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    call, backward, box = nn.Module.__call__, torch.Tensor.backward, watcher.sandbox
    save_file, load_file = safetensors.torch.save_file, safetensors.torch.load_file
    running: list[nn.Module] = []

    def called(model: nn.Module, *args: Any, **keywords: Any) -> Any:
        running.append(model)
        try:
            if (
                len(running) == 1
                and next(model.parameters(), None) is not None
                and not _is_part(model, watcher)
            ):
                if not runner.is_built(model):
                    with torch.no_grad():
                        call(model, *args, **keywords)
                tensors = (x for x in trees.leaves(args) if isinstance(x, torch.Tensor))
                watcher.meet(model, [x.numpy(force=True).copy() for x in tensors])
                _align(model, watcher)
            return call(model, *args, **keywords)
        finally:
            running.pop()

    def differentiated(loss: torch.Tensor, *args: Any, **keywords: Any) -> None:
        total = [*watcher.pending, float(loss.detach().sum())]
        backward(loss, *args, **keywords)  # Under a function mode, this comes back here.
        watcher.pending = total

    def opener(real: Any) -> Any:
        return lambda file: real(box.for_writing(file))

    writer = opener(torch.serialization._open_zipfile_writer)
    changes = [
        (nn.Module, "__call__", called),
        (torch.Tensor, "backward", differentiated),
        (torch.serialization, "_open_zipfile_writer", writer),
        (torch, "compile", lambda model=None, **_: model or (lambda function: function)),
        (
            safetensors.torch,
            "save_file",
            lambda x, to, **rest: save_file(x, box.for_writing(to), **rest),
        ),
        (safetensors.torch, "load_file", lambda at, **rest: load_file(box.for_reading(at), **rest)),
    ]
    with ExitStack() as stack, torch.random.fork_rng(devices=[]), torch.enable_grad():
        for change in changes:
            stack.enter_context(replaced(*change))
        stack.enter_context(register_optimizer_step_pre_hook(lambda *_: watcher.step()))
        # Workers are processes, in which nothing would be seen.
        single = data.dataloader._SingleProcessDataLoaderIter
        stack.enter_context(
            replaced(data.DataLoader, "_get_iterator", lambda own: single(_alone(own)))
        )
        yield


def _alone(loader: Any) -> Any:
    vars(loader).update(num_workers=0, timeout=0, persistent_workers=False)
    return loader


def _is_part(layer: nn.Module, watcher: Watcher) -> bool:
    return any(layer is part for model in watcher.models for part in [*model.modules()][1:])


@contextmanager
def samplers(watcher: Watcher) -> Iterator[None]:
    """Makes the script's own draws those of `watcher`."""

    def floats(distribution: str) -> Any:
        def draw(*sizes: Any, size: Any = None, **_: Any) -> torch.Tensor:
            shape = size or (sizes if isinstance(sizes[0], int) else sizes[0])
            return torch.as_tensor(watcher.draw(distribution, tuple(shape)), dtype=torch.float32)

        return draw

    def integers(*args: Any, size: Any = None, **_: Any) -> torch.Tensor:
        *bounds, shape = args if size is None else (*args, size)
        low, high = [0, *bounds][-2:]
        return torch.as_tensor(watcher.integers(low, high, tuple(shape)))

    ours = {
        "randn": floats("normal"),
        "rand": floats("uniform"),
        "randn_like": lambda x, **_: floats("normal")(x.shape),
        "rand_like": lambda x, **_: floats("uniform")(x.shape),
        "randint": integers,
        "randperm": lambda count, **_: torch.as_tensor(watcher.order(count)),
    }

    def in_order(sampler: data.RandomSampler) -> Iterator[int]:
        return iter(watcher.order(len(sampler)).tolist())

    with ExitStack() as stack:
        for name, function in ours.items():
            stack.enter_context(
                replaced(torch, name, watcher.sampler(getattr(torch, name), function))
            )
        stack.enter_context(replaced(data.RandomSampler, "__iter__", in_order))
        stack.enter_context(replaced(data.dataset, "randperm", ours["randperm"]))
        yield


def _align(model: nn.Module, watcher: Watcher) -> None:
    """Turns off what PyTorch trains unlike the others."""
    for layer in model.modules():
        if "padding-gradient" in watcher.alike and isinstance(layer, nn.Embedding):
            layer.padding_idx = None
        kinds = nn.LSTM | nn.RNN | nn.LSTMCell | nn.RNNCell
        if "recurrent-bias" in watcher.alike and isinstance(layer, kinds):
            for name, second in layer.named_parameters():
                if name.startswith("bias_hh") and (second.requires_grad or second.any()):
                    getattr(layer, name.replace("_hh", "_ih")).data += second.data
                    second.requires_grad_(False).data.zero_()
