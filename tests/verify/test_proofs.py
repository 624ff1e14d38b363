"""A proof is inherited by the very same bytes on the very same machine, and by nothing else."""

import os
import shutil
import socket

import pytest

from support import wheels
from support.world import BASE_PYTHON, WINDOWS, damage, linux_only, posix_only

COUNTS = "import os\nwith open(os.environ['TALLY'], 'a') as tally: tally.write({!r})\n"


class Lab:
    """A stack whose check, and whose torch, count how often they are run."""

    def __init__(self, world):
        self.world = world
        self.tally = world.write("tally", "")
        # On Windows a proof is trusted only inside the user's own folder.
        world.env |= {"TALLY": str(self.tally), "USERPROFILE": str(world.root)}
        self.stack = world.small_stack()
        wheels.torch(world.links, on_import=COUNTS.format("t"))
        world.write("rules/check.py", "import trainer\n" + COUNTS.format("c"))
        self.rules('needs = ["trainer"]')

    def rules(self, text):
        self.options = self.world.rules(f'[[smoke]]\nid = "check"\nscript = "check.py"\n{text}')

    def run(self, *arguments, **options):
        self.tally.write_text("")
        self.last = self.world.run(*arguments, *self.stack, *self.options, **options)
        return self.last

    def second_venv(self, *arguments, **options):
        self.world.venv = self.world.root / f"{self.world.venv.name}2"
        return self.run("--venv", self.world.venv, *arguments, **options)

    def repair(self, *arguments, **options):
        (self.world.site / "trainer/loop.py").unlink()
        return self.run("--venv", self.world.venv, *arguments, **options)

    @property
    def inherited(self):
        """Whether the last run started torch, and spared itself the check."""
        tally = self.tally.read_text()
        assert "t" in tally
        if self.last.exit == 0:
            assert ("earlier run" in self.last["verified"]) == ("c" not in tally)
        return "c" not in tally

    @property
    def proof(self):
        [path] = (self.world.cache / "proofs").iterdir()
        return path


@pytest.fixture
def lab(world):
    return Lab(world)


@pytest.fixture
def proven(lab):
    lab.run()
    assert not lab.inherited
    return lab


def test_a_repair_and_a_second_venv_inherit_all_that_was_proven(proven):
    first = proven.last
    for run in (proven.repair, proven.second_venv, proven.repair):
        later = run()
        assert proven.inherited
        assert (later["capabilities"], later["runtime"]) == (
            first["capabilities"],
            first["runtime"],
        )
    assert proven.world.evaluate("import studio_runtime as r; print(r.can('check'))") == "True"


def test_what_has_no_bearing_does_not_void_it(proven):
    world = proven.world
    activated = f"{world.python.parent}{os.pathsep}{world.env['PATH']}"
    world.write("sysroot/proc/cpuinfo", "cpu MHz : 1234\n")
    proven.repair(env={"PATH": activated, "SSH_TTY": "/dev/pts/3", "RANK": "1"})
    assert proven.inherited


def by_hand(lab):
    lab.world.by_hand("install", wheels.wheel(lab.world.root / "elsewhere", "stranger"))


def empty_folder(lab):
    (lab.world.site / "triton").mkdir()


def writes(path, text="# another\n"):
    return lambda lab: lab.world.write(path.format(site=lab.world.site), text)


def sets(name, value="1"):
    return lambda lab: lab.world.env.update({name: value})


def other_rule(lab):
    lab.rules('needs = ["trainer"]\n[[rule]]\nid = "x"\nreason = "x"\nenv = { FAST = "1" }')


def other_script(lab):
    script = lab.world.root / "rules/check.py"
    script.write_text(script.read_text() + "# stricter\n")


CHANGES = {
    "a start-up hook": writes("{site}/mine.pth"),
    "sitecustomize": writes("{site}/sitecustomize.py"),
    "a stray module in a package": writes("{site}/trainer/plugin.py"),
    "an empty folder": empty_folder,
    "a package installed by hand": by_hand,
    "the machine's id": writes("sysroot/etc/machine-id"),
    "the CPU": writes("sysroot/proc/cpuinfo", "flags : sse2\n"),
    "system libraries": writes("sysroot/etc/ld.so.cache"),
    "a folder of libraries": writes("sysroot/usr/lib/x86_64-linux-gnu/libgomp.so.1"),
    "the loader's variables": sets("LD_BIND_NOW"),
    "a library's variables": sets("BNB_CUDA_VERSION"),
    "PATH": lambda lab: lab.world.env.update(PATH=f"{lab.world.env['PATH']}{os.pathsep}/new"),
    "a rule's variables": other_rule,
    "a script": other_script,
}


