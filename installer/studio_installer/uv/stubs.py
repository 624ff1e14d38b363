"""Writes stubs: metadata-only wheels, which let uv resolve a package without fetching it."""

import zipfile
from pathlib import Path


def stub_name(name: str, version: str) -> str:
    """Returns the file name of a stub."""
    return f"{name.replace('-', '_')}-{version}-py3-none-any.whl"


def write_stub(name: str, version: str, metadata: bytes, folder: Path) -> Path:
    """Writes a stub into a folder."""
    path = folder / stub_name(name, version)
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{name.replace('-', '_')}-{version}.dist-info/METADATA", metadata)
    return path
