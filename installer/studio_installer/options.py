"""The table of options. Flags, STUDIO_INSTALL_* variables, --help and the API all come from it.

To add one, add a row here, and a field of the same name to `RunOptions` or, if a venv should
remember it, to `Request` and its stored form in `formats/request.py`.
"""

import os
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from studio_installer.model.errors import InputError, did_you_mean
from studio_installer.util.files import absolute
from studio_installer.util.option_values import (
    read_command_line,
    read_moment,
    read_span,
    read_strategy,
)

PROGRESS_MODES = ("auto", "plain", "tauri")


class Command(NamedTuple):
    """A command: the function of this name in the module of this name in `commands/`."""

    name: str
    operand: str
    help: str


class Option(NamedTuple):
    """One option, in all the ways that it can be given."""

    name: str
    """Its field, in the API too. Its variable is STUDIO_INSTALL_ and this in capitals."""
    flags: str
    """Separated by spaces, with the long one last."""
    value: str
    """What --help calls its value; empty for a switch."""
    help: str
    convert: Callable[[str], object] = str
    repeatable: bool = False
    has_variable: bool = True
    in_api: bool = True
    only_for: tuple[str, ...] = ()
    """The commands that take it, if not all do."""

    @property
    def flag(self) -> str:
        """Its long flag."""
        return self.flags.split()[-1]

    @property
    def variable(self) -> str:
        """Its environment variable."""
        return f"STUDIO_INSTALL_{self.name.upper()}"


def _path_or_name(text: str) -> str:
    return absolute(text) if os.path.dirname(text) else text


def _place_or_none(text: str) -> str:
    return text if text == "none" else absolute(text)


def _requirement(text: str) -> str:
    """Makes a path in a requirement absolute, so that a rerun from another folder finds it."""
    line = text.strip()
    prefix = "-e " if line.startswith("-e ") else ""
    path = line.removeprefix(prefix).strip()
    if path.endswith((".txt", ".in")) and os.path.isfile(path):
        raise InputError(f"--add takes a requirement, and {path} is a file.", f"Use -r {path}")
    is_bare_folder = prefix and not set(path) & set(":@/\\'\"")
    exists_as_path = is_bare_folder or (("." in path or "/" in path) and os.path.exists(path))
    return prefix + absolute(path) if path.startswith((".", "~")) or exists_as_path else line


def _moment_or_none(text: str) -> str | None:
    return None if text == "none" else read_moment(text)


def _cooldown(text: str) -> str:
    if read_span(text) is None:
        raise InputError(
            f"--cooldown '{text}' is no duration.", "Write it like '24 hours', '3 days' or 0."
        )
    return text.strip()


def _seconds(text: str) -> float:
    if not text.isdecimal() or float(text) < 1:
        raise InputError("--probe-timeout is not a number of seconds.", "Try 300.")
    return float(text)


def _progress_mode(text: str) -> str:
    if text not in PROGRESS_MODES:
        raise InputError(f"Unknown --progress mode '{text}'.", did_you_mean(text, PROGRESS_MODES))
    return text


COMMANDS = (
    Command("install", "", "create, complete or repair the environment (the default)"),
    Command("plan", "", "show what install would do, and why; changes nothing"),
    Command("check", "", "audit the environment; changes nothing"),
    Command("explain", "NAME", "why a package is there, or why it is not"),
    Command("rollback", "", "go back to before the last change of versions"),
    Command("bundle", "DIR", "save all that an install needs without a network"),
    Command("lock", "FILE", "write one pylock.toml for many machines"),
    Command("ship", "DIR", "write the installer into a studio's folder, as four files"),
    Command("detect", "", "print this machine as a host file"),
    Command("report", "", "print a redacted summary for a bug report"),
    Command("clean", "", "free the cache and the versions kept for rollback"),
)

