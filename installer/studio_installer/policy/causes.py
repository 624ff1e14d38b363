"""Recognises what the machine lacks, by the table of causes."""

import re

from studio_installer.model.host import Doubt
from studio_installer.model.tables import Cause, Tables


def recognise(text: str, tables: Tables) -> Cause | None:
    """Returns the first cause whose pattern occurs in the text of a failure."""
    return next((cause for cause in tables.causes if re.search(cause.pattern, text)), None)


def cause_of_doubt(doubt: Doubt, tables: Tables) -> Cause | None:
    """Returns the cause that detection named. A host file's doubt may have its text alone."""
    if doubt.cause is None:
        return recognise(doubt.detail, tables)
    return next((cause for cause in tables.causes if cause.id == doubt.cause), None)
