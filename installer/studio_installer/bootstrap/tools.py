"""Unpacks the installer's own tools into the cache, and checks them for damage."""

import contextlib
import importlib.util
import json
import marshal
import os
import stat
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path

from studio_installer.bootstrap.pins import PINS
from studio_installer.model.errors import InstallError, raise_if_shortage
from studio_installer.util.cache import TOOLS, discard_cached
from studio_installer.util.deleting import delete_matching
from studio_installer.util.files import read_or_empty, walk
from studio_installer.util.run import Run
from studio_installer.util.tasks import in_parallel

_INVENTORY = "files.json"
_PYC_HEADER = 16


def tools_folder(cache: Path) -> Path:
    """Returns the folder for these pins and this Python."""
    # The inventory's name is in the key, so that a folder with another format is not reused.
    key = zlib.crc32(PINS.read_bytes() + _INVENTORY.encode())
    return cache / TOOLS / f"{key:08x}-{python_tag()}-{'-'.join(platform_words())}"


def python_tag() -> str:
    """Returns the wheel ABI tag of the running Python, such as cp312."""
    abi = getattr(sys, "abiflags", "") or ("t" if "free-threading" in sys.version else "")
    return f"cp{sys.version_info.major}{sys.version_info.minor}{abi}"


def platform_words() -> tuple[str, str]:
    """Returns what the platform tag of a wheel for this interpreter starts and ends with."""
    if sys.platform == "win32":
        for word in ("amd64", "arm64"):
            if word in sys.version.lower():
                return "win", word
        return "win", "32"
    machine = os.uname().machine
    if sys.platform == "darwin":
        return "macosx", machine
    try:
        return "manylinux" if os.confstr("CS_GNU_LIBC_VERSION") else "musllinux", machine
    except (OSError, ValueError):
        return "musllinux", machine


def unpack_tools(wheels: list[Path], folder: Path, run: Run) -> None:
    """Unpacks wheels into the folder atomically, with an inventory of their files."""
    import zipfile

    draft = run.new_folder()

    def extract(wheel: Path) -> dict[str, tuple[int, int, int, int]]:
        files = {}
        with zipfile.ZipFile(wheel) as archive:
            for entry in archive.infolist():
                if entry.is_dir():
                    continue
                path = archive.extract(entry, draft)
                if ".data/scripts/" in entry.filename:
                    os.chmod(path, 0o755)
                status = os.stat(path)
                files[entry.filename] = (
                    entry.file_size,
                    int(status.st_mtime),
                    status.st_mode,
                    entry.CRC,
                )
        return files

    inventory = {}
    for files in in_parallel(extract, wheels, cancel=None, workers=2):
        inventory.update(files)
    (draft / _INVENTORY).write_text(json.dumps(inventory))
    folder.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(OSError):
        draft.rename(folder)
    # The rename fails if the folder exists: another run has just made it, or it is damaged.
    if not are_tools_undamaged(folder):
        discard_cached(run.cache, folder)
        draft.rename(folder)


def are_tools_undamaged(folder: Path, *, deep: bool = False) -> bool:
    """Whether the unpacked tools are complete and undamaged.

    Virus scanners may remove uv.exe, and disk cleaners remove old files. A file is read only if its
    modification time has changed, or with `deep`.
    """
    try:
        inventory = json.loads((folder / _INVENTORY).read_bytes())
        for name, (size, mtime, mode, crc) in inventory.items():
            path = f"{folder}{os.sep}{name}"
            status = os.stat(path)
            if status.st_size != size or mode & ~status.st_mode & stat.S_IXUSR:
                return False
            if (deep or int(status.st_mtime) != mtime) and _crc_of(path) != crc:
                return False
    except OSError as error:
        raise_if_shortage(error)
        return False
    except (ValueError, TypeError, AttributeError):
        return False
    return True


def discard_damaged_tools(cache: Path) -> bool:
    """Deletes the tools if a full read finds hidden damage, and returns whether it did.

    This is slow, and so is done only after a failure.
    """
    folder = tools_folder(cache)
    with contextlib.suppress(InstallError):
        if not are_tools_undamaged(folder):
            return False
        if not are_tools_undamaged(folder, deep=True) or any(_damaged_bytecode(folder)):
            discard_cached(cache, folder)
            return True
    return False


def discard_damaged_bytecode(folder: Path) -> bool:
    """Deletes the damaged bytecode of the installer itself. Returns whether there was any."""
    damaged = set(_damaged_bytecode(folder))
    if damaged:
        delete_matching(folder, lambda path: path in damaged)
    return bool(damaged)


def _damaged_bytecode(folder: Path) -> Iterator[str]:
    """Yields the .pyc files with a valid header and a corrupt body, which Python would load."""
    for path in walk(folder):
        data = read_or_empty(folder / path) if path.endswith(".pyc") else b""
        try:
            if data.startswith(importlib.util.MAGIC_NUMBER):
                marshal.loads(data[_PYC_HEADER:])
        except (EOFError, ValueError, TypeError):
            yield path


def _crc_of(path: str) -> int:
    crc = 0
    with open(path, "rb") as file:
        while chunk := file.read(1 << 20):
            crc = zlib.crc32(chunk, crc)
    return crc
