"""Rewrites the rows for llama.cpp's own releases: python scripts/refresh_llama_cpp.py [LISTING]

LISTING is the address, or a saved copy, of GitHub's list of llama.cpp's releases. The newest build
that has a hash for every asset which the rows need is taken. The listing has no hash for the source
archive with the converter, so that is downloaded.
"""

import hashlib
import json
import re
import sys
import urllib.request
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import tomli_w

LISTING = "https://api.github.com/repos/ggml-org/llama.cpp/releases"
ROWS = Path(__file__).resolve().parent.parent / "constraints/tools-released.toml"
_HEADING = "# llama.cpp's own releases. Written by scripts/refresh_llama_cpp.py.\n"
_CUDA_LIBRARIES = ["{site}/nvidia/*/lib", "{site}/torch/lib"]
_CONVERTER = ["convert_*_to_gguf.py", "conversion/*", "gguf-py/*", "models/templates/*", "LICENSE"]
_SYSTEMS = {"ubuntu": "linux", "win": "windows", "macos": "macos"}
_ARCHS = {"x64": "x86_64", "arm64": "aarch64"}


class Kind(NamedTuple):
    """A kind of build: how its assets are named, whom it serves, and the device that proves it."""

    pattern: str
    backends: tuple[str, ...]
    device: str


# Best first. Asset names drift, so they are matched and never composed.
KINDS = (
    Kind(r"cuda-(?P<major>\d+)\.\d+-", ("cuda",), "CUDA"),
    Kind(r"(rocm|hip)-[\w.]+-", ("rocm",), "ROCm"),
    Kind("vulkan-", ("cuda", "rocm", "xpu"), "Vulkan"),
    Kind("(cpu-)?", (), ""),
)


def rows_of(release: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Yields a row for each asset of a release that is of a known kind and has a hash."""
    for kind in KINDS:
        name = rf"llama-\w+-bin-(?P<id>(?P<os>ubuntu|win|macos)-{kind.pattern}(?P<arch>x64|arm64))"
        for asset in release["assets"]:
            match = re.fullmatch(name + r"\.(zip|tar\.gz)", asset["name"])
            algorithm, _, sha256 = (asset.get("digest") or "").partition(":")
            if match and algorithm == "sha256":
                file = {"url": asset["browser_download_url"], "sha256": sha256}
                yield _row(kind, match, release["tag_name"], file | {"size": asset["size"]})


def _row(kind: Kind, match: re.Match[str], tag: str, archive: dict[str, Any]) -> dict[str, Any]:
    when: dict[str, Any] = {"os": _SYSTEMS[match["os"]], "arch": _ARCHS[match["arch"]]}
    device = "MTL Metal" if match["id"] == "macos-arm64" else kind.device
    row: dict[str, Any] = {
        "id": f"llama-cpp-{match['id']}",
        "name": "llama.cpp",
        "version": tag,
        "when": when,
        "archives": [archive],
        "programs": ["llama-*", "*/llama-*"],
        "verify": f"python {{checks}}/run_gguf.py {device}".strip(),
    }
    if kind.backends:
        when["backend"] = list(kind.backends)
        row["own_device"] = True
    elif match["os"] != "macos":
        # A machine with a GPU first tries conda-forge's builds for that.
        when["backend"] = "cpu"
    if major := match.groupdict().get("major"):
        # With torch's own CUDA libraries, the separate archive of them is not needed.
        when["toolkit"] = f"=={major}.*"
        row["libraries"] = _CUDA_LIBRARIES
    return row


def converter_row(release: Mapping[str, Any]) -> dict[str, Any]:
    """Downloads a release's source, and returns the row that takes the converter from it."""
    page = release["html_url"].partition("/releases/")[0]
    url = f"{page}/archive/refs/tags/{release['tag_name']}.tar.gz"
    with urllib.request.urlopen(url, timeout=600) as answer:
        content = answer.read()
    archive = {"url": url, "sha256": hashlib.sha256(content).hexdigest(), "size": len(content)}
    return {
        "id": "gguf-from-release",
        "name": "gguf",
        "version": release["tag_name"],
        "archives": [archive | {"only": [f"*/{pattern}" for pattern in _CONVERTER]}],
        "programs": ["*/convert_hf_to_gguf.py", "*/convert_lora_to_gguf.py"],
    }


def refresh(listing: str, path: Path) -> str:
    """Writes the rows of the newest complete build, and returns its tag."""
    is_saved = Path(listing).is_file()
    with open(listing, "rb") if is_saved else urllib.request.urlopen(listing, timeout=60) as file:
        releases = [release for release in json.load(file) if not release.get("draft")]
    # Assets arrive one by one, so the newest build may still lack some.
    release = max(releases[:5], key=lambda each: len(list(rows_of(each))), default=None)
    rows = list(rows_of(release)) if release else []
    if release is None or not rows:
        raise ValueError("it has no build whose assets have hashes")
    text = tomli_w.dumps({"format": 1, "tool": [*rows, converter_row(release)]})
    path.write_text(_HEADING + text, "utf-8", newline="\n")
    return str(release["tag_name"])


if __name__ == "__main__":
    try:
        print(f"{ROWS} has llama.cpp {refresh(sys.argv[1] if sys.argv[1:] else LISTING, ROWS)}.")
    except (OSError, ValueError, KeyError) as error:
        sys.exit(f"The listing cannot be used, so the rows stay as they are: {error}")
