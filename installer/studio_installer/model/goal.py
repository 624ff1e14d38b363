"""The results of the first stages: the configuration, the current state, and the goal."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from studio_installer.model.errors import InstallError
from studio_installer.model.facts import Facts
from studio_installer.model.host import Host, Interpreter
from studio_installer.model.inputs import Inputs
from studio_installer.model.installed import Inventory, Manifest, Problem, Scaffold
from studio_installer.model.layout import Venv, site_packages
from studio_installer.model.locks import StartingPoint
from studio_installer.model.plan import Plan
from studio_installer.model.project import Project, PythonPin, StudioTable, Workspace
from studio_installer.model.request import Request, RunOptions, is_project_file
from studio_installer.model.request_edits import Removal
from studio_installer.model.requirements import Addon
from studio_installer.model.state import Bundle, CheckoutMove, Resolution, Saved, UpdateHolds
from studio_installer.model.surroundings import Recheck, Surroundings
from studio_installer.model.tables import Tables
from studio_installer.model.tools import LockedTool
from studio_installer.model.torch import Selection, TorchBuild
from studio_installer.model.upgrade import Upgrade


class Config(NamedTuple):
    """The configuration of this run: its request, its tables and its other options."""

    request: Request
    tables: Tables
    given: Mapping[str, Any] = {}
    """The fields of the request that were set in this run, rather than remembered."""
    upgrade: Upgrade = Upgrade()
    removal: Removal = Removal()
    start: StartingPoint = StartingPoint()
    """The versions that `lock` and `bundle` keep from the old lock file and the tested venv."""
    host_file: str | None = None
    """The machine to plan for, if it is not this one."""
    offline: bool = False
    """True for every install from a bundle."""
    no_resolve: bool = False
    retry_optional: bool = False
    even_if_running: bool = False
    seconds_for_jobs: float = 0.0
    deep: bool = False
    probe_timeout: float = RunOptions().probe_timeout
    rule_folders: tuple[str, ...] = ()
    """The request's folders of rules, or the venv's copy of a folder that no longer exists."""
    profile: Path | None = None
    bundle: Bundle | None = None
    bundled_inputs: Inputs | None = None
    """A bundle's requirements, which take the place of a profile's."""
    workspace: Workspace | None = None
    lock: str | None = None
    """The lock file to install from: the request's, or else the project's."""
    is_lock_implied: bool = False
    """Whether `lock` is the project's uv.lock, used without having been specified.

    If such a lock file does not fit, the installer may resolve the requirements instead.
    """
    lock_conflict: str = ""
    """Why the implied lock file cannot be used, if added requirements conflict with it."""
    may_change_python: bool = False
    """If true, a release with no wheel for this Python stops the resolution, to try another."""
    chosen_python: str | None = None
    """The Python version chosen for a new venv for its wheels, or that of a bundle's venv."""
    python_pin: PythonPin | None = None
    checkout_move: CheckoutMove | None = None
    """The move of the studio's code that this run's commit makes final."""
    update_holds: UpdateHolds = UpdateHolds()
    """Those that still apply, and that this run's commit saves."""
    has_addons: bool = True
    """False for `lock`, as the maintainer's own add-ons are not published."""
    build_tools: Mapping[str, Mapping[str, str] | None] | None = None
    """The variables that give source builds each tool that was supplied for them.

    A tool that could not be had has None. If all of this is None, the command supplies none.
    """
    needs_headers: bool | None = None
    """Whether a new venv's Python must have its headers. None until the plan has shown that."""

    @property
    def project(self) -> Project | None:
        """The project that the user specified."""
        return self.workspace.project if self.workspace else None

    @property
    def studio(self) -> StudioTable:
        """That project's `[tool.studio-installer]`, or else an empty table."""
        return (self.project.table if self.project else None) or StudioTable()

    @property
    def project_folder(self) -> Path | None:
        """The folder of that project. It is known also to `rollback`, which reads no project."""
        if self.project is not None:
            return self.project.folder
        named = self.request.project
        if named in (None, "none"):
            return None
        path = Path(named or "")
        return path.parent if is_project_file(str(path)) else path


def config_for(options: RunOptions, request: Request, tables: Tables) -> Config:
    """Returns the configuration that a run's options give, before any project or bundle is read."""
    return Config(
        request=request,
        tables=tables,
        given=options.given,
        upgrade=Upgrade(everything=options.upgrade),
        host_file=options.host,
        offline=options.offline,
        no_resolve=options.no_resolve,
        has_addons=options.command != "lock",
        retry_optional=options.retry_optional,
        even_if_running=options.even_if_running,
        seconds_for_jobs=options.seconds_for_jobs,
        deep=options.deep,
        probe_timeout=options.probe_timeout,
    )


