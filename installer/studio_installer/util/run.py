"""What every stage of one run shares."""

import threading
import time
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from studio_installer.model.errors import InterruptedRunError
from studio_installer.model.request import RunOptions
from studio_installer.report.events import Reporter
from studio_installer.util.files import list_folder, remove_tree, unique_name

_ABANDONED_SECONDS = 2 * 24 * 3600


class Run:
    def __init__(
        self,
        options: RunOptions,
        events: Reporter,
        environ: Mapping[str, str],
        cache: Path,
        cancel: threading.Event,
        *,
        as_script: bool,
    ) -> None:
        self.options = options
        self.events = events
        self.environ = environ
        self.cache = cache
        self.cancel = cancel
        self.as_script = as_script
        """Started as install.py, so that the running Python's venv is the default target."""
        self.program = "python install.py" if as_script else "studio-install"

    @cached_property
    def child_environment(self) -> dict[str, str]:
        from studio_installer.util.process import clean_environment

        return clean_environment(self.environ)

    @cached_property
    def _scratch(self) -> Path:
        folder = self.cache / "tmp"
        for name in list_folder(folder):
            try:
                if time.time() - (folder / name).stat().st_mtime > _ABANDONED_SECONDS:
                    remove_tree(folder / name)
            except OSError:
                continue
        ours = folder / unique_name()
        ours.mkdir(mode=0o700, parents=True)
        return ours

    def new_folder(self) -> Path:
        """Empty, private, and gone when the run ends."""
        folder = self._scratch / unique_name()
        folder.mkdir()
        return folder

    def check_cancelled(self) -> None:
        if self.cancel.is_set():
            raise InterruptedRunError

    def close(self) -> None:
        if "_scratch" in self.__dict__:
            remove_tree(self._scratch)
