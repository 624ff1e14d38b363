"""Resolves a draft plan for one torch build, taking the installed packages into account."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from functools import partial
from itertools import chain
from typing import NamedTuple

from studio_installer.builds.needs import built_for
from studio_installer.index import (
    Catalog,
    CatalogLimits,
    Index,
    LockedFileStatus,
    package_file,
    pip_constraints,
    status_of_locked,
)
from studio_installer.model.attempt import Attempt
from studio_installer.model.errors import (
    ConflictError,
    NeedsPythonError,
    NetworkError,
    UnresolvableError,
    WheelsElsewhereError,
)
from studio_installer.model.extensions import fits_build
from studio_installer.model.goal import CurrentState, Goal
from studio_installer.model.installed import Dist, Inventory
from studio_installer.model.metadata import dependency_names
from studio_installer.model.packages import LockedPackage, PackageFile
from studio_installer.model.plan import Exclusion, Plan, give_up
from studio_installer.model.requirements import Requirement, Requirements, specifiers_by_name
from studio_installer.model.tables import Tables
from studio_installer.model.torch import TorchBuild
from studio_installer.model.urls import local_path
from studio_installer.model.versions import public_version, same_version
from studio_installer.pythons.choice import with_python_fix
from studio_installer.pythons.limits import admits_series, require_python_fits
from studio_installer.resolve.inputs import (
    caps_for_equal_versions,
    commits_to_keep,
    for_dropped_modules,
    from_abandoned_urls,
    is_compatible_with_build,
    known_packages,
    optional_to_give_up,
    preferred_versions,
    requirements_to_resolve,
    with_known_entry,
    without_parts_for_other_gpus,
)
from studio_installer.resolve.installed_candidates import installed_candidates
from studio_installer.resolve.required_hashes import (
    check_before_building,
    require_hashed_lines,
    require_hashed_packages,
)
from studio_installer.resolve.resolver import Resolver, ResolveTask
from studio_installer.resolve.source_builds import builder_for
from studio_installer.resolve.source_notices import report_sources
from studio_installer.state.source_changes import have_sources_changed, is_given_up
from studio_installer.tables.lookups import python_series
from studio_installer.torch.drafting import torch_of
from studio_installer.util.run import Run
from studio_installer.util.tasks import Once, in_parallel, usable_cores
from studio_installer.venv.unlocked import unlocked_requirements


class ResolveContext(NamedTuple):
    """The inputs that all resolutions of one round share."""

    goal: Goal
    current: CurrentState
    inventory: Inventory
    """The venv's packages in this round. `current.inventory` has them as the run found them."""
    attempt: Attempt
    sources: Index
    run: Run


def resolve(draft: Plan, context: ResolveContext) -> Plan:
    """Returns the draft with its packages resolved. Conflicting optional ones are left out."""
    resolution = BuildResolution(draft, context, reusable_packages(context))
    return resolution.finalize(resolution.solve({}))


def resolve_variation(
    plan: Plan,
    context: ResolveContext,
    installed: Sequence[PackageFile],
    *,
    limits: tuple[Requirement, ...] = (),
    floors: Mapping[str, str] = {},
) -> Plan:
    """Resolves a plan again under extra constraints, which the result does not record.

    `floors` are minimum versions by package name. If meeting them or the `limits` would mean
    dropping an optional requirement or building another sdist, it raises `UnresolvableError`.
    """
    required = plan.active_requirements.changed(lambda item: item._replace(optional=False))
    draft = plan._replace(requirements=required.plus(Requirements(constraints=limits)))
    built = frozenset((p.name, p.version) for p in plan.packages if p.kind == "sdist")
    resolution = BuildResolution(
        draft, context, installed, only_sources=built, may_admit=lambda _: False
    )
    return resolution.finalize(resolution.solve(floors))._replace(requirements=plan.requirements)


def reusable_packages(context: ResolveContext) -> list[PackageFile]:
    """Returns the installed and locked packages, except those that failed in an earlier round."""
    goal, current, inventory = context.goal, context.current, context.inventory
    attempt, index, run = context.attempt, context.sources, context.run
    known = known_packages(goal, current, attempt.plan)
    files = installed_candidates(current.venv, inventory, known, index, run)
    return [file for file in files if file.name not in attempt.distrusted]


