"""Mirrors of Pythons in uv's layout, with archives made from the real Pythons of this machine."""

import hashlib
import json
import os
import platform
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from typing import NamedTuple

import pytest
import uv

from support.world import BASE_PYTHON

SERVER = "https://github.com/astral-sh/python-build-standalone/releases/download"
_UNUSED = {
    *("test", "site-packages", "idlelib", "tkinter", "turtledemo", "lib2to3", "pydoc_data"),
    "__pycache__",
}
_FACTS = "import os, sys; print(sys.version.split()[0], os.path.dirname(os.__file__), sep='\\n')"


class Archive(NamedTuple):
    path: Path
    version: str

    @property
    def short(self):
        return self.version.rpartition(".")[0]


def other_python():
    """Returns a real CPython of another minor version than the tests', or skips."""
    command = [uv.find_uv_bin(), "python", "list", "--only-installed", "--output-format=json"]
    listed = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    found = {entry["path"]: entry["version_parts"]["minor"] for entry in listed}
    for path in Path(BASE_PYTHON).resolve().parents[2].glob("3.1[0-9].*/bin/python3"):
        found[path] = int(path.parents[1].name.split(".")[1])
    others = [path for path, minor in found.items() if 10 <= minor != sys.version_info.minor]
    if not others:
        pytest.skip("needs a second minor version of Python")
    return min(others, key=found.get)


def archive_of(python, store):
    """Packs an interpreter and its standard library, once for all tests."""
    if sys.platform != "linux":
        pytest.skip("only on Linux is a Python easily packed")
    facts = subprocess.run([python, "-c", _FACTS], capture_output=True, text=True, check=True)
    version, stdlib = facts.stdout.splitlines()
    triple = f"{platform.machine()}-unknown-linux-gnu"
    made = Archive(store / f"cpython-{version}+20260101-{triple}-install_only.tar.gz", version)
    if made.path.exists():
        return made

    def wanted(member):
        parts = member.name.split("/")
        is_unused = not _UNUSED.isdisjoint(parts) or parts[-1].startswith(("config-", "_test"))
        return None if is_unused else member

    store.mkdir(parents=True, exist_ok=True)
    draft = store / f"draft-{os.getpid()}"
    with tarfile.open(draft, "w:gz", compresslevel=1, dereference=True) as archive:
        archive.add(python, f"python/bin/python{made.short}")
        archive.add(stdlib, f"python/lib/python{made.short}", filter=wanted)
    draft.replace(made.path)
    return made


def offer(world, archive, *, sha256=None, version=None):
    """Puts an archive on the world's mirror and list, and takes every Python off its PATH."""
    place = world.served / "pythons/20260101" / archive.path.name
    place.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(archive.path, place)
    version = version or archive.version
    listed = world.root / "pythons.json"
    entries = json.loads(listed.read_text()) if listed.exists() else {}
    entries[f"cpython-{version}-linux-{platform.machine()}-gnu"] = {
        **dict(zip(("major", "minor", "patch"), map(int, version.split(".")), strict=True)),
        "name": "cpython",
        "arch": {"family": platform.machine(), "variant": None},
        "os": "linux",
        "libc": "gnu",
        "prerelease": "",
        "variant": None,
        "url": f"{SERVER}/20260101/{archive.path.name.replace('+', '%2B')}",
        "sha256": sha256 or hashlib.sha256(archive.path.read_bytes()).hexdigest(),
    }
    listed.write_text(json.dumps(entries))
    server = world.servers[0] if world.servers else world.serve()
    world.env |= {
        "PATH": str(world.bin),
        "STUDIO_INSTALL_PYTHON_MIRROR": f"{server.url}/pythons",
        "STUDIO_INSTALL_PYTHON_LIST": str(listed),
    }
    return server


def python_dir(world):
    return world.root / "home/.local/share/studio-installer/python"


def fetched(world):
    """Returns the folders of the whole Pythons that were fetched."""
    return sorted(path for path in python_dir(world).glob("cpython-*") if not path.is_symlink())
