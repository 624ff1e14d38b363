"""Us, uv and pip on the same wheels, interleaved in one run. Linux and macOS.

    python scripts/benchmark.py WHEELS [--rounds N] [--cases NAME ...] [--chart FILE.svg]

WHEELS is a folder with the default stack's wheels; docs/performance.md says how to fill it.
Run it with the tool environment's Python, which has uv and pip. It exits 1 if a target is missed.
"""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmark_cases import Bench, Sample
from benchmark_chart import Row, chart

MEMORY_TARGET_MB = 200


class Case(NamedTuple):
    """One row of the results."""

    title: str
    measure: Callable[[Bench, str], Sample]
    peers: tuple[str, ...]
    target: float
    """The most that ours may be, as a ratio to the first peer."""
    turns: int = 1
    """In each round. A quick case needs more, to rise above the noise."""
    unit: str = "s"
    slack: float = 0.0
    """Seconds that ours may take beyond that ratio."""


CASES = {
    "cold": Case("Install and job, local folder", Bench.cold, ("uv", "pip"), 0.95),
    "second": Case("A second venv and job", Bench.second, ("uv",), 0.7),
    "repair": Case("One file deleted: repair and job", Bench.repair, ("uv",), 0.55),
    "rerun": Case("Healthy rerun", Bench.rerun, ("stat loop", "pip"), 3, turns=7),
    "project": Case(
        "Healthy rerun, with a project and a lock",
        Bench.rerun_of_project,
        ("stat loop",),
        4,
        turns=7,
    ),
    "add": Case("Adding a small package", Bench.add, ("warm job",), 0.3),
    "run": Case("run, with a program that does nothing", Bench.run, ("rerun",), 1, 7, slack=0.1),
    "plan": Case("plan --no-resolve", Bench.plan, ("bare Python",), 10, turns=7),
    "far": Case(
        "Install and job, 4 MB/s for each connection",
        partial(Bench.cold, limits={"each": 4e6}),
        ("uv",),
        0.5,
    ),
    "index": Case(
        "Install and job, 100 Mbit/s shared",
        partial(Bench.cold, limits={"shared": 100e6 / 8}),
        ("uv",),
        0.85,
    ),
    "after-pip": Case(
        "The same, after pip has downloaded the wheels",
        Bench.after_pip,
        ("uv",),
        0.5,
    ),
    "member": Case(
        "One file of torch deleted, empty cache: fetched",
        Bench.fetched_for_one_file,
        ("allowance",),
        1,
        unit="MB",
    ),
    "scale": Case("Ten times the files: audit and publish", Bench.scale, ("one times",), 12),
}
Samples = Mapping[str, Sequence[Sample]]


def measured(case: Case, bench: Bench, rounds: int, without: Sequence[str]) -> Samples:
    """Has the tools take turns."""
    samples: dict[str, list[Sample]] = {
        tool: [] for tool in ("ours", *case.peers) if tool not in without
    }
    for _ in range(rounds * case.turns):
        for tool, taken in samples.items():
            taken.append(case.measure(bench, tool))
    return samples


def medians_of(samples: Samples) -> dict[str, float]:
    """Returns each tool's median."""
    return {tool: statistics.median(s.value for s in taken) for tool, taken in samples.items()}


def is_met(case: Case, samples: Samples) -> bool:
    """Whether ours is within the case's target, and within that for memory."""
    medians, peak = medians_of(samples), max(s.peak_megabytes for s in samples["ours"])
    allowed = case.target * medians[case.peers[0]] + case.slack
    return medians["ours"] <= allowed and peak < MEMORY_TARGET_MB


def table_rows(case: Case, samples: Samples) -> Iterator[str]:
    """Yields a row of Markdown for each tool."""
    medians = medians_of(samples)
    for tool, taken in samples.items():
        values = [sample.value for sample in taken]
        peak = f"{max(sample.peak_megabytes for sample in taken):.0f}" if tool == "ours" else ""
        ratio = "" if tool == "ours" else f"{medians['ours'] / medians[tool]:.2f}"
        if tool == case.peers[0]:
            slack = f" plus {case.slack:g} s" if case.slack else ""
            ratio += (
                f" (target {case.target:g}{slack}, {'met' if is_met(case, samples) else 'MISSED'})"
            )
        spread = f"{min(values):.3g} to {max(values):.3g}"
        cells = [case.title, tool, f"{medians[tool]:.3g} {case.unit}", spread, peak, ratio]
        yield f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("wheels", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--without", nargs="+", choices=["pip"], default=[])
    parser.add_argument("--chart", type=Path)
    arguments = parser.parse_args()
    results = {}
    print("| case | tool | median | spread | peak MB | ours / this |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as work:
        bench = Bench(arguments.wheels.resolve(), Path(work))
        for case in (CASES[name] for name in arguments.cases):
            results[case] = measured(case, bench, arguments.rounds, arguments.without)
            print(*table_rows(case, results[case]), sep="\n", flush=True)
    if arguments.chart:
        rows = [
            Row(case.title, medians_of(results[case])) for case in results if "uv" in case.peers
        ]
        arguments.chart.write_text(chart(rows))
    sys.exit(not all(is_met(case, samples) for case, samples in results.items()))


if __name__ == "__main__":
    main()
