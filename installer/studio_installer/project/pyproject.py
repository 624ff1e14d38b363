"""Reads one pyproject.toml: its `[project]`, its groups, and the tables of uv and Poetry."""

import graphlib
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from studio_installer.model.errors import InputError, did_you_mean
from studio_installer.model.names import normalize
from studio_installer.model.project import Conflict, ExtraOrGroup, Project
from studio_installer.model.versions import is_specifier
from studio_installer.project.misplaced_keys import require_keys_in_place
from studio_installer.project.poetry import with_poetry_table
from studio_installer.project.studio_table import parse_studio_table
from studio_installer.project.uv_sources import parse_sources
from studio_installer.requirements.other_tools import refuse_other_tools_folder
from studio_installer.requirements.uv_settings import keys_for_the_root, parse_uv_settings
from studio_installer.util import schema
from studio_installer.util.toml_files import read_toml

_TEXTS = tuple[str, ...]
_Lines = dict[ExtraOrGroup, tuple[str | ExtraOrGroup, ...]]


def read_project(file: Path, root: Project | None = None) -> Project:
    """Reads a pyproject.toml. For a workspace member, `root` is the workspace's root project."""
    if not file.exists() and file.with_name("setup.py").is_file():
        return Project(file, is_dynamic=True)
    if not file.exists():
        refuse_other_tools_folder(file.parent)
        fix = "Pass the project's folder to --project, or forget the project with --project none."
        raise InputError(f"{file} does not exist.", fix)
    data = read_toml(file)
    require_keys_in_place(data, file)
    project = with_poetry_table(_parse(data, file, root), data)
    has_content = project.name or project.dependencies or project.features or project.table
    is_root = project.member_patterns is not None
    if not (has_content or is_root or project.is_dynamic or "project" in data):
        raise InputError(f"{file} declares no project.", "Give it a [project] table.")
    return project


def _parse(data: Mapping[str, Any], file: Path, root: Project | None) -> Project:
    top = schema.Table(data, str(file))
    project, uv = top.table("project"), top.table("tool").table("uv")
    name = normalize(project.get("name", str, ""))
    features = _features(top, uv, file)
    if not re.fullmatch(r"[a-z0-9-]*", name):
        message = f"{file}: '{name:.80}' is not a valid name for a project."
        raise InputError(message, "Use only ASCII letters, digits, '-', '_' and '.'.")
    can_be_built = "build-system" in data or (file.parent / "setup.py").is_file()
    dynamic = set(project.get("dynamic", _TEXTS, ()))
    is_dynamic = not dynamic.isdisjoint(("dependencies", "optional-dependencies"))
    is_root = "workspace" in uv.names
    settings = parse_uv_settings(uv, file.parent)
    indexes = [*settings.indexes, *(root.settings.indexes if root else ())]
    if "pixi" in top.table("tool").names:
        warning = f"{file}: [tool.pixi] is not read, so its conda packages are not installed."
        settings = settings._replace(warnings=(*settings.warnings, warning))
    return Project(
        file=file,
        name=name,
        version=project.get("version", str, ""),
        requires_python=_requires_python(project),
        dependencies=project.get("dependencies", _TEXTS, ()),
        features=features,
        is_dynamic=is_dynamic or (can_be_built and "project" not in data and not is_root),
        can_be_built=can_be_built and ("project" in data or not is_root),
        package=uv.get("package", bool, False) if "package" in uv.names else None,
        has_commands=any(project.raw(key, None) for key in ("scripts", "gui-scripts")),
        sources={**(root.sources if root else {}), **parse_sources(uv, file.parent, indexes)},
        conflicts=tuple(_conflicts(uv, name)),
        default_groups=_default_groups(uv, list(features)),
        python_of_groups={
            normalize(group): _requires_python(uv.table("dependency-groups").table(group))
            for group in uv.table("dependency-groups").names
        },
        member_patterns=uv.table("workspace").get("members", _TEXTS, ()) if is_root else None,
        settings=settings,
        root_keys=tuple(keys_for_the_root(uv)),
        table=parse_studio_table(data, file),
    )


def _requires_python(table: schema.Table) -> str:
    specifier = table.get("requires-python", str, "")
    if not is_specifier(specifier):
        message = f"{table.where}: requires-python is '{specifier}'."
        raise InputError(message, 'Write it like ">=3.11,<3.13".')
    return specifier


def _features(top: schema.Table, uv: schema.Table, file: Path) -> _Lines:
    extras = top.table("project").get("optional-dependencies", dict[str, _TEXTS], {})
    features: _Lines = {ExtraOrGroup("extra", normalize(name)): extras[name] for name in extras}
    features |= _groups(top.get("dependency-groups", dict[str, tuple[Any, ...]], {}), file)
    if legacy := uv.get("dev-dependencies", _TEXTS, ()):
        dev = ExtraOrGroup("group", "dev")
        features[dev] = features.get(dev, ()) + legacy
    return features


def _default_groups(uv: schema.Table, features: Sequence[ExtraOrGroup]) -> _TEXTS:
    if uv.raw("default-groups", None) == "all":
        return tuple(feature.name for feature in features if feature.kind == "group")
    return uv.get("default-groups", _TEXTS, ())


def _conflicts(uv: schema.Table, name: str) -> Iterator[Conflict]:
    """Yields each set of conflicting extras and groups in `[tool.uv]`.

    An item with only a `package` is ignored: it just makes uv lock the other items separately.
    """
    kinds: tuple[Literal["extra", "group"], ...] = ("extra", "group")
    for items in uv.get("conflicts", tuple[tuple[dict[str, str], ...], ...], ()):
        conflict = set()
        for item in items:
            package = normalize(item.get("package", name))
            for kind in kinds:
                if kind in item:
                    conflict.add((package, ExtraOrGroup(kind, normalize(item[kind]))))
        yield frozenset(conflict)


def _groups(stored: Mapping[str, tuple[Any, ...]], file: Path) -> _Lines:
    names = set(map(normalize, stored))

    def entry(item: object, group: str) -> str | ExtraOrGroup:
        match item:
            case str():
                return item
            case {"include-group": str(name)} if normalize(name) in names:
                return ExtraOrGroup("group", normalize(name))
            case {"include-group": str(name)}:
                message = f"{file}: the group '{group}' includes '{name}', which is not a group."
                raise InputError(message, did_you_mean(name, names))
        fix = 'Write a requirement, or { include-group = "NAME" }.'
        raise InputError(f"{file}: the group '{group}' contains {item!r:.60}.", fix)

    groups: _Lines = {
        ExtraOrGroup("group", normalize(name)): tuple(entry(item, name) for item in items)
        for name, items in stored.items()
    }
    includes = {
        group.name: [item.name for item in items if isinstance(item, ExtraOrGroup)]
        for group, items in groups.items()
    }
    try:
        graphlib.TopologicalSorter(includes).prepare()
    except graphlib.CycleError as error:
        cycle = " -> ".join(error.args[1][:10])
        message = f"{file}: these groups include each other in a cycle: {cycle}."
        raise InputError(message, "Remove one include.") from error
    return groups
