"""ONNX's own node tests as migrations. `scripts/onnx_node_tests.py` runs them all."""

import warnings

import numpy as np
import onnx

import tensorlift
from tensorlift import trees
from tensorlift.frameworks import installed

OPSETS = range(7, 28)
PASSED, IMPRECISE, REFUSED, WRONG = "passed", "imprecise", "refused", "wrong"
"""`IMPRECISE`: outside the test's tolerance, but within the last place of its largest output."""


def outcome(case, target):
    """The verdict and its reason. The oracle is the test's own expected output.

    The tests give weights and settings as inputs. If that is refused, all inputs but the first
    become initializers, as they are in a real model.
    """
    inputs, expected = ([as_array(x) for x in side] for side in case.data_sets[0])
    reason = "its data is no list of numeric tensors"
    if all(isinstance(x, np.ndarray) and x.dtype != object for x in (*inputs, *expected)):
        for count in dict.fromkeys((len(inputs), min(len(inputs), 1))):
            try:
                found = translated(
                    with_initializers(case.model, inputs, count), inputs[:count], target
                )
            except tensorlift.Error as error:
                reason = error.cause
                if not isinstance(error, tensorlift.UnsupportedError | tensorlift.SourceError):
                    return WRONG, reason
                continue
            return compared(case, found, expected)
    return REFUSED, reason


def as_array(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def with_initializers(model, inputs, count):
    """`model` with only its first `count` inputs, in an opset that onnxruntime runs."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for stated, value in zip(model.graph.input[count:], inputs[count:]):
        copy.graph.initializer.append(onnx.numpy_helper.from_array(value, stated.name))
    del copy.graph.input[count:]
    for opset in copy.opset_import:
        opset.version = min(max(opset.version, OPSETS[0]), OPSETS[-1])
    copy.ir_version = max(onnx.helper.find_min_ir_version_for(copy.opset_import), 4)
    return copy


def translated(model, inputs, target):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        result = tensorlift.migrate(model, *inputs, to=target, verify=False)
        return trees.leaves(installed.model_runner(target).call(result.model, inputs))


def compared(case, found, expected):
    if [x.shape for x in found] != [x.shape for x in expected]:
        return WRONG, f"the shapes are {[x.shape for x in found]}"
    for got, want in zip(found, expected):
        # Keras and JAX count in 32 bits.
        if got.dtype.kind.replace("u", "i") != want.dtype.kind.replace("u", "i"):
            return WRONG, f"the dtype is {got.dtype}, not {want.dtype}"
        tolerances = (case.rtol, case.atol) if want.dtype.kind == "f" else (0, 0)
        if not np.allclose(got, want, *tolerances, equal_nan=True):
            step = np.spacing(np.abs(want).max()) if want.dtype.kind == "f" else 0
            verdict = IMPRECISE if np.allclose(got, want, 0, step) else WRONG
            return verdict, f"it gives {got.ravel()[:6]} for {want.ravel()[:6]}"
    return PASSED, ""
