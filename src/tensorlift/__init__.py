"""Decompile and migrate ML programs into source code that you own."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tensorlift.api.functions import decompile
    from tensorlift.api.inspection import Inspection, inspect
    from tensorlift.api.models import migrate
    from tensorlift.api.scripts import migrate_script
    from tensorlift.api.verification import verify
    from tensorlift.checking.report import Check, Report, Verdict
    from tensorlift.decompiling.pipeline import register_primitive
    from tensorlift.errors import (
        Error,
        MismatchError,
        MissingFrameworkError,
        SourceError,
        UnsupportedError,
        UsageError,
    )
    from tensorlift.lifting.custom import register_rule
    from tensorlift.output.results import FunctionResult, ModelResult, ScriptResult

__version__ = "0.1.0"

__all__ = [
    "Check",
    "Error",
    "FunctionResult",
    "Inspection",
    "MismatchError",
    "MissingFrameworkError",
    "ModelResult",
    "Report",
    "ScriptResult",
    "SourceError",
    "UnsupportedError",
    "UsageError",
    "Verdict",
    "decompile",
    "inspect",
    "migrate",
    "migrate_script",
    "register_primitive",
    "register_rule",
    "verify",
]

# Each name is imported on first use, so that `--help` does not wait even for NumPy.
_HOMES = {
    "decompile": "api.functions",
    "migrate": "api.models",
    **dict.fromkeys(("Check", "Report", "Verdict"), "checking.report"),
    **dict.fromkeys((name for name in __all__ if name.endswith("Error")), "errors"),
    **dict.fromkeys(("Inspection", "inspect"), "api.inspection"),
    **dict.fromkeys(("FunctionResult", "ModelResult", "ScriptResult"), "output.results"),
    "migrate_script": "api.scripts",
    "register_primitive": "decompiling.pipeline",
    "register_rule": "lifting.custom",
    "verify": "api.verification",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tensorlift' has no attribute {name!r}")
    return getattr(importlib.import_module(f"tensorlift.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
