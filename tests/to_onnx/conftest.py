"""Migrates a model to ONNX as a user would, and runs the saved file against the source."""

import collections
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
import pytest
from model_cases import define, trained

import tensorlift
from tensorlift import trees
from tensorlift.frameworks import installed


@dataclass
class Saved:
    result: object
    source: object
    framework: str
    folder: object

    @property
    def graph(self):
        return onnx.load(self.folder / "model.onnx").graph

    @property
    def ops(self):
        return collections.Counter(node.op_type for node in self.graph.node)

    @property
    def input_shapes(self):
        shapes = (value.type.tensor_type.shape.dim for value in self.graph.input)
        return [tuple(size.dim_param or size.dim_value for size in shape) for shape in shapes]

    def run(self, *inputs):
        session = onnxruntime.InferenceSession(self.folder / "model.onnx")
        return session.run(None, dict(zip((x.name for x in session.get_inputs()), inputs)))

    def agrees_on(self, *inputs):
        wanted = trees.leaves(installed.model_runner(self.framework).call(self.source, inputs))
        for position, (got, want) in enumerate(zip(self.run(*inputs), wanted, strict=True)):
            assert (got.shape, got.dtype.kind) == (want.shape, want.dtype.kind), position
            np.testing.assert_allclose(got, want, 2e-5, 2e-5, err_msg=f"output {position}")


@pytest.fixture
def to_onnx(tmp_path):
    def migrate(framework, source, *inputs, verify=False, graph=False, **options):
        entry = define(framework, source, tmp_path)
        model = trained(framework, entry, {}, inputs)
        result = tensorlift.migrate(
            entry, *inputs, to="onnx", weights=model, verify=verify, **options
        )
        assert graph == any(note.topic == "graph" for note in result.report.notes)
        folder = result.save(tmp_path / "out")
        onnx.checker.check_model(folder / "model.onnx", full_check=True)
        return Saved(result, model, framework, folder)

    return migrate
