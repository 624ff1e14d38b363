"""What goes into a resolution, and what stays of the installed packages."""

import pytest

from studio_installer.model.errors import InputError, UnresolvableError
from studio_installer.model.locks import StartingPoint
from studio_installer.model.metadata import write_metadata
from studio_installer.model.packages import LockedPackage
from studio_installer.model.plan import Exclusion, Held, Plan
from studio_installer.model.requirements import Requirement, Requirements
from studio_installer.resolve import inputs
from support.values import GPU_BUILD, asking, dist, goal, healthy, inventory, listed, plan_of, wheel


def lines(requirements):
    return [item.line for item in requirements]


def test_torch_is_pinned_to_the_build_whose_extras_its_companions_share(tables):
    build = GPU_BUILD._replace(extras=("gfx",))
    draft = plan_of(asked=asking("app", "torchvision"), build=build)
    of_pip = asking("torch", "numpy", specifier="<2")
    found = inputs.requirements_to_resolve(draft, asking("mine"), of_pip, tables)
    assert lines(found.install) == ["torch[gfx]==2.13.0+cu130", "app", "torchvision[gfx]", "mine"]
    assert lines(found.constraints) == ["numpy<2"]


def test_an_open_resolution_asks_only_what_every_build_requires():
    shared = asking("app", "skipped", "overridden") + asking("extra", optional=True)
    first = Requirements(
        shared + asking("only-here"), overrides=asking("overridden", specifier="<2")
    )
    drafts = [Plan(), Plan(exclusions=(Exclusion("skipped", "rule", ""),))]
    common, excluded = inputs.common_requirements([first, Requirements(shared)], drafts)
    assert (lines(common.all), excluded) == (["app", "torch"], {"skipped", "overridden"})


HOLD = StartingPoint(holds=(Held("app", "0.5", "1.0", ""),))
PREFERRED = {
    "the lock before what is installed": ({}, None, {"app": "1.0", "mine": "3.0"}),
    "nothing under --upgrade": ({"upgrade": True}, None, {}),
    "a hold, even under --upgrade": ({"upgrade": True, "start": HOLD}, None, {"app": "0.5"}),
    "the previous round before all": ({}, wheel("app", "0.7"), {"app": "0.7", "mine": "3.0"}),
    "no label that names a torch": ({"upgrade": True}, wheel("x", "2.8+torch2.9"), {"x": "2.8"}),
}


@pytest.mark.parametrize("case", PREFERRED)
def test_the_releases_that_a_resolution_prefers(case):
    options, previous, expected = PREFERRED[case]
    wanted = goal("app", upgrade=options.get("upgrade", False))
    config = wanted.config._replace(start=options.get("start", StartingPoint()))
    installed = inventory(dist("app", "2.0"), dist("mine", "3.0"), dist("odd", "not a version"))
    current = healthy("app")._replace(inventory=installed)
    previous = previous and plan_of(previous)
    found = inputs.preferred_versions(wanted._replace(config=config), current, previous)
    assert {name: found[name] for name in found.keys() - {"torch"}} == expected


@pytest.mark.parametrize(("upgrade", "expected"), [(False, {"app @ git": "abc"}), (True, {})])
def test_a_branch_stays_at_its_commit_until_an_upgrade(upgrade, expected):
    known = [LockedPackage("app", "1.0", "vcs", commit="abc", asked_as="app @ git"), wheel("hub")]
    assert inputs.commits_to_keep(goal(upgrade=upgrade), known) == expected


@pytest.mark.parametrize(("conflict", "given_up"), [({"app", "extra"}, "extra"), ({"app"}, None)])
def test_only_an_optional_requirement_in_the_conflict_is_given_up(conflict, given_up):
    requirements = Requirements(asking("app") + asking("other", "extra", optional=True))
    error = UnresolvableError("", "", packages=frozenset(conflict), detail="no wheel")
    expected = given_up and Exclusion(given_up, "unavailable", "no wheel")
    assert inputs.optional_to_give_up(error, requirements) == expected


def test_an_extra_that_is_gone_is_a_warning_and_a_misspelt_one_an_error():
    def warnings(*extras):
        metadata = write_metadata("app", "1.0", [], ["speed-ups"], None)
        return list(inputs.unknown_extras(Requirement("app", "", extras=extras), "app", metadata))

    assert warnings("Speed_Ups") == [] and "no extra 'docs'" in warnings("docs")[0]
    with pytest.raises(InputError):
        warnings("speed-up")


@pytest.mark.parametrize(
    ("cubin", "caps"),
    [
        ("0.6.1+cu130", []),
        ("0.6.2", ["flashinfer-cubin<=0.6.1"]),
        ("0.6.0", ["flashinfer-python<=0.6.0"]),
    ],
)
def test_of_two_packages_that_must_have_one_version_the_higher_is_capped(tables, cubin, caps):
    packages = [wheel("flashinfer-python", "0.6.1"), wheel("flashinfer-cubin", cubin)]
    assert lines(inputs.caps_for_equal_versions(packages, tables)) == caps


@pytest.mark.parametrize(
    ("arch", "named", "kept"),
    [
        ("sm_86", [], ["sm80"]),
        ("sm_89", [], ["sm89"]),
        ("sm_90", [], ["sm90a"]),
        ("sm_90", ["sm80"], ["sm80", "sm90a"]),
        ("sm_75", [], ["sm80", "sm89", "sm90a"]),
    ],
)
def test_kernels_for_other_gpus_are_left_out_unless_named(tables, arch, named, kept):
    part = "flashinfer-jit-cache-{}".format
    plan = plan_of(*map(part, ["sm80", "sm89", "sm90a"]), asked=asking(*map(part, named)))
    found = inputs.without_parts_for_other_gpus(plan.packages, plan._replace(archs=(arch,)), tables)
    assert [package.name for package in found] == list(map(part, kept))


ENTRIES = {
    "it stays installed": ("1.0", dist("app"), False, "old"),
    "it is not installed": ("1.0", None, False, "new"),
    "an upgrade": ("1.0", dist("app"), True, "new"),
    "another release": ("2.0", dist("app"), False, "new"),
}


@pytest.mark.parametrize("case", ENTRIES)
def test_a_package_keeps_the_entry_that_it_was_installed_by(case):
    version, installed, upgrade, source = ENTRIES[case]
    resolved = wheel("app", version, source="new", needed_by=("top",))
    entry = inputs.with_known_entry(
        resolved, wheel("app", source="old"), installed, upgrade=upgrade
    )
    assert (entry.version, entry.source, entry.needed_by) == (version, source, ("top",))


@pytest.mark.parametrize(
    ("name", "version", "if_torch_stays", "if_torch_moves"),
    [
        ("app", "1.0", True, True),
        ("flash-attn", "2.8.3", True, False),
        ("unknown", "1.0+torch2.13", True, False),
        ("torch", "2.13.0+cu130", True, True),
        ("torch", "2.13.0+cpu", False, False),
        ("torchvision", "0.28.0+cu130", True, True),
        ("torchvision", "0.28.0+cpu", False, False),
        ("torchvision", "0.28.0", True, False),
    ],
)
def test_which_files_may_stay_beside_a_build(tables, name, version, if_torch_stays, if_torch_moves):
    answers = [
        inputs.is_compatible_with_build(
            GPU_BUILD, listed(name, version), dist("torch", installed), tables
        )
        for installed in (GPU_BUILD.version, "2.12.0+cpu")
    ]
    assert answers == [if_torch_stays, if_torch_moves]
