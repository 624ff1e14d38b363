"""The processes on this machine."""

from typing import NamedTuple


class Process(NamedTuple):
    """A running program."""

    pid: int
    parent: int
    command: str
    is_in_venv: bool
    """Whether it runs the Python of the venv that is about to change."""
