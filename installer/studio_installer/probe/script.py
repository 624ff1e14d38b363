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
import runpy
import sys
import time
import traceback
from typing import Any

_COMPILE_SWITCHES = ("TORCH_COMPILE_DISABLE", "TORCHDYNAMO_DISABLE", "TORCHDYNAMO_SUPPRESS_ERRORS")
_CUTLASS = ("cuda.cutlass_epilogue_fusion_enabled", "cuda.cutlass_tma_only")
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


class Probe:
    def __init__(self, spec: dict[str, Any]) -> None:
        self.spec = spec
        self.device: str = spec["device"]
        self.torch: Any = None
        self._results = os.open(spec["results"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        self._pid = os.getpid()
        self._last_sign = 0.0

    def say(self, **record: Any) -> None:
        if os.getpid() == self._pid:
            os.write(self._results, json.dumps(record).encode() + b"\n")

    def fact(self, name: str, value: Any) -> None:
        self.say(fact=name, value=value)

    def find_spec(self, *_: Any, **__: Any) -> None:
        """As an import hook that finds nothing: a sign of life, so a slow disk is not a hang."""
        if time.monotonic() - self._last_sign > 0.5:
            self._last_sign = time.monotonic()
            self.say()

    def run(self) -> None:
        for name in self.spec["unset"] + list(_COMPILE_SWITCHES):
            os.environ.pop(name, None)
        os.environ.update({k: v for k, v in self.spec["env"].items() if k not in _COMPILE_SWITCHES})
        sys.meta_path.insert(0, self)
        for index, (kind, argument) in enumerate(self.spec["steps"]):
            self.say(begin=index)
            try:
                getattr(self, "step_" + kind)(argument)
            except BaseException as error:
                if not (isinstance(error, SystemExit) and kind == "smoke" and not error.code):
                    self.say(
                        end=index,
                        error=f"{type(error).__name__}: {error}",
                        trace=traceback.format_exc(),
                    )
                    # A failed import leaves half a module behind; the rest gets a clean process.
                    return
            self.say(end=index)
            if kind == "device" and self.device != self.spec["device"]:
                return

    def step_torch(self, _: str) -> None:
        self.torch = torch = importlib.import_module("torch")
        place = os.path.realpath(torch.__file__ or "")
        if self.spec["inside"] and not place.startswith(
            os.path.realpath(self.spec["inside"]) + os.sep
        ):
            raise ImportError(f"torch was loaded from {place}, which is outside the venv")
        version, about = str(torch.__version__), getattr(torch, "version", None)
        self.fact("torch.version", version)
        if getattr(about, "hip", None) or "rocm" in version:
            backend = "rocm"
        elif getattr(about, "cuda", None):
            backend = "cuda"
        elif getattr(about, "xpu", None) or "xpu" in version:
            backend = "xpu"
        else:
            backend = "mps" if sys.platform == "darwin" and torch.backends.mps.is_built() else "cpu"
        self.fact("torch.backend", backend)
        self.fact("torch.collectives", self._has_collectives())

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
        """`is_available()` is true without kernels too, so every GPU meant for use must compute."""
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
        if self.device == "xpu":
            # Intel's driver names no architecture; the card with most memory is the discrete one.
            chosen = (
                [
                    max(
                        chosen,
                        key=lambda i: getattr(api.get_device_properties(i), "total_memory", 0),
                    )
                ]
                if count > 1
                else chosen
            )
        for index in chosen:
            self._multiply(self.device if count == 1 else f"{self.device}:{index}")
        if count > 1:
            # Trainers take device 0 or all of them, so the rest runs where only this one shows.
            self.device = f"{self.device}:{chosen[0]}"
            self.fact("device.isolate", chosen[0])
        return None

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
        importlib.import_module(module)

    def step_smoke(self, script: str) -> None:
        sys.argv = [script, self.device]
        runpy.run_path(script, run_name="__main__")

    def step_inductor(self, _: str) -> None:
        try:
            options = list(importlib.import_module("torch._inductor").list_options())
        except (ImportError, AttributeError):
            options = []
        self.fact("inductor.options", options)
        self.fact("inductor.cutlass_options", all(name in options for name in _CUTLASS))

    def step_triton(self, _: str) -> None:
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
        try:
            values = self.torch.ones(8, device=self.device)
            total = self.torch.compile(lambda x: x * 2 + 1, fullgraph=True)(values).sum().item()
        except Exception:
            self.fact("compile.works", False)
            raise
        self.fact("compile.works", total == 24)

    def step_amd_kernel(self, _: str) -> None:
        """When torch mishandles these arguments it only warns, so the log is part of the answer."""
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
        Probe(json.load(spec_file)).run()
    with contextlib.suppress(Exception):
        sys.stdout.flush()
    # Exit handlers can hang, and have nothing to tell us.
    os._exit(0)
