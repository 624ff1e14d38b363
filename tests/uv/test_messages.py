"""What we read in uv's output, on recordings of the pinned uv.

After moving the pin, run `python -m support.record_uv` in tests/, and review the diff.
"""

from pathlib import Path

import pytest

from studio_installer.bootstrap.pins import read_pins
from studio_installer.uv import messages
from studio_installer.uv.messages import ResolvedLine
from support import record_uv

SAMPLES = Path(__file__).parents[1] / "samples/uv"


def recorded(name):
    return (SAMPLES / f"{name}.txt").read_text("utf-8")


def test_the_recordings_are_of_the_pinned_uv():
    [pin] = [pin for pin in read_pins() if pin.name == "uv"]
    assert recorded("version").split()[1] == pin.version
    assert {path.stem for path in SAMPLES.iterdir()} == {*record_uv.CASES, "version"}


@pytest.mark.parametrize(
    ("name", "packages"),
    [
        ("torch-cap", {"cautious", "torch"}),
        ("torch-ranges", {"many", "torch"}),
        ("conflict-beside-a-package-named-only", {"other", "helper"}),
        ("two-bare-names", {"pair", "left", "right", "helper"}),
        ("other-platform", {"foreign"}),
        ("other-python", {"future"}),
        ("missing-dependency", {"needy", "nonesuch"}),
        ("missing", {"nonesuch"}),
        ("constraint", {"user", "helper"}),
        ("failed-build", {"native", "wrapper"}),
        ("unreadable-wheel", {"bad"}),
        ("failed-install", {"helper"}),
        ("git", {"app"}),
    ],
)
def test_packages_are_found_by_their_place_and_not_among_the_words(name, packages):
    assert messages.packages_named(recorded(name)) == packages


@pytest.mark.parametrize(
    ("is_kind", "names"),
    [
        (messages.is_network_failure, {"git"}),
        (messages.is_noisy_python, {"noisy-python"}),
        (messages.is_system_error, {"failed-install", "no-space"}),
        (messages.is_out_of_space, {"no-space"}),
    ],
)
def test_each_kind_of_failure_is_told_from_the_others(is_kind, names):
    assert {name for name in record_uv.CASES if is_kind(recorded(name))} == names


def test_a_complaint_has_the_cause_and_no_hints():
    complaint = messages.complaint(recorded("failed-build"))
    assert complaint.startswith("  Failed to build `native==1.0`") and "Try: pip" in complaint
    assert "hint" not in complaint and not messages.is_unsolvable(recorded("failed-build"))


def test_a_resolution_is_read_with_urls_editables_and_dependents():
    assert messages.resolved_lines(recorded("resolved")) == [
        ResolvedLine("", url="file:///project/tree"),
        ResolvedLine("helper", "2.0", needed_by=("other", "user")),
        ResolvedLine("only", "1.0", needed_by=("other",)),
        ResolvedLine("other", "1.0"),
        ResolvedLine("user", url="file:///project/links/user-1.0-py3-none-any.whl"),
    ]
