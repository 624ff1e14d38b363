"""What the user built or installed stays if it can, and can be had back if it cannot."""

import contextlib
import os
import shutil
import subprocess

import pytest

from studio_installer.host.processes import parse_cim, parse_ps
from studio_installer.model.jobs import Process
from studio_installer.venv.jobs import jobs_among
from support import wheels
from support.world import INSTALL, damage, linux_only

MINE = "MARK = 'mine'\n"


def marked(folder, version, code="MARK = 'released'\n", name="demo", **options):
    return wheels.wheel(folder, name, version, files={f"{name}/__init__.py": code}, **options)


def mark(world):
    return world.evaluate("import demo; print(demo.MARK)")


def with_demo(world, line="demo"):
    marked(world.links, "1.0")
    world.run(*world.asking(line), "--no-torch")


def build_by_hand(world, version, code=MINE, **options):
    built = marked(world.root / "build", version, code, **options)
    world.by_hand("install", "--reinstall", built)
    built.unlink()


def assert_healthy(world):
    assert world.run()["changed"] == []
    world.run("check", "--deep")


@pytest.mark.parametrize(
    "version",
    [
        "1.0",
        "1.1.dev0",
        pytest.param("1.0+mine", marks=pytest.mark.thorough),
        pytest.param("0.9", marks=pytest.mark.thorough),
    ],
)
def test_an_own_build_stays_through_reruns_and_other_changes(world, version):
    with_demo(world)
    build_by_hand(world, version)
    assert world.run("check", exit=1).kinds == {"drift"}
    run = world.run()
    assert (run.packages["demo"], run["problems"]) == (version, [])
    assert "Your own build of demo" in run.said("decision")
    wheels.wheel(world.links, "other")
    world.run("--add", "other")
    assert mark(world) == "mine"
    assert_healthy(world)


@pytest.mark.thorough
def test_an_editable_fork_stays_and_its_edits_are_noticed(world):
    with_demo(world)
    folder = wheels.studio(world.root / "fork", name="demo", code=MINE)
    fork = folder / "src/demo/__init__.py"
    world.by_hand("install", "-e", folder)
    world.run()
    assert mark(world) == "mine"
    assert_healthy(world)
    fork.write_text("raise ValueError('half done')\n")
    world.run("check", exit=1)


def test_a_release_that_was_installed_by_hand_returns_to_the_lock_as_advised(world):
    with_demo(world)
    world.by_hand("install", marked(world.links, "2.0"))
    run = world.run()
    assert run.packages["demo"] == "1.0"
    world.run("rollback", exit=2)
    advice = run.said("warning").rpartition("run with ")[2].split()
    assert world.run(*advice).packages["demo"] == "2.0"


@pytest.mark.parametrize(
    ("line", "version", "code"),
    [
        ("demo==1.0", "1.1.dev0", MINE),
        pytest.param(
            "demo",
            "1.1.dev0",
            f"{MINE}import sys; assert 'spec' not in str(sys.argv)\n",
            marks=pytest.mark.thorough,
        ),
        ("demo", "1.0", f"{MINE}import sys; assert 'spec' not in str(sys.argv)\n"),
    ],
    ids=["forbidden", "failing", "failing at the locked version"],
)
def test_an_own_build_that_must_go_is_returned_by_rollback_and_never_deleted(
    world, line, version, code
):
    with_demo(world, line)
    build_by_hand(world, version, code)
    warnings = world.run().said("warning")
    assert "`rollback` returns it" in warnings and "--add" not in warnings
    assert mark(world) == "released"
    assert world.run("rollback").packages["demo"] == version
    assert (mark(world), world.aside()) == ("mine", {})
    world.run("check", exit=1)
    world.run()
    assert_healthy(world)
    world.run("clean")
    assert world.aside()["__init__.py"].read_text() == code
    assert "METADATA" in world.aside()


@pytest.mark.thorough
def test_an_upgrade_takes_a_newer_release_and_keeps_the_build_for_rollback(world):
    with_demo(world)
    build_by_hand(world, "1.1.dev0")
    assert world.run("--upgrade").packages["demo"] == "1.1.dev0"
    marked(world.links, "2.0")
    assert "Your own demo 1.1.dev0" in world.run("--upgrade").said("warning")
    world.run("rollback")
    assert mark(world) == "mine"
    assert_healthy(world)


@pytest.mark.thorough
def test_uninstalling_an_own_build_brings_the_release_back(world):
    with_demo(world)
    build_by_hand(world, "1.1.dev0")
    world.run()
    world.by_hand("uninstall", "demo")
    assert world.run().packages["demo"] == "1.0"


