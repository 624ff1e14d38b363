"""Recognises and deletes the installer's entries in the cache.

The folder may contain other people's files, so only paths that match the patterns here are deleted.
"""

import os
import re
import sys
import time
import zlib
from collections.abc import Sequence
from pathlib import Path

from studio_installer.util.deleting import PathFilter, delete_matching, delete_scratch
from studio_installer.util.files import (
    DRAFT_NAME,
    is_link,
    list_folder,
    unique_name,
    unshared_size,
    walk,
)

CACHE_LOCK = "in-use.lock"
SCRATCH, TOOLS, LOGS = "tmp", "tools", "logs"

_KEY = "[0-9a-f]{20}"
_ARCHIVE = r"[^/]+\.(whl|zip|tar|tgz|tbz|txz|gz|bz2|xz|zst|conda)"
_ANYTHING_BELOW = "/.*"
_LEFTOVERS = (
    rf"{SCRATCH}/run-[0-9a-f]{{12}}{_ANYTHING_BELOW}",
    rf"{SCRATCH}/[0-9a-f]{{8}}/([0-9a-f]{{8}}{_ANYTHING_BELOW})?",
    rf"bytecode/[^/]+/draft-[0-9a-f]{{8}}{_ANYTHING_BELOW}",
    rf"(metadata|hashes|notes|unpacked|proofs|venvs|sources/{_KEY}|{TOOLS}/wheels)/{DRAFT_NAME}",
    # uv's temporary folders.
    rf"uv/([a-z-]+-v\d+/)?\.tmp[0-9A-Za-z]{{6}}({_ANYTHING_BELOW})?",
)
_ENTRIES = (
    rf"wheels/{_KEY}/({_ARCHIVE})?",
    rf"partial/{_KEY}(\.lock|\.claim|\.tag|\.pieces|\.\d\d?)?",
    rf"(metadata|hashes|notes|unpacked|proofs|venvs)/{_KEY}",
    rf"sources/{_KEY}/({_KEY}\.json)?",
    r"bytecode/3\.\d+t?/([0-9a-f]{12}/(\d{1,5}|index\.json)?)?",
    rf"profiles/{_KEY}{_ANYTHING_BELOW}",
    rf"built/{_KEY}/(METADATA|wheel|[^/]+\.whl|{DRAFT_NAME})?",
    r"(wheels|partial|metadata|hashes|notes|unpacked|proofs|sources|bytecode|profiles|built)/",
    "venvs/",
)
_KEPT_BY_CLEAN = (
    rf"{TOOLS}/[0-9a-f]{{8}}-cp3\d+t?-[\w-]+{_ANYTHING_BELOW}",
    rf"{LOGS}/\d{{8}}-\d{{6}}-[0-9a-f]{{8}}\.log",
)
_ABANDONED_SECONDS = 2 * 24 * 3600


def discard_cached(cache: Path, entry: Path) -> None:
    """Deletes one file or folder in the cache, except what the installer did not write."""
    name = entry.relative_to(cache).as_posix()
    is_ours = _matcher(_LEFTOVERS + _ENTRIES + _KEPT_BY_CLEAN)
    if entry.is_dir() and not is_link(entry):
        delete_matching(entry, lambda path: is_ours(f"{name}/{path}"))
    elif is_ours(name):
        delete_scratch(entry)


def is_ours_in_cache(path: str) -> bool:
    """Whether a path, relative to the cache, matches something that the installer writes."""
    return _matcher(_LEFTOVERS + _ENTRIES + _KEPT_BY_CLEAN)(path)


def empty_cache(cache: Path, more_shapes: Sequence[str]) -> int:
    """Deletes the installer's entries, and returns how many bytes that freed.

    `more_shapes` are regular expressions for further paths to delete. The tools stay: they are
    small, and without them no run could start offline.
    """
    is_ours = _matcher((*_LEFTOVERS, *_ENTRIES, *more_shapes))
    freed = unshared_size(cache / path for path in walk(cache) if is_ours(path))
    delete_matching(cache, is_ours)
    return freed


def new_scratch(cache: Path) -> Path:
    """Makes a private folder for one run. Its name identifies the machine that the run is on."""
    folder = cache / SCRATCH / f"run-{_machine_mark()}{unique_name()}"
    folder.mkdir(mode=0o700, parents=True)
    return folder


def has_leftovers(cache: Path) -> bool:
    """Whether there are scratch folders, and none of them can be in use on another machine.

    The cache's lock cannot show that, because on a cluster's file system a lock may apply only to
    this machine.
    """
    is_leftover = _matcher(_LEFTOVERS)
    names = [name for name in list_folder(cache / SCRATCH) if is_leftover(f"{SCRATCH}/{name}/")]
    return bool(names) and all(
        name.startswith(f"run-{_machine_mark()}") or _is_abandoned(cache / SCRATCH / name)
        for name in names
    )


def discard_leftovers(cache: Path) -> None:
    """Deletes what killed runs left. No other run may be using the cache."""
    delete_matching(cache, _matcher(_LEFTOVERS))


def _matcher(patterns: Sequence[str]) -> PathFilter:
    pattern = "|".join(patterns)
    return lambda path: re.fullmatch(pattern, path, re.DOTALL) is not None


def _machine_mark() -> str:
    if sys.platform == "win32":
        name = os.environ.get("COMPUTERNAME", "")
    else:
        name = os.uname().nodename
    return f"{zlib.crc32(os.fsencode(name)) & 0xFFFF:04x}"


def _is_abandoned(folder: Path) -> bool:
    try:
        return time.time() - folder.stat().st_mtime > _ABANDONED_SECONDS
    except OSError:
        return False
