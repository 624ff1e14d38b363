"""A script that hashes a list of staged files, and gives the venv its own copy of some of them.

It runs in isolated mode and cannot import the installer, so it duplicates
`distributions.record_of`. A test checks that the two agree.
"""

import base64
import hashlib
import json
import os
import stat
import sys
from functools import partial


def unshare(file: str, largest: int) -> bytes | None:
    """Replaces a hard-linked file of up to `largest` bytes with a copy, and returns its content.

    Returns None if the file needs no copy. If this raises, the original is still in place.
    """
    try:
        with open(file, "rb", buffering=0) as source:
            status = os.fstat(source.fileno())
            if status.st_nlink == 1 or status.st_size > largest:
                return None
            content = source.readall()
    except OSError:
        # The later comparison with the wheel reports it as missing or unreadable.
        return None
    draft = os.path.join(os.path.dirname(file), f"~{os.getpid()}")
    with open(draft, "wb", opener=partial(os.open, mode=status.st_mode & 0o777)) as copy:
        copy.write(content)
    # Keep the mtime, because cached bytecode is only valid for a source with that mtime.
    os.utime(draft, ns=(status.st_atime_ns, status.st_mtime_ns))
    if sys.platform == "win32" and not status.st_mode & stat.S_IWRITE:
        os.chmod(file, stat.S_IWRITE)
    # On ext4, a rename over an existing file would start to write the copy to the disk at once.
    os.unlink(file)
    os.rename(draft, file)
    return content


def record_of(path: str, largest_copy: int) -> tuple[int, int, str, int] | None:
    """Returns a file's size, mtime, hash and mode, or None if it cannot be read or copied."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            return None
        content = unshare(path, largest_copy) if largest_copy else None
        digest = hashlib.sha256(content or b"")
        if content is None:
            with open(path, "rb", buffering=0) as file:
                while chunk := file.read(1 << 18):
                    digest.update(chunk)
        status = os.stat(path)
    except OSError:
        return None
    encoded = base64.urlsafe_b64encode(digest.digest()).rstrip(b"=").decode()
    return status.st_size, status.st_mtime_ns, encoded, status.st_mode & 0o777


if __name__ == "__main__":
    with open(sys.argv[1], encoding="ascii") as listing:
        records = [record_of(*item) for item in json.load(listing)]
    with open(sys.argv[2], "w", encoding="ascii") as answer:
        answer.write(json.dumps(records))
