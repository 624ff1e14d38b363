"""No failure leaves the venv worse: kills, signals, full disks, rivals and files in use."""

import ctypes
import os
import shutil
import signal
import subprocess
import threading

import pytest

from support import wheels
from support.killer import killed
from support.scenarios import newer_stack
from support.world import BASE_PYTHON, WINDOWS, linux_only, posix_only, thorough, wait_until


@pytest.mark.parametrize("step", ["12", *thorough("3", "commit")])
def test_an_upgrade_that_is_really_killed_ends_exactly_old(installed, step):
    """test_kills.py tries every step."""
    newer_stack(installed)
    old = installed.tree()
    assert killed(installed, step, "--upgrade")
    assert "interrupted" in installed.run("check", exit=1).kinds
    assert installed.run()["changed"] == []
    assert installed.tree() == old


def test_killed_just_after_the_commit_it_ends_exactly_new(installed):
    newer_stack(installed)
    old = installed.tree()
    assert killed(installed, "cleanup", "--upgrade")
    assert installed.run()["changed"] == [] and installed.installed()["trainer"] == "2.0"
    installed.run("rollback")
    assert installed.tree() == old


def blocked_in_verification(world):
    """Starts an upgrade whose verification waits, and writes to a file for as long as it lives."""
    pulse = world.root / "pulse"
    code = (
        f"import time\nwhile True:\n    open({str(pulse)!r}, 'a').write('.')\n    time.sleep(0.02)"
    )
    wheels.wheel(world.links, "helper", "2.0", files={"helper/__init__.py": code})
    process = world.start("--upgrade", "--json")
    wait_until(pulse.exists)
    return process, pulse


def assert_stops(pulse):
    def quiet():
        size = pulse.stat().st_size
        threading.Event().wait(0.3)
        return pulse.stat().st_size == size

    wait_until(quiet, 20)


@posix_only
@pytest.mark.parametrize("number", [signal.SIGINT, *thorough(signal.SIGTERM)])
def test_a_signal_rolls_back_and_stops_the_children(installed, number):
    before = installed.tree(ours=True)
    process, pulse = blocked_in_verification(installed)
    process.send_signal(number)
    installed.finish(process).expect(130)
    assert installed.tree(ours=True) == before
    assert_stops(pulse)


def test_a_second_run_is_refused_until_the_first_is_dead(installed):
    before = installed.tree()
    process, pulse = blocked_in_verification(installed)
    other = installed.venv
    if not WINDOWS:
        (other := installed.root / "alias").symlink_to(installed.venv)
    for command in ("install", "check", "rollback"):
        assert "Another run" in installed.run(command, "--venv", other, exit=8).error
    process.kill()
    process.communicate()
    assert_stops(pulse)
    assert installed.run("--venv", other)["changed"] == []
    assert installed.tree() == before


@pytest.mark.thorough
def test_a_kill_while_unpacking_leaves_nothing_behind(installed):
    wheels.wheel(installed.links, "many", files={f"many/m{n}.py": "" for n in range(4000)})
    process = installed.start("--add", "many")
    wait_until(
        lambda: (
            any(installed.cache.glob("uv/.tmp*/many"))
            or any(installed.venv.glob(".studio/tx-*/*/*"))
        )
    )
    process.kill()
    process.communicate()
    installed.run("--add", "many")
    assert len(list(installed.site.glob("many/*.py"))) == 4000
    assert len(list(installed.venv.glob(".studio/tx-*"))) == 1


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=5m", "tmpfs", disk], capture_output=True
    ).returncode:
        pytest.skip("mounting a small disk needs root")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@linux_only
