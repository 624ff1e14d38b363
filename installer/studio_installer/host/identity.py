"""What tells this machine and its Python, as they are today, from any other."""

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
    """Returns a Python's version and place, and the names of its own modules."""
    # One interpreter has several names, such as python3 and python3.12.
    executable = os.path.realpath(python.base)
    beside = os.path.dirname(executable)
    library = f"{beside}/../lib/python{python.short}"
    folders = (library, f"{library}/lib-dynload", f"{beside}/Lib", f"{beside}/DLLs")
    modules = [name for folder in folders for name in list_folder(folder) if name != "__pycache__"]
    return [python.version, executable, stamp_of(executable), *modules]


def stamps_of_places(values: Iterable[str]) -> list[str]:
    """Returns the stamps of the files and folders in values such as LD_LIBRARY_PATH's."""
    return [stamp_of(place) for value in values for place in value.split(os.pathsep) if place]
