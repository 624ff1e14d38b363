"""Writes to the standard streams, even if they are missing, closed or not UTF-8."""

from typing import TextIO


def write(stream: TextIO | None, text: str, encoding: str | None = None) -> None:
    """Writes and flushes. Unencodable characters are escaped, and a closed pipe is ignored."""
    if stream is None:
        return
    try:
        stream.buffer.write(text.encode(encoding or stream.encoding, "backslashreplace"))
        stream.buffer.flush()
    except (OSError, ValueError):
        return
