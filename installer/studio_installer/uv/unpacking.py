"""Has uv install packages into a staging folder, and checks what came out of its cache."""

import contextlib
import json
from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from pathlib import Path

from packaging import pylock
from packaging.direct_url import ArchiveInfo, DirectUrl

from studio_installer.formats.lock import LOCK_VERSION, TOOL, lock_entry, lock_text
from studio_installer.index import Catalog, Fetched
from studio_installer.model.errors import DiskError
from studio_installer.model.installed import MTIME, SIZE, UNKNOWN_FILE, Dist, FileRecord
from studio_installer.model.layout import WINDOWS
from studio_installer.model.packages import LockedPackage
from studio_installer.model.tables import Tables
from studio_installer.util.deleting import delete_scratch
from studio_installer.util.files import list_folder, write_whole
from studio_installer.util.hashes import record_hash
from studio_installer.util.run import Run
from studio_installer.uv import messages
from studio_installer.uv.cache import cache_key, evict, mark_of
from studio_installer.uv.command import run_uv
from studio_installer.uv.failures import unpacking_error
from studio_installer.uv.gateway import run_with_catalog
from studio_installer.venv import integrity
from studio_installer.venv.distributions import (
    is_metadata_folder,
    project_of,
    read_dist,
    with_current_stats,
)

_INSTALL = ("pip", "install", "--quiet", "--no-deps", "--preview-features=pylock")

STAGING_EXTRAS = (".lock", "lib64")
"""What a staging folder holds beside its packages."""


class Unpacker:
    """Fills one staging folder, batch by batch. `dists` is what it holds so far."""

    def __init__(
        self,
        folder: Path,
        site: str,
        python: Path,
        catalog: Catalog,
        tables: Tables,
        run: Run,
        *,
        rebuild_projects: bool = False,
    ) -> None:
        """`python` is the venv's own, which launchers will name."""
        self._folder = folder
        self._site = site
        self._python = python
        self._catalog = catalog
        self._tables = tables
        self._run = run
        self._rebuild_projects = rebuild_projects
        self.dists: dict[str, Dist] = {}
        (folder / site).mkdir(parents=True, exist_ok=True)
        if not WINDOWS:
            # Fedora's Python sends compiled packages to lib64, which in a venv is this link.
            with contextlib.suppress(OSError):
                (folder / "lib64").symlink_to("lib")

    def unpack(self, batch: Sequence[Fetched], to_hash: Mapping[str, Set[str]]) -> list[Dist]:
        """Installs a batch. A package that comes out damaged is evicted and installed again.

        `to_hash` names files that are known to be damaged in the venv, and so maybe in the cache.
        """
        if failure := self._install(batch, self._folder):
            dists = self._after_failure(batch, failure)
        else:
            dists = self._checked(batch, to_hash)
        self.dists |= dists
        for package, _ in batch:
            if package.sha256:
                with contextlib.suppress(DiskError):
                    write_whole(mark_of(package, self._run), b"")
        return list(dists.values())

    def warm(self, wheel: Fetched) -> None:
        """Fills uv's cache beside another unpacking. A failure here shows again in `unpack`."""
        prefix = self._run.new_folder()
        self._install([wheel], prefix)
        delete_scratch(prefix)

    def settle_shared_files(self) -> None:
        """Records the real content of paths that two packages ship: that of the last unpacked."""
        owners = Counter(path for dist in self.dists.values() for path in dist.files)
        shared = {path for path, count in owners.items() if count > 1}
        for dist in self.dists.values():
            own = {path: dist.files[path] for path in shared & dist.files.keys()}
            dist.files.update(_as_on_disk(self._folder, dist._replace(files=own)).files)

    def _checked(
        self, batch: Sequence[Fetched], to_hash: Mapping[str, Set[str]]
    ) -> dict[str, Dist]:
        recorded = self._read(batch)
        dists = {name: with_current_stats(self._folder, dist) for name, dist in recorded.items()}
        suspects = [
            item
            for item in batch
            if item.package.name not in dists
            or self._is_damaged(
                item.package, recorded, dists, to_hash.get(item.package.name, set())
            )
        ]
        if suspects:
            evict([item.package.name for item in suspects], self._run)
            dists |= self._install_again(suspects)
        return dists

    def _after_failure(self, batch: Sequence[Fetched], failure: str) -> dict[str, Dist]:
        names = messages.packages_named(failure) & {item.package.name for item in batch}
        if not names:
            raise unpacking_error(failure, self._python, self._tables)
        evict(sorted(names), self._run)
        return self._install_again(batch)

    def _install_again(self, batch: Sequence[Fetched]) -> dict[str, Dist]:
        for item in batch:
            self._discard(item.package.name)
        if failure := self._install(batch, self._folder):
            raise unpacking_error(failure, self._python, self._tables)
        # Fresh from a wheel whose hash is right, a file is right even if its RECORD is not.
        return {name: _as_on_disk(self._folder, dist) for name, dist in self._read(batch).items()}

    def _install(self, batch: Sequence[Fetched], prefix: Path) -> str | None:
        """Returns uv's output if wheels could not be installed. A failed build is raised."""
        cwd = self._run.new_folder()
        entries = [_staging_entry(item) for item in batch]
        lock = pylock.Pylock(lock_version=LOCK_VERSION, created_by=TOOL, packages=entries)
        (cwd / "pylock.toml").write_bytes(lock_text(lock))
        arguments: list[str | Path] = [*_INSTALL, "--requirements=pylock.toml"]
        arguments += ["--python", self._python, "--prefix", prefix]
        if all(item.package.is_wheel for item in batch):
            arguments += ["--offline", "--no-index"]
            status, output = run_uv(self._run, arguments, cwd=cwd, writes_to=prefix)
            return None if status == 0 else output or "uv stopped without a word"
        for package, _ in batch:
            if self._rebuild_projects and package.kind == "directory":
                arguments.append(f"--reinstall-package={package.name}")
        run_with_catalog(arguments, self._catalog, self._tables, self._run, cwd=cwd)
        return None

    def _metadata_folders(self) -> dict[str, str]:
        folders = filter(is_metadata_folder, list_folder(self._folder / self._site))
        return {project_of(folder): f"{self._site}/{folder}" for folder in folders}

    def _read(self, batch: Sequence[Fetched]) -> dict[str, Dist]:
        folders = self._metadata_folders()
        dists = {}
        for package, _ in batch:
            if info := folders.get(package.name):
                _tidy(self._folder / info, package)
                dists[package.name] = read_dist(self._folder, info)
        return dists

    def _is_damaged(
        self,
        package: LockedPackage,
        recorded: Mapping[str, Dist],
        on_disk: Mapping[str, Dist],
        to_hash: Set[str],
    ) -> bool:
        """Whether a staged file differs from its RECORD. Only doubtful files are hashed."""
        mark = mark_of(package, self._run)
        known_whole_at = mark.stat().st_mtime_ns if mark.exists() else None
        seen = on_disk[package.name].files

        def is_doubtful(path: str, record: FileRecord) -> bool:
            if path not in seen or path in to_hash or record[SIZE] not in (None, seen[path][SIZE]):
                return True
            return known_whole_at is not None and seen[path][MTIME] > known_whole_at

        files = recorded[package.name].files
        doubtful = {path: record for path, record in files.items() if is_doubtful(path, record)}
        others = [dist for name, dist in {**self.dists, **on_disk}.items() if name != package.name]
        # A file that another package ships too may rightly hold that one's content.
        return any(
            kind == "missing-file" or not any(path in dist.files for dist in others)
            for path, kind in integrity.compare(self._folder, doubtful, deep=True).damaged.items()
        )

    def _discard(self, name: str) -> None:
        if info := self._metadata_folders().get(name):
            shared = {path for dist in self.dists.values() for path in dist.files}
            for path in read_dist(self._folder, info).files.keys() - shared:
                delete_scratch(self._folder / path)
            delete_scratch(self._folder / info)


