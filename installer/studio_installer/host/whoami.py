"""Describes the interpreter that runs it. Any Python may: keep to the standard library."""

import os
import sys

MARK = "studio-installer-whoami:"
ARCH_ALIASES = {"amd64": "x86_64", "x64": "x86_64", "x86-64": "x86_64", "arm64": "aarch64"}


def _arch() -> str:
    """Wheels follow the interpreter, which under emulation is not the processor."""
    if sys.maxsize < 2**32:
        return "x86"
    if sys.platform == "win32":
        return "aarch64" if "ARM64" in sys.version else "x86_64"
    machine = os.uname().machine
    return ARCH_ALIASES.get(machine, machine)


def _glibc() -> str:
    if sys.platform == "linux":
        try:
            return (os.confstr("CS_GNU_LIBC_VERSION") or " ").split(" ")[1]
        except (OSError, ValueError):
            pass
    return ""


def describe() -> "dict[str, str]":
    free_threaded = "t" in getattr(sys, "abiflags", "") or "free-threading" in sys.version
    base = getattr(sys, "_base_executable", sys.executable)
    return {
        "version": ".".join(map(str, sys.version_info[:3])),
        "abi": "t" if free_threaded else "",
        "implementation": sys.implementation.name,
        "arch": _arch(),
        "glibc": _glibc(),
        "prefix": sys.prefix,
        "base": base if sys.platform == "win32" else os.path.realpath(base),
    }


if __name__ == "__main__":
    print("\n" + MARK + "\t".join(describe().values()).encode("utf-8", "surrogatepass").hex())
