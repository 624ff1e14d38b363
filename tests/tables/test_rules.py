"""The rule engine, the shipped rules, and what the studio is told."""

import json

import pytest

from studio_installer.model.conditions import evaluate
from studio_installer.model.host import Host
from studio_installer.model.torch import TorchBuild
from studio_installer.tables import rules
from support import wheels
from support.world import WINDOWS, assert_repairs, not_macos

OPTIONS = "import studio_runtime; print(sorted(studio_runtime.compile_options()))"
SWITCH = "import os; print(os.environ.get('TORCH_COMPILE_DISABLE'))"
TRUE, FALSE, UNKNOWN = {"os": "linux"}, {"os": "macos"}, {"torch.collectives": True}


@pytest.mark.parametrize(
    ("condition", "value"),
    [
        (UNKNOWN, None),
        ({"not": UNKNOWN}, None),
        ({"all": [FALSE, UNKNOWN]}, False),
        ({"all": [TRUE, UNKNOWN]}, None),
        ({"any": [TRUE, UNKNOWN]}, True),
        ({"any": [FALSE, UNKNOWN]}, None),
        ({"os": ["macos", "linux"]}, True),
        ({"torch": {"version": ">=2.8"}}, True),
    ],
)
def test_logic_has_three_values(condition, value):
    assert evaluate(condition, {"os": "linux", "torch.version": "2.8.0a0+git1"}) is value


def effects(tables, os, build, observed=None, archs=()):
    facts = rules.facts_for(Host(os, "x86_64", "3.12"), build, archs, observed or {}, tables)
    fired = rules.fire(tables, facts)
    return {f"-{name}" for rule in fired for name in rule.skip} | {
        pin for rule in fired for pin in rule.pin
    }


@pytest.mark.parametrize(
    ("os", "backend", "observed", "skipped"),
    [
        ("windows", "rocm", {}, True),
        ("windows", "rocm", {"torch.collectives": True}, False),
        ("windows", "cuda", {}, False),
        ("windows", "cpu", {"torch.backend": "rocm"}, True),
        ("linux", "rocm", {}, False),
        ("linux", "cuda", {"torch.collectives": False}, True),
    ],
)
def test_torchao_and_the_trainer_follow_collectives(tables, os, backend, observed, skipped):
    found = effects(tables, os, TorchBuild(backend, backend, "2.11.0"), observed)
    assert [effect in found for effect in ("-torchao", "transformers<5.17", "trl<1.7")] == [
        skipped
    ] * 3


@pytest.mark.parametrize(
    ("build", "archs", "effect"),
    [
        (TorchBuild("cuda", "cu128", "2.8.0"), (), "torchao==0.13.*"),
        (TorchBuild("cuda", "cu128", "2.10.0"), (), "torchao==0.16.*"),
        (TorchBuild("cuda", "cu130", "2.10.0"), (), "torchao==0.17.*"),
        (TorchBuild("cuda", "cu132", "2.16.0"), (), "bitsandbytes>=0.50"),
        (TorchBuild("cuda", "cu126", "2.14.0"), ("sm_75",), "-flash-attn"),
        (TorchBuild("rocm", "rocm7.2", "2.14.0", requires=("triton-rocm",)), (), "-triton"),
        (TorchBuild("xpu", "xpu", "2.14.0"), (), "-xformers"),
    ],
)
def test_a_rule_fires_only_for_its_build(tables, build, archs, effect):
    assert effect in effects(tables, "linux", build, archs=archs)
    assert effect not in effects(
        tables,
        "linux",
        TorchBuild("cuda", "cu126", "2.14.0", requires=("triton",)),
        archs=("sm_86",),
    )


