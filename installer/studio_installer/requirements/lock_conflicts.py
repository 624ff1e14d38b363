"""Finds the requirements, sources and rules that a lock file does not satisfy."""

import re
from collections.abc import Iterator, Mapping, Sequence
from urllib.parse import unquote

from studio_installer.model.credentials import without_credentials
from studio_installer.model.errors import ConflictError
from studio_installer.model.locks import LockedMachine, LockedStack
from studio_installer.model.names import normalize
from studio_installer.model.packages import LockedPackage
from studio_installer.model.requirements import PROJECT, Requirement, Requirements
from studio_installer.model.sources import SourceOptions, is_default_index
from studio_installer.model.urls import filename_of, fragment_value, local_path
from studio_installer.model.versions import satisfies

_SHOWN = 5
LOCK_AGAIN = "Ask its author to lock again, or pass --lock none to resolve without it."


def unmet_requirements(stack: LockedStack, wanted: Requirements) -> list[Requirement]:
    """Returns the requirements whose package is locked at another version or URL."""
    locked = {package.name: package for package in stack.machine.packages}
    overridden = {item.name for item in wanted.overrides}
    others = (item for item in (*wanted.direct, *wanted.constraints) if item.name not in overridden)
    return [
        item
        for item in dict.fromkeys((*wanted.overrides, *others))
        if item.name in locked
        and item.origin not in (PROJECT, stack.path)
        and not _meets(locked[item.name], item, stack.machine.commits)
    ]


def require_lock_obeys(stack: LockedStack, wanted: Requirements, sources: SourceOptions) -> None:
    """Raises if the lock violates a non-optional requirement or a package's specified source."""
    locked = {package.name: package for package in stack.machine.packages}
    unmet = [item for item in unmet_requirements(stack, wanted) if not item.optional]
    lines = [
        f"{item.origin} asks for {without_credentials(item.line)}, and the lock has "
        f"{_described(locked[item.name])}."
        for item in unmet
    ]
    by_url = {item.name for item in wanted.all if item.url}
    replaced = (item for item in wanted.install if item.origin == PROJECT and item.name in locked)
    lines += [
        f"{item.name} is a local project, and the lock has another package of that name."
        for item in replaced
    ]
    lines += _from_other_indexes({name: locked[name] for name in locked.keys() - by_url}, sources)
    if lines:
        message = "\n  ".join([f"{stack.path} does not meet what is asked for:", *lines[:_SHOWN]])
        raise ConflictError(message, LOCK_AGAIN)


def not_locked(machine: LockedMachine, wanted: Sequence[Requirement]) -> list[Requirement]:
    """Returns the requirements whose package, or one of whose extras, the lock does not have."""
    locked = {package.name for package in machine.packages}

    def is_missing(item: Requirement) -> bool:
        if item.name not in locked:
            return item.name not in machine.left_out
        if machine.extras_asked is None:
            return False
        return not extras_in([item]).issubset(machine.extras_asked)

    return [
        item
        for item in wanted
        if item.name not in ("", "torch") and item.origin != PROJECT and is_missing(item)
    ]


def extras_in(requirements: Sequence[Requirement]) -> set[str]:
    """Returns each extra that the requirements ask for, in the form `trl[peft]`."""
    return {f"{item.name}[{normalize(extra)}]" for item in requirements for extra in item.extras}


def _meets(package: LockedPackage, item: Requirement, commits: Mapping[str, str]) -> bool:
    if item.url is None:
        return not package.version or satisfies(package.listed_version, item.specifier)
    if (fragment_value(item.url, "subdirectory") or "") != (package.subdirectory or ""):
        return False
    if package.kind == "vcs":
        return item.url.startswith("git+") and _is_same_revision(package, item, commits)
    if path := local_path(item.url):
        # A local wheel is often locked on one machine and found in another folder on the next.
        return path == local_path(package.url) or path.name == package.filename
    return _comparable_url(item.url) == _comparable_url(package.url)


def _is_same_revision(
    package: LockedPackage, item: Requirement, commits: Mapping[str, str]
) -> bool:
    address = _comparable_url((item.url or "").removeprefix("git+"))
    host, _, path = address.partition("/")
    path, _, revision = path.partition("@")
    if f"{host}/{path}".removesuffix(".git") != _comparable_url(package.url).removesuffix(".git"):
        return False
    is_hash = re.fullmatch(r"[0-9a-f]{7,40}", revision) is not None
    if is_hash and (package.commit or "").startswith(revision):
        return True
    if package.commit in commits.values():
        return item.key in commits or f"{item.name}@{revision}" in commits
    # The lock does not record which branch or tag its commit came from.
    return not is_hash


def _from_other_indexes(
    locked: Mapping[str, LockedPackage], sources: SourceOptions
) -> Iterator[str]:
    for source in sources.with_role("bound-index", "bound-links"):
        package = locked.get(source.packages[0])
        is_comparable = source.url.startswith("http") and not is_default_index(source.url)
        if not package or not is_comparable:
            continue
        if package.kind in ("archive", "vcs", "directory"):
            yield f"{package.name} is bound to an index, and the lock has {_described(package)}."
        elif package.source and _comparable_url(package.source) != _comparable_url(source.url):
            yield (
                f"{package.name} is bound to {without_credentials(source.url)}, and the lock has "
                f"it from {package.source}."
            )


def _comparable_url(url: str) -> str:
    """Returns a URL without its scheme, user and fragment, and with its path unescaped."""
    rest = without_credentials(url).partition("#")[0].partition("://")[2]
    host, slash, path = rest.partition("/")
    return f"{host.rpartition('@')[2].lower()}{slash}{unquote(path)}".rstrip("/")


def _described(package: LockedPackage) -> str:
    if package.kind == "vcs":
        return f"{package.url} at {package.commit!s:.12}"
    return package.listed_version if package.is_listed else filename_of(package.url)
