"""The manual's examples run, its outputs are what the commands print, and its links lead somewhere.

A `python` block is run. A `py` block shows output, or a fragment.
"""

import re
import runpy
import shlex
import shutil
import textwrap
from pathlib import Path

import pytest

from tensorlift.cli.commands import run

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
JAX = """
    import jax, jax.numpy as jnp, tensorlift
    from jax import lax
    from jax.extend.core import Primitive

    def loss(w, x, y=0.0):
        return jnp.mean((x @ w - y) ** 2)

    w = params = jnp.ones(3)
    x, y, scale_p = jnp.ones((4, 3)), jnp.ones(4), Primitive("scale_in_the_manual")
"""
TORCH = """
    import numpy as np, tensorlift, torch

    def ResNet(width=8):
        return torch.nn.Sequential(torch.nn.Linear(3, width), torch.nn.Tanh())

    x = np.ones((4, 3), "float32")
    torch.save(ResNet(64).state_dict(), "resnet.pt")
"""
SCRIPT = """
import torch
model = torch.nn.Sequential(torch.nn.Linear(2, 1))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(3):
    optimizer.zero_grad()
    model(torch.ones(4, 2)).square().mean().backward()
    optimizer.step()
"""
# What each page's examples take for granted.
CONTEXTS = {
    "decompile.md": JAX,
    "nan-tutorial.md": JAX,
    "numpy.md": JAX,
    "primitives.md": JAX,
    "migrate.md": TORCH,
    "support.md": """
    def fused_gate(x, y): ...
    class FastLinear: ...
    """,
    "python.md": JAX
    + TORCH
    + f"""
    original = hand_port = ResNet()
    open("train.py", "w").write({SCRIPT!r})
    """,
    "fallback.md": TORCH
    + """
    import keras, transformers

    config = transformers.BertConfig(vocab_size=20, hidden_size=8, num_hidden_layers=1,
                                     num_attention_heads=2, intermediate_size=8)
    ids = mask = np.ones((2, 5), "int64")
    keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)]).save("model.keras")
    torch.export.save(torch.export.export(ResNet(), (torch.tensor(x),)), "model.pt2")
    """,
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.long] * (x == "fallback.md")) for x in CONTEXTS]
)
def test_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = blocks(ROOT / "docs" / name, "python")
    Path("example.py").write_text("\n".join([textwrap.dedent(CONTEXTS[name]), *examples]))
    assert examples and runpy.run_path(str(tmp_path / "example.py"))


def test_the_readme_shows_what_its_commands_write(tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "src" / "tensorlift" / "demos", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    commands = [x for x in blocks(PAGES[0], "sh") if x.startswith("tensorlift ")]
    assert [run(shlex.split(command)[1:]) for command in commands] == [0, 0]
    written = capsys.readouterr().out + Path("out", "model.py").read_text()
    shown = [line for block in blocks(PAGES[0], "py") for line in block.splitlines()]
    assert [line for line in shown if line not in written and "..." not in line] == []


def test_the_tutorial_can_be_followed(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    page, written = ROOT / "docs" / "tutorial.md", Path("ported", "model.py")
    source, shown = blocks(page, "py")
    migrate, verify = (shlex.split(command)[1:] for command in blocks(page, "sh"))
    Path("net.py").write_text(source)
    assert run(migrate) == 0
    assert shown in written.read_text()
    exec(*blocks(page, "python"), {})
    written.write_text(written.read_text().replace("(0.1)", "(0.2)"))
    capsys.readouterr()
    assert run(verify) == 1
    assert re.search(r"\bact\b.*model\.py:\d", "".join(capsys.readouterr()))


def test_messages_name_pages_that_exist():
    texts = (file.read_text("utf-8") for file in (ROOT / "src").rglob("*.py"))
    named = {page for text in texts for page in re.findall(r"docs/[\w-]+\.md", text)}
    assert named and [page for page in named if not (ROOT / page).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M) if anchor else []
        assert not anchor or anchor in [x.lower().replace(" ", "-") for x in headings]
