"""A studio's pyproject.toml is the input: its dependencies, its [tool.uv], and our table."""

import json
import sys

import jsonschema
import pytest
import tomli

from studio_installer.model.project import ProjectCase, StudioTable
from studio_installer.project.option_keys import OPTION_KEYS
from studio_installer.util.schema import stored_fields
from support import wheels
from support.world import ROOT

FEATURES = """dependencies = ["core<2"]
[project.optional-dependencies]
ui = ["widgets"]
train = ["trainer"]
all = ["my-studio[ui,train]"]
[dependency-groups]
lint = ["linter"]
test = ["tester", { include-group = "lint" }]
dev = ["writer"]
"""
BUILDS = {"cpu": "2.10.0+cpu", "cuda": "2.9.1+cu128", "rocm": "2.11.0+rocm7.1"}
ARCHS = {"cpu": None, "cuda": "sm_89", "rocm": "gfx1100"}
CASES = """[project.optional-dependencies]
ui = ["widgets"]
radeon = ["amd-extra"]
[tool.studio-installer]
extras = ["ui"]
[[tool.studio-installer.case]]
when = { backend = "rocm", os = "linux" }
extras = ["radeon"]
requirements = ["requirements/amd.txt"]
[[tool.studio-installer.case]]
when = { variant = "cu130" }
requirements = ["requirements/cu130.txt"]
"""


def offer(folder, *pins):
    return [wheels.wheel(folder, *pin.split("==")) for pin in pins]


def studio(world, body="", **options):
    """Returns the options that install a project without torch."""
    folder = wheels.studio(world.root / "studio", body, **options)
    return ["--project", folder, "--no-torch", "--find-links", world.links]


def planned(world, *options):
    return world.run("plan", *options).packages


@pytest.fixture
def featured(world):
    offer(world.links, "core==1.0", "core==2.0", "widgets", "trainer", "linter", "tester", "writer")
    return studio(world, FEATURES)


def test_a_project_is_an_editable_with_the_features_asked_for(world, featured):
    world.run(*featured, "--extra", "ui", "--group", "test")
    names = ("my_studio", "core", "widgets", "tester", "linter")
    assert world.installed() == dict.fromkeys(names, "1.0")
    world.write("studio/src/my_studio/__init__.py", "ORIGIN = 'an edit'\n")
    assert world.evaluate("import my_studio; print(my_studio.ORIGIN)") == "an edit"
    assert "resolve" not in world.run().stages

    studio(world, FEATURES.replace("core<2", "core>=2"))
    assert world.run().packages["core"] == "2.0"


def test_an_extra_can_name_the_projects_other_extras(world, featured):
    assert {"widgets", "trainer"} <= planned(world, *featured, "--extra", "ALL").keys()


def test_a_pyproject_given_as_requirements_brings_its_dependencies_alone(world, featured):
    file = world.root / "studio/pyproject.toml"
    assert planned(world, "-r", file, *featured[2:]) == {"core": "1.0"}


@pytest.mark.parametrize(
    ("option", "name", "guess"),
    [
        ("--extra", "trian", "'train'"),
        ("--group", "tset", "'test'"),
        ("--extra", "lint", "--group"),
    ],
)
def test_a_misspelt_feature_gets_the_nearest_right_one(world, featured, option, name, guess):
    error = world.run("plan", *featured, option, name, exit=2).error
    assert name in error and guess in error


def test_a_misspelt_extra_of_an_editable_is_named(world, featured):
    run = world.run("plan", *world.asking("-e ./studio[trian]"), "--no-torch", exit=2)
    assert "trian" in run.error and "'train'" in run.error


def test_dynamic_dependencies_come_from_a_build(world):
    offer(world.links, "core==1.0", "core==2.0")
    world.run(*studio(world, dynamic=["core<2"]))
    assert world.installed() == {"my_studio": "1.0", "core": "1.0"}


