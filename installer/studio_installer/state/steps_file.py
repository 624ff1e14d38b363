"""Reads and writes `.studio/steps.json`, which lists the studio's steps that have run."""

from collections.abc import Mapping

from studio_installer.model.state import StepRecord
from studio_installer.util import schema
from studio_installer.util.envelope import unwrap, wrap

STEPS_FORMAT = 1


def write_steps(done: Mapping[str, StepRecord]) -> bytes:
    """Returns the file's content."""
    return wrap(schema.dump(done), STEPS_FORMAT)


def read_steps(raw: bytes, where: object) -> dict[str, StepRecord]:
    """Reads the file. Raises MalformedError if it is damaged."""
    return schema.load_stored(dict[str, StepRecord], unwrap(raw, STEPS_FORMAT, where).data)