def _staging_entry(item: Fetched) -> pylock.Package:
    """Returns the entry by which uv installs a fetched package. It is not a valid lock's."""
    entry = lock_entry(item.package, str(item.path) if item.path else None)
    if item.package.is_listed:
        entry = replace(entry, index=cache_key(item.package))
    if entry.wheels:
        # We have just checked the hash, and gigabytes take seconds to hash again. The standard
        # demands one, but uv accepts none.
        entry = replace(entry, wheels=[replace(wheel, hashes={}) for wheel in entry.wheels])
    return entry


def _as_on_disk(root: Path, dist: Dist) -> Dist:
    return with_current_stats(root, dist._replace(files=dict.fromkeys(dist.files, UNKNOWN_FILE)))


def _tidy(info: Path, package: LockedPackage) -> None:
    """Drops uv's timestamps, so that equal installs are equal, and names a download's origin."""
    record, origin = info / "RECORD", info / "direct_url.json"
    if not record.is_file():
        return
    new_rows = {f"{info.name}/uv_cache.json": ""}
    delete_scratch(info / "uv_cache.json")
    if package.kind == "archive" and origin.exists():
        # uv was given our cached copy, and has recorded that.
        archive = ArchiveInfo(hashes={"sha256": package.sha256 or ""})
        direct = DirectUrl(url=package.url, archive_info=archive, subdirectory=package.subdirectory)
        data = json.dumps(direct.to_dict()).encode()
        write_whole(origin, data)
        path = f"{info.name}/{origin.name}"
        new_rows[path] = f"{path},sha256={record_hash(origin)},{len(data)}\n"
    rows = record.read_bytes().decode("utf-8", "surrogateescape").splitlines(keepends=True)
    text = "".join(new_rows.get(row.partition(",")[0], row) for row in rows)
    # It is a link into uv's cache, which must not change.
    delete_scratch(record)
    record.write_bytes(text.encode("utf-8", "surrogateescape"))
