"""Parses simple index pages (HTML and JSON), and the names of the files that they list."""

import json
import re
from collections.abc import Mapping
from functools import lru_cache
from html.parser import HTMLParser
from typing import Any, NamedTuple
from urllib.parse import urljoin

from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from studio_installer.model.packages import PackageFile
from studio_installer.model.requirements import HASH_ALGORITHMS
from studio_installer.model.urls import filename_of, fragment_value
from studio_installer.model.versions import is_specifier
from studio_installer.util.fields import Fields

_SUPPORTED_API = "1"

LARGEST_FILE = 32 * 10**9
"""No package is this large. The largest torch is about a fifth of it."""


class Link(NamedTuple):
    """A link on an index page. Most are for other platforms, so the file name is left unparsed."""

    url: str
    filename: str
    sha256: str | None = None
    size: int | None = None
    requires_python: str | None = None
    yanked: bool = False
    has_metadata: bool = False
    metadata_sha256: str | None = None
    upload_time: str | None = None
    hashes: Mapping[str, object] = {}


class NotAnIndexPageError(ValueError):
    """An HTML page that lists no packages, and does not identify itself as an index page."""

    def __init__(self, title: str, *, asks_to_sign_in: bool) -> None:
        titled = f" titled {title[:80]!r}" if title else ""
        super().__init__(f"it is a web page{titled}")
        self.asks_to_sign_in = asks_to_sign_in


def parse_page(body: bytes, content_type: str, url: str, project: str | None = None) -> list[Link]:
    """Returns the links on a page. `project` is the name that the page was requested for, if any.

    Raises ValueError if the page is not in the format of the simple index API.
    """
    if "json" in content_type:
        try:
            return _parse_json(Fields(json.loads(body)), url)
        except RecursionError as error:
            raise ValueError("its JSON is nested too deeply") from error
    page = _Html(body.decode("utf-8", "replace"), url)
    _check_api(page.api_version or _SUPPORTED_API)
    links = [_link_of(anchor, page.base) for anchor in page.anchors]
    dashed_title = re.sub(r"[\W_]+", "-", f" {page.title} ".lower())
    is_about_project = project and f"-{project}-" in dashed_title
    if page.api_version or is_about_project or any(map(listed_file, links)):
        return links
    if page.is_interactive or (project and page.has_text):
        raise NotAnIndexPageError(" ".join(page.title.split()), asks_to_sign_in=page.is_interactive)
    return []


def listed_file(link: Link, source: str = "") -> PackageFile | None:
    """Returns the file that a link points to, or None if it is neither a wheel nor an sdist."""
    # The name becomes part of a path in the cache.
    if not link.url or not re.fullmatch(r"[\w.+!-]{1,255}", link.filename, re.ASCII):
        return None
    try:
        name, version = _name_and_version(link.filename)
    except ValueError:
        return None

    return PackageFile(
        name=name,
        version=str(version),
        filename=link.filename,
        url=link.url.partition("#")[0],
        source=source,
        sha256=_sha256(link.sha256 or fragment_value(link.url, "sha256")),
        size=link.size,
        requires_python=link.requires_python if _is_valid_specifier(link.requires_python) else None,
        yanked=link.yanked,
        has_metadata=link.has_metadata,
        metadata_sha256=_sha256(link.metadata_sha256),
        upload_time=link.upload_time,
        other_hash=_other_hash(link),
    )


def package_file(url: str) -> PackageFile | None:
    """Returns the file at a URL, or None if it is neither a wheel nor an sdist."""
    return listed_file(Link(url, filename_of(url)))


def parse_list(text: str) -> list[Link]:
    """Returns the links in a text that has one URL per line."""
    lines = (line.strip() for line in text.splitlines())
    return [Link(url, filename_of(url)) for url in lines if url.startswith(("https:", "http:"))]


def _sha256(text: str | None) -> str | None:
    return text.lower() if text and re.fullmatch(r"[0-9a-fA-F]{64}", text) else None


def _other_hash(link: Link) -> str | None:
    if link.sha256 or "#sha256=" in link.url:
        return None
    for algorithm in HASH_ALGORITHMS:
        digest = link.hashes.get(algorithm) or fragment_value(link.url, algorithm)
        if isinstance(digest, str) and re.fullmatch(r"[0-9a-fA-F]{32,128}", digest):
            return f"{algorithm}:{digest.lower()}"
    return None


