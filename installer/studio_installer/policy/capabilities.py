"""Which scripts prove a venv's capabilities, and what their outcomes mean."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from studio_installer.model.conditions import evaluate
from studio_installer.model.errors import InputError, did_you_mean
from studio_installer.model.evidence import Capability, Step, StepFailure
from studio_installer.model.goal import Goal
from studio_installer.model.installed import Dist
from studio_installer.model.plan import Plan
from studio_installer.model.tables import Smoke, Tables
from studio_installer.model.versions import release_in
from studio_installer.policy.drafting import facts_of
from studio_installer.policy.goals import tries_gpu


class Checks(NamedTuple):
    """The scripts to run, and the capabilities for which none runs."""

    steps: list[Step]
    untried: dict[str, Capability]


def checks_for(plan: Plan, dists: Mapping[str, Dist], goal: Goal) -> Checks:
    """Returns one script for each capability that can be tried in a venv."""
    facts = facts_of(goal, plan.build, {})
    steps: dict[str, Step] = {}
    untried: dict[str, Capability] = {}
    for smoke in goal.tables.smokes:
        if smoke.proves in steps or not evaluate(smoke.when, facts):
            continue
        if smoke.proves == smoke.package and smoke.package not in dists:
            continue
        if obstacle := _obstacle(smoke, plan, dists, goal):
            untried.setdefault(smoke.proves, obstacle)
            continue
        untried.pop(smoke.proves, None)
        steps[smoke.proves] = Step(
            "smoke",
            smoke.id,
            smoke.script,
            smoke.package,
            required=smoke.required,
            slow=True,
            capability=smoke.proves,
            expected=bool(evaluate(smoke.expected, facts)),
            beside=smoke.beside,
        )
    return Checks(list(steps.values()), untried)


def outcomes(steps: Sequence[Step], failures: Iterable[StepFailure]) -> dict[str, Capability]:
    """Returns the capabilities of steps that have all been run."""
    errors = {failure.step: failure.headline for failure in failures}
    return {
        step.capability: Capability(step not in errors, errors.get(step))
        for step in steps
        if step.capability
    }


def require_known_checks(names: Iterable[str], tables: Tables) -> None:
    """Raises if --skip-check names no capability."""
    known = list(dict.fromkeys(smoke.proves for smoke in tables.smokes))
    for name in names:
        if name not in known:
            raise InputError(
                f"--skip-check: there is no check '{name}'.", did_you_mean(name, known)
            )


def _obstacle(smoke: Smoke, plan: Plan, dists: Mapping[str, Dist], goal: Goal) -> Capability | None:
    """Returns what is known of a capability whose script cannot run, or None if it can."""
    left_out = {exclusion.name: exclusion.reason for exclusion in plan.exclusions}
    for name in smoke.needs:
        if name in dists and (name != "torch" or plan.build):
            continue
        if name in left_out:
            return Capability(False, f"{name} is left out. {left_out[name]}")
        return Capability(None, f"Its check needs {name}.")
    if smoke.proves in plan.skipped_checks:
        return Capability(None, "Its check is skipped (--skip-check).")
    for name, versions in smoke.versions.items():
        if not release_in(dists[name].version, versions):
            return Capability(None, f"Its check needs {name}{versions}.")
    is_for_gpu = plan.build is not None and plan.build.backend != "cpu"
    if smoke.own_device and is_for_gpu and not tries_gpu(plan.build, goal.selection):
        return Capability(None, "No GPU could be tried.")
    return None
