"""Runs inside the venv, on the standard library alone, and asks torch what it can do.

Each finding is appended to a file at once, so noise, a hang or a crash costs only what was not yet
reached. Any Python from 3.8 on must be able to run this.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import importlib.util
import json
import logging
import os
import pkgutil
import runpy
import shlex
import shutil
import subprocess
import sys
import time
import traceback
import types
from typing import Any

_AMD_KERNEL = """
import torch, triton, triton.language as tl

OPTIONS = {"BLOCK": 8, "waves_per_eu": 1, "kpack": 1, "matrix_instr_nonkdim": 16}

@triton.autotune([triton.Config(OPTIONS)], [])
@triton.jit
def double(source, target, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    tl.store(target + offsets, tl.load(source + offsets) * 2)

def doubled(values):
    result = torch.empty_like(values)
    double[(1,)](values, result)
    return result
"""


def chain_of(error: BaseException | None) -> list[BaseException]:
    """Returns an error and those that led to it, the first one first, as a traceback shows them."""
    chain: list[BaseException] = []
    while error is not None and error not in chain:
        chain.insert(0, error)
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return chain


def module_named_by(error: BaseException) -> str | None:
    """Returns the module that an error failed to import, or whose object lacks an attribute."""
    if isinstance(error, ImportError):
        return error.name if isinstance(error.name, str) else None
    if isinstance(error, AttributeError) and getattr(error, "obj", None) is not None:
        return home_of(error.obj)
    return None


def home_of(value: object) -> str:
    """Returns the module that a module, a class, a function or an instance comes from."""
    if isinstance(value, types.ModuleType):
        return value.__name__
    owner = value if isinstance(value, (type, types.FunctionType)) else type(value)
    return str(owner.__module__)


def modules_near(error: BaseException) -> list[str]:
    """Returns the modules whose objects the failing function uses.

    A call with the wrong arguments leaves no frame of the function that was called.
    """
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    values: list[object] = []
    for frame in frames[-1:]:
        values += [frame.f_globals.get(name) for name in frame.f_code.co_names]
        values += type(frame.f_locals.get("self")).__mro__
    return list(dict.fromkeys(map(home_of, values)))


def missing_module(chain: list[BaseException]) -> str | None:
    """Returns the module whose absence a chain of errors is about.

    A package that does without a module, and then fails for another reason, does not lack it.
    """
    first = chain[0]
    if not isinstance(first, ModuleNotFoundError) or not first.name:
        return None
    word = first.name.partition(".")[0].lower()
    is_passed_on = (
        later.__cause__ or isinstance(later, ModuleNotFoundError) or word in str(later).lower()
        for later in chain[1:]
    )
    return first.name if all(is_passed_on) else None


def describe(error: BaseException) -> dict[str, Any]:
    """Returns the record of a step that raised."""
    chain = chain_of(error)
    record = {
        "errors": [f"{type(each).__name__}: {each}" for each in chain],
        "trace": traceback.format_exc(),
        "missing": missing_module(chain),
    }
    # This looks at other people's objects, which may raise when they are looked at.
    with contextlib.suppress(Exception):
        record["modules"] = list(filter(None, map(module_named_by, chain)))
        record["nearby"] = modules_near(chain[0])
    return record


class Probe:
    """Runs the steps of a spec. Each `step_` method is one kind of step."""

    def __init__(self, spec: dict[str, Any]) -> None:
        self.spec = spec
        self.device: str = spec["device"]
        self.torch: Any = None
        self._results = os.open(spec["results"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        self._pid = os.getpid()
        self._last_sign = 0.0
        self._looked_for: dict[str, None] = {}
        self._asked_for: set[str] = set()
        self._programs: set[str] = set()
        self._has_listed_all = False
        self._variables: dict[str, str] = {}

    def say(self, **record: Any) -> None:
        """Appends a record to the results file, unless this is a forked child."""
        if os.getpid() == self._pid:
            os.write(self._results, json.dumps(record).encode() + b"\n")

    def fact(self, name: str, value: Any) -> None:
        """Reports a fact."""
        self.say(fact=name, value=value)

    def find_spec(self, name: str, *_: Any, **__: Any) -> None:
        """Notes each import. It is a sign of life, so that a slow disk is not taken for a hang."""
        self._looked_for[name] = None
        self.sign_of_life()

    def find_distributions(self, context: Any = None) -> list[Any]:
        """Notes each distribution whose metadata is asked for, and finds none itself."""
        if name := getattr(context, "name", None):
            self._asked_for.add(str(name))
        else:
            callers = {frame.f_code.co_name for frame, _ in traceback.walk_stack(sys._getframe())}
            # These two show a new package only by its entry points, or by a module's name.
            self._has_listed_all |= callers.isdisjoint(("entry_points", "packages_distributions"))
        return []

    def watch_searches(self) -> None:
        """Notes each search for a program, and each listing of all modules."""
        which, iter_modules = shutil.which, pkgutil.iter_modules

        def watched_which(cmd: Any, *arguments: Any, **options: Any) -> Any:
            self._programs.add(os.fsdecode(cmd))
            return which(cmd, *arguments, **options)

        def watched_iter_modules(path: Any = None, prefix: str = "") -> Any:
            self._has_listed_all |= path is None or path is sys.path
            return iter_modules(path, prefix)

        shutil.which, pkgutil.iter_modules = watched_which, watched_iter_modules

    def sign_of_life(self) -> None:
        """Says, at most twice a second, that the step is getting on."""
        if time.monotonic() - self._last_sign > 0.5:
            self._last_sign = time.monotonic()
            self.say()

    def report_imports(self) -> None:
        """Reports the modules that were imported, in order, and all that was looked for."""
        self.fact("imported", [name for name in list(self._looked_for) if name in sys.modules])
        modules = {name.partition(".")[0] for name in list(self._looked_for)}
        if not self._has_listed_all:
            self.fact("sought", [sorted(modules), sorted(self._asked_for), sorted(self._programs)])

    def run(self) -> None:
        """Runs the steps in order, up to the first that fails."""
        for name in self.spec["unset"]:
            os.environ.pop(name, None)
        os.environ.update(self.spec["env"])
        # Imports set variables too, which a user's own command would not see.
        self._variables = dict(os.environ)
        sys.meta_path.insert(0, self)
        self.watch_searches()
        for index, (kind, argument) in enumerate(self.spec["steps"]):
            self.say(begin=index)
            began = time.monotonic()
            try:
                getattr(self, "step_" + kind)(argument)
            except BaseException as error:
                may_exit = kind in ("smoke", "command")
                if not (isinstance(error, SystemExit) and may_exit and not error.code):
                    self.say(end=index, **describe(error))
                    # A failed import leaves half a module behind; the rest gets a clean process.
                    return
            self.say(end=index, seconds=time.monotonic() - began)
            if kind == "device" and self.device != self.spec["device"]:
                return

    def step_torch(self, _: str) -> None:
        """Imports torch, and reports its version, backend and collectives."""
        self.torch = torch = importlib.import_module("torch")
        place = os.path.realpath(torch.__file__ or "")
        if self.spec["inside"] and not place.startswith(
            os.path.realpath(self.spec["inside"]) + os.sep
        ):
            raise ImportError(f"torch was loaded from {place}, which is outside the venv")
        self.fact("torch.version", str(torch.__version__))
        self.fact("torch.backend", self._backend())
        self.fact("torch.collectives", self._has_collectives())

    def _backend(self) -> str:
        """Returns the name of the `[[backend]]` row that this torch was built for."""
        torch, rows = self.torch, self.spec["backends"]
        for row in rows:
            if row["word"] and row["word"] in str(torch.__version__):
                return str(row["name"])
        for row in rows:
            if row["mark"] and getattr(getattr(torch, "version", None), row["mark"], None):
                return str(row["name"])
        # A backend without a mark of its own, such as mps, says so in torch.backends.
        for row in rows:
            module = getattr(getattr(torch, "backends", None), row["device_type"], None)
            if not row["mark"] and getattr(module, "is_built", lambda: False)():
                return str(row["name"])
        return "cpu"

    def _has_collectives(self) -> bool:
        try:
            distributed = getattr(self.torch, "distributed", None) or importlib.import_module(
                "torch.distributed"
            )
            # Any namespace under torch.ops seems to exist; only an operator tells.
            return bool(distributed.is_available()) and hasattr(
                self.torch.ops._c10d_functional, "all_gather_into_tensor"
            )
        except (ImportError, AttributeError):
            return False

    def step_device(self, _: str) -> None:
        """Computes on each GPU meant for use: `is_available()` is true without kernels too."""
        if self.device == "cpu":
            return self._multiply("cpu")
        api = self.torch.backends.mps if self.device == "mps" else getattr(self.torch, self.device)
        if not api.is_available():
            if hasattr(api, "init"):
                api.init()
            raise RuntimeError(f"torch finds no {self.device} device")
        count = 1 if self.device == "mps" else api.device_count()
        archs = [self._arch_of(api, index) for index in range(count)]
        self.fact("device.archs", archs)
        chosen = [index for index in range(count) if archs[index] in self.spec["archs"]] or list(
            range(count)
        )
        if self.device == "xpu" and count > 1:
            # Intel's driver names no architecture; the card with most memory is the discrete one.
            chosen = [max(chosen, key=lambda index: self._memory_of(api, index))]
        for index in chosen:
            self._multiply(self.device if count == 1 else f"{self.device}:{index}")
        if count > 1:
            # Trainers take device 0 or all of them, so the rest runs where only this one shows.
            self.device = f"{self.device}:{chosen[0]}"
            self.fact("device.isolate", chosen[0])
        return None

    def _memory_of(self, api: Any, index: int) -> int:
        return int(getattr(api.get_device_properties(index), "total_memory", 0))

    def _arch_of(self, api: Any, index: int) -> str | None:
        with contextlib.suppress(Exception):
            if getattr(self.torch.version, "hip", None) or "rocm" in self.torch.__version__:
                return str(api.get_device_properties(index).gcnArchName).partition(":")[0]
            if self.device == "cuda":
                return "sm_{}{}".format(*api.get_device_capability(index))
        return None

    def _multiply(self, device: str) -> None:
        ones = self.torch.ones(4, 4, device=device)
        total = (ones @ ones).sum().item()
        if total != 64:
            raise RuntimeError(f"a matrix product on {device} gave {total}, not 64")

    def step_import(self, module: str) -> None:
        """Imports a module."""
        importlib.import_module(module)

    def step_import_if_found(self, module: str) -> None:
        """Imports a module, if there is one of that name."""
        if importlib.util.find_spec(module) is not None:
            importlib.import_module(module)

    def step_use(self, name: str) -> None:
        """Loads `module` or `module:attribute`. A release that has no such name passes."""
        module_name, _, attribute = name.partition(":")
        try:
            module = importlib.import_module(module_name)
        except ModuleNotFoundError as error:
            if not f"{module_name}.".startswith(f"{error.name}."):
                raise
            return print(f"there is no {module_name}")
        try:
            getattr(module, attribute or "__name__")
        except AttributeError:
            if attribute in dir(module):
                raise
            print(f"there is no {name}")
        return None

    def step_command(self, entry_point: str) -> None:
        """Loads what a console script calls. A module that runs at import is asked for help."""
        module, _, attributes = entry_point.partition(":")
        sys.argv = [module, "--help"]
        target = importlib.import_module(module.strip())
        for name in filter(None, attributes.strip().split(".")):
            target = getattr(target, name)

    def step_smoke(self, script: str) -> None:
        """Runs a smoke script, with the device as its argument."""
        sys.argv = [script, self.device]
        runpy.run_path(script, run_name="__main__")

    def step_run(self, line: str) -> None:
        """Runs a command in a process of its own. Its output is a sign of life."""
        env = dict(self._variables, PYTHONUNBUFFERED="1")
        program, *arguments = shlex.split(line)
        with subprocess.Popen(
            [shutil.which(program, path=env["PATH"]) or program, *arguments],
            cwd=self.spec["working_folder"],
            env=env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        ) as process:
            last_line = ""
            for output in process.stdout or ():
                os.write(1, output)
                last_line = output.decode(errors="replace").strip() or last_line
                self.sign_of_life()
        if process.returncode != 0:
            raise RuntimeError(f"it exited with {process.returncode}: {last_line}")

    def step_inductor(self, _: str) -> None:
        """Reports the options that Inductor accepts."""
        try:
            options = list(importlib.import_module("torch._inductor").list_options())
        except (ImportError, AttributeError):
            options = []
        self.fact("inductor.options", options)
        for fact, names in self.spec["option_facts"].items():
            self.fact(fact, all(name in options for name in names))

    def step_triton(self, _: str) -> None:
        """Reports Triton's version, and whether this torch can get its key."""
        spec = importlib.util.find_spec("triton")
        self.fact("triton.installed", bool(spec and spec.origin))
        try:
            self.fact(
                "triton.version", getattr(importlib.import_module("triton"), "__version__", None)
            )
            # From where this torch takes it. Without Triton, torch exports a stub that raises.
            key = None
            with contextlib.suppress(ImportError):
                key = getattr(
                    importlib.import_module("torch._inductor.runtime.triton_compat"),
                    "triton_key",
                    None,
                )
            (key or importlib.import_module("triton.compiler.compiler").triton_key)()
        except Exception:
            self.fact("compile.triton_key", False)
        else:
            self.fact("compile.triton_key", True)

    def step_compile(self, _: str) -> None:
        """Compiles and runs a small function."""
        try:
            values = self.torch.ones(8, device=self.device)
            total = self.torch.compile(lambda x: x * 2 + 1, fullgraph=True)(values).sum().item()
        except Exception:
            self.fact("compile.works", False)
            raise
        self.fact("compile.works", total == 24)

    def step_amd_kernel(self, _: str) -> None:
        """Compiles a kernel with AMD's arguments. torch only logs it if it mishandles them."""
        complaints: list[str] = []

        class Listener(logging.Handler):
            def emit(self, record: logging.LogRecord) -> None:
                complaints.append(record.getMessage())

        # Triton reads a kernel's source, so it must be in a file.
        with open("amd_kernel.py", "w") as file:
            file.write(_AMD_KERNEL)
        sys.path.append(os.getcwd())
        doubled = importlib.import_module("amd_kernel").doubled
        values = self.torch.ones(8, device=self.device)
        doubled(values)
        for name in ("torch._dynamo", "torch._higher_order_ops.triton_kernel_wrap"):
            logging.getLogger(name).addHandler(Listener())
        try:
            works = self.torch.compile(doubled, fullgraph=True)(values).sum().item() == 16
        except Exception:
            works = False
        self.fact(
            "compile.amd_kernel_args",
            works and not any("assuming every input is mutated" in text for text in complaints),
        )


if __name__ == "__main__":
    # The process is short-lived, and collecting during imports takes a tenth of its time.
    gc.disable()
    with open(sys.argv[1], encoding="utf-8") as spec_file:
        probe = Probe(json.load(spec_file))
    probe.run()
    probe.report_imports()
    with contextlib.suppress(Exception):
        sys.stdout.flush()
    # Exit handlers can hang, and have nothing to tell us.
    os._exit(0)
