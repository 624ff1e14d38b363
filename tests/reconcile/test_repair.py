"""A rerun repairs anything."""

import os
import random
import shutil
import subprocess

import pytest

from support import wheels
from support.world import WINDOWS, assert_repairs, damage, posix_only


def info(world, name):
    return next(world.site.glob(f"{name}-*.dist-info"))


def replace_with_folder(path):
    path.unlink()
    path.mkdir()


def replace_with_file(path):
    shutil.rmtree(path)
    path.write_text("in the way")


DAMAGE = {
    "deleted file": (
        lambda w: (w.site / "torch/lib/libtorch.so").unlink(),
        "missing-file",
        ["torch"],
    ),
    "deleted folder": (lambda w: shutil.rmtree(w.site / "helper"), "missing-file", ["helper"]),
    "emptied file": (
        lambda w: damage(w.site / "trainer/__init__.py", b""),
        "truncated-file",
        ["trainer"],
    ),
    "half a file": (
        lambda w: damage(w.site / "torch/lib/libtorch.so", bytes(2048)),
        "truncated-file",
        ["torch"],
    ),
    "deleted RECORD": (lambda w: (info(w, "torch") / "RECORD").unlink(), "missing-file", ["torch"]),
    "emptied dist-info": (
        lambda w: [p.unlink() for p in info(w, "torch").iterdir()],
        "missing-file",
        ["torch"],
    ),
    "same size": (
        lambda w: damage(w.site / "torch/lib/libtorch.so", bytes(4096)),
        "modified-file",
        ["torch"],
    ),
    "metadata": (
        lambda w: damage(info(w, "helper") / "METADATA", b"\0junk"),
        "truncated-file",
        ["helper"],
    ),
    "uninstalled": (lambda w: w.by_hand("uninstall", "trainer"), "missing-package", ["trainer"]),
    "file is a folder": (
        lambda w: replace_with_folder(w.site / "trainer/loop.py"),
        "missing-file",
        ["trainer"],
    ),
    "folder is a file": (
        lambda w: replace_with_file(w.site / "trainer/data"),
        "missing-file",
        ["trainer"],
    ),
    "launcher": (
        lambda w: next(w.python.parent.glob("train*")).unlink(),
        "missing-file",
        ["trainer"],
    ),
    "runtime": (
        lambda w: damage(w.site / "studio_runtime.py", b""),
        "truncated-file",
        ["studio-runtime"],
    ),
    "all packages": (lambda w: shutil.rmtree(w.site), "missing-package", None),
    "pyvenv.cfg": (
        lambda w: (w.venv / "pyvenv.cfg").unlink(),
        "broken-interpreter" if WINDOWS else "broken-venv",
        [],
    ),
    "activate": (lambda w: (w.python.parent / "activate").unlink(), "broken-venv", []),
    "scripts": (lambda w: shutil.rmtree(w.python.parent), "broken-interpreter", ["trainer"]),
    "lock": (lambda w: damage(w.venv / "pylock.toml", b"[[pack"), "damaged-state", []),
    "state": (lambda w: damage(w.venv / ".studio/state.json", bytes(99)), "damaged-state", []),
    "manifest": (lambda w: (w.venv / ".studio/files.jsonl").unlink(), "damaged-state", []),
    "all state": (lambda w: shutil.rmtree(w.venv / ".studio"), "damaged-state", []),
}

# Each of these is much like one of the others.
VARIANTS = ("deleted folder", "emptied file", "emptied dist-info", "file is a folder", "activate")


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.thorough] * (name in VARIANTS)) for name in DAMAGE],
)
def test_one_rerun_makes_it_identical_again(installed, name):
    harm, kind, changed = DAMAGE[name]
    whole = installed.tree()
    wheels.wheel(installed.links, "helper", "2.0")
    harm(installed)
    assert_repairs(installed, kind, changed=changed)
    assert installed.tree() == whole


