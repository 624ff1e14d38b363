"""What a response says of the part of a file that it holds."""

import re
from typing import TYPE_CHECKING, NamedTuple

from studio_installer.index.errors import SIGN_IN, TransientError
from studio_installer.model.packages import PackageFile
from studio_installer.model.urls import host_of

if TYPE_CHECKING:
    import httpx

_CONTENT_RANGE = re.compile(r"bytes (\d{1,18})-(\d{1,18})/(\d{1,18})")


class Span(NamedTuple):
    """A part of a file, up to but not including `end`."""

    start: int
    end: int
    total: int


def span_of(response: "httpx.Response") -> Span | None:
    """Returns the part that a response holds, or None if it does not say that it is one."""
    match = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
    if response.status_code != 206 or match is None:
        return None
    first, last, total = map(int, match.groups())
    return Span(first, last + 1, total)


def validator_of(response: "httpx.Response") -> str:
    """Returns the header that If-Range takes: a strong ETag, or else the time."""
    tag = response.headers.get("ETag", "")
    is_strong = tag and not tag.startswith("W/")
    return str(tag if is_strong else response.headers.get("Last-Modified", ""))


def web_page_error(file: PackageFile) -> TransientError:
    """Returns the error for a sign-in page that came in place of a file."""
    message = f"A web page arrived in place of {file.filename} from {host_of(file.url)}."
    return TransientError(message, SIGN_IN, retries=2)
