"""Descriptions of a machine, its GPUs, and a Python on it."""

import sys
from typing import Annotated, Literal, NamedTuple

from studio_installer.model.pythons import PythonDownload
from studio_installer.model.stored import NOT_STORED, StoredAs

NO_DRIVER = "none"
SystemName = Literal["linux", "windows", "macos"]
_SYSTEM_NAMES: dict[str, SystemName] = {"win32": "windows", "darwin": "macos"}
RUNNING_SYSTEM = _SYSTEM_NAMES.get(sys.platform, "linux")


class Gpu(NamedTuple):
    """One GPU. A field that its driver does not report is None, until the tables fill it in."""

    vendor: str
    name: str = ""
    arch: str | None = None
    integrated: bool | None = None
    pci_id: str | None = None
    uuid: str | None = None

    def __str__(self) -> str:
        return self.name or f"{self.vendor} GPU {self.arch or self.pci_id or 'of unknown model'}"


class DetectionWarning(NamedTuple):
    """A source of GPU information exists but failed, which is not the same as finding no GPU."""

    vendor: str
    detail: str
    cause: str | None = None
    """The id of the `[[cause]]` that has its fix."""


class Host(NamedTuple):
    """A machine as one Python sees it: this one, or the one that a host file describes."""

    os: SystemName
    arch: str
    python: str
    """Such as 3.12, or 3.14t for a free-threaded build. A host file may give 3.12.4."""
    glibc: str | None = None
    musl: str | None = None
    os_version: str | None = None
    wsl: bool = False
    emulated: bool = False
    """Whether this is an Intel Python on an Arm machine."""
    drivers: dict[str, str] = {}
    """Each vendor's driver version, or NO_DRIVER. A driver that is not listed is unknown."""
    env: dict[str, str] = {}
    """The variables that hide GPUs."""
    gpus: tuple[Gpu, ...] = ()
    detection_warnings: Annotated[tuple[DetectionWarning, ...], StoredAs("doubts")] = ()
    loader_variables: Annotated[tuple[str, ...], NOT_STORED] = ()
    """The environment variables that are set, and can make torch load the wrong library."""
    markers: Annotated[dict[str, str], NOT_STORED] = {}
    """The Python's own values of environment markers. Empty for a host file."""

    @property
    def platform(self) -> str:
        """The operating system and the processor, such as linux-x86_64."""
        return f"{self.os}-{self.arch}"

    @property
    def python_release(self) -> str:
        """The major and minor version, such as 3.12, without a `t` for free-threading."""
        return ".".join(self.python.rstrip("t").split(".")[:2])

    @property
    def python_abi(self) -> str:
        """The version, such as 3.12 or 3.14t, on which Pythons must agree to share packages."""
        return self.python_release + ("t" if self.python.endswith("t") else "")

    def driver_of(self, vendor: str | None) -> str | None:
        """Returns a vendor's driver version, NO_DRIVER, or None if it is unknown."""
        return self.drivers.get(vendor or "")


class Interpreter(NamedTuple):
    """A Python interpreter, as `util/whoami.py` describes it."""

    version: str
    abi: str
    implementation: str
    arch: str
    glibc: str
    prefix: str
    base: str
    """The executable outside any venv."""
    markers: dict[str, str] = {}
    to_fetch: PythonDownload | None = None
    """Set if this Python is not downloaded yet. `base` is then the running Python."""

    @property
    def short(self) -> str:
        """The version, such as 3.12 or 3.14t, on which Pythons must agree to share packages."""
        return self.version.rpartition(".")[0] + self.abi
