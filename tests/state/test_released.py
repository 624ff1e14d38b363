"""Venvs, bundles, locks and proofs that an earlier release made still open and work."""

import platform
import re
import shutil
import sys

import pytest
import tomli

from studio_installer.verify.proof_file import read_proof
from support import samples
from support.world import INSTALL, ROOT, linux_only

pytestmark = linux_only


@pytest.fixture(params=["format-1", "format-2"])
def released(world, request):
    """Returns a function that makes one of the sample venvs the target."""
    samples.unpack(world.root, request.param)
    # The time of a local wheel is part of what the venv remembers, and an archive rounds it.
    shutil.rmtree(world.root / "loose")

    def target(name):
        world.venv = world.env["STUDIO_INSTALL_VENV"] = world.root / name
        samples.give_python(world.venv)
        return world

    return target


def without_our_own(tree):
    """The lock and the components are written as this release writes them."""
    return {
        path: tree[path]
        for path in tree
        if path != "pylock.toml" and not re.search("studio[-_](runtime|install)", path)
    }


def test_a_released_venv_is_healthy_and_is_repaired_without_a_resolution(released):
    world = released("upgraded")
    whole = without_our_own(world.tree())
    lock = tomli.loads((world.venv / "pylock.toml").read_text())
    check = world.run("check")
    assert check.skipped["unobtainable"] == "optional"
    assert "nested>=9 could not be met" in check.said("warning")
    (world.site / "trainer/__init__.py").unlink()
    repair = world.run()
    assert (repair["changed"], repair.kinds) == (["trainer"], {"missing-file"})
    assert "resolve" not in repair.stages and without_our_own(world.tree()) == whole
    assert tomli.loads((world.venv / "pylock.toml").read_text())["packages"] == lock["packages"]
    assert "verify" not in world.run().stages
    assert not list(world.site.glob("studio_runtime*.dist-info"))


def test_a_released_generation_is_rolled_back_without_its_sources(released):
    world = released("upgraded")
    shutil.rmtree(world.links), shutil.rmtree(world.root / "later")
    assert world.run("rollback")["changed"] == ["helper", "other", "trainer"]
    assert (
        world.evaluate("import os, trainer; print(trainer.VERSION, os.getenv('MINE'))") == "1.0 1"
    )
    assert world.run("rollback")["packages"]["trainer"] == "2.0"


def test_a_released_venv_outlives_the_files_that_it_was_made_from(released):
    world = released("upgraded")
    for name in ("requirements.txt", "nested.txt", "caps.txt"):
        (world.root / name).unlink()
    shutil.rmtree(world.root / "rules")
    run = world.run()
    assert run["changed"] == [] and "resolve" not in run.stages
    assert (world.site / "studio_runtime/cluster.py").is_file()


def test_a_venv_that_a_release_adopted_goes_back_to_how_it_was_found(released):
    world = released("adopted")
    world.run("rollback")
    assert world.installed() == {"torch": "2.13.0+cpu", "helper": "1.0", "trainer": "2.0"}


def test_a_released_bundle_installs_and_repairs(released):
    world = released("bundled")
    bundle = world.root / "bundle"
    for part in ("installer", "constraints"):
        shutil.copytree(ROOT / part, bundle / part)
    script = shutil.copy(INSTALL, bundle)
    shutil.rmtree(world.links)
    world.run("check")
    (world.site / "helper/__init__.py").unlink()
    repair = world.run(script=script)
    assert repair["changed"] == ["helper"] and "resolve" not in repair.stages
    fresh = world.run("--venv", world.root / "fresh", script=script)
    assert fresh["packages"] == repair["packages"] and "resolve" not in fresh.stages


made_for_this_machine = pytest.mark.skipif(
    (sys.version_info[:2], platform.machine()) != ((3, 11), "x86_64"),
    reason="the sample lock serves only Python 3.11 on x86-64",
)


@made_for_this_machine
@pytest.mark.parametrize("released", ["format-2"], indirect=True)
def test_a_released_lock_installs_and_is_not_stale(released):
    world = released("upgraded")
    lock = world.root / "pylock.toml"
    published = lock.read_bytes()
    fresh = world.run("--venv", world.root / "fresh", "--lock", lock, "-f", world.links)
    assert fresh["packages"].items() >= {"trainer": "1.0", "torch": "2.13.0+cpu"}.items()
    stack = ("-r", world.root / "requirements.txt", "-f", world.links)
    world.run("lock", lock, "--check", "--reset", "--host", world.root / "host.json", *stack)
    assert lock.read_bytes() == published


def test_a_released_proof_opens(tmp_path):
    samples.unpack(tmp_path, "format-2")
    proof = read_proof((tmp_path / "proof.json").read_bytes(), "the sample")
    assert "importing trainer" in proof.passed and "trainer" in proof.imported
    assert proof.facts["torch.version"] == "2.13.0+cpu" and len(proof.key.files) == 64
