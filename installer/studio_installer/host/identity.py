"""Fingerprints this machine and its Python, so that a change to either can be noticed."""

import os
import re
import sys
from collections.abc import Iterable, Mapping

from studio_installer.host.machine import Machine
from studio_installer.model.host import Interpreter
from studio_installer.util.files import list_folder, stamp_of
from studio_installer.util.process import address_space_limit

# The other lines, such as the clock rate, change from moment to moment.
_CPU_LINE = re.compile(r"(?m)^(?:model name|flags|Features|CPU part|cpu)\s*:.*")


def machine_identity(environ: Mapping[str, str], system_files: Iterable[str]) -> list[object]:
    """Returns the machine's kernel, CPU and limits, and the stamps of its libraries and drivers."""
    machine = Machine(environ)
    patterns = (
        re.sub(r"\$\{(\w+)\}", lambda name: environ.get(name[1], name[0]), pattern)
        for pattern in system_files
    )
    if sys.platform == "win32":
        kernel = str(sys.getwindowsversion().build)
    else:
        kernel = os.uname().release
    return [
        kernel,
        sorted(set(_CPU_LINE.findall(machine.read("/proc/cpuinfo")))),
        environ.get("PROCESSOR_IDENTIFIER"),
        address_space_limit(),
        [machine.stamps(pattern) for pattern in patterns],
    ]


def python_identity(python: Interpreter) -> list[str]:
    """Returns a Python's version and path, and the names in its standard library's folders."""
    # One interpreter has several names, such as python3 and python3.12.
    executable = os.path.realpath(python.base)
    bin_folder = os.path.dirname(executable)
    library = f"{bin_folder}/../lib/python{python.short}"
    folders = (library, f"{library}/lib-dynload", f"{bin_folder}/Lib", f"{bin_folder}/DLLs")
    names = (name for folder in folders for name in list_folder(folder))
    modules = [name for name in names if name != "__pycache__"]
    return [python.version, executable, stamp_of(executable), *modules]


def stamps_of_path_lists(values: Iterable[str]) -> list[str]:
    """Returns the size and time of each entry in path lists such as LD_LIBRARY_PATH."""
    paths = (path for value in values for path in value.split(os.pathsep))
    return [stamp_of(path) for path in paths if path]
