"""The training experiment reads a user's own CIFAR-10, SVHN or SST-2."""

import pickle
from pathlib import Path

import numpy as np
import scipy.io
from model_cases import import_path

DATASETS = import_path(Path(__file__).parents[2] / "scripts" / "learning" / "datasets.py")
PIXELS = np.random.default_rng(0).integers(0, 256, (3, 32, 32, 3), "uint8")


def test_cifar(tmp_path):
    batch = {b"data": PIXELS.transpose(0, 3, 1, 2).reshape(3, -1), b"labels": [4, 0, 9]}
    for name in ("data_batch_1", "data_batch_2", "test_batch"):
        (tmp_path / name).write_bytes(pickle.dumps(batch))
    _, _, (_, y_train, x_test, _) = DATASETS.from_folder(tmp_path)
    assert y_train.tolist() == [4, 0, 9] * 2
    np.testing.assert_allclose(x_test, PIXELS / 255, rtol=1e-6)


def test_svhn_calls_the_digit_zero_ten(tmp_path):
    for name in ("train", "test"):
        content = {"X": np.moveaxis(PIXELS, 0, -1), "y": [[4], [10], [9]]}
        scipy.io.savemat(tmp_path / f"{name}_32x32.mat", content)
    _, _, (x_train, y_train, _, _) = DATASETS.from_folder(tmp_path)
    assert y_train.tolist() == [4, 0, 9]
    np.testing.assert_allclose(x_train, PIXELS / 255, rtol=1e-6)


def test_sst(tmp_path):
    (tmp_path / "train.tsv").write_text('sentence\tlabel\n"good good film\t1\n')
    (tmp_path / "dev.tsv").write_text("sentence\tlabel\nbad film\t0\n")
    _, _, (x_train, _, x_test, y_test) = DATASETS.from_folder(tmp_path)
    assert x_train[0, -4:].tolist() == [0, 2, 2, 3]
    assert (x_test[0, -2:].tolist(), y_test.tolist()) == ([1, 3], [0])
