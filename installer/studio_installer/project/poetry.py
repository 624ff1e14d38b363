"""Converts `[tool.poetry]` to standard metadata. A test compares the result with poetry-core's."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from studio_installer.model.conditions import as_list
from studio_installer.model.errors import InputError
from studio_installer.model.names import normalize, requirement_name
from studio_installer.model.project import ExtraOrGroup, PackageSource, Project, ProjectIndex
from studio_installer.model.sources import DEFAULT_INDEX
from studio_installer.model.versions import is_specifier, satisfies
from studio_installer.project.uv_sources import git_url, index_named, path_url, require_usable_place
from studio_installer.util import schema

_TEXTS = tuple[str, ...]
# The versions that are tested to turn alternative ranges of Python into a single specifier.
_PYTHON_MINORS = range(6, 30)
_PYTHON_PATCHES = range(30)
_CLAUSE = re.compile(r"(\^|~=|~|[<>!=]=?=?)?\s*v?([\w.*+!-]+)[\s,]*")


def with_poetry_table(project: Project, data: Mapping[str, Any]) -> Project:
    """Returns the project with its `[tool.poetry]` applied, if it has one that is in use."""
    top = schema.Table(data, str(project.file))
    poetry = top.table("tool").table("poetry")
    is_package = poetry.get("package-mode", bool, True)
    build_backend = top.table("build-system").get("build-backend", str, "")
    is_built_by_poetry = build_backend.startswith("poetry")
    is_left_over = project.is_dynamic and is_package and not is_built_by_poetry
    if not poetry.names or is_left_over:
        return project

    reader = _DependencyReader(project, list(_indexes(poetry)))
    main = reader.read(poetry.table("dependencies"))
    features = {**project.features, **_extras(poetry, main), **_groups(poetry, reader)}
    # If [project] lists the dependencies, Poetry's entries only constrain them.
    is_standard = "dependencies" in top.table("project").names
    required = () if is_standard else tuple(line for line, optional in main if not optional)
    python = poetry.table("dependencies").get("python", str, "*")
    pythons = [project.requires_python, _python_range(python, f"{poetry.where}: python")]
    limits = tuple(_as_constraints(main)) if is_standard else ()
    has_other_backend = "build-system" in data and is_package and not is_built_by_poetry
    if is_standard and has_other_backend and not (project.folder / "poetry.lock").is_file():
        # The project no longer uses Poetry. Its sources still apply, to keep private packages from
        # being looked up on a public index.
        limits, pythons = (), [project.requires_python]
    settings = project.settings._replace(
        indexes=project.settings.indexes + tuple(reader.indexes),
        constraints=project.settings.constraints + limits,
        options=project.settings.options._replace(
            all_releases=project.settings.options.all_releases + tuple(reader.prereleases)
        ),
        warnings=project.settings.warnings + tuple(_about_lock(project)),
    )
    return project._replace(
        name=project.name or normalize(poetry.get("name", str, "")),
        requires_python=",".join(filter(None, pythons)),
        dependencies=project.dependencies + required,
        features=features,
        is_dynamic=False,
        package=project.package if is_package else False,
        has_commands=project.has_commands or bool(poetry.raw("scripts", None)),
        sources={**reader.sources, **project.sources},
        settings=settings,
    )


def specifier_of(constraint: str, where: str) -> str:
    """Converts a Poetry constraint, such as `^1.2` or `~1.2 || 2.*`, to a standard specifier.

    A specifier cannot express "or", so only the last alternative is used.
    """
    last = re.split(r"\|\|?", constraint)[-1].strip()
    clauses = [_clause(operator, version) for operator, version in _CLAUSE.findall(last)]
    specifier = ",".join(filter(None, clauses))
    if _CLAUSE.sub("", last) or not is_specifier(specifier):
        raise InputError(f"{where}: '{constraint:.100}' is no version.", 'Write it like "^1.2".')
    return specifier


def _python_range(constraint: str, where: str) -> str:
    """Converts a constraint on Python to a specifier, with `!=` for gaps between alternatives."""
    alternatives = [specifier_of(each, where) for each in re.split(r"\|\|?", constraint)]
    if len(alternatives) == 1:
        return alternatives[0]
    clauses = []
    for minor in _PYTHON_MINORS:
        releases = [f"3.{minor}.{patch}" for patch in _PYTHON_PATCHES]
        gaps = [each for each in releases if not any(satisfies(each, one) for one in alternatives)]
        clauses += [f"!=3.{minor}.*"] if gaps == releases else [f"!={each}" for each in gaps]
    # Versions that are excluded at either end are easier to read as a lower and an upper bound.
    allowed = [minor for minor in _PYTHON_MINORS if f"!=3.{minor}.*" not in clauses]
    allowed = allowed or [_PYTHON_MINORS.stop]
    inner = [each for each in clauses if allowed[0] <= int(each.split(".")[1]) <= allowed[-1]]
    return ",".join([f">=3.{allowed[0]}", f"<3.{allowed[-1] + 1}", *inner])


def _clause(operator: str, version: str) -> str:
    if version == "*":
        return ""
    if operator in ("", "=", "==", "!="):
        return f"{'!=' if operator == '!=' else '=='}{version}"
    version = version.removesuffix(".*")
    release = re.match(r"\d{1,20}(\.\d{1,20})*", version)
    if operator not in ("^", "~") or release is None:
        return f"{operator}{version}"
    numbers = [int(number) for number in release[0].split(".")][:3]
    if operator == "~":
        kept = numbers[:2]
    else:
        # A caret allows any change after the first number that is not zero.
        first = next((place for place, number in enumerate(numbers) if number), len(numbers) - 1)
        kept = numbers[: first + 1]
    upper_bound = ".".join(map(str, [*kept[:-1], kept[-1] + 1]))
    return f">={version},<{upper_bound}"


class _DependencyReader:
    """Converts Poetry's dependency entries to requirements, and collects their sources."""

    def __init__(self, project: Project, indexes: Sequence[ProjectIndex]) -> None:
        self._folder, self.indexes = project.folder, indexes
        self.sources: dict[str, tuple[PackageSource, ...]] = {}
        self.prereleases: list[str] = []

    def read(
        self, table: schema.Table, group: ExtraOrGroup | None = None
    ) -> list[tuple[str, bool]]:
        """Returns each requirement of a table, and whether it is optional."""
        lines = []
        for name in table.names:
            if name == "python":
                continue
            for item in as_list(table.raw(name, "")):
                stored = item if isinstance(item, dict) else {"version": item}
                entry = schema.Table(stored, f"{table.where}: {name}")
                line = self._line(normalize(name), entry, group)
                lines.append((line, entry.get("optional", bool, False)))
        return lines

    def _line(self, name: str, entry: schema.Table, group: ExtraOrGroup | None) -> str:
        marker = " and ".join(_markers(entry))
        if source := self._source(entry):
            # The first source that matches is used, so a group's source must come first.
            source = source._replace(marker=marker or None, feature=group)
            others = self.sources.get(name, ())
            self.sources[name] = (source, *others) if group else (*others, source)
        if entry.get("allow-prereleases", bool, False):
            self.prereleases.append(name)
        extras = ",".join(entry.get("extras", _TEXTS, ()))
        specifier = specifier_of(entry.get("version", str, "*"), entry.where)
        line = f"{name}[{extras}]{specifier}" if extras else f"{name}{specifier}"
        return f"{line}; {marker}" if marker else line

    def _source(self, entry: schema.Table) -> PackageSource | None:
        source = PackageSource(entry.where, editable=entry.get("develop", bool, False))
        for key in ("git", "path", "file", "url"):
            require_usable_place(entry.get(key, str, ""), entry.where)
        if name := entry.get("source", str, ""):
            known = [*self.indexes, ProjectIndex(DEFAULT_INDEX, "pypi")]
            return source._replace(from_index=index_named(name.lower(), known, entry.where))
        if repository := entry.get("git", str, ""):
            revisions = (entry.get(key, str, "") for key in ("rev", "tag", "branch"))
            revision = next(filter(None, revisions), None)
            folder = entry.get("subdirectory", str, "")
            return source._replace(url=git_url(repository, revision, folder))
        if path := entry.get("path", str, entry.get("file", str, "")):
            return source._replace(url=path_url(path, self._folder))
        url = entry.get("url", str, "")
        return source._replace(url=url) if url else None


