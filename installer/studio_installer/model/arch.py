"""Parses and normalizes the names of GPU architectures, such as sm_120 and gfx1151.

No other module should depend on the format of these names.
"""

import re
from typing import NamedTuple

_NVIDIA = re.compile(r"sm_(?P<major>\d{1,2})(?P<minor>\d)")
_AMD = re.compile(r"gfx(?P<major>\d{1,2})(?P<minor>[0-9a-f])[0-9a-f]")
VENDORS_THAT_NAME_ARCHS = ("nvidia", "amd")


class Arch(NamedTuple):
    """A parsed architecture name. For example, sm_86 is ("nvidia", 8, 6)."""

    vendor: str
    major: int
    minor: int


def parse_arch(name: str | None) -> Arch | None:
    """Parses an NVIDIA or AMD architecture name.

    Returns None for any other name, such as those that the tables use for Intel GPUs.
    """
    if match := _NVIDIA.fullmatch(name or ""):
        return Arch("nvidia", int(match["major"]), int(match["minor"]))
    if match := _AMD.fullmatch(name or ""):
        return Arch("amd", int(match["major"]), int(match["minor"], 16))
    return None


def compute_capability(name: str | None) -> Arch | None:
    """Returns an NVIDIA architecture's compute capability, and None for any other."""
    arch = parse_arch(name)
    return arch if arch and arch.vendor == "nvidia" else None


def normal_arch(text: str) -> str:
    """Returns an architecture name in the spelling that the tables use.

    `SM86` and `8.6` become `sm_86`, and `gfx90a:xnack-` becomes `gfx90a`.
    """
    text = text.strip().lower().partition(":")[0]
    match = re.fullmatch(r"(?:sm_?)?(\d{1,2})\.?(\d)[af]?", text)
    return f"sm_{match[1]}{match[2]}" if match else text
