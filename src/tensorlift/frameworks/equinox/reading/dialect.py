"""Equinox's modules and containers, and the order of the passes that its conventions need."""

from __future__ import annotations

import ast
from typing import Any

import equinox as eqx

from tensorlift.frameworks.equinox import leaves, runner
from tensorlift.frameworks.equinox.reading.chains import chain_mixed_lists, plain_function_layers
from tensorlift.frameworks.equinox.reading.classes import VARIABLE, prepare
from tensorlift.frameworks.equinox.reading.composites import define_composites
from tensorlift.frameworks.jax.lifting import finish_arrays, jax_dialect
from tensorlift.frameworks.jax.modes import FLAGS
from tensorlift.lifting.rules import each
from tensorlift.passes.modes import read_mode_flags
from tensorlift.passes.sequences import use_recurrent_layers
from tensorlift.pivot.code import Code, to_node
from tensorlift.pivot.evidence import examples, is_tensor
from tensorlift.pivot.info import TensorType
from tensorlift.pivot.models import NewVariable, Program
from tensorlift.pivot.statements import assign


class _Modules(type):
    def __instancecheck__(cls, value: Any) -> bool:
        return leaves.is_module(value)

    def __subclasscheck__(cls, kind: type) -> bool:
        return issubclass(kind, eqx.Module)


class _Layer(metaclass=_Modules):
    """Stands for `eqx.Module`, without the bound methods that are instances of it too."""


def _variables_at(holder: Any, name: str) -> list[Any]:
    return [weight for weight in leaves.own_weights(holder).values() if weight.attribute == name]


DIALECT = jax_dialect(
    name="equinox",
    packages=("equinox",),
    layer_class=_Layer,
    variable_classes=(),
    bases={eqx.Module: False, eqx.nn.StatefulLayer: False},
    prepare=prepare,
    takes_more_inputs=(),
    channels_last=False,
    implicit_sizes=False,
    variables_at=_variables_at,
    is_mapped=runner.is_mapped,
    mode_words=("train", "inference", "deterministic", "dropout", "key is"),
)
reads = DIALECT.calls


@DIALECT.layer_methods(VARIABLE)
def _store(holder: Code, name: str, value: Any) -> ast.stmt:
    """In Equinox, every array of floats that a module holds is trained."""
    seen = [
        x for held in examples(value) for x in (held if type(held) in (list, tuple) else [held])
    ]
    whole = any("float" not in x.dtype for x in seen if isinstance(x, TensorType))

    def variable(item: Any) -> Any:
        node = to_node(item)
        if isinstance(node, ast.IfExp):
            return ast.IfExp(node.test, variable(node.body), variable(node.orelse))
        missing = isinstance(node, ast.Constant) and node.value is None
        return node if missing else NewVariable(node, "buffer" if whole else "trained")

    items = getattr(to_node(value), "elts", [getattr(to_node(value), "elt", value)])
    if not seen and not any(map(is_tensor, items)):
        return assign(getattr(holder, name), value)
    match to_node(value):
        case ast.ListComp(item, generators):
            made: ast.expr = ast.ListComp(variable(item), generators)
        case ast.List() | ast.Tuple():
            made = to_node([*map(variable, value)])
        case ast.IfExp():
            made = variable(value)
        case _:
            made = variable(value) if is_tensor(value) else each(value, variable)
    return assign(getattr(holder, name), made)


@DIALECT.openers.append
def _read_modes(program: Program) -> None:
    read_mode_flags(program, FLAGS, attributes=("inference",), fields=("inference",))


@DIALECT.finishers.append
def _finish(program: Program) -> None:
    define_composites(program)
    chain_mixed_lists(program)
    finish_arrays(program, per_example=True)
    use_recurrent_layers(program)
    plain_function_layers(program)