def test_each_part_of_the_key_voids_it_alone(proven):
    """Each repair leaves a new proof, from which the next differs by one change."""
    for name, change in CHANGES.items():
        change(proven)
        proven.repair()
        assert not proven.inherited, name
    proven.repair()
    assert proven.inherited


def test_other_bytes_of_the_same_version_void_it(proven):
    wheels.wheel(proven.world.links, "helper", files={"helper/__init__.py": "raise OSError"})
    proven.second_venv(exit=7)


@pytest.mark.thorough
def test_a_patch_to_a_package_of_the_users_voids_it(proven):
    by_hand(proven)
    proven.repair()
    module = proven.world.site / "stranger/__init__.py"
    damage(module, module.read_bytes() + b"PATCHED = True\n")
    proven.repair()
    assert not proven.inherited


def test_another_machine_on_a_shared_cache_does_not_inherit(proven, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "another-node")
    proven.second_venv()
    assert not proven.inherited


@pytest.mark.thorough
@linux_only
def test_a_new_library_in_the_loaders_folder_voids_it(lab):
    lab.world.env["LD_LIBRARY_PATH"] = str(lab.world.write("libraries/first.so", "").parent)
    lab.run()
    lab.world.write("libraries/second.so", "")
    lab.repair()
    assert not lab.inherited


@pytest.mark.thorough
@posix_only
def test_another_interpreter_of_the_same_version_voids_it(proven, own_archive):
    shutil.unpack_archive(own_archive.path, proven.world.root / "other")
    python = next((proven.world.root / "other").rglob(f"bin/python{own_archive.short}"))
    assert not os.path.samefile(python, BASE_PYTHON)
    proven.second_venv("--python", python)
    assert not proven.inherited


@linux_only
def test_a_gpus_proof_has_the_trial_of_compile_and_ends_with_its_driver_or_card(lab):
    world = lab.world
    shutil.rmtree(world.links)
    world.small_stack()
    next(world.links.glob("torch-*")).unlink()
    wheels.torch(world.links, "2.13.0+cu130", gpus=["sm_89"], on_import=COUNTS.format("t"))
    world.nvidia("8.9")
    first = lab.run()
    assert first["runtime"]["compile.works"] is not None
    assert lab.second_venv()["runtime"] == first["runtime"] and lab.inherited
    for cards, driver in ((["8.9"], "590.44.01"), (["8.9", "8.9"], "590.44.01")):
        world.nvidia(*cards, driver=driver)
        lab.repair()
        assert not lab.inherited


def test_damage_behind_the_right_size_and_time_is_not_covered_by_it(proven):
    module = proven.world.site / "helper/__init__.py"
    before, whole = module.stat(), module.read_bytes()
    damage(module, b"raise OSError".ljust(before.st_size))
    os.utime(module, ns=(before.st_atime_ns, before.st_mtime_ns))
    shutil.rmtree(module.parent / "__pycache__")
    assert "modified-file" in proven.repair().kinds
    assert module.read_bytes() == whole


def test_deep_never_inherits(proven):
    proven.repair("--deep")
    assert not proven.inherited


def test_a_failure_of_the_same_bytes_ends_their_proof(lab):
    lab.world.write("rules/check.py", COUNTS.format("c") + "assert 'BROKEN' not in os.environ")
    lab.run()
    lab.run("check", "--deep", env={"BROKEN": "1"}, exit=1)
    lab.repair(env={"BROKEN": "1"}, exit=7)


def test_the_users_commands_and_checks_that_failed_run_again(lab):
    lab.world.write("rules/extra.py", COUNTS.format("x") + "assert 'FREE' in os.environ")
    lab.rules('[[smoke]]\nid = "extra"\nscript = "extra.py"\nrequired = false')
    command = f"python {lab.world.write('own.py', COUNTS.format('v')).as_posix()}"
    assert lab.run("--verify", command)["capabilities"]["extra"]["works"] is False
    assert lab.repair(env={"FREE": "1"})["capabilities"]["extra"]["works"] is True
    assert lab.inherited and set(lab.tally.read_text()) == set("txv")


