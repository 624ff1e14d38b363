"""The probe: a script that runs the steps of a verification inside the venv.

Each result is appended to a file at once, so stray output, a hang or a crash loses only the steps
that were not yet reached. It must run on any Python from 3.8 on, with the standard library alone.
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
    """Returns an error and the errors that led to it, oldest first, as a traceback shows them."""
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
    """Returns the modules that define the objects which the failing function uses.

    They are suspects too: a call with the wrong arguments leaves no frame of the called function.
    """
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if not frames:
        return []
    innermost = frames[-1]
    values: list[object] = [innermost.f_globals.get(name) for name in innermost.f_code.co_names]
    values += type(innermost.f_locals.get("self")).__mro__
    return list(dict.fromkeys(map(home_of, values)))


def missing_module(chain: list[BaseException]) -> str | None:
    """Returns the missing module that caused a chain of errors, or None.

    A module does not count as missing if a package handled its absence, and then failed for another
    reason.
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
    """Returns the record to report for a step that raised an error."""
    chain = chain_of(error)
    record = {
        "errors": [f"{type(each).__name__}: {each}" for each in chain],
        "trace": traceback.format_exc(),
        "missing": missing_module(chain),
    }
    # Inspecting the objects of other packages can itself raise.
    with contextlib.suppress(Exception):
        record["modules"] = list(filter(None, map(module_named_by, chain)))
        record["nearby"] = modules_near(chain[0])
    return record


