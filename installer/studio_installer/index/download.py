"""Resumable, hash-checked downloads. A file enters the store only once it is complete."""

import gzip
import os
import shutil
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from studio_installer.index.errors import StatusError, TransientError, may_be_about_ranges
from studio_installer.index.pages import LARGEST_FILE
from studio_installer.index.pieces import WORTH_PIECES, Pieces
from studio_installer.index.ranges import span_of, validator_of, web_page_error
from studio_installer.index.store import Store
from studio_installer.model.errors import NetworkError, from_os_error
from studio_installer.model.packages import PackageFile
from studio_installer.model.urls import host_of
from studio_installer.model.wording import human_size
from studio_installer.util.cache import discard_cached
from studio_installer.util.deleting import delete_record
from studio_installer.util.files import read_or_empty, retry_if_locked
from studio_installer.util.hashes import sha256_of
from studio_installer.util.run import Run

if TYPE_CHECKING:
    import httpx

    from studio_installer.index.http import Http

Progress = Callable[[int, int | None], None]

_SLACK = 1 << 20
# zipfile raises whatever a damaged header leads it to.
_DAMAGED_ARCHIVE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)


def download(
    file: PackageFile, http: "Http", store: Store, run: Run, progress: Progress
) -> PackageFile:
    """Downloads a file into the store, and returns it with its hash and size."""
    partial = store.partial(file)
    partial.parent.mkdir(parents=True, exist_ok=True)
    # Runs that share a cache wait for each other's download instead of repeating it.
    with run.exclusively(partial.with_suffix(".lock")):
        if store.contains(file):
            return file
        transfer = _Transfer(file, partial, http, run, progress)
        try:
            sha256 = transfer.fetch()
        except OSError as error:
            raise from_os_error(error, partial) from error
        target = store.path(sha256, file.filename)
        target.parent.mkdir(parents=True, exist_ok=True)
        retry_if_locked(lambda: os.replace(partial, target))
        discard_cached(run.cache, partial.with_suffix(".tag"))
    return file._replace(sha256=sha256, size=target.stat().st_size)


class _EndlessError(NetworkError):
    """A download has grown far beyond the largest size that its file could have."""


class _Version(NamedTuple):
    """The validator and total size that the server reported for the partial download."""

    validator: str
    total: str


