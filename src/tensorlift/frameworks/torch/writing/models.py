"""Models as `nn.Module`s: their classes, containers, variables and `load_model`."""

from __future__ import annotations

import ast
from typing import Any

from torch import nn as real_nn

from tensorlift.frameworks.torch.runner import WEIGHTS_FILE
from tensorlift.frameworks.torch.writing import (  # noqa: F401
    layers,
    preprocessing,
    sequences,
    spatial,
    tensors,
    training,
)
from tensorlift.frameworks.torch.writing.arrays import place_new_tensors
from tensorlift.frameworks.torch.writing.attention import name_call_arguments
from tensorlift.frameworks.torch.writing.names import (
    dtype_of,
    helpers,
    nn,
    torch,
    writes,
    writes_layer,
)
from tensorlift.frameworks.torch.writing.updates import assign_in_place
from tensorlift.frameworks.torch.writing.weights import adapt_weights
from tensorlift.passes.chains import apply_at_call_sites, dissolve_series, join_neighbours
from tensorlift.passes.references import References
from tensorlift.passes.tidying import free_reserved_names
from tensorlift.passes.wrapping import (
    CONTAINERS,
    defer_layers,
    holds_layers,
    masked_chains,
    wrap_steps,
)
from tensorlift.pivot import ops
from tensorlift.pivot.code import OMIT, Code, module, starred, to_node, variable
from tensorlift.pivot.evidence import is_tensor
from tensorlift.pivot.info import info, inherit
from tensorlift.pivot.models import (
    FORWARD,
    AddLayers,
    ModelBase,
    NewChain,
    NewVariable,
    Program,
    Training,
)
from tensorlift.pivot.nodes import Apply, NewLayer
from tensorlift.pivot.signatures import base_constructor
from tensorlift.pivot.statements import evaluate
from tensorlift.printing.models import ModelLowering, add_load_model

CHANNELS_LAST = False
EXPLICIT_SIZES = True

_ACTIVATIONS = (
    "relu relu6 silu selu mish sigmoid tanh softplus softsign hard_sigmoid hard_silu hard_tanh "
    "log_sigmoid gelu elu leaky_relu softmax log_softmax exp"
)
_NATIVELY_LAZY = (ops.dense, ops.conv, ops.conv_transpose, ops.batch_norm)
_AT_CALL_SITES = [getattr(ops, name) for name in _ACTIVATIONS.split()]


def write_model(program: Program) -> None:
    """Lowers `program` to plain Python."""
    taken = {*dir(real_nn.Module()), "training"}
    free_reserved_names(program, taken.__contains__, "PyTorch")
    _fuse_paddings(program)
    apply_at_call_sites(program, _belongs_at_call_site)
    name_call_arguments(References(program))
    _register_attributes(References(program))
    references = References(program)
    place_new_tensors(references)
    adapt_weights(references)
    assign_in_place(references)
    masked = masked_chains(References(program))
    lazy = defer_layers(
        References(program), helpers.Lazy, channels_last=False, natively=_NATIVELY_LAZY
    )
    wrap_steps(References(program), helpers.TimeDistributed)
    ModelLowering(writes, writes_layer, helpers.Lambda).visit(program.tree)
    dissolve_series(program)
    _Containers(masked).visit(program.tree)
    _add_loader(program, lazy)


def _fuse_paddings(program: Program) -> None:
    """A chain that held only a convolution and its padding is then no chain any more."""
    chains = (node for node in ast.walk(program.tree) if isinstance(node, NewChain))
    pairs = [chain for chain in chains if len(chain.items) == 2 and chain.kind == "container"]
    dissolve_series(program)
    join_neighbours(program, layers.fuse)
    shortened = [chain for chain in pairs if len(chain.items) == 1]
    references = References(program) if shortened else None
    for chain in shortened:
        if references and len(references.entries(chain) or ()) == 1:
            chain.kind = "series"


