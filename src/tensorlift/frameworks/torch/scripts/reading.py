"""A PyTorch script to the pivot: seeds, devices, tensors on the host, modes and files."""

from __future__ import annotations

import ast
from typing import Any

import torch
from torch import nn

from tensorlift.frameworks.torch.scripts import data, losses, optimizers  # noqa: F401
from tensorlift.frameworks.torch.scripts.table import DIALECT, attributes, methods, prepares, reads
from tensorlift.lifting.rules import drop_statements, require
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, to_node
from tensorlift.pivot.definitions import is_op
from tensorlift.pivot.evidence import was
from tensorlift.pivot.info import TensorType, info, placed
from tensorlift.pivot.nodes import Helper
from tensorlift.pivot.notes import note, translating
from tensorlift.scripting.dialect import pure, read_item
from tensorlift.scripting.lowering import data as stored
from tensorlift.scripting.script import Script

__all__ = ["DIALECT"]

# By name, as loading the compiler wraps this function.
reads("torch.manual_seed")(lambda seed: ops.set_seed(seed=seed, everything=False))
reads(torch.backends.mps.is_available, torch.accelerator.is_available)(lambda: False)
reads(torch.accelerator.current_accelerator)(lambda check_available=False: "cpu")
reads(torch.cuda.device_count)(lambda: 0)
reads(torch.device)(pure(lambda name, index=None: name))
attributes(torch.device, "type")(lambda device: device)
reads(torch.compile)(lambda model, **_options: model)
reads(torch.no_grad, torch.inference_mode)(lambda: ops.without_gradients())


@reads(
    torch.cuda.manual_seed, torch.cuda.manual_seed_all, torch.cuda.empty_cache,
    torch.cuda.synchronize, torch.set_num_threads, torch.use_deterministic_algorithms,
    torch.set_float32_matmul_precision,
)  # fmt: skip
def _setting(*_args: Any, **_keywords: Any) -> None:
    """How PyTorch runs is no concern of another framework."""


@reads(torch.set_grad_enabled)
def _with_or_without(mode: Any) -> Any:
    """Other frameworks differentiate only where they are asked to."""
    return ops.without_gradients()


@prepares
def _plain_settings(script: Script) -> None:
    resolver = script.resolver()

    def is_setting(node: ast.stmt) -> bool:
        parts = ast.walk(node.targets[0]) if isinstance(node, ast.Assign) else ()
        return any(resolver.static(part) is torch.backends for part in parts)

    drop_statements(script.top, is_setting)
    for node in ast.walk(script.top):
        for decorator in [*node.decorator_list] if isinstance(node, ast.FunctionDef) else ():
            named = resolver.static(getattr(decorator, "func", decorator))
            if isinstance(node, ast.FunctionDef) and named in (torch.no_grad, torch.inference_mode):
                node.decorator_list.remove(decorator)
                item = ast.withitem(placed(to_node(ops.without_gradients()), decorator), None)
                start = int(ast.get_docstring(node) is not None)
                node.body[start:] = [
                    placed(ast.With([item], node.body[start:], lineno=0), decorator)
                ]


# Tensors

reads(torch.from_numpy)(pure(lambda array: ops.from_host(array)))
reads(torch.FloatTensor, torch.Tensor)(pure(lambda values: _filled(values, "float32")))
reads(torch.LongTensor)(pure(lambda values: _filled(values, "int64")))
reads(torch.randperm)(pure(lambda n: ops.random_order(count=n)))
methods(TensorType, "numpy")(pure(lambda x, force=False: ops.to_host(x)))
methods(TensorType, "tolist")(pure(lambda x: ops.to_host(x).tolist()))


def _filled(values: Any, dtype: str) -> Any:
    require("a tensor that is made of sizes", was(values, int), False)
    return ops.tensor(values, dtype=dtype)


@reads(torch.randint)
@pure
def _integers(*args: Any, low: Any = 0, high: Any = None, size: Any = None) -> Any:
    *bounds, size = args if size is None else (*args, size)
    low, high = [low, *bounds][-2:] if high is None else (next(iter(bounds), low), high)
    return ops.random_integers(low=low, high=high, shape=size)


methods(TensorType, "item")(read_item)


# Modes and files

methods(nn.Module, "train")(lambda model, mode=True: ops.set_mode(model, training=mode))
methods(nn.Module, "eval")(lambda model: ops.set_mode(model, training=False))
methods(nn.Module | torch.optim.Optimizer, "state_dict")(pure(lambda owner: ops.get_weights(owner)))


@prepares
def _declare_copies(script: Script) -> None:
    for node in ast.walk(script.top):
        match node:
            case ast.Assign([ast.Name()], ast.Call(ast.Attribute(_, "state_dict"))):
                with translating(info(node).origin):
                    message = "this is now a copy; PyTorch's went on changing with the weights"
                    note("changed", "copy", message)


@reads(torch.save)
def _save(obj: Any, f: Any) -> Any:
    node: Any = to_node(obj)
    if is_op(node, ops.get_weights) and was(Code(node.operands[0]), nn.Module):
        return ops.save_weights(node.operands[0], f)
    return ops.save_weights(obj, f) if was(obj, nn.Module) else stored.save_object(obj, f)


@reads(torch.load)
def _load(f: Any, map_location: Any = None, *, weights_only: Any = None) -> Any:
    return stored.load_object(f)


@methods(nn.Module | torch.optim.Optimizer, "load_state_dict")
def _restore(owner: Code, state_dict: Any) -> Any:
    match to_node(state_dict):
        case ast.Call(Helper(name="load_object"), [path]):
            return ops.load_weights(owner, path)
    return ops.set_weights(owner, state_dict)
