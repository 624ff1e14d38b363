"""Locked packages, the torch build and listed files, as they are stored."""

import json
from typing import Any

from studio_installer.formats.fields import Fields, without_nulls
from studio_installer.model.credentials import without_credentials
from studio_installer.model.packages import LockedPackage, PackageFile
from studio_installer.model.torch import Build


def dump_package(package: LockedPackage) -> dict[str, Any]:
    """Returns the stored form of a locked package."""
    return without_nulls(
        {
            "name": package.name,
            "version": package.version,
            "kind": package.kind,
            "url": package.url,
            "filename": package.filename,
            "sha256": package.sha256,
            "size": package.size,
            "source": package.source,
            "commit": package.commit,
            "subdirectory": package.subdirectory,
            "editable": package.editable,
            "stamp": package.stamp,
            "built_for": package.built_for,
            "needed_by": package.needed_by,
            "asked_as": package.asked_as,
        }
    )


def parse_package(fields: Fields) -> LockedPackage:
    """Reads a stored locked package."""
    return LockedPackage(
        name=fields.required("name", str),
        version=fields.required("version", str),
        kind=fields.word("kind", "wheel", "sdist", "archive", "vcs", "directory", "adopted"),
        url=fields.text("url"),
        filename=fields.text("filename"),
        sha256=fields.optional("sha256", str),
        size=fields.optional("size", int),
        source=fields.text("source"),
        commit=fields.optional("commit", str),
        subdirectory=fields.optional("subdirectory", str),
        editable=fields.flag("editable"),
        stamp=fields.text("stamp"),
        built_for=fields.text("built_for"),
        needed_by=fields.texts("needed_by"),
        asked_as=fields.optional("asked_as", str),
    )


def dump_build(build: Build) -> dict[str, Any]:
    """Returns the stored form of a torch build."""
    return without_nulls(
        {
            "backend": build.backend,
            "variant": build.variant,
            "version": build.version,
            "index_path": build.index_path,
            "extras": build.extras,
            "serves": build.serves,
            "on_default_index": build.on_default_index,
            "origin": build.provenance,
            "source": build.source,
            "stands_in": build.stands_in,
            "requires": build.requires,
        }
    )


def parse_build(fields: Fields) -> Build:
    """Reads a stored torch build."""
    return Build(
        backend=fields.required("backend", str),
        variant=fields.required("variant", str),
        version=fields.required("version", str),
        index_path=fields.text("index_path"),
        extras=fields.texts("extras"),
        serves=fields.texts("serves"),
        on_default_index=fields.flag("on_default_index"),
        provenance=fields.word("origin", "vendor", "configured", "adopted"),
        source=fields.text("source"),
        stands_in=fields.flag("stands_in"),
        requires=fields.texts("requires") if fields.has("requires") else None,
    )


def write_download_note(file: PackageFile) -> bytes:
    """Returns the cache's note of a downloaded file, by which it is found offline."""
    table = {
        "name": file.name,
        "version": file.version,
        "filename": file.filename,
        "url": without_credentials(file.url),
        "source": without_credentials(file.source),
        "sha256": file.sha256,
        "size": file.size,
        "requires_python": file.requires_python,
        "yanked": file.yanked,
        "has_metadata": file.has_metadata,
        "upload_time": file.upload_time,
    }
    return json.dumps(table).encode()


def read_download_note(raw: bytes) -> PackageFile:
    """Reads what `write_download_note` wrote. Raises ValueError if it is damaged."""
    fields = Fields(json.loads(raw))
    return PackageFile(
        name=fields.required("name", str),
        version=fields.required("version", str),
        filename=fields.required("filename", str),
        url=fields.required("url", str),
        source=fields.text("source"),
        sha256=fields.optional("sha256", str),
        size=fields.optional("size", int),
        requires_python=fields.optional("requires_python", str),
        yanked=fields.flag("yanked"),
        has_metadata=fields.flag("has_metadata"),
        upload_time=fields.optional("upload_time", str),
    )
