"""`.studio/files.jsonl`: a head line, a line for each package, and a checksum of those lines.

A file is stored as its record, `[size, mtime_ns, hash, mode]`, which is used as it is read: a
healthy rerun has no time to convert 26,000 of them.
"""

import json
import zlib
from collections.abc import Iterator

from studio_installer.formats.fields import Fields, MalformedError, check_format
from studio_installer.model.installed import Dist, FileRecord, Manifest

MANIFEST_FORMAT = 1


def dump_dist(dist: Dist) -> list[object]:
    """Returns the stored form of an installed distribution."""
    return [dist.name, dist.version, dist.info, dist.files]


def parse_dist(row: object) -> Dist:
    """Reads a stored distribution."""
    match row:
        case [str(name), str(version), str(info), dict(files)]:
            return Dist(name, version, info, files)
    raise MalformedError("a distribution is a name, a version, a folder and files")


def parse_file_records(files: dict[str, object]) -> dict[str, FileRecord]:
    """Checks the shape of each record, for a file that has no checksum."""
    records: dict[str, FileRecord] = {}
    for path, record in files.items():
        match record:
            case [int() | None, int() | None, str() | None, int() | None]:
                records[path] = record
            case _:
                raise MalformedError("a file is a size, a time, a hash and a mode")
    return records


def write_manifest(manifest: Manifest) -> Iterator[bytes]:
    """Yields the file line by line, so that a large venv is never in memory twice over."""
    head = {
        "format": MANIFEST_FORMAT,
        "written_ns": manifest.written_ns,
        "bytecode": manifest.bytecode,
    }
    checksum = 0
    for record in (head, *map(dump_dist, manifest.dists.values())):
        line = json.dumps(record, separators=(",", ":")).encode() + b"\n"
        yield line
        checksum = zlib.crc32(line, checksum)
    yield b"%d\n" % checksum


def read_manifest(lines: Iterator[bytes], where: object) -> Manifest:
    """Reads a manifest. Raises MalformedError if it is damaged."""
    first = next(lines, b"")
    head = _parse_line(first)
    check_format(head, MANIFEST_FORMAT, where)
    fields = Fields(head)
    checksum = zlib.crc32(first)
    dists: dict[str, Dist] = {}
    for line in lines:
        if line == b"%d\n" % checksum:
            bytecode = fields.required("bytecode", dict)
            return Manifest(dists, bytecode, fields.required("written_ns", int))
        dist = parse_dist(_parse_line(line))
        dists[dist.name] = dist
        checksum = zlib.crc32(line, checksum)
    raise MalformedError("it is cut short")


def _parse_line(line: bytes) -> object:
    try:
        return json.loads(line)
    except (ValueError, RecursionError) as error:
        raise MalformedError("a line is not JSON") from error
