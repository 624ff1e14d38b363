"""Detects this machine, as seen by the Python that the venv will have."""

import re
import sys
from collections.abc import Callable, Mapping, Sequence

from studio_installer.host import amd, nvidia, pci, windows
from studio_installer.host.machine import Detected, Machine
from studio_installer.model.host import DetectionWarning, Gpu, Host, Interpreter
from studio_installer.model.tables import Tables, Vendor

_LOADER_VARIABLES = ("LD_LIBRARY_PATH", "LD_PRELOAD")


_LINUX_FINDERS: dict[str, Callable[[Machine, Sequence[Gpu]], Detected]] = {
    "nvidia": nvidia.find,
    "amd": amd.find,
}
"""The vendors whose drivers report more than the PCI bus does. Others need only a table row."""


def detect_host(environ: Mapping[str, str], python: Interpreter, tables: Tables) -> Host:
    """Returns this machine: its system, its GPUs and drivers, and the variables that hide GPUs."""
    machine, vendors = Machine(environ), tables.vendors
    if sys.platform == "darwin":
        host = macos(machine)
    elif sys.platform == "win32":
        version = sys.getwindowsversion()
        release = f"{version.major}.{version.minor}.{version.build}"
        found = through_windows(machine, vendors)
        host = with_gpus(Host("windows", "", "", os_version=release), found)
    else:
        wsl = "microsoft" in machine.read("/proc/version").lower()
        find = through_windows if wsl and machine.exists("/dev/dxg") else linux
        musl = None if python.glibc else "1.2"
        host = with_gpus(Host("linux", "", "", wsl=wsl, musl=musl), find(machine, vendors))
    env = {name: environ[name] for name in tables.mask_variables if name in environ}
    loader_variables = tuple(name for name in _LOADER_VARIABLES if environ.get(name))
    return for_python(host._replace(env=env, loader_variables=loader_variables), python)


def with_gpus(host: Host, by_vendor: Mapping[str, Detected]) -> Host:
    """Returns the host with the GPUs, drivers and warnings of all vendors."""
    return host._replace(
        gpus=tuple(gpu for found in by_vendor.values() for gpu in found.gpus),
        detection_warnings=tuple(
            warning for found in by_vendor.values() for warning in found.detection_warnings
        ),
        drivers={vendor: found.driver for vendor, found in by_vendor.items() if found.driver},
    )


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


def linux(machine: Machine, vendors: Sequence[Vendor]) -> dict[str, Detected]:
    """Finds the GPUs of a Linux machine, by vendor."""
    on_bus = pci.devices(machine, vendors)
    found = {}
    for vendor in vendors:
        gpus = _of_vendor(vendor.name, on_bus)
        if vendor.name in _LINUX_FINDERS:
            found[vendor.name] = _LINUX_FINDERS[vendor.name](machine, gpus)
        else:
            found[vendor.name] = Detected(tuple(gpus), driver=_driver_in_file(vendor, machine))
    return found


def _driver_in_file(vendor: Vendor, machine: Machine) -> str | None:
    text = machine.read(vendor.driver_file) if vendor.driver_file else ""
    version = re.match(r"\d+(\.\d+)*", text)
    return version[0] if version else None


def through_windows(machine: Machine, vendors: Sequence[Vendor]) -> dict[str, Detected]:
    """Finds the GPUs of a Windows machine by vendor, natively or from WSL."""
    if sys.platform != "win32":
        # From WSL, querying Windows takes seconds, and an NVIDIA GPU would be preferred anyway.
        from_nvidia = nvidia.find(machine, ())
        if from_nvidia.gpus and not from_nvidia.detection_warnings:
            return {"nvidia": from_nvidia}
    adapters = windows.adapters(machine, vendors)
    on_bus = [adapter.gpu for adapter in adapters or ()]
    found = {vendor.name: Detected(tuple(_of_vendor(vendor.name, on_bus))) for vendor in vendors}
    nvidia_driver = windows.nvidia_driver(adapters or [])
    found["nvidia"] = nvidia.find(machine, _of_vendor("nvidia", on_bus), nvidia_driver)
    radeons = _of_vendor("amd", on_bus)
    # clinfo comes with the driver, and so knows cards that are newer than the tables.
    if len(radeons) == 1 and (clinfo := machine.tool("clinfo", [])):
        archs = set(windows.parse_clinfo(clinfo.output))
        arch = archs.pop() if len(archs) == 1 else None
        found["amd"] = Detected((radeons[0]._replace(arch=arch),))
    if adapters is None and not found["nvidia"].gpus:
        warning = DetectionWarning("", "Windows could not be asked for its display adapters")
        found[""] = Detected(detection_warnings=(warning,))
    return found


def macos(machine: Machine) -> Host:
    """Returns this Mac as a host, with the fields that depend on the Python left empty."""
    keys = ["hw.optional.arm64", "machdep.cpu.brand_string", "kern.osproductversion"]
    answer = machine.tool("sysctl", keys, ["/usr/sbin"])
    return parse_sysctl(answer.output if answer else "")


def parse_sysctl(text: str) -> Host:
    """Parses sysctl's output into a macOS host.

    `hw.optional.arm64` is 1 under Rosetta too, and may be missing on an Intel Mac.
    """
    values = dict(re.findall(r"(?m)^([\w.]+): (.*)$", text))
    chip = Gpu("apple", values.get("machdep.cpu.brand_string", "Apple GPU"))
    gpus = (chip,) if values.get("hw.optional.arm64") == "1" else ()
    return Host("macos", "", "", os_version=values.get("kern.osproductversion"), gpus=gpus)


def _of_vendor(vendor: str, gpus: Sequence[Gpu]) -> list[Gpu]:
    return [gpu for gpu in gpus if gpu.vendor == vendor]
