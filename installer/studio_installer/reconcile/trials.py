"""What the search for releases that work asks for, and what it learns."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from studio_installer.model.errors import UnresolvableError
from studio_installer.model.evidence import Step, StepFailure
from studio_installer.model.packages import PackageFile
from studio_installer.model.plan import Plan
from studio_installer.model.requirements import Requirement

Limits = Mapping[str, str]
"""A specifier for each of some packages."""


class Trial(NamedTuple):
    """What running some checks on a plan showed."""

    plan: Plan
    failure: StepFailure | None = None
    """The first, if there was one."""
    passed: tuple[Step, ...] = ()
    blamed: tuple[str, ...] = ()
    """The packages in that failure's traceback, likeliest first."""
    nearby: tuple[str, ...] = ()
    """The packages that the failing function was using."""
    imported: frozenset[str] = frozenset()
    """The packages that the checks imported."""


class Trials(Protocol):
    """The effects that the search needs. None of them leaves a trace in the venv."""

    def releases(self, names: Iterable[str]) -> Mapping[str, Sequence[PackageFile]]:
        """Returns one file for each release of some packages, with its upload time if known."""

    def dependencies(self, name: str, version: str) -> Sequence[Requirement]:
        """Returns what a release requires."""

    def plan_within(self, base: Plan, limits: Limits) -> Plan | UnresolvableError:
        """Returns the plan nearest to `base` within the limits, with no new source build."""

    def run(self, plan: Plan, steps: Sequence[Step], *, to_the_end: bool = False) -> Trial | None:
        """Runs checks on a plan, by default up to the first failure.

        Returns None if its packages cannot be fetched.
        """

    def say(self, message: str) -> None:
        """Tells the user what is being tried."""
