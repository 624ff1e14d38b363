"""A name belongs to the index that the user named for it, wherever they named it."""

import base64
import shutil

import pytest

from studio_installer.index.settings import settings_for
from studio_installer.model.inputs import Inputs
from studio_installer.model.request import Request
from studio_installer.model.sources import DEFAULT_INDEX
from support import wheels
from support.server import Index
from support.wheels import offer
from support.world import thorough

NO_RETRIES = {"PIP_RETRIES": "0"}


@pytest.fixture
def company(world):
    """The server of a private `acme` 1.0. The general index has a stranger's 9.0, and `demo`."""
    world.public, server = world.serve(), Index(world.served)
    world.servers.append(server)
    server.folder, server.index = world.served / "private", f"{server.url}/private"
    offer(server.folder, "acme", {"1.0": "WHOSE = 'ours'"})
    offer(world.general, "acme", {"9.0": "WHOSE = 'theirs'"})
    wheels.wheel(world.general, "demo")
    return server


def run(world, *lines, command="install", more=(), **options):
    return world.run(command, *world.asking(*lines), "--no-torch", *more, **options)


def project(world, uv="", folder="studio", needs="acme"):
    text = f'[project]\nname = "{folder[-3:]}"\nversion = "1"\ndependencies = ["{needs}"]\n{uv}'
    return world.write(f"{folder}/pyproject.toml", text).parent


def name_index(world, place, url):
    """Returns the options that ask for acme, with an index named in some place."""
    table = f'[[tool.uv.index]]\nurl = "{url}"\n'
    if place == "file":
        return world.asking(f"--extra-index-url {url}", "acme")
    if place == "line":
        return world.asking(f"acme --index-url {url}")
    if place == "flag":
        return [*world.asking("acme"), "--extra-index-url", url]
    if place == "project":
        return ["--project", project(world, table)]
    if place == "workspace":
        project(world, f'{table}[tool.uv.workspace]\nmembers = ["app"]', needs="demo")
        return ["--project", project(world, folder="studio/app")]
    if place == "folder":
        folder = wheels.studio(world.root / "lib", f'dependencies = ["acme"]\n{table}', name="lib")
        return world.asking(f"-e {folder}")
    if place.endswith("uv.toml"):
        world.write(place, f'[[index]]\nurl = "{url}"')
        return ["--project", project(world)]
    world.env[place] = f"company={url}" if place == "UV_INDEX" else url
    return world.asking("acme")


PLACES = [
    *("file", "line", "project", "PIP_EXTRA_INDEX_URL", "UV_INDEX", "uv.toml"),
    *thorough("flag", "workspace", "folder", "studio/uv.toml", "UV_DEFAULT_INDEX"),
]


@pytest.mark.parametrize("place", PLACES)
def test_a_private_name_comes_from_its_index_and_from_no_other_while_that_is_down(
    world, company, place
):
    world.env["UV_CONFIG_FILE"] = world.write("uv.toml", "")
    options = ["plan", "--no-torch", *name_index(world, place, company.index)]
    assert world.run(*options).packages["acme"] == "1.0"
    company.fault = lambda request: request.answer(503)
    assert "--index-strategy" in world.run(*options, env=NO_RETRIES, exit=5).error


@pytest.mark.parametrize("status", [401, *thorough(403)])
def test_a_refused_password_ends_a_resolution_but_no_repair(world, company, status):
    run(world, f"--extra-index-url {company.index}", "acme")
    company.fault = lambda request: request.answer(status)
    assert "requirements.txt, line 1" in world.run("--add", "demo", exit=5).error
    shutil.rmtree(world.site / "acme")
    assert world.run()["changed"] == ["acme"]


def test_the_public_index_as_the_extra_one_does_not_outrank_a_private_main_one(world, company):
    pip = {"index-url": company.index, "extra-index-url": DEFAULT_INDEX}
    settings = settings_for(Request(), Inputs(), pip, {})
    assert [index.source.url for index in settings.own_indexes] == [company.index]
    assert settings.general_index.url == DEFAULT_INDEX


@pytest.mark.parametrize(("has_hashes", "version"), [(True, "2.0"), (False, "1.0")])
def test_a_mirror_merges_for_the_names_that_it_mirrors(world, company, has_hashes, version):
    shutil.copy(next(world.general.glob("demo-*")), company.folder)
    wheels.wheel(world.general, "demo", "2.0")
    company.hashes = has_hashes
    found = run(world, f"--extra-index-url {company.index}", "demo", "acme", command="plan")
    assert found.packages == {"demo": version, "acme": "1.0"}


