"""What we read of a uv.lock ourselves. uv says which of its packages a machine gets."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from studio_installer.formats import schema
from studio_installer.model.errors import InputError
from studio_installer.model.versions import parse_version, version_order


class UvLock(NamedTuple):
    """The facts by which a uv.lock is compared with its project."""

    versions: dict[str, str]
    """The newest locked release of each package from an index."""
    dependencies: dict[str, frozenset[str]]
    """The names of the plain dependencies of each local project."""
    extras: tuple[str, ...]
    """Each extra that one of its projects asks for, such as `trl[peft]`."""


def parse_uv_lock(data: dict[str, Any], path: Path) -> UvLock:
    """Reads a parsed uv.lock, and checks the shape of all that we touch in it."""
    top = schema.Table(data, str(path))
    top.table("manifest").get("members", tuple[str, ...], ())
    releases, dependencies, extras = [], {}, set[str]()
    for package in top.tables("package"):
        name, source = package.get("name", str, ""), package.table("source").names
        version = package.get("version", str, "")
        if not name or not source or ("registry" in source and not parse_version(version)):
            message = f"{path} is no uv.lock: a package lacks its name, version or source."
            raise InputError(message, "Get that file again, or have its maker run `uv lock`.")
        package.tables("wheels")
        package.table("sdist")
        if "registry" in source:
            releases.append((name, version))
        elif "editable" in source or "virtual" in source:
            names = (edge.get("name", str, "") for edge in package.tables("dependencies"))
            dependencies[name] = frozenset(names)
        if "registry" not in source:
            extras.update(_extras_asked_by(package))
    of_bare_root = top.table("manifest").table("dependency-groups")
    for group in of_bare_root.names:
        for line in of_bare_root.tables(group):
            extras.update(_extras_in(line))
    releases.sort(key=lambda release: version_order(release[1]))
    return UvLock(dict(releases), dependencies, tuple(sorted(extras)))


def _extras_asked_by(project: schema.Table) -> Iterator[str]:
    """Some locks record a project's requirements, and others only the edges that came of them."""
    metadata = project.table("metadata")
    lines = metadata.tables("requires-dist") + project.tables("dependencies")
    for sections in (
        metadata.table("requires-dev"),
        project.table("optional-dependencies"),
        project.table("dev-dependencies"),
    ):
        lines += (line for name in sections.names for line in sections.tables(name))
    for line in lines:
        yield from _extras_in(line)


def _extras_in(line: schema.Table) -> Iterator[str]:
    for key in ("extras", "extra"):
        for extra in line.get(key, tuple[str, ...], ()):
            yield f"{line.get('name', str, '')}[{extra}]"
