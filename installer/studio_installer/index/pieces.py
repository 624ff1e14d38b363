"""Downloads a large file over several connections, since each is slow when the CDN is far away.

Each piece is a separate file next to the unfinished download, and resumes from its last byte.
"""

import math
import shutil
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from studio_installer.index.errors import RangesIgnoredError, TransientError, may_be_about_ranges
from studio_installer.index.ranges import range_headers, span_of, validator_of, web_page_error
from studio_installer.model.errors import NetworkError
from studio_installer.model.packages import PackageFile
from studio_installer.util.deleting import delete_record
from studio_installer.util.files import read_or_empty
from studio_installer.util.run import Run
from studio_installer.util.tasks import in_parallel

if TYPE_CHECKING:
    import httpx

    from studio_installer.index.http import Http

WORTH_PIECES = 16 << 20
_SMALLEST_PIECE = 4 << 20
_MOST_PIECES = 32
_CONNECTIONS = 8


class _Piece(NamedTuple):
    path: Path
    start: int
    end: int

    @property
    def kept(self) -> int:
        """How many of its bytes are on disk."""
        return self.path.stat().st_size if self.path.exists() else 0

    @property
    def is_missing(self) -> bool:
        """Whether any of its bytes have yet to arrive."""
        return self.start + self.kept < self.end


class Pieces:
    """The download of one file in pieces. The file's size must be known."""

    def __init__(
        self,
        file: PackageFile,
        path: Path,
        http: "Http",
        run: Run,
        progress: Callable[[int, int | None], None],
    ) -> None:
        self._file, self._path, self._http = file, path, http
        self._run, self._progress = run, progress
        self._size = file.size or 0
        self._note = path.with_suffix(".pieces")
        self._validator = ""
        self._reported = 0.0
        length = max(_SMALLEST_PIECE, math.ceil(self._size / _MOST_PIECES))
        self._pieces = [
            _Piece(path.with_suffix(f".{number}"), start, min(start + length, self._size))
            for number, start in enumerate(range(0, self._size, length))
        ]

    def fetch(self) -> bool:
        """Downloads and joins the pieces. Returns False to fall back to a single connection."""
        try:
            if self._bytes_on_disk():
                self._http.retrying(self._check_server)
            else:
                self._check_server()
            self._http.retrying(self._fetch_missing, self._bytes_on_disk)
        except NetworkError as error:
            is_transient = isinstance(error, TransientError)
            if is_transient and self._bytes_on_disk() and not may_be_about_ranges(error):
                raise
            self._run.events.log(f"{error.message} Using one connection.")
            return False
        self._join()
        return True

    def discard(self) -> None:
        """Deletes the pieces."""
        for number in range(_MOST_PIECES):
            delete_record(self._path.with_suffix(f".{number}"))
        delete_record(self._note)

    def _bytes_on_disk(self) -> int:
        return sum(piece.kept for piece in self._pieces)

    def _check_server(self) -> None:
        """Checks that the server supports ranges, and discards any pieces of a different file."""
        with self._http.open(self._file.url, range_headers(0, 1)) as response:
            self._require_part(response, 0, 1)
            # Prefer the hash: the servers of one CDN may disagree on a validator.
            self._validator = "" if self._file.sha256 else validator_of(response)
            self._http.body_of(response, limit=1)
        if not (self._file.sha256 or self._validator):
            raise RangesIgnoredError(self._file.url)
        version = ascii((self._size, self._validator)).encode()
        if read_or_empty(self._note) != version:
            self.discard()
            self._note.write_bytes(version)

    def _fetch_missing(self) -> None:
        """Fetches missing pieces while bytes arrive. A failed connection's piece is requeued."""
        while missing := deque(piece for piece in self._pieces if piece.is_missing):
            before = self._bytes_on_disk()
            # Every connection takes its pieces from the same queue.
            queues = [missing] * min(_CONNECTIONS, len(missing))
            errors = in_parallel(self._fetch_queued, queues, self._run.cancel, len(queues))
            if self._bytes_on_disk() == before:
                raise next(filter(None, errors))

    def _fetch_queued(self, missing: deque[_Piece]) -> NetworkError | None:
        """Fetches pieces over one connection, until none is left or a request yields no bytes."""
        while True:
            try:
                piece = missing.popleft()
            except IndexError:
                return None
            before = piece.kept
            try:
                with self._http.piece_connections:
                    self._receive(piece)
            except NetworkError as error:
                if piece.is_missing:
                    missing.appendleft(piece)
                if piece.kept == before:
                    return error

    def _receive(self, piece: _Piece) -> None:
        start = piece.start + piece.kept
        with self._http.open(self._file.url, range_headers(start, piece.end)) as response:
            self._require_part(response, start, piece.end)
            with open(piece.path, "ab") as output:
                for chunk in response.iter_raw():
                    self._run.check_cancelled()
                    if len(chunk) > piece.end - start:
                        raise RangesIgnoredError(self._file.url)
                    start += output.write(chunk)
                    self._report()
        if start < piece.end:
            raise TransientError(f"The download of {self._file.filename} was cut.")

    def _require_part(self, response: "httpx.Response", start: int, end: int) -> None:
        """Raises unless the response is the requested range, or the start of it."""
        span = span_of(response)
        if span is None and "html" in response.headers.get("Content-Type", ""):
            raise web_page_error(self._file)
        is_that_part = span and span.start == start and span.end <= end and span.total == self._size
        if not is_that_part or self._validator not in ("", validator_of(response)):
            raise RangesIgnoredError(self._file.url)

    def _report(self) -> None:
        if time.monotonic() - self._reported > 0.25:
            self._reported = time.monotonic()
            if (done := self._bytes_on_disk()) < self._size:
                self._progress(done, self._size)

    def _join(self) -> None:
        """Joins the pieces, deleting each at once so that the file is never on disk twice."""
        with open(self._path, "wb") as output:
            for piece in self._pieces:
                with open(piece.path, "rb") as part:
                    shutil.copyfileobj(part, output, 1 << 20)
                delete_record(piece.path)
