"""Each setting of the pinned uv is honoured, known to be harmless, or refused."""

import re
import subprocess

import pytest
import uv

from studio_installer.model.sources import DEFAULT_INDEX
from studio_installer.requirements import uv_keys
from support import wheels
from support.projects import run_uv, synced_by_uv, write_project
from support.world import WINDOWS


def complaints_about(tmp_path, text):
    (tmp_path / "pyproject.toml").write_text(f'[project]\nname = "a"\nversion = "1"\n{text}')
    command = [uv.find_uv_bin(), "cache", "dir"]
    return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("keys", "as_a_list", "with_key"),
    [
        (uv_keys.SETTINGS, "[tool]\nuv = []", "[tool.uv]\n{} = 1979-05-27"),
        (uv_keys.INDEX, "[tool.uv]\nindex = [[]]", "[[tool.uv.index]]\n{} = 7"),
    ],
)
def test_our_list_is_uvs_own(tmp_path, keys, as_a_list, with_key):
    """uv prints no list. But it tells how many keys a table has, and whether it knows each."""

    def is_known(key):
        said = complaints_about(tmp_path, with_key.format(key))
        return f"unknown setting `tool.uv.{key}`" not in said and "missing field `url`" not in said

    count = re.search(r"with (\d+) elements", complaints_about(tmp_path, as_a_list))[1]
    assert len(keys.all) == len(set(keys.all)) == int(count)
    assert [key for key in (*keys.all, "made-up") if not is_known(key)] == ["made-up"]


def test_every_variable_for_indexes_in_uvs_help_is_listed(world):
    section = run_uv(world, world.root, "help", "lock").stdout.partition("Index options:")[2]
    variables = re.findall(r"env: `?(UV_\w+)", re.split(r"(?m)^\w+ options:", section)[0])
    assert "UV_INDEX" in variables and set(variables) <= set(uv_keys.INDEX_VARIABLES.all)


def planning(world, dependencies, **settings):
    settings = {key.replace("_", "-"): value for key, value in settings.items()}
    folder = write_project(world.root / "studio", "studio", dependencies, uv=settings)
    return ["plan", "--project", folder, "--no-torch"]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("resolution", "lowest"),
        ("upgrade-package", ["core<2"]),
        ("require-build-hashes", True),
        ("proxy-index", [{"url": "https://proxy.invalid", "proxy-for": "house"}]),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused(world, key, value):
    assert key in world.run(*planning(world, [], **{key: value}), "--no-resolve", exit=2).error


def test_a_key_that_uv_does_not_know_gets_a_warning_and_a_harmless_one_none(world):
    command = planning(world, [], overide_dependencies=[], link_mode="copy", resolution="highest")
    [warning] = world.run(*command, "--no-resolve").said("warning").splitlines()
    assert "Did you mean 'override-dependencies'" in warning


@pytest.fixture
def server(world):
    server = world.serve()
    server.day_of = lambda name, version: f"202{version[0]}-01-01"
    wheels.wheel(world.general, "core", "1.0", requires=["arrays<2", "colours"])
    for version in ("1.0", "2.0", "3.0rc1"):
        wheels.wheel(world.general, "arrays", version)
        wheels.wheel(world.served / "house", "inner", version)
    wheels.wheel(world.general, "colours")
    return server


OF_CORE = {"package": {"name": "core"}}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"override_dependencies": [OF_CORE | {"dependencies": ["arrays==2"]}]}, {"arrays": "2.0"}),
        ({"exclude_dependencies": [OF_CORE | {"dependencies": ["colours"]}]}, {"colours": None}),
        (
            {"dependency_metadata": [{"name": "core", "requires-dist": ["arrays<3"]}]},
            {"arrays": "2.0", "colours": None},
        ),
        (
            {"override_dependencies": ["arrays"], "prerelease_package": {"arrays": "allow"}},
            {"arrays": "3.0rc1"},
        ),
    ],
)
def test_a_setting_of_the_resolver_gives_what_uv_gives(world, server, settings, expected):
    ours = world.run(*planning(world, ["core"], **settings)).packages
    assert ours == synced_by_uv(world, world.root / "studio")
    assert {name: ours.get(name) for name in expected} == expected


