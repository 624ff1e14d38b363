"""Installs the default stack, and writes its releases to constraints/proven.toml if it trains.

    python scripts/prove_stack.py [OPTIONS OF install.py]

A fresh install that meets a broken release tries these first. The file stays as it is on a failure.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# The hardware decides torch, and the other is the installer's own.
LEFT_OUT = ("torch", "studio-runtime")


def main(options: Sequence[str]) -> None:
    """Proves the stack in a scratch venv."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, str(ROOT / "install.py"), "--json", "--backend=cpu", *options]
        finished = subprocess.run([*command, f"--venv={folder}/env"], stdout=subprocess.PIPE)
    result = json.loads(finished.stdout.splitlines()[-1])
    if not result["ok"]:
        sys.exit(result["error"]["message"])
    proven = [name for name, capability in result["capabilities"].items() if capability["works"]]
    if "lora" not in proven:
        sys.exit("LoRA was not proven.")
    lines = [
        f"# Written by scripts/prove_stack.py. With torch {result['torch']}, these proved:",
        f"# {', '.join(proven)}.",
        "format = 1",
        "",
        "[proven]",
        *(
            f'{name} = "{version}"'
            for name, version in sorted(result["packages"].items())
            if name not in LEFT_OUT
        ),
    ]
    (ROOT / "constraints/proven.toml").write_text("\n".join(lines) + "\n", "utf-8", newline="\n")


if __name__ == "__main__":
    main(sys.argv[1:])