class BuildResolution:
    """Resolves one draft plan, and so one torch build.

    `solve` leaves the warnings about its result to `finalize`, so that many builds can be tried and
    only the chosen one is reported on.
    """

    def __init__(
        self,
        draft: Plan,
        context: ResolveContext,
        installed: Sequence[PackageFile],
        *,
        only_sources: frozenset[tuple[str, str]] | None = None,
        may_admit: Callable[[Set[str]], bool] = lambda in_conflict: True,
    ) -> None:
        self._context = context
        goal, current, inventory = context.goal, context.current, context.inventory
        attempt, index, run = context.attempt, context.sources, context.run
        tables = goal.tables
        known = known_packages(goal, current, attempt.plan)
        requirements = requirements_to_resolve(
            draft,
            (
                *unlocked_requirements(draft, current, tables),
                *for_dropped_modules(goal, current, attempt.plan),
            ),
            pip_constraints(index, tables, run),
            tables,
        )
        self.draft = draft
        self.requirements, self._lost = _with_lost_files_pinned(requirements, known, inventory)
        self._torch = torch_of(draft, goal)
        self._not_reusable = _for_other_torch(draft, installed, known, inventory, tables)
        self._not_reusable |= from_abandoned_urls(draft, goal)
        self._known = {name: known[name] for name in known.keys() - self._not_reusable}
        staying = [file for file in installed if file.name not in self._not_reusable]
        self._standing = Once(self._standing_of)
        chosen = (*self.preferred.items(), *draft.versions.items())
        limits = _limits(self.requirements)._replace(
            only_sources=only_sources,
            kept=frozenset((name, public_version(version)) for name, version in chosen),
            kept_files=goal.config.start.filenames,
            standing=self._standing,
            may_admit=may_admit,
        )
        self.catalog = Catalog(index, tables, self._torch, staying, limits)

    def resolver(self, catalog: Catalog) -> Resolver:
        """Returns a resolver that builds source packages against this draft's torch."""
        goal, current = self._context.goal, self._context.current
        index, run = self._context.sources, self._context.run
        return Resolver(
            catalog,
            builder_for(self.draft, goal, current.venv, self._context.inventory, index, run),
            goal.tables,
            goal.python.base,
            run,
            foreign=goal.is_foreign,
            commits=commits_to_keep(goal, self._known.values()),
            before_source=self._before_source,
            require_python=self._require_python,
        )

    def _standing_of(self, name: str) -> LockedFileStatus:
        """Returns whether a package's locked file may still be used, given where it came from.

        A lock file identifies each file by its hash, so with one the source does not matter.
        """
        goal = self._context.goal
        known = self._known.get(name)
        if known is None or not known.is_listed or name == "torch" or goal.inputs.lock:
            return "stays"
        return status_of_locked(
            known.as_file(),
            self._context.sources,
            goal.tables,
            partial(is_given_up, goal=goal),
            have_sources_changed=have_sources_changed(goal),
        )

    def _before_source(self, file: PackageFile) -> None:
        """Raises if the code in an sdist from an index must not be run."""
        self._prefer_python_with_wheels(file)
        check_before_building(file, self.requirements, self.catalog, self._context.goal)

    def _prefer_python_with_wheels(self, file: PackageFile) -> None:
        """Raises if another Python has a wheel of this release, and the venv may still use it."""
        goal, index = self._context.goal, self._context.sources
        is_wanted_as_source = self.catalog.is_wanted_as_source(file.name)
        if not goal.config.may_change_python or self._context.attempt.plan or is_wanted_as_source:
            return
        elsewhere = index.wheels_elsewhere(file.name, f"=={file.version}")
        # Whether an extension is prebuilt depends on torch, so the choice of torch handles that.
        if elsewhere and elsewhere.pythons and not goal.tables.extension_named(file.name):
            raise WheelsElsewhereError(elsewhere.sentence, elsewhere.pythons)

    def _require_python(self, limit: Requirement) -> None:
        """Raises if a local project's `requires-python` excludes this Python.

        For a new venv, the error lists the Python versions that fit, so that one can be tried.
        """
        goal, current, run = self._context.goal, self._context.current, self._context.run
        try:
            require_python_fits([limit], goal)
        except NeedsPythonError as error:
            if goal.config.may_change_python and not self._context.attempt.plan:
                fitting = [
                    each for each in python_series(goal.tables) if admits_series([limit], each)
                ]
                raise WheelsElsewhereError(error.message, fitting) from error
            raise with_python_fix(error, goal.config, current, run) from error

    @property
    def preferred(self) -> dict[str, str]:
        """The versions that the resolver keeps where it can, by package name."""
        previous = self._context.attempt.plan
        is_same_build = previous is not None and previous.build == self.draft.build
        return preferred_versions(
            self._context.goal, self._context.current, previous if is_same_build else None
        )

    def solve(self, floors: Mapping[str, str]) -> Plan:
        """Returns the draft with its packages. `floors` are minimum versions by package name."""
        goal, current, run = self._context.goal, self._context.current, self._context.run
        run.events.stage("resolve")
        self.catalog.index.settings.require_honoured(for_build=False)
        require_hashed_lines(self.requirements, self.catalog, goal)
        tables = goal.tables
        resolver = self.resolver(self.catalog)
        requirements = self.requirements.plus(
            _for_every_venv(self.draft, current, self.catalog, tables)
        )
        plan = self.draft._replace(requirements=requirements)
        plan = plan.excluding(self._unfit_wheels())
        plan = plan.excluding(_without_a_source(plan, self.catalog, resolver, tables, run))
        while True:
            task = ResolveTask(plan.active_requirements, plan.skipped, self.preferred, floors)
            try:
                packages = resolver.resolve(task)
            except UnresolvableError as error:
                if not self.catalog.show_source_archives(error.packages - floors.keys()):
                    exclusion = optional_to_give_up(error, plan.active_requirements)
                    if exclusion is None:
                        raise
                    plan = plan.excluding([exclusion])
                continue
            substitutes = _substitutes_needed(plan, packages, self.catalog, run)
            caps = tuple(caps_for_equal_versions(packages, tables))
            if not substitutes and set(caps) <= set(plan.requirements.constraints):
                packages = without_parts_for_other_gpus(packages, plan, tables)
                return plan._replace(requirements=self.draft.requirements, packages=packages)
            plan = plan._replace(
                requirements=plan.requirements.plus(Requirements(substitutes, caps))
            )

    def finalize(self, plan: Plan) -> Plan:
        """Finalizes a solved plan: reports its warnings and completes its lock entries."""
        goal, attempt = self._context.goal, self._context.attempt
        inventory = self._context.inventory
        index, run = self._context.sources, self._context.run
        index.require_owning_indexes_up()
        require_hashed_packages(plan.packages, self.requirements, self.catalog, goal)
        report_sources(plan, self.catalog, self.preferred, goal, run)
        leaving = self._leaving_their_source(plan)
        outdated = self._not_reusable | leaving

        def completed(package: LockedPackage) -> LockedPackage:
            name = package.name
            known = None if name in leaving else self._known.get(name)
            entry = with_known_entry(
                package, known, inventory.dists.get(name), upgrade=goal.upgrade.allows(name)
            )
            dist = None if name in outdated else inventory.dists.get(name)
            undamaged = None if name in inventory.damaged else dist
            return self._lost.get(name) or _with_hash(entry, known, undamaged, index)

        # Hashing the largest local wheel takes longest, so it must not be the last to start.
        by_size = sorted(plan.packages, key=_local_size, reverse=True)
        entries = in_parallel(completed, by_size, run.cancel, max(usable_cores(), 8))
        entry_of = dict(zip(by_size, entries, strict=True))
        packages = tuple(entry_of[package] for package in plan.packages)
        before = known_packages(goal, self._context.current, attempt.plan)
        same_files = {
            p.name
            for p in packages
            if p.sha256 and p.name in before and before[p.name].sha256 == p.sha256
        }
        # An installed companion that does not match torch is worse than none, so it is removed.
        given_up = {exclusion.name for exclusion in plan.given_up if not exclusion.rule}
        return plan._replace(
            packages=packages,
            evict=attempt.distrusted | (given_up & goal.tables.companions),
            reinstall=frozenset(outdated - same_files - {"torch"}),
        )

    def _leaving_their_source(self, plan: Plan) -> set[str]:
        """Returns the packages whose locked file is replaced, as its source no longer provides it.

        Warns about each such file that has to stay because nothing else fits.
        """
        leaving = set()
        for name, version in plan.versions.items():
            if self._standing(name) == "stays":
                continue
            file = self.catalog.find(name, version)
            if file is None or not self.catalog.is_installed_copy(file):
                leaving.add(name)
                continue
            self._context.run.events.warning(
                "release-withdrawn",
                f"{name} {version} is gone from {self._known[name].source}, and stays only because "
                "nothing else fits. Indexes remove harmful releases, so find out why it is gone.",
            )
        return leaving

    def _unfit_wheels(self) -> Iterator[Exclusion]:
        """Yields an exclusion for each optional wheel URL that is for another torch build.

        Raises if such a wheel is required.
        """
        if self._torch is None:
            return
        for requirement in self.requirements.all:
            file = package_file(requirement.url or "")
            if requirement.if_needed or file is None:
                continue
            if not fits_build(file, self._torch.facts, self._context.goal.tables):
                detail = f"{file.filename} does not fit torch {self._torch.build.version}."
                if not requirement.optional:
                    fix = "Name the wheel for a torch that can run here; `plan` shows which can."
                    message = f"{requirement.origin}: {detail}"
                    raise UnresolvableError(
                        message, fix, packages=frozenset({file.name}), detail=detail
                    )
                yield give_up(requirement, "unavailable", detail)


