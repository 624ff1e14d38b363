"""Display devices on Linux's PCI bus: the only source when no driver is loaded."""

from studio_installer.host.machine import Machine
from studio_installer.model.host import Gpu

VENDORS = {"10de": "nvidia", "1002": "amd", "8086": "intel"}
_DEVICES = "/sys/bus/pci/devices"
_DISPLAY, _ACCELERATOR = "0x03", "0x1200"
_GIVEN_TO_A_VM = ("vfio-pci", "pci-stub")


def devices(machine: Machine) -> list[Gpu]:
    """Lists the GPUs of known vendors, less those that were given to a virtual machine."""
    found = []
    for address in machine.list(_DEVICES):
        folder = f"{_DEVICES}/{address}"
        kind = machine.read(f"{folder}/class")
        if not kind.startswith((_DISPLAY, _ACCELERATOR)):
            continue
        vendor = VENDORS.get(machine.read(f"{folder}/vendor").removeprefix("0x"))
        driver = machine.link_name(f"{folder}/driver")
        # Instinct cards call themselves accelerators; other vendors' accelerators are not GPUs.
        if (
            vendor
            and (kind.startswith(_DISPLAY) or vendor == "amd")
            and driver not in _GIVEN_TO_A_VM
        ):
            pci_id = machine.read(f"{folder}/device").removeprefix("0x")
            found.append(Gpu(vendor, pci_id=pci_id))
    return found
