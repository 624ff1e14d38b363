"""What it means for a venv that the user names other sources than it was resolved with."""

import pytest

from studio_installer.model.inputs import Inputs
from studio_installer.model.locks import LockedMachine, LockedStack, UnusedLock
from studio_installer.model.plan import Plan
from studio_installer.model.request import Request
from studio_installer.model.sources import NamedSource, SourceOptions
from studio_installer.model.state import Resolution
from studio_installer.state.source_changes import (
    have_sources_changed,
    is_given_up,
    moved_in_unused_lock,
)
from support.values import CPU_HOST, goal, wheel

HOUSE, OTHER = "https://house.example/simple", "https://other.example/simple"
NOTHING = (Request(), Inputs())


def flags(**fields):
    return Request(**fields), Inputs()


def files(url=None, role="extra", origin="line 1", **fields):
    named = (NamedSource(role, url, origin),) if url else ()
    return Request(), Inputs(sources=SourceOptions(named, **fields))


def rerun(before, now, **options):
    """The goal of a run in a venv that has `app` 1.0, or in a new one if there is no `before`."""
    plan = Plan(packages=(wheel("app"),))
    baseline = before and Resolution(*before, plan, "3.12", CPU_HOST.platform)
    return goal(request=now[0], **options)._replace(inputs=now[1], baseline=baseline)


WITH_PASSWORD = HOUSE.replace("//", "//me:secret@")
CHANGES = {
    "a new venv": (None, files(HOUSE), False),
    "a new index in a file": (NOTHING, files(HOUSE), True),
    "one that is taken out": (files(HOUSE), NOTHING, True),
    "one that moved to another line": (files(HOUSE), files(f"{HOUSE}/", origin="line 2"), False),
    "a new safeguard": (NOTHING, files(require_hashes="line 1"), True),
    "another --index-url": (flags(index_url=HOUSE), flags(index_url=OTHER), True),
    "a new --extra-index-url": (NOTHING, flags(extra_index_url=(HOUSE,)), True),
    "another strategy": (NOTHING, flags(index_strategy="unsafe-best-match"), True),
    "a password in a flag": (flags(index_url=HOUSE), flags(index_url=WITH_PASSWORD), False),
    "a password in a file": (files(HOUSE), files(WITH_PASSWORD), False),
}


@pytest.mark.parametrize(("before", "now", "expected"), CHANGES.values(), ids=CHANGES)
def test_whether_the_sources_have_changed(before, now, expected):
    assert have_sources_changed(rerun(before, now)) == expected


GIVEN_UP = {
    "only this shell lacks it": (NOTHING, NOTHING, {}, False),
    "and another index is added": (NOTHING, files(OTHER), {}, False),
    "and the main one moves to a file": (
        flags(index_url=OTHER),
        files(OTHER, "general"),
        {},
        False,
    ),
    "taken out of a file": (files(f"{HOUSE}/"), NOTHING, {}, True),
    "taken out of the flags": (flags(extra_index_url=(HOUSE,)), NOTHING, {}, True),
    "another main index": (NOTHING, files(OTHER, "general"), {}, True),
    "--upgrade": (NOTHING, NOTHING, {"upgrade": True}, True),
    "a new venv": (None, NOTHING, {}, True),
}


@pytest.mark.parametrize(("before", "now", "options", "expected"), GIVEN_UP.values(), ids=GIVEN_UP)
def test_whether_an_index_that_this_run_lacks_is_given_up(before, now, options, expected):
    assert is_given_up(HOUSE, rerun(before, now, **options)) == expected


def unused(**versions):
    return Request(), Inputs(unused_lock=UnusedLock("key", "it is stale", versions))


FOLLOWED = (Request(), Inputs(lock=LockedStack("uv.lock", "key", None, LockedMachine(CPU_HOST))))


@pytest.mark.parametrize(
    ("before", "moved"),
    [(unused(app="0.9", lib="2.0"), {"app": "1.0"}), (FOLLOWED, {"lib": "2.0"}), (NOTHING, {})],
    ids=["unused before too", "followed before", "a new lock"],
)
def test_the_releases_that_have_moved_in_an_unused_lock(before, moved):
    assert moved_in_unused_lock(rerun(before, unused(app="1.0", lib="2.0"))) == moved
