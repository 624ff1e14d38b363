"""The right torch for recorded and generated hosts. The recorded cases are model-labelled."""

import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from studio_installer import api
from studio_installer.host.gpus import identify
from studio_installer.model.host import Gpu, Host
from studio_installer.model.inputs import Inputs
from studio_installer.model.request import Request
from studio_installer.model.tables import Tables
from studio_installer.model.torch import TorchConstraints
from studio_installer.model.versions import release_in, satisfies, version_order
from studio_installer.tables.loading import load_tables
from studio_installer.torch.constraints import torch_constraints
from studio_installer.torch.selection import select
from studio_installer.util.locations import constraints_folder
from support import wheels
from support.samples import SAMPLES

CASES = json.loads((Path(__file__).parents[1] / "samples/hosts.json").read_text())


@pytest.fixture
def shipped_plan(tmp_path):
    """Plans for a host file through the API, with the shipped tables."""

    def planned(host, **options):
        (tmp_path / "host.json").write_text(json.dumps(host))
        events = []
        chosen = api.Options(
            host=tmp_path / "host.json", no_resolve=True, cache_dir=tmp_path, **options
        )
        result = api.plan(chosen, on_event=events.append)
        said = {
            kind: " ".join(e["message"] for e in events if e["event"] == kind)
            for kind in ("warning", "decision")
        }
        return result, said

    return planned


@pytest.fixture
def plan(shipped_plan, monkeypatch):
    """The same with the frozen tables."""
    monkeypatch.setattr(
        "studio_installer.stages.config.constraints_folder", lambda: SAMPLES / "constraints"
    )
    return shipped_plan


def linux(*gpus, **fields):
    return {
        "os": "linux",
        "arch": "x86_64",
        "python": "3.12",
        "glibc": "2.35",
        "gpus": list(gpus),
        **fields,
    }


def nvidia(arch, name="Card"):
    return {"vendor": "nvidia", "name": name, "arch": arch}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
@pytest.mark.parametrize("by_name", [False, True])
def test_a_recorded_host_gets_a_build_that_suits_it(shipped_plan, case, by_name):
    host, expect = case["host"], case["expect"]
    if by_name:
        host = {**host, "gpus": [{"vendor": g["vendor"], "name": g["name"]} for g in host["gpus"]]}
    result, said = shipped_plan(host)
    assert ("refuse" if result.exit == 3 else result.backend) in expect["backend"]
    if result.exit == 3:
        assert result.error.fix
        return
    release = Version(result.torch).base_version
    assert release in SpecifierSet(expect.get("torch", ""))
    assert release not in SpecifierSet(expect.get("never", {}).get(result.variant, "<0"))
    assert set(expect.get("serves", ())) <= set(result.serves)
    assert set(expect.get("present", ())) <= result.packages.keys()
    assert result.packages.keys().isdisjoint(expect.get("absent", ()))
    assert said["warning"] or not expect.get("warns")


