"""Fills a staging folder, running downloads, unpacking and bytecode compilation concurrently."""

import contextlib
import queue
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from studio_installer.builds.builder import Builder
from studio_installer.index import Catalog, Fetched, download_sizes, fetch_locked
from studio_installer.model.errors import InputError, NetworkError
from studio_installer.model.host import Interpreter
from studio_installer.model.installed import Dist, FileRecord
from studio_installer.model.packages import LockedPackage
from studio_installer.model.requirements import Requirement
from studio_installer.staging.space import require_space_for, unpacked_size
from studio_installer.util.run import Run
from studio_installer.util.tasks import Task, in_parallel, usable_cores
from studio_installer.uv.cache import is_unpacked, repack
from studio_installer.uv.unpacking import Unpacker
from studio_installer.venv.bytecode import BytecodeCache, Compilers
from studio_installer.venv.modules import modules_of
from studio_installer.verify.precompiling import sources_likely_imported

# Wheels this large go first, so that they unpack while the rest arrive.
_LARGE = 100 * 1024 * 1024
_LARGE_DOWNLOADS_AT_ONCE = 4
_SMALL_DOWNLOADS_AT_ONCE = 6
_UNPACKED_BYTES_PER_SECOND = 100e6


class UnpackJob(NamedTuple):
    """The packages to put into a staging folder."""

    folder: Path
    site: str
    python: Interpreter
    packages: Sequence[LockedPackage]
    requirements: Sequence[Requirement] = ()
    """Used to check downloads against the hashes that the user gave."""
    repairs: Mapping[str, Mapping[str, FileRecord]] = {}
    """The packages that are only repaired, each with the files that need no new copy."""
    installed: Mapping[str, Dist] = {}
    restored: Container[str] = ()
    """The files that a rollback, or a repair of single files, has put into the folder already."""


class Unpacked(NamedTuple):
    """The contents of a filled staging folder."""

    dists: dict[str, Dist]
    packages: dict[str, LockedPackage]
    """The packages, with the hashes and versions that fetching or building revealed."""
    bytecode: dict[str, FileRecord]


def fetch_and_unpack(
    job: UnpackJob, unpacker: Unpacker, catalog: Catalog, builder: Builder, run: Run
) -> Unpacked:
    """Downloads or builds every package of the job, and unpacks it into the job's folder."""
    sizes = download_sizes(job.packages, catalog.index, run)
    require_space_for(job.packages, sizes, job.folder, run)
    run.events.expect_downloads(sum(sizes.values()))
    fetch = partial(_fetch, job, catalog, run)
    to_build = [package for package in job.packages if not package.is_wheel]
    wheels = [package for package in job.packages if package.is_wheel]
    remote = [package for package in wheels if package.name in sizes]
    local = [package for package in wheels if package.name not in sizes]

    with Compilers(run, job.python.base) as compilers:
        staging = _Staging(job, sizes, unpacker, compilers, run)
        # Build first, so that a failing build is noticed before the large downloads.
        sources = in_parallel(fetch, to_build, run.cancel)
        staging.unpack([builder.wheel(source) for source in sources])
        local_wheels = in_parallel(fetch, local, run.cancel, usable_cores())
        downloads = _Downloads(fetch, remote, sizes, run)
        still_to_unpack = staging.unpack_small_beside_large(local_wheels)
        for batch in downloads.batches(first=still_to_unpack):
            dists = staging.unpack(batch)
            if downloads.are_running:
                staging.compile(dists)
    unpacker.finish(job.restored)
    return Unpacked(unpacker.dists, staging.packages, staging.bytecode)


