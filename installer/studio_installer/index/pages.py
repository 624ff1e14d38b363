"""Parses the simple index API, in HTML and in JSON, and the names of the files that it lists."""

import json
import re
from html.parser import HTMLParser
from typing import Any
from urllib.parse import urljoin

from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from studio_installer.model.packages import PackageFile
from studio_installer.model.urls import filename_of, fragment_value

_SUPPORTED_API = "1"


def package_file(url: str, filename: str = "", **fields: Any) -> PackageFile | None:
    """Returns the file that a link names, or None if it is no wheel and no source archive."""
    filename = filename or filename_of(url)
    # The name becomes part of a path in the cache.
    if not re.fullmatch(r"[\w.+!-]+", filename):
        return None
    try:
        name, version = _name_and_version(filename)
    except ValueError:
        return None
    digest = (fields.pop("sha256", None) or fragment_value(url, "sha256") or "").lower()
    sha256 = digest if re.fullmatch(r"[0-9a-f]{64}", digest) else None
    address = url.partition("#")[0]
    return PackageFile(name, str(version), filename, address, sha256=sha256, **fields)


def _name_and_version(filename: str) -> tuple[str, Version]:
    if filename.endswith(".whl"):
        name, version, _, _ = parse_wheel_filename(filename)
        return name, version
    # Old releases were also packed in these two ways, which the standard no longer names.
    return parse_sdist_filename(re.sub(r"\.(tar\.bz2|tgz)$", ".tar.gz", filename))


def parse_page(body: bytes, content_type: str, url: str, source: str) -> list[PackageFile]:
    """Returns the files on a project's page. Raises ValueError if it is not of this API."""
    if "json" in content_type:
        try:
            return _parse_json(json.loads(body), url, source)
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"its JSON lacks {error}") from error
    parser = _Anchors(url)
    parser.feed(body.decode("utf-8", "replace"))
    _check_api(parser.api_version)
    files = (
        package_file(
            _joined(parser.base, anchor["href"] or ""),
            source=source,
            requires_python=anchor.get("data-requires-python"),
            yanked="data-yanked" in anchor,
            has_metadata=anchor.get(
                "data-core-metadata", anchor.get("data-dist-info-metadata", "false")
            )
            != "false",
        )
        for anchor in parser.anchors
    )
    return [file for file in files if file]


def _parse_json(page: dict[str, Any], url: str, source: str) -> list[PackageFile]:
    _check_api(page.get("meta", {}).get("api-version", _SUPPORTED_API))
    files = (
        package_file(
            _joined(url, entry["url"]),
            entry["filename"],
            source=source,
            sha256=entry.get("hashes", {}).get("sha256"),
            size=entry.get("size"),
            requires_python=entry.get("requires-python"),
            yanked=bool(entry.get("yanked")),
            has_metadata=bool(entry.get("core-metadata", entry.get("dist-info-metadata"))),
        )
        for entry in page["files"]
    )
    return [file for file in files if file]


def _check_api(version: str) -> None:
    if version.partition(".")[0] != _SUPPORTED_API:
        raise ValueError(f"it speaks version {version} of the index API")


def _joined(base: str, link: str) -> str:
    url = link if link.startswith(("https://", "http://")) else urljoin(base, link)
    # A page on the network has no business naming this machine's files.
    return "" if url.startswith("file:") and not base.startswith("file:") else url


class _Anchors(HTMLParser):
    def __init__(self, url: str) -> None:
        super().__init__()
        self.base = url
        self.api_version = _SUPPORTED_API
        self.anchors: list[dict[str, str | None]] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        values = dict(attrs)
        if tag == "a" and values.get("href"):
            self.anchors.append(values)
        elif tag == "base" and values.get("href"):
            self.base = _joined(self.base, values["href"] or "") or self.base
        elif tag == "meta" and values.get("name") == "pypi:repository-version":
            self.api_version = values.get("content") or _SUPPORTED_API
