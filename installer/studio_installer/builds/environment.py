"""A scratch venv in which one source tree's build backend runs."""

import contextlib
import os
import re
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pyproject_hooks import (
    BackendUnavailable,
    BuildBackendHookCaller,
    BuildBackendWarning,
    HookMissing,
)

from studio_installer.builds.source_trees import BuildSystem
from studio_installer.model.host import Interpreter
from studio_installer.model.layout import Venv, site_packages
from studio_installer.model.names import normalize
from studio_installer.util.files import read_or_empty
from studio_installer.util.process import describe_exit, run_process
from studio_installer.util.run import Run
from studio_installer.uv.venvs import create_venv

_SIGN_OF_LIFE_SECONDS = 10
_STEPS = re.compile(rb"\[ ?(\d{1,6})/([1-9]\d{0,5})\] |\[ *(\d{1,3})%\] ")


class BuildFailedError(Exception):
    """A hook of the backend failed. Its one argument is the output."""


class BuildEnvironment:
    """Calls a source tree's PEP 517 hooks, in a scratch venv that has its build requirements."""

    def __init__(
        self,
        name: str,
        tree: Path,
        system: BuildSystem,
        python: Interpreter,
        install: Callable[[Sequence[str], Venv], None],
        run: Run,
    ) -> None:
        """`install` is the function that installs requirements into a venv."""
        self._name, self._tree, self._system = name, tree, system
        self._install, self._run = install, run
        self._venv, self._temporary = Venv(run.new_folder()), run.new_folder()
        self._site = self._venv.root / site_packages(python.short)
        self.variables: dict[str, str] = {}
        self.supplied: Mapping[str, str] = {}
        """The variables of a supplied toolkit. Unlike `variables`, they beat the user's own."""
        self.config_settings: Mapping[str, Any] | None = None
        create_venv(self._venv.root, python, run)
        install(system.requires, self._venv)

    def add_torch(self, site: Path, requires: Sequence[str], variables: Mapping[str, str]) -> None:
        """Makes the torch in `site` importable, after the build's own packages on `sys.path`."""
        (self._site / "chosen-torch.pth").write_text(
            f"import sys; sys.path.append({str(site)!a})\n"
        )
        self._install(requires, self._venv)
        # Use a new build folder: object files left in the tree may be for another torch.
        config = self._temporary / "setup.cfg"
        folder = str(self._temporary / "build").replace("%", "%%")
        config.write_text(f"[build]\nbuild_base = {folder}\nforce = 1\n", "utf-8")
        self.variables = {"DIST_EXTRA_CONFIG": str(config), **variables, **self.variables}

    def installed(self) -> dict[str, str]:
        """Returns the version of each distribution in the build venv."""
        stems = (path.stem.partition("-") for path in self._site.glob("*.dist-info"))
        return {normalize(name): version for name, _, version in stems}

    def metadata(self, *, editable: bool) -> bytes:
        """Returns the METADATA that the built wheel would have."""
        hooks, folder = self._prepared(editable=editable), self._run.new_folder()
        with self._backend_faults():
            if editable:
                info = hooks.prepare_metadata_for_build_editable(str(folder), self.config_settings)
            else:
                info = hooks.prepare_metadata_for_build_wheel(str(folder), self.config_settings)
        return read_or_empty(folder / (info or "") / "METADATA")

    def wheel(self, *, editable: bool) -> Path:
        """Builds the wheel and returns its path."""
        hooks, folder = self._prepared(editable=editable), self._run.new_folder()
        with self._backend_faults():
            build = hooks.build_editable if editable else hooks.build_wheel
            return folder / build(str(folder), self.config_settings)

    def _prepared(self, *, editable: bool) -> BuildBackendHookCaller:
        # These warnings are for the package's authors, and would appear to be the installer's.
        warnings.simplefilter("ignore", BuildBackendWarning)
        with self._backend_faults():
            hooks = BuildBackendHookCaller(
                str(self._tree),
                self._system.backend,
                backend_path=self._system.backend_path,
                runner=self._call,
                python_executable=str(self._venv.python),
            )
            if editable:
                requires = hooks.get_requires_for_build_editable(self.config_settings)
            else:
                requires = hooks.get_requires_for_build_wheel(self.config_settings)
        self._install(requires, self._venv)
        return hooks

    @contextlib.contextmanager
    def _backend_faults(self) -> Iterator[None]:
        try:
            yield
        except (BackendUnavailable, HookMissing, ValueError) as error:
            raise BuildFailedError(f"{type(error).__name__}: {error}") from error

    def _call(
        self,
        cmd: Sequence[str],
        cwd: str | None = None,
        extra_environ: Mapping[str, str] | None = None,
    ) -> None:
        inherited = {**self._run.child_environment, **self.supplied}
        env = {
            **self.variables,
            **inherited,
            **(extra_environ or {}),
            **dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(self._temporary)),
            "PATH": os.pathsep.join([str(self._venv.python.parent), inherited.get("PATH", "")]),
            "VIRTUAL_ENV": str(self._venv.root),
            "PYTHONUNBUFFERED": "1",
            # `plan` may build against the venv's torch, and must not write bytecode there.
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        pulse = _Pulse(self._name, self._run)
        status, output = run_process(
            cmd,
            env=env,
            cwd=Path(cwd or self._tree),
            cancel=self._run.cancel,
            overdue=pulse.beat,
            on_output=pulse.read,
        )
        self._run.events.log(f"building {self._name}: {' '.join(cmd[2:3])}\n{output}")
        if status != 0:
            ending = f"\nIt ended with {describe_exit(status)}." if status and status < 0 else ""
            raise BuildFailedError(output + ending)


class _Pulse:
    """Reports regularly that a build is running, with the percentage from ninja or CMake."""

    def __init__(self, name: str, run: Run) -> None:
        self._name, self._run = name, run
        self._percent = 0
        self._last_sign = time.monotonic()

    def read(self, output: bytes) -> None:
        for done, total, percent in _STEPS.findall(output):
            self._percent = min(int(percent or 100 * int(done) // int(total)), 100)

    def beat(self) -> bool:
        """Reports progress if it is due. As the `overdue` callback, it never stops the build."""
        if time.monotonic() - self._last_sign > _SIGN_OF_LIFE_SECONDS:
            self._last_sign = time.monotonic()
            self._run.events.progress(f"building {self._name}", self._percent, 100, "percent")
        return False
