"""`plan`: shows what `install` would do, and why. It changes nothing."""

import contextlib
from functools import partial

from studio_installer.model.goal import Config, CurrentState, Goal, ToolNeededError, Work
from studio_installer.model.request import RunOptions
from studio_installer.model.results import Planned, PlanRow
from studio_installer.native_tools.checking import unresolved_tools
from studio_installer.pythons.choice import with_python_for_wheels
from studio_installer.pythons.limits import after_python_change
from studio_installer.stages.choices import choices_for
from studio_installer.stages.config import read_config, retry_without_implied_lock
from studio_installer.stages.goal import read_goal
from studio_installer.stages.notices import summarize
from studio_installer.stages.observe import observe
from studio_installer.stages.outcome import announce_plan, conclude, require_usable_torch
from studio_installer.stages.removal import with_names_checked
from studio_installer.stages.work import work_needed
from studio_installer.state.loading import load_saved
from studio_installer.torch.drafting import draft_for_lock, draft_plan, requested_specifiers
from studio_installer.transaction.target_venv import lock_for_reading
from studio_installer.util.run import Run


def plan(options: RunOptions, run: Run) -> Planned:
    """Returns the packages that an install would end with, and those that it would change."""
    # A plan for another machine involves no venv.
    venv_lock = contextlib.nullcontext() if options.host else lock_for_reading(options, run)
    with venv_lock as venv:
        saved = load_saved(venv)
        config = read_config(options, venv, saved, run)
        current = with_names_checked(config, observe(venv, saved, config, run))
        attempt = partial(retry_without_implied_lock, partial(_plan, current=current, run=run))
        return with_python_for_wheels(attempt, config, current, run)


def _plan(config: Config, current: CurrentState, run: Run) -> Planned:
    try:
        return _plan_with(config._replace(build_tools={}), current, run)
    except ToolNeededError as lack:
        run.cancel.resume_work()
        message = f"{lack.message} An install supplies it, but `plan` fetches no tool."
        run.events.warning("tool", f"{message} So the requirements are shown unresolved.")
        return _plan_with(config._replace(no_resolve=True), current, run)


def _plan_with(config: Config, current: CurrentState, run: Run) -> Planned:
    goal = read_goal(config, current, run, use_index=not config.no_resolve)
    current = after_python_change(current, goal.python)
    if goal.python.to_fetch:
        run.events.decision("python", f"Python {goal.python.version} would be fetched.")
    work = work_needed(goal, current)
    if config.no_resolve:
        return _plan_without_resolving(goal, current, work, run)

    # Imported here, so that --no-resolve loads no index or uv.
    from studio_installer.stages.preview import preview

    return preview(goal, current, work, run)


def _plan_without_resolving(goal: Goal, current: CurrentState, work: Work, run: Run) -> Planned:
    """Plans from the tables alone, for --no-resolve, assuming that the best build exists."""
    if goal.selection is None:
        draft = draft_plan(goal, None, {})
    elif goal.inputs.lock is not None:
        draft = draft_for_lock(goal.inputs.lock, goal)
    elif goal.kept_torch is not None and not goal.upgrade.allows("torch"):
        draft = draft_plan(goal, goal.kept_torch.build, goal.kept_torch.facts)
    else:
        require_usable_torch(goal.selection, goal, current, run)
        draft = draft_plan(goal, goal.selection.builds[0], {})
    announce_plan(draft, goal, current, run)
    summary = summarize(draft, goal, current, changed=(), problems=work.problems)
    summary = summary._replace(tools=tuple(unresolved_tools(draft, goal, current, run)))
    summary = summary._replace(packages=requested_specifiers(draft, goal.inputs.lock))
    rows = tuple(PlanRow("ask for", name, limits) for name, limits in summary.packages.items())
    summary = conclude(summary, draft, goal, current, run)
    return Planned(summary, resolved=False, rows=rows, choices=choices_for(draft, goal))
