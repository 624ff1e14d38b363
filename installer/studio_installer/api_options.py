"""The options of the Python API. Written by scripts/regenerate.py: do not edit."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

Text = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Options:
    """The command line's options. One that is left out comes from its variable, then from the venv.

    Note that `groups` is --with, and that --group is `dependency_groups`. For a switch that the
    venv remembers, False switches it off, and None leaves it as it is.
    """

    requirements: Sequence[Text] | Text = ()
    """--requirement: install this, not the default stack"""
    project: Text | None = None
    """--project: install the project in DIR/pyproject.toml"""
    extras: Sequence[Text] | Text = ()
    """--extra: an extra of the project"""
    dependency_groups: Sequence[Text] | Text = ()
    """--group: a dependency group of the project"""
    lock: Text | None = None
    """--lock: install exactly a pylock.toml or a uv.lock"""
    add: Sequence[Text] | Text = ()
    """--add: one more package, a pin, a git URL or a folder"""
    no_default_stack: bool | None = None
    """--no-default-stack: install only torch and what is added"""
    groups: Sequence[Text] | Text = ()
    """--with: an optional group, such as vision"""
    tools: Sequence[Text] | Text = ()
    """--tool: a native tool, such as ffmpeg, or none"""
    constraints: Sequence[Text] | Text = ()
    """--constraint: constrain versions, as in pip"""
    overrides: Sequence[Text] | Text = ()
    """--override: override versions that packages require"""
    no_deps: Sequence[Text] | Text = ()
    """--no-deps: install these without dependencies"""
    build_constraints: Sequence[Text] | Text = ()
    """--build-constraint: constrain build dependencies"""
    pre: bool | None = None
    """--pre: allow pre-releases and nightly torch"""
    exclude_newer: Text | None = None
    """--exclude-newer: ignore files uploaded after DATE (none is off)"""
    backend: Text | None = None
    """--backend: auto, cpu, cuda, rocm, xpu, mps, or a variant (cu128)"""
    torch: Text | None = None
    """--torch: a version or range for torch"""
    no_torch: bool | None = None
    """--no-torch: leave torch out"""
    gpus: Sequence[Text] | Text = ()
    """--gpu: install for this GPU (sm_120), whatever is detected"""
    python: Text | None = None
    """--python: the Python for a new venv: a version or a path"""
    rules: Sequence[Text] | Text = ()
    """--rules: a folder of your own rules"""
    profile: Text | None = None
    """--profile: a studio's own setup"""
    index_url: Text | None = None
    """--index-url: the package index"""
    extra_index_url: Sequence[Text] | Text = ()
    """--extra-index-url: one more index, which is searched first"""
    index_strategy: Text | None = None
    """--index-strategy: unsafe-best-match merges indexes, as pip does"""
    cooldown: str | int | None = None
    """--cooldown: avoid releases newer than this (24 hours; 0 is off)"""
    find_links: Sequence[Text] | Text = ()
    """--find-links: a folder of wheels"""
    torch_index_url: Text | None = None
    """--torch-index-url: a mirror of the torch indexes, or none"""
    tool_mirror: Text | None = None
    """--tool-mirror: a folder or server with the tools' archives, or none"""
    conda_channel: Text | None = None
    """--conda-channel: a mirror of conda-forge, or none"""
    community_wheels: bool | None = None
    """--community-wheels: also use extensions built by third parties"""
    python_mirror: Text | None = None
    """--python-mirror: a mirror of Pythons, or none"""
    python_list: Text | None = None
    """--python-list: use this list of Python downloads, not uv's"""
    python_dir: Text | None = None
    """--python-dir: where downloaded Pythons are kept"""
    verify: Sequence[Text] | Text = ()
    """--verify: a command that must exit 0 in the venv"""
    skip_checks: Sequence[Text] | Text = ()
    """--skip-check: leave out a capability's check"""
    no_fallback: bool | None = None
    """--no-fallback: fail rather than try older releases"""
    editable: Sequence[Text] | Text = ()
    """--editable: add a folder as an editable"""
    remove: Sequence[Text] | Text = ()
    """--remove: as the command `remove`"""
    reset: bool = False
    """--reset: forget the remembered options"""
    venv: Text | None = None
    """--venv: the target (default: the running venv, or ./studio-env)"""
    upgrade: bool = False
    """--upgrade: move to the newest versions allowed"""
    retry_optional: bool = False
    """--retry-optional: try again for packages that were left out"""
    even_if_running: bool = False
    """--even-if-running: replace packages even while jobs use the venv"""
    wait: str | int | None = None
    """--wait: wait this long for another run, or for jobs"""
    deep: bool = False
    """--deep: hash every file and verify again"""
    offline: bool = False
    """--offline: use folders and the cache only"""
    cache_dir: Text | None = None
    """--cache-dir: where every cache is kept"""
    host: Text | None = None
    """--host: for the machine that `detect` described in FILE"""
    no_resolve: bool = False
    """--no-resolve: do not resolve, and contact no index"""
    probe_timeout: str | int | None = None
    """--probe-timeout: seconds a check may show no progress (default 90)"""
