"""Requirements, host and constraint files as people really save them, and awkward paths."""

import hashlib
import json
import os
import platform
import shutil
import subprocess
import sys

import pytest
from packaging.markers import default_environment

from studio_installer.host.host_file import read_host
from studio_installer.model.errors import InputError
from studio_installer.model.host import Host
from studio_installer.requirements.reader import RequirementsReader
from studio_installer.tables.loading import load_tables
from studio_installer.util import interpreter
from support import wheels
from support.scenarios import every_kind
from support.values import shipped_tables
from support.world import INSTALL, ROOT, WINDOWS, assert_repairs

HOST = Host("linux", "x86_64", "3.12")
CLEAN = "# café\nmy-trainer[a,b]>=1.0\nhelper==2.0\n"
SAVED_AS = {
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "bom": lambda text: text.encode("utf-8-sig"),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "cp1252": lambda text: text.encode("cp1252"),
    "no-break spaces": lambda text: text.replace(" ", "\xa0").encode(),
}


def read(tmp_path, content, **others):
    for name, text in {"main": content, **others}.items():
        (tmp_path / f"{name}.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
    reader = RequirementsReader(HOST, {"NAME": "helper"})
    return [need.line for need in reader.read([str(tmp_path / "main.txt")])], reader


@pytest.mark.parametrize("saved", SAVED_AS.values(), ids=SAVED_AS)
def test_every_input_file_reads_the_same_however_it_was_saved(tmp_path, saved):
    assert read(tmp_path, saved(CLEAN))[0] == ["my-trainer[a,b]>=1.0", "helper==2.0"]
    (tmp_path / "host.json").write_bytes(
        saved('{"os": "linux",\n "arch": "x86_64", "python": "3.12"}')
    )
    assert read_host(str(tmp_path / "host.json"), shipped_tables()) == HOST
    (tmp_path / "a.toml").write_bytes(saved('# café\n[[package]]\nname = "Mine"\n'))
    assert load_tables([], [str(tmp_path)]).packages[0].name == "mine"


def test_spelling_markers_variables_and_continuations(tmp_path):
    text = (
        "  My_Trainer [b , a] >= 1.0  # why\n\n${NAME} \\\n  ==2.0 \\\n  --hash=sha256:AB\nwin ; "
        "sys_platform == 'win32'\nhere;python_version>='3.12'"
    )
    assert read(tmp_path, text)[0] == ["my-trainer[a,b]>=1.0", "helper==2.0", "here"]


def test_includes_and_index_options(tmp_path):
    text = (
        "-r 'with space.txt'\n--requirement=with space.txt\n-ccaps.txt\n--extra-index-url "
        "https://a.example/simple --pre\n-f ."
    )
    lines, reader = read(tmp_path, text, **{"with space": "one", "caps": "two<2"})
    assert (lines, [need.line for need in reader.constraints]) == (["one"], ["two<2"])
    assert [source[:2] for source in reader.sources.named] == [
        ("extra", "https://a.example/simple"),
        ("links", str(tmp_path)),
    ]
    assert reader.sources.all_releases == (":all:",)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("ok\npeft=0.17", "line 2: cannot read 'peft=0.17'"),
        ("pip install peft", "line 1"),
        ("--frobnicate", "line 1: --frobnicate"),
        ("-r absent.txt", "line 1: Cannot read"),
        ("-r other.txt", "cycle"),
        (b"caf\xe9==1", "line 1 is not UTF-8"),
        (b"one\n" + "two\n".encode("utf-16"), "mixes two encodings"),
        ("numpy @ file:///croot/numpy_1/work", "does not exist"),
        ("a; " + "(" * 5000, "line 1"),
        ("a --hash=md5:00", "line 1"),
        ("a" * 300_000, "limit"),
        (b"#" * 9_000_000, "limit of 8 MiB"),
    ],
    ids=lambda value: repr(value[:16]),
)
def test_what_is_wrong_names_its_file_and_line(tmp_path, content, words):
    with pytest.raises(InputError) as caught:
        read(tmp_path, content, other="-r main.txt")
    assert words in caught.value.message and "main.txt" in caught.value.message


def test_include_depth_is_limited(tmp_path):
    with pytest.raises(InputError, match="limit of 32"):
        read(tmp_path, "-r 0.txt", **{str(n): f"-r {n + 1}.txt" for n in range(40)})


def test_a_hand_written_host_file_is_respelled(tmp_path):
    text = (
        '{"os": "Windows", "arch": "AMD64", "python": 3.10, "nvidia_driver": 580, "rocm": '
        'null, "gpus": [{"vendor": "NVIDIA", "arch": 8.6}]}'
    )
    (tmp_path / "host.json").write_text(text)
    host = read_host(str(tmp_path / "host.json"), shipped_tables())
    assert (host.platform, host.python, host.driver_of("nvidia"), host.gpus[0].arch) == (
        "windows-x86_64",
        "3.10",
        "580",
        "sm_86",
    )


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"gpu": []}, "'gpus'"),
        ({"os": "linus"}, "'linux'"),
        ({"python": "three"}, "three"),
        ({"glibc": "2,35"}, "2,35"),
        ({"format": 2}, "newer"),
        ({"gpus": [{"vendor": "amd", "arch": "sm_86"}]}, "sm_86"),
    ],
)
def test_a_wrong_host_file_names_its_mistake(tmp_path, change, words):
    (tmp_path / "host.json").write_text(
        json.dumps({"os": "linux", "arch": "x86_64", "python": "3.12", **change})
    )
    with pytest.raises(InputError) as caught:
        read_host(str(tmp_path / "host.json"), shipped_tables())
    assert words in caught.value.message + caught.value.fix


