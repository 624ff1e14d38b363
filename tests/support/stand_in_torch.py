"""The body of a stand-in torch: enough for the probe and the bare torch step.

TRAITS, set above this text in the wheel:
  gpus         the architectures that it sees
  kernels      those that it can compute on (default: all)
  collectives  whether it has torch.distributed (default: yes)
  on_import, on_device   code to run at those moments
  amd_args     whether compile keeps AMD's kernel arguments (default: yes)
"""

import importlib
import logging
import os
import sys
from types import ModuleType, SimpleNamespace

from torch import version

TRAITS = globals().get("TRAITS", {})
__version__ = version.__version__
_RELEASE = tuple(int(part) for part in __version__.split(".")[:2])
exec(TRAITS.get("on_import", ""))


def _visible():
    gpus = list(TRAITS.get("gpus", ()))
    mask = os.environ.get("HIP_VISIBLE_DEVICES", os.environ.get("CUDA_VISIBLE_DEVICES"))
    return gpus if mask is None else [gpus[int(i)] for i in mask.split(",") if i.isdecimal()]


def _is_available():
    exec(TRAITS.get("on_device", ""))
    return bool(_visible())


class Tensor:
    """All its elements are equal."""

    def __init__(self, value, count=1, side=1):
        self.value, self.count, self.side = value, count, side

    def _with(self, value):
        return Tensor(value, self.count, self.side)

    def __matmul__(self, other):
        return self._with(self.value * other.value * self.side)

    def __mul__(self, number):
        return self._with(self.value * number)

    def __add__(self, number):
        return self._with(self.value + number)

    def __sub__(self, number):
        return self._with(self.value - number)

    def pow(self, number):
        return self._with(self.value**number)

    def sum(self):
        return Tensor(self.value * self.count)

    def mean(self):
        return Tensor(self.value)

    def item(self):
        return self.value

    def backward(self):
        pass


def ones(*shape, device="cpu"):
    if device != "cpu":
        arch = _visible()[int(device.partition(":")[2] or 0)]
        if arch not in TRAITS.get("kernels", [arch]):
            raise RuntimeError(
                "CUDA error: no kernel image is available for execution on the device"
            )
    return Tensor(1, shape[0] * (shape[1] if len(shape) > 1 else 1), shape[-1])


def manual_seed(_):
    """Ends the two checks that need real tensors, as passed. Only the real stack runs them.

    Each would otherwise fail, and so cost every install of this torch one more process.
    """
    if sys.argv[0].endswith(("bf16_step.py", "attention_step.py")):
        sys.exit(0)
    raise NotImplementedError("the stand-in has no random numbers")


def empty_like(tensor):
    return tensor * 0


class _Linear:
    def __init__(self, *_):
        self.weight = 0

    def to(self, _):
        return self

    def parameters(self):
        return self

    def __call__(self, inputs):
        return inputs * self.weight


def _sgd(model, lr):
    return SimpleNamespace(
        zero_grad=lambda: None, step=lambda: setattr(model, "weight", model.weight + lr)
    )


def _triton_key():
    for home in ("triton.runtime.cache", "triton.compiler.compiler")[_RELEASE < (2, 9) :]:
        if key := getattr(importlib.import_module(home), "triton_key", None):
            return key()
    raise ImportError("cannot import name 'triton_key'")


def compile(function, **_):
    exec(TRAITS.get("on_compile", ""))
    if _visible():
        _triton_key()
    if function.__name__ == "doubled" and not TRAITS.get("amd_args", True):
        logging.getLogger("torch._dynamo").warning("failed, assuming every input is mutated")
    return function


def _module(name, **members):
    sys.modules[name] = module = ModuleType(name)
    vars(module).update(members, __path__=[])
    return module


def _capability(index):
    arch = _visible()[index]
    return (int(arch[3:5]), 0) if arch.startswith("gfx") else (int(arch[3:-1]), int(arch[-1]))


_collectives = TRAITS.get("collectives", True)
_options = ["triton.enable_persistent_tma_matmul"]
_options += ["cuda.cutlass_epilogue_fusion_enabled", "cuda.cutlass_tma_only"] * (_RELEASE >= (2, 8))
nn = SimpleNamespace(Linear=_Linear)
float16 = float32 = None
optim = SimpleNamespace(SGD=_sgd)
backends = SimpleNamespace(mps=SimpleNamespace(is_built=lambda: False, is_available=lambda: False))
distributed = _module("torch.distributed", is_available=lambda: _collectives)
ops = SimpleNamespace(
    _c10d_functional=SimpleNamespace(**{"all_gather_into_tensor": 1} if _collectives else {})
)
cuda = xpu = SimpleNamespace(
    is_available=_is_available,
    is_bf16_supported=lambda **_: True,
    device_count=lambda: len(_visible()),
    get_device_capability=_capability,
    get_device_properties=lambda index: SimpleNamespace(gcnArchName=_visible()[index] + ":xnack-"),
)
_module("torch._inductor", list_options=lambda: _options)
_module("torch._inductor.runtime")
_module(
    "torch._inductor.runtime.triton_compat",
    **{"triton_key": _triton_key} if _RELEASE >= (2, 9) else {},
)
