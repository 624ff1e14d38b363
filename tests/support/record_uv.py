"""Records the installed uv's output into tests/samples/uv. Run it on Linux."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import uv

from support import wheels

COMPILE = "pip compile in.txt -c caps.txt --no-header --annotation-style=line --quiet"
INSTALL = "pip install -r in.txt --quiet --target"
# Each has uv's arguments, its requirements, and its constraints.
CASES = {
    "torch-cap": (COMPILE, "cautious\ntorch==2.14.0+cu126", ""),
    "torch-ranges": (COMPILE, "many\ntorch==2.14.0+cu126", ""),
    "conflict-beside-a-package-named-only": (COMPILE, "other\nhelper<2\nonly", ""),
    "two-bare-names": (COMPILE, "pair", ""),
    "other-platform": (COMPILE, "foreign", ""),
    "other-python": (COMPILE, "future", ""),
    "missing-dependency": (COMPILE, "needy", ""),
    "missing": (COMPILE, "nonesuch\nhelper", ""),
    "constraint": (COMPILE, "user", "helper>=9"),
    "git": (COMPILE, "app @ git+{root}/absent", ""),
    "resolved": (
        COMPILE + " -o out.txt",
        "other\n-e {root}/tree\nuser @ {root}/links/user-1.0-py3-none-any.whl",
        "",
    ),
    "no-space": (COMPILE.removesuffix(" --quiet"), "helper", ""),
    "failed-build": (INSTALL + " target", "wrapper", ""),
    "unreadable-wheel": (INSTALL + " target", "links/bad-1.0-py3-none-any.whl", ""),
    "failed-install": (INSTALL + " blocked", "helper", ""),
    "noisy-python": (INSTALL + " target --python noisy", "helper", ""),
}


def make_packages(root):
    links = root / "links"
    for name, version, requires in [
        ("torch", "2.14.0+cu126", []),
        ("cautious", "1.0", ["torch<2.13", "helper"]),
        ("many", "1.0", ["torch==2.11.0"]),
        ("many", "2.0", ["torch>=2.9,<2.12"]),
        ("many", "3.0", ["torch==2.12.0"]),
        ("helper", "1.0", []),
        ("helper", "2.0", []),
        ("only", "1.0", []),
        ("other", "1.0", ["helper>=2", "only"]),
        ("pair", "1.0", ["left", "right"]),
        ("left", "1.0", ["helper<2"]),
        ("right", "1.0", ["helper>=2"]),
        ("needy", "1.0", ["nonesuch[x]"]),
        ("user", "1.0", ["helper"]),
        ("wrapper", "1.0", ["native"]),
    ]:
        wheels.wheel(links, name, version, requires=requires)
    wheels.wheel(links, "foreign", tag="py3-none-linux_s390x")
    wheels.wheel(links, "future", python=">=4")
    wheels.sdist(links, root, "native", before="raise SystemExit('Try: pip install helper==1.0')")
    wheels.project(root / "tree", "tree")
    (links / "bad-1.0-py3-none-any.whl").write_text("junk")
    (root / "blocked").mkdir()
    (root / "blocked/helper").write_text("in the way")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", root / "noisy"], check=True)
    (next(root.glob("noisy/lib/*/site-packages")) / "sitecustomize.py").write_text("print('hello')")


def record(name, root):
    arguments, requirements, constraints = CASES[name]
    (root / "in.txt").write_text(requirements.format(root=root.as_uri()))
    (root / "caps.txt").write_text(constraints)
    command = [uv.find_uv_bin(), *arguments.split(), "--no-index", "-f", "links"]
    env = {"PATH": os.environ["PATH"], "UV_NO_WRAP": "1", "UV_CACHE_DIR": str(root / "cache")}
    with open("/dev/full", "w") as full:
        stdout = full if name == "no-space" else subprocess.DEVNULL
        done = subprocess.run(
            command, cwd=root, env=env, stdout=stdout, stderr=subprocess.PIPE, text=True
        )
    output = (root / "out.txt").read_text() if name == "resolved" else done.stderr
    # A Python's answer to uv describes this machine.
    output = re.sub(r'\{"result": .*', '{"result": ...}', output)
    return output.replace(str(root), "/project").replace(sys.base_prefix, "/usr")


if __name__ == "__main__":
    samples = Path(__file__).parent.parent / "samples/uv"
    samples.mkdir(exist_ok=True)
    (samples / "version.txt").write_bytes(subprocess.check_output([uv.find_uv_bin(), "--version"]))
    with tempfile.TemporaryDirectory() as folder:
        make_packages(Path(folder))
        for case in CASES:
            (samples / f"{case}.txt").write_text(record(case, Path(folder)))
