"""Makes the sample venvs, bundle, lock and proof of a release: make_samples.py CHECKOUT OUTPUT.zip

The release's own install.py makes them, in /studio, which must not exist yet. Run this on Linux,
with a Python 3.11 that has tomli. tests/support/samples.py moves the samples to a test's folder.
"""

import json
import os
import runpy
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

ROOT = Path("/studio")
WHEEL_BUILDERS = Path(__file__).parent.parent / "tests/support/wheels.py"
RULES = """\
[[package]]
name = "unobtainable"
group = "mine"
required = false

[[rule]]
id = "mine"
reason = "A sample."
env = { MINE = "1" }
pin = ["helper<2"]

[[rule]]
id = "wishful"
reason = "A pin that cannot be met."
pin = ["nested>=9"]
best_effort = true
"""
# Any Python makes these again, and they would tie the sample to one machine.
NOT_KEPT = {"__pycache__", "bin", "lib64", "pyvenv.cfg", ".gitignore", ".lock", "run.lock"}


def make_inputs() -> None:
    wheels = SimpleNamespace(**runpy.run_path(str(WHEEL_BUILDERS)))
    links = ROOT / "links"
    wheels.torch(links)
    wheels.wheel(links, "trainer", requires=["helper"])
    for name in ("helper", "other", "nested"):
        wheels.wheel(links, name)
    # Every venv gets a pip, and the real one would make the samples large.
    wheels.wheel(links, "pip", "23.0")
    wheels.wheel(ROOT / "loose", "loose")
    wheels.wheel(ROOT / "later", "trainer", "2.0", requires=["other"])
    (ROOT / "requirements.txt").write_text("trainer\n-r nested.txt\n")
    (ROOT / "nested.txt").write_text("nested\n")
    (ROOT / "caps.txt").write_text("other<2\n")
    (ROOT / "rules").mkdir()
    (ROOT / "rules/mine.toml").write_text(RULES)


def make_venvs(script: Path) -> None:
    env = {name: value for name, value in os.environ.items() if not name.startswith("PIP_")}
    env |= {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1"}
    subprocess.run([sys.executable, script, "detect", "--cache-dir", ROOT / "cache"], check=True)

    def run(arguments: str, script: Path = script) -> None:
        common = ["--torch-index-url=none", "--cache-dir=cache"]
        command: list[str | Path] = [sys.executable, script, *arguments.split(), *common]
        subprocess.run(command, cwd=ROOT, env=env, check=True)

    request = "-r requirements.txt -c caps.txt -f links --rules rules --with mine"
    request += " --add loose/loose-1.0-py3-none-any.whl"
    run(f"bundle bundle {request}")
    run("--venv bundled", ROOT / "bundle/install.py")

    run(f"--venv upgraded {request}")
    run("--venv upgraded --upgrade -f links -f later")

    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ROOT / "adopted"], check=True)
    site = next(ROOT.glob("adopted/lib/*/site-packages"))
    for wheel in ("links/torch-*", "links/helper-*", "later/trainer-*"):
        shutil.unpack_archive(next(ROOT.glob(wheel)), site, "zip")
    run("--venv adopted -r requirements.txt -f links --add trainer<2")

    if "lock FILE" in subprocess.check_output([sys.executable, script, "--help"], text=True):
        machine = {"os": "linux", "arch": "x86_64", "python": "3.11", "gpus": []}
        (ROOT / "host.json").write_text(json.dumps(machine))
        run("lock pylock.toml -r requirements.txt -f links --host host.json")
        shutil.copy(min((ROOT / "cache").glob("**/proofs/*")), ROOT / "proof.json")


def main(checkout: str, output: str) -> None:
    ROOT.mkdir()
    try:
        make_inputs()
        make_venvs(Path(checkout, "install.py").absolute())
        for name in ("cache", "bundle/installer", "bundle/constraints", "bundle/tools"):
            shutil.rmtree(ROOT / name)
        (ROOT / "bundle/install.py").unlink()
        with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
            for path in sorted(ROOT.rglob("*")):
                if path.is_file() and NOT_KEPT.isdisjoint(path.parts):
                    archive.write(path, path.relative_to(ROOT))
    finally:
        shutil.rmtree(ROOT)


if __name__ == "__main__":
    main(*sys.argv[1:])
