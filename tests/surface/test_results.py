"""What the Python functions return, and the report as a page."""

import copy
import dataclasses
import html.parser
import inspect
import linecache
import os
import shutil
import subprocess

import jax
import jax.extend.core
import jax.interpreters.mlir
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch import nn

import tensorlift
from tensorlift.checking import figures
from tensorlift.migrating import pipeline as migration
from tensorlift.output.importing import import_file

X = np.random.default_rng(0).normal(size=(2, 3)).astype("float32")
MARKUP = "</script><b id='injected'>"


class Net(nn.Module):
    def __init__(self, width=4):
        super().__init__()
        # </script><b id='injected'>
        self.hidden = nn.Linear(3, width)
        self.norm = nn.BatchNorm1d(width)
        self.title = '</script><b id=\'injected\'>"""\\'

    def forward(self, x):
        return self.norm(self.hidden(x)).relu()


@pytest.fixture(scope="module")
def result():
    return tensorlift.migrate(Net, X, to="tf")


def test_a_function_shows_its_own_lines_and_saves_its_constants(tmp_path):
    table = np.random.default_rng(0).normal(size=(3, 2000)).astype("float32").T
    result = tensorlift.decompile(lambda x: jnp.tanh(table @ x), X[0], name="project")
    assert inspect.getsource(result.function) in result.code
    saved = import_file(result.save(tmp_path / "renamed.py"))
    np.testing.assert_allclose(saved.project(X[1]), np.tanh(table @ X[1]), atol=1e-5)
    assert sorted(os.listdir(tmp_path)) == ["renamed.py", "renamed.safetensors"]


def test_a_function_that_disagrees_raises_with_its_result_and_report():
    halve = jax.extend.core.Primitive("halve_for_the_verifier")
    halve.def_abstract_eval(lambda x: x)
    halve.def_impl(lambda x: x / 2)
    lowering = jax.interpreters.mlir.lower_fun(lambda x: x / 2, multiple_results=False)
    jax.interpreters.mlir.register_lowering(halve, lowering)
    tensorlift.register_primitive(halve, lambda x: x / 3)
    with pytest.raises(tensorlift.MismatchError) as raised:
        tensorlift.decompile(lambda x: halve.bind(x), X)
    assert not raised.value.report.ok and "/ 3" in raised.value.result.code
    unchecked = tensorlift.decompile(lambda x: halve.bind(x), X, verify=False).report
    assert "is not verified" in unchecked.headline


def test_it_is_the_printed_text_that_is_checked(monkeypatch):
    original = migration.draft_model

    def misprinted(*args, **options):
        draft = original(*args, **options)
        return dataclasses.replace(draft, code=draft.code.replace("relu", "elu"))

    monkeypatch.setattr(migration, "draft_model", misprinted)
    with pytest.raises(tensorlift.MismatchError) as raised:
        tensorlift.migrate(Net, X, to="keras")
    assert "elu(" in raised.value.result.code


def test_the_users_model_and_inputs_stay_as_they_were():
    live, example = Net(5), torch.tensor(X)
    before = copy.deepcopy(live.state_dict())
    result = tensorlift.migrate(Net, example, to="keras", init={"width": 5}, weights=live)
    assert live.training and np.array_equal(example, X)
    torch.testing.assert_close(live.state_dict(), before, rtol=0, atol=0)
    np.testing.assert_allclose(result.model(X), live.eval()(example).detach(), atol=1e-6)


def test_a_class_from_a_notebook_cell_migrates(monkeypatch):
    cell, text = "<ipython-input-3-5f2c>", f"from torch import nn\n\n{inspect.getsource(Net)}"
    monkeypatch.setitem(linecache.cache, cell, (len(text), None, text.splitlines(True), cell))
    scope = {"__name__": "__main__"}
    exec(compile(text, cell, "exec"), scope)
    assert "class Net(keras.Model)" in tensorlift.migrate(scope["Net"], X, to="keras").code


