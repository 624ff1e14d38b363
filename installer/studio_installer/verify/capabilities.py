"""Chooses the smoke scripts that test a venv's capabilities, and interprets their results."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from studio_installer.model.conditions import evaluate
from studio_installer.model.errors import InputError, did_you_mean
from studio_installer.model.evidence import Capability, Step, StepFailure
from studio_installer.model.goal import Goal
from studio_installer.model.installed import Dist
from studio_installer.model.plan import Plan
from studio_installer.model.requirements import Requirement
from studio_installer.model.tables import Smoke, Tables
from studio_installer.model.versions import release_in
from studio_installer.torch.drafting import facts_of
from studio_installer.torch.goal_torch import tries_gpu

NO_GPU = Capability(None, "No GPU could be tried.")


class Checks(NamedTuple):
    """The smoke scripts to run, and the capabilities that cannot be tested, with the reason."""

    steps: list[Step]
    untried: dict[str, Capability]


def checks_for(plan: Plan, dists: Mapping[str, Dist], goal: Goal) -> Checks:
    """Returns one smoke script for each capability that can be tested in a venv."""
    facts = facts_of(goal, plan.build, {})
    requested = packages_for(plan, plan.active_requirements.install)
    steps: dict[str, Step] = {}
    untried: dict[str, Capability] = {}
    for smoke in goal.tables.smokes:
        if smoke.proves in steps or not evaluate(smoke.when, facts):
            continue
        if smoke.proves == smoke.package and smoke.package not in dists:
            continue
        if smoke.needs_any and dists.keys().isdisjoint(smoke.needs_any):
            continue
        if not {tool.name for tool in plan.tools}.issuperset(smoke.tools):
            continue
        if obstacle := _obstacle(smoke, plan, dists, goal):
            untried.setdefault(smoke.proves, obstacle)
            continue
        untried.pop(smoke.proves, None)
        required_by = next((name for name in smoke.required_by if name in requested), None)
        steps[smoke.proves] = Step(
            "smoke",
            smoke.id,
            smoke.script,
            required_by or smoke.package,
            required=smoke.required or required_by is not None,
            slow=True,
            capability=smoke.proves,
            expected=bool(evaluate(smoke.expected, facts)),
            parallel=smoke.parallel,
            needs=smoke.needs,
        )
    for smoke in goal.tables.smokes:
        if smoke.proves == smoke.package and smoke.proves in dists.keys() - steps.keys():
            untried.setdefault(smoke.proves, Capability(None, "It has no check on this backend."))
    return Checks(list(steps.values()), untried)


def uses_for(plan: Plan, dists: Mapping[str, Dist], tables: Tables) -> list[Step]:
    """Returns steps that load the commonly used names of the requested packages.

    A package such as transformers loads its parts lazily, so importing it is not enough.
    """
    requested = packages_for(plan, plan.requirements.direct)
    installed = dists.keys() if plan.build else dists.keys() - {"torch"}
    return [
        Step("use", f"loading {name.replace(':', '.')}", name, use.package, needs=use.needs)
        for use in tables.uses
        if use.package in requested
        and use.id not in plan.skipped_checks
        and installed >= {use.package, *use.needs}
        and release_in(dists[use.package].version, use.version)
        for name in use.names
    ]


def packages_for(plan: Plan, requirements: Iterable[Requirement]) -> list[str]:
    """Returns the planned packages that match a requirement which is marked for verification."""
    keys = {item.key for item in requirements if item.verify}
    return [package.name for package in plan.packages if {package.name, package.asked_as} & keys]


def outcomes(steps: Sequence[Step], failures: Iterable[StepFailure]) -> dict[str, Capability]:
    """Returns whether each capability works, given steps that have all run and their failures."""
    errors = {failure.step: failure.headline for failure in failures}
    return {
        step.capability: Capability(step not in errors, errors.get(step))
        for step in steps
        if step.capability
    }


def tool_capabilities(plan: Plan) -> dict[str, Capability]:
    """Returns a capability for each native tool. One that is in a plan has passed its check."""
    found = {name: Capability(False, reason) for name, reason in plan.missing_tools.items()}
    for tool in plan.tools:
        if tool.is_unchecked:
            found[tool.name] = NO_GPU
        elif tool.row.verify:
            found[tool.name] = Capability(True)
        else:
            found[tool.name] = Capability(None, "Its check needs another tool.")
    return found


def require_known_checks(names: Iterable[str], tables: Tables) -> None:
    """Raises if a value of --skip-check is neither a capability nor the id of a `[[use]]` row."""
    known = {smoke.proves for smoke in tables.smokes} | {use.id for use in tables.uses}
    for name in names:
        if name not in known:
            raise InputError(
                f"--skip-check: there is no check '{name}'.", did_you_mean(name, known)
            )


def _obstacle(smoke: Smoke, plan: Plan, dists: Mapping[str, Dist], goal: Goal) -> Capability | None:
    """Returns a capability's status and the reason if its script cannot run, or None if it can."""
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
        return NO_GPU
    return None
