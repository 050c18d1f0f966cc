"""Finds the user's expression behind each equation."""

from __future__ import annotations

import os
from typing import Any

import jax

from tensorlift.frameworks.jax import internals
from tensorlift.graphs.graph import Provenance
from tensorlift.graphs.locating import OWN_FOLDER, Places, is_machinery

JAX_FOLDER = os.path.dirname(jax.__file__) + os.sep
# These are written as a user would write them, so their variables have names worth keeping.
_ORDINARY_CODE = (
    os.path.join(JAX_FOLDER, "example_libraries", ""),
    os.path.join(JAX_FOLDER, "experimental", "ode.py"),
    os.path.join(JAX_FOLDER, "_src", "scipy", "optimize", ""),
    os.path.join(JAX_FOLDER, "_src", "scipy", "sparse", ""),
)


def is_library(jaxpr: Any) -> bool:
    """Whether a jaxpr was traced from one of JAX's own functions."""
    source = str(jaxpr.debug_info.func_src_info)
    return f" at {JAX_FOLDER}" in source or f" at {OWN_FOLDER}" in source


def is_plumbing(file: str) -> bool:
    return is_machinery(file) or (
        file.startswith(JAX_FOLDER) and not file.startswith(_ORDINARY_CODE)
    )


class Locator(Places):
    def __init__(self) -> None:
        super().__init__(is_plumbing)

    def locate(self, equation: Any, caller: Provenance) -> Provenance:
        """The provenance of an equation in a jaxpr that is used at `caller`."""
        steps = internals.transformations(equation)
        backward = (caller.backward or "transpose" in steps) and "rematted_computation" not in steps
        return self.provenance(self.stack(zip(*internals.frames(equation)), caller.stack), backward)
