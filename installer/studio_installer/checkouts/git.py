"""Runs git in a studio's checkout. It never prompts, and it answers in English."""

import os
import shutil
import subprocess
from pathlib import Path

from studio_installer.model.credentials import redact
from studio_installer.model.errors import InputError, NetworkError
from studio_installer.model.layout import SCRIPTS, Venv
from studio_installer.util.process import run_process
from studio_installer.util.run import Run

# A git hook or an alias that starts the installer sets these, for its own repository.
_OTHER_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
_FETCH_SECONDS = 1800


class Git:
    """git, for one folder. The venv's own git is used if it has one."""

    def __init__(self, folder: Path, venv: Venv, run: Run) -> None:
        self.folder, self._run = folder, run
        path = os.pathsep.join([str(venv.root / SCRIPTS), run.environ.get("PATH", os.defpath)])
        program = shutil.which("git", path=path)
        if program is None:
            raise InputError("This needs git, and there is none on PATH.", "Install git.")
        self._command = [program, "-C", str(folder), "-c", "core.quotePath=false"]
        inherited = run.child_environment.items()
        self._variables = {
            name: value for name, value in inherited if name not in _OTHER_REPOSITORY
        }
        self._variables |= {"GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C", "PATH": path}

    def ask(self, *arguments: str) -> str | None:
        """Returns the output of a command that changes nothing, or None if it fails."""
        finished = self._local(arguments)
        return finished.stdout.strip() if finished.returncode == 0 else None

    def change(self, *arguments: str) -> str | None:
        """Runs a command that changes the checkout. Returns git's complaint if it fails.

        Neither a cancel nor a kill of the installer stops it, as git cannot undo half of its work.
        """
        finished = self._local(arguments)
        self._run.events.log(f"$ git {' '.join(arguments)}\n{finished.stdout}{finished.stderr}")
        return (
            None if finished.returncode == 0 else redact(finished.stderr.strip()) or "git failed."
        )

    def download(self, *arguments: str, seconds: float = _FETCH_SECONDS) -> str:
        """Runs a command that needs the network, and returns its output."""
        status, output = run_process(
            [*self._command, *arguments],
            env=self._variables,
            cancel=self._run.cancel,
            timeout=seconds,
        )
        self._run.events.log(f"$ git {' '.join(arguments)}\n{output}")
        if status != 0:
            output = "The server did not answer in time." if status is None else output
            raise NetworkError(
                f"git could not fetch for {self.folder}:\n{redact(output.strip())[-600:]}",
                "Check the network, and that `git fetch` works in that folder.",
            )
        return output

    @property
    def head(self) -> str | None:
        """The commit that is checked out."""
        return self.ask("rev-parse", "--verify", "HEAD")

    @property
    def branch(self) -> str | None:
        """The branch that is checked out, if any."""
        return self.ask("symbolic-ref", "--quiet", "--short", "HEAD")

    def is_ancestor(self, earlier: str, later: str) -> bool:
        """Whether one commit is part of another's history."""
        return self.ask("merge-base", "--is-ancestor", earlier, later) is not None

    def _local(self, arguments: tuple[str, ...]) -> "subprocess.CompletedProcess[str]":
        return subprocess.run(
            [*self._command, *arguments],
            env=self._variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        )