def test_overrides_constraints_and_path_sources_hold(world):
    offer(world.links, "arrays==1.0", "arrays==2.0", "tables==1.0", "tables==2.0", "windowing")
    offer(world.links, "unasked", "scripts-lib==9.0")
    wheels.wheel(world.links, "core", requires=["arrays<2", "tables", "windowing"])
    wheels.studio(world.root / "studio/vendored", name="scripts-lib")
    body = """dependencies = ["core", "scripts-lib"]
[tool.uv]
override-dependencies = ["arrays>=2", "windowing; sys_platform == 'never'"]
constraint-dependencies = ["tables<2", "unasked<2"]
[tool.uv.sources]
scripts-lib = { path = "vendored" }"""
    world.run(*studio(world, body))
    expected = dict.fromkeys(("my_studio", "core", "tables", "scripts_lib"), "1.0")
    assert world.installed() == expected | {"arrays": "2.0"}


def test_of_a_strangers_project_only_the_sources_hold(world):
    offer(world.links, "scripts-lib==9.0", "arrays==1.0", "arrays==2.0")
    wheels.studio(world.root / "studio/vendored", name="scripts-lib")
    body = """dependencies = ["scripts-lib", "arrays"]
[tool.uv]
constraint-dependencies = ["arrays<2"]
[tool.uv.sources]
scripts-lib = { path = "vendored" }"""
    studio(world, body)
    run = world.run("plan", *world.asking("-e ./studio"), "--no-torch")
    assert (run.packages["scripts-lib"], run.packages["arrays"]) == ("1.0", "2.0")
    assert "constraint-dependencies" in run.said("warning")


@pytest.mark.parametrize("how", ["--project", "-e"])
def test_requires_python_holds_for_a_host_file_too(world, how):
    options = studio(world, 'requires-python = ">=3.10,<3.12"')
    options = options if how == "--project" else [*world.asking("-e ./studio"), "--no-torch"]
    error = world.run("plan", *options, *world.host(), "--no-resolve", exit=3).error
    assert "<3.12" in error and "3.11" in error


def own_index(world, body):
    server = world.serve()
    offer(world.general, "inner==9.0", "outer==1.0")
    offer(world.served / "own", "inner==1.0", "outer==2.0")
    index = f'[[tool.uv.index]]\nname = "own"\nurl = "{server.url}/own"\n'
    return server, studio(world, f'dependencies = ["inner", "outer"]\n{index}{body}')


def test_an_explicit_index_serves_only_what_is_bound_to_it(world):
    _, options = own_index(world, 'explicit = true\n[tool.uv.sources]\ninner = { index = "own" }')
    assert planned(world, *options).items() >= {"inner": "1.0", "outer": "1.0"}.items()


def test_the_first_index_with_a_name_is_the_only_one_even_when_it_is_down(world):
    server, options = own_index(world, "")
    assert planned(world, *options).items() >= {"inner": "1.0", "outer": "2.0"}.items()
    server.fault = lambda request: request.path.startswith("/own") and request.answer(503)
    world.run("plan", *options, exit=5, env={"PIP_RETRIES": "0"})


@pytest.fixture
def per_backend(world):
    server = world.serve()
    for version in (*BUILDS.values(), "2.13.0+cpu", "2.13.0+cu130", "2.13.0+rocm7.2"):
        wheels.torch(world.vendor / version.partition("+")[2], version)
    offer(world.general, *(f"for-{extra}" for extra in BUILDS))
    lines = ['dependencies = ["torch>=2.9"]', "[project.optional-dependencies]"]
    lines += [f'{extra} = ["torch=={BUILDS[extra]}", "for-{extra}"]' for extra in BUILDS]
    lines += ["[tool.uv]", 'conflicts = [[{extra = "cpu"}, {extra = "cuda"}, {extra = "rocm"}]]']
    sources = ", ".join(f'{{ index = "{extra}", extra = "{extra}" }}' for extra in BUILDS)
    lines += [f"sources.torch = [{sources}]"]
    for extra, version in BUILDS.items():
        url = f"{server.url}/whl/{version.partition('+')[2]}"
        lines += ["[[tool.uv.index]]", f'name = "{extra}"', f'url = "{url}"', "explicit = true"]
    return studio(world, "\n".join(lines))[:2]


