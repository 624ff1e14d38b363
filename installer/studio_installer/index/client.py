"""The `Index`, which lists and fetches packages from all of a run's sources, for one host."""

import contextlib
import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Literal, TypeVar

from studio_installer.bootstrap.pins import read_pins
from studio_installer.index.access import child_variables
from studio_installer.index.ages import Ages
from studio_installer.index.errors import (
    SIGN_IN,
    StatusError,
    TransientError,
    require_variables_set,
)
from studio_installer.index.fetcher import Fetcher
from studio_installer.index.other_wheels import OtherWheels, other_wheels
from studio_installer.index.ownership import STRATEGY_FIX, Offer, Ownership
from studio_installer.index.pages import (
    Link,
    NotAnIndexPageError,
    listed_file,
    parse_list,
    parse_page,
)
from studio_installer.index.pip_settings import pip_configuration
from studio_installer.index.ranges import remote_file_info
from studio_installer.index.settings import Settings, settings_for
from studio_installer.index.store import Store
from studio_installer.index.uv_indexes import users_uv_settings
from studio_installer.model.conditions import evaluate
from studio_installer.model.credentials import without_credentials
from studio_installer.model.errors import InputError, InstallError, NetworkError
from studio_installer.model.facts import Facts
from studio_installer.model.host import Host
from studio_installer.model.inputs import Inputs
from studio_installer.model.layout import Venv
from studio_installer.model.packages import PackageFile, Source
from studio_installer.model.project import UvSettings
from studio_installer.model.request import Request
from studio_installer.model.secrets import expand
from studio_installer.model.tables import Tables, WheelHost
from studio_installer.model.tags import WheelRanks
from studio_installer.model.urls import filename_of, fragment_value, host_of, local_path
from studio_installer.model.versions import satisfies
from studio_installer.model.wording import filled_in
from studio_installer.tables.causes import recognise
from studio_installer.util.cache import TOOLS
from studio_installer.util.files import list_folder, read_or_empty, unique_name
from studio_installer.util.process import stray_variables
from studio_installer.util.run import Run
from studio_installer.util.tasks import Once

if TYPE_CHECKING:
    from studio_installer.index.http import Http

T = TypeVar("T")

_ACCEPT = (
    "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html; q=0.2, "
    "text/html; q=0.01"
)

_OPTIONAL_SOURCE_SECONDS = 4.0


