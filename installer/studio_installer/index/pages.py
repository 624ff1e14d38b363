"""Parses the simple index API, in HTML and in JSON, and the names of the files that it lists."""

import json
import re
from collections.abc import Mapping
from html.parser import HTMLParser
from typing import Any, NamedTuple
from urllib.parse import urljoin

from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from studio_installer.model.packages import PackageFile
from studio_installer.model.urls import filename_of, fragment_value

_SUPPORTED_API = "1"


class Link(NamedTuple):
    """A file as a page lists it. Most are for other platforms, so its name is not yet parsed."""

    url: str
    filename: str
    sha256: str | None = None
    size: int | None = None
    requires_python: str | None = None
    yanked: bool = False
    has_metadata: bool = False


def parse_page(body: bytes, content_type: str, url: str) -> list[Link]:
    """Returns the links on a page. Raises ValueError if it is not of this API."""
    if "json" in content_type:
        try:
            return _parse_json(json.loads(body), url)
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"its JSON lacks {error}") from error
    parser = _Anchors(url)
    parser.feed(body.decode("utf-8", "replace"))
    _check_api(parser.api_version)
    return [_link_of(anchor, parser.base) for anchor in parser.anchors]


def listed_file(link: Link, source: str = "") -> PackageFile | None:
    """Returns the file that a link names, or None if it is no wheel and no source archive."""
    # The name becomes part of a path in the cache.
    if not link.url or not re.fullmatch(r"[\w.+!-]+", link.filename):
        return None
    try:
        name, version = _name_and_version(link.filename)
    except ValueError:
        return None
    digest = (link.sha256 or fragment_value(link.url, "sha256") or "").lower()
    return PackageFile(
        name=name,
        version=str(version),
        filename=link.filename,
        url=link.url.partition("#")[0],
        source=source,
        sha256=digest if re.fullmatch(r"[0-9a-f]{64}", digest) else None,
        size=link.size,
        requires_python=link.requires_python,
        yanked=link.yanked,
        has_metadata=link.has_metadata,
    )


def package_file(url: str) -> PackageFile | None:
    """Returns the file at a URL, or None if it is no wheel and no source archive."""
    return listed_file(Link(url, filename_of(url)))


def _name_and_version(filename: str) -> tuple[str, Version]:
    if filename.endswith(".whl"):
        name, version, _, _ = parse_wheel_filename(filename)
        return name, version
    # Old releases were also packed in these two ways, which the standard no longer names.
    return parse_sdist_filename(re.sub(r"\.(tar\.bz2|tgz)$", ".tar.gz", filename))


def _link_of(anchor: Mapping[str, str | None], base: str) -> Link:
    url = _joined(base, anchor["href"] or "")
    metadata = anchor.get("data-core-metadata", anchor.get("data-dist-info-metadata", "false"))
    return Link(
        url,
        filename_of(url),
        requires_python=anchor.get("data-requires-python"),
        yanked="data-yanked" in anchor,
        has_metadata=metadata != "false",
    )


def _parse_json(page: dict[str, Any], url: str) -> list[Link]:
    _check_api(page.get("meta", {}).get("api-version", _SUPPORTED_API))
    return [
        Link(
            _joined(url, entry["url"]),
            entry["filename"],
            sha256=entry.get("hashes", {}).get("sha256"),
            size=entry.get("size"),
            requires_python=entry.get("requires-python"),
            yanked=bool(entry.get("yanked")),
            has_metadata=bool(entry.get("core-metadata", entry.get("dist-info-metadata"))),
        )
        for entry in page["files"]
    ]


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
