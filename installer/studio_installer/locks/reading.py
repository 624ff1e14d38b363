"""Reads a pylock.toml or a uv.lock, and chooses the variant for a machine."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from studio_installer.locks.file_format import (
    NotServedError,
    PublishedLock,
    parse_lock,
    select_packages,
    upload_times,
)
from studio_installer.locks.variants import best_variant, described, not_served, with_backend_of
from studio_installer.model.errors import ConflictError, InputError, NeedsPythonError
from studio_installer.model.goal import Goal
from studio_installer.model.host import Host
from studio_installer.model.inputs import Inputs
from studio_installer.model.locks import LockedMachine, LockedStack
from studio_installer.model.markers import environment_marker
from studio_installer.model.project import ExtraOrGroup
from studio_installer.model.request import is_uv_lock
from studio_installer.model.requirements import Requirements
from studio_installer.model.tags import supported_tags
from studio_installer.model.urls import revision_in
from studio_installer.model.versions import public_version, release_numbers
from studio_installer.project.features import require_known
from studio_installer.project.stale_lock import changes_since
from studio_installer.requirements.lock_conflicts import LOCK_AGAIN
from studio_installer.tables.lookups import python_series
from studio_installer.util.option_values import read_moment
from studio_installer.util.run import Run
from studio_installer.util.toml_files import read_toml
from studio_installer.uv.exporting import UNKNOWN_HASH, export_lock
from studio_installer.uv.lock_file import parse_uv_lock

# Assumed for a host whose glibc is unknown, so that it is never reported as too old.
_ABOVE_ALL_GLIBCS = "2.99"


class _Offer(NamedTuple):
    """A lock's variants for one platform and Python."""

    machines: list[LockedMachine]
    other_hashes: dict[str, tuple[str, ...]]
    misfits: list[str]


def choose_from_lock(
    path: str, wanted: Sequence[ExtraOrGroup], declared: Inputs, goal: Goal, run: Run
) -> LockedStack:
    """Returns a lock's best variant for the goal's machine, or raises, listing what it has."""
    is_stale = False
    if is_uv_lock(path):
        lock, is_stale = _read_uv_lock(Path(path), wanted, declared, goal, run)
        chosen = []
    else:
        lock = parse_lock(read_toml(Path(path)), Path(path))
        chosen = _features_to_take(lock, path, wanted, declared, goal)
    offer = _offer(lock, goal.host, chosen)
    names_variant = any(feature not in lock.optional_features for feature in chosen)
    if names_variant and goal.selection and goal.request.backend == "auto":
        goal = with_backend_of(offer.machines, goal)
    if best := best_variant(offer.machines, goal):
        machine, build = best
        _require_old_enough(lock, machine, path, declared, goal)
        if is_stale:
            # Each requirement with an extra is then resolved in addition to the lock.
            machine = machine._replace(extras_asked=())
        return LockedStack(path, "", build, machine, offer.other_hashes)
    _raise_if_another_python_is_served(path, lock, chosen, goal)
    served = list(map(described, lock.machines)) or list(_describe_other_tools_lock(lock))
    raise not_served(path, offer.machines, served, " ".join(offer.misfits[:1]), goal)


def preferences_from_uv_lock(
    path: str, requirements: Requirements
) -> tuple[dict[str, str], dict[str, str]]:
    """Returns the versions in a uv.lock, and its commit for each git requirement."""
    try:
        lock = parse_uv_lock(read_toml(Path(path)), Path(path))
    except InputError:
        return {}, {}
    commits = {}
    for item in requirements.all:
        commit = lock.commits.get(f"{item.name}@{revision_in(item.url or '')}", "")
        if (item.url or "").startswith("git+") and re.fullmatch(r"[0-9a-f]{40}", commit):
            commits[item.key] = commit
    return {name: public_version(version) for name, version in lock.versions.items()}, commits


def _read_uv_lock(
    path: Path, wanted: Sequence[ExtraOrGroup], declared: Inputs, goal: Goal, run: Run
) -> tuple[PublishedLock, bool]:
    """Returns the part of a uv.lock that the project needs, and whether the lock is stale."""
    workspace = goal.config.workspace
    data = read_toml(path)
    assert workspace is not None
    project = workspace.project
    if not project.is_dynamic:
        require_known(wanted, workspace.features, path)
    change = next(changes_since(parse_uv_lock(data, path), workspace), None)
    if change and goal.config.is_lock_implied:
        raise ConflictError(change, LOCK_AGAIN)
    if change:
        run.events.warning(
            "lock-stale", f"{path} is out of date with its project. {change} {LOCK_AGAIN}"
        )
    members = [project.name] if project.name else []
    exported = export_lock(data, path, members, declared.features, run)
    return parse_lock(exported, path)._replace(unknown_hash=UNKNOWN_HASH), change is not None


