"""Builds the shipped files, and recognises them later even if git changed their line endings."""

import base64
import functools
import hashlib
import io
import re
import zipfile
from collections.abc import Mapping

from studio_installer import __version__
from studio_installer.single_file.own_files import own_files
from studio_installer.single_file.self_unpacking import PAYLOAD_LINE

_PACKAGE = "installer/studio_installer"
# The starters read these lines from a shipped install.py, or from these files in a checkout.
_SETTINGS = {
    f"{_PACKAGE}/starter-pins.toml": r"uv_\w+",
    f"{_PACKAGE}/bootstrap/fetching.py": "_DEFAULT_INDEX",
    "constraints/pythons.toml": "python_for_starters",
}
_HEADER = """\
# studio-installer {version}, in one file. Written by its `ship` command: do not edit.
# ruff: noqa
# fmt: off
"""
_MAIN = """
if __name__ == "__main__":
    isolate()
    script = os.path.realpath(__file__)
    try:
        root = unpacked(script, "{digest}")
    except OSError as error:
        message = "The installer could not unpack itself: " + str(error) + "."
        refuse(6, "disk", message, "Free some space, or check that folder's permissions.")
    except ValueError:
        refuse(2, "bad-input", script + " is damaged.", "Download it again.")
    start(root, os.path.dirname(script), {studio!a})

# The installer and its constraint files, as a zip in base64:
"""
# The comment sign at the end of the last line takes a carriage return that git may have added.
_START_SH = """\
#!/bin/sh
# Installs or repairs the studio if it needs that, and starts it with these arguments.
exec sh "$(dirname -- "$0")/install.sh" run default "$@" #
"""
# Without `call`, cmd never comes back to this file, which an update may have replaced by then.
_START_BAT = """\
@rem Installs or repairs the studio if it needs that, and starts it with these arguments.
@"%~dp0install.bat" run default %*
"""
_MARK = re.compile(r"(?s)(?P<body>.*\n)(#|rem) studio-installer \S+ checksum (?P<sum>\w+)\s*")


def shipped_files(own: Mapping[str, bytes], studio: str = "") -> dict[str, bytes]:
    """Returns install.py and the three starters, given the installer's own files.

    Their help speaks in the name of the `studio`, if there is one.
    """
    texts = {name: _with_line_feeds(content) for name, content in own.items()}
    return {
        "install.py": _with_checksum(_single_file(texts, studio, compression=9), "#"),
        "install.sh": _with_checksum(texts["install.sh"], "#"),
        "install.ps1": _with_checksum(texts["install.ps1"], "#"),
        "install.bat": _with_checksum(texts["install.bat"], "rem").replace(b"\n", b"\r\n"),
    }


def start_scripts() -> dict[str, bytes]:
    """Returns the two files that start a studio."""
    return {
        "start.sh": _with_checksum(_START_SH, "#"),
        "start.bat": _with_checksum(_START_BAT, "rem").replace(b"\n", b"\r\n"),
    }


@functools.cache
def installer_for_venvs() -> bytes:
    """Returns the running installer as one file. Every install packs it, so speed beats size."""
    # A studio that copied the installer may have left out the starters.
    present = {name: path for name, path in own_files().items() if path.exists()}
    texts = {name: _with_line_feeds(path.read_bytes()) for name, path in present.items()}
    return _single_file(texts, "", compression=1).encode()


def is_as_shipped(content: bytes) -> bool:
    """Whether any release of the installer wrote this file, and nobody has edited it since."""
    mark = _MARK.fullmatch(_with_line_feeds(content))
    return mark is not None and mark["sum"] == _checksum(mark["body"])


def _single_file(texts: Mapping[str, str], studio: str, *, compression: int) -> str:
    payload = _zipped(texts, compression)
    functions, _, _ = texts["install.py"].partition('if __name__ == "__main__":')
    settings = []
    for file, name in _SETTINGS.items():
        settings += [line + "\n" for line in re.findall(rf"(?m)^{name} = .*", texts[file])]
    encoded = base64.encodebytes(payload).decode().splitlines(keepends=True)
    return "".join(
        [
            _HEADER.format(version=__version__),
            functions,
            "# For install.sh and install.ps1:\n",
            *settings,
            "\n",
            texts[f"{_PACKAGE}/single_file/self_unpacking.py"],
            "\n",
            _MAIN.format(digest=hashlib.sha256(payload).hexdigest(), studio=studio),
            *(PAYLOAD_LINE + line for line in encoded),
        ]
    )


def _zipped(texts: Mapping[str, str], compression: int) -> bytes:
    """Returns a reproducible zip, with no timestamps, file modes or system of this machine."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in sorted(texts):
            entry = zipfile.ZipInfo(name)
            entry.create_system = 3
            archive.writestr(entry, texts[name], zipfile.ZIP_DEFLATED, compression)
    return buffer.getvalue()


def _with_checksum(text: str, comment: str) -> bytes:
    return f"{text}{comment} studio-installer {__version__} checksum {_checksum(text)}\n".encode()


def _checksum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _with_line_feeds(content: bytes) -> str:
    return content.decode("utf-8-sig", "replace").replace("\r\n", "\n")
