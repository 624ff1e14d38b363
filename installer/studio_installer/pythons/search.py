"""Looks for a suitable Python: first on this machine, and then in the list of downloads."""

import os
from collections.abc import Iterator
from itertools import chain

from studio_installer.model.errors import InputError, NeedsPythonError
from studio_installer.model.goal import Config
from studio_installer.model.host import Host, Interpreter
from studio_installer.model.versions import release_numbers
from studio_installer.pythons.headers import has_headers
from studio_installer.pythons.limits import best_download, is_version, matches, predicted
from studio_installer.pythons.sources import (
    python_downloads,
    python_executables,
    python_unavailable_error,
)
from studio_installer.tables.lookups import python_series
from studio_installer.util import interpreter
from studio_installer.util.run import Run


def find_python(wanted: str, machine: Host, config: Config, run: Run) -> Interpreter:
    """Returns an installed Python of a version, or else describes one that can be fetched."""
    if not is_version(wanted):
        message = f"--python '{wanted}' is neither a version nor a path."
        raise InputError(message, "Write it like 3.12.")
    bad = {row.version for row in config.tables.bad_pythons} - {wanted}
    for python in chain([interpreter.running()], _installed(config, run)):
        is_complete = not config.needs_headers or has_headers(python)
        if matches(python, wanted) and python.version not in bad and is_complete:
            return python
    if download := best_download(python_downloads(config, run), wanted, machine, config.tables):
        return predicted(download, interpreter.running())
    raise python_unavailable_error(f"Python {wanted} is not installed.", wanted, config, run)


def other_pythons(
    misfit: NeedsPythonError, machine: Host, config: Config, run: Run
) -> Iterator[Interpreter]:
    """Yields the installed Pythons, and then the best release of each version to fetch."""
    yield from _installed(config, run)
    downloads = python_downloads(config, run)
    for wanted in dict.fromkeys([misfit.version, *python_series(config.tables)]):
        if download := best_download(downloads, wanted, machine, config.tables, misfit.specifier):
            yield predicted(download, interpreter.running())


def _installed(config: Config, run: Run) -> Iterator[Interpreter]:
    """Yields the CPythons on this machine that start, newest first."""
    versions = python_executables(config, run)
    seen = set()
    for path in sorted(versions, key=lambda path: release_numbers(versions[path]), reverse=True):
        found = interpreter.ask(path, run.child_environment).interpreter
        if found and found.implementation == "cpython" and os.path.realpath(found.base) not in seen:
            seen.add(os.path.realpath(found.base))
            yield found
