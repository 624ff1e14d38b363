"""Finds keys of `[project]` that are misspelt, or were written under another table's heading.

Build backends ignore many such keys, and the project then seems to have no dependencies.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from studio_installer.model.errors import InputError, typo_of

_PROJECT_KEYS = (
    *("name", "version", "description", "readme", "license", "license-files", "authors"),
    *("maintainers", "keywords", "classifiers", "urls", "import-names", "import-namespaces"),
    *("requires-python", "dependencies", "optional-dependencies", "dynamic"),
    *("scripts", "gui-scripts", "entry-points"),
)
_DECISIVE_KEYS = {"dependencies": list, "optional-dependencies": dict, "requires-python": str}
"""The keys that decide what is installed, with the type of their value."""
_NAMES_ELSEWHERE = {
    "install-requires": "dependencies",
    "requirements": "dependencies",
    "requires": "dependencies",
    "extras": "optional-dependencies",
    "extras-require": "optional-dependencies",
    "python-requires": "requires-python",
    "python": "requires-python",
}
# Only these tools' tables are searched, as other tools may use the same keys for their settings.
_TOOLS_WITHOUT_SUCH_KEYS = (
    *("uv", "setuptools", "setuptools_scm", "ruff", "black", "isort"),
    *("pytest", "coverage", "mypy", "pyright", "pylint"),
)
_WITH_OWN_KEYS = ("dynamic", "dependency-metadata", "override-dependencies", "exclude-dependencies")


def require_keys_in_place(data: Mapping[str, Any], file: Path) -> None:
    """Raises if a key of `[project]` is misspelt or misplaced in a parsed pyproject.toml."""
    project = data.get("project")
    if not isinstance(project, dict):
        return
    for key in project.keys() - set(_PROJECT_KEYS):
        spelling = key.lower().replace("_", "-")
        if spelling == "dependency-groups":
            message = f"{file}: [project] has no key '{key}'."
            raise InputError(message, "Call that table [dependency-groups], without `project.`.")
        if meant := _NAMES_ELSEWHERE.get(spelling) or typo_of(
            spelling, [*_DECISIVE_KEYS, "dynamic"]
        ):
            raise InputError(f"{file}: [project] has no key '{key}'.", f"Did you mean '{meant}'?")
    dynamic = project.get("dynamic")
    given = [*project, *(dynamic if isinstance(dynamic, list) else ())]
    absent = [key for key in _DECISIVE_KEYS if key not in given]
    for heading, table in _tables(data, ()):
        is_of_a_group = heading[:3] == ("tool", "uv", "dependency-groups")
        for key in absent:
            if isinstance(table.get(key), _DECISIVE_KEYS[key]) and not is_of_a_group:
                place = f"under [{'.'.join(heading)}]" if heading else "outside [project]"
                fix = "Move it to just below the heading [project]."
                if _DECISIVE_KEYS[key] is dict:
                    fix = f"Call that table [project.{key}]."
                raise InputError(f"{file}: '{key}' is {place}, where it has no effect.", fix)


def _tables(value: Any, heading: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yields each table in which a key may have been misplaced, with the parts of its heading."""
    if isinstance(value, list) and value and isinstance(value[-1], dict):
        yield from _tables(value[-1], heading)
    elif isinstance(value, dict) and len(heading) < 5:
        yield heading, value
        for key, inner in value.items():
            is_other_tools = heading == ("tool",) and key not in _TOOLS_WITHOUT_SUCH_KEYS
            if key not in _WITH_OWN_KEYS and not is_other_tools:
                yield from _tables(inner, (*heading, key))
