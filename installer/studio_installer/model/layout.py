"""Where things are inside a venv. Paths are relative to its root, with forward slashes."""

import sys

WINDOWS = sys.platform == "win32"


SCRIPTS = "Scripts" if WINDOWS else "bin"


PYTHON = f"{SCRIPTS}/python.exe" if WINDOWS else f"{SCRIPTS}/python"


OURS = ".studio"


LOCK_FILE = "pylock.toml"


def site_packages(python: str) -> str:
    return "Lib/site-packages" if WINDOWS else f"lib/python{python}/site-packages"


STATE_FILES = (f"{OURS}/state.json", f"{OURS}/state-copy.json")


MANIFEST_FILE = f"{OURS}/files.jsonl"


RULES_COPY = f"{OURS}/rules"


PENDING_REQUEST = f"{OURS}/request.json"
