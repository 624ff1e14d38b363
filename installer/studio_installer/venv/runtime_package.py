"""Builds `studio-runtime`, the distribution that tells the studio what the probe saw."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from studio_installer.model.installed import Dist
from studio_installer.util.hashes import record_hash
from studio_installer.venv.distributions import read_dist, with_current_stats

NAME = "studio-runtime"
VERSION = "1"
_INFO = f"studio_runtime-{VERSION}.dist-info"
_MODULE = '''\
"""What the installer observed of this environment. Importing this does not import torch."""

facts = {facts!a}
_COMPILE_OPTIONS = {options!a}


def compile_options():
    """Inductor options that this torch and GPU accept, for `torch.compile(options=...)`."""
    return dict(_COMPILE_OPTIONS)
'''


def contents(
    facts: Mapping[str, Any], options: Mapping[str, Any], env: Mapping[str, str]
) -> dict[str, bytes]:
    files = {
        "studio_runtime.py": _MODULE.format(facts=dict(facts), options=dict(options)),
        f"{_INFO}/METADATA": f"Metadata-Version: 2.1\nName: {NAME}\nVersion: {VERSION}\n",
        f"{_INFO}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{_INFO}/INSTALLER": "studio-installer\n",
    }
    if env:
        # torch reads its variables at import, so any later moment than start-up is too late.
        calls = "".join(
            f"; os.environ.setdefault({name!a}, {value!a})" for name, value in sorted(env.items())
        )
        files["studio_runtime.pth"] = f"import os{calls}\n"
    return {path: text.encode() for path, text in files.items()}


def is_installed(root: Path, site: str, dist: Dist | None, files: Mapping[str, bytes]) -> bool:
    try:
        same_paths = dist is not None and len(dist.files) == len(files) + 1
        return same_paths and all(
            (root / site / path).read_bytes() == data for path, data in files.items()
        )
    except OSError:
        return False


def build(stage: Path, site: str, files: Mapping[str, bytes]) -> Dist:
    folder = stage / site
    (folder / _INFO).mkdir(parents=True)
    rows = []
    for path, data in files.items():
        (folder / path).write_bytes(data)
        rows.append(f"{path},sha256={record_hash(folder / path)},{len(data)}\n")
    (folder / _INFO / "RECORD").write_bytes(("".join(rows) + f"{_INFO}/RECORD,,\n").encode())
    return with_current_stats(stage, read_dist(stage, f"{site}/{_INFO}"))
