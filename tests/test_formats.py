"""What users stored opens, whole, in every later release. Never change these samples."""

import shutil
from pathlib import Path

from studio_installer.formats.bundle import read_bundle
from studio_installer.inputs.host_file import read_host
from studio_installer.inputs.tables import load_tables
from studio_installer.model.layout import Venv
from studio_installer.venv import generations, journal
from studio_installer.venv.saved import load_manifest, load_saved

SAMPLES = Path(__file__).parent / "samples/format-1"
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
    assert read_host(str(SAMPLES / "host.json")).gpus[0].arch == "sm_90"
    assert load_tables([], [str(SAMPLES / "venv/.studio/rules/0")]).rules[0].pin == ("helper<2",)
