"""The commands and their options."""

import ast
import json
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, NoReturn

from cyclopts import App, CycloptsError, Parameter

import tensorlift

app = App(
    name="tensorlift",
    help="Decompile and migrate ML programs into source code that you own, with proof.",
    version=tensorlift.__version__,
    default_parameter=Parameter(negative=()),
    result_action="return_value",
    help_format="plaintext",  # Importing a Markdown parser would take a third of `--help`.
)

Inputs = Annotated[
    list[str] | None,
    Parameter(
        name=["--input", "-i"],
        allow_leading_hyphen=True,
        json_list=False,
        help="One example input: `2x3x32x32`, `i64[batch,200]`, or a `.npy` or `.npz` file.",
    ),
]
Init = Annotated[
    list[str] | None, Parameter(json_list=False, help="One constructor argument, as `name=value`.")
]
Trust = Annotated[bool, Parameter(help="Let a checkpoint run code while it is loaded.")]
Float64 = Annotated[
    bool, Parameter(name="--float64", help="Repeat the comparison in double precision.")
]
NoVerify = Annotated[bool, Parameter(help="Do not run the output against its source.")]


@Parameter(name="*")
@dataclass
class Display:
    json: bool = False
    """Print the report as JSON, on standard output."""
    html: Path | None = None
    """Also write the report as one page, even after a mismatch."""
    force: bool = False
    """Overwrite files that were written or edited by hand."""
    verbose: bool = False
    """Show the frameworks' own output, and tracebacks."""


@app.command(sort_key=1)
def decompile(
    source: str,
    /,
    *,
    inputs: Inputs = None,
    to: str = "jax",
    framework: Annotated[str | None, Parameter(name="--from")] = None,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    name: str | None = None,
    grad: bool = False,
    argnums: list[int] | None = None,
    with_value: bool = False,
    static_argnums: list[int] | None = None,
    no_simplify: bool = False,
    stabilize: bool = False,
    find_nan: bool = False,
    no_verify: NoVerify = False,
    float64: Float64 = False,
    display: Display | None = None,
) -> int:
    """Turn a JAX, PyTorch or TensorFlow function, or its gradient, into source code.

    Args:
        source: The function, as `file.py:name`.
        to: `jax`, `numpy`, `torch`, `tensorflow` or `onnx`.
        framework: `jax`, `torch` or `tensorflow`, where the file does not make that plain.
        output: The file to write. Without it the code goes to standard output.
        name: The name of the printed function.
        grad: Decompile the function's gradient.
        argnums: The position of an argument to differentiate by. Default: 0.
        with_value: Return the function's value beside its gradient.
        static_argnums: The position of an `--input` that is a Python literal, not an array.
        no_simplify: Print the literal form, one line per operation.
        stabilize: Rewrite forms that are known to overflow or cancel.
        find_nan: Name the first line that yields a NaN or an infinity for these inputs.
    """
    from tensorlift import options
    from tensorlift.cli import terminal
    from tensorlift.loading import entries
    from tensorlift.loading import inputs as specs

    display = display or Display()
    with terminal.reporting(display), terminal.working(display.verbose):
        if (argnums or with_value) and not grad:
            raise tensorlift.UsageError(
                "`--argnums` and `--with-value` need `--grad`", help="add it"
            )
        static = static_argnums or []
        arrays = [spec for index, spec in enumerate(inputs or []) if index not in static]
        examples = specs.to_arrays(arrays)
        free: list[Any] = [specs.named_sizes(spec) or None for spec in inputs or []]
        chosen_source = framework and options.function_source(framework)
        with entries.opened(source, "function") as function:
            from tensorlift.decompiling.pipeline import gradient_of, source_arrays
            from tensorlift.loading.detecting import source_of

            framework = chosen_source or source_of(function, ())
            args = source_arrays(examples, framework)
            for index in sorted(index for index in static if 0 <= index < len(inputs or [])):
                args.insert(index, _literal((inputs or [])[index]))
            entries.require_inputs(function, len(args))
            if grad:
                positions = tuple(argnums or [0])
                chosen = positions if len(positions) > 1 else positions[0]
                function = gradient_of(function, chosen, with_value, framework)
            result = tensorlift.decompile(
                function,
                *args,
                to=to,
                source=framework,
                name=name,
                static_argnums=static,
                dynamic_shapes=tuple(free + [None] * (len(args) - len(free)))
                if any(free)
                else None,
                simplify=not no_simplify,
                stabilize=stabilize,
                find_nan=find_nan,
                verify=not no_verify,
                float64=float64,
            )
        if output:
            result.save(output, force=display.force)
        terminal.save_page(result.report, display)
    terminal.show_translation(result, output, display)
    if find_nan:
        terminal.say(str(result.nan or "no line yields a NaN or an infinity for these inputs"))
    if result.constants and not output:
        terminal.say("this code reads large constants from a file beside it: save both with `-o`")
    elif not output:
        terminal.say(f"next: add `-o {result.name}.py` to save the code")
    return 0


