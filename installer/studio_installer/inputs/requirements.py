"""Requirements files as pip reads them, with the file and line of every entry."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement
from packaging.requirements import Requirement as ParsedRequirement

from studio_installer.model.credentials import escape_userinfo
from studio_installer.model.errors import InputError
from studio_installer.model.host import Host
from studio_installer.model.markers import marker_environment
from studio_installer.model.names import normalize
from studio_installer.model.requirements import Requirement
from studio_installer.model.urls import filename_of, is_url, local_path
from studio_installer.util.files import absolute
from studio_installer.util.hashes import sha256_of_text
from studio_installer.util.text import read_text

MAX_INCLUDE_DEPTH = 32
MAX_LINE = 200_000
_ARCHIVES = (".whl", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".zip")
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
_EXAMPLE = "Write one requirement on a line, such as peft>=0.17."


class Reader:
    """Collects what a set of files says, for one host."""

    def __init__(
        self, host: Host, environ: Mapping[str, str], installed: Iterable[Requirement] = ()
    ) -> None:
        """The files and folders of `installed` needs may be gone by now."""
        self._stamps = {need.url: need.stamp for need in installed if need.url}
        self._markers = marker_environment(host)
        self._environ = environ
        self._read: set[tuple[str, bool]] = set()
        self.constraints: list[Requirement] = []
        self.index_options: list[tuple[str, str]] = []

    def requirements(self, paths: Iterable[str]) -> tuple[Requirement, ...]:
        self._read = {entry for entry in self._read if entry[1]}
        return tuple(need for path in paths for need in self._file(path, False, ()))

    def read_constraints(self, paths: Iterable[str]) -> None:
        for path in paths:
            self.constraints += list(self._file(path, True, ()))

    def line(self, text: str, origin: str, folder: str = "") -> Requirement | None:
        """None if its marker rules it out."""
        editable = re.match(r"(?:-e|--editable)[\s=]*", text)
        text, *options = re.split(
            r"\s+(?=--[a-z])", text[editable.end() if editable else 0 :].strip()
        )
        try:
            need, marker = _parse(text, origin, folder)
            if marker is not None and not marker.evaluate(self._markers):
                return None
            path = local_path(need.url or "")
        except (ValueError, KeyError, RecursionError) as error:
            cause = (
                "it is nested too deeply"
                if isinstance(error, RecursionError)
                else str(error).splitlines()[0]
            )
            raise InputError(
                f"{origin}: cannot read '{text[:200]}': {cause}.", _hint(text)
            ) from error
        need = need._replace(hashes=_hashes(options, origin))
        if path is None:
            return need
        if os.path.exists(path):
            return need._replace(editable=bool(editable) and path.is_dir(), stamp=_stamp(path))
        if need.url in self._stamps:
            return need._replace(editable=bool(editable), stamp=self._stamps[need.url])
        fix = "Correct the path. If it is from another machine's freeze, give name==version."
        raise InputError(f"{origin}: {path} does not exist.", fix)

    def _file(
        self, path: str, constraint: bool, chain: tuple[tuple[str, str], ...]
    ) -> Iterator[Requirement]:
        if is_url(path) and local_path(path) is None:
            where = f"{chain[-1][1]}: " if chain else ""
            raise InputError(f"{where}{path} is a URL.", "Download that file, and name the copy.")
        path = str(local_path(path) or path)
        real = os.path.realpath(path)
        if real in [seen for seen, _ in chain]:
            cycle = " -> ".join([*(origin for _, origin in chain), path])
            raise InputError(
                f"These files include each other in a cycle: {cycle}.", "Remove one include."
            )
        if len(chain) > MAX_INCLUDE_DEPTH:
            message = (
                f"{chain[-1][1]}: includes are nested deeper than the limit of {MAX_INCLUDE_DEPTH}."
            )
            raise InputError(message, "Flatten them.")
        if (real, constraint) in self._read:
            return
        self._read.add((real, constraint))
        try:
            content = read_text(path)
        except InputError as error:
            error.message = f"{chain[-1][1]}: {error.message}" if chain else error.message
            raise
        for number, text in _logical_lines(content, path):
            origin = f"{path}, line {number}"
            text = re.sub(r"\$\{([A-Z0-9_]+)\}", lambda m: self._environ.get(m[1]) or m[0], text)
            text, folder = escape_userinfo(text), os.path.dirname(path)
            if text.startswith("-") and not re.match(r"-e|--editable", text):
                yield from self._options(text, folder, constraint, (*chain, (real, origin)))
            elif need := self.line(text, origin, folder):
                yield need

    def _options(
        self, text: str, folder: str, constraint: bool, chain: tuple[tuple[str, str], ...]
    ) -> Iterator[Requirement]:
        for option, value in _split_options(text, chain[-1][1]):
            if option == "--requirement":
                yield from self._file(_beside(value, folder), constraint, chain)
            elif option == "--constraint":
                self.constraints += list(self._file(_beside(value, folder), True, chain))
            else:
                self.index_options.append(
                    (option, _beside(value, folder) if option in _LOCATIONS else value)
                )


def _logical_lines(content: str, path: str) -> Iterator[tuple[int, str]]:
    start, pending = 0, ""
    for number, line in enumerate([*content.split("\n"), ""], 1):
        if len(line) + len(pending) > MAX_LINE:
            raise InputError(
                f"{path}, line {number} is longer than the limit of {MAX_LINE} characters.",
                _EXAMPLE,
            )
        start = start if pending else number
        text = (
            "" if line.lstrip().startswith("#") else re.split(r"\s#", line, maxsplit=1)[0].rstrip()
        )
        if text.endswith("\\"):
            pending += text[:-1]
            continue
        text, pending = (pending + text).strip(), ""
        if "\ufffd" in text:
            raise InputError(f"{path}, line {start} is not UTF-8.", "Save the file as UTF-8.")
        if text:
            yield start, text


def _split_options(text: str, origin: str) -> Iterator[tuple[str, str]]:
    """Backslashes are kept, and an unquoted path may hold spaces."""
    for part in re.split(r"\s+(?=-(?:-[a-z]|[rcif]\s))", text):
        match = re.fullmatch(r"(--[\w-]*|-.?)(?:\s*=)?\s*(.*)", part)
        assert match is not None
        option, value = _ALIASES.get(match[1], match[1]), _unquoted(match[2])
        if option not in (*_WITH_VALUE, *_SWITCHES, "--requirement", "--constraint"):
            raise InputError(
                f"{origin}: {option} is not an option of requirements files.", "Remove it."
            )
        if bool(value) == (option in _SWITCHES):
            raise InputError(
                f"{origin}: {option} takes {'no' if value else 'a'} value.", "Correct that line."
            )
        yield option, value


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def _beside(location: str, folder: str) -> str:
    """Beside the file that names it; failing that, in the working directory, where pip looks."""
    if is_url(location):
        return location
    spellings = (location, location.replace("\\ ", " "), location.replace("\\", "/"))
    places = [absolute(spelling, base) for base in (folder, "") for spelling in spellings]
    return next(filter(os.path.exists, places), places[0])


def _parse(text: str, origin: str, folder: str) -> tuple[Requirement, Marker | None]:
    named = re.match(r"[\w.-]+\s*(\[[^\]]*\])?\s*@", text)
    head, _, marker = re.sub(r"\s+;|;\s+", "\0", text, count=1).partition("\0")
    bare, extras = re.fullmatch(r"(?s)(.*?)(?:\[([\w\s,.-]*)\])?", _unquoted(head.strip())).groups()  # type: ignore[union-attr]
    located = (
        is_url(bare)
        or bare.startswith((".", "~"))
        or bare.endswith(_ARCHIVES)
        or re.match(r"[^;<>=!]*[/\\]", bare)
    )
    if named:
        parsed = ParsedRequirement(named[0].rstrip("@"))
        url = _as_url(head[named.end() :].strip(), folder)
        name, wanted_extras = parsed.name, parsed.extras
    elif located:
        url, egg = _as_url(bare, folder), re.search(r"[#&]egg=([\w.-]+)(?:\[(.*?)\])?", bare)
        wheel = filename_of(url).endswith(".whl")
        name = egg[1] if egg else filename_of(url).partition("-")[0] if wheel else ""
        wanted_extras = {
            extra.strip()
            for extra in (extras or (egg and egg[2]) or "").split(",")
            if extra.strip()
        }
    else:
        parsed = ParsedRequirement(text)
        need = Requirement(
            normalize(parsed.name),
            origin,
            str(parsed.specifier),
            tuple(sorted(parsed.extras)),
        )
        return need, parsed.marker
    if filename_of(url).endswith(".whl") and filename_of(url).count("-") not in (4, 5):
        raise InvalidRequirement("that is not the name of a wheel")
    return Requirement(normalize(name), origin, "", tuple(sorted(wanted_extras)), url), Marker(
        marker
    ) if marker else None


def _as_url(location: str, folder: str) -> str:
    if location.startswith("file:") and not location.startswith("file:/"):
        location = location.removeprefix("file:")
    return (
        location.replace(" ", "%20")
        if is_url(location)
        else Path(_beside(location, folder)).as_uri()
    )


def _stamp(path: Path) -> str:
    """Changes with an archive, or with what a source tree says of its own dependencies."""
    if path.is_file():
        return f"{path.stat().st_size} {path.stat().st_mtime_ns}"
    files = (path / name for name in ("pyproject.toml", "setup.py", "setup.cfg"))
    return sha256_of_text(b"".join(file.read_bytes() for file in files if file.is_file()))[:16]


def _hashes(options: list[str], origin: str) -> tuple[str, ...]:
    hashes = []
    for option in options:
        match = re.fullmatch(
            r"""--hash[\s=]+["']?(sha(?:256|384|512):[0-9a-fA-F]+)["']?""", option.strip()
        )
        if match is None:
            message = f"{origin}: cannot use '{option[:100]}' after a requirement."
            raise InputError(message, "Only --hash=sha256:... may stand there.")
        hashes.append(match[1].lower())
    return tuple(hashes)


def _hint(text: str) -> str:
    if re.match(r"pip3? install ", text):
        return "Leave out 'pip install'. " + _EXAMPLE
    if re.fullmatch(r"[\w.-]+\s*=\s*\d.*", text):
        return "An exact version takes two equals signs, as in peft==0.17.0."
    return _EXAMPLE
