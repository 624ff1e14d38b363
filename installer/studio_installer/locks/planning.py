"""Fills a draft plan with a lock's packages, and resolves only the requirements outside it."""

from collections.abc import Iterator, Mapping, Sequence

from studio_installer.index import Catalog
from studio_installer.model.credentials import without_credentials
from studio_installer.model.errors import InputError, LockConflictError, UnresolvableError
from studio_installer.model.goal import Goal
from studio_installer.model.locks import LockedStack
from studio_installer.model.packages import LockedPackage, PackageFile, locked_file
from studio_installer.model.plan import Plan
from studio_installer.model.requirements import Requirement, Requirements
from studio_installer.model.sources import SourceOptions
from studio_installer.model.urls import host_of
from studio_installer.model.versions import same_version
from studio_installer.requirements.lock_conflicts import require_lock_obeys, unmet_requirements
from studio_installer.resolve.inputs import known_packages
from studio_installer.resolve.one_build import BuildResolution, ResolveContext
from studio_installer.resolve.required_hashes import require_hashed_lines, require_hashed_packages
from studio_installer.resolve.resolver import ResolveTask
from studio_installer.resolve.source_notices import report_sources
from studio_installer.util.tasks import in_parallel


def plan_from_lock(draft: Plan, stack: LockedStack, context: ResolveContext) -> Plan:
    """Returns the draft with the locked packages, the project, pip, and whatever was added."""
    goal, current, attempt = context.goal, context.current, context.attempt
    run = context.run
    wanted = draft.active_requirements
    # Facts that verification observed may have made more rules fire since the lock was read.
    of_rules = wanted.only(lambda item: item.rule is not None)
    require_lock_obeys(stack, of_rules, SourceOptions())
    given_up = unmet_requirements(stack, of_rules)
    wanted = wanted.only(lambda item: item not in given_up)
    requested = {item.name for item in wanted.direct} | ({"torch"} if draft.build else set())
    locked = [package for package in stack.machine.packages if package.name in requested]
    files = [package.as_file() for package in locked if package.is_listed]
    torch = next((file for file in files if file.name == "torch"), None)
    resolution = BuildResolution(draft._replace(torch_file=torch), context, files)
    known = known_packages(goal, current, attempt.plan)
    for package in locked:
        if package.kind == "sdist" and resolution.catalog.is_wanted_as_wheel(package.name):
            raise InputError(
                f"{stack.path} has {package.name} as source code, which only-binary forbids.",
                "Remove that setting for this package, or ask for a lock that has a wheel of it.",
            )

    def completed(package: LockedPackage) -> LockedPackage:
        earlier = _as_installed(package, known)
        return earlier or _from_mirror(package, resolution.catalog)

    packages = {package.name: package for package in _bootstrap_wheels(draft, context)}
    if any(item.origin != stack.path for item in wanted.direct):
        try:
            added = _resolved(_beside_pins(wanted, stack, files), resolution, files, context)
        except UnresolvableError as error:
            if stack.path not in error.message or error.is_build:
                raise
            if not draft.enabled_addons:
                raise LockConflictError(error, error.packages) from error
            loose = _with_pins_loosened(wanted, stack, files, goal)
            again = BuildResolution(resolution.draft._replace(requirements=loose), context, files)
            added = _resolved(loose, again, files, context)
            now = {package.name: package.version for package in added}
            moved = {
                f.name for f in files if not same_version(now.get(f.name, f.version), f.version)
            }
            locked = [package for package in locked if package.name not in moved]
        packages |= {package.name: _as_installed(package, known) or package for package in added}
    packages |= {package.name: package for package in in_parallel(completed, locked, run.cancel)}
    return draft._replace(
        packages=tuple(packages[name] for name in sorted(packages)),
        torch_file=torch,
        passed_over=(f"It is the best that {stack.path} has for this machine.",),
        evict=frozenset(attempt.distrusted - packages.keys()),
    )


