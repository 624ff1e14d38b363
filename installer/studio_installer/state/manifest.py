"""Reads and writes the manifest, `.studio/files.jsonl`, which lists every installed file.

It has a header line, a line for each package, and a checksum of those lines. Each file is stored as
`[size, mtime_ns, hash, mode]`, and that list is used as it is parsed: converting 26,000 of them
would slow down a healthy rerun.
"""

import json
import zlib
from collections.abc import Iterable, Iterator, Mapping

from studio_installer.model.installed import Dist, FileRecord, Manifest
from studio_installer.util.fields import Fields, MalformedError, check_format

MANIFEST_FORMAT = 1
_Row = tuple[str, str, str, dict[str, FileRecord]]
"""A name, a version, a metadata folder, and the files by their paths."""


def parse_file_records(files: dict[str, object]) -> dict[str, FileRecord]:
    """Validates the shape of each file record. Use it for stored data that has no checksum."""
    records: dict[str, FileRecord] = {}
    for path, record in files.items():
        match record:
            case [int() | None, int() | None, str() | None, int() | None]:
                records[path] = record
            case _:
                raise MalformedError("a file is a size, a time, a hash and a mode")
    return records


def write_manifest(manifest: Manifest) -> Iterator[bytes]:
    """Yields a venv's manifest line by line, so that a large one is never in memory twice."""
    return _write(manifest.dists.values(), manifest.bytecode, manifest.written_ns)


def read_manifest(lines: Iterator[bytes], where: object) -> Manifest:
    """Reads a venv's manifest. Raises MalformedError if it is damaged."""
    head, rows = _read(lines, where)
    dists = {row[0]: Dist(*row) for row in rows}
    return Manifest(dists, head.required("bytecode", dict), head.required("written_ns", int))


def write_file_list(name: str, files: Mapping[str, FileRecord], now_ns: int) -> Iterator[bytes]:
    """Yields the manifest of a plain folder, which has a single row."""
    return _write([(name, "", "", dict(files))], {}, now_ns)


def read_file_list(lines: Iterator[bytes], where: object) -> dict[str, FileRecord]:
    """Reads the manifest of a plain folder. Raises MalformedError if it is damaged."""
    _, rows = _read(lines, where)
    if len(rows) != 1:
        raise MalformedError("it must have one row")
    *_, files = rows[0]
    return files


def _write(
    rows: Iterable[_Row], bytecode: Mapping[str, FileRecord], written_ns: int
) -> Iterator[bytes]:
    head = {"format": MANIFEST_FORMAT, "written_ns": written_ns, "bytecode": bytecode}
    checksum = 0
    for record in (head, *rows):
        line = json.dumps(record, separators=(",", ":")).encode() + b"\n"
        yield line
        checksum = zlib.crc32(line, checksum)
    yield b"%d\n" % checksum


def _read(lines: Iterator[bytes], where: object) -> tuple[Fields, list[_Row]]:
    first = next(lines, b"")
    head = _parse_line(first)
    check_format(head, MANIFEST_FORMAT, where)
    checksum = zlib.crc32(first)
    rows: list[_Row] = []
    for line in lines:
        if line == b"%d\n" % checksum:
            return Fields(head), rows
        match _parse_line(line):
            case [str(name), str(version), str(info), dict(files)]:
                rows.append((name, version, info, files))
            case _:
                raise MalformedError("a row is a name, a version, a folder and files")
        checksum = zlib.crc32(line, checksum)
    raise MalformedError("it is cut short")


def _parse_line(line: bytes) -> object:
    try:
        return json.loads(line)
    except (ValueError, RecursionError) as error:
        raise MalformedError("a line is not JSON") from error
