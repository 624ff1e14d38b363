"""Prepares the inputs of a resolution, and reconciles its result with what is installed."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain

from studio_installer.model.errors import InputError, UnresolvableError, did_you_mean, typo_of
from studio_installer.model.extensions import names_a_build, parts_for_other_gpus
from studio_installer.model.goal import CurrentState, Goal
from studio_installer.model.installed import Dist
from studio_installer.model.metadata import provided_extras
from studio_installer.model.names import normalize, requirement_name
from studio_installer.model.packages import LockedPackage, PackageFile
from studio_installer.model.plan import Exclusion, Plan, give_up
from studio_installer.model.requirements import Requirement, Requirements
from studio_installer.model.tables import Tables
from studio_installer.model.torch import TorchBuild
from studio_installer.model.versions import (
    local_label,
    parse_version,
    public_version,
    same_version,
    version_order,
)
from studio_installer.state.source_changes import moved_in_unused_lock
from studio_installer.torch.keeping import has_own_torch


def requirements_to_resolve(
    draft: Plan,
    unrequested: Sequence[Requirement],
    pip_constraints: Sequence[Requirement],
    tables: Tables,
) -> Requirements:
    """Returns a draft's requirements, plus the chosen torch and pip's configured constraints.

    `unrequested` are further packages that must stay although the request does not list them.
    """
    caps = tuple(item for item in pip_constraints if item.name != "torch")
    requirements = draft.requirements.plus(Requirements(tuple(unrequested), caps))
    if draft.build is None:
        return requirements
    extras = draft.build.extras
    lines = (item for item in requirements.constraints if item.name == "torch")
    all_extras = tuple(dict.fromkeys(chain(extras, *(item.extras for item in lines))))
    origin = "the build chosen for this machine"
    torch = Requirement("torch", origin, f"=={draft.build.version}", all_extras)
    # Where torch is split by architecture, so are its companions.
    install = [
        item._replace(extras=item.extras + extras)
        if item.name in tables.companions and not item.url
        else item
        for item in requirements.install
    ]
    return requirements._replace(install=(torch, *install))


def for_dropped_modules(
    goal: Goal, current: CurrentState, previous: Plan | None
) -> list[Requirement]:
    """Returns requirements for held packages that provide a module which later releases dropped.

    The search for working versions added them. No package's metadata requires them.
    """
    held = {each.name for each in goal.config.start.holds}
    if previous is not None:
        held.update(each.name for each in previous.held)
    elif current.saved.state is not None:
        saved_plan = current.saved.state.resolution.plan
        held.update(each.name for each in saved_plan.held if not goal.upgrade.allows(each.name))
    return [
        Requirement(row.package, f"the module {row.name}", optional=True)
        for row in goal.tables.modules
        if row.version and row.package in held
    ]


def common_requirements(
    of_each_build: Sequence[Requirements], drafts: Sequence[Plan]
) -> tuple[Requirements, set[str]]:
    """Returns the requirements common to several builds, and the packages that any excludes."""
    first, *others = of_each_build
    everywhere = set(first.all).intersection(*(other.all for other in others))
    excluded = {name for draft in drafts for name in draft.skipped}
    # A package that only some builds override could have any version, so it is left out.
    excluded.update(
        item.name
        for each in of_each_build
        for item in each.overrides
        if item not in everywhere or item.optional
    )
    common = first.only(
        lambda item: (
            item in everywhere and not item.optional and item.name not in {"torch", *excluded}
        )
    )
    torch = Requirement("torch", "any build for this machine")
    return common._replace(install=(*common.install, torch)), excluded - {"torch"}


def known_packages(
    goal: Goal, current: CurrentState, previous: Plan | None
) -> dict[str, LockedPackage]:
    """Returns the lock entries that a resolution can reuse, by name. The latest entry wins."""
    plans = []
    if goal.baseline and goal.baseline.is_for_python(goal.host):
        state = current.saved.state
        plans = [state.resolution.plan, goal.baseline.plan] if state else [goal.baseline.plan]
    known = {package.name: package for plan in plans for package in plan.packages}
    if has_own_torch(current, goal.tables):
        known.pop("torch", None)
    return known | {package.name: package for package in (previous.packages if previous else ())}


def preferred_versions(
    goal: Goal, current: CurrentState, previous: Plan | None = None
) -> dict[str, str]:
    """Returns the versions that a resolution keeps if it can: the locked, or else the installed.

    The versions of a `previous` round take precedence.
    """
    versions = {name: dist.version for name, dist in current.inventory.dists.items()}
    if goal.inputs.unused_lock:
        versions = {**goal.inputs.unused_lock.versions, **versions}
    versions |= {**current.saved.versions, **goal.config.start.versions}
    versions |= moved_in_unused_lock(goal)
    versions = {name: versions[name] for name in versions if not goal.upgrade.allows(name)}
    versions |= {held.name: held.version for held in goal.config.start.holds}
    versions |= previous.versions if previous else {}
    return {
        name: public_version(version) if "torch" in local_label(version) else version
        for name, version in versions.items()
        if parse_version(version)
    }


def from_abandoned_urls(draft: Plan, goal: Goal) -> set[str]:
    """Returns the packages that came from a URL or a folder which the request no longer names.

    Such a package may be a fork, so its installed copy must give way to a release.
    """
    if goal.baseline is None:
        return set()
    before = goal.baseline.plan
    abandoned = {item.key for item in before.requirements.all if item.url}
    abandoned -= {item.key for item in draft.requirements.all}
    return {package.name for package in before.packages if package.asked_as in abandoned}


def commits_to_keep(goal: Goal, known: Collection[LockedPackage]) -> dict[str, str]:
    """Returns the commit to keep for each git branch or tag, by the key of its requirement."""
    commits = {each.asked_as: each.commit for each in known if each.asked_as and each.commit}
    of_lock = goal.inputs.unused_lock.commits if goal.inputs.unused_lock else {}
    commits |= {**of_lock, **goal.config.start.commits}
    name_of = {each.asked_as: each.name for each in known}
    return {
        key: commit
        for key, commit in commits.items()
        if not goal.upgrade.allows(name_of.get(key) or requirement_name(key))
    }


def optional_to_give_up(error: UnresolvableError, requirements: Requirements) -> Exclusion | None:
    """Returns the exclusion of the first optional requirement that takes part in a conflict."""
    for requirement in requirements.all:
        if requirement.optional and requirement.name in error.packages:
            return give_up(requirement, "unavailable", error.detail)
    return None


def unknown_extras(requirement: Requirement, package: str, metadata: bytes) -> Iterator[str]:
    """Yields a warning for each extra that a requirement specifies and its package lacks.

    Real requirements files list extras that have been removed, so it raises only for a likely typo.
    """
    offered = provided_extras(metadata)
    named = set(map(normalize, requirement.extras))
    for extra in sorted(named - offered):
        message = f"{requirement.origin}: {package} has no extra '{extra}'."
        if meant := typo_of(extra, offered - named):
            raise InputError(message, f"Did you mean '{meant}'?")
        hint = did_you_mean(extra, offered) if offered else "It has none at all."
        yield f"{message} {hint}"


def caps_for_equal_versions(packages: Iterable[LockedPackage], tables: Tables) -> list[Requirement]:
    """Returns an upper bound for the newer of each two packages that must have the same version."""
    versions = {package.name: public_version(package.version) for package in packages}
    caps = []
    for extension in tables.extensions:
        names = filter(None, (extension.name, extension.same_version_as))
        pair = [name for name in names if name in versions]
        if len(pair) == 2 and not same_version(*(versions[name] for name in pair)):
            lower, higher = sorted(pair, key=lambda name: version_order(versions[name]))
            origin = f"{lower}, which must have the same version"
            caps.append(Requirement(higher, origin, f"<={versions[lower]}"))
    return caps


def without_parts_for_other_gpus(
    packages: Sequence[LockedPackage], plan: Plan, tables: Tables
) -> tuple[LockedPackage, ...]:
    """Removes an extension's kernel packages for other GPUs, unless they were requested by name."""
    unneeded = parts_for_other_gpus([package.name for package in packages], plan.archs, tables)
    unneeded -= {item.name for item in plan.requirements.direct}
    return tuple(package for package in packages if package.name not in unneeded)


