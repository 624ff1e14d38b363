"""What this run is asked for: flags over the saved request, a bundle's or a profile's."""

import os
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from studio_installer.host import interpreter
from studio_installer.inputs.triggers import triggered_profile
from studio_installer.model.errors import NoTorchError
from studio_installer.model.host import Host
from studio_installer.model.installed import Dist
from studio_installer.model.layout import RULES_COPY, site_packages
from studio_installer.model.request import Request, merge_request
from studio_installer.model.requirements import FileLines, Inputs
from studio_installer.model.state import Resolution, Saved
from studio_installer.model.tables import Tables
from studio_installer.policy.wanted import without_vendor_pins
from studio_installer.util.files import list_folder, same_folder
from studio_installer.util.locations import bundle_folder
from studio_installer.util.run import Run
from studio_installer.venv.distributions import is_metadata_folder, project_of
from studio_installer.venv.target import Venv, running_venv

if TYPE_CHECKING:
    from studio_installer.index.catalog import Catalog
    from studio_installer.model.state import Bundle
    from studio_installer.profiles.adapter import Profile

_FILE_OPTIONS = {"requirements", "constraints", "overrides", "no_deps"}
ADDED = "--add"


class Asked(NamedTuple):
    request: Request
    rule_folders: tuple[str, ...]
    carried: Inputs | None
    """What a bundle's requirements files said. They outlive the bundle in a venv made from it."""
    bundle: "Bundle | None"
    profile: "Profile | None"


def asked_of(run: Run, venv: Venv | None, saved: Saved) -> Asked:
    given, bundle = dict(run.options.given), _bundle()
    state = None if run.options.reset else saved.state
    base = Request() if run.options.reset or saved.request is None else saved.request
    carried = state.resolution.carried if state and "requirements" not in given else None
    if bundle is not None:
        own, carried = bundle.resolution.request, bundle.resolution.inputs
        base = base._replace(rules=own.rules) if state and state.bundle == bundle.identity else own
        given["find_links"] = own.find_links + tuple(given.get("find_links", ()))
    name = given.get("profile", base.profile)
    if name is None and saved.request is None and bundle is None and "requirements" not in given:
        name = _triggered_profile(run, venv)
    profile = None
    if name not in (None, "none"):
        from studio_installer.profiles.adapter import Profile

        profile = Profile(name)
        system = {"win32": "windows", "darwin": "macos"}.get(sys.platform, "linux")
        platform, root = f"{system}-{interpreter.running().arch}", venv.root if venv else None
        implied = {} if bundle else profile.options(run.environ, root, platform)
        given = {**implied, **given, "profile": name}
    request = merge_request(base, given, run.options.remove)
    return Asked(request, _rule_folders(run, request, venv), carried, bundle, profile)


def _bundle() -> "Bundle | None":
    folder = bundle_folder()
    if folder is None:
        return None
    from studio_installer.formats.bundle import read_bundle

    return read_bundle(folder)


def _triggered_profile(run: Run, venv: Venv | None) -> str | None:
    """Only when a studio's own Python runs us."""
    if venv is None or not same_folder(venv.root, running_venv()):
        return None
    names = list_folder(venv.root / site_packages(interpreter.running().short))
    installed = {project_of(name) for name in names if is_metadata_folder(name)}
    return triggered_profile(run.environ, venv.root.name, installed)


def _rule_folders(run: Run, request: Request, venv: Venv | None) -> tuple[str, ...]:
    folders = list(request.rules)
    for number, folder in enumerate(folders):
        gone = "rules" not in run.options.given and not os.path.exists(folder)
        if gone and venv and (copy := venv.root / RULES_COPY / str(number)).is_dir():
            run.events.warning(f"{folder} is gone; going by what it said last time.")
            folders[number] = str(copy)
    return tuple(folders)


def inputs_for(
    run: Run,
    asked: Asked,
    host: Host,
    tables: Tables,
    earlier: Resolution | None,
    root: Path | None,
    installed: Mapping[str, Dist],
) -> Inputs:
    made_for = asked.bundle.resolution if asked.bundle else host
    if (made_for.platform, made_for.python) != (host.platform, host.python):
        raise NoTorchError(
            f"This bundle is for Python {made_for.python} on {made_for.platform}, and the venv "
            f"has Python {host.python} on {host.platform}.",
            "Name a new folder with --venv, or make a bundle for this machine with --host.",
        )
    base = asked.carried or _from_profile(run, asked, host, tables, root, installed)
    return without_vendor_pins(_with_files(base, run, asked.request, host, earlier), tables)


def _from_profile(
    run: Run,
    asked: Asked,
    host: Host,
    tables: Tables,
    root: Path | None,
    installed: Mapping[str, Dist],
) -> Inputs:
    if asked.profile is None:
        return Inputs()
    from studio_installer.profiles.adapter import Studio

    @cache
    def catalog() -> "Catalog":
        from studio_installer.index.catalog import Catalog
        from studio_installer.pipeline.sourcing import open_sources

        return Catalog(open_sources(run, asked.request, Inputs(), host, tables), tables, None)

    return asked.profile.inputs(Studio(run, host, asked.request, root, installed, catalog))


def _with_files(
    base: Inputs, run: Run, request: Request, host: Host, earlier: Resolution | None
) -> Inputs:
    """What was installed from a file stays asked for when that file is gone."""
    if not request.add and not any(getattr(request, option) for option in _FILE_OPTIONS):
        return base
    from studio_installer.inputs.requirements import RequirementsReader

    reader = RequirementsReader(
        host, run.environ, earlier.wanted.direct + earlier.wanted.overrides if earlier else ()
    )

    def remembered(option: str) -> FileLines:
        return earlier.inputs.files if earlier and option not in run.options.given else {}

    requirements = reader.read(request.requirements, remembered("requirements"))
    overrides = reader.read(request.overrides, remembered("overrides"))
    no_deps = reader.read(request.no_deps, remembered("no_deps"))
    reader.read_constraints(request.constraints, remembered("constraints"))
    for path in reader.gone:
        run.events.warning(f"{path} is gone; going by what it said last time.")
    if request.requirements and not requirements:
        run.events.warning(f"{request.requirements[0]} asks for no package.")
    added = tuple(filter(None, (reader.line(line, ADDED) for line in request.add)))
    return base._replace(
        requirements=(requirements if request.requirements else base.requirements) + added,
        constraints=base.constraints + tuple(reader.constraints),
        overrides=base.overrides + overrides,
        no_deps=base.no_deps + no_deps,
        replaces_stack=base.replaces_stack or bool(request.requirements),
        index_options=tuple(reader.index_options),
        files=reader.files,
    )
