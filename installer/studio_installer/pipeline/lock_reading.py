"""Reads a pylock.toml or a uv.lock, and chooses the variant for a machine."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from studio_installer.formats.published_lock import (
    NotServedError,
    PublishedLock,
    parse_lock,
    select_packages,
)
from studio_installer.formats.uv_lock import parse_uv_lock
from studio_installer.inputs.toml_files import read_toml
from studio_installer.model.errors import ConflictError, InputError, NeedsPythonError
from studio_installer.model.goal import Goal
from studio_installer.model.host import Host
from studio_installer.model.inputs import Inputs
from studio_installer.model.locks import LockedMachine, LockedStack
from studio_installer.model.markers import environment_marker
from studio_installer.model.project import Feature
from studio_installer.model.request import is_uv_lock
from studio_installer.model.tags import supported_tags
from studio_installer.model.versions import public_version, release_numbers
from studio_installer.policy.lock_conflicts import LOCK_AGAIN
from studio_installer.policy.locks import best_variant, described, not_served, with_backend_of
from studio_installer.policy.pythons import python_series
from studio_installer.project.dependencies import names_declared_by
from studio_installer.project.features import require_known
from studio_installer.util.run import Run
from studio_installer.uv.exporting import UNKNOWN_HASH, export_lock


class _Offer(NamedTuple):
    """A lock's variants for one platform and Python."""

    machines: list[LockedMachine]
    other_hashes: dict[str, tuple[str, ...]]
    misfits: list[str]


def choose_from_lock(
    path: str, wanted: Sequence[Feature], declared: Inputs, goal: Goal, run: Run
) -> LockedStack:
    """Returns the best that a lock has for the goal's machine, or raises with what it serves."""
    extras_asked = None
    if is_uv_lock(path):
        lock, extras_asked = _read_uv_lock(Path(path), wanted, declared, goal, run)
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
        if extras_asked is not None:
            machine = machine._replace(extras_asked=extras_asked)
        return LockedStack(path, "", build, machine, offer.other_hashes)
    _raise_if_another_python_is_served(path, lock, chosen, goal)
    served = list(map(described, lock.machines)) or list(_served_by_another_tools(lock))
    raise not_served(path, offer.machines, served, " ".join(offer.misfits[:1]), goal)


def versions_in_uv_lock(path: str) -> dict[str, str]:
    """Returns the releases in a uv.lock, or none if it cannot be read."""
    with contextlib.suppress(InputError):
        versions = parse_uv_lock(read_toml(Path(path)), Path(path)).versions
        return {name: public_version(version) for name, version in versions.items()}
    return {}


def _read_uv_lock(
    path: Path, wanted: Sequence[Feature], declared: Inputs, goal: Goal, run: Run
) -> tuple[PublishedLock, tuple[str, ...]]:
    """Returns the part of a uv.lock that the project needs, and the extras that it asked for."""
    workspace, data = goal.config.workspace, read_toml(path)
    assert workspace is not None
    facts, project = parse_uv_lock(data, path), workspace.project
    if not project.is_dynamic:
        require_known(wanted, workspace.features, path)
    if goal.config.is_lock_implied:
        for each in workspace.selected:
            locked = facts.dependencies.get(each.name, frozenset())
            if not each.is_dynamic and (gone := locked - names_declared_by(each, workspace)):
                raise ConflictError(f"{each.file} no longer asks for {min(gone)}.", LOCK_AGAIN)
    members = [project.name] if project.name else []
    exported = export_lock(data, path, members, declared.features, run)
    return parse_lock(exported, path)._replace(unknown_hash=UNKNOWN_HASH), facts.extras


def _features_to_take(
    lock: PublishedLock, path: str, wanted: Sequence[Feature], declared: Inputs, goal: Goal
) -> list[Feature]:
    """Returns those of a standard lock's extras and groups that this run asks for."""
    workspace = goal.config.workspace
    known = workspace.features if workspace else []
    if not (workspace and workspace.project.is_dynamic):
        require_known(wanted, [*known, *lock.features], path)
    asked = dict.fromkeys([*wanted, *declared.features])
    if not lock.machines:
        return [feature for feature in asked if feature in lock.features]
    # In our own lock, the project's other features are resolved into each variant already.
    variants = [each for each in wanted if each in lock.features and each not in known]
    return [
        *dict.fromkeys([*variants, *(each for each in asked if each in lock.optional_features)])
    ]


def _offer(lock: PublishedLock, host: Host, chosen: Sequence[Feature]) -> _Offer:
    offer, tags = _Offer([], {}, []), supported_tags(host)
    for machine, features in _variants(lock, host, chosen):
        try:
            packages, other_hashes, commits = select_packages(lock, host, tags, features)
        except NotServedError as error:
            offer.misfits.append(_about_glibc(machine.host, host) or f"{error}.")
        else:
            taken = (machine.features[each] for each in features if each in machine.features)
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
    if release_numbers(host.glibc or "2.99") < release_numbers(locked_for.glibc or ""):
        return (
            f"It is locked for glibc {locked_for.glibc} or newer, and this system has {host.glibc}."
        )
    return None


def _variants(
    lock: PublishedLock, host: Host, chosen: Sequence[Feature]
) -> Iterator[tuple[LockedMachine, list[Feature]]]:
    """Yields each way to select from a lock. In another tool's, any extra may bring a torch."""
    variants = [each for each in chosen if each not in lock.optional_features]
    for machine in lock.machines:
        features = [Feature("extra", machine.extra)] if machine.extra else []
        is_chosen = not variants or features == variants[-1:]
        if is_chosen and environment_marker(machine.host) == environment_marker(host):
            yield machine, features + [each for each in chosen if each in machine.features]
    if lock.machines:
        return
    yield LockedMachine(host), list(chosen)
    markers = " ".join(
        str(entry.marker) for entry in lock.document.packages if entry.name == "torch"
    )
    with_torch = [feature for feature in lock.features if f'"{feature.name}" in' in markers]
    if set(with_torch).isdisjoint(chosen):
        yield from ((LockedMachine(host, each.name), [*chosen, each]) for each in with_torch)


def _raise_if_another_python_is_served(
    path: str, lock: PublishedLock, chosen: Sequence[Feature], goal: Goal
) -> None:
    for series in python_series(goal.tables):
        host = goal.host._replace(python=series, markers={})
        if series != goal.host.python_abi and best_variant(
            _offer(lock, host, chosen).machines, goal._replace(host=host)
        ):
            message = (
                f"{path} serves this machine with Python {series}, and not {goal.host.python}."
            )
            raise NeedsPythonError(message, series)


def _served_by_another_tools(lock: PublishedLock) -> Iterator[str]:
    document = lock.document
    yield from (f"torch {entry.version}" for entry in document.packages if entry.name == "torch")
    yield f"Python {document.requires_python or 'of any version'}"
    yield from map(str, document.environments or ())
