"""All of detection's reading: files, tools and deadlines. The vendor modules only parse."""

import os
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from studio_installer.util.files import list_folder
from studio_installer.util.process import run_process

TOOL_SECONDS = 8.0


class Output(NamedTuple):
    status: int | None
    """None if the tool did not answer in time."""
    text: str


class Machine:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self.environ = environ
        self._root = environ.get("STUDIO_INSTALL_SYSROOT", "")

    def read(self, path: str) -> str:
        """Empty if unreadable, as the nodes of GPUs that a container was not given are."""
        try:
            with open(self._root + path, encoding="utf-8", errors="replace") as file:
                return file.read(1 << 16).strip()
        except OSError:
            return ""

    def list(self, path: str) -> list[str]:
        return list_folder(self._root + path)

    def exists(self, path: str) -> bool:
        return os.path.exists(self._root + path)

    def may_use(self, path: str) -> bool:
        return os.access(self._root + path, os.R_OK | os.W_OK)

    def link_name(self, path: str) -> str:
        try:
            return os.path.basename(os.readlink(self._root + path))
        except OSError:
            return ""

    def tool(
        self,
        name: str,
        arguments: Sequence[str],
        also_in: Sequence[str] = (),
        seconds: float = TOOL_SECONDS,
    ) -> Output | None:
        """None if the tool is not installed."""
        folders = self.environ.get("PATH", "").split(os.pathsep)
        folders += [self._root + folder for folder in also_in]
        suffixes = (".exe", ".bat", ".cmd") if sys.platform == "win32" else ("",)
        for path in (
            os.path.join(folder, name + end) for folder in folders if folder for end in suffixes
        ):
            if os.path.isfile(path) and os.access(path, os.X_OK):
                return self.run([path, *arguments], seconds)
        return None

    def run(self, command: Sequence[str], seconds: float = TOOL_SECONDS) -> Output:

        return Output(*run_process(command, env=self.environ, timeout=seconds))
