"""Us, uv and pip on the same wheels, interleaved in one run. Linux and macOS.

    python scripts/benchmark.py WHEELS [--rounds N] [--cases NAME ...] [--chart FILE.svg]

WHEELS is a folder with the default stack's wheels; docs/performance.md says how to fill it.
Run it with the tool environment's Python, which has uv and pip.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import tomli
import uv
from benchmark_chart import Row, chart
from benchmark_index import LimitedIndex, synthetic_wheels

ROOT = Path(__file__).resolve().parent.parent
BASE = getattr(sys, "_base_executable", sys.executable)
BARE = "bare/bin/python"
Command = Sequence[str | Path]
STAT_LOOP = """
import glob, os, sys
for record in glob.glob(sys.argv[1] + "/lib/*/site-packages/*.dist-info/RECORD"):
    site = os.path.dirname(os.path.dirname(record)) + "/"
    for row in open(record):
        os.stat(site + row.rsplit(",", 2)[0].strip('"'))
"""
TARGETS = {
    "cold": ("Install and first job, local folder", "uv", 1.0),
    "index": ("The same from a 100 Mbit/s index", "uv", 0.9),
    "second": ("A second venv and its job", "uv", 0.7),
    "rerun": ("Healthy rerun", "stat loop", 3.0),
    "repair": ("One file deleted: repair and job", "uv", 0.6),
    "plan": ("plan --no-resolve", "bare Python", 10.0),
    "scale": ("Ten times the files: audit and publish", "one times", 12.0),
}


class Sample(NamedTuple):
    seconds: float
    megabytes: float


class Bench:
    def __init__(self, wheels: Path, work: Path) -> None:
        self.wheels, self.work = wheels, work
        self.env = {
            k: v
            for k, v in os.environ.items()
            if not k.startswith(("PIP_", "UV_", "STUDIO_", "PYTHON"))
        }
        self.env |= {
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "UV_NO_CONFIG": "1",
        }
        self.env |= {"STUDIO_INSTALL_TORCH_INDEX_URL": "none", "HF_HUB_OFFLINE": "1"}
        stack = tomli.loads((ROOT / "constraints/stack.toml").read_text())["package"]
        plain = [
            row
            for row in stack
            if "group" not in row and not row.get("when", {}).keys() - {"no_torch"}
        ]
        self.stack = [row["name"] + row["version"] for row in plain]
        self.local = ["--no-index", "--find-links", str(wheels)]

    def timed(self, *commands: Command) -> Sample:
        """Memory is the largest of the first command's own process, without its children."""
        start, peak = time.perf_counter(), 0.0
        for number, command in enumerate(commands):
            with tempfile.TemporaryFile() as output:
                process = subprocess.Popen(
                    command, env=self.env, cwd=self.work, stdout=output, stderr=output
                )
                peaks: list[float] = [0.0]
                if number == 0:
                    threading.Thread(
                        target=watch_memory, args=(process, peaks), daemon=True
                    ).start()
                if process.wait():
                    output.seek(0)
                    sys.exit(f"{command} failed:\n{output.read().decode()[-3000:]}")
                peak = max(peak, *peaks)
        return Sample(time.perf_counter() - start, peak)

    def install(self, tool: str, venv: str, source: Sequence[str], *more: str) -> list[Command]:
        cache, python = ["--cache-dir", f"{tool}-cache"], f"{venv}/bin/python"
        if tool == "ours":
            flags = ["--offline", *source[1:]] if source[0] == "--no-index" else source
            return [[BARE, ROOT / "install.py", "--venv", venv, *cache, *flags, *more]]
        if tool == "uv":
            create: Command = [
                uv.find_uv_bin(),
                "venv",
                "--allow-existing",
                "--python",
                BASE,
                venv,
                *cache,
            ]
            return [
                [
                    uv.find_uv_bin(),
                    "pip",
                    "install",
                    "-p",
                    python,
                    *cache,
                    *source,
                    *more,
                    *self.stack,
                ],
                create,
            ]
        create = [BASE, "-m", "venv", "--without-pip", venv]
        return [
            [
                sys.executable,
                "-m",
                "pip",
                "--python",
                python,
                "install",
                *cache,
                *source,
                *self.stack,
            ],
            create,
        ]

    def fresh(self, tool: str, venv: str, source: Sequence[str], *, cold: bool) -> Sample:
        for name in (venv, f"{tool}-cache") if cold else (venv,):
            shutil.rmtree(self.work / name, ignore_errors=True)
        if cold and tool == "ours":
            # Every tool is at hand before the clock starts, as uv and pip are.
            self.timed(
                [
                    BASE,
                    ROOT / "install.py",
                    "detect",
                    "--cache-dir",
                    "ours-cache",
                    "-f",
                    self.wheels,
                ]
            )
        subprocess.run(["sync"], check=True)
        install, *create = self.install(tool, venv, source)
        made = self.timed(*create)
        rest = self.timed(install, self.job(venv))
        return rest._replace(seconds=made.seconds + rest.seconds)

    def job(self, venv: str) -> Command:
        return [f"{venv}/bin/python", ROOT / "scripts/lora_job.py"]

    def ready(self, tool: str) -> str:
        if not (self.work / tool).exists():
            self.fresh(tool, tool, self.local, cold=False)
        return tool

    def repair(self, tool: str) -> Sample:
        next((self.work / self.ready(tool)).glob("lib/*/site-packages/peft/config.py")).unlink()
        return self.timed(
            self.install(tool, tool, self.local, *(["--reinstall"] if tool == "uv" else []))[0],
            self.job(tool),
        )

    def scale(self, packages: int) -> Sample:
        """The publish stage of a first install, by its events, and then a whole healthy rerun."""
        folder = self.work / f"synthetic-{packages}"
        names = synthetic_wheels(folder, packages)
        (folder / "all.txt").write_text("\n".join(names))
        shutil.rmtree(self.work / "scaled", ignore_errors=True)
        command = self.install(
            "ours",
            "scaled",
            ["--no-index", "-f", str(folder)],
            "--no-torch",
            "-r",
            str(folder / "all.txt"),
        )[0]
        first = self.timed(command)
        log = max(
            (self.work / "ours-cache/studio-installer/logs").iterdir(), key=os.path.getmtime
        ).read_text()
        starts = [line.split(maxsplit=2) for line in log.splitlines() if " == " in line[:12]]
        publish = next(index for index, start in enumerate(starts) if start[2].startswith("Moving"))
        seconds = float(starts[publish + 1][0]) - float(starts[publish][0])
        rerun = self.timed(command)
        return Sample(seconds + rerun.seconds, max(first.megabytes, rerun.megabytes))

    def cases(self, index: LimitedIndex) -> dict[str, dict[str, Callable[[], Sample]]]:
        def each(tools: str, measure: Callable[[str], Sample]) -> dict[str, Callable[[], Sample]]:
            return {tool: partial(measure, tool) for tool in tools.split()}

        # An empty venv's Python starts without whatever hooks the base Python has collected.
        self.timed([BASE, "-m", "venv", "--without-pip", "bare"])
        plan: Command = [
            BARE,
            ROOT / "install.py",
            "plan",
            "--no-resolve",
            "--venv",
            "new",
            "--cache-dir",
            "ours-cache",
        ]
        return {
            "cold": each("ours uv pip", lambda tool: self.fresh(tool, tool, self.local, cold=True)),
            "second": each(
                "ours uv",
                lambda tool: self.fresh(self.ready(tool), "second", self.local, cold=False),
            ),
            "rerun": {
                **each(
                    "ours pip",
                    lambda tool: self.timed(self.install(self.ready(tool), tool, self.local)[0]),
                ),
                "stat loop": lambda: self.timed([BARE, "-c", STAT_LOOP, self.ready("ours")]),
            },
            "repair": each("ours uv", self.repair),
            "plan": {
                "ours": lambda: self.timed(plan),
                "bare Python": lambda: self.timed([BARE, "-c", "pass"]),
            },
            "scale": {"ours": lambda: self.scale(670), "one times": lambda: self.scale(67)},
            "index": each(
                "ours uv",
                lambda tool: self.fresh(tool, "indexed", ["--index-url", index.url], cold=True),
            ),
        }


