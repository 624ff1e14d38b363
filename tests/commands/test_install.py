"""The commands, their options and their refusals, on stand-in wheels."""

import hashlib
import json
import os
import shutil
import subprocess

import pytest
import tomli
from packaging.pylock import Pylock

from support import wheels
from support.world import INSTALL, ROOT, posix_only


def test_install_verifies_and_saves_a_standard_lock(world):
    world.as_script = True
    run = world.run(*world.small_stack(), "--offline")
    assert (run["backend"], run["variant"], run["torch"]) == ("cpu", "cpu", "2.13.0+cpu")
    assert run["changed"] == ["helper", "studio-runtime", "torch", "trainer"]
    assert run.stages == [
        "detect",
        "select",
        "resolve",
        "stage",
        "publish",
        "probe",
        "verify",
        "commit",
    ]
    assert world.installed() == {"helper": "1.0", "torch": "2.13.0+cpu", "trainer": "1.0"}
    lock = Pylock.from_dict(tomli.loads((world.venv / "pylock.toml").read_text()))
    hashes = {p.wheels[0].name: p.wheels[0].hashes["sha256"] for p in lock.packages}
    assert hashes == {
        p.name: hashlib.sha256(p.read_bytes()).hexdigest() for p in world.links.iterdir()
    }


def test_another_installer_can_use_the_lock(installed):
    lock = shutil.copy(installed.venv / "pylock.toml", installed.root)
    expected = installed.installed()
    installed.venv = installed.root / "other"
    installed.make_venv()
    installed.by_hand("install", "-r", lock)
    assert installed.installed() == expected


def test_a_rerun_plan_and_check_change_nothing_and_import_no_torch(world):
    options = world.small_stack()
    wheels.torch(world.links, on_import=f"open({str(world.root / 'imported')!r}, 'w')")
    assert world.run("plan", *options)["changed"] == ["helper", "torch", "trainer"]
    assert "not-installed" in world.run("check", exit=1).kinds
    assert not world.venv.exists()
    world.run(*options)
    (world.root / "imported").unlink()
    shutil.rmtree(world.links)
    before = world.tree(ours=True)
    for command in ("install", "plan", "check"):
        run = world.run(command)
        assert (run["changed"], run["problems"], run["torch"]) == ([], [], "2.13.0+cpu")
        assert "resolve" not in run.stages
    assert world.tree(ours=True) == before
    assert not (world.root / "imported").exists()


def test_the_request_is_remembered_extended_and_reset(installed):
    (
        wheels.wheel(installed.links, "one"),
        wheels.wheel(installed.links, "two"),
        wheels.wheel(installed.links, "two", "2.0"),
    )
    wheels.wheel(installed.links, "helper", "2.0")
    assert installed.run("--add", "one")["changed"] == ["one"]
    assert installed.run("--add", "two==1.0")["changed"] == ["two"]
    assert installed.run("--add", "Two==2.0")["packages"].items() >= {
        ("one", "1.0"),
        ("two", "2.0"),
        ("helper", "1.0"),
    }
    assert "two 2.0 -> 1.0" in installed.text("--add", "two<2")
    assert installed.run("--remove", "Two")["changed"] == ["two"]
    installed.run("--remove", "helper", exit=2)
    assert installed.run("--reset", *installed.asking("helper"))["changed"] == ["one", "trainer"]


def test_a_flag_beats_its_variable_which_beats_the_saved_request(installed):
    for version in ("2.11.0", "2.12.0"):
        wheels.torch(installed.links, f"{version}+cpu")
    variable = {"STUDIO_INSTALL_TORCH": "2.12"}
    assert installed.run("--torch", "2.11.0", env=variable)["torch"] == "2.11.0+cpu"
    assert installed.run()["torch"] == "2.11.0+cpu"
    assert installed.run(env=variable)["torch"] == "2.12.0+cpu"


def test_a_changed_file_is_followed_and_a_lost_one_is_survived(installed):
    wheels.wheel(installed.links, "one")
    installed.asking("trainer", "one")
    assert installed.run("check", exit=1).kinds == {"outdated"}
    assert installed.run()["changed"] == ["one"]
    (installed.root / "requirements.txt").unlink()
    run = installed.run()
    assert run["changed"] == [] and "requirements.txt is gone" in run.said("warning")


def test_an_empty_requirements_file_is_pointed_out(world):
    run = world.run("plan", "--no-resolve", *world.asking())
    assert "requirements.txt is empty" in run.said("warning")


