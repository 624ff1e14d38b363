"""Lookups in the tables that several parts of the installer share."""

import re

from studio_installer.model.tables import Tables
from studio_installer.model.versions import release_in


def python_series(tables: Tables) -> list[str]:
    """Returns the Python versions for which some torch is built, best first.

    The newest comes last, as the rest of the stack usually does not support it yet.
    """
    every = (f"3.{minor}" for minor in range(30, 9, -1))
    newest, *others = (p for p in every if any(release_in(p, r.python) for r in tables.releases))
    return [*others, newest]


def backend_of_label(text: str, tables: Tables) -> str | None:
    """Returns the backend that a local version label belongs to, such as cuda for `cu135`."""
    for backend in tables.backends:
        if backend.labels and re.fullmatch(backend.labels, text):
            return backend.name
    return None
