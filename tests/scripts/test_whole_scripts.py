"""Whole scripts: their first steps agree, and their translations run to the end and learn."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch
from script_cases import SOURCES, migrated, printed_by, score_in, write_data

import tensorlift
from tensorlift.cli.commands import run

# With the range of the score that each prints: an error for the CSV files, and else an accuracy.
CASES = [
    ("torch_csv", "keras", (0, 0.15)),
    pytest.param("torch_csv", "flax", (0, 0.15), marks=pytest.mark.long),
    ("keras_csv", "torch", (0, 0.2)),
    ("keras_csv", "flax", (0, 0.2)),
    ("keras_images", "torch", (0.9, 1)),
    ("keras_tape", "torch", (0.9, 1)),
    ("flax_blobs", "torch", (0.85, 1)),
    pytest.param("flax_blobs", "keras", (0.85, 1), marks=pytest.mark.long),
    pytest.param("torch_trainer", "keras", (1, 1), marks=pytest.mark.long),
    ("torch_trainer", "flax", (1, 1)),
    pytest.param("torch_adversarial", "keras", (0, 1), marks=pytest.mark.long),
    ("torch_adversarial", "flax", (0, 1)),
]
LOOP = """
    import torch
    from torch import nn

    x, y = torch.randn(8, 3), torch.randn(8, 1)
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    {before}
    for step in range({steps}):
        optimizer.zero_grad()
        ((model(x) - y) ** 2).mean().backward()
        optimizer.step()
        {inside}
    {after}
"""


def loop(before="", inside="", after="", steps=12):
    return LOOP.format(before=before, inside=inside, after=after, steps=steps)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    write_data(tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(("name", "target", "bounds"), CASES)
def test_scripts_agree_and_learn(name, target, bounds, folder, capsys, monkeypatch):
    before = {*folder.rglob("*")}
    result = tensorlift.migrate_script(SOURCES / f"{name}.py", to=target)
    assert {*folder.rglob("*")} == before
    assert not result.marked
    assert "agree over 10 steps" in result.report["training steps"].reason
    lines = (SOURCES / f"{name}.py").read_text().splitlines()
    assert all(line.strip() in result.code for line in lines if line.strip().startswith("# "))
    assert bounds[0] <= score_in(printed_by(result, folder, capsys, monkeypatch)) <= bounds[1]


def test_torchvisions_folder_of_images(folder):
    program = textwrap.dedent(f"""
        import runpy, torch, tensorlift
        # Its compiled ops do not load beside every build of PyTorch, and none of them is used.
        for name in ("nms", "qnms"):
            torch.library.define(f"torchvision::{{name}}", "(Tensor a, Tensor b, float c) -> ()")
        result = tensorlift.migrate_script({str(SOURCES / "torch_images.py")!r}, to="keras")
        assert "torchvision" not in result.code
        print(result.report)
        runpy.run_path(str(result.save("out") / result.name))
    """)
    path = os.pathsep.join([str(Path(sys.prefix, "vision")), *sys.path])
    done = subprocess.run(
        [sys.executable, "-c", program],
        env={**os.environ, "PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "agree over 10 steps" in done.stdout and score_in(done.stdout) > 0.9


def test_only_the_first_steps_run_and_no_file_changes(folder):
    (folder / "log.txt").write_text("kept")
    text = loop(
        before="import os; os.makedirs('runs/1'); os.remove('houses.csv')",
        inside="open('log.txt', 'w').close(); torch.save(model.state_dict(), 'runs/1/last.pt')",
        steps=10**9,
    )
    assert migrated(text, folder, "keras").report.ok
    assert (folder / "log.txt").read_text() == "kept"
    assert (folder / "houses.csv").exists() and not (folder / "runs").exists()


def test_what_has_no_translation_is_marked_and_listed(folder, capsys):
    text = loop(after="torch.onnx.export(model, (x,), 'net.onnx')  # For the server.")
    (folder / "train.py").write_text(textwrap.dedent(text))
    assert run(["migrate", "train.py", "--script", "--to", "keras", "-o", "out"]) == 1
    assert "train.py:14" in capsys.readouterr().err
    code = (folder / "out" / "train.py").read_text()
    assert "# TODO: not translated: `torch.onnx.export` has no translation" in code
    assert "# torch.onnx.export(model, (x,), 'net.onnx')  # For the server." in code
    assert run(["verify", "out"]) == 0


def test_gradients_that_pile_up_are_marked(folder):
    result = migrated(loop().replace("optimizer.zero_grad()", "pass"), folder, "flax")
    assert "add up" in result.marked[0].message
    assert result.report["training steps"].verdict is tensorlift.Verdict.NOT_CHECKED


def test_the_scripts_own_arguments_follow_two_hyphens(folder, capsys):
    (folder / "houses.csv").rename(folder / "other.csv")
    command = ["migrate", str(SOURCES / "torch_csv.py"), "--script", "--to", "keras", "--no-verify"]
    assert run(command) == 1
    assert "after `--`" in capsys.readouterr().err
    assert run([*command, "--", "--data", "other.csv"]) == 0
    assert 'parser.add_argument("--data", default="houses.csv")' in capsys.readouterr().out


def test_the_source_is_never_overwritten(folder):
    with pytest.raises(tensorlift.UsageError, match="replace the source"):
        migrated(loop(), folder, "keras", verify=False).save(folder, force=True)


def test_a_link_of_a_chain_is_not_taken_by_its_number(folder):
    result = migrated(loop(after="print(model[2](torch.ones(1, 4)))"), folder, "keras")
    assert "no counterpart" in result.marked[0].message


def test_stored_starting_weights_are_not_lost_silently(folder):
    torch.save(torch.nn.Linear(3, 1).state_dict(), "start.pt")
    text = loop().replace(
        "model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))",
        """class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.head = nn.Linear(3, 1)
            self.options = dict(pretrained=False)
            self.head.load_state_dict(torch.load("start.pt"))

        def forward(self, x):
            return self.head(x)

    model = Net()""",
    )
    assert "stored weights" in migrated(text, folder, "keras").marked[0].message


def test_noise_inside_a_model_is_the_same_on_both_sides(folder):
    text = loop().replace(
        "model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))",
        """device = torch.device("cpu")

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.head = nn.Linear(3, 1)

        def forward(self, x):
            return self.head(x + torch.randn_like(x).to(device))

    model = Net()""",
    )
    assert "agree over 10 steps" in migrated(text, folder, "keras").report["training steps"].reason


@pytest.mark.parametrize(
    ("before", "factor"),
    [
        ("pass", "step"),
        ("import types; config = types.SimpleNamespace(factor=0)", "config.factor"),
        ("scale = lambda: step", "scale()"),
        ("def scale(): return step", "scale()"),
    ],
)
def test_a_value_that_changes_is_not_compiled_in(before, factor, folder, capsys, monkeypatch):
    inside = "print(round(loss.item() / plain.item()), end='')"
    inside += "; config.factor += 1" * ("config" in before)
    text = loop(before=before, inside=inside, steps=4).replace(
        "((model(x) - y) ** 2).mean().backward()",
        f"plain = (model(x) ** 2).mean(); loss = plain * {factor}; loss.backward()",
    )
    result = migrated(text, folder, "keras", verify=False)
    assert printed_by(result, folder, capsys, monkeypatch) == "0123"