@app.command(sort_key=2)
def migrate(
    source: str,
    /,
    *arguments: str,
    to: str,
    script: bool = False,
    inputs: Inputs = None,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    init: Init = None,
    weights: Path | None = None,
    layout: Literal["keep", "native"] = "keep",
    style: Literal["keep", "subclass", "sequential"] = "keep",
    no_verify: NoVerify = False,
    float64: Float64 = False,
    trust_pickle: Trust = False,
    display: Display | None = None,
) -> int:
    """Move a model, with its weights, between PyTorch, Keras, Flax and ONNX.

    Args:
        source: The model, as `file.py:Name`. A file with one model needs no name.
        arguments: With `--script`, the script's own arguments, after `--`.
        to: `torch`, `keras`, `flax` or `onnx`.
        script: Translate the whole file as a training script.
        output: The folder to write. Without it the code goes to standard output.
        weights: A checkpoint of the source.
        layout: Take and return the same arrays, or order axes as the target's users do.
        style: Keep the source's style, or write a subclass or a `Sequential`.
    """
    from tensorlift.cli import terminal

    display = display or Display()
    for_models = inputs or init or weights or float64 or trust_pickle or {layout, style} != {"keep"}
    with terminal.reporting(display):
        if script and for_models:
            raise tensorlift.UsageError(
                "a script makes its own model and inputs",
                help="with `--script`, leave out the options that describe them",
            )
        if arguments and not script:
            raise tensorlift.UsageError(
                f"`{arguments[0]}` is one argument too many", help="only a `--script` takes its own"
            )
    if script:
        return _migrate_script(source, arguments, to, output, not no_verify, display)
    with terminal.reporting(display), terminal.working(display.verbose):
        result = tensorlift.migrate(
            source,
            *inputs or [],
            to=to,
            init=_arguments(init),
            weights=weights,
            layout=layout,
            style=style,
            verify=not no_verify,
            float64=float64,
            trust_pickle=trust_pickle,
        )
        if output:
            result.save(output, force=display.force)
        terminal.save_page(result.report, display)
    terminal.show_translation(result, output, display)
    if output:
        terminal.say(f"next: open {output / 'report.html'}")
        terminal.say(f"after editing: tensorlift verify {shlex.quote(str(output))}")
    else:
        terminal.say("next: add `-o out/` to save the code with its weights, report and test")
    return 0


def _migrate_script(
    source: str,
    arguments: Sequence[str],
    to: str,
    output: Path | None,
    verify: bool,
    display: Display,
) -> int:
    from tensorlift.cli import terminal

    with terminal.reporting(display), terminal.working(display.verbose):
        result = tensorlift.migrate_script(source, *arguments, to=to, verify=verify)
        if output:
            result.save(output, force=display.force)
        terminal.save_page(result.report, display)
    terminal.show_translation(result, output, display)
    if result.marked:
        terminal.say("next: write the parts that are marked `TODO: not translated`")
    elif output:
        terminal.say(f"next: python {shlex.join([str(output / result.name), *arguments])}")
    return int(bool(result.marked))


@app.command(sort_key=3)
def verify(
    folder: Path,
    /,
    *,
    float64: Float64 = False,
    trust_pickle: Trust = False,
    display: Display | None = None,
) -> int:
    """Check a migrated model again, after editing it by hand.

    Args:
        folder: What `migrate -o` wrote.
    """
    from tensorlift.cli import terminal

    display = display or Display()
    with terminal.reporting(display), terminal.working(display.verbose):
        report = tensorlift.verify(folder, float64=float64, trust_pickle=trust_pickle)
        terminal.save_page(report, display)
    terminal.show_report(report, display)
    if display.html:
        terminal.say(f"next: open {display.html}")
    elif not report.ok:
        terminal.say(f"next: tensorlift verify {shlex.quote(str(folder))} --html mismatch.html")
    return 0 if report.ok else 1


@app.command(sort_key=4)
def inspect(
    source: str,
    /,
    *,
    inputs: Inputs = None,
    init: Init = None,
    trust_pickle: Trust = False,
    display: Display | None = None,
) -> int:
    """Show a model's layers, shapes and parameters, and what blocks each target.

    Args:
        source: The model, as `file.py:Name`. A file with one model needs no name.
    """
    from tensorlift.cli import terminal

    display = display or Display()
    with terminal.reporting(display), terminal.working(display.verbose):
        found = tensorlift.inspect(
            source, *inputs or [], init=_arguments(init), trust_pickle=trust_pickle
        )
        terminal.save_page(found, display)
    print(found.to_json() if display.json else terminal.shortened(str(found)))
    given = [f"--input={spec}" for spec in inputs or []] + [f"--init={x}" for x in init or []]
    for target in found.open_targets:
        command = ["tensorlift", "migrate", source, "--to", target, *given, "-o", "out/"]
        terminal.say(f"next: {shlex.join(command)}")
    return 0


@app.command(sort_key=5)
def demo(*, verbose: bool = False) -> int:
    """Run both jobs on built-in examples.

    Args:
        verbose: Show the frameworks' own output, and tracebacks.
    """
    from tensorlift.cli import demo

    return demo.run(Display(verbose=verbose))


def run(arguments: Sequence[str]) -> int:
    """Runs one command. Returns 0 when done, 1 when refused or in disagreement, 2 when misused."""
    try:
        status: int | None = app(list(arguments), exit_on_error=False)
    except CycloptsError:
        return 2
    except SystemExit as stop:
        return int(stop.code or 0)
    return status or 0


def main() -> NoReturn:
    sys.exit(run(sys.argv[1:]))


def _arguments(pairs: list[str] | None) -> dict[str, Any]:
    arguments = {}
    for pair in pairs or []:
        name, equals, value = pair.partition("=")
        if not equals or not name.isidentifier():
            raise tensorlift.UsageError(f"cannot read `--init {pair}`", help="write `name=value`")
        arguments[name] = _literal(value)
    return arguments


def _literal(text: str) -> Any:
    """A Python or JSON literal. Anything else is a string, so that `relu` needs no quotes."""
    for parse in (ast.literal_eval, json.loads):
        try:
            return parse(text)
        except (ValueError, SyntaxError):
            continue
    return text
