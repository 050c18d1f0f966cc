"""What `to="onnx"` saves: the model's interface, its text, its files and the command line."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
from jax import lax

import tensorlift
from tensorlift.cli.commands import run
from tensorlift.frameworks.onnx.building import files

X = np.linspace(-1, 1, 6, dtype="float32").reshape(2, 3)
TABLE = np.linspace(0, 1, 3000, dtype="float32").reshape(3, 1000)


def outputs_of(path, *leaves):
    session = onnxruntime.InferenceSession(path)
    names = [entry.name for entry in session.get_inputs()]
    return session.run(None, dict(zip(names, leaves, strict=True)))


def names_of(values):
    return [value.name for value in values]


def test_every_leaf_is_an_input_or_an_output_in_the_order_of_jax(tmp_path):
    def step(state, unused, scale, key):
        moved = collections.OrderedDict(z=state["z"] * scale, a=state["a"])
        return moved, {"twice": state["a"], "none": None, "count": 3}, jax.random.bits(key)

    state, key = collections.OrderedDict(z=X, a=X[0]), jax.random.key(1)
    result = tensorlift.decompile(step, state, {"b": X[1]}, 2.0, key, to="onnx", static_argnums=2)
    graph = onnx.load(result.save(tmp_path / "step.onnx")).graph
    assert names_of(graph.input) == ["state_z", "state_a", "unused_b", "key"]
    assert names_of(graph.output)[:4] == ["z", "a", "count", "twice"]
    expected = step(state, None, 2.0, key)
    saved = outputs_of(tmp_path / "step.onnx", X, X[0], X[1], np.array(jax.random.key_data(key)))
    np.testing.assert_equal(saved, [*map(np.asarray, jax.tree.leaves(expected))])
    jax.tree.map(
        np.testing.assert_array_equal, result.function(state, {"b": X[1]}, 2.0, key), expected
    )
    with pytest.raises(ValueError, match=r"only for 2\.0"):
        result.function(state, {"b": X[1]}, 3.0, key)


def test_the_text_parses_and_shows_native_ops_under_the_names_of_the_source():
    def loss(params, inputs):
        def step(hidden, x):
            return jnp.tanh(params["w"] @ hidden + x), hidden

        final, _ = lax.scan(step, params["start"], inputs)
        return lax.cond(final[0] > 0, jnp.sum, jnp.prod, final)

    params = {"w": TABLE[:, ::400], "start": X[0]}
    shapes = {"inputs": {0: "steps"}}
    result = tensorlift.decompile(jax.grad(loss), params, X, to="onnx", dynamic_shapes=shapes)
    graph = onnx.parser.parse_model(result.code).graph
    control = [node.op_type for node in graph.node if node.op_type in ("Scan", "If")]
    assert control == ["Scan", "If", "If", "Scan"]
    assert names_of(graph.output) == ["d_params_start", "d_params_w"]
    assert "float[steps,3] inputs" in result.code
    assert "MatMul (params_w, hidden)" in result.code
    assert {check.verdict.value for check in result.report.checks} == {"passed"}


def test_large_constants_go_beside_the_file_and_stay_out_of_the_text(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "EXTERNAL_BYTES", TABLE.nbytes)
    for factor in (1, 2):  # The second replaces files that tensorlift wrote.
        table = TABLE * factor
        result = tensorlift.decompile(lambda x, table=table: x @ table, X, to="onnx")
        result.save(tmp_path / "first" / "f.onnx")
    moved = (tmp_path / "first").rename(tmp_path / "second")
    assert sorted(file.name for file in moved.iterdir()) == ["f.onnx", "f.onnx.data"]
    assert (moved / "f.onnx").stat().st_size < 1000 > len(result.code)
    onnx.checker.check_model(moved / "f.onnx", full_check=True)
    np.testing.assert_allclose(outputs_of(moved / "f.onnx", X)[0], X @ table, atol=1e-6)


def test_the_verifier_runs_the_file(monkeypatch):
    def with_another_op(model, path, write=files._write_whole):
        model.graph[0].op_type = "Cos"
        write(model, path)

    monkeypatch.setattr(files, "_write_whole", with_another_op)
    with pytest.raises(tensorlift.MismatchError):
        tensorlift.decompile(jnp.sin, X, to="onnx")


def test_command_line(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "loss.py").write_text(
        "import jax.numpy as jnp\n\ndef loss(x):\n    return jnp.sin(x).sum()\n"
    )
    command = ["decompile", "loss.py", "--grad", "--input", "f32[n,3]"]
    assert run([*command, "--to", "onnx"]) == 0
    assert "d_x = Cos (x)" in capfd.readouterr().out
    assert run([*command, "--to", "onnx", "-o", "f.onnx"]) == 0
    np.testing.assert_allclose(outputs_of("f.onnx", X)[0], np.cos(X), rtol=1e-6)
    assert run([*command, "-o", "python.onnx"]) == 2
    assert run([*command, "--to", "onnx", "--find-nan"]) == 2


def test_a_function_without_arrays_to_return_is_refused():
    with pytest.raises(tensorlift.UnsupportedError, match="no array"):
        tensorlift.decompile(lambda x: None, X, to="onnx")


def test_printing_is_declared_lost():
    result = tensorlift.decompile(lambda x: (jax.debug.print("{}", x), x)[1], X, to="onnx")
    assert [note.topic for note in result.report.notes] == ["printing"]
