"""Poetry's table is read as poetry-core reads it. Other tools' files are named as such."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet
from poetry.core.constraints.version import Version, parse_constraint

from studio_installer.project.poetry import specifier_of
from support import wheels

VERSIONS = st.lists(st.integers(0, 3), min_size=1, max_size=3).map(
    lambda numbers: ".".join(map(str, numbers))
)
CLAUSES = st.one_of(
    st.tuples(st.sampled_from(["^", "~", "", "==", ">=", ">= ", "<", "<=", ">", "!="]), VERSIONS),
    st.tuples(VERSIONS, st.just(".*")),
    st.tuples(st.just("~="), VERSIONS, st.just(".1")),
    st.just(("*",)),
).map("".join)


@given(st.lists(CLAUSES, min_size=1, max_size=2), st.sampled_from([",", ", ", " "]))
def test_a_constraint_allows_the_versions_that_poetry_allows(clauses, separator):
    constraint = separator.join(clauses)
    ours, theirs = SpecifierSet(specifier_of(constraint, "")), parse_constraint(constraint)
    for version in (f"{a}.{b}.{c}" for a in range(5) for b in range(5) for c in (0, 1, 4)):
        assert ours.contains(version) == theirs.allows(Version.parse(version)), version


LEGACY = """[tool.poetry]
name = "My_Studio"
package-mode = false
[tool.poetry.dependencies]
python = ">=3.9,<3.9.7 || >3.9.7,<3.13"
core = "^1.2"
arrays = [{ version = "~1.0", python = "<3.10" }, { version = "2.*", python = "^3.10" }]
windowing = { version = "*", platform = "win32" }
widgets = { version = "1.0", optional = true, extras = ["dark"] }
[tool.poetry.extras]
ui = ["widgets"]
[tool.poetry.group.test.dependencies]
tester = ">=3"
[build-system]
requires = ["poetry-core"]
build-backend = "poetry.core.masonry.api"
"""


def planning(world, text):
    folder = world.write("studio/pyproject.toml", text).parent
    return ["plan", "--project", folder, "--no-torch"]


def test_poetrys_dependencies_extras_groups_and_pythons_hold_without_a_build(world):
    command = [*planning(world, LEGACY), "--no-resolve"]
    expected = {"core": "<2,>=1.2", "arrays": "==2.*"}
    assert world.run(*command, *world.host()).packages == expected
    more = world.run(*command, *world.host(), "--extra", "ui", "--group", "test").packages
    assert more == expected | {"widgets": "==1.0", "tester": ">=3"}
    assert "<3.13" in world.run(*command, *world.host(python="3.13"), exit=3).error


@pytest.mark.parametrize(
    ("priority", "entry", "others"),
    [
        ("explicit", '{ source = "House" }', "9.0"),
        ("supplemental", '"*"', "1.0"),
        ("primary", '"*"', "1.0"),
    ],
)
def test_poetrys_sources_hold(world, priority, entry, others):
    server = world.serve()
    for name in ("inner", "outer"):
        wheels.wheel(world.general, name, "9.0")
        wheels.wheel(world.served / "house", name)
    text = '[project]\nname = "studio"\nversion = "1"\ndependencies = ["inner", "outer"]\n'
    text += f'[[tool.poetry.source]]\nname = "House"\nurl = "{server.url}/house"\n'
    text += f'priority = "{priority}"\n[tool.poetry.dependencies]\ninner = {entry}\n'
    assert world.run(*planning(world, text)).packages == {"inner": "1.0", "outer": others}


@pytest.mark.parametrize(("python", "status"), [("3.10", 0), ("3.11", 3), ("3.12", 0), ("3.13", 3)])
def test_each_alternative_of_poetrys_pythons_counts(world, python, status):
    command = planning(world, LEGACY.replace(">=3.9,<3.9.7 || >3.9.7,<3.13", "~3.10 || ~3.12"))
    world.run(*command, "--no-resolve", *world.host(python=python), exit=status)


def test_a_table_that_is_left_over_from_poetry_limits_no_version(world):
    folder = wheels.studio(
        world.root / "studio",
        'dependencies = ["core>=2"]\n[tool.poetry.dependencies]\ncore = "^1.0"',
    )
    assert world.run("plan", "--project", folder, "--no-resolve").packages["core"] == ">=2"


def test_a_poetry_lock_beside_the_project_is_named(world):
    world.write("studio/poetry.lock", "")
    run = world.run(*planning(world, LEGACY), "--no-resolve", *world.host())
    assert "poetry export" in run.said("warning")


@pytest.mark.parametrize(
    ("option", "name", "said"),
    [
        ("-r", "environment.yml", "conda"),
        ("-r", "gpu.yaml", "conda"),
        ("-r", "pixi.toml", "pixi"),
        ("-r", "poetry.lock", "poetry export"),
        ("--lock", "poetry.lock", "poetry export"),
        ("--lock", "Pipfile.lock", "pipenv requirements"),
        ("--project", "environment.yml", "conda"),
        ("--project", "pixi.toml/..", "pixi"),
        ("-r", "setup.py", "--project"),
    ],
)
def test_another_tools_file_is_named_with_what_to_do(world, option, name, said):
    path = world.write(f"studio/{name.removesuffix('/..')}", "name: study\n")
    given = path.parent if name.endswith("..") else path
    error = world.run("plan", option, given, "--no-resolve", exit=2).error
    assert path.name in error and said in error


HEAD = '[project]\nname = "studio"\nversion = "1"\n'


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (HEAD + 'dependancies = ["core"]', "Did you mean 'dependencies'"),
        (HEAD + 'install_requires = ["core"]', "Did you mean 'dependencies'"),
        (HEAD + 'requires_python = ">=3"', "Did you mean 'requires-python'"),
        (HEAD + "[project.optional_dependencies]", "Did you mean 'optional-dependencies'"),
        (HEAD + '[project.urls]\ndependencies = ["core"]', "under [project.urls]"),
        (HEAD + '[[tool.uv.index]]\nurl = "x"\ndependencies = ["core"]', "under [tool.uv.index]"),
        (HEAD + '[tool.ruff]\nrequires-python = ">=3"', "under [tool.ruff]"),
        (HEAD + '[optional-dependencies]\nui = ["core"]', "[project.optional-dependencies]"),
        ('dependencies = ["core"]\n' + HEAD, "outside [project]"),
        ('[project]\nname = "My Café"\nversion = "1"', "is not a valid name"),
    ],
)
def test_a_misspelt_or_misplaced_key_of_the_project_is_an_error(world, text, said):
    assert said in world.run(*planning(world, text), "--no-resolve", exit=2).error


def test_a_key_that_decides_nothing_or_is_another_tools_own_is_no_error(world):
    text = HEAD + 'homepage = "x"\n[tool.hatch.envs.test]\ndependencies = ["tester"]'
    assert world.run(*planning(world, text), "--no-resolve").packages == {}
