"""This machine, as seen by the Python that the venv will have."""

import re
import sys
from collections.abc import Mapping, Sequence

from studio_installer.host import amd, nvidia, pci, windows
from studio_installer.host.machine import Detected, Machine
from studio_installer.model.host import Doubt, Gpu, Host, Interpreter

_LOADER_VARIABLES = ("LD_LIBRARY_PATH", "LD_PRELOAD")


def detect_host(environ: Mapping[str, str], python: Interpreter, variables: Sequence[str]) -> Host:
    """Returns this machine. `variables` names those that can hide a GPU."""
    machine = Machine(environ)
    if sys.platform == "darwin":
        host = macos(machine)
    elif sys.platform == "win32":
        version = sys.getwindowsversion()
        release = f"{version.major}.{version.minor}.{version.build}"
        host = _with_gpus(Host("windows", "", "", os_version=release), through_windows(machine))
    else:
        wsl = "microsoft" in machine.read("/proc/version").lower()
        found = through_windows(machine) if wsl and machine.exists("/dev/dxg") else linux(machine)
        musl = None if python.glibc else "1.2"
        host = _with_gpus(Host("linux", "", "", wsl=wsl, musl=musl), found)
    env = {name: environ[name] for name in variables if name in environ}
    loader_variables = tuple(filter(environ.get, _LOADER_VARIABLES))
    return for_python(host._replace(env=env, loader_variables=loader_variables), python)


def _with_gpus(host: Host, found: Detected) -> Host:
    drivers = {"nvidia": found.driver} if found.driver else {}
    return host._replace(gpus=found.gpus, doubts=found.doubts, drivers=drivers)


def for_python(host: Host, python: Interpreter) -> Host:
    """Returns the host as another Python sees it."""
    emulated = python.arch == "x86_64" and any(gpu.vendor == "apple" for gpu in host.gpus)
    return host._replace(
        arch=python.arch,
        python=python.short,
        glibc=python.glibc or None,
        emulated=emulated,
        markers=python.markers,
    )


def linux(machine: Machine) -> Detected:
    """Finds the GPUs of a Linux machine."""
    on_bus = pci.devices(machine)
    from_nvidia = nvidia.find(machine, _of("nvidia", on_bus))
    from_amd = amd.find(machine, _of("amd", on_bus))
    gpus = (*from_nvidia.gpus, *from_amd.gpus, *_of("intel", on_bus))
    return Detected(gpus, from_nvidia.doubts + from_amd.doubts, from_nvidia.driver)


def through_windows(machine: Machine) -> Detected:
    """Finds the GPUs of a Windows machine, natively or from WSL."""
    # From WSL, asking Windows takes seconds, and an NVIDIA GPU would be preferred anyway.
    if (
        sys.platform != "win32"
        and (from_nvidia := nvidia.find(machine, ())).gpus
        and not from_nvidia.doubts
    ):
        return from_nvidia
    adapters = windows.adapters(machine)
    on_bus = [adapter.gpu for adapter in adapters or ()]
    from_nvidia = nvidia.find(machine, _of("nvidia", on_bus), windows.nvidia_driver(adapters or []))
    radeons = _of("amd", on_bus)
    # The driver's own tool knows cards that are newer than our table.
    if len(radeons) == 1 and (clinfo := machine.tool("clinfo", [])):
        archs = set(windows.parse_clinfo(clinfo.output))
        radeons = [radeons[0]._replace(arch=archs.pop() if len(archs) == 1 else None)]
    doubts = from_nvidia.doubts
    if adapters is None and not from_nvidia.gpus:
        doubts += (Doubt("", "Windows could not be asked for its display adapters"),)
    return Detected(
        (*from_nvidia.gpus, *radeons, *_of("intel", on_bus)), doubts, from_nvidia.driver
    )


def macos(machine: Machine) -> Host:
    """Returns this Mac, less its Python."""
    keys = ["hw.optional.arm64", "machdep.cpu.brand_string", "kern.osproductversion"]
    answer = machine.tool("sysctl", keys, ["/usr/sbin"])
    return parse_sysctl(answer.output if answer else "")


def parse_sysctl(text: str) -> Host:
    """Reads a Mac from sysctl's output.

    `hw.optional.arm64` is 1 under Rosetta too, and may be missing on an Intel Mac.
    """
    values = dict(re.findall(r"(?m)^([\w.]+): (.*)$", text))
    chip = Gpu("apple", values.get("machdep.cpu.brand_string", "Apple GPU"))
    gpus = (chip,) if values.get("hw.optional.arm64") == "1" else ()
    return Host("macos", "", "", os_version=values.get("kern.osproductversion"), gpus=gpus)


def _of(vendor: str, gpus: Sequence[Gpu]) -> list[Gpu]:
    return [gpu for gpu in gpus if gpu.vendor == vendor]
