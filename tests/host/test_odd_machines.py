"""Machines as they are: image layers, odd mounts, no home, tight limits, and shared caches."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from studio_installer.tables.causes import recognise
from studio_installer.util import cache
from studio_installer.util.files import extended_path
from studio_installer.util.locations import real_store_path, writable_cache
from studio_installer.util.locks import try_lock
from support import wheels
from support.killer import killed
from support.scenarios import newer_stack
from support.world import BASE_PYTHON, linux_only

pytestmark = linux_only


@contextlib.contextmanager
def mounted(kind, folder, options):
    folder.mkdir(exist_ok=True)
    if subprocess.run(
        ["mount", "-t", kind, "-o", options, kind, folder], capture_output=True
    ).returncode:
        pytest.skip(f"mounting {kind} needs root")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def as_image_layer(world):
    folders = [world.venv.rename(world.root / "lower"), world.root / "upper", world.root / "work"]
    for folder in folders[1:]:
        folder.mkdir()
    options = "lowerdir={},upperdir={},workdir={},redirect_dir=off".format(*folders)
    return mounted("overlay", world.venv, options)


def test_a_venv_in_an_image_layer_is_upgraded_undone_and_rolled_back(installed):
    newer_stack(installed)
    old = installed.tree()
    with as_image_layer(installed):
        installed.run("--upgrade", exit=130, during={"probe": lambda cancel: cancel.set()})
        assert installed.tree() == old
        assert installed.run("--upgrade")["packages"]["trainer"] == "2.0"
        installed.run("rollback")
        assert installed.tree() == old and installed.aside() == {}


@pytest.mark.parametrize("step", [pytest.param("5", marks=pytest.mark.thorough), "8"])
def test_a_kill_while_a_layers_folder_moves_file_by_file_is_undone(installed, step):
    newer_stack(installed)
    old = installed.tree()
    with as_image_layer(installed):
        assert killed(installed, step, "--upgrade")
        assert installed.run()["changed"] == []
        assert installed.tree() == old and installed.aside() == {}


@pytest.mark.parametrize("option", ["--venv", "--cache-dir"])
def test_a_noexec_mount_is_named(world, option):
    with mounted("tmpfs", world.root / "disk", "noexec") as disk:
        error = world.run(*world.small_stack(), option, disk / "place", exit=6).error
    assert "noexec" in error and option in error


def test_a_noexec_home_gets_a_cache_elsewhere(world):
    with mounted("tmpfs", world.root / "home", "noexec"), world.entered():
        assert not writable_cache(os.environ).is_relative_to(world.root / "home")


def test_a_user_without_a_home_can_install(world):
    stranger = ["unshare", "--user", "--map-user=54321", "--map-group=54321"]
    if subprocess.run([*stranger, "true"], capture_output=True).returncode:
        pytest.skip("user namespaces are switched off")
    world.run(*world.small_stack(), env={"HOME": None}, before=stranger)


@pytest.mark.thorough
def test_a_deleted_working_folder_matters_only_to_a_relative_path(world):
    nowhere = ["sh", "-c", 'mkdir gone && cd gone && rmdir ../gone && exec "$@"', "sh"]
    world.run(*world.small_stack(), before=nowhere)
    assert "verify" not in world.run(before=nowhere).stages
    for option in ("--venv", "--cache-dir", "-r"):
        assert "deleted" in world.run(option, "relative", exit=2, before=nowhere).error


def zeroed(path):
    """As after a power cut: the size and the time are right."""
    status = path.stat()
    path.write_bytes(bytes(status.st_size))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize(
    "pattern",
    ["*/uv-*.data/scripts/uv", pytest.param("*/packaging/pylock.py", marks=pytest.mark.thorough)],
)
def test_damaged_tools_are_replaced_within_the_run(world, pattern):
    world.forget_tools()
    options = [*world.small_stack(), "-f", world.tools / "wheels", "--offline"]
    world.as_script = True
    world.run("detect", *options[-3:])
    [path] = (world.cache / "tools").glob(pattern)
    shutil.rmtree(path.with_name("__pycache__"), ignore_errors=True)
    zeroed(path)
    assert "own tools in the cache were damaged" in world.run("plan", *options).said("warning")


@pytest.mark.parametrize(
    ("limit", "value", "words"),
    [
        ("NOFILE", 7, "open files"),
        pytest.param("NOFILE", 13, "open files", marks=pytest.mark.thorough),
        ("AS", 70_000_000, "memory"),
    ],
)
def test_a_tight_limit_is_named_and_no_package_is_blamed(installed, limit, value, words):
    import resource

    def tighten():
        resource.setrlimit(getattr(resource, f"RLIMIT_{limit}"), (value, value))

    newer_stack(installed)
    before = installed.tree()
    run = installed.run("--upgrade", exit=6, preexec_fn=tighten)
    assert "ulimit" in run.error and run["error"]["code"] == "shortage"
    assert words in run.error or "threads" in run.error
    assert installed.run()["changed"] == [] and installed.tree() == before


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("import os; os.kill(os.getpid(), 9)", "ran out of memory"),
        pytest.param(
            "import os; os.kill(os.getpid(), 24)", "ulimit -t", marks=pytest.mark.thorough
        ),
        pytest.param("raise MemoryError", "ran out of memory", marks=pytest.mark.thorough),
        ("raise OSError(24, 'Too many open files')", "ulimit -n"),
        pytest.param(
            'raise RuntimeError("can\'t start new thread")', "ulimit -u", marks=pytest.mark.thorough
        ),
    ],
)
def test_a_shortage_in_verification_costs_no_optional_package(installed, code, words):
    wheels.wheel(installed.links, "extra", files={"extra.py": code})
    rules = installed.rules('[[rule]]\nid = "r"\nreason = "r"\nbest_effort = true\nadd = ["extra"]')
    error = installed.run(*rules, exit=7).error
    assert words in error and "extra 1.0" not in error


def test_what_a_killed_run_left_in_the_cache_goes_once_no_run_is_using_it(installed):
    newer_stack(installed)
    assert killed(installed, "3", "--upgrade")
    by_uv = installed.write(installed.cache / "uv/.tmpAb12Cd/torch/large.so", "half")
    with open(installed.cache / "in-use.lock", "ab") as another_run:
        assert try_lock(another_run.fileno(), shared=True)
        installed.run()
        assert by_uv.exists() and os.listdir(installed.cache / "tmp")
    installed.run()
    assert not by_uv.exists() and not os.listdir(installed.cache / "tmp")


def test_the_scratch_of_a_run_on_another_machine_stays(installed):
    mark = f"{int(cache._machine_mark(), 16) ^ 1:04x}"
    theirs = installed.write(installed.cache / f"tmp/run-{mark}00000000/requirements.in", "torch")
    installed.run()
    assert theirs.exists()


def test_only_old_logs_that_nobody_writes_are_pruned(installed):
    logs = installed.cache / "logs"
    old = [installed.write(logs / f"20990101-0000{n:02}-00000000.log", "") for n in range(50)]
    recent = [installed.write(logs / f"20010101-0000{n:02}-00000000.log", "") for n in range(45)]
    for path in old:
        os.utime(path, (0, 0))
    with open(old[0], "ab") as in_use:
        assert try_lock(in_use.fileno(), shared=True)
        installed.run()
    assert [path for path in old + recent if path.exists()] == [old[0], *recent]


def test_a_venv_keeps_the_link_by_which_its_python_was_found(world):
    cellar, link = world.root / "Cellar/1", world.root / "opt"
    (cellar / "bin").mkdir(parents=True)
    shutil.copy2(BASE_PYTHON, cellar / "bin/python3")
    (cellar / "lib").symlink_to(Path(sys.base_prefix, "lib"))
    link.symlink_to(cellar)
    world.run(*world.small_stack(), "--python", link / "bin/python3")
    link.unlink()
    link.symlink_to(cellar.rename(cellar.with_name("2")))
    assert world.run()["problems"] == []


def test_a_venvs_own_pip_conf_applies_whichever_python_runs_us(world):
    world.make_venv()
    private = wheels.wheel(world.root / "private", "in-house").parent
    world.write("env/pip.conf", f"[global]\nfind-links = {private}\n")
    env = {"PIP_CONFIG_FILE": world.write("empty.conf", "")}
    assert "in-house" in world.run(*world.asking("in-house"), "--no-torch", env=env)["packages"]


def test_the_stores_python_is_told_where_its_folders_really_are(tmp_path, monkeypatch):
    """A link stands in for Windows' redirection."""
    real = tmp_path / "Packages/LocalCache/Local"
    real.mkdir(parents=True)
    (tmp_path / "AppData").symlink_to(real)
    assert real_store_path(tmp_path / "AppData/env", "a/lock") == tmp_path / "AppData/env"
    monkeypatch.setattr(sys, "base_prefix", "C:/Program Files/WindowsApps/Python.3.12")
    assert real_store_path(tmp_path / "AppData/env", "a/lock") == real / "env"


@pytest.mark.parametrize(
    ("path", "extended"),
    [
        (r"C:\env/.studio/a", r"\\?\C:\env\.studio\a"),
        (r"\\server\share\env/a", r"\\?\UNC\server\share\env\a"),
        (r"\\?\C:\env", r"\\?\C:\env"),
    ],
)
def test_a_long_windows_path_gets_the_form_without_a_limit(path, extended):
    assert extended_path(path) == extended


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            '[WinError 1114] A DLL initialization routine failed. Error loading "c10.dll"',
            "vc-runtime-old",
        ),
        (
            '[WinError 126] Not found. Error loading "c10_xpu.dll" or one of its dependencies.',
            "shared-library-elsewhere",
        ),
        ("Microsoft Visual C++ Redistributable is not installed", "vc-runtime"),
        ("cannot allocate memory in static TLS block", None),
        ("torch.OutOfMemoryError", None),
    ],
)
def test_the_cause_of_a_failure(tables, text, cause):
    assert getattr(recognise(text, tables), "id", None) == cause
