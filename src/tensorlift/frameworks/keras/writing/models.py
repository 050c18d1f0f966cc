"""Models as `keras.Model`s: their classes, containers, variables, mode and `load_model`."""

from __future__ import annotations

import ast
from typing import Any

import keras as real_keras

from tensorlift.frameworks.keras.runner import WEIGHTS_FILE
from tensorlift.frameworks.keras.writing import arrays, spatial, tensors  # noqa: F401
from tensorlift.frameworks.keras.writing.attention import (
    make_stacked_blocks,
    prefer_native_attention,
)
from tensorlift.frameworks.keras.writing.chains import (
    build_idle_layers,
    fill_empty_chains,
    idle_builders,
)
from tensorlift.frameworks.keras.writing.classes import adapt_classes
from tensorlift.frameworks.keras.writing.layers import fuse
from tensorlift.frameworks.keras.writing.names import keras, layers, writes, writes_layer
from tensorlift.frameworks.keras.writing.weights import adapt_weights
from tensorlift.passes.chains import dissolve_series, join_neighbours, open_chains
from tensorlift.passes.references import References
from tensorlift.passes.tidying import free_reserved_names
from tensorlift.pivot import ops
from tensorlift.pivot.code import (
    OMIT,
    Code,
    compare,
    conditional,
    from_node,
    module,
    same,
    to_node,
    variable,
)
from tensorlift.pivot.definitions import attributes_of
from tensorlift.pivot.info import clone, info, inherit, placed
from tensorlift.pivot.models import AddLayers, ModelBase, NewChain, NewVariable, Program, Training
from tensorlift.pivot.nodes import Apply, Imported, Op
from tensorlift.pivot.signatures import base_constructor
from tensorlift.pivot.statements import as_target, bound_names, evaluate, fresh_name
from tensorlift.printing.models import ModelLowering, add_load_model

CHANNELS_LAST = True
EXPLICIT_SIZES = False


def write_model(program: Program) -> None:
    """Lowers `program` to plain Python."""
    taken = {*dir(real_keras.Model), *vars(real_keras.Model()), "call"}
    free_reserved_names(program, taken.__contains__, "Keras")
    fill_empty_chains(References(program))
    dissolve_series(program)
    join_neighbours(program, fuse)
    prefer_native_attention(program)
    adapt_weights(program)
    adapt_classes(program)
    make_stacked_blocks(program)
    references = References(program)
    outermost = [references.class_of(thing) for thing in references.layers(program.entry)]
    whole_models = {older for found in outermost if found for older in references.lineage(found)}
    for node in references.nodes:
        if isinstance(node, ast.Assign) and isinstance(node.value, NewVariable):
            node.value = _weight(node.value)
    builders = idle_builders(references)
    ModelLowering(writes, writes_layer, layers.Lambda).visit(program.tree)
    dissolve_series(program)
    open_chains(References(program))
    build_idle_layers(program.tree, builders)
    _Containers(whole_models, bound_names(program.tree)).visit(program.tree)
    _add_loader(program)


def _weight(variable_: NewVariable) -> ast.expr:
    """`add_weight` where the initial value has an initializer, as people write it."""
    value, trainable = variable_.value, OMIT if variable_.role == "trained" else False
    made: Any = keras.Variable(value, trainable=trainable)
    if isinstance(value, Op) and value.definition is ops.full:
        given, start = attributes_of(value), from_node(value.operands[0])
        for number, name in ((0, "zeros"), (1, "ones")):
            if same((start, given["dtype"]), (number, "float32")):
                made = variable("self").add_weight(
                    shape=given["shape"], initializer=name, trainable=trainable
                )
    info(to_node(made)).site = info(variable_).site
    return inherit(to_node(made), variable_)


def _add_loader(program: Program) -> None:
    numpy = module("numpy", alias="np")
    examples = [numpy.zeros(example.shape, example.dtype) for example in program.inputs]
    given = variable("example")
    example = conditional(
        compare(given, ast.Is, None), examples if len(examples) > 1 else examples[0], given
    )
    add_load_model(
        program,
        WEIGHTS_FILE,
        lambda model, path: [
            evaluate(model(example)),
            evaluate(model.load_weights(path)),
            ast.Return(to_node(model)),
        ],
        {"example": None},
        "Keras makes the weights in a first call. Give an `example` if `init` changes the input.",
    )


class _Containers(ast.NodeTransformer):
    def __init__(self, whole_models: set[ast.ClassDef], taken: set[str]) -> None:
        self.whole_models = whole_models
        self.taken = taken

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.ClassDef:
        saved = any(isinstance(base, ModelBase) for base in node.bases)
        for position, base in enumerate(node.bases):
            if isinstance(base, ModelBase):
                plain = keras.Model if node in self.whole_models else layers.Layer
                node.bases[position] = to_node(keras.Sequential if base.chain else plain)
        # A `.keras` file names the outermost class, or else each layer of the outermost chain.
        if node in self.whole_models or (saved and not self.whole_models):
            node.decorator_list.append(to_node(keras.saving.register_keras_serializable()))
        self.generic_visit(node)
        return node

    def visit_Imported(self, node: Imported) -> ast.expr:
        # `layers` is a favourite name for a list, and `keras.layers` reads better than an alias.
        clashes = node.module == "keras" and node.member in self.taken
        return to_node(getattr(keras, str(node.member))) if clashes else node

    def visit_Training(self, node: Training) -> ast.expr:
        return to_node(variable("training"))

    def visit_Apply(self, node: Apply) -> ast.expr:
        self.generic_visit(node)
        return inherit(ast.Call(node.callee, node.args, node.keywords), node)

    def visit_NewVariable(self, node: NewVariable) -> ast.expr:
        self.generic_visit(node)
        made = to_node(
            keras.Variable(node.value, trainable=OMIT if node.role == "trained" else False)
        )
        info(made).site = info(node).site
        return made

    def visit_NewChain(self, node: NewChain) -> ast.expr:
        self.generic_visit(node)
        match node.items:
            case []:
                items: Any = OMIT
            case [ast.Starred(ast.GeneratorExp(item, generators))]:
                items = ast.ListComp(item, generators)
            case [ast.Starred(value)]:
                items = value
            case _:
                items = node.items
        made = to_node((base_constructor() if node.kind == "base" else keras.Sequential)(items))
        if node.kind == "base":
            made.keywords = getattr(node, "keywords", [])  # type: ignore[attr-defined]
        return inherit(made, node)

    def visit_Expr(self, node: ast.Expr) -> Any:
        self.generic_visit(node)
        if not isinstance(adding := node.value, AddLayers):
            return node
        made: list[ast.stmt] = []
        for item in adding.items:
            chain = Code(clone(adding.chain))
            if isinstance(item, ast.Starred):
                name = fresh_name("layer", self.taken)
                made.append(
                    ast.For(
                        as_target(name),
                        item.value,
                        [evaluate(chain.add(variable(name)))],
                        [],
                        lineno=0,
                    )
                )
            else:
                made.append(evaluate(chain.add(item)))
        return [placed(statement, node) for statement in made]
