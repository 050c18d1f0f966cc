"""Migrates each sample of each layer without the verifier, and compares the outputs itself.

    run.py docs/conformance.md    every sample; writes the page
    run.py - Conv2d LSTM          prints each refusal instead; only these layers, if any are named

The exit status is 1 if a translation was accepted and computes something else.
"""

import collections
import importlib
import sys
import tempfile
import warnings
from pathlib import Path

import keras_samples
import numpy as np
import torch_samples

import tensorlift
from tensorlift import trees
from tensorlift.frameworks import installed
from tensorlift.migrating.pipeline import draft_model
from tensorlift.output.importing import import_file

TOLERANCE = 5e-5
OTHER = {"torch": "keras", "keras": "torch"}
OUTCOMES = ("agrees", "refused", "wrong")
INTRODUCTION = f"""\
# Conformance

How each layer fares over many arguments. `make conformance` writes this page.

PyTorch's samples are those of its own `module_db`, and its recurrent and attention samples again
with a batch axis, which most of them lack. Keras's are grids of arguments. Each becomes a
small model with disturbed weights, and is lifted **without the verifier** and without the graph
fallback. It agrees if all outputs are within {TOLERANCE} of their largest value, is refused if an
error says so, and is wrong otherwise. Samples that the framework itself rejects, or that hand a
live object to a constructor, are not counted. [Support](support.md) has the layers without a rule.
"""


def disturb(runner, model):
    random = np.random.default_rng(0)
    for name, weight in runner.weights(model).items():
        value = runner.read(weight)
        if value.dtype.kind == "f":
            noise = random.uniform(-0.3, 0.3, value.shape)
            runner.write(
                weight, (value + (abs(noise) if "var" in name else noise)).astype(value.dtype)
            )


def agree(expected, found):
    if expected.shape != found.shape or expected.dtype.kind != found.dtype.kind:
        return False
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return np.allclose(found, expected, rtol=0, atol=TOLERANCE * scale + 1e-6, equal_nan=True)


def attempt(framework, sample, path):
    """The outcome and its reason. `None` for a sample that does not count."""
    runner, target = installed.model_runner(framework), OTHER[framework]
    try:
        path.write_text(sample.source)
        entry = import_file(path).Net
        model = entry()
        runner.call(model, sample.inputs)
        disturb(runner, model)
        expected = trees.leaves(runner.call(model, sample.inputs))
    except Exception:
        return None
    try:
        draft = draft_model(entry, sample.inputs, target=target, init={}, weights=model)
    except tensorlift.Error as error:
        return "refused", error.cause
    found = trees.leaves(installed.model_runner(target).call(draft.target_model, sample.inputs))
    same = len(expected) == len(found) and all(map(agree, expected, found))
    return ("agrees" if same else "wrong"), ""


def run(framework, samples, page, only):
    """Per layer, how often each outcome and reason came up."""
    counts = collections.defaultdict(collections.Counter)
    dialect = importlib.import_module(f"tensorlift.frameworks.{framework}.reading").DIALECT
    ruled = {name for key in dialect.calls if (name := getattr(key, "__name__", None))}
    with tempfile.TemporaryDirectory() as folder:
        for number, sample in enumerate(samples):
            if sample.source is None or sample.layer not in (only or ruled):
                continue
            outcome = attempt(framework, sample, Path(folder, f"sample_{number}.py"))
            if outcome:
                counts[sample.layer][outcome] += 1
            if outcome and (outcome[0] == "wrong" or (page == "-" and outcome[0] != "agrees")):
                uses = [line.strip() for line in sample.source.splitlines() if "self.layer" in line]
                print(outcome[0], *uses, [x.shape for x in sample.inputs], outcome[1], flush=True)
    return counts


def total(counts, outcome):
    return sum(count for (kind, _), count in counts.items() if kind == outcome)


def reason(counts):
    causes = [cause for (kind, cause), _ in counts.most_common() if kind == "refused"]
    first = " ".join(causes[0].split()).replace("|", "or") if causes else ""
    return (
        "The translation does not run" if "does not run" in first else first[:1].upper() + first[1:]
    )


def row(*cells):
    return f"| {' | '.join(map(str, cells))} |"


def section(title, layers):
    whole = sum(layers.values(), collections.Counter())
    summary = ", ".join(f"{total(whole, outcome)} {outcome}" for outcome in OUTCOMES)
    flawless = [
        name for name, counts in layers.items() if total(counts, "agrees") == counts.total()
    ]
    rows = [
        row(f"`{name}`", *(total(counts, kind) for kind in OUTCOMES), reason(counts))
        for name, counts in sorted(layers.items())
        if name not in flawless
    ]
    print(f"{title}: {summary}")
    return "\n".join(
        [
            f"## `{title}`\n\n{whole.total()} samples of {len(layers)} layers: {summary}.\n",
            f"Every sample agrees for {', '.join(f'`{name}`' for name in sorted(flawless))}.\n",
            row("Layer", "Agrees", "Refused", "Wrong", "Commonest refusal"),
            row(*["---"] * 5),
            *rows,
            "",
        ]
    )


def main(page, *only):
    warnings.simplefilter("ignore")
    results = {
        "torch.nn": run("torch", torch_samples.samples(), page, only),
        "keras.layers": run("keras", keras_samples.samples(), page, only),
    }
    text = "\n".join([INTRODUCTION, *(section(*entry) for entry in results.items())])
    if page != "-":
        Path(page).write_text(text)
    return any(total(counts, "wrong") for layers in results.values() for counts in layers.values())


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