def test_an_own_build_that_a_rule_removes_is_returned_by_rollback(installed):
    build_by_hand(installed, "1.0")
    rules = installed.rules('[[rule]]\nid = "x"\nreason = "No."\nskip = ["demo"]')
    assert "`rollback` returns it" in installed.run(*rules).said("warning")
    assert "demo" not in installed.installed()
    installed.run("rollback")
    assert mark(installed) == "mine"


def test_a_damaged_own_build_is_not_patched_with_a_releases_files(world):
    with_demo(world)
    files = {"demo/__init__.py": MINE, "demo/more.py": "MORE = 1\n"}
    world.by_hand("install", "--reinstall", wheels.wheel(world.root / "build", "demo", files=files))
    world.run()
    (world.site / "demo/more.py").unlink()
    world.run(), world.run("clean")
    assert mark(world) == "released" and not (world.site / "demo/more.py").exists()
    assert world.holds(MINE)


def test_an_own_torch_stays_if_it_computes(installed):
    installed.by_hand("install", wheels.torch(installed.root / "build", "2.13.0a0+git123abc"))
    assert installed.run()["torch"] == "2.13.0a0+git123abc"
    assert_healthy(installed)


@pytest.mark.parametrize("upgrade", [False, pytest.param(True, marks=pytest.mark.thorough)])
def test_a_version_that_a_hand_installed_tool_needs_stays(world, upgrade):
    with_demo(world)
    tool = wheels.wheel(world.root / "build", "tool", requires=["demo>=2,<3"])
    world.by_hand("install", tool, marked(world.links, "2.0"))
    marked(world.links, "3.0")
    for options in (["--upgrade"] * upgrade, ["--upgrade"]):
        assert world.run(*options).packages["demo"] == "2.0"
    assert world.run("check").said("warning") == ""


@pytest.mark.parametrize(
    ("content", "is_kept"),
    [
        (b"mine" * 2**19, True),
        (b"\1" * 2**20, False),
        pytest.param(bytes(2**21), False, marks=pytest.mark.thorough),
        pytest.param(b"", False, marks=pytest.mark.thorough),
    ],
    ids=["own build", "cut off", "zeros", "empty"],
)
def test_a_changed_file_of_any_size_is_set_aside_unless_it_is_plain_damage(world, content, is_kept):
    files = {"demo/__init__.py": "", "demo/libkernels.so": "\1" * 2**21}
    wheels.wheel(world.links, "demo", files=files)
    world.run(*world.asking("demo"), "--no-torch")
    damage(world.site / "demo/libkernels.so", content)
    warnings = world.run().said("warning")
    assert [path.read_bytes() for path in world.aside().values()] == [content] * is_kept
    assert ("libkernels.so (2" in warnings) == is_kept


def test_an_edit_reaches_neither_another_venv_nor_the_next_rollback(world):
    with_demo(world)
    other = world.root / "other"
    world.run(*world.asking("demo"), "--no-torch", "--venv", other)
    with open(world.site / "demo/__init__.py", "a") as module:
        module.write(MINE)
    world.run("check", "--deep", "--venv", other)
    marked(world.links, "2.0")
    world.run("--upgrade")
    for wheel in world.links.glob("demo-1.0-*"):
        wheel.unlink()
    os.rename(world.cache / "uv", world.root / "gone")
    world.run("rollback")
    assert mark(world) == "released"
    assert MINE in world.aside()["__init__.py"].read_text()
    assert_healthy(world)


def editions(world):
    for name, size in (("cv", 1), ("cv-contrib", 9)):
        code = f"MARK = {name!r}\n" + "#" * size
        wheels.wheel(world.links, name, files={"demo/__init__.py": code})
    wheels.wheel(world.links, "augmenter", requires=["cv", "cv-contrib"])


def test_the_named_package_has_the_shared_files_and_otherwise_the_larger(world):
    editions(world)
    assert "own the same files" in world.run(*world.asking("augmenter"), "--no-torch").said(
        "warning"
    )
    assert mark(world) == "cv-contrib"
    world.run("--add", "cv")
    assert mark(world) == "cv"
    (world.site / "demo/__init__.py").unlink()
    world.run()
    assert (mark(world), world.aside()) == ("cv", {})
    assert_healthy(world)


def test_a_mixture_that_fails_names_both_packages(world):
    start = "import os\nif os.path.exists(os.path.dirname(__file__) + '/new.py'): raise OSError\n"
    wheels.wheel(world.links, "cv-old", files={"demo/__init__.py": start})
    wheels.wheel(world.links, "cv", files={"demo/__init__.py": "", "demo/new.py": ""})
    wheels.wheel(world.links, "detector", requires=["cv"])
    error = world.run(*world.asking("cv-old", "detector"), "--no-torch", exit=7).error
    assert "cv-old 1.0 and cv 1.0 own the same files" in error


