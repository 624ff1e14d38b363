"""What users stored opens, whole, in every later release. Never change these samples."""

import shutil
import typing
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import pytest

import regenerate
from studio_installer.host.host_file import read_host
from studio_installer.model.inputs import Inputs
from studio_installer.model.layout import Venv
from studio_installer.model.plan import Plan
from studio_installer.model.request import Request
from studio_installer.model.requirements import Requirement, Requirements
from studio_installer.model.state import Generation, Resolution, State
from studio_installer.state.bundle_file import read_bundle
from studio_installer.state.loading import load_manifest, load_saved
from studio_installer.state.state_file import (
    read_generation,
    read_state,
    write_generation,
    write_state,
)
from studio_installer.tables.loading import load_tables
from studio_installer.transaction import generations, journal
from studio_installer.transaction.ledger import LedgerEntry, read_ledger, write_ledger_entry
from studio_installer.util.locations import constraints_folder
from studio_installer.util.schema import stored_fields
from support.values import shipped_tables

SAMPLES = Path(__file__).parents[1] / "samples/format-1"
VERSIONS = {"other": "1.0", "torch": "2.13.0+cpu", "trainer": "2.0"}


def test_a_venvs_state_manifest_and_previous_generation():
    venv = Venv(SAMPLES / "venv")
    saved = load_saved(venv)
    assert (saved.versions, saved.damaged) == (VERSIONS, ())
    assert saved.state.resolution.plan.env == {"MINE": "1"}
    assert saved.state.resolution.plan.facts["torch.collectives"] is True
    assert load_manifest(venv).dists.keys() == {*VERSIONS, "studio-runtime"}
    previous = generations.load(venv, saved.state.previous)
    assert (previous.displaced.keys(), previous.added) == ({"helper", "trainer"}, ("other",))


def test_the_lock_alone_and_a_pending_request_alone(tmp_path):
    shutil.copytree(
        SAMPLES / "venv/.studio", tmp_path / ".studio", ignore=shutil.ignore_patterns("state*")
    )
    assert load_saved(Venv(tmp_path)).request.requirements == ("/studio/requirements.txt",)
    shutil.copy(SAMPLES / "venv/pylock.toml", tmp_path)
    assert load_saved(Venv(tmp_path)).versions == VERSIONS


def test_a_journal(tmp_path):
    (tmp_path / ".studio/tx-1/1").mkdir(parents=True)
    (tmp_path / ".studio/tx-1/1/a.py").write_text("old")
    shutil.copy(SAMPLES / "journal", tmp_path / ".studio")
    journal.undo(Venv(tmp_path))
    assert (tmp_path / "a.py").read_text() == "old"


def test_a_bundle_a_host_file_and_a_rules_file():
    resolution = read_bundle(SAMPLES).resolution
    assert [package.name for package in resolution.plan.packages] == ["helper", "torch", "trainer"]
    assert read_host(str(SAMPLES / "host.json"), shipped_tables()).gpus[0].arch == "sm_90"
    assert load_tables([], [str(SAMPLES / "venv/.studio/rules/0")]).rules[0].pin == ("helper<2",)


def test_every_key_of_the_released_constraint_files_is_still_read():
    profile = SAMPLES / "constraints/profiles/unsloth"
    tables = load_tables([], [str(SAMPLES / "constraints"), str(profile)])
    assert tables.backend_named("rocm").override_variables == ("HSA_OVERRIDE_GFX_VERSION",)


def test_a_released_file_that_replaces_a_backend_keeps_the_keys_that_it_could_not_know():
    tables = load_tables([constraints_folder()], [str(SAMPLES / "constraints/backends.toml")])
    assert tables.backend_named("rocm").version_mark == "hip"


def filled(kind):
    """A value of a type in which no field has its default, so that a lost field shows."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if hasattr(kind, "_fields"):
        values = {}
        for name, _, hint in stored_fields(kind):
            values[name] = not kind._field_defaults.get(name) if hint is bool else filled(hint)
        if kind is Plan:
            values |= {"verify_commands": ("text",), "skipped_checks": ("text",)}
        if kind is Resolution:
            values["plan"] = values["plan"]._replace(addons=values["inputs"].addons)
        return kind(**values)
    if origin is Literal:
        return arguments[-1]
    if origin in (dict, Mapping):
        return {"key" if arguments[0] is str else filled(arguments[0]): filled(arguments[1])}
    if origin is tuple:
        return tuple(filled(argument) for argument in arguments if argument is not ...)
    if origin is Sequence:
        return [1, 2, "hash", 3]
    return (
        filled(arguments[0])
        if arguments
        else {typing.Any: "any", str: "text", int: 7, bool: True}[kind]
    )


def test_every_field_of_a_state_and_of_a_generation_is_saved():
    state, generation = filled(State), filled(Generation)
    assert read_state(write_state(state), "here") == state
    assert read_generation(write_generation(generation), "here") == generation


@pytest.mark.parametrize("path", regenerate.GENERATED, ids=lambda path: path.name)
def test_the_stored_keys_and_other_generated_files_are_current(path):
    assert path.read_text() == regenerate.GENERATED[path](), "run scripts/regenerate.py"


def test_credentials_are_not_saved_but_an_ssh_account_and_a_rules_variables_are():
    urls = ("git+https://token@host/a", "git+ssh://deploy@host/b", "git+ssh://me:token@host/c")
    requirements = Requirements(tuple(Requirement("", "test", url=url) for url in urls))
    plan = Plan(requirements=requirements, env={"DB": "postgresql://me@localhost/runs"})
    state = State(
        Resolution(Request(add=urls), Inputs(requirements), plan, "3.12", "linux-x86_64"), "/env"
    )
    assert b"token" not in write_state(state)
    saved = read_state(write_state(state), "here").resolution
    assert saved.request.add == ("git+https://host/a", urls[1], "git+ssh://host/c")
    assert saved.plan.env == plan.env


@pytest.mark.parametrize("count", [0, 1, 5000, 5001, 12000])
def test_a_ledger_entry_of_any_size_is_read_back_and_ends_in_its_last_line(count):
    files = {f"file{number}": [1, 2, "hash", 0o644] for number in range(count)}
    entries = list(read_ledger(write_ledger_entry(LedgerEntry("1", files)), "ledger"))
    assert {path: record for entry in entries for path, record in entry.files.items()} == files
    assert [entry.continues for entry in entries] == [True] * (len(entries) - 1) + [False]