class Index:
    """Lists and fetches packages from folders, indexes and the cache. It is thread-safe.

    Each listing is read once. A source that fails is recorded in `outages` and not queried again.
    """

    def __init__(
        self, settings: Settings, host: Host, tables: Tables, run: Run, *, offline: bool
    ) -> None:
        self.settings = settings
        self.host = host
        self.offline = offline
        self.rank = WheelRanks(host)
        self._tables = tables
        self._run = run
        self._store = Store(run.cache)
        http = Once(self._new_http)
        self._http = partial(http, "patient")
        self._fetcher = Fetcher(
            self._store, self._http, run, offline=offline, pip_cache=settings.pip_cache
        )
        self._outages: dict[Source, NetworkError] = {}
        self._refusals: dict[tuple[Source, str], NetworkError] = {}
        self._for_other_platforms: set[str] = set()
        self._listed_there: set[tuple[Source, str]] = set()
        self._short_timeout_http = partial(http, "impatient")
        self._failure_of_host: dict[str, NetworkError] = {}
        self._hashes: dict[tuple[Source, str], frozenset[str]] = {}
        self._filenames: dict[tuple[Source, str], frozenset[str]] = {}
        self.ownership = Ownership(settings, tables, self._offer_of, self._store, offline=offline)
        self.ages = Ages(settings, tables, self.ownership.is_package_index)
        self._source_at = {source.url: source for source in settings.sources}
        self._all_files = Once(self._read_all_files)
        self._files = Once(self._read_files)
        self._every_wheel = Once(self._read_every_wheel)
        self._uses_403_for_absent = Once(self._answers_403_for_absent_names)

    # Sources

    @property
    def sources(self) -> tuple[Source, ...]:
        """The sources that the user or pip configured, which excludes the vendors' indexes."""
        return self.settings.sources

    def vendor(self, index_path: str) -> Source | None:
        """Returns the source for a vendor's index, or None if it is unknown or disabled."""
        if mirror := self.profile_mirror(index_path):
            return mirror
        name, _, path = index_path.partition("/")
        root = next((root for root in self._tables.index_roots if root.name == name), None)
        torch_mirror = self.settings.torch_mirror
        if root is None or torch_mirror == "none":
            return None
        parts = (torch_mirror, root.mirror_path, path) if torch_mirror else (root.url, path)
        return Source("/".join(filter(None, parts)))

    def profile_mirror(self, index_path: str) -> Source | None:
        """Returns the source that a profile specifies for this vendor index, if there is one."""
        for prefix, url in self.settings.vendor_mirrors.items():
            if f"{index_path}/".startswith(f"{prefix}/"):
                return Source(url + index_path.removeprefix(prefix))
        return self.settings.sole_torch_index

    def wheel_hosts(self, name: str, facts: Facts) -> list[Source]:
        """Returns the sources that may have a prebuilt extension for a build with these facts."""
        variant, mirror = str(facts.get("variant")), self.settings.torch_mirror
        if mirror not in (None, "none"):
            return [Source(f"{mirror}/extensions/{variant}", optional=True)]
        sources = []
        for host in self._hosts_of(name, facts):
            if host.community and not self.settings.community_wheels:
                continue
            if host.url:
                url = filled_in(host.url, {"variant": variant}).rstrip("/")
                sources.append(Source(url, optional=True))
            else:
                sources.append(Source(Path(host.wheel_list).as_uri(), "list", optional=True))
        return sources

    def has_unasked_community_host(self, name: str, facts: Facts) -> bool:
        """Whether --community-wheels would add a source for an extension."""
        is_listed = any(host.community for host in self._hosts_of(name, facts))
        return is_listed and not self.settings.community_wheels

    def _hosts_of(self, name: str, facts: Facts) -> list[WheelHost]:
        hosts = self._tables.wheel_hosts if self.settings.torch_mirror is None else ()
        return [host for host in hosts if name in host.packages and evaluate(host.when, facts)]

    def for_host(self, host: Host) -> "Index":
        """Returns an index with the same sources, which selects wheels for another machine."""
        return Index(self.settings, host, self._tables, self._run, offline=self.offline)

    def needs_network(self, sources: Iterable[Source]) -> bool:
        """Whether any of these sources would be queried over the network."""
        reachable = (source for source in sources if source not in self._outages)
        return not self.offline and any(source.remote for source in reachable)

    def child_variables(self) -> dict[str, str]:
        """Returns the variables that give uv, pip and git the proxy, CAs and credentials."""
        variables = child_variables(self.settings, self._run.environ)
        return variables | {"GIT_ALLOW_PROTOCOL": "file"} if self.offline else variables

    # Listings

    def files(self, source: Source, name: str) -> list[PackageFile]:
        """Returns a project's sdists at one source, and its wheels there that fit the host."""
        return self._listing(source, name) if self.ownership.may_serve(source, name) else []

    def ready_files(self, name: str) -> list[PackageFile]:
        """Returns a project's files at the user's sources, except young and outranked ones."""
        listed = (file for source in self.sources for file in self.files(source, name))
        return [
            file for file in listed if not (self.ages.is_young(file) or self.is_outranked(file))
        ]

    def is_outranked(self, file: PackageFile) -> bool:
        """Whether a file is from another index than its name's owner (unsafe-first-match)."""
        source = self._source_at.get(file.source)
        return source is not None and self.ownership.is_outranked(source, file.name)

    def has_removed(self, source: Source, file: PackageFile) -> bool:
        """Whether a package index responded, and no longer lists a file. Yanking is no removal."""
        if not self.ownership.is_package_index(source) or not self._offer_of(source, file.name):
            return False
        return file.filename not in self._filenames[source, file.name]

    def names(self, source: Source) -> set[str]:
        """Returns a source's project names, or an empty set if that would need the network."""
        if source in self._outages or (source.remote and not self.offline):
            return set()
        if source.kind == "index" and not source.remote:
            return set(list_folder(local_path(source.url) or ""))
        return set(self._all_files(source))

    def bootstrap_wheels(self, name: str) -> list[PackageFile]:
        """Returns the bootstrap's cached wheels of one of the installer's tools, such as pip."""
        pinned = {file: digest for pin in read_pins() for file, digest in pin.files.items()}
        files = self.files(Source((self._run.cache / TOOLS / "wheels").as_uri(), "links"), name)
        return [
            file._replace(sha256=pinned[file.filename]) for file in files if file.filename in pinned
        ]

    # What went wrong

    @property
    def outages(self) -> Mapping[Source, NetworkError]:
        """The sources that have failed so far."""
        return dict(self._outages)

    def outage_or(self, error: InstallError) -> InstallError:
        """Returns the first outage of a required source, a likely root cause, or else `error`."""
        return next((e for source, e in self._outages.items() if not source.optional), error)

    def require_owning_indexes_up(self) -> None:
        """Raises if an index that can own package names is down or has refused a listing."""
        claimants = {index.source for index in self.ownership.claimants}
        refused = ((source, error) for (source, _), error in self._refusals.copy().items())
        for source, error in (*self.outages.items(), *refused):
            if source in claimants:
                raise error

    def explanations(self, name: str) -> list[str]:
        """Returns messages that explain why some of a project's files were excluded."""
        return list(filter(None, [self.ownership.explanation(name), self.ages.explanation(name)]))

    def refusal(self, source: Source, name: str) -> NetworkError | None:
        """Returns the error for a 403 or a web page that a source sent for a project, if any.

        Some indexes respond in that way for a project that they do not have.
        """
        return self._refusals.get((source, name))

    def has_wheels_for_other_platforms(self, name: str) -> bool:
        """Whether a listing of this project had wheels that do not fit the host."""
        return name in self._for_other_platforms

    def wheels_elsewhere(self, name: str, specifier: str) -> OtherWheels | None:
        """Returns what the matching releases' wheels require, if none of them fits the host."""
        wheels = [file for file in self._every_wheel(name) if satisfies(file.version, specifier)]
        return other_wheels(name + specifier, wheels, self.host, self._tables) if wheels else None

    # Files

    def fetch(self, file: PackageFile) -> tuple[Path, PackageFile]:
        """Fetches a file. Returns its local path, and `file` with its actual hash and size."""
        return self._fetcher.fetch(self._expanded(file))

    def download(self, url: str, sha256: str | None, *, title: str) -> Path:
        """Returns a cached copy of any file, such as an archive that is not a package.

        The download is resumable and checked against `sha256`. Progress is shown under `title`.
        """
        source = without_credentials(url.rpartition("/")[0])
        path, _ = self.fetch(PackageFile(title, "", filename_of(url), url, source, sha256))
        return path

    def metadata(self, file: PackageFile) -> bytes:
        """Returns a wheel's METADATA, with as little downloading as its server allows."""
        return self._fetcher.metadata(self._expanded(file))

    def peek(self, file: PackageFile) -> Path | IO[bytes] | None:
        """Opens a wheel for partial reading. Returns None if that would need a large download."""
        return self._fetcher.peek(self._expanded(file))

    def size(self, file: PackageFile) -> int | None:
        """Returns a file's size, if its listing or its server reports one."""
        return self._fetcher.size(self._expanded(file))

    def is_local_file(self, file: PackageFile) -> bool:
        """Whether a file is available without a download."""
        return self._fetcher.is_local_file(self._expanded(file))

    def stored_path(self, file: PackageFile) -> Path | None:
        """Returns the path of a file in the download cache, or None if it is not there."""
        if file.sha256 is None or not self._store.contains(file):
            return None
        return self._store.path(file.sha256, file.filename)

    def address(self, stored: str) -> str:
        """Expands the `${NAME}` variables in a stored URL. Raises if one is not set."""
        url = expand(stored, self._run.environ)
        require_variables_set(url)
        return url

    def _expanded(self, file: PackageFile) -> PackageFile:
        """Expands the variables in a file's URL. Unset ones remain, as a cached file needs none."""
        return file._replace(url=expand(file.url, self._run.environ)) if "${" in file.url else file

    def _new_http(self, manner: Literal["patient", "impatient"]) -> "Http":
        # Imported here, so that an install from local folders never pays for importing httpx.
        try:
            from studio_installer.index.http import Http
        except ImportError as error:
            if cause := recognise(str(error), self._tables):
                raise InputError(cause.message, cause.fix) from error
            raise

        if manner == "patient":
            return Http(self._run, self.settings)
        seconds = min(self.settings.timeout_seconds, _OPTIONAL_SOURCE_SECONDS)
        return Http(self._run, self.settings._replace(timeout_seconds=seconds, retries=0))

    def _listing(self, source: Source, name: str) -> list[PackageFile]:
        if source in self._outages:
            return []
        try:
            return self._files((source, name))
        except NetworkError as error:
            self._outages.setdefault(source, self._explained(error, source))
            self._run.events.log(f"{source} is down: {error.message}")
            return []

    def _offer_of(self, source: Source, name: str) -> Offer | None:
        self._listing(source, name)
        if source in self._outages or (source, name) in self._refusals:
            return None
        has_name = (source, name) in self._listed_there
        hashes = self._hashes.get((source, name), frozenset())
        return Offer(has_name, hashes, self._filenames.get((source, name), frozenset()))

    def _explained(self, error: NetworkError, source: Source) -> NetworkError:
        """Adds to an error why the index is required, if it is one that can own package names."""
        if source not in {index.source for index in self.ownership.claimants}:
            return error
        return NetworkError(
            f"{error.message} That index is named in {self.settings.origins[source]}. Without its "
            "answer, someone else's package with the same name could replace a private one.",
            f"{error.fix} If it is no longer needed, remove it there. {STRATEGY_FIX}",
        )

    def _read_files(self, project: tuple[Source, str]) -> list[PackageFile]:
        source, name = project
        if source.kind != "index" or (source.remote and self.offline):
            listed = self._all_files(source).get(name, [])
            files = [file for file in listed if self._fits(file.filename)]
            has_others = len(files) < len(listed)
        else:
            links = self._page(source, f"{source.url}/{name}/", name)
            if self.ownership.claimants:
                hashes = (link.sha256 or fragment_value(link.url, "sha256") for link in links)
                self._hashes[project] = frozenset(each.lower() for each in hashes if each)
            fitting = [link for link in links if self._fits(link.filename)]
            files = [file for file in _files_of(fitting, source) if file.name == name]
            has_others = len(fitting) < len(links)
        self._filenames[project] = frozenset(file.filename for file in files)
        if files or has_others:
            self._listed_there.add(project)
        if has_others:
            self._for_other_platforms.add(name)
        self._fetcher.other_hashes |= {
            file.url: file.other_hash for file in files if file.other_hash
        }
        if source.kind == "list" and files and not self.offline:
            self._request_optional(files[-1].url, partial(remote_file_info, files[-1].url))
        return self.ages.old_enough(name, files, source)

    def _read_every_wheel(self, name: str) -> list[PackageFile]:
        """Lists a project's wheels for all platforms. There are many, so this runs on demand."""
        files: list[PackageFile] = []
        for source in self.sources:
            is_listed = (source, name) in self._listed_there and source not in self._outages
            if not (is_listed and self.ownership.may_serve(source, name)):
                continue
            if name not in self._for_other_platforms:
                files += self.files(source, name)
            elif source.kind != "index" or (source.remote and self.offline):
                files += self._all_files(source).get(name, [])
            else:
                with contextlib.suppress(NetworkError):
                    files += _files_of(self._page(source, f"{source.url}/{name}/", name), source)
        return [file for file in files if file.is_wheel and not file.yanked]

    def _request_optional(self, url: str, ask: Callable[["Http"], T]) -> T:
        """Queries an optional host with a short timeout. A host that failed is not tried again."""
        if failure := self._failure_of_host.get(host_of(url)):
            raise failure
        try:
            return ask(self._short_timeout_http())
        except TransientError as error:
            self._failure_of_host[host_of(url)] = error
            raise

    def _fits(self, filename: str) -> bool:
        return not filename.endswith(".whl") or self.rank(filename) is not None

    def _read_all_files(self, source: Source) -> dict[str, list[PackageFile]]:
        if source.remote and self.offline:
            files = self._store.files_from(source.url)
        else:
            files = _files_of(self._page(source, source.url, name=None), source)
        by_name: dict[str, list[PackageFile]] = {}
        for file in files:
            by_name.setdefault(file.name, []).append(file)
        return by_name

    def _answers_403_for_absent_names(self, source: Source) -> bool:
        """Whether an index grants access but answers 403 for unknown names, as S3 buckets do."""

        def status_of(url: str) -> int:
            try:
                self._http().get(url, _ACCEPT)
            except StatusError as error:
                return error.status
            return 200

        return (
            status_of(f"{source.url}/absent-{unique_name()}/") == 403
            and status_of(f"{source.url}/") == 200
        )

    def _page(self, source: Source, url: str, name: str | None) -> list[Link]:
        """Reads a project's page on an index or, if `name` is None, a page of links."""
        if path := local_path(url):
            return _local_page(path, source)
        try:
            if source.optional:
                page = self._request_optional(url, lambda http: http.get(url, _ACCEPT))
            else:
                page = self._http().get(url, _ACCEPT)
            return parse_page(page.body, page.content_type, page.url, name)
        except StatusError as error:
            if name and error.status in self.settings.absent_statuses.get(source, ()):
                return []
            if name is None or error.status not in (403, 404, 410):
                raise
            if (
                error.status == 403
                and not source.optional
                and not self._uses_403_for_absent(source)
            ):
                self._refusals[source, name] = self._explained(error, source)
            return []
        except ValueError as error:
            message = f"{url} is not a package index: {error}."
            if not isinstance(error, NotAnIndexPageError):
                raise NetworkError(message, "Check that address.") from error
            failure = NetworkError(message, f"{SIGN_IN} Otherwise check that address.")
            if error.asks_to_sign_in or name is None or host_of(page.url) != host_of(url):
                raise failure from error
            # Some indexes send a web page for a project that they lack, but serve the others.
            self._refusals[source, name] = self._explained(failure, source)
            return []


