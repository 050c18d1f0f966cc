"""ONNX output, and the time that migrating takes, against `torch.onnx.export`."""

import functools
import logging
import sys
import tempfile
import warnings
from pathlib import Path

import onnxruntime
import torch
from networks import LARGER, NETWORKS
from timing import row, seconds, side_by_side

import tensorlift
from tensorlift.frameworks.installed import TITLES

TARGETS = ("keras", "flax", "onnx")


def export(entry, x, path):
    free = ({0: torch.export.Dim.AUTO},)
    torch.onnx.export(
        entry().eval(), (torch.from_numpy(x),), path, dynamic_shapes=free, verbose=False
    )


def runner(path, x, **sizes):
    options = onnxruntime.SessionOptions()
    for name, size in sizes.items():
        options.add_free_dimension_override_by_name(name, size)
    # Otherwise the threads of one session go on spinning through the other's turn.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(path, options)
    return lambda: session.run(None, {session.get_inputs()[0].name: x})


def compare(network, folder):
    entry, x = network.entry("torch"), network.inputs("torch", 2)
    theirs = functools.partial(export, entry, x, folder / "theirs.onnx")
    # Exporting a recurrent network takes half a minute, which leaves little noise to average out.
    rounds = 3 if seconds(theirs) < 10 else 1
    tensorlift.migrate(entry, x, to="onnx", verify=False).save(folder / "ours")
    batch = network.inputs("torch", 32 if network.title == "Small CNN" else 2)
    both = (runner(folder / path, batch) for path in ("ours/model.onnx", "theirs.onnx"))
    row(f"{network.title} in onnxruntime", side_by_side(*both, 41, 0.05), 1.05)
    if network.title == "ResNet50":
        pinned = runner(folder / "ours/model.onnx", batch, height=224, width=224)
        figures = side_by_side(pinned, runner(folder / "theirs.onnx", batch), 41, 0.05)
        row("ResNet50 in onnxruntime, with the image size pinned", figures, 1.05)
    for target in TARGETS:
        ours = functools.partial(tensorlift.migrate, entry, x, to=target, verify=False)
        row(
            f"Migrating {network.title} to {TITLES[target]}",
            side_by_side(ours, theirs, rounds, warm=0),
            1.0,
        )


if __name__ == "__main__":
    # Every export repeats a dozen warnings, which would bury the rows.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    first = NETWORKS[0]
    for target in TARGETS:  # This imports what each target needs.
        tensorlift.migrate(first.entry("torch"), first.inputs("torch", 3), to=target, verify=False)
    for network in (*NETWORKS, *LARGER):
        if network.title in (sys.argv[1:] or [network.title]):
            with tempfile.TemporaryDirectory() as name:
                compare(network, Path(name))
