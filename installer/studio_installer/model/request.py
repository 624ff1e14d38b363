"""What the user asked for: the options of one run, and the part of them that a venv remembers."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from studio_installer.model.arch import normal_arch
from studio_installer.model.credentials import without_credentials
from studio_installer.model.errors import InputError
from studio_installer.model.names import normalize


class Request(NamedTuple):
    """What to install and from where. Paths are absolute."""

    requirements: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    no_deps: tuple[str, ...] = ()
    add: tuple[str, ...] = ()
    gpus: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    rules: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    python: str | None = None
    backend: str = "auto"
    torch: str | None = None
    no_torch: bool = False
    index_url: str | None = None
    extra_index_url: tuple[str, ...] = ()
    index_strategy: str | None = None
    cooldown: str | None = None
    """A span of time, as it was written."""
    torch_index_url: str | None = None
    profile: str | None = None
    build_constraints: tuple[str, ...] = ()
    pre: bool = False
    exclude_newer: str | None = None
    """A moment in UTC, as ISO 8601 writes it."""
    community_wheels: bool = False
    verify: tuple[str, ...] = ()
    """Command lines that must exit 0 in the venv."""
    skip_checks: tuple[str, ...] = ()
    no_fallback: bool = False
    project: str | None = None
    extras: tuple[str, ...] = ()
    dependency_groups: tuple[str, ...] = ()
    lock: str | None = None
    """Like `project`, it is "none" once it has been taken back."""
    python_mirror: str | None = None
    python_list: str | None = None
    python_dir: str | None = None
    vendor_mirrors: dict[str, str] = {}
    """From a profile: mirrors of single vendor indexes, by the start of their `index_path`."""
    sole_torch_index: str | None = None
    """From a profile: the one index that torch may come from."""

    @property
    def group_names(self) -> tuple[str, ...]:
        """The groups of `--with`, one by one: each value may list several, with commas."""
        names = (name.strip().lower() for text in self.groups for name in text.split(","))
        return tuple(dict.fromkeys(names))

    @property
    def arch_names(self) -> tuple[str, ...]:
        """The architectures of `--gpu`, one by one, as the tables spell them."""
        names = (normal_arch(name) for text in self.gpus for name in text.split(","))
        return tuple(dict.fromkeys(names))


class RunOptions(NamedTuple):
    """What the flags and variables of one run say. `options.py` describes each."""

    command: str = "install"
    operand: str | None = None
    given: dict[str, Any] = {}
    """The fields of `Request` that were set in this run."""
    remove: tuple[str, ...] = ()
    reset: bool = False
    venv: str | None = None
    host: str | None = None
    more_hosts: tuple[str, ...] = ()
    check: bool = False
    cache_dir: str | None = None
    no_resolve: bool = False
    with_python: bool = False
    studio: str | None = None
    """The folder of a shipped install.py, which is the default project if it has our table."""
    offline: bool = False
    upgrade: bool = False
    retry_optional: bool = False
    even_if_running: bool = False
    deep: bool = False
    probe_timeout: float = 90.0
    json: bool = False
    progress: str = "auto"
    verbose: bool = False
    quiet: bool = False
    as_script: bool = False
    """Started as install.py, so the tools must be fetched, and the running venv is the target."""

    @property
    def program(self) -> str:
        """How the user starts us."""
        return "python install.py" if self.as_script else "studio-install"


def merge_request(saved: Request, given: Mapping[str, Any], remove: Iterable[str] = ()) -> Request:
    """Returns the saved request with what was given in its place. `--add` extends it instead."""
    added = tuple(given.get("add", ()))
    removed = set(map(_subject, remove))
    if strangers := removed - set(map(_subject, saved.add)):
        message = f"--remove takes back an --add, and {min(strangers)} was not added that way."
        raise InputError(message, "`explain NAME` says why a package is there.")
    # Adding `x==2` after `x==1` is a change of mind, not a conflict.
    gone = removed | set(map(_subject, added))
    kept = tuple(line for line in saved.add if _subject(line) not in gone)
    return saved._replace(**{**given, "add": kept + added})


def is_project_file(path: str) -> bool:
    """Whether a file that `-r` names is a project's."""
    return Path(path).name == "pyproject.toml"


def is_lock_file(path: str) -> bool:
    """Whether a file that `-r` names is a lock."""
    return is_uv_lock(path) or re.fullmatch(r"pylock(\..+)?\.toml", Path(path).name) is not None


def is_uv_lock(path: str) -> bool:
    """Whether a lock is in uv's own format."""
    return Path(path).name == "uv.lock"


def _subject(line: str) -> str:
    """Returns the package that an `--add` is about, or the whole line if that is not plain."""
    wheel = line.endswith(".whl") and re.match(r"([\w.]+)-\d", re.split(r"[/\\]", line)[-1])
    match = wheel or re.match(r"\s*([\w.-]+)\s*(?:$|[\[<>=!~;@(])", line)
    return normalize(match[1]) if match else without_credentials(line)
