"""Models as `nnx.Module`s: their classes, containers, variables, mode and `load_model`."""

from __future__ import annotations

import ast
import functools
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from flax import nnx as real_nnx

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.flax.runner import WEIGHTS_FILE
from tensorlift.frameworks.flax.writing import arrays, spatial, tensors, weights  # noqa: F401
from tensorlift.frameworks.flax.writing.attention import adapt_attention
from tensorlift.frameworks.flax.writing.branches import TOPIC, stage_branches
from tensorlift.frameworks.flax.writing.generators import hold, pass_generators
from tensorlift.frameworks.flax.writing.layers import RANDOM
from tensorlift.frameworks.flax.writing.names import (
    dtype_of,
    helpers_of,
    jnp,
    nnx,
    rngs,
    writes,
    writes_layer,
)
from tensorlift.frameworks.flax.writing.sequences import take_result
from tensorlift.frameworks.flax.writing.state import (
    open_variables,
    register_attributes,
    register_records,
)
from tensorlift.passes.chains import (
    apply_at_call_sites,
    dissolve_series,
    join_neighbours,
    open_chains,
)
from tensorlift.passes.references import References
from tensorlift.passes.tidying import free_reserved_names
from tensorlift.passes.wrapping import defer_layers, masked_chains, wrap_steps
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, same, starred, to_node, variable
from tensorlift.pivot.definitions import attributes_of
from tensorlift.pivot.evidence import was
from tensorlift.pivot.info import info, inherit, placed
from tensorlift.pivot.models import (
    FORWARD,
    AddLayers,
    ModelBase,
    NewChain,
    NewVariable,
    Program,
    Training,
)
from tensorlift.pivot.nodes import Apply, NewLayer, Op
from tensorlift.pivot.notes import Note
from tensorlift.pivot.scopes import Function
from tensorlift.pivot.signatures import base_constructor, is_base_call, own_method
from tensorlift.pivot.statements import assign, bound_names, evaluate, fresh_name, read_names
from tensorlift.printing.models import ModelLowering, add_load_model

CHANNELS_LAST = True
EXPLICIT_SIZES = True

helpers = helpers_of("containers")
SELF = variable("self")

_RESERVED = {*dir(real_nnx.Module), "deterministic", "use_running_average", "rngs"}
_HELD = (*RANDOM, ops.mask_steps, ops.merge_steps, ops.split_steps)
_GIVES_SEVERAL = (
    ops.recurrent, ops.recurrent_cell, ops.cell_step, ops.cell_scan, ops.split_attention,
    ops.top_k, ops.axis_slices, ops.call_function,
)  # fmt: skip


def write_model(program: Program, trace_branches: bool = True) -> None:
    """Lowers `program` to plain Python."""
    free_reserved_names(program, _RESERVED.__contains__, "Flax")
    join_neighbours(program, take_result)
    apply_at_call_sites(program, _belongs_at_call_site)
    adapt_attention(References(program))
    _hold_random_layers(References(program))
    open_variables(References(program))
    if trace_branches:
        stage_branches(program)
    references = References(program)
    register_records(references)
    chains = _chain_classes(references)
    open_chains(references)
    register_attributes(References(program))
    lazy = defer_layers(
        References(program), lambda make: helpers.Lazy(make, rngs=rngs()), channels_last=True
    )
    wrap_steps(References(program), helpers.TimeDistributed)
    ModelLowering(writes, writes_layer, lambda function: function).visit(program.tree)
    dissolve_series(program)
    pass_generators(References(program))
    _hold_mode(References(program))
    _adapt_classes(References(program))
    _Containers(chains).visit(program.tree)
    _add_loader(program, lazy)


def retreat(notes: Sequence[Note]) -> Any:
    """The writer for a second attempt after one that did not run, as when two arms differ."""
    if not any(note.topic == TOPIC for note in notes):
        return None
    return SimpleNamespace(
        write_model=functools.partial(write_model, trace_branches=False),
        CHANNELS_LAST=CHANNELS_LAST,
        EXPLICIT_SIZES=EXPLICIT_SIZES,
    )


def _belongs_at_call_site(layer: NewLayer, _alone: bool) -> bool:
    """What has no state is a function in Flax."""
    return layer.definition.operand_count == 1 and layer.definition not in (*_HELD, ops.masked_mean)


def _hold_random_layers(references: References) -> None:
    """A dropout in a method becomes a layer, if the constructor can know its rate."""
    for node in references.nodes:
        if not isinstance(node, Op) or node.definition not in RANDOM:
            continue
        method = references.function(node)
        owner = references.parents.get(method) if method else None
        if not isinstance(owner, ast.ClassDef) or not references.is_model(owner):
            continue
        local = bound_names(method or node) - {"self"}
        if any(read_names(entry) & local or _uses_mode(entry) for entry in node.attributes):
            continue
        taken = {part.attr for part in references.nodes if isinstance(part, ast.Attribute)}
        taken |= {part.attr for part in ast.walk(owner) if isinstance(part, ast.Attribute)}
        name = fresh_name(node.definition.name, taken)
        layer = placed(NewLayer(node.definition, node.attributes), node)
        hold(owner, assign(getattr(SELF, name), layer), references)
        call = Apply(to_node(getattr(SELF, name)), node.operands, [])
        references.replace(node, inherit(call, node))


def _uses_mode(node: ast.AST) -> bool:
    return any(isinstance(part, Training) for part in ast.walk(node))


