"""`.studio/tx-*/ledger`: a line of JSON for each set of files that a transaction vouches for."""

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
    """What is ours in one folder of a transaction."""

    folder: str
    files: Mapping[str, FileRecord] | None
    """By their path in the venv. None while the folder is being filled, when all in it is ours."""
    continues: bool = False
    """The next line has more of these files."""


def write_ledger_entry(entry: LedgerEntry) -> Iterator[bytes]:
    """Yields an entry's lines. They are short, so that a large venv is never in memory twice."""
    records = iter((entry.files or {}).items())
    for left in range(len(entry.files or ()) or 1, 0, -_FILES_IN_A_LINE):
        files = None if entry.files is None else dict(islice(records, _FILES_IN_A_LINE))
        table = {"format": LEDGER_FORMAT, "folder": entry.folder, "files": files}
        table["continues"] = left > _FILES_IN_A_LINE
        yield json.dumps(table, separators=(",", ":")).encode() + b"\n"


def read_ledger(lines: Iterable[bytes], where: object) -> Iterator[LedgerEntry]:
    """Yields a ledger's entries. A damaged one is left out, so its files count as the user's."""
    for line in lines:
        with contextlib.suppress(ValueError, RecursionError):
            table = json.loads(line)
            check_format(table, LEDGER_FORMAT, where)
            fields = Fields(table)
            is_filling = table.get("files", {}) is None
            files = None if is_filling else parse_file_records(fields.required("files", dict))
            yield LedgerEntry(fields.required("folder", str), files, fields.flag("continues"))
