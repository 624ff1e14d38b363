"""Answers questions about the tables that several subjects ask."""

import re

from studio_installer.model.tables import Tables
from studio_installer.model.versions import release_in


def python_series(tables: Tables) -> list[str]:
    """Returns the versions for which some torch is built, best first.

    The newest comes last, as it is usually ahead of the rest of the stack.
    """
    every = (f"3.{minor}" for minor in range(30, 9, -1))
    newest, *others = (p for p in every if any(release_in(p, r.python) for r in tables.releases))
    return [*others, newest]


def backend_of_label(text: str, tables: Tables) -> str | None:
    """Returns the backend that a local label stands for, such as cuda for `cu135`."""
    return next(
        (b.name for b in tables.backends if b.labels and re.fullmatch(b.labels, text)), None
    )
