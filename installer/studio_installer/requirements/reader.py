"""Reads requirements files as pip does, and records the file and line of every entry.

pip's own parser is private, and takes too long to import for a rerun on a healthy venv.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from studio_installer.model.credentials import (
    escape_userinfo,
    without_credentials,
    without_userinfo,
)
from studio_installer.model.errors import InputError, MissingFileError
from studio_installer.model.host import Host
from studio_installer.model.markers import marker_environment
from studio_installer.model.requirements import FileLines, Line, Requirement
from studio_installer.model.secrets import PLACEHOLDER, expand, sounds_secret, unset_variable
from studio_installer.model.sources import NamedSource, SourceOptions, from_pip_option, joined
from studio_installer.model.urls import is_url, local_path
from studio_installer.requirements.line import EXAMPLE, is_requirement, locate, parse_line, unquoted
from studio_installer.requirements.other_tools import refuse_other_tools_file
from studio_installer.util.hashes import sha256_of_text
from studio_installer.util.pasted import plain
from studio_installer.util.text import peek_at, read_text

MAX_INCLUDE_DEPTH = 32
MAX_LINE = 200_000

_ALIASES = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-i": "--index-url",
    "-f": "--find-links",
    "--pypi-url": "--index-url",
}
_LOCATIONS = ("--index-url", "--extra-index-url", "--find-links")
_WITH_VALUE = (
    *_LOCATIONS,
    "--trusted-host",
    "--only-binary",
    "--no-binary",
    "--all-releases",
    "--only-final",
    "--use-feature",
)
_SWITCHES = ("--no-index", "--pre", "--prefer-binary", "--require-hashes", "--no-require-hashes")


_SOURCE_OPTION = re.compile(
    r"(?<=\S)\s(?P<option>-i|-f|--index-url|--extra-index-url|--find-links|--trusted-host)"
    r"[\s=]+(?P<value>\S+)"
)
# What `pip freeze` prints for a package from conda.
_CONDA_BUILD = re.compile(r"[_-]\d{13}/work(/|$)")


class _Include(NamedTuple):
    """The line by which one file includes another."""

    real_path: str
    origin: str


class RequirementsReader:
    """Collects the requirements, constraints and source options in a set of files, for one host."""

    def __init__(
        self, host: Host, environ: Mapping[str, str], installed: Iterable[Requirement] = ()
    ) -> None:
        """A local wheel or folder of an `installed` requirement is accepted even if it is gone."""
        self._stamps = {item.url: item.stamp for item in installed if item.url}
        self.markers = marker_environment(host)
        self._environ = environ
        self._remembered: FileLines = {}
        self._seen_requirements: set[str] = set()
        self._seen_constraints: set[str] = set()
        self.constraints: list[Requirement] = []
        self._options: list[SourceOptions] = []
        self.files: dict[str, tuple[Line, ...]] = {}
        self.gone: list[str] = []
        """The files that no longer exist, whose saved lines were used instead."""
        self.empty: list[str] = []
        self.portable_lines: list[str] = []
        """The files' requirements as written, but with absolute paths. Constraints are left out."""
        self.constraint_files: list[str] = []
        self.warnings: list[str] = []

    @property
    def sources(self) -> SourceOptions:
        """The source options from all the files and lines that have been read."""
        return joined(self._options)

    def read(
        self, paths: Iterable[str], remembered: FileLines | None = None
    ) -> tuple[Requirement, ...]:
        """Returns the files' requirements. For a missing file, its `remembered` lines are used."""
        self._remembered = remembered or {}
        self._seen_requirements = set()
        return tuple(item for path in paths for item in self._file(path, (), constraints=False))

    def read_constraints(self, paths: Iterable[str], remembered: FileLines | None = None) -> None:
        """Adds the files' lines to `constraints`."""
        self._remembered = remembered or {}
        for path in paths:
            self._add_constraints(path, ())

    def line(self, text: str, origin: str, folder: str = "") -> Requirement | None:
        """Returns one line's requirement, or None if its marker is false for this host."""
        written = text
        text = self.expanded(written)
        requirement = parse_line(_SOURCE_OPTION.sub("", plain(text)), origin, folder, self.markers)
        if requirement is not None:
            for match in _SOURCE_OPTION.finditer(plain(text)):
                self._add_option_beside_requirement(
                    match["option"], match["value"], requirement.name, origin, folder
                )
        if requirement is None or requirement.url is None:
            return requirement
        if (path := local_path(requirement.url)) is None:
            return requirement._replace(stamp=self._stamp_of_variables(written, requirement.url))
        if os.path.exists(path):
            editable = requirement.editable and path.is_dir()
            return requirement._replace(editable=editable, stamp=source_stamp(path))
        if requirement.url in self._stamps:
            return requirement._replace(stamp=self._stamps[requirement.url])
        if requirement.name and _CONDA_BUILD.search(path.as_posix()):
            self.warnings.append(
                f"{origin}: conda built {requirement.name} at that path, which does not exist "
                "here, so it is installed by name."
            )
            return requirement._replace(url=None, editable=False)
        fix = "Correct the path. If it is from another machine's freeze, give name==version."
        raise InputError(f"{origin}: {path} does not exist.", fix)

    def _add_option(self, option: str, value: str, origin: str, folder: str) -> None:
        value = locate(value, folder) if option in _LOCATIONS else value
        self._options.append(from_pip_option(option, value, origin))

    def _add_option_beside_requirement(
        self, option: str, value: str, name: str, origin: str, folder: str
    ) -> None:
        """Applies a source option that follows a requirement on the same line.

        pip ignores such an option, but the package could then come from someone else. The index is
        meant for that line, so it is added to the general index and does not replace it.
        """
        option, value = _ALIASES.get(option, option), unquoted(value)
        if option in ("--index-url", "--extra-index-url"):
            extra = NamedSource("extra", locate(value, folder), origin)
            first = [extra._replace(role="first", packages=(name,))] if name else []
            self._options.append(SourceOptions((*first, extra)))
        else:
            self._add_option(option, value, origin, folder)

    def _add_constraints(self, path: str, includes: tuple[_Include, ...]) -> None:
        # Read to the end first: the file may include others, which append to the same list.
        constraints = list(self._file(path, includes, constraints=True))
        self.constraints += constraints
        self.constraint_files.append(path)

    def _file(
        self, location: str, includes: tuple[_Include, ...], *, constraints: bool
    ) -> Iterator[Requirement]:
        path = _checked_path(location, includes)
        refuse_other_tools_file(Path(path))
        real_path = os.path.realpath(path)
        seen = self._seen_constraints if constraints else self._seen_requirements
        if real_path in seen:
            return
        seen.add(real_path)
        folder = os.path.dirname(path)
        for number, written in self._lines(path, includes):
            origin = f"{path}, line {number}"
            text = self.expanded(written)
            if is_requirement(text):
                requirement = self.line(written, origin, folder)
                if not constraints:
                    self.portable_lines.append(_portable(written, requirement))
                if requirement:
                    yield requirement
                continue
            deeper = (*includes, _Include(real_path, origin))
            for option, value in _split_options(text, origin):
                if option == "--requirement":
                    yield from self._file(locate(value, folder), deeper, constraints=constraints)
                elif option == "--constraint":
                    self._add_constraints(locate(value, folder), deeper)
                else:
                    self._add_option(option, value, origin, folder)

    def _lines(self, path: str, includes: tuple[_Include, ...]) -> tuple[Line, ...]:
        try:
            content = read_text(path)
        except InputError as error:
            if isinstance(error, MissingFileError) and path in self._remembered:
                self.gone.append(path)
                self.files[path] = self._remembered[path]
                return self.files[path]
            raise InputError(
                _included_at(includes) + error.message, _fix_for(path, error)
            ) from error
        self.files[path] = tuple(_logical_lines(plain(content), path))
        if not self.files[path]:
            self.empty.append(path)
        return self.files[path]

    def expanded(self, text: str) -> str:
        """Returns a line or a URL with its `${NAME}` variables expanded."""
        return escape_userinfo(expand(text, self._environ))

    def _stamp_of_variables(self, written: str, url: str) -> str:
        """Returns a short hash of the values of a URL's variables, since these are not saved.

        Secrets are left out, because a new password does not mean a different file. If a variable
        is unset, the previous stamp is returned.
        """
        if unset_variable(url):
            return self._stamps.get(without_credentials(url), "")
        names = PLACEHOLDER.findall(without_userinfo(written))
        values = [self._environ.get(name) for name in names if not sounds_secret(name)]
        return sha256_of_text(ascii(values))[:6] if values else ""