def open_index(
    request: Request,
    host: Host,
    tables: Tables,
    run: Run,
    *,
    offline: bool,
    inputs: Inputs | None = None,
    bundled: bool = False,
    venv: Venv | None = None,
    without_cooldown: frozenset[str] = frozenset(),
) -> Index:
    """Returns the index for a request. An install from a bundle ignores pip's and uv's settings."""
    pip = {"no-index": "1"} if bundled else pip_configuration(venv.root if venv else None, run)
    uv_settings = UvSettings() if bundled else users_uv_settings(run.environ)
    for warning in uv_settings.warnings:
        run.events.warning("setting", warning)
    settings = settings_for(request, inputs or Inputs(), pip, run.environ, uv_settings)
    settings = settings._replace(without_cooldown=without_cooldown)
    run.events.log(f"sources: {', '.join(map(str, settings.sources))}")
    run.events.log(f"not passed to children: {' '.join(stray_variables(run.environ))}")
    return Index(settings, host, tables, run, offline=offline or bundled)


def _files_of(links: Iterable[Link], source: Source) -> list[PackageFile]:
    return list(filter(None, (listed_file(link, source.url) for link in links)))


def _local_page(path: Path, source: Source) -> list[Link]:
    if source.kind == "list":
        return parse_list(read_or_empty(path).decode("utf-8", "replace"))
    page = path / "index.html" if source.kind == "index" else path
    if os.path.isfile(page) and page.suffix in (".html", ".htm"):
        with contextlib.suppress(ValueError):
            return parse_page(page.read_bytes(), "text/html", page.as_uri())
    paths = [path] if os.path.isfile(path) else [path / name for name in list_folder(path)]
    return [Link(each.as_uri(), each.name) for each in paths]
