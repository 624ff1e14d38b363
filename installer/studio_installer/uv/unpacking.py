"""Installs wheels into a staging folder with uv, and checks the files from uv's cache."""

import contextlib
import json
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from packaging import pylock
from packaging.direct_url import ArchiveInfo, DirectUrl, DirInfo, VcsInfo

from studio_installer.index import Fetched
from studio_installer.model.errors import DiskError
from studio_installer.model.installed import (
    Claim,
    Dist,
    FileRecord,
    OwnedPaths,
    files_of,
    shared_paths,
)
from studio_installer.model.layout import WINDOWS
from studio_installer.model.packages import LockedPackage
from studio_installer.model.tables import Tables
from studio_installer.state.venv_lock import LOCK_VERSION, TOOL, lock_entry, lock_text
from studio_installer.util.deleting import delete_matching, delete_scratch, is_folder_path
from studio_installer.util.files import list_folder, write_atomically
from studio_installer.util.hashes import record_hash, sha256_of
from studio_installer.util.run import Run
from studio_installer.util.tasks import Task
from studio_installer.uv import messages
from studio_installer.uv.cache import cache_key, evict, is_unpacked, unpacked_marker
from studio_installer.uv.command import run_uv
from studio_installer.uv.failures import unpacking_error
from studio_installer.venv.distributions import (
    is_bytecode,
    is_metadata_folder,
    project_of,
    read_dist,
)
from studio_installer.venv.integrity import hashed_records
from studio_installer.venv.late_hashing import large_binaries
from studio_installer.venv.staged import StagedDist, StagedWheel, check_wheels, faulty_files

_INSTALL = ("pip", "install", "--quiet", "--no-deps", "--preview-features=pylock")

_FilesByName = Mapping[str, Mapping[str, FileRecord]]

STAGING_EXTRAS = (".lock", "lib64")
"""The entries that a staging folder contains besides its packages."""


