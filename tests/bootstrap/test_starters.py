"""install.sh and install.ps1 get uv and a Python on a machine with none, and start install.py."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from studio_installer.bootstrap.pins import read_pins
from support import wheels
from support.pythons import fetched, offer, python_dir
from support.world import BASE_PYTHON, ROOT, linux_only

pytestmark = linux_only
TOOLS = "cat chmod cut dirname du grep gzip head mkdir rm sed sha256sum sleep tail tr uname"
AWKWARD = [
    "",
    "a b",
    'say "hi"',
    "it's",
    "é&|<>^",
    "$HOME `x` *",
    "C:\\a b\\",
    "--i=http://h/p",
    "3.10",
]
ECHO = "import json, sys; print(json.dumps(sys.argv[1:])); sys.exit(7)"


class Starter:
    """A shipped studio in an awkward folder, on a machine with few programs and no Python."""

    def __init__(self, world, shell, archive):
        self.world, self.folder = world, world.root / "my stüdio #1"
        program = shutil.which(shell) or pytest.skip(f"needs {shell}")
        world.run("ship", self.folder)
        self.server = offer(world, archive)
        shutil.copytree(world.tools / "wheels", world.general, dirs_exist_ok=True)
        fetcher = "curl" if shutil.which("curl") and shell != "busybox" else "wget"
        for name in [*TOOLS.split(), fetcher]:
            (world.bin / name).symlink_to(program if shell == "busybox" else shutil.which(name))
        self.command = {
            "dash": [program, "install.sh"],
            "busybox": [program, "sh", "install.sh"],
            "pwsh": [program, "-NoProfile", "-File", "install.ps1"],
        }[shell]
        world.env["DOTNET_SYSTEM_GLOBALIZATION_INVARIANT"] = "1"

    def start(self, *arguments, **options):
        *before, python, script = self.command
        return self.world.start(
            *arguments, before=before, python=python, script=script, cwd=self.folder, **options
        )

    def run(self, *arguments, exit=0, **options):
        return self.world.finish(self.start(*arguments, "--json", **options)).expect(exit)

    def assert_left_nothing(self):
        folder = python_dir(self.world)
        assert not fetched(self.world)
        assert not [
            path for path in folder.rglob("*") if path.is_file() and path.stat().st_size > 9
        ]


@pytest.fixture(params=["dash", "busybox", "pwsh"])
def starter(request, world, own_archive):
    return Starter(world, request.param, own_archive)


def test_shellcheck_passes():
    shellcheck = shutil.which("shellcheck") or pytest.skip("needs shellcheck")
    subprocess.run([shellcheck, ROOT / "install.sh", ROOT / ".ci/run"], check=True)


def test_the_starters_pin_the_bootstraps_uv():
    import tomli

    uv = next(pin for pin in read_pins() if pin.name == "uv")
    pins = tomli.loads((ROOT / "installer/studio_installer/starter-pins.toml").read_text())
    assert pins and {tuple(line.split()[:2]) for line in pins.values()} <= uv.files.items()


def test_a_machine_with_no_python_ends_with_a_venv(world, starter):
    for script in starter.folder.iterdir():
        script.write_bytes(script.read_bytes().replace(b"\r", b"").replace(b"\n", b"\r\n"))
    starter.run(*world.small_stack())
    [home] = fetched(world)
    assert not (world.root / "home/.local/bin").exists()

    starter.server.stop()
    assert starter.run("--offline")["changed"] == []
    (world.site / "trainer/loop.py").unlink()
    advice = "".join(starter.start("check").communicate()).partition("To repair: ")[2]
    subprocess.run(advice.splitlines()[0], shell=True, env=world.variables(), check=True)
    next(home.glob("lib/*/this.py")).unlink()
    assert "damaged-python" in starter.run("check", exit=1).kinds
    shutil.rmtree(world.cache)
    assert world.evaluate("import sys, trainer; print(sys.base_prefix)") == str(home)


def test_a_slow_fetch_shows_progress_and_can_be_cancelled(world, starter):
    def hang(request):
        return ".whl" in request.path and starter.server.stopping.wait(30)

    starter.server.fault = hang
    process = starter.start("--json")
    first, second = (json.loads(process.stdout.readline()) for _ in range(2))
    assert (first["message"], second["event"], second["unit"]) == (
        "Fetching Python",
        "progress",
        "bytes",
    )
    process.terminate()
    rest, _ = process.communicate(timeout=20)
    if "pwsh" not in starter.command[0]:
        assert (process.returncode, json.loads(rest.splitlines()[-1])["exit"]) == (130, 130)
        starter.assert_left_nothing()


def test_the_checkouts_starter_reads_the_checkouts_pins(world, starter):
    starter.folder = ROOT
    starter.run("detect")
    assert len(fetched(world)) == 1


def test_arguments_and_the_exit_code_are_passed_on(world, starter):
    (world.bin / "python3").symlink_to(BASE_PYTHON)
    (starter.folder / "install.py").write_text(ECHO)
    process = starter.start(*AWKWARD)
    assert (json.loads(process.communicate()[0]), process.returncode) == (AWKWARD, 7)
    assert not starter.server.requests


@pytest.mark.thorough
def test_powershell_before_7_3_passes_them_on_too(world, own_archive):
    starter = Starter(world, "pwsh", own_archive)
    (world.bin / "python3").symlink_to(BASE_PYTHON)
    (starter.folder / "install.py").write_text(ECHO)
    words = " ".join("'" + word.replace("'", "''") + "'" for word in AWKWARD)
    legacy = (
        f"$PSNativeCommandArgumentPassing = 'Legacy'; ./install.ps1 {words}; exit $LASTEXITCODE"
    )
    starter.command[-2:] = ["-Command", legacy]
    process = starter.start()
    assert (json.loads(process.communicate()[0]), process.returncode) == (AWKWARD, 7)


def test_each_failure_has_its_exit_code_and_leaves_nothing(world, starter, own_archive):
    def fails(status, words, *arguments, **options):
        assert words in starter.run(*arguments, exit=status, **options).error
        starter.assert_left_nothing()

    fails(3, "offline", "--offline")
    fails(3, "--python-mirror none", "--python-mirror=none")

    starter.server.fault = lambda request: ".whl" in request.path and request.answer(200, b"not it")
    fails(5, "wrong hash")
    starter.server.fault = lambda request: False
    offer(world, own_archive, sha256="0" * 64)
    fails(5, "Hash mismatch")

    starter.server.ranges, starter.server.cut_after = False, 1000
    fails(5, "Could not get")

    starter.server.stop()
    secret = f"http://me:hunter2@{starter.server.host}/simple"
    assert "hunter2" not in starter.run("--index-url", secret, exit=5).text
    starter.assert_left_nothing()


@pytest.mark.parametrize("limit", [1 << 20, 25 << 20], ids=["download", "unpacking"])
def test_a_full_disk_is_exit_6(world, own_archive, limit):
    import resource

    starter = Starter(world, "dash", own_archive)
    starter.run(exit=6, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit,) * 2))
    starter.assert_left_nothing()


def install_from_a_bundle_with_python(world, starter):
    wheels.wheel(world.links, "helper")
    starter.folder = world.root / "the bündle"
    world.run("bundle", starter.folder, "--with-python", "--no-torch", *world.asking("helper"))
    starter.server.stop()
    del world.env["STUDIO_INSTALL_PYTHON_MIRROR"], world.env["STUDIO_INSTALL_PYTHON_LIST"]
    starter.run()
    [home] = fetched(world)
    return home


def test_a_bundle_carries_its_python(world, starter):
    home = install_from_a_bundle_with_python(world, starter)
    assert world.evaluate("import sys, helper; print(sys.base_prefix)") == str(home)
    assert f"cpython-{sys.version.split()[0]}-" in home.name


@pytest.mark.thorough
def test_a_bundle_repairs_its_python(world, starter):
    home = install_from_a_bundle_with_python(world, starter)
    next(home.glob("lib/*/this.py")).unlink()
    assert "damaged-python" in starter.run().kinds
    starter.run("check")


def test_a_piped_or_lone_starter_says_what_it_needs(world):
    lone = world.write("install.sh", (ROOT / "install.sh").read_bytes())
    for command, folder in ((["sh"], ROOT), (["sh", lone], world.root)):
        ended = subprocess.run(command, input=lone.read_bytes(), cwd=folder, capture_output=True)
        assert ended.returncode == 2 and b"needs install.py beside it" in ended.stderr


@pytest.mark.thorough
def test_a_python_that_is_too_old_is_not_taken_to_run_the_installer(world, starter, own_archive):
    listing = Path(world.env["STUDIO_INSTALL_PYTHON_LIST"])
    rows = json.loads(listing.read_text())
    old = {
        key.replace(own_archive.version, "3.9.1"): row | {"minor": 9, "patch": 1}
        for key, row in rows.items()
    }
    listing.write_text(json.dumps(rows | old))
    starter.run("detect", "--python", "3.9")
    assert [own_archive.version in home.name for home in fetched(world)] == [True]


def test_a_pythons_folder_may_be_named(world, own_archive):
    starter = Starter(world, "dash", own_archive)
    starter.run("detect", "--python", Path(BASE_PYTHON).parent.parent)
    assert not fetched(world)


@pytest.mark.thorough
@pytest.mark.parametrize("place", ["address", "netrc"])
def test_the_indexs_password_is_sent_for_whole_links_too(world, starter, place):
    server = starter.server
    wheel = next(world.general.glob("uv-*"))

    def private(request):
        if not request.path.startswith("/simple"):
            return False
        if request.headers.get("Authorization") != "Basic bWU6aHVudGVyMg==":
            return request.answer(401, WWW_Authenticate='Basic realm="index"')
        link = f'<a href="{server.url}/simple/{wheel.name}">uv</a>'
        return request.path.endswith("/uv/") and request.answer(200, link.encode())

    server.fault = private
    if place == "netrc":
        world.write("home/.netrc", "machine 127.0.0.1\n login me\n password hunter2\n").chmod(0o600)
    else:
        world.env["PIP_INDEX_URL"] = f"http://me:hunter2@{server.host}/simple"
    starter.run("detect")
    assert len(fetched(world)) == 1
