"""Lists the display adapters that Windows reports, natively or from WSL."""

import contextlib
import json
import re
import sys
from collections.abc import Sequence
from typing import NamedTuple

from studio_installer.host.machine import Machine
from studio_installer.host.pci import vendor_with_id
from studio_installer.model.host import Gpu
from studio_installer.model.tables import Vendor

_DISPLAY_CLASS = "{4d36e968-e325-11ce-bfc1-08002be10318}"
_CLASS_AND_PRESENT = 0x300
_POWERSHELL = "/mnt/c/Windows/System32/WindowsPowerShell/v1.0"
_CIM_QUERY = (
    "Get-CimInstance Win32_VideoController | Select Name,PNPDeviceID,DriverVersion | ConvertTo-Json"
)
_COLD_POWERSHELL_SECONDS = 25


class Adapter(NamedTuple):
    """A display adapter, with its driver's version as Windows numbers it."""

    gpu: Gpu
    driver_version: str = ""


def parse_adapter(
    vendors: Sequence[Vendor], device_id: str, name: str = "", driver_version: str = ""
) -> Adapter | None:
    """Reads a PnP device id. Returns None unless it is a known vendor's PCI device."""
    match = re.match(r"(?i)PCI\\VEN_(\w{4})&DEV_(\w{4})", device_id)
    vendor = vendor_with_id(match[1], vendors) if match else None
    if match is None or vendor is None:
        return None
    return Adapter(Gpu(vendor.name, name, pci_id=match[2].lower()), driver_version)


def parse_cim(text: str, vendors: Sequence[Vendor]) -> list[Adapter] | None:
    """Parses PowerShell's JSON list of video controllers. Returns None if it is not JSON."""
    opening = re.search(r"[\[{]", text)
    if opening is None:
        return None
    try:
        rows = json.loads(text[opening.start() :])
    except ValueError:
        return None
    keys = ("PNPDeviceID", "Name", "DriverVersion")
    adapters = [
        parse_adapter(vendors, *(str(row.get(key) or "") for key in keys))
        for row in (rows if isinstance(rows, list) else [rows])
        if isinstance(row, dict)
    ]
    return [adapter for adapter in adapters if adapter]


def nvidia_driver(adapters: list[Adapter]) -> str | None:
    """Returns the driver's version as NVIDIA numbers it: 32.0.15.6094 is 560.94.

    Without NVIDIA's driver, Windows reports version 10.0 of its generic one, and the result is
    None.
    """
    for gpu, version in adapters:
        if gpu.vendor == "nvidia" and re.fullmatch(r"[2-9]\d\.\d+\.\d+\.\d+", version):
            *_, high, low = version.split(".")
            digits = high[-1] + low.zfill(4)
            return f"{digits[:3]}.{digits[3:]}"
    return None


def parse_clinfo(text: str) -> list[str]:
    """Returns the AMD architectures that clinfo names."""
    return re.findall(r"(?m)^\s*(?:Device )?Name:?\s+(gfx[0-9a-f]+)", text)


def through_powershell(machine: Machine, vendors: Sequence[Vendor]) -> list[Adapter] | None:
    """Lists the adapters through PowerShell. Returns None if the query failed."""
    arguments = ["-NoProfile", "-NonInteractive", "-Command", _CIM_QUERY]
    name = "powershell" if sys.platform == "win32" else "powershell.exe"
    answer = machine.tool(name, arguments, [_POWERSHELL], _COLD_POWERSHELL_SECONDS)
    return parse_cim(answer.output, vendors) if answer and answer.status == 0 else None


if sys.platform == "win32":
    import ctypes
    import winreg

    def adapters(machine: Machine, vendors: Sequence[Vendor]) -> list[Adapter] | None:
        """Lists the adapters that are present. The registry alone would include removed ones."""
        manager = ctypes.WinDLL("cfgmgr32")
        size = ctypes.c_ulong()
        if manager.CM_Get_Device_ID_List_SizeW(
            ctypes.byref(size), _DISPLAY_CLASS, _CLASS_AND_PRESENT
        ):
            return through_powershell(machine, vendors)
        ids = ctypes.create_unicode_buffer(size.value + 2)
        if manager.CM_Get_Device_ID_ListW(_DISPLAY_CLASS, ids, len(ids), _CLASS_AND_PRESENT):
            return through_powershell(machine, vendors)
        present = filter(None, "".join(ids[:]).split("\0"))
        found = [parse_adapter(vendors, device, *_driver_of(device)) for device in present]
        return [adapter for adapter in found if adapter]

    def _driver_of(device: str) -> tuple[str, str]:
        def value(key: str, name: str) -> str:
            path = "SYSTEM\\CurrentControlSet\\" + key
            with (
                contextlib.suppress(OSError),
                winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, path) as opened,
            ):
                return str(winreg.QueryValueEx(opened, name)[0])
            return ""

        driver = "Control\\Class\\" + value("Enum\\" + device, "Driver")
        return value(driver, "DriverDesc"), value(driver, "DriverVersion")

else:
    adapters = through_powershell
