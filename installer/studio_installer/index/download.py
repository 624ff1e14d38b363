"""Resumable, hash-checked downloads. Nothing enters the store until it is whole."""

import contextlib
import os
import re
import time
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from studio_installer.index.http import Http, StatusError, TransientError
from studio_installer.index.store import Store
from studio_installer.model.errors import from_os_error
from studio_installer.model.packages import PackageFile
from studio_installer.model.urls import host_of
from studio_installer.util.files import retry_if_locked
from studio_installer.util.hashes import sha256_of
from studio_installer.util.locks import try_lock
from studio_installer.util.run import Run

Progress = Callable[[int, int | None], None]
_SIGN_IN = "If this network has a sign-in page, open it in a browser. Then run this again."


def download(
    file: PackageFile, http: Http, store: Store, run: Run, progress: Progress
) -> PackageFile:
    partial = store.partial(file)
    partial.parent.mkdir(parents=True, exist_ok=True)
    with _exclusively(partial.with_suffix(".lock"), run):
        if store.holds(file):
            return file
        transfer = _Transfer(file, partial, http, run, progress)
        try:
            sha256 = http.retrying(transfer.attempt, transfer.kept)
        except OSError as error:
            raise from_os_error(error, partial) from error
        target = store.path(sha256, file.filename)
        target.parent.mkdir(parents=True, exist_ok=True)
        retry_if_locked(lambda: os.replace(partial, target))
        partial.with_suffix(".tag").unlink(missing_ok=True)
    return file._replace(sha256=sha256, size=target.stat().st_size)


@contextlib.contextmanager
def _exclusively(path: Path, run: Run) -> Iterator[None]:
    """Runs that share a cache wait for each other's download, and do not repeat it."""
    with open(path, "ab") as lock:
        while not try_lock(lock.fileno()):
            run.check_cancelled()
            time.sleep(0.2)
        yield


class _Transfer:
    def __init__(
        self, file: PackageFile, path: Path, http: Http, run: Run, progress: Progress
    ) -> None:
        self._file, self._path, self._http = file, path, http
        self._run, self._progress = run, progress
        self._tag = path.with_suffix(".tag")
        self._subject = f"{self._file.filename} from {host_of(file.url)}"

    def kept(self) -> int:
        return self._path.stat().st_size if self._path.exists() else 0

    def attempt(self) -> str:
        try:
            self._receive()
        except StatusError as error:
            # There is nothing past what we have: it is whole, or not this file at all.
            if error.status != 416 or not self.kept():
                raise
        sha256 = sha256_of(self._path)
        sound = sha256 == self._file.sha256 if self._file.sha256 else self._looks_whole()
        if not sound:
            with open(self._path, "rb") as data:
                page = data.read(64).lstrip().startswith(b"<")
            self._path.unlink()
            if page:
                raise TransientError(
                    f"A web page arrived in place of {self._subject}.", _SIGN_IN, retries=2
                )
            message = (
                f"{self._subject} arrived damaged: its hash is {sha256}, not "
                f"{self._file.sha256 or 'that of an archive'}."
            )
            raise TransientError(
                message,
                "A proxy or mirror may hold a bad copy. If the file was replaced there, use "
                "--upgrade.",
                retries=2,
            )
        return sha256

    def _looks_whole(self) -> bool:
        if self._file.filename.endswith((".whl", ".zip")):
            return zipfile.is_zipfile(self._path)
        with open(self._path, "rb") as data:
            return not data.read(64).lstrip().startswith(b"<")

    def _receive(self) -> None:
        start, headers = self.kept(), {"Accept-Encoding": "identity"}
        validator, _, earlier_total = (
            self._tag.read_text("latin-1") if self._tag.exists() else ""
        ).partition("\n")
        if start:
            headers["Range"] = f"bytes={start}-"
            if validator:
                headers["If-Range"] = validator
        with self._http.open(self._file.url, headers) as response:
            length = response.headers.get("Content-Length", "")
            total = int(length) if length.isdecimal() else self._file.size
            tag = response.headers.get("ETag", "")
            tag = (
                tag
                if tag and not tag.startswith("W/")
                else response.headers.get("Last-Modified", "")
            )
            if response.status_code == 206:
                span = re.match(r"bytes (\d+)-\d+/(\d+)", response.headers.get("Content-Range", ""))
                changed = (tag and validator and tag != validator) or (
                    span and earlier_total not in ("", span[2])
                )
                if span is None or int(span[1]) != start or changed:
                    self._path.unlink(missing_ok=True)
                    raise TransientError(f"{self._subject} changed during the download.", wait=0)
                total = int(span[2])
            elif start and "html" in response.headers.get("Content-Type", ""):
                # Hotel networks ask for a new sign-in halfway; what we have is still good.
                raise TransientError(
                    f"A web page arrived in place of {self._subject}.", _SIGN_IN, retries=2
                )
            else:
                start = 0
            self._tag.write_text(f"{tag}\n{total or ''}", "latin-1", "replace")
            with open(self._path, "ab" if start else "wb") as output:
                done = self._copy(response.iter_raw(), output, start, total)
        if total is not None and done < total:
            raise TransientError(
                f"The download of {self._subject} was cut at {done} of {total} bytes."
            )

    def _copy(self, chunks: Iterator[bytes], output: BinaryIO, done: int, total: int | None) -> int:
        reported = 0.0
        for chunk in chunks:
            self._run.check_cancelled()
            done += output.write(chunk)
            if time.monotonic() - reported > 0.25 and done != total:
                reported = time.monotonic()
                self._progress(done, total)
        return done
