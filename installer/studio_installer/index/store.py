"""The download cache. It stores files by hash, and records which source each came from."""

import contextlib
import json
import os
from pathlib import Path

from studio_installer.model.credentials import in_all_text, without_credentials
from studio_installer.model.errors import DiskError
from studio_installer.model.packages import PackageFile
from studio_installer.util import schema
from studio_installer.util.files import list_folder, read_or_empty, write_atomically
from studio_installer.util.hashes import sha256_of, sha256_of_text

_WORTH_A_NOTE = 1 << 20


class Store:
    """The downloads in a cache folder."""

    def __init__(self, cache: Path) -> None:
        self._cache = cache

    def path(self, sha256: str, filename: str) -> Path:
        """Returns the path of a finished download."""
        # Shortened for Windows' limit on path length. Every use checks the full hash.
        return self._cache / "wheels" / sha256[:20] / filename

    def partial(self, file: PackageFile) -> Path:
        """Returns the path of an unfinished download."""
        key = file.sha256 or sha256_of_text(without_credentials(file.url))
        return self._cache / "partial" / key[:20]

    def load_metadata(self, file: PackageFile) -> bytes | None:
        """Returns a wheel's METADATA if it was saved, and is undamaged."""
        if file.sha256 is None:
            return None
        digest, _, data = read_or_empty(self._metadata_path(file.sha256)).partition(b"\n")
        return data if digest == sha256_of_text(data).encode() else None

    def save_metadata(self, file: PackageFile, data: bytes) -> None:
        """Saves a wheel's METADATA under the wheel's hash, if that is known."""
        if file.sha256 is not None:
            content = sha256_of_text(data).encode() + b"\n" + data
            write_atomically(self._metadata_path(file.sha256), content)

    def _metadata_path(self, sha256: str) -> Path:
        return self._cache / "metadata" / sha256[:20]

    def hash_of(self, path: Path) -> str:
        """Returns a file's SHA-256, reusing a saved hash if the file has not changed since.

        On Windows ctime does not reveal changes, so the file is always hashed again.
        """
        status = path.stat()
        stamp = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        note = self._cache / "hashes" / sha256_of_text(str(path))[:20]
        with contextlib.suppress(OSError, ValueError):
            *seen, digest = json.loads(note.read_bytes())
            if tuple(seen) == stamp and os.name != "nt":
                return str(digest)
        digest = sha256_of(path)
        if status.st_size > _WORTH_A_NOTE:
            with contextlib.suppress(DiskError, OSError), open(path, "rb") as file:
                # Flush first, or the saved hash could survive a power cut that empties the file.
                os.fsync(file.fileno())
                write_atomically(note, json.dumps([*stamp, digest]).encode())
        return digest

    def remember(self, file: PackageFile) -> None:
        """Records which source a downloaded file came from."""
        note = schema.dump(in_all_text(without_credentials, file))
        write_atomically(self._download_note(file), json.dumps(note).encode())

    def earlier_download(self, file: PackageFile) -> PackageFile | None:
        """Returns what was last downloaded under this name from this source."""
        return self._read_download_note(self._download_note(file))

    def files_from(self, source: str) -> list[PackageFile]:
        """Returns the cached downloads from one source, which are all that it offers offline."""
        folder = self._source_folder(source)
        files = (self._read_download_note(folder / name) for name in list_folder(folder))
        return list(filter(None, files))

    def note(self, subject: str, text: str) -> None:
        """Saves a fact learnt from a server under the key `subject`, if the cache is writable."""
        if self.noted(subject) != text:
            with contextlib.suppress(DiskError):
                write_atomically(self._note_path(subject), text.encode())

    def noted(self, subject: str) -> str:
        """Returns the text that `note` saved, or an empty string."""
        return read_or_empty(self._note_path(subject)).decode("utf-8", "replace")

    def contains(self, file: PackageFile) -> bool:
        """Whether the file has been downloaded."""
        return file.sha256 is not None and self.path(file.sha256, file.filename).is_file()

    def _source_folder(self, source: str) -> Path:
        return self._cache / "sources" / sha256_of_text(without_credentials(source))[:20]

    def _note_path(self, subject: str) -> Path:
        return self._cache / "notes" / sha256_of_text(without_credentials(subject))[:20]

    def _download_note(self, file: PackageFile) -> Path:
        folder = self._source_folder(file.source or file.url)
        return folder / f"{sha256_of_text(file.filename)[:20]}.json"

    def _read_download_note(self, path: Path) -> PackageFile | None:
        with contextlib.suppress(OSError, ValueError):
            file = schema.load_stored(PackageFile, json.loads(path.read_bytes()))
            return file if self.contains(file) else None
        return None
