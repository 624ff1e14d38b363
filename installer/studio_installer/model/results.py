"""The results that commands return, and the notices that they report while they run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from studio_installer.model.evidence import Capability
from studio_installer.model.facts import Facts
from studio_installer.model.installed import Hook, Problem
from studio_installer.model.layout import Venv
from studio_installer.model.plan import Exclusion, Held
from studio_installer.model.request import Request
from studio_installer.model.requirements import Addon
from studio_installer.model.tools import LockedTool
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
    "tools",
    "step",
    "probe",
    "verify",
    "commit",
]


WarningId = Literal[
    "addon",
    "build-pinned",
    "check-failed",
    "conda",
    "cooldown",
    "hardware",
    "held",
    "input",
    "left-out",
    "lock-incomplete",
    "lock-local-files",
    "lock-name",
    "lock-stale",
    "not-repaired",
    "option-ignored",
    "outdated",
    "own-build",
    "python",
    "recovered",
    "release-withdrawn",
    "replaced",
    "retrying",
    "rule",
    "set-aside",
    "setting",
    "shared-files",
    "shell",
    "source-unreachable",
    "start-up-hook",
    "tool",
    "tools-damaged",
    "torch",
    "unknown-extra",
    "update",
    "url-dependency",
]
"""What a warning is about. Wizards rely on these, and docs/wizards.md describes each."""


class Decision(NamedTuple):
    """Something that the installer decided, for the `decision` event."""

    topic: Literal["torch", "project", "rejected", "rule", "change", "request", "tool", "step"]
    message: str
    rule: str | None = None


class Caution(NamedTuple):
    """Something that the user should know, for the `warning` event."""

    id: WarningId
    message: str


Notice = Decision | Caution


class Change(NamedTuple):
    """A package that was added, replaced or removed. A version is None where there is none."""

    name: str
    before: str | None
    after: str | None


class StartHint(NamedTuple):
    """How the user starts a studio."""

    studio: str
    command: str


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
    changes: tuple[Change, ...] = ()
    """Unlike `changed`, this leaves out repairs and the installer's own files."""
    tools: tuple[LockedTool, ...] = ()
    addons: tuple[Addon, ...] = ()
    env: Mapping[str, str] = {}
    """The variables that the venv's Python sets."""
    start: StartHint | None = None

    @property
    def has_news(self) -> bool:
        """Whether the run changed or repaired anything."""
        return bool(self.changed or self.changes or self.problems)


class Installed(NamedTuple):
    """The result of a command that may change the venv."""

    summary: Summary
    verified: str
    state: Literal["ready", "rolled back", "adopted"] = "ready"
    earlier_capabilities: Mapping[str, Capability] | None = None
    """What the venv could do before this run. None if it is new."""


class PlanRow(NamedTuple):
    """What an install would do about one package."""

    action: Literal["install", "replace", "repair", "remove", "ask for"]
    name: str
    version: str


class Sizes(NamedTuple):
    """What an install would cost, and the room that there is for it, in bytes."""

    download: int
    disk: int
    """An estimate of how much the cache and the venv grow together."""
    free: int | None
    """On the venv's disk. None when planning for another machine."""


class Choice(NamedTuple):
    """Something that a wizard may let its user choose."""

    kind: Literal["backend", "with", "extra", "tool"]
    name: str
    selected: bool
    reason: str | None = None
    """Why it cannot be chosen on this machine. None if it can."""


class Planned(NamedTuple):
    """The result of `plan`."""

    summary: Summary
    resolved: bool
    rows: tuple[PlanRow, ...] = ()
    choices: tuple[Choice, ...] = ()
    sizes: Sizes | None = None


class Action(NamedTuple):
    """A whole command line of the installer, with a title for its button."""

    title: str
    arguments: tuple[str, ...]


class Offer(NamedTuple):
    """Something that `check` proposes to do about a venv."""

    action: Action
    command: str
    """The action as the user would type it."""
    effects: tuple[str, ...]
    """What it would change."""


class Checked(NamedTuple):
    """The result of `check`."""

    summary: Summary
    repair_command: str | None
    """None for an environment that the installer does not change, such as conda's."""
    offers: tuple[Offer, ...] = ()


class Outdated(NamedTuple):
    """A package that has a newer release."""

    name: str
    version: str
    newest: str
    reason: str | None
    """Why `upgrade` would not take that release. None if nothing is known to hold it back."""


class Listed(NamedTuple):
    """The result of `list`."""

    summary: Summary
    request: Request
    text: str
    outdated: tuple[Outdated, ...] | None = None


class Launch(NamedTuple):
    """The result of `run`: a program that is to be started once the installer has let go."""

    installed: Installed
    command: tuple[str, ...]
    environment: Mapping[str, str]
    folder: str | None = None
    """Where the program runs, if not in the working folder."""
    url: str | None = None
    """The address at which the program will answer."""
    status: int = 0
    """The program's exit status, once it has ended."""

    @property
    def summary(self) -> Summary:
        """The summary of the repair that came first."""
        return self.installed.summary


class News(NamedTuple):
    """Where a studio's checkout is, and where it could go."""

    current: str
    available: str | None = None
    notes: tuple[str, ...] = ()
    """The titles of the commits between the two, newest first."""


class Updated(NamedTuple):
    """The result of `update`."""

    folder: str
    news: News
    installed: Mapping[str, Any] | None = None
    """The result event of the installer that did the work. None under --check."""
    summary: Summary = Summary()


class Printed(NamedTuple):
    """The result of a command whose output is text."""

    text: str
    summary: Summary = Summary()
    host_file: Mapping[str, object] | None = None
    items: tuple[tuple[Path, int], ...] | None = None
    """From `uninstall`: each folder, with the bytes in it that belong to the venv."""


CommandResult = Installed | Planned | Checked | Listed | Launch | Updated | Printed