class _Transfer:
    """The download of one file, including all of its retries."""

    def __init__(
        self, file: PackageFile, path: Path, http: "Http", run: Run, progress: Progress
    ) -> None:
        self._file, self._path, self._http = file, path, http
        self._run, self._progress = run, progress
        self._may_resume = True
        self._tag = path.with_suffix(".tag")
        self._subject = f"{self._file.filename} from {host_of(file.url)}"

    def fetch(self) -> str:
        """Downloads the file and returns its hash. Large files come in pieces if possible."""
        if (self._file.size or 0) < WORTH_PIECES:
            return self._over_one_connection()
        pieces = Pieces(self._file, self._path, self._http, self._run, self._progress)
        sha256 = None
        if not self._bytes_on_disk() and pieces.fetch():
            sha256 = sha256_of(self._path)
            if not self._is_valid(sha256):
                self._run.events.log(f"The pieces of {self._subject} do not add up.")
                delete_record(self._path)
                sha256 = None
        sha256 = sha256 or self._over_one_connection()
        pieces.discard()
        return sha256

    def _over_one_connection(self) -> str:
        """Resumes after each interruption, or restarts if the server refuses range requests."""
        try:
            return self._http.retrying(self._attempt, self._bytes_on_disk)
        except NetworkError as error:
            if not (self._bytes_on_disk() and may_be_about_ranges(error)):
                raise
            self._run.events.log(f"{error.message} Starting afresh.")
        self._may_resume = False
        return self._http.retrying(self._attempt, self._bytes_on_disk)

    def _bytes_on_disk(self) -> int:
        return self._path.stat().st_size if self._path.exists() else 0

    def _attempt(self) -> str:
        """Downloads the missing bytes. Returns the file's hash, or raises if it is not valid."""
        try:
            self._receive()
        except StatusError as error:
            # 416: nothing lies past the bytes on disk. They are complete, or of another file.
            if error.status != 416 or not self._bytes_on_disk():
                raise
        except _EndlessError:
            delete_record(self._path)
            raise
        sha256 = sha256_of(self._path)
        if self._is_valid(sha256):
            return sha256
        was_web_page = self._is_web_page()
        delete_record(self._path)
        if was_web_page:
            raise web_page_error(self._file)
        expected = self._file.sha256 or "that of an archive"
        raise TransientError(
            f"{self._subject} arrived damaged: its hash is {sha256}, not {expected}.",
            "A proxy or mirror may have a bad copy. If the file was replaced there, use --upgrade.",
            retries=2,
        )

    def _is_valid(self, sha256: str) -> bool:
        return sha256 == self._file.sha256 or (self._file.sha256 is None and self._looks_complete())

    def _is_web_page(self) -> bool:
        with open(self._path, "rb") as data:
            return data.read(64).lstrip().startswith(b"<")

    def _looks_complete(self) -> bool:
        """Whether a file without a listed hash passes the checksums of its own format."""
        try:
            if self._file.filename.endswith((".whl", ".zip")):
                with zipfile.ZipFile(self._path) as archive:
                    return archive.testzip() is None
            if self._file.filename.endswith((".gz", ".tgz")):
                with gzip.open(self._path) as content:
                    while content.read(1 << 20):
                        self._run.check_cancelled()
        except _DAMAGED_ARCHIVE:
            return False
        return not self._is_web_page()

    def _receive(self) -> None:
        start = self._bytes_on_disk() if self._may_resume else 0
        earlier = self._earlier_version()
        headers = {"Accept-Encoding": "identity"}
        if start:
            headers["Range"] = f"bytes={start}-"
        if start and earlier.validator:
            headers["If-Range"] = earlier.validator
        with self._http.open(self._file.url, headers) as response:
            if response.status_code == 206:
                total: int | None = self._resumed_total(response, start, earlier)
            elif self._bytes_on_disk() and "html" in response.headers.get("Content-Type", ""):
                # Captive portals can demand a new sign-in midway. The partial file is still good.
                raise web_page_error(self._file)
            else:
                length = response.headers.get("Content-Length", "")
                start = 0
                total = int(length) if length.isdecimal() else self._file.size
            self._tag.write_text(f"{validator_of(response)}\n{total or ''}", "latin-1", "replace")
            with open(self._path, "ab" if start else "wb") as output:
                done = self._copy(response.iter_raw(), output, start, total)
        if total is not None and done < total:
            message = f"The download of {self._subject} was cut at {done} of {total} bytes."
            raise TransientError(message)

    def _earlier_version(self) -> _Version:
        validator, _, total = read_or_empty(self._tag).decode("latin-1").partition("\n")
        return _Version(validator.strip(), total.strip())

    def _resumed_total(self, response: "httpx.Response", start: int, earlier: _Version) -> int:
        """Returns the total size, or raises if the response does not continue the same file."""
        span = span_of(response)
        validators = {earlier.validator, validator_of(response)} - {""}
        continues = span and span.start == start and earlier.total in ("", str(span.total))
        if span is None or not continues or len(validators) > 1:
            delete_record(self._path)
            raise TransientError(f"{self._subject} changed during the download.", wait=0)
        return span.total

    def _copy(self, chunks: Iterator[bytes], output: BinaryIO, done: int, total: int | None) -> int:
        reported_at = 0.0
        limit = self._largest_size()
        for chunk in chunks:
            self._run.check_cancelled()
            done += output.write(chunk)
            if done > limit:
                raise _EndlessError(
                    f"{self._subject} does not end: more than {human_size(limit)} arrived.",
                    "A proxy or a mirror may be broken. Try another network, or another index.",
                )
            if time.monotonic() - reported_at > 0.25 and done != total:
                reported_at = time.monotonic()
                self._progress(done, total)
        return done

    def _largest_size(self) -> int:
        """Returns the most bytes to accept. A listed size may be slightly wrong, or missing."""
        if self._file.size is not None:
            return 2 * self._file.size + _SLACK
        free = shutil.disk_usage(self._path.parent).free
        return min(LARGEST_FILE, self._bytes_on_disk() + int(0.9 * free))
