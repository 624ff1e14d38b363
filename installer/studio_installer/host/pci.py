"""Lists the GPUs on Linux's PCI bus, which is the only source when no driver is loaded."""

from collections.abc import Sequence

from studio_installer.host.machine import Machine
from studio_installer.model.host import Gpu
from studio_installer.model.tables import Vendor

_DEVICES = "/sys/bus/pci/devices"
_DISPLAY, _ACCELERATOR = "0x03", "0x1200"
_GIVEN_TO_A_VM = ("vfio-pci", "pci-stub")


def vendor_with_id(pci_vendor: str, vendors: Sequence[Vendor]) -> Vendor | None:
    """Returns the vendor that has this PCI vendor id, if the tables know it."""
    return next((vendor for vendor in vendors if vendor.pci_vendor == pci_vendor.lower()), None)


def devices(machine: Machine, vendors: Sequence[Vendor]) -> list[Gpu]:
    """Lists the GPUs of known vendors, except those that were given to a virtual machine."""
    found = []
    for address in machine.list(_DEVICES):
        folder = f"{_DEVICES}/{address}"
        kind = machine.read(f"{folder}/class")
        if not kind.startswith((_DISPLAY, _ACCELERATOR)):
            continue
        vendor = vendor_with_id(machine.read(f"{folder}/vendor").removeprefix("0x"), vendors)
        if vendor is None or machine.link_name(f"{folder}/driver") in _GIVEN_TO_A_VM:
            continue
        if kind.startswith(_DISPLAY) or vendor.accelerator_class:
            pci_id = machine.read(f"{folder}/device").removeprefix("0x")
            found.append(Gpu(vendor.name, pci_id=pci_id))
    return found
