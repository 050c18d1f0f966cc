"""Every use of JAX's private API. A new release of JAX should break nothing but this module."""

from __future__ import annotations

import contextlib
import importlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from types import CodeType
from typing import Any

import jax
from jax._src import ad_util, config, core
from jax._src.interpreters import ad
from jax._src.lax import lax, linalg
from jax._src.random import core as random_core


def samplers_of_initializers() -> Any:
    """The module in which `jax.nn.initializers` looks up `truncated_normal` and the like."""
    return importlib.import_module("jax._src.nn.initializers").random


def frames(equation: Any) -> tuple[Sequence[CodeType], Sequence[int]]:
    """The code objects and instruction offsets of the calls behind an equation, innermost first."""
    traceback = equation.source_info.traceback
    return ((), ()) if traceback is None else traceback.raw_frames()


def transformations(equation: Any) -> list[str]:
    """The transformations that made an equation, outermost first, such as `transpose`, `jvp`."""
    return [
        entry.name
        for entry in equation.source_info.name_stack.stack
        if type(entry).__name__ == "Transform" or entry.name == "rematted_computation"
    ]


def has_effect(equation: Any) -> bool:
    """Whether an equation must run even if nothing reads its results."""
    return any(not isinstance(effect, core.NamedAxisEffect) for effect in equation.effects)


@contextlib.contextmanager
def tracing_beside(equation: Any, axes: Sequence[tuple[Any, int]], check: bool) -> Iterator[None]:
    """Lets more be traced under the settings, and inside the device maps, of an equation."""
    with equation.ctx.manager, core.extend_axis_env_nd(axes), config._check_vma(check):
        yield


def apply_equation(equation: Any, operands: Sequence[Any]) -> list[Any]:
    """The results of an equation with several, for other operands."""
    primitive = equation.primitive
    return [*primitive.bind(*operands, **primitive.get_bind_params(equation.params))]


def variable_of(tracer: Any) -> Any:
    """The variable that a tracer of a finished trace stood for."""
    return getattr(tracer, "val", None)


def rule_source(equation: Any) -> str:
    """Where the derivative rule of a `custom_jvp_call` or `custom_vjp_call` is defined."""
    rule = equation.params.get("jvp_jaxpr_fun") or equation.params["bwd"]
    return str(rule.debug_info.func_src_info)


def jvp_rule(equation: Any) -> tuple[Any, list[Any], list[bool], list[bool]]:
    """The rule's jaxpr and constants, and which tangents it does not take and does not return."""
    operands = equation.invars[equation.params["num_consts"] :]
    absent = [
        equation.params["symbolic_zeros"] and not jax.dtypes.issubdtype(dtype, jax.numpy.inexact)
        for dtype in (operand.aval.dtype for operand in operands)
    ]
    jaxpr, constants, zeros = equation.params["jvp_jaxpr_fun"].call_wrapped(*absent)
    return jaxpr, [*constants], absent, [*zeros]


def vjp_rules(equation: Any) -> tuple[Any, list[Any], list[int | None], Any, list[bool]]:
    """The rules of a `custom_vjp_call`.

    They are the forward jaxpr, which returns new residuals and then the results; its constants; for
    each residual, the operand that it is or `None`; the backward closed jaxpr; and for each operand
    after the closed-over ones, whether that jaxpr returns a cotangent for it.
    """
    params = equation.params
    count = len(equation.invars) - params["num_consts"]
    forward, constants = _forward_rule(params["fwd_jaxpr_thunk"], count)
    forwarded = [*params["out_trees"]()[2]]
    computed = (variable.aval for variable in forward.outvars)
    residuals = [next(computed) if at is None else equation.invars[at].aval for at in forwarded]
    present: list[bool] = []

    def backward(*operands: Any) -> list[Any]:
        cotangents = params["bwd"].call_wrapped(*operands)
        present.extend(not isinstance(entry, ad_util.Zero) for entry in cotangents)
        return [entry for entry, kept in zip(cotangents, present) if kept]

    cotangents = [variable.aval.to_tangent_aval() for variable in equation.outvars]
    traced = jax.make_jaxpr(backward)(*residuals, *cotangents)
    return forward, [*constants], forwarded, traced, present


def _forward_rule(thunk: Any, count: int) -> Any:
    # Once a call has been traced twice, what it closed over passes for its first operands, but
    # still refuses to be differentiated.
    for fixed in range(count):
        with contextlib.suppress(ad.CustomVJPException):
            return thunk.call_wrapped(*[False] * fixed, *[True] * (count - fixed))
    return thunk.call_wrapped(*[False] * count)


def hidden_arguments(equation: Any) -> tuple[list[Any], Any] | None:
    """The static arguments of a `custom_vjp_call`, and the tree structure of the others.

    It is `None` where a transformation such as `vmap` has made another function of the call.
    """
    rule = equation.params["bwd"]
    while not rule.transforms and getattr(rule.f, "__name__", "") == "dce_bwd":
        rule = inspect.getclosurevars(rule.f).nonlocals["bwd"]
    steps = {step.__name__: arguments for step, arguments in rule.transforms}
    if {*steps} - {"_handle_consts_in_bwd"} != {"_flatten_bwd", "_prepend_static_args"}:
        return None
    return [entry.val for entry in steps["_prepend_static_args"][0]], steps["_flatten_bwd"][0]


def gamma_sampler(log_space: bool) -> Callable[..., Any]:
    """The loop behind the primitive `random_gamma`, as a function of keys and shape parameters."""
    return lambda keys, alpha: random_core._gamma_impl(keys, alpha, log_space=log_space)


def gamma_derivative(sample: Any, alpha: Any, log_space: bool) -> Any:
    """The derivative of a gamma sample with respect to its shape parameter."""
    return random_core._gamma_grad(sample, alpha, log_space=log_space)


def reference_implementation(primitive: str) -> Callable[..., Any]:
    """What a primitive runs where the platform has no kernel for it."""
    if primitive == "ragged_dot_general":
        return lax._ragged_dot_general_impl
    if primitive == "cholesky_update":
        return linalg._cholesky_update_jax_fn
    layout = "api" if primitive == "todense" else primitive.partition("_")[0]
    module = importlib.import_module(f"jax.experimental.sparse.{layout}")
    return getattr(module, f"_{primitive}_impl")


def default_communicator() -> Any:
    """The communicator that mpi4jax uses where none is given, or `None` before its first use."""
    return importlib.import_module("mpi4jax._src.utils")._default_comm
