"""Health covers the code of local projects, the base Python, the machine and the shell."""

import os
import shutil

import pytest

from studio_installer.venv.project_code import copied_code, editable_code
from support import wheels
from support.world import posix_only

COUNTS = "import os\nwith open(os.environ['TALLY'], 'a') as tally: tally.write({!r})\n"


class Studio:
    """A project, a library, a training check and a `verify` command, which count their runs."""

    def __init__(self, world, *, editable=True):
        self.world, self.folder = world, world.root / "studio"
        self._tally = world.write("tally", "")
        world.env |= {"TALLY": str(self._tally), "USERPROFILE": str(world.root)}
        wheels.torch(world.links)
        wheels.wheel(world.links, "lib", files={"lib/__init__.py": COUNTS.format("i")})
        self.module = wheels.project(self.folder, "app") / "app.py"
        self.module.write_text(COUNTS.format("p"))
        world.write("rules/check.py", COUNTS.format("c"))
        rules = world.rules('[[smoke]]\nid = "check"\nscript = "check.py"\nneeds = ["lib"]')
        verify = f"python {world.write('verify.py', COUNTS.format('v')).as_posix()}"
        line = f"{'-e ' * editable}{self.folder.as_posix()}"
        world.run(*world.asking("lib", line), *rules, "--verify", verify)

    def ran(self, *arguments, **options):
        """Runs the installer, and returns a letter for each thing that it tried."""
        self._tally.write_text("")
        self.last = self.world.run(*arguments, **options)
        return "".join(sorted(set(self._tally.read_text())))

    def append(self, code):
        self.module.write_text(self.module.read_text() + code)


@pytest.mark.parametrize("editable", [True, pytest.param(False, marks=pytest.mark.thorough)])
def test_new_code_is_imported_and_verified_once_without_the_training_checks(world, editable):
    studio = Studio(world, editable=editable)
    assert studio.ran() == ""
    studio.append("NEW = 1\n")
    assert studio.ran() == "pv"
    assert world.evaluate("import app; print(app.NEW)") == "1"
    assert studio.ran() == ""


@pytest.mark.parametrize("editable", [True, False])
def test_code_that_no_longer_imports_is_never_called_healthy(world, editable):
    studio = Studio(world, editable=editable)
    before, working = world.tree(), studio.module.read_text()
    studio.append("import newly_needed\n")
    for _ in range(2):
        world.run("check", exit=1)
        assert "newly_needed" in world.run(exit=7).error
    assert world.tree() == before
    studio.module.write_text(working)
    world.run(), world.run("check")


def test_rollback_returns_the_earlier_code_of_a_copied_project(world):
    studio = Studio(world, editable=False)
    studio.append("NEW = 1\n")
    assert world.run().kinds == {"outdated"}
    has_new_code = "import app; print(hasattr(app, 'NEW'))"
    world.run("rollback")
    assert world.evaluate(has_new_code) == "False"
    assert world.run("check", exit=1).kinds == {"outdated"}
    world.run("rollback")
    assert world.evaluate(has_new_code) == "True"
    world.run("check")


def test_the_code_of_a_project_that_is_not_installed_counts_for_its_verify_commands(world):
    table = '[tool.uv]\npackage = false\n[tool.studio-installer]\nverify = ["python main.py"]'
    folder = wheels.studio(world.root / "studio", table)
    world.write("studio/main.py", "import modules.ui.window\n")
    world.write("studio/modules/ui/window.py", "")
    world.run("--project", folder, "--no-torch")
    world.write("studio/modules/ui/window.py", "raise ValueError('pulled')\n")
    assert "pulled" in world.run(exit=7).error


def test_each_kind_of_change_in_the_shell_costs_what_it_must(world):
    studio = Studio(world)
    activated = f"{world.python.parent}{os.pathsep}{world.env['PATH']}"
    harmless = {"PATH": activated, "SLURM_JOB_ID": "7", "SSH_TTY": "/dev/pts/1", "SHLVL": "3"}
    assert studio.ran(env=harmless) == ""
    assert studio.ran(env={"JAVA_HOME": "/opt/java"}) == "ip"
    assert studio.ran(env={"MKL_THREADING_LAYER": "GNU"}) == "cipv"
    for known in ({}, {"JAVA_HOME": "/opt/java"}, {"MKL_THREADING_LAYER": "GNU"}):
        assert studio.ran(env=known) == ""
    assert studio.last["changed"] == []


@pytest.mark.thorough
def test_new_system_libraries_or_another_compiler_run_all_checks_once(world):
    studio = Studio(world)
    for path in ("sysroot/etc/ld.so.cache", "bin/gcc", "bin/gcc.exe"):
        world.write(path, "new")
        if not path.startswith("bin") or path.endswith(".exe") == (os.name == "nt"):
            assert studio.ran() == "cipv"
        assert studio.ran() == ""