def _markers(entry: schema.Table) -> Iterator[str]:
    if markers := entry.get("markers", str, ""):
        yield f"({markers})"
    if platform := entry.get("platform", str, ""):
        yield f"sys_platform == '{platform}'"
    alternatives = re.split(r"\|\|?", entry.get("python", str, "*"))
    specifiers = [specifier_of(each, f"{entry.where}: python") for each in alternatives]
    if all(specifiers):
        yield f"({' or '.join(map(_python_marker, specifiers))})"


def _python_marker(specifier: str) -> str:
    terms = []
    for operator, version in _CLAUSE.findall(specifier):
        variable = "python_full_version" if version.count(".") > 1 else "python_version"
        terms.append(f"{variable} {operator} '{version}'")
    return " and ".join(terms)


def _as_constraints(lines: Sequence[tuple[str, bool]]) -> Iterator[str]:
    """Yields requirements as constraints, which cannot have extras."""
    yield from (re.sub(r"\[.*?\]", "", line, count=1) for line, _ in lines)


def _extras(poetry: schema.Table, main: Sequence[tuple[str, bool]]) -> dict[ExtraOrGroup, _TEXTS]:
    extras = {}
    for extra, names in poetry.get("extras", dict[str, _TEXTS], {}).items():
        wanted = set(map(requirement_name, names))
        lines = (line for line, _ in main if requirement_name(line) in wanted)
        extras[ExtraOrGroup("extra", normalize(extra))] = tuple(lines)
    return extras


