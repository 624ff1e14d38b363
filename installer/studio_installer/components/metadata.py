"""Gives a component a metadata folder in site-packages, by which every audit finds it."""

import csv
import posixpath
from collections.abc import Iterable, Mapping
from pathlib import Path

from studio_installer.model.installed import HASH, SIZE, Dist, file_record
from studio_installer.model.layout import OWN_METADATA
from studio_installer.util.files import on_disk, read_or_empty
from studio_installer.venv.integrity import hashed_records, link_digest


def with_metadata(
    name: str,
    version: str,
    paths: Iterable[str],
    folder: Path,
    site: str,
    links: Iterable[str] = (),
) -> Dist:
    """Writes METADATA and a RECORD for the files at `paths` in a staging folder laid out as a venv.

    The RECORD lets an audit find damage even if the manifest is lost.
    """
    info = f"{site}/{name.replace('-', '_')}-{version}{OWN_METADATA}"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    (folder / info).mkdir(parents=True)
    (folder / info / "METADATA").write_bytes(metadata.encode())
    files = hashed_records(folder, [*paths, f"{info}/METADATA"])
    files |= {path: file_record(digest=link_digest(on_disk(folder, path))) for path in links}
    rows = [
        (posixpath.relpath(f"/{path}", f"/{site}"), f"sha256={record[HASH]}", record[SIZE])
        for path, record in files.items()
    ]
    with open(folder / info / "RECORD", "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([*rows, (f"{posixpath.basename(info)}/RECORD", "", "")])
    return Dist(name, version, info, files | hashed_records(folder, [f"{info}/RECORD"]))


def has_contents(installed: Dist, root: Path, contents: Mapping[str, bytes]) -> bool:
    """Whether an installed component has these files, with exactly these contents."""
    return contents.keys() <= installed.files.keys() and all(
        read_or_empty(root / path) == data for path, data in contents.items()
    )
