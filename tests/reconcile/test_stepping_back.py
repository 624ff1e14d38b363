"""When the newest releases fail verification, as little as works is held back."""

import pytest

from support import wheels
from support.wheels import offer

WORKS = "def load(): pass"
RAISES = "def load(): raise TypeError('an argument is missing')"
LACKS = ""


def offer_notes(folder, *needed):
    code = "".join(f"from {name} import load\nload()\n" for name in needed)
    offer(folder, "notes", {"1.0": code}, requires=needed)


def held(run):
    return [(item["name"], item["version"], item["newest"]) for item in run["held"]]


@pytest.fixture
def notes(world):
    """`notes` needs `sheets`, whose newest release it cannot use."""
    wheels.torch(world.links)
    offer_notes(world.links, "sheets")
    offer(world.links, "sheets", {"1.0": WORKS, "2.0": RAISES})
    return world


@pytest.mark.parametrize("broken", [RAISES, LACKS], ids=["in-traceback", "lacks-a-name"])
def test_the_blamed_package_alone_is_held(notes, broken):
    offer(notes.links, "sheets", {"2.0": broken})
    offer(notes.links, "notes", {"0.9": ""})
    run = notes.run(*notes.asking("notes"))
    assert held(run) == [("sheets", "1.0", "2.0")] and run["packages"]["notes"] == "1.0"
    assert "Trying sheets 1.0" in run.said("decision")
    assert "importing notes failed" in notes.run("explain", "sheets")["text"]


def test_a_hold_is_listed_on_every_run_until_an_upgrade_finds_a_release_that_works(notes):
    notes.run(*notes.asking("notes"))
    wheels.wheel(notes.links, "other")
    for arguments in (["check"], [], ["--add", "other"], ["--upgrade"]):
        run = notes.run(*arguments)
        assert held(run) == [("sheets", "1.0", "2.0")] and "held at 1.0" in run.said("warning")
    offer(notes.links, "sheets", {"2.1": WORKS})
    run = notes.run("--upgrade")
    assert (held(run), run["packages"]["sheets"]) == ([], "2.1")


@pytest.mark.thorough
def test_two_broken_packages_are_both_held(notes):
    offer_notes(notes.links, "sheets", "plots")
    offer(notes.links, "plots", {"3.0": WORKS, "3.1": LACKS})
    run = notes.run(*notes.asking("notes"))
    assert held(run) == [("sheets", "1.0", "2.0"), ("plots", "3.0", "3.1")]


def test_an_upgrade_goes_back_to_what_was_proven(notes):
    offer(notes.links, "sheets", {"2.0": WORKS})
    notes.run(*notes.asking("notes"))
    offer(notes.links, "sheets", {f"2.{minor}": RAISES for minor in range(1, 7)})
    run = notes.run("--upgrade")
    assert (
        held(run) == [("sheets", "2.0", "2.6")] and run.said("decision").count("Trying sheets") == 1
    )


@pytest.mark.thorough
def test_a_first_install_goes_back_to_the_proven_set_of_the_tables(notes):
    offer(notes.links, "sheets", {"1.1": WORKS, "1.2": WORKS})
    run = notes.run(*notes.asking("notes"), *notes.rules('[proven]\nsheets = "1.1"'))
    assert held(run) == [("sheets", "1.1", "2.0")]


@pytest.mark.thorough
def test_a_dated_index_gives_the_release_that_the_package_was_written_for(world):
    server = world.serve()
    wheels.torch(world.links)
    offer_notes(world.general, "sheets")
    offer(world.general, "sheets", {f"1.{n}": WORKS if n < 4 else RAISES for n in range(20)})
    server.day_of = lambda name, version: (
        "2025-01-04" if name == "notes" else f"2025-01-{int(version[2:]) + 1:02}"
    )
    run = world.run(*world.asking("notes"))
    assert held(run) == [("sheets", "1.3", "1.19")] and run.said("decision").count("Trying") == 1


def test_a_fault_that_only_a_command_shows_is_stepped_back_from(notes):
    offer(notes.links, "notes", {"1.0": ""}, requires=["sheets"])
    assert not notes.run(*notes.asking("notes"))["held"]
    run = notes.run("--verify", "python -c 'import sheets; sheets.load()'")
    assert held(run) == [("sheets", "1.0", "2.0")]


