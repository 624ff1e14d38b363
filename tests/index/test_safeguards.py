"""Each safeguard in a requirements file or in pip's settings applies, or the run is refused."""

import hashlib
import subprocess
import sys

import pytest

from studio_installer.index import pip_settings
from studio_installer.util.option_values import read_span
from support import wheels
from support.world import linux_only, thorough

LIST_OPTIONS = """
import sys
sys.path.insert(0, sys.argv[1])
from pip._internal.commands import create_command
options = create_command("install").parser.option_list_all
print(*(name[2:] for each in options for name in each._long_opts))
"""


@pytest.mark.thorough
def test_each_setting_of_the_pinned_pip_is_honoured_refused_or_known_not_to_matter(world):
    pinned = next((world.tools / "wheels").glob("pip-*.whl"))
    listed = subprocess.check_output([sys.executable, "-c", LIST_OPTIONS, pinned], text=True)
    kinds = [pip_settings.HONOURED, pip_settings.REFUSED, pip_settings.PASSED_OVER]
    ours = [name for kind in (*kinds, pip_settings.SYNONYMS) for name in kind]
    assert sorted(ours) == sorted(listed.split())


def plan(world, *lines, more=(), **options):
    return world.run("plan", *world.asking(*lines), "--no-torch", *more, **options)


def hashed(path):
    name, version, *_ = path.name.removesuffix(".tar.gz").split("-")
    return f"{name}=={version} --hash=sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}"


def source(world, name):
    """A source archive that leaves a mark when its code runs."""
    code = f"open({str(world.root / 'ran')!r}, 'w').close()"
    return wheels.setup_py_sdist(world.links, name, code)


@pytest.mark.parametrize("way", ["file", *thorough("variable")])
def test_required_hashes_are_required_of_dependencies_and_not_of_what_we_add(world, way):
    wheels.torch(world.links, requires=["sympy"])
    wheels.wheel(world.links, "sympy")
    demo = wheels.wheel(world.links, "demo", requires=["helper", "torch"])
    helper = wheels.wheel(world.links, "helper")
    lines = [hashed(demo), "--require-hashes"] if way == "file" else [hashed(demo)]
    env = {"PIP_REQUIRE_HASHES": "1"} if way == "variable" else {}
    error = world.run(*world.asking(*lines), env=env, exit=2).error
    assert "none: helper==1.0." in error
    assert "sympy" in world.run(*world.asking(*lines, hashed(helper)), env=env).packages


@pytest.mark.parametrize("lack", ["a dependency's", "its own", "the right one"])
def test_no_code_runs_of_a_source_without_its_hash(world, lack):
    archive, demo = source(world, "helper"), wheels.wheel(world.links, "demo", requires=["helper"])
    lines = {
        "a dependency's": ["--require-hashes", hashed(demo)],
        "its own": ["--require-hashes", str(archive)],
        "the right one": [f"helper==1.0 --hash=sha256:{'0' * 64}"],
    }
    assert "helper" in plan(world, *lines[lack], exit=2).error
    assert not (world.root / "ran").exists()


def test_a_hash_in_pips_constraints_is_checked(world):
    wheels.wheel(world.links, "demo")
    limits = world.write("limits.txt", f"demo==1.0 --hash=sha256:{'0' * 64}")
    assert "not listed" in plan(world, "demo", env={"PIP_CONSTRAINT": limits}, exit=2).error


def test_only_binary_in_pips_settings_runs_no_code_and_a_file_can_lift_it(world):
    wheels.wheel(world.links, "demo")
    wheels.sdist(world.links, world.root, "demo", "2.0")
    env = {"PIP_ONLY_BINARY": ":all:"}
    assert plan(world, "demo", env=env).packages["demo"] == "1.0"
    assert plan(world, "--only-binary :none:", "demo", env=env).packages["demo"] == "2.0"


