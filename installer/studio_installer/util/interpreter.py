"""Gets the description of a Python interpreter: the running one, or another executable."""

import marshal
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, cast

from studio_installer.model.host import Interpreter
from studio_installer.util import whoami
from studio_installer.util.process import run_process

START_SECONDS = 30


class Answer(NamedTuple):
    """The result of running a Python to describe itself. `interpreter` is None if it failed."""

    interpreter: Interpreter | None
    noise: str
    """Whatever else it printed, or why it did not start."""


def running() -> Interpreter:
    """Describes the Python that runs the installer."""
    return Interpreter(**cast(dict[str, Any], whoami.describe()))


def ask(executable: str | Path, env: Mapping[str, str], *, site: bool = False) -> Answer:
    """Starts a Python and has it describe itself. With `site`, its start-up hooks run too."""
    flags = ["-I", "-B"] if site else ["-I", "-B", "-S"]
    status, output = run_process(
        [executable, *flags, whoami.__file__], env=env, timeout=START_SECONDS
    )
    match = re.search(rf"{whoami.MARK}([0-9a-f]+)", output)
    if match is None or status != 0:
        return Answer(None, output.strip() or "no answer")
    described = Interpreter(**marshal.loads(bytes.fromhex(match[1])))
    return Answer(described, output.replace(match[0], "").strip())