@pytest.mark.parametrize("backend", BUILDS)
def test_the_hardware_chooses_the_extra_of_its_backend(world, per_backend, backend):
    run = world.run("plan", *per_backend, *world.host(ARCHS[backend]))
    assert run["torch"] == BUILDS[backend]
    assert [name for name in run.packages if name.startswith("for-")] == [f"for-{backend}"]


def test_a_named_extra_beats_the_hardware_and_two_conflict(world, per_backend):
    options = ["plan", *per_backend, *world.host("sm_89"), "--extra", "cpu"]
    assert world.run(*options)["torch"] == BUILDS["cpu"]
    assert "conflict" in world.run(*options, "--extra", "cuda", exit=2).error


@pytest.mark.parametrize(("arch", "variant"), [("sm_89", "cu128"), ("gfx1100", "rocm")])
def test_the_authors_torch_index_is_a_preference(world, arch, variant):
    body = """dependencies = ["torch==2.9.1"]
[tool.uv.sources]
torch = { index = "gpu" }
[[tool.uv.index]]
name = "gpu"
url = "https://download.pytorch.org/whl/cu128"
explicit = true"""
    run = world.run("plan", *studio(world, body)[:2], *world.host(arch), "--no-resolve")
    assert run["variant"].startswith(variant) and run["torch"].startswith("2.9.1+")


@pytest.mark.parametrize(
    ("arch", "added"), [("sm_89", {"for-cu130"}), ("gfx1100", {"amd-extra", "for-amd"})]
)
def test_each_case_that_holds_adds_to_the_table(world, arch, added):
    world.serve()
    for version in ("2.13.0+cu130", "2.13.0+rocm7.2"):
        wheels.torch(world.vendor / version.partition("+")[2], version)
    offer(world.general, "widgets", "amd-extra", "for-amd", "for-cu130")
    for name in ("amd", "cu130"):
        world.write(f"studio/requirements/{name}.txt", f"for-{name}\n")
    packages = planned(world, *studio(world, CASES)[:2], *world.host(arch))
    assert packages.keys() == {"torch", "my-studio", "widgets", *added}


def test_the_table_names_the_venv_and_a_command_that_must_work(world):
    code = "import os, sys; sys.exit(not os.path.exists('ready'))"
    body = f'[tool.studio-installer]\nvenv = ".venv"\nverify = ["python -c \\"{code}\\""]'
    options, env = studio(world, body), {"STUDIO_INSTALL_VENV": None}
    assert "ready" in world.run(*options, env=env, exit=7).error
    world.write("studio/ready", "")
    assert world.run(*options, env=env)["venv"] == str(world.root / "studio/.venv")


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ('[tool.studio-installer]\nextra = ["ui"]', "'extras'"),
        ('[tool.studio_installer]\nvenv = "x"', "studio-installer"),
        ('[tool.studio-installer]\nextras = ["ui"]', "no extra 'ui'"),
        ("[tool.studio-installer]\nformat = 2", "newer"),
        ('[[tool.studio-installer.case]]\nwhen = { backnd = "rocm" }', "'backend'"),
        ('[dependency-groups]\na = [{ include-group = "a" }]', "cycle"),
        ('[tool.uv.sources]\ncore = { index = "nowhere" }', "nowhere"),
        ('requires-python = "3.11"', "requires-python"),
    ],
)
def test_a_mistake_in_the_file_is_named(world, body, named):
    assert named in world.run("plan", *studio(world, body), "--no-resolve", exit=2).error