def test_a_repair_moves_only_the_damaged_file(installed):
    kept = installed.site / "trainer/__init__.py"
    damage(kept, kept.read_bytes())
    identity = kept.stat().st_ino
    (installed.site / "trainer/loop.py").unlink()
    installed.run()
    assert kept.stat().st_ino == identity


def zero_keeping_time(path):
    status = path.stat()
    damage(path, bytes(status.st_size))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_hidden_damage_is_found_by_deep(installed):
    installed.run("--deep")
    whole = installed.tree()
    zero_keeping_time(installed.site / "trainer/loop.py")
    assert_repairs(installed, "modified-file", "--deep", changed=["trainer"])
    assert installed.tree() == whole


def test_hidden_damage_is_found_when_verification_fails(installed):
    wheels.wheel(installed.links, "helper", "2.0")
    zero_keeping_time(installed.site / "trainer/loop.py")
    shutil.rmtree(installed.site / "trainer/__pycache__")
    assert installed.run("upgrade", "helper")["changed"] == ["helper", "trainer"]


def test_damaged_bytecode_is_removed(installed):
    compiled = next(installed.site.glob("trainer/__pycache__/loop.*"))
    damage(compiled, compiled.read_bytes()[:30])
    assert_repairs(installed, "damaged-bytecode")
    assert installed.evaluate("import trainer; print(trainer.loop.NAME)") == "loop"


def test_cleared_bytecode_and_moved_times_are_no_damage(installed):
    shutil.rmtree(installed.site / "trainer/__pycache__")
    os.utime(installed.site / "helper/__init__.py", (1, 1))
    subprocess.run([installed.python, "-c", "import trainer"], check=True)
    assert installed.run("check")["problems"] == []
    assert "verify" not in installed.run().stages


@pytest.mark.parametrize("adopted", [pytest.param(False, marks=pytest.mark.thorough), True])
def test_a_duplicate_goes(world, adopted):
    options = world.small_stack()
    old = wheels.wheel(
        world.root, "helper", "0.9", files={"helper/__init__.py": "", "helper/old.py": ""}
    )
    world.make_venv()
    world.by_hand("install", old)
    saved = shutil.copytree(info(world, "helper"), world.root / "saved")
    world.by_hand("install", *world.links.iterdir())
    if not adopted:
        world.run(*options)
    shutil.copytree(saved, world.site / "helper-0.9.dist-info")
    assert_repairs(world, "duplicate", *options)
    assert [path.name for path in world.site.glob("helper-*")] == ["helper-1.0.dist-info"]
    assert world.evaluate("import helper; print(helper.VERSION)") == "1.0"


def test_an_adopted_package_without_a_record_is_replaced_and_its_orphans_go(world):
    options = world.small_stack()
    world.make_venv()
    world.by_hand("install", *world.links.iterdir())
    (info(world, "torch") / "RECORD").unlink()
    (world.site / "torch/orphan.py").write_text("old")
    assert_repairs(world, "broken-metadata", *options, changed=["studio-runtime", "torch"])
    assert list(world.aside()) == ["orphan.py"]


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_pips_leftovers_go(installed, move):
    whole = installed.tree()
    move(installed.site / "torch", installed.site / "~orch")
    move(info(installed, "torch"), installed.site / "~orch-2.13.0+cpu.dist-info")
    assert_repairs(installed, "leftover")
    assert installed.tree() == whole


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("x.pth", b"\xff\xfe\x80\x81"),
        pytest.param("x.pth", b"import os; os._exit(1)", marks=pytest.mark.thorough),
        ("x.pth", b"import os; os._exit(0)"),
        pytest.param("sitecustomize.py", b"import os; os.abort()", marks=pytest.mark.thorough),
    ],
)
def test_a_fatal_hook_is_set_aside(installed, name, content):
    (installed.site / name).write_bytes(content)
    (installed.site / "fine.pth").write_text("import os")
    assert name in assert_repairs(installed, "fatal-startup-hook").said("warning")
    assert installed.aside()[name].read_bytes() == content
    assert (installed.site / "fine.pth").exists()


