"""Which scripts and names a verification tries, and what it says of the other capabilities."""

import pytest

from studio_installer.model.errors import InputError
from studio_installer.model.plan import Exclusion
from studio_installer.model.tables import Smoke, Use
from studio_installer.verify.capabilities import checks_for, require_known_checks, uses_for
from support.values import CPU_BUILD, GPU_BUILD, asking, dist, goal, plan_of

DISTS = {name: dist(name, "2.0") for name in ("torch", "kernels", "tuner")}
PLAN = plan_of(*DISTS, asked=asking("tuner"), build=CPU_BUILD)
GOAL = goal("tuner")
FUSED = Smoke("fused", "fused.py", ("torch", "kernels"), package="kernels")
ROCM = {"backend": "rocm"}


def checks(*smokes, **fields):
    config = GOAL.config._replace(tables=GOAL.tables._replace(smokes=smokes))
    return checks_for(PLAN._replace(**fields), DISTS, GOAL._replace(config=config))


RUN = {
    "as promised": ({}, ("kernels", True, True)),
    "not promised": ({"required": False}, ("kernels", False, True)),
    "not even expected": ({"required": False, "expected": ROCM}, ("kernels", False, False)),
    "a requested package relies on it": (
        {"required": False, "required_by": ("tuner",)},
        ("tuner", True, True),
    ),
    "a mere dependency relies on it": (
        {"required": False, "required_by": ("kernels",)},
        ("kernels", False, True),
    ),
    "the CPU is its own device": ({"own_device": True}, ("kernels", True, True)),
}


@pytest.mark.parametrize("case", RUN)
def test_who_answers_for_a_script_and_whether_it_must_pass(case):
    row, expected = RUN[case]
    [step], untried = checks(FUSED._replace(**row))
    assert (step.package, step.required, step.expected) == expected and not untried


LEFT_OUT = {"exclusions": (Exclusion("absent", "rule", "It is slow."),)}
UNTRIED = {
    "a package is absent": ({"needs": ("absent",)}, {}, None, "needs absent"),
    "a package is left out": ({"needs": ("absent",)}, LEFT_OUT, False, "It is slow."),
    "torch is not ours": ({}, {"build": None}, None, "needs torch"),
    "it is skipped": ({}, {"skipped_checks": ("fused",)}, None, "--skip-check"),
    "it is for newer releases": ({"versions": {"kernels": ">=3"}}, {}, None, "kernels>=3"),
    "its GPU is not here": ({"own_device": True}, {"build": GPU_BUILD}, None, "No GPU"),
    "an extension on another backend": ({"id": "kernels", "when": ROCM}, {}, None, "this backend"),
}


@pytest.mark.parametrize("case", UNTRIED)
def test_why_a_capability_is_not_tried(case):
    row, fields, works, words = UNTRIED[case]
    steps, untried = checks(FUSED._replace(**row), **fields)
    [capability] = untried.values()
    assert not steps and capability.works is works and words in capability.reason


@pytest.mark.parametrize(
    "row", [{"when": ROCM}, {"needs_any": ("absent",)}, {"id": "absent", "package": "absent"}]
)
def test_a_capability_that_has_no_bearing_is_not_even_listed(row):
    assert checks(FUSED._replace(**row)) == ([], {})


def test_of_the_scripts_for_one_capability_the_first_that_can_run_does():
    rows = [Smoke(name, capability="fused") for name in ("first", "second", "third")]
    steps, untried = checks(rows[0]._replace(needs=("absent",)), *rows[1:])
    assert [step.title for step in steps] == ["second"] and not untried


USES = {
    "a requested package": ({}, {}, True),
    "a mere dependency": ({"package": "kernels"}, {}, False),
    "for newer releases": ({"version": ">=3"}, {}, False),
    "for use with another package": ({"needs": ("absent",)}, {}, False),
    "for use with a torch that is not ours": ({"needs": ("torch",)}, {"build": None}, False),
    "skipped": ({}, {"skipped_checks": ("lazy",)}, False),
}


@pytest.mark.parametrize("case", USES)
def test_names_are_loaded_only_where_their_row_applies(tables, case):
    row, fields, is_loaded = USES[case]
    use = Use("lazy", "tuner", ("tuner:Trainer",))._replace(**row)
    steps = uses_for(PLAN._replace(**fields), DISTS, tables._replace(uses=(use,)))
    assert [step.argument for step in steps] == ["tuner:Trainer"] * is_loaded


def test_only_a_known_check_can_be_skipped(tables):
    require_known_checks(["lora", tables.uses[0].id], tables)
    with pytest.raises(InputError) as raised:
        require_known_checks(["lorra"], tables)
    assert "'lora'" in raised.value.fix