def test_the_schema_for_editors_has_the_keys_that_are_read():
    schema = json.loads((ROOT / "docs/project.schema.json").read_text())
    keys = {field.key for field in stored_fields(StudioTable)}
    assert schema["properties"].keys() == {*keys, *OPTION_KEYS, "format"}
    assert schema["properties"]["case"]["items"]["properties"].keys() == set(ProjectCase._fields)
    jsonschema.validate(tomli.loads(CASES)["tool"]["studio-installer"], schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"extra": ["ui"]}, schema)


@pytest.mark.thorough
def test_a_bundle_of_a_project_needs_neither_its_folder_nor_an_index(world, featured):
    world.keep_tools_wheels()
    world.run("bundle", world.root / "bundle", *featured, "--extra", "ui")
    for name in ("studio", "links"):
        (world.root / name).rename(world.root / f"{name}-gone")
    world.run(script=world.root / "bundle/install.py", python=sys.executable)
    assert world.evaluate("import my_studio, widgets, core; print(core.VERSION)") == "1.0"


def test_an_empty_pyproject_is_refused(world):
    folder = world.write("studio/pyproject.toml", "").parent
    assert "declares no project" in world.run("plan", "--project", folder, exit=2).error


def test_explain_says_why_a_project_is_not_installed_itself(world):
    options = studio(world, "[tool.uv]\npackage = false\n")
    said = world.text("explain", "my-studio", *options)
    assert "Only its dependencies are installed" in said and "--add" not in said


def test_of_two_extras_for_one_backend_the_named_one_wins_and_the_run_says_so(world):
    body = """[project.optional-dependencies]
serving = ["server", "torch"]
cuda = ["my-studio[serving]", "trainer", "torch"]
[tool.uv.sources]
torch = [{ index = "gpu", extra = "serving" }, { index = "gpu", extra = "cuda" }]
[[tool.uv.index]]
name = "gpu"
url = "https://download.pytorch.org/whl/cu128"
explicit = true"""
    run = world.run("plan", *studio(world, body)[:2], *world.host("sm_89"), "--no-resolve")
    assert "trainer" in run.packages
    assert "extra 'cuda' is chosen for cuda. You may pass --extra serving" in run.said("decision")


@pytest.mark.parametrize(("of_rocm", "version"), [("house", "1.0"), ("partner", None)])
def test_a_backend_without_an_extra_takes_no_bound_package_from_elsewhere(world, of_rocm, version):
    server = world.serve()
    wheels.torch(world.vendor / "cpu")
    offer(world.general, "summit==9.0")
    offer(world.served / "house", "summit")
    body = (
        '[project.optional-dependencies]\ncuda = ["torch", "summit"]\nrocm = ["torch", "summit"]\n'
    )
    body += '[tool.uv.sources]\nsummit = [{ index = "house", extra = "cuda" }, '
    body += f'{{ index = "{of_rocm}", extra = "rocm" }}]\n'
    for name in ("house", "partner"):
        body += (
            f'[[tool.uv.index]]\nname = "{name}"\nurl = "{server.url}/{name}"\nexplicit = true\n'
        )
    run = world.run("plan", *studio(world, body)[:2], *world.host())
    assert run.packages.get("summit") == version and "no extra for cpu" in run.said("warning")


@pytest.mark.parametrize("how", [[], ["--no-resolve"]])
def test_a_torch_pin_in_a_case_about_the_build_holds(world, how):
    world.serve()
    for version in ("2.12.0+cu130", "2.13.0+cu130"):
        wheels.torch(world.vendor / "cu130", version)
    world.write("studio/new.txt", "torch==2.12.0+cu130")
    world.write("studio/old.txt", "torch==2.9.1+cu126")
    body = ""
    for toolkit, file in {">=13": "new.txt", "<13": "old.txt"}.items():
        body += f'[[tool.studio-installer.case]]\nwhen.toolkit = "{toolkit}"\n'
        body += f'requirements = ["{file}"]\n'
    run = world.run("plan", *studio(world, body)[:2], *world.host("sm_89"), *how)
    assert run["torch"] == "2.12.0+cu130"
