"""A Python is fetched, shared, audited and repaired like a package."""

import gzip
import shutil
import sys

import pytest

from studio_installer.uv import command
from support import wheels
from support.projects import write_project
from support.pythons import SERVER, fetched, offer, python_dir
from support.world import RUNNING_PYTHON, assert_repairs, damage, posix_only, wait_until

VERSION = "import platform; print(platform.python_version())"


@pytest.fixture
def mirror(world, other_archive):
    return offer(world, other_archive)


def asking(world, archive):
    wheels.wheel(world.links, "helper")
    return [*world.asking("helper"), "--no-torch", "--python", archive.short]


def downloads(server):
    return [path for method, path in server.requests if method == "GET" and ".tar.gz" in path]


def test_a_python_is_fetched_once_and_outlives_the_cache(world, mirror, other_archive):
    options = [*world.small_stack(), "--python", other_archive.short]
    assert "would be fetched" in world.run("plan", *options).said("decision")
    assert not downloads(mirror) and not fetched(world)

    first = world.run(*options)
    assert any(event.get("unit") == "bytes" for event in first.events)
    [home] = fetched(world)
    assert world.evaluate("import sys, trainer; print(sys.base_prefix)") == str(home)
    paths = world.evaluate("import sysconfig; print(sysconfig.get_config_vars())")
    assert "/.studio/" not in paths

    world.run("clean")
    mirror.stop()
    assert world.run("--offline")["changed"] == []
    world.run(*asking(world, other_archive), "--venv", world.root / "second", "--offline")
    assert len(downloads(mirror)) == 1


def test_a_wrong_hash_leaves_nothing(world, other_archive):
    offer(world, other_archive, sha256="0" * 64)
    assert "hash" in world.run(*asking(world, other_archive), exit=5).error
    assert not fetched(world) and not world.python.exists()


def test_uvs_own_list_and_variable_are_used_and_its_hash_holds(world, mirror, other_archive):
    other = gzip.compress(b"not it")
    mirror.fault = lambda request: ".tar.gz" in request.path and request.answer(200, other)
    env = dict.fromkeys(("STUDIO_INSTALL_PYTHON_MIRROR", "STUDIO_INSTALL_PYTHON_LIST"))
    env["UV_PYTHON_INSTALL_MIRROR"] = f"{mirror.url}/pythons"
    assert "wrong hash" in world.run(*asking(world, other_archive), env=env, exit=5).error
    assert f"cpython-{other_archive.short}." in downloads(mirror)[0]
    assert not fetched(world)


@pytest.mark.thorough
def test_a_python_from_the_second_server_is_found_again_offline(world, mirror, other_archive):
    servers = [f"{mirror.url}/gone", f"{mirror.url}/pythons"]
    listed = world.root / "pythons.json"
    listed.write_text(listed.read_text().replace(SERVER, servers[1]))
    del world.env["STUDIO_INSTALL_PYTHON_MIRROR"]
    world.run(*asking(world, other_archive), *world.rules(f"python_servers = {servers}"))
    assert downloads(mirror)[-1].startswith("/pythons/")

    mirror.stop()
    next(fetched(world)[0].glob("lib/*/this.py")).unlink()
    assert_repairs(world, "damaged-python", "--offline")


@posix_only
def test_a_uv_that_cannot_list_pythons_is_quoted(world, mirror, other_archive, monkeypatch):
    world.tool("uv", "raise SystemExit('error: the list is locked')")
    monkeypatch.setattr(command, "executable", lambda: str(world.bin / "uv"))
    del world.env["STUDIO_INSTALL_PYTHON_LIST"]
    error = world.run("plan", *asking(world, other_archive), exit=6).error
    assert "could not list the Pythons" in error and "the list is locked" in error


@pytest.mark.thorough
def test_a_cut_download_is_resumed(world, mirror, other_archive):
    size = other_archive.path.stat().st_size
    mirror.cut_after = size // 3
    world.run(*asking(world, other_archive))
    assert world.evaluate(VERSION) == other_archive.version
    assert mirror.sent < 1.1 * size


@pytest.mark.parametrize("how", [["--offline"], ["--python-mirror", "none"]])
def test_with_fetching_off_the_user_is_told_what_to_install(world, mirror, other_archive, how):
    error = world.run(*asking(world, other_archive), *how, exit=3).error
    assert f"Get Python {other_archive.short}" in error and "None is fetched" in error
    assert not downloads(mirror)


def test_no_network_is_a_network_error(world, mirror, other_archive):
    mirror.stop()
    assert (
        "--python-mirror"
        in world.run(*asking(world, other_archive), env={"PIP_RETRIES": "0"}, exit=5).error
    )
    assert not fetched(world)


@posix_only
def test_a_full_disk_leaves_no_python(world, mirror, other_archive):
    import resource

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 19, 1 << 19))

    world.env["STUDIO_INSTALL_PYTHON_MIRROR"] = str(world.served / "pythons")
    assert "space" in world.run(*asking(world, other_archive), preexec_fn=limit, exit=6).error
    assert not fetched(world)


