"""Reads the METADATA file from a local or remote wheel."""

import zipfile
import zlib
from pathlib import Path
from typing import IO

from studio_installer.model.errors import InputError

_LARGEST_METADATA = 1 << 25


def metadata_of_wheel(wheel: Path | IO[bytes]) -> bytes:
    """Returns a wheel's METADATA. Raises BadZipFile if it has none."""
    with zipfile.ZipFile(wheel) as archive:
        names = [
            name
            for name in archive.namelist()
            if name.endswith(".dist-info/METADATA") and name.count("/") == 1
        ]
        if not names:
            raise zipfile.BadZipFile("it has no METADATA")
        if archive.getinfo(names[0]).file_size > _LARGEST_METADATA:
            raise zipfile.BadZipFile("its METADATA is too large")
        try:
            return archive.read(names[0])
        except (zlib.error, EOFError, NotImplementedError, RuntimeError) as error:
            raise zipfile.BadZipFile(str(error)) from error


def metadata_of_local_wheel(path: Path) -> bytes:
    """Returns the METADATA of a wheel on disk. Raises InputError if the wheel is damaged."""
    try:
        return metadata_of_wheel(path)
    except zipfile.BadZipFile as error:
        raise InputError(
            f"{path} is not a valid wheel: {error}.", "Copy or download it again."
        ) from error
