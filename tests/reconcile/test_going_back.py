"""An old stack goes back to the day of its publication together, and then comes forward."""

import datetime

import pytest

from studio_installer.model.packages import PackageFile
from studio_installer.reconcile.going_back import release_as_of
from support.wheels import offer

DAYS = {"0": "2024-03-01", "1": "2024-01-01", "2": "2024-05-01", "3": "2025-09-01"}
VERSIONS = ("1.0", "1.1", "2.0", "3.0", "3.1")


@pytest.fixture
def dated(world):
    """An index on which the major version of each release tells its day."""
    world.server = world.serve()
    world.server.day_of = lambda name, version: DAYS[version[0]]
    return world


def old_stack(world, needed, imported=(), unused=(), works_below=2):
    """`pipelines` 0.9 works only if all that it `needed` is old. Its error points at none."""
    for name in (*needed, *imported, *unused):
        offer(world.general, name, {version: f"FORMAT = {version[0]}" for version in VERSIONS})
    code = "".join(f"import {name}\n" for name in (*needed, *imported))
    code += (
        f"def load(parts): assert all(part.FORMAT < {works_below} for part in parts)\n"
        f"load([{', '.join(needed)}])"
    )
    offer(
        world.general, "pipelines", {"0.9": code, "3.0": ""}, requires=[*needed, *imported, *unused]
    )


def install(world, *lines, **options):
    return world.run(*world.asking("pipelines==0.9", *lines), "--no-torch", **options)


def held(run):
    return {item["name"]: item["version"] for item in run["held"]}


def test_holds_that_depend_on_each_other_are_found_and_the_rest_comes_forward(dated):
    old_stack(dated, ["hub", "models"], imported=["colours"], unused=[f"aid{n}" for n in range(9)])
    run = install(dated)
    assert held(run) == {"hub": "1.1", "models": "1.1"}
    assert {run.packages[name] for name in ("colours", "aid0", "aid8")} == {"3.1"}
    assert "as of 2024-03-01, when pipelines 0.9 was published" in run.said("decision")
    assert not dated.evaluate("import pipelines") and not dated.run()["changed"]


@pytest.mark.thorough
def test_a_package_in_the_way_of_a_conflict_comes_only_a_little_later(dated):
    old_stack(dated, ["hub", "models"], works_below=3)
    offer(dated.general, "models", {"1.1": "FORMAT = 1", "1.0": "FORMAT = 1"}, requires=["hub>=2"])
    assert held(install(dated))["hub"] == "2.0"


@pytest.mark.thorough
def test_a_package_without_a_wheel_for_this_python_then_gets_its_first_one(dated):
    old_stack(dated, ["hub", "models"], works_below=3)
    for path in dated.general.glob("hub-1.*"):
        path.rename(path.with_name(path.name.replace("py3-none", "cp38-cp38")))
    assert held(install(dated)) == {"hub": "2.0", "models": "1.1"}


@pytest.mark.thorough
def test_what_is_never_held_stays_and_the_search_says_so_and_stops(dated):
    old_stack(dated, ["certifi", "models"])
    error = install(dated, exit=7).error
    assert error.count("did not mend it: all packages as of 2024-03-01") == 1
    assert "published.\n" in error


@pytest.mark.thorough
def test_a_file_without_a_date_takes_that_of_its_twin(dated):
    old_stack(dated, ["hub", "models"])
    for path in dated.general.glob("*.whl"):
        (dated.links / path.name).write_bytes(path.read_bytes())
    assert held(install(dated)) == {"hub": "1.1", "models": "1.1"}


@pytest.mark.thorough
def test_a_file_that_is_refused_does_not_cost_the_whole_day(dated):
    old_stack(dated, ["hub", "models"])
    dated.server.fault = lambda request: "hub-1.1" in request.path and request.answer(403)
    assert held(install(dated)) == {"hub": "1.0", "models": "1.1"}


def test_a_newest_release_that_is_broken_by_itself_is_still_stepped_back(dated):
    offer(dated.general, "tuner", {"2.0": "", "3.0": "1 / 0"})
    assert held(dated.run(*dated.asking("tuner"), "--no-torch")) == {"tuner": "2.0"}


