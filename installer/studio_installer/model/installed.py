"""What is in a venv, and what is wrong with it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from studio_installer.model.host import Interpreter

FileRecord = Sequence[Any]
"""What is known of a file, at the positions below. None is unknown: a RECORD has no time or mode.

A plain tuple or list, because a healthy rerun loads 26,000 of them.
"""
SIZE, MTIME, HASH, MODE = range(4)


def file_record(
    size: int | None = None,
    mtime_ns: int | None = None,
    digest: str | None = None,
    mode: int | None = None,
) -> FileRecord:
    """Returns a file's record. `digest` is its SHA-256 as a RECORD spells it."""
    return size, mtime_ns, digest, mode


def content_only(record: FileRecord) -> FileRecord:
    """Returns a record without time and mode, to compare with another copy of the file."""
    return file_record(size=record[SIZE], digest=record[HASH])


UNKNOWN_FILE = file_record()


class Dist(NamedTuple):
    name: str
    version: str
    info: str
    files: dict[str, FileRecord]

    @property
    def has_record(self) -> bool:
        return any(entry[2] for entry in self.files.values())


class Problem(NamedTuple):
    kind: str
    package: str | None
    detail: str

    @property
    def key(self) -> str:
        return f"{self.kind} {self.package}"


class Inventory(NamedTuple):
    """What is in the venv, and what must give way or be mended."""

    dists: dict[str, Dist] = {}
    damaged: dict[str, dict[str, str]] = {}
    contested: dict[str, set[str]] = {}
    """Shared paths that hold another owner's content."""
    stale: tuple[Dist, ...] = ()
    to_delete: tuple[str, ...] = ()
    """Worthless: pip's leftovers and bad bytecode."""
    to_set_aside: tuple[str, ...] = ()
    """Harmful, but not ours to delete."""
    problems: tuple[Problem, ...] = ()
    site_listing: str = ""
    touched: bool = False
    folders: tuple[str, ...] = ()


class Manifest(NamedTuple):
    """Each file as it was at commit: a better witness than a RECORD that may itself be damaged."""

    dists: dict[str, Dist]
    bytecode: dict[str, FileRecord]
    written_ns: int


class Scaffold(NamedTuple):
    python: Interpreter | None
    """None if the venv has no Python that starts."""
    problems: tuple[Problem, ...] = ()
    rebuild: bool = False
    fatal_hooks: tuple[str, ...] = ()
    noisy_hooks: tuple[str, ...] = ()
    """They print at start-up, which uv cannot read past."""
