"""Inputs that scripts/fuzz.py found."""

import pytest

from studio_installer.model.inputs import Inputs
from studio_installer.model.requirements import Requirement, Requirements
from studio_installer.requirements.freezes import without_vendor_pins
from studio_installer.transaction.journal_file import read_moves, write_batch


def test_a_journal_cannot_name_itself():
    moves = [
        (".studio/journal", ".studio/tx-abcdef/1"),
        (".studio/journal/a", "b"),
        (".studio", "c"),
    ]
    assert read_moves(write_batch(moves), "a test") == []


@pytest.mark.parametrize("text", ["torch===\ntorch>1", "torch===+cpu\ntorch>1"])
def test_a_requirement_without_its_version_is_refused(world, text):
    assert "line 1" in world.run("plan", "--no-resolve", *world.asking(text), exit=2).error


def test_a_label_is_taken_off_its_own_clause_alone(tables):
    torch = Requirement("torch", "a test", "==2.9.1+cu126,>=2")
    inputs = without_vendor_pins(Inputs(Requirements((torch,))), tables)
    assert inputs.requirements.install[0].specifier == "==2.9.1,>=2"
    assert inputs.preferred_variant == "cu126"


@pytest.mark.parametrize(
    "path", ["x" * 300, "x" * 3000, "a\0b", "\ud800", "", ".", "a//b"], ids=len
)
def test_a_journal_that_names_an_impossible_path_moves_nothing(installed, path):
    before = installed.tree()
    journal = write_batch([(f".studio/{path}/1/a", "pyvenv.cfg"), (path, "pyvenv.cfg")])
    installed.write(installed.venv / ".studio/journal", journal)
    assert installed.run()["changed"] == [] and installed.tree() == before
