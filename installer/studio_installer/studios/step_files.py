"""Looks at the input and output files of a studio's steps."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from studio_installer.model.project import StudioStep
from studio_installer.model.state import StepRecord
from studio_installer.state.digests import checksum
from studio_installer.util.files import SYSTEM_FILES, entries_of, stamp_of
from studio_installer.util.hashes import record_hash

_NEVER_INPUTS = {"__pycache__", ".git", *SYSTEM_FILES}


class StepFiles:
    """The files of one project's steps."""

    def __init__(self, folder: Path, steps: Sequence[StudioStep]) -> None:
        self._folder, self._steps = folder, steps

    def is_due(self, step: StudioStep, done: StepRecord | None) -> bool:
        """Whether a step has to run, given how it last succeeded."""
        if done is None or step.runs_once:
            return done is None
        if self.unmatched(step.outputs):
            return True
        inputs = self._inputs(step)
        if self._stamps(step, inputs) == done.stamps:
            return False
        return self._contents(step, inputs) != done.contents

    def record_of(self, step: StudioStep) -> StepRecord:
        """Returns the record for a step that has just succeeded."""
        inputs = self._inputs(step)
        return StepRecord(self._contents(step, inputs), self._stamps(step, inputs))

    def unmatched(self, patterns: Iterable[str]) -> list[str]:
        """Returns the patterns that match nothing."""
        return [pattern for pattern in patterns if not any(self._folder.glob(pattern))]

    def _stamps(self, step: StudioStep, inputs: Sequence[str]) -> str:
        return checksum(step, [(name, stamp_of(self._folder / name)) for name in inputs])

    def _contents(self, step: StudioStep, inputs: Sequence[str]) -> str:
        hashes = {}
        for name in inputs:
            with contextlib.suppress(OSError):
                hashes[name] = record_hash(str(self._folder / name))
        return checksum(step, hashes)

    def _inputs(self, step: StudioStep) -> list[str]:
        """Returns a step's input files. What it or a later step writes is not among them."""
        writers = self._steps[self._steps.index(step) :]
        outputs = set(self._matches(pattern for each in writers for pattern in each.outputs))
        pending, files = list(self._matches(step.inputs)), set()
        while pending:
            path = pending.pop()
            relative = path.relative_to(self._folder)
            if not outputs.isdisjoint((path, *path.parents)) or _NEVER_INPUTS & set(relative.parts):
                continue
            if path.is_file():
                files.add(relative.as_posix())
            else:
                # A link to a folder is not followed, as it may lead in a circle.
                inner = ((path / name, is_folder) for name, is_folder in entries_of(str(path)))
                pending += [each for each, is_folder in inner if is_folder or each.is_file()]
        return sorted(files)

    def _matches(self, patterns: Iterable[str]) -> Iterator[Path]:
        return (path for pattern in patterns for path in self._folder.glob(pattern))
