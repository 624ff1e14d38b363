"""Checks the commands and the glob patterns in `[tool.studio-installer]`."""

import re
from collections.abc import Mapping, Sequence

from studio_installer.model.errors import InputError
from studio_installer.model.project import RunEntry, StudioStep
from studio_installer.util.option_values import split_command

_SHELL_OPERATORS = ("&&", "||", "|", ";")


def checked_steps(steps: Sequence[StudioStep], where: str) -> tuple[StudioStep, ...]:
    """Returns the steps with their patterns normalized. Raises InputError for a mistake."""
    checked: dict[str, StudioStep] = {}
    for step in steps:
        here = f"{where}: step '{step.name}'"
        if not step.name.strip() or step.name in checked:
            raise InputError(f"{here} has no name of its own.", "Give each step another name.")
        for line in step.commands or ("",):
            _require_one_command(line, here)
        checked[step.name] = step._replace(
            cwd=step.cwd.replace("\\", "/"),
            inputs=checked_patterns(step.inputs, f"{here}: inputs"),
            outputs=checked_patterns(step.outputs, f"{here}: outputs"),
        )
    return tuple(checked.values())


def checked_entries(table: Mapping[str, RunEntry | str], where: str) -> dict[str, RunEntry]:
    """Returns the `run` table with each entry in its long form. Raises InputError for a mistake."""
    entries = {}
    for name, written in table.items():
        entry = entries[name] = RunEntry(written) if isinstance(written, str) else written
        _require_one_command(entry.command, f"{where}: run.{name}")
        if entry.url is not None and not re.fullmatch(r"https?://[^\s/@]+(/\S*)?", entry.url):
            message = f"{where}: the url of run.{name} is not a web address."
            raise InputError(message, "Write it like http://127.0.0.1:7860")
    return entries


def checked_patterns(patterns: Sequence[str], where: str) -> tuple[str, ...]:
    """Returns glob patterns with forward slashes. A folder stands for all that is in it."""
    checked = []
    for written in patterns:
        pattern = written.replace("\\", "/")
        parts = [part for part in pattern.split("/") if part not in ("", ".")]
        while parts[-1:] == ["**"]:
            parts.pop()
        is_malformed = any("**" in part and part != "**" for part in parts) or "\0" in pattern
        if not parts or is_malformed or re.match(r"/|~|\w:", pattern):
            raise InputError(
                f"{where}: '{written}' is not a pattern for files of the project.",
                "Write it relative to the project's folder, like ui/src/** or ui/**/*.js",
            )
        checked.append("/".join(parts))
    return tuple(checked)


def _require_one_command(line: str, where: str) -> None:
    words = split_command(line, where)
    for operator in _SHELL_OPERATORS:
        if operator in words and f" {operator} " in line:
            raise InputError(
                f"{where} has `{operator}`, but no shell reads the command.",
                "List a step's commands one by one, or put them into a script.",
            )