def test_check_always_imports_and_its_advice_finds_the_same_fault(world):
    needs_file = f"open({str(world.write('licence', ''))!r})\n"
    wheels.wheel(world.links, "lib", files={"lib/__init__.py": needs_file})
    world.run(*world.asking("lib"), "--no-torch")
    (world.root / "licence").unlink()
    assert world.run("check", exit=1).kinds == {"verification-failed"}
    assert "--deep" in world.text("check", exit=1)
    world.run("--deep", exit=7)


@pytest.mark.parametrize("name", [pytest.param("lib", marks=pytest.mark.thorough), "top"])
def test_no_proof_passes_an_import_that_needs_a_variable(world, name):
    wheels.wheel(world.links, "lib", files={"lib/__init__.py": "import os; os.environ['JAVA']"})
    wheels.wheel(world.links, "top", requires=["lib"], files={"top/__init__.py": "import lib"})
    request = [*world.asking(name), "--no-torch"]
    world.run(*request, env={"JAVA": "1"})
    world.run(*request, "--venv", world.root / "second", exit=7)
    world.run("check", exit=1), world.run(exit=7)


@pytest.mark.thorough
def test_no_proof_passes_an_import_that_depends_on_the_venvs_path(world):
    wheels.wheel(world.links, "lib", files={"lib/__init__.py": "assert 'other' not in __file__"})
    request = [*world.asking("lib"), "--no-torch"]
    world.run(*request)
    world.run(*request, "--venv", world.root / "other", exit=7)


def test_check_warns_of_what_pip_check_would_say_also_without_torch(world):
    wheels.offer(world.links, "base", {"1.0": "", "2.0": ""})
    world.run(*world.asking("base==1.0"), "--no-torch")
    world.by_hand("install", wheels.wheel(world.links, "tagger", requires=["base>=2"]))
    assert world.run("check", exit=1).kinds == {"unmet-dependency"}
    assert world.run().packages["base"] == "1.0"
    assert "tagger" in world.run("check").said("warning")


def test_a_new_venv_never_gets_the_cached_build_of_a_folder_that_has_changed(world):
    reads = "open(os.environ['OUT'], 'w').write(open('web/dist/.page').read())"
    folder = wheels.project(world.root / "app", "app", before=f"import os; {reads}")
    world.env["OUT"] = str(world.root / "seen")
    for page in ("old", "newer"):
        world.write("app/web/dist/.page", page)
        world.run(*world.asking(folder.as_posix()), "--no-torch")
        assert (world.root / "seen").read_text() == page
        shutil.rmtree(world.venv)


PROJECT = (
    *("main.py", "src/app/__init__.py", "src/app/web/dist/index.html", "src/app/.env.sample"),
    *("modules/ui/deep/window.py", "csrc/kernel.cu", "frontend/dist/bundle.js", "README.md"),
    *("data/train.jsonl", "models/base/model.safetensors", "build/lib/app/__init__.py"),
    *("venv/pyvenv.cfg", "venv/lib/x.py", ".git/hooks/x.py", "src/app/__pycache__/x.pyc"),
)


@pytest.mark.parametrize(
    ("path", "of_editable", "is_built_into_copy"),
    [
        ("main.py", "live", True),
        ("modules/ui/deep/window.py", "live", True),
        ("src/app/new.py", "live", True),
        ("csrc/kernel.cu", "built", True),
        ("src/app/web/dist/index.html", None, True),
        ("src/app/web/dist/new.css", None, True),
        ("frontend/dist/bundle.js", None, True),
        *((path, None, False) for path in PROJECT[7:] if path != "venv/pyvenv.cfg"),
    ],
)
def test_which_files_are_a_projects_code(tmp_path, path, of_editable, is_built_into_copy):
    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    for name in PROJECT:
        write(name, "")
    editable, (copy, _) = editable_code(tmp_path), copied_code(tmp_path, {"bundle.js"})
    write(path, "changed")
    now = editable_code(tmp_path)._asdict()
    changed = [part for part, value in editable._asdict().items() if value != now[part]]
    assert changed == ([of_editable] if of_editable else [])
    assert (copied_code(tmp_path, {"bundle.js"})[0] != copy) == is_built_into_copy


@posix_only
def test_linked_code_counts_and_a_dataset_is_hardly_listed(tmp_path, monkeypatch):
    project, shared = tmp_path / "project", tmp_path / "shared"
    for number in range(60):
        (folder := project / f"data/class-{number}").mkdir(parents=True)
        for image in range(100):
            (folder / f"{image}.jpg").touch()
    shared.mkdir()
    (project / "plugins").symlink_to(shared)
    (shared / "back").symlink_to(project)
    before, listed, scandir = editable_code(project), [], os.scandir
    (shared / "plugin.py").touch()
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(path) or scandir(path))
    assert editable_code(project) != before
    assert len(listed) < 20
