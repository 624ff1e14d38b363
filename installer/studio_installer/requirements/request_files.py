"""Reads the requirements files and the `--add` lines of a request."""

from collections.abc import Collection, Mapping

from studio_installer.model.host import Host
from studio_installer.model.inputs import Inputs
from studio_installer.model.request import Request, is_lock_file, is_project_file
from studio_installer.model.requirements import ADDED, FileLines, Requirements
from studio_installer.model.sources import SourceOptions
from studio_installer.model.state import Resolution
from studio_installer.requirements.reader import RequirementsReader


def with_request_files(
    base: Inputs,
    request: Request,
    given: Collection[str],
    saved: Resolution | None,
    host: Host,
    environ: Mapping[str, str],
) -> Inputs:
    """Adds the request's files to `base`, the inputs from a bundle or a profile.

    With `-r`, the files replace the packages that `base` would install. If a file no longer exists,
    its `saved` lines are used, unless its option was `given` in this run.
    """
    reader = RequirementsReader(host, environ, saved.plan.requirements.all if saved else ())

    def remembered(option: str) -> FileLines:
        return saved.inputs.files if saved and option not in given else {}

    files = [
        path for path in request.requirements if not (is_project_file(path) or is_lock_file(path))
    ]
    install = reader.read(files, remembered("requirements"))
    overrides = reader.read(request.overrides, remembered("overrides"))
    no_deps = reader.read(request.no_deps, remembered("no_deps"))
    reader.read_constraints(request.constraints, remembered("constraints"))
    added = tuple(filter(None, (reader.line(line, ADDED) for line in request.add)))

    warnings = [f"{path} is gone; using the copy saved by the last run." for path in reader.gone]
    warnings += [f"{path} is empty, so it asks for no package." for path in reader.empty]
    warnings += reader.warnings
    if files and not install and not reader.empty:
        warnings.append(f"{files[0]} asks for no package.")
    inherited = base.requirements
    if request.requirements:
        inherited = inherited._replace(install=())
    own = Requirements(install + added, tuple(reader.constraints), overrides, no_deps)
    return base._replace(
        requirements=inherited.plus(own),
        replaces_stack=base.replaces_stack or bool(request.requirements),
        sources=reader.sources.plus(SourceOptions(for_resolver=base.sources.for_resolver)),
        files=reader.files,
        warnings=(*base.warnings, *warnings),
    )
