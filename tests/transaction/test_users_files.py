"""What is not provably ours is the user's: on install, undo, recovery, rollback and `clean`."""

import shutil

import pytest

from studio_installer.util.files import files_below
from support import wheels
from support.killer import killed
from support.scenarios import every_kind, newer_stack
from support.world import damage, posix_only, thorough

MINE = "# a week of work\n"


def saving(world, path, *, then_cancel=False):
    def action(cancel):
        world.write(path() if callable(path) else path, MINE)
        if then_cancel:
            cancel.set()

    return action


@pytest.mark.parametrize(
    "place", ["env/bin/train.sh", *thorough("env/models/adapter.bin", "env/lib/a/b")]
)
def test_a_cancelled_first_install_keeps_what_was_put_in_its_folder_and_can_be_run_again(
    world, place
):
    options = world.small_stack()
    world.run(*options, exit=130, during={"probe": saving(world, place, then_cancel=True)})
    assert world.holds(MINE) and not world.python.exists()
    left = [path for path in files_below(world.venv) if ".studio" not in path.parts]
    assert left in ([], [world.root / place])
    assert world.run(*options)["problems"] == []
    assert world.holds(MINE)


@pytest.mark.parametrize("stage", ["stage", "probe"])
@pytest.mark.parametrize("name", ["cli.py", "presets.json", *thorough("__pycache__/notes.txt")])
@pytest.mark.parametrize("cancelled", [False, True])
def test_a_file_saved_in_a_package_during_its_upgrade_is_kept(installed, stage, name, cancelled):
    newer_stack(installed)
    path = installed.site / "trainer" / name

    def save(cancel):
        path.parent.mkdir(exist_ok=True)
        damage(path, MINE.encode())
        if cancelled:
            cancel.set()

    run = installed.run("--upgrade", exit=130 if cancelled else 0, during={stage: save})
    stayed = path.exists() and path.read_text() == MINE
    assert stayed or f"trainer/{name} was set aside" in run.said("warning")
    installed.run("clean")
    assert installed.holds(MINE)


@pytest.mark.parametrize("name", ["trainer/cli.py", *thorough("helper/__init__.py", "other.py")])
def test_recovery_keeps_what_was_written_after_the_kill(installed, name):
    newer_stack(installed)
    old = installed.tree()
    assert killed(installed, "commit", "--upgrade")
    (installed.site / name).unlink(missing_ok=True)
    installed.write(installed.site / name, MINE)
    assert f"{name} was set aside" in installed.run().said("warning")
    assert installed.holds(MINE) and installed.tree() == old


def test_a_large_file_in_the_way_of_a_new_package_is_kept(installed):
    content = "x" * 2_000_000
    installed.write(installed.site / "weights.bin", content)
    wheels.wheel(installed.links, "model", files={"weights.bin": "y" * 2_000_000})
    installed.run("--add", "model")
    assert installed.holds(content)


@pytest.fixture
def patched(world):
    """The text of a module that was patched by hand, adopted, and then upgraded away."""
    options = world.small_stack()
    world.make_venv()
    world.by_hand("install", *world.links.iterdir())
    text = (world.site / "helper/__init__.py").read_text() + MINE
    damage(world.site / "helper/__init__.py", text.encode())
    world.run(*options)
    wheels.wheel(world.links, "helper", "2.0")
    world.run("--upgrade")
    return text


def test_a_patch_that_was_adopted_outlives_its_package(world, patched):
    world.run("clean")
    assert world.installed()["helper"] == "2.0" and world.holds(patched)


@pytest.mark.parametrize("command", ["clean", "rollback"])
def test_a_file_put_among_the_kept_versions_outlives_them(installed, command):
    newer_stack(installed)
    installed.run("--upgrade")
    [kept] = installed.venv.glob(".studio/tx-*/*/**/trainer")
    installed.write(kept / "notes.txt", MINE)
    assert "notes.txt was set aside" in installed.run(command).said("warning")
    assert installed.holds(MINE)


