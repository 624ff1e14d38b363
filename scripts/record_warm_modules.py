"""Rewrite constraints/warm-modules.txt: VENV/bin/python scripts/record_warm_modules.py

Runs the LoRA smoke script in a venv of the default stack, and lists the modules that it imported.
A stale list costs only speed: what it misses is compiled when it is first imported.
"""

import os
import runpy
import sys
import sysconfig
import tempfile
from itertools import groupby
from pathlib import Path

CONSTRAINTS = Path(__file__).resolve().parent.parent / "constraints"
HEADER = """\
# Modules that a training job imports, in order: a folder, then its modules.
# They are compiled while other work goes on. scripts/record_warm_modules.py writes this file.
"""


def imported_sources() -> list[str]:
    site, sources = sysconfig.get_path("purelib") + os.sep, []

    def note(event: str, arguments: tuple[object, ...]) -> None:
        if event == "exec":
            sources.append(str(getattr(arguments[0], "co_filename", "")))

    sys.addaudithook(note)
    sys.argv = ["lora_step.py", "cpu"]
    for module in (
        "torch",
        "numpy",
        "transformers",
        "peft",
        "trl",
        "bitsandbytes",
        "fastapi",
        "uvicorn",
    ):
        __import__(module)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        runpy.run_path(str(CONSTRAINTS / "smoke" / "lora_step.py"))
        os.chdir(CONSTRAINTS)
    inside = (path for path in sources if path.startswith(site) and path.endswith(".py"))
    return list(dict.fromkeys(path[len(site) : -3].replace(os.sep, "/") for path in inside))


if __name__ == "__main__":
    modules = [path.rpartition("/") for path in imported_sources()]
    rows = [
        f"{folder or '.'}/ {' '.join(name for _, _, name in group)}\n"
        for folder, group in groupby(modules, key=lambda parts: parts[0])
    ]
    (CONSTRAINTS / "warm-modules.txt").write_text(HEADER + "".join(rows), "utf-8")
    print(f"{len(modules)} modules")