@pytest.mark.parametrize(
    "target",
    ["trainer/loop.py", pytest.param("trainer-1.0.dist-info/METADATA", marks=pytest.mark.thorough)],
)
def test_damage_that_reached_the_cache_is_evicted(linked, target):
    whole = linked.tree()
    with open(linked.site / target, "r+b") as file:
        file.write(b"raise")
    assert_repairs(linked, "modified-file", changed=["trainer"])
    assert linked.tree() == whole


def test_a_new_venv_does_not_inherit_damage(linked):
    with open(linked.site / "trainer/data/__init__.py", "r+b") as file:
        file.write(b"#")
    linked.venv = linked.root / "second"
    linked.run(*linked.asking("trainer"), "--venv", linked.venv)
    assert linked.evaluate("import trainer.data as d; print(d.NAME)") == "data/__init__"


@posix_only
def test_a_lost_interpreter_is_replaced(installed):
    for link in installed.python.parent.glob("python*"):
        link.unlink()
        link.symlink_to(installed.root / "gone/python")
    damage(installed.venv / "pyvenv.cfg", f"home = {installed.root}/gone\n".encode())
    with open(installed.venv / "bin/activate", "a") as script:
        script.write("export MINE=1\n")
    assert_repairs(installed, "broken-interpreter", changed=[])
    assert installed.evaluate("import trainer, sys; print(sys.prefix)") == str(installed.venv)
    assert "MINE" in (installed.venv / "bin/activate").read_text()


@pytest.mark.parametrize("copy", [False, True])
def test_a_moved_or_copied_venv_gets_its_launchers_back(installed, copy):
    old, before = installed.venv, installed.tree(ours=True)
    new = installed.root / "new place"
    shutil.copytree(old, new, symlinks=True) if copy else old.rename(new)
    installed.venv = installed.env["STUDIO_INSTALL_VENV"] = new
    installed.env["STUDIO_INSTALL_VENV"] = str(new)
    assert_repairs(installed, "moved", changed=["trainer"])
    assert subprocess.check_output([installed.python.with_name("train")], text=True).strip() == str(
        new
    )
    assert "new place" in (installed.python.parent / "activate").read_text()
    installed.venv = old
    assert installed.tree(ours=True) == (before if copy else {})


def rivals(world):
    return [
        wheels.wheel(
            world.links, f"lib-{name}", files={"nvidia/x/lib.so": name * 9, f"{name}.py": ""}
        )
        for name in ("cu12", "cu13")
    ]


def test_removing_one_owner_restores_the_other(world):
    world.small_stack(), rivals(world)
    world.run(*world.asking("lib-cu12", "lib-cu13"))
    assert world.run()["changed"] == []
    for keep, other in (("cu13", "cu12"), ("cu12", "cu13")):
        world.run(*world.asking(f"lib-{keep}"))
        assert (world.site / "nvidia/x/lib.so").read_text() == keep * 9
        assert f"lib_{other}" not in world.installed()


def test_a_shared_file_is_restored_after_a_rival_comes_or_goes(world):
    world.small_stack()
    rival = rivals(world)[0]
    world.run(*world.asking("lib-cu13"))
    world.by_hand("install", rival)
    assert_repairs(world, "modified-file", changed=["lib-cu13"])
    world.by_hand("uninstall", "lib-cu12")
    assert_repairs(world, "missing-file", changed=["lib-cu13"])
    assert (world.site / "nvidia/x/lib.so").read_text() == "cu13" * 9


def test_drift_returns_to_the_lock(installed):
    whole = installed.tree()
    installed.by_hand(
        "install",
        wheels.wheel(
            installed.links, "helper", "2.0", files={"helper/__init__.py": "", "extra.py": ""}
        ),
    )
    assert_repairs(installed, "drift", changed=["helper"])
    assert installed.tree() == whole