@pytest.mark.parametrize(
    "limit",
    [
        "flag",
        "pin",
        "guarded",
        pytest.param("constraint", marks=pytest.mark.thorough),
        pytest.param("never-held", marks=pytest.mark.thorough),
        pytest.param("source", marks=pytest.mark.thorough),
    ],
)
def test_no_package_is_stepped_back_against_a_limit(notes, limit):
    lines, options = ["notes"], []
    if limit == "flag":
        options = ["--no-fallback"]
    elif limit == "pin":
        lines.append("sheets>=2")
    elif limit == "constraint":
        options = ["-c", notes.write("limits.txt", "sheets==2.0")]
    elif limit == "never-held":
        options = notes.rules('never_held = ["sheets"]')
    elif limit == "source":
        wheels.sdist(notes.links, notes.root / "scratch", "native")
        offer(notes.links, "sheets", {"1.0": WORKS}, requires=["native"])
    else:
        lines.append("certifi")
        offer(notes.links, "certifi", {"1.0": "", "2.0": ""})
        offer(notes.links, "sheets", {"1.0": WORKS}, requires=["certifi<2"])
    assert "an argument is missing" in notes.run(*notes.asking(*lines), *options, exit=7).error


def test_a_failure_that_does_not_repeat_holds_nothing(notes):
    mark = str(notes.root / "mark")
    once = (
        f"import os\nif not os.path.exists({mark!r}):\n    os.mkdir({mark!r})\n    1 / 0\n{WORKS}"
    )
    offer(notes.links, "sheets", {"2.0": once})
    run = notes.run(*notes.asking("notes"))
    assert (held(run), run["packages"]["sheets"]) == ([], "2.0")


def test_a_proven_venv_is_not_stepped_back_by_a_rerun(notes):
    offer(notes.links, "sheets", {"2.0": f"import os\nassert 'FAULT' not in os.environ\n{WORKS}"})
    notes.run(*notes.asking("notes"))
    notes.run("--deep", env={"FAULT": "1"}, exit=7)
    assert notes.installed()["sheets"] == "2.0"


def test_giving_up_reports_the_first_failure_and_what_was_tried(notes):
    notes.run(*notes.asking("torch"))
    before = notes.tree()
    offer(notes.links, "sheets", {"1.0": "raise OSError('too old')"})
    error = notes.run(*notes.asking("notes"), exit=7).error
    assert "sheets 2.0" in error and "an argument is missing" in error and "too old" not in error
    assert "did not mend it: sheets 1.0" in error and notes.tree() == before


def test_a_build_requirement_is_stepped_back_unless_that_is_forbidden(world):
    wheels.torch(world.links)
    offer(world.links, "maker", {"1.0": WORKS, "2.0": "def load(): import dropped_module"})
    code = "import maker\nmaker.load()"
    wheels.setup_py_sdist(world.links, "fastops", code, build_requires=["maker"])
    limits = world.write("build.txt", "maker>=2")
    for options in (["--no-fallback"], ["--build-constraint", limits]):
        assert "dropped_module" in world.run(*world.asking("fastops"), *options, exit=4).error
    assert "built with maker==1.0" in world.run(*world.asking("fastops")).said("warning")


OPTIONAL_SHEETS = (
    '[[package]]\nname = "sheets"\ngroup = "tables"\nrequired = false\nversion = ">=1"'
)


@pytest.mark.parametrize(
    ("earlier", "ends_at"),
    [pytest.param(WORKS, "1.0", marks=pytest.mark.thorough), ("1 / 0", None)],
)
def test_an_optional_package_is_stepped_back_before_it_is_left_out(notes, earlier, ends_at):
    offer(notes.links, "sheets", {"1.0": earlier, "2.0": "raise OSError('no kernels')"})
    run = notes.run(*notes.asking("torch"), *notes.rules(OPTIONAL_SHEETS), "--with", "tables")
    assert run["packages"].get("sheets") == notes.installed().get("sheets") == ends_at
    assert "no kernels" in run.said("warning")


