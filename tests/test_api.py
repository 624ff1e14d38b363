"""The Python API is typed, and has all that the events and the command line have."""

import json
import re
from dataclasses import fields

from mypy import api as mypy

from studio_installer import __version__, api
from support.world import ROOT


def test_the_result_has_every_field_of_the_result_event():
    schema = json.loads((ROOT / "installer/studio_installer/report/events.schema.json").read_text())
    result = next(kind for kind in schema["oneOf"] if "exit" in kind["properties"])
    assert {each.name for each in fields(api.Result)} == result["properties"].keys() - {"event"}


def test_a_type_checker_finds_a_wrong_option(tmp_path):
    options = (ROOT / "installer/studio_installer/api_options.py").read_text()
    wizard = tmp_path / "wizard.py"
    wizard.write_text(f"{options}\nOptions(venv='a')\nOptions(venvv='a')\nOptions(upgrade='y')\n")
    report, _, _ = mypy.run([str(wizard), "--config-file=", f"--cache-dir={ROOT / '.mypy_cache'}"])
    assert '"venvv"' in report and '"upgrade"' in report and "Found 2 errors" in report


def test_the_version_is_that_of_the_newest_release_notes():
    headings = re.findall(r"(?m)^## (\S+)", (ROOT / "CHANGELOG.md").read_text())
    assert headings[0] == __version__ and len(set(headings)) == len(headings)
