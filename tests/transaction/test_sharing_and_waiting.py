"""Healthy reruns share a venv, and `--wait` waits for whoever has it."""

import subprocess

import pytest

from studio_installer.model.layout import Venv
from studio_installer.transaction import run_lock
from studio_installer.util.files import files_below, stamp_of
from support import wheels
from support.world import posix_only


@pytest.fixture
def options(world):
    for version in ("1.0", "2.0"):
        wheels.wheel(world.links, "mine", version)
    wheels.wheel(world.links, "other")
    return [*world.asking("mine"), "--no-torch"]


def wait_for_event(process, words):
    assert any(words in line for line in iter(process.stdout.readline, ""))


def test_a_healthy_rerun_goes_on_beside_a_reader_and_writes_nothing(world, options):
    world.run(*options)

    def stamps():
        return {path: stamp_of(path) for path in (world.venv / ".studio", *files_below(world.venv))}

    before = stamps()
    with run_lock.for_reading(Venv(world.venv)):
        assert world.run()["changed"] == []
    assert stamps() == before


def test_a_waiting_run_names_the_other_and_goes_on_from_what_that_left(world, options):
    world.run(*options)
    waiting = []

    def start_second(_):
        refused = world.finish(world.start("add", "mine==1.0", "--json")).expect(8)
        assert "(process " in refused.error
        assert "--wait" in refused["error"]["actions"][0]["arguments"]
        waiting.append(world.start("add", "mine==1.0", "--wait", "100", "--json"))
        wait_for_event(waiting[0], "Waiting for up to 100 s. Another run (process ")

    world.run("add", "other", during={"commit": start_second})
    waiting[0].communicate()
    assert waiting[0].returncode == 0 and world.installed() == {"mine": "1.0", "other": "1.0"}


def test_runs_that_all_find_the_same_damage_repair_it_once(world, options):
    world.run(*options)
    (world.site / "mine/__init__.py").unlink()
    jobs = [world.start("--wait", "100", "--json") for _ in range(3)]
    changed = sorted(world.finish(job).expect(0)["changed"] for job in jobs)
    assert changed == [[], [], ["mine"]]


@posix_only
def test_wait_also_waits_for_a_job(world, options):
    world.run(*options)
    with subprocess.Popen([world.python, "-c", "input()"], stdin=subprocess.PIPE) as job:
        change = world.start("add", "mine==1.0", "--wait", "100", "--json")
        wait_for_event(change, f"(process {job.pid})")
        job.communicate(b"\n")
    change.communicate()
    assert change.returncode == 0 and world.installed() == {"mine": "1.0"}
