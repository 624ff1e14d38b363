"""What the user asked for: the options of one run, and the part of them that a venv remembers."""

import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from studio_installer.model.arch import normal_arch
from studio_installer.model.flags import Flag, Group, flags_of

Texts = tuple[str, ...]
_repeatable = partial(Flag, has_variable=False)


class Request(NamedTuple):
    """What to install and from where. A venv remembers it. Paths are absolute.

    To add a remembered option, add one field here, and run `python scripts/regenerate.py`.
    """

    requirements: Annotated[
        Texts,
        _repeatable(
            "stack", "-r --requirement FILE", "install this, not the default stack", "path"
        ),
    ] = ()
    project: Annotated[
        str | None,
        Flag("stack", "--project DIR", "install the project in DIR/pyproject.toml", "path-or-none"),
    ] = None
    """Like `lock`, this is "none" if the user has switched it off."""
    extras: Annotated[
        Texts, _repeatable("stack", "--extra NAME", "an extra of the project", "name")
    ] = ()
    dependency_groups: Annotated[
        Texts, _repeatable("stack", "--group NAME", "a dependency group of the project", "name")
    ] = ()
    lock: Annotated[
        str | None,
        Flag("stack", "--lock FILE", "install exactly a pylock.toml or a uv.lock", "path-or-none"),
    ] = None
    add: Annotated[
        Texts,
        _repeatable(
            "stack",
            "--add REQUIREMENT",
            "one more package, a pin, a git URL or a folder",
            "requirement",
        ),
    ] = ()
    removed: Texts = ()
    """The packages of the default stack that `remove` has taken out."""
    no_default_stack: Annotated[
        bool, Flag("stack", "--no-default-stack", "install only torch and what is added")
    ] = False
    groups: Annotated[
        Texts, _repeatable("stack", "--with GROUP", "an optional group, such as vision", "name")
    ] = ()
    tools: Annotated[
        Texts,
        _repeatable("stack", "--tool NAME", "a native tool, such as ffmpeg, or none", "lower-case"),
    ] = ()
    constraints: Annotated[
        Texts, _repeatable("stack", "-c --constraint FILE", "constrain versions, as in pip", "path")
    ] = ()
    overrides: Annotated[
        Texts,
        _repeatable("stack", "--override FILE", "override versions that packages require", "path"),
    ] = ()
    no_deps: Annotated[
        Texts, _repeatable("stack", "--no-deps FILE", "install these without dependencies", "path")
    ] = ()
    build_constraints: Annotated[
        Texts,
        _repeatable("stack", "--build-constraint FILE", "constrain build dependencies", "path"),
    ] = ()
    pre: Annotated[bool, Flag("stack", "--pre", "allow pre-releases and nightly torch")] = False
    exclude_newer: Annotated[
        str | None,
        Flag(
            "stack",
            "--exclude-newer DATE",
            "ignore files uploaded after DATE (none is off)",
            "date-or-none",
        ),
    ] = None
    """A time in UTC, in ISO 8601 format."""
    backend: Annotated[
        str,
        Flag(
            "stack",
            "--backend NAME",
            "auto, cpu, cuda, rocm, xpu, mps, or a variant (cu128)",
            "lower-case",
        ),
    ] = "auto"
    torch: Annotated[
        str | None,
        Flag("stack", "--torch SPEC", "a version or range for torch"),
    ] = None
    no_torch: Annotated[bool, Flag("stack", "--no-torch", "leave torch out")] = False
    gpus: Annotated[
        Texts,
        _repeatable(
            "stack", "--gpu ARCH", "install for this GPU (sm_120), whatever is detected", "name"
        ),
    ] = ()
    python: Annotated[
        str | None,
        Flag(
            "stack",
            "--python VERSION",
            "the Python for a new venv: a version or a path",
            "path-or-name",
        ),
    ] = None
    rules: Annotated[Texts, Flag("stack", "--rules DIR", "a folder of your own rules", "path")] = ()
    profile: Annotated[
        str | None, Flag("stack", "--profile NAME", "a studio's own setup", "path-or-name")
    ] = None

    index_url: Annotated[
        str | None, Flag("sources", "-i --index-url URL", "the package index", "path")
    ] = None
    extra_index_url: Annotated[
        Texts,
        Flag("sources", "--extra-index-url URL", "one more index, which is searched first", "path"),
    ] = ()
    index_strategy: Annotated[
        str | None,
        Flag(
            "sources",
            "--index-strategy NAME",
            "unsafe-best-match merges indexes, as pip does",
            "index-strategy",
        ),
    ] = None
    cooldown: Annotated[
        str | None,
        Flag(
            "sources",
            "--cooldown DURATION",
            "avoid releases newer than this (24 hours; 0 is off)",
            "duration",
        ),
    ] = None
    find_links: Annotated[
        Texts, Flag("sources", "-f --find-links DIR", "a folder of wheels", "path")
    ] = ()
    torch_index_url: Annotated[
        str | None,
        Flag(
            "sources",
            "--torch-index-url URL",
            "a mirror of the torch indexes, or none",
            "path-or-none",
        ),
    ] = None
    tool_mirror: Annotated[
        str | None,
        Flag(
            "sources",
            "--tool-mirror URL",
            "a folder or server with the tools' archives, or none",
            "path-or-none",
        ),
    ] = None
    conda_channel: Annotated[
        str | None,
        Flag("sources", "--conda-channel URL", "a mirror of conda-forge, or none", "path-or-none"),
    ] = None
    community_wheels: Annotated[
        bool, Flag("sources", "--community-wheels", "also use extensions built by third parties")
    ] = False
    vendor_mirrors: dict[str, str] = {}
    """From a profile: mirrors of single vendor indexes, by the start of their `index_path`."""
    sole_torch_index: str | None = None
    """From a profile: the only index that torch may come from."""

    python_mirror: Annotated[
        str | None,
        Flag("pythons", "--python-mirror URL", "a mirror of Pythons, or none", "path-or-none"),
    ] = None
    python_list: Annotated[
        str | None,
        Flag(
            "pythons",
            "--python-list FILE",
            "use this list of Python downloads, not uv's",
            "path",
            is_advanced=True,
        ),
    ] = None
    python_dir: Annotated[
        str | None,
        Flag(
            "pythons",
            "--python-dir DIR",
            "where downloaded Pythons are kept",
            "path",
            is_advanced=True,
        ),
    ] = None

    verify: Annotated[
        Texts,
        _repeatable(
            "checks", "--verify COMMAND", "a command that must exit 0 in the venv", "command-line"
        ),
    ] = ()
    skip_checks: Annotated[
        Texts, _repeatable("checks", "--skip-check ID", "leave out a capability's check", "name")
    ] = ()
    no_fallback: Annotated[
        bool, Flag("checks", "--no-fallback", "fail rather than try older releases")
    ] = False

    from_table: Texts = ()
    """The fields whose values are the studio's. They are read anew by each run."""
    overruled_keys: Texts = ()
    """The fields that the user has set to their default, against the studio's table."""

    @property
    def users_own(self) -> "Request":
        """This request without what the studio's table has put into it."""
        defaults = {name: Request._field_defaults[name] for name in self.from_table}
        return self._replace(**defaults, from_table=())

    @property
    def table_options(self) -> dict[str, Any]:
        """What the studio's table has put into this request."""
        return {name: getattr(self, name) for name in self.from_table}

    @property
    def release_limits(self) -> tuple[bool, str | None]:
        """The options that decide which releases may be chosen at all."""
        return self.pre, self.exclude_newer

    def without(self, group: Group) -> "Request":
        """Returns this request with the defaults for the options of one group."""
        names = [name for name, flag in flags_of(Request).items() if flag.group == group]
        return self._replace(**{name: Request._field_defaults[name] for name in names})

    @property
    def group_names(self) -> tuple[str, ...]:
        """The groups given with `--with`, with comma-separated values split up."""
        names = (name.strip().lower() for text in self.groups for name in text.split(","))
        return tuple(dict.fromkeys(names))

    @property
    def arch_names(self) -> tuple[str, ...]:
        """The architectures given with `--gpu`, split at commas and normalized."""
        names = (normal_arch(name) for text in self.gpus for name in text.split(","))
        return tuple(dict.fromkeys(names))