@pytest.mark.thorough
def test_a_kill_and_then_two_runs_at_once_end_with_one_python(world, mirror, other_archive):
    options = [*asking(world, other_archive), "--json"]
    killed = world.start(*options)
    wait_until(lambda: any(python_dir(world).glob(".studio/**/*.py")) or fetched(world))
    killed.kill()
    killed.communicate()
    runs = [world.start(*options, "--venv", venv) for venv in (world.venv, world.root / "second")]
    for process in runs:
        world.finish(process).expect(0)
    assert len(fetched(world)) == len(downloads(mirror)) == 1
    world.run("check", "--deep")
    assert not any(python_dir(world).glob(".studio/**/*.py"))


def test_a_damaged_or_deleted_python_is_put_back(world, mirror, other_archive):
    world.run(*asking(world, other_archive))
    [home] = fetched(world)
    next(home.glob("lib/*/json/decoder.py")).unlink()
    assert_repairs(world, "damaged-python", changed=[])
    # Without this, Python does not start at all.
    damage(next(home.glob("lib/*/encodings/__init__.py")), b"\0")
    assert_repairs(world, "damaged-python")
    shutil.rmtree(home)
    assert_repairs(world, "broken-interpreter")
    assert world.evaluate(f"import json, helper; {VERSION}") == other_archive.version


@pytest.mark.thorough
def test_a_venv_whose_python_is_gone_gets_the_same_minor_version(world, mirror, other_archive):
    shutil.unpack_archive(other_archive.path, world.root / "old")
    wheels.wheel(world.links, "helper")
    base = world.root / f"old/python/bin/python{other_archive.short}"
    world.run(*world.asking("helper"), "--no-torch", "--python", base)
    world.by_hand("install", wheels.wheel(world.root, "mine"))
    shutil.rmtree(world.root / "old")
    world.run()
    assert world.evaluate(f"import mine, helper; {VERSION}") == other_archive.version


def test_a_changed_requires_python_moves_the_venv_and_names_the_loss(world, mirror, other_archive):
    def require(short):
        text = f'[project]\nname = "s"\nversion = "1"\nrequires-python = "=={short}.*"\n'
        return world.write("studio/pyproject.toml", f'{text}dependencies = ["helper"]')

    wheels.wheel(world.links, "helper")
    world.run("-r", require(RUNNING_PYTHON), "--no-torch", "--find-links", world.links)
    world.by_hand("install", wheels.wheel(world.root, "mine"))
    before = world.tree()

    require(other_archive.short)
    assert "python-changed" in world.run("check", exit=1).kinds
    world.run("--verify", "python -c 'raise SystemExit(1)'", "--no-fallback", exit=7)
    assert world.tree() == before

    moved = world.run(
        "--reset", "-r", require(other_archive.short), "--no-torch", "-f", world.links
    )
    assert "Your own mine 1.0" in moved.said("warning")
    assert world.evaluate(f"import helper; {VERSION}") == other_archive.version
    assert world.run()["changed"] == []

    world.run("rollback")
    assert world.evaluate(f"import mine, helper; {VERSION}").startswith(f"{RUNNING_PYTHON}.")


@pytest.mark.thorough
def test_a_known_bad_python_is_passed_over(world, mirror, other_archive):
    version = sys.version.split()[0]
    rules = world.rules(f'format = 1\n[[bad_python]]\nversion = "{version}"\nreason = "it bites."')
    assert "it bites" in world.run(*world.small_stack(), *rules).said("warning")
    assert world.evaluate(VERSION) == other_archive.version


def test_a_malformed_list_of_pythons_is_named(world, mirror, other_archive):
    world.write("pythons.json", '{"a": {"name": 3}}')
    assert "pythons.json" in world.run(*asking(world, other_archive), exit=2).error


@posix_only
def test_smart_app_control_is_named_with_the_way_to_a_signed_python(world):
    text = "An Application Control policy has blocked this file. (os error 4551)"
    world.tool("blocked", f"raise SystemExit({text!r})")
    error = world.run(*world.small_stack(), "--python", world.bin / "blocked", exit=6).error
    assert "Smart App Control" in error and "signed Python" in error


def test_another_machines_python_may_be_spelled_as_this_ones(world):
    wheels.wheel(world.links, "helper", tag="py311-none-any")
    wheels.wheel(world.links, "helper", "2.0", python=">=3.12")
    plan = ["plan", *world.asking("helper"), "--no-torch", *world.host(python="3.12"), "--python"]
    for wanted in ("3.11", "python3.11", "cpython-3.11-linux-x86_64-gnu"):
        assert world.run(*plan, wanted).packages["helper"] == "1.0"
    assert "takes a version" in world.run(*plan, "3.x", exit=2).error
    assert "Using 3.12" in world.run(*plan, sys.executable).said("warning")


def test_a_projects_python_version_is_followed_if_that_python_can_be_had(
    world, mirror, other_archive
):
    folder = write_project(world.root / "studio", "studio", buildable=False)
    options = ["--project", folder, "--no-torch"]
    world.write("studio/.python-version", other_archive.short)
    mirror.fault = lambda request: ".tar.gz" in request.path and request.answer(404)
    elsewhere = world.run(*options, "--venv", world.root / "second")
    assert ".python-version is not followed" in elsewhere.said("warning")

    mirror.fault = lambda request: False
    assert not world.run(*options).said("warning")
    assert world.evaluate(VERSION) == other_archive.version
    world.write("studio/.python-version", RUNNING_PYTHON)
    world.run()
    assert world.evaluate(VERSION).startswith(f"{RUNNING_PYTHON}.")
