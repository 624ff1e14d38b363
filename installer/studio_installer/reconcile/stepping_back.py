"""Runs the search for releases that work, and decides how the run continues after it."""

from collections.abc import Sequence

from studio_installer.model.attempt import Applied, Attempt, Fail, Search
from studio_installer.model.evidence import Evidence, Step, StepFailure
from studio_installer.model.plan import Plan
from studio_installer.reconcile.holding import has_passed_before, is_of_optional
from studio_installer.reconcile.next_step import after_failed_search, new_flaws
from studio_installer.reconcile.search import (
    MAX_TRIALS,
    MAX_TRIALS_FOR_A_WARNING,
    Outcome,
    Setup,
    search,
)
from studio_installer.reconcile.venv_trials import VenvTrials, trial_of
from studio_installer.resolve.one_build import ResolveContext
from studio_installer.resolve.provenance import with_provenance_checked
from studio_installer.stages.plan import next_plan
from studio_installer.transaction.journal import VenvTransaction
from studio_installer.verify.failure_report import failure_of


def step_back(
    context: ResolveContext, applied: Applied, tx: VenvTransaction
) -> tuple[Plan, Attempt]:
    """Searches for a plan with which the first failed check passes, for the next round.

    If there is none, it returns the plan of the next remedy, or raises if no remedy is left.
    """
    goal, current, attempt, run = context.goal, context.current, context.attempt, context.run
    plan, evidence = attempt.plan, attempt.evidence
    assert plan is not None and evidence is not None
    if not evidence.failures:
        return _without_flaws(plan, evidence, context, applied, tx), attempt

    spent = attempt.search or Search(failure_of(attempt, applied, goal))
    if not has_passed_before(evidence.failures[0].step, plan, current):
        trials = VenvTrials(context, applied, tx, spent.downloaded)
        failures = [*evidence.failures, *evidence.flaws]
        fixed, tried = _search(plan, failures, context, applied, trials, spent.tried)
        spent = spent._replace(tried=tried, downloaded=trials.downloaded)
        if fixed is not None:
            fixed = with_provenance_checked(
                fixed, applied, goal, current.venv, context.sources, run
            )
            return fixed, attempt._replace(search=spent)
    step = after_failed_search(spent, applied, attempt, goal.tables)
    if isinstance(step, Fail):
        raise step.error
    return next_plan(goal, current, applied, step.attempt, context.sources, run), step.attempt


def _without_flaws(
    plan: Plan, evidence: Evidence, context: ResolveContext, applied: Applied, tx: VenvTransaction
) -> Plan:
    """Returns a plan that fixes the flaws if it passes every check, or else the same plan.

    A flaw is a failure that only causes a warning.
    """
    goal, current, run = context.goal, context.current, context.run
    trials = VenvTrials(context, applied, tx)
    flaws = new_flaws(evidence, applied, goal)
    # A missing extra can rarely be fixed, so each gets a separate search, where it cannot spoil the
    # trials for a real flaw.
    real_flaws = [flaw for flaw in flaws if flaw not in evidence.lacking_extras]
    searches = [real_flaws] if real_flaws else []
    searches += [[flaw] for flaw in flaws if flaw in evidence.lacking_extras]
    fixed = plan
    for failures in searches:
        fixed = _search(fixed, failures, context, applied, trials, tried=()).plan or fixed
    if fixed is plan or not trials.passes_all_checks(fixed):
        return plan
    return with_provenance_checked(fixed, applied, goal, current.venv, context.sources, run)


def _search(
    plan: Plan,
    failures: Sequence[StepFailure],
    context: ResolveContext,
    applied: Applied,
    trials: VenvTrials,
    tried: tuple[str, ...],
) -> Outcome:
    evidence, state = context.attempt.evidence, context.current.saved.state
    assert evidence is not None
    setup = Setup(
        context.goal,
        _checks_to_fix(failures, evidence.skipped, plan),
        applied.user_installed,
        state.resolution.plan.versions if state else {},
        tried,
        MAX_TRIALS if evidence.failures else MAX_TRIALS_FOR_A_WARNING,
        {failure.step for failure in evidence.lacking_extras},
    )
    return search(trial_of(plan, failures[0], applied.inventory.dists), setup, trials)


def _checks_to_fix(
    failures: Sequence[StepFailure], skipped: Sequence[Step], plan: Plan
) -> list[Step]:
    """Returns the failed steps, and the required steps that were skipped because of them.

    The failure of an optional package gets a separate search, which may hold back fewer packages.
    """
    first = failures[0]
    if is_of_optional(first, plan):
        steps = [each.step for each in failures if each.step.package == first.step.package]
    else:
        steps = [each.step for each in failures if not is_of_optional(each, plan)]
    packages = {step.package for step in steps}
    return steps + [step for step in skipped if step.required and step.package in packages]
