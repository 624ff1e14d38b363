"""This machine, as seen by the Python that the venv will have."""

import re
import sys
from collections.abc import Mapping, Sequence

from studio_installer.host import amd, nvidia, pci
from studio_installer.host.machine import Machine
from studio_installer.model.host import Detected, Doubt, Gpu, Host, Interpreter


def detect_host(environ: Mapping[str, str], python: Interpreter, variables: Sequence[str]) -> Host:
    machine = Machine(environ)
    env = {name: environ[name] for name in variables if name in environ}
    if sys.platform == "darwin":
        return for_python(macos(machine)._replace(env=env), python)
    if sys.platform == "win32":
        version = sys.getwindowsversion()
        host = Host(
            "windows", "", "", os_version=f"{version.major}.{version.minor}.{version.build}"
        )
        findings = through_windows(machine)
    else:
        wsl = "microsoft" in machine.read("/proc/version").lower()
        host = Host("linux", "", "", wsl=wsl, musl=None if python.glibc else "1.2")
        findings = (
            through_windows(machine) if wsl and machine.exists("/dev/dxg") else linux(machine)
        )
    return for_python(host, python)._replace(
        env=env, gpus=findings.gpus, doubts=findings.doubts, nvidia_driver=findings.driver
    )


def for_python(host: Host, python: Interpreter) -> Host:
    emulated = python.arch == "x86_64" and any(gpu.vendor == "apple" for gpu in host.gpus)
    return host._replace(
        arch=python.arch, python=python.short, glibc=python.glibc or None, emulated=emulated
    )


def linux(machine: Machine) -> Detected:
    on_bus = pci.devices(machine)
    green = nvidia.find(machine, _of("nvidia", on_bus))
    red = amd.find(machine, _of("amd", on_bus))
    gpus = (*green.gpus, *red.gpus, *_of("intel", on_bus))
    return Detected(gpus, green.doubts + red.doubts, green.driver)


def through_windows(machine: Machine) -> Detected:
    from studio_installer.host import windows

    # From WSL, asking Windows takes seconds, and an NVIDIA GPU would be preferred anyway.
    if sys.platform != "win32" and (green := nvidia.find(machine, ())).gpus and not green.doubts:
        return green
    adapters = windows.adapters(machine)
    on_bus = [adapter.gpu for adapter in adapters or ()]
    green = nvidia.find(machine, _of("nvidia", on_bus), windows.nvidia_driver(adapters or []))
    radeons = _of("amd", on_bus)
    # The driver's own tool knows cards that are newer than our table.
    if len(radeons) == 1 and (clinfo := machine.tool("clinfo", [])):
        archs = set(windows.parse_clinfo(clinfo.text))
        radeons = [radeons[0]._replace(arch=archs.pop() if len(archs) == 1 else None)]
    doubts = green.doubts
    if adapters is None and not green.gpus:
        doubts += (Doubt("", "Windows could not be asked for its display adapters"),)
    return Detected((*green.gpus, *radeons, *_of("intel", on_bus)), doubts, green.driver)


def macos(machine: Machine) -> Host:
    keys = ["hw.optional.arm64", "machdep.cpu.brand_string", "kern.osproductversion"]
    output = machine.tool("sysctl", keys, ["/usr/sbin"])
    return parse_sysctl(output.text if output else "")


def parse_sysctl(text: str) -> Host:
    """`hw.optional.arm64` is 1 under Rosetta too, and may be missing on an Intel Mac."""
    values = dict(re.findall(r"(?m)^([\w.]+): (.*)$", text))
    chip = Gpu("apple", values.get("machdep.cpu.brand_string", "Apple GPU"))
    gpus = (chip,) if values.get("hw.optional.arm64") == "1" else ()
    return Host("macos", "", "", os_version=values.get("kern.osproductversion"), gpus=gpus)


def _of(vendor: str, gpus: Sequence[Gpu]) -> list[Gpu]:
    return [gpu for gpu in gpus if gpu.vendor == vendor]