def _require_old_enough(
    lock: PublishedLock, machine: LockedMachine, path: str, declared: Inputs, goal: Goal
) -> None:
    """Raises if one of a machine's locked files was uploaded later than `exclude-newer` allows."""
    sources = declared.sources
    cutoff = goal.request.exclude_newer
    if not cutoff:
        cutoff = min(map(read_moment, sources.exclude_newer), default=None)
    if cutoff is None or any(source.exclude_newer for source in sources.named):
        return
    times = upload_times(lock)
    for package in machine.packages:
        uploaded = times.get(package.filename, "")
        if uploaded > cutoff and package.name not in sources.exclude_newer_package:
            message = f"{path} has {package.name} {package.version}, from after {cutoff}."
            raise ConflictError(f"{message} exclude-newer forbids that.", LOCK_AGAIN)


def _features_to_take(
    lock: PublishedLock, path: str, wanted: Sequence[ExtraOrGroup], declared: Inputs, goal: Goal
) -> list[ExtraOrGroup]:
    """Returns the extras and groups of a pylock.toml that this run requests."""
    workspace = goal.config.workspace
    known = workspace.features if workspace else []
    if not (workspace and workspace.project.is_dynamic):
        require_known(wanted, [*known, *lock.features], path)
    requested = dict.fromkeys([*wanted, *declared.features])
    if not lock.machines:
        return [feature for feature in requested if feature in lock.features]
    # In the installer's locks, each variant already includes the project's other features.
    variants = [each for each in wanted if each in lock.features and each not in known]
    optional = [each for each in requested if each in lock.optional_features]
    return list(dict.fromkeys(variants + optional))


def _offer(lock: PublishedLock, host: Host, chosen: Sequence[ExtraOrGroup]) -> _Offer:
    offer = _Offer([], {}, [])
    tags = supported_tags(host)
    for machine, features in _variants(lock, host, chosen):
        try:
            packages, other_hashes, commits = select_packages(lock, host, tags, features)
        except NotServedError as error:
            offer.misfits.append(_about_glibc(machine.host, host) or f"{error}.")
        else:
            taken = [machine.features[each] for each in features if each in machine.features]
            if machine.extras_asked is not None:
                more = (extra for feature in taken for extra in feature.extras_asked)
                machine = machine._replace(extras_asked=(*machine.extras_asked, *more))
            required = {*machine.required}.union(*(feature.required for feature in taken))
            offer.machines.append(
                machine._replace(
                    packages=packages,
                    required=tuple(sorted(required)),
                    commits={**machine.commits, **commits},
                )
            )
            offer.other_hashes.update(other_hashes)
    return offer


def _about_glibc(locked_for: Host, host: Host) -> str | None:
    if release_numbers(host.glibc or _ABOVE_ALL_GLIBCS) < release_numbers(locked_for.glibc or ""):
        return (
            f"It is locked for glibc {locked_for.glibc} or newer, and this system has {host.glibc}."
        )
    return None


def _variants(
    lock: PublishedLock, host: Host, chosen: Sequence[ExtraOrGroup]
) -> Iterator[tuple[LockedMachine, list[ExtraOrGroup]]]:
    """Yields each variant of a lock, with the extras and groups that select it.

    In another tool's lock, any extra or group in a marker of torch may select a variant.
    """
    variants = [each for each in chosen if each not in lock.optional_features]
    for machine in lock.machines:
        features = [ExtraOrGroup("extra", machine.extra)] if machine.extra else []
        is_chosen = not variants or features == variants[-1:]
        if is_chosen and environment_marker(machine.host) == environment_marker(host):
            yield machine, features + [each for each in chosen if each in machine.features]
    if lock.machines:
        return
    yield LockedMachine(host, tools=lock.tools), list(chosen)
    markers = " ".join(
        str(entry.marker) for entry in lock.document.packages if entry.name == "torch"
    )
    with_torch = [feature for feature in lock.features if f'"{feature.name}" in' in markers]
    if set(with_torch).isdisjoint(chosen):
        yield from ((LockedMachine(host, each.name), [*chosen, each]) for each in with_torch)


def _raise_if_another_python_is_served(
    path: str, lock: PublishedLock, chosen: Sequence[ExtraOrGroup], goal: Goal
) -> None:
    for series in python_series(goal.tables):
        host = goal.host._replace(python=series, markers={})
        if series == goal.host.python_abi:
            continue
        if best_variant(_offer(lock, host, chosen).machines, goal._replace(host=host)):
            message = (
                f"{path} serves this machine with Python {series}, and not {goal.host.python}."
            )
            raise NeedsPythonError(message, series)


def _describe_other_tools_lock(lock: PublishedLock) -> Iterator[str]:
    document = lock.document
    yield from (f"torch {entry.version}" for entry in document.packages if entry.name == "torch")
    yield f"Python {document.requires_python or 'of any version'}"
    yield from map(str, document.environments or ())
