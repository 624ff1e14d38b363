"""Rechecks a venv whose files are unchanged, but whose surroundings have changed."""

from studio_installer.model.attempt import before_changes
from studio_installer.model.evidence import Evidence
from studio_installer.model.goal import CurrentState, Goal, Work
from studio_installer.model.plan import Plan
from studio_installer.model.state import State
from studio_installer.native_tools.checking import failing_tools
from studio_installer.state.loading import save_if_possible
from studio_installer.util.run import Run
from studio_installer.verify.recheck_rules import after_recheck
from studio_installer.verify.verification import verify, verify_in_part


def still_works(goal: Goal, current: CurrentState, work: Work, run: Run) -> bool:
    """Runs the checks that are due, and returns whether the venv still works as recorded.

    It changes no package, and succeeds even if the result cannot be saved.
    """
    state, plan = current.saved.state, work.locked
    assert current.venv is not None and state is not None and plan is not None
    if work.recheck.everything:
        evidence = verify(plan, before_changes(current), goal, current, run)
        has_failing_tool = any(failing_tools(plan, goal, current.venv, run))
        if has_failing_tool or not _is_as_saved(evidence, plan, state):
            return False
    else:
        evidence = verify_in_part(work.recheck, plan, goal, current, run)
    if evidence.failures:
        return False
    for warning in evidence.warnings:
        run.events.warning("check-failed", warning)
    save_if_possible(current.venv, after_recheck(state, current.surroundings))
    return True


def _is_as_saved(evidence: Evidence, plan: Plan, state: State) -> bool:
    """Whether the saved facts and capabilities, which `studio_runtime` reports, are still true."""
    worked = {name for name, capability in state.capabilities.items() if capability.works}
    works = {name for name, capability in evidence.capabilities.items() if capability.works}
    return evidence.facts == plan.facts and worked == works
