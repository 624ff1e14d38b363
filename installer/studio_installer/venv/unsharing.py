"""Gives a venv its own copy of each text file, so that editing one affects no other venv."""

import os
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from studio_installer.model.errors import from_os_error
from studio_installer.util.deleting import delete_scratch_file
from studio_installer.util.files import on_disk
from studio_installer.util.tasks import Cancel, in_parallel, usable_cores

_TEXT = re.compile(
    r"\.(py[ix]?|pxd|pth|[ch](pp|c|xx)?|cuh?|hip|inl|cmake|jsonl?|ya?ml|toml|ini|cfg|conf|txt|md|rst"
    r"|csv|xml|html?|css|[mc]?js|ts|svelte|vue|jinja2?|j2|tmpl|in|sh|bat|ps1|proto|mplstyle)$"
)
_LARGEST_TEXT = 32 << 20
_LARGEST_WITHOUT_SUFFIX = 1 << 20
"""Small files without a suffix are text, like METADATA and scripts. Larger ones are programs."""
_BATCH = 500


def unshare_text(folder: Path, paths: Sequence[str], cancel: Cancel) -> None:
    """Replaces each hard-linked text file with a copy. Copy-on-write clones need no such step."""
    text = [on_disk(folder, path) for path in paths if _TEXT.search(path) or _lacks_suffix(path)]
    batches = [text[start : start + _BATCH] for start in range(0, len(text), _BATCH)]
    # On two cores, a second thread only doubles the work.
    in_parallel(_unshare, batches, cancel, max(1, min(usable_cores() // 2, 4)))


def _lacks_suffix(path: str) -> bool:
    return "." not in os.path.basename(path)


def _unshare(files: Sequence[str]) -> None:
    for file in files:
        largest = _LARGEST_WITHOUT_SUFFIX if _lacks_suffix(file) else _LARGEST_TEXT
        try:
            with open(file, "rb", buffering=0) as source:
                status = os.fstat(source.fileno())
                if status.st_nlink == 1 or status.st_size > largest:
                    continue
                content = source.readall()
        except OSError:
            # The later comparison with the wheel reports it as missing or unreadable.
            continue
        try:
            delete_scratch_file(file)
            with open(file, "xb", opener=partial(os.open, mode=status.st_mode & 0o777)) as copy:
                copy.write(content)
            # Keep the mtime, because cached bytecode is only valid for a source with that mtime.
            os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
        except OSError as error:
            raise from_os_error(error, file) from error
