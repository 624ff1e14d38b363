"""Handles uv's two formats for listing Pythons: its downloads file, and `uv python list` JSON."""

import json
from collections.abc import Iterable

from studio_installer.model.pythons import PythonDownload
from studio_installer.util.fields import Fields

_ABIS = {"default": "", "freethreaded": "t"}


def read_python_list(text: str) -> list[PythonDownload]:
    """Returns the final CPython releases in a downloads file. Raises ValueError if invalid."""
    downloads = []
    entries = Fields({"list": json.loads(text)}).mapping("list", dict)
    for entry in map(Fields, entries.values()):
        arch, variant = entry.table("arch"), entry.optional("variant", str) or "default"
        is_special = entry.optional("prerelease", str) or arch.has("variant")
        if entry.required("name", str) != "cpython" or is_special or variant not in _ABIS:
            continue
        numbers = (entry.required(key, int) for key in ("major", "minor", "patch"))
        downloads.append(
            PythonDownload(
                version=".".join(map(str, numbers)),
                abi=_ABIS[variant],
                os=entry.required("os", str).replace("darwin", "macos"),
                arch=arch.required("family", str),
                libc=entry.required("libc", str),
                url=entry.required("url", str),
                sha256=(entry.optional("sha256", str) or "").lower(),
            )
        )
    # A download without a hash could not be verified.
    return [download for download in downloads if download.sha256]


def write_python_list(downloads: Iterable[PythonDownload]) -> bytes:
    """Returns a downloads file that lists these Pythons."""
    entries = {download.key: _entry_for(download) for download in downloads}
    return json.dumps(entries, indent=2).encode() + b"\n"


def _entry_for(download: PythonDownload) -> dict[str, object]:
    major, minor, patch = map(int, download.version.split("."))
    return {
        "name": "cpython",
        "arch": {"family": download.arch, "variant": None},
        "os": download.os.replace("macos", "darwin"),
        "libc": download.libc,
        "major": major,
        "minor": minor,
        "patch": patch,
        "prerelease": "",
        "url": download.url,
        "sha256": download.sha256,
        "variant": "freethreaded" if download.abi else None,
    }


def read_python_listing(output: str) -> list[PythonDownload]:
    """Returns the final releases of CPython in what `uv python list` prints as JSON."""
    return [
        PythonDownload(
            version=entry["version"],
            abi=_ABIS[entry["variant"]],
            os=entry["os"],
            arch=entry["arch"],
            libc=entry["libc"],
            url=entry["url"],
        )
        for entry in json.loads(output[output.index("[") :])
        if entry["implementation"] == "cpython"
        and entry["variant"] in _ABIS
        and entry["version"].replace(".", "").isdecimal()
    ]
