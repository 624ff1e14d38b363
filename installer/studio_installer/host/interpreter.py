"""Asks a Python what it is."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from studio_installer.host import whoami
from studio_installer.model.host import Interpreter
from studio_installer.util.process import run_process

START_SECONDS = 30


class Answer(NamedTuple):
    interpreter: Interpreter | None
    noise: str
    """Whatever else it printed, or why it did not start."""


def running() -> Interpreter:
    return Interpreter(**whoami.describe())


def ask(executable: str | Path, env: Mapping[str, str], *, site: bool = False) -> Answer:

    flags = ["-I", "-B"] if site else ["-I", "-B", "-S"]
    status, output = run_process(
        [executable, *flags, whoami.__file__], env=env, timeout=START_SECONDS
    )
    match = re.search(rf"{whoami.MARK}([0-9a-f]+)", output)
    if match is None or status != 0:
        return Answer(None, output.strip() or "no answer")
    fields = bytes.fromhex(match[1]).decode("utf-8", "surrogatepass").split("\t")
    return Answer(Interpreter(*fields), output.replace(match[0], "").strip())