def test_apple_silicon_gets_mlx_from_macos_14(world):
    for version, expected in (("13.7", False), ("15.1", True)):
        host = {
            "os": "macos",
            "arch": "aarch64",
            "python": "3.12",
            "os_version": version,
            "gpus": [{"vendor": "apple"}],
        }
        run = world.run(
            "plan", "--no-resolve", "--host", world.write("host.json", json.dumps(host))
        )
        assert ("mlx" in run["packages"]) == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            'when = { "torch.colectives" = true }\nskip = ["a"]',
            "rule 'mine': unknown fact 'torch.colectives'.\nDid you mean 'torch.collectives'?",
        ),
        ('when = { os = "windwos" }\nskip = ["a"]', "Did you mean 'windows'?"),
        ('when = { wsl = "true" }\nskip = ["a"]', "without quotes"),
        ('when = { python = 3.10 }\nskip = ["a"]', "Use a range"),
        ('skips = ["a"]', "Did you mean 'skip'?"),
        ('skip = "a"', "expected a list"),
        ('pin = ["a=1"]', "not a requirement"),
        ("", "none of skip"),
        ("skip = [", "mine.toml"),
        ('skip = ["a"]\nwhen = ' + "{ not = " * 40 + "{}" + " }" * 40, "limit of 32"),
        ("when = " + "[" * 50000, "limit of 32"),
        (
            'env = { A = "1" }\n[[rule]]\nid = "other"\nreason = "r"\nenv = { A = "2" }',
            "'mine' and 'other' contradict",
        ),
        (
            'pin = ["a<1"]\n[[rule]]\nid = "other"\nreason = "r"\npin = ["a>2"]',
            "'mine' and 'other' contradict",
        ),
        (
            'skip = ["a"]\n[[rule]]\nid = "torchao-window-rocm"\nenabled = false',
            "Did you mean 'torchao-windows-rocm'?",
        ),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_rule_is_named(world, text, words):
    bad = world.rules(f'[[rule]]\nid = "mine"\nreason = "r"\n{text}')
    assert words in world.run("plan", "--no-resolve", *bad, exit=2).error


@pytest.mark.thorough
@pytest.mark.skipif(WINDOWS, reason="plain triton is swapped on Windows")
def test_rules_that_undo_their_own_condition_are_refused(world):
    wheels.torch(world.links), wheels.triton(world.links, "3.6.0")
    mine = '[[rule]]\nid = "mine"\nreason = "r"\nskip = ["triton"]\n'
    mine += 'when = { "triton.installed" = true }'
    assert "do not settle" in world.run(*world.asking("triton"), *world.rules(mine), exit=2).error


def test_every_effect_of_a_rule_reaches_the_venv(world):
    world.small_stack()
    for name in ("skipped", "pinned", "overridden", "swapped", "substitute"):
        wheels.wheel(world.links, name), wheels.wheel(world.links, name, "2.0")
    wheels.wheel(world.links, "app", requires=["skipped", "pinned", "overridden<2", "swapped"])
    value = "a 'b' \\\"c\\\"; é\\nimport evil"
    mine = world.rules(
        '[[rule]]\nid = "mine"\nreason = "Because."\nwhen = { "torch.collectives" = true }\nskip '
        '= ["Skipped"]\n'
        f'pin = ["pinned<2"]\noverride = ["overridden>=2"]\nswap = {{ swapped = "substitute" }}\n'
        f'env = {{ MINE = "{value}" }}\nwarn = "Mind."'
    )
    run = world.run(*world.asking("app"), *mine)
    assert world.installed() == {
        "app": "1.0",
        "pinned": "1.0",
        "overridden": "2.0",
        "substitute": "2.0",
        "torch": "2.13.0+cpu",
    }
    assert "Because. Mind." in run.said("warning")
    read = "import os; print(ascii(os.environ['MINE']))"
    assert world.evaluate(read) == ascii("a 'b' \"c\"; é\nimport evil")
    assert world.evaluate(read, {"MINE": "theirs"}) == "'theirs'"
    assert "resolve" not in world.run().stages
    pinned, skipped = (world.run("explain", name)["text"] for name in ("Pinned", "skipped"))
    assert "Limited to <2 by rule 'mine'" in pinned
    assert "Needed by app" in pinned and "Source: file:" in pinned
    assert "torch.collectives is true (observed)" in skipped


