"""Turns flags and variables into the options of a run, by the table in `options`."""

import argparse
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NoReturn

from studio_installer import __version__
from studio_installer.model.credentials import escape_userinfo
from studio_installer.model.errors import InputError, closest, did_you_mean
from studio_installer.model.request import Request, RunOptions
from studio_installer.model.wording import is_true
from studio_installer.options import COMMANDS, OPTIONS, SECTIONS, Option

Given = dict[str, Any]
"""Options by name, before conversion: text, a list of texts, or a switch's bool."""
_SEE_HELP = "See --help."
_HELP_COLUMN = 26
_EXAMPLES = (
    "--with vision --add wandb",
    "-r requirements.txt --venv ~/envs/studio",
    "bundle /shared/studio --host node.json",
)


def information(argv: Sequence[str], program: str) -> str | None:
    """Returns the answer to --help or --version, if one of them is asked for."""
    if "-h" in argv or "--help" in argv or list(argv[:1]) == ["help"]:
        return help_text(program)
    return f"studio-installer {__version__}\n" if "--version" in argv else None


def help_text(program: str) -> str:
    """Returns --help."""
    lines = [
        f"usage: {program} [COMMAND] [OPTIONS] [--help] [--version]",
        "",
        "Makes a venv that trains on this machine, and proves it. Run it again to repair.",
        "",
        "commands:",
        *(_help_line(f"{command.name} {command.operand}", command.help) for command in COMMANDS),
    ]
    for title, options in SECTIONS.items():
        lines += ["", f"{title}:"]
        for option in options:
            usage = f"{', '.join(option.flags.split())} {option.value}"
            lines.append(
                _help_line(usage, f"{option.help} *" if option.repeatable else option.help)
            )
    lines += ["", "* repeatable. The others can be set as STUDIO_INSTALL_<OPTION>, too."]
    lines += ["", "examples:", *(f"  {program} {example}" for example in _EXAMPLES)]
    return "\n".join(lines) + "\n"


def parse(argv: Sequence[str], environ: Mapping[str, str]) -> RunOptions:
    """Returns the options that a command line and the variables give."""
    namespace, rest = _parser().parse_known_args(argv)
    for word in rest:
        if word.startswith("-"):
            raise _unknown_option(word.partition("=")[0])
    given = {name: value for name, value in vars(namespace).items() if value is not None}
    command, operand = _command(given.pop("words") + rest)
    given["host"], *more_hosts = given.get("host", [None])
    if more_hosts and command != "lock":
        message = f"--host is given twice, and {command} takes one."
        raise InputError(message, f"Run {command} once for each.")
    given = {name: value for name, value in given.items() if value is not None}
    return options_for(command, operand, given, environ)._replace(more_hosts=tuple(more_hosts))


def options_for(
    command: str, operand: str | None, given: Given, environ: Mapping[str, str]
) -> RunOptions:
    """Converts and checks what was given. Variables fill in what was not."""
    for option in map(OPTIONS.__getitem__, given):
        if not _is_for(option, command):
            raise InputError(f"{option.flag} goes with {' or '.join(option.only_for)}.", _SEE_HELP)
    merged = _variables(environ, command) | given
    values = {name: _converted(OPTIONS[name], value) for name, value in merged.items()}
    if "torch" in values:
        values.setdefault("no_torch", False)
    remembered = {name: values.pop(name) for name in Request._fields if name in values}
    return RunOptions(command, operand, remembered, **values)


def output_options(argv: Sequence[str], environ: Mapping[str, str]) -> RunOptions:
    """Returns enough options to report, in the form asked for, that the others are wrong."""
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
    # With a width given, argparse does not import shutil to ask for one.
    formatter = partial(argparse.HelpFormatter, width=80)
    parser = _Parser(add_help=False, allow_abbrev=False, formatter_class=formatter)
    parser.add_argument("words", nargs="*")
    for option in OPTIONS.values():
        action = "store" if option.value else "store_true"
        if option.repeatable or option.name == "host":
            action = "append"
        parser.add_argument(*option.flags.split(), dest=option.name, action=action, default=None)
    return parser


def _help_line(usage: str, text: str) -> str:
    return f"  {usage:{_HELP_COLUMN - 3}} {text}"


def _unknown_option(flag: str) -> InputError:
    guess = closest(flag, [option.flag for option in OPTIONS.values()])
    return InputError(f"Unknown option {flag}.", f"Did you mean '{guess}'?" if guess else _SEE_HELP)


def _command(words: list[str]) -> tuple[str, str | None]:
    name, *operands = words or ["install"]
    operand_of = {command.name: command.operand for command in COMMANDS}
    if name.endswith((".txt", ".in")):
        raise InputError(f"Unknown command '{name}'.", f"To install from that file, use -r {name}")
    if name not in operand_of:
        raise InputError(f"Unknown command '{name}'.", did_you_mean(name, operand_of))
    if operand_of[name]:
        if len(operands) != 1:
            raise InputError(
                f"{name} takes one {operand_of[name]}.", f"Write: {name} {operand_of[name]}"
            )
        return name, operands[0]
    if operands:
        is_file = operands[0].endswith((".txt", ".in"))
        fix = f"To install that, use {'-r' if is_file else '--add'} {operands[0]}"
        raise InputError(f"Unexpected argument '{operands[0]}'.", fix)
    return name, None


def _is_for(option: Option, command: str) -> bool:
    return not option.only_for or command in option.only_for


def _variables(environ: Mapping[str, str], command: str) -> Given:
    given: Given = {}
    for option in OPTIONS.values():
        text = environ.get(option.variable, "").strip()
        if not text or not option.has_variable or not _is_for(option, command):
            continue
        if option.value:
            given[option.name] = [text] if option.repeatable else text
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