class CurrentState(NamedTuple):
    """The machine and the venv as they are, before anything is decided."""

    machine: Host
    """The detected machine. `Goal.host` is the same machine, as the venv's Python sees it."""
    venv: Venv | None = None
    """None when planning for a host file or a bundle."""
    saved: Saved = Saved()
    existing_python: Interpreter | None = None
    """The venv's Python or, if that is broken, its replacement. None if there is no venv yet."""
    scaffold: Scaffold = Scaffold()
    manifest: Manifest | None = None
    inventory: Inventory = Inventory()
    damaged_python: Path | None = None
    """The folder of the venv's base Python, if the installer fetched it and it needs a repair."""
    surroundings: Surroundings = Surroundings()
    failed_own_builds: frozenset[str] = frozenset()
    """The user's own builds with which the venv has just failed verification."""
    handed_over: frozenset[str] = frozenset()
    """Packages that the user may have installed, and has now asked to remove or to adopt."""

    @property
    def user_installed(self) -> frozenset[str]:
        """The packages that the installer did not install, and so never removes as unneeded."""
        state = self.saved.state
        by_installer = self.saved.versions.keys() - set(state.preinstalled) if state else set()
        return frozenset(self.inventory.dists.keys() - by_installer - self.handed_over)


class ExistingTorch(NamedTuple):
    """The build that a venv or a bundle has, with what has been observed of it."""

    build: TorchBuild
    facts: Facts = {}


class Goal(NamedTuple):
    """The environment that this machine should have, before its requirements are resolved."""

    config: Config
    inputs: Inputs
    python: Interpreter
    host: Host
    selection: Selection | None = None
    """The torch builds that suit this machine. None if torch is not wanted."""
    kept_torch: ExistingTorch | None = None
    """The existing torch, if it is still suitable."""
    archs: tuple[str, ...] = ()
    """The GPU architectures that the venv is for. They are kept if a run cannot see the GPUs."""
    baseline: Resolution | None = None
    """The venv's or the bundle's saved resolution, which is reused unless something changed."""
    components: Mapping[str, str] = {}
    """The version of each component that the venv should have in addition to its packages."""
    records_outdated: bool = False
    """Whether the files in which a profile records the install for its studio need writing."""
    due_steps: tuple[str, ...] = ()
    """The names of the studio's steps that have to run."""

    @property
    def request(self) -> Request:
        """What to install, and from where."""
        return self.config.request

    @property
    def tables(self) -> Tables:
        """The constraint files."""
        return self.config.tables

    @property
    def upgrade(self) -> Upgrade:
        """The packages that may move to newer versions."""
        return self.config.upgrade

    @property
    def offered_tools(self) -> tuple[LockedTool, ...]:
        """The native tools that the bundle or the lock file brings."""
        if self.config.bundle is not None:
            return self.config.bundle.resolution.plan.tools
        return self.inputs.lock.machine.tools if self.inputs.lock else ()

    def with_addons(self, addons: Iterable[Addon]) -> "Goal":
        """Returns the goal with these add-ons in place of its own."""
        return self._replace(inputs=self.inputs._replace(addons=tuple(addons)))

    @property
    def is_foreign(self) -> bool:
        """Whether the host or the Python is only described, and cannot be run here."""
        return self.config.host_file is not None or self.python.to_fetch is not None

    @property
    def site(self) -> str:
        """The venv's site-packages."""
        return site_packages(self.python.short)


class Work(NamedTuple):
    """What a run has to do, if anything."""

    problems: tuple[Problem, ...] = ()
    tolerated: tuple[Problem, ...] = ()
    """Problems that an earlier run could not repair. They do not count as work."""
    locked: Plan | None = None
    """The saved resolution as a plan, if it still satisfies the goal."""
    resolve: bool = False
    unproven: bool = False
    """Whether the last verification is out of date. Any other work is verified too."""
    save: bool = False
    """Whether the installer's or the profile's records need saving, even if no package changes."""
    recheck: Recheck = Recheck()
    tools: bool = False
    """Whether a native tool is to be installed, replaced or removed."""
    steps: bool = False

    @property
    def is_needed(self) -> bool:
        """False for a venv that needs no change, and at most a `recheck`."""
        return any((self.problems, self.resolve, self.unproven, self.save, self.tools, self.steps))


class ToolNeededError(InstallError):
    """Stops a source build for which this machine lacks a tool, so that one can be supplied."""

    def __init__(self, name: str, plan: Plan, goal: Goal) -> None:
        super().__init__(f"A source build needs {name}.", f"Install it, or add --tool {name}.")
        self.name, self.plan, self.goal = name, plan, goal


class HeadersNeededError(InstallError):
    """Stops the making of a venv whose packages need headers that its Python lacks."""

    def __init__(self, package: str, python: Interpreter) -> None:
        message = f"{package} needs Python's headers, and {python.base} has none."
        super().__init__(message, "Install them, or name another Python with --python.")
        self.python = python