def test_a_mirror_does_not_hide_a_private_index_behind_it(world, company):
    shutil.copytree(world.general, world.served / "mirror")
    lines = [f"--extra-index-url {company.url}/{folder}" for folder in ("mirror", "private")]
    assert run(world, *lines, "acme", command="plan").packages["acme"] == "1.0"


def test_a_vendors_index_and_a_folder_merge_and_may_be_down(world, company):
    wheels.wheel(world.vendor / "cpu", "demo", "0.1")
    wheels.wheel(world.root / "on-disk/demo", "demo", "0.2")
    vendor = f"--extra-index-url {world.public.url}/whl/cpu"
    lines = [vendor, f"--extra-index-url {world.root / 'on-disk'}", "demo"]
    assert run(world, *lines, command="plan").packages["demo"] == "1.0"
    world.public.fault = lambda request: request.path.startswith("/whl") and request.answer(503)
    assert "Going on without" in run(world, *lines, command="plan", env=NO_RETRIES).said("warning")


@pytest.mark.parametrize(
    ("strategy", "line", "version"),
    [
        ("unsafe-best-match", "acme", "9.0"),
        ("unsafe-first-match", "acme", "1.0"),
        ("unsafe-first-match", "acme>1", "9.0"),
    ],
)
def test_the_unsafe_strategies_look_past_the_first_index(world, company, strategy, line, version):
    more = ["--extra-index-url", company.index, "--index-strategy", strategy]
    assert run(world, line, command="plan", more=more).packages["acme"] == version


def test_a_conflict_that_the_rule_causes_says_so(world, company):
    error = run(world, f"--extra-index-url {company.index}", "acme>1", exit=4).error
    assert f"acme comes only from {company.index}" in error and "--index-strategy" in error


@pytest.mark.parametrize(
    ("option", "version"),
    [
        ("--extra-index-url", "9.0"),
        ("--index-url", "1.0"),
        *thorough(("--extra-index-url", "1.0"), ("--index-url", "9.0")),
    ],
)
def test_a_strangers_package_goes_once_the_right_index_is_named(world, company, option, version):
    offer(company.folder, "acme", {version: "WHOSE = 'ours'"})
    run(world, "acme")
    world.asking(f"{option} {company.index}", "acme")
    assert "outdated" in world.run("check", exit=1).kinds
    assert world.run()["changed"] == ["acme"]
    assert world.evaluate("import acme; print(acme.WHOSE)") == "ours"
    assert "resolve" not in world.run().stages


def test_a_shell_that_lacks_the_variable_keeps_the_private_package(world, company):
    run(world, "acme", env={"PIP_EXTRA_INDEX_URL": company.index})
    assert world.run("--add", "demo").packages["acme"] == "1.0"


@pytest.mark.thorough
def test_offline_a_private_name_is_not_taken_from_what_is_cached_of_the_general_index(
    world, company
):
    run(world, "acme", more=["--venv", world.root / "other"])
    lines = [f"--extra-index-url {company.index}", "acme"]
    run(world, *lines)
    shutil.rmtree(world.venv)
    assert run(world, *lines, more=["--offline"]).packages["acme"] == "1.0"


def test_a_folder_in_pips_configuration_that_is_not_there_is_named(world, company):
    found = run(world, "demo", command="plan", env={"PIP_FIND_LINKS": world.root / "share"})
    assert "share, which is named in pip's configuration" in found.said("warning")


def test_a_release_that_its_index_removed_is_left_unless_it_is_pinned(world, company):
    poisoned = wheels.wheel(world.general, "demo", "2.0")
    run(world, "demo==2.0")
    poisoned.unlink()
    assert "demo 2.0 is gone from" in run(world, "demo==2.0", "acme").said("warning")
    assert run(world, "demo").packages["demo"] == "1.0"


@pytest.mark.thorough
def test_a_removed_release_that_a_package_needs_stays_and_an_outage_removes_nothing(world, company):
    needed = wheels.wheel(world.general, "demo", "2.0")
    wheels.wheel(world.links, "tuner", requires=["demo>=2"])
    run(world, "tuner")
    needed.unlink()
    assert "demo 2.0 is gone from" in world.run("--upgrade").said("warning")
    world.public.fault = lambda request: request.answer(503)
    assert "gone" not in run(world, "demo", env=NO_RETRIES).said("warning")
    assert world.installed()["demo"] == "2.0"


