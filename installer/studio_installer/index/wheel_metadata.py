"""A wheel's METADATA, read with as few bytes as the server allows."""

import io
import zipfile
import zlib
from pathlib import Path
from typing import IO, TYPE_CHECKING

from studio_installer.index.errors import RangesIgnoredError
from studio_installer.model.errors import InputError

if TYPE_CHECKING:
    from studio_installer.index.http import Http

_READ_AHEAD = 1 << 16

_LARGEST_METADATA = 1 << 25


def metadata_of_wheel(wheel: Path | IO[bytes]) -> bytes:
    """Returns a wheel's METADATA. Raises BadZipFile if it has none."""
    with zipfile.ZipFile(wheel) as archive:
        names = [
            name
            for name in archive.namelist()
            if name.endswith(".dist-info/METADATA") and name.count("/") == 1
        ]
        if not names:
            raise zipfile.BadZipFile("it has no METADATA")
        if archive.getinfo(names[0]).file_size > _LARGEST_METADATA:
            raise zipfile.BadZipFile("its METADATA is too large")
        try:
            return archive.read(names[0])
        except (zlib.error, EOFError, NotImplementedError, RuntimeError) as error:
            raise zipfile.BadZipFile(str(error)) from error


def metadata_of_local_wheel(path: Path) -> bytes:
    """Returns the METADATA of a wheel on disk, or an error that names the file."""
    try:
        return metadata_of_wheel(path)
    except zipfile.BadZipFile as error:
        raise InputError(
            f"{path} is not a whole wheel: {error}.", "Copy or download it again."
        ) from error


class RemoteFile(io.RawIOBase):
    """Enough of a seekable file for zipfile, over range requests."""

    def __init__(self, http: "Http", url: str, size: int) -> None:
        self._http, self._url, self._size = http, url, size
        self._position = self._start = 0
        self._held = b""

    def seekable(self) -> bool:
        """Says that zipfile may seek."""
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        """Moves the position, and fetches nothing."""
        bases = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}
        self._position = max(0, offset + bases[whence])
        return self._position

    def read(self, size: int = -1) -> bytes:
        """Returns bytes from the last range fetched, or from a new one."""
        end = self._size if size < 0 else min(self._position + size, self._size)
        if not self._start <= self._position <= end <= self._start + len(self._held):
            self._start = max(0, min(self._position, self._size - _READ_AHEAD))
            self._held = self._http.retrying(
                lambda: self._fetch(max(end, min(self._start + _READ_AHEAD, self._size)))
            )
        data = self._held[self._position - self._start : end - self._start]
        self._position += len(data)
        return data

    def _fetch(self, end: int) -> bytes:
        headers = {"Range": f"bytes={self._start}-{end - 1}", "Accept-Encoding": "identity"}
        with self._http.open(self._url, headers) as response:
            if not response.headers.get("Content-Range", "").startswith(
                f"bytes {self._start}-{end - 1}/"
            ):
                raise RangesIgnoredError(self._url)
            return self._http.body_of(response, limit=end - self._start)