def test_no_binary_for_all_leaves_torch_alone(world):
    wheels.torch(world.links)
    wheels.wheel(world.links, "demo", "2.0")
    wheels.sdist(world.links, world.root, "demo", "1.0")
    assert world.run(*world.asking("--no-binary :all:", "demo")).packages["demo"] == "1.0"


def test_a_setting_that_cannot_be_honoured_is_refused_and_an_unknown_one_is_named(world):
    wheels.wheel(world.links, "demo")
    assert "no-deps" in plan(world, "demo", env={"PIP_NO_DEPS": "1"}, exit=2).error
    env = {"PIP_REQUIRE_HASH": "1", "PIP_FORMAT": "json", "PIP_CONFIG_SETTINGS": "a=b"}
    [warning] = plan(world, "demo", env=env).said("warning").splitlines()
    assert "Did you mean 'require-hashes'?" in warning


@pytest.fixture
def dated(world):
    """`demo` 1.0 is from 2024, 2.0 from 2025, and 3.0 has no date."""
    server = world.serve()
    server.day_of = lambda name, version: {"1.0": "2024-01-01", "2.0": "2025-01-01"}.get(version)
    for version in ("1.0", "2.0", "3.0"):
        wheels.wheel(world.general, "demo", version)
    return world


def test_a_file_without_a_date_is_not_old_enough_unless_it_is_in_a_folder(dated):
    wheels.wheel(dated.links, "local")
    more = ["--exclude-newer", "2024-06-01"]
    assert plan(dated, "demo", "local", more=more).packages == {"demo": "1.0", "local": "1.0"}
    assert "gives no upload times for demo" in plan(dated, "demo==3.0", more=more, exit=4).error
    assert (
        plan(dated, "demo", env={"PIP_UPLOADED_PRIOR_TO": "2025-01-01"}).packages["demo"] == "1.0"
    )


def test_a_cutoff_that_a_project_adds_later_acts_and_can_be_lifted_for_a_package(dated):
    def install(uv):
        text = f'[project]\nname = "app"\nversion = "1"\ndependencies = ["demo"]\n[tool.uv]\n{uv}'
        return dated.run("--project", dated.write("app/pyproject.toml", text).parent, "--no-torch")

    assert install("").packages["demo"] == "3.0"
    assert install('exclude-newer = "24 hours"').packages["demo"] == "2.0"
    assert "resolve" not in dated.run().stages
    earlier = 'exclude-newer = "24 hours"\nexclude-newer-package = { demo = "2024-06-01" }'
    assert install(earlier).packages["demo"] == "1.0"


@pytest.mark.parametrize(
    ("text", "hours"),
    [("24 hours", 24), ("PT24H", 24), ("P1W", 168), ("1d 12h", 36), ("90 minutes", 1.5), ("0", 0)],
)
def test_a_span_is_read_as_uv_writes_it(text, hours):
    assert read_span(text) == hours * 3600


@pytest.mark.parametrize("text", ["24", "1 month", "P1M", "soon", "-1 days", "P"])
def test_what_is_no_span_is_refused(world, text):
    assert "no duration" in world.run("plan", f"--cooldown={text}", exit=2).error


def test_an_archive_named_by_path_is_checked_before_its_code_runs(world):
    line = f"{source(world, 'helper').as_posix()} --hash=sha256:{'0' * 64}"
    world.run(*world.asking(line), "--no-torch", exit=2)
    assert not (world.root / "ran").exists()


@linux_only
def test_a_lock_bypasses_neither_only_binary_nor_the_check_of_extras(world):
    source(world, "helper"), wheels.wheel(world.links, "demo", extras=["train"])
    lock, host = world.root / "pylock.toml", world.host(python="{}.{}".format(*sys.version_info))
    world.run("lock", lock, *world.asking("helper"), "--no-torch", *host)
    request = ["--lock", lock, "--no-torch", "--find-links", world.links]
    assert "only-binary" in world.run(*request, env={"PIP_ONLY_BINARY": ":all:"}, exit=2).error
    assert "'train'" in world.run(*request, "--add", "demo[trian]", exit=2).error
