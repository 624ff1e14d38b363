"""A throwaway machine for one test: folders, a cache and a venv, on which commands really run."""

import contextlib
import hashlib
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from functools import cache
from pathlib import Path
from unittest import mock

import jsonschema
import pytest

from studio_installer import cli
from studio_installer.model import secrets
from studio_installer.report.events import Sink
from studio_installer.util.files import files_below
from support import wheels
from support.server import Index

ROOT = Path(__file__).resolve().parent.parent.parent
INSTALL = ROOT / "install.py"
WINDOWS = sys.platform == "win32"
RUNNING_PYTHON = "{}.{}".format(*sys.version_info)
BASE_PYTHON = getattr(sys, "_base_executable", sys.executable)
posix_only = pytest.mark.skipif(WINDOWS, reason="needs POSIX signals or permissions")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's /sys or its builds")
not_macos = pytest.mark.skipif(sys.platform == "darwin", reason="macOS has no such torch build")
_KEPT = ("PATH", "SYSTEMROOT", "WINDIR", "COMSPEC", "PATHEXT", "LANG", "TEMP", "TMP")


def thorough(*cases):
    """Marks further cases of a parametrised test, which the usual run leaves out."""
    values = (case if isinstance(case, tuple) else (case,) for case in cases)
    return [pytest.param(*each, marks=pytest.mark.thorough) for each in values]


def forget_secrets():
    """A new process knows no secret of an earlier command, and so must this one."""
    for known in (secrets._anywhere, secrets._in_addresses, secrets._typed):
        known.clear()


@cache
def _validator():
    schema = json.loads((ROOT / "installer/studio_installer/report/events.schema.json").read_text())
    return jsonschema.Draft202012Validator(schema)


class Run:
    """A finished --json run. Every event of every test is held to the schema here."""

    def __init__(self, status, stdout, stderr):
        self.text = stdout + stderr
        assert "Traceback" not in stderr, stderr
        self.events = [json.loads(line) for line in stdout.splitlines()]
        for event in self.events:
            _validator().validate(event)
        assert [event["event"] for event in self.events].index("result") == len(self.events) - 1
        overall = [event["overall"] for event in self.events]
        assert overall == sorted(overall)
        self.result = self.events[-1]
        self.exit = status
        assert self.result["exit"] == status

    def __getitem__(self, key):
        return self.result[key]

    def expect(self, status):
        log = self["log"] and Path(self["log"]).read_text("utf-8")[-6000:]
        assert self.exit in (status if isinstance(status, tuple) else (status,)), (
            f"{self.result}\n{log}"
        )
        return self

    def said(self, kind):
        return "\n".join(event["message"] for event in self.events if event["event"] == kind)

    @property
    def log(self):
        return Path(self["log"]).read_text("utf-8")

    @property
    def error(self):
        return f"{self['error']['message']}\n{self['error']['fix']}"

    @property
    def stages(self):
        return [event["name"] for event in self.events if event["event"] == "stage"]

    @property
    def kinds(self):
        return {problem["kind"] for problem in self["problems"]}

    @property
    def packages(self):
        """Those of the result, less the one that every venv gets from us."""
        return {name: text for name, text in self["packages"].items() if name != "studio-runtime"}

    @property
    def skipped(self):
        return {entry["name"]: entry["rule"] for entry in self["skipped"]}


class _Recorder(Sink):
    def __init__(self, during):
        self.lines, self.cancel, self._during = [], threading.Event(), dict(during or {})

    def event(self, event):
        self.lines.append(json.dumps(event) + "\n")
        if event["event"] == "stage" and (action := self._during.pop(event["name"], None)):
            action(self.cancel)