class Unpacker:
    """Fills one staging folder, batch by batch. `dists` is what has been installed so far."""

    def __init__(
        self,
        folder: Path,
        site: str,
        python: Path,
        tables: Tables,
        run: Run,
        *,
        hashes_late: bool = False,
    ) -> None:
        """`python` is the venv's interpreter, to which script launchers will point.

        With `hashes_late`, the caller must confirm the `claims` before it commits.
        """
        self._folder = folder
        self._site = site
        self._python = python
        self._tables = tables
        self._run = run
        self._hashes_late = hashes_late
        self.dists: dict[str, Dist] = {}
        self.claims: dict[str, Claim] = {}
        (folder / site).mkdir(parents=True, exist_ok=True)
        if not WINDOWS:
            # Fedora's Python sends compiled packages to lib64, which in a venv is this link.
            with contextlib.suppress(OSError):
                (folder / "lib64").symlink_to("lib")

    def unpack(self, batch: Sequence[Fetched], unused: _FilesByName) -> list[Dist]:
        """Installs a batch. A package that comes out damaged is evicted and installed again.

        For each package that is only being repaired, `unused` lists the files that are undamaged in
        the venv, whose staged copies are not needed.
        """
        self._install_despite_damage(batch)
        dists = self._checked(batch, unused)
        self.dists |= dists
        for package, _ in batch:
            if package.sha256:
                with contextlib.suppress(DiskError):
                    write_atomically(unpacked_marker(package, self._run), b"")
        return list(dists.values())

    def warm(self, wheel: Fetched) -> None:
        """Unpacks a wheel into uv's cache, alongside other work. `unpack` reports any failure."""
        prefix = self._run.new_folder()
        self._install([wheel], prefix)
        # Nothing waits for this, as the end of the run deletes whatever is left.
        Task(partial(delete_scratch, prefix))

    def finish(self, placed_before: Container[str]) -> None:
        """Records the actual hashes of files that packages share, and deletes unowned files."""
        shared = hashed_records(self._folder, shared_paths(self.dists.values()))
        for dist in self.dists.values():
            dist.files.update({path: shared[path] for path in shared.keys() & dist.files.keys()})

        owned = OwnedPaths(self.dists.values())

        # uv links every file in its cache entry, even one that is not in the RECORD.
        def is_unowned(path: str) -> bool:
            is_owned = path in owned or path in placed_before or path in STAGING_EXTRAS
            return not (is_owned or is_bytecode(path) or is_folder_path(path))

        delete_matching(self._folder, is_unowned)

    def _checked(self, batch: Sequence[Fetched], unused: _FilesByName) -> dict[str, Dist]:
        # What uv has only just unpacked is hardly ever damaged, so its check can wait.
        new = {package.name for package, _ in batch if not is_unpacked(package, self._run)}
        staged = self._read(batch, unused, new - unused.keys() if self._hashes_late else ())
        for each in staged.values():
            self.claims |= each.claims
        suspects = [
            item
            for item in batch
            if item.package.name not in staged
            or faulty_files(staged[item.package.name], staged.values())
        ]
        dists = {name: each.dist for name, each in staged.items()}
        if suspects:
            self._install_afresh(suspects, beside=dists.values())
            staged = self._read(suspects, unused)
            for package, _ in suspects:
                _require_complete(package, staged.get(package.name))
            dists |= {name: each.dist for name, each in staged.items()}
        return dists

    def _install_despite_damage(self, batch: Sequence[Fetched]) -> None:
        """Installs a batch, however many of its entries in uv's cache are damaged."""
        failure = self._install(batch, self._folder)
        if failure is None:
            return
        named = messages.packages_named(failure)
        culprits = [item for item in batch if item.package.name in named]
        if not culprits:
            raise unpacking_error(failure, self._python, self._tables)
        # If the wheel itself is at fault, this raises, and the other cache entries are kept.
        self._install_afresh(culprits, beside=())
        others = [item for item in batch if item not in culprits]
        self._discard(others, beside=())
        # uv reports only the first package that fails, so a second failure may be one of many.
        if others and self._install(others, self._folder):
            self._install_afresh(others, beside=())

    def _install_afresh(self, batch: Sequence[Fetched], beside: Iterable[Dist]) -> None:
        """Installs packages from their wheels, without using anything that uv has cached."""
        is_evicted = evict([item.package.name for item in batch], self._run)
        self._discard(batch, beside)
        options = () if is_evicted else ("--no-cache",)
        if failure := self._install(batch, self._folder, *options):
            raise unpacking_error(failure, self._python, self._tables)

    def _install(self, batch: Sequence[Fetched], prefix: Path, *options: str) -> str | None:
        """Installs wheels under `prefix`. Returns None on success, or else uv's output."""
        cwd = self._run.new_folder()
        entries = [_staging_entry(item) for item in batch]
        lock = pylock.Pylock(lock_version=LOCK_VERSION, created_by=TOOL, packages=entries)
        (cwd / "pylock.toml").write_bytes(lock_text(lock))
        arguments: list[str | Path] = [*_INSTALL, *options, "--requirements=pylock.toml"]
        arguments += ["--python", self._python, "--prefix", prefix, "--offline", "--no-index"]
        # pip accepts a wheel whose name and metadata disagree, and nightly builds rely on that.
        is_misnamed = any(item.package.is_misnamed for item in batch)
        variables = {"UV_SKIP_WHEEL_FILENAME_CHECK": "1"} if is_misnamed else {}
        status, output = run_uv(
            self._run, arguments, cwd=cwd, variables=variables, writes_to=prefix
        )
        if status == 0:
            return None
        return output or "uv failed without any output"

    def _metadata_folders(self) -> dict[str, str]:
        folders = filter(is_metadata_folder, list_folder(self._folder / self._site))
        return {project_of(folder): f"{self._site}/{folder}" for folder in folders}

    def _read(
        self, batch: Sequence[Fetched], unused: _FilesByName, hashed_late: Container[str] = ()
    ) -> dict[str, StagedDist]:
        folders = self._metadata_folders()

        def staged(item: Fetched) -> StagedWheel:
            package, path = item
            assert path is not None
            _tidy(self._folder / folders[package.name], package)
            listed = read_dist(self._folder, folders[package.name])
            late = large_binaries(listed) if package.name in hashed_late else set()
            return StagedWheel(path, listed, unused.get(package.name, {}), late)

        present = {item.package.name: item for item in batch if item.package.name in folders}
        checked = check_wheels(self._folder, map(staged, present.values()), self._run)
        return dict(zip(present, checked, strict=True))

    def _discard(self, batch: Sequence[Fetched], beside: Iterable[Dist]) -> None:
        """Deletes packages from the staging folder, except files that other packages also own."""
        names, folders = {item.package.name for item in batch}, self._metadata_folders()
        others = (dist for dist in (*self.dists.values(), *beside) if dist.name not in names)
        staying = files_of(others)
        for info in (folders[name] for name in names & folders.keys()):
            for path in read_dist(self._folder, info).files.keys() - staying.keys():
                delete_scratch(self._folder / path)
            delete_scratch(self._folder / info)


