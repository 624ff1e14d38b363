"""Finds the start-up hooks that run code whenever the venv's Python starts.

Malicious releases have used such hooks, so the user is warned about a new one before it can run.
"""

import re
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from studio_installer.model.installed import Dist, Hook, owner_of
from studio_installer.model.layout import TOOL_HOOK_PREFIX
from studio_installer.model.tables import Tables
from studio_installer.util.files import list_folder, read_or_empty

_MODULES = ("sitecustomize", "usercustomize")
_INSTALLERS_HOOKS = ("studio_runtime.pth", "_virtualenv.pth")
"""The hooks that the installer and uv write. They are ignored unless a package owns the file."""


def code_hooks(root: Path, site: str, dists: Mapping[str, Dist], tables: Tables) -> list[Hook]:
    """Returns the start-up hooks in a site-packages, except those that the installer wrote.

    A `.pth` file that only lists paths runs no code, and is not counted.
    """
    hooks = []
    for name in filter(is_read_at_start, list_folder(root / site)):
        path = f"{site}/{name}" if "." in name else f"{site}/{name}/__init__.py"
        code = _code_in(root / path)
        is_tools = name.startswith(TOOL_HOOK_PREFIX) and code == f"import {Path(name).stem}"
        if (name in _INSTALLERS_HOOKS or is_tools) and owner_of(path, dists) is None:
            continue
        if code:
            is_known = any(re.fullmatch(pattern, code) for pattern in tables.known_hooks)
            digest = f"{zlib.crc32(code.encode()):08x}"
            hooks.append(Hook(path, owner_of(path, dists), digest, is_known))
    return hooks


def is_read_at_start(name: str) -> bool:
    """Whether Python reads this file or folder of site-packages whenever it starts."""
    return name.partition(".")[0] in _MODULES or name.endswith((".pth", ".start"))


def warnings_about(hooks: Iterable[Hook], seen: Iterable[str]) -> list[str]:
    """Returns a warning for each hook that the tables do not list and that is not in `seen`.

    `seen` has the `identity` of each hook that needs no further warning.
    """
    seen = set(seen)
    return [
        f"{hook.package or 'Something other than this installer'} has added the start-up hook "
        f"{hook.file}, which runs whenever this venv's Python starts. Few packages need one. If "
        "you do not expect it, read that file before you use the venv."
        for hook in hooks
        if not hook.is_known and hook.identity not in seen
    ]


def _code_in(path: Path) -> str:
    """Returns the code that Python runs from a hook. In a `.pth` file, only `import` lines run."""
    text = read_or_empty(path).decode("utf-8-sig", "replace")
    if path.suffix != ".pth":
        return text.strip()
    return "\n".join(
        line.strip() for line in text.splitlines() if line.startswith(("import ", "import\t"))
    )
