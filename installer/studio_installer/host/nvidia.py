"""Detects NVIDIA GPUs and their driver, through nvidia-smi, NVML or the kernel's files."""

import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence

from studio_installer.host.machine import Detected, Machine
from studio_installer.model.arch import normal_arch
from studio_installer.model.host import NO_DRIVER, DetectionWarning, Gpu
from studio_installer.util.process import Finished

_FIELDS = (
    "index",
    "uuid",
    "name",
    "compute_cap",
    "driver_version",
    "memory.total",
    "pci.device_id",
)
# Drivers before about 510 reject a query that includes `compute_cap`.
_OLD_FIELDS = ("index", "uuid", "name", "driver_version")
_MISMATCH = 18
_NO_DEVICE, _NO_DRIVER, _NO_LIBRARY = 6, 9, 100
_NOT_EXECUTABLE, _NOT_FOUND = 126, 127
_LINUX_FOLDERS = ("/usr/lib/wsl/lib", "/usr/bin", "/usr/sbin", "/usr/local/nvidia/bin")
_LINUX_LIBRARIES = ("/usr/lib/wsl/lib", "/usr/local/nvidia/lib64")
_VERSION = r"\d+\.\d+(?:\.\d+)?"


def parse_query(text: str, fields: Sequence[str]) -> Detected:
    """Parses nvidia-smi's CSV. A cell such as `[N/A]` or `ERR!` is treated as unknown."""
    gpus = []
    driver = None
    for line in text.splitlines():
        cells = dict(zip(fields, (cell.strip() for cell in line.split(",")), strict=False))
        if not cells.get("index", "").isdecimal() or "driver_version" not in cells:
            continue
        known = {key: cell for key, cell in cells.items() if not re.match(r"\[|ERR!|N/A|$", cell)}
        gpus.append(_gpu_of(known))
        if re.fullmatch(_VERSION, known.get("driver_version", "")):
            driver = known["driver_version"]
    return Detected(tuple(gpus), driver=driver)


def _gpu_of(cells: Mapping[str, str]) -> Gpu:
    capability = re.fullmatch(r"\d+\.\d", cells.get("compute_cap", ""))
    device = re.fullmatch(r"0x(\w{4})\w{4}", cells.get("pci.device_id", ""))
    return Gpu(
        "nvidia",
        cells.get("name", ""),
        arch=normal_arch(capability[0]) if capability else None,
        pci_id=device[1].lower() if device else None,
        uuid=cells.get("uuid"),
    )


def find(machine: Machine, on_bus: Sequence[Gpu], bus_driver: str | None = None) -> Detected:
    """Finds NVIDIA GPUs. `on_bus` and `bus_driver` are what the system's device list shows."""
    failures = []
    for answer, fields in _queries(machine, bool(on_bus)):
        found = parse_query(answer.output, fields)
        if found.gpus:
            return found._replace(driver=found.driver or _kernel_driver(machine) or bus_driver)
        failures.append(answer)
    gpus = tuple(_from_proc(machine) or on_bus or _jetson(machine))
    driver = _kernel_driver(machine) or bus_driver
    return diagnose(gpus, driver, failures, wsl=machine.exists("/dev/dxg"))


def diagnose(
    gpus: tuple[Gpu, ...], driver: str | None, failures: Sequence[Finished], *, wsl: bool
) -> Detected:
    """Explains why no tool listed a GPU: there is none, or its driver is missing or unusable."""
    output = "".join(answer.output for answer in failures)
    statuses = [answer.status for answer in failures]
    unexplained = [answer for answer in failures if not _means_no_gpu(answer)]
    if _MISMATCH in statuses or "version mismatch" in output:
        # The loaded module is the old one; the library has the version that a reboot will load.
        library = re.search(rf"library version: ({_VERSION})", output)
        driver = library[1] if library else None
        cause, detail = "nvidia-reboot", "Driver/library version mismatch"
    elif None in statuses:
        cause, detail = "nvidia-silent", "the NVIDIA driver did not answer in time"
    elif gpus and driver is None and not wsl:
        return Detected(gpus, driver=NO_DRIVER)
    elif gpus:
        cause = "nvidia-unreachable"
        detail = "the NVIDIA GPU is out of reach of nvidia-smi and NVML"
    elif unexplained:
        cause = "nvidia-silent"
        detail = f"the NVIDIA driver did not answer properly: {unexplained[0].output.strip()[:200]}"
    else:
        return Detected()
    return Detected(gpus or (Gpu("nvidia"),), (DetectionWarning("nvidia", detail, cause),), driver)


def _means_no_gpu(answer: Finished) -> bool:
    """Whether a tool failed only because there is no GPU, as on a login node."""
    if answer.status in (_NO_DEVICE, _NO_DRIVER, _NO_LIBRARY, _NOT_EXECUTABLE, _NOT_FOUND):
        return True
    pattern = r"couldn't communicate|No devices were found|couldn't find libnvidia|^\s*$"
    return bool(re.search(pattern, answer.output))


def _queries(machine: Machine, on_bus: bool) -> Iterator[tuple[Finished, Sequence[str]]]:
    """Queries the driver in one way after another, and yields each result with its fields."""
    folders: Sequence[str]
    if sys.platform == "win32":
        folders = [
            machine.environ.get("WINDIR", r"C:\Windows") + r"\System32",
            machine.environ.get("PROGRAMFILES", r"C:\Program Files") + r"\NVIDIA Corporation\NVSMI",
        ]
        paths = [folder + r"\nvml.dll" for folder in folders]
        libraries = [path for path in paths if machine.exists(path)]
    else:
        folders = _LINUX_FOLDERS
        name = "libnvidia-ml.so.1"
        paths = [f"{folder}/{name}" for folder in _LINUX_LIBRARIES]
        libraries = [path for path in paths if machine.exists(path)]
        if on_bus or machine.exists("/dev/nvidiactl"):
            libraries.append(name)
    for fields in (_FIELDS, _OLD_FIELDS):
        query = [f"--query-gpu={','.join(fields)}", "--format=csv,noheader,nounits"]
        answer = machine.tool("nvidia-smi", query, folders)
        if answer is None:
            break
        yield answer, fields
        if answer.status is None:
            break
    script = os.path.join(os.path.dirname(__file__), "nvml.py")
    if libraries:
        yield machine.run([sys.executable, "-I", "-S", script, libraries[0]]), _FIELDS


def _kernel_driver(machine: Machine) -> str | None:
    text = machine.read("/sys/module/nvidia/version") or machine.read("/proc/driver/nvidia/version")
    match = re.search(_VERSION, text)
    return match[0] if match else None


def _from_proc(machine: Machine) -> list[Gpu]:
    folder = "/proc/driver/nvidia/gpus"
    texts = [machine.read(f"{folder}/{address}/information") for address in machine.list(folder)]
    models = [re.search(r"Model:[ \t]*(.+)", text) for text in texts]
    return [Gpu("nvidia", model[1]) for model in models if model and model[1] != "Unknown"]


def _jetson(machine: Machine) -> list[Gpu]:
    if not machine.exists("/etc/nv_tegra_release"):
        return []
    return [Gpu("nvidia", machine.read("/proc/device-tree/model").rstrip("\0"), integrated=True)]
