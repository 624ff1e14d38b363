"""Power cuts, damaged caches, read-only venvs, and file systems without locks."""

import os
import shutil
import subprocess
import time

import pytest

from studio_installer.model.layout import Venv
from studio_installer.transaction.journal import undo
from studio_installer.util.files import files_below
from support import wheels
from support.world import linux_only, posix_only, thorough

NAMES = [f"p{number}" for number in range(4)]


def several(world):
    for name in NAMES:
        wheels.wheel(
            world.links, name, files={f"{name}/__init__.py": "", f"{name}/lazy.py": "X = 1"}
        )
    return [*world.asking(*NAMES), "--no-torch"]


def overwrite(path, *, keep_size):
    path.write_bytes(bytes(path.stat().st_size * keep_size))


@pytest.mark.parametrize("keep_size", [False, True], ids=["emptied", "zeroed"])
def test_one_run_mends_a_venv_and_a_cache_that_a_power_cut_has_wiped(world, keep_size):
    request = several(world)
    world.run(*request)
    whole = world.tree()
    packages = (path for path in files_below(world.site) if path.parent != world.site)
    for path in (*packages, *files_below(world.cache)):
        if "tools" not in path.parts and not path.is_symlink():
            overwrite(path, keep_size=keep_size)
    world.run()
    assert (world.tree(), world.aside()) == (whole, {})
    world.run(*request, "--venv", world.root / "second")


def test_a_retry_for_one_package_lets_no_other_in_unchecked(world):
    request = several(world)
    world.run(*request, "--venv", world.root / "first")
    for path in (*world.cache.rglob("p0-1.0.dist-info/WHEEL"), *world.cache.rglob("p3/lazy.py")):
        overwrite(path, keep_size=True)
    world.run(*request)
    assert (world.site / "p3/lazy.py").read_text() == "X = 1"


def test_every_new_file_is_flushed_before_the_commit(world, monkeypatch):
    if not os.path.isdir("/proc/self/fd"):
        pytest.skip("needs /proc")
    flushed, fsync, journal = set(), os.fsync, world.venv / ".studio/journal"

    def watched(descriptor):
        if journal.exists():
            flushed.add(os.readlink(f"/proc/self/fd/{descriptor}"))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", watched)
    world.run(*several(world))
    assert {str(path) for path in files_below(*(world.site / name for name in NAMES))} <= flushed


@pytest.mark.parametrize("name", ["cli.py", *thorough("cli.*.pyc", "install.*.pyc")])
def test_a_shipped_installer_mends_its_unpacked_copy(world, name):
    world.run("ship", world.root / "studio")
    script, request = world.root / "studio/install.py", several(world)
    world.run(*request, script=script)
    for path in (world.cache / "shipped").rglob(name):
        content = path.read_bytes()
        path.write_bytes(content[:100] if path.suffix == ".pyc" else bytes(len(content)))
        break
    else:
        pytest.fail("no such file")
    world.run(script=script)


@posix_only
def test_shipping_again_keeps_a_starter_executable(world):
    world.run("ship", world.root / "studio")
    (starter := world.root / "studio/install.sh").chmod(0o755)
    world.run("ship", world.root / "studio")
    assert starter.stat().st_mode & 0o777 == 0o755


def test_a_recheck_succeeds_where_its_outcome_cannot_be_saved(installed, monkeypatch):
    def refuse(source, target, replace=os.replace):
        if str(target).startswith(str(installed.venv)):
            raise OSError(30, "Read-only file system")
        replace(source, target)

    before = installed.tree(ours=True)
    monkeypatch.setattr(os, "replace", refuse)
    assert "verify" in installed.run(env={"MKL_NUM_THREADS": "1"}).stages
    assert installed.tree(ours=True) == before


_NO_FLOCK = """
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
int flock(int file, int how) {
    char link[64], path[4096] = "";
    sprintf(link, "/proc/self/fd/%d", file);
    if (readlink(link, path, sizeof path - 1) < 0 || strstr(path, "/node-disk/"))
        return syscall(SYS_flock, file, how);
    errno = ENOSYS;
    return -1;
}
"""


@pytest.fixture
def lustre(world):
    """A machine on which only the temporary folder has locks."""
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    library, source = world.root / "no-flock.so", world.write("no-flock.c", _NO_FLOCK)
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library], check=True)
    (world.root / "node-disk").mkdir()
    world.env |= {"LD_PRELOAD": str(library), "TMPDIR": str(world.root / "node-disk")}
    world.as_script = True
    return world


@linux_only
def test_without_locks_an_install_works_and_two_runs_are_kept_apart(lustre):
    lustre.run(*several(lustre))
    waiting, go = lustre.root / "waiting", lustre.root / "go"
    waits = f"import os, time\nopen({str(waiting)!r}, 'w')\n"
    waits += f"while not os.path.exists({str(go)!r}): time.sleep(0.02)"
    wheels.wheel(lustre.links, "slow", files={"slow.py": waits})
    for is_killed in (True, False):
        first = lustre.start("--add", "slow", "--json")
        while not waiting.exists():
            assert first.poll() is None
            time.sleep(0.02)
        waiting.unlink()
        lustre.run(exit=8), lustre.run("check", exit=8)
        if is_killed:
            first.kill(), first.communicate()
    go.touch()
    lustre.finish(first).expect(0)
    lustre.run("check", "--deep")


@pytest.mark.thorough
@linux_only
def test_another_machines_claim_holds_until_it_falls_silent(lustre):
    lustre.run(*several(lustre))
    claim = lustre.write("env/.studio/run.claim", "node7 pid:[1] 4194000")
    lustre.run(exit=8)
    os.utime(claim, (0, time.time() - 600))
    lustre.run()
    assert not claim.exists()


def test_a_run_whose_changes_another_has_undone_does_not_commit(installed):
    wheels.wheel(installed.links, "other")
    before = installed.tree()
    undone = {"commit": lambda _: undo(Venv(installed.venv))}
    installed.run("--add", "other", during=undone, exit=8)
    installed.run()
    assert installed.tree() == before
