"""Installed distributions and the files that they own."""

import os
import posixpath
from pathlib import Path

from studio_installer.model.installed import UNKNOWN_FILE, Dist, FileRecord
from studio_installer.model.names import normalize
from studio_installer.util.files import walk
from studio_installer.util.hashes import record_hash


def is_metadata_folder(name: str) -> bool:
    return name.endswith((".dist-info", ".egg-info")) and not name.startswith("~")


def name_and_version(info_name: str) -> tuple[str, str]:
    stem = info_name.rpartition(".")[0]
    parts = stem.split("-")
    split = next(
        (index for index, part in enumerate(parts) if index and part[:1].isdecimal()), len(parts)
    )
    return normalize("-".join(parts[:split])), "".join(parts[split : split + 1])


def project_of(metadata_folder: str) -> str:
    """Returns the normalized name in the name of a `.dist-info` or `.egg-info` folder."""
    name, _ = name_and_version(metadata_folder)
    return name


def is_bytecode(path: str) -> bool:
    return "/__pycache__/" in path


def read_dist(root: Path, info: str) -> Dist:
    """From its RECORD. Rows that are damaged, or that point outside the venv, are passed over."""
    import csv

    site, _, folder = info.rpartition("/")
    files: dict[str, FileRecord] = dict.fromkeys(
        walk(root, info) or ([info] if (root / info).is_file() else []), UNKNOWN_FILE
    )
    try:
        with open(root / info / "RECORD", encoding="utf-8", errors="replace", newline="") as record:
            rows = [row for row in csv.reader(record) if len(row) == 3 and "\0" not in row[0]]
    except (OSError, csv.Error):
        rows = []
    for name, digest, size in rows:
        path = f"{site}/{name}"
        if ".." in path or "\\" in path or "/./" in path:
            path = posixpath.normpath(path.replace("\\", "/"))
        if not (
            path.startswith("..")
            or name[:1] in "/"
            or name[1:2] == ":"
            or name[-1] == "/"
            or is_bytecode(path)
        ):
            known = digest[7:].rstrip("=") if digest.startswith("sha256=") else None
            files[path] = (int(size) if size.isdecimal() else None, None, known, None)
    return Dist(*name_and_version(folder), info, files)


def read_metadata(root: Path, dist: Dist) -> bytes:
    for name in ("METADATA", "PKG-INFO"):
        try:
            return (root / dist.info / name).read_bytes()
        except OSError:
            continue
    return b""


def with_current_stats(root: Path, dist: Dist) -> Dist:
    """With each file's present size, time and mode, for the next audit to compare."""
    files: dict[str, FileRecord] = {}
    for path, (size, _, digest, _) in dist.files.items():
        try:
            status = os.stat(full := f"{root}/{path}")
            digest = digest if digest and size == status.st_size else record_hash(full)
        except OSError:
            continue
        files[path] = (status.st_size, status.st_mtime_ns, digest, status.st_mode & 0o777)
    return dist._replace(files=files)


def top_level_modules(dist: Dist) -> list[str]:
    """The one named like the distribution if there is one; otherwise all that look public."""
    site = dist.info.rpartition("/")[0] + "/"
    tops = set()
    for path in dist.files:
        if path.startswith(site) and path.endswith((".py", ".so", ".pyd")):
            top, slash, rest = path[len(site) :].partition("/")
            if not slash or rest == "__init__.py":
                tops.add(top.partition(".")[0])
    public = sorted(top for top in tops if top.isidentifier() and not top.startswith("_"))
    stray = (
        "test",
        "tests",
        "docs",
        "examples",
        "benchmarks",
        "scripts",
        "setup",
        "conftest",
        "tools",
    )
    return [top for top in public if normalize(top) == dist.name] or [
        top for top in public if top not in stray
    ]
