"""Run every check: python scripts/test.py [--quick | --coverage | PYTEST ARGUMENTS]

Makes its own tool environment in .tools/, then runs ruff, strict mypy and pytest.

  --quick      only the tests that need no throwaway machine, which take seconds
  --coverage   the tests, and a report of the lines that they ran, also in htmlcov/

With other arguments, it runs pytest alone. pytest runs shellcheck, and says so if that or
PowerShell is not available.
"""

import atexit
import json
import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TOOLS = ROOT / ".tools" / f"{sys.platform}-{sys.version_info.major}.{sys.version_info.minor}"
PYTHON = TOOLS / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
PROGRAMS = ROOT / ".tools" / "programs"
RATTLER = ROOT / ".tools" / "conda"
CONDA_PACKAGES = {"shellcheck": "shellcheck", "pwsh": "powershell"}
MEMORY_DISK, PLENTY = "/dev/shm", 16 * 10**9
OTHER_PLATFORM = "linux" if sys.platform == "win32" else "win32"
# One more than the cores, as many tests wait for a timeout or a slow server.
WORKERS = min((os.cpu_count() or 1) + 1, 8)
SELECTIONS = {
    "": ["-m", "not thorough"],
    "--quick": ["-m", "not thorough and not machine"],
    "--coverage": [
        *("-m", "not thorough", "--cov=installer/studio_installer"),
        *("--cov-report=term:skip-covered", "--cov-report=html"),
    ],
}


def run(*commands: list[str]) -> None:
    """Runs tools side by side, and exits if one fails."""
    # The tools are installed without bytecode, and compile only what they import.
    env = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
    processes = []
    for command in commands:
        print("+", *command, flush=True)
        processes.append(subprocess.Popen([PYTHON, "-m", *command], cwd=ROOT, env=env))
    statuses = [process.wait() for process in processes]
    if any(statuses):
        sys.exit(next(filter(None, statuses)))


def prepare() -> None:
    """Makes the tool environment, unless it is from this pyproject.toml."""
    stamp, wanted = TOOLS / "pyproject.toml", (ROOT / "pyproject.toml").read_bytes()
    if stamp.exists() and stamp.read_bytes() == wanted:
        return
    venv.create(TOOLS, with_pip=True, clear=True, symlinks=sys.platform != "win32")
    install = ["pip", "install", "--quiet", "--no-compile"]
    # Dependency groups need pip 25.1.
    run([*install, "pip>=25.1"])
    run([*install, "--editable", ".", "--group", "dev"])
    stamp.write_bytes(wanted)


def fetch_rattler() -> None:
    """Downloads the pinned py-rattler, which the tests' own indexes do not have."""
    [pin] = json.loads((ROOT / "installer/studio_installer/conda-pins.json").read_bytes())
    if not any((RATTLER / name).exists() for name in pin["files"]):
        wanted = f"{pin['name']}=={pin['version']}"
        run(["pip", "download", "--quiet", "--only-binary=:all:", "-d", str(RATTLER), wanted])


def find_programs() -> None:
    """Puts the programs that check the starters on PATH, from conda-forge if micromamba is here."""
    os.environ["PATH"] += f"{os.pathsep}{PROGRAMS / 'bin'}"
    missing = [package for name, package in CONDA_PACKAGES.items() if not shutil.which(name)]
    if missing and shutil.which("micromamba") and not PROGRAMS.exists():
        create = ["micromamba", "create", "--yes", "--quiet", "--channel=conda-forge"]
        subprocess.run([*create, "--prefix", str(PROGRAMS), *missing], check=True)


def use_memory_for_temporary_files() -> None:
    """Has the tests make their venvs in memory, where there is plenty. That saves a sixth."""
    if sys.platform != "linux" or not os.access(MEMORY_DISK, os.W_OK):
        return
    disk, memory = os.statvfs(MEMORY_DISK), os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if min(disk.f_bavail * disk.f_frsize, memory) > PLENTY and not disk.f_flag & os.ST_NOEXEC:
        folder = tempfile.mkdtemp(dir=MEMORY_DISK)
        atexit.register(subprocess.run, ["sh", "-c", 'chmod -R u+rwX "$0"; rm -rf "$0"', folder])
        os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", folder)


if __name__ == "__main__":
    prepare()
    fetch_rattler()
    find_programs()
    use_memory_for_temporary_files()
    if not sys.argv[1:]:
        run(["ruff", "check"], ["ruff", "format", "--check"])
        run(["mypy"], ["mypy", f"--platform={OTHER_PLATFORM}", "--cache-dir=.mypy_cache/other"])
    chosen = SELECTIONS.get(" ".join(sys.argv[1:]), sys.argv[1:])
    run(["pytest", "-q", "-rs", f"-n{WORKERS}", "--dist=worksteal", *chosen])
