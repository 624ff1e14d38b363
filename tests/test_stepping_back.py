"""When the newest releases fail verification, as little as works is held back."""

import json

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


def test_a_first_install_goes_back_to_the_proven_set_of_the_tables(notes):
    offer(notes.links, "sheets", {"1.1": WORKS, "1.2": WORKS})
    run = notes.run(*notes.asking("notes"), *notes.rules('[proven]\nsheets = "1.1"'))
    assert held(run) == [("sheets", "1.1", "2.0")]


def test_a_dated_index_gives_the_release_that_the_package_was_written_for(world):
    server = world.serve()
    wheels.torch(world.links)
    offer_notes(world.general, "sheets")
    offer(world.general, "sheets", {f"1.{n}": WORKS if n < 4 else RAISES for n in range(20)})

    def page(request):
        name = request.path.split("/")[-2]
        files = []
        for path in world.general.glob(f"{name}-*"):
            minor = int(path.name.split("-")[1].removeprefix("1."))
            time = (
                "2025-01-04T12:00:00Z" if name == "notes" else f"2025-01-{minor + 1:02}T00:00:00Z"
            )
            files.append({"filename": path.name, "url": f"../{path.name}", "upload-time": time})
        body, kind = json.dumps({"files": files}).encode(), "application/vnd.pypi.simple.v1+json"
        return files and request.answer(200, body, **{"Content-Type": kind})

    server.fault = page
    assert held(world.run(*world.asking("notes"))) == [("sheets", "1.3", "1.19")]


def test_a_fault_that_only_a_command_shows_is_stepped_back_from(notes):
    offer(notes.links, "notes", {"1.0": ""}, requires=["sheets"])
    assert not notes.run(*notes.asking("notes"))["held"]
    run = notes.run("--verify", "python -c 'import sheets; sheets.load()'")
    assert held(run) == [("sheets", "1.0", "2.0")]


@pytest.mark.parametrize("limit", ["flag", "pin", "constraint", "never-held", "source", "guarded"])
def test_it_does_not_step_back_against(notes, limit):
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


@pytest.mark.parametrize(("earlier", "ends_at"), [(WORKS, "1.0"), ("1 / 0", None)])
def test_an_optional_package_is_stepped_back_before_it_is_left_out(notes, earlier, ends_at):
    offer(notes.links, "sheets", {"1.0": earlier, "2.0": "raise OSError('no kernels')"})
    run = notes.run(*notes.asking("torch"), *notes.rules(OPTIONAL_SHEETS), "--with", "tables")
    assert run["packages"].get("sheets") == notes.installed().get("sheets") == ends_at
    assert "no kernels" in run.said("warning")


@pytest.mark.parametrize(("works_with", "exit"), [("2.12", 0), ("none", 7)])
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


def test_a_dependency_that_stopped_bringing_a_package_along_is_found_at_once(notes):
    others = [f"aid{number}" for number in range(8)]
    for name in others:
        offer(notes.links, name, {"1.0": "", "2.0": ""})
    offer(notes.links, "notes", {"1.0": "import colours"}, requires=[*others, "sheets"])
    offer(notes.links, "sheets", {"1.0": ""}, requires=["colours"])
    offer(notes.links, "colours", {"1.0": ""})
    run = notes.run(*notes.asking("notes"))
    assert held(run) == [("sheets", "1.0", "2.0")] and "Trying aid" not in run.said("decision")


def test_two_faults_behind_one_lazy_importers_sentence_are_told_apart(notes):
    lazy = (
        "try:\n    import sheets, plots\n    sheets.load()\n    plots.load()\n"
        "except Exception as error:\n    raise RuntimeError(f'It failed:\\n{error}') from error"
    )
    offer(notes.links, "notes", {"1.0": lazy}, requires=["sheets", "plots"])
    offer(notes.links, "plots", {"3.0": WORKS, "3.1": LACKS})
    assert len(held(notes.run(*notes.asking("notes")))) == 2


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


def test_a_message_that_varies_holds_no_bystander(notes):
    code = "import os, sheets\nassert sheets.FITS, f'{object()} in {os.getpid()} {os.getcwd()}'"
    offer(notes.links, "notes", {"1.0": code}, requires=["abacus", "sheets"])
    offer(notes.links, "abacus", {"1.0": "", "2.0": ""})
    offer(notes.links, "sheets", {"1.0": "FITS = True", "2.0": "FITS = False"})
    assert held(notes.run(*notes.asking("notes"))) == [("sheets", "1.0", "2.0")]


def test_a_package_inside_a_namespace_is_blamed(notes):
    offer(notes.links, "notes", {"1.0": "from corp.wire import load"}, requires=["tabs"])
    offer(notes.links, "tabs", {"1.0": ""}, requires=["buffers"])
    for version, code in {"1.0": WORKS, "2.0": LACKS}.items():
        wheels.wheel(notes.links, "buffers", version, files={"corp/wire/__init__.py": code})
    assert held(notes.run(*notes.asking("notes"))) == [("buffers", "1.0", "2.0")]


def test_a_failing_command_that_implicates_no_package_is_itself_named(world):
    run = world.run(*world.small_stack(), "--verify", "no-such-command --help", exit=7)
    assert "Check that command" in run.error and "another version" not in run.error
