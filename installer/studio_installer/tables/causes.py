"""Matches failures against the `[[cause]]` table, to find out what the machine lacks."""

import re
from collections.abc import Iterable

from studio_installer.model.evidence import StepFailure
from studio_installer.model.host import DetectionWarning, Host
from studio_installer.model.tables import Cause, Tables
from studio_installer.model.wording import filled_in

_VERSION_MISMATCH_ERRORS = ("ImportError", "ModuleNotFoundError", "AttributeError", "TypeError")


def recognise(text: str, tables: Tables) -> Cause | None:
    """Returns the first cause whose pattern occurs in the text of a failure."""
    return _first_in(text, (cause for cause in tables.causes if not cause.without_gpu))


def cause_of(failure: StepFailure, host: Host, tables: Tables) -> Cause | None:
    """Returns the known cause of a failed step. The first error of its chain is matched first."""
    if failure.step.kind == "device":
        for detection_warning in host.detection_warnings:
            if cause := cause_of_warning(detection_warning, tables):
                return cause
    causes = [cause for cause in tables.causes if not (cause.without_gpu and failure.on_gpu)]
    for error in failure.errors:
        if cause := _first_in(error, causes):
            return cause
    # Such an error explains itself, so the output before it is ignored.
    if failure.errors[0].startswith(_VERSION_MISMATCH_ERRORS):
        return None
    # A traceback's source lines are indented, and mention causes that did not occur.
    output = "\n".join(line for line in failure.trace.splitlines() if not line.startswith(" "))
    # Healthy packages print warnings about GPUs, and about libraries that they can do without.
    certain = (cause for cause in causes if not (cause.of_the_binary or cause.without_gpu))
    return _first_in(output, certain)


def machine_fault(failure: StepFailure, host: Host, tables: Tables) -> Cause | None:
    """Returns what the machine lacks, if no other release of any package could make up for it."""
    cause = cause_of(failure, host, tables)
    return None if cause is None or cause.of_the_binary else cause


def _first_in(text: str, causes: Iterable[Cause]) -> Cause | None:
    """Returns the first cause that matches, with its pattern's named groups filled in."""
    for cause in causes:
        if match := re.search(cause.pattern, text):
            groups = match.groupdict()
            message, fix = filled_in(cause.message, groups), filled_in(cause.fix, groups)
            return cause._replace(message=message, fix=fix)
    return None


def cause_of_warning(detection_warning: DetectionWarning, tables: Tables) -> Cause | None:
    """Returns the cause of a detection warning. One from a host file may have only its text."""
    if detection_warning.cause is None:
        return recognise(detection_warning.detail, tables)
    return next((cause for cause in tables.causes if cause.id == detection_warning.cause), None)
