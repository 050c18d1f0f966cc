"""A `.pt2` file as a live model."""

from __future__ import annotations

import inspect
from pathlib import Path
from typing import Any

import torch
from torch import nn

from tensorlift.errors import SourceError
from tensorlift.fallback.nodes import Graph, Node
from tensorlift.frameworks.torch.graph import tracing

# These compute the arguments of their op from other settings, so they are left to that op.
_INDIRECT = ("Upsample", "Unflatten", "Softmax2d")


class SavedModel(nn.Module):
    """Runs an exported program. Its dropout and its norms follow the mode again."""

    def __init__(self, program: Any) -> None:
        super().__init__()
        # A function is not copied with the model, and the program's own weights are never used.
        self.program = lambda: program
        tied: dict[Any, Any] = {}
        for name, weight in program.state_dict.items():
            *path, last = name.split(".")
            owner: Any = self
            for part in path:
                if part not in dict(owner.named_children()):
                    owner.add_module(part, nn.Module())
                owner = owner.get_submodule(part)
            key = (weight.data_ptr() or name, weight.shape, weight.stride())
            learnt = isinstance(weight, nn.Parameter)
            register = owner.register_parameter if learnt else owner.register_buffer
            register(last, tied.setdefault(key, weight))

    def forward(self, *inputs: Any) -> Any:
        weights = self.state_dict(keep_vars=True)
        return tracing.run(self.program(), weights, inputs, training=self.training)

    def graph(self, *, training: bool) -> Graph:
        graph = tracing.read(self.program())
        graph.prune()
        for node in graph.nodes:
            node.args |= tracing.mode_arguments(node.op, training=training)
        return graph

    def layers(self, graph: Graph) -> dict[str, Any]:
        """By its path, a layer with the settings that the ops of each module show."""
        found = dict(self.named_modules(remove_duplicate=False))
        for node in graph.nodes:
            if node.scope and node.scope[-1].kind.startswith("torch.nn.modules."):
                frame = node.scope[-1]
                alone = sum(other.scope == node.scope for other in graph.nodes) == 1
                if alone and (layer := _layer(frame.kind.rpartition(".")[2], node)) is not None:
                    found[frame.path] = layer
        return found


def load(path: Path, *, trusted: bool) -> SavedModel:
    if not trusted:
        raise SourceError(
            f"PyTorch cannot load {path} without running whatever code it holds",
            help="pass `--trust-pickle` (`trust_pickle=True`) if you trust the file",
        )
    try:
        with tracing.quietly():
            return SavedModel(torch.export.load(path)).eval()
    except Exception as error:
        raise SourceError(
            f"{path} cannot be loaded as an exported program: {str(error).strip()[:300]}",
            help="import the libraries whose types it returns, or save it again with this PyTorch",
        ) from error


def _layer(name: str, node: Node) -> Any:
    """ATen names most settings as the constructors do. The sizes are those of the weights."""
    kind = getattr(nn, name, None)
    if kind is None or name.startswith(_INDIRECT):
        return None
    settings = {
        key: value
        for key, value in node.args.items()
        if not isinstance(value, Node) and value not in (None, [])
    }
    weight = node.args.get("weight")
    settings["bias"] = node.args.get("bias") is not None or weight is None
    settings["affine"] = settings["elementwise_affine"] = weight is not None
    if name.startswith(("BatchNorm", "InstanceNorm")):
        settings["track_running_stats"] = node.args.get("running_mean") is not None
    if "Norm" in name and len(node.shape) > 1:
        settings["num_features"] = settings["num_channels"] = node.shape[1]
    if settings.get("padding_idx") == -1:
        del settings["padding_idx"]
    if name == "Linear" and weight is not None:
        settings["out_features"], settings["in_features"] = weight.shape
    elif name == "Embedding" and weight is not None:
        settings["num_embeddings"], settings["embedding_dim"] = weight.shape
    elif name.startswith("Conv") and weight is not None:
        first, second, *settings["kernel_size"] = weight.shape
        sides = ("in_channels", "out_channels")[:: 1 if "Transpose" in name else -1]
        settings |= dict(zip(sides, (first, second * settings["groups"])))
    elif weight is not None and "Norm" not in name:
        return None
    parameters = inspect.signature(kind).parameters
    try:
        with torch.device("meta"):
            return kind(**{key: value for key, value in settings.items() if key in parameters})
    except (TypeError, ValueError):
        return None
