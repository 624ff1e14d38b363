"""Evaluates and writes environment markers for a host."""

from typing import NamedTuple

from packaging.markers import Marker

from studio_installer.model.host import Host

# For a host file that does not specify them: the oldest systems that current torch supports.
ASSUMED_GLIBC = "2.28"
ASSUMED_MACOS = "15"
_MACHINE_NAMES = {"windows-x86_64": "AMD64", "windows-aarch64": "ARM64", "macos-aarch64": "arm64"}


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


def marker_environment(host: Host) -> dict[str, str]:
    """Returns the values of markers: the Python's own, or those that a host file implies."""
    if host.markers:
        return {**host.markers, "extra": ""}
    system = SYSTEMS[host.os]
    return {
        "os_name": system.os_name,
        "sys_platform": system.sys_platform,
        "platform_system": system.platform_system,
        "platform_machine": machine_name(host),
        "python_version": host.python_release,
        "python_full_version": assumed_full_python(host),
        "implementation_name": "cpython",
        "implementation_version": assumed_full_python(host),
        "platform_python_implementation": "CPython",
        "extra": "",
    }


def marker_is_true(marker: str | None, values: dict[str, str]) -> bool:
    """Whether a marker is true for these values. No marker counts as true."""
    if marker is None:
        return True
    return Marker(marker).evaluate(values)


def environment_marker(host: Host) -> str:
    """Returns the marker that is true on a host's system, processor and Python."""
    system = SYSTEMS[host.os].sys_platform
    machine = machine_name(host)
    return (
        f"sys_platform == '{system}' and platform_machine == '{machine}' "
        f"and python_version == '{host.python_release}'"
    )


def machine_name(host: Host) -> str:
    """Returns the host's `platform_machine`, such as AMD64 for x86_64 on Windows."""
    return _MACHINE_NAMES.get(host.platform, host.arch)


def assumed_full_python(host: Host) -> str:
    """Returns a host file's Python version in three parts.

    A bare 3.12 becomes 3.12.99, so that it counts as the latest patch release.
    """
    version = host.python.rstrip("t")
    return version if version.count(".") == 2 else f"{version}.99"