class World:
    def __init__(self, root, tools_cache):
        self.root, self.venv, self.cache = root, root / "env", root / "cache/studio-installer"
        self.links, self.served = root / "links", root / "served"
        self.general, self.vendor = self.served / "simple", self.served / "whl"
        self.sysroot, self.bin = root / "sysroot", root / "bin"
        for folder in (self.links, self.cache, self.bin, root / "home"):
            folder.mkdir(parents=True)
        self.tools = tools_cache / "studio-installer/tools"
        # Without the tools' wheels no pip is on offer, and each install is spared its 400 files.
        for folder in self.tools.glob("*-cp3*"):
            _link_or_copy(folder, self.cache / "tools" / folder.name)
        self.servers = []
        self.as_script = False
        """Whether `run` starts the real install.py."""
        self.env = {name: os.environ[name] for name in _KEPT if name in os.environ}
        self.env |= dict.fromkeys(
            ("HOME", "USERPROFILE", "LOCALAPPDATA", "APPDATA"), str(root / "home")
        )
        self.env |= {
            # pyenv's shims would cost each search for a Python seconds.
            "PATH": os.pathsep.join(
                [
                    str(self.bin),
                    *(
                        p
                        for p in os.environ["PATH"].split(os.pathsep)
                        if p == "/usr/bin"
                        or not (shutil.which("nvidia-smi", path=p) or "shims" in p)
                    ),
                ]
            ),
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_NO_INDEX": "1",
            "STUDIO_INSTALL_CACHE_DIR": str(self.cache.parent),
            "STUDIO_INSTALL_CONDA_CHANNEL": "none",
            "STUDIO_INSTALL_PYTHON_MIRROR": "none",
            "STUDIO_INSTALL_SYSROOT": str(self.sysroot),
            "STUDIO_INSTALL_TORCH_INDEX_URL": "none",
            "STUDIO_INSTALL_VENV": str(self.venv),
        }

    def close(self):
        for server in self.servers:
            server.stop()

    def forget_tools(self):
        """Empties the cache of the installer's own tools, and leaves the shared ones alone."""
        shutil.rmtree(self.cache / "tools")

    def keep_tools_wheels(self):
        """Puts the tools' wheels into the cache, as the bootstrap leaves them."""
        _link_or_copy(self.tools / "wheels", self.cache / "tools/wheels")

    def serve(self, tls=None):
        """Makes `general` the package index and `vendor` the mirror of the torch indexes."""
        server = Index(self.served, tls)
        self.servers.append(server)
        self.env.pop("PIP_NO_INDEX", None)
        self.env |= {
            "PIP_INDEX_URL": f"{server.url}/simple",
            "STUDIO_INSTALL_TORCH_INDEX_URL": f"{server.url}/whl",
        }
        return server

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    def small_stack(self, folder=None):
        """torch, and `trainer`, which needs `helper`. Returns the options that ask for them."""
        wheels.torch(folder or self.links)
        files = {
            f"trainer/{name}.py": f"NAME = {name!r}\n"
            for name in ("__init__", "loop", "data/__init__")
        }
        files["trainer/__init__.py"] = "import helper\nfrom trainer import loop\n"
        wheels.wheel(
            folder or self.links, "trainer", requires=["helper"], files=files, script="train"
        )
        wheels.wheel(folder or self.links, "helper")
        return self.asking("trainer")

    def asking(self, *lines):
        return ["-r", self.write("requirements.txt", "\n".join(lines)), "--find-links", self.links]

    def rules(self, text):
        return ["--rules", self.write("rules/mine.toml", text).parent]

    def host(self, arch=None, **facts):
        """Returns the options that name a Linux machine, with a GPU of this architecture."""
        vendor = "amd" if str(arch).startswith("gfx") else "nvidia"
        described = {"os": "linux", "arch": "x86_64", "python": "3.12", "glibc": "2.35"}
        described["gpus"] = [{"vendor": vendor, "name": "card", "arch": arch}] if arch else []
        described |= {"nvidia_driver": "580.95.05"} if arch and vendor == "nvidia" else {}
        name = "-".join(map(str, ["host", arch, *facts.values()]))
        return ["--host", self.write(f"{name}.json", json.dumps(described | facts))]

    def start(self, *arguments, python=BASE_PYTHON, script=INSTALL, env=None, before=(), **options):
        command = [*before, python, script, *arguments]
        pipes = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "cwd": self.root,
            **options,
        }
        return subprocess.Popen(
            [str(part) for part in command],
            env=self.variables(env),
            encoding="utf-8",
            errors="replace",
            **pipes,
        )

    def finish(self, process):
        stdout, stderr = process.communicate(timeout=590)
        return Run(process.returncode, stdout, stderr)

    def run(self, *arguments, exit=0, env=None, during=None, **options):
        """Runs a command in this process, or as install.py if `options` say how to start it.

        `during` has an action for the start of a stage. It is given the flag that cancels the run.
        """
        if options or self.as_script:
            return self.finish(self.start(*arguments, "--json", env=env, **options)).expect(exit)
        forget_secrets()
        with self.entered(env):
            sink = _Recorder(during)
            argv = [*map(str, arguments), "--json"]
            result = cli.run_command_line(argv, lambda _: sink, sink.cancel)
        return Run(result["exit"], "".join(sink.lines), "").expect(exit)

    @contextlib.contextmanager
    def entered(self, env=None):
        """Gives this process the machine's variables and working folder."""
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(self.root)
            with mock.patch.dict(os.environ, self.variables(env), clear=True):
                yield

    def variables(self, env=None):
        merged = {**self.env, **(env or {})}
        return {key: str(value) for key, value in merged.items() if value is not None}

    def text(self, *arguments, exit=0, **options):
        process = self.start(*arguments, **options)
        stdout, stderr = process.communicate(timeout=590)
        assert process.returncode == exit, stdout + stderr
        assert "Traceback" not in stderr
        return stdout + stderr

    @property
    def python(self):
        return self.venv / ("Scripts/python.exe" if WINDOWS else "bin/python")

    @property
    def site(self):
        return (
            self.venv / "Lib/site-packages"
            if WINDOWS
            else next(self.venv.glob("lib/*/site-packages"))
        )

    def evaluate(self, code, env=None):
        command = [self.python, "-I", "-B", "-c", code]
        return subprocess.run(
            command, env={**self.env, **(env or {})}, capture_output=True, text=True, check=True
        ).stdout.strip()

    def make_venv(self, *options):
        subprocess.run(
            [BASE_PYTHON, "-m", "venv", *(options or ["--without-pip"]), self.venv], check=True
        )

    def by_hand(self, *arguments):
        """What a user does behind our back, with another installer."""
        import uv

        command = [
            uv.find_uv_bin(),
            "pip",
            *arguments,
            "--python",
            self.python,
            "--no-cache",
            "--quiet",
        ]
        subprocess.run(
            [*command, *["--no-deps", "--no-index"] * (arguments[0] == "install")],
            check=True,
            env=self.env,
        )

    def tree(self, *, ours=False):
        """Every file's content, apart from bytecode and our own records."""
        found = {}
        for folder, _, names in os.walk(self.venv):
            for path in (Path(folder, name) for name in names):
                relative = path.relative_to(self.venv).as_posix()
                if ours or not (
                    relative.startswith((".studio/", ".lock")) or "__pycache__" in relative
                ):
                    found[relative] = (
                        os.readlink(path)
                        if path.is_symlink()
                        else hashlib.sha256(path.read_bytes()).hexdigest()
                    )
        return found

    def installed(self):
        return dict(path.stem.split("-", 1) for path in self.site.glob("*.dist-info"))

    def aside(self):
        return {
            path.name: path
            for path in (self.venv / ".studio/set-aside").rglob("*")
            if path.is_file()
        }

    def holds(self, content):
        """Whether some file in the venv or the cache has this text, in place or set aside."""
        return any(
            not path.is_symlink()
            and path.stat().st_size == len(content)
            and path.read_text() == content
            for path in files_below(self.venv, self.cache)
        )

    def tool(self, name, code):
        script = self.write(f"bin/{name}.py", code)
        if WINDOWS:
            self.write(f"bin/{name}.bat", f'@"{BASE_PYTHON}" -I -S "{script}" %*\r\n')
        else:
            self.write(
                f"bin/{name}", f'#!/bin/sh\nexec "{BASE_PYTHON}" -I -S "{script}" "$@"\n'
            ).chmod(0o755)

    def nvidia(self, *capabilities, driver="580.95.05"):
        rows = [
            f"{i}, GPU-{i}, NVIDIA Card, {c}, {driver}, 24000, 0xFFFF10DE"
            for i, c in enumerate(capabilities)
        ]
        self.tool("nvidia-smi", f"print({chr(10).join(rows)!r})")

    def pci(self, number, vendor, device, kind="0x030000"):
        for name, value in {
            "class": kind,
            "vendor": f"0x{vendor}",
            "device": f"0x{device}",
        }.items():
            self.write(f"sysroot/sys/bus/pci/devices/0000-{number:02}/{name}", value + "\n")

    def kfd(self, *targets, vendor=4098, usable=True):
        nodes = ["simd_count 0\ncpu_cores_count 8\n"]
        nodes += [
            f"simd_count 4\nvendor_id {vendor}\ngfx_target_version {target}\ndevice_id 1\n"
            for target in targets
        ]
        for number, text in enumerate(nodes):
            self.write(f"sysroot/sys/class/kfd/kfd/topology/nodes/{number}/properties", text)
        if usable:
            self.write("sysroot/dev/kfd", "")


def _link_or_copy(folder, place):
    place.parent.mkdir(exist_ok=True)
    try:
        place.symlink_to(folder, target_is_directory=True)
        assert os.listdir(place)
    except (OSError, AssertionError):
        shutil.copytree(folder, place, dirs_exist_ok=True)


def damage(path, data):
    """Replaces the file, so that a cache linked to it stays clean."""
    draft = path.with_name("draft")
    draft.write_bytes(data)
    draft.replace(path)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def assert_repairs(world, kind, *options, changed=None):
    """`check` names it, one rerun mends it, and the run after changes nothing."""
    damaged = world.tree(ours=True)
    kinds = world.run("check", *options, exit=1).kinds
    assert kind in kinds, kinds
    assert world.tree(ours=True) == damaged
    repair = world.run(*options)
    assert kind in repair.kinds
    assert changed is None or repair["changed"] == changed
    mended = world.tree(ours=True)
    again = world.run()
    assert (again["changed"], again["problems"]) == ([], [])
    assert world.tree(ours=True) == mended
    return repair
