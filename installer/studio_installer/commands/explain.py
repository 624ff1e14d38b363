"""`explain NAME`: shows why a package has its version and source, or why it is not installed."""

from collections.abc import Iterator, Sequence

from studio_installer.components.registry import COMPONENTS
from studio_installer.index import index_for
from studio_installer.model.errors import closest
from studio_installer.model.goal import CurrentState, Goal
from studio_installer.model.host import Host
from studio_installer.model.installed import Inventory
from studio_installer.model.layout import Venv
from studio_installer.model.names import normalize
from studio_installer.model.packages import LockedPackage
from studio_installer.model.plan import Plan
from studio_installer.model.request import RunOptions
from studio_installer.model.results import Printed, Summary
from studio_installer.model.torch import TorchBuild
from studio_installer.stages.config import read_config
from studio_installer.stages.goal import read_goal
from studio_installer.stages.observe import observe
from studio_installer.stages.plan import first_plan
from studio_installer.stages.work import work_needed
from studio_installer.state.loading import load_saved
from studio_installer.torch import advice
from studio_installer.transaction.target_venv import lock_for_reading
from studio_installer.util.run import Run
from studio_installer.venv.distributions import read_dependencies


def explain(options: RunOptions, run: Run) -> Printed:
    """Explains a package from the venv's saved plan, or else from what an install would do."""
    name = normalize(options.operand)
    with lock_for_reading(options, run) as venv:
        saved = load_saved(venv)
        config = read_config(options, venv, saved, run)
        current = observe(venv, saved, config, run)
        goal = read_goal(config, current, run, use_index=saved.state is None)
        if saved.state is not None:
            plan = saved.state.resolution.plan
        else:
            work = work_needed(goal, current)
            plan = first_plan(goal, current, work, index_for(goal, current, run), run)
        package = next((package for package in plan.packages if package.name == name), None)
        if package is None:
            skipped = (plan.skipped[name],) if name in plan.skipped else ()
            lines = _absent(name, plan, goal, current)
            return Printed("\n  ".join(lines), Summary(skipped=skipped))
        heading = f"{name} {package.version}"
        if saved.state is None:
            heading += " would be installed"
        lines = [heading]
        if name == "torch" and plan.build:
            lines += _about_torch(plan.build, plan.passed_over, goal)
        lines += _asked_for(package, plan)
        lines += _needed_by(package, plan, venv, current.inventory, goal.host)
        lines += _chain_to_request(package, plan)
        lines += _limits(name, plan)
        lines.append(_source(package))
    return Printed("\n  ".join(lines), Summary(packages={name: package.version}))


def _about_torch(build: TorchBuild, passed_over: Sequence[str], goal: Goal) -> Iterator[str]:
    if goal.selection is None:
        return
    backend = goal.tables.backend_named(build.backend)
    was_adopted = build.provenance == "adopted"
    yield advice.choice(
        build, goal.selection.gpus, goal.host, backend, kept=was_adopted, passed_over=passed_over
    )
    yield from passed_over[1:]
    yield from advice.rejections(goal.selection.rejected, build, goal.tables)
    for item in goal.inputs.requirements.all:
        if item.name == "torch" and item.specifier:
            yield f"Limited to {item.specifier} by {item.origin}."


def _asked_for(package: LockedPackage, plan: Plan) -> Iterator[str]:
    for item in plan.active_requirements.direct:
        if item.name == package.name or item.key == package.asked_as:
            yield f"Asked for as {item.line} by {item.origin}."
    for swapped, substitute in plan.swaps.items():
        if substitute.name == package.name:
            yield f"Installed in place of {swapped}, by {substitute.origin}."


def _needed_by(
    package: LockedPackage, plan: Plan, venv: Venv, inventory: Inventory, host: Host
) -> Iterator[str]:
    # The limits of an installed release say nothing about another release that is planned.
    versions = inventory.versions
    as_planned = (name for name in package.needed_by if versions.get(name) == plan.versions[name])
    installed = (inventory.dists[name] for name in as_planned if name in inventory.dists)
    specifiers = {}
    for parent, dependencies in read_dependencies(venv.root, installed, host).items():
        for item in dependencies:
            if item.name == package.name and item.specifier:
                specifiers[parent] = item.specifier
    parents = [
        f"{name} ({specifiers[name]})" if name in specifiers else name for name in package.needed_by
    ]
    if parents:
        yield f"Needed by {', '.join(parents)}."


def _chain_to_request(package: LockedPackage, plan: Plan) -> Iterator[str]:
    """Yields the shortest chain of dependencies from something that was asked for to a package."""
    packages = {each.name: each for each in plan.packages}
    origin_of = {item.key: item.origin for item in plan.active_requirements.direct}
    origin_of.setdefault("torch", "the build chosen for this machine")
    chains = [[package.name]]
    seen = {package.name}
    for chain in chains:
        first = packages[chain[0]]
        if origin := origin_of.get(first.asked_as or first.name):
            if len(chain) > 1:
                yield f"It comes from {origin}: {' -> '.join(chain)}."
            return
        dependents = [name for name in first.needed_by if name in packages and name not in seen]
        seen.update(dependents)
        chains += [[name, *chain] for name in dependents]


def _limits(name: str, plan: Plan) -> Iterator[str]:
    yield from (f"It is held back. {held.reason}" for held in plan.held if held.name == name)
    about = plan.active_requirements.only(lambda item: item.name == name)
    for verb, items in (("Limited", about.constraints), ("Overridden", about.overrides)):
        for item in items:
            yield f"{verb} to {item.specifier or item.url} by {item.origin}."


def _source(package: LockedPackage) -> str:
    if package.kind == "adopted":
        return "It was in the venv already, and no source offered it."
    commit = f" at commit {package.commit}" if package.commit else ""
    built = f", built against torch {package.built_for}" if package.built_for else ""
    return f"Source: {package.url}{commit}{built}"


def _absent(name: str, plan: Plan, goal: Goal, current: CurrentState) -> list[str]:
    if exclusion := plan.skipped.get(name):
        because = f"Because: {exclusion.grounds or 'the rule always applies'}."
        return [f"{name} is left out by rule '{exclusion.rule}'.", exclusion.reason, because]
    for exclusion in plan.given_up:
        if exclusion.name == name and exclusion.cause != "unmet-pin":
            return [f"{name} is optional, and is left out.", exclusion.reason]
    for tool in plan.tools:
        if normalize(tool.name) == name:
            why = f"It is supplied for {tool.reason}." if tool.reason else "It is asked for."
            return [
                f"{tool.name} {tool.version} is a native tool, from the row {tool.row.id}.",
                why,
            ]
    if name in goal.components:
        return [f"{name} is made by the installer.", COMPONENTS[name].purpose]
    if dist := current.inventory.dists.get(name):
        return [
            f"{name} {dist.version} was added by something else.",
            "It is not in the lock, and it stays. `adopt` puts it there.",
        ]
    if (project := goal.config.project) and project.name == name and not project.is_package:
        return [
            f"{name} is the project in {project.folder}. Only its dependencies are installed.",
            "To get it: give it a [build-system], no `package = false`, and use --project.",
        ]
    if name in goal.request.removed:
        return [f"{name} was taken out of the default stack.", f"To get it back: --add {name}"]
    row = goal.tables.package_named(name)
    if row is None and (guess := closest(name, plan.versions)):
        return [f"{name} is not installed.", f"Did you mean '{guess}'?"]
    option = f"--with {row.group}" if row and row.group else f"--add {name}"
    return [f"{name} is not installed: nothing asks for it.", f"To get it: {option}"]
