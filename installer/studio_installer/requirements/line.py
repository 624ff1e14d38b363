"""Parses one requirement line as pip does: a name with a specifier, a URL, a file or a folder."""

import glob
import os
import re
from pathlib import Path

from packaging.requirements import Requirement as ParsedRequirement
from packaging.utils import parse_wheel_filename

from studio_installer.model.errors import InputError
from studio_installer.model.markers import marker_is_true
from studio_installer.model.names import normalize
from studio_installer.model.requirements import Requirement
from studio_installer.model.urls import filename_of, is_url, local_path
from studio_installer.util.files import absolute, working_folder
from studio_installer.util.pasted import ODD_SPACES

EXAMPLE = "Write one requirement on a line, such as peft>=0.17."
_ARCHIVES = (".whl", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".zip")

_LONGEST_PATH = 1024
_EDITABLE = re.compile(r"(?:-e|--editable)[\s=]*")
_NAME_BEFORE_URL = re.compile(r"[\w.-]+\s*(\[[^\]]*\]\s*)?@")
_TRAILING_EXTRAS = re.compile(r"\[([\w\s,.-]*)\]$")
_EGG = re.compile(r"[#&]egg=(?P<name>[\w.-]+)(?:\[(?P<extras>[^\]]*)\])?")
_HASH = re.compile(r"""--hash[\s=]+["']?(sha(?:256|384|512):[0-9a-fA-F]+)["']?""")


def is_requirement(text: str) -> bool:
    """Whether a line is a requirement, and not an option such as `-r`."""
    return not text.startswith("-") or bool(_EDITABLE.match(text))


def parse_line(text: str, origin: str, folder: str, markers: dict[str, str]) -> Requirement | None:
    """Returns a line's requirement, or None if its marker is false for this host.

    A relative path is looked up in `folder` first. `origin` identifies the line in errors.
    """
    editable = _EDITABLE.match(text)
    rest = text[editable.end() :] if editable else text
    body, *options = re.split(r"\s(?=--[a-z])", rest.strip())
    body = body.strip()
    try:
        requirement = _parse(body, origin, folder, markers, editable=bool(editable))
        if requirement is None:
            return None
        is_local = local_path(requirement.url or "") is not None
    except (ValueError, KeyError, RecursionError) as error:
        too_deep = isinstance(error, RecursionError)
        cause = "it is nested too deeply" if too_deep else str(error).splitlines()[0]
        raise InputError(f"{origin}: cannot read '{body[:200]}': {cause}.", _hint(body)) from error
    return requirement._replace(
        hashes=_hashes(options, origin), editable=is_local and editable is not None
    )


def locate(location: str, folder: str) -> str:
    """Resolves a path against `folder` or, failing that and as pip does, the working directory."""
    if is_url(location):
        return location
    spellings = (location, location.replace("\\ ", " "), location.replace("\\", "/"))
    bases = (folder, working_folder() or folder)
    places = [absolute(spelling, base) for base in bases for spelling in spellings]
    for place in places:
        if os.path.exists(place):
            return place
    # Unusual spaces in the line were normalized, but the real file name may contain one.
    for place in places:
        if " " in place and len(place) < _LONGEST_PATH:
            pattern = glob.escape(place).replace(" ", f"[ {ODD_SPACES}]")
            if match := next(glob.iglob(pattern), None):
                return match
    return places[0]


def unquoted(text: str) -> str:
    """Removes one pair of surrounding quotes."""
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
    return text[1:-1] if is_quoted else text


def _parse(
    text: str, origin: str, folder: str, markers: dict[str, str], *, editable: bool
) -> Requirement | None:
    # A URL may contain a semicolon, so only one next to whitespace starts a marker.
    head, *marker = re.split(r"\s;|;\s", text, maxsplit=1)
    head = head.strip()
    if named := _NAME_BEFORE_URL.match(head):
        parsed = ParsedRequirement(named[0].rstrip("@"))
        url = _as_url(head[named.end() :].strip(), folder)
        name, extras = parsed.name, parsed.extras
    elif editable or _is_location(unquoted(head)):
        url, name, extras = _parse_location(unquoted(head), folder)
    else:
        parsed = ParsedRequirement(text)
        if not all(clause.version[:1].isalnum() for clause in parsed.specifier):
            raise ValueError("a version is missing")
        if parsed.marker and not parsed.marker.evaluate(markers):
            return None
        specifier, sorted_extras = str(parsed.specifier), tuple(sorted(parsed.extras))
        return Requirement(normalize(parsed.name), origin, specifier, sorted_extras)
    if filename_of(url).endswith(".whl"):
        name_of_wheel, *_ = parse_wheel_filename(filename_of(url))
        name = name or name_of_wheel
    if not marker_is_true("".join(marker).strip() or None, markers):
        return None
    return Requirement(normalize(name), origin, extras=tuple(sorted(extras)), url=url)


def _is_location(text: str) -> bool:
    bare = _TRAILING_EXTRAS.sub("", text)
    has_slash = re.match(r"[^;<>=!]*[/\\]", bare) is not None
    return is_url(bare) or bare.startswith((".", "~")) or bare.endswith(_ARCHIVES) or has_slash


def _parse_location(text: str, folder: str) -> tuple[str, str, set[str]]:
    """Returns the URL, the name if `#egg=` gives one, and the extras."""
    trailing = _TRAILING_EXTRAS.search(text)
    location = text[: trailing.start()] if trailing else text
    egg = _EGG.search(location)
    extras = trailing[1] if trailing else ""
    if egg and not extras:
        extras = egg["extras"] or ""
    names = {extra.strip() for extra in extras.split(",")} - {""}
    return _as_url(location, folder), egg["name"] if egg else "", names


def _as_url(location: str, folder: str) -> str:
    if location.startswith("file:") and not location.startswith("file:/"):
        location = location.removeprefix("file:")
    if is_url(location):
        return location.replace(" ", "%20")
    return Path(locate(location, folder)).as_uri()


def _hashes(options: list[str], origin: str) -> tuple[str, ...]:
    hashes = []
    for option in map(str.strip, options):
        match = _HASH.fullmatch(option)
        if match is None:
            message = f"{origin}: cannot use '{option[:100]}' after a requirement."
            raise InputError(message, "Only --hash=sha256:... is allowed there.")
        hashes.append(match[1].lower())
    return tuple(hashes)


def _hint(text: str) -> str:
    if text.startswith(("```", "~~~")):
        return "That is a Markdown fence. Remove it, and the one at the end."
    if re.match(r"pip3? install ", text):
        return "Leave out 'pip install'. " + EXAMPLE
    if re.fullmatch(r"[\w.-]+\s*=\s*\d.*", text):
        return "An exact version takes two equals signs, as in peft==0.17.0."
    return EXAMPLE
