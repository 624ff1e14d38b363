"""`lock` writes one pylock.toml for many machines, and `--lock` installs exactly what one holds."""

import hashlib
import os
import subprocess
import sys

import pytest
import tomli
import uv
from packaging import pylock

from support import wheels
from support.world import BASE_PYTHON, linux_only, posix_only, thorough

pytestmark = linux_only
RUNNING = "{}.{}".format(*sys.version_info)


@pytest.fixture
def server(world):
    """Offers `core`, which needs `arrays`, and a torch for each of three backends."""
    server = world.serve()
    wheels.torch(world.vendor / "cpu")
    wheels.torch(world.vendor / "rocm7.2", "2.13.0+rocm7.2")
    wheels.torch(
        world.vendor / "cu130", "2.13.0+cu130", requires=["nvidia-cudnn-cu13"], gpus=["sm_89"]
    )
    wheels.wheel(world.general, "nvidia-cudnn-cu13", "9.20")
    wheels.wheel(world.general, "core", requires=["arrays"])
    wheels.wheel(world.general, "arrays")
    return server


def locking(world, *archs):
    hosts = [word for arch in archs for word in world.host(arch, python=RUNNING)]
    return ["lock", world.root / "pylock.toml", "-r", world.write("stack.txt", "core"), *hosts]


@pytest.fixture
def lock(world, server):
    world.run(*locking(world, None, "sm_89"))
    return world.root / "pylock.toml"


def others_lock(world, server, *files):
    text = 'lock-version = "1.0"\ncreated-by = "hand"\n'
    for path in files:
        name, version = path.name.split("-")[:2]
        digest = hashlib.sha256(path.read_bytes()).hexdigest()
        text += f'[[packages]]\nname = "{name}"\nversion = "{version}"\n[[packages.wheels]]\n'
        text += f'url = "{server.url}/simple/{path.name}"\nhashes.sha256 = "{digest}"\n'
    return world.write("pylock.toml", text)


def test_each_machine_gets_its_variant_at_the_locked_versions_and_asks_no_index(
    world, server, lock
):
    wheels.wheel(world.general, "arrays", "2.0")
    wheels.torch(world.vendor / "cu130", "2.14.1+cu130")
    world.nvidia("8.9")
    server.requests.clear()
    run = world.run("--lock", lock, env={"STUDIO_INSTALL_TORCH_INDEX_URL": "none"})
    versions = {"torch": "2.13.0+cu130", "nvidia-cudnn-cu13": "9.20", "core": "1.0"}
    assert run.packages == versions | {"arrays": "1.0"}
    assert all(path.endswith(".whl") for _, path in server.requests)
    assert "verify" in run.stages
    cpu = world.run("plan", "--lock", lock, *world.host(python=RUNNING))
    assert cpu.packages == {"torch": "2.13.0+cpu", "core": "1.0", "arrays": "1.0"}


@pytest.mark.parametrize("tool", ["uv", *thorough("pip")])
def test_plain_tools_give_the_same_versions_for_a_variants_extra(world, lock, tool):
    ours = world.run("plan", "--lock", lock, *world.host("sm_89", python=RUNNING)).packages
    world.make_venv()
    commands = {
        "uv": [uv.find_uv_bin(), "pip", "install", "--python", world.python, "-r", lock],
        "pip": [sys.executable, "-m", "pip", "--python", world.python, "install", "-r"],
    }
    variant = ["--extra", "cu130"] if tool == "uv" else [f"{lock}[cu130]"]
    subprocess.run([*commands[tool], *variant], check=True, env=world.variables())
    assert world.installed() == {name.replace("-", "_"): ours[name] for name in ours}


def test_a_lock_is_stable_until_it_is_upgraded_and_check_tells_when_it_is_stale(world, lock):
    command, before = locking(world, None, "sm_89"), lock.read_bytes()
    wheels.wheel(world.general, "arrays", "2.0")
    wheels.torch(world.vendor / "cpu", "2.14.1+cpu")
    world.run(*command)
    assert lock.read_bytes() == before
    world.run(*command, "--check")

    wheels.wheel(world.general, "widgets")
    assert "+ widgets 1.0" in world.run(*command, "--add", "widgets", "--check", exit=1).error
    assert lock.read_bytes() == before

    world.run(*command, "--upgrade")
    packages = world.run("plan", "--lock", lock, *world.host(python=RUNNING)).packages
    assert (packages["torch"], packages["arrays"]) == ("2.14.1+cpu", "2.0")


def test_versions_are_alike_across_machines_where_they_can_be(world, server):
    wheels.wheel(world.general, "arrays", "2.0")
    wheels.torch(world.vendor / "rocm7.2", "2.13.0+rocm7.2", requires=["arrays<2"])
    world.run(*locking(world, None, "gfx1100"))
    document = pylock.Pylock.from_dict(tomli.loads((world.root / "pylock.toml").read_text()))
    assert [str(each.version) for each in document.packages if each.name == "arrays"] == ["1.0"]
    assert document.extras == ["cpu", "rocm7-2"]


def test_a_wheel_that_is_listed_without_a_hash_is_downloaded_once(world, server):
    server.hashes = False
    world.run(*locking(world, None))
    digest = hashlib.sha256(next(world.vendor.glob("cpu/*.whl")).read_bytes()).hexdigest()
    assert digest in (world.root / "pylock.toml").read_text()
    server.sent = 0
    world.run(*locking(world, None), "--check")
    # One byte of each file shows that the server still has the same.
    assert server.sent < 10


