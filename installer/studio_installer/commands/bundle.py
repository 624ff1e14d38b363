"""Saves all that an install needs offline: the installer, its tools, a lock and wheels."""

import os
import shutil
from pathlib import Path
from typing import Any

from studio_installer.formats.bundle import WHEELS, is_bundle, read_bundle, write_bundle
from studio_installer.formats.lock import write_lock
from studio_installer.index import Fetched, download_sizes, fetch_locked
from studio_installer.index.catalog import Catalog, CatalogLimits
from studio_installer.inputs.tables import files_to_copy
from studio_installer.model.errors import ConflictError, InputError
from studio_installer.model.packages import LockedPackage
from studio_installer.model.request import Request
from studio_installer.model.requirements import Requirement
from studio_installer.model.state import Resolution
from studio_installer.model.wording import human_size
from studio_installer.pipeline import outcome
from studio_installer.pipeline.asking import ADDED
from studio_installer.pipeline.plan import Plan
from studio_installer.pipeline.planner import Planner
from studio_installer.pipeline.saving import resolution_of
from studio_installer.pipeline.situation import Situation, gather
from studio_installer.util import space
from studio_installer.util.files import (
    link_or_copy,
    list_folder,
    remove_tree,
    unique_name,
    unshared_size,
    write_whole,
)
from studio_installer.util.hashes import sha256_of
from studio_installer.util.locations import BUNDLE_FILE, PACKAGE, ROOT, constraints_folder
from studio_installer.util.pins import Pin, read_pins, wheel_folders
from studio_installer.util.run import Run
from studio_installer.util.tasks import in_parallel
from studio_installer.uv.building import build_wheel

_CONTENTS = (
    BUNDLE_FILE,
    "install.py",
    "pylock.toml",
    "installer",
    "constraints",
    "tools",
    "rules",
    WHEELS,
)


def bundle(run: Run) -> dict[str, Any]:
    folder = Path(os.path.abspath(run.options.operand or ""))
    if (
        (os.path.lexists(folder) and not folder.is_dir())
        or (list_folder(folder) and not is_bundle(folder))
        or folder == ROOT
    ):
        raise InputError(
            f"{folder} is not empty, and is not another bundle to replace.", "Name a new folder."
        )
    now = gather(run, None)
    planner = Planner(now)
    plan = planner.first()
    run.events.stage("stage")
    catalog = Catalog(
        planner.sources,
        now.tables,
        planner.offer_of(plan.build),
        limits=CatalogLimits(frozenset(plan.versions)),
    )
    sizes = download_sizes(plan.packages, planner.sources, run)
    whole = sum(package.size or sizes.get(package.name, 0) for package in plan.packages)
    space.require_space([(run.cache, sum(sizes.values())), (folder, whole)])
    draft = folder.with_name(f".{folder.name}-{unique_name()}")
    try:
        (draft / WHEELS).mkdir(parents=True)
        _copy_tools(now, catalog, draft / "tools")
        packages = in_parallel(
            lambda p: _copy_wheel(p, plan, now, catalog, draft / WHEELS),
            plan.packages,
            run.cancel,
            4,
        )
        plan = plan._replace(packages=tuple(packages))
        resolution = _self_contained(planner, plan, _copy_installer(now, draft))
        write_whole(
            draft / "pylock.toml",
            write_lock(resolution, WHEELS),
        )
        write_whole(draft / BUNDLE_FILE, write_bundle(resolution))
        _put_in_place(draft, folder)
    finally:
        remove_tree(draft)
    text = (
        f"{folder} holds {len(packages)} packages ({human_size(unshared_size([folder]))}) for "
        "Python "
        f"{now.host.python} on {now.host.platform}.\nTo install from it:\n  python "
        f"{folder / 'install.py'}"
    )
    return {**outcome.fields_for(now, plan, changed=(), problems=()), "text": text}


def _put_in_place(draft: Path, folder: Path) -> None:
    """Only a bundle's own parts are replaced; whatever else its folder holds stays."""
    folder.mkdir(exist_ok=True)
    (draft / "old").mkdir()
    if (folder / BUNDLE_FILE).exists():
        listed = {package.filename for package in read_bundle(folder).resolution.packages}
        for name in set(list_folder(folder / WHEELS)) - listed - set(list_folder(draft / WHEELS)):
            link_or_copy(folder / WHEELS / name, draft / WHEELS / name)
    for name in reversed(_CONTENTS):
        if (folder / name).exists():
            (folder / name).rename(draft / "old" / name)
        if (draft / name).exists():
            (draft / name).rename(folder / name)


