"""Times `plan` against `uv pip compile` for published studios, with warm caches.

    python scripts/benchmark_plan.py CACHE [STUDIO ...] [--sources NAME ...]

Both resolve for Linux with an NVIDIA GPU, from the default package index alone. Both run the build
backends of the packages named in --sources, to learn their metadata, and take all else as wheels.
Run it with the tool environment's Python.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import uv

INSTALL = Path(__file__).resolve().parent.parent / "install.py"
STUDIOS = ("axolotl", "llamafactory", "ms-swift", "unsloth", "vllm")
HOST = {
    "os": "linux",
    "arch": "x86_64",
    "python": "3.12",
    "glibc": "2.35",
    "nvidia_driver": "580.95.05",
    "gpus": [{"vendor": "nvidia", "name": "card", "arch": "sm_89"}],
}
ROUNDS = 3


def seconds(command: Sequence[str | Path], folder: Path) -> float:
    """Returns how long a command takes, which must succeed."""
    env = os.environ | {"PIP_CONFIG_FILE": os.devnull, "PIP_FIND_LINKS": ""}
    started = time.perf_counter()
    subprocess.run(command, cwd=folder, env=env, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def measure(studio: str, cache: Path, sources: Sequence[str]) -> tuple[float, float]:
    """Returns our median and uv's, after one round that warms the caches."""
    ours: list[str | Path] = [sys.executable, INSTALL, "plan", "--json", "-r", "studio.txt"]
    ours += ["--host=host.json", "--torch-index-url=none", "--cache-dir", cache]
    peer: list[str | Path] = [uv.find_uv_bin(), "pip", "compile", "--quiet", "studio.txt"]
    peer += ["--python", sys.executable, "--python-version=3.12", "--cache-dir", cache / "uv"]
    peer += ["--python-platform=x86_64-manylinux_2_35"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "host.json").write_text(json.dumps(HOST))
        lines = ["--only-binary :all:", *(f"--no-binary {name}" for name in sources), studio]
        (folder / "studio.txt").write_text("\n".join(lines))
        rounds = [(seconds(ours, folder), seconds(peer, folder)) for _ in range(ROUNDS + 1)]
    our_times, peer_times = zip(*rounds[1:], strict=True)
    return statistics.median(our_times), statistics.median(peer_times)


def main() -> None:
    """Prints a row of a Markdown table for each studio."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cache", type=Path)
    parser.add_argument("studios", nargs="*", default=STUDIOS)
    parser.add_argument("--sources", nargs="*", default=[])
    options = parser.parse_args()
    for studio in options.studios:
        ours, peer = measure(studio, options.cache.resolve(), options.sources)
        cells = [studio, f"{ours:.1f}", f"{peer:.1f}", f"{ours / peer:.1f}", f"{3 * peer + 3:.1f}"]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