@pytest.mark.thorough
def test_the_common_machines_are_locked_as_far_as_they_can_be_served(world, server):
    run = world.run(*locking(world))
    document = tomli.loads((world.root / "pylock.toml").read_text())
    assert {"cpu", "cu130", "rocm7-2"} <= set(document["extras"])
    assert "will not serve" in run.said("warning")


def test_a_machine_that_the_lock_does_not_serve_is_told_what_it_does(world, lock):
    error = world.run("plan", "--lock", lock, *world.host("gfx1100", python=RUNNING), exit=3).error
    assert "cu130: linux-x86_64" in error and "--backend cpu" in error
    old = world.host("sm_89", python=RUNNING, nvidia_driver="550.54.14")
    assert "needs driver 580" in world.run("plan", "--lock", lock, *old, exit=3).error


def test_a_bare_rerun_moves_to_the_studios_new_lock_and_rollback_returns(world, server):
    body = 'dependencies = ["core"]\n[tool.studio-installer]\nlock = "pylock.toml"'
    project = ["--project", wheels.studio(world.root / "studio", body)]
    command = ["lock", world.root / "studio/pylock.toml", *project, *world.host(python=RUNNING)]
    world.run(*command)
    assert world.run(*project).packages["my-studio"] == "1.0"
    wheels.wheel(world.general, "arrays", "2.0")
    assert world.run()["changed"] == []
    world.run(*command, "--upgrade")
    assert world.run()["changed"] == ["arrays"]
    assert world.run("rollback").packages["arrays"] == "1.0"


def test_what_is_added_is_resolved_on_top_of_the_lock(world, lock):
    wheels.wheel(world.general, "arrays", "2.0")
    wheels.wheel(world.general, "plots", "1.0", requires=["arrays"])
    wheels.wheel(world.general, "plots", "2.0", requires=["arrays>=2"])
    packages = world.run("plan", "--lock", lock, "--add", "plots").packages
    assert (packages["plots"], packages["arrays"]) == ("1.0", "1.0")


def test_a_file_that_is_not_the_locked_one_is_refused_and_the_venv_stays(world, server):
    first, second = wheels.wheel(world.general, "first"), wheels.wheel(world.general, "swapped")
    world.run("-r", others_lock(world, server, first), "--no-torch")
    before = world.tree()
    others_lock(world, server, first, second)
    wheels.wheel(world.general, "swapped", files={"swapped.py": "OTHER = 1"})
    assert "swapped" in world.run(exit=5, env={"PIP_RETRIES": "0"}).error
    assert world.tree() == before


def test_a_mirror_with_the_same_hash_serves_a_lock_whose_host_is_gone(world, server):
    lock = others_lock(world, server, wheels.wheel(world.general, "first"))
    server.stop()
    world.serve()
    assert world.run("--lock", lock, "--no-torch").packages == {"first": "1.0"}


def test_a_uv_lock_gives_its_versions_for_the_extras_asked_for(world, server):
    for name in ("widgets", "trainer"):
        wheels.wheel(world.general, name)
    body = 'requires-python = ">=3.10"\ndependencies = ["core"]\n'
    body += '[project.optional-dependencies]\nui = ["widgets"]\ntrain = ["trainer"]'
    folder = wheels.studio(world.root / "studio", body)
    command = [uv.find_uv_bin(), "lock", "--no-cache", "--python", BASE_PYTHON]
    command += ["--default-index", f"{server.url}/simple"]
    subprocess.run(command, cwd=folder, check=True, env=world.variables())
    wheels.wheel(world.general, "arrays", "2.0")
    world.run("--lock", folder / "uv.lock", "--extra", "ui", "--no-torch")
    assert world.installed() == dict.fromkeys(("my_studio", "core", "arrays", "widgets"), "1.0")


@pytest.mark.thorough
def test_a_bundle_of_a_lock_installs_offline(world, server, lock):
    world.keep_tools_wheels()
    world.run("bundle", world.root / "bundle", "--lock", lock)
    server.stop()
    lock.unlink()
    assert world.run(script=world.root / "bundle/install.py")["torch"] == "2.13.0+cpu"


@pytest.mark.parametrize("content", ["notes", 'lock-version = "1.0"\ncreated-by = "uv"\n'])
def test_lock_replaces_no_file_of_anothers(world, server, content):
    path = world.write("pylock.toml", content)
    world.run(*locking(world, None), exit=2)
    assert path.read_text() == content


def test_a_wheel_beside_a_lock_is_taken_before_its_address(world, server):
    path = wheels.wheel(world.root / "wheels", "first")
    lock = others_lock(world, server, path)
    lock.write_text(lock.read_text() + f'path = "wheels/{path.name}"\n')
    assert world.run("--lock", lock, "--no-torch").packages == {"first": "1.0"}


@posix_only
@pytest.mark.parametrize(
    ("option", "name"), [("--lock", "pylock.toml"), ("--project", "pyproject.toml")]
)
def test_a_file_that_is_larger_than_the_memory_is_refused_for_its_size(world, option, name):
    file = world.write(f"studio/{name}", "")
    os.truncate(file, 1 << 40)
    assert "8 MiB" in world.run("plan", "--no-resolve", "--no-torch", option, file, exit=2).error
