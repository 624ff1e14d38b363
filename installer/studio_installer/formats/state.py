"""`.studio/state.json`, and `previous.json`, which holds the state before the last change."""

from typing import Any

from studio_installer.formats.envelope import unwrap, wrap
from studio_installer.formats.fields import Fields, MalformedError, without_nulls
from studio_installer.formats.manifest import dump_dist, parse_dist
from studio_installer.formats.migrations import current_state
from studio_installer.formats.resolution import dump_resolution, parse_resolution
from studio_installer.model.evidence import Capability
from studio_installer.model.state import DisplacedPackage, Generation, State
from studio_installer.model.surroundings import ProjectCode, Shell

STATE_FORMAT = 3


def write_state(state: State) -> bytes:
    """Returns a venv's state file."""
    return wrap(_dump_state(state), STATE_FORMAT)


def read_state(raw: bytes, where: object) -> State:
    """Reads a state file of any released format. Raises MalformedError if it is damaged."""
    contents = unwrap(raw, STATE_FORMAT, where)
    return _parse_state(contents.data, contents.format)


def read_prefix(raw: bytes, where: object) -> str:
    """Reads from a state file only where its venv was."""
    return Fields(unwrap(raw, STATE_FORMAT, where).data).required("prefix", str)


def write_generation(generation: Generation) -> bytes:
    """Returns the file that `rollback` goes by."""
    table = {
        "state": _dump_state(generation.state) if generation.state else None,
        "kept": {
            name: [kept.folder, dump_dist(kept.dist)] for name, kept in generation.displaced.items()
        },
        "users": [name for name, kept in generation.displaced.items() if kept.is_users],
        "added": generation.added,
    }
    return wrap(table, STATE_FORMAT)


def read_generation(raw: bytes, where: object) -> Generation:
    """Reads a generation of any released format. Raises MalformedError if it is damaged."""
    contents = unwrap(raw, STATE_FORMAT, where)
    fields = Fields(contents.data)
    state = fields.optional("state", dict)
    return Generation(
        state=_parse_state(state, contents.format) if state else None,
        displaced={
            name: _parse_kept(row)._replace(is_users=name in fields.texts("users"))
            for name, row in fields.mapping("kept", list).items()
        },
        added=fields.texts("added"),
    )


def _parse_kept(row: list[object]) -> DisplacedPackage:
    match row:
        case [str(folder), dist]:
            return DisplacedPackage(folder, parse_dist(dist))
    raise MalformedError("a kept package is a folder and a distribution")


def _dump_state(state: State) -> dict[str, Any]:
    return without_nulls(
        {
            "resolution": dump_resolution(state.resolution),
            "prefix": state.prefix,
            "interpreter": state.interpreter,
            "verified": state.verified,
            "verified_archs": state.verified_archs,
            "capabilities": {
                name: without_nulls({"works": works, "reason": reason})
                for name, (works, reason) in state.capabilities.items()
            },
            "passed_checks": state.passed_checks,
            "hooks": state.hooks,
            "shells": [shell._asdict() for shell in state.shells],
            "code": {name: code._asdict() for name, code in state.code.items()},
            "theirs": state.theirs,
            "tolerated": state.tolerated,
            "verified_digest": state.verified_digest,
            "lock_checksum": state.lock_checksum,
            "written": state.written,
            "previous": state.previous,
            "bundle": state.bundle,
        }
    )


def _parse_state(data: dict[str, Any], version: int) -> State:
    fields = Fields(current_state(data, version))
    return State(
        resolution=parse_resolution(fields.table("resolution")),
        prefix=fields.required("prefix", str),
        interpreter=fields.text("interpreter"),
        verified=fields.text("verified"),
        verified_archs=fields.texts("verified_archs") if fields.has("verified_archs") else None,
        capabilities={
            name: _parse_capability(Fields(table))
            for name, table in fields.mapping("capabilities", dict).items()
        },
        passed_checks=fields.texts("passed_checks") if fields.has("passed_checks") else None,
        hooks=fields.texts("hooks") if fields.has("hooks") else None,
        shells=tuple(
            Shell(each.text("machine"), each.text("variables")) for each in fields.tables("shells")
        ),
        code={
            name: ProjectCode(Fields(table).text("live"), Fields(table).text("built"))
            for name, table in fields.mapping("code", dict).items()
        },
        theirs=fields.texts("theirs"),
        tolerated=fields.texts("tolerated"),
        verified_digest=fields.text("verified_digest"),
        lock_checksum=fields.optional("lock_checksum", int) or 0,
        written=fields.mapping("written", str),
        previous=fields.optional("previous", str),
        bundle=fields.optional("bundle", int),
    )


def _parse_capability(fields: Fields) -> Capability:
    return Capability(fields.optional("works", bool), fields.optional("reason", str))