def test_a_freeze_from_another_machine_keeps_its_releases_and_not_its_build(world):
    world.small_stack()
    wheels.torch(world.links, "2.11.0+cpu"), wheels.torchvision(world.links, "0.26.0+cpu", "2.11.0")
    lines = [
        "torch==2.11.0+cu126",
        "torchvision==0.26.0+cu126",
        "nvidia-cublas-cu12==12.6.4.1",
        "triton==3.6.0",
        "studio-runtime==1",
        "Helper==1.0",
    ]
    run = world.run(
        "-r", world.write("freeze.txt", "\r\n".join(lines).encode("utf-16")), "-f", world.links
    )
    assert world.installed() == {
        "torch": "2.11.0+cpu",
        "torchvision": "0.26.0+cpu",
        "helper": "1.0",
    }
    assert "nvidia-cublas-cu12" in run.said("warning") and "+cu126" in run.said("warning")


@pytest.mark.parametrize(
    ("option", "version"),
    [
        ("", "1.0"),
        ("--pre", "2.0a1"),
        ("--all-releases helper", "2.0a1"),
        ("--pre --only-final helper", "1.0"),
    ],
)
def test_prereleases_are_taken_only_when_allowed(world, option, version):
    world.small_stack(), wheels.wheel(world.links, "helper", "2.0a1")
    assert world.run("plan", *world.asking(option, "helper"))["packages"]["helper"] == version


def test_hashes_are_checked(world):
    world.small_stack()
    digest = hashlib.sha256(next(world.links.glob("helper*")).read_bytes()).hexdigest()
    assert (
        "requirements.txt, line 1"
        in world.run(*world.asking(f"helper==1.0 --hash=sha256:{'0' * 64}"), exit=2).error
    )
    world.run(*world.asking(f"helper==1.0 --hash=sha256:{'0' * 64} --hash=sha256:{digest}"))


def test_overrides_constraints_extras_and_no_deps(world):
    world.small_stack()
    wheels.wheel(
        world.links, "app", requires=["helper>=5", 'bonus; extra == "more"'], extras=["more"]
    )
    wheels.wheel(world.links, "bonus"), wheels.wheel(world.links, "bonus", "2.0")
    wheels.wheel(world.links, "alone", requires=["nonesuch"])
    files = [
        "--override",
        world.write("o.txt", "helper==1.0"),
        "-c",
        world.write("c.txt", "bonus<2\nunused==1"),
        "--no-deps",
        world.write("n.txt", "alone"),
    ]
    world.run(*world.asking("app[more]"), *files)
    assert world.installed() == {
        "app": "1.0",
        "alone": "1.0",
        "bonus": "1.0",
        "helper": "1.0",
        "torch": "2.13.0+cpu",
    }
    world.run("check")


def test_urls_git_folders_editables_and_source_packages(world):
    from packaging.pylock import Pylock
    from tomli import loads

    options, count = every_kind(world)
    assert len(world.run(*options)["packages"]) == count + 2
    Pylock.from_dict(loads((world.venv / "pylock.toml").read_text("utf-8")))
    world.write("editable/editable.py", "VERSION = 'edited'")
    assert world.evaluate("import editable; print(editable.VERSION)") == "edited"
    world.servers[0].stop()
    assert "resolve" not in world.run().stages
    for name in ("folder.py", "source_only.py", "archive.py", "remote/__init__.py"):
        (world.site / name).unlink()
    assert_repairs(world, "missing-file", changed=["archive", "folder", "remote", "source-only"])


def test_awkward_paths_work_on_a_narrow_console(world):
    world.write("a", "a file where a split path would lead")
    odd = world.root / ("a b/é测试 $(x);&'#%20," if not WINDOWS else "a b/é测试 &'#%20,")
    for part in ("installer", "constraints"):
        shutil.copytree(ROOT / part, odd / "project" / part)
    script = shutil.copy(INSTALL, odd / "project")
    shutil.copytree(world.tools, odd / "cache/studio-installer/tools")
    world.links, world.venv = odd / "links", odd / "env"
    world.small_stack()
    wheels.torch(world.links, on_import="os.write(1, b'\\x81\\xff')")
    files = [
        "-r",
        world.write(odd / "r.txt", "trainer"),
        "-c",
        world.write(odd / "c.txt", "helper<9"),
        "--override",
        odd / "c.txt",
    ]
    env = {
        "HOME": odd,
        "TMPDIR": odd,
        "PYTHONIOENCODING": "cp1252",
        "STUDIO_INSTALL_CACHE_DIR": odd / "cache",
        "STUDIO_INSTALL_VENV": world.venv,
    }
    # The stand-in torch fails these two, and -v would show their tracebacks.
    files += ["--skip-check", "bf16", "--skip-check", "attention"]
    assert "is ready" in world.text(*files, "-f", world.links, "-v", script=script, env=env)
    run = world.run(script=script, env=env)
    assert (run["changed"], run["venv"]) == ([], str(world.venv))
    if not WINDOWS:
        shell = subprocess.run(
            ["bash", "-c", f"{run['activate']} && train"], capture_output=True, text=True
        )
        assert shell.stdout.strip() == str(world.venv)


