"""Lays out one native tool in a staging folder: its files, its launchers and its start-up hook."""

import glob
import os
import posixpath
import shlex
from collections.abc import Container, Iterable, Iterator, Sequence
from importlib.metadata import Distribution
from pathlib import Path

from studio_installer.components.metadata import with_metadata
from studio_installer.model.errors import InputError
from studio_installer.model.installed import Dist
from studio_installer.model.layout import WINDOWS
from studio_installer.model.names import normalize, requirement_name
from studio_installer.model.tools import LockedTool, component_name
from studio_installer.model.wording import filled_in
from studio_installer.native_tools import conda
from studio_installer.native_tools.archives import make_links, unpack
from studio_installer.native_tools.launchers import VENV, Program, launcher_for, launcher_path
from studio_installer.native_tools.sources import ToolSources
from studio_installer.native_tools.startup_hook import hook_files
from studio_installer.util.files import is_link, make_executable, on_disk, walk
from studio_installer.util.space import require_space
from studio_installer.venv.distributions import is_bytecode

USUAL_GROWTH = 4
"""How many times larger than its archives a tool is, roughly."""
_SHARED_LIBRARIES = ("*.so*", "*.dylib", "*.dll")


def stage_tool(
    tool: LockedTool, staging: Path, root: Path, taken: Container[str], sources: ToolSources
) -> Dist:
    """Fetches a tool into a staging folder that is laid out like the venv at `root`.

    No launcher is written to a path that is `taken`, such as that of the venv's own `python`.
    """
    goal, run = sources.goal, sources.run
    archives = sources.fetch(tool)
    require_space([(staging, USUAL_GROWTH * sum(path.stat().st_size for path in archives))])
    run.events.working_on(f"unpacking {tool.name}")
    folder = staging / tool.folder
    folder.mkdir(parents=True)
    links: dict[str, str] = {}
    if tool.row.conda:
        conda.link(archives, folder, root / tool.folder, goal, sources.index, run)
    else:
        for file, archive in zip(tool.files, archives, strict=True):
            links |= unpack(archive, folder, file.only, run)
    make_links(links | _added_links(tool, folder), folder, f"The archive of {tool.name}")

    layout = _Layout(tool, staging, root, goal.site)
    written = {f"{goal.site}/{name}": content for name, content in layout.hook().items()}
    programs = {launcher_path(name): program for name, program in layout.programs().items()}
    if not programs:
        raise InputError(f"The tool's row '{tool.row.id}' finds no program.", "Correct `programs`.")
    launchers = {path: launcher_for(each) for path, each in programs.items() if path not in taken}
    for path, content in (written | launchers).items():
        (staging / path).parent.mkdir(parents=True, exist_ok=True)
        (staging / path).write_bytes(content)
    for path in launchers:
        make_executable(staging / path)
    paths = [path for path in walk(staging) if not is_bytecode(path)]
    links_made = {path for path in paths if is_link(on_disk(staging, path))}
    files = (path for path in paths if path not in links_made)
    return with_metadata(component_name(tool.name), "1", files, staging, goal.site, links_made)


def variables_of(tool: LockedTool, root: Path) -> dict[str, str]:
    """Returns the variables that a tool's row sets, for the venv at `root`."""
    places = {"tool": str(root / tool.folder), "venv": str(root)}
    return {name: filled_in(value, places) for name, value in tool.row.env.items()}


def _added_links(tool: LockedTool, folder: Path) -> dict[str, str]:
    """Returns the links that a row adds. A target may be a pattern, from the link's own folder."""
    links = {}
    for path, pattern in tool.row.links.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        targets = sorted(glob.glob(pattern, root_dir=(folder / path).parent))
        if targets and not os.path.lexists(folder / path):
            links[path] = Path(targets[0]).as_posix()
    return links


