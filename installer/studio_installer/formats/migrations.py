"""Turns the data of earlier formats into that of the present one, before it is read."""

import json
import re
from typing import Any

from studio_installer.formats.fields import Fields
from studio_installer.formats.requirements import parse_requirement
from studio_installer.formats.sources import dump_sources, parse_option
from studio_installer.model.sources import NamedSource, SourceOptions, from_pip_option, joined

_FILE_OPTIONS = ("requirements", "constraints", "overrides", "no_deps")
_FILE_AND_LINE = re.compile(r"(?P<path>.+), line (?P<number>\d+)", re.DOTALL)


def current_resolution(data: dict[str, Any], version: int) -> dict[str, Any]:
    """Returns a bundle's resolution of any released format as the present one stores it."""
    data = _resolution_from_format_1(data) if version == 1 else data
    return _resolution_from_format_2(data) if version <= 2 else data


def current_state(data: dict[str, Any], version: int) -> dict[str, Any]:
    """Returns a state of any released format as the present one stores it.

    Format 1 does not say which scripts were run, so it gets no digest, and is verified once more.
    """
    old = Fields(data)
    resolution = current_resolution(old.required("resolution", dict), version)
    if version == 1:
        resolution |= {"facts": old.mapping("observed", object)}
    return data | {"resolution": resolution}


def _resolution_from_format_2(data: dict[str, Any]) -> dict[str, Any]:
    """Format 2 stored sources as pip's options, and as some of our own invention."""
    old = Fields(data)
    options = map(parse_option, old.table("inputs").items("index_options", list))
    sources = dump_sources(joined([_from_option(*option) for option in options]))
    return data | {
        "inputs": old.required("inputs", dict) | {"sources": json.loads(json.dumps(sources))}
    }


def _from_option(option: str, value: str) -> SourceOptions:
    name, _, url = value.partition(" ")
    meanings = {
        "--first-index": SourceOptions((NamedSource("first", value),)),
        "--torch-source": SourceOptions((NamedSource("torch", value),)),
        "--index-for": SourceOptions((NamedSource("bound-index", url, packages=(name,)),)),
        "--links-for": SourceOptions((NamedSource("bound-links", url, packages=(name,)),)),
        "--from-vendor": SourceOptions(from_vendor=(value,)),
        "--exclude-newer": SourceOptions(exclude_newer=(value,)),
    }
    return meanings.get(option) or from_pip_option(option, value, "your files")


def _resolution_from_format_1(data: dict[str, Any]) -> dict[str, Any]:
    """Returns a resolution of format 1 as format 2 stores it."""
    old = Fields(data)
    skips = [skip | {"cause": "rule"} for skip in old.table("wanted").items("skips", dict)]
    given_up = [_exclusion(key, reason) for key, reason in old.mapping("given_up", str).items()]
    return {
        **data,
        **old.required("wanted", dict),
        "inputs": old.required("inputs", dict) | {"files": _files(old)},
        "exclusions": skips + given_up,
    }


def _exclusion(key: str, reason: str) -> dict[str, str]:
    """Takes apart a key of `given_up`: a rule, a requirement by URL, or a name."""
    if key.startswith("rule "):
        return {
            "name": "",
            "cause": "unmet-pin",
            "reason": reason,
            "rule": key.removeprefix("rule "),
        }
    exclusion = {"name": key.partition(" @ ")[0], "cause": "unavailable", "reason": reason}
    return exclusion | {"key": key} if ":" in key else exclusion


def _files(resolution: Fields) -> dict[str, list[list[object]]]:
    """Writes each requirements file out again, from the requirements that came from it.

    Format 1 does not say which file included which, or held which index option. All of those go to
    the first file of the request that could have had them.
    """
    request, inputs = resolution.table("request"), resolution.table("inputs")
    named = [path for option in _FILE_OPTIONS for path in request.texts(option)]
    if not named:
        return {}
    files: dict[str, list[list[object]]] = {path: [] for path in named}
    for option in _FILE_OPTIONS:
        includer = (*request.texts(option), *named)[0]
        flag = "-c" if option == "constraints" else "-r"
        for requirement in map(parse_requirement, inputs.tables(option)):
            origin = _FILE_AND_LINE.fullmatch(requirement.origin)
            is_from_request = option == "constraints" or request.texts(option)
            if origin is None or not is_from_request:
                continue
            if origin["path"] not in files:
                files[origin["path"]] = []
                files[includer].append([0, f"{flag} {origin['path']}"])
            hashes = "".join(f" --hash={digest}" for digest in requirement.hashes)
            files[origin["path"]].append([int(origin["number"]), requirement.line + hashes])
    options = inputs.items("index_options", list)
    files[named[0]] += [[0, " ".join(map(str, option)).strip()] for option in options]
    return files
