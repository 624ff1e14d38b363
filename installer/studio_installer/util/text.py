"""Reads the files that users write, however their editor or shell saved them."""

import codecs
import os

from studio_installer.model.errors import InputError, MissingFileError

MAX_BYTES = 8 * 1024 * 1024
# UTF-32's marks come first, as one of them starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# Left by word processors, web pages and joined files; none has a meaning in our formats.
_INVISIBLE = {0xFEFF: None, 0x200B: None, 0x1A: None, 0xA0: " ", 0x202F: " ", 0x3000: " "}


def read_text(path: str | os.PathLike[str]) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except FileNotFoundError as error:
        raise MissingFileError(f"Cannot read {path}: {error.strerror}.", path) from error
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path}: {cause}.", "Check the path.") from error
    return decode(data, path)


def decode(data: bytes, name: object) -> str:
    """Bytes of a legacy code page become U+FFFD, which is harmless in a comment."""
    if len(data) > MAX_BYTES:
        message = f"{name} is larger than the limit of {MAX_BYTES >> 20} MiB."
        raise InputError(message, "Check that this is the right file.")
    encoding = next((encoding for mark, encoding in _MARKS if data.startswith(mark)), "utf-8")
    if encoding == "utf-8" and len(data) > 1 and (data[0] == 0) != (data[1] == 0):
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    text = data.decode(encoding, "replace")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(
            f"{name}, line {line}: this is not text, or it mixes two encodings.",
            "Save it again as UTF-8. (PowerShell's >> appends UTF-16 to any file.)",
        )
    if not text.isascii() or "\x1a" in text:
        text = text.translate(_INVISIBLE)
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
