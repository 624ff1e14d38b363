"""Reads a pylock.toml or a uv.lock, and chooses the variant for a machine."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from studio_installer.formats.published_lock import (
    NotServedError,
    PublishedLock,
    parse_lock,
    select_packages,
)
from studio_installer.inputs.toml_files import read_toml
from studio_installer.model.errors import NeedsPythonError
from studio_installer.model.goal import Goal
from studio_installer.model.host import Host
from studio_installer.model.inputs import Inputs
from studio_installer.model.locks import LockedMachine, LockedStack
from studio_installer.model.markers import environment_marker
from studio_installer.model.project import Feature
from studio_installer.model.request import is_uv_lock
from studio_installer.model.tags import supported_tags
from studio_installer.policy.locks import best_variant, described, not_served, with_backend_of
from studio_installer.policy.pythons import python_series
from studio_installer.project.features import require_known
from studio_installer.util.run import Run
from studio_installer.uv.exporting import export_lock


class _Offer(NamedTuple):
    """A lock's variants for one platform and Python."""

    machines: list[LockedMachine]
    other_hashes: dict[str, tuple[str, ...]]
    misfits: list[str]


def choose_from_lock(
    path: str, wanted: Sequence[Feature], declared: Inputs, goal: Goal, run: Run
) -> LockedStack:
    """Returns the best that a lock has for the goal's machine, or raises with what it serves."""
    project, workspace = goal.config.project, goal.config.workspace
    known = workspace.features if workspace else []
    if is_uv_lock(path):
        require_known(wanted, known, path)
        exported = export_lock(Path(path), declared.features, run)
        lock, chosen = parse_lock(read_toml(exported), exported), []
    else:
        lock = parse_lock(read_toml(Path(path)), Path(path))
        if not (project and project.is_dynamic):
            require_known(wanted, [*known, *lock.features], path)
        # In our own lock, a project's features are resolved already.
        asked = wanted if lock.machines else [*wanted, *declared.features]
        chosen = [feature for feature in asked if feature in lock.features]
        if lock.machines:
            chosen = [feature for feature in chosen if feature not in known]
    offer = _offer(lock, goal.host, chosen)
    if chosen and goal.selection and goal.request.backend == "auto":
        goal = with_backend_of(offer.machines, goal)
    if best := best_variant(offer.machines, goal):
        machine, build = best
        return LockedStack(path, "", build, machine, offer.other_hashes)
    _raise_if_another_python_is_served(path, lock, chosen, goal)
    served = list(map(described, lock.machines)) or list(_served_by_another_tools(lock))
    raise not_served(path, offer.machines, served, " ".join(offer.misfits[:1]), goal)


def _offer(lock: PublishedLock, host: Host, chosen: Sequence[Feature]) -> _Offer:
    offer, tags = _Offer([], {}, []), supported_tags(host)
    for machine, features in _variants(lock, host, chosen):
        try:
            packages, other_hashes = select_packages(lock, host, tags, features)
        except NotServedError as error:
            offer.misfits.append(f"{error}.")
        else:
            offer.machines.append(machine._replace(packages=packages))
            offer.other_hashes.update(other_hashes)
    return offer


def _variants(
    lock: PublishedLock, host: Host, chosen: Sequence[Feature]
) -> Iterator[tuple[LockedMachine, list[Feature]]]:
    """Yields each way to select from a lock. In another tool's, any extra may bring a torch."""
    for machine in lock.machines:
        features = [Feature("extra", machine.extra)] if machine.extra else []
        is_chosen = not chosen or features == list(chosen[-1:])
        if is_chosen and environment_marker(machine.host) == environment_marker(host):
            yield machine, features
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