class _Staging:
    """Unpacks batches, and collects their locked packages and cached bytecode."""

    def __init__(
        self,
        job: UnpackJob,
        downloads: Mapping[str, int],
        unpacker: Unpacker,
        compilers: Compilers,
        run: Run,
    ) -> None:
        self._job = job
        self._unpacker = unpacker
        self._compilers = compilers
        self._run = run
        self.packages: dict[str, LockedPackage] = {}
        self.bytecode: dict[str, FileRecord] = {}
        self._bytes_to_unpack = {
            package.name: unpacked_size(package, downloads.get(package.name, 0), exact=False)
            for package in job.packages
        }
        self._estimate_time()

    def unpack(self, batch: Sequence[Fetched]) -> list[Dist]:
        if not batch:
            return []
        largest = max((package.name for package, _ in batch), key=self._bytes_to_unpack.__getitem__)
        more = f" and {len(batch) - 1} more" if len(batch) > 1 else ""
        self._run.events.working_on(f"unpacking {largest}{more}")
        # Link the cached bytecode while uv links the sources.
        restoring = Task(partial(self._restore_bytecode, batch))
        try:
            dists = self._unpacker.unpack(batch, self._job.repairs)
        finally:
            restoring.result()
        for package, _ in batch:
            version = self._unpacker.dists[package.name].version
            self.packages[package.name] = package._replace(version=version)
            self._bytes_to_unpack[package.name] = 0
        self._run.events.working_on("")
        self._estimate_time()
        return dists

    def unpack_small_beside_large(self, wheels: list[Fetched]) -> list[Fetched]:
        """Unpacks the small wheels while uv caches the large ones. Returns those still to unpack.

        One uv process keeps about one core busy, so each large wheel gets a separate process.
        """
        large = [item for item in wheels if self._is_large_and_new(item.package)]
        small = [item for item in wheels if item not in large]
        if not large or not small:
            return wheels
        warming = Task(partial(in_parallel, self._unpacker.warm, large, None, usable_cores()))
        self.compile(self.unpack(small))
        warming.result(self._run.cancel)
        return large

    def compile(self, dists: Iterable[Dist]) -> None:
        folder, site = self._job.folder, self._job.site
        new_dists = [dist for dist in dists if dist.name not in self._job.repairs]
        requested = {item.name for item in self._job.requirements if item.verify}
        modules = []
        for dist in new_dists:
            if dist.name in requested:
                modules += modules_of(dist)
        foreseen = sources_likely_imported(folder, site, new_dists, modules, self._run)
        self._compilers.start(folder, foreseen, usable_cores())

    def _estimate_time(self) -> None:
        seconds = sum(self._bytes_to_unpack.values()) / _UNPACKED_BYTES_PER_SECOND
        self._run.events.expect("stage", seconds)

    def _is_large_and_new(self, package: LockedPackage) -> bool:
        return (package.size or 0) >= _LARGE and not is_unpacked(package, self._run)

    def _restore_bytecode(self, batch: Sequence[Fetched]) -> None:
        cache = BytecodeCache(self._run.cache, self._job.python.short)
        for package, _ in batch:
            if package.is_wheel and package.sha256 and package.name not in self._job.repairs:
                self.bytecode |= cache.restore(package.sha256, self._job.folder)


class _Downloads:
    """Downloads wheels on other threads, largest first, and yields them as they arrive."""

    def __init__(
        self,
        fetch: Callable[[LockedPackage], Fetched],
        packages: Sequence[LockedPackage],
        sizes: Mapping[str, int],
        run: Run,
    ) -> None:
        self._fetch = fetch
        self._sizes = sizes
        self._run = run
        self._arrived: queue.SimpleQueue[Fetched] = queue.SimpleQueue()
        self._task = Task(partial(self._download_all, packages))

    @property
    def are_running(self) -> bool:
        return not self._task.done()

    def batches(self, first: list[Fetched]) -> Iterator[list[Fetched]]:
        """Yields the wheels that arrived since the last batch, until the downloads end or fail."""
        batch = list(first)
        ended = False
        while not ended:
            self._run.check_cancelled()
            ended = self._task.done()
            if ended:
                self._task.result()
            with contextlib.suppress(queue.Empty):
                while True:
                    batch.append(self._arrived.get(block=not ended and not batch, timeout=0.05))
            if batch:
                yield batch
                batch = []

    def _download_all(self, packages: Sequence[LockedPackage]) -> None:
        by_size = sorted(packages, key=lambda package: self._sizes[package.name], reverse=True)
        large = [package for package in by_size if self._sizes[package.name] >= _LARGE]
        rest = by_size[len(large) :]
        # Pure-Python wheels have the most to compile for their size. Fetching them early lets that
        # overlap with the other downloads.
        pure = [package for package in rest if package.filename.endswith("-none-any.whl")]
        fetch_all = partial(in_parallel, self._download, cancel=self._run.cancel)
        first = [
            partial(fetch_all, large, workers=_LARGE_DOWNLOADS_AT_ONCE),
            partial(fetch_all, pure, workers=_SMALL_DOWNLOADS_AT_ONCE),
        ]
        in_parallel(lambda fetch: fetch(), first, self._run.cancel)
        fetch_all(
            [package for package in rest if package not in pure], workers=_SMALL_DOWNLOADS_AT_ONCE
        )

    def _download(self, package: LockedPackage) -> None:
        self._arrived.put(self._fetch(package))


def _fetch(
    job: UnpackJob,
    catalog: Catalog,
    run: Run,
    package: LockedPackage,
) -> Fetched:
    try:
        return fetch_locked(package, catalog, job.requirements)
    except (InputError, NetworkError):
        installed = job.installed.get(package.name)
        if installed and package.is_wheel and (repacked := repack(package, installed, run)):
            return repacked
        raise