@pytest.mark.parametrize("volume", ["venv", *thorough("cache", "temp")])
def test_a_full_disk_is_named_before_the_download(world, small_disk, volume):
    server = world.serve()
    if volume == "cache":
        (small_disk / "studio-installer").mkdir()
        (small_disk / "studio-installer/tools").symlink_to(world.cache / "tools")
    world.venv = small_disk / "env" if volume == "venv" else world.venv
    world.env |= {
        "STUDIO_INSTALL_VENV": world.venv,
        **{"cache": {"STUDIO_INSTALL_CACHE_DIR": small_disk}, "temp": {"TMPDIR": small_disk}}.get(
            volume, {}
        ),
    }
    world.run(*world.small_stack(world.general))
    before = world.tree()
    wheels.torch(world.general, "2.14.0+cpu", files={"torch/big": bytes(20_000_000)})
    if volume == "temp":
        assert world.run("--upgrade")["torch"] == "2.14.0+cpu"
        return
    error = world.run("--upgrade", exit=6).error
    assert str(small_disk) in error and "MB is needed" in error
    assert server.sent < 1_000_000 and world.tree() == before


@posix_only
@pytest.mark.parametrize("remote", [True, *thorough(False)])
def test_a_write_that_fails_midway_is_a_disk_error(installed, remote):
    import resource

    before = installed.tree()
    if remote:
        installed.serve()
    wheels.wheel(
        installed.general if remote else installed.links, "big", files={"big.bin": bytes(3_000_000)}
    )

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))

    assert "No space" in installed.run("--add", "big", exit=6, preexec_fn=limit).error
    assert installed.tree() == before


# Without these capabilities root obeys permissions like anyone else.
CAPABILITIES = "-dac_override,-dac_read_search,-fowner"
UNPRIVILEGED = ["setpriv", f"--bounding-set={CAPABILITIES}", f"--inh-caps={CAPABILITIES}"]


@pytest.fixture
def protected(installed):
    """torch's folder, which an upgrade must move and may not, and how to start such a run."""
    wheels.torch(installed.links, "2.14.0+cpu")
    (folder := installed.site / "torch").chmod(0o555)
    return folder, UNPRIVILEGED if os.geteuid() == 0 else []


@linux_only
def test_a_folder_that_is_protected_for_a_moment_is_waited_for(installed, protected):
    folder, unprivileged = protected
    process = installed.start("--upgrade", "--json", before=unprivileged)
    wait_until((installed.venv / ".studio/journal").exists)
    threading.Timer(0.5, folder.chmod, [0o755]).start()
    assert installed.finish(process).expect(0)["torch"] == "2.14.0+cpu"


@pytest.mark.thorough
@linux_only
def test_a_folder_that_stays_protected_is_named(installed, protected):
    (folder, unprivileged), before = protected, installed.tree()
    error = installed.run("--upgrade", exit=6, before=unprivileged).error
    assert str(folder) in error and "Close the studio" in error
    assert installed.tree() == before
    folder.chmod(0o755)
    assert installed.run("--upgrade")["torch"] == "2.14.0+cpu"