@pytest.mark.parametrize(
    ("host", "options", "torch"),
    [
        (linux(nvidia("sm_120"), nvidia_driver="575.57.08"), {}, "2.13.0+cu129"),
        (linux(nvidia("sm_70"), nvidia("sm_120"), nvidia_driver="580.1"), {}, "2.10.0+cu129"),
        (linux(nvidia("sm_61"), nvidia("sm_120"), nvidia_driver="580.1"), {}, "2.16.0+cu132"),
        (linux(nvidia("sm_89"), nvidia_driver="615.10"), {}, "2.16.0+cu134"),
        (linux(nvidia("sm_37"), nvidia_driver="470.256.02"), {}, "2.7.1+cu118"),
        (linux(nvidia("sm_80"), nvidia_driver="535.1", glibc="2.17"), {}, "2.6.0+cu124"),
        (linux(nvidia("sm_89"), nvidia_driver="580.95.05", python="3.13t"), {}, "2.11.0+cu130"),
        (linux(nvidia("sm_87"), nvidia_driver="595.45.04", arch="aarch64"), {}, "2.16.0+cu132"),
        (linux(nvidia("sm_89"), nvidia_driver="580.1"), {"torch": "2.8"}, "2.8.0+cu129"),
        (linux(nvidia("sm_89"), nvidia_driver="580.1"), {"torch": "2.17.0"}, "2.17.0+cu132"),
        (linux(nvidia("sm_89"), nvidia_driver="580.1"), {"backend": "cu128"}, "2.11.0+cu128"),
        (linux(nvidia("sm_89"), nvidia_driver="580.1"), {"torch": "2.9.1+cu126"}, "2.9.1+cu126"),
        (linux(nvidia("sm_89"), nvidia_driver="none"), {"backend": "cpu"}, "2.16.0+cpu"),
        (
            linux(nvidia("sm_61"), {"vendor": "amd", "arch": "gfx1100"}, nvidia_driver="580.1"),
            {},
            "2.15.0+rocm10.2.0",
        ),
        (
            linux({"vendor": "nvidia", "name": "Quadro M1200"}, nvidia_driver="580.1"),
            {},
            "2.14.1+cu126",
        ),
        (linux(), {"torch": "2.14.0.dev20260301"}, "2.14.0.dev20260301+cpu"),
        (linux(), {"add": ["torch==2.14.0rc1"]}, "2.14.0rc1+cpu"),
        (linux(), {"torch": ">=2.9.*,<2.10"}, "2.9.1+cpu"),
        (linux(), {"gpus": ["sm_61"]}, "2.14.1+cu126"),
        (linux({"vendor": "amd", "arch": "gfx906"}), {}, "2.9.1+rocm6.3"),
        (linux({"vendor": "amd", "arch": "gfx1033"}), {}, "2.16.0+cpu"),
        (
            linux(
                nvidia("sm_35"), {"vendor": "amd", "name": "Radeon RX 7600"}, nvidia_driver="470.1"
            ),
            {},
            "2.15.0+rocm10.2.0",
        ),
        (linux({"vendor": "intel", "name": "Intel(R) Arc(TM) A770 Graphics"}), {}, "2.16.0+xpu"),
    ],
)
def test_the_newest_build_that_fits_is_chosen(plan, host, options, torch):
    assert plan(host, **options)[0].torch == torch


@pytest.mark.parametrize(
    ("host", "options", "words"),
    [
        (linux(nvidia("sm_89"), nvidia_driver="none"), {}, "driver is missing"),
        (
            linux(nvidia("sm_61"), nvidia_driver="580.1", python="3.15"),
            {},
            "uv python install 3.13",
        ),
        (linux(nvidia("sm_61"), nvidia_driver="580.1"), {"torch": "2.16"}, "2.14.1+cu126 would"),
        (linux(nvidia("sm_120"), nvidia_driver="580.1"), {"backend": "cu126"}, "--backend cu126"),
        (
            linux(nvidia("sm_120"), {"vendor": "amd", "arch": "gfx1103"}, nvidia_driver="550.1"),
            {},
            "--backend cpu",
        ),
        ({"os": "macos", "arch": "x86_64", "python": "3.12", "emulated": True}, {}, "Rosetta"),
    ],
)
def test_a_refusal_has_its_fix(plan, host, options, words):
    result = plan(host, **options)[0]
    assert result.exit == 3 and words in result.error.message + result.error.fix


def test_the_plan_says_what_a_newer_driver_would_allow(plan):
    said = plan(linux(nvidia("sm_80"), nvidia_driver="535.183.01"))[1]
    assert (
        "Not torch 2.16.0+cu132: your NVIDIA driver is 535.183.01; 580 or newer would allow it"
        in said["decision"]
    )


def test_a_card_that_is_left_out_is_named(plan):
    said = plan(linux(nvidia("sm_61", "GTX 1080"), nvidia("sm_120"), nvidia_driver="580.1"))[1]
    assert "GTX 1080 (sm_61) is left out" in said["warning"]


