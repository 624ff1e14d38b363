"""Converts a uv.lock to a pylock.toml with `uv export`, without resolving or fetching."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import tomli
import tomli_w

from studio_installer.model.errors import InputError
from studio_installer.model.project import ExtraOrGroup
from studio_installer.util.run import Run
from studio_installer.uv import messages
from studio_installer.uv.command import run_uv

UNKNOWN_HASH = "0" * 64
"""The placeholder in an export for a SHA-256 that the lock lacks."""
_EXPORT = ("export", "--frozen", "--offline", "--quiet", "--format=pylock.toml", "--no-header")
# A placeholder wheel, whose tag fits no machine.
_NO_FILE = "https://nowhere.invalid/{name}-{version}-py3-none-nowhere.whl"


def export_lock(
    lock: Mapping[str, Any],
    path: Path,
    members: Sequence[str],
    features: Iterable[ExtraOrGroup],
    run: Run,
) -> dict[str, Any]:
    """Converts a parsed uv.lock to a parsed pylock.toml, with paths relative to the lock's folder.

    The result has what the workspace `members` (all, if none is given) need with the extras and
    groups in `features`. uv reads a copy in which each package has a file and each file a hash. It
    would otherwise download every file that has no hash, even those for other platforms.
    """
    folder = run.new_folder()
    packages = [_exportable(package) for package in lock.get("package", ())]
    (folder / "uv.lock").write_text(tomli_w.dumps({**lock, "package": packages}), "utf-8")
    _write_workspace(list(_member_names(lock)), folder)
    arguments = [*_EXPORT, "--no-default-groups", "--output-file=pylock.toml"]
    arguments += [f"--package={name}" for name in members] or ["--all-packages"]
    arguments += [f"--{feature.kind}={feature.name}" for feature in features]
    status, output = run_uv(run, arguments, cwd=folder)
    if status != 0:
        fix = "Ask its author to run `uv lock` again, or pass --lock none to resolve without it."
        raise InputError(f"{path} cannot be used:\n{messages.complaint(output)}", fix)
    return tomli.loads((folder / "pylock.toml").read_text("utf-8"))


def _exportable(package: Mapping[str, Any]) -> dict[str, Any]:
    def hashed(file: Mapping[str, Any]) -> dict[str, Any]:
        return {"hash": f"sha256:{UNKNOWN_HASH}", **file}

    entry, source = dict(package), package["source"]
    if "wheels" in entry:
        entry["wheels"] = list(map(hashed, entry["wheels"]))
    if "sdist" in entry:
        entry["sdist"] = hashed(entry["sdist"])
    if "registry" in source and not (entry.get("wheels") or entry.get("sdist")):
        url = _NO_FILE.format(name=entry["name"].replace("-", "_"), version=entry["version"])
        entry["wheels"] = [hashed({"url": url})]
    return entry


def _member_names(lock: Mapping[str, Any]) -> Iterator[str]:
    yield from lock.get("manifest", {}).get("members", ())
    for package in lock.get("package", ()):
        if "." in (package["source"].get("editable"), package["source"].get("virtual")):
            yield package["name"]


def _write_workspace(members: Sequence[str], folder: Path) -> None:
    """Writes a dummy workspace with these members. uv needs only their names."""
    root = {"tool": {"uv": {"workspace": {"members": ["members/*"]}}}}
    (folder / "pyproject.toml").write_text(tomli_w.dumps(root), "utf-8")
    for number, name in enumerate(dict.fromkeys(members)):
        file = folder / "members" / str(number) / "pyproject.toml"
        file.parent.mkdir(parents=True)
        file.write_text(tomli_w.dumps({"project": {"name": name, "version": "0"}}), "utf-8")
