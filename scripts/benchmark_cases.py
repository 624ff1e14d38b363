"""For the benchmark: what each tool does in each case, and how that is measured."""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import tomli
import uv

from benchmark_index import LimitedIndex, synthetic_wheels

ROOT = Path(__file__).resolve().parent.parent
BASE = getattr(sys, "_base_executable", sys.executable)
BARE = "bare/bin/python"
Command = Sequence[str | Path]
INSTALLER: Command = [BARE, ROOT / "install.py", "--cache-dir", "ours-cache"]
STAT_LOOP = """
import glob, os, sys
for record in glob.glob(sys.argv[1] + "/lib/*/site-packages/*.dist-info/RECORD"):
    site = os.path.dirname(os.path.dirname(record)) + "/"
    for row in open(record):
        os.stat(site + row.rsplit(",", 2)[0].strip('"'))
"""
PROJECT = """
[project]
name = "studio"
version = "1"
dependencies = {stack}
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"
[tool.studio-installer]
"""
SMALL_PACKAGE = "humanize"
TORCH_FILE = "torch/nn/functional.py"


class Sample(NamedTuple):
    """One measurement: seconds, or for a download, megabytes."""

    value: float
    peak_megabytes: float = 0.0


class Bench:
    """A work folder, in which each tool has a cache and venvs of its own."""

    def __init__(self, wheels: Path, work: Path) -> None:
        self.wheels, self.work = wheels, work
        self.env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("PIP_", "UV_", "STUDIO_", "PYTHON"))
        }
        self.env |= {
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "UV_NO_CONFIG": "1",
            "XDG_CACHE_HOME": str(work / "unused-cache"),
            "STUDIO_INSTALL_TORCH_INDEX_URL": "none",
            "STUDIO_INSTALL_PYTHON_MIRROR": "none",
            "HF_HUB_OFFLINE": "1",
        }
        rows = tomli.loads((ROOT / "constraints/stack.toml").read_text())["package"]
        self.stack = [
            row["name"] + row["version"]
            for row in rows
            if "group" not in row and not row.get("when", {}).keys() - {"no_torch"}
        ]
        # An empty venv's Python starts without whatever hooks the base Python has collected.
        self.timed([BASE, "-m", "venv", "--without-pip", "bare"])
        self._get_our_tools()

    def timed(self, *commands: Command) -> Sample:
        """Runs commands in turn. Memory is the peak of the first's process, without children."""
        start, peaks = time.perf_counter(), [0.0]
        for command in commands:
            with tempfile.TemporaryFile() as output:
                process = subprocess.Popen(
                    command, env=self.env, cwd=self.work, stdout=output, stderr=output
                )
                if command is commands[0]:
                    threading.Thread(target=_watch, args=(process, peaks), daemon=True).start()
                if process.wait():
                    output.seek(0)
                    sys.exit(f"{command} failed:\n{output.read().decode()[-3000:]}")
        return Sample(time.perf_counter() - start, max(peaks))

    def cold(self, tool: str, limits: dict[str, float] | None = None) -> Sample:
        """An install with an empty cache, and the job; from the folder, or a limited index."""
        shutil.rmtree(self.work / f"{tool}-cache", ignore_errors=True)
        self._get_our_tools()
        if limits is None:
            return self._new_venv_and_job(tool, tool)
        with LimitedIndex(self.wheels, **limits) as index:
            sample = self._new_venv_and_job(tool, "indexed", index.url)
            index.shutdown()
        # The other cases begin with a venv and a cache that belong together.
        shutil.rmtree(self.work / tool, ignore_errors=True)
        return sample

    def after_pip(self, tool: str) -> Sample:
        """A cold install at 100 Mbit/s, by a user for whom pip has downloaded the same wheels."""
        shutil.rmtree(self.work / f"{tool}-cache", ignore_errors=True)
        self._get_our_tools()
        pip_cache = self.work / "filled-by-pip"
        shutil.rmtree(pip_cache, ignore_errors=True)
        with LimitedIndex(self.wheels) as index:
            # pip caches what comes over plain HTTP only from a host that it is told to trust.
            download: Command = [sys.executable, "-m", "pip", "download", "--dest", "downloaded"]
            source = ["--index-url", index.url, "--trusted-host", "127.0.0.1"]
            self.timed([*download, *source, "--cache-dir", pip_cache, *self.stack])
            shutil.rmtree(self.work / "downloaded")
            index.limit(100e6 / 8)
            self.env["PIP_CACHE_DIR"] = str(pip_cache)
            sample = self._new_venv_and_job(tool, "indexed", index.url)
            del self.env["PIP_CACHE_DIR"]
            index.shutdown()
        shutil.rmtree(self.work / tool, ignore_errors=True)
        return sample

    def second(self, tool: str) -> Sample:
        """Another venv beside the first, and the job."""
        self._ready(tool)
        return self._new_venv_and_job(tool, "second")

    def repair(self, tool: str) -> Sample:
        """A repair of one deleted file, and the job."""
        self._delete(self._ready(tool), "peft/config.py")
        self._settle(self.wheels, f"{tool}-cache", tool)
        again = ["--reinstall"] if tool == "uv" else []
        return self.timed([*self._install(tool, tool), *again], _job(tool))

    def rerun(self, tool: str) -> Sample:
        """An install into a venv that needs nothing."""
        if tool == "stat loop":
            return self.timed([BARE, "-c", STAT_LOOP, self._ready("ours")])
        return self.timed(self._install(tool, self._ready(tool)))

    def add(self, tool: str) -> Sample:
        """The addition of a small package to the default stack, or a job in that venv."""
        venv = self._ready("ours")
        self._settle(venv)
        if tool == "warm job":
            return self.timed(_job(venv))
        sample = self.timed([*self._install(tool, venv), "add", SMALL_PACKAGE])
        self.timed([*self._install(tool, venv), "remove", SMALL_PACKAGE])
        return sample

    def run(self, tool: str) -> Sample:
        """A program that does nothing, started by `run` or after a healthy rerun."""
        install = self._install("ours", self._ready("ours"))
        return self.timed([*install, "run", "true"] if tool == "ours" else install)

    def rerun_of_project(self, tool: str) -> Sample:
        """The same for an editable project that installs from its lock."""
        options = [*INSTALLER, "--project", "studio", "--offline", "--find-links", self.wheels]
        install = [*options, "--venv", "locked"]
        if not (self.work / "locked").exists():
            file = self.work / "studio/pyproject.toml"
            file.parent.mkdir()
            file.write_text(PROJECT.format(stack=self.stack))
            file.with_name("studio.py").touch()
            host = subprocess.check_output([*INSTALLER, "detect"], env=self.env, cwd=self.work)
            (self.work / "host.json").write_bytes(host)
            self.timed([*options, "lock", "studio/pylock.toml", "--host", "host.json"])
            file.write_text(file.read_text() + 'lock = "pylock.toml"\n')
            self.timed(install)
        return self.timed(install if tool == "ours" else [BARE, "-c", STAT_LOOP, "locked"])

    def fetched_for_one_file(self, tool: str) -> Sample:
        """What a repair of a file of torch downloads with an empty cache, or may download."""
        wheel = next(self.wheels.glob("torch-*.whl"))
        if tool == "allowance":
            with zipfile.ZipFile(wheel) as archive:
                packed = archive.getinfo(TORCH_FILE).compress_size
            return Sample((packed + 0.03 * wheel.stat().st_size) / 1e6)
        with LimitedIndex(self.wheels) as index:
            shutil.rmtree(self.work / "indexed", ignore_errors=True)
            install = self._install("ours", "indexed", index.url)
            self.timed(install, [*INSTALLER, "clean"])
            self._delete("indexed", TORCH_FILE)
            index.sent.clear()
            repair = self.timed(install)
            index.shutdown()
        shutil.rmtree(self.work / "ours", ignore_errors=True)
        return repair._replace(value=sum(index.sent) / 1e6)

    def plan(self, tool: str) -> Sample:
        """A choice of torch with no resolution."""
        if tool == "bare Python":
            return self.timed([BARE, "-c", "pass"])
        return self.timed([*INSTALLER, "plan", "--no-resolve", "--venv", "new"])

    def scale(self, tool: str) -> Sample:
        """The publish stage of a first install, by its log, and then a whole healthy rerun."""
        packages = 670 if tool == "ours" else 67
        folder = self.work / f"synthetic-{packages}"
        names = synthetic_wheels(folder, packages)
        (folder / "all.txt").write_text("\n".join(names))
        shutil.rmtree(self.work / "scaled", ignore_errors=True)
        command = [*INSTALLER, "--venv", "scaled", "--offline", "--no-torch"]
        command += ["--find-links", folder, "-r", folder / "all.txt"]
        first = self.timed(command)
        log = max((self.work / "ours-cache/studio-installer/logs").iterdir(), key=os.path.getmtime)
        lines = log.read_text().splitlines()
        starts = [line.split(maxsplit=2) for line in lines if " == " in line[:12]]
        publish = next(index for index, start in enumerate(starts) if start[2].startswith("Moving"))
        seconds = float(starts[publish + 1][0]) - float(starts[publish][0])
        rerun = self.timed(command)
        return Sample(seconds + rerun.value, max(first.peak_megabytes, rerun.peak_megabytes))

    def _get_our_tools(self) -> None:
        """Every tool is at hand before the clock starts, as uv and pip are."""
        self.timed([*INSTALLER, "detect", "--find-links", self.wheels])

    def _settle(self, *folders: str | Path) -> None:
        """Writes out what is pending, and reads these folders into the system's cache.

        Some machines drop what is idle for a minute, and whoever went first would pay for it.
        """
        subprocess.run(["sync"], check=True)
        present = [path for folder in folders if (path := self.work / folder).exists()]
        command: Command = ["find", *present, "-type", "f", "-exec", "cat", "{}", "+"]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)

    def _install(self, tool: str, venv: str, index: str | None = None) -> Command:
        source: Command = ["--index-url", index] if index else ["--find-links", self.wheels]
        if tool == "ours":
            return [*INSTALLER, "--venv", venv, *source, *([] if index else ["--offline"])]
        python = ["--python", f"{venv}/bin/python"]
        options = ["--cache-dir", f"{tool}-cache", *source, *([] if index else ["--no-index"])]
        if tool == "uv":
            return [uv.find_uv_bin(), "pip", "install", *python, *options, *self.stack]
        return [sys.executable, "-m", "pip", *python, "install", *options, *self.stack]

    def _new_venv_and_job(self, tool: str, venv: str, index: str | None = None) -> Sample:
        shutil.rmtree(self.work / venv, ignore_errors=True)
        self._settle(self.wheels, f"{tool}-cache")
        create: dict[str, list[Command]] = {
            "ours": [],
            "uv": [[uv.find_uv_bin(), "venv", "--python", BASE, venv, "--cache-dir", "uv-cache"]],
            "pip": [[BASE, "-m", "venv", "--without-pip", venv]],
        }
        made = self.timed(*create[tool])
        rest = self.timed(self._install(tool, venv, index), _job(venv))
        return rest._replace(value=made.value + rest.value)

    def _ready(self, tool: str) -> str:
        """Returns the tool's own venv, in which the job has run."""
        if not (self.work / tool).exists():
            self._new_venv_and_job(tool, tool)
        return tool

    def _delete(self, venv: str, file: str) -> None:
        next((self.work / venv).glob(f"lib/*/site-packages/{file}")).unlink()


def _job(venv: str) -> Command:
    return [f"{venv}/bin/python", ROOT / "scripts/lora_job.py"]


def _watch(process: "subprocess.Popen[bytes]", peaks: list[float]) -> None:
    while process.returncode is None:
        time.sleep(0.1)
        try:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peaks.append(int(status.partition("VmHWM:")[2].split()[0]) / 1000)
        except (OSError, IndexError):
            return
