"""Decides whether a venv needs any work. `install`, `plan` and `check` all use this."""

from collections.abc import Sequence

from studio_installer.addons.sorting import enabled_lines, verdicts_of
from studio_installer.model.credentials import in_all_text, without_credentials
from studio_installer.model.goal import CurrentState, ExistingTorch, Goal, Work
from studio_installer.model.installed import Problem
from studio_installer.model.layout import RUNTIME_PACKAGE
from studio_installer.model.names import normalize
from studio_installer.model.plan import Plan
from studio_installer.model.request import Request
from studio_installer.model.state import Resolution, State
from studio_installer.model.surroundings import Recheck
from studio_installer.model.tools import is_tool
from studio_installer.native_tools.wishes import tools_to_change
from studio_installer.state.digests import resolution_digest, verification_digest
from studio_installer.state.source_changes import (
    have_file_sources_changed,
    have_sources_changed,
    moved_in_unused_lock,
)
from studio_installer.torch.drafting import draft_plan
from studio_installer.torch.goal_torch import tries_gpu
from studio_installer.venv.unlocked import unlocked_problems
from studio_installer.verify.recheck_rules import checks_to_repeat

# Only a new resolution can fix these kinds of problem.
_NEED_RESOLUTION = ("unmet-dependency", "mismatched-package")


def work_needed(goal: Goal, current: CurrentState) -> Work:
    """Compares the current state with the goal, without using an index or running the venv."""
    state = current.saved.state
    known = state.tolerated if state else ()
    every_problem = _problems(goal, current)
    problems = tuple(problem for problem in every_problem if problem.key not in known)
    locked = _locked_plan(goal)
    has_removals = not goal.config.removal.names.isdisjoint(current.inventory.dists)
    components = {
        name: dist.version
        for name, dist in current.inventory.components.items()
        if not is_tool(dist)
    }
    has_other_components = components != goal.components
    return Work(
        problems=problems,
        tolerated=tuple(problem for problem in every_problem if problem.key in known),
        locked=locked,
        resolve=locked is None or _calls_for_resolution(goal, state, problems),
        unproven=locked is None or not _is_proven(locked, goal, current),
        save=state is None
        or has_removals
        or has_other_components
        or _records_are_outdated(goal, state),
        recheck=checks_to_repeat(state, current.surroundings) if state else Recheck(),
        tools=locked is not None and any(tools_to_change(locked, goal, current.inventory)),
        steps=bool(goal.due_steps),
    )


def changes_nothing(plan: Plan, work: Work, goal: Goal) -> bool:
    """Whether a new resolution, as for an upgrade, was the only work and gave the same answer."""
    if work.locked is None or work._replace(resolve=False).is_needed or work.recheck.is_needed:
        return False
    projects = [package.name for package in plan.packages if package.kind == "directory"]
    tools = [normalize(tool.name) for tool in work.locked.tools]
    if any(goal.upgrade.allows(name) for name in (*projects, *tools)):
        return False
    if verdicts_of(plan.addons) != verdicts_of(work.locked.addons):
        return False
    same_requirements = resolution_digest(plan) == resolution_digest(work.locked)
    return same_requirements and not plan.reinstall and plan.packages == work.locked.packages


def _problems(goal: Goal, current: CurrentState) -> list[Problem]:
    problems = list(current.inventory.problems)
    if current.saved.state is None:
        return problems
    saved = current.saved.state.resolution
    torch = goal.kept_torch
    if torch is None and saved.plan.build is not None:
        torch = ExistingTorch(saved.plan.build, saved.plan.facts)
        # If the request has changed, needing another build is expected, and is not a problem.
        if goal.selection and _is_same_request(goal, saved):
            detail = f"{torch.build.version} no longer suits this machine or the request"
            problems.append(Problem("wrong-build", "torch", detail))
    plan = draft_plan(goal, *torch) if torch else draft_plan(goal, None, {})
    unlocked = unlocked_problems(plan, current.inventory, current.saved.versions, goal.tables)
    # --no-torch only keeps torch from being installed. It is no reason to remove the user's.
    problems += (
        each for each in unlocked if each.kind == "unmet-dependency" or not goal.request.no_torch
    )
    if RUNTIME_PACKAGE in goal.components.keys() - current.inventory.components.keys():
        problems.append(Problem("missing-package", RUNTIME_PACKAGE, "it is not installed"))
    return problems


