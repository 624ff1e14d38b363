"""What the first stages hand on: the configuration, what is there, and what should be."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from studio_installer.model.facts import Facts
from studio_installer.model.host import Host, Interpreter
from studio_installer.model.inputs import Inputs
from studio_installer.model.installed import Inventory, Manifest, Problem, Scaffold
from studio_installer.model.layout import Venv, site_packages
from studio_installer.model.locks import StartingPoint
from studio_installer.model.plan import Plan
from studio_installer.model.project import Project, PythonPin, Workspace
from studio_installer.model.request import Request, RunOptions
from studio_installer.model.state import Bundle, Resolution, Saved
from studio_installer.model.surroundings import Recheck, Surroundings
from studio_installer.model.tables import Tables
from studio_installer.model.torch import Selection, TorchBuild
from studio_installer.model.upgrade import Upgrade


class Config(NamedTuple):
    """The request of this run, with the tables that it names."""

    request: Request
    tables: Tables
    given: Mapping[str, Any] = {}
    """The fields of the request that were set in this run, rather than remembered."""
    upgrade: Upgrade = Upgrade()
    start: StartingPoint = StartingPoint()
    """What `lock` and `bundle` keep of the old lock and of the tested venv."""
    host_file: str | None = None
    """The machine to plan for, if it is not this one."""
    offline: bool = False
    """True for every install from a bundle."""
    no_resolve: bool = False
    retry_optional: bool = False
    even_if_running: bool = False
    deep: bool = False
    probe_timeout: float = RunOptions().probe_timeout
    rule_folders: tuple[str, ...] = ()
    """Those of the request, or the venv's copy of one that is gone."""
    profile: Path | None = None
    bundle: Bundle | None = None
    bundled_inputs: Inputs | None = None
    """A bundle's requirements, which take the place of a profile's."""
    workspace: Workspace | None = None
    lock: str | None = None
    """The lock to install from: the request's, or else the project's."""
    is_lock_implied: bool = False
    """That lock is the project's uv.lock, which nobody named. It may give way to a resolution."""
    lock_conflict: str = ""
    """Why that implied lock must give way, if a resolution beside it has shown that."""
    may_change_python: bool = False
    """A release without a wheel for this Python ends the resolution, so that another is tried."""
    chosen_python: str | None = None
    """The version that a new venv gets for that reason, or that a bundle has from its venv."""
    python_pin: PythonPin | None = None

    @property
    def project(self) -> Project | None:
        """The project that the user named."""
        return self.workspace.project if self.workspace else None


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
        retry_optional=options.retry_optional,
        even_if_running=options.even_if_running,
        deep=options.deep,
        probe_timeout=options.probe_timeout,
    )


class CurrentState(NamedTuple):
    """What is there before anything is decided."""

    machine: Host
    """The goal's `host` is this, as the venv's Python sees it."""
    venv: Venv | None = None
    """None when planning for a host file or a bundle."""
    saved: Saved = Saved()
    existing_python: Interpreter | None = None
    """The venv's Python or, if that is broken, its replacement. None if there is no venv yet."""
    scaffold: Scaffold = Scaffold()
    manifest: Manifest | None = None
    inventory: Inventory = Inventory()
    damaged_python: Path | None = None
    """The folder of the venv's base Python, if we fetched that and it needs a repair."""
    surroundings: Surroundings = Surroundings()
    failed_own_builds: frozenset[str] = frozenset()
    """The user's own builds with which the venv has just failed verification."""

    @property
    def user_installed(self) -> frozenset[str]:
        """The installed packages that we did not put there."""
        state = self.saved.state
        ours = self.saved.versions.keys() - set(state.preinstalled) if state else set()
        return frozenset(self.inventory.dists.keys() - ours)


class ExistingTorch(NamedTuple):
    """The build that a venv or a bundle has, with what has been observed of it."""

    build: TorchBuild
    facts: Facts = {}


class Goal(NamedTuple):
    """The environment that this machine should have, short of a resolution."""

    config: Config
    inputs: Inputs
    python: Interpreter
    host: Host
    selection: Selection | None = None
    """None without torch."""
    kept_torch: ExistingTorch | None = None
    """The existing torch, if it still suits."""
    archs: tuple[str, ...] = ()
    """The architectures that the venv is for. They outlast a run that cannot see them."""
    baseline: Resolution | None = None
    """The venv's or the bundle's resolution, which stands unless something has changed."""
    components: Mapping[str, str] = {}
    """The version of each component that the venv should have beside its packages."""
    records_outdated: bool = False
    """The files by which a profile's studio knows of the install need writing."""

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
    def is_foreign(self) -> bool:
        """Whether its host or its Python is only described, and cannot be run here."""
        return self.config.host_file is not None or self.python.to_fetch is not None

    @property
    def site(self) -> str:
        """The venv's site-packages."""
        return site_packages(self.python.short)


class Work(NamedTuple):
    """The answer to "is there anything to do?"."""

    problems: tuple[Problem, ...] = ()
    tolerated: tuple[Problem, ...] = ()
    """Problems that an earlier run found that it cannot repair. They are no work."""
    locked: Plan | None = None
    """The baseline as a plan, if it still answers the goal."""
    resolve: bool = False
    unproven: bool = False
    """The last verification no longer speaks for the venv. Any other work is verified too."""
    save: bool = False
    """The packages may be right, but our records or the profile's are behind."""
    recheck: Recheck = Recheck()

    @property
    def is_needed(self) -> bool:
        """False for a venv that needs no change, and at most a `recheck`."""
        return bool(self.problems) or self.resolve or self.unproven or self.save
