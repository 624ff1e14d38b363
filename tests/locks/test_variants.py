"""Which part of a lock a machine gets, and the requirements that this part becomes."""

import pytest

from studio_installer.locks.variants import best_variant, inputs_of, not_served, requirement_of
from studio_installer.model.goal import ExistingTorch
from studio_installer.model.host import Gpu
from studio_installer.model.inputs import Inputs
from studio_installer.model.locks import LockedMachine, LockedStack
from studio_installer.model.packages import LockedPackage
from studio_installer.model.request import Request
from studio_installer.model.requirements import Requirements
from studio_installer.model.torch import TorchBuild
from support.values import CPU_HOST, GPU_BUILD, GPU_HOST, asking, goal, wheel


def part(label, *archs, more=(), **fields):
    packages = (wheel("torch", f"2.13.0+{label}"), *map(wheel, more))
    return LockedMachine(CPU_HOST, label, archs, packages=packages, **fields)


def amd(arch, *, integrated=False):
    return CPU_HOST._replace(gpus=(Gpu("amd", "Radeon", arch, integrated),))


CPU, CU126, CU130 = part("cpu"), part("cu126", "sm_89"), part("cu130", "sm_89", more=["runtime"])
FOR_75, FOR_86, FOR_90 = (part("cu130", arch) for arch in ("sm_75", "sm_86", "sm_90"))
ONLY_GFX1100 = part("rocm7.2", "gfx1100", serves_other_archs=False)
OLD_DRIVER = GPU_HOST._replace(drivers={"nvidia": "550.54.14"})
CASES = {
    "no GPU": (CPU_HOST, {}, [CU130, CPU], CPU),
    "the newest toolkit": (GPU_HOST, {}, [CPU, CU126, CU130], CU130),
    "an old driver": (OLD_DRIVER, {}, [CPU, CU126, CU130], CU126),
    "a card is not given up unasked": (OLD_DRIVER, {}, [CPU, CU130], None),
    "--backend cpu": (GPU_HOST, {"backend": "cpu"}, [CU130, CPU], CPU),
    "an integrated GPU is given up": (amd("gfx1151", integrated=True), {}, [CU130, CPU], CPU),
    "unless it is asked for": (amd("gfx1151", integrated=True), {"backend": "rocm"}, [CPU], None),
    "locked for this GPU": (GPU_HOST, {}, [FOR_86, CU130, FOR_90], CU130),
    "else for the nearest older": (GPU_HOST, {}, [FOR_90, FOR_75, FOR_86], FOR_86),
    "else for a newer": (GPU_HOST, {}, [CPU, FOR_90], FOR_90),
    "kernels for this GPU alone": (amd("gfx1100"), {}, [CPU, ONLY_GFX1100], ONLY_GFX1100),
    "kernels for another alone": (amd("gfx1201"), {}, [CPU, ONLY_GFX1100], None),
    "--no-torch takes the smallest": (GPU_HOST, {"no_torch": True}, [CU130, CPU], CPU),
}


@pytest.mark.parametrize(("host", "asked", "offered", "expected"), CASES.values(), ids=CASES)
def test_the_part_that_a_machine_gets(host, asked, offered, expected):
    best = best_variant(offered, goal(host=host, request=Request(**asked)))
    assert (best and best[0]) == expected


@pytest.mark.parametrize(("upgrade", "expected"), [(False, CU126), (True, CU130)])
def test_a_venv_keeps_its_variant_until_an_upgrade(upgrade, expected):
    kept = ExistingTorch(TorchBuild("cuda", "cu126", "2.12.0+cu126"))
    wanted = goal(host=GPU_HOST, upgrade=upgrade)._replace(kept_torch=kept)
    assert best_variant([CU130, CU126], wanted)[0] == expected


@pytest.mark.parametrize(
    ("host", "offered", "said", "unsaid"),
    [
        (OLD_DRIVER, [CU130], "needs driver 580", "--backend cpu"),
        (amd("gfx1100"), [CPU, CU130], "--backend cpu", "needs driver"),
        (CPU_HOST, [LockedMachine(CPU_HOST)], "--no-torch", "It serves"),
    ],
    ids=["an old driver", "another vendor", "a lock without torch"],
)
def test_a_refusal_says_what_would_help(host, offered, said, unsaid):
    error = not_served("pylock.toml", offered, ["others"], "", goal(host=host))
    assert said in error.message + error.fix and unsaid not in error.message + error.fix


@pytest.mark.parametrize(
    ("required", "declared", "verified"),
    [(("app",), (), ["app"]), (("app",), ("lib",), ["app", "lib"]), ((), (), ["app", "lib"])],
    ids=["the lock's own", "and the project's", "all, if nobody says"],
)
def test_only_what_is_asked_for_must_import(required, declared, verified):
    machine = LockedMachine(CPU_HOST, required=required, packages=(wheel("app"), wheel("lib")))
    stack = LockedStack("pylock.toml", "key", GPU_BUILD, machine)
    inputs = inputs_of(stack, Inputs(Requirements(asking(*declared))), goal())
    assert [item.name for item in inputs.requirements.direct if item.verify] == verified
    assert (len(inputs.requirements.direct), inputs.backend) == (2, "cu130")


@pytest.mark.parametrize(
    ("package", "line", "hashes"),
    [
        (wheel("app", "1.0+mine", sha256="ab"), "app==1.0+mine", ("sha256:ab",)),
        (wheel("torch", "2.13.0+cpu", sha256="ab"), "torch==2.13.0", ("sha256:ab",)),
        (wheel("app", sha256=None, url="https://h/a"), "app==1.0", ("sha512:cd",)),
        (LockedPackage("app", "", "vcs", "https://h/r", commit="c"), "app @ git+https://h/r@c", ()),
        (LockedPackage("app", "", "directory", "file:///a", editable=True), "-e file:///a", ()),
    ],
    ids=["a wheel", "torch", "another kind of hash", "a repository", "an editable"],
)
def test_the_requirement_for_an_entry(package, line, hashes):
    stack = LockedStack("pylock.toml", "key", None, CPU, {"https://h/a": ("sha512:cd",)})
    requirement = requirement_of(package, stack)
    assert (requirement.line, requirement.hashes) == (line, hashes)
