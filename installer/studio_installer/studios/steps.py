"""Runs a studio's steps, such as the build of its front end, when they are due."""

from collections.abc import Mapping
from pathlib import Path

from studio_installer.model.errors import InputError, VerificationError
from studio_installer.model.goal import Config
from studio_installer.model.layout import STEPS_FILE, Venv
from studio_installer.model.project import StudioStep, StudioTable
from studio_installer.model.state import Saved
from studio_installer.project.studio_table import read_studio_table
from studio_installer.state.loading import load_record, load_saved
from studio_installer.state.steps_file import read_steps, write_steps
from studio_installer.studios.programs import activated, located
from studio_installer.studios.step_files import StepFiles
from studio_installer.transaction.journal import Transaction
from studio_installer.util.files import write_atomically
from studio_installer.util.option_values import split_command
from studio_installer.util.process import describe_exit, run_process
from studio_installer.util.run import Run

_LINES_SHOWN = 15
_LINE_WIDTH = 300
_FIX = "Mend what it reports, or send this to the studio's maintainers. The next run repeats it."


class StudioSteps:
    """The steps of one studio, with what one venv knows of their last runs."""

    def __init__(self, steps: tuple[StudioStep, ...], folder: Path, venv: Venv, saved: Saved):
        self._steps, self._folder, self._venv = steps, folder, venv
        self._files = StepFiles(folder, steps)
        # A first install that fails leaves no venv, and so no record either.
        self._is_new_venv = not saved.versions and saved.state is None
        has_record = steps and not self._is_new_venv
        self._done = (load_record(read_steps, venv.root / STEPS_FILE) if has_record else {}) or {}

    @property
    def due(self) -> tuple[str, ...]:
        """The names of the steps that have to run."""
        return tuple(step.name for step in self._steps if self._is_due(step))

    def run_due(self, variables: Mapping[str, str], run: Run) -> None:
        """Runs the steps that are due, in order. `variables` are those that the venv sets."""
        environment = {**variables, **activated(self._venv, run.environ)}
        for step in self._steps:
            if not self._is_due(step):
                continue
            # A step that stops halfway may have spoilt its earlier output.
            if self._done.pop(step.name, None):
                self._save()
            run.events.step(step.name)
            for line in step.commands:
                self._run_command(line, step, environment, run)
            if missing := self._files.unmatched(step.outputs):
                message = f"The step '{step.name}' did not make {missing[0]}."
                raise VerificationError(message, "Check its `outputs`, and the log for its words.")
            for pattern in self._files.unmatched(step.inputs):
                run.events.warning("input", f"The step '{step.name}' has no input {pattern}.")
            self._done[step.name] = self._files.record_of(step)
            self._save()

    def save_with(self, tx: Transaction) -> None:
        """Adds the record of a new venv's steps to the transaction that makes that venv."""
        if self._is_new_venv and self._done:
            tx.discard([STEPS_FILE])
            tx.put({STEPS_FILE: write_steps(self._done)})

    def _is_due(self, step: StudioStep) -> bool:
        return self._files.is_due(step, self._done.get(step.name))

    def _save(self) -> None:
        if not self._is_new_venv:
            write_atomically(self._venv.root / STEPS_FILE, write_steps(self._done), durable=True)

    def _run_command(
        self, line: str, step: StudioStep, environment: Mapping[str, str], run: Run
    ) -> None:
        folder = self._folder / step.cwd
        failed = f"The step '{step.name}' failed"
        if not folder.is_dir():
            raise VerificationError(f"{failed}: there is no folder {folder}.", "Check its `cwd`.")
        try:
            command = located(split_command(line, step.name), self._venv, environment, str(folder))
        except InputError as error:
            fix = "Install that program. A studio can bring one with `tools` in its table."
            raise VerificationError(f"{failed}. {error.message}", fix) from error
        run.events.working_on(f"{step.name}: {line}")
        status, output = run_process(command, env=environment, cwd=folder, cancel=run.cancel)
        run.events.log(f"$ {line}\n{output}")
        if status:
            last = [text[:_LINE_WIDTH] for text in output.strip().splitlines()[-_LINES_SHOWN:]]
            heading = f"{failed}: `{line}` ended with {describe_exit(status)}."
            raise VerificationError("\n  ".join([heading, *last]), _FIX)


def steps_of(config: Config, venv: Venv, saved: Saved) -> StudioSteps:
    """Returns the steps of a run's studio. There are none if it has no studio."""
    return StudioSteps(config.studio.steps, config.project_folder or Path(), venv, saved)


def run_steps_in(folder: Path, venv: Venv, run: Run, variables: Mapping[str, str] = {}) -> None:
    """Runs the steps that are due in a studio whose code has just gone back."""
    table = read_studio_table(folder) or StudioTable()
    StudioSteps(table.steps, folder, venv, load_saved(venv)).run_due(variables, run)
