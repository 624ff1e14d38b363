"""`.studio/tx-*/ledger`: a line of JSON for each set of files that a transaction vouches for."""

import contextlib
import json
from collections.abc import Mapping
from typing import NamedTuple

from studio_installer.formats.fields import Fields, check_format
from studio_installer.formats.manifest import parse_file_records
from studio_installer.model.installed import FileRecord

LEDGER_FORMAT = 1


class LedgerEntry(NamedTuple):
    """What is ours in one folder of a transaction."""

    folder: str
    files: Mapping[str, FileRecord] | None
    """By their path in the venv. None while the folder is being filled, when all in it is ours."""


def write_ledger_entry(entry: LedgerEntry) -> bytes:
    """Returns an entry's line."""
    table = {"format": LEDGER_FORMAT, "folder": entry.folder, "files": entry.files}
    return json.dumps(table, separators=(",", ":")).encode() + b"\n"


def read_ledger(raw: bytes, where: object) -> list[LedgerEntry]:
    """Returns a ledger's entries. A damaged one is left out, so its files count as the user's."""
    entries = []
    for line in raw.splitlines():
        with contextlib.suppress(ValueError, RecursionError):
            table = json.loads(line)
            check_format(table, LEDGER_FORMAT, where)
            fields = Fields(table)
            is_filling = table.get("files", {}) is None
            files = None if is_filling else parse_file_records(fields.required("files", dict))
            entries.append(LedgerEntry(fields.required("folder", str), files))
    return entries
