"""Describes the interpreter that runs this file.

Any Python may run it as a script, so it must use only the standard library.
"""

import os
import sys

MARK = "studio-installer-whoami:"


def _arch() -> str:
    """Returns the interpreter's architecture, which wheels must match even under emulation."""
    if sys.maxsize < 2**32:
        return "x86"
    if sys.platform == "win32":
        return "aarch64" if "ARM64" in sys.version else "x86_64"
    machine = os.uname().machine
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)


def _glibc() -> str:
    if sys.platform == "linux":
        try:
            return (os.confstr("CS_GNU_LIBC_VERSION") or " ").split(" ")[1]
        except (OSError, ValueError):
            pass
    return ""


def _version(info: "sys._version_info") -> str:
    """Formats a version as markers do: 3.13.0, or 3.14.0rc1."""
    release = ".".join(map(str, info[:3]))
    levels = {"alpha": "a", "beta": "b", "candidate": "rc"}
    if info.releaselevel in levels:
        return release + levels[info.releaselevel] + str(info.serial)
    return release


def _markers() -> "dict[str, str]":
    """Returns the markers that differ between Pythons. `packaging` supplies the rest."""
    name = sys.implementation.name
    markers = {
        "python_version": ".".join(map(str, sys.version_info[:2])),
        "python_full_version": _version(sys.version_info),
        "implementation_name": name,
        "implementation_version": _version(sys.implementation.version),
        "platform_python_implementation": {"cpython": "CPython", "pypy": "PyPy"}.get(name, name),
    }
    if sys.platform != "win32":
        markers["platform_machine"] = os.uname().machine
    return markers


def _base() -> str:
    """Returns the path of the base Python, outside any venv.

    Links outside a venv are not resolved, because Homebrew's links outlive their targets.
    """
    path = str(getattr(sys, "_base_executable", sys.executable))
    while os.path.islink(path) and _is_in_venv(path):
        folder = os.path.realpath(os.path.dirname(path))
        path = os.path.normpath(os.path.join(folder, os.readlink(path)))
    return path


def _is_in_venv(executable: str) -> bool:
    root = os.path.dirname(os.path.dirname(executable))
    traces = ("pyvenv.cfg", ".studio", "bin/activate")
    return any(os.path.exists(os.path.join(root, name)) for name in traces)


def describe() -> "dict[str, object]":
    """Returns the fields of an `Interpreter` for the running Python."""
    free_threaded = "t" in getattr(sys, "abiflags", "") or "free-threading" in sys.version

    return {
        "version": ".".join(map(str, sys.version_info[:3])),
        "abi": "t" if free_threaded else "",
        "implementation": sys.implementation.name,
        "arch": _arch(),
        "glibc": _glibc(),
        "prefix": sys.prefix,
        "base": _base(),
        "markers": _markers(),
    }


if __name__ == "__main__":
    import marshal

    # Importing json would double this script's time. Version 2 of marshal is the same everywhere.
    print("\n" + MARK + marshal.dumps(describe(), 2).hex())