def _portable(written: str, requirement: Requirement | None) -> str:
    """Returns a line that means the same outside its file."""
    return requirement.line if requirement and local_path(requirement.url or "") else written


def _included_at(includes: tuple[_Include, ...]) -> str:
    """Returns a message prefix that gives the line which included the file, if there is one."""
    return f"{includes[-1].origin}: " if includes else ""


def _fix_for(path: str, error: InputError) -> str:
    """Returns the error's fix, with a hint if the given path looks like a requirement."""
    name = os.path.basename(path)
    is_bare_name = re.fullmatch(r"[\w-]+", name) and not os.path.isfile(path)
    if is_bare_name or re.search(r"[<>=\[]|\.(whl|tar\.gz|zip)$", name):
        hint = f"This takes a file. If '{name}' is a requirement, put it in one, or use --add."
        return f"{hint} {error.fix}"
    return error.fix


def _checked_path(location: str, includes: tuple[_Include, ...]) -> str:
    """Returns a file's path. Raises if it is remote, part of a cycle or nested too deeply."""
    if name := unset_variable(location):
        raise InputError(
            f"{_included_at(includes)}{location} needs the variable {name}.", "Set it."
        )
    if is_url(location) and local_path(location) is None:
        fix = "Download that file, and pass the copy. For a package's own URL, use --add."
        raise InputError(f"{_included_at(includes)}{location} is a URL.", fix)
    path = str(local_path(location) or location)
    if os.path.realpath(path) in [include.real_path for include in includes]:
        cycle = " -> ".join([*(include.origin for include in includes), path])
        raise InputError(
            f"These files include each other in a cycle: {cycle}.", "Remove one include."
        )
    if len(includes) > MAX_INCLUDE_DEPTH:
        message = f"includes are nested deeper than the limit of {MAX_INCLUDE_DEPTH}."
        raise InputError(_included_at(includes) + message, "Flatten them.")
    return path


