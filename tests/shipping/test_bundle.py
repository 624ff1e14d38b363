"""A bundle installs with no network and no cache."""

import errno
import os
import shutil
from pathlib import Path

import pytest

from studio_installer.state.bundle_file import read_bundle, write_bundle
from support import wheels
from support.scenarios import every_kind
from support.world import damage, not_macos, thorough


def bundled(world, *options):
    world.run("bundle", "made", "--find-links", world.tools / "wheels", *options)
    for server in world.servers:
        server.stop()
    shutil.rmtree(world.links)
    world.env["STUDIO_INSTALL_CACHE_DIR"] = str(world.root / "empty cache")
    return (world.root / "made").rename(world.root / "carried away") / "install.py"


def test_a_bundle_needs_nothing_else_and_is_never_written_to(world):
    options, count = every_kind(world)
    rules = world.rules('[[rule]]\nid = "mine"\nreason = "r"\nenv = { MINE = "1" }')
    script = bundled(world, *options, *rules)
    for name in ("my folder", "editable", "rules", "loose"):
        shutil.rmtree(world.root / name)
    (world.root / "requirements.txt").unlink()
    contents = sorted(script.parent.rglob("*"))
    run = world.run(script=script)
    assert (
        len(run["packages"]) == count + len(["torch", "pip", "studio-runtime"])
        and "resolve" not in run.stages
    )
    assert world.evaluate("import editable, os; print(os.environ['MINE'])") == "1"
    assert "verify" not in world.run(script=script).stages
    (world.site / "folder.py").unlink()
    assert world.run(script=script)["changed"] == ["folder"]
    assert sorted(script.parent.rglob("*")) == contents


@pytest.mark.parametrize("victim", ["wheels/helper*", "tools/uv*", *thorough("bundle.json")])
def test_every_hash_is_checked(world, victim):
    script = bundled(world, *world.small_stack())
    path = next(script.parent.glob(victim))
    damage(path, path.read_bytes()[:-9] + b"tampered!")
    assert "damaged" in world.run(script=script, exit=2).error
    assert not world.venv.exists()


def test_eight_venvs_at_once_from_one_bundle_and_one_cache(world):
    script = bundled(world, *world.small_stack())
    runs = [world.start("--json", "--venv", f"env{n}", script=script) for n in range(8)]
    assert all("verify" in world.finish(run).expect(0).stages for run in runs)


@pytest.mark.thorough
@not_macos
def test_a_gpu_bundle_follows_what_the_probe_sees(world):
    wheels.torch(world.links, "2.13.0+cu130", collectives=False), wheels.torchao(world.links)
    script = bundled(world, *world.asking("torchao"), "--gpu", "sm_90")
    run = world.run(script=script)
    assert run["variant"] == "cu130" and "torchao" in run.skipped
    assert "resolve" not in world.run(script=script).stages


@pytest.mark.thorough
def test_a_bundle_for_another_system_says_so(world):
    script = bundled(world, *world.small_stack())
    resolution = read_bundle(script.parent).resolution._replace(platform="linux-s390x")
    (script.parent / "bundle.json").write_bytes(write_bundle(resolution, {}))
    assert "linux-s390x" in world.run(script=script, exit=3).error


def test_a_folder_with_other_files_is_not_overwritten(world):
    world.write("made/bundle.json", "{}")
    world.run("bundle", "made", *world.small_stack(), exit=2)
    assert [path.name for path in (world.root / "made").iterdir()] == ["bundle.json"]


@pytest.mark.thorough
def test_a_venv_from_a_bundle_keeps_its_request_under_the_plain_installer(world):
    rules = world.rules('[[rule]]\nid = "mine"\nreason = "r"\npin = ["helper<2"]')
    script = bundled(world, *world.small_stack(), *rules)
    packages = world.run(script=script)["packages"]
    shutil.rmtree(script.parent)
    world.env["STUDIO_INSTALL_CACHE_DIR"] = str(world.cache)
    world.run("check")
    assert world.run("--deep")["packages"] == world.run()["packages"] == packages


def test_a_bundle_is_replaced_and_keeps_what_was_put_beside_it(world):
    options = ["bundle", "made", *world.small_stack(), "-f", world.tools / "wheels"]
    world.run(*options)
    private = wheels.wheel(world.root / "made/wheels", "private")
    wheels.wheel(world.links, "helper", "2.0")
    world.run(*options)
    assert private.exists() and [path.name[:10] for path in private.parent.glob("helper*")] == [
        "helper-2.0"
    ]


def test_a_bundle_that_cannot_be_replaced_stays_as_it_was(world, monkeypatch):
    options = ["bundle", "made", *world.small_stack(), "-f", world.tools / "wheels"]
    world.run(*options)
    folder, rename = world.root / "made", os.rename

    def contents():
        return {path: path.stat().st_ino for path in folder.rglob("*")}

    def busy_wheels(source, target):
        if Path(source).parent == folder / "wheels":
            raise OSError(errno.EBUSY, "in use", source)
        return rename(source, target)

    before = contents()
    monkeypatch.setattr(os, "rename", busy_wheels)
    assert "in use" in world.run(*options, exit=6).error
    assert contents() == before
