"""Flags and STUDIO_INSTALL_* variables to Options."""

import argparse
import os
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NoReturn

from studio_installer import __version__
from studio_installer.model.credentials import escape_userinfo, in_all_text
from studio_installer.model.errors import InputError, did_you_mean
from studio_installer.model.request import Request, RunOptions
from studio_installer.model.wording import is_true
from studio_installer.util.files import absolute

HELP = """\
usage: {program} [COMMAND] [OPTIONS]

Makes a venv that trains on this machine, and proves it. Run it again to repair.

commands:
  install             create, complete or repair the environment (the default)
  plan                show what install would do, and why; changes nothing
  check               audit the environment; changes nothing
  explain NAME        why a package is there, or why it is not
  rollback            go back to before the last change of versions
  bundle DIR          save all that an install needs without a network
  detect              print this machine as a host file
  report              print a redacted summary for a bug report
  clean               free the cache and the versions kept for rollback

what to install (remembered in the venv):
  -r FILE             requirements in place of the default stack *
  --add REQUIREMENT   one more package *;  --remove NAME  takes an --add back *
  --with GROUP        an optional group: vision, audio, xformers, flash-attn *
  -c FILE             limits on versions, as in pip *
  --override FILE     versions that replace what packages declare *
  --no-deps FILE      requirements to install without their dependencies *
  --backend NAME      auto, cpu, cuda, rocm, xpu, mps, or a variant (cu128)
  --torch SPEC        a version or range for torch;  --no-torch  leave it out
  --gpu ARCH          serve sm_120, gfx1151, ... whatever is detected *
  --python VERSION    the Python for a new venv, as a version or a path
  --rules DIR         your own rules *;  --profile NAME  a studio's own setup
  --reset             forget what was remembered

from where (remembered; pip's configuration applies too):
  --index-url URL     the package index;  --find-links DIR  a folder of wheels *
  --torch-index-url URL   a mirror of the torch indexes, or none

this run:
  --venv DIR          the target (default: the running venv, or ./studio-env)
  --upgrade           move to the newest versions allowed
  --deep              hash every file and probe again
  --offline           use folders and the cache only;  --cache-dir DIR
  --host FILE         plan or bundle for another machine
  --no-resolve        plan without asking any index
  --probe-timeout S   seconds of silence allowed in verification (default 90)
  --json              JSON Lines on stdout;  --progress auto|plain|tauri
  -v, -q, --version   more output, less output, the version

* repeatable. The others can be set as STUDIO_INSTALL_<OPTION>, too.

examples:
  {program} --with vision --add wandb
  {program} -r requirements.txt --venv ~/envs/studio
  {program} bundle /shared/studio --host node.json
"""

COMMANDS = {
    **dict.fromkeys(("install", "plan", "check", "rollback", "detect", "report", "clean"), ""),
    "explain": "NAME",
    "bundle": "DIR",
}
_LISTS = {
    "requirements": ("-r", "--requirement"),
    "constraints": ("-c", "--constraint"),
    "overrides": ("--override",),
    "no_deps": ("--no-deps",),
    "add": ("--add",),
    "remove": ("--remove",),
    "gpus": ("--gpu",),
    "groups": ("--with",),
    "rules": ("--rules",),
    "find_links": ("-f", "--find-links"),
}
_PATH_LISTS = ("requirements", "constraints", "overrides", "no_deps", "rules", "find_links")
_VALUES = (
    *("venv", "host", "cache_dir", "probe_timeout", "progress"),
    *("python", "backend", "torch", "index_url", "torch_index_url", "profile"),
)
_SWITCHES = (
    *("reset", "no_resolve", "offline", "upgrade", "deep", "json", "verbose", "quiet"),
    "no_torch",
)
_SHORT = {"verbose": ("-v",), "quiet": ("-q",), "index_url": ("-i",)}
_ONLY_FOR = {"host": ("plan", "bundle"), "no_resolve": ("plan",)}
_PROGRESS_MODES = ("auto", "plain", "tauri")
_SEE_HELP = "See --help."


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"Bad arguments: {message}.", _SEE_HELP)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _variable(name: str) -> str:
    return "STUDIO_INSTALL_" + name.upper()


def information(argv: Sequence[str], program: str) -> str | None:
    """The answer to --help or --version."""
    if "-h" in argv or "--help" in argv or list(argv[:1]) == ["help"]:
        return HELP.format(program=program)
    return f"studio-installer {__version__}\n" if "--version" in argv else None


def output_options(argv: Sequence[str], environ: Mapping[str, str]) -> RunOptions:
    """Enough to report, in the form asked for, that the other arguments are wrong."""
    pairs = list(pairwise(argv))
    tauri = "--progress=tauri" in argv or ("--progress", "tauri") in pairs
    return RunOptions(
        json="--json" in argv or is_true(environ.get(_variable("json"), "")),
        progress="tauri" if tauri else environ.get(_variable("progress"), "auto"),
        cache_dir=dict(pairs).get("--cache-dir") or environ.get(_variable("cache_dir")),
    )


