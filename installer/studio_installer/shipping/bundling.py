"""Writes a bundle: the installer, its tools, a lock and every wheel."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from studio_installer.bootstrap.pins import read_pins, wheel_folders
from studio_installer.builds.builder import Builder
from studio_installer.index import (
    Catalog,
    CatalogLimits,
    Fetched,
    Index,
    download_sizes,
    fetch_locked,
    metadata_of_local_wheel,
    pinned_wheel,
)
from studio_installer.model.errors import InputError
from studio_installer.model.goal import Config, Goal
from studio_installer.model.installed import FileRecord, Inventory, file_record
from studio_installer.model.layout import JOURNAL, LOCK_FILE, RECORD_FILES, RECORDS_FOLDER
from studio_installer.model.locks import TestedVenv
from studio_installer.model.metadata import name_and_version_in
from studio_installer.model.packages import LockedPackage
from studio_installer.model.plan import Plan
from studio_installer.model.pythons import PythonDownload
from studio_installer.model.request import Request
from studio_installer.model.requirements import ADDED, Requirement, Requirements
from studio_installer.model.sources import SourceOptions
from studio_installer.model.state import Resolution
from studio_installer.model.tools import LockedTool
from studio_installer.model.urls import local_path
from studio_installer.native_tools.conda import rattler_wheel
from studio_installer.native_tools.shipping import tools_to_bundle
from studio_installer.native_tools.sources import ToolSources
from studio_installer.native_tools.wishes import hardware_for
from studio_installer.profiles.triggers import shipped_profiles
from studio_installer.pythons.fetching import unpack_checked
from studio_installer.pythons.limits import best_download
from studio_installer.pythons.sources import python_downloads
from studio_installer.resolve.source_builds import builder_for
from studio_installer.shipping.lock_planning import MachinePlan
from studio_installer.single_file.own_files import own_files, source_files
from studio_installer.stages.commit import resolution_of
from studio_installer.state.bundle_file import NATIVE, WHEELS, is_bundle, read_bundle, write_bundle
from studio_installer.state.venv_lock import write_lock
from studio_installer.tables.loading import files_to_copy
from studio_installer.torch.drafting import (
    draft_plan,
    facts_of,
    requirements_of_matching_cases,
    torch_of,
)
from studio_installer.transaction.changing import change_folder
from studio_installer.transaction.journal import Transaction
from studio_installer.util.files import (
    SYSTEM_FILES,
    list_folder,
    same_folder,
    walk,
    write_atomically,
)
from studio_installer.util.hashes import as_in_record, record_hash, sha256_of
from studio_installer.util.locations import (
    BUNDLE_FILE,
    BUNDLED_PYTHON_LIST,
    ROOT,
)
from studio_installer.util.run import Run
from studio_installer.util.space import require_space
from studio_installer.util.tasks import in_parallel
from studio_installer.uv.python_list import write_python_list

# These folders are replaced entirely, as a leftover file would change what the new bundle does.
_REPLACED_FOLDERS = ("rules", "constraints", "installer")
_PARALLEL_BUILDS = 4


def require_place_for_bundle(folder: Path) -> None:
    """Raises unless the folder is new, empty, or a bundle other than the running one."""
    contents = set(list_folder(folder)) - SYSTEM_FILES - {RECORDS_FOLDER}
    is_venv = any((folder / path).exists() for path in ("pyvenv.cfg", *RECORD_FILES))
    was_interrupted = (folder / JOURNAL).exists()
    is_replaceable = not contents or is_bundle(folder) or was_interrupted
    is_file = os.path.lexists(folder) and not folder.is_dir()
    if is_file or is_venv or same_folder(folder, ROOT) or not is_replaceable:
        raise InputError(
            f"{folder} is not empty, and is not another bundle to replace.", "Name a new folder."
        )


def make_bundle(
    folder: Path,
    plans: Sequence[MachinePlan],
    run: Run,
    *,
    with_python: bool,
    tested: TestedVenv | None,
) -> list[Resolution]:
    """Writes the bundle in place of any old one, and returns its variants."""
    run.events.stage("stage")
    _require_space(folder, plans, run)
    with change_folder(folder, run) as tx:
        staging = tx.new_staging()
        draft = folder / staging
        (draft / WHEELS).mkdir()
        if with_python:
            goals = {(each.goal.host.platform, each.goal.host.python): each.goal for each in plans}
            pythons = [_copy_python(draft, goal, run) for goal in goals.values()]
            write_atomically(draft / BUNDLED_PYTHON_LIST, write_python_list(pythons))
        request = _copy_installer(draft, plans[0].goal.config)
        variants: list[Resolution] = []
        for planned in plans:
            variant = _copy_variant(draft, planned, request, tested, run)
            if variant not in variants:
                variants.append(variant)
                name = LOCK_FILE if len(variants) == 1 else f"pylock.{len(variants)}.toml"
                write_atomically(draft / name, write_lock(variant, WHEELS))
        others = (path for path in walk(draft) if not path.startswith(f"{WHEELS}/"))
        files = {path: record_hash(draft / path) for path in others}
        write_atomically(draft / BUNDLE_FILE, write_bundle(variants, files))
        _put_in_place(staging, tx)
    return variants


def _require_space(folder: Path, plans: Sequence[MachinePlan], run: Run) -> None:
    to_download, to_copy = {}, {}
    for plan, _, index in plans:
        downloads = download_sizes(plan.packages, index, run)
        for package in plan.packages:
            to_download[package.url] = downloads.get(package.name, 0)
            to_copy[package.url] = package.size or to_download[package.url]
    require_space([(run.cache, sum(to_download.values())), (folder, sum(to_copy.values()))])


def _copy_variant(
    draft: Path, planned: MachinePlan, request: Request, tested: TestedVenv | None, run: Run
) -> Resolution:
    """Copies one machine's wheels and tools. A file that several machines need is there once."""
    plan, goal, index = planned
    _copy_tools(draft / "tools", goal.config, index, run)
    limits = CatalogLimits(frozenset(plan.versions))
    catalog = Catalog(index, goal.tables, torch_of(plan, goal), limits=limits)
    builder = builder_for(plan, goal, None, Inventory(), index, run)
    copy_wheel = partial(_copy_wheel, draft / WHEELS, plan, catalog, builder)
    packages = in_parallel(copy_wheel, plan.packages, run.cancel, _PARALLEL_BUILDS)
    plan = plan._replace(packages=tuple(packages))
    tried = tested.plan.tools if tested and tested.platform == goal.host.platform else ()
    plan = plan._replace(tools=_copy_native_tools(draft, plan, tried, goal, index, run))
    return _self_contained(plan, goal, request)


