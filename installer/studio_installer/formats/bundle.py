"""A bundle's description: a resolution whose wheels lie beside it."""

import zlib
from pathlib import Path

from studio_installer.formats import schema
from studio_installer.model.errors import InputError
from studio_installer.model.state import Bundle, Resolution
from studio_installer.util.locations import BUNDLE_FILE
from studio_installer.venv.saved import for_saving, sealed, unsealed

WHEELS = "wheels"


def describe(resolution: Resolution) -> bytes:
    return sealed(for_saving(resolution))


def read_bundle(folder: Path) -> Bundle:
    """Its paths are relative, so that it works wherever it is copied."""
    path = folder / BUNDLE_FILE
    data = unsealed(path)
    if data is None:
        raise InputError(f"{path} is damaged.", "Copy the bundle again.")
    resolution = schema.load(Resolution, data, str(path))
    wheels = folder / WHEELS
    packages = tuple(
        p._replace(url=(wheels / p.filename).as_uri(), source=wheels.as_uri())
        for p in resolution.packages
    )
    request = resolution.request._replace(
        rules=tuple(str(folder / rules) for rules in resolution.request.rules),
        find_links=(str(wheels),),
    )
    build = resolution.build and resolution.build._replace(
        origin="configured", source=wheels.as_uri()
    )
    return Bundle(
        folder,
        resolution._replace(packages=packages, request=request, build=build),
        zlib.crc32(path.read_bytes()),
    )