def _groups(
    poetry: schema.Table, reader: _DependencyReader
) -> dict[ExtraOrGroup, tuple[str | ExtraOrGroup, ...]]:
    tables = {name: poetry.table("group").table(name) for name in poetry.table("group").names}
    groups: dict[ExtraOrGroup, tuple[str | ExtraOrGroup, ...]] = {}
    for name, table in tables.items():
        group = ExtraOrGroup("group", normalize(name))
        lines = [line for line, _ in reader.read(table.table("dependencies"), group)]
        included = table.get("include-groups", _TEXTS, ())
        # An entry with neither only marks a group of [dependency-groups] as optional.
        if lines or included:
            groups[group] = (*lines, *(ExtraOrGroup("group", normalize(each)) for each in included))
    dev = ExtraOrGroup("group", "dev")
    if legacy := reader.read(poetry.table("dev-dependencies"), dev):
        groups[dev] = (*groups.get(dev, ()), *(line for line, _ in legacy))
    return groups


def _indexes(poetry: schema.Table) -> Iterator[ProjectIndex]:
    """Yields Poetry's sources. As in Poetry, a primary one replaces PyPI unless PyPI is listed."""
    entries = poetry.tables("source")
    lists_default = any(entry.get("name", str, "").lower() == "pypi" for entry in entries)
    primary = [
        entry
        for entry in entries
        if entry.get("priority", str, "primary") in ("primary", "default")
        and not entry.get("secondary", bool, False)
    ]
    for entry in entries:
        yield ProjectIndex(
            url=entry.get("url", str, DEFAULT_INDEX).rstrip("/"),
            name=entry.get("name", str, "").lower(),
            explicit=entry.get("priority", str, "") == "explicit",
            default=not lists_default and entry in primary[-1:],
            origin=entry.where,
        )


def _about_lock(project: Project) -> Iterator[str]:
    if (lock := project.folder / "poetry.lock").is_file():
        yield (
            f"{lock} is not read, so the versions may be newer than those in it. To install them, "
            "run `poetry export -o requirements.txt`, and give that file to -r."
        )