def watch_memory(process: "subprocess.Popen[bytes]", peaks: list[float]) -> None:
    while process.returncode is None:
        time.sleep(0.1)
        try:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peaks.append(int(status.partition("VmHWM:")[2].split()[0]) / 1000)
        except (OSError, IndexError):
            return


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("wheels", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cases", nargs="+", choices=list(TARGETS), default=list(TARGETS))
    parser.add_argument("--without", nargs="+", default=[], help="peers to leave out, such as pip")
    parser.add_argument("--chart", type=Path)
    arguments, rows = parser.parse_args(), []
    wheels = arguments.wheels.resolve()
    with tempfile.TemporaryDirectory() as work, LimitedIndex(wheels) as index:
        print(
            "| case | tool | median s | spread s | peak MB | ours / this |\n"
            "|---|---|---|---|---|---|"
        )
        for case, tools in Bench(wheels, Path(work)).cases(index).items():
            if case not in arguments.cases:
                continue
            samples: dict[str, list[Sample]] = {
                tool: [] for tool in tools if tool not in arguments.without
            }
            for _ in range(arguments.rounds * (7 if case in ("rerun", "plan") else 1)):
                for tool in samples:
                    samples[tool].append(tools[tool]())
            medians = {
                tool: statistics.median(s.seconds for s in taken) for tool, taken in samples.items()
            }
            title, peer, target = TARGETS[case]
            for tool, taken in samples.items():
                times, peak = (
                    [sample.seconds for sample in taken],
                    max(sample.megabytes for sample in taken),
                )
                ratio = (
                    ""
                    if tool == "ours"
                    else f"{medians['ours'] / medians[tool]:.2f}"
                    + (f" (target {target:g})" if tool == peer else "")
                )
                memory = f"{peak:.0f}" if peak else ""
                print(
                    f"| {title} | {tool} | {medians[tool]:.3g} | {min(times):.3g} to "
                    f"{max(times):.3g} | {memory} | {ratio} |",
                    flush=True,
                )
            if peer == "uv":
                rows.append(Row(title, medians))
    if arguments.chart:
        arguments.chart.write_text(chart(rows))


if __name__ == "__main__":
    main()