@pytest.mark.parametrize(
    ("own", "version"),
    [
        ({}, "1.0"),
        ({"exclude-newer": False}, "2.0"),
        ({"exclude-newer-package": {"inner": "2022-06-01"}}, "2.0"),
    ],
)
def test_an_index_can_have_its_own_cutoff(world, server, own, version):
    index = [{"url": f"{server.url}/house"} | own]
    command = planning(world, ["inner"], exclude_newer="2021-06-01", index=index)
    assert world.run(*command).packages["inner"] == version


@pytest.mark.parametrize("tool", ["UV_INDEX", "POETRY_HTTP_BASIC"])
def test_a_projects_index_takes_its_credentials_from_variables(world, server, tool):
    server.fault = lambda request: (
        request.path.startswith("/house")
        and request.headers.get("Authorization") != "Basic bWU6aHVudGVyMjIyMg=="
        and request.answer(401)
    )
    index = [{"name": "our-house", "url": f"{server.url}/house"}]
    command = planning(world, ["inner"], index=index)
    env = {f"{tool}_OUR_HOUSE_USERNAME": "me", f"{tool}_OUR_HOUSE_PASSWORD": "hunter2222"}
    run = world.run(*command, env=env)
    assert run.packages["inner"] == "2.0" and "hunter2222" not in run.text


@pytest.mark.parametrize(("ignored", "status"), [([], 5), ([401], 0)])
def test_an_index_may_say_by_another_status_that_it_lacks_a_package(world, server, ignored, status):
    server.fault = lambda request: request.path.startswith("/house") and request.answer(401)
    index = [{"url": f"{server.url}/house", "ignore-error-codes": ignored}]
    world.run(*planning(world, ["colours"], index=index), exit=status)


def test_a_package_that_is_bound_to_the_default_index_comes_from_no_other(world, server):
    wheels.wheel(world.served / "house", "colours", "9.0")
    public = {"name": "public", "url": DEFAULT_INDEX, "explicit": True}
    index, sources = [{"url": f"{server.url}/house"}, public], {"colours": {"index": "public"}}
    run = world.run(*planning(world, ["colours"], index=index, sources=sources))
    assert run.packages["colours"] == "1.0"


@pytest.mark.parametrize("place", ["home/.config/uv/uv.toml", "uv.toml"])
def test_the_safeguards_of_the_users_uv_toml_or_of_one_above_the_project_hold(world, server, place):
    env = {"UV_CONFIG_FILE": world.root / place} if WINDOWS and "home" in place else {}
    world.write(place, 'exclude-newer = "2021-06-01"')
    assert world.run(*planning(world, ["arrays"]), env=env).packages["arrays"] == "1.0"
    world.write(place, 'resolution = "lowest"')
    assert "resolution" in world.run(*planning(world, ["arrays"]), env=env, exit=2).error


def test_uvs_variable_for_folders_of_wheels_holds(world):
    wheels.wheel(world.links, "core")
    env = {"UV_FIND_LINKS": world.links}
    assert world.run(*planning(world, ["core"]), env=env).packages["core"] == "1.0"


def test_a_build_gets_the_projects_config_settings(world):
    before = "assert _[0] == {'speed': 'high', 'colour': 'red'}, _"
    wheels.sdist(world.links, world.root / "scratch", "kernels", before=before)
    body = 'dependencies = ["kernels"]\n[tool.uv]\nconfig-settings = { speed = "high" }\n'
    body += 'config-settings-package = { kernels = { colour = "red" } }'
    folder = wheels.studio(world.root / "studio", body)
    world.run("--project", folder, "--no-torch", "--find-links", world.links)
    assert "kernels" in world.installed()


def test_stated_metadata_spares_the_build_of_a_package_by_url(world):
    archive = wheels.setup_py_sdist(world.links, "kernels", "raise SystemExit('no compiler')")
    stated = [{"name": "kernels", "version": "1.0"}]
    command = planning(world, [f"kernels @ {archive.as_uri()}"], dependency_metadata=stated)
    assert world.run(*command).packages["kernels"] == "1.0"


@pytest.mark.parametrize(
    "settings",
    [
        {"override_dependencies": 3},
        {"override_dependencies": [OF_CORE | {"dependencies": ["a b"]}]},
        {"dependency_metadata": [{"name": "core", "version": "one"}]},
        {"sources": {"core": {"git": "http://[x"}}},
        {"sources": {"core": {"path": "a\0"}}},
        {"default_groups": ["nowhere"]},
    ],
)
def test_a_malformed_setting_is_an_error_that_names_the_file(world, settings):
    assert "pyproject.toml" in world.run(*planning(world, ["core"], **settings), exit=2).error