def _staging_entry(item: Fetched) -> pylock.Package:
    """Returns the pylock.toml entry from which uv installs a downloaded or built wheel."""
    package, path = item
    assert path is not None
    sha256 = package.sha256 if package.is_wheel else sha256_of(path)
    wheel = LockedPackage(package.name, package.version, "wheel", filename=path.name, sha256=sha256)
    entry = lock_entry(wheel, str(path))
    # The hash has just been checked, and gigabytes take seconds to hash again. The standard
    # requires a hash, but uv accepts an entry without one.
    unhashed = [replace(each, hashes={}) for each in entry.wheels or ()]
    return replace(entry, index=cache_key(wheel), wheels=unhashed)


def _require_complete(package: LockedPackage, staged: StagedDist | None) -> None:
    missing = set(staged.shipped) - staged.dist.files.keys() if staged else {"its metadata"}
    if missing:
        raise DiskError(
            f"{min(missing)} of {package.name} was gone just after it was unpacked, twice.",
            "A virus scanner may have taken it: look in its quarantine, and allow that file.",
        )


def _tidy(info: Path, package: LockedPackage) -> None:
    """Removes uv's timestamps, so that installs are reproducible, and writes direct_url.json."""
    record, origin = info / "RECORD", info / "direct_url.json"
    if not record.is_file():
        return
    delete_scratch(info / "uv_cache.json")
    rows = record.read_bytes().decode("utf-8", "surrogateescape").splitlines()
    dropped = (f"{info.name}/uv_cache.json,", f"{info.name}/{origin.name},")
    rows = [row for row in rows if not row.startswith(dropped)]
    if direct := _direct_url(package):
        data = json.dumps(direct.to_dict()).encode()
        write_atomically(origin, data)
        rows.append(f"{info.name}/{origin.name},sha256={record_hash(origin)},{len(data)}")
    # RECORD is a link into uv's cache, so replace it instead of writing through it.
    delete_scratch(record)
    record.write_bytes("".join(f"{row}\n" for row in rows).encode("utf-8", "surrogateescape"))


def _direct_url(package: LockedPackage) -> DirectUrl | None:
    direct = partial(DirectUrl, url=package.url, subdirectory=package.subdirectory)
    if package.kind == "archive":
        return direct(archive_info=ArchiveInfo(hashes={"sha256": package.sha256 or ""}))
    if package.kind == "vcs":
        return direct(vcs_info=VcsInfo(vcs="git", commit_id=package.commit or ""))
    if package.kind == "directory":
        return direct(dir_info=DirInfo(editable=package.editable))
    return None
