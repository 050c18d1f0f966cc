"""The files that the sample scripts read, and ways to migrate and run a script."""

import re
import runpy
import sys
import textwrap
from pathlib import Path

import numpy as np
from PIL import Image

import tensorlift

SOURCES = Path(__file__).with_name("sources")


def write_data(folder):
    random = np.random.default_rng(0)
    columns = random.normal(size=(200, 3)) * [1, 10, 100]
    prices = np.tanh(columns @ [0.5, 0.05, -0.005]) + 1
    table = np.column_stack([columns, prices])
    np.savetxt(folder / "houses.csv", table, delimiter=",", header="a,b,c,price", comments="")
    for name, level in (("bright", 150), ("dark", 0)):
        (folder / "images" / name).mkdir(parents=True, exist_ok=True)
        for number in range(24):
            pixels = random.integers(level, level + 100, (12 + number % 3, 14, 3), "uint8")
            Image.fromarray(pixels).save(folder / "images" / name / f"{number}.png")


def migrated(text, folder, target, *arguments, **options):
    (folder / "train.py").write_text(textwrap.dedent(text))
    return tensorlift.migrate_script(folder / "train.py", *arguments, to=target, **options)


def printed_by(result, folder, capsys, monkeypatch):
    """What the translation prints in a whole run."""
    path = result.save(folder / "out") / result.name
    monkeypatch.setattr(sys, "argv", [str(path)])
    capsys.readouterr()
    runpy.run_path(str(path), run_name="__main__")
    return capsys.readouterr().out


def score_in(output):
    return float(re.findall(r"score: ([\d.]+)", output)[-1])
