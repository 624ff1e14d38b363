"""Downloads, unpacks and compiles all that differs, overlapped, outside site-packages."""

import contextlib
import queue
import zipfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from studio_installer.index import fetching
from studio_installer.index.catalog import Catalog
from studio_installer.model.errors import DiskError, InputError, NetworkError
from studio_installer.model.host import Interpreter
from studio_installer.model.installed import Dist, FileRecord
from studio_installer.model.layout import site_packages
from studio_installer.model.packages import LockedPackage, PackageFile
from studio_installer.model.requirements import Requirement
from studio_installer.model.tables import Tables
from studio_installer.util import space
from studio_installer.util.files import walk
from studio_installer.util.hashes import sha256_of
from studio_installer.util.tasks import Task, in_parallel
from studio_installer.uv.unpacking import Fetched, Unpacker, unpacked_mark
from studio_installer.venv import integrity
from studio_installer.venv.bytecode import BytecodeCache, Compilers, usable_cores
from studio_installer.venv.target import Venv

# Wheels this large go first and get the whole line, so that they unpack while the rest arrive.
_LARGE = 100 * 1024 * 1024


class Staged(NamedTuple):
    dists: dict[str, Dist]
    packages: dict[str, LockedPackage]
    """With the hashes and versions that only fetching or building could tell."""
    bytecode: dict[str, FileRecord]


class Job(NamedTuple):
    packages: Sequence[LockedPackage]
    needs: Sequence[Requirement]
    repairs: Mapping[str, set[str]]
    """Of these packages, only these files will be used."""
    installed: Mapping[str, Dist]


def stage(
    job: Job, venv: Venv, folder: Path, python: Interpreter, catalog: Catalog, tables: Tables
) -> Staged:
    run, site = catalog.sources.run, site_packages(python.short)
    unpacker, cache = (
        Unpacker(venv, folder, site, catalog, tables),
        BytecodeCache(run.cache, python.short),
    )
    result = Staged(unpacker.dists, {}, {})
    sizes = fetching.download_sizes(job.packages, catalog.sources)
    _require_space(job.packages, sizes, venv, run.cache)

    def fetch(package: LockedPackage) -> Fetched:
        try:
            return fetching.fetch(package, catalog, job.needs)
        except (InputError, NetworkError):
            if rebuilt := _from_unpacked_copy(
                package, job.installed.get(package.name), run.cache, run.new_folder()
            ):
                return rebuilt
            raise

    def unpack(batch: list[Fetched]) -> list[Dist]:
        whole = [p.sha256 for p, _ in batch if p.sha256 and p.name not in job.repairs]
        # We link the bytecode while uv links the sources.
        restoring = Task(lambda: [cache.restore(sha256, folder) for sha256 in whole])
        try:
            dists = unpacker.unpack(batch, job.repairs)
        finally:
            for restored in restoring.result():
                result.bytecode.update(restored)
        for package, _ in batch:
            version = package.version or unpacker.dists[package.name].version
            result.packages[package.name] = package._replace(version=version)
        return dists

    # A build can fail, which is better known before the large downloads.
    if sources := [package for package in job.packages if not package.is_wheel]:
        unpack(in_parallel(fetch, sources, run.cancel))
    wheels = sorted(
        (p for p in job.packages if p.is_wheel), key=lambda p: sizes.get(p.name, 0), reverse=True
    )
    here = in_parallel(
        fetch, [p for p in wheels if p.name not in sizes], run.cancel, usable_cores()
    )
    arrivals: queue.SimpleQueue[Fetched] = queue.SimpleQueue()
    downloaded: dict[str, int] = {}

    def count(file: PackageFile, done: int) -> None:
        downloaded[file.name] = done
        run.events.advance(0.9 * sum(downloaded.values()) / max(sum(sizes.values()), 1))

    def download_all() -> None:
        remote = [package for package in wheels if package.name in sizes]
        for group, lanes in (
            ([p for p in remote if sizes[p.name] >= _LARGE], 4),
            ([p for p in remote if sizes[p.name] < _LARGE], 6),
        ):
            in_parallel(lambda package: arrivals.put(fetch(package)), group, run.cancel, lanes)

    catalog.sources.on_bytes = count
    downloads = Task(download_all)
    with Compilers(run, python.base) as compilers:

        def compile_early(dists: list[Dist]) -> None:
            whole = [dist for dist in dists if dist.name not in job.repairs]
            compilers.start(folder, site, whole, max(usable_cores() - 1, 1))

        # One uv keeps about one core busy, so each large wheel gets its own, while we go on.
        batch = [item for item in here if _is_large_and_cold(item[0], run.cache)]
        if batch and (rest := [item for item in here if item not in batch]):
            warming = Task(partial(in_parallel, unpacker.warm, batch, None, usable_cores()))
            compile_early(unpack(rest))
            warming.result(run.cancel)
        else:
            batch = here
        finished = False
        while not finished:
            run.check_cancelled()
            if finished := downloads.done():
                downloads.result()
            with contextlib.suppress(queue.Empty):
                while True:
                    batch.append(arrivals.get(block=not (finished or batch), timeout=0.05))
            if batch:
                dists, batch = unpack(batch), []
                if not downloads.done():
                    compile_early(dists)
    unpacker.settle_shared_files()
    return result


def _is_large_and_cold(package: LockedPackage, cache: Path) -> bool:
    return (package.size or 0) >= _LARGE and not unpacked_mark(cache, package).exists()


def _require_space(
    packages: Sequence[LockedPackage], sizes: Mapping[str, int], venv: Venv, cache: Path
) -> None:
    linked = space.same_volume(cache, venv.root)

    def needs(*, exact: bool) -> list[tuple[Path, int]]:
        unpacked = {
            p: fetching.unpacked_size(p, sizes.get(p.name, 0), exact=exact) for p in packages
        }
        new = sum(
            size for package, size in unpacked.items() if not unpacked_mark(cache, package).exists()
        )
        return [
            (cache, sum(sizes.values()) + new),
            (venv.root, 0 if linked else sum(unpacked.values())),
        ]

    try:
        space.require_space(needs(exact=False))
    except DiskError:
        space.require_space(needs(exact=True))


def _from_unpacked_copy(
    package: LockedPackage, installed: Dist | None, cache: Path, folder: Path
) -> Fetched | None:
    """A repair's last resort when the wheel is gone: uv's unpacked copy, if it is the very same."""
    if installed is None or not package.is_wheel:
        return None
    site, _, info = installed.info.rpartition("/")
    for copy in (path.parent for path in (cache / "uv").glob(f"archive-v*/*/{info}")):
        paths = [path.removeprefix("./") for path in walk(copy, ".")]
        shipped = {
            path.removeprefix(f"{site}/"): entry
            for path, entry in installed.files.items()
            if path.startswith(site)
        }
        expected = {
            p: (e[0], None, e[2], None)
            for p, e in shipped.items()
            if not p.startswith(info) or p.endswith("/METADATA")
        }
        if not integrity.compare(copy, expected, deep=True).damaged:
            wheel = folder / package.filename
            with zipfile.ZipFile(wheel, "w", strict_timestamps=False) as archive:
                for path in paths:
                    archive.write(copy / path, path)
            return package._replace(sha256=sha256_of(wheel), size=None), wheel
    return None