def _for_other_torch(
    draft: Plan,
    installed: Iterable[PackageFile],
    known: Mapping[str, LockedPackage],
    inventory: Inventory,
    tables: Tables,
) -> set[str]:
    """Returns the installed and locked packages that do not match the draft's torch build."""
    torch = inventory.dists.get("torch")
    # A lock entry has the label from the wheel's file name, which the metadata may lack.
    files = [
        *installed,
        *(package.as_file() for package in known.values() if package.name != "torch"),
    ]
    names = {
        file.name
        for file in files
        if not is_compatible_with_build(draft.build, file, torch, tables)
    }
    return names | {
        name for name, entry in known.items() if entry.built_for not in ("", built_for(draft))
    }


def _with_lost_files_pinned(
    requirements: Requirements, known: Mapping[str, LockedPackage], inventory: Inventory
) -> tuple[Requirements, dict[str, LockedPackage]]:
    """Replaces each requirement on a deleted local wheel or folder with a pin of what is installed.

    Also returns the lock entries of those packages, which stay unchanged.
    """
    by_key = {
        package.asked_as: package for package in known.values() if package.name in inventory.dists
    }
    lost = {}
    for requirement in requirements.direct:
        path = local_path(requirement.url or "")
        if path is not None and requirement.key in by_key and not path.exists():
            lost[requirement] = by_key[requirement.key]

    def pinned(requirement: Requirement) -> Requirement:
        package = lost.get(requirement)
        return requirement.pinned_to(package.name, package.version) if package else requirement

    return requirements.changed(pinned), {package.name: package for package in lost.values()}