def with_known_entry(
    package: LockedPackage, known: LockedPackage | None, dist: Dist | None, *, upgrade: bool
) -> LockedPackage:
    """Merges a resolved package with its earlier lock entry, if the installed copy stays."""
    if known is None:
        return package
    is_same_file = package.filename == known.filename and package.sha256 in (None, known.sha256)
    is_same_tree = package.tree == known.tree and not (upgrade and package.kind == "directory")
    is_same_source = is_same_tree if package.is_source_tree else is_same_file
    if is_same_source and package.kind != "adopted":
        # Its real version, and the torch that it was built for, are known only after installing.
        package = package._replace(version=known.version, built_for=known.built_for)
    stays_listed = package.is_listed and known.is_listed and dist is not None and not upgrade
    if same_version(known.version, package.version) and (stays_listed or package.kind == "adopted"):
        return known._replace(needed_by=package.needed_by, asked_as=package.asked_as)
    return package


def is_compatible_with_build(
    build: TorchBuild | None, file: PackageFile, torch: Dist | None, tables: Tables
) -> bool:
    """Whether an installed or locked file can be kept with a torch build.

    `torch` is the distribution that is installed at present.
    """
    if build is None:
        return True
    torch_stays = torch is not None and torch.version == build.version
    if file.name not in {"torch", *tables.companions}:
        is_compiled = tables.extension_named(file.name) or names_a_build(file, tables)
        return torch_stays or not is_compiled
    if file.name == "torch":
        return file.version == build.version
    variant = local_label(file.version)
    if variant and variant in (local_label(build.version), build.variant):
        return True
    # A companion of unknown variant may stay if torch does. Verification will try to import it.
    return torch_stays and tables.variant_named(variant) is None
