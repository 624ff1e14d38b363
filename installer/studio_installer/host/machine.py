"""Reads files and runs tools, with timeouts, for detection. The vendor modules only parse."""

import glob
import itertools
import os
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from studio_installer.model.host import DetectionWarning, Gpu
from studio_installer.util.files import list_folder, stamp_of
from studio_installer.util.process import Finished, run_process

TOOL_SECONDS = 8.0


class Machine:
    """This machine's files and tools, or a captured copy below STUDIO_INSTALL_SYSROOT."""

    def __init__(self, environ: Mapping[str, str], tool_seconds: float = TOOL_SECONDS) -> None:
        self._tool_seconds = tool_seconds
        self.environ = environ
        self._root = environ.get("STUDIO_INSTALL_SYSROOT", "")

    def read(self, path: str) -> str:
        """Returns the start of a file, or "" if it is unreadable, as a container's may be."""
        try:
            with open(self._root + path, encoding="utf-8", errors="replace") as file:
                return file.read(1 << 16).strip()
        except OSError:
            return ""

    def list(self, path: str) -> list[str]:
        """Returns the names in a folder."""
        return list_folder(self._root + path)

    def exists(self, path: str) -> bool:
        """Whether a path exists."""
        return os.path.exists(self._root + path)

    def may_use(self, path: str) -> bool:
        """Whether this user may read and write a device."""
        return os.access(self._root + path, os.R_OK | os.W_OK)

    def link_name(self, path: str) -> str:
        """Returns the last part of a symlink's target, or "" if the path is not a symlink."""
        try:
            return os.path.basename(os.readlink(self._root + path))
        except OSError:
            return ""

    def stamps(self, pattern: str) -> dict[str, str]:
        """Returns the size and time of each file or folder that a pattern matches."""
        return {path: stamp_of(path) for path in glob.glob(glob.escape(self._root) + pattern)}

    def tool(
        self,
        name: str,
        arguments: Sequence[str],
        also_in: Sequence[str] = (),
        seconds: float | None = None,
    ) -> Finished | None:
        """Runs a tool from PATH or the `also_in` folders. Returns None if it is not installed."""
        folders = list(filter(None, self.environ.get("PATH", "").split(os.pathsep)))
        folders += [self._root + folder for folder in also_in]
        suffixes = (".exe", ".bat", ".cmd") if sys.platform == "win32" else ("",)
        for folder, suffix in itertools.product(folders, suffixes):
            path = os.path.join(folder, name + suffix)
            if os.path.isfile(path) and os.access(path, os.X_OK):
                return self.run([path, *arguments], seconds)
        return None

    def run(self, command: Sequence[str], seconds: float | None = None) -> Finished:
        """Runs a command with a timeout."""
        return run_process(command, env=self.environ, timeout=seconds or self._tool_seconds)


class Detected(NamedTuple):
    """The GPUs, warnings and driver version that were detected for one vendor."""

    gpus: tuple[Gpu, ...] = ()
    detection_warnings: tuple[DetectionWarning, ...] = ()
    driver: str | None = None