def test_a_keras_model_takes_an_example_in_numpys_default_dtype(tmp_path):
    text = "import keras\ndef build():\n    return keras.Sequential([keras.layers.Dense(2)])\n"
    (tmp_path / "net.py").write_text(text)
    result = tensorlift.migrate(tmp_path / "net.py", X.astype("float64"), to="torch")
    assert result.report["outputs"].verdict == "passed"


def test_the_users_text_stays_text_in_the_code(result):
    assert f"# {MARKUP}" in result.code
    assert result.model.title == Net().title


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.elements.append({"tag": tag, **dict(attrs)})

    def handle_data(self, data):
        self.text += data

    def having(self, name):
        return [element[name] for element in self.elements if name in element]


def test_the_page_has_every_part_and_loads_nothing(result):
    page = Page(result.report.to_html())
    parts = {"verdicts", "source", "target", "errors", "network", "weights", "unverified"}
    assert set(page.having("id")) - {"tip"} == parts
    assert not page.having("src") and not page.having("href")
    assert MARKUP in page.text


def test_a_decompiled_line_is_linked_to_its_source():
    def wave(x):
        phase = jnp.cumsum(x)
        return jnp.sin(phase) * phase

    result = tensorlift.decompile(wave, X[0])
    page = Page(result.report.to_html())
    line = str(wave.__code__.co_firstlineno + 1)
    links = next(x["data-links"] for x in page.elements if x.get("data-line") == line)
    assert "cumsum" in result.code.splitlines()[int(links.split()[0]) - 1]


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.first, self.second, self.head = (nn.Linear(3, 3) for _ in range(4))

    def forward(self, x):
        x = self.stem(x)
        x = x + self.first(x.relu())
        x = x + self.second(x)
        return self.head(x)


def test_the_graph_follows_tensors_through_the_code_between_layers():
    result = tensorlift.migrate(Residual, X, to="keras")
    for found in (result.report, tensorlift.verify(result.model, result.model, X)):
        assert [row.feeds for row in found.layers] == [(), (0,), (0, 1), (0, 1, 2)]
    graph = figures.graph(result.report.layers)
    names = [row.place.path if row else "+" for _, row in graph.nodes]
    assert (names, len(graph.edges)) == (["stem", "first", "+", "second", "+", "head"], 7)


def test_a_mismatch_is_marked_in_the_code():
    original = Residual()
    port = copy.deepcopy(original)
    port.second.bias.data += 1
    page = Page(tensorlift.verify(original, port, X).to_html())
    marked = [
        int(x["data-line"]) for x in page.elements if x["tag"] == "div" and x.get("class") == "off"
    ]
    assert [linecache.getline(__file__, line).strip() for line in marked] == [
        "x = x + self.second(x)"
    ] * 2


def test_a_notebook_gets_the_page_in_a_frame(result):
    (frame,) = Page(result._repr_html_()).elements
    assert (frame["tag"], frame["srcdoc"]) == ("iframe", result.report.to_html())


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_click_in_a_browser_lights_the_line_and_its_counterpart(result, tmp_path):
    click = """<script>
    [...document.querySelectorAll("#source > div")]
      .find((line) => line.textContent.includes("self.norm = nn.Batch")).click();
    document.body.dataset.lit = [...document.querySelectorAll(".lit")]
      .map((line) => line.textContent.trim()).join("|");
    </script>"""
    (tmp_path / "report.html").write_text(result.report.to_html() + click, "utf-8")
    flags = ["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", "--disable-quic"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    flags += [f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    command = ["chromium", *flags, (tmp_path / "report.html").as_uri()]
    page = Page(subprocess.run(command, capture_output=True, text=True, check=True).stdout)
    source, target = page.having("data-lit")[0].split("|")
    assert source == "self.norm = nn.BatchNorm1d(width)"
    assert target.startswith("self.norm = layers.BatchNormalization(")
    assert "injected" not in page.having("id")
