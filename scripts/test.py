"""Run every check: python scripts/test.py [PYTEST ARGUMENTS]

Makes its own tool environment in .tools/, then runs ruff, strict mypy and pytest. With arguments,
it runs pytest alone.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TOOLS = ROOT / ".tools" / f"{sys.platform}-{sys.version_info.major}.{sys.version_info.minor}"
PYTHON = TOOLS / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")


def run(*arguments: str) -> None:
    print("+", *arguments, flush=True)
    if status := subprocess.call([PYTHON, "-m", *arguments], cwd=ROOT):
        sys.exit(status)


def prepare() -> None:
    stamp, wanted = TOOLS / "pyproject.toml", (ROOT / "pyproject.toml").read_bytes()
    if stamp.exists() and stamp.read_bytes() == wanted:
        return
    venv.create(TOOLS, with_pip=True, clear=True, symlinks=sys.platform != "win32")
    # Dependency groups need pip 25.1.
    run("pip", "install", "--quiet", "pip>=25.1")
    run("pip", "install", "--quiet", "--editable", ".", "--group", "dev")
    stamp.write_bytes(wanted)


if __name__ == "__main__":
    prepare()
    if not sys.argv[1:]:
        run("ruff", "check")
        run("ruff", "format", "--check")
        run("mypy")
        run("mypy", "--platform", "win32" if sys.platform != "win32" else "linux")
    run(
        "pytest", "-q", "-rs", f"-n{min(os.cpu_count() or 1, 8)}", "--dist=worksteal", *sys.argv[1:]
    )
