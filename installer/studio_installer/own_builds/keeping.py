"""Adjusts a plan to keep the user's own builds, and the versions that their packages need."""

from collections.abc import Sequence

from studio_installer.model.errors import NetworkError, UnresolvableError
from studio_installer.model.plan import Plan
from studio_installer.model.requirements import Requirement
from studio_installer.model.versions import same_version
from studio_installer.own_builds.recognising import origin_kind
from studio_installer.own_builds.rules import limits_for_dependents, may_stay, with_adopted
from studio_installer.resolve.inputs import known_packages
from studio_installer.resolve.installed_candidates import installed_candidates
from studio_installer.resolve.one_build import ResolveContext, resolve_variation
from studio_installer.venv.distributions import read_dependencies


def with_users_work_kept(plan: Plan, context: ResolveContext) -> Plan:
    """Returns the plan, keeping what the user installed as far as the request and rules allow."""
    goal, current, inventory = context.goal, context.current, context.inventory
    index, run = context.sources, context.run
    if current.venv is None:
        return plan
    root, dists = current.venv.root, inventory.dists
    locked = known_packages(goal, current, None)
    # An adopted package has no release that could be reinstalled.
    own = frozenset(
        name
        for name in inventory.by_hand
        if (name in locked and locked[name].kind == "adopted")
        or origin_kind(dists[name], root, goal.tables, index) == "own"
    )
    if goal.inputs.lock or goal.config.bundle:
        return plan._replace(own_builds=own)

    staying = [p.name for p in plan.packages if p.name in own and may_stay(p, plan, goal, current)]
    pins = [Requirement(name, "your own build", f"=={dists[name].version}") for name in staying]
    unmet = [
        pin for pin in pins if not same_version(plan.versions[pin.name], dists[pin.name].version)
    ]
    plan, _ = _with_optional_limits(plan, unmet, (), context)
    kept = {
        name for name in staying if same_version(plan.versions.get(name, "0"), dists[name].version)
    }

    dependents = (current.user_installed - plan.versions.keys() - plan.skipped.keys()) | kept
    dependencies = read_dependencies(root, (dists[name] for name in sorted(dependents)), goal.host)
    needs = list(limits_for_dependents(dependencies, plan, current, goal.tables))
    plan, met = _with_optional_limits(
        plan, needs, [pin for pin in pins if pin.name in kept], context
    )
    for need in (need for need in needs if need in met):
        version = plan.versions[need.name]
        run.events.decision(
            "keep", f"{need.name} is kept at {version}, as {need.origin} needs that."
        )
    for name in sorted(kept):
        run.events.decision("keep", f"Your own build of {name} {dists[name].version} stays.")
    return with_adopted(plan, kept).holding(plan.held)._replace(own_builds=own)


def _with_optional_limits(
    plan: Plan,
    optional: Sequence[Requirement],
    limits: Sequence[Requirement],
    context: ResolveContext,
) -> tuple[Plan, Sequence[Requirement]]:
    """Resolves again with each of `optional` in turn added to `limits`, skipping those that fail.

    Returns the last plan that resolved, and the limits that it satisfies.
    """
    goal, current, inventory = context.goal, context.current, context.inventory
    attempt, index, run = context.attempt, context.sources, context.run
    for limit in optional:
        wanted = (*limits, limit)
        # The installed versions must be candidates, even though the lock has other versions.
        known = known_packages(goal, current, None)
        known = {name: known[name] for name in known.keys() - {item.name for item in wanted}}
        installed = installed_candidates(current.venv, inventory, known, index, run)
        from_plan = context._replace(attempt=attempt._replace(plan=plan))
        try:
            resolved = resolve_variation(plan, from_plan, installed, limits=wanted)
        except (UnresolvableError, NetworkError) as error:
            run.events.log(f"{limit.line}, for {limit.origin}, cannot stay: {error.message}")
        else:
            plan, limits = resolved._replace(reinstall=resolved.reinstall | plan.reinstall), wanted
    return plan, limits
