"""A script that reads a JSON list of files, and writes the size, mtime, hash and mode of each.

It runs in isolated mode and cannot import the installer, so it duplicates
`distributions.record_of`. A test checks that the two agree.
"""

import base64
import hashlib
import json
import os
import stat
import sys


def record_of(path: str) -> tuple[int, int, str, int] | None:
    """Returns a file's record, or None if it is not a readable, regular file."""
    digest = hashlib.sha256()
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            return None
        with open(path, "rb", buffering=0) as file:
            while chunk := file.read(1 << 18):
                digest.update(chunk)
    except OSError:
        return None
    encoded = base64.urlsafe_b64encode(digest.digest()).rstrip(b"=").decode()
    return status.st_size, status.st_mtime_ns, encoded, status.st_mode & 0o777


if __name__ == "__main__":
    with open(sys.argv[1], encoding="ascii") as listing:
        records = [record_of(path) for path in json.load(listing)]
    with open(sys.argv[2], "w", encoding="ascii") as answer:
        answer.write(json.dumps(records))