@pytest.mark.parametrize(
    ("mask", "archs"),
    [("0", ("gfx1036",)), ("1,0", ("gfx1200",)), ("7", ("gfx1200",)), ("0,-1,1", ("gfx1036",))],
)
def test_cudas_mask_hides_amd_gpus_too(tables, mask, archs):
    gpus = (Gpu("amd", arch="gfx1036"), Gpu("amd", arch="gfx1200"))
    host = identify(
        Host("linux", "x86_64", "3.12", env={"CUDA_VISIBLE_DEVICES": mask}, gpus=gpus), tables
    )
    assert select(host, TorchConstraints(), tables).archs == archs


def test_a_release_and_a_gpu_are_a_change_of_data(plan, tmp_path):
    (tmp_path / "rules").mkdir()
    (tmp_path / "rules/new.toml").write_text(
        '[[release]]\nseries = "2.17"\nversions = ["2.17.0"]\npython = ">=3.12,<3.17"\nglibc = '
        '"2.28"\n'
        '[[gpu]]\nvendor = "nvidia"\narch = "sm_121"\nnames = "RTX 6090"\n'
    )
    host = linux(
        {"vendor": "nvidia", "name": "GeForce RTX 6090"}, nvidia_driver="600.1", python="3.16"
    )
    result = plan(host, rules=[tmp_path / "rules"])[0]
    assert (result.torch, result.serves) == ("2.17.0+cu132", ["sm_121"])


def test_the_shipped_files_pass_the_checks_that_users_files_get():
    profile = constraints_folder() / "profiles/unsloth"
    tables = load_tables([], [str(constraints_folder()), str(profile)])
    assert all(row.source for row in (*tables.releases, *tables.variants, *tables.gpus))


ARCHS = {
    "nvidia": [
        f"sm_{n}"
        for n in (
            30,
            37,
            50,
            52,
            53,
            60,
            61,
            70,
            75,
            80,
            86,
            87,
            89,
            90,
            100,
            103,
            110,
            120,
            121,
            130,
        )
    ],
    "amd": [
        f"gfx{n}"
        for n in (
            "803",
            "900",
            "906",
            "90a",
            "90c",
            "942",
            "1010",
            "1031",
            "1033",
            "1100",
            "1103",
            "1151",
            "1201",
        )
    ],
    "intel": ["arc-a", "arc-b", "max", "panther-lake"],
}
HOSTS = st.builds(
    Host,
    os=st.sampled_from(["linux", "windows"]),
    arch=st.sampled_from(["x86_64", "x86_64", "aarch64"]),
    python=st.sampled_from([f"3.{minor}" for minor in range(8, 17)]),
    glibc=st.sampled_from(["2.17", "2.28", "2.39"]),
    musl=st.none(),
    os_version=st.none(),
    wsl=st.booleans(),
    emulated=st.just(False),
    drivers=st.integers(440, 620).map(lambda branch: {"nvidia": f"{branch}.90"}),
    markers=st.just({}),
    loader_variables=st.just(()),
    env=st.just({}),
    gpus=st.lists(
        st.sampled_from([Gpu(v, arch=a) for v, archs in ARCHS.items() for a in archs]), max_size=3
    ).map(tuple),
    detection_warnings=st.just(()),
)


def runs_on(code, device):
    if code == device or not code.startswith("sm_") or not device.startswith("sm_"):
        return code == device
    return code[3:-1] == device[3:-1] and code[-1] <= device[-1] and device != "sm_53"


