"""Warns about shell variables that the installer's subprocesses do not get, but training will."""

import os
import re
from collections.abc import Iterator, Mapping

from studio_installer.model.host import Host
from studio_installer.model.tables import Tables
from studio_installer.util.files import list_folder


def shell_warnings(environ: Mapping[str, str], host: Host, tables: Tables) -> Iterator[str]:
    """Yields a warning for each variable that can break training in a healthy venv."""
    yield from _hidden_packages(environ.get("PYTHONPATH", ""), tables)
    if environ.get("PYTHONHOME"):
        yield "PYTHONHOME is set, which stops a venv from working. Unset it before you train."
    yield from _conflicting_libraries(environ.get("LD_LIBRARY_PATH", ""), tables)
    vendors = {gpu.vendor for gpu in host.gpus}
    present = (backend for backend in tables.backends if backend.vendor in vendors)
    for backend in present:
        for name in backend.override_variables:
            if environ.get(name):
                yield (
                    f"{name} makes the GPU appear as another model, but this torch was chosen for "
                    "the real one. Unset it."
                )


def _hidden_packages(python_path: str, tables: Tables) -> Iterator[str]:
    stack = {package.name for package in tables.packages}
    for folder in filter(None, python_path.split(os.pathsep)):
        if hidden := stack.intersection(name.removesuffix(".py") for name in list_folder(folder)):
            yield (
                f"PYTHONPATH has its own {', '.join(sorted(hidden))} in {folder}, which will hide "
                "the venv's. Unset it before you train."
            )


def _conflicting_libraries(library_path: str, tables: Tables) -> Iterator[str]:
    pattern = "|".join(backend.libraries for backend in tables.backends if backend.libraries)
    for folder in filter(None, library_path.split(":")):
        if matches := [name for name in list_folder(folder) if re.match(pattern, name)]:
            yield (
                f"LD_LIBRARY_PATH has {matches[0]} in {folder}, which torch may load in place of "
                "its own copy. If torch fails, unset that variable."
            )
