"""Reads the dependencies of a project with dynamic metadata from the result of building it."""

import re

from studio_installer.model.metadata import (
    name_and_version_in,
    provided_extras,
    required_python,
    requires_dist,
)
from studio_installer.model.names import normalize
from studio_installer.model.project import ExtraOrGroup, Project

_EXTRA = re.compile(r"""\bextra\s*==\s*["']([^"']*)["']""")


def with_built_metadata(project: Project, metadata: bytes) -> Project:
    """Returns the project as if its pyproject.toml declared everything in the built metadata."""
    lines = requires_dist(metadata)
    extras = {}
    for extra in sorted(provided_extras(metadata)):
        of_extra = [line for line in lines if extra in map(normalize, _EXTRA.findall(line))]
        extras[ExtraOrGroup("extra", extra)] = tuple(_for_extra(line, extra) for line in of_extra)
    name, version = name_and_version_in(metadata)
    return project._replace(
        name=name,
        version=version,
        requires_python=required_python(metadata),
        dependencies=tuple(line for line in lines if not _EXTRA.search(line)),
        features={**project.features, **extras},
        is_dynamic=False,
        is_from_build=True,
        package=True,
    )


def _for_extra(line: str, extra: str) -> str:
    """Replaces each `extra == "..."` in a marker by a test that is always true or always false.

    The test is true only where it was about the given extra.
    """
    return _EXTRA.sub(
        lambda test: 'os_name != ""' if normalize(test[1]) == extra else 'os_name == ""', line
    )