def _copy_installer(now: Situation, draft: Path) -> Request:
    """Returns the request as it reads from inside the bundle."""

    def copy(source: Path, target: Path, **options: Any) -> None:
        shutil.copytree(source, target, copy_function=shutil.copyfile, **options)
        for path, _, _ in os.walk(target):
            os.chmod(path, 0o755)

    script = PACKAGE / "launcher" / "install.py"
    shutil.copyfile(script if script.exists() else ROOT / "install.py", draft / "install.py")
    copy(
        PACKAGE,
        draft / "installer" / PACKAGE.name,
        ignore=shutil.ignore_patterns("__pycache__", "constraints", "launcher"),
    )
    ignore = shutil.ignore_patterns("__pycache__", ".*", draft.name)
    copy(constraints_folder(), draft / "constraints", ignore=ignore)
    rules = []
    for number, location in enumerate(now.asked.rule_folders):
        rules.append(f"rules/{number}")
        (draft / rules[-1]).mkdir(parents=True)
        for name, path in files_to_copy(Path(location), now.tables).items():
            write_whole(draft / rules[-1] / name, path.read_bytes())
    profile = now.request.profile
    if now.asked.profile is not None and os.path.isabs(profile or ""):
        copy(
            now.asked.profile.folder,
            draft / "constraints" / "profiles" / "bundled",
            ignore=ignore,
            dirs_exist_ok=True,
        )
        profile = "bundled"
    asked = now.request
    return Request(
        groups=asked.groups,
        gpus=asked.gpus,
        rules=tuple(rules),
        no_torch=asked.no_torch,
        profile=profile,
    )


def _copy_tools(now: Situation, catalog: Catalog, folder: Path) -> None:
    folder.mkdir()
    cached = wheel_folders(now.run.options, now.run)

    def copy(pin: Pin) -> None:
        # A pure wheel serves whichever Python starts install.py.
        names = sorted(
            (name for name in pin.files if catalog.index.rank(name) is not None), key=len
        )
        for name in names:
            path = next(
                (
                    p
                    for p in (f / name for f in cached)
                    if p.is_file() and sha256_of(p) == pin.files[name]
                ),
                None,
            )
            listed = (
                f for source in catalog.index.sources for f in catalog.index.files(source, pin.name)
            )
            if path is None and (file := next((f for f in listed if f.filename == name), None)):
                path, fetched = catalog.index.fetch(file._replace(sha256=pin.files[name]))
                path = path if fetched.sha256 == pin.files[name] else None
            if path is not None:
                shutil.copyfile(path, folder / name)
                return
        down = list(catalog.index.outages.values())
        raise (
            down[0]
            if down
            else ConflictError(
                f"No source has the installer's own tool {pin.name}=={pin.version} for "
                f"{now.host.platform}.",
                "Add a source that has it, with --find-links or --index-url.",
            )
        )

    in_parallel(copy, read_pins(), now.run.cancel)


def _copy_wheel(
    package: LockedPackage, plan: Plan, now: Situation, catalog: Catalog, folder: Path
) -> LockedPackage:
    package, path = fetch_locked(package, catalog, plan.wanted.direct + plan.wanted.constraints)
    if path is None or not package.is_wheel:
        path = build_wheel(Fetched(package, path), now.python.base, catalog, now.run)
    shutil.copyfile(path, copy := folder / path.name)
    version = path.name.split("-")[1]
    return LockedPackage(
        package.name,
        version,
        "wheel",
        "",
        path.name,
        sha256_of(copy),
        copy.stat().st_size,
        needed_by=package.needed_by,
        asked_as=package.asked_as,
    )


def _self_contained(planner: Planner, plan: Plan, request: Request) -> Resolution:
    """URLs and folders become the wheels that were made of them."""
    now = planner.situation
    by_key = {package.asked_as: package for package in plan.packages} | {
        package.name: package for package in plan.packages
    }

    def pinned(needs: tuple[Requirement, ...]) -> tuple[Requirement, ...]:
        kept = [need._replace(hashes=()) for need in needs if not need.url]
        located = [(need, by_key[need.key]) for need in needs if need.url and need.key in by_key]
        return (
            *kept,
            *(
                need._replace(
                    name=p.name,
                    specifier=f"=={p.version}",
                    url=None,
                    editable=False,
                    hashes=(),
                    stamp="",
                )
                for need, p in located
            ),
        )

    fields: dict[str, Any] = {
        name: pinned(getattr(now.inputs, name))
        for name in ("requirements", "constraints", "overrides", "no_deps")
    }
    added = tuple(
        need._replace(origin="--add of the bundle") if need.origin == ADDED else need
        for need in fields["requirements"]
    )
    inputs = now.inputs._replace(
        **{**fields, "requirements": added}, index_options=(), warnings=(), files={}
    )
    inside = Planner(now._replace(inputs=inputs))
    build = plan.build and plan.build._replace(source="")
    return resolution_of(
        inside, plan._replace(build=build, wanted=inside.wanted(build, {}))
    )._replace(request=request)
