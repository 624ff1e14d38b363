"""pyproject.toml: `[project]`, `[dependency-groups]` and `[tool.studio-installer]`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from studio_installer.formats import schema
from studio_installer.formats.fields import check_format
from studio_installer.formats.uv_settings import parse_uv_settings
from studio_installer.model.errors import InputError, did_you_mean
from studio_installer.model.names import normalize
from studio_installer.model.project import Feature, Project, ProjectCase, StudioTable
from studio_installer.model.versions import is_specifier
from studio_installer.util.files import absolute
from studio_installer.util.option_values import read_command_line

TABLE_FORMAT = 1
_KEYS: schema.Keys = {
    StudioTable: {
        **{key: key for key in StudioTable._fields if key != "cases"},
        "case": "cases",
    }
}
_Lines = dict[Feature, tuple[str | Feature, ...]]


def parse_project(data: Mapping[str, Any], file: Path, members: Mapping[str, Path]) -> Project:
    """Reads a parsed pyproject.toml. `members` has the folders of its workspace, by name."""
    top = schema.Table(data, str(file))
    project, tools = top.table("project"), top.table("tool")
    uv = tools.table("uv")
    requires_python = project.get("requires-python", str, "")
    if not is_specifier(requires_python):
        message = f"{file}: requires-python is '{requires_python}'."
        raise InputError(message, 'Write it like ">=3.11,<3.13".')
    extras = project.get("optional-dependencies", dict[str, tuple[str, ...]], {})
    features: _Lines = {Feature("extra", normalize(name)): extras[name] for name in extras}
    features |= _groups(top.get("dependency-groups", dict[str, tuple[Any, ...]], {}), file)
    if legacy := uv.get("dev-dependencies", tuple[str, ...], ()):
        features[Feature("group", "dev")] = features.get(Feature("group", "dev"), ()) + legacy
    can_be_built = "build-system" in data or (file.parent / "setup.py").is_file()
    dynamic = {"dependencies", "optional-dependencies"} & {
        *project.get("dynamic", tuple[str, ...], ())
    }
    is_dynamic = bool(dynamic) or (can_be_built and "project" not in data)
    has_commands = any(project.raw(key, None) for key in ("scripts", "gui-scripts"))
    says_if_package = uv.raw("package", None) is not None
    return Project(
        file=file,
        name=normalize(project.get("name", str, "")),
        requires_python=requires_python,
        dependencies=project.get("dependencies", tuple[str, ...], ()),
        features=features,
        is_dynamic=is_dynamic,
        is_package=is_dynamic or uv.get("package", bool, can_be_built),
        has_unbuilt_commands=has_commands and not (can_be_built or is_dynamic or says_if_package),
        uv=parse_uv_settings(uv, file.parent, members),
        table=parse_studio_table(data, file),
    )


def parse_studio_table(data: Mapping[str, Any], file: Path) -> StudioTable | None:
    """Reads our own table, if a parsed pyproject.toml has it."""
    tools = schema.Table(data, str(file)).table("tool")
    where = f"{file}: [tool.studio-installer]"
    for name in set(tools.names) - {"studio-installer"}:
        if normalize(name) in ("studio-installer", "studio-install"):
            raise InputError(f"{file}: [tool.{name}] is not read.", "Call it studio-installer.")
    if "studio-installer" not in tools.names:
        return None
    stored = tools.get("studio-installer", dict[str, Any], {})
    check_format(stored, TABLE_FORMAT, where)
    stored.pop("format", None)
    table = schema.load(StudioTable, stored, where, _KEYS)

    def paths(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(absolute(name.replace("\\", "/"), file.parent) for name in names)

    def commands(lines: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(read_command_line(line, f"{where}: verify") for line in lines)

    def located(case: ProjectCase) -> ProjectCase:
        return case._replace(requirements=paths(case.requirements), verify=commands(case.verify))

    return table._replace(
        venv=paths((table.venv,))[0] if table.venv else None,
        lock=paths((table.lock,))[0] if table.lock else None,
        requirements=paths(table.requirements),
        rules=paths(table.rules),
        verify=commands(table.verify),
        cases=tuple(map(located, table.cases)),
    )


def _groups(stored: Mapping[str, tuple[Any, ...]], file: Path) -> _Lines:
    import graphlib

    names = set(map(normalize, stored))

    def entry(item: object, group: str) -> str | Feature:
        match item:
            case str():
                return item
            case {"include-group": str(name)} if normalize(name) in names:
                return Feature("group", normalize(name))
            case {"include-group": str(name)}:
                message = f"{file}: the group '{group}' includes '{name}', which is no group."
                raise InputError(message, did_you_mean(name, names))
        fix = 'Write a requirement, or { include-group = "NAME" }.'
        raise InputError(f"{file}: the group '{group}' holds {item!r:.60}.", fix)

    groups: _Lines = {
        Feature("group", normalize(name)): tuple(entry(item, name) for item in items)
        for name, items in stored.items()
    }
    includes = {
        group.name: [item.name for item in items if isinstance(item, Feature)]
        for group, items in groups.items()
    }
    try:
        graphlib.TopologicalSorter(includes).prepare()
    except graphlib.CycleError as error:
        cycle = " -> ".join(error.args[1][:10])
        message = f"{file}: these groups include each other in a cycle: {cycle}."
        raise InputError(message, "Remove one include.") from error
    return groups
