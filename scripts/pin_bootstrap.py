"""Rewrite the bootstrap's and the starters' pins: python scripts/pin_bootstrap.py INDEX_URL

Only what the installer imports is pinned, so httpx's async and rich's Markdown needs are absent.
"""

import hashlib
import io
import json
import struct
import sys
import urllib.request
import zipfile
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urljoin

VERSIONS = {
    "uv": "0.13.15",
    "pip": "26.3.1",
    "packaging": "26.4",
    "tomli": "2.5.0",
    "tomli-w": "1.2.0",
    "httpx": "0.29.0",
    "httpcore": "1.0.9",
    "h11": "0.16.0",
    "idna": "3.22",
    "certifi": "2026.10.18",
    "socksio": "1.0.0",
    "truststore": "0.10.5",
    "rich": "15.0.0",
    "pyproject-hooks": "1.3.3",
}
CONDA_VERSIONS = {"py-rattler": "0.30.0"}
PINS = Path(__file__).parent.parent / "installer" / "studio_installer" / "bootstrap-pins.json"


STARTER_PINS = PINS.with_name("starter-pins.toml")
# Systems as the starters name them, and how the name of uv's wheel for each ends.
STARTER_WHEELS = {
    "Linux_x86_64": "manylinux_2_17_x86_64.whl",
    "Linux_x86_64_musl": "musllinux_1_1_x86_64.whl",
    "Linux_aarch64": "musllinux_1_1_aarch64.whl",
    "Linux_aarch64_musl": "musllinux_1_1_aarch64.whl",
    "Darwin_x86_64": "macosx_10_12_x86_64.whl",
    "Darwin_arm64": "macosx_11_0_arm64.whl",
    "Windows_AMD64": "win_amd64.whl",
    "Windows_ARM64": "win_arm64.whl",
}
STARTER_HEADER = """\
# uv for install.sh and install.ps1. Written by scripts/pin_bootstrap.py.
# A wheel and its SHA-256; then the offset, packed length, CRC and size of the program in it.
"""


class Wheel(NamedTuple):
    url: str
    sha256: str


def wheels(index: str, name: str, version: str) -> dict[str, Wheel]:
    """Returns a release's wheels by file name."""
    page = f"{index.rstrip('/')}/{name}/"
    headers = {"Accept": "application/vnd.pypi.simple.v1+json"}
    with urllib.request.urlopen(
        urllib.request.Request(page, headers=headers), timeout=60
    ) as answer:
        files = json.load(answer)["files"]
    return {
        file["filename"]: Wheel(urljoin(page, file["url"]), file["hashes"]["sha256"])
        for file in files
        if file["filename"].endswith(".whl") and file["filename"].split("-")[1] == version
    }


def starter_pin(filename: str, wheel: Wheel) -> str:
    """Downloads a wheel of uv, and returns what a shell needs to unpack it without unzip."""
    with urllib.request.urlopen(wheel.url, timeout=60) as answer:
        data = answer.read()
    if hashlib.sha256(data).hexdigest() != wheel.sha256:
        sys.exit(f"{filename} has the wrong hash.")
    entries = zipfile.ZipFile(io.BytesIO(data)).infolist()
    [uv] = (entry for entry in entries if entry.filename.endswith(("scripts/uv", "scripts/uv.exe")))
    # A member's data follows a header of 30 bytes, whose last four give the length of the rest.
    offset = uv.header_offset + 30 + sum(struct.unpack_from("<HH", data, uv.header_offset + 26))
    return f"{filename} {wheel.sha256} {offset} {uv.compress_size} {uv.CRC} {uv.file_size}"


def write_pins(path: Path, index: str, versions: dict[str, str]) -> dict[str, dict[str, Wheel]]:
    """Writes the hashes of these releases' wheels, and returns the wheels."""
    found = {name: wheels(index, name, version) for name, version in versions.items()}
    pins = [
        {
            "name": name,
            "version": versions[name],
            "files": {filename: wheel.sha256 for filename, wheel in files.items()},
        }
        for name, files in found.items()
    ]
    path.write_text(json.dumps(pins, indent=1) + "\n")
    return found


def main(index: str) -> None:
    """Writes all three files."""
    write_pins(PINS.with_name("conda-pins.json"), index, CONDA_VERSIONS)
    found = write_pins(PINS, index, VERSIONS)
    lines = [STARTER_HEADER]
    for system, ending in STARTER_WHEELS.items():
        filename = next(filename for filename in found["uv"] if filename.endswith(ending))
        lines.append(f'uv_{system} = "{starter_pin(filename, found["uv"][filename])}"\n')
    STARTER_PINS.write_text("".join(lines))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
