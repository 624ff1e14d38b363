"""`check`: examines any environment, says what could be done about it, and changes nothing."""

import sys
from collections.abc import Sequence
from pathlib import Path

from studio_installer.adoption.as_it_is import take_as_it_is
from studio_installer.adoption.offers import proposals
from studio_installer.model.attempt import before_changes
from studio_installer.model.evidence import Evidence
from studio_installer.model.goal import Config, CurrentState, Goal, Work
from studio_installer.model.installed import Problem
from studio_installer.model.layout import OWN_COMMAND, OtherEnvironment, Venv, for_shell
from studio_installer.model.plan import Plan
from studio_installer.model.request import RunOptions
from studio_installer.model.results import Checked, Offer, Summary
from studio_installer.model.state import State
from studio_installer.native_tools.checking import failing_tools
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
from studio_installer.util.files import read_or_empty
from studio_installer.util.run import Run
from studio_installer.venv.target import venv_exists
from studio_installer.verify.verification import verify, verify_in_part

_NOT_COMPLETED = Problem("not-installed", None, "this installer has not completed it")


def check(options: RunOptions, run: Run) -> Checked:
    """Returns an environment's problems, and the commands that would deal with them."""
    with lock_for_reading(options, run) as venv:
        saved = load_saved(venv)
        config = read_config(options, venv, saved, run)
        current = observe(venv, saved, config, run)
        can_start = current.scaffold.python and not current.scaffold.fatal_hooks
        is_foreign = saved.request is None and config.profile is None
        if is_foreign and current.inventory.dists and can_start:
            summary = _check_foreign(config, current, run)
        else:
            summary = _check_own(config, current, venv, run)
    if isinstance(venv, OtherEnvironment):
        problems = tuple(each for each in summary.problems if each.kind != "not-installed")
        return Checked(summary._replace(problems=problems), None)
    offers = _offers(summary.problems, options, config, current, venv)
    repair = (
        offers[0].command if summary.problems else _command(options, ("--venv", str(venv.root)))
    )
    return Checked(summary, repair, offers)


def _check_own(config: Config, current: CurrentState, venv: Venv, run: Run) -> Summary:
    """Returns the problems that `install` would repair.

    If the audit finds none, it runs the checks that `install` would run, and at least imports the
    packages.
    """
    state = current.saved.state
    goal = read_goal(config, current, run, use_index=False)
    current = after_python_change(current, goal.python)
    work = work_needed(goal, current)
    plan = state.resolution.plan if state else Plan()
    present = {addon.name for addon in goal.inputs.addons}
    plan = plan._replace(addons=tuple(addon for addon in plan.addons if addon.name in present))
    problems = _problems(work, goal, current, venv)
    if not problems:
        problems = _failures(_evidence(work.locked or plan, work, goal, current, run), run)
        problems += [
            Problem("verification-failed", name, f"the tool fails its check: {failure}")
            for name, failure in failing_tools(plan, goal, venv, run)
        ]
    run.events.notify(tolerated_notices(work.tolerated))
    for warning in goal.inputs.warnings:
        run.events.warning("input", warning)
    summary = summarize(plan, goal, current, changed=(), problems=problems)
    if state is None:
        summary = summary._replace(packages={})
    elif not problems:
        summary = summary._replace(capabilities=state.capabilities)
    return conclude(summary, plan, goal, current, run)


def _check_foreign(config: Config, observed: CurrentState, run: Run) -> Summary:
    """Returns the damage, conflicts and failing checks of an environment that another tool made."""
    goal, plan, current, conflicts, unsuitable_torch = take_as_it_is(config, observed, run)
    evidence = verify(plan, before_changes(current), goal, current, run, read_only=True)
    problems = [
        *(each for each in current.inventory.problems if not _is_condas_doing(each, current)),
        *filter(None, [unsuitable_torch]),
        *conflicts,
        *_failures(evidence, run),
        _NOT_COMPLETED,
    ]
    summary = Summary(
        plan.build,
        current.inventory.versions,
        problems=tuple(problems),
        venv=current.venv,
        capabilities=evidence.capabilities,
    )
    return conclude(summary, Plan(), goal, current, run)


