"""NVIDIA GPUs and their driver, from the best source that answers."""

import os
import re
import sys
from collections.abc import Iterator, Sequence

from studio_installer.host.machine import Machine, Output
from studio_installer.model.host import NO_DRIVER, Detected, Doubt, Gpu

_FIELDS = (
    "index",
    "uuid",
    "name",
    "compute_cap",
    "driver_version",
    "memory.total",
    "pci.device_id",
)
# Drivers before about 510 reject the whole query for its `compute_cap`.
_OLD_FIELDS = ("index", "uuid", "name", "driver_version")
_MISMATCH = 18
_NO_DEVICE, _NO_DRIVER, _NO_LIBRARY = 6, 9, 100
_LINUX_FOLDERS = ("/usr/lib/wsl/lib", "/usr/bin", "/usr/sbin", "/usr/local/nvidia/bin")
_LINUX_LIBRARIES = ("/usr/lib/wsl/lib", "/usr/local/nvidia/lib64")
_VERSION = r"\d+\.\d+(?:\.\d+)?"


def parse_query(text: str, fields: Sequence[str]) -> Detected:
    """Any row may hold `[N/A]` or `ERR!`; such a value is unknown, never a default."""
    gpus, driver = [], None
    for line in text.splitlines():
        row = dict(zip(fields, (cell.strip() for cell in line.split(",")), strict=False))
        if not row.get("index", "").isdecimal() or "driver_version" not in row:
            continue
        row = {key: cell for key, cell in row.items() if not re.match(r"\[|ERR!|N/A|$", cell)}
        capability = re.fullmatch(r"(\d+)\.(\d)", row.get("compute_cap", ""))
        pci_id = re.fullmatch(r"0x(\w{4})\w{4}", row.get("pci.device_id", ""))
        arch = capability and f"sm_{capability[1]}{capability[2]}"
        name, uuid = row.get("name", ""), row.get("uuid")
        gpus.append(Gpu("nvidia", name, arch, None, pci_id and pci_id[1].lower(), uuid))
        if re.fullmatch(_VERSION, row.get("driver_version", "")):
            driver = row["driver_version"]
    return Detected(tuple(gpus), driver=driver)


def find(machine: Machine, on_bus: Sequence[Gpu], bus_driver: str | None = None) -> Detected:
    failures = []
    for output, fields in _queries(machine, bool(on_bus)):
        found = parse_query(output.text, fields)
        if found.gpus:
            return found._replace(driver=found.driver or _kernel_driver(machine) or bus_driver)
        failures.append(output)
    gpus = tuple(_from_proc(machine) or on_bus or _jetson(machine))
    driver = _kernel_driver(machine) or bus_driver
    return diagnose(gpus, driver, failures, wsl=machine.exists("/dev/dxg"))


def diagnose(
    gpus: tuple[Gpu, ...], driver: str | None, failures: Sequence[Output], *, wsl: bool
) -> Detected:
    """No tool listed a GPU. Tells a missing GPU or driver from one that cannot be asked now."""
    if any(output.status == _MISMATCH or "version mismatch" in output.text for output in failures):
        # The loaded module is the old one; the library has the version that a reboot will load.
        library = re.search(rf"library version: ({_VERSION})", "".join(o.text for o in failures))
        detail, driver = "Driver/library version mismatch", library and library[1]
    elif any(output.status is None for output in failures):
        detail = "the NVIDIA driver did not answer in time"
    elif gpus and driver is None and not wsl:
        return Detected(gpus, driver=NO_DRIVER)
    elif gpus:
        detail = "the NVIDIA GPU is out of reach of nvidia-smi and NVML"
    elif odd := [o for o in failures if not _means_no_gpu(o)]:
        detail = f"the NVIDIA driver did not answer properly: {odd[0].text.strip()[:200]}"
    else:
        return Detected()
    return Detected(gpus or (Gpu("nvidia"),), (Doubt("nvidia", detail),), driver)


def _means_no_gpu(output: Output) -> bool:
    """Cloud images and login nodes carry the tools without the hardware."""
    words = r"couldn't communicate|No devices were found|couldn't find libnvidia|^\s*$"
    return output.status in (_NO_DEVICE, _NO_DRIVER, _NO_LIBRARY, 126, 127) or bool(
        re.search(words, output.text)
    )


def _queries(machine: Machine, on_bus: bool) -> Iterator[tuple[Output, Sequence[str]]]:
    folders: Sequence[str]
    if sys.platform == "win32":
        folders = [
            machine.environ.get("WINDIR", r"C:\Windows") + r"\System32",
            machine.environ.get("PROGRAMFILES", r"C:\Program Files") + r"\NVIDIA Corporation\NVSMI",
        ]
        libraries = [path for folder in folders if machine.exists(path := folder + r"\nvml.dll")]
    else:
        folders, name = _LINUX_FOLDERS, "libnvidia-ml.so.1"
        libraries = [
            path for folder in _LINUX_LIBRARIES if machine.exists(path := f"{folder}/{name}")
        ]
        if on_bus or machine.exists("/dev/nvidiactl"):
            libraries.append(name)
    for fields in (_FIELDS, _OLD_FIELDS):
        query = [f"--query-gpu={','.join(fields)}", "--format=csv,noheader,nounits"]
        output = machine.tool("nvidia-smi", query, folders)
        if output is None:
            break
        yield output, fields
        if output.status is None:
            break
    script = os.path.join(os.path.dirname(__file__), "nvml.py")
    for library in libraries[:1]:
        yield machine.run([sys.executable, "-I", "-S", script, library]), _FIELDS


def _kernel_driver(machine: Machine) -> str | None:
    text = machine.read("/sys/module/nvidia/version") or machine.read("/proc/driver/nvidia/version")
    match = re.search(_VERSION, text)
    return match and match[0]


def _from_proc(machine: Machine) -> list[Gpu]:
    folder = "/proc/driver/nvidia/gpus"
    texts = [machine.read(f"{folder}/{address}/information") for address in machine.list(folder)]
    models = [re.search(r"Model:[ \t]*(.+)", text) for text in texts]
    return [Gpu("nvidia", model[1]) for model in models if model and model[1] != "Unknown"]


def _jetson(machine: Machine) -> list[Gpu]:
    if not machine.exists("/etc/nv_tegra_release"):
        return []
    return [Gpu("nvidia", machine.read("/proc/device-tree/model").rstrip("\0"), integrated=True)]
