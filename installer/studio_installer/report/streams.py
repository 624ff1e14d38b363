"""Writes to the standard streams, whatever state they are in."""

from typing import TextIO


def write(stream: TextIO | None, text: str, encoding: str | None = None) -> None:
    """Writes and flushes. Neither a narrow console nor a closed pipe is an error."""
    if stream is None:
        return
    try:
        stream.buffer.write(text.encode(encoding or stream.encoding, "backslashreplace"))
        stream.buffer.flush()
    except (OSError, ValueError):
        return
