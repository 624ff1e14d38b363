"""Finds the start-up hooks that run code whenever the venv's Python starts.

Poisoned releases have used them, so a new one is named before it gets that chance.
"""

import re
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from studio_installer.model.installed import Dist, Hook, owner_of
from studio_installer.model.tables import Tables
from studio_installer.util.files import list_folder, read_or_empty

_MODULES = ("sitecustomize", "usercustomize")
_OURS = ("studio_runtime.pth", "_virtualenv.pth")
"""Unless a package brings a file of that name."""


def code_hooks(root: Path, site: str, dists: Mapping[str, Dist], tables: Tables) -> list[Hook]:
    """Returns the hooks in a site-packages, but for ours. A `.pth` file of paths alone is none."""
    hooks = []
    for name in filter(is_read_at_start, list_folder(root / site)):
        path = f"{site}/{name}" if "." in name else f"{site}/{name}/__init__.py"
        if name in _OURS and owner_of(path, dists) is None:
            continue
        if code := _code_in(root / path):
            is_known = any(re.fullmatch(pattern, code) for pattern in tables.known_hooks)
            digest = f"{zlib.crc32(code.encode()):08x}"
            hooks.append(Hook(path, owner_of(path, dists), digest, is_known))
    return hooks


def is_read_at_start(name: str) -> bool:
    """Whether Python reads this file or folder of site-packages whenever it starts."""
    return name.partition(".")[0] in _MODULES or name.endswith((".pth", ".start"))


def warnings_about(hooks: Iterable[Hook], seen: Iterable[str]) -> list[str]:
    """Words each hook that no table knows, and whose `identity` is not among those seen."""
    seen = set(seen)
    return [
        f"{hook.package or 'Something other than this installer'} has added the start-up hook "
        f"{hook.file}, which runs whenever this venv's Python starts. Few packages need one. If "
        "you do not expect it, read that file before you use the venv."
        for hook in hooks
        if not hook.is_known and hook.identity not in seen
    ]


def _code_in(path: Path) -> str:
    """Returns what Python runs of a hook. Of a `.pth` file, that is the lines that import."""
    text = read_or_empty(path).decode("utf-8-sig", "replace")
    if path.suffix != ".pth":
        return text.strip()
    return "\n".join(
        line.strip() for line in text.splitlines() if line.startswith(("import ", "import\t"))
    )