@lru_cache(maxsize=256)
def _is_valid_specifier(requires_python: str | None) -> bool:
    """Whether a Requires-Python can be parsed. As in pip, an invalid one is ignored."""
    return requires_python is not None and is_specifier(requires_python)


def _name_and_version(filename: str) -> tuple[str, Version]:
    if filename.endswith(".whl"):
        name, version, _, _ = parse_wheel_filename(filename)
        return name, version
    # Old sdists also use these two extensions, which the standard no longer allows.
    return parse_sdist_filename(re.sub(r"\.(tar\.bz2|tgz)$", ".tar.gz", filename))


def _link_of(anchor: Mapping[str, str | None], base: str) -> Link:
    url = _joined(base, anchor["href"] or "")
    metadata = anchor.get("data-core-metadata", anchor.get("data-dist-info-metadata", "false"))
    return Link(
        url,
        filename_of(url),
        requires_python=anchor.get("data-requires-python"),
        yanked="data-yanked" in anchor,
        upload_time=anchor.get("data-upload-time"),
        has_metadata=metadata != "false",
        metadata_sha256=(metadata or "").removeprefix("sha256="),
    )


def _parse_json(page: Fields, url: str) -> list[Link]:
    meta = page.optional("meta", dict) or {}
    _check_api(str(meta.get("api-version", _SUPPORTED_API)))
    entries = (entry for entry in page.required("files", list) if isinstance(entry, dict))
    return [_json_link(entry, url) for entry in entries]


def _json_link(entry: dict[str, Any], base: str) -> Link:
    """Parses one file's entry. Fields of the wrong type are ignored, so as not to lose the page."""

    def text(table: object, key: str) -> str | None:
        value = table.get(key) if isinstance(table, dict) else None
        return value if isinstance(value, str) else None

    size, url, hashes = entry.get("size"), text(entry, "url"), entry.get("hashes")
    metadata = entry.get("core-metadata", entry.get("dist-info-metadata"))
    return Link(
        _joined(base, url) if url else "",
        text(entry, "filename") or "",
        sha256=text(hashes, "sha256"),
        size=size if type(size) is int and 0 < size <= LARGEST_FILE else None,
        requires_python=text(entry, "requires-python"),
        yanked=bool(entry.get("yanked")),
        has_metadata=bool(metadata),
        hashes=hashes if isinstance(hashes, dict) else {},
        upload_time=text(entry, "upload-time"),
        metadata_sha256=text(metadata, "sha256"),
    )


def _check_api(version: str) -> None:
    if version.partition(".")[0] != _SUPPORTED_API:
        raise ValueError(f"it uses version {version} of the index API")


def _joined(base: str, link: str) -> str:
    """Returns a link's absolute URL, or an empty string if it is not usable."""
    try:
        url = link if link.startswith(("https://", "http://")) else urljoin(base, link)
    except ValueError:
        return ""
    # A remote page must not link to local files.
    schemes = ("https:", "http:", "file:") if base.startswith("file:") else ("https:", "http:")
    # Escape `${`, so that a page cannot obtain the value of an environment variable.
    return url.replace("${", "%24%7B") if url.startswith(schemes) and url.isprintable() else ""


class _Html(HTMLParser):
    """Collects a page's anchors, and the signs of whether it is an index page or a sign-in page."""

    def __init__(self, text: str, url: str) -> None:
        super().__init__()
        self.base = url
        self.api_version: str | None = None
        self.anchors: list[dict[str, str | None]] = []
        self.has_text = self.is_interactive = False
        self._headings: list[str] = []
        self._tag = ""
        # HTMLParser raises on a malformed `<![`, which a browser treats as a comment.
        self.feed(text.replace("<![", "<!_["))

    @property
    def title(self) -> str:
        return " ".join(self._headings)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._tag = tag
        values = dict(attrs)
        if tag == "a" and values.get("href"):
            self.anchors.append(values)
        elif tag == "base" and values.get("href"):
            self.base = _joined(self.base, values["href"] or "") or self.base
        elif tag == "meta" and values.get("name") == "pypi:repository-version":
            self.api_version = values.get("content") or _SUPPORTED_API
        elif tag in ("form", "script", "iframe", "frame") or (
            tag == "meta" and (values.get("http-equiv") or "").lower() == "refresh"
        ):
            self.is_interactive = True

    def handle_data(self, data: str) -> None:
        if data.strip():
            self.has_text = True
            if self._tag in ("title", "h1"):
                self._headings.append(data)