def _put_in_place(staging: str, tx: Transaction) -> None:
    """Replaces a bundle's files with the staged ones, all or none. Other files are kept."""
    folder = tx.root
    new = _bundled_files(folder / staging)
    old = _bundled_files(folder) if is_bundle(folder) else {}
    tx.record_own_files(new, staging)
    # The bundle file is removed first and added last, so only a complete folder counts as a bundle.
    tx.displace([BUNDLE_FILE], old)
    tx.displace([*_REPLACED_FOLDERS, *old, *new], old)
    to_move = set()
    for path in new:
        top = path.partition("/")[0]
        to_move.add(top if top in _REPLACED_FOLDERS else path)
    in_order = sorted(to_move, key=lambda path: path == BUNDLE_FILE)
    tx.move([(f"{staging}/{path}", path) for path in in_order])
    tx.commit()


def _bundled_files(folder: Path) -> dict[str, FileRecord]:
    """Returns the files that a bundle's description lists, and the description itself."""
    bundle = read_bundle(folder)
    hashes = bundle.files | {BUNDLE_FILE: record_hash(folder / BUNDLE_FILE)}
    for package in (package for variant in bundle.variants for package in variant.plan.packages):
        path = (local_path(package.url) or folder).relative_to(folder).as_posix()
        hashes[path] = as_in_record(bytes.fromhex(package.sha256 or ""))
    return {path: file_record(digest=digest) for path, digest in hashes.items()}


def _copy_installer(draft: Path, config: Config) -> Request:
    """Copies the installer and all constraint files. Returns the request to store in the bundle.

    That request refers to the copies of the rules and the profile.
    """
    _copy_files(own_files(), draft)
    rules = tuple(f"rules/{number}" for number in range(len(config.rule_folders)))
    for copy, location in zip(rules, config.rule_folders, strict=True):
        (draft / copy).mkdir(parents=True)
        for name, path in files_to_copy(Path(location), config.tables).items():
            write_atomically(draft / copy / name, path.read_bytes())
    request = config.request
    profile = request.profile
    if config.profile is not None and profile not in shipped_profiles():
        profile = "bundled"
        _copy_files(source_files(config.profile), draft / "constraints" / "profiles" / profile)
    return Request(
        groups=request.groups,
        tools=request.tools,
        gpus=request.gpus,
        rules=rules,
        no_torch=request.no_torch,
        pre=request.pre,
        profile=profile,
    )


def _copy_files(files: Mapping[str, Path], target: Path) -> None:
    """Copies files without their permissions, since the originals may be read-only."""
    for name, path in files.items():
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target / name)


def _copy_python(draft: Path, goal: Goal, run: Run) -> PythonDownload:
    """Copies the archive of a Python for the goal's host, and returns its entry for the list."""
    config, wanted = goal.config, goal.host.python
    download = best_download(python_downloads(config, run), wanted, goal.host, goal.tables)
    if download is None:
        message = f"No Python {wanted} for {goal.host.platform} can be fetched."
        raise InputError(message, "Check --python-mirror and --python-list.")
    archive = unpack_checked(download, run.new_folder(), goal.host, config, run)
    _copy_files({unquote(download.path): archive}, (draft / BUNDLED_PYTHON_LIST).parent)
    # uv applies a mirror only to URLs on this server.
    url = f"{goal.tables.python_servers[-1]}/{download.path}"
    return download._replace(url=url, sha256=sha256_of(archive))