@pytest.mark.skipif(not WINDOWS, reason="only Windows locks a loaded library")
def test_a_loaded_library_is_replaced_or_named(world):
    import _bz2

    with open(_bz2.__file__, "rb") as library:
        files = {"torch/lib/native.dll": library.read()}
    wheels.torch(world.links, files=files)
    world.run(*world.asking())
    before = world.tree()
    code = (
        f"import bz2, ctypes; ctypes.CDLL({str(world.site / 'torch/lib/native.dll')!r}, "
        "winmode=0); print(flush=True); input()"
    )
    with subprocess.Popen(
        [BASE_PYTHON, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as studio:
        assert studio.stdout.readline()
        wheels.torch(world.links, "2.14.0+cpu", files=files)
        run = world.finish(world.start("--upgrade", "--json"))
        if hasattr(ctypes.WinDLL("ntdll"), "wine_get_version"):
            # Wine lets a folder that is in use be renamed.
            assert run.expect(0)["torch"] == "2.14.0+cpu"
        else:
            assert "native.dll" in run.expect(6).error and world.tree() == before
        studio.stdin.write(b"\n")
    assert world.run("--upgrade")["torch"] == "2.14.0+cpu"


def test_rollback_needs_neither_sources_nor_cache_and_holds(installed):
    old = installed.tree()
    newer_stack(installed)
    assert installed.run()["changed"] == []
    assert installed.run("--upgrade")["changed"] == ["helper", "other", "trainer"]
    new = installed.tree()
    shutil.rmtree(installed.links), shutil.rmtree(installed.cache / "uv")
    assert installed.run("rollback", "--offline")["changed"] == ["helper", "other", "trainer"]
    assert installed.tree() == old
    assert installed.run()["changed"] == []
    installed.run("rollback")
    assert installed.tree() == new


def test_a_repair_keeps_the_way_back_and_clean_frees_it(installed):
    newer_stack(installed)
    installed.run("--upgrade")
    (installed.site / "other.py").unlink()
    installed.run()
    assert installed.run("rollback")["packages"]["trainer"] == "1.0"
    assert "Removed" in installed.text("clean")
    assert not list(installed.venv.glob(".studio/tx-*"))
    installed.run("rollback", exit=2)
    installed.run("check")


def test_an_upgrade_with_nothing_new_changes_nothing(installed):
    before = installed.tree(ours=True)
    assert installed.run("--upgrade")["changed"] == []
    assert installed.tree(ours=True) == before


def paused_check(world):
    """Starts a deep check that waits in verification until the returned file appears."""
    gate, waiting = world.root / "gate", world.root / "waiting"
    wait = f"open({str(waiting)!r}, 'w')\nwhile not os.path.exists({str(gate)!r}): time.sleep(0.02)"
    world.write("rules/wait.py", f"import os, time\n{wait}")
    rules = world.rules('[[smoke]]\nid = "wait"\nscript = "wait.py"')
    process = world.start("check", "--deep", "--json", *rules)
    wait_until(waiting.exists)
    return process, gate


def test_a_change_waits_for_a_check_and_another_check_does_not(installed):
    wheels.wheel(installed.links, "one")
    check, gate = paused_check(installed)
    installed.run("check")
    change = installed.start("--add", "one", "--json")
    with pytest.raises(subprocess.TimeoutExpired):
        change.wait(1.5)
    assert "one" not in installed.installed()
    gate.touch()
    installed.finish(check).expect(0)
    assert installed.finish(change).expect(0)["changed"] == ["one"]


def test_clean_leaves_a_cache_alone_that_another_venvs_run_is_using(installed):
    check, gate = paused_check(installed)
    refused = installed.run("clean", "--venv", installed.root / "other", exit=8)
    assert "using the cache" in refused.error and any((installed.cache / "uv").iterdir())
    gate.touch()
    installed.finish(check).expect(0)
    installed.run("clean")


@pytest.mark.thorough
@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_another_commit_of_the_same_version_is_a_generation(installed):
    tree = wheels.project(installed.root / "tree", "app")

    def install_commit(name):
        (tree / "app.py").write_text(f"COMMIT = {name!r}")
        git = ["git", "-C", tree, "-c", "user.name=t", "-c", "user.email=t@example.com"]
        for words in (["init", "-q"], ["add", "."], ["commit", "-qm", name], ["tag", name]):
            subprocess.run([*git, *words], check=True)
        installed.run("--add", f"app @ git+{tree.as_uri()}@{name}")

    install_commit("first")
    install_commit("second")
    installed.run("rollback")
    assert installed.evaluate("import app; print(app.COMMIT)") == "first"


def test_rollback_reads_none_of_the_users_files(installed):
    newer_stack(installed)
    installed.run("--upgrade", *installed.rules('[[rule]]\nid = "a"\nreason = "r"\nwarn = "w"'))
    installed.asking("trainer=1.0")
    installed.rules("[[rule")
    assert installed.run("rollback")["packages"]["trainer"] == "1.0"
