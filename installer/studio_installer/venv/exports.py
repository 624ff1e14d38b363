"""Reads what a distribution's RECORD does not show: an editable's modules, and entry points."""

import glob
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from studio_installer.model.installed import Addition, Dist, Exports
from studio_installer.model.layout import SCRIPTS
from studio_installer.model.metadata import optional_dependencies
from studio_installer.model.urls import local_path
from studio_installer.util.files import read_or_empty
from studio_installer.venv.hooks import is_read_at_start

_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
# Matches a module and its location in the import hooks of setuptools and of `editables`.
_MAPPED = re.compile(
    r"(?m)(?:^MAPPING[^{\n]*\{|, |map_module\()"
    r"""['"](?P<module>[\w.]+)['"][:,] ['"](?P<place>[^'"\n]*)"""
)


def read_exports(root: Path, dist: Dist) -> Exports:
    """Returns a distribution's console scripts, its extras' packages, and an editable's modules."""
    optional = optional_dependencies(read_or_empty(root / dist.info / "METADATA"))
    exports = Exports(_commands(root / dist.info), optional=optional)
    if not is_editable(root, dist):
        return exports
    in_site = [root / path for path in dist.files if path.rpartition("/")[0] == dist.site]
    paths = []
    for path in in_site:
        if path.suffix == ".py":
            hook = read_or_empty(path).decode("utf-8", "replace")
            for module, _ in _MAPPED.findall(hook):
                paths.append(f"{module.replace('.', '/')}/__init__.py")
    pth_files = [path for path in in_site if path.suffix == ".pth"]
    for pth_file in pth_files:
        for folder in _folders_in(pth_file):
            if folder.exists():
                paths += _sources_in(folder, dist.name)
            else:
                paths.append(f"{dist.name.replace('-', '_')}.py")
    return exports._replace(is_editable=True, source_paths=tuple(paths))


def read_addition(root: Path, dist: Dist) -> Addition:
    """Returns the ways in which other code could end up loading a newly installed distribution.

    Those are its top-level modules, its scripts, and any start-up hook or plug-in entry point.
    """
    inside = (
        path.removeprefix(f"{dist.site}/")
        for path in dist.files
        if path.startswith(f"{dist.site}/")
    )
    tops = {path.partition("/")[0] for path in inside} - {"__pycache__"}
    modules = frozenset(top.partition(".")[0] for top in tops if not top.endswith(".dist-info"))
    has_hook = any(map(is_read_at_start, tops))
    entries = read_or_empty(root / dist.info / "entry_points.txt").decode("utf-8", "replace")
    groups = set(re.findall(r"(?m)^\s*\[(.+)\]", entries)) - {"console_scripts", "gui_scripts"}
    programs = frozenset(Path(path).stem for path in dist.files if path.startswith(f"{SCRIPTS}/"))
    return Addition(dist.name, modules, programs, loads_unasked=has_hook or bool(groups))


def is_editable(root: Path, dist: Dist) -> bool:
    """Whether a distribution is an editable install, according to its `direct_url.json`."""
    origin = read_or_empty(root / dist.info / "direct_url.json")
    return re.search(rb'"editable":\s*true', origin) is not None


def origin_of(root: Path, dist: Dist) -> str | None:
    """Returns the direct URL that a distribution was installed from, or None if it has none."""
    try:
        return str(json.loads(read_or_empty(root / dist.info / "direct_url.json"))["url"])
    except (ValueError, LookupError, TypeError):
        return None


def editable_folder(root: Path, dist: Dist) -> Path | None:
    """Returns the project folder of an editable install, or None for any other distribution."""
    return local_path(origin_of(root, dist) or "") if is_editable(root, dist) else None


def lost_targets(site: Path, name: str) -> int:
    """Counts the missing paths that a `.pth` file or an editable's import hook points at."""
    if name.endswith(".pth"):
        targets = list(_folders_in(site / name))
    elif name.startswith("_") and name.endswith(".py") and "editable" in name:
        text = read_or_empty(site / name).decode("utf-8", "replace")
        targets = [Path(match["place"]) for match in _MAPPED.finditer(text)]
    else:
        return 0
    return sum(
        not os.path.exists(target) and not os.path.exists(f"{target}.py") for target in targets
    )


def _commands(info: Path) -> dict[str, str]:
    from importlib.metadata import PathDistribution

    try:
        entries = list(PathDistribution(info).entry_points)
    except (OSError, ValueError, TypeError):
        return {}
    # A script that depends on an extra may fail to load without it, so it is skipped.
    return {
        entry.name: entry.value
        for entry in entries
        if entry.group == "console_scripts" and "[" not in entry.value
    }


def _folders_in(pth: Path) -> Iterator[Path]:
    for line in os.fsdecode(read_or_empty(pth)).splitlines():
        if line.strip() and not line.startswith(("#", "import ", "import\t")):
            yield pth.parent / line.rstrip()


def _sources_in(folder: Path, name: str) -> list[str]:
    """Returns the importable packages and modules in a folder, leaving out likely scripts."""
    is_project_root = any((folder / file).exists() for file in _PROJECT_FILES)
    as_module, as_namespace = name.replace("-", "_"), name.replace("-", "/")
    patterns = ["*/__init__.py", f"{as_module}.py", f"{as_namespace}/__init__.py"]
    if not is_project_root:
        patterns.append("*/*/__init__.py")
    found = [path for pattern in patterns for path in glob.glob(pattern, root_dir=folder)]
    if not found and not is_project_root:
        modules = glob.glob("*.py", root_dir=folder)
        if len(modules) == 1:
            found = modules
    return [Path(path).as_posix() for path in found]
