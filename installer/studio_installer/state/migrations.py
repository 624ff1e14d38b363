"""Converts data in earlier formats to the current one, before it is loaded.

Each function works on parsed JSON, so that later changes to the model's classes do not affect it.
"""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

from studio_installer.model.request import mirror_fields
from studio_installer.model.requirements import Requirement
from studio_installer.model.sources import NamedSource, SourceOptions, from_pip_option, joined
from studio_installer.util import schema
from studio_installer.util.fields import Fields, MalformedError

Data = dict[str, Any]
_FILE_OPTIONS = ("requirements", "constraints", "overrides", "no_deps")
_FILE_AND_LINE = re.compile(r"(?P<path>.+), line (?P<number>\d+)", re.DOTALL)


def migrate_request(data: Data, version: int) -> Data:
    """Converts the request in a venv's lock file, or in `.studio/request.json`."""
    if version > 1:
        return data
    return data | mirror_fields(Fields(data).texts("index_mirrors"))


def migrate_resolution(data: Data, version: int) -> Data:
    """Converts the resolution of a bundle or a state."""
    with _as_damage():
        if version == 1:
            data = _resolution_from_format_1(data)
        if version <= 2:
            data = _resolution_from_format_2(data)
    return data


def migrate_state(data: Data, version: int) -> Data:
    """Converts a venv's state.

    Format 1 does not record which scripts were run, so such a venv is verified once more.
    """
    old = Fields(data)
    resolution = migrate_resolution(old.required("resolution", dict), version)
    if version == 1:
        resolution["plan"]["facts"] = old.mapping("observed", object)
    return data | {"resolution": resolution}


def migrate_generation(data: Data, version: int) -> Data:
    """Converts a generation, which is what `rollback` reads."""
    if version > 2:
        return data
    with _as_damage():
        displaced = {}
        for name, (folder, row) in data["kept"].items():
            dist = dict(zip(("name", "version", "info", "files"), row, strict=True))
            displaced[name] = {"folder": folder, "dist": dist}
        state = migrate_state(data["state"], version) if data["state"] else None
        return {"state": state, "displaced": displaced, "added": data["added"]}


@contextlib.contextmanager
def _as_damage() -> Iterator[None]:
    """Reports data of an unexpected shape as a damaged file."""
    try:
        yield
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise MalformedError(f"it has an unexpected shape: {error!r:.60}") from error


def _resolution_from_format_2(data: Data) -> Data:
    """Converts format 2, which had the plan's keys at the top level of the resolution."""
    bundled_inputs = data.get("carried")
    return data | {
        "request": migrate_request(data["request"], version=1),
        "inputs": _inputs_from_format_2(data["inputs"]),
        "carried": _inputs_from_format_2(bundled_inputs) if bundled_inputs else None,
        "plan": data | {"requirements": _requirement_lists(data)},
    }


def _requirement_lists(data: Data) -> Data:
    return {
        "install": data.get("requirements", []),
        "constraints": data.get("constraints", []),
        "overrides": data.get("overrides", []),
        "no_deps": data.get("no_deps", []),
    }


def _inputs_from_format_2(data: Data) -> Data:
    sources = joined([_from_option(*option) for option in data.get("index_options", [])])
    features = []
    for text in data.get("features", []):
        kind, _, name = text.partition(" ")
        features.append({"kind": kind, "name": name})
    files = {}
    for path, lines in data.get("files", {}).items():
        files[path] = [{"number": number, "text": text} for number, text in lines]
    return data | {
        "requirements": _requirement_lists(data),
        "sources": schema.dump(sources),
        "features": features,
        "files": files,
        "lock": _locked_stack_from_format_2(data["lock"]) if data.get("lock") else None,
    }


def _locked_stack_from_format_2(data: Data) -> Data:
    """Converts format 2, which stored the machine in the same form as a published lock file."""
    old, host = data["machine"], data["machine"]["host"]
    if host.get("nvidia_driver"):
        host = host | {"drivers": {"nvidia": host["nvidia_driver"]}}
    machine = old | {
        "host": host,
        "serves_other_archs": old["serves-other-archs"],
        "required": old["required"].split(),
        "optional": old["optional"].split(),
        "left_out": old["left-out"].split(),
        "packages": data["packages"],
    }
    return data | {"machine": machine, "build": data.get("build")}


def _from_option(option: str, value: str) -> SourceOptions:
    """Converts a source from format 2, which stored it as a pip option or a pip-like one."""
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
    """Converts an entry of `given_up`, whose key is a rule, a URL requirement or a name."""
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
    """Reconstructs each requirements file from the requirements that came from it.

    Format 1 does not record which file included which, or which file had an index option. Such
    lines are put into the first file of the request that could have had them.
    """
    request, inputs = resolution.table("request"), resolution.table("inputs")
    named = [path for option in _FILE_OPTIONS for path in request.texts(option)]
    if not named:
        return {}
    files: dict[str, list[list[object]]] = {path: [] for path in named}
    for option in _FILE_OPTIONS:
        includer = (*request.texts(option), *named)[0]
        flag = "-c" if option == "constraints" else "-r"
        stored = list(inputs.items(option, dict))
        for requirement in schema.load_stored(tuple[Requirement, ...], stored):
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
