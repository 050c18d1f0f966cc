"""Trains each of five networks from scratch, before and after its script is migrated.

Without `--data`, it rewrites the table and the curves of docs/learning.md.
"""

import argparse
import concurrent.futures
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import datasets
import matplotlib.figure
import numpy as np

ROOT = Path(__file__).parents[2]
SEEDS = (0, 1, 2)
TITLES = {"torch": "PyTorch", "keras": "Keras"}
EPOCHS = {"images": 8, "texts": 3}
# The kind of data, the file, the entry by framework, and what the model gives.
NETWORKS = {
    "Small CNN": ("images", "tutorial", ("small_cnn", "small_cnn"), "logits"),
    "AlexNet": ("images", "narrow", ("alexnet", "alexnet"), "logits"),
    "VGG16": ("images", "narrow", ("vgg16", "vgg16"), "logits"),
    "LSTM": ("texts", "lstm", ("ReviewLSTM", "review_lstm"), "chances"),
    "CNN-RNN": ("texts", "cnn_rnn", ("ConvGRU", "ConvGRU"), "chance"),
}
TORCH = """\
import sys

import numpy as np
import torch
import torch.nn.functional as F
from network import {entry}
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(int(sys.argv[1]))
x_train, y_train, x_test, y_test = np.load("data.npz").values()
pairs = TensorDataset(torch.from_numpy(x_train), torch.from_numpy(y_train))
loader = DataLoader(pairs, batch_size=64, shuffle=True)
model = {entry}()
optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, {epochs} * len(loader))
for epoch in range({epochs}):
    total = 0.0
    for x, y in loader:
        outputs = model(x)
        loss = {loss}
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        total += loss.item() * len(y)
    print("loss:", total / len(pairs))
model.eval()
with torch.no_grad():
    batches = DataLoader(TensorDataset(torch.from_numpy(x_test)), batch_size=250)
    outputs = torch.cat([model(x) for (x,) in batches]).numpy()
guesses = outputs.argmax(1) if outputs.shape[1] > 1 else outputs[:, 0] > 0.5
print("accuracy:", np.mean(guesses == y_test))
"""
KERAS = """\
import math
import sys

import keras
import numpy as np
from network import {entry}

keras.utils.set_random_seed(int(sys.argv[1]))
x_train, y_train, x_test, y_test = np.load("data.npz").values()
model = {entry}()
schedule = keras.optimizers.schedules.CosineDecay(2e-3, {epochs} * math.ceil(len(y_train) / 64))
model.compile(keras.optimizers.Adam(schedule), {loss}, metrics=["accuracy"])
history = model.fit(x_train, y_train, batch_size=64, epochs={epochs}, verbose=0)
for loss in history.history["loss"]:
    print("loss:", loss)
print("accuracy:", model.evaluate(x_test, y_test, batch_size=250, verbose=0)[1])
"""
LOSSES = {
    "logits": (
        "F.cross_entropy(outputs, y)",
        "keras.losses.SparseCategoricalCrossentropy(from_logits=True)",
    ),
    "chances": ("F.nll_loss(outputs.log(), y)", '"sparse_categorical_crossentropy"'),
    "chance": ("F.binary_cross_entropy(outputs[:, 0], y.float())", '"binary_crossentropy"'),
}


def python(folder, *arguments):
    threads = ("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS")
    settings = os.environ | dict.fromkeys(threads, "1")
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=settings, capture_output=True, text=True
    )
    if done.returncode:
        raise SystemExit(f"{' '.join(arguments)} failed:\n{done.stderr[-3000:]}")
    return done.stdout


def trial(title, source, arrays):
    """For the original and the migrated script, each seed's losses and accuracy."""
    kind, file, entries, gives = NETWORKS[title]
    at, (target,) = [*TITLES].index(source), TITLES.keys() - {source}
    if source == "torch":
        arrays = [x.transpose(0, 3, 1, 2).copy() if x.ndim == 4 else x for x in arrays]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.savez(folder / "data.npz", *arrays)
        shutil.copy(ROOT / "examples" / "networks" / f"{source}_{file}.py", folder / "network.py")
        text = (TORCH, KERAS)[at].format(
            entry=entries[at], loss=LOSSES[gives][at], epochs=EPOCHS[kind]
        )
        (folder / "train.py").write_text(text)
        command = f"-m tensorlift migrate train.py --script --to {target} -o out --json -- 0"
        (check,) = json.loads(python(folder, *command.split()))["checks"]
        runs = [
            [python(folder, x, str(seed)) for seed in SEEDS] for x in ("train.py", "out/train.py")
        ]
    losses, accuracies = (
        np.array([[re.findall(rf"{word}: (\S+)", run) for run in side] for side in runs], float)
        for word in ("loss", "accuracy")
    )
    print(title, source, check["reason"], accuracies[..., 0].round(4).tolist(), flush=True)
    return losses, accuracies[..., 0]


def direction(source):
    return " to ".join([*TITLES.values()][:: 1 if source == "torch" else -1])


def table(results, names):
    rows = ["| Network | Data | Direction | Original | Migrated | Difference | Spread |"]
    rows.append("| --- " * 7 + "|")
    for (title, source), (_, accuracies) in results.items():
        before, after = accuracies.mean(axis=1)
        figures = (before, after, abs(after - before), np.ptp(accuracies, axis=1).max())
        cells = [
            title,
            names[NETWORKS[title][0]],
            direction(source),
            *(f"{x:.4f}" for x in figures),
        ]
        rows.append(f"| {' | '.join(cells)} |")
    return "\n".join(rows)


def draw(results, path):
    figure = matplotlib.figure.Figure((1.2 * len(results), 5), layout="constrained")
    panels = figure.subplots(2, len(results) // 2, squeeze=False).T.flat
    for panel, ((title, source), (losses, _)) in zip(panels, results.items()):
        for side, label, style in zip(losses, ("original", "migrated"), ("C0-", "C1--")):
            lines = panel.plot(np.arange(side.shape[1]) + 1, side.T, style, linewidth=1)
            lines[0].set_label(label)
        panel.set_title(f"{title}, {direction(source)}", fontsize=9)
        panel.xaxis.get_major_locator().set_params(integer=True)
    figure.axes[0].legend()
    figure.supxlabel("epoch")
    figure.supylabel("training loss")
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder of CIFAR-10, SVHN or SST-2")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    if options.data:
        sets = [datasets.from_folder(options.data)]
    else:
        sets = [("images", "MNIST", datasets.mnist()), ("texts", "IMDB", datasets.imdb())]
    with concurrent.futures.ThreadPoolExecutor(options.jobs) as pool:
        jobs = {
            (title, source): pool.submit(trial, title, source, arrays)
            for kind, _, arrays in sets
            for title in NETWORKS
            if NETWORKS[title][0] == kind
            for source in TITLES
        }
    results = {key: job.result() for key, job in jobs.items()}
    text = table(results, {kind: name for kind, name, _ in sets})
    print(text)
    page = ROOT / "docs" / "learning.md"
    draw(results, "learning.png" if options.data else page.with_suffix(".png"))
    if not options.data:
        marked = r"(?s)(<!-- table -->\n).*(<!-- end -->)"
        page.write_text(re.sub(marked, lambda x: f"{x[1]}{text}\n{x[2]}", page.read_text()))
