"""Reads and writes `bundle.json`, which has the resolution that a bundle's wheels come from."""

import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from studio_installer.model.errors import InputError
from studio_installer.model.packages import place_of
from studio_installer.model.state import Bundle, Resolution
from studio_installer.state.migrations import migrate_resolution
from studio_installer.state.saved_resolution import after_loading, for_saving
from studio_installer.util import schema
from studio_installer.util.envelope import is_whole, unwrap, wrap
from studio_installer.util.fields import Fields, MalformedError
from studio_installer.util.files import read_or_empty
from studio_installer.util.locations import BUNDLE_FILE

BUNDLE_FORMAT = 3
WHEELS = "wheels"
NATIVE = "native"
"""The folder of the native tools' archives."""


def write_bundle(variants: Sequence[Resolution], files: Mapping[str, str]) -> bytes:
    """Returns the content of `bundle.json`. `files` has the hashes of all files except wheels."""
    first, *others = (schema.dump(for_saving(variant)) for variant in variants)
    return wrap(first | {"files": dict(files), "other_variants": others}, BUNDLE_FORMAT)


def read_bundle(folder: Path) -> Bundle:
    """Reads the bundle in a folder, in any released format.

    Its paths are stored as relative ones, so that it works wherever it is copied. They are returned
    as absolute paths.
    """
    path = folder / BUNDLE_FILE
    raw = read_or_empty(path)
    try:
        version, data = unwrap(raw, BUNDLE_FORMAT, path)
        stored = schema.load_stored(Resolution, migrate_resolution(data, version))
        others = schema.load_stored(tuple[Resolution, ...], data.get("other_variants", []))
        files = Fields(data).mapping("files", str)
    except MalformedError as error:
        raise InputError(f"{path} is damaged.", "Copy the bundle again.") from error
    variants = (_with_absolute_paths(after_loading(each), folder) for each in (stored, *others))
    return Bundle(tuple(variants), zlib.crc32(raw), files)


def is_bundle(folder: Path) -> bool:
    """Whether the folder contains an undamaged `bundle.json`."""
    return is_whole(read_or_empty(folder / BUNDLE_FILE), BUNDLE_FORMAT, folder / BUNDLE_FILE)


def _with_absolute_paths(resolution: Resolution, folder: Path) -> Resolution:
    wheels = folder / WHEELS
    plan = resolution.plan
    packages = tuple(
        package._replace(url=(wheels / place_of(package)).as_uri(), source=wheels.as_uri())
        for package in plan.packages
    )
    build = None
    if plan.build:
        build = plan.build._replace(provenance="configured", source=wheels.as_uri())
    request = resolution.request._replace(
        rules=tuple(str(folder / rules) for rules in resolution.request.rules),
        find_links=(str(wheels),),
    )
    tools = tuple(
        tool._replace(files=tuple(f._replace(url=(folder / f.url).as_uri()) for f in tool.files))
        for tool in plan.tools
    )
    plan = plan._replace(packages=packages, build=build, tools=tools)
    return resolution._replace(request=request, plan=plan)
