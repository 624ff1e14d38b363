"""Reads and writes a `pylock.toml` for many machines.

A lock written by the installer also records which machine each extra is for. Locks from other tools
can be read too.
"""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import timezone
from pathlib import Path
from typing import Any, NamedTuple

from packaging import pylock
from packaging.markers import Marker, default_environment
from packaging.tags import Tag
from packaging.utils import canonicalize_name

from studio_installer.locks.machines_table import dump_machine, parse_machine
from studio_installer.model.credentials import in_all_text, without_credentials
from studio_installer.model.errors import InputError
from studio_installer.model.host import Host
from studio_installer.model.locks import LockedMachine
from studio_installer.model.markers import environment_marker, marker_environment
from studio_installer.model.packages import LockedPackage
from studio_installer.model.project import ExtraOrGroup
from studio_installer.model.requirements import HASH_ALGORITHMS
from studio_installer.model.tools import LockedTool
from studio_installer.model.urls import filename_of, local_path
from studio_installer.state.tool_records import dump_tool, parse_tool
from studio_installer.state.venv_lock import LOCK_VERSION, TOOL, lock_entry, lock_text
from studio_installer.util.fields import Fields, MalformedError, check_format
from studio_installer.util.files import absolute, as_url

MACHINES_FORMAT = 2
"""A lock without native tools is written as format 1, which older installers read too."""


class PublishedLock(NamedTuple):
    """A parsed lock file."""

    document: pylock.Pylock
    folder: Path
    machines: tuple[LockedMachine, ...]
    """The machines it was locked for, without their packages. Empty for another tool's lock."""
    unknown_hash: str = ""
    """A placeholder SHA-256 that marks files whose hash is unknown until they are downloaded."""
    tools: tuple[LockedTool, ...] = ()
    """The native tools of all its machines, or of the venv whose own lock this is."""

    @property
    def features(self) -> list[ExtraOrGroup]:
        """The extras and groups that its markers may test."""
        groups = [*(self.document.dependency_groups or ()), *(self.document.default_groups or ())]
        extras = [ExtraOrGroup("extra", name) for name in self.document.extras or ()]
        return extras + [ExtraOrGroup("group", canonicalize_name(name)) for name in groups]

    @property
    def optional_features(self) -> set[ExtraOrGroup]:
        """The project's extras and groups that are locked, but installed only on request."""
        return {feature for machine in self.machines for feature in machine.features}


class Selected(NamedTuple):
    """A lock's packages for one machine."""

    packages: tuple[LockedPackage, ...]
    other_hashes: dict[str, tuple[str, ...]]
    commits: dict[str, str]
    """The commit for each `NAME@REVISION`, where the lock records the requested branch or tag."""


class NotServedError(ValueError):
    """A lock has no complete set of packages for a machine. The message says why."""


def parse_lock(data: Mapping[str, Any], path: Path) -> PublishedLock:
    """Validates a lock's TOML data. Its relative paths start from the folder of `path`."""
    try:
        document = pylock.Pylock.from_dict(data)
        tool_table = Fields((document.tool or {}).get(TOOL, {}))
        check_format({"format": tool_table.optional("format", int)}, MACHINES_FORMAT, path)
        tools = tuple(map(parse_tool, tool_table.items("tools", dict)))
        machines = tuple(
            parse_machine(each, tools, str(path)) for each in tool_table.tables("machines")
        )
    except (pylock.PylockValidationError, MalformedError, RecursionError) as error:
        fix = "Get that file again, or have its maker write it again."
        raise InputError(f"{path} is not a valid pylock.toml: {error!s:.300}.", fix) from error
    return PublishedLock(document, path.parent, machines, tools=tools)


