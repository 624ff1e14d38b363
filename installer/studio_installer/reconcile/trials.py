"""The interface through which the search resolves and tests plans, and the result of a trial."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from studio_installer.model.errors import UnresolvableError
from studio_installer.model.evidence import Step, StepFailure
from studio_installer.model.packages import PackageFile
from studio_installer.model.plan import Plan
from studio_installer.model.requirements import Requirement

Limits = Mapping[str, str]
"""Maps package names to version specifiers."""


class Trial(NamedTuple):
    """The result of running some checks on a plan."""

    plan: Plan
    failure: StepFailure | None = None
    """The first failure, or None if the checks passed."""
    passed: tuple[Step, ...] = ()
    blamed: tuple[str, ...] = ()
    """The packages in that failure's traceback, likeliest first."""
    nearby: tuple[str, ...] = ()
    """The packages that the failing function was using."""
    imported: frozenset[str] = frozenset()
    """The packages that the checks imported."""


class Trials(Protocol):
    """The operations with side effects that the search needs. None leaves a trace in the venv."""

    def releases(self, names: Iterable[str]) -> Mapping[str, Sequence[PackageFile]]:
        """Returns one file for each release of the packages, with its upload time if known."""

    def dependencies(self, name: str, version: str) -> Sequence[Requirement]:
        """Returns what a release requires."""

    def plan_within(self, base: Plan, limits: Limits) -> Plan | UnresolvableError:
        """Returns the plan nearest to `base` within the limits, with no new source build."""

    def run(self, plan: Plan, steps: Sequence[Step], *, to_the_end: bool = False) -> Trial | None:
        """Runs checks on a plan, by default up to the first failure.

        Returns None if its packages cannot be fetched.
        """

    def say(self, message: str) -> None:
        """Shows the user what is being tried."""
