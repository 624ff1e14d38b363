"""Finds the wheel of one of the installer's own pinned tools, for any machine."""

from collections.abc import Sequence
from pathlib import Path

from studio_installer.bootstrap.pins import Pin
from studio_installer.index.client import Index
from studio_installer.model.errors import ConflictError
from studio_installer.util.hashes import sha256_of


def pinned_wheel(pin: Pin, folders: Sequence[Path], index: Index) -> Path:
    """Returns a pin's wheel for the index's host, from these folders or else from a source."""
    # A pure-Python wheel has the shortest name, and works with any Python that starts install.py.
    for name in sorted((name for name in pin.files if index.rank(name) is not None), key=len):
        sha256 = pin.files[name]
        for path in (folder / name for folder in folders):
            if path.is_file() and sha256_of(path) == sha256:
                return path
        listed = (file for source in index.sources for file in index.files(source, pin.name))
        if file := next((file for file in listed if file.filename == name), None):
            path, fetched = index.fetch(file._replace(sha256=sha256))
            if fetched.sha256 == sha256:
                return path
    raise index.outage_or(
        ConflictError(
            f"No source has the installer's own tool {pin.name}=={pin.version} for "
            f"{index.host.platform}.",
            "Add a source that has it, with --find-links or --index-url.",
        )
    )