def _copy_tools(folder: Path, config: Config, index: Index, run: Run) -> None:
    folder.mkdir(exist_ok=True)
    find = partial(
        pinned_wheel, folders=wheel_folders(config.given.get("find_links", ()), run), index=index
    )
    for wheel in in_parallel(find, read_pins(), run.cancel):
        shutil.copyfile(wheel, folder / wheel.name)


def _copy_native_tools(
    draft: Path, plan: Plan, tested: Sequence[LockedTool], goal: Goal, index: Index, run: Run
) -> tuple[LockedTool, ...]:
    """Copies the files of the native tools, and returns the tools with paths in the bundle."""
    sources = ToolSources(hardware_for(plan, goal)[0], goal, index, run)
    tools = []
    for tool, paths in tools_to_bundle(plan, tested, sources):
        files = []
        for file, path in zip(tool.files, paths, strict=True):
            copy = f"{NATIVE}/{file.sha256[:12]}/{path.name}"
            _copy_files({copy: path}, draft)
            files.append(file._replace(url=copy))
        tools.append(tool._replace(files=tuple(files), basis=""))
    if any(tool.row.conda for tool in tools):
        wheel = rattler_wheel(goal, index, run)
        _copy_files({wheel.name: wheel}, draft / "tools")
    return tuple(tools)


def _copy_wheel(
    folder: Path,
    plan: Plan,
    catalog: Catalog,
    builder: Builder,
    package: LockedPackage,
) -> LockedPackage:
    """Copies a package's wheel, building it first if need be, and returns its new lock entry."""
    fetched = fetch_locked(package, catalog, plan.requirements.all)
    if not package.is_wheel:
        fetched = builder.wheel(Fetched(fetched.package._replace(editable=False), fetched.path))
    wheel = fetched.path
    assert wheel is not None
    sha256, place = sha256_of(wheel), wheel.name
    # Builds for two versions of torch have the same name.
    if (folder / place).exists() and sha256_of(folder / place) != sha256:
        place = f"{sha256[:12]}/{wheel.name}"
    if not (folder / place).exists():
        _copy_files({place: wheel}, folder)
    _, version = name_and_version_in(metadata_of_local_wheel(wheel))
    return LockedPackage(
        name=package.name,
        version=version,
        built_for=fetched.package.built_for,
        kind="wheel",
        filename=wheel.name,
        url="" if place == wheel.name else place,
        sha256=sha256,
        size=wheel.stat().st_size,
        needed_by=package.needed_by,
        asked_as=package.asked_as,
    )


def _self_contained(plan: Plan, goal: Goal, request: Request) -> Resolution:
    """Returns the resolution with each URL or path requirement pinned to its bundled wheel."""
    by_key = {package.asked_as: package for package in plan.packages}

    def bundled(requirement: Requirement) -> Requirement | None:
        # A built wheel's hash differs from its source's, and the lock file has every hash anyway.
        requirement = requirement._replace(hashes=())
        if requirement.origin == ADDED:
            requirement = requirement._replace(origin="--add of the bundle")
        requirement = requirement._replace(origin=_without_folders(requirement.origin))
        if requirement.url is None:
            return requirement
        package = by_key.get(requirement.key)
        return requirement.pinned_to(package.name, package.version) if package else None

    cases = requirements_of_matching_cases(goal.inputs, facts_of(goal, plan.build, {}))
    inputs = goal.inputs._replace(
        requirements=goal.inputs.requirements.plus(cases).changed(bundled),
        tools=tuple(tool.name for tool in plan.tools if not tool.reason),
        addons=tuple(
            addon._replace(requirements=addon.requirements.changed(bundled))
            for addon in plan.addons
            if addon.reason is None
        ),
        behind_lock=Requirements(),
        by_build=(),
        lock=None,
        unused_lock=None,
        built_metadata="",
        notes=(),
        sources=SourceOptions(for_resolver=goal.inputs.sources.for_resolver),
        files={},
        warnings=(),
        excluded={name: _without_folders(who) for name, who in goal.inputs.excluded.items()},
    )
    goal = goal._replace(inputs=inputs)
    build = plan.build._replace(source="") if plan.build else None
    resolution = resolution_of(draft_plan(goal, build, {}).with_packages_of(plan), goal)
    return resolution._replace(request=request)


def _without_folders(origin: str) -> str:
    """Shortens an absolute path in an origin to the file's name, as a bundle is given to others."""
    return re.sub(r"^(/|\w:[/\\]|\\\\)(.*[/\\])?", "", origin)