@pytest.mark.parametrize(
    ("works_with", "exit"), [("2.12", 0), pytest.param("none", 7, marks=pytest.mark.thorough)]
)
def test_an_extension_that_no_release_mends_gets_another_series_of_torch(world, works_with, exit):
    for version in ("2.13.0+cpu", "2.12.1+cpu"):
        wheels.torch(world.links, version)
    code = (
        f"import torch\nif not torch.__version__.startswith({works_with!r}):\n"
        "    raise ImportError('undefined symbol beside ' + torch.__version__)"
    )
    offer(world.links, "fastops", {"1.0": code}, requires=["torch"])
    rules = world.rules('[[extension]]\nname = "fastops"')
    run = world.run(*world.asking("fastops"), *rules, exit=exit)
    assert run["torch"] == "2.12.1+cpu" if exit == 0 else "beside 2.13.0" in run.error


@pytest.mark.thorough
def test_two_faults_behind_one_lazy_importers_sentence_are_told_apart(notes):
    lazy = (
        "try:\n    import sheets, plots\n    sheets.load()\n    plots.load()\n"
        "except Exception as error:\n    raise RuntimeError(f'It failed:\\n{error}') from error"
    )
    offer(notes.links, "notes", {"1.0": lazy}, requires=["sheets", "plots"])
    offer(notes.links, "plots", {"3.0": WORKS, "3.1": LACKS})
    assert len(held(notes.run(*notes.asking("notes")))) == 2


@pytest.mark.thorough
def test_two_faults_behind_a_test_runners_last_line_are_both_held(notes):
    offer(notes.links, "notes", {"1.0": ""}, requires=["sheets", "tabs"])
    offer(notes.links, "tabs", {"1.0": WORKS, "2.0": RAISES})
    notes.write(
        "test_own.py",
        "import unittest, sheets, tabs\n"
        "class Own(unittest.TestCase):\n    def test(self): sheets.load(), tabs.load()",
    )
    run = notes.run(*notes.asking("notes"), "--verify", "python -m unittest test_own")
    assert sorted(held(run)) == [("sheets", "1.0", "2.0"), ("tabs", "1.0", "2.0")]


@pytest.mark.thorough
def test_a_message_that_varies_holds_no_bystander(notes):
    code = "import os, sheets\nassert sheets.FITS, f'{object()} in {os.getpid()} {os.getcwd()}'"
    offer(notes.links, "notes", {"1.0": code}, requires=["abacus", "sheets"])
    offer(notes.links, "abacus", {"1.0": "", "2.0": ""})
    offer(notes.links, "sheets", {"1.0": "FITS = True", "2.0": "FITS = False"})
    assert held(notes.run(*notes.asking("notes"))) == [("sheets", "1.0", "2.0")]


@pytest.mark.thorough
def test_a_package_inside_a_namespace_is_blamed(notes):
    offer(notes.links, "notes", {"1.0": "from corp.wire import load"}, requires=["tabs"])
    offer(notes.links, "tabs", {"1.0": ""}, requires=["buffers"])
    for version, code in {"1.0": WORKS, "2.0": LACKS}.items():
        wheels.wheel(notes.links, "buffers", version, files={"corp/wire/__init__.py": code})
    assert held(notes.run(*notes.asking("notes"))) == [("buffers", "1.0", "2.0")]


def test_a_failing_command_that_implicates_no_package_is_itself_named(world):
    run = world.run(*world.small_stack(), "--verify", "no-such-command --help", exit=7)
    assert "Check that command" in run.error and "another version" not in run.error


def test_a_trial_that_is_given_up_leaves_no_trace(notes):
    notes.run(*notes.asking("torch"))
    notes.by_hand("install", wheels.wheel(notes.root / "own", "helper", "2.0"))
    wheels.wheel(notes.links, "helper", "1.0")
    wheels.wheel(notes.links, "baggage")
    offer(notes.links, "sheets", {"1.5": RAISES}, requires=["helper<2", "baggage"])
    run = notes.run("--add", "notes")
    assert "Trying sheets 1.5" in run.said("decision") and run["changed"] == ["notes", "sheets"]
    assert notes.installed()["helper"] == "2.0" and "baggage" not in notes.installed()
    assert not notes.aside() and not notes.run("check", "--deep")["problems"]


def test_a_trial_runs_only_the_check_that_failed(notes):
    offer(notes.links, "sheets", {"1.1": RAISES})
    mark = notes.root / "runs"
    offer(notes.links, "bystander", {"1.0": f"open({str(mark)!r}, 'a').write('x')"})
    run = notes.run(*notes.asking("bystander", "notes"))
    assert run.said("decision").count("Trying sheets") == 2 and mark.read_text() == "xx"