def test_pip_stays_when_nothing_asks_for_it_any_more(installed):
    wheels.wheel(installed.links, "pip", "26.0")
    installed.run("--add", "pip")
    assert installed.run("--remove", "pip")["changed"] == [] and "pip" in installed.installed()


def test_a_conflict_names_what_clashes_and_leaves_no_venv(world):
    world.small_stack()
    wheels.wheel(world.links, "other", requires=["helper>=2"])
    wheels.wheel(world.links, "helper", "2.0")
    run = world.run(*world.asking("other", "helper<2"), exit=4)
    assert all(
        text in run.error
        for text in ("other", "helper>=2", "helper<2: from", "requirements.txt, line 2")
    )
    assert "helper" in run.log
    assert not world.venv.exists()


def test_an_unknown_package_says_where_it_was_looked_for(world):
    run = world.run(*world.small_stack(), "--add", "nonesuch", exit=4)
    assert f"nonesuch was not found in: {world.links}" in run.error


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--ofline"], "Did you mean '--offline'?"),
        (["instal"], "Did you mean 'install'?"),
        (["--backend", "cude"], "Did you mean 'cuda'?"),
        (["--with", "visoin", "plan", "--no-resolve"], "Did you mean 'vision'?"),
        (["--gpu", "rtx4090"], "rtx4090"),
        (["--torch", "newest"], "newest"),
        (["-r", "absent.txt"], "absent.txt"),
        (["--add", "a b"], "--add"),
        (["--find-links", "absent"], "absent"),
        (["--index-url", "ftp://host/simple"], "ftp://host"),
        (["--rules", "absent"], "absent"),
        (["--add", "x @ file://[x/y"], "--add"),
        (["--torch", "9" * 5000], "is no version"),
        (["--venv"], "--venv"),
        (["--host", "h.json"], "goes with plan"),
        (["explain"], "NAME"),
        (["rollback"], "no earlier versions"),
    ],
)
def test_bad_arguments_name_themselves(world, arguments, expected):
    assert expected in world.run(*arguments, exit=2).error
    assert not world.venv.exists()


@pytest.mark.parametrize("content", ["notes.txt", "conda-meta/history", "lib/python3.11/os.py"])
def test_a_folder_that_is_no_venv_is_refused_untouched(world, content):
    world.write(f"env/{content}", "mine")
    world.run(*world.small_stack(), exit=2)
    assert list(world.tree(ours=True)) == [content]


def test_a_venvs_own_python_fills_that_venv(world):
    world.make_venv()
    world.run(*world.small_stack(), python=world.python, env={"STUDIO_INSTALL_VENV": None})
    assert "trainer" in world.installed() and not (world.root / "studio-env").exists()


def test_a_failed_verification_restores_the_old_environment(installed):
    before = installed.tree(ours=True)
    wheels.wheel(
        installed.links, "helper", "2.0", files={"helper/__init__.py": "raise OSError('boom')"}
    )
    run = installed.run("--upgrade", "--no-fallback", exit=7)
    assert "helper 2.0" in run.error and "boom" in run.error
    assert installed.tree(ours=True) == before


def test_a_smoke_script_of_the_users_decides(installed):
    installed.write("rules/step.py", "import trainer\nraise SystemExit('the loss is nan')")
    rules = installed.rules('[[smoke]]\nid = "mine"\nscript = "step.py"\nneeds = ["trainer"]')
    assert "the loss is nan" in installed.run(*rules, exit=7).error


def test_no_torch_leaves_it_out_even_as_a_dependency(world):
    world.small_stack()
    wheels.wheel(world.links, "adapter", requires=["torch"], files={"adapter.py": "import torch"})
    run = world.run(*world.asking("trainer", "adapter"), "--no-torch")
    assert run["torch"] is None and set(world.installed()) == {"adapter", "helper", "trainer"}
    assert world.run()["changed"] == []


@posix_only
def test_bytecode_is_compiled_once_for_all_venvs(linked):
    first = next(linked.site.glob("trainer/__pycache__/loop.*"))
    linked.venv = linked.root / "second"
    linked.run(*linked.asking("trainer"), "--venv", linked.venv)
    assert next(linked.site.glob("trainer/__pycache__/loop.*")).samefile(first)


