"""The cache of downloaded files, by hash, and which source each came from."""

import contextlib
import json
import os
from pathlib import Path

from studio_installer.formats.packages import read_download_note, write_download_note
from studio_installer.model.credentials import without_credentials
from studio_installer.model.errors import DiskError
from studio_installer.model.packages import PackageFile
from studio_installer.util.files import list_folder, write_whole
from studio_installer.util.hashes import sha256_of, sha256_of_text

_WORTH_A_NOTE = 1 << 20


class Store:
    def __init__(self, cache: Path) -> None:
        self._cache = cache

    def path(self, sha256: str, filename: str) -> Path:
        # Short, for Windows' limit on paths. Every use checks the whole hash.
        return self._cache / "wheels" / sha256[:20] / filename

    def partial(self, file: PackageFile) -> Path:
        return (
            self._cache
            / "partial"
            / (file.sha256 or sha256_of_text(without_credentials(file.url)))[:20]
        )

    def metadata(self, file: PackageFile) -> Path | None:
        return self._cache / "metadata" / file.sha256[:20] if file.sha256 else None

    def hash_of(self, path: Path) -> str:
        """Read again unless the file is untouched. On Windows ctime is no witness of that."""
        status = path.stat()
        stamp = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        note = self._cache / "hashes" / sha256_of_text(str(path))[:20]
        with contextlib.suppress(OSError, ValueError):
            *seen, digest = json.loads(note.read_bytes())
            if tuple(seen) == stamp and os.name != "nt":
                return str(digest)
        digest = sha256_of(path)
        if status.st_size > _WORTH_A_NOTE:
            with contextlib.suppress(DiskError):
                write_whole(note, json.dumps([*stamp, digest]).encode())
        return digest

    def remember(self, file: PackageFile) -> None:
        """Notes which source a downloaded file came from."""
        note = self._notes(file.source or file.url) / f"{sha256_of_text(file.filename)[:20]}.json"
        write_whole(note, write_download_note(file))

    def files_from(self, source: str) -> list[PackageFile]:
        """What this source amounts to without a network."""
        folder, files = self._notes(source), []
        for name in list_folder(folder):
            with contextlib.suppress(OSError, ValueError):
                file = read_download_note((folder / name).read_bytes())
                if self.holds(file):
                    files.append(file)
        return files

    def holds(self, file: PackageFile) -> bool:
        return file.sha256 is not None and self.path(file.sha256, file.filename).is_file()

    def _notes(self, source: str) -> Path:
        return self._cache / "sources" / sha256_of_text(without_credentials(source))[:20]
