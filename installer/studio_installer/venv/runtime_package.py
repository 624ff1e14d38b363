"""Builds `studio-runtime`, the distribution that tells the studio what the probe saw."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from studio_installer.model.installed import Dist
from studio_installer.model.layout import OWN_METADATA, RUNTIME_PACKAGE, RUNTIME_VERSION
from studio_installer.util.files import read_or_empty
from studio_installer.util.hashes import record_hash
from studio_installer.venv.distributions import read_dist, with_current_stats

_INFO = f"studio_runtime-{RUNTIME_VERSION}{OWN_METADATA}"
_METADATA = f"Metadata-Version: 2.1\nName: {RUNTIME_PACKAGE}\nVersion: {RUNTIME_VERSION}\n"
_MODULE = '''\
"""What the installer observed of this environment. Importing this does not import torch."""

facts = {facts!a}
_COMPILE_OPTIONS = {options!a}
_PROVEN = {proven!a}


def can(capability):
    """Whether verification has proven a capability, such as "qlora"."""
    return capability in _PROVEN


def compile_options():
    """Inductor options that this torch and GPU accept, for `torch.compile(options=...)`."""
    return dict(_COMPILE_OPTIONS)
'''


def contents(
    facts: Mapping[str, Any],
    options: Mapping[str, Any],
    env: Mapping[str, str],
    proven: Iterable[str],
) -> dict[str, bytes]:
    """Returns the package's files, by their path in site-packages."""
    files = {
        "studio_runtime.py": _MODULE.format(
            facts=dict(facts), options=dict(options), proven=sorted(proven)
        ),
        f"{_INFO}/METADATA": _METADATA,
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


def has_exactly(files: Mapping[str, bytes], dist: Dist, root: Path) -> bool:
    """Whether the installed package has these files, and beside them only its RECORD."""
    if len(dist.files) != len(files) + 1:
        return False
    return all(read_or_empty(root / dist.site / path) == data for path, data in files.items())


def build(stage: Path, site: str, files: Mapping[str, bytes]) -> Dist:
    """Writes the package, with its RECORD, into a staging folder."""
    folder = stage / site
    (folder / _INFO).mkdir(parents=True)
    rows = []
    for path, data in files.items():
        (folder / path).write_bytes(data)
        rows.append(f"{path},sha256={record_hash(folder / path)},{len(data)}\n")
    (folder / _INFO / "RECORD").write_bytes(("".join(rows) + f"{_INFO}/RECORD,,\n").encode())
    return with_current_stats(stage, read_dist(stage, f"{site}/{_INFO}"))
