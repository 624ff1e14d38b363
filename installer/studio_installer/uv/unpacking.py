"""Has uv install packages into a staging folder, and checks what came out of its cache."""

import contextlib
import json
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from packaging import pylock

from studio_installer.formats.lock import LOCK_VERSION, TOOL, lock_entry, lock_text
from studio_installer.index.catalog import Catalog
from studio_installer.model.errors import DiskError, InputError
from studio_installer.model.installed import Dist, FileRecord
from studio_installer.model.layout import WINDOWS
from studio_installer.model.packages import LockedPackage
from studio_installer.model.tables import Tables
from studio_installer.policy.causes import recognise
from studio_installer.util.files import list_folder, remove_tree, write_whole
from studio_installer.util.hashes import record_hash
from studio_installer.uv.command import complaint, run_uv
from studio_installer.uv.failures import names_in
from studio_installer.uv.resolver import run_with_catalog
from studio_installer.venv import integrity
from studio_installer.venv.distributions import (
    is_metadata_folder,
    name_and_version,
    read_dist,
    with_current_stats,
)
from studio_installer.venv.target import Venv

Fetched = tuple[LockedPackage, Path | None]


def unpacked_mark(cache: Path, package: LockedPackage) -> Path:
    """Its time is when uv's copy was last known to be whole."""
    return cache / "unpacked" / (package.sha256 or "none")[:20]


class Unpacker:
    def __init__(
        self, venv: Venv, stage: Path, site: str, catalog: Catalog, tables: Tables
    ) -> None:
        self._venv, self._stage, self._site = venv, stage, site
        self._catalog, self._tables = catalog, tables
        self._run = catalog.sources.run
        self.dists: dict[str, Dist] = {}
        (stage / site).mkdir(parents=True, exist_ok=True)
        if not WINDOWS:
            # Fedora's Python sends compiled packages to lib64, which in a venv is this link.
            with contextlib.suppress(OSError):
                (stage / "lib64").symlink_to("lib")

    def unpack(self, batch: Sequence[Fetched], to_hash: Mapping[str, set[str]]) -> list[Dist]:
        """uv links from its cache, so damage done in one venv can be damage there."""
        failure = self._install(batch)
        named = names_in(failure or "")
        dists = {} if failure else self._read(batch)
        suspects = [
            p
            for p, _ in batch
            if (
                p.name in named
                if failure
                else not self._is_whole(p, dists, to_hash.get(p.name, set()))
            )
        ]
        if suspects:
            self._run.events.log(
                f"evicting from uv's cache: {[package.name for package in suspects]}"
            )
            run_uv(self._run, ["cache", "clean", *(package.name for package in suspects)])
            again = batch if failure else [item for item in batch if item[0] in suspects]
            for package, _ in again:
                self._discard(package.name)
            failure = self._install(again)
            if not failure:
                # Fresh from a wheel whose hash is right, a file is right even if its RECORD is not.
                dists |= {
                    name: _as_it_is(self._stage, dist) for name, dist in self._read(again).items()
                }
        if failure:
            raise self._failure(failure)
        for package, _ in batch:
            self.dists[package.name] = dists[package.name]
            if package.sha256:
                with contextlib.suppress(DiskError):
                    write_whole(unpacked_mark(self._run.cache, package), b"")
        return list(dists.values())

    def warm(self, wheel: Fetched) -> None:
        """Fills uv's cache beside another unpacking. A failure here shows again in `unpack`."""
        prefix = self._run.new_folder()
        self._install([wheel], prefix)
        remove_tree(prefix)

    def _install(self, batch: Sequence[Fetched], prefix: Path | None = None) -> str | None:
        """Returns uv's output if it failed."""
        folder, entries = self._run.new_folder(), []
        for package, path in batch:
            entries.append(_staging_entry(package, path))
        lock = pylock.Pylock(lock_version=LOCK_VERSION, created_by=TOOL, packages=entries)
        (folder / "pylock.toml").write_bytes(lock_text(lock))
        arguments: list[str | Path] = [
            "pip",
            "install",
            "--quiet",
            "--no-deps",
            "--preview-features=pylock",
            "--requirements=pylock.toml",
        ]
        arguments += ["--python", self._venv.python, "--prefix", prefix or self._stage]
        if not all(package.is_wheel for package, _ in batch):
            rebuilt = [
                f"--reinstall-package={p.name}"
                for p, _ in batch
                if p.kind == "directory" and self._run.options.upgrade
            ]
            run_with_catalog(self._catalog, [*arguments, *rebuilt], folder, self._tables)
            return None
        status, output = run_uv(
            self._run,
            [*arguments, "--offline", "--no-index"],
            cwd=folder,
            writes_to=self._venv.root,
        )
        return None if status == 0 else output or "uv stopped without a word"

    def _infos(self) -> dict[str, str]:
        return {
            name_and_version(name)[0]: f"{self._site}/{name}"
            for name in list_folder(self._stage / self._site)
            if is_metadata_folder(name)
        }

    def _read(self, batch: Sequence[Fetched]) -> dict[str, Dist]:
        infos = self._infos()
        for package, _ in batch:
            if package.name in infos:
                _tidy(self._stage / infos[package.name], package)
        return {p.name: read_dist(self._stage, infos[p.name]) for p, _ in batch if p.name in infos}

    def _is_whole(self, package: LockedPackage, dists: dict[str, Dist], to_hash: set[str]) -> bool:
        if package.name not in dists:
            return False
        recorded, mark = dists[package.name], unpacked_mark(self._run.cache, package)
        dists[package.name] = seen = with_current_stats(self._stage, recorded)
        since = mark.stat().st_mtime_ns if mark.exists() else None
        doubtful = {
            path: entry
            for path, entry in recorded.files.items()
            if path not in seen.files
            or path in to_hash
            or entry[0] not in (None, seen.files[path][0])
            or (since and seen.files[path][1] > since)
        }
        damaged = integrity.compare(self._stage, doubtful, deep=True).damaged
        others = [
            dist for dist in (*dists.values(), *self.dists.values()) if dist.name != package.name
        ]
        return all(
            kind != "missing-file" and any(path in dist.files for dist in others)
            for path, kind in damaged.items()
        )

    def _discard(self, name: str) -> None:
        if info := self._infos().get(name):
            shared = {path for dist in self.dists.values() for path in dist.files}
            for path in read_dist(self._stage, info).files.keys() - shared:
                remove_tree(self._stage / path)
            remove_tree(self._stage / info)

    def settle_shared_files(self) -> None:
        """Of two packages that ship one path, the last one unpacked has it."""
        counts = Counter(path for dist in self.dists.values() for path in dist.files)
        shared = {path for path, count in counts.items() if count > 1}
        for dist in self.dists.values():
            own = {path: dist.files[path] for path in shared & dist.files.keys()}
            dist.files.update(_as_it_is(self._stage, dist._replace(files=own)).files)

    def _failure(self, output: str) -> DiskError | InputError:
        text = complaint(output)
        if "returned an invalid response" in output:
            message = (
                f"A start-up hook (sitecustomize or a .pth file) of {self._venv.python} prints "
                "text, which uv cannot read past."
            )
            return InputError(message, "Silence it, or choose another Python with --python.")
        if "os error" not in output:
            return InputError(
                f"A wheel could not be installed:\n{text}",
                "Replace that wheel, or choose another version.",
            )
        cause = recognise(output, self._tables)
        fix = (
            f"{cause.message} {cause.fix}"
            if cause
            else "Check the permissions there, and whether a virus scanner took the file."
        )
        return DiskError(f"Unpacking failed:\n{text}", fix)


