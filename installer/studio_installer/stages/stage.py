"""The staging stage: fetches and unpacks new packages into a folder outside site-packages."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from packaging.direct_url import DirectUrl, DirectUrlValidationError

from studio_installer.index import Catalog, CatalogLimits, Index
from studio_installer.model.attempt import Applied
from studio_installer.model.errors import ConflictError
from studio_installer.model.goal import Goal
from studio_installer.model.installed import Claim, Dist, FileRecord, Inventory, files_of
from studio_installer.model.layout import Venv
from studio_installer.model.packages import LockedPackage, PackageFile, locked_file
from studio_installer.model.plan import Changes, Plan
from studio_installer.model.state import DisplacedPackage
from studio_installer.model.urls import filename_of
from studio_installer.model.versions import same_version
from studio_installer.own_builds.recognising import OriginKind, origin_kind
from studio_installer.own_builds.rules import without_repairs_of
from studio_installer.resolve.source_builds import builder_for
from studio_installer.stages.running_jobs import require_no_jobs
from studio_installer.staging.fetching import UnpackJob, fetch_and_unpack
from studio_installer.staging.single_files import stage_single_files
from studio_installer.torch.drafting import torch_of
from studio_installer.transaction import generations
from studio_installer.transaction.journal import VenvTransaction
from studio_installer.util.files import read_or_empty
from studio_installer.util.run import Run
from studio_installer.uv.unpacking import Unpacker


class Staged(NamedTuple):
    """Changes that are ready to be published."""

    changes: Changes
    plan: Plan
    """The plan, with the hashes and versions that fetching or building revealed."""
    folder: str = ""
    """The staging folder, relative to the venv. It is "" if there is nothing to publish."""
    dists: dict[str, Dist] = {}
    bytecode: dict[str, FileRecord] = {}
    unrepaired: frozenset[str] = frozenset()
    irreplaceable: frozenset[str] = frozenset()
    """The packages being changed whose installed copy no source is known to offer."""
    claims: dict[str, Claim] = {}
    """The files that are still to be hashed."""


def stage(
    changes: Changes,
    plan: Plan,
    applied: Applied,
    goal: Goal,
    index: Index,
    tx: VenvTransaction,
    run: Run,
    displaced: Mapping[str, DisplacedPackage] | None = None,
    *,
    hashes_late: bool = False,
) -> Staged:
    """Stages every package that is to be installed or repaired.

    `rollback` passes the previous generation's packages as `displaced`, and those are reused where
    they are undamaged. With `hashes_late`, the caller must confirm the result's `claims`.
    """
    if not changes.names and not (applied.inventory.stale or applied.inventory.superseded):
        return Staged(changes, plan)
    run.events.stage("stage")
    origins = _origin_kinds(changes, applied, goal, tx.venv, index if displaced is None else None)
    own_builds = {name for name, origin in origins.items() if origin == "own"}
    changes, left_damaged = without_repairs_of(own_builds, changes, plan, applied.inventory)
    require_no_jobs(changes, applied, goal, tx.venv, run)
    folder = tx.new_staging()
    already_staged = _restage(changes.install, displaced or {}, tx.venv, tx.root / folder)
    already_staged |= _repaired_by_single_files(
        changes, plan, applied, tx.root / folder, index, run
    )
    catalog = Catalog(
        index, goal.tables, torch_of(plan, goal), limits=CatalogLimits(frozenset(changes.names))
    )
    wanted = [
        package
        for package in _wanted(changes, plan, applied.inventory)
        if package.name not in already_staged
    ]
    sourced = (_with_source(each, plan, applied.inventory, catalog, tx.venv) for each in wanted)
    packages = [package for package in sourced if package]

    job = UnpackJob(
        folder=tx.root / folder,
        site=goal.site,
        python=goal.python,
        packages=packages,
        requirements=plan.requirements.all,
        repairs={
            name: _undamaged_files(name, changes, applied.inventory) for name in changes.repair
        },
        installed=applied.inventory.dists,
        restored=files_of(already_staged.values()),
    )
    unpacker = Unpacker(
        job.folder, job.site, tx.venv.python, goal.tables, run, hashes_late=hashes_late
    )
    builder = builder_for(plan, goal, tx.venv, applied.inventory, index, run)
    # uv cannot query the venv's Python while a start-up hook prints something.
    with tx.temporarily_without(applied.noisy_hooks):
        unpacked = fetch_and_unpack(job, unpacker, catalog, builder, run)
    run.check_cancelled()
    # A job may have started during the downloads.
    require_no_jobs(changes, applied, goal, tx.venv, run)
    completed = tuple(
        _completed(package, unpacked.packages.get(package.name)) for package in plan.packages
    )
    return Staged(
        changes=changes,
        plan=plan._replace(packages=completed),
        folder=folder,
        dists=unpacked.dists | already_staged,
        bytecode=unpacked.bytecode,
        unrepaired=left_damaged.union(
            package.name for package in wanted if package.name not in unpacked.dists
        ),
        irreplaceable=frozenset(name for name, origin in origins.items() if origin != "release"),
        claims=unpacker.claims,
    )


def _origin_kinds(
    changes: Changes, applied: Applied, goal: Goal, venv: Venv, index: Index | None
) -> dict[str, OriginKind]:
    """Classifies each changing package that another tool installed as release, own or unknown."""
    dists, locked = applied.inventory.dists, applied.locked_as
    from_installer = {
        name for name in locked if locked[name].kind != "adopted"
    } - applied.inventory.by_hand
    names = (dists.keys() & set(changes.names)) - from_installer - applied.fresh
    origins = {name: origin_kind(dists[name], venv.root, goal.tables, index) for name in names}
    # The index lists no wheels for the venv's previous Python, so it cannot help with these.
    for dist in applied.inventory.superseded:
        if (
            dist.name not in from_installer
            and origin_kind(dist, venv.root, goal.tables, None) == "own"
        ):
            origins[dist.name] = "own"
    return origins


def _restage(
    packages: Iterable[LockedPackage],
    displaced: Mapping[str, DisplacedPackage],
    venv: Venv,
    folder: Path,
) -> dict[str, Dist]:
    """Stages the packages of which the previous generation has an undamaged copy."""
    restored = {}
    for package in packages:
        old = displaced.get(package.name)
        is_that_version = old is not None and same_version(old.dist.version, package.version)
        if old and is_that_version and (dist := generations.restage(venv, old, folder)):
            restored[package.name] = dist
    return restored


def _repaired_by_single_files(
    changes: Changes, plan: Plan, applied: Applied, folder: Path, index: Index, run: Run
) -> dict[str, Dist]:
    """Stages the repairs that need only a few files, and so no download of the entire wheel."""
    repaired = (
        stage_single_files(package, changes.repair[package.name], applied, folder, index, run)
        for package in plan.packages
        if package.name in changes.repair
    )
    return {dist.name: dist for dist in repaired if dist}


def _wanted(changes: Changes, plan: Plan, inventory: Inventory) -> Iterator[LockedPackage]:
    yield from changes.install
    planned = {package.name: package for package in plan.packages}
    for name in changes.repair:
        yield planned.get(name) or LockedPackage(name, inventory.dists[name].version, "adopted")


def _undamaged_files(name: str, changes: Changes, inventory: Inventory) -> dict[str, FileRecord]:
    files = inventory.dists[name].files
    return {path: files[path] for path in files.keys() - changes.repair[name]}


def _with_source(
    package: LockedPackage, plan: Plan, inventory: Inventory, catalog: Catalog, venv: Venv
) -> LockedPackage | None:
    """Returns the package with a file to install from, searching the sources if it was adopted.

    Returns None if it has to stay as it is.
    """
    if package.kind != "adopted":
        return package
    dist = inventory.dists.get(package.name)
    file = catalog.find(package.name, package.version)
    if package.name not in plan.versions:
        is_safe = file is not None and _may_repair_with(file, dist, venv, catalog.index)
        return locked_file(file) if file and is_safe else None
    if file is not None:
        return locked_file(file)
    damage = set(inventory.damaged.get(package.name, {}).values())
    if dist and dist.version == package.version and damage <= {"stale-launcher"}:
        return None
    raise catalog.index.outage_or(
        ConflictError(
            f"{package.name} {package.version} must be installed again, and no source offers it.",
            "Name a folder that has it with --find-links, or move to another version with "
            "--upgrade.",
        )
    )


def _may_repair_with(file: PackageFile, dist: Dist | None, venv: Venv, index: Index) -> bool:
    """Whether one of the user's own packages can be repaired from this file, without a build."""
    if not file.is_wheel or (index.offline and not index.is_local_file(file)):
        return False
    origin = read_or_empty(venv.root / dist.info / "direct_url.json") if dist else b""
    if not origin:
        return True
    # A package from a URL or a folder may be a fork, unless that URL is of this same wheel.
    try:
        return filename_of(DirectUrl.from_dict(json.loads(origin)).url) == file.filename
    except (ValueError, AttributeError, DirectUrlValidationError):
        return False


def _completed(planned: LockedPackage, staged: LockedPackage | None) -> LockedPackage:
    if staged is None or planned.kind == "adopted" or staged.kind == "adopted":
        return planned
    return planned._replace(
        version=staged.version,
        sha256=planned.sha256 or staged.sha256,
        size=planned.size or staged.size,
        built_for=staged.built_for,
    )
