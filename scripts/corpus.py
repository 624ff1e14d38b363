"""Judge the installer's verdicts on real stacks: python scripts/corpus.py [NAME ...]

Each stack of corpus.toml is installed twice, by install.py and by plain uv, and its first lines
run in both venvs. Exit 0 from the installer is false if those lines then fail. A refusal is false
if they work after uv. The script exits 1 if any verdict is false. It needs the package index, and
takes a minute or two for each stack.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import tomli
from uv import find_uv_bin

HERE = Path(__file__).resolve().parent
SCRIPTS = "Scripts" if sys.platform == "win32" else "bin"
# A job must neither download nor report anything.
OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
    "GRADIO_ANALYTICS_ENABLED": "False",
    "WANDB_MODE": "disabled",
}


class Stack(NamedTuple):
    """A list of requirements, and the first lines that its users run."""

    name: str
    requirements: list[str]
    job: str


class Verdict(NamedTuple):
    """What came of installing a stack with the installer."""

    outcome: str
    seconds: float
    detail: str


def run(*command: object, cwd: Path, **variables: str) -> subprocess.CompletedProcess[str]:
    """Runs a command to its end, and keeps its output."""
    return subprocess.run(
        [str(word) for word in command],
        cwd=cwd,
        env={**os.environ, **variables},
        capture_output=True,
        text=True,
        errors="replace",
    )


def last_line(done: subprocess.CompletedProcess[str]) -> str:
    """Returns the end of a failed command's complaint."""
    return done.stderr.strip().rpartition("\n")[2][:200] or f"exit {done.returncode}"


def fault_of_job(stack: Stack, venv: Path) -> str | None:
    """Runs a stack's first lines in the activated venv, and returns their error if they fail."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copy(HERE / "corpus_helpers.py", folder)
        (folder / "job.py").write_text(f"from corpus_helpers import *\n{stack.job}\n", "utf-8")
        path = os.pathsep.join([str(venv / SCRIPTS), os.environ["PATH"]])
        python = venv / SCRIPTS / "python"
        done = run(python, "job.py", cwd=folder, PATH=path, HF_HOME=name, **OFFLINE)
    return last_line(done) if done.returncode else None


def fault_with_uv(stack: Stack, listing: Path, work: Path) -> str | None:
    """Installs a stack with plain uv, and returns why that or the job failed, if one did."""
    uv, venv = find_uv_bin(), work / "plain"
    run(uv, "venv", "--clear", "--python", sys.executable, venv, cwd=work)
    links = [f"--find-links={folder}" for folder in os.environ.get("PIP_FIND_LINKS", "").split()]
    install = ["pip", "install", "--python", venv, "--cache-dir", work / "uv-cache"]
    done = run(uv, *install, "-r", listing, *links, cwd=work)
    return last_line(done) if done.returncode else fault_of_job(stack, venv)


def judge(stack: Stack, listing: Path, work: Path, *, works_with_uv: bool) -> Verdict:
    """Installs a stack with the installer, and compares its verdict with the truth."""
    venv = work / "ours"
    shutil.rmtree(venv, ignore_errors=True)
    options = ["--venv", venv, "-r", listing, "--cache-dir", work / "cache", "--json"]
    start = time.monotonic()
    done = run(sys.executable, HERE.parent / "install.py", *options, cwd=work)
    seconds = time.monotonic() - start
    result = json.loads(done.stdout.splitlines()[-1])
    if done.returncode:
        message = " ".join(result["error"]["message"].split())[:400]
        return Verdict("FALSE REFUSAL" if works_with_uv else "refused", seconds, message)
    if fault := fault_of_job(stack, venv):
        return Verdict("FALSE SUCCESS", seconds, fault)
    held = ", ".join(f"{entry['name']} {entry['version']}" for entry in result["held"])
    return Verdict("healed" if held else "works", seconds, held)


def main() -> int:
    """Prints a line for each stack, and then the tally."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the stacks to try; by default all")
    parser.add_argument("--torch", default="torch", help="the line that asks for torch")
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir(), "studio-corpus"))
    parser.add_argument(
        "--reuse-uv", action="store_true", help="take uv's outcomes from the last run in --work"
    )
    arguments = parser.parse_args()
    rows = tomli.loads((HERE / "corpus.toml").read_text("utf-8"))
    if unknown := set(arguments.names) - rows.keys():
        parser.error(f"there is no stack named {min(unknown)}")
    work = arguments.work.resolve()
    work.mkdir(parents=True, exist_ok=True)

    outcomes: Counter[str] = Counter()
    working_with_uv = 0
    for name in arguments.names or rows:
        stack, listing, saved = Stack(name, **rows[name]), work / "stack.txt", work / f"{name}.json"
        listing.write_text("\n".join([arguments.torch, *stack.requirements, ""]), "utf-8")
        if not (arguments.reuse_uv and saved.exists()):
            saved.write_text(json.dumps(fault_with_uv(stack, listing, work)))
        peer_fault = json.loads(saved.read_text())
        verdict = judge(stack, listing, work, works_with_uv=peer_fault is None)
        outcomes[verdict.outcome] += 1
        working_with_uv += peer_fault is None
        print(f"{name}: {verdict.outcome} ({verdict.seconds:.0f} s) {verdict.detail}")
        print(f"    after uv: {peer_fault or 'works'}", flush=True)
    tally = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common())
    print(f"Of {outcomes.total()} stacks: {tally}. After plain uv, {working_with_uv} work.")
    return int(any(outcome.startswith("FALSE") for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
