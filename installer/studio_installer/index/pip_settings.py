"""Reads the configuration that `pip install` would see, and classifies each setting.

A test checks HONOURED, REFUSED and PASSED_OVER against the options of the pinned pip.
"""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping, Set
from pathlib import Path

from studio_installer.model.credentials import escape_userinfo
from studio_installer.model.errors import closest
from studio_installer.model.sources import SourceOptions, from_pip_option, joined
from studio_installer.model.wording import is_true
from studio_installer.util import pip_internals
from studio_installer.util.locations import home_if_none
from studio_installer.util.option_values import read_cutoff
from studio_installer.util.run import Run

ORIGIN = "pip's configuration"
_LISTS = (
    *("extra-index-url", "find-links", "trusted-host"),
    *("all-releases", "only-final", "only-binary", "no-binary"),
)
_SWITCHES = ("no-index", "pre", "prefer-binary", "require-hashes")
HONOURED = frozenset(
    (
        *_LISTS,
        *_SWITCHES,
        *("index-url", "uploaded-prior-to", "constraint", "build-constraint", "timeout", "retries"),
        *("proxy", "no-proxy-env", "cert", "client-cert", "cache-dir", "no-cache-dir"),
    )
)
REFUSED = {
    "config-settings": "A package would be built without them. Build its wheel with pip, and pass "
    "the wheel's folder to --find-links.",
    "only-deps": "List the dependencies themselves, or pass the project with -r pyproject.toml.",
    "no-deps": "List such packages in a file, and pass it to --no-deps.",
    "ignore-requires-python": "Choose a Python that the packages allow, with --python.",
}
"""Settings that would change what is installed but are not supported, each with its fix."""
PASSED_OVER = frozenset(
    (
        # The request decides what to install, and for which machine.
        *("requirement", "requirements-from-script", "editable", "group", "dry-run", "upgrade"),
        *("upgrade-strategy", "force-reinstall", "ignore-installed", "python", "platform"),
        *("python-version", "implementation", "abi"),
        # The target is the venv.
        *("target", "user", "no-user", "root", "prefix", "src", "break-system-packages"),
        *("require-virtualenv", "root-user-action", "exists-action", "compile", "no-compile"),
        # People set these to build against torch, which the installer's builds do anyway.
        *("no-build-isolation", "use-pep517", "check-build-dependencies"),
        # The installer always behaves in this way.
        *("no-require-hashes", "refresh-package", "resume-retries", "no-input"),
        # These affect only pip's output and internals.
        *("help", "debug", "verbose", "quiet", "log", "report", "progress-bar", "no-color"),
        *("no-warn-script-location", "no-warn-conflicts", "no-python-version-warning", "no-clean"),
        *("disable-pip-version-check", "isolated", "use-feature"),
        *("use-deprecated", "keyring-provider"),
    )
)
SYNONYMS = {
    "default-timeout": "timeout",
    "pypi-url": "index-url",
    "no-dependencies": "no-deps",
    "only-dependencies": "only-deps",
    "require-venv": "require-virtualenv",
    **dict.fromkeys(("source", "source-dir", "source-directory"), "src"),
    **dict.fromkeys(("log-file", "local-log"), "log"),
}


def pip_configuration(venv: Path | None, run: Run) -> dict[str, str]:
    """Returns the settings that `pip install` would see in a venv, whichever Python is running.

    This uses pip's private configuration loader, which is safe because the bootstrap pins pip.
    """
    with _variables_set(home_if_none(run.cache)):
        values = pip_internals.configuration_values(venv)
    settings = {}
    for section in ("global.", "install.", ":env:."):
        for key, value in values.items():
            if key.startswith(section) and value:
                name = key.removeprefix(section)
                settings[SYNONYMS.get(name, name)] = escape_userinfo(value)
    for name in sorted(_unknown_to_pip(settings.keys())):
        guess = closest(name, HONOURED)
        hint = f" Did you mean '{guess}'?" if guess else ""
        run.events.warning("setting", f"{ORIGIN} has '{name}', which pip does not know.{hint}")
    return settings


def refused_settings(pip: Mapping[str, str]) -> tuple[str, ...]:
    """Returns the names of the unsupported settings that are switched on."""
    false_values = ("0", "false", "no", "off", "n", "f")
    return tuple(name for name in REFUSED if pip.get(name, "0").lower() not in false_values)


def pip_source_options(pip: Mapping[str, str]) -> SourceOptions:
    """Returns the package sources in pip's settings, and its limits on which files to use."""
    options = []
    for name, text in pip.items():
        if name in _LISTS:
            options += [from_pip_option(f"--{name}", value, ORIGIN) for value in listed_in(text)]
        elif name == "index-url" or (name in _SWITCHES and is_true(text)):
            options.append(from_pip_option(f"--{name}", text, ORIGIN))
        elif name == "uploaded-prior-to":
            # For pip, a date means the start of that day.
            moment = f"{text}T00:00:00" if re.fullmatch(r"\d{4}-\d\d-\d\d", text) else text
            options.append(SourceOptions(exclude_newer=(read_cutoff(moment, f"{ORIGIN}: {name}"),)))
    return joined(options)


def _unknown_to_pip(names: Set[str]) -> Set[str]:
    """Returns the settings that no pip command has. Checking all commands is slow, but rare."""
    unknown = names - {*HONOURED, *REFUSED, *PASSED_OVER, "config-file"}
    return pip_internals.unknown_options(unknown) if unknown else unknown


@contextlib.contextmanager
def _variables_set(variables: Mapping[str, str]) -> Iterator[None]:
    """Temporarily sets those variables that are unset, for a library that reads `os.environ`."""
    new = variables.keys() - os.environ.keys()
    os.environ.update({name: variables[name] for name in new})
    try:
        yield
    finally:
        for name in new:
            del os.environ[name]


def listed_in(text: str) -> list[str]:
    """Splits a setting at whitespace, as pip does, but keeps a line that is an existing path."""
    values = []
    for line in map(str.strip, text.splitlines()):
        values += [line] if os.path.exists(line) else line.split()
    return values