def _logical_lines(content: str, path: str) -> Iterator[Line]:
    parts: list[str] = []
    start = length = 0
    # The added empty line ends a backslash continuation on the file's last line.
    for number, line in enumerate([*content.split("\n"), ""], 1):
        if length + len(line) > MAX_LINE:
            message = f"{path}, line {number} is longer than the limit of {MAX_LINE} characters."
            raise InputError(message, EXAMPLE)
        if not parts:
            start = number
        code = re.split(r"(?:^|\s)#", line, maxsplit=1)[0].rstrip()
        parts.append(code.removesuffix("\\"))
        length += len(parts[-1])
        if code.endswith("\\"):
            continue
        text = "".join(parts).strip()
        parts, length = [], 0
        if "\ufffd" in text:
            raise InputError(f"{path}, line {start} is not UTF-8.", "Save the file as UTF-8.")
        if text:
            yield Line(start, text)


def _split_options(text: str, origin: str) -> Iterator[tuple[str, str]]:
    """Yields each option and its value. Backslashes are kept, and a path may contain spaces."""
    for part in re.split(r"\s(?=-(?:-[a-z]|[rcif]\s))", text):
        match = re.fullmatch(r"(--[\w-]*|-.?)(?:\s*=)?\s*(.*)", part.rstrip())
        assert match is not None
        option, value = _ALIASES.get(match[1], match[1]), unquoted(match[2])
        if option not in (*_WITH_VALUE, *_SWITCHES, "--requirement", "--constraint"):
            message = f"{origin}: {option} is not an option of requirements files."
            raise InputError(message, "Remove it.")
        if option in _SWITCHES and value:
            raise InputError(f"{origin}: {option} takes no value.", "Correct that line.")
        if option not in _SWITCHES and not value:
            raise InputError(f"{origin}: {option} takes a value.", "Correct that line.")
        yield option, value


def source_stamp(path: Path) -> str:
    """Returns a string that changes when an archive, or a source tree's project files, change."""
    if path.is_file():
        return f"{path.stat().st_size} {path.stat().st_mtime_ns}"
    files = (path / name for name in ("pyproject.toml", "setup.py", "setup.cfg"))
    return sha256_of_text(b"".join(map(peek_at, files)))[:16]
