"""Runs the first round of `reconcile` for `plan`, stopping before it would change anything."""

from studio_installer.index import download_sizes, index_for
from studio_installer.model.attempt import before_changes
from studio_installer.model.goal import CurrentState, Goal, Work
from studio_installer.model.results import Planned
from studio_installer.stages.diff import diff
from studio_installer.stages.notices import change_notices, package_changes, plan_rows, summarize
from studio_installer.stages.outcome import conclude
from studio_installer.stages.plan import first_plan
from studio_installer.util.run import Run


def preview(goal: Goal, current: CurrentState, work: Work, run: Run) -> Planned:
    """Returns the plan with what it would change, and reports how much there is to download."""
    index = index_for(goal, current, run)
    plan = first_plan(goal, current, work, index, run)
    changes = diff(plan, before_changes(current), goal.tables, goal.upgrade)
    run.events.notify(change_notices(changes, current.inventory.dists))
    download_sizes(changes.install, index, run)
    summary = summarize(plan, goal, current, changes.names, work.problems)
    before = current.inventory.versions
    staying = {name: before[name] for name in current.inventory.dists if name not in changes.remove}
    arriving = {package.name: package.version for package in changes.install}
    summary = summary._replace(changes=package_changes(before, staying | arriving, arriving))
    rows = plan_rows(changes, current.inventory.dists)
    return Planned(conclude(summary, plan, goal, current, run), resolved=True, rows=rows)
