"""Announces a plan, and turns a final one into a command's result."""

from collections.abc import Mapping

from studio_installer.host.shell import shell_warnings
from studio_installer.model.errors import NeedsPythonError
from studio_installer.model.goal import CurrentState, Goal, Work
from studio_installer.model.installed import Dist
from studio_installer.model.plan import Plan
from studio_installer.model.results import Installed, Summary
from studio_installer.model.torch import Selection
from studio_installer.native_tools.notices import tool_notices
from studio_installer.pythons.choice import with_python_fix
from studio_installer.stages.notices import (
    outcome_notices,
    plan_notices,
    rejection_notices,
    summarize,
    tolerated_notices,
)
from studio_installer.state.loading import save_manifest_if_possible
from studio_installer.studios.programs import start_hint
from studio_installer.util.run import Run
from studio_installer.venv.distributions import with_current_stats
from studio_installer.venv.hooks import code_hooks


def announce_plan(plan: Plan, goal: Goal, current: CurrentState, run: Run) -> None:
    """Reports which torch was chosen and why, with the warnings of the inputs and the rules."""
    run.events.note_build(plan.build)
    run.events.notify(plan_notices(plan, goal, current))


def require_usable_torch(selection: Selection, goal: Goal, current: CurrentState, run: Run) -> None:
    """Raises if no torch build is usable, after reporting why each one was rejected."""
    refusal = selection.refusal
    if refusal is None:
        return
    run.events.notify(rejection_notices(selection, None, goal.tables))
    if isinstance(refusal, NeedsPythonError):
        raise with_python_fix(refusal, goal.config, current, run)
    raise refusal


def conclude(
    summary: Summary,
    plan: Plan,
    goal: Goal,
    current: CurrentState,
    run: Run,
    dists: Mapping[str, Dist] | None = None,
) -> Summary:
    """Reports what was left out or held back, and what in this shell could harm training.

    It returns the summary with the venv's start-up hooks added. Pass the venv's packages as `dists`
    if this run has changed them.
    """
    run.events.notify(outcome_notices(summary, plan, goal, current))
    earlier = current.saved.state.resolution.plan if current.saved.state else Plan()
    run.events.notify(tool_notices(plan, goal, earlier if summary.changed else Plan()))
    if goal.config.host_file is None:
        for warning in shell_warnings(run.environ, goal.host, goal.tables):
            run.events.warning("shell", warning)
    if current.venv is None:
        return summary
    hooks = code_hooks(current.venv.root, goal.site, dists or current.inventory.dists, goal.tables)
    return summary._replace(hooks=tuple(hooks), start=start_hint(goal.config.project, current.venv))


def healthy(goal: Goal, current: CurrentState, work: Work, run: Run) -> Installed:
    """Returns the result for a venv that needs no change."""
    assert current.venv and current.manifest and current.saved.state and work.locked
    announce_plan(work.locked, goal, current, run)
    run.events.notify(tolerated_notices(work.tolerated))
    if current.inventory.times_moved:
        # With the files' new mtimes after a copy or a restore, later audits need not hash them.
        root, old = current.venv.root, current.manifest
        dists = {name: with_current_stats(root, dist) for name, dist in old.dists.items()}
        save_manifest_if_possible(current.venv, old._replace(dists=dists))
    summary = summarize(work.locked, goal, current, changed=(), problems=())
    summary = summary._replace(capabilities=current.saved.state.capabilities)
    summary = conclude(summary, work.locked, goal, current, run)
    return Installed(summary, current.saved.state.verified)