def test_what_was_installed_stays_asked_for_when_its_file_is_gone(installed):
    first = wheels.wheel(installed.root / "downloads", "extra")
    rules = installed.rules('[[rule]]\nid = "mine"\nreason = "r"\nenv = { MINE = "1" }')
    installed.write("more.txt", "helper")
    installed.run(*installed.asking("trainer", "-r more.txt"), "--add", first, *rules)
    first.unlink(), (installed.root / "more.txt").unlink(), shutil.rmtree(rules[1])
    assert "verify" not in installed.run().stages
    wheels.wheel(installed.links, "one")
    assert installed.run("--add", "one")["changed"] == ["one"]
    assert installed.run("--add", wheels.wheel(first.parent, "extra", "2.0"))["changed"] == [
        "extra"
    ]
    assert installed.run("rollback")["packages"]["extra"] == "1.0"
    assert installed.evaluate("import os; print(os.environ['MINE'])") == "1"


def test_a_changed_local_wheel_or_project_is_followed(installed):
    tree = wheels.project(installed.root / "tree", "tree")
    installed.run("--add", f"-e {tree}", "--add", wheels.wheel(installed.root, "local"))
    (
        wheels.wheel(installed.root, "local", files={"local.py": "NEW = 1"}),
        wheels.wheel(installed.links, "one"),
    )
    text = (tree / "pyproject.toml").read_text()
    (tree / "pyproject.toml").write_text(text.replace("[build", 'dependencies = ["one"]\n[build'))
    assert installed.run("check", exit=1).kinds == {"outdated"}
    assert installed.run()["changed"] == ["local", "one", "tree"]


def test_two_pins_of_torch_are_a_conflict(world):
    error = world.run(*world.asking("torch==2.13.0+cpu", "torch==2.12.0"), exit=4).error
    assert "line 1" in error and "line 2" in error


def test_odd_spaces_are_cleaned_everywhere_but_in_paths_and_variables(tmp_path):
    (tmp_path / "my\xa0step.py").touch()
    (tmp_path / "a.toml").write_text(
        '\ufeff[[rule]]\nid = "mine\u200b"\nreason = "r"\npin = ["a\xa0<\xa02"]\n'
        "env = { A = 'x\xa0y' } # it's\n"
        '[[smoke]]\nid = "s"\nscript = "my\xa0step.py"\n',
        "utf-8",
    )
    tables = load_tables([], [str(tmp_path)])
    [rule], [smoke] = tables.rules, tables.smokes
    assert (rule.id, rule.pin, rule.env) == ("mine", ("a < 2",), {"A": "x\xa0y"})
    assert smoke.script == str(tmp_path / "my\xa0step.py")
    lines, _ = read(
        tmp_path, "-r\xa0my\u202fpart.txt\r\r\n\ufefftwo\x1a", **{"my\u202fpart": "one"}
    )
    assert lines == ["one", "two"]


def test_markers_see_the_whole_version_of_the_venvs_python(world):
    world.small_stack(), wheels.wheel(world.links, "exact"), wheels.wheel(world.links, "later")
    version = platform.python_version()
    lines = (
        f'exact; python_full_version == "{version}"',
        f'later; python_full_version > "{version}"',
    )
    assert world.run("plan", *world.asking(*lines))["packages"].keys() & {"exact", "later"} == {
        "exact"
    }


def test_a_pythons_own_markers_are_those_that_packaging_finds():
    asked = interpreter.ask(sys.executable, os.environ).interpreter
    assert asked == interpreter.running()._replace(prefix=asked.prefix)
    assert asked.markers.items() <= default_environment().items()


def test_a_mistyped_include_is_an_error_and_hides_no_edit(installed):
    installed.asking("trainer", "one", "-r extars.txt")
    for command in ("install", "check"):
        assert "line 3: Cannot read" in installed.run(command, exit=2).error


@pytest.mark.thorough
def test_one_lost_file_does_not_freeze_the_others(installed):
    wheels.wheel(installed.links, "one"), wheels.wheel(installed.links, "one", "2.0")
    installed.run("-c", caps := installed.write("caps.txt", "one<2"))
    caps.unlink()
    installed.asking("trainer", "one")
    run = installed.run()
    assert run["packages"]["one"] == "1.0" and "caps.txt is gone" in run.said("warning")
    installed.run("-c", caps, exit=2)
