"""`check`: audits the environment, and changes nothing."""

import sys

from studio_installer.model.attempt import before_changes
from studio_installer.model.goal import CurrentState, Goal, Work
from studio_installer.model.installed import Problem
from studio_installer.model.layout import Venv, for_shell
from studio_installer.model.plan import Plan
from studio_installer.model.request import RunOptions
from studio_installer.model.results import Checked
from studio_installer.model.state import State
from studio_installer.pythons.limits import after_python_change
from studio_installer.stages.config import read_config
from studio_installer.stages.goal import read_goal
from studio_installer.stages.notices import summarize, tolerated_notices
from studio_installer.stages.observe import observe
from studio_installer.stages.outcome import conclude
from studio_installer.stages.work import work_needed
from studio_installer.state.loading import load_saved
from studio_installer.state.source_changes import have_file_sources_changed
from studio_installer.transaction.journal import journal_path
from studio_installer.transaction.target_venv import lock_for_reading
from studio_installer.util.run import Run
from studio_installer.venv.target import venv_exists
from studio_installer.verify.verification import verify, verify_in_part


def check(options: RunOptions, run: Run) -> Checked:
    """Returns the problems that `install` would repair.

    If the audit finds none, it runs the checks that `install` would run, and at least imports the
    packages.
    """
    with lock_for_reading(options, run) as venv:
        saved = load_saved(venv)
        config = read_config(options, venv, saved, run)
        current = observe(venv, saved, config, run)
        goal = read_goal(config, current, run, use_index=False)
        current = after_python_change(current, goal.python)
        work = work_needed(goal, current)
        plan = saved.state.resolution.plan if saved.state else Plan()
        problems = _problems(work, goal, current, venv)
        if not problems:
            problems = _failures(work.locked or plan, work, goal, current, run)
            # Suggest --deep in the repair command, as a plain rerun might not verify again.
            options = options._replace(deep=options.deep or bool(problems))

    run.events.notify(tolerated_notices(work.tolerated))
    for warning in goal.inputs.warnings:
        run.events.warning("input", warning)
    summary = summarize(plan, goal, current, changed=(), problems=problems)
    if saved.state is None:
        summary = summary._replace(packages={})
    elif not problems:
        summary = summary._replace(capabilities=saved.state.capabilities)
    return Checked(conclude(summary, plan, goal, current, run), _repair_command(options, venv))


def _repair_command(options: RunOptions, venv: Venv) -> str:
    # After a starter, there may be no `python` on PATH, and install.py may be in another folder.
    start = [sys.executable, sys.argv[0]] if options.as_script else [options.program]
    command = [*start, "--venv", str(venv.root)]
    if options.deep:
        command.append("--deep")
    return for_shell(*command)


def _problems(work: Work, goal: Goal, current: CurrentState, venv: Venv) -> list[Problem]:
    """Returns `work.problems`, plus a problem for an interrupted, missing or outdated install."""
    problems = list(work.problems)
    is_explained = any(problem.kind in ("wrong-build", "python-changed") for problem in problems)
    if journal_path(venv).exists():
        problems.insert(0, Problem("interrupted", None, "an earlier run was interrupted"))
    if current.saved.state is None:
        detail = "this installer has not completed it" if venv_exists(venv) else "it does not exist"
        problems.append(Problem("not-installed", None, detail))
    else:
        is_outdated = work.locked is None or _has_other_sources(goal, current.saved.state)
        if is_outdated and not is_explained:
            detail = "the request, its files or the rules have changed"
            problems.append(Problem("outdated", None, detail))
    return problems


def _has_other_sources(goal: Goal, state: State) -> bool:
    """Whether the sources in the user's files differ from the saved ones.

    A state without `shells` is in an older format, which did not store all source settings, and so
    cannot be compared.
    """
    return bool(state.shells) and have_file_sources_changed(goal)


def _failures(plan: Plan, work: Work, goal: Goal, current: CurrentState, run: Run) -> list[Problem]:
    if work.unproven or work.recheck.everything:
        evidence = verify(plan, before_changes(current), goal, current, run, read_only=True)
    else:
        is_named = any(item.name == "torch" for item in goal.inputs.requirements.all)
        has_torch = work.recheck.torch or is_named or not goal.inputs.replaces_stack
        due = work.recheck._replace(imports=True, torch=has_torch)
        evidence = verify_in_part(due, plan, goal, current, run, read_only=True)
    if not evidence.failures:
        for warning in evidence.warnings:
            run.events.warning("check-failed", warning)
    return [
        Problem(
            "verification-failed",
            failure.step.package,
            f"{failure.step.title}: {failure.headline}",
        )
        for failure in evidence.failures
    ]
