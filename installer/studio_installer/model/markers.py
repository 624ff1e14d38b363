"""A host in the terms of environment markers."""

from typing import NamedTuple

from studio_installer.model.host import Host
from studio_installer.model.versions import release_numbers


class System(NamedTuple):
    """An operating system's names in markers, and for people."""

    os_name: str
    sys_platform: str
    platform_system: str
    title: str


SYSTEMS = {
    "linux": System("posix", "linux", "Linux", "Linux"),
    "windows": System("nt", "win32", "Windows", "Windows"),
    "macos": System("posix", "darwin", "Darwin", "macOS"),
}


MACHINE_NAMES = {"windows-x86_64": "AMD64", "windows-aarch64": "ARM64", "macos-aarch64": "arm64"}


def full_python(host: Host) -> str:
    version = host.python.rstrip("t")
    # A host known only as 3.12 is taken to be up to date.
    return version if version.count(".") == 2 else f"{version}.99"


def marker_environment(host: Host) -> dict[str, str]:
    system = SYSTEMS[host.os]
    return {
        "os_name": system.os_name,
        "sys_platform": system.sys_platform,
        "platform_system": system.platform_system,
        "platform_machine": MACHINE_NAMES.get(host.platform, host.arch),
        "python_version": host.python_release,
        "python_full_version": full_python(host),
        "implementation_name": "cpython",
        "implementation_version": full_python(host),
        "platform_python_implementation": "CPython",
        "extra": "",
    }


# For a host file that does not say: the oldest systems that current torch supports.
ASSUMED_GLIBC, ASSUMED_MACOS = "2.28", "15"


def minor_of(version: str) -> int:
    return (*release_numbers(version), 0, 0)[1]
