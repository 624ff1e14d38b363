"""Chooses the versions that a new lock or bundle keeps from the old one and from the venv.

It also describes which of the resulting versions have not been verified.
"""

from collections.abc import Iterator, Sequence

from studio_installer.model.host import Host
from studio_installer.model.locks import LockedMachine, StartingPoint, TestedVenv
from studio_installer.model.markers import environment_marker
from studio_installer.model.packages import LockedPackage
from studio_installer.model.plan import Plan
from studio_installer.model.tables import Tables
from studio_installer.model.upgrade import Upgrade
from studio_installer.model.versions import public_version, same_version, version_order

_NAMES_SHOWN = 8


def starting_point(
    host: Host,
    old_lock: Sequence[LockedMachine],
    venv: TestedVenv | None,
    tables: Tables,
    upgrade: Upgrade,
) -> StartingPoint:
    """Returns the versions to keep for a machine. A held package stays even in an upgrade.

    If the old lock and the venv differ, the newer version is kept. So whichever was upgraded last
    wins, and an outdated venv never downgrades a lock.
    """
    holds = venv.plan.held if venv else ()
    earlier = _nearest_part(host, old_lock, tables)
    tested = _packages_for(host, venv, tables) if venv else []
    versions: dict[str, str] = {}
    for package in (*earlier.packages, *tested):
        if upgrade.allows(package.name):
            continue
        if package.version and _is_newer(package.version, versions.get(package.name)):
            versions[package.name] = package.version
    commits = {each.asked_as: each.commit for each in tested if each.asked_as and each.commit}
    staying = [each for each in earlier.packages or tested if not upgrade.allows(each.name)]
    filenames = frozenset(package.filename for package in staying)
    return StartingPoint(versions, {**commits, **earlier.commits}, filenames, holds)


def _is_newer(version: str, other: str | None) -> bool:
    if other is None:
        return True
    return version_order(public_version(version)) > version_order(public_version(other))


def _nearest_part(host: Host, old_lock: Sequence[LockedMachine], tables: Tables) -> LockedMachine:
    """Returns a machine's part of the old lock.

    A new machine gets the most similar part, without torch and the packages that are bound to it.
    """

    def likeness(machine: LockedMachine) -> tuple[bool, bool]:
        return machine.host == host, environment_marker(machine.host) == environment_marker(host)

    earlier = max(old_lock, key=likeness, default=LockedMachine(host))
    if earlier.host == host:
        return earlier
    packages = (each for each in earlier.packages if not tables.moves_with_torch(each.name))
    return earlier._replace(packages=tuple(packages))


def _packages_for(host: Host, venv: TestedVenv, tables: Tables) -> list[LockedPackage]:
    """Returns the venv's packages that apply to a host.

    For other hardware, versions lose their labels, and the packages bound to torch are left out.
    """
    archs = {gpu.arch for gpu in host.gpus if gpu.arch}
    if host.platform == venv.platform and archs == set(venv.plan.archs):
        return list(venv.plan.packages)
    return [
        package._replace(version=public_version(package.version))
        for package in venv.plan.packages
        if package.name == "torch" or not tables.moves_with_torch(package.name)
    ]


def describe_unverified(plans: Sequence[Plan], venv: TestedVenv | None, tables: Tables) -> str:
    """Describes which versions in the plans the venv has verified, and which it has not."""
    if venv is None:
        return "None of it is verified. If you install first, this starts from verified versions."
    tested = {package.name: package for package in venv.plan.packages}
    tested_torch = venv.plan.versions.get("torch")
    builds = {plan.build.version for plan in plans if plan.build} - {tested_torch}
    others = set()
    for plan in plans:
        for package in plan.packages:
            if tables.moves_with_torch(package.name) or package.name in tables.in_every_venv:
                continue
            if not _is_as_tested(package, tested.get(package.name)):
                others.add(f"{package.name} {package.version}".strip())
    untested = [*(f"torch {version}" for version in sorted(builds)), *sorted(others)]
    text = f"It starts from {venv.root}, verified with Python {venv.python} on {venv.platform}."
    if not untested:
        return f"{text} All its versions are that venv's."
    more = len(untested) - _NAMES_SHOWN
    listed = ", ".join(untested[:_NAMES_SHOWN]) + (f", and {more} more" if more > 0 else "")
    return f"{text} Not verified there: {listed}."


def about_broken_holds(plans: Sequence[Plan], venv: TestedVenv | None) -> Iterator[str]:
    """Yields a warning for each held package of the venv that a plan has in a newer version."""
    if venv is None:
        return
    for held in venv.plan.held:
        versions = {plan.versions[held.name] for plan in plans if held.name in plan.versions}
        if newer := sorted(version for version in versions if _is_newer(version, held.version)):
            yield (
                f"{held.name} {newer[-1]} is taken, as {held.version} does not fit everywhere. The "
                f"venv is held at {held.version}: {held.reason}"
            )


def _is_as_tested(package: LockedPackage, tested: LockedPackage | None) -> bool:
    if tested is None or tested.kind == "adopted":
        return False
    if package.is_source_tree:
        return (package.url, package.commit) == (tested.url, tested.commit)
    has_other_hash = package.sha256 not in (None, tested.sha256)
    is_namesake = package.filename == tested.filename and has_other_hash
    return same_version(package.version, tested.version) and not is_namesake
