"""How the plans for many machines become the parts of one lock."""

import pytest

from studio_installer.locks.machines import (
    differences,
    lowest_differing_versions,
    machine_of,
    with_distinct_extras,
)
from studio_installer.model.locks import LockedMachine
from studio_installer.model.plan import Plan
from studio_installer.model.requirements import PROJECT, Requirement, Requirements
from studio_installer.model.torch import TorchBuild
from support.values import CPU_BUILD, CPU_HOST, asking, goal, wheel

SPLIT = TorchBuild("rocm", "rocm7.14.0", "2.12.0+rocm7.14.0", extras=("device-gfx1151",))
WINDOWS = CPU_HOST._replace(os="windows", glibc=None)


def plan(requirements, *packages):
    return Plan(requirements=Requirements(tuple(requirements)), packages=packages)


def test_a_part_tells_what_is_required_optional_and_left_out():
    asked = (*asking("app", extras=("Fast_IO",)), *asking("nice", "absent", optional=True))
    planned = plan(asked, wheel("app"), wheel("nice"), wheel("lib", needed_by=("app",)))
    part = machine_of(planned._replace(build=CPU_BUILD), goal("skipped"))
    assert (part.required, part.optional) == (("app", "torch"), ("nice",))
    assert (part.left_out, part.extras_asked) == (("absent", "skipped"), ("app[fast-io]",))


@pytest.mark.parametrize(("who_needs_pip", "names"), [((), ["lib"]), (("lib",), ["lib", "pip"])])
def test_the_project_is_not_locked_nor_a_pip_that_nobody_needs(who_needs_pip, names):
    asked = [Requirement("studio", PROJECT), *asking("pip", optional=True)]
    packages = [wheel("studio"), wheel("lib", needed_by=("studio",))]
    part = machine_of(plan(asked, *packages, wheel("pip", needed_by=who_needs_pip)), goal())
    assert ([each.name for each in part.packages], part.required) == (names, ("lib",))


@pytest.mark.parametrize(
    ("build", "extra", "serves_other_archs"),
    [
        (None, "", True),
        (CPU_BUILD, "cpu", True),
        (SPLIT, "rocm7-14-0", False),
        (SPLIT._replace(extras=("device-all",)), "rocm7-14-0", True),
    ],
    ids=["no torch", "cpu", "one GPU's kernels", "every GPU's kernels"],
)
def test_the_extra_of_a_build(build, extra, serves_other_archs):
    part = machine_of(Plan(build), goal())
    assert (part.extra, part.serves_other_archs) == (extra, serves_other_archs)


def part(arch, version="1.0", host=CPU_HOST, extra="cu130", **fields):
    return LockedMachine(host, extra, (arch,), packages=(wheel("app", version),), **fields)


EXTRAS = {
    "the same packages": ([part("sm_80"), part("sm_90")], "cu130 cu130"),
    "other packages": ([part("sm_80"), part("sm_90", "2.0")], "cu130-sm-80 cu130-sm-90"),
    "on another system": ([part("sm_80"), part("sm_90", "2.0", WINDOWS)], "cu130 cu130"),
    "for the same GPU": ([part("sm_80"), part("sm_80", "2.0")], "cu130-sm-80 cu130-sm-80-2"),
    "one GPU's kernels": ([part("gfx942", extra="rocm", serves_other_archs=False)], "rocm-gfx942"),
}


@pytest.mark.parametrize(("parts", "extras"), EXTRAS.values(), ids=EXTRAS)
def test_parts_share_an_extra_only_if_it_gives_them_the_same(parts, extras):
    assert [each.extra for each in with_distinct_extras(parts)] == extras.split()


def test_versions_are_levelled_down_apart_from_torch_and_what_follows_it(tables):
    names = ("app", "torch", "torchvision")
    plans = [plan([], wheel("same"), *(wheel(name, v) for name in names)) for v in ("1.10", "1.9")]
    assert lowest_differing_versions(plans, tables) == {"app": "1.9"}


def test_differences_name_packages_and_variants():
    old, new = [part("sm_80")], [part("sm_80", "2.0"), part("sm_80", "2.0", WINDOWS)]
    assert differences(old, new) == ["+ app 2.0", "+ cu130 on windows-x86_64", "- app 1.0"]
    assert differences(new, new[::-1]) == []