def _limits(requirements: Requirements) -> CatalogLimits:
    requested = frozenset(item.name for item in requirements.direct)
    required = {item.name for item in requirements.direct if not item.optional}
    return CatalogLimits(
        requested=requested,
        # An optional package is not worth hours of compiling, and there may be no compiler.
        wheels_only=requested - required,
        unbound=frozenset(item.name for item in requirements.limits if item.rule),
        hashes=requirements.hashes_by_name,
        specifiers=specifiers_by_name(requirements.all),
        prefers_wheels=True,
    )


def _for_every_venv(
    draft: Plan, current: CurrentState, catalog: Catalog, tables: Tables
) -> Requirements:
    """Returns optional requirements for the packages that every venv gets, such as pip.

    A package is left out if no wheel is available, or if it is already requested, skipped or
    installed by the user. They are not part of the draft, so a venv that lacks them is not
    outdated.
    """
    requested = {item.name for item in draft.requirements.direct}
    already_decided = requested.union(draft.skipped, current.user_installed)
    names = sorted(tables.in_every_venv - already_decided)
    offered = (name for name in names if any(file.is_wheel for file in catalog.files(name)))
    return Requirements(tuple(Requirement(name, "every venv", optional=True) for name in offered))


def _without_a_source(
    plan: Plan, catalog: Catalog, resolver: Resolver, tables: Tables, run: Run
) -> list[Exclusion]:
    """Returns an exclusion for each optional requirement that no source has.

    This also fetches the listings of all direct requirements in parallel, which uv would do one
    level at a time.
    """

    def exclusion(requirement: Requirement) -> Exclusion | None:
        if requirement.url:
            reason = _why_unreachable(requirement, resolver)
        else:
            reason = _why_absent(requirement, plan.build, catalog, tables)
        return give_up(requirement, "unavailable", reason) if reason else None

    active = plan.active_requirements
    to_look_up = [
        *active.direct,
        *(item for item in active.overrides if item.url and not item.if_needed),
    ]
    return list(filter(None, in_parallel(exclusion, to_look_up, run.cancel)))