def test_the_users_packages_stay_with_what_they_need(installed):
    installed.by_hand("install", wheels.wheel(installed.root, "mine", requires=["helper"]))
    assert installed.run()["changed"] == []
    installed.run(*installed.asking("torch"))
    assert set(installed.installed()) == {"helper", "mine", "torch"}


def test_the_users_packages_are_repaired_where_a_source_has_them(installed):
    wheels.wheel(installed.links, "needed")
    wheels.wheel(installed.links, "mine", requires=["needed"])
    installed.by_hand("install", "mine", "--find-links", installed.links)
    assert_repairs(installed, "unmet-dependency", changed=["needed"])
    (installed.site / "mine/__init__.py").unlink()
    assert_repairs(installed, "missing-file", changed=["mine"])


def test_a_patch_made_before_we_came_stays(world):
    options = world.small_stack()
    world.make_venv()
    world.by_hand("install", *world.links.iterdir())
    patched = world.site / "helper/__init__.py"
    damage(patched, patched.read_bytes() + b"PATCHED = True\n")
    assert world.run(*options)["changed"] == ["studio-runtime"]
    assert world.run("check", "--deep")["problems"] == []
    assert world.evaluate("import helper; print(helper.PATCHED)") == "True"


def test_what_cannot_be_repaired_of_the_users_is_a_warning(installed):
    installed.by_hand("install", wheels.wheel(installed.root, "mine", requires=["nonesuch"]))
    (installed.site / "mine/__init__.py").unlink()
    installed.run()
    again = installed.run("check")
    assert "nonesuch" in again.said("warning") and "mine/__init__.py" in again.said("warning")


def test_files_that_are_not_ours_are_set_aside_and_named(installed):
    damage(installed.site / "trainer/loop.py", b"MY_EDIT = 'kept'\n")
    (installed.site / "helper/notes.txt").write_text("mine")
    wheels.wheel(installed.links, "helper", "2.0")
    run = installed.run("--upgrade")
    assert {name: path.read_text() for name, path in installed.aside().items()} == {
        "loop.py": "MY_EDIT = 'kept'\n",
        "notes.txt": "mine",
    }
    assert "notes.txt" in run.said("warning")


def test_a_stray_package_that_hides_a_module_is_set_aside(installed):
    (installed.site / "trainer/loop").mkdir()
    (installed.site / "trainer/loop/__init__.py").write_text("raise ImportError")
    assert_repairs(installed, "stray-file")


@posix_only
def test_lost_permissions_come_back(installed):
    (installed.venv / "bin/train").chmod(0o644)
    assert_repairs(installed, "wrong-permissions")
    assert os.access(installed.venv / "bin/train", os.X_OK)


def test_repair_needs_no_network_while_the_cache_has_it(world):
    server = world.serve()
    world.run(*world.small_stack(world.general))
    server.stop()
    assert world.run()["changed"] == []
    (world.site / "trainer/loop.py").unlink()
    assert_repairs(world, "missing-file", changed=["trainer"])
    (world.site / "trainer/loop.py").unlink()
    before = world.tree(ours=True)
    world.run("clean")
    assert server.host in world.run(exit=5, env={"PIP_RETRIES": "0"}).error
    assert world.tree(ours=True) == before


def test_a_damaged_download_is_fetched_again(world):
    world.serve()
    world.run(*world.small_stack(world.general))
    next(world.cache.glob("wheels/*/helper*")).write_bytes(b"junk")
    shutil.rmtree(world.site / "helper")
    assert world.run()["changed"] == ["helper"]


def test_repair_survives_the_loss_of_the_wheel_folder(installed):
    whole = installed.tree()
    shutil.rmtree(installed.links)
    (installed.site / "trainer/loop.py").unlink()
    assert installed.run()["changed"] == ["trainer"]
    assert installed.tree() == whole


