"""The texts that a report shows side by side."""

from __future__ import annotations

import inspect
import linecache
import os
from collections.abc import Iterable
from typing import Any

from tensorlift.checking.failures import (
    is_users,
)
from tensorlift.checking.report import Listing
from tensorlift.drafts import ModelDraft


def listing(file: str | None) -> Listing | None:
    text = "".join(linecache.getlines(file)) if file else ""
    return Listing(file, text) if file and text else None


def beside_sources(
    draft: ModelDraft, files: Iterable[Listing]
) -> list[tuple[Listing | None, Listing]]:
    """Each of the output's further `files`, after the source's file of the same name."""
    sources = {os.path.basename(file): file for file in draft.source_files}
    return [(listing(sources.get(os.path.basename(file.file))), file) for file in files]


def file_of(function: Any) -> str | None:
    code = getattr(inspect.unwrap(function), "__code__", None) if callable(function) else None
    return code.co_filename if code and is_users(code.co_filename) else None