def _why_unreachable(requirement: Requirement, resolver: Resolver) -> str | None:
    """Returns why an optional URL requirement cannot be fetched. Raises for a required one."""
    try:
        resolver.locate(requirement)
    except (NetworkError, ConflictError) as error:
        if not requirement.optional:
            raise
        first, *rest = error.message.splitlines()
        return " ".join([first, *rest[-1:]])
    return None


def _why_absent(
    requirement: Requirement, build: TorchBuild | None, catalog: Catalog, tables: Tables
) -> str | None:
    """Returns why an optional package is unavailable, or None if it should not be left out.

    An outage of one of the user's sources is no reason to leave out any but a companion.
    """
    if catalog.files(requirement.name) or not requirement.optional:
        return None
    index, outages = catalog.index, catalog.index.outages
    if build is not None and requirement.name in tables.companions:
        queried = catalog.missing.get(requirement.name, ())
        failures = (outages[source].message for source in queried if source in outages)
        return " ".join([f"No source has one for torch {build.version}.", *failures])
    if not outages.keys().isdisjoint(index.sources):
        return None
    if build is not None and tables.extension_named(requirement.name):
        name = requirement.name
        why = (
            f"No source has a wheel of it for torch {build.version} here; --add {name} builds one."
        )
        if catalog.has_unasked_community_host(name):
            why += " --community-wheels also looks for one that others built."
        return why
    host = index.host
    return f"No source has a wheel of it for Python {host.python_release} on {host.platform}."


def _substitutes_needed(
    plan: Plan, packages: Sequence[LockedPackage], catalog: Catalog, run: Run
) -> tuple[Requirement, ...]:
    """Returns the substitute for each swapped package that a resolved package depends on."""
    unused = {
        name: swap for name, swap in plan.swaps.items() if swap not in plan.requirements.install
    }
    if not unused:
        return ()

    def dependencies(package: LockedPackage) -> tuple[str, ...]:
        is_readable = package.kind in ("wheel", "adopted")
        file = catalog.find(package.name, package.version) if is_readable else None
        return dependency_names(catalog.metadata(file), catalog.index.host) if file else ()

    needed = set(chain.from_iterable(in_parallel(dependencies, packages, run.cancel)))
    return tuple(swap for name, swap in unused.items() if name in needed)


def _with_hash(
    package: LockedPackage, known: LockedPackage | None, dist: Dist | None, index: Index
) -> LockedPackage:
    """Returns the lock entry with its file's hash, if that can be found without a download.

    An installed package whose file is unknown is recorded as adopted instead.
    """
    if not package.filename or package.sha256 is not None:
        return package
    if index.is_local_file(package.as_file()):
        _, file = index.fetch(package.as_file())
        return package._replace(sha256=file.sha256, size=file.size)
    if dist is None or not same_version(dist.version, package.version):
        # It will be downloaded, and get its hash then.
        return package
    if known is not None and same_version(known.version, package.version):
        return known
    return LockedPackage(package.name, package.version, "adopted", needed_by=package.needed_by)


def _local_size(package: LockedPackage) -> int:
    path = local_path(package.url)
    return path.stat().st_size if path and path.is_file() else 0
