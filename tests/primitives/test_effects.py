"""Printing, and MPI between two real processes."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from jax import lax

import tensorlift
from tensorlift.frameworks.installed import function_runner


@pytest.mark.parametrize("target", ["jax", "numpy", "torch", "tensorflow"])
def test_prints_keep_their_text_and_their_order(target, capsys):
    def report(x):
        jax.debug.print(
            "{} has {label} {first:.1f} {{}}", x, label="start", first=x[0], ordered=True
        )
        lax.fori_loop(0, 2, lambda i, _: jax.debug.print("round {}", i, ordered=True), None)
        jax.debug.print("done", ordered=True)
        return x

    x = np.array([1.5, 2], "float32")
    printed = tensorlift.decompile(report, x, to=target, verify=False).function
    capsys.readouterr()
    printed(*function_runner(target).with_values([x], [x]))
    jax.effects_barrier()
    assert capsys.readouterr().out == "[1.5 2. ] has start 1.5 {}\nround 0\nround 1\ndone\n"


def run_on_two_ranks(*arguments):
    launcher = Path(sys.executable).with_name("mpirun")
    command = [launcher, "-launcher", "fork", "-hosts", "127.0.0.1", "-n", "2", sys.executable]
    settings = {**os.environ, "JAX_PLATFORMS": "cpu", "MPI4JAX_NO_WARN_JAX_VERSION": "1"}
    settings["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    # With `-m mpi4py`, an exception in one rank ends the other instead of leaving it waiting.
    command += ["-m", "mpi4py", *arguments]
    done = subprocess.run(command, env=settings, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_mpi_between_two_processes(tmp_path):
    output = run_on_two_ranks(Path(__file__).with_name("mpi_program.py"), tmp_path)
    assert "rank 0 agrees" in output and "rank 1 agrees" in output

    for rank in (0, 1):
        assert "mpi4jax.allreduce(" in (tmp_path / f"exchange_jax_{rank}.py").read_text()
        assert "import jax" not in (tmp_path / f"exchange_numpy_{rank}.py").read_text()
        assert "dist.all_reduce(" in (tmp_path / f"exchange_torch_{rank}.py").read_text()
