"""What the user asked for: the options of one run, and the part of them that a venv remembers."""

import re
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from studio_installer.model.arch import normal_arch
from studio_installer.model.credentials import without_credentials
from studio_installer.model.errors import InputError
from studio_installer.model.flags import Flag, Group, flags_of
from studio_installer.model.names import normalize

Texts = tuple[str, ...]
_repeatable = partial(Flag, has_variable=False)


class Request(NamedTuple):
    """What to install and from where. A venv remembers it. Paths are absolute.

    To add a remembered option, add one field here, and run `python scripts/regenerate.py`.
    """

    requirements: Annotated[
        Texts,
        _repeatable("stack", "-r --requirement FILE", "in place of the default stack", "path"),
    ] = ()
    project: Annotated[
        str | None,
        Flag("stack", "--project DIR", "the project in DIR/pyproject.toml", "path-or-none"),
    ] = None
    """Like `lock`, it is "none" once the user has switched it off."""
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
        Texts, _repeatable("stack", "--add REQUIREMENT", "one more package", "requirement")
    ] = ()
    groups: Annotated[
        Texts, _repeatable("stack", "--with GROUP", "an optional group, such as vision", "name")
    ] = ()
    constraints: Annotated[
        Texts, _repeatable("stack", "-c --constraint FILE", "limits on versions, as in pip", "path")
    ] = ()
    overrides: Annotated[
        Texts, _repeatable("stack", "--override FILE", "replaces what packages declare", "path")
    ] = ()
    no_deps: Annotated[
        Texts, _repeatable("stack", "--no-deps FILE", "to install without dependencies", "path")
    ] = ()
    build_constraints: Annotated[
        Texts, _repeatable("stack", "--build-constraint FILE", "limits for builds only", "path")
    ] = ()
    pre: Annotated[bool, Flag("stack", "--pre", "allow pre-releases and nightly torch")] = False
    exclude_newer: Annotated[
        str | None,
        Flag("stack", "--exclude-newer DATE", "leave out later uploads, or none", "date-or-none"),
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
    torch: Annotated[str | None, Flag("stack", "--torch SPEC", "a version or range for torch")] = (
        None
    )
    no_torch: Annotated[bool, Flag("stack", "--no-torch", "leave torch out")] = False
    gpus: Annotated[
        Texts,
        _repeatable(
            "stack", "--gpu ARCH", "install for sm_120, gfx1151, ... whatever is detected", "name"
        ),
    ] = ()
    python: Annotated[
        str | None, Flag("stack", "--python VERSION", "for a new venv; or a path", "path-or-name")
    ] = None
    rules: Annotated[Texts, Flag("stack", "--rules DIR", "your own rules", "path")] = ()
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
            "prefer releases this old (24 hours; 0 is off)",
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
    community_wheels: Annotated[
        bool, Flag("sources", "--community-wheels", "also take extensions that others built")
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
            "in place of uv's list of Pythons",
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

    def without(self, group: Group) -> "Request":
        """Returns this request with the defaults for the options of one group."""
        names = [name for name, flag in flags_of(Request).items() if flag.group == group]
        return self._replace(**{name: Request._field_defaults[name] for name in names})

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
    """The command and the options of one run. A venv remembers only those in `given`."""

    command: str = "install"
    operand: str | None = None
    given: dict[str, Any] = {}
    """The fields of `Request` that were set in this run."""
    remove: Annotated[
        Texts, _repeatable("stack", "--remove NAME", "undo an earlier --add", "name")
    ] = ()
    reset: Annotated[bool, Flag("stack", "--reset", "forget the remembered options")] = False
    venv: Annotated[
        str | None,
        Flag(
            "run", "--venv DIR", "the target (default: the running venv, or ./studio-env)", "path"
        ),
    ] = None
    upgrade: Annotated[bool, Flag("run", "--upgrade", "move to the newest versions allowed")] = (
        False
    )
    retry_optional: Annotated[
        bool, Flag("run", "--retry-optional", "try again for packages that were left out")
    ] = False
    even_if_running: Annotated[
        bool, Flag("run", "--even-if-running", "replace packages under running jobs")
    ] = False
    deep: Annotated[bool, Flag("run", "--deep", "hash every file and verify again")] = False
    offline: Annotated[bool, Flag("run", "--offline", "use folders and the cache only")] = False
    cache_dir: Annotated[
        str | None, Flag("run", "--cache-dir DIR", "where every cache is kept", "path")
    ] = None
    host: Annotated[
        str | None, Flag("run", "--host FILE", "for the machine that `detect` described in FILE")
    ] = None
    check: Annotated[
        bool, Flag("run", "--check", "write nothing, and exit 1 if the file is stale", in_api=False)
    ] = False
    no_resolve: Annotated[bool, Flag("run", "--no-resolve", "ask no index")] = False
    with_python: Annotated[
        bool, Flag("run", "--with-python", "include a Python too", in_api=False)
    ] = False
    probe_timeout: Annotated[
        float,
        Flag(
            "run",
            "--probe-timeout S",
            "seconds of silence allowed in verification (default 90)",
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
    more_hosts: Texts = ()
    """Each --host after the first."""
    ignored_flags: Texts = ()
    """The flags on the command line that have no effect on this command."""
    studio: str | None = None
    """The folder of a shipped install.py, which is the default project if it has our table."""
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


def mirror_fields(entries: Iterable[str]) -> dict[str, Any]:
    """Returns the two fields of a request that a profile's `index_mirrors` stands for.

    Each entry is `PREFIX=URL`, and the prefix `*` names the only index for torch.
    """
    mirrors = {}
    for entry in entries:
        prefix, _, url = entry.partition("=")
        mirrors[prefix] = url
    return {"sole_torch_index": mirrors.pop("*", None), "vendor_mirrors": mirrors}
