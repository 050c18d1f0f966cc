"""Every primitive, in every target."""

import runpy
from pathlib import Path

import jax
import numpy as np
import pytest

import tensorlift

CASES = runpy.run_path(str(Path(__file__).with_name("primitive_cases.py")))["CASES"]
LITERAL = (
    "index",
    "update-fill",
    "dynamic-slices",
    "sort",
    "cholesky-indefinite",
    "solve-gradient",
)
TARGETS = ("jax", "numpy", "torch", "tensorflow")
# The cases that a framework refuses, and the op that it names.
REFUSED = {
    "torch": {
        **{"qr": "qr", "reduced-forms": "schur", "sparse-solve": "sparse_solve"},
        **{name: "generate_bits" for name in CASES if name.startswith("random-rng")},
    }
}
REFUSED["tensorflow"] = {**REFUSED["torch"], "reflections": "qr_reflectors"}


def targets_of(name):
    raising = ["tensorflow"] if name == "solve-singular" else []
    return [one for one in TARGETS if name not in REFUSED.get(one, ()) and one not in raising]


@pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")
@pytest.mark.parametrize("name", CASES)
def test_output_agrees_with_jax(name, agrees):
    function, args = CASES[name]
    codes = agrees(function, *args, targets=targets_of(name))
    assert [target for target, code in codes.items() if "import jax" in code] in ([], ["jax"])


@pytest.mark.parametrize("target", REFUSED)
def test_refusal_names_its_cause(target):
    for name, cause in REFUSED[target].items():
        function, args = CASES[name]
        with pytest.raises(tensorlift.UnsupportedError, match=f"`{cause}`"):
            tensorlift.decompile(function, *args, to=target, verify=False)


@pytest.mark.parametrize("name", LITERAL)
def test_literal_form_agrees_with_jax(name, agrees):
    function, args = CASES[name]
    agrees(function, *args, targets=TARGETS, simplify=False)


@pytest.mark.parametrize("name", ["sort", "reductions", "index", "pooling", "random-samples"])
def test_64_bit_mode(name, agrees):
    function, args = CASES[name]
    with jax.enable_x64():
        wide = [x.astype(float) if x.dtype == np.float32 else x for x in args]
        agrees(function, *wide, targets=TARGETS)


def test_random_bits_that_are_not_partitionable(agrees):
    function, args = CASES["random-mapped"]
    with jax.threefry_partitionable(False):
        agrees(function, *args, targets=TARGETS)


def test_remainders_of_unsigned_64_bit_numbers(agrees):
    values = np.array([0, 1, 7, 2**63 - 1, 2**63, 2**63 + 5, 2**64 - 1], "uint64")
    with jax.enable_x64():
        agrees(jax.lax.rem, *np.meshgrid(values, values), targets=["torch"])
