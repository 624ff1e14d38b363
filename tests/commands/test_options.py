"""One table gives every option its flag, its variable, its line of help and its API field."""

import dataclasses
from pathlib import Path

import pytest

from studio_installer import api, arguments
from studio_installer.help import help_or_version
from studio_installer.model.request import Request
from studio_installer.options import COMMANDS, OPTIONS

EXAMPLES = {"exclude_newer": "2026-01-31", "probe_timeout": "7", "progress": "plain"}
EXAMPLES |= {"index_strategy": "first-index", "cooldown": "3 days", "wait": "600"}
RELEASED_API_FIELDS = """
venv requirements constraints overrides no_deps add remove groups gpus rules find_links python
backend torch no_torch index_url torch_index_url profile cache_dir probe_timeout reset offline
upgrade deep host no_resolve
"""
every_option = pytest.mark.parametrize("option", OPTIONS.values(), ids=OPTIONS)


def command_for(option):
    command = next(command for command in COMMANDS.values() if command.takes(option))
    return [command.name, "target"] if command.operand.isalpha() else [command.name]


def by_flag(option):
    value = [EXAMPLES.get(option.name, "value")] if option.value else []
    return arguments.parse([*command_for(option), option.flag, *value], {})


@every_option
def test_a_flag_sets_its_field_and_is_in_the_help(option):
    parsed = by_flag(option)
    value = (
        parsed.given[option.name]
        if option.name in Request._fields
        else getattr(parsed, option.name)
    )
    assert value and parsed != arguments.parse(command_for(option), {})
    assert f"{option.flag} " in help_or_version([*command_for(option), "--help"], "install")


@every_option
def test_a_variable_does_what_its_flag_does(option):
    variables = {option.variable: EXAMPLES.get(option.name, "value" if option.value else "1")}
    expected = (
        by_flag(option)
        if option.declared.has_variable
        else arguments.parse(command_for(option), {})
    )
    assert arguments.parse(command_for(option), variables) == expected._replace(typed=())


def test_each_command_has_its_own_help():
    pages = {name: help_or_version([name, "--help"], "studio-install") for name in COMMANDS}
    assert (
        len({*pages.values(), help_or_version(["--help"], "studio-install")}) == len(COMMANDS) + 1
    )
    assert [name for name in pages if "--with-python" in pages[name]] == ["bundle"]
    assert "--backend" not in pages["ship"] + pages["rollback"] + pages["clean"]


def test_an_option_without_effect_is_named_and_not_even_read(world):
    run = world.run("ship", "studio", "--upgrade", "-r", "missing.txt", "--cooldown", "soon")
    for flag in ("--upgrade", "--requirement", "--cooldown"):
        assert f"{flag} has no effect on `ship`" in run.said("warning")


def test_an_option_that_must_not_be_ignored_is_refused(world):
    assert "goes with plan or bundle or lock" in world.run("--host", "a.json", exit=2).error


def test_the_api_keeps_its_released_fields_and_stays_a_frozen_dataclass():
    options = dataclasses.replace(api.Options(venv="a"), deep=True)
    assert {field.name for field in dataclasses.fields(options)} >= set(RELEASED_API_FIELDS.split())
    assert (options.venv, options.deep, options.add, options.offline) == ("a", True, (), False)
    with pytest.raises(dataclasses.FrozenInstanceError):
        options.venv = "b"


def test_the_api_can_end_no_torch_mode(world):
    world.run(*world.small_stack(), "--no-torch")
    with world.entered():
        assert api.install(api.Options()).torch is None
        assert api.install(api.Options(no_torch=False)).torch == "2.13.0+cpu"


def test_a_bad_option_of_the_api_is_a_result(world):
    with world.entered():
        result = api.plan(api.Options(probe_timeout=0))
    assert (result.exit, result.error.code) == (2, "bad-input")


def test_a_listeners_exception_reaches_the_log_and_not_the_run(installed):
    with installed.entered():
        result = api.install(on_event=lambda event: 1 / 0)
    assert result.ok and "ZeroDivisionError" in Path(result.log).read_text()
