"""The results that commands return, and the notices that they report while they run."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from studio_installer.model.evidence import Capability
from studio_installer.model.facts import Facts
from studio_installer.model.installed import Hook, Problem
from studio_installer.model.layout import Venv
from studio_installer.model.plan import Exclusion, Held
from studio_installer.model.torch import TorchBuild

StageName = Literal[
    "bootstrap",
    "recover",
    "detect",
    "inspect",
    "select",
    "resolve",
    "stage",
    "publish",
    "probe",
    "verify",
    "commit",
]


class Notice(NamedTuple):
    """A warning, or a decision on some topic."""

    topic: Literal["warning", "torch", "project", "rejected", "rule", "change"]
    message: str
    rule: str | None = None


class Summary(NamedTuple):
    """The fields that every result event has."""

    build: TorchBuild | None = None
    packages: Mapping[str, str] = {}
    skipped: tuple[Exclusion, ...] = ()
    changed: tuple[str, ...] = ()
    problems: tuple[Problem, ...] = ()
    runtime: Facts = {}
    venv: Venv | None = None
    capabilities: Mapping[str, Capability] = {}
    held: tuple[Held, ...] = ()
    hooks: tuple[Hook, ...] = ()


class Installed(NamedTuple):
    """The result of `install` and `rollback`."""

    summary: Summary
    verified: str
    rolled_back: bool = False


class PlanRow(NamedTuple):
    """What an install would do about one package."""

    action: Literal["install", "replace", "repair", "remove", "ask for"]
    name: str
    version: str


class Planned(NamedTuple):
    """The result of `plan`."""

    summary: Summary
    resolved: bool
    rows: tuple[PlanRow, ...] = ()


class Checked(NamedTuple):
    """The result of `check`."""

    summary: Summary
    repair_command: str


class Printed(NamedTuple):
    """The result of a command whose output is text."""

    text: str
    summary: Summary = Summary()
    host_file: Mapping[str, object] | None = None


CommandResult = Installed | Planned | Checked | Printed