@pytest.mark.parametrize("name", [".gitignore", "pyvenv.cfg", ".studio/rules/0/notes.py"])
def test_rebuilding_the_scaffold_keeps_edits_and_sets_nothing_else_aside(installed, name):
    installed.run(*installed.rules("format = 1"))
    path = installed.venv / name
    content = (path.read_text() if path.exists() else "") + MINE
    damage(path, content.encode())
    installed.python.unlink()
    installed.run()
    assert installed.holds(content) and set(installed.aside()) <= {path.name}


def test_moving_a_venv_sets_nothing_aside(installed):
    installed.venv = installed.venv.rename(installed.root / "moved")
    assert "moved" in installed.run("--venv", installed.venv).kinds
    assert installed.aside() == {}


def test_a_folder_that_only_looks_like_pips_leftover_is_set_aside(installed):
    installed.write(installed.site / "~backup/__init__.py", MINE)
    installed.run()
    assert installed.holds(MINE)


@posix_only
@pytest.mark.parametrize("folder", ["trainer", *thorough("trainer/data", "trainer/__pycache__")])
@pytest.mark.parametrize("options", [[], ["--upgrade"]])
def test_nothing_is_written_through_a_link_to_a_checkout(installed, folder, options):
    newer_stack(installed)
    fork = installed.write("fork/__init__.py", MINE).parent
    shutil.rmtree(installed.site / folder, ignore_errors=True)
    (installed.site / folder).symlink_to(fork)
    (installed.site / "trainer/cli.py").unlink(missing_ok=True)
    installed.run(*options)
    sources = [path for path in files_below(fork) if path.suffix != ".pyc"]
    assert [path.read_text() for path in sources] == [MINE]
    installed.run("check")


@posix_only
@pytest.mark.parametrize("folder", ["bin", "lib", ".studio"])
def test_a_part_of_the_venv_on_another_disk_is_refused_by_name(installed, folder):
    newer_stack(installed)
    elsewhere = (installed.venv / folder).rename(installed.root / "elsewhere")
    (installed.venv / folder).symlink_to(elsewhere)
    before = sorted(path for path in files_below(elsewhere) if path.suffix != ".pyc")
    assert f"{folder} is a link" in installed.run("--upgrade", exit=6).error
    assert sorted(path for path in files_below(elsewhere) if path.suffix != ".pyc") == before
    assert installed.evaluate("import trainer; print(trainer.loop.NAME)") == "loop"


def test_clean_frees_all_of_ours_and_nothing_else(world):
    world.serve()
    world.run(*every_kind(world)[0])
    folders = [path for path in world.cache.glob("*/") if path.is_dir()]
    folders += [*world.cache.glob("wheels/*"), *world.cache.glob("uv/*-v*")]
    mine = {world.write(folder / "mine.txt", MINE) for folder in folders}
    mine |= {world.write(world.cache / name, MINE) for name in ("tmp/20261225/a", "profiles/a-1/b")}
    world.run("clean")
    left = {path for path in files_below(world.cache) if path.parent.name not in ("logs", "tools")}
    markers = {"in-use.lock", "CACHEDIR.TAG", ".gitignore", ".lock"}
    assert all(path.exists() for path in mine)
    assert {path.name for path in left - mine if "tools" not in path.parts} <= markers


def test_replacing_a_bundle_keeps_the_users_files_in_it(world):
    options = ["bundle", "made", *world.small_stack(), "-f", world.tools / "wheels"]
    world.run(*options)
    names = ("install.py", "constraints/site.toml", "tools/notes.txt", "README.md")
    for name in names:
        world.write(f"made/{name}", MINE + name)
    wheels.wheel(world.links, "helper", "2.0")
    assert "site.toml was set aside" in world.run(*options).said("warning")
    kept = {path.read_bytes() for path in files_below(world.root / "made")}
    assert kept >= {(MINE + name).encode() for name in names}
    assert len(list(files_below(world.root / "made/.studio/set-aside"))) == 2
    assert [path.name for path in world.root.glob("made/wheels/helper*")] == [
        "helper-2.0-py3-none-any.whl"
    ]