def _beside_pins(
    wanted: Requirements, stack: LockedStack, files: Sequence[PackageFile]
) -> Requirements:
    """Returns the requirements that are not the lock's, with the lock's packages as constraints."""
    pins = [Requirement(file.name, stack.path, f"=={file.version}") for file in files]
    trees = [item for item in wanted.direct if item.origin == stack.path and item.url]
    limits = Requirements(constraints=(*pins, *(item._replace(no_deps=True) for item in trees)))
    return wanted.only(lambda item: item.origin != stack.path).plus(limits)


def _with_pins_loosened(
    wanted: Requirements, stack: LockedStack, files: Sequence[PackageFile], goal: Goal
) -> Requirements:
    """Returns requirements under which add-ons may move the lock, as far as the studio allows.

    torch stays, with what is bound to it, and so does a package that the studio takes from a URL.
    """
    own = goal.inputs.behind_lock.install
    from_urls = {item.name for item in own if item.url}
    fixed = [f for f in files if goal.tables.moves_with_torch(f.name) or f.name in from_urls]
    movable = sorted({file.name for file in files} - {file.name for file in fixed})
    # All are asked for, so that what they require of a package that moves is still met.
    install = [Requirement(name, stack.path) for name in movable]
    install += [item for item in own if item.name in movable]
    return _beside_pins(wanted, stack, fixed).plus(Requirements(tuple(install)))


def _resolved(
    requirements: Requirements,
    resolution: BuildResolution,
    files: Sequence[PackageFile],
    context: ResolveContext,
) -> tuple[LockedPackage, ...]:
    goal, catalog, draft = context.goal, resolution.catalog, resolution.draft
    context.sources.settings.require_honoured(for_build=False)
    require_hashed_lines(resolution.requirements, catalog, goal)
    preferred = resolution.preferred | {file.name: file.version for file in files}
    added = resolution.resolver(catalog).resolve(
        ResolveTask(requirements, draft.skipped, preferred)
    )
    context.sources.require_owning_indexes_up()
    require_hashed_packages(added, resolution.requirements, catalog, goal)
    resolved = draft._replace(requirements=requirements._replace(constraints=()), packages=added)
    report_sources(resolved, catalog, resolution.preferred, goal, context.run)
    return added


def _as_installed(
    package: LockedPackage, known: Mapping[str, LockedPackage]
) -> LockedPackage | None:
    """Returns the entry with details from an earlier install of the same content, or None.

    The real version, and the torch that it was built for, are known only after installing.
    """
    earlier = known.get(package.name)
    if earlier is None or earlier.kind != package.kind:
        return None
    if package.is_source_tree:
        is_same = earlier.tree == package.tree
    else:
        is_same = earlier.filename == package.filename and earlier.sha256 == package.sha256
        if package.sha256 is None and earlier.url == package.url:
            # The lock has no hash for it, so keep the one computed when it was downloaded.
            return earlier
    if not is_same:
        return None
    return package._replace(version=earlier.version, built_for=earlier.built_for)


def _from_mirror(package: LockedPackage, catalog: Catalog) -> LockedPackage:
    """Points an entry to the user's mirror, if that has a file with the same name and hash.

    A network with a mirror often blocks the hosts in the lock, and each would cost a timeout.
    """
    index = catalog.index
    if not package.is_listed or not package.sha256 or index.is_local_file(package.as_file()):
        return package
    mirrors = catalog.mirrors_for(package.name)
    if any(source.remote and host_of(source.url) == host_of(package.url) for source in mirrors):
        return package
    for source in mirrors:
        for file in index.files(source, package.name):
            if file.filename == package.filename and _hash_of(file, catalog) == package.sha256:
                return package._replace(url=without_credentials(file.url), source=source.url)
    return package


def _hash_of(file: PackageFile, catalog: Catalog) -> str | None:
    if catalog.index.is_local_file(file):
        _, file = catalog.index.fetch(file)
    return file.sha256


def _bootstrap_wheels(draft: Plan, context: ResolveContext) -> Iterator[LockedPackage]:
    """Yields the bootstrap's wheel of each package that every venv gets, such as pip."""
    excluded = {*draft.skipped, *context.current.user_installed}
    for name in context.goal.tables.in_every_venv - excluded:
        if wheels := context.sources.bootstrap_wheels(name):
            yield locked_file(wheels[-1])
