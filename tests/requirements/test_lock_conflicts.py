"""What a lock would overrule, and what it lacks."""

import pytest

from studio_installer.model.errors import ConflictError
from studio_installer.model.locks import LockedMachine, LockedStack
from studio_installer.model.packages import LockedPackage
from studio_installer.model.requirements import PROJECT, Requirement, Requirements
from studio_installer.model.sources import DEFAULT_INDEX, NamedSource, SourceOptions
from studio_installer.requirements.lock_conflicts import (
    not_locked,
    require_lock_obeys,
    unmet_requirements,
)
from support.values import CPU_HOST, asking, wheel

HOUSE, REPOSITORY, COMMIT = "https://h.example/house", "https://h.example/app.git", "abc1234" * 5
FILE = "app-1.0+x-py3-none-any.whl"
LISTED = wheel("app", source=HOUSE)
BY_URL = LockedPackage("app", "1.0", "archive", f"{HOUSE}/{FILE}", FILE)
FROM_GIT = LockedPackage("app", "1.0", "vcs", REPOSITORY, commit=COMMIT)
OF_MAIN = {f"app @ git+{REPOSITORY}@main": COMMIT}


def stack(package, commits=None):
    machine = LockedMachine(CPU_HOST, packages=(package,), commits=commits or {})
    return LockedStack("pylock.toml", "key", None, machine)


def app(text, origin="a test", **fields):
    return Requirement("app", origin, **{"url" if "://" in text else "specifier": text}, **fields)


MEETS = {
    "in the range": (stack(LISTED), ">=1,<2", True),
    "out of the range": (stack(LISTED), ">=2", False),
    "the address, spelled otherwise": (
        stack(BY_URL),
        f"https://me:secret@H.example/house/{FILE.replace('+', '%2B')}#sha256=00",
        True,
    ),
    "another address": (stack(BY_URL), f"https://other.example/{FILE}", False),
    "the wheel in another folder": (stack(BY_URL), f"file:///elsewhere/{FILE}", True),
    "the commit, shortened": (stack(FROM_GIT), "git+https://h.example/app@abc1234", True),
    "another commit": (stack(FROM_GIT), f"git+{REPOSITORY}@def5678", False),
    "a fork": (stack(FROM_GIT), f"git+https://h.example/fork.git@{COMMIT}", False),
    "another subdirectory": (stack(FROM_GIT), f"git+{REPOSITORY}#subdirectory=a", False),
    "the locked branch": (stack(FROM_GIT, OF_MAIN), f"git+{REPOSITORY}@main", True),
    "another branch": (stack(FROM_GIT, OF_MAIN), f"git+{REPOSITORY}@next", False),
    "any branch, if the lock names none": (stack(FROM_GIT), f"git+{REPOSITORY}@next", True),
}


@pytest.mark.parametrize(("locked", "asked", "is_met"), MEETS.values(), ids=MEETS)
def test_whether_a_lock_meets_a_requirement(locked, asked, is_met):
    assert (unmet_requirements(locked, Requirements((app(asked),))) == []) == is_met


def bound_to(url):
    return NamedSource("bound-index", url, packages=("app",))


NEWER = (app(">=2"),)
OBEYS = {
    "a constraint": (LISTED, Requirements(constraints=NEWER), [], "a test asks for app>=2"),
    "an override": (LISTED, Requirements(overrides=NEWER), [], "the lock has 1.0"),
    "an overridden line": (LISTED, Requirements(NEWER, overrides=(app("<2"),)), [], None),
    "an optional line": (LISTED, Requirements((app(">=2", optional=True),)), [], None),
    "the project's own name": (LISTED, Requirements((app("", PROJECT),)), [], "has another"),
    "bound to its index": (LISTED, Requirements(), [bound_to(f"{HOUSE}/")], None),
    "bound to another": (LISTED, Requirements(), [bound_to(f"{HOUSE}2")], f"from {HOUSE}."),
    "bound to the default one": (LISTED, Requirements(), [bound_to(DEFAULT_INDEX)], None),
    "bound, and locked from git": (FROM_GIT, Requirements(), [bound_to(HOUSE)], "bound to an"),
}


@pytest.mark.parametrize(("package", "wanted", "sources", "refusal"), OBEYS.values(), ids=OBEYS)
def test_when_a_lock_is_refused(package, wanted, sources, refusal):
    arguments = (stack(package), wanted, SourceOptions(tuple(sources)))
    if refusal is None:
        require_lock_obeys(*arguments)
    else:
        with pytest.raises(ConflictError, match=refusal):
            require_lock_obeys(*arguments)


LACKS = {
    "a locked package": (asking("app"), {}, False),
    "a new package": (asking("new"), {}, True),
    "one that was left out": (asking("new"), {"left_out": ("new",)}, False),
    "torch": (asking("torch"), {}, False),
    "the project": ([Requirement("studio", PROJECT)], {}, False),
    "a locked extra": (
        asking("app", extras=("Web_UI",)),
        {"extras_asked": ("app[web-ui]",)},
        False,
    ),
    "a new extra": (asking("app", extras=("ui",)), {"extras_asked": ()}, True),
    "any extra, if the lock names none": (asking("app", extras=("ui",)), {}, False),
}


@pytest.mark.parametrize(("wanted", "fields", "is_lacking"), LACKS.values(), ids=LACKS)
def test_what_is_resolved_on_top_of_a_lock(wanted, fields, is_lacking):
    machine = stack(LISTED).machine._replace(**fields)
    assert not_locked(machine, wanted) == (list(wanted) if is_lacking else [])
