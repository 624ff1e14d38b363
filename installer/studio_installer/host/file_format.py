"""Converts a host to and from the JSON of a host file.

`detect` writes such files, and so do people, so errors say which key is wrong.
"""

from typing import Annotated, Any, Literal, NamedTuple

from studio_installer.model.errors import InputError
from studio_installer.model.host import DetectionWarning, Gpu, Host
from studio_installer.model.stored import StoredAs
from studio_installer.util import schema
from studio_installer.util.fields import check_format, without_nulls

HOST_FORMAT = 1
_WRITTEN_EVEN_IF_EMPTY = ("os", "arch", "python", "gpus", "format")


class _StoredHost(NamedTuple):
    """The keys of a host file, with their types."""

    os: Literal["linux", "windows", "macos"]
    arch: str
    python: str
    glibc: str | None = None
    musl: str | None = None
    os_version: str | None = None
    wsl: bool = False
    emulated: bool = False
    nvidia_driver: str | None = None
    drivers: dict[str, str] = {}
    rocm: str | None = None
    env: dict[str, str] = {}
    gpus: tuple[Gpu, ...] = ()
    detection_warnings: Annotated[tuple[DetectionWarning, ...], StoredAs("doubts")] = ()
    format: int = HOST_FORMAT


def dump_host(host: Host) -> dict[str, Any]:
    """Returns a host as the JSON value of its file."""
    table = {
        "os": host.os,
        "arch": host.arch,
        "python": host.python,
        "glibc": host.glibc,
        "musl": host.musl,
        "os_version": host.os_version,
        "wsl": host.wsl,
        "emulated": host.emulated,
        "nvidia_driver": host.driver_of("nvidia"),
        "drivers": {vendor: each for vendor, each in host.drivers.items() if vendor != "nvidia"},
        "env": host.env,
        "gpus": [without_nulls(gpu._asdict()) for gpu in host.gpus],
        "doubts": [without_nulls(warning._asdict()) for warning in host.detection_warnings],
        "format": HOST_FORMAT,
    }
    return {key: value for key, value in table.items() if value or key in _WRITTEN_EVEN_IF_EMPTY}


def parse_host(data: object, where: str) -> Host:
    """Parses the JSON value of a host file. `rocm` is ignored, as the wheels bundle ROCm."""
    check_format(data, HOST_FORMAT, where)
    stored = schema.load(_StoredHost, data, where)
    drivers = dict(stored.drivers)
    if stored.nvidia_driver:
        drivers.setdefault("nvidia", stored.nvidia_driver)
        if drivers["nvidia"] != stored.nvidia_driver:
            raise InputError(f"{where}: it has two versions of the NVIDIA driver.", "Keep one.")
    return Host(
        os=stored.os,
        arch=stored.arch,
        python=stored.python,
        glibc=stored.glibc,
        musl=stored.musl,
        os_version=stored.os_version,
        wsl=stored.wsl,
        emulated=stored.emulated,
        drivers=drivers,
        env=stored.env,
        gpus=stored.gpus,
        detection_warnings=stored.detection_warnings,
    )
