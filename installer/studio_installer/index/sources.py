"""Lists and fetches packages from folders, indexes and the cache, for one host."""

import contextlib
import os
import threading
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, TYPE_CHECKING, cast

from studio_installer.index import wheel_metadata
from studio_installer.index.pages import package_file, parse_page
from studio_installer.index.settings import Settings, Source
from studio_installer.index.store import Store
from studio_installer.index.tags import WheelRanks
from studio_installer.model.errors import DiskError, NetworkError
from studio_installer.model.host import Host
from studio_installer.model.metadata import header_values
from studio_installer.model.packages import PackageFile
from studio_installer.model.tables import Tables
from studio_installer.model.urls import host_of, local_path
from studio_installer.util.files import list_folder, write_whole
from studio_installer.util.hashes import sha256_of_text
from studio_installer.util.run import Run
from studio_installer.util.tasks import Once

if TYPE_CHECKING:
    from studio_installer.index.http import Http

_ACCEPT = (
    "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html; q=0.2, text/html; "
    "q=0.01"
)
# Below this, one download costs less than the round trips for its metadata alone.
_SMALL_WHEEL = 1024 * 1024


class Sources:
    def __init__(
        self, run: Run, settings: Settings, host: Host, tables: Tables, *, offline: bool
    ) -> None:
        self.run, self.settings, self.host, self.offline = run, settings, host, offline
        self.store = Store(run.cache)
        self.rank = WheelRanks(host)
        self.down: dict[Source, NetworkError] = {}
        """Sources that failed. They are not asked again in this run."""
        self.refused: dict[tuple[Source, str], NetworkError] = {}
        """A 403, which some indexes answer for a name that they do not hold."""
        self.other_platforms: set[str] = set()
        self.on_bytes: Callable[[PackageFile, int], None] = lambda file, done: None
        self._tables = tables
        self._fetched: dict[str, PackageFile] = {}
        self._fetch_locks: dict[str, threading.Lock] = {}
        self._http: Once[None, Http] = Once(self._new_http)
        self._flat = Once(self._read_flat)
        self._files = Once(self._read_files)
        self._local_hash: Once[Path, str] = Once(self.store.hash_of)
        self._head = Once(self._ask_size)
        self.metadata = Once(self._read_metadata)

    def vendor(self, index: str) -> Source | None:
        if mirrored := self.mirrored(index):
            return mirrored
        name, _, path = index.partition("/")
        root = next((root for root in self._tables.index_roots if root.name == name), None)
        mirror = self.settings.torch_mirror
        if root is None or mirror == "none":
            return None
        parts = (mirror, root.mirror_path, path) if mirror else (root.url, path)
        return Source("/".join(filter(None, parts)))

    def mirrored(self, index: str) -> Source | None:
        for prefix, url in self.settings.index_mirrors.items():
            if prefix == "*" or index.startswith(f"{prefix}/"):
                return Source(url if prefix == "*" else url + index.removeprefix(prefix))
        return None

    def needs_network(self, sources: Iterable[Source]) -> bool:
        return not self.offline and any(
            source.remote and source not in self.down for source in sources
        )

    def files(self, source: Source, name: str) -> list[PackageFile]:
        """Source archives, and the wheels that fit the host. A source that is down has none."""
        if source not in self.down:
            try:
                return self._files((source, name))
            except NetworkError as error:
                self.down.setdefault(source, error)
                self.run.events.log(f"{source} is down: {error.message}")
        return []

    def names(self, source: Source) -> set[str]:
        """Of a source that needs no network."""
        if source in self.down or (source.remote and not self.offline):
            return set()
        if source.kind == "index" and not source.remote:
            return set(list_folder(local_path(source.url) or ""))
        return set(self._flat(source))

    def fetch(self, file: PackageFile) -> tuple[Path, PackageFile]:
        """The file on this machine, and its description with the hash of what is there."""
        if path := local_path(file.url):
            return path, file._replace(sha256=self._local_hash(path), size=path.stat().st_size)
        with self._fetch_locks.setdefault(file.url, threading.Lock()):
            whole = self._fetched.get(file.url)
            if whole is None or file.sha256 not in (None, whole.sha256):
                whole = self._fetched[file.url] = self._cached(file) or self._download(file)
        return self.store.path(whole.sha256 or "", whole.filename), whole

    def is_here(self, file: PackageFile) -> bool:
        return file.url.startswith("file:") or file.url in self._fetched or self.store.holds(file)

    def size(self, file: PackageFile) -> int | None:
        if file.size is not None or self.offline:
            return file.size
        return self._head(file.url)[0]

    def _new_http(self, _: None) -> "Http":
        from studio_installer.index.http import Http

        return Http(self.run, self.settings)

    def _read_files(self, key: tuple[Source, str]) -> list[PackageFile]:
        source, name = key
        if source.kind == "links" or (source.remote and self.offline):
            listed = self._flat(source).get(name, [])
        else:
            listed = [
                file
                for file in self._page(source, f"{source.url}/{name}/", name)
                if file.name == name
            ]
        fitting = [
            file for file in listed if not file.is_wheel or self.rank(file.filename) is not None
        ]
        if len(fitting) < len(listed):
            self.other_platforms.add(name)
        return fitting

    def _read_flat(self, source: Source) -> dict[str, list[PackageFile]]:
        by_name: dict[str, list[PackageFile]] = {}
        offline = source.remote and self.offline
        for file in (
            self.store.files_from(source.url) if offline else self._page(source, source.url, "")
        ):
            by_name.setdefault(file.name, []).append(file)
        return by_name

    def _page(self, source: Source, url: str, name: str) -> list[PackageFile]:
        if path := local_path(url):
            return _local_page(path, source)
        from studio_installer.index.http import StatusError

        try:
            page = self._http(None).get(url, _ACCEPT)
            return parse_page(page.body, page.content_type, page.url, source.url)
        except StatusError as error:
            if error.status == 403 and name:
                self.refused[source, name] = error
            elif error.status not in (404, 410) or not name:
                raise
            return []
        except ValueError as error:
            raise NetworkError(
                f"{url} is not a package index: {error}.", "Check that address."
            ) from error

    def _cached(self, file: PackageFile) -> PackageFile | None:
        if file.sha256 is None and (self.offline or file.source):
            # An index never reuses a file name, so an earlier download is still the right one.
            earlier = self.store.files_from(file.source or file.url)
            file = next((other for other in earlier if other.filename == file.filename), file)
        if file.sha256 is None or not self.store.holds(file):
            return None
        path = self.store.path(file.sha256, file.filename)
        if self.store.hash_of(path) != file.sha256:
            self.run.events.log(f"evicting the damaged {path}")
            path.unlink(missing_ok=True)
            return None
        file = file._replace(size=path.stat().st_size)
        with contextlib.suppress(DiskError):
            self.store.remember(file)
        return file

    def _download(self, file: PackageFile) -> PackageFile:
        if self.offline:
            message = (
                f"{file.filename} is not in the cache, and {host_of(file.url)} may not be asked "
                "offline."
            )
            raise NetworkError(
                message, "Run without --offline, or put that file in a --find-links folder."
            )
        from studio_installer.index.download import download

        def progress(done: int, total: int | None) -> None:
            self.on_bytes(file, done)
            self.run.events.progress(file.name, done, total)

        self.run.events.log(f"downloading {file.url}")
        whole = download(file, self._http(None), self.store, self.run, progress)
        size = self.store.path(whole.sha256 or "", whole.filename).stat().st_size
        progress(size, size)
        self.store.remember(whole)
        return whole._replace(size=size)

    def _ask_size(self, url: str) -> tuple[int | None, bool]:
        """The size, and whether ranges are offered."""
        from studio_installer.index.http import StatusError

        def attempt() -> tuple[int | None, bool]:
            with self._http(None).open(url, {"Accept-Encoding": "identity"}, "HEAD") as response:
                length = response.headers.get("Content-Length", "")
                return int(length) if length.isdecimal() else None, "bytes" in response.headers.get(
                    "Accept-Ranges", ""
                )

        try:
            return self._http(None).retrying(attempt)
        except StatusError:
            return None, False

    def _read_metadata(self, file: PackageFile) -> bytes:
        if path := local_path(file.url):
            return wheel_metadata.from_local_wheel(path)
        saved = self.store.metadata(file)
        with contextlib.suppress(OSError):
            digest, _, data = saved.read_bytes().partition(b"\n") if saved else (b"", b"", b"")
            if digest.decode("latin-1") == sha256_of_text(data):
                return data
        remote = None if self.offline or self.is_here(file) else self._remote_metadata(file)
        data = remote or wheel_metadata.from_local_wheel(self.fetch(file)[0])
        if saved:
            write_whole(saved, sha256_of_text(data).encode() + b"\n" + data)
        return data

    def _remote_metadata(self, file: PackageFile) -> bytes | None:
        from studio_installer.index.http import StatusError

        if file.has_metadata:
            address, mark, query = file.url.partition("?")
            with contextlib.suppress(StatusError):
                data = self._http(None).get(f"{address}.metadata{mark}{query}").body
                if header_values(data, "Name"):
                    return data
        if file.size is None or file.size > _SMALL_WHEEL:
            size, ranges = self._head(file.url)
            if ranges and size and size > _SMALL_WHEEL:
                with contextlib.suppress(
                    wheel_metadata.RangesIgnoredError, zipfile.BadZipFile, StatusError
                ):
                    return wheel_metadata.from_wheel(
                        cast(IO[bytes], wheel_metadata.RemoteFile(self._http(None), file.url, size))
                    )
        return None


def _local_page(path: Path, source: Source) -> list[PackageFile]:
    page = path / "index.html" if source.kind == "index" else path
    if os.path.isfile(page) and page.suffix in (".html", ".htm"):
        with contextlib.suppress(ValueError):
            return parse_page(page.read_bytes(), "text/html", page.as_uri(), source.url)
    paths = [path] if os.path.isfile(path) else [path / name for name in list_folder(path)]
    files = (package_file(each.as_uri(), each.name, source=source.url) for each in paths)
    return [file for file in files if file]
