"""Finds the keys of `[project]` that are misspelt, or have slipped under another table's heading.

Build backends pass over many of these, and the project then seems to need nothing.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from studio_installer.model.errors import InputError, slip_of

_PROJECT_KEYS = (
    *("name", "version", "description", "readme", "license", "license-files", "authors"),
    *("maintainers", "keywords", "classifiers", "urls", "import-names", "import-namespaces"),
    *("requires-python", "dependencies", "optional-dependencies", "dynamic"),
    *("scripts", "gui-scripts", "entry-points"),
)
_DECISIVE = {"dependencies": list, "optional-dependencies": dict, "requires-python": str}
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
# Other tools may have a key of their own by one of those names.
_TOOLS_WITHOUT_SUCH_KEYS = (
    *("uv", "setuptools", "setuptools_scm", "ruff", "black", "isort"),
    *("pytest", "coverage", "mypy", "pyright", "pylint"),
)
_WITH_OWN_KEYS = ("dynamic", "dependency-metadata", "override-dependencies", "exclude-dependencies")


def require_keys_in_place(data: Mapping[str, Any], file: Path) -> None:
    """Raises for a parsed pyproject.toml whose `[project]` is not as its author meant it."""
    project = data.get("project")
    if not isinstance(project, dict):
        return
    for key in project.keys() - set(_PROJECT_KEYS):
        spelling = key.lower().replace("_", "-")
        if spelling == "dependency-groups":
            message = f"{file}: [project] has no key '{key}'."
            raise InputError(message, "Call that table [dependency-groups], without `project.`.")
        if meant := _NAMES_ELSEWHERE.get(spelling) or slip_of(spelling, [*_DECISIVE, "dynamic"]):
            raise InputError(f"{file}: [project] has no key '{key}'.", f"Did you mean '{meant}'?")
    dynamic = project.get("dynamic")
    given = [*project, *(dynamic if isinstance(dynamic, list) else ())]
    absent = [key for key in _DECISIVE if key not in given]
    for heading, table in _tables(data, ()):
        is_of_a_group = heading[:3] == ("tool", "uv", "dependency-groups")
        for key in absent:
            if isinstance(table.get(key), _DECISIVE[key]) and not is_of_a_group:
                place = f"under [{'.'.join(heading)}]" if heading else "outside [project]"
                raise InputError(
                    f"{file}: '{key}' stands {place}, where it has no effect.",
                    f"Call that table [project.{key}]."
                    if _DECISIVE[key] is dict
                    else "Move it to just below the heading [project].",
                )


def _tables(value: Any, heading: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yields each table that a key may have slipped into, with the parts of its heading."""
    if isinstance(value, list) and value and isinstance(value[-1], dict):
        yield from _tables(value[-1], heading)
    elif isinstance(value, dict) and len(heading) < 5:
        yield heading, value
        for key, inner in value.items():
            is_other_tools = heading == ("tool",) and key not in _TOOLS_WITHOUT_SUCH_KEYS
            if key not in _WITH_OWN_KEYS and not is_other_tools:
                yield from _tables(inner, (*heading, key))
