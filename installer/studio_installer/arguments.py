"""Turns flags and variables into the options of a run."""

import argparse
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NoReturn

from studio_installer.mistakes import unexpected_operand, unknown_command, unknown_option
from studio_installer.model.credentials import escape_userinfo, without_credentials
from studio_installer.model.errors import InputError
from studio_installer.model.request import Request, RunOptions
from studio_installer.model.wording import is_true
from studio_installer.options import COMMANDS, FOR_THE_BOOTSTRAP, OPTIONS, Command, Option

Given = dict[str, Any]
"""Options by name, before conversion: a string, a list of strings, or a switch's bool."""
_SEE_HELP = "See --help."


def parse(argv: Sequence[str], environ: Mapping[str, str]) -> RunOptions:
    """Returns the options from a command line and the environment variables."""
    own = own_words(argv)
    namespace, rest = _parser().parse_known_args(_with_editables_joined(own))
    for word in rest:
        if word.startswith("-"):
            raise unknown_option(word.partition("=")[0])
    given = {name: value for name, value in vars(namespace).items() if value is not None}
    command, *operands = [*given.pop("words"), *rest] or ["install"]
    for_program = list(argv[len(own) :])
    operands += for_program[1:] if for_program[:1] == ["--"] else for_program
    _require_command_with_operands(command, operands, given)
    # argparse collects every --host, but only `lock` and `bundle` accept more than one.
    given["host"], *more_hosts = given.get("host", [None])
    if more_hosts and command not in ("lock", "bundle"):
        message = f"--host is given twice, and {command} takes one."
        raise InputError(message, f"Run {command} once for each.")
    given = {name: value for name, value in given.items() if value is not None}
    options = options_for(command, operands, given, environ)
    ignored = [OPTIONS[name].flag for name in given if not _has_effect(name, COMMANDS[command])]
    return options._replace(more_hosts=tuple(more_hosts), ignored_flags=tuple(ignored))


def own_words(argv: Sequence[str]) -> list[str]:
    """Returns the words that are the installer's: under `run`, those before the program's name."""
    with_value = {flag for option in OPTIONS.values() if option.value for flag in option.flags}
    is_run = is_value = False
    for position, word in enumerate(argv):
        is_operand = not is_value and (word == "--" or not word.startswith("-"))
        if is_operand and is_run:
            return list(argv[:position])
        if is_operand and word != "run":
            break
        is_run |= is_operand
        is_value = not is_value and word in with_value
    return list(argv)


def options_for(
    command_name: str, operands: Sequence[str], given: Given, environ: Mapping[str, str]
) -> RunOptions:
    """Converts and checks the options that a command takes. Variables fill in the missing ones."""
    command = COMMANDS[command_name]
    for name in given:
        owners = [other.name for other in COMMANDS.values() if name in other.own]
        if owners and command.name not in owners:
            raise InputError(f"{OPTIONS[name].flag} goes with {' or '.join(owners)}.", _SEE_HELP)
    if command.name in ("add", "remove"):
        # These two commands are another way to write the options of the same names.
        given = given | {command.name: [*given.get(command.name, ()), *operands]}
        operands = ()
    values = {}
    for name, value in (_variables(environ, command) | given).items():
        if _has_effect(name, command):
            values[name] = _converted(OPTIONS[name], value)
    typed = tuple(word for name in given if name in values for word in _words(name, values[name]))
    if "torch" in values:
        values.setdefault("no_torch", False)
    if command.name == "add":
        values["added_files"] = values.pop("requirements", ())
    if command.name == "upgrade":
        values["upgrade"] = not operands
    remembered = {name: values.pop(name) for name in Request._fields if name in values}
    return RunOptions(command.name, tuple(operands), remembered, typed=typed, **values)


def output_options(argv: Sequence[str], environ: Mapping[str, str]) -> RunOptions:
    """Extracts only the output options from a command line that could not be parsed.

    With them, the error is reported in the format that the user requested.
    """
    following = dict(pairwise(argv))
    tauri = "--progress=tauri" in argv or following.get("--progress") == "tauri"
    return RunOptions(
        json="--json" in argv or is_true(environ.get(OPTIONS["json"].variable, "")),
        progress="tauri" if tauri else environ.get(OPTIONS["progress"].variable, "auto"),
        cache_dir=following.get("--cache-dir") or environ.get(OPTIONS["cache_dir"].variable),
    )


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"Bad arguments: {message}.", _SEE_HELP)


def _parser() -> _Parser:
    # With a width given, argparse does not import shutil to measure the terminal.
    formatter = partial(argparse.HelpFormatter, width=80)
    parser = _Parser(add_help=False, allow_abbrev=False, formatter_class=formatter)
    parser.add_argument("words", nargs="*")
    for option in OPTIONS.values():
        action = "store" if option.value else "store_true"
        if option.is_repeatable or option.name == "host":
            action = "append"
        parser.add_argument(*option.flags, dest=option.name, action=action, default=None)
    return parser


def _with_editables_joined(argv: Sequence[str]) -> list[str]:
    """Rewrites `--add '-e DIR'` as one word, as argparse would take the value for the flag -e."""
    words: list[str] = []
    for word in argv:
        if word.startswith("-e ") and words[-1:] in (["--add"], ["--remove"]):
            words[-1] += f"={word}"
        else:
            words.append(word)
    return words


def _require_command_with_operands(name: str, operands: Sequence[str], given: Given) -> None:
    """Raises if there is no such command, or if it takes another number of operands."""
    if name not in COMMANDS:
        raise unknown_command(name, given)
    expected = COMMANDS[name].operand
    if operands and not expected:
        raise unexpected_operand(operands[0], given)
    if expected.isalpha() and len(operands) != 1:
        raise InputError(f"{name} takes one {expected}.", f"Write: {name} {expected}")
    has_additions = not given.keys().isdisjoint(("add", "editable", "requirements"))
    if name == "add" and not (operands or has_additions):
        raise InputError("add takes one or more packages.", "Write: add NAME...")
    if name == "remove" and not (operands or "remove" in given):
        raise InputError("remove takes the names of packages.", "Write: remove NAME...")


def _words(name: str, value: object) -> list[str]:
    """Returns an option as it could be typed again, without credentials."""
    flag = OPTIONS[name].flag
    if name == "venv" or value is False or value is None:
        return []
    if value is True:
        return [flag]
    if isinstance(value, float):
        return [f"{flag}={value:.0f}"]
    items = value if isinstance(value, tuple) else (value,)
    return [f"{flag}={without_credentials(str(item))}" for item in items]


def _has_effect(name: str, command: Command) -> bool:
    return name in FOR_THE_BOOTSTRAP or command.takes(OPTIONS[name])


def _variables(environ: Mapping[str, str], command: Command) -> Given:
    given: Given = {}
    for option in OPTIONS.values():
        text = environ.get(option.variable, "").strip()
        if not text or not option.declared.has_variable or not _has_effect(option.name, command):
            continue
        if option.value:
            given[option.name] = [text] if option.is_repeatable else text
        elif is_true(text) or text.lower() in ("0", "false", "no", "off"):
            given[option.name] = is_true(text)
        else:
            raise InputError(f"{option.variable} is '{text}'.", "Set it to 1 or 0.")
    return given


def _converted(option: Option, value: bool | str | list[str]) -> Any:
    if isinstance(value, bool):
        return value
    if isinstance(value, list):
        return tuple(_converted(option, item) for item in value)
    if not value.strip():
        raise InputError(f"{option.flag} is empty.", "Give it a value, or leave it out.")
    return option.convert(escape_userinfo(value))
