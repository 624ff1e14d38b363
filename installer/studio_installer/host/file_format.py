"""Host files. `detect` writes them, and so do people, whose mistakes get a named error."""

from typing import Any, Literal, NamedTuple

from studio_installer.model.host import Doubt, Gpu, Host
from studio_installer.util import schema
from studio_installer.util.fields import check_format, without_nulls

HOST_FORMAT = 1
_WRITTEN_EVEN_IF_EMPTY = ("os", "arch", "python", "gpus", "format")


class _StoredGpu(NamedTuple):
    vendor: str
    name: str = ""
    arch: str | None = None
    integrated: bool | None = None
    pci_id: str | None = None
    uuid: str | None = None


class _StoredDoubt(NamedTuple):
    vendor: str
    detail: str
    cause: str | None = None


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
    rocm: str | None = None
    env: dict[str, str] = {}
    gpus: tuple[_StoredGpu, ...] = ()
    doubts: tuple[_StoredDoubt, ...] = ()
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
        "env": host.env,
        "gpus": [_dump_gpu(gpu) for gpu in host.gpus],
        "doubts": [_dump_doubt(doubt) for doubt in host.doubts],
        "format": HOST_FORMAT,
    }
    return {key: value for key, value in table.items() if value or key in _WRITTEN_EVEN_IF_EMPTY}


def parse_host(data: object, where: str) -> Host:
    """Reads the JSON value of a host file. `rocm` is dropped: the wheels bring their own."""
    check_format(data, HOST_FORMAT, where)
    stored = schema.load(_StoredHost, data, where)
    return Host(
        os=stored.os,
        arch=stored.arch,
        python=stored.python,
        glibc=stored.glibc,
        musl=stored.musl,
        os_version=stored.os_version,
        wsl=stored.wsl,
        emulated=stored.emulated,
        drivers={"nvidia": stored.nvidia_driver} if stored.nvidia_driver else {},
        env=stored.env,
        gpus=tuple(
            Gpu(gpu.vendor, gpu.name, gpu.arch, gpu.integrated, gpu.pci_id, gpu.uuid)
            for gpu in stored.gpus
        ),
        doubts=tuple(Doubt(doubt.vendor, doubt.detail, doubt.cause) for doubt in stored.doubts),
    )


def _dump_gpu(gpu: Gpu) -> dict[str, Any]:
    return without_nulls(
        {
            "vendor": gpu.vendor,
            "name": gpu.name,
            "arch": gpu.arch,
            "integrated": gpu.integrated,
            "pci_id": gpu.pci_id,
            "uuid": gpu.uuid,
        }
    )


def _dump_doubt(doubt: Doubt) -> dict[str, Any]:
    return without_nulls({"vendor": doubt.vendor, "detail": doubt.detail, "cause": doubt.cause})
