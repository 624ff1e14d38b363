"""Runs the first round of `reconcile` for `plan`, stopping before it would change anything."""

from studio_installer.index import Index, download_sizes, index_for
from studio_installer.model.attempt import before_changes
from studio_installer.model.goal import CurrentState, Goal, Work
from studio_installer.model.plan import Changes
from studio_installer.model.results import Planned, Sizes
from studio_installer.native_tools.previewing import preview_tools
from studio_installer.native_tools.staging import USUAL_GROWTH
from studio_installer.stages.choices import choices_for
from studio_installer.stages.diff import diff
from studio_installer.stages.notices import change_notices, package_changes, plan_rows, summarize
from studio_installer.stages.outcome import conclude
from studio_installer.stages.plan import first_plan
from studio_installer.staging.space import space_needed
from studio_installer.util.run import Run
from studio_installer.util.space import free_space


def preview(goal: Goal, current: CurrentState, work: Work, run: Run) -> Planned:
    """Returns the plan with what it would change, and reports how much there is to download."""
    index = index_for(goal, current, run)
    plan = first_plan(goal, current, work, index, run)
    changes = diff(plan, before_changes(current), goal.tables, goal.upgrade)
    run.events.notify(change_notices(changes, current.inventory.dists))
    earlier = before_changes(current).tools
    plan, for_tools = preview_tools(plan, goal, current, index, run)
    now = {tool.name: tool for tool in plan.tools}
    tools = {name for name in now.keys() | earlier.keys() if now.get(name) != earlier.get(name)}
    sizes = _sizes(changes, current, index, run)
    unpacked = sum(USUAL_GROWTH * tool.size for tool in plan.tools if tool.name in tools)
    sizes = Sizes(sizes.download + for_tools, sizes.disk + for_tools + unpacked, sizes.free)
    summary = summarize(plan, goal, current, {*changes.names, *tools}, work.problems)
    before = current.inventory.versions
    staying = {name: before[name] for name in current.inventory.dists if name not in changes.remove}
    arriving = {package.name: package.version for package in changes.install}
    summary = summary._replace(changes=package_changes(before, staying | arriving, arriving))
    rows = plan_rows(changes, current.inventory.dists)
    summary = conclude(summary, plan, goal, current, run)
    return Planned(summary, resolved=True, rows=rows, choices=choices_for(plan, goal), sizes=sizes)


def _sizes(changes: Changes, current: CurrentState, index: Index, run: Run) -> Sizes:
    downloads = download_sizes(changes.install, index, run)
    folder = current.venv.root if current.venv else run.cache
    needs = space_needed(changes.install, downloads, folder, run, exact=True)
    free = free_space(folder) if current.venv else None
    return Sizes(sum(downloads.values()), sum(size for _, size in needs), free)
