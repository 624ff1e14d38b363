"""What tells this machine, as it is today, from any other. A proof holds for one alone."""

import platform
import re
import socket
from collections.abc import Iterable, Mapping
from string import Template

from studio_installer.host.machine import Machine
from studio_installer.util.process import address_space_limit

# The other lines, such as the clock rate, change from moment to moment.
_CPU_LINE = re.compile(r"(?m)^(?:model name|flags|Features|CPU part|cpu)\s*:.*")


def machine_identity(environ: Mapping[str, str], system_files: Iterable[str]) -> list[object]:
    """Returns the machine's names, CPU and limits, and the stamps of its libraries and drivers."""
    machine = Machine(environ)
    patterns = (Template(pattern).safe_substitute(environ) for pattern in system_files)
    return [
        socket.gethostname(),
        platform.release(),
        machine.read("/etc/machine-id"),
        sorted(set(_CPU_LINE.findall(machine.read("/proc/cpuinfo")))),
        environ.get("PROCESSOR_IDENTIFIER"),
        address_space_limit(),
        [machine.stamps(pattern) for pattern in patterns],
    ]