class Probe:
    """Runs the steps of a spec. Each `step_` method implements one kind of step.

    It is also a finder on `sys.meta_path`, so that it sees what the steps look for.
    """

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
        """Records each import, and signals progress so that a slow disk is not taken for a hang."""
        self._looked_for[name] = None
        self.sign_of_life()

    def find_distributions(self, context: Any = None) -> list[Any]:
        """Records each distribution whose metadata is looked up. It never finds one itself."""
        if name := getattr(context, "name", None):
            self._asked_for.add(str(name))
        else:
            callers = {frame.f_code.co_name for frame, _ in traceback.walk_stack(sys._getframe())}
            # These two functions list all distributions too, but reveal a new one only through its
            # entry points or its modules' names.
            self._has_listed_all |= callers.isdisjoint(("entry_points", "packages_distributions"))
        return []

    def watch_searches(self) -> None:
        """Patches `shutil.which` and `pkgutil.iter_modules` to record what they look for."""
        which, iter_modules = shutil.which, pkgutil.iter_modules

        def watched_which(cmd: Any, *arguments: Any, **options: Any) -> Any:
            self._programs.add(os.fsdecode(cmd))
            return which(cmd, *arguments, **options)

        def watched_iter_modules(path: Any = None, prefix: str = "") -> Any:
            self._has_listed_all |= path is None or path is sys.path
            return iter_modules(path, prefix)

        shutil.which, pkgutil.iter_modules = watched_which, watched_iter_modules

    def sign_of_life(self) -> None:
        """Reports that the step is making progress, at most twice a second."""
        if time.monotonic() - self._last_sign > 0.5:
            self._last_sign = time.monotonic()
            self.say()

    def report_imports(self) -> None:
        """Reports the imported modules in order, and everything that the steps looked for."""
        self.fact("imported", [name for name in list(self._looked_for) if name in sys.modules])
        modules = {name.partition(".")[0] for name in list(self._looked_for)}
        if not self._has_listed_all:
            self.fact("sought", [sorted(modules), sorted(self._asked_for), sorted(self._programs)])

    def run(self) -> None:
        """Runs the steps in order, up to the first that fails."""
        for name in self.spec["unset"]:
            os.environ.pop(name, None)
        os.environ.update(self.spec["env"])
        # Saved for the user's commands, which must not see the variables that imports set.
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
                    # A failed import leaves a partly initialised module behind, so the remaining
                    # steps get a new process.
                    return
            self.say(end=index, seconds=time.monotonic() - began)
            if kind == "device" and self.device != self.spec["device"]:
                return

    def step_torch(self, _: str) -> None:
        """Imports torch, and reports its version, its backend and whether it has collectives."""
        self.torch = torch = importlib.import_module("torch")
        location = os.path.realpath(torch.__file__ or "")
        venv = self.spec["inside"]
        if venv and not location.startswith(os.path.realpath(venv) + os.sep):
            raise ImportError(f"torch was loaded from {location}, which is outside the venv")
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
        # A backend with no attribute in torch.version, such as mps, is found in torch.backends.
        for row in rows:
            module = getattr(getattr(torch, "backends", None), row["device_type"], None)
            if not row["mark"] and getattr(module, "is_built", lambda: False)():
                return str(row["name"])
        return "cpu"

    def _has_collectives(self) -> bool:
        try:
            distributed = getattr(self.torch, "distributed", None)
            distributed = distributed or importlib.import_module("torch.distributed")
            if not distributed.is_available():
                return False
            # Every namespace under torch.ops appears to exist, so look for an operator in it.
            return hasattr(self.torch.ops._c10d_functional, "all_gather_into_tensor")
        except (ImportError, AttributeError):
            return False

    def step_device(self, _: str) -> None:
        """Multiplies matrices on each GPU that will be used, or on the CPU.

        `is_available()` is not enough: it is true even if torch has no kernels for the GPU.
        """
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
        matching = [index for index in range(count) if archs[index] in self.spec["archs"]]
        chosen = matching or list(range(count))
        if self.device == "xpu" and count > 1:
            # Intel's driver reports no architecture. The discrete card has the most memory.
            chosen = [max(chosen, key=lambda index: self._memory_of(api, index))]
        for index in chosen:
            self._multiply(self.device if count == 1 else f"{self.device}:{index}")
        if count > 1:
            # Trainers use device 0 or all devices, so the remaining steps run in a new process that
            # sees only this one.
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
        """Loads `module` or `module:attribute`. The step passes if this release lacks the name."""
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
        """Loads a console script's entry point. A module that runs at import sees `--help`."""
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
        """Runs a command in a subprocess. Each line of its output counts as progress."""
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
            raise RuntimeError(f"it exited with {process.returncode}: {last_line or 'no output'}")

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
        """Reports Triton's version, and whether this torch can call `triton_key`."""
        spec = importlib.util.find_spec("triton")
        self.fact("triton.installed", bool(spec and spec.origin))
        try:
            triton = importlib.import_module("triton")
            self.fact("triton.version", getattr(triton, "__version__", None))
            # Import it from where this torch does. Without Triton, torch has a stub that raises.
            triton_key = None
            with contextlib.suppress(ImportError):
                compat = importlib.import_module("torch._inductor.runtime.triton_compat")
                triton_key = getattr(compat, "triton_key", None)
            if not triton_key:
                triton_key = importlib.import_module("triton.compiler.compiler").triton_key
            triton_key()
        except Exception:
            self.fact("compile.triton_key", False)
        else:
            self.fact("compile.triton_key", True)

    def step_compile(self, _: str) -> None:
        """Compiles a small function with `torch.compile`, and runs it."""
        try:
            values = self.torch.ones(8, device=self.device)
            total = self.torch.compile(lambda x: x * 2 + 1, fullgraph=True)(values).sum().item()
        except Exception:
            self.fact("compile.works", False)
            raise
        self.fact("compile.works", total == 24)

    def step_amd_kernel(self, _: str) -> None:
        """Compiles a Triton kernel that has AMD's tuning arguments.

        A torch that mishandles those arguments only logs a message, so its log is checked too.
        """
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
    # The process is short-lived, and garbage collection during imports takes a tenth of its time.
    gc.disable()
    with open(sys.argv[1], encoding="utf-8") as spec_file:
        probe = Probe(json.load(spec_file))
    probe.run()
    probe.report_imports()
    with contextlib.suppress(Exception):
        sys.stdout.flush()
    # Skip the exit handlers, which can hang and would report nothing of use.
    os._exit(0)
