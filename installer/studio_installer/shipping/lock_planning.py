"""Plans a lock for several machines, with the same versions where possible, and file hashes."""

import contextlib
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from studio_installer.index import Index, index_for
from studio_installer.locks.machines import lowest_differing_versions
from studio_installer.model.attempt import Attempt
from studio_installer.model.errors import ConflictError, NoTorchError
from studio_installer.model.goal import Config, CurrentState, Goal
from studio_installer.model.host import Host
from studio_installer.model.installed import Inventory
from studio_installer.model.locks import LockedMachine, StartingPoint
from studio_installer.model.markers import ASSUMED_GLIBC
from studio_installer.model.packages import LockedPackage
from studio_installer.model.plan import Plan
from studio_installer.model.upgrade import Upgrade
from studio_installer.model.versions import public_version, release_numbers
from studio_installer.resolve.one_build import ResolveContext, resolve
from studio_installer.stages.config import retry_without_implied_lock
from studio_installer.stages.goal import read_goal
from studio_installer.stages.plan import first_plan
from studio_installer.stages.work import work_needed
from studio_installer.torch.drafting import draft_plan
from studio_installer.util.run import Run
from studio_installer.util.tasks import in_parallel

# Downgrading one package can downgrade its dependencies, which the next pass then evens out.
_PASSES = 3
# Newer than any real glibc, so that every manylinux wheel is compatible.
_UNLIMITED_GLIBC = "2.99"


class MachinePlan(NamedTuple):
    """One machine's plan, with what is needed to resolve it again."""

    plan: Plan
    goal: Goal
    sources: Index


def plan_machine(host: Host, config: Config, start: StartingPoint, run: Run) -> MachinePlan:
    """Plans as `plan --host` would, but keeps the versions of a starting point while they fit."""
    current = CurrentState(host)

    def planned(goal: Goal, index: Index) -> MachinePlan:
        plan = first_plan(goal, current, work_needed(goal, current), index, run)
        return MachinePlan(plan.holding(start.holds), goal, index)

    def plan_under(config: Config) -> MachinePlan:
        goal = read_goal(config, current, run)
        torch = start.versions.get("torch")
        index = index_for(goal, current, run)
        selection = None if goal.inputs.lock else goal.selection
        # Try the same build of torch first, and then any build of the same release.
        preferred = [torch, public_version(torch)] if torch else []
        for version in dict.fromkeys(preferred):
            if selection and selection.constraints.admits(version):
                with contextlib.suppress(ConflictError, NoTorchError):
                    request = config.request._replace(torch=version)
                    same = read_goal(config._replace(request=request), current, run)
                    if _backend_stays(same, goal):
                        return planned(same, index)
        return planned(goal, index)

    return retry_without_implied_lock(plan_under, config._replace(start=start))


def plan_with_glibc_floor(host: Host, plan_for: Callable[[Host], MachinePlan]) -> MachinePlan:
    """Plans for a machine. If only its glibc is too old, plans for the oldest one that works."""
    try:
        return plan_for(host)
    except ConflictError as error:
        if host.os != "linux" or host.musl:
            raise
        try:
            unlimited = plan_for(host._replace(glibc=_UNLIMITED_GLIBC))
        except (ConflictError, NoTorchError):
            raise error from None
        names = " ".join(package.filename for package in unlimited.plan.packages)
        minors = sorted({int(minor) for minor in re.findall(r"manylinux_2_(\d+)", names)})
        for glibc in (f"2.{minor}" for minor in minors):
            if release_numbers(glibc) > release_numbers(host.glibc or ASSUMED_GLIBC):
                with contextlib.suppress(ConflictError):
                    return plan_for(host._replace(glibc=glibc))
        raise


def with_common_versions(plans: Sequence[MachinePlan], run: Run) -> list[MachinePlan]:
    """Moves all machines to the lowest version that any has, as far as each one's torch allows."""
    tables = plans[0].goal.tables
    result = list(plans)
    for _ in range(_PASSES):
        lowest = lowest_differing_versions((each.plan for each in result), tables)
        before = result
        result = [_preferring(each, lowest, run) for each in before]
        if all(
            old.plan.versions == new.plan.versions for old, new in zip(before, result, strict=True)
        ):
            break
    moves = set()
    for old, new in zip(plans, result, strict=True):
        old_versions = old.plan.versions
        for name, version in new.plan.versions.items():
            if name in old_versions and old_versions[name] != version:
                moves.add(f"{name} {version}")
    if moves:
        run.events.decision("change", f"To be alike on all machines: {', '.join(sorted(moves))}")
    return result


def with_hashes(
    machine: LockedMachine, index: Index, known: Mapping[str, str], run: Run
) -> LockedMachine:
    """Fills in the hash of each file, downloading it if the hash is neither listed nor `known`."""

    def hashed(package: LockedPackage) -> LockedPackage:
        if package.is_source_tree or package.sha256:
            return package
        sha256 = known.get(package.url) or index.fetch(package.as_file())[1].sha256
        return package._replace(sha256=sha256)

    return machine._replace(packages=tuple(in_parallel(hashed, machine.packages, run.cancel, 4)))


def resolved_again(planned: MachinePlan, goal: Goal, versions: Mapping[str, str], run: Run) -> Plan:
    """Resolves a goal with a plan's torch and git commits, preferring these versions."""
    plan, first_goal, index = planned
    commits = {p.asked_as: p.commit for p in plan.packages if p.asked_as and p.commit}
    start = first_goal.config.start._replace(versions=versions, commits=commits)
    # An upgrade would ignore these versions.
    steady = goal._replace(config=goal.config._replace(upgrade=Upgrade(), start=start))
    current = CurrentState(goal.host)
    draft = draft_plan(goal, plan.build, {})._replace(torch_file=plan.torch_file)
    return resolve(draft, ResolveContext(steady, current, Inventory(), Attempt(), index, run))


def _backend_stays(same: Goal, free: Goal) -> bool:
    if same.selection is None or free.selection is None:
        return False
    return bool(same.selection.builds) and same.selection.backend == free.selection.backend


def _preferring(planned: MachinePlan, versions: Mapping[str, str], run: Run) -> MachinePlan:
    """Resolves again with `versions` preferred, unless that adds an sdist or drops a package."""
    plan, goal, _ = planned
    moves = {name: versions[name] for name in versions.keys() & plan.versions.keys()}
    if moves.items() <= plan.versions.items():
        return planned
    alike = resolved_again(planned, goal, plan.versions | moves, run)
    sources = {package.name for package in plan.packages if package.kind == "sdist"}
    compiles_more = any(p.kind == "sdist" and p.name not in sources for p in alike.packages)
    is_worse = compiles_more or len(alike.given_up) > len(plan.given_up)
    return planned if is_worse else planned._replace(plan=alike)
