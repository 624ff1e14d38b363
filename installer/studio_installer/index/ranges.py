"""Makes HTTP range requests, and parses the headers of their responses."""

import io
import re
from typing import TYPE_CHECKING, NamedTuple

from studio_installer.index.errors import SIGN_IN, RangesIgnoredError, StatusError, TransientError
from studio_installer.model.packages import PackageFile
from studio_installer.model.urls import host_of

if TYPE_CHECKING:
    import httpx

    from studio_installer.index.http import Http

_READ_AHEAD = 1 << 16
_CONTENT_RANGE = re.compile(r"bytes (\d{1,18})-(\d{1,18})/(\d{1,18})")


class Span(NamedTuple):
    """A byte range of a file of `total` bytes, up to but not including `end`."""

    start: int
    end: int
    total: int


class RemoteFileInfo(NamedTuple):
    """What can be learnt about a remote file without downloading it."""

    size: int | None = None
    offers_ranges: bool = False
    validator: str = ""


def remote_file_info(url: str, http: "Http") -> RemoteFileInfo:
    """Requests a file's first byte to learn its outline. An error status gives an empty one.

    HEAD is unreliable: mirrors refuse it, fail on it, or answer it with a different length.
    """
    try:
        with http.open(url, range_headers(0, 1)) as response:
            if span := span_of(response):
                # A connection can be reused only after its response has been read.
                if span.end == 1:
                    http.body_of(response, limit=1)
                return RemoteFileInfo(
                    span.total, offers_ranges=True, validator=validator_of(response)
                )
            length = response.headers.get("Content-Length", "")
            if response.status_code != 200 or "html" in response.headers.get("Content-Type", ""):
                return RemoteFileInfo()
            size = int(length) if length.isdecimal() else None
            return RemoteFileInfo(size, validator=validator_of(response))
    except StatusError:
        return RemoteFileInfo()


def span_of(response: "httpx.Response") -> Span | None:
    """Returns the byte range in a response, or None if it is not a valid partial response."""
    match = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
    if response.status_code != 206 or match is None:
        return None
    first, last, total = map(int, match.groups())
    return Span(first, last + 1, total)


def validator_of(response: "httpx.Response") -> str:
    """Returns the value to send in If-Range: a strong ETag, or else Last-Modified."""
    tag = response.headers.get("ETag", "")
    is_strong = tag and not tag.startswith("W/")
    return str(tag if is_strong else response.headers.get("Last-Modified", ""))


def web_page_error(file: PackageFile) -> TransientError:
    """Returns the error for a sign-in page that arrived instead of a file."""
    message = f"A web page arrived in place of {file.filename} from {host_of(file.url)}."
    return TransientError(message, SIGN_IN, retries=2)


def range_headers(start: int, end: int) -> dict[str, str]:
    """Returns the headers that request a byte range, up to but not including `end`."""
    return {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}


class RemoteFile(io.RawIOBase):
    """A seekable file over range requests, with just the methods that zipfile needs."""

    def __init__(self, http: "Http", url: str, size: int) -> None:
        self._http, self._url, self._size = http, url, size
        self._position = self._start = 0
        self._buffer = b""

    def seekable(self) -> bool:
        """Returns True, as zipfile requires."""
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        """Moves the position without fetching anything."""
        bases = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}
        self._position = max(0, offset + bases[whence])
        return self._position

    def read(self, size: int = -1) -> bytes:
        """Reads from the last range that was fetched, or fetches a new one."""
        end = self._size if size < 0 else min(self._position + size, self._size)
        if not self._start <= self._position <= end <= self._start + len(self._buffer):
            self._start = max(0, min(self._position, self._size - _READ_AHEAD))
            fetch_end = max(end, min(self._start + _READ_AHEAD, self._size))
            self._buffer = self._http.retrying(lambda: self._fetch(fetch_end))
        data = self._buffer[self._position - self._start : end - self._start]
        self._position += len(data)
        return data

    def _fetch(self, end: int) -> bytes:
        with self._http.open(self._url, range_headers(self._start, end)) as response:
            span = span_of(response)
            if span is None or (span.start, span.end) != (self._start, end):
                raise RangesIgnoredError(self._url)
            return self._http.body_of(response, limit=end - self._start)