@pytest.mark.thorough
def test_a_release_that_the_mirror_refuses_is_passed_over(world):
    server = world.serve()
    offer_notes(world.general, "sheets")
    offer(world.general, "sheets", {"1.0": WORKS, "2.0": WORKS, "3.0": RAISES})
    server.fault = lambda request: "sheets-2.0" in request.path and request.answer(403)
    assert held(world.run(*world.asking("notes"), "--no-torch")) == [("sheets", "1.0", "3.0")]


@pytest.mark.thorough
def test_a_library_that_cannot_be_opened_makes_a_suspect_of_its_owner_alone(notes):
    fault = "import arrays\nraise OSError('libobscure.so.3: cannot open shared object file')"
    offer(notes.links, "arrays", {"1.0": "", "2.0": ""})
    offer(notes.links, "sheets", {"1.0": fault, "2.0": fault}, requires=["arrays"])
    offer_notes(notes.links, "sheets")
    offer(notes.links, "notes", {"0.9": ""})
    error = notes.run(*notes.asking("notes"), exit=7).error
    assert "did not mend it: sheets 1.0." in error and "libobscure.so.3" in error


@pytest.mark.parametrize(
    ("fault_is_in", "declared"),
    [
        ("command", []),
        pytest.param("import", [], marks=pytest.mark.thorough),
        pytest.param("command", ["setuptools"], marks=pytest.mark.thorough),
        pytest.param("import", ["setuptools"], marks=pytest.mark.thorough),
    ],
)
def test_a_dropped_module_is_supplied_and_stays(world, fault_is_in, declared):
    wheels.wheel(world.links, "setuptools", "81.0.0", files={"pkg_resources.py": ""})
    wheels.wheel(world.links, "setuptools", "82.0.1")
    wheels.wheel(world.links, "other")
    files = {
        "board/__init__.py": "import pkg_resources" if fault_is_in == "import" else "",
        "board/main.py": "import pkg_resources\ndef run(): pass",
        "board-1.0.dist-info/entry_points.txt": "[console_scripts]\nboard = board.main:run",
    }
    wheels.wheel(world.links, "board", files=files, requires=declared)
    for arguments in ([*world.asking("board"), "--no-torch"], ["--add", "other"], ["--upgrade"]):
        run = world.run(*arguments)
        assert held(run) == [("setuptools", "81.0.0", "82.0.1")]
        assert "loading the command board of board failed." not in run.said("warning")
    assert world.evaluate("import board.main") == "" and not world.run()["changed"]


@pytest.mark.thorough
def test_a_broken_command_is_not_mended_at_the_cost_of_an_import(world):
    offer(world.links, "sheets", {"1.0": WORKS, "2.0": "def save(): pass"})
    files = {
        "board/__init__.py": "",
        "board/main.py": "from sheets import load",
        "board-1.0.dist-info/entry_points.txt": "[console_scripts]\nboard = board.main:load",
    }
    wheels.wheel(world.links, "board", files=files, requires=["sheets"])
    offer(world.links, "notes", {"1.0": "from sheets import save"}, requires=["sheets"])
    run = world.run(*world.asking("board", "notes"), "--no-torch")
    assert not held(run) and "loading the command board" in run.said("warning")


def test_a_build_that_failed_verification_is_not_reused(world):
    header = world.root / "codec.h"
    native = f"pathlib.Path({str(header)!r}).exists() or open('codec.py', 'w').write('1 / 0')"
    wheels.sdist(world.links, world.root / "scratch", "codec", before=native)
    options = [*world.asking("codec"), "--no-torch"]
    assert "ZeroDivisionError" in world.run(*options, exit=7).error
    header.touch()
    world.run(*options)


@pytest.mark.thorough
def test_a_trial_leaves_no_bytecode_of_a_single_module(world):
    wheels.wheel(world.links, "side", files={"side.py": ""})
    wheels.wheel(world.links, "solo", "1.0", files={"solo.py": "import side"}, requires=["side"])
    wheels.wheel(world.links, "solo", "2.0", files={"solo.py": ""})
    offer(world.links, "tuner", {"1.0": "import solo\n1 / 0"}, requires=["solo"])
    world.run(*world.asking("solo"), "--no-torch")
    before = world.tree(ours=True)
    assert "solo 1.0" in world.run("--add", "tuner", exit=7).error
    assert world.tree(ours=True) == before
