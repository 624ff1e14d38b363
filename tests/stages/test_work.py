"""`work_needed`: whether a venv needs a repair, a resolution, a verification, or nothing."""

import pytest

from studio_installer.model.goal import CurrentState
from studio_installer.model.installed import Problem
from studio_installer.model.plan import Exclusion, Plan
from studio_installer.model.request import Request
from studio_installer.model.requirements import Requirement, Requirements
from studio_installer.model.tables import Rule, Smoke
from studio_installer.model.upgrade import Upgrade
from studio_installer.resolve.inputs import preferred_versions
from studio_installer.stages.work import changes_nothing, work_needed
from studio_installer.state.digests import resolution_digest
from support.values import GPU_BUILD, GPU_HOST, asking, dist, goal, healthy, shipped_tables, wheel

VENV = healthy("trainer")
GPU_VENV = healthy("trainer", host=GPU_HOST, build=GPU_BUILD)
HIDDEN_GPU = GPU_HOST._replace(env={"CUDA_VISIBLE_DEVICES": "-1"})
GAVE_UP = healthy("trainer", given_up=[Exclusion("extra", "unavailable", "no wheel")])
MISSING_FILE = Problem("missing-file", "trainer", "a.py is missing")


def work(current=VENV, names=("trainer",), **changes):
    changes.setdefault("host", current.machine)
    return work_needed(goal(*names, state=current.saved.state, **changes), current)


def needs(answer):
    flags = {name for name in ("resolve", "unproven", "save") if getattr(answer, name)}
    return flags | {problem.kind for problem in answer.problems}


def with_inventory(current=VENV, **fields):
    return current._replace(inventory=current.inventory._replace(**fields))


def with_state(current=VENV, **fields):
    return current._replace(
        saved=current.saved._replace(state=current.saved.state._replace(**fields))
    )


def with_stray(name, *dependencies):
    dists = VENV.inventory.dists | {name: dist(name)}
    return with_inventory(
        dists=dists, dependencies={name: tuple(Requirement(d, name) for d in dependencies)}
    )


def with_rows(**rows):
    tables = shipped_tables()
    return tables._replace(**{name: (*getattr(tables, name), row) for name, row in rows.items()})