@pytest.mark.parametrize(
    ("day", "release"), [("2024-02-01", "1.1.1"), ("2024-06-01", "2.0"), ("2020-01-01", "1.1.1")]
)
def test_the_release_of_a_day(day, release):
    times = {"2.0": "2024-06-01T23:00:00Z", "1.2": None, "1.1.1": "2024-01-09", "1.1": "2024-01-01"}
    files = [PackageFile("a", version, "", "", upload_time=time) for version, time in times.items()]
    assert release_as_of(datetime.date.fromisoformat(day), files) == release


@pytest.mark.thorough
def test_a_dependency_is_not_driven_back_years_for_the_sake_of_its_own(dated):
    old_stack(dated, ["files", "models"], works_below=3)
    dated.server.day_of = lambda name, version: (
        "2019-01-01" if (name, version) == ("tables", "0.1") else DAYS[version[0]]
    )
    offer(dated.general, "tables", {"0.1": "1 / 0"}, requires=["files"])
    offer(dated.general, "tables", {"1.0": ""}, requires=["files<1.1"])
    offer(dated.general, "tables", {"3.0": ""})
    offer(dated.general, "models", {"1.1": "import tables\nFORMAT = 1"}, requires=["tables"])
    assert held(install(dated)).keys() == {"files", "models"}


@pytest.mark.thorough
def test_each_hold_has_the_reason_of_the_failure_that_blamed_it(dated):
    offer(dated.general, "hub", {"1.0": "def fetch(): pass", "3.0": "def errors(): pass"})
    offer(dated.general, "adapters", {"1.0": "", "3.0": "from hub import errors"})
    code = "from hub import fetch\nimport adapters"
    offer(dated.general, "pipelines", {"0.9": code}, requires=["hub", "adapters"])
    reasons = {item["name"]: item["reason"] for item in install(dated)["held"]}
    assert "'fetch'" in reasons["hub"] and "'errors'" in reasons["adapters"]


@pytest.mark.thorough
def test_a_release_with_a_local_label_goes_back_too(dated):
    old_stack(dated, ["hub", "models"])
    offer(dated.general, "kernels", {"1.0+cpu": "", "3.0+cpu": ""})
    assert held(install(dated, "kernels")) == {"hub": "1.1", "models": "1.1"}


def test_a_first_resolution_drives_no_dependency_back_years_either(dated):
    offer(dated.general, "hub", dict.fromkeys(VERSIONS, ""))
    offer(dated.general, "models", {"1.0": ""}, requires=["hub"])
    offer(dated.general, "models", {"3.0": ""}, requires=["hub<2"])
    offer(dated.general, "tuner", {"3.0": ""}, requires=["hub", "models"])
    run = dated.run("plan", *dated.asking("hub", "tuner"), "--no-torch")
    assert run.packages["hub"] == "3.1"
    run = dated.run("plan", *dated.asking("tuner"), "--no-torch")
    assert (run.packages["models"], run.packages["hub"]) == ("3.0", "1.1")


@pytest.mark.parametrize(
    ("once_brought", "holds"),
    [(["webkit"], {"files": "1.0"}), pytest.param([], {}, marks=pytest.mark.thorough)],
)
def test_an_optional_package_that_a_dependency_once_brought_along_comes_back(
    dated, once_brought, holds
):
    offer(dated.general, "webkit", {"1.0": ""})
    offer(dated.general, "files", {"1.0": ""}, requires=once_brought)
    offer(dated.general, "files", {"3.0": ""})
    lazy = "def __getattr__(name):\n if name == 'Demo': import webkit\n else: raise AttributeError"
    requires = ["files", 'webkit; extra == "demos"']
    offer(dated.general, "pipelines", {"0.9": lazy, "3.0": ""}, requires=requires)
    rules = dated.rules('[[use]]\nid = "pipelines"\nnames = ["pipelines:Demo"]')
    run = dated.run(*dated.asking("pipelines==0.9"), "--no-torch", *rules)
    assert held(run) == holds and ("webkit" in run.packages) == bool(holds)
    assert ("Trying" in run.said("decision")) == bool(holds)
