"""Caches built metadata and wheels. Each is checked against its hash when it is used."""

import os
from functools import partial
from pathlib import Path

from studio_installer.util.cache import discard_cached
from studio_installer.util.files import read_or_empty, write_atomically
from studio_installer.util.hashes import sha256_of, sha256_of_text


class BuildCache:
    """The cache of build results. Each key covers everything that the build depended on."""

    def __init__(self, cache: Path) -> None:
        self._cache = cache
        self._folder = cache / "built"

    def metadata(self, key: str) -> bytes | None:
        """Returns saved metadata, if it is undamaged."""
        digest, _, data = read_or_empty(self._entry(key) / "METADATA").partition(b"\n")
        return data if digest == sha256_of_text(data).encode() else None

    def save_metadata(self, key: str, data: bytes) -> None:
        """Saves metadata."""
        write_atomically(
            self._entry(key) / "METADATA", sha256_of_text(data).encode() + b"\n" + data
        )

    def wheel(self, key: str) -> Path | None:
        """Returns a saved wheel, if it is undamaged."""
        digest, _, name = os.fsdecode(read_or_empty(self._entry(key) / "wheel")).partition(" ")
        path = self._entry(key) / name
        return path if os.path.isfile(path) and sha256_of(path) == digest else None

    def save_wheel(self, key: str, wheel: Path) -> None:
        """Saves a copy of a wheel."""
        with open(wheel, "rb") as file:
            write_atomically(self._entry(key) / wheel.name, iter(partial(file.read, 1 << 20), b""))
        write_atomically(
            self._entry(key) / "wheel", os.fsencode(f"{sha256_of(wheel)} {wheel.name}")
        )

    def discard(self, key: str) -> None:
        """Deletes an entry."""
        discard_cached(self._cache, self._entry(key))

    def _entry(self, key: str) -> Path:
        return self._folder / sha256_of_text(key)[:20]
