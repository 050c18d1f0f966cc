"""PyTorch's conventions for models: classes, containers, variables, devices and the mode."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import nn

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.torch.reading.changes import Mutability
from tensorlift.frameworks.torch.reading.initializers import read_initializers
from tensorlift.frameworks.torch.reading.statements import rewrite_idioms
from tensorlift.lifting.dialect import Dialect
from tensorlift.lifting.rules import (
    as_list,
    drop_statements,
    plain_base_calls,
    require,
    spread,
)
from tensorlift.pivot.code import Code, compare, conditional, same, to_node, variable
from tensorlift.pivot.evidence import fixed, known, was
from tensorlift.pivot.info import TensorType, inherit
from tensorlift.pivot.models import AddLayers, NewChain, NewVariable, Training
from tensorlift.pivot.nodes import Imported
from tensorlift.pivot.signatures import is_base_call
from tensorlift.pivot.statements import assign


def _dtype_name(value: Any) -> str | None:
    return str(value).removeprefix("torch.") if isinstance(value, torch.dtype) else None


def _tensor_type(value: Any) -> TensorType | None:
    if not isinstance(value, torch.Tensor) or nn.parameter.is_lazy(value):
        return None
    return TensorType(tuple(value.shape), str(_dtype_name(value.dtype)))


def _prepare(tree: ast.stmt, static: Callable[[ast.expr], Any]) -> None:
    plain_base_calls(tree)
    read_initializers(tree, static)
    methods = [node for node in getattr(tree, "body", ()) if isinstance(node, ast.FunctionDef)]

    idle = {
        m.name
        for m in methods
        if all(isinstance(s, ast.Expr) and isinstance(s.value, ast.Constant) for s in m.body)
    }

    def is_idle(node: ast.stmt) -> bool:
        match node:
            case ast.Expr(
                ast.Call(ast.Attribute(_, "apply"), [ast.Attribute(ast.Name("self"), name)])
            ):
                return name in idle
            case ast.Expr(ast.Call(ast.Attribute(ast.Name("self"), name))) | ast.FunctionDef(name):
                return name in idle and not name.startswith(("__", "forward"))
            case ast.Expr(ast.Call(ast.Attribute(_, "flatten_parameters"))):
                return True
        return False

    drop_statements(tree, is_idle)
    rewrite_idioms(tree, static)
    if isinstance(tree, ast.ClassDef) and any(static(base) is nn.Sequential for base in tree.bases):
        for node in ast.walk(tree):
            if isinstance(node, ast.Expr) and is_base_call(node):
                node.value = inherit(NewChain(node.value.args, "base"), node.value)  # type: ignore[attr-defined]


def _base_view(instance: Any, base: Any, added: Collection[str]) -> Any:
    view = base.__new__(base)
    vars(view).update(vars(instance))
    for store in ("_modules", "_parameters", "_buffers"):
        vars(view)[store] = {k: v for k, v in vars(instance)[store].items() if k not in added}
    return view


DIALECT = Dialect(
    name="torch",
    packages=("torch",),
    layer_class=nn.Module,
    variable_classes=(nn.Parameter, nn.Buffer),
    bases={nn.Module: False, nn.Sequential: True},
    tensor_type=_tensor_type,
    dtype_name=_dtype_name,
    prepare=_prepare,
    takes_more_inputs=(nn.RNNBase, nn.Bilinear),
    channels_last=False,
    implicit_sizes=False,
    tensor_classes=(torch.Tensor,),
    mutability=Mutability(),
    base_view=_base_view,
    synonyms={
        "axis": "dim",
        "keepdims": "keepdim",
        "x": "input",
        "split_size": "split_size_or_sections",
    },
    idle_keywords=("device", "memory_format", "non_blocking", "pin_memory", "_stacklevel"),
    defaults={
        "dtype": None,
        "out": None,
        "requires_grad": False,
        "generator": None,
        "proj_size": 0,
    },
    tuple_fields=("values", "indices"),
    literal=lambda value: value.type if isinstance(value, torch.device) else None,
)
reads = DIALECT.calls


@reads(nn.Sequential)
def _sequential(*layers: Any) -> Any:
    match [to_node(layer) for layer in layers]:
        case [ast.Call(Imported(member="OrderedDict") | ast.Attribute(_, "OrderedDict")) as call]:
            match call:
                case ast.Call(_, [ast.List(pairs)]) if all(isinstance(p, ast.Tuple) for p in pairs):
                    return NewChain([pair.elts[1] for pair in pairs])  # type: ignore[attr-defined]
                case ast.Call(_, [], keywords):
                    return NewChain([keyword.value for keyword in keywords])
            return NewChain(spread(layers[0].values()))
        case [_] if was(layers[0], dict):
            return NewChain(spread(layers[0].values()))
        case items:
            return NewChain(items)


@reads(nn.ModuleList, nn.ParameterList)
def _module_list(modules: Any = None) -> Any:
    return [] if modules is None else as_list(modules)


@reads(nn.ModuleDict, nn.ParameterDict)
def _module_dict(modules: Any = None) -> Any:
    match to_node({} if modules is None else modules):
        case ast.Dict() | ast.DictComp() as written:
            return written
        case ast.Call(ast.Name("dict"), [], keywords) if all(entry.arg for entry in keywords):
            return {entry.arg: entry.value for entry in keywords}
    raise UnsupportedError("the keys of this `ModuleDict` are hidden", help="pass a dict display")


@reads(nn.Parameter)
def _parameter(data: Code, requires_grad: Any = True) -> Any:
    return NewVariable(to_node(data), "trained" if fixed(requires_grad) else "frozen")


@reads(torch.device)
def _device(*_where: Any) -> None:
    """Placement is the target's own business."""


