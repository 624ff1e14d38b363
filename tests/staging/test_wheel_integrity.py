"""The wheel is the authority, every given hash holds, and whatever is asked for must import."""

import hashlib
import os
import shutil
import zipfile
from pathlib import Path

import pytest

from studio_installer.uv import unpacking
from studio_installer.venv.exports import read_exports
from studio_installer.venv.modules import main_modules
from support import wheels
from support.values import dist
from support.world import assert_repairs, damage, posix_only, thorough

BROKEN = "raise RuntimeError('broken at import')\n"
NO_HASH = "sha256:" + "0" * 64


def hash_of(path, algorithm="sha256"):
    return f"{algorithm}:{hashlib.new(algorithm, path.read_bytes()).hexdigest()}"


def build(folder, number):
    return wheels.wheel(folder, "demo", files={"demo/__init__.py": f"BUILD = {number}\n"})


def rewritten(wheel, members):
    """Changes a wheel's members, and leaves its RECORD as it is."""
    with zipfile.ZipFile(wheel) as archive:
        contents = {name: archive.read(name) for name in archive.namelist()} | members
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, content in contents.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (0o100755 if name.endswith(".sh") else 0o100644) << 16
            archive.writestr(entry, content)


def same_size_and_time(path):
    status = path.stat()
    path.write_bytes(b"#" * status.st_size)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


CACHE_DAMAGE = {
    "an edit that hides": lambda copy: same_size_and_time(copy / "trainer/cli.py"),
    "a lost file": lambda copy: (copy / "trainer/cli.py").unlink(),
    "one more file": lambda copy: (copy / "trainer/extra.py").write_text("mine"),
    "an empty RECORD": lambda copy: damage(copy / "trainer-1.0.dist-info/RECORD", b""),
    "no entry points": lambda copy: damage(copy / "trainer-1.0.dist-info/entry_points.txt", b""),
    "another requirement": lambda copy: same_size_and_time(copy / "trainer-1.0.dist-info/METADATA"),
}


@pytest.mark.parametrize("kind", [*list(CACHE_DAMAGE)[:3], *thorough(*list(CACHE_DAMAGE)[3:])])
def test_no_damage_to_the_cache_reaches_the_next_venv(linked, kind):
    whole = linked.tree()
    shutil.rmtree(linked.venv)
    [copy] = linked.cache.glob("uv/archive-v*/*/trainer")
    CACHE_DAMAGE[kind](copy.parent)
    linked.run(*linked.small_stack())
    assert linked.tree() == whole


@posix_only
def test_modes_come_from_the_wheel_and_another_venv_keeps_its_own(world):
    rewritten(wheels.wheel(world.links, "demo", files={"demo.py": "", "run.sh": ""}), {})
    options = [*world.asking("demo"), "--no-torch"]
    world.run(*options)
    first = world.site
    modes = {name: (first / name).stat().st_mode for name in ("demo.py", "run.sh")}
    (first / "demo.py").chmod(0o777), (first / "run.sh").chmod(0o400)
    world.venv = world.root / "second"
    world.run(*options, "--venv", world.venv)
    assert {name: (world.site / name).stat().st_mode for name in modes} == modes
    assert modes["run.sh"] & 0o100 and (first / "run.sh").stat().st_mode & 0o777 == 0o400


def test_a_wheel_whose_record_is_wrong_gives_a_healthy_venv_that_can_be_repaired(world):
    rewritten(build(world.links, 1), {"demo/__init__.py": "BUILD = 2\n"})
    world.run(*world.asking("demo"), "--no-torch")
    world.run("check", "--deep")
    (world.site / "demo/__init__.py").unlink()
    assert_repairs(world, "missing-file")
    assert world.evaluate("import demo; print(demo.BUILD)") == "2"


LARGE = bytes(range(256)) * 12_000


def test_a_large_file_with_a_wrong_record_is_no_damage(world):
    wheel = wheels.wheel(world.links, "demo", files={"demo.py": "", "demo.bin": LARGE})
    rewritten(wheel, {"demo.bin": LARGE[::-1]})
    run = world.run(*world.asking("demo"), "--no-torch")
    assert run.kinds == set() and run.stages.count("stage") == 1
    world.run("check", "--deep")
    assert (world.site / "demo.bin").read_bytes() == LARGE[::-1]


@pytest.mark.parametrize("is_imported", [False, True])
def test_a_large_file_that_is_damaged_as_it_is_unpacked_is_repaired(
    world, monkeypatch, is_imported
):
    code = "assert open(__file__[:-2] + 'bin', 'rb').read(1) != b'#'" if is_imported else ""
    wheels.wheel(world.links, "demo", files={"demo.py": code, "demo.bin": LARGE})
    read_dist = unpacking.read_dist

    def after_a_fault(root, info):
        monkeypatch.setattr(unpacking, "read_dist", read_dist)
        same_size_and_time((root / info).with_name("demo.bin"))
        return read_dist(root, info)

    monkeypatch.setattr(unpacking, "read_dist", after_a_fault)
    run = world.run(*world.asking("demo"), "--no-torch")
    assert run.kinds == {"modified-file"} and (world.site / "demo.bin").read_bytes() == LARGE
    world.run("check", "--deep")


