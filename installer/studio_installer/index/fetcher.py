"""Fetches listed files, or only their metadata, from the store or the network."""

import contextlib
import os
import threading
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, TYPE_CHECKING, cast

from studio_installer.index.download import download
from studio_installer.index.errors import RangesIgnoredError, StatusError
from studio_installer.index.pip_cache import in_pips_cache
from studio_installer.index.ranges import RemoteFile, RemoteFileInfo, remote_file_info
from studio_installer.index.store import Store
from studio_installer.index.wheel_metadata import (
    metadata_of_local_wheel,
    metadata_of_wheel,
)
from studio_installer.model.errors import DiskError, NetworkError
from studio_installer.model.metadata import has_name, needs_of
from studio_installer.model.packages import PackageFile
from studio_installer.model.urls import host_of, local_path
from studio_installer.util.cache import discard_cached
from studio_installer.util.files import link_or_copy
from studio_installer.util.hashes import digest_of, sha256_of_text
from studio_installer.util.run import Run
from studio_installer.util.tasks import Once

if TYPE_CHECKING:
    from studio_installer.index.http import Http

# Below this size, downloading a wheel is cheaper than the round trips for just its metadata.
_SMALL_WHEEL = 1024 * 1024


class Fetcher:
    """Fetches each file once per run, from the store if an undamaged copy is there."""

    def __init__(
        self,
        store: Store,
        http: Callable[[], "Http"],
        run: Run,
        *,
        offline: bool,
        pip_cache: Path | None,
    ) -> None:
        self._pip_cache = pip_cache
        self._store = store
        self._http = http
        self._run = run
        self._offline = offline
        self._fetched: dict[str, PackageFile] = {}
        self._locks: dict[str, threading.Lock] = {}
        self._announced: dict[str, bytes] = {}
        self.other_hashes: dict[str, str] = {}
        """The hash that a listing gives instead of a SHA-256, such as `sha512:...`, by URL."""
        self._local_hash = Once(store.hash_of)
        self._outline = Once(self._read_outline)
        self.metadata = Once(self._read_metadata)

    def fetch(self, file: PackageFile) -> tuple[Path, PackageFile]:
        """Fetches a file. Returns its local path, and `file` with its actual hash and size."""
        if path := local_path(file.url):
            return path, file._replace(sha256=self._local_hash(path), size=path.stat().st_size)
        with self._locks.setdefault(file.url, threading.Lock()):
            fetched = self._fetched.get(file.url)
            if fetched is None or file.sha256 not in (None, fetched.sha256):
                fetched = self._from_store(file) or self._from_pip(file) or self._download(file)
                self._require_as_announced(fetched)
                self._fetched[file.url] = fetched
        return self._store.path(fetched.sha256 or "", fetched.filename), fetched

    def is_local_file(self, file: PackageFile) -> bool:
        """Whether a file is available without a download."""
        if file.url.startswith("file:") or file.url in self._fetched or self._store.contains(file):
            return True
        return in_pips_cache(file, self._pip_cache) is not None

    def peek(self, file: PackageFile) -> Path | IO[bytes] | None:
        """Opens a wheel for partial reading. Returns None if that would need a large download."""
        if self.is_local_file(file) or (not self._offline and self._is_small(file)):
            path, _ = self.fetch(file)
            return path
        return None if self._offline else self._by_ranges(file)

    def size(self, file: PackageFile) -> int | None:
        """Returns a file's size from its listing, or else from its server."""
        if file.size is not None or self._offline:
            return file.size
        return self._outline(file.url).size

    def _from_store(self, file: PackageFile) -> PackageFile | None:
        if file.sha256 is None and (self._offline or file.source):
            earlier = self._store.earlier_download(file)
            file = earlier if earlier and not self._was_replaced(file, earlier) else file
        if file.sha256 is None or not self._store.contains(file):
            return None
        path = self._store.path(file.sha256, file.filename)
        if self._store.hash_of(path) != file.sha256:
            self._run.events.log(f"evicting the damaged {path}")
            discard_cached(self._run.cache, path)
            return None
        file = file._replace(size=path.stat().st_size)
        with contextlib.suppress(DiskError):
            self._store.remember(file)
        return file

    def _from_pip(self, file: PackageFile) -> PackageFile | None:
        """Takes a file from pip's cache into the store, if it has the right hash."""
        cached = in_pips_cache(file, self._pip_cache)
        if cached is None or file.sha256 is None:
            return None
        target = self._store.path(file.sha256, file.filename)
        draft = self._run.new_folder() / "download"
        try:
            link_or_copy(cached, draft)
            target.parent.mkdir(parents=True, exist_ok=True)
            os.replace(draft, target)
        except OSError:
            return None
        self._run.events.log(f"taking {file.filename} from pip's cache")
        return self._from_store(file)

    def _was_replaced(self, file: PackageFile, earlier: PackageFile) -> bool:
        """Whether a server that lists no hashes has replaced the file since it was downloaded."""
        if self._offline:
            return False
        size, _, validator = self._outline(file.url)
        validators = {validator, self._store.noted(f"validator of {earlier.sha256}")} - {""}
        return size not in (None, earlier.size) or len(validators) > 1

    def _require_as_announced(self, file: PackageFile) -> None:
        """Raises if a file lacks its listed hash, or has other dependencies than were resolved."""
        path = self._store.path(file.sha256 or "", file.filename)
        algorithm, _, digest = self.other_hashes.get(file.url, "").partition(":")
        if digest and digest_of(path, algorithm).hex() != digest:
            discard_cached(self._run.cache, path)
            raise NetworkError(
                f"{file.filename} from {host_of(file.url)} does not match its listed {algorithm} "
                "hash.",
                "A proxy or mirror may have a bad copy.",
            )
        if announced := self._announced.pop(file.url, None):
            actual = metadata_of_local_wheel(path)
            if needs_of(actual) != needs_of(announced):
                self._store.save_metadata(file, actual)
                raise NetworkError(
                    f"{host_of(file.url)} misstates what {file.filename} requires.",
                    "Run this again: the wheel's real requirements have been saved for next time.",
                )

    def _download(self, file: PackageFile) -> PackageFile:
        if self._offline:
            host = host_of(file.url)
            raise NetworkError(
                f"{file.filename} is not in the cache, and {host} cannot be contacted offline.",
                "Run without --offline, or put that file in a --find-links folder.",
            )

        def progress(done: int, total: int | None) -> None:
            self._run.events.progress(file.name, done, total)

        self._run.events.log(f"downloading {file.url}")
        downloaded = download(
            self._with_known_size(file), self._http(), self._store, self._run, progress
        )
        size = self._store.path(downloaded.sha256 or "", downloaded.filename).stat().st_size
        progress(size, size)
        self._store.remember(downloaded)
        if file.sha256 is None and (outline := self._outline.known(file.url)):
            self._store.note(f"validator of {downloaded.sha256}", outline.validator)
        return downloaded._replace(size=size)

    def _with_known_size(self, file: PackageFile) -> PackageFile:
        outline = self._outline.known(file.url)
        return file._replace(size=outline.size or None) if outline and file.size is None else file

    def _read_outline(self, url: str) -> RemoteFileInfo:
        try:
            return remote_file_info(url, self._http())
        except NetworkError as error:
            # If the server is really down, the download will report it.
            self._run.events.log(f"the size of {url} is unknown: {error.message}")
            return RemoteFileInfo()

    def _read_metadata(self, file: PackageFile) -> bytes:
        if path := local_path(file.url):
            return metadata_of_local_wheel(path)
        if file.sha256 is None:
            file = self._from_store(file) or file
        metadata = self._store.load_metadata(file)
        is_saved = metadata is not None
        if metadata is None and not self._offline and not self.is_local_file(file):
            metadata = self._metadata_file(file) or self._metadata_by_ranges(file)
        if metadata is None:
            path, _ = self.fetch(file)
            metadata = metadata_of_local_wheel(path)
        else:
            self._announced[file.url] = metadata
        if not is_saved:
            self._store.save_metadata(file, metadata)
        return metadata

    def _metadata_file(self, file: PackageFile) -> bytes | None:
        if not file.has_metadata:
            return None
        address, mark, query = file.url.partition("?")
        try:
            metadata = self._http().get(f"{address}.metadata{mark}{query}").body
        except StatusError:
            return None
        is_as_listed = file.metadata_sha256 in (None, sha256_of_text(metadata))
        return metadata if is_as_listed and has_name(metadata) else None

    def _metadata_by_ranges(self, file: PackageFile) -> bytes | None:
        remote = self._by_ranges(file)
        try:
            return metadata_of_wheel(remote) if remote else None
        except (RangesIgnoredError, zipfile.BadZipFile, StatusError):
            return None

    def _by_ranges(self, file: PackageFile) -> IO[bytes] | None:
        """Opens a remote wheel as a file, if it is large and the server supports range requests."""
        if self._is_small(file):
            return None
        size, offers_ranges, _ = self._outline(file.url)
        if not offers_ranges or size is None:
            return None
        return cast(IO[bytes], RemoteFile(self._http(), file.url, size))

    def _is_small(self, file: PackageFile) -> bool:
        size = self.size(file)
        return size is not None and size <= _SMALL_WHEEL