def select_packages(
    lock: PublishedLock, host: Host, tags: Sequence[Tag], features: Iterable[ExtraOrGroup]
) -> Selected:
    """Returns the file of each package that a host gets with the given extras and groups."""
    environment: Any = {**default_environment(), **marker_environment(host)}
    environment.pop("extra")
    features = list(features)
    groups = [each.name for each in features if each.kind == "group"]
    try:
        pairs = list(
            lock.document.select(
                environment=environment,
                tags=tags,
                extras=[each.name for each in features if each.kind == "extra"],
                dependency_groups=[*(lock.document.default_groups or ()), *groups],
            )
        )
    except (pylock.PylockSelectError, ValueError, KeyError) as error:
        raise NotServedError(str(error).partition(" at packages[")[0]) from error
    packages, other_hashes, commits = [], {}, {}
    for entry, source in pairs:
        package = _package(entry, source, lock.folder)
        if package.sha256 == lock.unknown_hash and package.sha256:
            package = package._replace(sha256=None)
        elif package.sha256 is None and not package.is_source_tree:
            other_hashes[package.url] = _usable_hashes(entry.name, getattr(source, "hashes", {}))
        if isinstance(source, pylock.PackageVcs) and source.requested_revision:
            commits[f"{entry.name}@{source.requested_revision}"] = source.commit_id
        packages.append(package)
    return Selected(tuple(sorted(packages)), other_hashes, commits)


def upload_times(lock: PublishedLock) -> dict[str, str]:
    """Returns the upload time in UTC of each file for which the lock has one, by file name."""
    times = {}
    for entry in lock.document.packages:
        for file in (*(entry.wheels or ()), entry.sdist):
            if file and file.upload_time:
                uploaded = file.upload_time.astimezone(timezone.utc)
                times[file.filename] = uploaded.isoformat(timespec="seconds")
    return times


def write_published_lock(machines: Sequence[LockedMachine], folder: Path) -> bytes:
    """Returns one lock for all machines, in which each package's marker selects its machines."""
    uses: dict[tuple[str, ...], list[tuple[LockedMachine, LockedPackage]]] = defaultdict(list)
    for machine in machines:
        for package in machine.packages:
            uses[_identity(package)].append((machine, package))
    entries = [
        replace(
            _entry([package for _, package in uses[identity]], folder),
            marker=_marker(identity[0], [machine for machine, _ in uses[identity]], machines),
        )
        for identity in sorted(uses)
    ]
    environments = dict.fromkeys(environment_marker(machine.host) for machine in machines)
    features = {feature for machine in machines for feature in machine.features}
    features.update(ExtraOrGroup("extra", machine.extra) for machine in machines if machine.extra)
    extras = sorted(canonicalize_name(each.name) for each in features if each.kind == "extra")
    groups = sorted(each.name for each in features if each.kind == "group")
    tools: list[LockedTool] = []
    for machine in machines:
        tools += [each for each in machine.tools if each not in tools]
    tool = {"format": 1, "machines": [dump_machine(each, tools) for each in machines]}
    if tools:
        tool |= {"format": MACHINES_FORMAT, "tools": list(map(dump_tool, tools))}
    return lock_text(
        pylock.Pylock(
            lock_version=LOCK_VERSION,
            created_by=TOOL,
            environments=[Marker(text) for text in environments],
            extras=extras or None,
            dependency_groups=groups or None,
            packages=entries,
            tool={TOOL: tool},
        )
    )


def _package(entry: pylock.Package, source: Any, folder: Path) -> LockedPackage:
    # The standard prefers a file's path to its URL. The URL is used if the path does not exist.
    path, url = getattr(source, "path", None), getattr(source, "url", None)
    if path is not None and (url is None or os.path.exists(absolute(path, folder))):
        url = as_url(absolute(path, folder))
    assert url is not None
    package = LockedPackage(
        name=entry.name,
        version=str(entry.version or ""),
        kind="archive",
        url=url,
        subdirectory=getattr(source, "subdirectory", None),
    )
    if isinstance(source, pylock.PackageDirectory):
        return package._replace(kind="directory", editable=bool(source.editable))
    if isinstance(source, pylock.PackageVcs):
        if source.type != "git":
            message = f"The lock takes {entry.name} from {source.type}, which is not supported."
            raise InputError(message, "Use git, or an archive.")
        return package._replace(kind="vcs", commit=source.commit_id)
    package = package._replace(
        url=url.partition("#")[0],
        filename=_safe_name(getattr(source, "filename", None) or filename_of(url), entry.name),
        sha256=_sha256(entry.name, source.hashes),
        size=source.size,
    )
    if isinstance(source, pylock.PackageArchive):
        return package
    package = package._replace(
        kind="wheel" if package.is_wheel else "sdist", source=entry.index or ""
    )
    if not package.version:
        stem = package.filename.removesuffix(".tar.gz").removesuffix(".zip")
        version = stem.split("-")[1] if package.is_wheel else stem.rpartition("-")[2]
        package = package._replace(version=version)
    return package


