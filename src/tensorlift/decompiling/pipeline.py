"""Decompiles a function: read it into a graph, make that readable, and print it for a target."""

from __future__ import annotations

import ast
import importlib
import importlib.util
import keyword
from collections.abc import Callable, Sequence
from typing import Any

from tensorlift.drafts import FunctionDraft
from tensorlift.errors import UnsupportedError, UsageError
from tensorlift.frameworks.installed import function_runner, require
from tensorlift.frameworks.reading import FunctionReader
from tensorlift.frameworks.writing import FunctionExporter, FunctionWriter
from tensorlift.graphs.finishing import merge_functions, return_directly, spell_sizes
from tensorlift.graphs.pipeline import to_module
from tensorlift.graphs.programs import Program
from tensorlift.pivot.notes import collecting
from tensorlift.printing.printer import print_module


def draft_function(
    function: Any,
    args: Sequence[Any],
    *,
    source: str = "jax",
    target: str = "jax",
    name: str | None = None,
    static_argnums: int | Sequence[int] = (),
    dynamic_shapes: Any = None,
    simplify: bool = True,
    stabilize: bool = False,
) -> FunctionDraft:
    """The printed code for a function of the framework `source`, not yet checked."""
    if name is not None and (not name.isidentifier() or keyword.iskeyword(name)):
        raise UsageError(f"{name!r} cannot name a Python function", help="choose another `name`")
    writer, native = _writer(target), target == "jax"
    with collecting() as notes:
        options: dict[str, Any] = {
            "static_argnums": static_argnums,
            "dynamic_shapes": dynamic_shapes,
        }
        if source == "jax":
            differentiable = getattr(writer, "DIFFERENTIATES", False)
            options |= {"native": native, "idioms": simplify, "differentiable": differentiable}
        else:
            options |= {"vocabulary": getattr(writer, "COMPOSITES", ())}
        program = _reader(source).read_function(function, tuple(args), **options)
        if source != target and hasattr(writer, "narrow"):
            writer.narrow(program)
        name = program.main.name = name or program.main.name
        tree, constants = to_module(program, simplify=simplify, stabilize=stabilize, native=native)
        exported = None
        if isinstance(writer, FunctionExporter):
            exported = writer.export(tree, constants, program, function_runner(source).plain)
        else:
            tree = _finished(writer.lower(tree), program)
    return FunctionDraft(
        name=name,
        source=source,
        target=target,
        code=exported.text if exported else print_module(tree),
        original=program.original,
        args=program.args,
        static_argnums=tuple(
            position for position, argument in enumerate(program.arguments) if argument.static
        ),
        constants={} if exported else constants,
        notes=notes,
        tree=tree,
        resized=program.resized,
        exported=exported,
        traits=program.traits,
    )


def _finished(tree: ast.Module, program: Program) -> ast.Module:
    name = program.main.name
    main = next(s for s in tree.body if isinstance(s, ast.FunctionDef) and s.name == name)
    return_directly(tree)
    merge_functions(tree, main)
    if program.symbols:
        spell_sizes(tree, main, {symbol.name for symbol in program.symbols})
    return tree


def gradient_of(
    function: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    with_value: bool = False,
    source: str = "jax",
) -> Callable[..., Any]:
    """The gradient of `function`, in its own framework."""
    return _reader(source).differentiate(function, argnums, with_value)


def source_arrays(arrays: Sequence[Any], source: str = "jax") -> list[Any]:
    """NumPy arrays as the source framework's, so that the output need not expect NumPy's."""
    return [*map(_reader(source).as_tensor, arrays)]


def register_primitive(primitive: Any, implementation: Callable[..., Any]) -> None:
    """Teaches `decompile` a JAX primitive, given as the object or by its name.

    `implementation(*operands, **params)` computes the same results with ordinary JAX functions. It
    is traced wherever the primitive occurs, so it serves every target, and the verifier holds it to
    the primitive. The output's derivative is that of `implementation`.
    """
    from tensorlift.frameworks.jax.reader import IMPLEMENTATIONS

    name = getattr(primitive, "name", primitive)
    if not isinstance(name, str) or not callable(implementation):
        raise UsageError("`register_primitive` takes a primitive or its name, and a function")
    IMPLEMENTATIONS[name] = implementation


def _reader(source: str) -> FunctionReader:
    require(source)
    reader: FunctionReader = importlib.import_module(f"tensorlift.frameworks.{source}.tracing")
    return reader


def _writer(target: str) -> FunctionWriter | FunctionExporter:
    package = f"tensorlift.frameworks.{target}"
    if not (importlib.util.find_spec(package) and importlib.util.find_spec(f"{package}.functions")):
        raise UnsupportedError(
            f"functions cannot be decompiled to {target}", help='use `to="jax"` or `to="numpy"`'
        )
    writer: FunctionWriter = importlib.import_module(f"{package}.functions")
    return writer
