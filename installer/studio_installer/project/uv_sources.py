"""Reads `[tool.uv.sources]`, which specifies where each dependency of a project comes from."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple
from urllib.parse import urlsplit

from studio_installer.model.conditions import as_list
from studio_installer.model.errors import InputError, did_you_mean
from studio_installer.model.names import normalize
from studio_installer.model.project import ExtraOrGroup, PackageSource, ProjectIndex, Refusal
from studio_installer.model.stored import StoredAs
from studio_installer.util import schema
from studio_installer.util.files import absolute, as_url


class _StoredSource(NamedTuple):
    index_name: Annotated[str | None, StoredAs("index")] = None
    path: str | None = None
    url: str | None = None
    git: str | None = None
    workspace: Any = False
    """True, or the path of another workspace."""
    rev: str | None = None
    tag: str | None = None
    branch: str | None = None
    subdirectory: str | None = None
    editable: bool | None = None
    marker: str | None = None
    extra: str | None = None
    group: str | None = None
    package: bool | None = None
    lfs: bool = False


def parse_sources(
    uv: schema.Table, folder: Path, indexes: Sequence[ProjectIndex]
) -> dict[str, tuple[PackageSource, ...]]:
    """Returns the sources of each package. A source may refer to one of `indexes` by name."""
    sources = {}
    for name, entries in uv.get("sources", dict[str, Any], {}).items():
        where = f"{uv.where}: sources: {name}"
        stored = schema.load(tuple[_StoredSource, ...], as_list(entries), where)
        sources[normalize(name)] = tuple(_source(each, folder, indexes, where) for each in stored)
    return sources


def index_named(name: str, indexes: Sequence[ProjectIndex], where: str) -> ProjectIndex:
    """Returns the first index with this name, or raises."""
    for index in indexes:
        if index.name == name:
            return index
    names = [index.name for index in indexes if index.name]
    fix = did_you_mean(name, names) if names else "Define it in the same file."
    raise InputError(f"{where}: no index is named '{name}'.", fix)


def require_usable_place(place: str, where: str) -> None:
    """Raises if the text can be neither a URL nor a path."""
    with contextlib.suppress(ValueError):
        urlsplit(place)
        if place.isprintable():
            return
    raise InputError(f"{where}: {place!r:.200} is not a valid URL or path.", "Correct it.")


def path_url(path: str, folder: Path) -> str:
    """Returns the `file:` URL of a path that is relative to a project's folder."""
    return as_url(absolute(path.replace("\\", "/"), folder))


def git_url(repository: str, revision: str | None, subdirectory: str | None) -> str:
    """Returns a repository's URL as it is written in a requirement: `git+URL@REVISION`."""
    if repository.startswith("git@"):
        repository = f"ssh://{repository.replace(':', '/', 1)}"
    url = f"git+{repository.removeprefix('git+')}" + (f"@{revision}" if revision else "")
    return _in_subdirectory(url, subdirectory)


def _source(
    stored: _StoredSource, folder: Path, indexes: Sequence[ProjectIndex], where: str
) -> PackageSource:
    places = (stored.index_name, stored.url, stored.git or stored.path, stored.workspace)
    if sum(map(bool, places)) != 1 or not isinstance(stored.workspace, bool | str):
        fix = "Give one of index, path, url, git and workspace."
        raise InputError(f"{where} must specify exactly one source.", fix)
    for place in filter(None, (stored.url, stored.git, stored.path, stored.workspace)):
        require_usable_place(str(place), where)
    workspace = None
    if stored.workspace:
        workspace = folder if stored.workspace is True else Path(absolute(stored.workspace, folder))
    feature = None
    if stored.extra:
        feature = ExtraOrGroup("extra", normalize(stored.extra))
    elif stored.group:
        feature = ExtraOrGroup("group", normalize(stored.group))
    return PackageSource(
        origin=where,
        from_index=index_named(stored.index_name, indexes, where) if stored.index_name else None,
        url=_url(stored, folder),
        workspace=workspace,
        editable=bool(workspace) if stored.editable is None else stored.editable,
        is_package=stored.package,
        marker=stored.marker,
        feature=feature,
        refusal=_refusal(stored, where),
    )


def _url(stored: _StoredSource, folder: Path) -> str | None:
    if stored.git:
        return git_url(stored.git, stored.rev or stored.tag or stored.branch, stored.subdirectory)
    if stored.path:
        return path_url(stored.path, folder)
    return stored.url and _in_subdirectory(stored.url, stored.subdirectory)


def _in_subdirectory(url: str, subdirectory: str | None) -> str:
    return f"{url}#subdirectory={subdirectory}" if subdirectory else url


def _refusal(stored: _StoredSource, where: str) -> Refusal | None:
    fix = "Clone that repository, and give the `path` of the copy."
    if stored.lfs:
        return Refusal(f"{where}: this installer cannot fetch a repository's LFS files.", fix)
    if stored.git and stored.path:
        return Refusal(f"{where}: this installer cannot take an archive from a repository.", fix)
    return None
