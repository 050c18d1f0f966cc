"""Everything private of PyTorch's that tracing a function touches."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_unflatten

from tensorlift.frameworks.running import replaced

__all__ = ["TorchDispatchMode", "tree_flatten", "tree_leaves", "tree_map", "tree_unflatten"]

TORCH_FOLDER = os.path.join(os.path.dirname(torch.__file__), "")
ENGINE_CALL = "_engine_run_backward"
"""The function from which autograd's engine is entered."""
VALIDATIONS = ("_is_all_true", "_is_any_true")
"""The ops by which PyTorch's own Python code asks for a value only in order to raise."""


@contextmanager
def plain_kernels() -> Iterator[None]:
    """Makes PyTorch use ordinary ops for recurrent layers, and for the way back through views."""
    before = torch._C._get_mkldnn_enabled()
    torch._C._set_mkldnn_enabled(False)
    try:
        with torch.enable_grad(), torch.autograd._force_original_view_tracking(True):
            yield
    finally:
        torch._C._set_mkldnn_enabled(before)


def next_node_number() -> int:
    """The number that autograd gives to the next step that it records."""
    return int(torch.autograd._get_sequence_nr())


def node_number(node: Any) -> int:
    return int(node._sequence_nr())


def running_node() -> Any:
    """The step whose way back is being run, if any."""
    return torch._C._current_autograd_node()


def unwrapped(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor that kernels see, inside of the wrappers of `torch.func`."""
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor


def is_batched(tensor: torch.Tensor) -> bool:
    """Whether `vmap` maps over `tensor`."""
    return unwrapped(tensor).ndim > tensor.ndim


def storage_of(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


@contextmanager
def unobserved() -> Iterator[None]:
    """Runs real tensors past every mode and transformation."""
    with (
        torch._C.DisableTorchFunction(),
        torch.utils._python_dispatch._disable_current_modes(),
        torch._C._DisableFuncTorch(),
        torch.no_grad(),
    ):
        yield


def op_name(op: Any) -> str:
    """The name without its overload, such as `add_`. Outside of ATen it has its namespace."""
    return str(op._schema.name).removeprefix("aten::")


def written_arguments(op: Any, args: Any, kwargs: Any) -> tuple[list[Any], dict[str, Any]]:
    """What an op writes to, and its keywords without those that only take its results."""
    written, kept = [], {**kwargs}
    for position, entry in enumerate(op._schema.arguments):
        if entry.alias_info is not None and entry.alias_info.is_write:
            given = kept.pop(entry.name, None) if entry.kwarg_only else args[position]
            written += tree_leaves(given)
    return written, kept


def is_view(op: Any) -> bool:
    return bool(op.is_view) or torch.Tag.inplace_view in op.tags


def is_composite(op: Any) -> bool:
    """Whether an op only calls others. One reaches a mode only from inside of a decomposition."""
    key = "CompositeImplicitAutograd"
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key))


def decomposition(op: Any) -> Callable[..., Any] | None:
    """PyTorch's own spelling of an op in simpler ones."""
    from torch._decomp import decomposition_table

    if op in decomposition_table:
        return decomposition_table[op]
    return getattr(op, "impl_aten", None)


def control_flow_as(handlers: dict[str, Callable[..., Any]]) -> AbstractContextManager[None]:
    """Hands the calls of `torch.cond` and `torch.while_loop` to `handlers`, not to the compiler."""
    from torch._higher_order_ops import utils

    compile_and_call = utils._hop_compile_and_call

    def dispatch(function: Any, args: Any, kwargs: Any = None) -> Any:
        name = function.__name__.removeprefix("_").removesuffix("_op_wrapper")
        return (
            handlers[name](*args) if name in handlers else compile_and_call(function, args, kwargs)
        )

    return replaced(utils, "_hop_compile_and_call", dispatch)


def symbolic_mode() -> Any:
    """A mode in which tensors hold no values, and may have symbols as sizes."""
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    return FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv(), static_shapes=True)


def new_size(mode: Any, name: str, example: int) -> Any:
    from torch._dynamo.source import ConstantSource
    from torch.fx.experimental.symbolic_shapes import DimDynamic

    symbol = mode.shape_env.create_symbol(example, ConstantSource(name), DimDynamic.DYNAMIC)
    return mode.shape_env.create_symintnode(symbol, hint=example)


def expression_of(size: Any) -> Any:
    """The SymPy expression of a symbolic number."""
    return size.node._expr


def assumptions(mode: Any) -> list[Any]:
    """The SymPy conditions on the sizes by which the run has gone so far."""
    return [guard.expr for guard in mode.shape_env.guards]


def is_symbolic(tensor: torch.Tensor) -> bool:
    return hasattr(tensor, "fake_mode")
