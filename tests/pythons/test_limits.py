"""Which Pythons a goal allows, which one is fetched, and what a change of Python means."""

import pytest

from studio_installer.model.errors import InputError, NeedsPythonError
from studio_installer.model.plan import Plan
from studio_installer.model.pythons import PythonDownload
from studio_installer.model.request import Request
from studio_installer.pythons import limits
from support.values import CPU_HOST, PYTHON, asking, dist, goal, healthy, wheel


def requiring(*specifiers):
    return [asking("python", specifier=specifier)[0] for specifier in specifiers]


def download(version, os="linux", arch="x86_64", libc="gnu", abi=""):
    return PythonDownload(version, abi, os, arch, libc, "")


def test_requires_python_names_a_version_that_meets_every_limit():
    limits.require_python_fits(requiring(">=3.10", "<3.12.5"), goal())
    with pytest.raises(NeedsPythonError, match=r"<3\.12") as caught:
        limits.require_python_fits(requiring("!=3.11.*", "<3.12"), goal())
    assert caught.value.version == "3.10"
    with pytest.raises(InputError, match="No supported Python"):
        limits.require_python_fits(requiring("<3.9"), goal())


def test_a_python_with_a_known_fault_is_refused_only_for_torch():
    faulty = PYTHON._replace(version="3.13.8")
    limits.refuse_known_bad_python(goal())
    limits.refuse_known_bad_python(goal(request=Request(no_torch=True))._replace(python=faulty))
    with pytest.raises(NeedsPythonError, match=r"3\.13\.8"):
        limits.refuse_known_bad_python(goal()._replace(python=faulty))


@pytest.mark.parametrize(
    ("line", "series"),
    [("3.12", "3.12"), ("cpython@3.12.4", "3.12"), ("3.14.1t", "3.14t"), ("pypy3.10", None)],
)
def test_a_line_of_python_version(line, series):
    assert limits.pinned_series(line) == series


@pytest.mark.parametrize(
    ("wanted", "preferred", "specifier", "expected"),
    [
        ("cpython-3.11-linux-x86_64-gnu", ["3.12"], "", "3.11"),
        (None, ["3.13", "3.10", "3.11"], "<3.13", "3.10"),
        (None, ["3.14t"], ">=3.14", "3.14t"),
        (None, ["3.13"], "<3.13", "3.12"),
        (None, [], "==3.11.4", "3.11"),
    ],
    ids=["--python", "the first that fits", "free-threaded", "else the best", "one patch release"],
)
def test_the_python_of_a_lock(tables, wanted, preferred, specifier, expected):
    assert limits.python_to_lock_for(wanted, preferred, requiring(specifier), tables) == expected


@pytest.mark.parametrize(
    ("wanted", "is_it"),
    [
        ("cpython-3.12.11-linux-x86_64-gnu", True),
        ("cpython-3.12-linux-x86_64", True),
        ("cpython-3.12.11-linux-aarch64-gnu", False),
        ("python3.12", True),
        ("3.12t", False),
        ("3.1", False),
    ],
)
def test_a_python_is_known_by_each_of_its_names(wanted, is_it):
    assert limits.matches(download("3.12.11"), wanted) == is_it


MUSL, ARM_MAC = download("3.12.1", libc="musl"), download("3.12.2", "macos", "aarch64", "none")
THREADED = download("3.13.9", abi="t")
LISTED = [MUSL, ARM_MAC, THREADED, *map(download, ("3.12.9", "3.12.10", "3.13.7", "3.13.8"))]
FETCHES = {
    "the newest": ("3.12", "", {}, download("3.12.10")),
    "within a limit": ("3.12", "<3.12.10", {}, download("3.12.9")),
    "not one with a known fault": ("3.13", "", {}, download("3.13.7")),
    "unless it is named": ("3.13.8", "", {}, download("3.13.8")),
    "free-threaded": ("3.13t", "", {}, THREADED),
    "musl": ("3.12", "", {"musl": "1.2"}, MUSL),
    "an Intel Python on an Arm Mac": ("3.12", "", {"os": "macos", "emulated": True}, ARM_MAC),
    "none for this system": ("3.12", "", {"os": "windows"}, None),
}


@pytest.mark.parametrize(("wanted", "specifier", "facts", "best"), FETCHES.values(), ids=FETCHES)
def test_the_python_that_is_fetched(tables, wanted, specifier, facts, best):
    host = CPU_HOST._replace(**facts)
    assert limits.best_download(LISTED, wanted, host, tables, specifier) == best


@pytest.mark.parametrize(
    ("version", "rebuilt", "staying", "lost"),
    [("3.12.4", False, 4, []), ("3.12.9", True, 4, []), ("3.13.1", True, 0, ["mine"])],
    ids=["the same", "a patch release", "a minor release"],
)
def test_only_another_minor_version_loses_what_was_added_by_hand(version, rebuilt, staying, lost):
    venv = healthy("trainer")
    dists = venv.inventory.dists | {name: dist(name) for name in ("mine", "planned")}
    venv = venv._replace(inventory=venv.inventory._replace(dists=dists))
    after = limits.after_python_change(venv, PYTHON._replace(version=version))
    assert (after.scaffold.needs_rebuild, len(after.inventory.dists)) == (rebuilt, staying)
    plan = Plan(packages=(wheel("planned"),))
    assert [each.name for each in limits.lost_packages(after, plan)] == lost
