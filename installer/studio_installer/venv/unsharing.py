"""Gives a venv its own copy of each text file, so that editing one affects no other venv."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from studio_installer.model.errors import InterruptedRunError, from_os_error
from studio_installer.util.files import on_disk
from studio_installer.util.tasks import Cancel
from studio_installer.venv.hash_worker import unshare

_TEXT = re.compile(
    r"\.(py[ix]?|pxd|pth|[ch](pp|c|xx)?|cuh?|hip|inl|cmake|jsonl?|ya?ml|toml|ini|cfg|conf|txt|md|rst"
    r"|csv|xml|html?|css|[mc]?js|ts|svelte|vue|jinja2?|j2|tmpl|in|sh|bat|ps1|proto|mplstyle)$"
)
_LARGEST_TEXT = 32 << 20
_LARGEST_WITHOUT_SUFFIX = 1 << 20
"""Small files without a suffix are text, like METADATA and scripts. Larger ones are programs."""


def largest_copy(path: str) -> int:
    """Returns the size up to which a file of this name is text, and so is copied."""
    if _TEXT.search(path):
        return _LARGEST_TEXT
    return 0 if "." in os.path.basename(path) else _LARGEST_WITHOUT_SUFFIX


def unshare_text(folder: Path, paths: Iterable[str], cancel: Cancel) -> None:
    """Replaces each hard-linked text file with a copy. Copy-on-write clones need no such step."""
    for path in filter(largest_copy, paths):
        if cancel.is_set():
            raise InterruptedRunError
        file = on_disk(folder, path)
        try:
            unshare(file, largest_copy(path))
        except OSError as error:
            raise from_os_error(error, file) from error