def _add_loader(program: Program, lazy: bool) -> None:
    def steps(model: Code, path: Code) -> list[ast.stmt]:
        load = evaluate(module("safetensors.torch").torch.load_model(model, path))
        return [load, ast.Return(to_node(model.eval()))]

    def steps_after_a_call(model: Code, path: Code) -> list[ast.stmt]:
        zeros = [torch.zeros(x.shape, dtype=dtype_of(x.dtype)) for x in program.inputs]
        given = ast.BoolOp(ast.Or(), [to_node(variable("example")), to_node(zeros)])
        return [evaluate(model.eval()(starred(given))), *steps(model, path)]

    if lazy:
        remark = (
            "Lazy layers need a first call. Give a list as `example` if `init` changes the input."
        )
        add_load_model(program, WEIGHTS_FILE, steps_after_a_call, {"example": None}, remark)
    else:
        add_load_model(program, WEIGHTS_FILE, steps)


def _belongs_at_call_site(layer: NewLayer, alone: bool) -> bool:
    """What Keras fuses into a layer, an activation or a pick of its result, is a function here."""
    picks = layer.definition in (ops.recurrent_steps, ops.recurrent_summary)
    return picks or (layer.definition in _AT_CALL_SITES and not alone)


def _register_attributes(references: References) -> None:
    """A plain list of layers and a plain tensor would escape `parameters()` and `.to()`."""

    def registered(value: ast.expr) -> ast.expr:
        sources = references.sources(value)
        variables = any(
            isinstance(end, NewVariable)
            for item in references.items(value)
            for end in references.sources(item)
        )
        for item in references.items(value):
            if isinstance(item, CONTAINERS) and holds_layers(item, references):
                references.replace(item, registered(item))
        keyed = isinstance(sources[0], ast.Dict | ast.DictComp)
        kind = getattr(nn, ("Parameter" if variables else "Module") + ("Dict" if keyed else "List"))
        return to_node(kind(OMIT if isinstance(value, ast.List) and not value.elts else value))

    edits = []
    for node in references.nodes:
        match node:
            case ast.Assign([ast.Attribute(ast.Name("self"), name)], value):
                pass
            case _:
                continue
        if any(isinstance(end, CONTAINERS) for end in references.sources(value)) and holds_layers(
            value, references
        ):
            edits.append((node, value))
        elif getattr(references.function(node), "name", FORWARD) == "__init__" and is_tensor(value):
            stored = isinstance(value, NewVariable)
            if not stored or value.role == "buffer":  # type: ignore[attr-defined]
                call = variable("self").register_buffer(
                    name, value, persistent=OMIT if stored else False
                )
                references.replace(node, inherit(evaluate(call), node))
    for node, value in edits:
        node.value = registered(value)


class _Containers(ast.NodeTransformer):
    def __init__(self, masked: dict[ast.AST, bool]) -> None:
        self.masked = masked

    def visit(self, node: ast.AST) -> Any:
        self.generic_visit(node)
        made = self.spell(node)
        return node if made is None else inherit(to_node(made), node)

    def spell(self, node: ast.AST) -> Any:
        match node:
            case ModelBase(chain=chain):
                return nn.Sequential if chain else nn.Module
            case Training():
                return variable("self").training
            case Apply(callee=callee, args=args, keywords=keywords):
                return ast.Call(callee, args, keywords)
            case NewChain(items=[], kind="series"):
                return nn.Identity()
            case NewChain(items=items) if node in self.masked:
                kinds = sequences.helpers.MaskedSequential, sequences.helpers.PaddedSequential
                return kinds[self.masked[node]](*items)
            case NewChain(items=items, kind=kind):
                return (base_constructor() if kind == "base" else nn.Sequential)(*items)
            case AddLayers(chain=chain, items=[item]) if not isinstance(item, ast.Starred):
                return Code(chain).append(item)
            case AddLayers(chain=chain, items=items):
                return Code(chain).extend(items) if items else Code(chain)
            case NewVariable(value=value, role=role):
                made = (
                    Code(value)
                    if role == "buffer"
                    else nn.Parameter(value, requires_grad=False if role == "frozen" else OMIT)
                )
                info(to_node(made)).site = info(node).site
                return made
        return None
