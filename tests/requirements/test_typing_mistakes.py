"""A slip in a file means what was meant, or is refused. It is never read as something else."""

import pytest

from support import wheels
from support.world import thorough


def plan_with_rule(world, condition, name="site.toml", **options):
    rule = f'[[rule]]\nid = "mine"\nreason = "Why."\nwhen = {{ {condition} }}\nskip = ["torchao"]'
    folder = world.write(f"rules/{name}", rule).parent
    arguments = ["--no-resolve", "--rules", folder, "--backend", "cu126", *world.host("sm_90")]
    return world.run("plan", *arguments, **options)


@pytest.mark.parametrize(
    "condition",
    [
        *(f'"gpu.archs" = "{arch}"' for arch in ("sm90", "SM_90", "9.0", "sm_90a")),
        *(f'variant = "{variant}"' for variant in ("CU126", "cu12.6", "cuda12.6")),
    ],
)
def test_another_spelling_of_a_fact_fires_the_rule(world, condition):
    assert plan_with_rule(world, condition).skipped["torchao"] == "mine"


@pytest.mark.parametrize(
    ("condition", "words"),
    [('"gpu.archs" = "H100"', "sm_90"), ('variant = "12.6"', "cu126"), ("os = []", "empty list")],
)
def test_a_rule_that_can_never_fire_is_refused(world, condition, words):
    assert words in plan_with_rule(world, condition, exit=2).error


def test_a_rules_file_that_an_editor_renamed_is_refused_and_a_backup_is_not(world):
    assert "torchao" not in plan_with_rule(world, 'os = "linux"', "site.toml.bak").skipped
    assert "named site.toml" in plan_with_rule(world, 'os = "linux"', "site.toml.txt", exit=2).error


@pytest.mark.parametrize(("extra", "status"), [("trian", 2), ("trains", 2), ("tf", 0)])
def test_a_misspelt_extra_is_refused_and_a_removed_one_is_a_warning(world, extra, status):
    wheels.wheel(world.links, "tuner", extras=["train", "serve"])
    run = world.run("plan", "--no-torch", *world.asking(f"tuner[{extra}]"), exit=status)
    assert "'train'" in run.error if status else "no extra 'tf'" in run.said("warning")


@pytest.mark.parametrize("way", ["file", *thorough("add")])
def test_an_editable_is_a_folder_though_an_index_has_its_name(world, way):
    wheels.wheel(world.links, "lib", "9.0")
    options = world.asking("-e lib") if way == "file" else [*world.asking(), "--add", "-e lib"]
    assert "does not exist" in world.run("--no-torch", *options, exit=2).error
    wheels.studio(world.root / "lib", name="lib")
    assert world.run("--no-torch", *options).packages["lib"] == "1.0"
