"""Checks Python versions against requirements, picks one to fetch, and handles a switch."""

import re
from collections.abc import Iterable, Sequence

from studio_installer.model.errors import InputError, NeedsPythonError
from studio_installer.model.goal import CurrentState, Goal
from studio_installer.model.host import Host, Interpreter
from studio_installer.model.installed import Dist, Inventory, Problem
from studio_installer.model.markers import assumed_full_python
from studio_installer.model.plan import Plan
from studio_installer.model.pythons import PythonDownload
from studio_installer.model.requirements import Requirement
from studio_installer.model.tables import Tables
from studio_installer.model.versions import release_numbers, satisfies
from studio_installer.tables.lookups import python_series

# The patch numbers to test for a minor version. 99 stands for its latest release.
_PATCHES = (99, *range(30))


def full_python(goal: Goal) -> str:
    """Returns the goal's full Python version, such as `3.12.4`."""
    return assumed_full_python(goal.host) if goal.config.host_file else goal.python.version


def admits_series(limits: Iterable[Requirement], series: str) -> bool:
    """Whether any patch release of a minor version, such as 3.12, satisfies all the limits."""
    return any(satisfies(f"{series}.{patch}", _joined(limits)) for patch in _PATCHES)


def require_python_fits(limits: Sequence[Requirement], goal: Goal) -> None:
    """Raises if a `requires-python` excludes the goal's Python."""
    version = full_python(goal)
    unmet = next((limit for limit in limits if not satisfies(version, limit.specifier)), None)
    if unmet is None:
        return
    have = version.removesuffix(".99")
    message = f"{unmet.origin} needs Python {unmet.specifier}, and this is Python {have}."
    for series in python_series(goal.tables):
        if admits_series(limits, series):
            raise NeedsPythonError(message, series, specifier=_joined(limits))
    raise InputError(f"{message} No supported Python fits.", "Widen that requires-python.")


def refuse_known_bad_python(goal: Goal) -> None:
    """Raises if the tables list the goal's Python release as one on which torch fails."""
    if goal.request.no_torch or goal.config.host_file:
        return
    python = goal.python
    for row in goal.tables.bad_pythons:
        if row.version == python.version:
            message = f"Python {row.version} has a fault: {row.reason}"
            raise NeedsPythonError(message, python.short)


def pinned_release(line: str) -> str | None:
    """Returns the version in a line of `.python-version`, such as `3.12.4` in `cpython@3.12.4`."""
    match = re.fullmatch(r"(?:cpython[-@]?|python)?(3\.\d{1,3}(?:\.\d{1,3})?t?)", line)
    return match[1] if match else None


def pinned_series(line: str) -> str | None:
    """Returns the minor version in a line of `.python-version`, such as `3.12` or `3.14t`."""
    release = pinned_release(line)
    return release and re.sub(r"^(3\.\d+)\.\d+", r"\1", release)


def is_version(wanted: str) -> bool:
    """Whether a value of --python is a version."""
    return bool(release_numbers(_without_prefix(wanted)))


def version_for_other_machine(wanted: str) -> str:
    """Returns the version in a value of --python, such as `3.12` in `python3.12`."""
    version, _, _ = _without_prefix(wanted).partition("-")
    if not re.fullmatch(r"3\.\d{1,3}(\.\d{1,3})?t?", version):
        message = f"For another machine, --python takes a version, and not '{wanted}'."
        raise InputError(message, "Write it like 3.12.")
    return version


def python_to_lock_for(
    wanted: str | None, preferred: Iterable[str], limits: Sequence[Requirement], tables: Tables
) -> str:
    """Returns the Python version to lock for: that of --python, or the first within the limits.

    The `preferred` versions are tried before those in the tables.
    """
    if wanted:
        return version_for_other_machine(wanted)
    series = python_series(tables)
    fitting = (each for each in (*preferred, *series) if admits_series(limits, each.rstrip("t")))
    return next(fitting, series[0])


def matches(python: Interpreter | PythonDownload, wanted: str) -> bool:
    """Whether a Python matches a request such as `3.12`, `3.14t` or `python3.12.4`.

    The request may include a platform, as in `cpython-3.12-macos-aarch64`.
    """
    version, _, platform = _without_prefix(wanted).partition("-")
    same_arch = not platform or python.arch in platform.split("-")
    same_threading = version.endswith("t") == bool(python.abi)
    is_that_release = f"{python.version}.".startswith(f"{version.rstrip('t')}.")
    return same_arch and same_threading and is_that_release


def best_download(
    downloads: Iterable[PythonDownload],
    wanted: str,
    host: Host,
    tables: Tables,
    specifier: str = "",
) -> PythonDownload | None:
    """Returns the newest download of a version such as 3.12 for a host, or None if there is none.

    A release that the tables list as bad is chosen only if no other fits.
    """
    # Use the processor's architecture, even if an emulated Intel Python or a 32-bit one is running.
    arch = "aarch64" if host.emulated else {"x86": "x86_64"}.get(host.arch, host.arch)
    libc = "none" if host.os != "linux" else "musl" if host.musl else "gnu"
    bad = {row.version for row in tables.bad_pythons}
    fitting = [
        each
        for each in downloads
        if (each.os, each.arch, each.libc) == (host.os, arch, libc)
        and matches(each, wanted)
        and satisfies(each.version, specifier)
    ]
    return max(
        fitting,
        key=lambda each: (each.version not in bad, release_numbers(each.version)),
        default=None,
    )


def predicted(download: PythonDownload, running: Interpreter) -> Interpreter:
    """Returns the `Interpreter` that a download is expected to be, before it is fetched."""
    markers = running.markers | {
        "python_version": download.short.rstrip("t"),
        "python_full_version": download.version,
        "implementation_name": "cpython",
        "implementation_version": download.version,
        "platform_python_implementation": "CPython",
    }
    return running._replace(
        version=download.version,
        abi=download.abi,
        implementation="cpython",
        arch=download.arch,
        markers=markers,
        to_fetch=download,
    )


def after_python_change(current: CurrentState, python: Interpreter) -> CurrentState:
    """Returns the current state, adjusted for a venv that is about to switch to this Python.

    The change is recorded as a problem to repair. With another minor version, none of the installed
    packages can stay.
    """
    old, inventory = current.existing_python, current.inventory
    if old is None or old == python:
        return current
    problem = Problem(
        "python-changed", None, f"it moves from Python {old.short} to {python.version}"
    )
    if old.short != python.short:
        current = current._replace(manifest=None)
        stale = (*inventory.stale, *inventory.components.values())
        inventory = Inventory(stale=stale, superseded=tuple(inventory.dists.values()))
    return current._replace(
        existing_python=python,
        scaffold=current.scaffold._replace(needs_rebuild=True),
        inventory=inventory._replace(problems=(problem, *inventory.problems)),
    )


def lost_packages(current: CurrentState, plan: Plan) -> list[Dist]:
    """Returns the packages installed by hand for the previous Python that the plan lacks."""
    accounted = {*current.saved.versions, *plan.versions}
    return [dist for dist in current.inventory.superseded if dist.name not in accounted]


def _joined(limits: Iterable[Requirement]) -> str:
    return ",".join(limit.specifier for limit in limits)


def _without_prefix(wanted: str) -> str:
    return wanted.removeprefix("cpython-").removeprefix("python")
