"""Recognises what the system lacks, from the text of a failure."""

import re

from studio_installer.model.tables import Cause, Tables


def recognise(text: str, tables: Tables) -> Cause | None:
    return next((cause for cause in tables.causes if re.search(cause.pattern, text)), None)