class RunOptions(NamedTuple):
    """The command and the options of one run. A venv remembers only those in `given`."""

    command: str = "install"
    operands: Texts = ()
    given: dict[str, Any] = {}
    """The fields of `Request` that were set in this run."""
    editable: Annotated[
        Texts, _repeatable("stack", "-e --editable DIR", "add a folder as an editable", "editable")
    ] = ()
    remove: Annotated[
        Texts, _repeatable("stack", "--remove NAME", "as the command `remove`", "requirement")
    ] = ()
    reset: Annotated[bool, Flag("stack", "--reset", "forget the remembered options")] = False
    venv: Annotated[
        str | None,
        Flag(
            "run", "--venv DIR", "the target (default: the running venv, or ./studio-env)", "path"
        ),
    ] = None
    upgrade: Annotated[
        bool,
        Flag("run", "-U --upgrade", "move to the newest versions allowed"),
    ] = False
    retry_optional: Annotated[
        bool,
        Flag(
            "run", "--retry-optional", "try again for packages that were left out", is_advanced=True
        ),
    ] = False
    even_if_running: Annotated[
        bool, Flag("run", "--even-if-running", "replace packages even while jobs use the venv")
    ] = False
    wait: Annotated[
        float | None,
        Flag("run", "--wait SECONDS", "wait this long for another run, or for jobs", "wait"),
    ] = None
    deep: Annotated[bool, Flag("run", "--deep", "hash every file and verify again")] = False
    offline: Annotated[bool, Flag("run", "--offline", "use folders and the cache only")] = False
    cache_dir: Annotated[
        str | None, Flag("run", "--cache-dir DIR", "where every cache is kept", "path")
    ] = None
    host: Annotated[
        str | None, Flag("run", "--host FILE", "for the machine that `detect` described in FILE")
    ] = None
    check: Annotated[
        bool, Flag("run", "--check", "only say whether it is out of date", in_api=False)
    ] = False
    no_resolve: Annotated[
        bool, Flag("run", "--no-resolve", "do not resolve, and contact no index")
    ] = False
    with_python: Annotated[
        bool, Flag("run", "--with-python", "include a Python too", in_api=False)
    ] = False
    outdated: Annotated[
        bool,
        Flag("run", "--outdated", "show newer releases, and what holds each back", in_api=False),
    ] = False
    repair: Annotated[
        bool, Flag("run", "--repair", "mend a venv that is new to the installer, too", in_api=False)
    ] = False
    yes: Annotated[
        bool, Flag("run", "--yes", "really delete", has_variable=False, in_api=False)
    ] = False
    probe_timeout: Annotated[
        float,
        Flag(
            "run",
            "--probe-timeout S",
            "seconds a check may show no progress (default 90)",
            "seconds",
            is_advanced=True,
        ),
    ] = 90.0
    json: Annotated[bool, Flag("output", "--json", "JSON Lines on stdout", in_api=False)] = False
    progress: Annotated[
        str,
        Flag("output", "--progress MODE", "auto, plain or tauri", "progress-mode", in_api=False),
    ] = "auto"
    verbose: Annotated[bool, Flag("output", "-v --verbose", "more output", in_api=False)] = False
    quiet: Annotated[bool, Flag("output", "-q --quiet", "less output", in_api=False)] = False
    added_files: Texts = ()
    """The files of `add -r`, whose lines are added to the request."""
    typed: Texts = ()
    """This run's own options, except --venv, as words that would repeat them from any folder."""
    more_hosts: Texts = ()
    """The value of each --host after the first."""
    ignored_flags: Texts = ()
    """The flags on the command line that have no effect on this command."""
    studio: str | None = None
    """The folder of a shipped install.py.

    It is the default project if its pyproject.toml has `[tool.studio-installer]`.
    """
    own_venv: str | None = None
    """The venv whose own `studio-install` this is."""
    owns_process: bool = False
    """True on the command line. Under the API, the process and its signals are the caller's."""
    as_script: bool = False
    """True if started as install.py: the tools are fetched, and the running venv is the target."""

    @property
    def seconds_for_runs(self) -> float:
        """How long to wait for another run on the venv. Jobs that start together use `run`."""
        if self.wait is not None:
            return self.wait
        return 3600.0 if self.command == "run" else 0.0

    @property
    def seconds_for_jobs(self) -> float:
        """How long to wait for the jobs in the venv to end."""
        return 0.0 if self.command == "run" else self.wait or 0.0

    @property
    def operand(self) -> str:
        """The operand of a command that takes exactly one."""
        return self.operands[0]

    @property
    def program(self) -> str:
        """The command that starts the installer, for use in messages."""
        return "python install.py" if self.as_script and not self.own_venv else "studio-install"


def is_project_file(path: str) -> bool:
    """Whether a file given with `-r` is a pyproject.toml."""
    return Path(path).name == "pyproject.toml"


def is_lock_file(path: str) -> bool:
    """Whether a file given with `-r` is a lock file."""
    return is_uv_lock(path) or re.fullmatch(r"pylock(\..+)?\.toml", Path(path).name) is not None


def is_uv_lock(path: str) -> bool:
    """Whether a lock file is in uv's own format."""
    return Path(path).name == "uv.lock"


def mirror_fields(entries: Iterable[str]) -> dict[str, Any]:
    """Converts a profile's `index_mirrors` to two fields of a request.

    Each entry is `PREFIX=URL`, and the prefix `*` specifies the only index for torch.
    """
    mirrors = {}
    for entry in entries:
        prefix, _, url = entry.partition("=")
        mirrors[prefix] = url
    return {"sole_torch_index": mirrors.pop("*", None), "vendor_mirrors": mirrors}
