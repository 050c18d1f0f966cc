"""Code that reads, ties, freezes or fills the weights of PyTorch's layers."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import Any

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.torch.writing.names import nn, writes, writes_layer
from tensorlift.lifting.rules import declare_initializers
from tensorlift.passes.builders.simplifying import lacking
from tensorlift.passes.references import References
from tensorlift.pivot import ops
from tensorlift.pivot.code import (
    Code,
    builtin,
    compare,
    is_static,
    member,
    same,
    to_node,
    unless,
    variable,
)
from tensorlift.pivot.definitions import attributes_of, is_op
from tensorlift.pivot.evidence import is_tensor
from tensorlift.pivot.info import clone, info, placed
from tensorlift.pivot.models import COPY_SITE
from tensorlift.pivot.nodes import NewLayer, Op
from tensorlift.pivot.notes import translating
from tensorlift.pivot.statements import as_target, assign, bound_names, evaluate, fresh_name

_CLASSES = {
    "Dense": ["Linear"], "Embedding": ["Embedding"], "LayerNormalization": ["LayerNorm"],
    "GroupNormalization": ["GroupNorm"],
    "BatchNormalization": ["BatchNorm1d", "BatchNorm2d", "BatchNorm3d"],
}  # fmt: skip
_FILLS = {"random_normal": "normal_", "random_uniform": "uniform_"}


@writes(ops.layer_weight)
def _weight(layer: Code, *, kind: str, name: str) -> Any:
    if name == "bias":
        return layer.bias
    return layer.weight.T if kind == "dense" else layer.weight


@writes(ops.copy_layer)
def _copy(layer: Code) -> Any:
    made = member("copy", "deepcopy")(layer)
    info(to_node(made)).site = COPY_SITE
    return made


@writes(ops.model_weights)
def _weights(layer: Code) -> Any:
    return layer.parameters()


@writes(ops.set_trainable)
def _set_trainable(layer: Code, *, trainable: Any) -> Any:
    return layer.requires_grad_(trainable)


@writes_layer(ops.tied_dense)
def _tied(*, table: Code, bias: Any) -> Any:
    return nn.Linear(table.embedding_dim, table.num_embeddings, bias=unless(bias, True))


def adapt_weights(references: References) -> None:
    """Ties and initializers are statements in PyTorch."""
    made: list[ast.stmt]
    for node in references.nodes:
        if isinstance(node, NewLayer) and node.definition is ops.tied_dense:
            statement = references.statement(node)
            if not isinstance(statement, ast.Assign) or statement.value is not node:
                raise UnsupportedError(
                    "a tied layer needs a name of its own in PyTorch",
                    origin=info(node).origin,
                    help="assign it to an attribute",
                )
            head = clone(statement.targets[0])
            vars(head)["ctx"] = ast.Load()
            made = [statement, assign(Code(head).weight, Code(clone(node.get("table"))).weight)]
        elif isinstance(node, Op) and is_op(node, ops.set_initializers):
            statement = references.statement(node)
            taken = bound_names(references.function(node) or node)
            made = _initializing(Code(node.operands[0]), taken, **attributes_of(node))
            if any(isinstance(other, NewLayer) and lacking(other) for other in references.nodes):
                with translating(info(node).origin):
                    declare_initializers()  # A lazy layer has no weights to fill yet.
                made = [] if len(references.block_of(statement)) > 1 else [ast.Pass()]
        else:
            continue
        block = references.block_of(statement)
        at = block.index(statement)
        block[at : at + 1] = [
            placed(clone(x) if x is not statement else x, statement) for x in made
        ]


def _initializing(
    target: Code, taken: set[str], *, kinds: tuple[str, ...], weight: Any, bias: Any
) -> list[ast.stmt]:
    if is_tensor(target):
        return [_fill(target, weight)]
    if not kinds:
        return [*_fills(target, weight, bias, tested=())]
    names = [*dict.fromkeys(name for kind in kinds for name in _classes(kind))]
    classes = tuple(getattr(nn, name) for name in names)
    module = variable(fresh_name("module", taken))
    # A norm may lack its scale as well.
    tested = ("bias", "weight") if any("Norm" in name for name in names) else ("bias",)
    test = builtin("isinstance")(module, classes if len(classes) > 1 else classes[0])
    branch = ast.If(to_node(test), [*_fills(module, weight, bias, tested)], [])
    return [ast.For(as_target(module), to_node(target.modules()), [branch], [], lineno=0)]


def _classes(kind: str) -> list[str]:
    if convolution := re.fullmatch(r"(?:Depthwise)?Conv(\d)D(Transpose)?", kind):
        return [f"Conv{convolution[2] or ''}{convolution[1]}d"]
    return _CLASSES[kind]


def _fills(layer: Code, weight: Any, bias: Any, tested: tuple[str, ...]) -> Iterator[ast.stmt]:
    for name, initializer in (("weight", weight), ("bias", bias)):
        if initializer is not None:
            fill = _fill(getattr(layer, name), initializer)
            present = compare(getattr(layer, name), ast.IsNot, None)
            yield ast.If(to_node(present), [fill], []) if name in tested else fill


def _fill(tensor: Code, initializer: Any) -> ast.stmt:
    given: Any = [initializer] if isinstance(initializer, str) else initializer
    name, *args = given
    if name == "truncated_normal":
        mean, spread = args
        return evaluate(nn.init.trunc_normal_(tensor, *args, mean - 2 * spread, mean + 2 * spread))
    if name == "variance_scaling":
        return evaluate(_scaled(tensor, *args))
    if name not in (*_FILLS, "zeros", "ones", "constant", "orthogonal"):
        raise _unknown(name)
    return evaluate(getattr(nn.init, _FILLS.get(name, f"{name}_"))(tensor, *args))


def _scaled(tensor: Code, scale: Any, mode: Any, distribution: str) -> Code:
    if distribution not in ("uniform", "untruncated_normal"):
        raise _unknown(distribution)
    shape = distribution.removeprefix("untruncated_")
    if same(mode, "fan_avg"):
        return getattr(nn.init, f"xavier_{shape}_")(tensor, gain=unless(scale**0.5, 1))
    if is_static(scale) and scale > 2:
        raise _unknown(f"a scale of {scale}")
    slope = (2 / scale - 1) ** 0.5
    fill = getattr(nn.init, f"kaiming_{shape}_")
    return fill(tensor, a=unless(slope, 0), mode=unless(mode, "fan_in"))


def _unknown(name: str) -> UnsupportedError:
    return UnsupportedError(
        f"`torch.nn.init` has nothing like `{name}`", help="pass the initializer to the layer"
    )