def test_a_file_that_a_scanner_takes_at_once_is_named(world, monkeypatch):
    read_dist = unpacking.read_dist

    def after_the_scanner(root, info):
        (root / info).with_name("torch").joinpath("lib/libtorch.so").unlink(missing_ok=True)
        return read_dist(root, info)

    monkeypatch.setattr(unpacking, "read_dist", after_the_scanner)
    error = world.run(*world.small_stack(), exit=6).error
    assert "libtorch.so" in error and "quarantine" in error


@pytest.mark.parametrize(
    ("remote", "installed_build"), [(False, 1), (True, 2), *thorough((False, 2), (True, 1))]
)
def test_the_lock_names_a_wheel_only_if_the_venv_holds_it(world, remote, installed_build):
    world.make_venv()
    world.by_hand("install", build(world.root / "own", installed_build))
    if remote:
        world.serve()
    digest = hash_of(build(world.general if remote else world.links, 2)).partition(":")[2]
    world.run(*world.asking("demo"), "--no-torch")
    assert world.evaluate("import demo; print(demo.BUILD)") == str(installed_build)
    assert (digest in (world.venv / "pylock.toml").read_text()) == (installed_build == 2)


@pytest.mark.parametrize(
    ("algorithm", "installer"),
    [("sha256", "us"), ("sha512", "another"), *thorough(("sha512", "us"), ("sha256", "another"))],
)
def test_a_hash_holds_for_what_is_installed_already(world, algorithm, installer):
    old = build(world.links, 1)
    if installer == "us":
        world.run(*world.asking("demo"), "--no-torch")
    else:
        world.make_venv(), world.by_hand("install", old)
    wrong = hash_of(Path(__file__), algorithm)
    assert "line 1" in world.run(*world.asking(f"demo --hash={wrong}"), "--no-torch", exit=2).error
    right = hash_of(build(world.links, 2), algorithm)
    world.run(*world.asking(f"demo --hash={right}"), "--no-torch")
    assert world.evaluate("import demo; print(demo.BUILD)") == "2"


@pytest.mark.parametrize(
    "line",
    [
        "torch==2.13.0 --hash={wrong}",
        "torch==2.13.0+cpu --hash={wrong}",
        "helper @ {helper}#sha512=00",
        "{helper}#md5=00",
        "{archive} --hash={wrong}",
        "./app --hash={wrong}",
    ],
)
def test_a_wrong_hash_is_refused_wherever_it_stands(installed, line):
    wheels.project(installed.root / "app", "app")
    archive = wheels.sdist(installed.root / "files", installed.root / "scratch", "source")
    [helper] = installed.links.glob("helper*")
    line = line.format(wrong=NO_HASH, helper=helper.as_uri(), archive=archive.as_uri())
    before = installed.tree()
    assert "hash" in installed.run(*installed.asking("trainer", line), exit=2).error
    assert installed.tree() == before


@pytest.mark.parametrize("option", ["-c", "--override"])
def test_a_hash_in_a_file_of_limits_holds_too(world, option):
    limits = world.write("limits.txt", f"helper==1.0 --hash={NO_HASH}")
    assert "limits.txt" in world.run(*world.small_stack(), option, limits, exit=2).error


def test_torchs_line_keeps_its_extras_and_its_right_hash(world):
    torch = wheels.torch(world.links, requires=['helper; extra == "opt"'], extras=["opt"])
    wheels.wheel(world.links, "helper")
    run = world.run(*world.asking(f"torch[opt]==2.13.0 --hash={hash_of(torch)}"))
    assert "helper" in run["packages"] and "resolve" not in world.run().stages


@pytest.mark.thorough
def test_a_bundle_replaces_another_build_of_its_version(world):
    build(world.links, 2)
    world.run("bundle", "made", *world.asking("demo"), "--no-torch", "-f", world.tools / "wheels")
    world.make_venv(), world.by_hand("install", build(world.root / "own", 1))
    world.run(script=world.root / "made/install.py")
    assert world.evaluate("import demo; print(demo.BUILD)") == "2"


@pytest.mark.parametrize("place", ["a folder", "an index", "a path"])
def test_requires_python_holds_without_a_listing(world, place):
    folder = world.serve() and world.general if place == "an index" else world.links
    wheels.wheel(folder, "demo", "1.0")
    newer = wheels.wheel(folder, "demo", "2.0", python=">=3.99")
    if place == "a path":
        assert "3.99" in world.run(*world.asking(str(newer)), "--no-torch", exit=4).error
    else:
        assert world.run(*world.asking("demo"), "--no-torch")["packages"]["demo"] == "1.0"