def parse(argv: Sequence[str], environ: Mapping[str, str]) -> RunOptions:
    # With a width given, argparse does not import shutil to ask for one.
    formatter = partial(argparse.HelpFormatter, width=80)
    parser = _Parser(add_help=False, allow_abbrev=False, formatter_class=formatter)
    parser.add_argument("words", nargs="*")
    for name, flags in _LISTS.items():
        parser.add_argument(*flags, dest=name, action="append")
    for name in _VALUES:
        parser.add_argument(*_SHORT.get(name, ()), _flag(name), dest=name)
    for name in _SWITCHES:
        flags = (*_SHORT.get(name, ()), _flag(name))
        parser.add_argument(*flags, dest=name, action="store_true", default=None)
    namespace, rest = parser.parse_known_args(argv)
    for unknown in (word.partition("=")[0] for word in rest if word.startswith("-")):
        known = [*map(_flag, _VALUES + _SWITCHES), *(flags[-1] for flags in _LISTS.values())]
        guess = did_you_mean(unknown, known)
        raise InputError(f"Unknown option {unknown}.", guess if "?" in guess else _SEE_HELP)
    values = {name: value for name, value in vars(namespace).items() if value is not None}
    command, operand = _command(values.pop("words") + rest)
    for name, commands in _ONLY_FOR.items():
        if name in values and command not in commands:
            raise InputError(f"{_flag(name)} goes with {' or '.join(commands)}.", _SEE_HELP)
    return _options(command, operand, {**_variables(environ, command), **values})


def _command(words: list[str]) -> tuple[str, str | None]:
    command, *operands = words or ["install"]
    if command not in COMMANDS:
        raise InputError(f"Unknown command '{command}'.", did_you_mean(command, COMMANDS))
    if COMMANDS[command] and len(operands) != 1:
        raise InputError(
            f"{command} takes one {COMMANDS[command]}.", f"Write: {command} {COMMANDS[command]}"
        )
    if operands and not COMMANDS[command]:
        fix = f"To install one more package, use --add {operands[0]}."
        raise InputError(f"Unexpected argument '{operands[0]}'.", fix)
    return command, operands[0] if operands else None


def _variables(environ: Mapping[str, str], command: str) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name in (*_VALUES, *_SWITCHES, "find_links", "rules"):
        text = environ.get(_variable(name), "").strip()
        if not text or command not in _ONLY_FOR.get(name, (command,)):
            continue
        if name not in _SWITCHES:
            values[name] = [text] if name in _LISTS else text
        elif is_true(text) or text.lower() in ("0", "false", "no", "off"):
            values[name] = is_true(text)
        else:
            raise InputError(f"{_variable(name)} is '{text}'.", "Set it to 1 or 0.")
    return values


def _options(command: str, operand: str | None, values: dict[str, Any]) -> RunOptions:
    for name, value in values.items():
        if value == "" or (name in _LISTS and not all(item.strip() for item in value)):
            flag = _LISTS[name][-1] if name in _LISTS else _flag(name)
            raise InputError(f"{flag} is empty.", "Give it a value, or leave it out.")
    values = in_all_text(escape_userinfo, values)
    for name in _LISTS.keys() & values.keys():
        values[name] = tuple(map(absolute if name in _PATH_LISTS else str.strip, values[name]))
    if "add" in values:
        values["add"] = tuple(map(_anchored, values["add"]))
    for name in ("venv", "cache_dir", "index_url", "torch_index_url"):
        if values.get(name) and not (name == "torch_index_url" and values[name] == "none"):
            values[name] = absolute(values[name])
    for name in ("python", "profile"):
        if os.path.dirname(values.get(name, "")):
            values[name] = absolute(values[name])
    if "backend" in values:
        values["backend"] = values["backend"].lower()
    if "torch" in values:
        values.setdefault("no_torch", False)
    if values.get("progress", "auto") not in _PROGRESS_MODES:
        fix = did_you_mean(values["progress"], _PROGRESS_MODES)
        raise InputError(f"Unknown --progress mode '{values['progress']}'.", fix)
    if "probe_timeout" in values:
        if not values["probe_timeout"].isdecimal() or int(values["probe_timeout"]) < 1:
            raise InputError("--probe-timeout is not a number of seconds.", "Try 300.")
        values["probe_timeout"] = float(values["probe_timeout"])
    given = {name: values.pop(name) for name in (*Request._fields, "remove") if name in values}
    return RunOptions(command, operand, given, **values)


def _anchored(requirement: str) -> str:
    """A path in --add must mean the same on a rerun from another folder."""
    prefix, path = (
        ("-e ", requirement[3:].strip()) if requirement[:3] == "-e " else ("", requirement)
    )
    if path.startswith((".", "~")) or (("." in path or "/" in path) and os.path.exists(path)):
        return prefix + absolute(path)
    return requirement