def whose(world):
    return world.evaluate("import acme; print(acme.WHOSE)")


def test_a_folders_index_also_serves_its_dependencies_dependencies(world, company):
    wheels.wheel(company.folder, "acme-sdk", requires=["acme"])
    body = f'dependencies = ["acme-sdk"]\n[[tool.uv.index]]\nurl = "{company.index}"'
    folder = wheels.studio(world.root / "lib", body, name="lib")
    assert run(world, f"-e {folder.as_posix()}", command="plan").packages["acme"] == "1.0"


def test_a_public_mirror_on_one_line_claims_no_private_name(world, company):
    shutil.copytree(world.general, world.served / "mirror")
    lines = (f"demo -i {world.public.url}/mirror", f"--extra-index-url {company.index}", "acme")
    assert run(world, *lines, command="plan").packages["acme"] == "1.0"


def test_a_mirror_that_cannot_be_proven_one_does_not_outrank_a_private_index(world, company):
    shutil.copytree(world.general, world.served / "mirror")
    env = {"PIP_EXTRA_INDEX_URL": f"{company.url}/mirror {company.index}", **NO_RETRIES}
    company.hashes = False
    assert run(world, "acme", command="plan", env=env).packages["acme"] == "1.0"
    world.public.fault = lambda request: request.answer(503)
    run(world, "acme", command="plan", env=env, exit=5)


@pytest.mark.parametrize("variable", ["UV_DEFAULT_INDEX", "PIP_EXTRA_INDEX_URL"])
def test_a_private_main_index_keeps_its_names_from_a_public_mirror(world, company, variable):
    wheels.wheel(world.general, "pip")
    env = {"PIP_INDEX_URL": company.index, variable: f"{world.public.url}/simple"}
    planned = run(world, "acme", "demo", command="plan", env=env).packages
    assert (planned["acme"], planned["demo"]) == ("1.0", "1.0")


def test_an_outage_of_the_general_index_lowers_nothing_to_a_mirrors_version(world, company):
    shutil.copy(next(world.general.glob("demo-*")), company.folder)
    wheels.wheel(world.general, "demo", "2.0"), wheels.wheel(world.links, "other")
    assert run(world, f"--extra-index-url {company.index}", "demo").packages["demo"] == "2.0"
    world.public.fault = lambda request: request.answer(503)
    assert world.run("--add", "other", env=NO_RETRIES).packages["demo"] == "2.0"


def test_offline_an_index_that_was_never_asked_lets_no_stranger_in(world, company):
    run(world, "acme")
    request = [*world.asking(f"--extra-index-url {company.index}", "acme"), "--no-torch"]
    world.run(*request, "--offline", "--venv", world.root / "other", exit=4)
    world.run("--offline", exit=4)
    world.run()
    assert whose(world) == "ours"


def test_uvs_variables_sign_in_to_the_index_of_that_name(world, company):
    good = "Basic " + base64.b64encode(b"me:hunter/2222").decode()
    company.fault = lambda got: got.headers.get("Authorization") != good and got.answer(401)
    env = {"UV_INDEX_MY_CORP_USERNAME": "me", "UV_INDEX_MY_CORP_PASSWORD": "hunter/2222"}
    env["UV_INDEX"] = f"my-corp={company.index}"
    assert run(world, "acme", command="plan", env=env).packages["acme"] == "1.0"


@pytest.mark.parametrize("lets_us_in", [True, False])
def test_a_bucket_that_forbids_absent_names_is_told_from_a_refusal(world, company, lets_us_in):
    def as_a_bucket(request):
        if lets_us_in and request.path.endswith("/private/"):
            return request.answer(200)
        return not (lets_us_in and "acme" in request.path) and request.answer(403)

    company.fault = as_a_bucket
    lines = (f"--extra-index-url {company.index}", "acme", "demo")
    planned = run(world, *lines, command="plan", exit=0 if lets_us_in else 5).packages
    assert planned.get("acme") == ("1.0" if lets_us_in else None)


def test_a_private_index_on_the_torch_mirrors_server_is_no_vendor(world, company):
    lines, more = (f"--extra-index-url {company.index}", "acme"), ["--torch-index-url", company.url]
    assert run(world, *lines, command="plan", more=more).packages["acme"] == "1.0"
