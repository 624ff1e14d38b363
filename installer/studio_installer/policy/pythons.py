"""Which versions of Python a goal allows."""

from collections.abc import Iterable, Sequence

from studio_installer.model.errors import InputError, NeedsPythonError
from studio_installer.model.goal import Goal
from studio_installer.model.markers import assumed_full_python
from studio_installer.model.requirements import Requirement
from studio_installer.model.tables import Tables
from studio_installer.model.versions import release_in, satisfies


def full_python(goal: Goal) -> str:
    """Returns the goal's Python in three numbers."""
    return assumed_full_python(goal.host) if goal.config.options.host else goal.python.version


def python_series(tables: Tables) -> list[str]:
    """Returns the versions for which some torch is built, best first.

    The newest comes last, as it is usually ahead of the rest of the stack.
    """
    every = (f"3.{minor}" for minor in range(30, 9, -1))
    newest, *others = (p for p in every if any(release_in(p, r.python) for r in tables.releases))
    return [*others, newest]


def admits_series(limits: Iterable[Requirement], series: str) -> bool:
    """Whether some release of a version such as 3.12 meets every limit."""
    specifier = ",".join(limit.specifier for limit in limits)
    return any(satisfies(f"{series}.{patch}", specifier) for patch in (99, *range(30)))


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
            raise NeedsPythonError(message, series)
    raise InputError(f"{message} No supported Python fits.", "Widen that requires-python.")
