"""Writes the start-up hook by which the venv's Python finds a tool, even if it is not activated."""

from collections.abc import Mapping, Sequence

from studio_installer.model.layout import TOOL_HOOK_PREFIX
from studio_installer.model.names import normalize

_MODULE = '''\
"""Lets this venv's Python find the native tool {name}. studio-installer writes this file."""

import os
import sys

ENV = {env!a}
AT_START = {at_start!a}
BEFORE_IMPORT = {before_import!a}


def load(libraries):
    import ctypes

    for library in libraries:
        try:
            ctypes.CDLL(library.replace("{{venv}}", sys.prefix))
        except OSError:
            pass  # Python must still start, so that a rerun can repair the tool.


class Finder:
    """Loads libraries just before the module that needs them is imported. It finds no module."""

    def find_spec(self, name, path=None, target=None):
        if name in BEFORE_IMPORT:
            load(BEFORE_IMPORT.pop(name))


for name, value in ENV.items():
    # The user's own value stays. One that another of the venv's tools has set does not.
    if os.environ.get(name, sys.prefix).startswith(sys.prefix):
        os.environ[name] = value.replace("{{venv}}", sys.prefix)
if AT_START:
    load(AT_START)
if BEFORE_IMPORT:
    sys.meta_path.insert(0, Finder())
'''


def hook_files(
    name: str,
    env: Mapping[str, str],
    at_start: Sequence[str],
    before_import: Mapping[str, Sequence[str]],
) -> dict[str, bytes]:
    """Returns the hook's files by their names in site-packages. Most tools need none."""
    if not (env or at_start or before_import):
        return {}
    module = TOOL_HOOK_PREFIX + normalize(name).replace("-", "_").replace("+", "x")
    code = _MODULE.format(
        name=name, env=dict(env), at_start=list(at_start), before_import=dict(before_import)
    )
    return {f"{module}.py": code.encode(), f"{module}.pth": f"import {module}\n".encode()}
