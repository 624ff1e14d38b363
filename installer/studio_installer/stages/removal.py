"""Checks the names that `remove` and `upgrade` were given against what the venv has."""

from collections.abc import Iterator, Set

from studio_installer.model.attempt import before_changes
from studio_installer.model.errors import InputError, closest
from studio_installer.model.goal import Config, CurrentState
from studio_installer.model.names import normalize
from studio_installer.model.plan import Plan
from studio_installer.model.requirements import DEFAULT_STACK

_SHOWN = 6


def with_names_checked(config: Config, current: CurrentState) -> CurrentState:
    """Returns the current state with the packages to remove handed over to the installer.

    Raises if a package cannot be removed or upgraded.
    """
    removal = config.removal
    plan = current.saved.state.resolution.plan if current.saved.state else Plan()
    tools = {normalize(name) for name in (*(tool.name for tool in plan.tools), *plan.missing_tools)}
    for name in sorted(config.upgrade.names - plan.versions.keys() - tools):
        if name in current.inventory.dists:
            message = f"{name} was installed by hand, and is not in the lock."
            raise InputError(message, "Run `adopt` to keep it, and then upgrade it.")
        if all(item.name != name for item in plan.given_up):
            raise _not_installed(name, current)
    for name in sorted(removal.names - removal.taken_back):
        _require_removable(name, plan, config, current)
    inventory = current.inventory
    dependencies = {
        name: needs for name, needs in inventory.dependencies.items() if name not in removal.names
    }
    return current._replace(
        handed_over=current.handed_over | removal.names,
        inventory=inventory._replace(dependencies=dependencies),
    )


def reasons_to_stay(name: str, plan: Plan) -> Iterator[str]:
    """Yields why a plan has a package: who asks for it, and what needs it."""
    for package in plan.packages:
        if package.name == name:
            for item in plan.active_requirements.direct:
                if item.name == name or item.key == package.asked_as:
                    yield f"{item.origin} asks for it"
            if package.needed_by:
                yield f"it is needed by {_listed(set(package.needed_by))}"


def _require_removable(name: str, plan: Plan, config: Config, current: CurrentState) -> None:
    requested = {item.name for item in plan.requirements.direct}
    if name not in {*current.inventory.dists, *requested, *config.request.removed}:
        raise _not_installed(name, current)
    if name == "torch" and plan.build is not None:
        raise InputError("Every stack is built around torch.", "To do without it, use --no-torch.")
    if name in config.tables.in_every_venv:
        raise InputError(f"{name} stays in every venv.", "Other tools expect to find it there.")
    keys = {name, *(package.asked_as for package in plan.packages if package.name == name)}
    for item in plan.requirements.direct:
        if not keys.isdisjoint((item.name, item.key)) and not _is_from_tables(item.origin):
            fix = "Take it out there, and run the installer again."
            raise InputError(f"{name} is asked for by {item.origin}.", fix)
    if dependents := _staying_dependents(name, plan, config.removal.names, current):
        raise InputError(
            f"{name} is needed by {_listed(dependents)}.",
            f"Remove those with it. `explain {name}` shows what asks for them.",
        )


def _is_from_tables(origin: str) -> bool:
    return origin == DEFAULT_STACK or origin.startswith("--with ")


def _staying_dependents(
    name: str, plan: Plan, leaving: Set[str], current: CurrentState
) -> set[str]:
    """Returns the packages that need `name`, and that stay once those in `leaving` are gone."""
    needs = before_changes(current).needs
    keys = {"torch", *(item.key for item in plan.active_requirements.direct)}
    requested = {p.name for p in plan.packages if not keys.isdisjoint((p.name, p.asked_as))}
    staying = (requested | current.user_installed) - leaving
    pending = list(staying)
    while pending:
        more = set(needs.get(pending.pop(), ())) - staying
        staying |= more
        pending += more
    return {other for other in staying if name in needs.get(other, ())} - {name}


def _not_installed(name: str, current: CurrentState) -> InputError:
    guess = closest(name, current.inventory.dists)
    fix = f"Did you mean '{guess}'?" if guess else "`list` shows what is installed."
    where = f" in {current.venv.root}" if current.venv else ""
    return InputError(f"{name} is not installed{where}.", fix)


def _listed(names: Set[str]) -> str:
    more = f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else ""
    return ", ".join(sorted(names)[:_SHOWN]) + more