def _locked_plan(goal: Goal) -> Plan | None:
    """Returns the saved packages as a plan, or None if the requirements or Python have changed."""
    if goal.baseline is None or not goal.baseline.is_for_python(goal.host):
        return None
    if goal.kept_torch is not None:
        draft = draft_plan(goal, goal.kept_torch.build, goal.kept_torch.facts)
    elif goal.request.no_torch:
        draft = draft_plan(goal, None, {})
    else:
        return None
    is_same = resolution_digest(draft) == resolution_digest(goal.baseline.plan)
    return draft.with_packages_of(goal.baseline.plan) if is_same else None


def _calls_for_resolution(goal: Goal, state: State | None, problems: Sequence[Problem]) -> bool:
    """Whether to resolve again although the requirements have not changed."""
    kinds = {problem.kind for problem in problems}
    if kinds.intersection(_NEED_RESOLUTION):
        return True
    if goal.config.bundle is not None:
        return False
    if goal.upgrade.is_requested or have_sources_changed(goal):
        return True
    if moved_in_unused_lock(goal):
        return True
    # A plan does not show what an add-on asks of torch.
    if state and enabled_lines(goal.inputs.addons) != enabled_lines(state.resolution.inputs.addons):
        return True
    # A user who uninstalls their own build wants a published release again.
    gone = {problem.package for problem in problems if problem.kind == "missing-package"}
    gone.discard("torch")
    locked = state.resolution.plan.packages if state else ()
    if any(package.kind == "adopted" and package.name in gone for package in locked):
        return True
    # Retry optional packages that were given up if the request has changed, for example by a new
    # source, or if the user has installed something by hand.
    if state is None or not state.resolution.plan.given_up:
        return False
    is_wanted = goal.config.retry_optional or "drift" in kinds
    request = in_all_text(without_credentials, goal.request)
    return is_wanted or _for_packages(request) != _for_packages(state.resolution.request)


def _for_packages(request: Request) -> Request:
    """Returns a request without its Pythons' and native tools' options, which move no package."""
    return request.without("pythons")._replace(tools=(), tool_mirror=None, conda_channel=None)


def _is_proven(plan: Plan, goal: Goal, current: CurrentState) -> bool:
    """Whether the last verification is still valid for this plan, this venv and this hardware."""
    state = current.saved.state
    if state is None or goal.config.deep:
        return False
    if tries_gpu(plan.build, goal.selection) and state.verified_archs != goal.archs:
        return False
    digest = verification_digest(plan, current.inventory.site_listing, goal.tables)
    return digest == state.verified_digest


def _records_are_outdated(goal: Goal, state: State) -> bool:
    bundle = goal.config.bundle
    is_other_bundle = bundle is not None and bundle.identity != state.bundle
    is_same = _is_same_request(goal, state.resolution) and not have_file_sources_changed(goal)
    now, before = goal.inputs, state.resolution.inputs
    is_same &= (now.python_pin, now.unused_lock) == (before.python_pin, before.unused_lock)
    is_same &= verdicts_of(now.addons) == verdicts_of(before.addons)
    is_same &= goal.config.update_holds == state.update_holds
    is_update = goal.config.checkout_move is not None
    return is_other_bundle or is_update or goal.records_outdated or not is_same


def _is_same_request(goal: Goal, saved: Resolution) -> bool:
    return in_all_text(without_credentials, goal.request) == saved.request
