"""Rewrite the bootstrap's pins from the versions below: python scripts/pin_bootstrap.py INDEX_URL

Only what the installer imports is pinned, so httpx's async and rich's Markdown needs are absent.
"""

import json
import sys
import urllib.request
from pathlib import Path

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
}
PINS = Path(__file__).parent.parent / "installer" / "studio_installer" / "bootstrap-pins.json"


def wheels(index: str, name: str, version: str) -> dict[str, str]:
    headers = {"Accept": "application/vnd.pypi.simple.v1+json"}
    request = urllib.request.Request(f"{index.rstrip('/')}/{name}/", headers=headers)
    with urllib.request.urlopen(request, timeout=60) as response:
        files = json.load(response)["files"]
    return {
        file["filename"]: file["hashes"]["sha256"]
        for file in files
        if file["filename"].endswith(".whl") and file["filename"].split("-")[1] == version
    }


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    pins = [
        {"name": name, "version": version, "files": wheels(sys.argv[1], name, version)}
        for name, version in VERSIONS.items()
    ]
    PINS.write_text(json.dumps(pins, indent=1) + "\n")
