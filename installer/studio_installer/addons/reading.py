"""Finds a studio's add-ons, and reads their requirements files."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from studio_installer.addons.sorting import with_earlier_verdicts
from studio_installer.model.credentials import without_credentials
from studio_installer.model.errors import InputError
from studio_installer.model.goal import Goal
from studio_installer.model.inputs import Inputs
from studio_installer.model.requirements import Addon, Requirements
from studio_installer.model.sources import SourceOptions, is_default_index
from studio_installer.project.features import is_vendor_index
from studio_installer.requirements.freezes import without_vendor_pins
from studio_installer.requirements.reader import RequirementsReader
from studio_installer.util.files import as_url


def with_addons_read(goal: Goal, environ: Mapping[str, str]) -> Goal:
    """Returns the goal with the studio's add-ons. One whose file cannot be used is left out."""
    folder = goal.config.project_folder
    assert folder is not None
    files: dict[str, list[str]] = defaultdict(list)
    for path in sorted({path for each in goal.config.studio.addons for path in folder.glob(each)}):
        if path.is_file() and not path.parent.name.startswith("."):
            files[path.parent.name].append(str(path))
    addons = (_read(name, files[name], goal, environ) for name in sorted(files))
    return with_earlier_verdicts(goal.with_addons(addons))


def _read(name: str, files: Sequence[str], goal: Goal, environ: Mapping[str, str]) -> Addon:
    reader = RequirementsReader(goal.host, environ)
    try:
        install = reader.read(files)
    except InputError as error:
        return Addon(name, reason=error.message)
    if foreign := _foreign_sources(reader.sources, goal):
        reason = f"It names the source {foreign[0]}, which could replace the studio's packages."
        return Addon(name, reason=f"{reason} If you trust it, pass it as an option yourself.")
    read = Inputs(Requirements(install, tuple(reader.constraints)))
    return Addon(name, without_vendor_pins(read, goal.tables).requirements)


def _foreign_sources(sources: SourceOptions, goal: Goal) -> list[str]:
    """Returns the sources that an add-on names, and that the studio and the user have not."""
    request = goal.request
    known = [request.index_url or "", *request.extra_index_url, *request.find_links]
    known += [source.url for source in goal.inputs.sources.named]
    comparable = {_comparable(url) for url in known}
    return [
        without_credentials(source.url)
        for source in sources.named
        if _comparable(source.url) not in comparable
        # The index of torch is chosen for the machine, whichever one a file names.
        and not (is_default_index(source.url) or is_vendor_index(source.url, goal.tables))
    ]


def _comparable(url: str) -> str:
    return without_credentials(as_url(url)).rstrip("/") if url else ""
