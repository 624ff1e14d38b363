"""The interface of a component: something in a venv that does not come from a wheel.

A component only reports which version is wanted, and writes its files. The installer does the rest:
it swaps the files in during the transaction, lists them in the manifest under the component's name,
audits them on every run, and stages the component again if any is damaged.
"""

from pathlib import Path
from typing import NamedTuple, Protocol

from studio_installer.model.evidence import Evidence
from studio_installer.model.goal import Goal
from studio_installer.model.installed import Dist
from studio_installer.model.plan import Plan
from studio_installer.util.run import Run


class ComponentInput(NamedTuple):
    """Everything that the contents of a component may depend on."""

    goal: Goal
    plan: Plan
    evidence: Evidence
    root: Path
    """The venv."""
    run: Run


class Component(Protocol):
    """Something that the installer writes into a venv itself."""

    name: str
    purpose: str
    """One sentence, which `explain` shows."""

    def wanted(self, goal: Goal) -> str | None:
        """Returns the version that the venv should have, or None if it should have none."""

    def is_current(self, installed: Dist, given: ComponentInput) -> bool:
        """Whether the undamaged copy in the venv is what `stage` would write now."""

    def stage(self, folder: Path, given: ComponentInput) -> Dist:
        """Writes the files into a staging folder laid out like a venv. Returns them as a `Dist`."""
