"""Tries a venv again whose files are as they were proven, but whose surroundings have changed."""

from studio_installer.model.attempt import as_found
from studio_installer.model.evidence import Evidence
from studio_installer.model.goal import CurrentState, Goal, Work
from studio_installer.model.plan import Plan
from studio_installer.model.state import State
from studio_installer.state.loading import save_if_possible
from studio_installer.util.run import Run
from studio_installer.verify.recheck_rules import after_recheck
from studio_installer.verify.verification import verify, verify_in_part


def still_works(goal: Goal, current: CurrentState, work: Work, run: Run) -> bool:
    """Runs the checks that are due. Returns whether all is as the venv's records say.

    It changes no package, and succeeds also where the outcome cannot be saved.
    """
    state, plan = current.saved.state, work.locked
    assert current.venv is not None and state is not None and plan is not None
    if work.recheck.everything:
        evidence = verify(plan, as_found(current), goal, current, run)
        if not _is_as_saved(evidence, plan, state):
            return False
    else:
        evidence = verify_in_part(work.recheck, plan, goal, current, run)
    if evidence.failures:
        return False
    for warning in evidence.warnings:
        run.events.warning(warning)
    save_if_possible(current.venv, after_recheck(state, current.surroundings))
    return True


def _is_as_saved(evidence: Evidence, plan: Plan, state: State) -> bool:
    """Whether `studio_runtime` still tells the truth."""
    was, now = (
        {name for name, capability in capabilities.items() if capability.works}
        for capabilities in (state.capabilities, evidence.capabilities)
    )
    return evidence.facts == plan.facts and was == now
