"""No failure leaves the venv worse: kills, signals, full disks, rivals and files in use."""

import itertools
import os
import shutil
import signal
import subprocess
import threading

import pytest

from support import wheels
from support.world import BASE_PYTHON, INSTALL, WINDOWS, linux_only, posix_only, wait_until

# Starts the real install.py, and kills it outright before its Nth change to the venv.
KILLER = """
import os, runpy, sys
step, venv, script = sys.argv.pop(1), sys.argv.pop(1), sys.argv.pop(1)
countdown = int(step) if step.isdecimal() else -1

def watch(event, arguments):
    global countdown
    journal = event in ("open", "os.remove") and str(arguments[0]).endswith("journal")
    writes = event != "open" or "a" in (arguments[1] or "")
    moves = event == "os.rename" and str(arguments[1]).startswith(venv)
    moves = moves and not str(arguments[0]).endswith(".tmp")
    if step == "cleanup" and event == "shutil.rmtree" and str(arguments[0]).startswith(venv):
        os.kill(os.getpid(), 9)
    if (journal and writes) or moves:
        countdown -= 1
        if countdown == 0 or (step == "commit" and event == "os.remove"):
            os.kill(os.getpid(), 9)

sys.addaudithook(watch)
sys.argv[0] = script
runpy.run_path(script, run_name="__main__")
"""


def killed(world, step, *arguments):
    process = world.start(
        step, world.venv, INSTALL, *arguments, script=world.write("killer.py", KILLER)
    )
    _, errors = process.communicate()
    assert process.returncode in (0, 9, -9), errors
    return process.returncode != 0


def snapshot(world):
    copy = shutil.copytree(world.venv, world.root / "snapshot", symlinks=True)

    def restore():
        shutil.rmtree(world.venv)
        shutil.copytree(copy, world.venv, symlinks=True)

    return restore


def newer_stack(world):
    wheels.wheel(world.links, "trainer", "2.0", requires=["other"], script="train")
    wheels.wheel(world.links, "other", files={"other.py": ""})


def test_f17_an_install_killed_at_any_step_is_finished_by_a_bare_rerun(world):
    wheels.torch(world.links)
    options = world.asking()
    world.run(*options)
    whole = world.tree()
    for step in itertools.count(1):
        shutil.rmtree(world.venv)
        if not killed(world, step, *options):
            break
        world.run()
        assert world.tree() == whole, step
    assert step > 10


@pytest.mark.parametrize("command", ["--upgrade", "rollback"])
def test_f17_killed_at_any_step_it_ends_exactly_old(installed, command):
    """The journal's removal is the last step, so every kill comes before the commit."""
    newer_stack(installed)
    if command == "rollback":
        installed.run("--upgrade")
    old = installed.tree()
    for step in itertools.count(1):
        if not killed(installed, step, command):
            break
        assert installed.run()["changed"] == []
        assert installed.tree() == old, step
    assert step > 15 and installed.tree() != old
    assert installed.run("check")["problems"] == []


def test_f17_killed_just_after_the_commit_it_ends_exactly_new(installed):
    newer_stack(installed)
    old = installed.tree()
    assert killed(installed, "cleanup", "--upgrade")
    assert installed.run()["changed"] == [] and installed.installed()["trainer"] == "2.0"
    installed.run("rollback")
    assert installed.tree() == old


def test_f17_recovery_can_be_killed_at_any_step_too(installed):
    newer_stack(installed)
    old = installed.tree()
    assert killed(installed, "commit", "--upgrade")
    assert "interrupted" in installed.run("check", exit=1).kinds
    restore = snapshot(installed)
    for step in itertools.count(1):
        restore()
        if not killed(installed, step):
            break
        installed.run()
        assert installed.tree() == old, step
    assert step > 10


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
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_f17_a_signal_rolls_back_and_stops_the_children(installed, number):
    before = installed.tree(ours=True)
    process, pulse = blocked_in_verification(installed)
    process.send_signal(number)
    installed.finish(process).expect(130)
    assert installed.tree(ours=True) == before
    assert_stops(pulse)


def test_f19_a_second_run_is_refused_until_the_first_is_dead(installed):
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


def test_f17_a_kill_while_unpacking_many_files(installed):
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
@pytest.mark.parametrize("volume", ["venv", "cache", "temp"])
def test_f18_a_full_disk_is_named_before_the_download(world, small_disk, volume):
    server = world.serve()
    if volume == "cache":
        (small_disk / "studio-installer").mkdir()
        (small_disk / "studio-installer/tools").symlink_to(world.tools)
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
@pytest.mark.parametrize("remote", [False, True])
def test_f18_a_write_that_fails_midway_is_a_disk_error(installed, remote):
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


@linux_only
def test_f20_a_protected_folder_is_waited_for_and_then_named(installed):
    # Without these capabilities root obeys permissions like anyone else.
    caps = "-dac_override,-dac_read_search,-fowner"
    plain = ["setpriv", f"--bounding-set={caps}", f"--inh-caps={caps}"] if os.geteuid() == 0 else []
    wheels.torch(installed.links, "2.14.0+cpu")
    before, folder = installed.tree(), installed.site / "torch"
    folder.chmod(0o555)
    error = installed.run("--upgrade", exit=6, before=plain).error
    assert str(folder) in error and "Close the studio" in error
    assert installed.tree() == before
    process = installed.start("--upgrade", "--json", before=plain)
    wait_until((installed.venv / ".studio/journal").exists)
    threading.Timer(1, folder.chmod, [0o755]).start()
    assert installed.finish(process).expect(0)["torch"] == "2.14.0+cpu"


@pytest.mark.skipif(not WINDOWS, reason="only Windows locks a loaded library")
def test_f20_a_loaded_library_is_replaced_or_named(world):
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
        # Windows refuses to rename a folder that is in use; Wine allows it.
        assert (
            run["torch"] == "2.14.0+cpu"
            if run.exit == 0
            else ("native.dll" in run.expect(6).error and world.tree() == before)
        )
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
