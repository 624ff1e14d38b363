"""What a newcomer is told after a small slip."""

import pytest

from studio_installer.model.versions import is_satisfiable
from support import wheels
from support.scenarios import newer_stack

HOST = '{"os": "linux", "arch": "x86_64", "python": "3.12"}'


@pytest.mark.parametrize("line", ["helper==9.9", "needy"])
def test_a_version_that_does_not_exist_is_answered_with_those_that_do(world, line):
    for minor in range(12):
        wheels.wheel(world.links, "helper", f"1.{minor}")
    wheels.wheel(world.links, "needy", requires=["helper>=9"])
    error = world.run("plan", *world.asking(line), "--no-torch", exit=4).error
    assert "versions of helper for this machine are 1.11, 1.10, 1.9," in error
    assert "and 2 older" in error and "versions of needy for" not in error


def test_a_plan_has_a_row_for_each_package(installed):
    newer_stack(installed)
    lines = installed.text("plan", "--upgrade").splitlines()
    assert [line for line in lines if line.startswith("    ")] == [
        "    install  other    1.0",
        "    remove   helper   1.0",
        "    replace  trainer  1.0 -> 2.0",
    ]


def test_putting_back_a_version_chosen_by_hand_says_how_to_keep_it(installed):
    installed.by_hand("install", wheels.wheel(installed.links, "helper", "0.5"))
    assert "--add helper==0.5" in installed.run().said("warning")
    assert installed.run("--add", "helper==0.5")["packages"]["helper"] == "0.5"


def test_a_venv_from_a_requirements_file_has_the_bootstraps_pip_offline(world):
    world.keep_tools_wheels()
    assert "pip" in world.run(*world.small_stack(), "--offline")["packages"]
    assert world.evaluate("import pip; print(pip.__name__)") == "pip"
    assert "resolve" not in world.run().stages
    wheels.wheel(world.links, "other")
    assert world.run("--add", "other")["changed"] == ["other"]


def test_a_venv_that_was_made_without_pip_is_not_outdated(installed):
    installed.keep_tools_wheels()
    installed.run("check")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["-r", "peft"], "use --add"),
        (["-c", "peft<1"], "takes a file"),
        (["--override", "one==1.0"], "takes a file"),
        (["--no-deps", "one[a]"], "takes a file"),
        (["-r", "git+https://git.example/one"], "use --add"),
        (["--add", "requirements.txt"], "add -r requirements.txt"),
        (["requirements.txt"], "use -r requirements.txt"),
        (["plan", "--host", "a.json", "--host=b.json"], "--host is given twice"),
    ],
)
def test_an_argument_of_the_wrong_kind_is_said_to_be_so(world, arguments, words):
    world.asking("one")
    assert words in world.run(*arguments, exit=2).error


def test_report_shows_this_venvs_log_and_no_later_one(installed):
    installed.run("--add", "missing-here", exit=4)
    installed.run(*installed.asking("missing-elsewhere"), "--venv", "env2", exit=4)
    text = installed.run("report")["text"]
    assert "missing-here was not found" in text and "env2" not in text


@pytest.mark.parametrize("option", ["-r", "-c", "--override", "--rules"])
def test_an_empty_file_gets_a_warning(world, option):
    run = world.run("plan", "--no-resolve", option, world.write("empty.toml", " \n"))
    assert "empty.toml is empty" in run.said("warning")


@pytest.mark.parametrize(
    ("option", "text", "cause"),
    [
        ("--host", "\n", "is empty"),
        ("--host", f"```json\n{HOST}\n```", "Markdown fence"),
        ("--host", f"{HOST}\n```", "Markdown fence"),
        ("--host", f"// my node\n{HOST}", "comment"),
        ("--host", HOST.replace(",", ", # the node\n", 1), "comment"),
        ("--host", HOST.replace(",", " /* a */,", 1), "comment"),
        ("--host", HOST.replace("}", ",\n}"), "trailing comma"),
        ("--host", HOST.replace("}", ', "gpus": [{"vendor": "amd"},]}'), "trailing comma"),
        ("--host", HOST.replace('"os"', "\u201cos\u201d"), "curly quotes"),
        ("--rules", "```toml\nformat = 1\n```", "Markdown fence"),
        ("--rules", "// ours\nformat = 1", "comment"),
        ("--rules", '[[rule]]\nid = "a",\nreason = "b"', "trailing comma"),
        ("-r", "```\npeft\n```", "Markdown fence"),
    ],
)
def test_a_slip_in_pasting_is_named(world, option, text, cause):
    path = world.write("pasted.toml", text)
    error = world.run("plan", "--no-resolve", option, path, exit=2).error
    assert cause in error and "Expecting" not in error


@pytest.mark.parametrize(
    ("specifier", "can_be_met"),
    [("", True), (">1,<2,!=1.5", True), ("==1,>0,!=1", False), (">3,!=4,!=5,!=6,<2", False)],
)
def test_whether_limits_can_all_be_met(specifier, can_be_met):
    assert is_satisfiable(specifier) == can_be_met


@pytest.mark.parametrize(
    ("words", "ours"),
    [
        ("doctor", "`check`"),
        ("why torch", "`explain NAME`"),
        ("repair", "`install`"),
        ("--dry-run", "`plan`"),
        ("--upgrade-package peft", "`upgrade NAME`"),
        ("--upgrade peft", "`upgrade peft`"),
        ("--add peft trl", "`add` takes several"),
        ("install peft", "`add peft`"),
        ("uninstall peft", "`remove peft`"),
    ],
)
def test_a_habit_from_pip_or_uv_is_pointed_to_our_command_and_leaves_no_log(world, words, ours):
    run = world.run(*words.split(), exit=2)
    assert ours in run.error and run["log"] is None
