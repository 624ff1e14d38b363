"""Plans for many machines, with versions alike where they can be, and a hash for each file."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from studio_installer.index import Index
from studio_installer.model.attempt import Attempt
from studio_installer.model.errors import ConflictError, NoTorchError
from studio_installer.model.goal import Config, Goal, Observed
from studio_installer.model.host import Host
from studio_installer.model.installed import Inventory
from studio_installer.model.locks import LockedMachine
from studio_installer.model.packages import LockedPackage
from studio_installer.model.plan import Plan
from studio_installer.model.state import Saved
from studio_installer.pipeline.goal import read_goal
from studio_installer.pipeline.plan import first_plan
from studio_installer.pipeline.resolve import Setting, resolve
from studio_installer.pipeline.sources import index_for
from studio_installer.policy.drafting import draft_plan
from studio_installer.policy.lock_machines import lowest_of_unlike, machine_of
from studio_installer.policy.work import work_needed
from studio_installer.util.run import Run
from studio_installer.util.tasks import in_parallel

# Lowering one package can lower what it needs, which the next pass then evens out.
_PASSES = 3


class MachinePlan(NamedTuple):
    """One machine's plan, with what it takes to resolve it again."""

    plan: Plan
    goal: Goal
    sources: Index


def plan_machine(
    host: Host, config: Config, earlier: LockedMachine | None, run: Run
) -> MachinePlan:
    """Plans as `plan --host` would, but keeps what the machine was locked at while that fits."""
    packages = earlier.packages if earlier else ()
    versions = {package.name: package.version for package in packages if package.version}
    commits = earlier.commits if earlier else {}
    found = Observed(host, saved=Saved(versions=versions))
    files = frozenset(package.filename for package in packages)
    goal = read_goal(config, found, run)._replace(locked_commits=commits, locked_files=files)
    index = index_for(goal, found, run)
    if (
        goal.selection
        and "torch" in versions
        and goal.selection.constraints.admits(versions["torch"])
    ):
        with contextlib.suppress(ConflictError, NoTorchError):
            pinned = config._replace(request=config.request._replace(torch=versions["torch"]))
            same = read_goal(pinned, found, run)._replace(
                locked_commits=commits, locked_files=files
            )
            if _backend_stays(same, goal):
                return MachinePlan(
                    first_plan(same, found, work_needed(same, found), index, run), same, index
                )
    return MachinePlan(first_plan(goal, found, work_needed(goal, found), index, run), goal, index)


def made_alike(plans: Sequence[MachinePlan], run: Run) -> list[MachinePlan]:
    """Moves each machine to the versions that the others need, as far as its own torch allows."""
    tables, result = plans[0].goal.tables, list(plans)
    for _ in range(_PASSES):
        lowest = lowest_of_unlike((each.plan for each in result), tables)
        before, result = result, [_preferring(each, lowest, run) for each in result]
        if all(
            old.plan.versions == new.plan.versions for old, new in zip(before, result, strict=True)
        ):
            break
    moves = {
        f"{name} {version}"
        for old, new in zip(plans, result, strict=True)
        for name, version in new.plan.versions.items()
        if old.plan.versions.get(name, version) != version
    }
    if moves:
        run.events.decision("change", f"To be alike on all machines: {', '.join(sorted(moves))}")
    return result


def hashed_machine(planned: MachinePlan, known: Mapping[str, str], run: Run) -> LockedMachine:
    """Returns a plan as a part of a lock. A file whose hash is not listed or `known` is fetched."""

    def hashed(package: LockedPackage) -> LockedPackage:
        if package.is_source_tree or package.sha256:
            return package
        sha256 = known.get(package.url) or planned.sources.fetch(package.as_file())[1].sha256
        return package._replace(sha256=sha256)

    machine = machine_of(planned.plan, planned.goal)
    return machine._replace(packages=tuple(in_parallel(hashed, machine.packages, run.cancel, 4)))


def _backend_stays(same: Goal, free: Goal) -> bool:
    if same.selection is None or free.selection is None:
        return False
    return bool(same.selection.builds) and same.selection.backend == free.selection.backend


def _preferring(planned: MachinePlan, versions: Mapping[str, str], run: Run) -> MachinePlan:
    plan, goal, index = planned
    moves = {name: versions[name] for name in versions.keys() & plan.versions.keys()}
    if moves.items() <= plan.versions.items():
        return planned
    # Under --upgrade, a resolution would pass over every preference.
    steady = goal._replace(
        config=goal.config._replace(options=goal.config.options._replace(upgrade=False))
    )
    found = Observed(goal.host, saved=Saved(versions=plan.versions | moves))
    draft = draft_plan(goal, plan.build, {})._replace(torch_file=plan.torch_file)
    alike = resolve(draft, Setting(steady, found, Inventory(), Attempt(), index, run))
    sources = {package.name for package in plan.packages if package.kind == "sdist"}
    compiles_more = any(p.kind == "sdist" and p.name not in sources for p in alike.packages)
    is_worse = compiles_more or len(alike.given_up) > len(plan.given_up)
    return planned if is_worse else planned._replace(plan=alike)