SECRET_RULE = with_rows(rules=Rule("db", "r", env={"DB": "postgresql://me@localhost/runs"}))
SECRET_INDEX = Request(index_url="https://me:secret@example.com/simple")
CASES = {
    "healthy": (lambda: work(), set()),
    "never installed": (lambda: work(CurrentState(VENV.machine)), {"resolve", "unproven", "save"}),
    "a damaged file": (lambda: work(with_inventory(problems=(MISSING_FILE,))), {"missing-file"}),
    "damage that cannot be repaired": (
        lambda: work(
            with_state(with_inventory(problems=(MISSING_FILE,)), tolerated=(MISSING_FILE.key,))
        ),
        set(),
    ),
    "a component that is not installed": (
        lambda: work_needed(
            goal("trainer", state=VENV.saved.state)._replace(components={"studio-runtime": "1"}),
            VENV,
        ),
        {"missing-package", "save"},
    ),
    "one more requirement": (lambda: work(names=("trainer", "one")), {"resolve", "unproven"}),
    "--upgrade": (lambda: work(upgrade=True), {"resolve"}),
    "--deep": (lambda: work(deep=True), {"unproven"}),
    "another index": (
        lambda: work(request=Request(index_url="https://example.com")),
        {"resolve", "save"},
    ),
    "another folder": (lambda: work(request=Request(find_links=("/wheels",))), {"save"}),
    "another folder, after giving something up": (
        lambda: work(GAVE_UP, request=Request(find_links=("/wheels",))),
        {"resolve", "save"},
    ),
    "something given up, and nothing new": (lambda: work(GAVE_UP), set()),
    "credentials, which were not saved": (
        lambda: work(healthy("trainer", request=SECRET_INDEX), request=SECRET_INDEX),
        set(),
    ),
    "a variable with a user name": (
        lambda: work(healthy("trainer", tables=SECRET_RULE), tables=SECRET_RULE),
        set(),
    ),
    "a new variable": (lambda: work(tables=SECRET_RULE), {"unproven"}),
    "a new smoke script": (
        lambda: work(tables=with_rows(smokes=Smoke("mine", "a.py"))),
        {"unproven"},
    ),
    "an edited smoke script": (
        lambda: work(
            healthy("trainer", tables=with_rows(smokes=Smoke("mine", digest="old"))),
            tables=with_rows(smokes=Smoke("mine", digest="new")),
        ),
        {"unproven"},
    ),
    "a new pin": (
        lambda: work(tables=with_rows(rules=Rule("pin", "r", pin=("trainer<9",)))),
        {"resolve", "unproven"},
    ),
    "a new warning": (lambda: work(tables=with_rows(rules=Rule("warn", "r", warn="w"))), set()),
    "a state without a digest": (lambda: work(with_state(verified_digest="")), {"unproven"}),
    "something added to site-packages": (
        lambda: work(with_inventory(site_listing="other")),
        {"unproven"},
    ),
    "a stray package that is content": (lambda: work(with_stray("mine", "trainer")), set()),
    "a stray package that lacks another": (
        lambda: work(with_stray("mine", "absent")),
        {"unmet-dependency", "resolve"},
    ),
    "a stray package that a rule skips": (
        lambda: work(with_stray("xformers")),
        {"unwanted-package"},
    ),
    "a GPU was added": (lambda: work(host=GPU_HOST), {"wrong-build", "resolve", "unproven"}),
    "the GPU is away": (lambda: work(GPU_VENV, host=VENV.machine), set()),
    "the GPU is hidden": (lambda: work(GPU_VENV, host=HIDDEN_GPU), set()),
    "the GPU shows for the first time": (
        lambda: work(healthy("trainer", host=HIDDEN_GPU, build=GPU_BUILD), host=GPU_HOST),
        {"unproven"},
    ),
    "another backend is asked for": (
        lambda: work(GPU_VENV, request=Request(backend="cpu")),
        {"resolve", "unproven", "save"},
    ),
    "another Python": (
        lambda: work(host=VENV.machine._replace(python="3.13")),
        {"wrong-build", "resolve", "unproven"},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_work_that_is_needed(case):
    ask, expected = CASES[case]
    assert needs(ask()) == expected
    assert ask().is_needed == bool(expected)


def test_an_upgrade_changes_nothing_only_if_it_finds_the_same_packages():
    upgrading, answer = goal("trainer", state=VENV.saved.state, upgrade=True), work(upgrade=True)
    assert changes_nothing(answer.locked, answer, upgrading)
    newer = answer.locked._replace(packages=(wheel("trainer", "2.0"),))
    assert not changes_nothing(newer, answer, upgrading)
    assert not changes_nothing(answer.locked, answer._replace(unproven=True), upgrading)


def test_the_account_of_an_ssh_url_is_part_of_what_was_resolved():
    def digest(url):
        return resolution_digest(Plan(requirements=Requirements(asking("app", url=url))))

    assert digest("git+ssh://deploy@host/app") != digest("git+ssh://host/app")
    assert digest("git+https://token@host/app") == digest("git+https://host/app")


def test_an_upgrade_of_one_package_frees_only_that_one():
    current = healthy("trainer", "helper")
    wanted = goal("trainer", "helper", state=current.saved.state)
    upgrade = Upgrade(names=frozenset({"helper"}))
    wanted = wanted._replace(config=wanted.config._replace(upgrade=upgrade))
    assert work_needed(wanted, current).resolve
    assert preferred_versions(wanted, current).keys() & {"trainer", "helper"} == {"trainer"}
