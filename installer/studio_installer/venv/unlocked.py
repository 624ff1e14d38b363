"""Checks the packages that are installed but not in the lock file, and finds what they need."""

from collections.abc import Collection, Iterable, Iterator, Mapping

from studio_installer.model.dependencies import needed_by_any
from studio_installer.model.goal import CurrentState
from studio_installer.model.installed import Dist, Inventory, Problem, ProblemKind
from studio_installer.model.plan import Plan
from studio_installer.model.requirements import Requirement
from studio_installer.model.tables import Tables
from studio_installer.model.versions import local_label, satisfies

_THE_VENV = "the venv"


def unlocked_problems(
    plan: Plan, inventory: Inventory, locked: Collection[str], tables: Tables
) -> list[Problem]:
    """Returns the problems of packages that break a rule, do not fit torch or lack a dependency.

    Apart from those that a rule skips, only packages that are not in `locked` are checked.
    """
    unlocked = _unlocked(plan, inventory, locked)
    problems = [
        Problem(
            "unwanted-package", name, f"rule '{exclusion.rule}' leaves it out: {exclusion.reason}"
        )
        for name, exclusion in sorted(plan.skipped.items())
        if name in inventory.dists
    ]
    for pin in _broken_pins(plan, unlocked):
        detail = f"{unlocked[pin.name].version} is outside {pin.specifier}, set by {pin.origin}"
        problems.append(Problem("mismatched-package", pin.name, detail))
    problems += _mismatched_companions(unlocked, inventory, tables)
    for dependency in _unmet(plan, inventory, unlocked):
        problems.append(_unmet_problem(dependency, inventory, tables))
    return problems


def unlocked_requirements(
    plan: Plan, current: CurrentState, tables: Tables
) -> tuple[Requirement, ...]:
    """Returns the optional requirements that keep the packages that the user installed working.

    These make companions match torch, apply the pins of rules, and install missing dependencies.
    """
    inventory = current.inventory
    unlocked = _unlocked(plan, inventory, current.saved.versions)
    companions = sorted(current.user_installed & tables.companions)
    to_resolve = [*companions, *(pin.name for pin in _broken_pins(plan, unlocked))]
    # The resolver sees to the needs of these, in whichever release it chooses.
    resolved = needed_by_any(
        (item.name for item in plan.requirements.install), inventory.dependencies
    )
    requirements = [Requirement(name, _THE_VENV) for name in to_resolve]
    requirements += [
        item
        for item in _unmet(plan, inventory, unlocked)
        if item.name not in (*inventory.dists, "torch") and item.origin not in resolved
    ]
    already_planned = {item.name for item in plan.requirements.direct} | plan.skipped.keys()
    return tuple(
        item._replace(optional=True)
        for item in dict.fromkeys(requirements)
        if item.name not in already_planned
    )


def _unlocked(plan: Plan, inventory: Inventory, locked: Collection[str]) -> dict[str, Dist]:
    names = inventory.dists.keys() - {*locked, *plan.skipped}
    return {name: inventory.dists[name] for name in sorted(names)}


def _broken_pins(plan: Plan, unlocked: Mapping[str, Dist]) -> Iterator[Requirement]:
    for pin in plan.requirements.limits:
        if (
            pin.rule
            and pin.name in unlocked
            and not satisfies(unlocked[pin.name].version, pin.specifier)
        ):
            yield pin


def _mismatched_companions(
    unlocked: Mapping[str, Dist], inventory: Inventory, tables: Tables
) -> Iterator[Problem]:
    torch = inventory.dists["torch"].version if "torch" in inventory.dists else ""
    for name in sorted(unlocked.keys() & tables.companions):
        version = unlocked[name].version
        variant = local_label(version)
        if tables.variant_named(variant) and local_label(torch) not in ("", variant):
            yield Problem("mismatched-package", name, f"{version} is not built for torch {torch}")


def _unmet(plan: Plan, inventory: Inventory, unlocked: Iterable[str]) -> Iterator[Requirement]:
    """Yields the unmet dependencies of `unlocked`, with the dependent package as `origin`."""
    skipped = plan.skipped
    for name in unlocked:
        for dependency in inventory.dependencies.get(name, ()):
            dist = inventory.dists.get(dependency.name)
            is_met = dist is not None and satisfies(dist.version, dependency.specifier)
            if not is_met and dependency.name not in skipped:
                yield dependency


def _unmet_problem(dependency: Requirement, inventory: Inventory, tables: Tables) -> Problem:
    package, dist = dependency.origin, inventory.dists.get(dependency.name)
    have = f"{dist.version} is installed" if dist else "it is not installed"
    is_for_other_torch = package in tables.companions and dependency.name == "torch"
    kind: ProblemKind = "mismatched-package" if is_for_other_torch else "unmet-dependency"
    return Problem(kind, package, f"it needs {dependency.line}, and {have}")