def _safe_name(filename: str, package: str) -> str:
    """Returns a file name after checking it, as it becomes part of a path in the cache."""
    if filename in ("", ".", "..") or set(filename) & set("/\\:\0"):
        raise InputError(f"The lock's file of {package} has no usable name.", "Correct the lock.")
    return filename


def _sha256(package: str, hashes: Mapping[str, str]) -> str | None:
    digest = hashes.get("sha256")
    if digest is not None and not re.fullmatch(r"[0-9a-fA-F]{64}", digest):
        raise InputError(f"The lock's hash of {package} is no SHA-256.", "Correct the lock.")
    return digest.lower() if digest else None


def _usable_hashes(package: str, hashes: Mapping[str, str]) -> tuple[str, ...]:
    for name in HASH_ALGORITHMS:
        if name in hashes:
            return (f"{name}:{hashes[name].lower()}",)
    raise InputError(f"The lock has no hash of {package} that can be checked.", "Add a sha256.")


def _identity(package: LockedPackage) -> tuple[str, ...]:
    """Returns the key by which packages share a lock entry.

    Wheels of one release share one only if they are from the same source, as two indexes can have
    different files of the same name.
    """
    place = package.source if package.kind == "wheel" else f"{package.url} {package.commit}"
    return package.name, package.listed_version, package.kind, place


def _entry(copies: Sequence[LockedPackage], folder: Path) -> pylock.Package:
    def entry_of(package: LockedPackage) -> pylock.Package:
        # A size is known only of some files in some runs, and the lock's bytes must not vary.
        package = in_all_text(without_credentials, package)._replace(size=None)
        return lock_entry(package, _relative(package.url, folder))

    first, *others = (entry_of(package) for package in copies)
    if not copies[0].is_listed:
        return first
    wheels = {wheel.filename: wheel for entry in (first, *others) for wheel in entry.wheels or ()}
    source = copies[0].source
    index = without_credentials(source) if source.startswith(("http", "${")) else None
    return replace(first, index=index, wheels=[wheels[name] for name in sorted(wheels)] or None)


def _relative(url: str, folder: Path) -> str | None:
    """Returns the path to record for a local file or folder, or None for a remote URL.

    It is relative to the lock's folder for a source folder, and for a file that is inside the
    lock's folder, so that they can be moved together.
    """
    path = local_path(url)
    if path is None:
        return None
    with contextlib.suppress(ValueError):
        if path.is_dir() or path.is_relative_to(folder):
            return Path(os.path.relpath(path, folder)).as_posix()
    return path.as_posix()


def _marker(
    name: str, selected: Sequence[LockedMachine], machines: Sequence[LockedMachine]
) -> Marker | None:
    """Returns the marker for a package that the `selected` machines get, or None if all always do.

    On some of them, the package may be installed only with an extra or a group.
    """
    always: list[LockedMachine] = []
    on_request: dict[ExtraOrGroup, list[LockedMachine]] = defaultdict(list)
    for machine in selected:
        features = [each for each, locked in machine.features.items() if name in locked.added]
        for feature in features:
            on_request[feature].append(machine)
        if not features:
            always.append(machine)
    terms = [_for_machines(always, machines)] if always else []
    for feature in sorted(on_request):
        variable = "extras" if feature.kind == "extra" else "dependency_groups"
        test = f"'{feature.name}' in {variable}"
        where = _for_machines(on_request[feature], machines)
        terms.append(f"({test} and ({where}))" if where else test)
    return Marker(" or ".join(terms)) if all(terms) else None


def _for_machines(selected: Sequence[LockedMachine], machines: Sequence[LockedMachine]) -> str:
    """Returns a short marker that is true only for the `selected` machines, or "" for all."""

    def pairs(some: Iterable[LockedMachine]) -> set[tuple[str, str]]:
        return {(environment_marker(machine.host), machine.extra) for machine in some}

    included = pairs(selected)
    excluded = pairs(machines) - included
    if not excluded:
        return ""
    terms = set()
    for environment, extra in included:
        if all(extra != other for _, other in excluded):
            terms.add(f"'{extra}' in extras")
        elif all(environment != other for other, _ in excluded):
            terms.add(f"({environment})")
        else:
            terms.add(f"({environment} and '{extra}' in extras)")
    return " or ".join(sorted(terms))