def test_an_editable_is_imported_again(lab):
    project = wheels.project(lab.world.root / "studio", "studio")
    lab.stack = lab.world.asking("trainer", "-e ./studio")
    lab.run()
    lab.repair()
    assert lab.inherited
    (project / "studio.py").write_text("raise OSError('a typo')")
    assert "a typo" in lab.repair(exit=7).error


@pytest.mark.thorough
def test_nothing_is_inherited_where_the_stack_needs_an_editable(lab):
    wheels.project(lab.world.root / "helper", "helper")
    lab.stack = lab.world.asking("trainer", "-e ./helper")
    lab.run()
    lab.repair()
    assert not lab.inherited


@pytest.mark.thorough
def test_nothing_is_inherited_beside_the_systems_packages(lab):
    lab.world.make_venv("--without-pip", "--system-site-packages")
    lab.run()
    lab.repair()
    assert not lab.inherited


def test_a_damaged_foreign_or_renamed_proof_is_not_inherited(proven):
    def cut(path):
        path.write_bytes(path.read_bytes()[:-20])

    def of_another_key(path):
        proven.repair(env={"LD_BIND_NOW": "1"})
        next(other for other in path.parent.iterdir() if other != path).replace(path)

    spoilers = [cut, of_another_key]
    if not WINDOWS:
        spoilers.append(lambda path: path.chmod(0o664))
    if not WINDOWS and os.geteuid() == 0:
        spoilers.append(lambda path: os.chown(path, 12345, -1))
    for spoil in spoilers:
        spoil(proven.proof)
        proven.repair()
        assert not proven.inherited


def test_clean_removes_proofs(proven):
    assert proven.proof.is_file()
    proven.world.run("clean")
    assert not (proven.world.cache / "proofs").exists()


LOOKS = """
import importlib.metadata, importlib.util
open({mark!r}, "a").write("x")
importlib.util.find_spec("speedy")
try:
    importlib.metadata.version("Speed_Ups")
except ImportError:
    pass
"""
PLUGIN = "[trainer.plugins]\nnew = new\n"


@pytest.mark.parametrize(
    ("name", "files", "runs_again"),
    [
        ("new", {"new/__init__.py": ""}, False),
        ("new", {"new.py": "", "speedy/part.py": ""}, True),
        pytest.param(
            "new", {"new.py": "", "trainer/part.py": ""}, True, marks=pytest.mark.thorough
        ),
        ("speed-ups", {"new.py": ""}, True),
        ("new", {"new.py": "", "new.pth": "import os"}, True),
        pytest.param(
            "new", {"new.py": "", "new.start": "new:main"}, True, marks=pytest.mark.thorough
        ),
        pytest.param(
            "new", {"new.py": "", "sitecustomize.py": ""}, True, marks=pytest.mark.thorough
        ),
        pytest.param(
            "new",
            {"new.py": "", "new-1.0.dist-info/entry_points.txt": PLUGIN},
            True,
            marks=pytest.mark.thorough,
        ),
    ],
)
def test_a_check_runs_again_only_for_an_addition_that_it_could_notice(
    world, name, files, runs_again
):
    mark = world.root / "runs"
    world.write("rules/looks.py", LOOKS.format(mark=str(mark)))
    world.run(*world.small_stack(), *world.rules('[[smoke]]\nid = "looks"\nscript = "looks.py"'))
    wheels.wheel(world.links, name, files=files)
    run = world.run("--add", name)
    assert run["capabilities"]["looks"]["works"] and mark.read_text() == "x" + "x" * runs_again


def test_an_addition_that_no_check_looked_for_must_still_import(world):
    world.run(*world.small_stack())
    wheels.wheel(world.links, "broken", files={"broken.py": "1 / 0"})
    run = world.run("--add", "broken", exit=7)
    assert "ZeroDivisionError" in run.error and "inherited a proof" in run.log


@pytest.mark.parametrize(
    "search",
    [
        "'new' in [each.name for each in importlib.metadata.distributions()]",
        pytest.param(
            "'new' in [each.name for each in pkgutil.iter_modules()]", marks=pytest.mark.thorough
        ),
        pytest.param("shutil.which('new-tool')", marks=pytest.mark.thorough),
    ],
)
def test_a_check_that_looks_around_notices_an_addition(world, search):
    code = f"import importlib.metadata, pkgutil, shutil\nassert not {search}"
    wheels.offer(world.links, "tuner", {"1.0": code})
    wheels.wheel(world.links, "new", script="new-tool")
    world.run(*world.asking("tuner"), "--no-torch")
    assert "importing tuner" in world.run("--add", "new", exit=7).error
