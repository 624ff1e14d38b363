"""Turns the plans for many machines into the parts of one lock."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from studio_installer.model.goal import Goal
from studio_installer.model.locks import LockedMachine
from studio_installer.model.markers import environment_marker
from studio_installer.model.names import normalize
from studio_installer.model.plan import Plan
from studio_installer.model.requirements import PROJECT, Requirement
from studio_installer.model.tables import Tables
from studio_installer.model.versions import version_order
from studio_installer.requirements.lock_conflicts import extras_in


def machine_of(plan: Plan, goal: Goal) -> LockedMachine:
    """Converts a plan to one machine's part of a lock.

    The project itself and an unrequested pip are left out, as every install adds them.
    """
    direct, tables = plan.requirements.direct, goal.tables

    def names(requirements: Iterable[Requirement]) -> set[str]:
        keys = {item.key for item in requirements}
        return {
            package.name for package in plan.packages if {package.name, package.asked_as} & keys
        }

    project = names(item for item in direct if item.origin == PROJECT)
    required = names(item for item in direct if not item.optional)
    needed = required | {package.name for package in plan.packages if package.needed_by}
    not_locked = project | (tables.in_every_venv - needed)
    # A dynamic project's dependencies are known only from the resolution.
    required |= {package.name for package in plan.packages if project & set(package.needed_by)}
    variant = tables.variant_named(plan.build.variant) if plan.build else None
    is_split = bool(plan.build and variant and (variant.device_extra or variant.families))
    has_all = bool(plan.build and variant and variant.all_devices_extra in plan.build.extras)
    requested = {item.name for item in (*direct, *goal.inputs.requirements.direct)}
    return LockedMachine(
        host=goal.host,
        extra=normalize(plan.build.shown_variant) if plan.build else "",
        archs=tuple(sorted(plan.archs)),
        serves_other_archs=has_all or not is_split,
        required=tuple(sorted((required - not_locked) | ({"torch"} if plan.build else set()))),
        optional=tuple(
            sorted(names(item for item in direct if item.optional) - required - not_locked)
        ),
        left_out=tuple(sorted(requested - plan.versions.keys() - {""})),
        extras_asked=tuple(sorted(extras_in(direct))),
        commits={p.asked_as: p.commit for p in plan.packages if p.asked_as and p.commit},
        packages=tuple(package for package in plan.packages if package.name not in not_locked),
    )


def with_distinct_extras(machines: Sequence[LockedMachine]) -> list[LockedMachine]:
    """Renames extras so that machines with different packages do not share one on a platform.

    The GPU architectures are appended to the name and, if that is not enough, a number.
    """

    def with_archs(machine: LockedMachine) -> LockedMachine:
        extra = normalize("-".join([machine.extra or "no-torch", *machine.archs]))
        return machine._replace(extra=extra)

    clashing = {
        extra for (_, extra), contents in _contents_by_slot(machines).items() if len(contents) > 1
    }
    named = [
        with_archs(each) if each.extra in clashing or not each.serves_other_archs else each
        for each in machines
    ]
    contents = _contents_by_slot(named)

    def numbered(machine: LockedMachine) -> LockedMachine:
        number = contents[_slot(machine)].index(_content(machine))
        return machine._replace(extra=f"{machine.extra}-{number + 1}") if number else machine

    return list(map(numbered, named))


def lowest_differing_versions(plans: Iterable[Plan], tables: Tables) -> dict[str, str]:
    """Returns the lowest version of each package whose version differs between the plans.

    Packages that follow torch are ignored, as they have to differ.
    """
    versions: dict[str, set[str]] = defaultdict(set)
    for plan in plans:
        for package in plan.packages:
            if package.is_listed and not tables.moves_with_torch(package.name):
                versions[package.name].add(package.version)
    return {
        name: min(found, key=version_order) for name, found in versions.items() if len(found) > 1
    }


def differences(old: Sequence[LockedMachine], new: Sequence[LockedMachine]) -> list[str]:
    """Lists the packages and variants that a new lock adds (`+`) and removes (`-`)."""

    def entries(machines: Sequence[LockedMachine]) -> set[str]:
        packages = {f"{p.name} {p.version}".strip() for each in machines for p in each.packages}
        features = {str(feature) for each in machines for feature in each.features}
        packages |= {f"{tool.name} {tool.version}" for each in machines for tool in each.tools}
        return packages | features | {f"{each.extra} on {each.host.platform}" for each in machines}

    gone, added = entries(old) - entries(new), entries(new) - entries(old)
    return [f"+ {text}" for text in sorted(added)] + [f"- {text}" for text in sorted(gone)]


def _slot(machine: LockedMachine) -> tuple[str, str]:
    return environment_marker(machine.host), machine.extra


def _content(machine: LockedMachine) -> object:
    packages = [(p.name, p.listed_version, p.kind, p.source or p.url) for p in machine.packages]
    return packages, machine.features


def _contents_by_slot(machines: Iterable[LockedMachine]) -> dict[tuple[str, str], list[object]]:
    """Returns the distinct sets of packages that machines have for each platform and extra."""
    contents: dict[tuple[str, str], list[object]] = defaultdict(list)
    for machine in machines:
        if _content(machine) not in contents[_slot(machine)]:
            contents[_slot(machine)].append(_content(machine))
    return contents