@contextlib.contextmanager
def running(world, *command, **options):
    code = "import demo, sys; print(flush=True); sys.stdin.read()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    # Started from here it would be our own child, as most commands run in this process.
    world.as_script = True
    with subprocess.Popen([*command, "-B", "-c", code], **pipes, **options) as job:
        job.stdout.readline()
        yield job


@linux_only
@pytest.mark.parametrize(
    "how",
    [
        "by path",
        pytest.param("relative", marks=pytest.mark.thorough),
        pytest.param("activated", marks=pytest.mark.thorough),
    ],
)
def test_packages_are_not_replaced_under_a_job(world, how):
    with_demo(world)
    marked(world.links, "2.0")
    program, options = {
        "by path": (world.python, {}),
        "relative": ("env/bin/python", {"cwd": world.root}),
        "activated": ("python", {"env": {"PATH": str(world.python.parent)}}),
    }[how]
    with running(world, program, **options) as job:
        before = world.tree()
        assert str(job.pid) in world.run("--upgrade", exit=8).error
        assert world.tree() == before


@linux_only
def test_repairs_additions_and_forced_changes_go_ahead_under_a_job(world):
    with_demo(world)
    wheels.wheel(world.links, "other")
    with running(world, world.python):
        (world.site / "demo/__init__.py").unlink()
        world.run("--add", "other")
        world.run("rollback", exit=8)
        world.run("rollback", "--even-if-running")
    marked(world.links, "2.0")
    starts_us = "import subprocess, sys; sys.exit(subprocess.call([sys.executable, *sys.argv[1:]]))"
    world.run(INSTALL, "--upgrade", python=world.python, script=world.write("studio.py", starts_us))


def test_which_processes_are_jobs(tables):
    linter = r"python C:\Users\a\.vscode\extensions\ms-python.flake8-1\bundled\tool\lsp_server.py"
    listed = [
        Process(1, 5, "python studio.py", True),
        Process(2, 1, "python install.py", True),
        Process(3, 2, "python probe.py", True),
        Process(4, 1, "python train.py", True),
        Process(5, 1, "bash", False),
        Process(6, 0, linter, True),
        Process(7, 0, "python other.py", False),
    ]
    assert [job.pid for job in jobs_among(listed, 2, tables)] == [4]


def test_the_process_lists_of_windows_and_macos(world):
    world.python.parent.mkdir(parents=True)
    rows = (
        f'[{{"ProcessId": 8, "ParentProcessId": 1, "ExecutablePath": "{world.python.as_posix()}", '
        '"CommandLine": "python a.py"}, {"ProcessId": 4, "ParentProcessId": 0, '
        '"ExecutablePath": null, "CommandLine": null}]'
    )
    assert parse_cim(rows, world.venv) == [
        Process(8, 1, "python a.py", True),
        Process(4, 0, "", False),
    ]
    launcher = f"__PYVENV_LAUNCHER__={world.venv}/{world.python.parent.name}/python3"
    lines = (
        f" 8 1 /Library/Python a.py HOME=/Users/a {launcher}\n 9 1 vim VIRTUAL_ENV={world.venv}\n"
    )
    assert parse_ps(lines, world.venv) == [
        Process(8, 1, "/Library/Python a.py", True),
        Process(9, 1, "vim", False),
    ]


@pytest.mark.thorough
def test_the_advice_for_a_damaged_own_build_of_no_released_version_works(world):
    with_demo(world)
    build_by_hand(world, "1.1.dev0")
    world.run()
    damage(world.site / "demo/__init__.py", b"half an edit")
    assert "--upgrade" in world.run(exit=4).error
    assert world.run("--upgrade").packages["demo"] == "1.0"
    assert world.holds("half an edit")


@pytest.mark.thorough
def test_an_own_build_stays_though_pip_left_the_old_metadata_folder_behind(world):
    with_demo(world)
    build_by_hand(world, "1.1.dev0")
    world.write(world.site / "demo-1.0.dist-info/notes.txt", "mine too")
    assert world.run().packages["demo"] == "1.1.dev0"
    assert world.holds("mine too")
    assert_healthy(world)


def test_an_own_build_that_is_a_second_copy_is_set_aside(world):
    with_demo(world)
    old = shutil.copytree(world.site / "demo-1.0.dist-info", world.root / "old")
    build_by_hand(world, "1.1.dev0")
    old.rename(world.site / "demo-1.0.dist-info")
    assert "duplicate" in world.run().kinds
    assert world.holds(MINE)