@pytest.fixture
def no_collectives(world):
    wheels.torch(world.links, collectives=False)
    wheels.torchao(world.links)
    wheels.wheel(world.links, "quantizer", requires=["torchao"])
    return world


def test_torchao_goes_and_no_dependency_brings_it_back(no_collectives):
    world = no_collectives
    run = world.run(*world.asking("quantizer"))
    assert (
        run.skipped == {"torchao": "torchao-needs-collectives"}
        and "torchao" not in world.installed()
    )
    world.by_hand("install", next(world.links.glob("torchao*")))
    assert_repairs(world, "unwanted-package", changed=["torchao"])


def test_an_adopted_torch_is_kept_and_its_rules_follow_from_the_probe(no_collectives):
    world = no_collectives
    world.make_venv()
    world.by_hand("install", *world.links.iterdir())
    found = world.tree()
    next(world.links.glob("torch-*")).unlink()
    wheels.torch(world.links, "2.16.0+cpu")
    run = world.run(*world.asking("quantizer"))
    assert (run["torch"], run["changed"]) == ("2.13.0+cpu", ["studio-runtime", "torchao"])
    assert "torchao is removed" in run.said("decision")
    world.run("rollback")
    assert world.tree() == found


def test_with_the_rule_switched_off_verification_names_the_package(no_collectives):
    off = no_collectives.rules('[[rule]]\nid = "torchao-needs-collectives"\nenabled = false')
    assert (
        "torchao 0.18.0"
        in no_collectives.run(*no_collectives.asking("torchao"), *off, exit=7).error
    )


@pytest.mark.skipif(not WINDOWS, reason="needs a Windows Python")
@pytest.mark.parametrize("adopted", [False, True])
@pytest.mark.parametrize(
    ("variant", "collectives"), [("rocm7.13.0", False), ("rocm7.14.0", True), ("cu128", True)]
)
def test_torchao_on_windows(world, adopted, variant, collectives):
    (
        wheels.torch(world.links, f"2.11.0+{variant}", collectives=collectives),
        wheels.torchao(world.links),
    )
    if adopted:
        world.make_venv()
        world.by_hand("install", *world.links.iterdir())
    gpu = [] if adopted else ["--gpu", "sm_86" if variant == "cu128" else "gfx1151"]
    run = world.run(*world.asking("torchao"), *gpu)
    assert ("torchao" in world.installed()) == collectives and run["variant"] == variant
    assert world.run()["changed"] == []


@not_macos
@pytest.mark.parametrize(
    ("version", "hip"),
    [
        ("2.8.0a0+gitfc14c65", "6.4"),
        pytest.param("2.11.0+rocm7.13.0", None, marks=pytest.mark.thorough),
    ],
)
def test_rocm_is_recognised_either_way_and_its_device_is_cuda(world, version, hip):
    world.make_venv()
    world.by_hand("install", wheels.torch(world.root, version, hip=hip))
    run = world.run(*world.asking())
    assert (
        run["backend"],
        run["runtime"]["torch.backend"],
        run["runtime"]["torch.device_type"],
    ) == ("rocm", "rocm", "cuda")
    assert world.run()["changed"] == []


@not_macos
def test_an_adopted_cpu_torch_gives_way_on_a_gpu_machine(world):
    world.make_venv()
    world.by_hand("install", wheels.torch(world.root))
    world.nvidia("8.6")
    wheels.torch(world.links, "2.13.0+cu130", gpus=["sm_86"])
    assert world.run(*world.asking())["variant"] == "cu130"


def test_the_studio_reads_the_facts_without_torch(installed):
    code = (
        "import json, sys, studio_runtime; print(json.dumps([studio_runtime.facts, 'torch' in "
        "sys.modules]))"
    )
    facts, imported = json.loads(installed.evaluate(code))
    assert facts == installed.run()["runtime"] and not imported
    assert (facts["torch.device_type"], facts["compile.works"]) == ("cpu", None)
    assert installed.evaluate(SWITCH) == "None"
    assert installed.run("--deep")["runtime"]["compile.works"] is True


