"""The layers of `equinox.nn` that no other framework has, as classes in the pivot's own terms.

A rule returns `composite(name, ...)`, which stands for a call of such a class until the program is
complete and the classes that it needs are added.
"""

from __future__ import annotations

import ast
import functools
from pathlib import Path
from typing import Any

from tensorlift.passes.references import References
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, from_node, module, to_node, variable
from tensorlift.pivot.definitions import op
from tensorlift.pivot.info import TensorType, clone, info, inherit
from tensorlift.pivot.models import ModelBase, NewVariable, Program
from tensorlift.pivot.nodes import Apply, NewLayer
from tensorlift.pivot.statements import bound_names, fresh_name

_CLASSES = Path(__file__).with_name("composites.py.template")


@op()
def composite_layer(x: Code, *, name: Any, call: Any) -> None:
    """An instance of the class `name`, made with the arguments of `call`."""


def composite(name: str, *args: Any, **keywords: Any) -> Code:
    return composite_layer.layer(name=name, call=Code(ast.Constant(None))(*args, **keywords))


def define_composites(program: Program) -> None:
    references, names = References(program), dict[str, str]()
    for node in references.nodes:
        if isinstance(node, NewLayer) and node.definition is composite_layer:
            wanted, call = from_node(node.get("name")), node.get("call")
            if wanted not in names:
                names[wanted] = fresh_name(wanted, bound_names(program.tree))
                made = clone(_definitions()[wanted])
                made.name = names[wanted]
                body = program.tree.body
                body.insert(int(ast.get_docstring(program.tree) is not None), made)
            assert isinstance(call, ast.Call)
            call.func, info(call).site = to_node(variable(names[wanted])), info(node).site
            references.replace(node, inherit(call, node))


@functools.cache
def _definitions() -> dict[str, ast.ClassDef]:
    tree = _Pivot().visit(ast.parse(_CLASSES.read_text()))
    return {node.name: node for node in tree.body if isinstance(node, ast.ClassDef)}


class _Pivot(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id == "itertools":
            return to_node(module(node.id))
        return ModelBase() if node.id == "Model" else node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        for parameter in node.args.args:
            rank, parameter.annotation = getattr(parameter.annotation, "value", None), None
            for use in ast.walk(node) if rank is not None else ():
                if getattr(use, "id", None) == parameter.arg:
                    info(use).is_tensor = True
                    if isinstance(rank, int):
                        info(use).observed = [TensorType((None,) * rank, "float32")]
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        given = {str(entry.arg): entry.value for entry in node.keywords}
        match node.func:
            case ast.Attribute(ast.Attribute(ast.Name("ops"), name), "layer"):
                return to_node(getattr(ops, name).layer(**given))
            case ast.Attribute(ast.Name("ops"), name):
                made = to_node(getattr(ops, name)(*node.args, **given))
                info(made).is_tensor = name not in ("shape_of", "split_equally")
                return made
            case ast.Name("apply"):
                return Apply(node.args[0], node.args[1:], [])
            case ast.Name("variable"):
                return NewVariable(node.args[0], "trained")
        return node
