"""The envelope of the installer's JSON files: a format version, a checksum, and a line of data."""

import json
import zlib
from typing import Any, NamedTuple

from studio_installer.util.fields import Fields, MalformedError, check_format


class Contents(NamedTuple):
    """The contents of an undamaged file."""

    format: int
    data: dict[str, Any]


def wrap(data: object, version: int) -> bytes:
    """Returns the bytes of a file that contains this data."""
    body = json.dumps(data, separators=(",", ":")).encode()
    return b'{"format":%d,"checksum":%d,"data":\n%s\n}\n' % (version, zlib.crc32(body), body)


def unwrap(raw: bytes, supported: int, where: object) -> Contents:
    """Returns a file's data. Raises MalformedError for damage, InputError for a newer format."""
    try:
        document = json.loads(raw)
    except (ValueError, RecursionError) as error:
        raise MalformedError("it is not JSON") from error
    check_format(document, supported, where)
    fields = Fields(document)
    body = raw.partition(b"\n")[2].removesuffix(b"\n}\n")
    if fields.required("checksum", int) != zlib.crc32(body):
        raise MalformedError("its checksum is wrong")
    return Contents(fields.required("format", int), fields.required("data", dict))


def is_whole(raw: bytes, supported: int, where: object) -> bool:
    """Whether a file is undamaged. Raises InputError for a newer format."""
    try:
        unwrap(raw, supported, where)
    except MalformedError:
        return False
    return True
