"""Reads the parts of a uv.lock that the installer needs. `uv export` selects the packages."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import parse_qsl

from studio_installer.model.errors import InputError
from studio_installer.model.names import normalize
from studio_installer.model.project import ExtraOrGroup
from studio_installer.model.versions import parse_version, version_order
from studio_installer.util import schema
from studio_installer.util.files import absolute

_FOLDERS = ("editable", "virtual", "directory")
_PLACES = (*_FOLDERS, "path", "url", "git")
_Line = tuple[ExtraOrGroup | None, schema.Table]


class Declaration(NamedTuple):
    """A project's direct dependency on a package, or on one extra of that package."""

    feature: ExtraOrGroup | None
    """The project's extra or group that declares it, or None for a regular dependency."""
    name: str
    extra: str = ""


class LockedProject(NamedTuple):
    """What a project in a local folder declared when it was locked."""

    folder: Path
    declarations: frozenset[Declaration]
    by_url: frozenset[str] | None
    """The packages that the project took from a URL or a folder.

    None if the lock has no `metadata` tables, only resolved dependencies. `declarations` may then
    be incomplete.
    """


class UvLock(NamedTuple):
    """The data needed to compare a uv.lock with its project, and to keep its versions."""

    versions: dict[str, str]
    """The newest locked release of each package from an index."""
    commits: dict[str, str]
    """The commit of each git package, keyed by `NAME@REVISION`."""
    projects: tuple[LockedProject, ...]
    overridden: frozenset[str]


def parse_uv_lock(data: dict[str, Any], path: Path) -> UvLock:
    """Reads a parsed uv.lock, and validates the types of every part that the installer uses."""
    top = schema.Table(data, str(path))
    # This call, like the two in the loop whose results are unused, only validates a type.
    top.table("manifest").get("members", tuple[str, ...], ())
    releases, commits, projects = [], {}, []
    # A project without dependencies has no metadata, even in a lock that records it for others.
    has_metadata = any(package.table("metadata").names for package in top.tables("package"))
    for package in top.tables("package"):
        name, version = package.get("name", str, ""), package.get("version", str, "")
        source = package.get("source", dict[str, str], {})
        if not name or not source or ("registry" in source and not parse_version(version)):
            message = f"{path} is not a valid uv.lock: a package lacks its name, version or source."
            raise InputError(message, "Get that file again, or ask its author to run `uv lock`.")
        package.tables("wheels")
        package.table("sdist")
        if "registry" in source:
            releases.append((name, version))
        elif "git" in source:
            address, _, commit = source["git"].partition("#")
            query = dict(parse_qsl(address.partition("?")[2]))
            revision = query.get("rev") or query.get("tag") or query.get("branch") or ""
            commits[f"{name}@{revision}"] = commit
        elif folder := next((source[kind] for kind in _FOLDERS if kind in source), None):
            projects.append(_project(package, Path(absolute(folder, path.parent)), has_metadata))
    releases.sort(key=lambda release: version_order(release[1]))
    overrides = (line.get("name", str, "") for line in top.table("manifest").tables("overrides"))
    return UvLock(dict(releases), commits, tuple(projects), frozenset(overrides) - {""})


def _project(package: schema.Table, folder: Path, has_metadata: bool) -> LockedProject:
    metadata = package.table("metadata")
    if not has_metadata:
        lines = [(None, edge) for edge in package.tables("dependencies")]
        extras = _sections(package.table("optional-dependencies"), "extra")
        groups = _sections(package.table("dev-dependencies"), "group")
        return LockedProject(folder, _declarations([*lines, *extras, *groups]), None)
    stated = [*_requires_dist(metadata), *_sections(metadata.table("requires-dev"), "group")]
    by_url = (line.get("name", str, "") for _, line in stated if set(line.names) & {*_PLACES})
    return LockedProject(folder, _declarations(stated), frozenset(by_url))


def _requires_dist(metadata: schema.Table) -> Iterator[_Line]:
    for line in metadata.tables("requires-dist"):
        extras = re.findall(r"extra == '([^']*)'", line.get("marker", str, ""))
        if not extras:
            yield None, line
        for extra in extras:
            feature = ExtraOrGroup("extra", extra) if extra else None
            yield feature, line


def _sections(table: schema.Table, kind: Literal["extra", "group"]) -> Iterator[_Line]:
    for name in table.names:
        yield from ((ExtraOrGroup(kind, name), line) for line in table.tables(name))


def _declarations(lines: list[_Line]) -> frozenset[Declaration]:
    declarations = set()
    for feature, line in lines:
        extras = line.get("extras", tuple[str, ...], line.get("extra", tuple[str, ...], ()))
        for extra in ("", *extras):
            declarations.add(Declaration(feature, line.get("name", str, ""), normalize(extra)))
    return frozenset(declarations)