@pytest.mark.parametrize("rounds", [4, pytest.param(12, marks=pytest.mark.thorough)])
def test_random_damage_is_repaired_to_the_byte(linked, rounds):
    whole, chance = linked.tree(), random.Random(5)
    harms = [
        lambda path: path.unlink(),
        lambda path: damage(path, path.read_bytes()[: chance.randrange(path.stat().st_size + 1)]),
        lambda path: damage(path, chance.randbytes(path.stat().st_size)),
        lambda path: path.write_bytes(path.read_bytes() + b"\nedited in place"),
        lambda path: shutil.rmtree(path.parent) if linked.site in path.parent.parents else None,
        replace_with_folder,
    ]
    targets = sorted(
        name
        for name in whole
        if "site-packages" in name or "train" in name or name == "pylock.toml"
    )
    for _ in range(rounds):
        for name in chance.sample([*targets, ".studio/state.json"], chance.randint(1, 6)):
            if (linked.venv / name).is_file():
                chance.choice(harms)(linked.venv / name)
        linked.run()
        assert linked.tree() == whole


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        (".studio/state.json", '"format":3', '"format":4'),
        (".studio/files.jsonl", '"format":1', '"format":2'),
        ("pylock.toml", "format = 2", "format = 3"),
        ("pylock.toml", 'lock-version = "1.0"', 'lock-version = "2.0"'),
    ],
)
def test_a_newer_format_is_refused(installed, name, old, new):
    path = installed.venv / name
    path.write_text(path.read_text().replace(old, new))
    before = installed.tree(ours=True)
    assert "newer studio-installer" in installed.run(exit=2).error
    assert installed.tree(ours=True) == before


@posix_only
@pytest.mark.parametrize(
    "harm",
    [
        lambda venv: (venv / "bin/python3").unlink(),
        lambda venv: damage(
            venv / "pyvenv.cfg", (venv / "pyvenv.cfg").read_bytes().splitlines()[0]
        ),
        pytest.param(
            lambda venv: damage(venv / "bin/activate", bytes(3000)), marks=pytest.mark.thorough
        ),
    ],
)
def test_the_venvs_own_files_are_audited_too(installed, harm):
    whole = installed.tree()
    harm(installed.venv)
    assert_repairs(installed, "broken-venv")
    assert installed.tree() == whole


def test_a_failed_run_undoes_a_rebuild(installed):
    (installed.python.parent / "activate").unlink()
    before = installed.tree()
    wheels.wheel(installed.links, "broken", files={"broken.py": "raise OSError"})
    installed.run("--add", "broken", exit=7)
    assert installed.tree() == before


def test_a_broken_fork_of_the_same_version_goes_whole(installed):
    whole = installed.tree()
    files = {"helper/__init__.py": "raise ValueError('fork')", "helper/more.py": "", "fork.pth": ""}
    installed.by_hand("install", "--reinstall", wheels.wheel(installed.root, "helper", files=files))
    assert_repairs(installed, "drift", changed=["helper"])
    assert installed.tree() == whole


@posix_only
def test_a_linked_checkout_is_never_written_to(installed):
    checkout = shutil.move(installed.site / "trainer", installed.root / "checkout")
    (installed.site / "trainer").symlink_to(checkout)
    damage(checkout / "loop.py", b"MY_WORK = 'precious'")
    installed.run()
    assert (checkout / "loop.py").read_bytes() == b"MY_WORK = 'precious'"
    assert installed.evaluate("import trainer; print(trainer.loop.NAME)") == "loop"


def test_what_only_looks_like_ours_is_never_deleted(installed):
    mine = [
        installed.write(installed.site / name, "mine")
        for name in ("~/checkpoint.pt", "~$notes.docx")
    ]
    mine += [
        installed.write(f"cache/{name}", "mine")
        for name in ("wheels/a.whl", *(f"logs/{n}.log" for n in range(50)))
    ]
    installed.run(), installed.run("clean")
    assert all(path.exists() for path in mine)
