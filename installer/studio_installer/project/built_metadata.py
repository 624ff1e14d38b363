"""Reads a project whose dependencies only a build can tell, from the metadata of that build."""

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
    """Returns the project as if its file listed all that the build has said."""
    lines = requires_dist(metadata)
    extras = {
        ExtraOrGroup("extra", extra): tuple(
            _for_extra(line, extra)
            for line in lines
            if extra in map(normalize, _EXTRA.findall(line))
        )
        for extra in sorted(provided_extras(metadata))
    }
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
    """Returns a line with each test of an extra replaced by one that is always true or false."""
    return _EXTRA.sub(
        lambda test: 'os_name != ""' if normalize(test[1]) == extra else 'os_name == ""', line
    )