_many = partial(Option, repeatable=True, has_variable=False)
SECTIONS = {
    "what to install (remembered in the venv)": (
        _many(
            "requirements", "-r --requirement", "FILE", "in place of the default stack", absolute
        ),
        Option("project", "--project", "DIR", "the project in DIR/pyproject.toml", _place_or_none),
        _many("extras", "--extra", "NAME", "an extra of the project", str.strip),
        _many("dependency_groups", "--group", "NAME", "a dependency group of it", str.strip),
        Option("lock", "--lock", "FILE", "exactly a pylock.toml or a uv.lock", _place_or_none),
        _many("add", "--add", "REQUIREMENT", "one more package", _requirement),
        _many("remove", "--remove", "NAME", "take an --add back", str.strip),
        _many("groups", "--with", "GROUP", "an optional group, such as vision", str.strip),
        _many("constraints", "-c --constraint", "FILE", "limits on versions, as in pip", absolute),
        _many("overrides", "--override", "FILE", "replaces what packages declare", absolute),
        _many("no_deps", "--no-deps", "FILE", "to install without dependencies", absolute),
        _many(
            "build_constraints", "--build-constraint", "FILE", "limits for builds alone", absolute
        ),
        Option("pre", "--pre", "", "admit pre-releases, and nightly torch"),
        Option(
            "exclude_newer",
            "--exclude-newer",
            "DATE",
            "leave out later uploads, or none",
            _moment_or_none,
        ),
        Option(
            "backend",
            "--backend",
            "NAME",
            "auto, cpu, cuda, rocm, xpu, mps, or a variant (cu128)",
            str.lower,
        ),
        Option("torch", "--torch", "SPEC", "a version or range for torch"),
        Option("no_torch", "--no-torch", "", "leave torch out"),
        _many(
            "gpus", "--gpu", "ARCH", "serve sm_120, gfx1151, ... whatever is detected", str.strip
        ),
        Option("python", "--python", "VERSION", "for a new venv; or a path", _path_or_name),
        Option("rules", "--rules", "DIR", "your own rules", absolute, repeatable=True),
        Option("profile", "--profile", "NAME", "a studio's own setup", _path_or_name),
        Option("reset", "--reset", "", "forget what was remembered"),
    ),
    "from where (remembered; pip's configuration applies too)": (
        Option("index_url", "-i --index-url", "URL", "the package index", absolute),
        Option(
            "extra_index_url",
            "--extra-index-url",
            "URL",
            "one more; a name that it has is its own",
            absolute,
            repeatable=True,
        ),
        Option(
            "index_strategy",
            "--index-strategy",
            "NAME",
            "unsafe-best-match merges indexes, as pip does",
            read_strategy,
        ),
        Option(
            "cooldown",
            "--cooldown",
            "DURATION",
            "prefer releases this old (24 hours; 0 is off)",
            _cooldown,
        ),
        Option(
            "find_links", "-f --find-links", "DIR", "a folder of wheels", absolute, repeatable=True
        ),
        Option(
            "torch_index_url",
            "--torch-index-url",
            "URL",
            "a mirror of the torch indexes, or none",
            _place_or_none,
        ),
        Option(
            "community_wheels", "--community-wheels", "", "also take extensions that others built"
        ),
        Option(
            "python_mirror",
            "--python-mirror",
            "URL",
            "a mirror of Pythons, or none",
            _place_or_none,
        ),
        Option("python_list", "--python-list", "FILE", "in place of uv's list of them", absolute),
        Option("python_dir", "--python-dir", "DIR", "where fetched Pythons are kept", absolute),
    ),
    "what to prove (remembered)": (
        _many("verify", "--verify", "COMMAND", "it must exit 0 in the venv", read_command_line),
        _many("skip_checks", "--skip-check", "ID", "leave out a capability's check", str.strip),
        Option("no_fallback", "--no-fallback", "", "fail rather than step back from a release"),
    ),
    "this run": (
        Option(
            "venv",
            "--venv",
            "DIR",
            "the target (default: the running venv, or ./studio-env)",
            absolute,
        ),
        Option("upgrade", "--upgrade", "", "move to the newest versions allowed"),
        Option("retry_optional", "--retry-optional", "", "try again for what was left out"),
        Option("even_if_running", "--even-if-running", "", "replace packages under running jobs"),
        Option("deep", "--deep", "", "hash every file and probe again"),
        Option("offline", "--offline", "", "use folders and the cache only"),
        Option("cache_dir", "--cache-dir", "DIR", "where every cache is kept", absolute),
        Option(
            "host",
            "--host",
            "FILE",
            "plan, bundle or lock for another machine; lock takes many",
            only_for=("plan", "bundle", "lock"),
        ),
        Option(
            "check",
            "--check",
            "",
            "lock: exit 1 if the file is stale",
            in_api=False,
            only_for=("lock",),
        ),
        Option("no_resolve", "--no-resolve", "", "plan without any index", only_for=("plan",)),
        Option(
            "with_python",
            "--with-python",
            "",
            "bundle: carry a Python too",
            in_api=False,
            only_for=("bundle",),
        ),
        Option(
            "probe_timeout",
            "--probe-timeout",
            "S",
            "seconds of silence allowed in verification (default 90)",
            _seconds,
        ),
        Option("json", "--json", "", "JSON Lines on stdout", in_api=False),
        Option(
            "progress", "--progress", "MODE", "auto, plain or tauri", _progress_mode, in_api=False
        ),
        Option("verbose", "-v --verbose", "", "more output", in_api=False),
        Option("quiet", "-q --quiet", "", "less output", in_api=False),
    ),
}
OPTIONS = {option.name: option for section in SECTIONS.values() for option in section}
