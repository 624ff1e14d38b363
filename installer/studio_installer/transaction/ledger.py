"""Reads and writes `.studio/tx-*/ledger`, which lists the files that cleanup may delete.

Each line is JSON, and describes files that the installer wrote.
"""

import contextlib
import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from studio_installer.model.installed import FileRecord
from studio_installer.state.manifest import parse_file_records
from studio_installer.util.fields import Fields, check_format

LEDGER_FORMAT = 1
_FILES_IN_A_LINE = 5000


class LedgerEntry(NamedTuple):
    """The files that the installer wrote, in one numbered subfolder of a transaction."""

    folder: str
    files: Mapping[str, FileRecord] | None
    """The files by their path in the managed folder.

    None marks a staging folder that is still being filled, so everything in it may be deleted.
    """
    continues: bool = False
    """Whether the next line lists more files of the same entry."""


def write_ledger_entry(entry: LedgerEntry) -> Iterator[bytes]:
    """Yields an entry's lines. They are short, so that a large venv is never in memory twice."""
    records = iter((entry.files or {}).items())
    # An entry without files still gets one line.
    count = len(entry.files) if entry.files else 1
    for remaining in range(count, 0, -_FILES_IN_A_LINE):
        files = None if entry.files is None else dict(islice(records, _FILES_IN_A_LINE))
        table = {"format": LEDGER_FORMAT, "folder": entry.folder, "files": files}
        table["continues"] = remaining > _FILES_IN_A_LINE
        yield json.dumps(table, separators=(",", ":")).encode() + b"\n"


def read_ledger(lines: Iterable[bytes], where: object) -> Iterator[LedgerEntry]:
    """Yields a ledger's entries. A damaged one is skipped, so its files count as the user's."""
    for line in lines:
        with contextlib.suppress(ValueError, RecursionError):
            table = json.loads(line)
            check_format(table, LEDGER_FORMAT, where)
            fields = Fields(table)
            is_filling = table.get("files", {}) is None
            files = None if is_filling else parse_file_records(fields.required("files", dict))
            yield LedgerEntry(fields.required("folder", str), files, fields.flag("continues"))