def test_a_bundle_is_not_written_into_a_venv(installed):
    installed.write(installed.venv / ".studio/journal", "")
    before = installed.tree(ours=True)
    assert "not another bundle" in installed.run("bundle", installed.venv, exit=2).error
    assert installed.tree(ours=True) == before


def test_an_editable_added_again_with_an_extra_stays_editable(world):
    wheels.project(world.root / "app", "app")
    world.run(*world.asking("-e ./app"), "--no-torch")
    assert "app" in world.run("--add", "./app[ui]")["packages"]
    world.write("app/app.py", "VERSION = 'edited'")
    assert world.evaluate("import app; print(app.VERSION)") == "edited"


def test_only_the_harmful_start_up_hook_is_set_aside(installed):
    work = installed.write("work/my_project.py", MINE).parent
    installed.write(installed.site / "a_project.pth", f"{work}\n")
    installed.write(installed.site / "harmful.pth", "import sys; sys.modules['helper'] = None\n")
    installed.write(installed.site / "z_innocent.pth", "import os\n")
    installed.run()
    assert list(installed.aside()) == ["harmful.pth"]
    installed.evaluate("import my_project")


@pytest.mark.thorough
def test_a_rollback_brings_an_adopted_patch_back(world, patched):
    world.run("rollback")
    assert (world.site / "helper/__init__.py").read_text() == patched


def test_an_edit_made_during_a_repair_is_never_taken_for_ours(installed):
    (installed.site / "trainer/loop.py").unlink()
    edited = installed.site / "trainer/cli.py"
    installed.run(during={"commit": lambda _: damage(edited, MINE.encode())})
    assert installed.run()["changed"] == ["trainer"] and installed.holds(MINE)


def test_an_edit_of_the_same_size_to_a_package_that_pip_added_outlives_it(installed):
    installed.by_hand("install", wheels.wheel(installed.links, "demo", files={"demo.py": "A = 1"}))
    damage(installed.site / "demo.py", b"A = 2")
    installed.run("--add", "demo")
    wheels.wheel(installed.links, "demo", "2.0")
    installed.run("--upgrade"), installed.run("clean")
    assert installed.holds("A = 2")


def test_the_users_file_inside_pips_leftover_is_kept(installed):
    installed.write(installed.site / "trainer/presets.json", MINE)
    (installed.site / "trainer").rename(installed.site / "~rainer")
    installed.run()
    assert list(installed.aside()) == ["presets.json"]


def test_a_lock_that_is_edited_during_a_run_is_kept(installed):
    newer_stack(installed)
    installed.run("--upgrade", during={"probe": saving(installed, "env/pylock.toml")})
    assert installed.holds(MINE)


def test_what_wheels_ship_is_never_set_aside(installed):
    for name, version in (("one", "1.0"), ("two", "1.0"), ("one", "2.0")):
        files = {f"{name}/__pycache__/f.nbi": version, "tests/__init__.py": f"# {name}"}
        wheels.wheel(installed.links, name, version, files=files)
        installed.run("--add", f"{name}=={version}")
    installed.run("clean")
    assert installed.aside() == {}


@pytest.mark.thorough
def test_a_rollback_brings_back_a_package_from_setup_py_install(world):
    world.make_venv()
    world.write(world.site / "demo.py", "VERSION = 'old'")
    world.write(world.site / "demo-1.0.egg-info/PKG-INFO", "Name: demo\nVersion: 1.0\n")
    world.write(world.site / "demo-1.0.egg-info/installed-files.txt", "../demo.py\n")
    wheels.wheel(world.links, "demo", "2.0")
    world.run(*world.asking("demo==2.0"), "--no-torch"), world.run("rollback")
    assert world.evaluate("import demo; print(demo.VERSION)") == "old"


@pytest.mark.thorough
def test_a_rollback_in_a_moved_venv_gives_commands_that_start_its_python(installed):
    newer_stack(installed)
    installed.run("--upgrade")
    here = ["--venv", installed.venv.rename(installed.root / "moved")]
    installed.run(*here), installed.run("rollback", *here), installed.run("check", *here)
