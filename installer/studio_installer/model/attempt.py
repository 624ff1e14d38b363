"""The state of the loop that installs, verifies and tries again."""

from collections import defaultdict
from collections.abc import Mapping, Set
from typing import NamedTuple

from studio_installer.model.errors import InstallError
from studio_installer.model.evidence import Evidence, StepFailure
from studio_installer.model.goal import CurrentState
from studio_installer.model.installed import FileRecord, Inventory, Problem
from studio_installer.model.packages import LockedPackage
from studio_installer.model.plan import Exclusion, Plan
from studio_installer.model.state import DisplacedPackage
from studio_installer.model.tools import LockedTool
from studio_installer.model.torch import TorchBuild


class Applied(NamedTuple):
    """The venv in the middle of a transaction. Each stage that changes it returns a new one."""

    inventory: Inventory = Inventory()
    locked_as: dict[str, LockedPackage] = {}
    """The lock entry that each installed package came from, where that is known."""
    user_installed: frozenset[str] = frozenset()
    needs: Mapping[str, Set[str]] = {}
    """The names that each package depended on when the run began."""
    bytecode: dict[str, FileRecord] = {}
    noisy_hooks: tuple[str, ...] = ()
    written: dict[str, str] = {}
    """The hash of each file that the installer wrote and no package owns, as in `State`."""
    tools: dict[str, LockedTool] = {}
    # What this run has done:
    settled_tools: frozenset[str] = frozenset()
    """The native tools that this run has dealt with, and need not look at again."""
    changed_tools: frozenset[str] = frozenset()
    missing_tools: dict[str, str] = {}
    revision: int = 0
    """Counts the changes, so that an unchanged venv is not verified twice."""
    changed: frozenset[str] = frozenset()
    fresh: frozenset[str] = frozenset()
    """The packages that were installed in full, rather than repaired file by file."""
    displaced: dict[str, DisplacedPackage] = {}
    unrepaired: frozenset[str] = frozenset()
    """Damaged packages that the user installed, and that no source offers for a repair."""
    problems: tuple[Problem, ...] = ()
    """The problems that were found only after a verification had failed."""

    def overlaid(self, records: Mapping[str, FileRecord]) -> "Applied":
        """Returns it with these new records, in every package that owns one of the files."""
        dists = {name: dist.overlaid(records) for name, dist in self.inventory.dists.items()}
        return self._replace(inventory=self.inventory._replace(dists=dists))


class Search(NamedTuple):
    """The progress of the search for older releases that work, which is the last remedy."""

    first_error: InstallError
    tried: tuple[str, ...] = ()
    """A description of each thing that was tried, such as `transformers 4.44.2`."""
    downloaded: int = 0


class Attempt(NamedTuple):
    """What the earlier rounds of the loop have learned."""

    plan: Plan | None = None
    """The plan of the last round. None before the first round."""
    evidence: Evidence | None = None
    failures: tuple[StepFailure, ...] = ()
    """The failures of every round since the files were hashed, latest first."""
    replans: int = 0
    """How many times newly observed facts have required a new plan."""
    failed_torch_builds: tuple[TorchBuild, ...] = ()
    exclusions: tuple[Exclusion, ...] = ()
    """The optional packages that failed with the current torch build."""
    distrusted: frozenset[str] = frozenset()
    """The packages whose installed copy failed, and must not be reused."""
    has_hashed: bool = False
    has_tried_hooks: bool = False
    has_tried_flaws: bool = False
    search: Search | None = None
    search_error: InstallError | None = None
    """The error of a search that found nothing. Only other torch builds are left to try."""


class Done(NamedTuple):
    """Verification passed, so commit."""


class Replan(NamedTuple):
    """Make a new plan from what was learned."""

    attempt: Attempt


class HashFiles(NamedTuple):
    """Hash every file, as damage can hide behind the right size and time."""

    attempt: Attempt


class SetHooksAside(NamedTuple):
    """Verify again without these start-up hooks, which belong to no package."""

    attempt: Attempt
    hooks: tuple[str, ...]


class StepBack(NamedTuple):
    """Search for earlier releases with which the failed checks pass."""

    attempt: Attempt


class Fail(NamedTuple):
    """Nothing is left to try: undo the transaction, and raise the error."""

    error: InstallError


NextStep = Done | Replan | HashFiles | SetHooksAside | StepBack | Fail


def before_changes(current: CurrentState) -> Applied:
    """Returns the `Applied` that describes the venv before this run changes anything."""
    locked = current.saved.state.resolution.plan.packages if current.saved.state else ()
    needs: dict[str, set[str]] = defaultdict(set)
    for package in locked:
        for dependent in package.needed_by:
            needs[dependent].add(package.name)
    for name, dependencies in current.inventory.dependencies.items():
        needs[name].update(dependency.name for dependency in dependencies)
    tools = current.saved.state.resolution.plan.tools if current.saved.state else ()
    return Applied(
        tools={tool.name: tool for tool in tools},
        inventory=current.inventory,
        locked_as={package.name: package for package in locked},
        user_installed=current.user_installed,
        needs=dict(needs),
        noisy_hooks=current.scaffold.noisy_hooks,
        written=current.saved.state.written if current.saved.state else {},
        bytecode=current.manifest.bytecode if current.manifest else {},
    )