def _as_it_is(root: Path, dist: Dist) -> Dist:
    unknown: dict[str, FileRecord] = dict.fromkeys(dist.files, (None, None, None, None))
    return with_current_stats(root, dist._replace(files=unknown))


def _tidy(info: Path, package: LockedPackage) -> None:
    """Drops uv's timestamps, so that equal installs are equal; names a download's origin."""
    if not (info / "RECORD").is_file():
        return
    replaced = {f"{info.name}/uv_cache.json": ""}
    (info / "uv_cache.json").unlink(missing_ok=True)
    if package.kind == "archive" and (origin := info / "direct_url.json").exists():
        data = json.dumps(
            {"url": package.url, "archive_info": {"hashes": {"sha256": package.sha256}}}
        ).encode()
        write_whole(origin, data)
        replaced[f"{info.name}/direct_url.json"] = (
            f"{info.name}/direct_url.json,sha256={record_hash(origin)},{len(data)}\n"
        )
    rows = (
        (info / "RECORD").read_bytes().decode("utf-8", "surrogateescape").splitlines(keepends=True)
    )
    text = "".join(replaced.get(row.partition(",")[0], row) for row in rows)
    os.unlink(info / "RECORD")
    (info / "RECORD").write_bytes(text.encode("utf-8", "surrogateescape"))


def _staging_entry(package: LockedPackage, path: Path | None) -> pylock.Package:
    """Returns the entry by which uv installs a fetched package. It is not a valid lock's."""
    entry = lock_entry(package, str(path) if path else None)
    if package.kind in ("wheel", "sdist"):
        # uv files its cache by index, and two wheels can share a name but never a hash.
        entry = replace(entry, index=f"https://{(package.sha256 or '')[:20]}.invalid/")
    if entry.wheels:
        # We have just checked the hash, and gigabytes take seconds to hash again. The standard
        # demands one, but uv accepts none.
        entry = replace(entry, wheels=[replace(wheel, hashes={}) for wheel in entry.wheels])
    return entry