def test_an_editable_must_import(world):
    wheels.project(world.root / "app", "app")
    world.write("app/app.py", BROKEN)
    world.write("app/train.py", "raise SystemExit('a script was run')")
    assert "broken at import" in world.run(*world.asking("-e ./app"), "--no-torch", exit=7).error
    world.write("app/app.py", "")
    world.run(*world.asking("-e ./app"), "--no-torch")


def test_a_package_inside_a_namespace_must_import(world):
    wheels.wheel(world.links, "acme-tools", files={"acme/tools/__init__.py": BROKEN})
    assert "acme.tools" in world.run(*world.asking("acme-tools"), "--no-torch", exit=7).error


@pytest.mark.parametrize(
    ("name", "paths", "modules"),
    [
        ("pyyaml", "yaml/__init__.py yaml/nodes.py _yaml/__init__.py", "yaml"),
        ("six", "six.py tests/__init__.py", "six"),
        ("acme-tools", "acme/__init__.py acme/tools/__init__.py", "acme.tools"),
        ("protobuf", "google/protobuf/__init__.py google/_upb/_message.abi3.so", "google.protobuf"),
        ("nvidia-cublas", "nvidia/cu13/lib/libcublas.so nvidia/cu13/lib/libcublas.so.13", ""),
        ("fast", "fast/__init__.cpython-312-x86_64-linux-gnu.so", "fast"),
        ("plugin", "host/plugins/mine.py", "host.plugins.mine"),
        ("acme-io", "acme/reader.py acme/writer.py", "acme.reader acme.writer"),
        ("acme-kit", "acme/tools/__init__.py", "acme.tools"),
        ("recipes", "jobs/train.py jobs/evaluate.py", "jobs"),
        ("app", "app-1.0.data/x.py examples/demo/__init__.py", ""),
    ],
)
def test_the_modules_of_a_distribution(name, paths, modules):
    assert main_modules(name, paths.split()) == modules.split()


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("__editable___app_finder.py", "MAPPING: dict[str, str] = {'a': '/x/a', 'b.c': '/x/c'}\n"),
        ("_app.py", "F.map_module('a', '/x/a.py')\nF.map_module('b.c', '/x/c/__init__.py')\n"),
    ],
)
def test_an_editables_import_hook_names_its_modules(tmp_path, file, text):
    app = dist("app", "1.0", file)
    (tmp_path / app.info).mkdir(parents=True)
    (tmp_path / app.info / "direct_url.json").write_text('{"dir_info": {"editable": true}}')
    (tmp_path / app.site / file).write_text(text)
    assert read_exports(tmp_path, app).source_paths == ("a/__init__.py", "b/c/__init__.py")


@pytest.mark.parametrize("code", [BROKEN, *thorough("# no main")])
def test_a_command_that_does_not_load_is_a_warning(world, code):
    options = world.small_stack()
    [trainer] = world.links.glob("trainer*")
    rewritten(trainer, {"trainer/cli.py": code})
    assert "the command train of trainer" in world.run(*options).said("warning")


@pytest.mark.parametrize("member", ["scripts/train", *thorough("headers/demo.h")])
def test_scripts_and_headers_come_from_the_wheel_too(world, member):
    wheels.wheel(world.links, "demo", files={f"demo-1.0.data/{member}": "#!python\nwhole\n"})
    options = [*world.asking("demo"), "--no-torch"]
    world.run(*options)
    whole = world.tree()
    shutil.rmtree(world.venv)
    [copy] = world.cache.glob(f"uv/archive-v*/*/demo-1.0.data/{member}")
    damage(copy, b"#!python\nwh")
    world.run(*options)
    assert world.tree() == whole


def test_a_wheel_that_vendors_another_is_unpacked_once(world):
    wheels.wheel(world.links, "demo", files={"demo/_vendor/six-1.dist-info/RECORD": ""})
    assert "evicting" not in world.run(*world.asking("demo"), "--no-torch").log


@pytest.mark.thorough
def test_an_editable_whose_folder_is_gone_is_not_healthy(world):
    project = wheels.project(world.root / "app", "app")
    world.run(*world.asking("-e ./app"), "--no-torch")
    project.rename(world.root / "elsewhere")
    assert world.run("check", exit=1).kinds == {"verification-failed"}
    assert "No module named 'app'" in world.run(exit=7).error


def test_no_script_beside_an_editables_package_is_run(tmp_path):
    app = dist("app", "1.0", "app.pth")
    for path, text in {
        f"{app.info}/direct_url.json": '{"dir_info": {"editable": true}}',
        f"{app.site}/app.pth": str(tmp_path / "src"),
        "src/studio/__init__.py": "",
        "src/train.py": "",
    }.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    assert read_exports(tmp_path, app).source_paths == ("studio/__init__.py",)
