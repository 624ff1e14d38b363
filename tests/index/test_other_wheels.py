"""What a machine would need, for a release that has wheels only for others."""

import pytest

from studio_installer.index.other_wheels import other_wheels
from studio_installer.model.packages import PackageFile
from support.values import CPU_HOST, shipped_tables


def needs(*tags, requires_python=None):
    """The host has Python 3.12 and glibc 2.35."""
    files = [
        PackageFile("app", "1.0", f"app-1.0-{tag}.whl", "", requires_python=requires_python)
        for tag in tags
    ]
    return other_wheels("app 1.0", files, CPU_HOST, shipped_tables())


def linux(minor, glibc=28):
    return f"cp3{minor}-cp3{minor}-manylinux_2_{glibc}_x86_64"


SILENT = {
    "one fits": [linux(11), linux(12)],
    "a stable ABI fits": ["cp39-abi3-manylinux_2_28_x86_64"],
    "another system": ["cp311-cp311-win_amd64", "cp312-cp312-manylinux_2_39_aarch64"],
    "a Python that no torch is built for": [linux(8)],
    "no wheels": [],
}


@pytest.mark.parametrize("tags", SILENT.values(), ids=SILENT)
def test_there_is_nothing_to_advise(tags):
    assert needs(*tags) is None


def test_other_pythons_are_listed_and_the_best_is_advised():
    found = needs(linux(10), linux(11), linux(13, glibc=39))
    assert found.pythons == ("3.11", "3.10")
    assert "3.10, 3.11" in found.sentence and "--python 3.11" in found.fix


def test_requires_python_counts_as_a_tag_does():
    assert needs("py3-none-any", requires_python="<3.11").pythons == ("3.10",)


def test_the_oldest_glibc_that_would_do_is_named():
    found = needs(linux(12, glibc=41), linux(12, glibc=39), linux(11, glibc=36))
    assert "glibc 2.39 or newer" in found.sentence and found.pythons == ()


def test_another_python_is_advised_before_another_system():
    assert needs(linux(12, glibc=39), linux(11)).pythons == ("3.11",)