class _Layout:
    """Finds what a row's patterns match in an unpacked tool. Its paths start with `VENV`."""

    def __init__(self, tool: LockedTool, staging: Path, root: Path, site: str) -> None:
        self._row, self._root, self._site = tool.row, root, site
        self._folder = staging / tool.folder
        self._home = f"{VENV}/{tool.folder}"
        self._env = {name: self._filled(value) for name, value in tool.row.env.items()}

    def programs(self) -> dict[str, Program]:
        """Returns the tool's programs by name."""
        row = self._row
        found = {} if row.programs or row.commands else dict(self._commands_of_wheels())
        patterns = row.programs or (() if row.commands else ("*.data/scripts/*",))
        for path in self._matches(patterns):
            name = posixpath.basename(path)
            if (self._folder / path).is_file() and _can_be_started(name):
                found.setdefault(name.removesuffix(".exe"), self._program([f"{self._home}/{path}"]))
        for name, line in row.commands.items():
            found[name] = self._program([self._filled(word) for word in shlex.split(line)])
        if row.requirements and row.programs:
            named = {posixpath.basename(pattern) for pattern in row.programs}
            found |= {name: each for name, each in self._commands_of_wheels() if name in named}
        return found

    def hook(self) -> dict[str, bytes]:
        """Returns the files of the tool's start-up hook."""
        later = {name: self._paths(patterns) for name, patterns in self._row.preload_for.items()}
        return hook_files(self._row.name, self._env, self._paths(self._row.preload), later)

    def _commands_of_wheels(self) -> Iterator[tuple[str, Program]]:
        """Yields the console scripts of the wheels that the row itself names."""
        named = set(map(requirement_name, self._row.requirements))
        for info in sorted(self._folder.glob("*.dist-info")):
            if normalize(info.name.partition("-")[0]) not in named:
                continue
            for entry in Distribution.at(info).entry_points.select(group="console_scripts"):
                if entry.name == os.path.basename(entry.name):
                    yield entry.name, Program((self._home,), (), self._env, entry.value)

    def _program(self, words: Sequence[str]) -> Program:
        path = words[0].removeprefix(f"{self._home}/")
        # An archive that was made on Windows marks no file as executable.
        if path != words[0] and (self._folder / path).is_file():
            make_executable(self._folder / path)
        return Program(tuple(words), self._libraries_of(path), self._env)

    def _libraries_of(self, program: str) -> tuple[str, ...]:
        """Returns the row's `libraries` or, for an archive, the `lib` beside its `bin`."""
        if self._row.libraries is not None:
            return tuple(self._paths(self._row.libraries))
        beside = posixpath.join(posixpath.dirname(posixpath.dirname(program)), "lib")
        has_libraries = any(self._matches(f"{glob.escape(beside)}/{n}" for n in _SHARED_LIBRARIES))
        # Wheels and conda packages record where their libraries are.
        is_archive = not (self._row.conda or self._row.requirements)
        return (f"{self._home}/{beside}",) if has_libraries and is_archive else ()

    def _paths(self, patterns: Iterable[str]) -> list[str]:
        """Returns the matches in the tool's folder, or in site-packages after `{site}/`."""
        paths = []
        for pattern in patterns:
            if pattern.startswith("{site}/"):
                inside = glob.glob(filled_in(pattern, {"site": self._site}), root_dir=self._root)
                paths += [f"{VENV}/{Path(path).as_posix()}" for path in sorted(inside)]
            else:
                paths += [f"{self._home}/{path}" for path in self._matches([pattern])]
        return paths

    def _matches(self, patterns: Iterable[str]) -> Iterator[str]:
        for pattern in patterns:
            found = glob.glob(pattern, root_dir=self._folder)
            yield from (Path(path).as_posix() for path in sorted(found))

    def _filled(self, text: str) -> str:
        return filled_in(text, {"tool": self._home})


def _can_be_started(name: str) -> bool:
    if WINDOWS:
        return name.endswith((".exe", ".py"))
    return not name.endswith((".so", ".dylib", ".dll")) and ".so." not in name
