"""Migrates a small model as a user would, and holds the printed code to the source."""

import importlib.util
import itertools
import os
import sys
import textwrap

import numpy as np
import pytest

import tensorlift
from tensorlift import trees
from tensorlift.frameworks import installed

HEADERS = {
    "torch": "import math\nimport torch\nimport torch.nn.functional as F\nfrom torch import nn\n",
    "keras": "import keras\nimport tensorflow as tf\nfrom keras import layers, ops\n",
}
OTHER = {"torch": "keras", "keras": "torch"}
_serials = itertools.count()


class Migrator:
    def __init__(self, folder):
        self.folder = folder

    def define(self, framework, source):
        name = f"layer_case_{next(_serials)}"
        path = self.folder / f"{name}.py"
        path.write_text(HEADERS[framework] + textwrap.dedent(source))
        spec = importlib.util.spec_from_file_location(name, path)
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module.Net

    def __call__(self, framework, source, *shapes, verify=False, graph=False, to=None, **options):
        """Migrates `Net`. A shape leaves out the batch; one in a list is of padded ids."""
        entry, example = self.define(framework, source), make_inputs(shapes, 2)
        to = to or os.environ.get("TENSORLIFT_TARGET") or OTHER[framework]
        ours, theirs = (installed.model_runner(name) for name in (framework, to))
        self.source = model = entry()
        ours.call(model, example)
        disturb(ours, model)
        result = tensorlift.migrate(entry, *example, to=to, weights=model, verify=verify, **options)
        reasons = [note for note in result.report.notes if note.topic == "graph"]
        assert bool(reasons) == graph, reasons
        inputs = make_inputs(shapes, 3)
        wanted = trees.leaves(ours.call(model, inputs))
        got = trees.leaves(theirs.call(result.model, inputs))
        assert len(wanted) == len(got) > 0
        for position, (a, b) in enumerate(zip(wanted, got)):
            assert (a.shape, a.dtype.kind) == (b.shape, b.dtype.kind), f"output {position}"
            np.testing.assert_allclose(b, a, rtol=2e-5, atol=2e-5, err_msg=f"output {position}")
        return result


def make_inputs(shapes, batch):
    random = np.random.default_rng(batch)
    return [
        np.maximum(random.integers(-3, 9, (batch, *shape)), 0)
        if isinstance(shape, list)
        else random.normal(size=(batch, *shape)).astype("float32")
        for shape in shapes
    ]


def disturb(runner, model):
    """Fresh weights hide mistakes, as biases are zero and norms are the identity."""
    random = np.random.default_rng(0)
    for weight in runner.weights(model).values():
        value = runner.read(weight)
        if value.dtype.kind == "f" and np.isfinite(value).all():
            runner.write(weight, value + random.uniform(-0.3, 0.3, value.shape).astype(value.dtype))


@pytest.fixture
def migrated(tmp_path):
    return Migrator(tmp_path)