@DIALECT.layer_methods("append")
def _append(holder: Code, layer: Any) -> Any:
    return (
        holder.append(layer)
        if was(holder, nn.ModuleList | nn.ParameterList)
        else AddLayers(to_node(holder), [to_node(layer)])
    )


@DIALECT.layer_methods("extend")
def _extend(holder: Code, layers: Any) -> Any:
    return (
        holder.extend(layers)
        if was(holder, nn.ModuleList | nn.ParameterList)
        else AddLayers(to_node(holder), spread(layers))
    )


@DIALECT.layer_methods("__setattr__", "register_parameter")
def _store(holder: Code, name: Any, value: Any) -> Any:
    if isinstance(known(name), str) and known(name).isidentifier():
        return assign(getattr(holder, known(name)), value)
    return variable("setattr")(holder, name, value)


@DIALECT.layer_methods("__getattr__")
def _load(holder: Code, name: Any) -> Any:
    return variable("getattr")(holder, name)


@DIALECT.layer_methods("add_module", "register_module")
def _add_module(holder: Code, name: Any, module: Any) -> Any:
    if was(holder, nn.ModuleDict):
        return assign(holder[name], module)
    is_listed = was(holder, nn.Sequential | nn.ModuleList)
    return _append(holder, module) if is_listed else _store(holder, name, module)


@DIALECT.layer_methods("children")
def _children(holder: Code) -> Any:
    require("a walk over anything but a chain", was(holder, nn.Sequential | nn.ModuleList), True)
    return variable("iter")(holder)


@DIALECT.layer_methods("to", "cuda", "cpu", "float")
def _moved(holder: Code, device: Any = None) -> Any:
    require("a change of dtype", was(device, torch.dtype) or same(device, "float16"), False)
    return holder


@reads(
    torch.cuda.is_available, torch.jit.is_scripting, torch.jit.is_tracing,
    torch.onnx.is_in_onnx_export, torch.compiler.is_compiling, torch.is_autocast_enabled,
)  # fmt: skip
def _no() -> bool:
    """Questions about how PyTorch runs, all of which the example answered so."""
    return False


@reads(torch._assert)
def _assertion(condition: Any, message: Any) -> ast.stmt:
    return ast.Assert(to_node(condition), to_node(message))


@reads(torch.autograd.Variable)
def _wrapped(data: Code) -> Any:
    return data


@reads(torch.jit.annotate)
def _annotated(the_type: Any, the_value: Any) -> Any:
    return the_value


for _name in ("keys", "values", "items"):
    DIALECT.layer_methods(_name)(lambda holder, name=_name: getattr(holder, name)())


@DIALECT.layer_methods("register_buffer")
def _register_buffer(holder: Code, name: Any, tensor: Any, persistent: Any = True) -> ast.stmt:
    value = tensor
    if fixed(persistent) and tensor is not None:
        value = NewVariable(to_node(tensor), "buffer")
        match to_node(tensor):
            case ast.IfExp(test, given, ast.Constant(None)):
                value = ast.IfExp(test, NewVariable(given, "buffer"), ast.Constant(None))
            case ast.IfExp(test, ast.Constant(None), given):
                value = ast.IfExp(test, ast.Constant(None), NewVariable(given, "buffer"))
            case ast.Name() if not was(tensor, TensorType):
                value = conditional(compare(tensor, ast.Is, None), None, value)
    return assign(getattr(holder, fixed(name)), value)


@reads(nn.Buffer)
def _buffer(data: Code, *, persistent: Any = True) -> Any:
    return NewVariable(to_node(data), "buffer") if fixed(persistent) else data


@DIALECT.layer_attributes("training")
def _training(_layer: Code) -> Any:
    return Training()
