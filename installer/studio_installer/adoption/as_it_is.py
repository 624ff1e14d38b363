"""Reads a venv as it is now, and turns that into a goal and a plan that would change nothing."""

from typing import NamedTuple

from studio_installer.adoption.origins import read_origin
from studio_installer.adoption.requests import Contents, adopted_plan, adopted_request
from studio_installer.model.dependencies import conflicts, with_dependents
from studio_installer.model.goal import Config, CurrentState, Goal
from studio_installer.model.host import Host
from studio_installer.model.installed import Problem
from studio_installer.model.plan import Plan
from studio_installer.model.request import Request
from studio_installer.stages.goal import read_goal
from studio_installer.torch.drafting import draft_plan
from studio_installer.torch.goal_torch import with_existing_torch
from studio_installer.util.run import Run
from studio_installer.venv.dependency_graph import installed_dependencies
from studio_installer.verify.installed_torch import adopt_torch


class AsItIs(NamedTuple):
    """A venv that is taken as it is."""

    goal: Goal
    plan: Plan
    current: CurrentState
    """The observed state, in which the packages that the user uninstalled are no longer missed."""
    conflicts: tuple[Problem, ...]
    """The dependencies of installed packages that are not met."""
    unsuitable_torch: Problem | None = None


def config_for_contents(config: Config, current: CurrentState, run: Run) -> Config:
    """Returns the configuration whose request asks for the packages that the venv has."""
    current = _without_uninstalled(current)
    config = config._replace(request=_starting_request(config, current))
    goal = _goal_without_probing(config, current, run)
    draft = draft_plan(goal, *goal.kept_torch) if goal.kept_torch else draft_plan(goal, None, {})
    saved = current.saved.state.resolution.plan if current.saved.state else Plan()
    draft = draft._replace(packages=saved.packages)
    contents = _contents(current, goal.host)
    return config._replace(request=adopted_request(config.request, draft, contents, config.tables))


def take_as_it_is(config: Config, current: CurrentState, run: Run) -> AsItIs:
    """Returns the venv's contents as a goal and a plan. It asks no index, and writes nothing."""
    config = config_for_contents(config, current, run)
    current = _without_uninstalled(current)
    goal = _goal_without_probing(config, current, run)._replace(config=config)
    contents = _contents(current, goal.host)
    torch = goal.kept_torch
    if goal.selection and ("torch" in contents.changed or torch is None):
        torch = adopt_torch(goal, current, run)
        goal = with_existing_torch(goal, torch)
        torch = goal.kept_torch or torch
    draft = draft_plan(goal, *torch) if torch else draft_plan(goal, None, {})
    if state := current.saved.state:
        saved = state.resolution.plan
        draft = draft.excluding(each for each in saved.given_up if each.name not in contents.new)
        draft = draft._replace(held=saved.held, passed_over=saved.passed_over)
    plan = adopted_plan(draft, contents, has_torch=goal.selection is not None).holding(draft.held)
    unsuitable = None
    if goal.selection and goal.kept_torch is None:
        detail = f"{plan.versions['torch']} does not suit this machine or the request"
        unsuitable = Problem("wrong-build", "torch", detail)
    current = current._replace(handed_over=frozenset(plan.versions))
    return AsItIs(goal, plan, current, _conflicts(current, contents, plan), unsuitable)


def _starting_request(config: Config, current: CurrentState) -> Request:
    """Returns the request with torch if the venv has it. A new venv gets no default stack."""
    request, has_torch = config.request, "torch" in current.inventory.dists
    if current.saved.request is None:
        request = request._replace(no_default_stack=True)
    return request._replace(no_torch=not has_torch or config.given.get("no_torch", False))


def _goal_without_probing(config: Config, current: CurrentState, run: Run) -> Goal:
    return read_goal(config._replace(no_resolve=True), current, run, use_index=False)


def _without_uninstalled(current: CurrentState) -> CurrentState:
    inventory = current.inventory
    gone = {each.package for each in inventory.problems if each.kind == "missing-package"}
    gone -= inventory.components.keys()
    inventory = inventory._replace(
        dists={name: dist for name, dist in inventory.dists.items() if name not in gone},
        damaged={name: files for name, files in inventory.damaged.items() if name not in gone},
        problems=tuple(each for each in inventory.problems if each.package not in gone),
    )
    return current._replace(inventory=inventory)


def _contents(current: CurrentState, host: Host) -> Contents:
    assert current.venv is not None
    root, dists, state = current.venv.root, current.inventory.dists, current.saved.state
    locked = {package.name: package for package in state.resolution.plan.packages} if state else {}
    new = dists.keys() - locked.keys()
    changed = new | current.inventory.by_hand
    dependencies = installed_dependencies(root, dists, host)
    packages = {
        p.name: p if p.name in changed else locked[p.name]._replace(needed_by=p.needed_by)
        for p in with_dependents(dists, dependencies)
    }
    # A fork that an earlier run kept has no source in the lock yet.
    unsourced = (name for name, package in packages.items() if package.kind == "adopted")
    origins = {name: origin for name in unsourced if (origin := read_origin(root, dists[name]))}
    return Contents(packages, dependencies, origins, changed | origins.keys(), new)


def _conflicts(current: CurrentState, contents: Contents, plan: Plan) -> tuple[Problem, ...]:
    """Returns the unmet dependencies, except those that the request or a rule has overruled."""
    dists, requirements = current.inventory.dists, plan.requirements
    overruled = {*plan.skipped, *(item.name for item in requirements.overrides)}
    without_dependencies = {item.name for item in requirements.no_deps}
    problems = []
    for item in conflicts(dists, contents.dependencies):
        if item.name not in overruled and item.origin not in without_dependencies:
            dist = dists.get(item.name)
            found = f"{dist.version} is installed" if dist else "it is not installed"
            problems.append(
                Problem("unmet-dependency", item.origin, f"it needs {item.line}, and {found}")
            )
    return tuple(problems)
