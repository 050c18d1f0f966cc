"""Output is written whole or not at all, and never over the user's own work."""

import os
import resource
import signal

import pytest

import tensorlift
from tensorlift.output import saving

OLD = {"a.py": b"old a", "b.bin": b"old b"}


def content(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def folder(tmp_path):
    saving.save(tmp_path / "deep" / "out", OLD, force=False)
    return tmp_path / "deep" / "out"


def test_an_edited_file_is_replaced_only_by_force(folder):
    (folder / "b.bin").write_bytes(b"mine")
    (folder / "notes.txt").write_bytes(b"also mine")
    before, new = content(folder), {"a.py": b"old a", "b.bin": b"new"}
    with pytest.raises(tensorlift.Error, match=r"b\.bin was written or edited by hand"):
        saving.save(folder, new, force=False)
    assert content(folder) == before
    saving.save(folder, new, force=True)
    assert content(folder) == {**before, **new}


def test_a_full_disk_leaves_the_old_output(folder):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**24, limits[1]))
    try:
        with pytest.raises(tensorlift.Error, match="cannot write"):
            saving.save(folder, {"a.py": b"new", "b.bin": bytes(2**24 + 1)}, force=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert content(folder) == OLD


@pytest.mark.parametrize(("during", "expected"), [("fsync", b"old"), ("replace", b"new")])
def test_an_interrupt_leaves_all_old_or_all_new_files(during, expected, folder, monkeypatch):
    original = getattr(os, during)

    def interrupted(*args):
        original(*args)
        signal.raise_signal(signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    monkeypatch.setattr(os, during, interrupted)
    try:
        with pytest.raises(KeyboardInterrupt):
            saving.save(folder, {"a.py": b"new a", "b.bin": b"new b"}, force=True)
    finally:
        signal.signal(signal.SIGINT, before)
    assert content(folder) == {"a.py": expected + b" a", "b.bin": expected + b" b"}
