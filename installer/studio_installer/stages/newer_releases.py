"""Finds the installed packages that have a newer release, and what holds each of them back."""

from collections.abc import Callable, Sequence

from studio_installer.index import Catalog, CatalogLimits, Index, index_for
from studio_installer.model.dependencies import with_dependents
from studio_installer.model.goal import CurrentState, Goal
from studio_installer.model.layout import Venv
from studio_installer.model.plan import Plan
from studio_installer.model.request import RunOptions
from studio_installer.model.requirements import Requirement
from studio_installer.model.results import Outdated
from studio_installer.model.state import Saved
from studio_installer.resolve.outdated_rules import newer_releases, what_holds
from studio_installer.resolve.torch_search import TorchSearch
from studio_installer.stages.config import read_config
from studio_installer.stages.goal import read_goal
from studio_installer.stages.observe import observe
from studio_installer.torch.candidates import is_upgrade
from studio_installer.torch.drafting import torch_of
from studio_installer.util.run import Run
from studio_installer.util.tasks import in_parallel
from studio_installer.venv.dependency_graph import installed_dependencies
from studio_installer.venv.exports import origin_of


def outdated_packages(
    options: RunOptions, venv: Venv, saved: Saved, run: Run
) -> tuple[Outdated, ...]:
    """Returns each package from an index for which this machine could get a newer release."""
    config = read_config(options, venv, saved, run)
    current = observe(venv, saved, config, run)
    goal = read_goal(config, current, run, use_index=False)
    index = index_for(goal, current, run)
    dists = current.inventory.dists
    dependencies = installed_dependencies(venv.root, dists, goal.host)
    plan = saved.state.resolution.plan if saved.state else Plan()
    if plan.build is None and goal.kept_torch:
        plan = plan._replace(build=goal.kept_torch.build)
    plan = plan._replace(packages=with_dependents(dists, dependencies))
    catalog = Catalog(index, goal.tables, torch_of(plan, goal), (), CatalogLimits(frozenset(dists)))

    def row(name: str) -> Outdated | None:
        version = dists[name].version
        if name == "torch":
            newest = _newest_torch(plan, goal, index, run)
        else:
            newer = newer_releases(version, catalog.all_files(name), goal.python.version)
            newest = newer[-1] if newer else None
        if newest is None:
            return None
        reason = _reason(name, newest, plan, lambda other, _: dependencies[other], catalog, goal)
        return Outdated(name, version, newest, reason)

    run.events.stage("resolve")
    rows = tuple(filter(None, in_parallel(row, _from_indexes(current, venv), run.cancel)))
    for source in index.sources:
        # Without its answers, every package would look up to date.
        if source in index.outages:
            raise index.outages[source]
    return rows


def _from_indexes(current: CurrentState, venv: Venv) -> list[str]:
    """Returns the packages that did not come from a folder or a repository."""
    dists = current.inventory.dists
    return [name for name in sorted(dists) if origin_of(venv.root, dists[name]) is None]


def _newest_torch(plan: Plan, goal: Goal, index: Index, run: Run) -> str | None:
    """Returns the torch that an upgrade would try first, if that is newer than the venv's."""
    if goal.selection is None or goal.selection.refusal or plan.build is None:
        return None
    best = next(iter(TorchSearch(index, goal.selection, goal.tables, run).candidates(None)), None)
    if best is None or best.build.version == plan.build.version:
        return None
    return best.build.version if is_upgrade(best.build, plan.build) else None


def _reason(
    name: str,
    newest: str,
    plan: Plan,
    dependencies_of: Callable[[str, str], Sequence[Requirement]],
    catalog: Catalog,
    goal: Goal,
) -> str | None:
    for held in plan.held:
        if (held.name, held.newest) == (name, newest):
            return held.reason
    if reason := what_holds(name, newest, plan, dependencies_of):
        return reason
    file = None if name == "torch" else catalog.find(name, newest)
    if file and catalog.index.ages.is_young(file):
        return f"It is very new, and waits for its cooldown. `upgrade {name}` takes it now."
    return None
