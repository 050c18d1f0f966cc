"""Stored inputs and outputs of the source, which let a saved model be tested without it."""

from __future__ import annotations

import io
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.npyio import NpzFile

from tensorlift import trees
from tensorlift.checking.comparing import is_inexact, unit, widen
from tensorlift.checking.failures import summarize
from tensorlift.checking.pair import Arrays, ModelPair, Side, reorder
from tensorlift.checking.report import Check, Difference, Report, Verdict

DATA_FILE = "parity.npz"
TEST_FILE = "test_parity.py"
FORMAT_VERSION = 1
READ_ERRORS = (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error)
# Another machine rounds in another way, and the source is not there to measure its noise.
_ROUNDING_UNITS = 256

_CALLS = {
    "torch": (
        "import torch\n",
        "    with torch.no_grad():\n        return model(*map(torch.tensor, inputs))",
        "tree.float().numpy() if tree.dtype == torch.bfloat16 else tree.numpy()",
    ),
    "flax": (
        "from jax import numpy as jnp\n",
        "    return model(*map(jnp.asarray, inputs))",
        "np.asarray(tree)",
    ),
    "keras": (
        "",
        "    return model(inputs if len(inputs) > 1 else inputs[0])",
        "keras.ops.convert_to_numpy(tree)",
    ),
}


@dataclass(frozen=True)
class Examples:
    runs: list[tuple[Arrays, Arrays]]
    """Each example's inputs and outputs."""
    tolerance: float
    """A share of each output's scale. Infinite for a model that is random in inference."""


def data(pair: ModelPair, runs: Sequence[tuple[Arrays, Any]], report: Report) -> bytes:
    """The content of `parity.npz`, in the target's layout. Example 0 is the user's."""
    measured = [check.difference for check in report.checks if check.name == "outputs"]
    allowed = [d.tolerance / d.scale for d in measured if d and d.scale and report.ok]
    arrays: dict[str, Any] = {"format": FORMAT_VERSION}
    for example, (inputs, output) in enumerate(runs):
        outputs = reorder(trees.leaves(output), pair.output_orders)
        for role, values in (("input", pair.target_inputs(inputs)), ("output", outputs)):
            for index, value in enumerate(values):
                stored = value.astype(np.float32) if value.dtype.name == "bfloat16" else value
                arrays[f"{example}.{role}.{index:03}"] = stored
        steps = [unit(value.dtype) for value in outputs if is_inexact(value)]
        allowed += [min(_ROUNDING_UNITS * step, max(4 * step, 1e-4)) for step in steps]
    # A model that draws random numbers in inference can be held to its shapes only.
    arrays["tolerance"] = np.inf if pair.source.pinned else max(allowed, default=0.0)
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def test_file(target: str, examples: int) -> str:
    """The text of `test_parity.py`."""
    folder = resources.files(__package__)
    template = folder.joinpath("test_parity.py.template").read_text("utf-8")
    if (start := folder.joinpath(f"test_parity_{target}.py.template")).is_file():
        # A target that has no model.py has its own way to load and to run, and shares the test.
        test = template[template.index("@pytest.mark.parametrize") :]
        return start.read_text("utf-8") + test.replace("$examples", str(examples))
    later, call, to_array = _CALLS[target]
    parts = {
        "$earlier": "" if later else f"import {target}\n",
        "$later": later,
        "$call": call,
        "$to_array": to_array,
        "$examples": str(examples),
    }
    for name, text in parts.items():
        template = template.replace(name, text)
    return template


def version_of(path: Path) -> int:
    with path.open("rb") as file, NpzFile(file) as stored:
        return int(stored["format"])


def read(path: Path) -> Examples:
    """Raises one of `READ_ERRORS` for a damaged file."""
    with path.open("rb") as file, NpzFile(file) as stored:

        def arrays(prefix: str) -> Arrays:
            return [stored[name] for name in sorted(stored.files) if name.startswith(prefix)]

        count = len({name.partition(".")[0] for name in stored.files if "." in name})
        runs = [(arrays(f"{index}.input."), arrays(f"{index}.output.")) for index in range(count)]
        if not runs or not all(outputs for _, outputs in runs):
            raise ValueError("it lacks an example's outputs")
        return Examples(runs, float(stored["tolerance"]))


def check_stored(target: Side, examples: Examples) -> Check:
    """What `test_parity.py` checks: the saved weights against the source's stored outputs."""
    name, runs, share = "outputs, stored", examples.runs, examples.tolerance
    if share == np.inf:
        return Check(name, Verdict.NOT_CHECKED, "the model draws random numbers in inference")
    found = [Difference(0.0, 0.0, 0.0)]
    for inputs, expected in runs:
        try:
            actual = trees.leaves(target.call(inputs))
        except Exception as error:
            return Check(name, Verdict.FAILED, f"the model raises {summarize(error)}")
        if (shapes := [x.shape for x in actual]) != (wanted := [x.shape for x in expected]):
            return Check(name, Verdict.FAILED, f"the outputs' shapes are {shapes}, not {wanted}")
        for want, have in zip(map(widen, expected), map(widen, actual)):
            finite = np.isfinite(want)
            scale = float(np.abs(want[finite]).max(initial=0))
            error_size = float(np.abs(want[finite] - have[finite]).max(initial=0))
            found.append(Difference(error_size, scale, share * scale))
            same = np.array_equal(want[~finite], have[~finite], equal_nan=True)
            if not (same and error_size <= share * scale):
                reason = f"an output is off by {error_size:.1e} at a scale of {scale:.1e}"
                return Check(name, Verdict.FAILED, reason, found[-1])
    largest = max(found, key=lambda difference: difference.relative)
    reason = f"within {largest.relative:.1e} of the scale of those in {DATA_FILE}"
    return Check(name, Verdict.PASSED, reason, largest)
