"""Warns about what a resolution found at its sources, such as outages and withheld releases."""

from collections.abc import Collection, Iterable

from studio_installer.index import Catalog, Index
from studio_installer.model.goal import Goal
from studio_installer.model.packages import LockedPackage
from studio_installer.model.plan import Plan
from studio_installer.model.requirements import specifiers_by_name
from studio_installer.model.urls import local_path
from studio_installer.model.versions import is_prerelease, satisfies, version_order
from studio_installer.resolve.inputs import unknown_extras
from studio_installer.util.run import Run


def report_sources(
    plan: Plan, catalog: Catalog, staying: Collection[str], goal: Goal, run: Run
) -> None:
    """Reports a resolution's warnings. `staying` are the packages that keep an earlier version."""
    _report_outages(catalog.index, run, upgrade=goal.upgrade.is_requested)
    _report_missing_folders(catalog.index, run)
    _report_yanked(plan.packages, catalog, run)
    _report_unknown_extras(plan, catalog, run)
    named = {item.name for item in goal.inputs.requirements.direct if not item.url}
    for name in sorted(named.intersection(plan.versions).difference(staying)):
        _report_cooldown(name, plan, catalog, run)


def _report_missing_folders(index: Index, run: Run) -> None:
    """Warns about each configured source folder that does not exist.

    A folder from a command-line option is exempt: it had to exist only when the option was given.
    """
    for source, origin in index.settings.origins.items():
        folder = local_path(source.url)
        if folder and not folder.exists() and not origin.startswith("--"):
            run.events.warning(
                "source-unreachable",
                f"{folder}, which is named in {origin}, does not exist. Going on without it.",
            )


def _report_cooldown(name: str, plan: Plan, catalog: Catalog, run: Run) -> None:
    specifier = specifiers_by_name(plan.active_requirements.all).get(name, "")
    waiting = [
        file.version
        for file in catalog.reserve.withheld(name)
        if catalog.index.ages.is_young(file)
        and not (file.yanked or is_prerelease(file.version))
        and satisfies(file.version, specifier)
    ]
    newest = max([plan.versions[name], *waiting], key=version_order)
    if newest != plan.versions[name]:
        run.events.warning(
            "cooldown",
            f"{name} {newest} is very new, and waits for its cooldown, as harmful releases are "
            f"mostly found within hours. You get {plan.versions[name]}; --add {name}=={newest} "
            "takes the new one now.",
        )


def _report_outages(index: Index, run: Run, *, upgrade: bool) -> None:
    """Warns about each source that failed. Raises if an upgrade reached no index at all."""
    outages = index.outages
    remote = [source for source in index.sources if source.remote]
    if upgrade and remote and all(source in outages for source in remote):
        raise outages[remote[0]]
    for source, error in outages.items():
        if upgrade or source.optional or source in index.sources:
            place = "its prebuilt wheels" if source.optional else source
            run.events.warning("source-unreachable", f"{error.message} Going on without {place}.")


def _report_yanked(packages: Iterable[LockedPackage], catalog: Catalog, run: Run) -> None:
    for package in packages:
        file = catalog.find(package.name, package.version) if package.is_listed else None
        if file is not None and file.yanked:
            run.events.warning(
                "release-withdrawn",
                f"{package.name}=={package.version} was withdrawn (yanked) by its publisher, but "
                "is asked for exactly.",
            )


def _report_unknown_extras(plan: Plan, catalog: Catalog, run: Run) -> None:
    """Warns about each requested extra that the chosen release lacks.

    That can happen when only an old release supports this Python.
    """
    for requirement in plan.active_requirements.direct:
        name, version = requirement.name, plan.versions.get(requirement.name)
        if requirement.url or not (requirement.extras and version):
            continue
        if (file := catalog.find(name, version)) and file.is_wheel:
            for warning in unknown_extras(requirement, f"{name} {version}", catalog.metadata(file)):
                run.events.warning("unknown-extra", warning)
