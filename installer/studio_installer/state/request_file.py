"""Converts a request to and from its form in a venv's lock file and `.studio/request.json`."""

from typing import Any

from studio_installer.model.credentials import in_all_text, without_credentials
from studio_installer.model.request import Request
from studio_installer.state.migrations import migrate_request
from studio_installer.util import schema
from studio_installer.util.envelope import unwrap, wrap

REQUEST_FORMAT = 2


def dump_request(request: Request) -> dict[str, Any]:
    """Returns the stored form of a request, which has no credentials."""
    table: dict[str, Any] = schema.dump(in_all_text(without_credentials, request))
    return table


def parse_request(data: dict[str, Any], version: int) -> Request:
    """Reads a stored request of any released format."""
    return schema.load_stored(Request, migrate_request(data, version))


def write_pending_request(request: Request) -> bytes:
    """Returns the content of `request.json`, which a first install writes in case it is killed."""
    return wrap(dump_request(request), REQUEST_FORMAT)


def read_pending_request(raw: bytes, where: object) -> Request:
    """Reads what `write_pending_request` wrote."""
    version, data = unwrap(raw, REQUEST_FORMAT, where)
    return parse_request(data, version)
