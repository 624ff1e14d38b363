"""Finds the C++ compiler and the CUDA toolkits, and how much memory is free for them."""

import glob
import os
import re
import shutil
import struct
import sys
from collections.abc import Mapping
from pathlib import Path

from studio_installer.builds.toolchain import Toolchain, Toolkit
from studio_installer.model.layout import WINDOWS
from studio_installer.util.files import read_or_empty
from studio_installer.util.process import run_process
from studio_installer.util.tasks import usable_cores

_NVCC = "nvcc.exe" if WINDOWS else "nvcc"
_USUAL_HOMES = (
    "/usr/local/cuda*",
    "/opt/cuda",
    "C:/Program Files/NVIDIA GPU Computing Toolkit/CUDA/v*",
)
_NVCC_SECONDS = 20


def find_toolchain(environ: Mapping[str, str]) -> Toolchain:
    """Returns the compiler, CUDA toolkits, cores and memory that a build could use."""
    toolkits = filter(None, (_toolkit_in(home, environ) for home in _toolkit_homes(environ)))
    return Toolchain(_has_compiler(environ), tuple(toolkits), usable_cores(), _free_memory())


def _has_compiler(environ: Mapping[str, str]) -> bool:
    if WINDOWS:
        # setuptools finds Visual C++ by itself, through this program.
        folder = environ.get("ProgramFiles(x86)") or environ.get("PROGRAMFILES(X86)", "")
        if os.path.exists(os.path.join(folder, "Microsoft Visual Studio/Installer/vswhere.exe")):
            return True
    names = environ.get("CXX", "").split()[:1] or ["c++", "g++", "clang++", "cl"]
    return any(shutil.which(name, path=environ.get("PATH")) for name in names)


def _toolkit_homes(environ: Mapping[str, str]) -> list[str]:
    """Returns the folders that may contain a toolkit. CUDA_HOME or CUDA_PATH excludes the rest."""
    if named := environ.get("CUDA_HOME") or environ.get("CUDA_PATH"):
        return [named]
    on_path = shutil.which(_NVCC, path=environ.get("PATH"))
    root = environ.get("STUDIO_INSTALL_SYSROOT", "")
    homes = [str(Path(on_path).parent.parent)] if on_path else []
    for pattern in _USUAL_HOMES:
        homes += sorted(glob.glob(root + pattern), reverse=True)
    return list(dict.fromkeys(homes))


def _toolkit_in(home: str, environ: Mapping[str, str]) -> Toolkit | None:
    command = [os.path.join(home, "bin", _NVCC), "--version"]
    _, output = run_process(command, env=environ, timeout=_NVCC_SECONDS)
    release = re.search(r"release (\d+\.\d+)", output)
    return Toolkit(home, release[1]) if release else None


def _free_memory() -> int | None:
    """Returns the bytes of memory that a build can use, within any container limit."""
    if sys.platform == "win32":
        import ctypes

        # MEMORYSTATUSEX: its own length, the load, the total and the free physical memory.
        status = ctypes.create_string_buffer(struct.pack("I", 64), 64)
        ctypes.WinDLL("kernel32").GlobalMemoryStatusEx(status)
        return int(struct.unpack_from("IIQQ", status)[-1]) or None
    sizes = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    if free := re.search(rb"MemAvailable: +(\d+) kB", read_or_empty(Path("/proc/meminfo"))):
        sizes.append(int(free[1]) * 1024)
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        if (limit := read_or_empty(Path("/sys/fs/cgroup", name)).strip()).isdigit():
            sizes.append(int(limit))
    return min(sizes)
