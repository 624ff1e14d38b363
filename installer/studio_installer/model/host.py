"""The machine as a value. This is also the shape of a host file."""

from typing import Literal, NamedTuple

NO_DRIVER = "none"


class Gpu(NamedTuple):
    vendor: str
    name: str = ""
    arch: str | None = None
    integrated: bool | None = None
    pci_id: str | None = None
    uuid: str | None = None

    def __str__(self) -> str:
        return self.name or f"{self.vendor} GPU {self.arch or self.pci_id or 'of unknown model'}"


class Doubt(NamedTuple):
    """A source that was there but could not tell, which is not the same as finding nothing."""

    vendor: str
    detail: str


class Host(NamedTuple):
    os: Literal["linux", "windows", "macos"]
    arch: str
    python: str
    """Such as 3.12, or 3.14t for a free-threaded build."""
    glibc: str | None = None
    musl: str | None = None
    os_version: str | None = None
    wsl: bool = False
    emulated: bool = False
    """An Intel Python on an Arm machine."""
    nvidia_driver: str | None = None
    """None when it is unknown; NO_DRIVER when it is known to be absent."""
    env: dict[str, str] = {}
    gpus: tuple[Gpu, ...] = ()
    doubts: tuple[Doubt, ...] = ()

    @property
    def platform(self) -> str:
        return f"{self.os}-{self.arch}"

    @property
    def python_release(self) -> str:
        return ".".join(self.python.rstrip("t").split(".")[:2])


class Detected(NamedTuple):
    """What one vendor's sources showed."""

    gpus: tuple[Gpu, ...] = ()
    doubts: tuple[Doubt, ...] = ()
    driver: str | None = None


class Interpreter(NamedTuple):
    version: str
    abi: str
    implementation: str
    arch: str
    glibc: str
    prefix: str
    base: str
    """The executable outside any venv."""

    @property
    def short(self) -> str:
        """Such as 3.12 or 3.14t: Pythons that agree on this can share packages."""
        return self.version.rpartition(".")[0] + self.abi