@settings(max_examples=200)
@given(HOSTS)
def test_a_selected_build_has_kernels_loads_and_exists(tables, host):
    selection = select(identify(host, tables), TorchConstraints(), tables)
    assert bool(selection.builds) != bool(selection.refusal)
    for build in selection.builds:
        version, variant = Version(build.version).base_version, tables.variant_named(build.variant)
        [row] = [
            r
            for r in variant.builds
            if host.platform in r.platforms and version in SpecifierSet(r.torch)
        ]
        [release] = [r for r in tables.releases if version in r.versions]
        assert host.python in SpecifierSet(release.python) & SpecifierSet(row.python)
        assert host.os != "linux" or Version(host.glibc) >= Version(row.glibc or release.glibc)
        assert set(selection.archs) <= set(build.serves)
        assert all(any(runs_on(code, arch) for code in row.archs) for arch in build.serves)
        if build.backend == "cuda":
            assert Version(host.driver_of("nvidia")) >= Version(
                {"11": "450", "12": "525", "13": "580"}[re.sub(r"\D", "", build.variant)[:2]]
            )


@given(
    st.lists(st.integers(0, 3), min_size=1, max_size=3).map(
        lambda parts: ".".join(map(str, parts))
    ),
    st.sampled_from(["<{}", "<={}", ">{}", ">={}", "=={}", "!={}", "=={}.*", "!={}.*", "~={}.0"]),
    st.lists(st.integers(0, 3), min_size=1, max_size=3).map(
        lambda parts: ".".join(map(str, parts))
    ),
)
def test_ranges_agree_with_packaging_on_releases(version, form, bound):
    assert release_in(f"{version}a0+git1", form.format(bound)) == (
        version in SpecifierSet(form.format(bound))
    )


RELEASES = st.lists(st.integers(0, 3), min_size=1, max_size=3).map(
    lambda parts: ".".join(map(str, parts))
)
VERSIONS = st.builds(
    str.__add__, RELEASES, st.sampled_from(["", ".dev1", ".dev2", "rc1", ".post1"])
)


SIGNS = st.sampled_from(["<", "<=", ">", ">=", "==", "!="])


@settings(max_examples=400)
@given(
    st.builds(str.__add__, RELEASES | VERSIONS, st.sampled_from(["", "+cpu", "+rocm7.2"])),
    st.lists(st.builds(str.__add__, SIGNS, RELEASES), max_size=2).map(",".join),
)
def test_a_plain_specifier_admits_what_packaging_does(version, specifier):
    expected = SpecifierSet(specifier).contains(version, prereleases=True)
    assert satisfies(version, specifier) == expected


@given(VERSIONS, SIGNS, VERSIONS)
def test_a_users_pin_admits_what_packaging_does(version, sign, bound):
    request = Request(torch=sign + bound)
    admitted = torch_constraints(request, Inputs(), Tables()).admits(f"{version}+cu130")
    assert admitted == SpecifierSet(sign + bound).contains(f"{version}+cu130", prereleases=True)


@pytest.mark.parametrize(
    ("pin", "chosen"),
    [("", "2.13.0"), (">=2.14.0.dev0", "2.14.0.dev20260302"), ("==2.14.0.dev20260301",) * 2],
)
def test_a_nightly_is_taken_only_when_asked_for_and_then_the_newest(world, pin, chosen):
    for version in ("2.13.0", "2.14.0.dev20260301", "2.14.0.dev20260302"):
        wheels.torch(world.links, f"{version}+cpu")
    assert world.run("plan", *world.asking(f"torch{pin}"))["torch"] == f"{chosen.lstrip('=')}+cpu"


def test_of_two_nightlies_alone_the_newer_is_taken(world):
    for version in ("2.14.0.dev20260301", "2.14.0.dev20260302"):
        wheels.torch(world.links, f"{version}+cpu")
    assert world.run("plan", *world.asking())["torch"] == "2.14.0.dev20260302+cpu"


def test_groups_joined_by_a_comma_are_each_accounted_for(plan):
    result, _ = plan(linux(), groups=["Vision, xformers"])
    assert "torchvision" in result.packages
    assert [entry["name"] for entry in result.skipped] == ["xformers"]


@given(st.lists(VERSIONS, max_size=6))
def test_versions_sort_as_packaging_sorts_them(versions):
    ours = sorted(versions, key=lambda version: version_order(f"{version}+cpu"))
    assert list(map(Version, ours)) == sorted(map(Version, versions))
