"""Real torch and the real stack, from this machine's own package sources."""

import json
import os
import subprocess
import sys

import pytest

from support.world import BASE_PYTHON, ROOT, WINDOWS, damage

pytestmark = pytest.mark.real


@pytest.fixture
def machine(world):
    """With this machine's pip settings, and no route to a vendor."""
    ours = {name: value for name, value in world.env.items() if name.startswith("STUDIO_")}
    world.env = {**os.environ, **ours}
    world.as_script = True
    return world


def is_cpu_torch_on_offer():
    """Asks pip, so that no fault of ours can turn the proof of training into a skip."""
    if sys.platform != "linux":
        return True
    command = [sys.executable, "-m", "pip", "index", "versions", "torch", "--json"]
    versions = json.loads(subprocess.check_output(command))["versions"]
    return any(version.endswith("+cpu") for version in versions)


def test_the_default_stack_trains_and_is_repaired(machine):
    if not is_cpu_torch_on_offer():
        pytest.skip("this machine's package sources offer no CPU build of torch")
    run = machine.run("--backend", "cpu")
    assert "lora" in run["verified"] and run["runtime"]["torch.version"].startswith(run["torch"])
    proven = {name for name, capability in run["capabilities"].items() if capability["works"]}
    assert proven >= {"torch", "lora", "qlora", "bf16", "attention"}
    job = subprocess.run(
        [machine.python, ROOT / "scripts/lora_job.py"], capture_output=True, text=True
    )
    assert "trained on cpu" in job.stdout, job.stderr
    damage(machine.site / "peft/__init__.py", b"")
    max(machine.site.glob("torch/lib/*"), key=os.path.getsize).unlink()
    assert machine.run("check", exit=1).kinds == {"truncated-file", "missing-file"}
    assert machine.run()["changed"] == ["peft", "torch"]
    assert "verify" not in machine.run().stages


def test_the_wheel_from_the_sdist_installs_and_bundles(machine):
    import uv

    tool, dist = machine.root / "tool", machine.root / "dist"
    unpack = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run(
        [uv.find_uv_bin(), "build", "--quiet", "--sdist", "-o", dist, ROOT],
        check=True,
        env={**os.environ, "UV_SYSTEM_CERTS": "1"},
    )
    subprocess.run([BASE_PYTHON, "-m", "venv", "--without-pip", tool], check=True)
    python = tool / ("Scripts/python.exe" if WINDOWS else "bin/python")
    subprocess.run(
        [*unpack, "--python", python, "install", "--no-compile", next(dist.glob("*.tar.gz"))],
        check=True,
    )
    options = machine.small_stack()
    machine.env |= {
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": None,
        "STUDIO_INSTALL_VENV": None,
    }
    command = {"python": python.with_name("studio-install"), "script": "install"}
    assert machine.run(*options, **command, env={"VIRTUAL_ENV": tool})["venv"] == str(
        machine.root / "studio-env"
    )
    machine.run("made", *options, "-f", machine.tools / "wheels", **{**command, "script": "bundle"})
    assert (
        "trainer"
        in machine.run("--venv", machine.venv, script=machine.root / "made/install.py")["packages"]
    )
