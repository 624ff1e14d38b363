"""Detects AMD GPUs on Linux from the kernel driver alone, as ROCm's tools may be absent or old."""

from collections.abc import Sequence

from studio_installer.host.machine import Detected, Machine
from studio_installer.model.host import DetectionWarning, Gpu

_NODES = "/sys/class/kfd/kfd/topology/nodes"
_AMD = 0x1002


def parse_properties(text: str) -> dict[str, int]:
    """Reads the numbers in a KFD node's `properties` file."""
    pairs = (line.split() for line in text.splitlines())
    return {pair[0]: int(pair[1]) for pair in pairs if len(pair) == 2 and pair[1].isdecimal()}


def gpu_of(node: dict[str, int]) -> Gpu | None:
    """Returns the GPU that a KFD node describes, or None for a CPU's node."""
    if not node.get("simd_count") or node.get("vendor_id") != _AMD:
        return None
    target = node.get("gfx_target_version", 0)
    arch = f"gfx{target // 10000}{target // 100 % 100:x}{target % 100:x}" if target else None
    uuid = f"GPU-{node['unique_id']:016x}" if node.get("unique_id") else None
    return Gpu("amd", arch=arch, pci_id=f"{node.get('device_id', 0):04x}", uuid=uuid)


def find(machine: Machine, on_bus: Sequence[Gpu]) -> Detected:
    """Finds AMD GPUs, with a warning if the driver is missing or this user may not use it."""
    numbers = sorted(int(name) for name in machine.list(_NODES) if name.isdecimal())
    nodes = [parse_properties(machine.read(f"{_NODES}/{number}/properties")) for number in numbers]
    gpus = []
    devices = ["/dev/kfd"]
    for node in nodes:
        if gpu := gpu_of(node):
            gpus.append(gpu)
            if "drm_render_minor" in node:
                devices.append(f"/dev/dri/renderD{node['drm_render_minor']}")
    if not gpus:
        detail = "the amdgpu driver is not loaded, or this container was given no GPU"
        warning = DetectionWarning("amd", detail, "amd-driver")
        return Detected(tuple(on_bus), (warning,) if on_bus else ())
    for path in devices:
        if not machine.may_use(path):
            warning = DetectionWarning("amd", f"{path}: no access", "kfd-access")
            return Detected(tuple(gpus), (warning,))
    return Detected(tuple(gpus))
