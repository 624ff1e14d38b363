"""Resolves a studio's add-ons on top of the plan that the studio has by itself."""

from studio_installer.addons.sorting import may_be_addons_fault, sort_out
from studio_installer.locks.planning import plan_from_lock
from studio_installer.model.attempt import Attempt
from studio_installer.model.errors import ConflictError, InstallError
from studio_installer.model.goal import Goal
from studio_installer.model.plan import Plan
from studio_installer.model.versions import satisfies
from studio_installer.resolve.one_build import ResolveContext, resolve
from studio_installer.torch.drafting import draft_plan

_FIX = "Remove that add-on."


def plan_with_addons(alone: Plan, context: ResolveContext) -> Plan:
    """Returns the studio's plan with the add-ons that fit it. The others are left out."""

    def attempt(goal: Goal) -> Plan:
        return _resolved(alone, context._replace(goal=goal, attempt=Attempt(plan=alone)))

    try:
        return attempt(context.goal)
    except InstallError as error:
        if not may_be_addons_fault(error):
            raise
        return attempt(sort_out(context.goal, attempt, error))


def _resolved(alone: Plan, context: ResolveContext) -> Plan:
    goal = context.goal
    draft = draft_plan(goal, alone.build, alone.facts).excluding(alone.given_up)
    if not draft.enabled_addons:
        return alone._replace(addons=draft.addons)
    _require_same_torch(draft)
    if goal.inputs.lock is not None:
        plan = plan_from_lock(draft, goal.inputs.lock, context)
    else:
        plan = resolve(draft._replace(torch_file=alone.torch_file), context)
    _require_harmless(plan, alone)
    reinstall = plan.reinstall | alone.reinstall
    return plan._replace(passed_over=alone.passed_over, reinstall=reinstall).holding(alone.held)


def _require_same_torch(draft: Plan) -> None:
    enabled = (addon for addon in draft.addons if addon.reason is None)
    for item in (item for addon in enabled for item in addon.requirements.all):
        if item.name != "torch" or draft.build is None:
            continue
        if item.url or not satisfies(draft.build.version, item.specifier):
            message = f"It asks for {item.line}, and the studio has torch {draft.build.version}."
            raise ConflictError(message, _FIX)


def _require_harmless(plan: Plan, alone: Plan) -> None:
    """Raises if the add-ons take a package from the studio, or change where one comes from."""
    if lost := [
        each for each in plan.given_up if each.name in alone.versions and each not in alone.given_up
    ]:
        raise ConflictError(f"It conflicts with {lost[0].name}. {lost[0].reason}", _FIX)
    own_keys = {item.key for item in alone.requirements.all}
    urls = {
        item.key: item for item in plan.requirements.all if item.url and item.key not in own_keys
    }
    for package in plan.packages:
        asked = [
            key
            for key, item in urls.items()
            if package.name == item.name or package.asked_as == key
        ]
        if asked and package.name in alone.versions:
            raise ConflictError(
                f"It would replace the studio's {package.name} by {asked[0]}.", _FIX
            )