def _chain_classes(references: References) -> dict[ast.AST, Code]:
    """The chains that need another class. Flax's spreads a tuple or a dict over arguments."""
    chains: dict[ast.AST, Code] = {}
    for chain in references.nodes:
        if isinstance(chain, NewChain) and chain.kind != "series":
            entries = references.entries(chain, ordered=False) or []
            last = [entry.node for entry in entries[-1:] if not entry.controls]
            items = (item for item in references.items(chain) if item not in last)
            if any(_gives_several(item, references) for item in items):
                chains[chain] = helpers.Chain
    for masked, takes_ids in masked_chains(references).items():
        chains[masked] = helpers.PaddedSequential if takes_ids else helpers.MaskedSequential
    return chains


def _gives_several(item: ast.AST, references: References) -> bool:
    for thing in references.sources(item):
        if isinstance(thing, NewLayer) and thing.definition in _GIVES_SEVERAL:
            given = attributes_of(thing)
            if thing.definition is ops.call_function:
                return _gives_several(thing.get("function"), references)
            is_plain = same((given.get("state"), given.get("merge") == "pair"), (False, False))
            if "returns" not in given and not is_plain:
                return True
        body = references.forward_of(thing)
        if isinstance(body, NewChain) and body.items:
            return _gives_several(body.items[-1], references)
        for result in references.returned(body) if isinstance(body, Function) else ():
            if isinstance(result, ast.Tuple | ast.Dict) or was(Code(result), tuple | dict):
                return True
    return False


def _hold_mode(references: References) -> None:
    """`train` and `eval` set the attribute `deterministic` of each module that has one."""
    holders: set[ast.ClassDef] = set()
    for node in references.nodes:
        if not isinstance(node, Training):
            continue
        owner = references.enclosing(node, ast.ClassDef)
        if owner is None or not references.is_model(owner):
            raise UnsupportedError(
                "the model's mode is needed outside its methods",
                origin=info(node).origin or info(references.statement(node)).origin,
                help="test it in the model's call, and pass the result on",
            )
        if holders.isdisjoint(references.lineage(owner)):
            holders.add(owner)
            hold(owner, assign(SELF.deterministic, False), references)


def _adapt_classes(references: References) -> None:
    for node in references.nodes:
        if isinstance(node, ast.Attribute) and node.attr == FORWARD:
            node.attr = "__call__"
    for definition in references.nodes:
        if not isinstance(definition, ast.ClassDef) or not references.is_model(definition):
            continue
        if forward := own_method(definition, FORWARD):
            forward.name = "__call__"
        constructor = own_method(definition, "__init__")
        if constructor and all(isinstance(base, ModelBase) for base in definition.bases):
            # `nnx.Module` has no constructor to call.
            constructor.body = [node for node in constructor.body if not is_base_call(node)]
            if not constructor.body and not bound_names(constructor.args) - {"self"}:
                definition.body.remove(constructor)


def _add_loader(program: Program, lazy: bool) -> None:
    def steps(model: Code, path: Code) -> list[ast.stmt]:
        zeros = [jnp.zeros(x.shape, dtype_of(x.dtype)) for x in program.inputs]
        given = ast.BoolOp(ast.Or(), [to_node(variable("example")), to_node(zeros)])
        return [
            evaluate(model.eval()),
            *[evaluate(model(starred(given)))] * lazy,
            evaluate(helpers.load_weights(model, path)),
            ast.Return(to_node(model)),
        ]

    program.entry.keywords.append(ast.keyword("rngs", to_node(nnx.Rngs(0))))
    if lazy:
        remark = (
            "Lazy layers need a first call. Give a list as `example` if `init` changes the input."
        )
        add_load_model(program, WEIGHTS_FILE, steps, {"example": None}, remark)
    else:
        add_load_model(program, WEIGHTS_FILE, steps)


class _Containers(ast.NodeTransformer):
    def __init__(self, chains: dict[ast.AST, Code]) -> None:
        self.chains = chains

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.ClassDef):
            own = (self.chains.get(part) for part in ast.walk(node) if _is_base_chain(part))
            for base in node.bases:
                if isinstance(base, ModelBase) and (kind := next(own, None)) is not None:
                    self.chains[base] = kind
        match node:
            case ast.UnaryOp(ast.Not(), Training()):
                return inherit(to_node(SELF.deterministic), node)
            case ast.IfExp(Training(), then, otherwise):
                node.test, node.body, node.orelse = to_node(SELF.deterministic), otherwise, then
        self.generic_visit(node)
        made = self.spell(node)
        return node if made is None else inherit(to_node(made), node)

    def spell(self, node: ast.AST) -> Any:
        match node:
            case ModelBase(chain=chain):
                return self.chains.get(node, nnx.Sequential) if chain else nnx.Module
            case Training():
                return ast.UnaryOp(ast.Not(), to_node(SELF.deterministic))
            case Apply(callee=callee, args=args, keywords=keywords):
                return ast.Call(callee, args, keywords)
            case NewChain(items=[], kind="series"):
                return nnx.identity
            case NewChain(items=items, kind="base"):
                return base_constructor()(*items)
            case NewChain(items=items):
                return self.chains.get(node, nnx.Sequential)(*items)
            case AddLayers(chain=chain, items=[item]) if not isinstance(item, ast.Starred):
                return Code(chain).layers.append(item)
            case AddLayers(chain=chain, items=items):
                return Code(chain).layers.extend(items) if items else Code(chain)
            case NewVariable(value=value, role=role):
                frozen = helpers_of("weights").Frozen
                made = {"trained": nnx.Param, "frozen": frozen, "buffer": nnx.Variable}[role](value)
                info(to_node(made)).site = info(node).site
                return made
        return None


def _is_base_chain(node: ast.AST) -> bool:
    return isinstance(node, NewChain) and node.kind == "base"