def _is_condas_doing(problem: Problem, current: CurrentState) -> bool:
    """Whether a problem is about a conda package's files, which its RECORD does not describe."""
    dist = current.inventory.dists.get(problem.package or "")
    if dist is None or not isinstance(current.venv, OtherEnvironment):
        return False
    installer = read_or_empty(current.venv.root / dist.info / "INSTALLER").strip()
    return installer not in (b"pip", b"uv")


def _offers(
    problems: Sequence[Problem],
    options: RunOptions,
    config: Config,
    current: CurrentState,
    venv: Venv,
) -> tuple[Offer, ...]:
    typed = [*(word for word in options.typed if word != "--deep"), "--venv", str(venv.root)]
    # A plain rerun might not verify again.
    has_failed_checks = any(problem.kind == "verification-failed" for problem in problems)
    if options.deep or (has_failed_checks and current.saved.state):
        typed.append("--deep")
    has_own_stack = any(
        (config.request.requirements, config.workspace, config.lock, config.profile, config.bundle)
    )
    offers = []
    for action, effects in proposals(problems, current, has_own_stack=has_own_stack):
        arguments = (*action.arguments, *typed)
        command = _command(options, arguments)
        offers.append(Offer(action._replace(arguments=arguments), command, effects))
    return tuple(offers)


def _command(options: RunOptions, arguments: Sequence[str]) -> str:
    """Returns a command line that works from any folder."""
    if options.own_venv:
        return for_shell(str(Path(options.own_venv, OWN_COMMAND)), *arguments)
    # After a starter, there may be no `python` on PATH, and install.py may be in another folder.
    start = [sys.executable, sys.argv[0]] if options.as_script else [options.program]
    return for_shell(*start, *arguments)


def _problems(work: Work, goal: Goal, current: CurrentState, venv: Venv) -> list[Problem]:
    """Returns `work.problems`, plus a problem for an interrupted, missing or outdated install."""
    problems = list(work.problems)
    is_explained = any(problem.kind in ("wrong-build", "python-changed") for problem in problems)
    if journal_path(venv).exists() or goal.config.checkout_move:
        problems.insert(0, Problem("interrupted", None, "an earlier run was interrupted"))
    if current.saved.state is None:
        absent = _NOT_COMPLETED._replace(detail="it does not exist")
        problems.append(_NOT_COMPLETED if venv_exists(venv) else absent)
    else:
        is_outdated = work.locked is None or work.tools
        is_outdated |= _has_other_sources(goal, current.saved.state)
        if is_outdated and not is_explained:
            detail = "the request, its files or the rules have changed"
            problems.append(Problem("outdated", None, detail))
        problems += [
            Problem("outdated", None, f"the step '{name}' is due") for name in goal.due_steps
        ]
    return problems


def _has_other_sources(goal: Goal, state: State) -> bool:
    """Whether the sources in the user's files differ from the saved ones.

    A state without `shells` is in an older format, which did not store all source settings, and so
    cannot be compared.
    """
    return bool(state.shells) and have_file_sources_changed(goal)


def _evidence(plan: Plan, work: Work, goal: Goal, current: CurrentState, run: Run) -> Evidence:
    if work.unproven or work.recheck.everything:
        return verify(plan, before_changes(current), goal, current, run, read_only=True)
    is_named = any(item.name == "torch" for item in goal.inputs.requirements.all)
    has_torch = work.recheck.torch or is_named or not goal.inputs.replaces_stack
    due = work.recheck._replace(imports=True, torch=has_torch)
    return verify_in_part(due, plan, goal, current, run, read_only=True)


def _failures(evidence: Evidence, run: Run) -> list[Problem]:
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