@pytest.mark.skipif(WINDOWS, reason="plain triton is swapped on Windows")
@not_macos
class TestCompile:
    def test_a_triton_that_fits_is_installed_or_compile_is_off_until_one_is(self, world):
        world.nvidia("8.6")
        wheels.torch(world.links, "2.8.0+cu128", gpus=["sm_86"], requires=["triton"])
        wheels.triton(world.links, "3.5.0")
        run = world.run(*world.asking())
        assert run["runtime"][
            "compile.triton_key"
        ] is False and "TORCH_COMPILE_DISABLE" in run.said("warning")
        assert world.evaluate(SWITCH) == "1"
        wheels.triton(world.links, "3.4.0")
        run = world.run("--upgrade")
        assert run["packages"]["triton"] == "3.4.0" and run["runtime"]["compile.works"] is True
        assert world.evaluate(SWITCH) == "None"

    def test_a_triton_installed_by_hand_is_made_to_fit(self, world):
        wheels.torch(world.links, "2.8.0+cpu"), wheels.triton(world.links, "3.4.0")
        world.run(*world.asking())
        world.by_hand("install", wheels.triton(world.root, "3.5.0"))
        assert_repairs(world, "mismatched-package", changed=["triton"])
        assert world.installed()["triton"] == "3.4.0"

    @pytest.mark.parametrize(
        ("version", "triton", "keeps_arguments"),
        [
            ("2.11.0+rocm7.2", "3.6.0", True),
            pytest.param("2.8.0+rocm6.4", "3.4.0", True, marks=pytest.mark.thorough),
            ("2.5.1+rocm6.2", "3.1.0", False),
        ],
    )
    def test_rocm_keeps_compile_and_learns_about_its_kernel_arguments(
        self, world, version, triton, keeps_arguments
    ):
        world.kfd(110000)
        wheels.torch(
            world.links,
            version,
            gpus=["gfx1100"],
            requires=["pytorch-triton-rocm"],
            amd_args=keeps_arguments,
        )
        wheels.triton(world.links, triton, "pytorch-triton-rocm")
        run = world.run(*world.asking())
        assert (
            run["runtime"]["compile.works"]
            and run["runtime"]["compile.amd_kernel_args"] is keeps_arguments
        )
        assert ("waves_per_eu" in run.said("warning")) != keeps_arguments
        assert (world.evaluate(SWITCH), world.evaluate(OPTIONS)) == ("None", "[]")

    @pytest.mark.parametrize(
        ("version", "capability", "count"),
        [
            ("2.8.0", "9.0", 3),
            pytest.param("2.7.1", "9.0", 1, marks=pytest.mark.thorough),
            pytest.param("2.8.0", "8.9", 0, marks=pytest.mark.thorough),
        ],
    )
    def test_compile_options_fit_torch_and_the_gpu(self, world, version, capability, count):
        world.nvidia(capability)
        wheels.torch(world.links, f"{version}+cu128", gpus=["sm_" + capability.replace(".", "")])
        run = world.run(*world.asking())
        assert run["runtime"]["inductor.cutlass_options"] == (version == "2.8.0")
        assert len(eval(world.evaluate(OPTIONS))) == count


def test_a_rule_adds_packages_and_gives_up_each_that_it_cannot_have(world):
    world.small_stack(), wheels.wheel(world.links, "one")
    mine = world.rules(
        '[[rule]]\nid = "mine"\nreason = "r"\nadd = ["one", "absent"]\nbest_effort = true'
    )
    run = world.run(*world.asking(), *mine)
    assert "one" in world.installed() and run.skipped == {"absent": "optional"}


def test_a_users_own_backend_can_be_named_in_a_rule(world):
    mine = '[[backend]]\nname = "npu"\ntitle = "NPU"\ndevice_type = "npu"\n'
    mine += '[[rule]]\nid = "mine"\nreason = "r"\n'
    mine += 'when = { not = { backend = "npu" } }\nwarn = "No NPU."'
    assert "No NPU." in world.run("plan", "--no-resolve", *world.rules(mine)).said("warning")