def test_the_terminal_says_what_was_chosen_and_how_to_use_it(world):
    text = world.text(*world.small_stack())
    assert "is ready" in text and "torch 2.13.0+cpu" in text and "activate" in text
    assert "\x1b" not in text
    assert world.text("-q") == ""
    assert "== Checking the environment" in world.text("-v")
    failure = world.text("--add", "nonesuch", exit=4)
    assert os.path.isfile(failure.rpartition("log: ")[2].strip()) and "\nfix: " in failure
    assert "\x1b[" in world.text("--ofline", exit=2, env={"FORCE_COLOR": "1"})
    assert "\x1b[" not in world.text("--ofline", exit=2, env={"FORCE_COLOR": "1", "NO_COLOR": "1"})


def test_help_and_version_need_no_bootstrap(world):
    cold = {"STUDIO_INSTALL_CACHE_DIR": world.root / "cold"}
    assert len(world.text("--help", env=cold).splitlines()) <= 90
    assert world.text("--version", env=cold).startswith("studio-installer 0.")
    assert not (world.root / "cold").exists()


def test_a_failed_bootstrap_still_ends_with_a_result(world):
    world.as_script = True
    run = world.run("--offline", "--cache-dir", world.root / "cold", exit=5)
    assert "uv==" in run.error


def test_a_python_without_pip_bootstraps_from_a_mirror_and_repairs_its_tools(world):
    server = world.serve()
    shutil.copytree(world.tools / "wheels", world.general)
    world.make_venv()
    options = ["detect", "--cache-dir", world.root / "cold"]
    assert "bootstrap" in world.run(*options, python=world.python).stages
    assert any(path.startswith("/simple/uv-") for _, path in server.requests)
    server.stop()
    next((world.root / "cold/studio-installer/tools").glob("*/tomli/__init__.py")).write_bytes(b"")
    assert world.run(*options, python=world.python)["host"]["python"]


def test_an_old_python_gets_a_message():
    found = [*(shutil.which(f"python{v}") for v in ("2.7", "3.6", "3.8", "3.9"))]
    pyenv = os.path.expanduser("~/.pyenv/versions")
    found += [
        f"{pyenv}/{name}/bin/python"
        for name in (os.listdir(pyenv) if os.path.isdir(pyenv) else ())
        if name.startswith(("2.7", "3.6.", "3.9."))
    ]
    old = [
        path
        for path in found
        if path and subprocess.run([path, "-V"], capture_output=True).returncode == 0
    ]
    if not old:
        pytest.skip("this machine has no Python older than 3.10")
    for python in old:
        run = subprocess.run([python, INSTALL, "--json"], capture_output=True, text=True)
        assert run.returncode == 2 and "3.10 or newer" in json.loads(run.stdout)["error"]["message"]


def test_the_pins_satisfy_the_projects_dependencies():
    from packaging.requirements import Requirement

    from studio_installer.bootstrap.pins import read_pins

    pins = {pin.name: pin.version for pin in read_pins()}
    for line in tomli.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]:
        assert pins[Requirement(line).name] in Requirement(line).specifier


def test_report_is_redacted(installed):
    installed.run("--index-url", "http://me:hunter2@127.0.0.1:9/simple", "--offline")
    text = installed.text("report")
    assert "2.13.0+cpu" in text and "venv's last log" in text and "hunter2" not in text


@pytest.mark.thorough
def test_a_large_local_wheel_unpacks_beside_the_others(world):
    options = world.small_stack()
    wheels.torch(world.links, files={"torch/lib/large.so": bytes(110_000_000)})
    world.run(*options)
    assert (world.site / "torch/lib/large.so").stat().st_size == 110_000_000
    assert not list((world.cache / "tmp").iterdir())
    world.run("check", "--deep")


def test_a_smoke_script_that_is_added_or_edited_later_is_run(installed):
    installed.run(*installed.rules(""))
    installed.write("rules/step.py", "")
    installed.rules('[[smoke]]\nid = "mine"\nscript = "step.py"')
    assert "mine" in installed.run()["verified"]
    installed.write("rules/step.py", "raise SystemExit('the loss is nan')")
    assert installed.run("check", exit=1).kinds == {"verification-failed"}
    installed.run(exit=7)


@pytest.mark.thorough
def test_the_bootstrap_says_when_it_turns_to_pips_own_index(world):
    server = world.serve()
    shutil.copytree(world.tools / "wheels", world.general)
    world.as_script = True
    run = world.run("detect", "--cache-dir", world.root / "cold", "-i", f"{server.url}/empty")
    assert f"{server.url}/empty" in run.said("warning")
