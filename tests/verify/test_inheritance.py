"""When a proof may be inherited, and which steps still run then."""

from pathlib import Path, PurePosixPath

import pytest

from studio_installer.model.evidence import Lookups, ProbeOutput, ProbeTarget, Step
from studio_installer.model.installed import Addition
from studio_installer.model.surroundings import Recheck, Shell
from studio_installer.verify import inheritance
from studio_installer.verify.proofs import Proof, ProofKey
from studio_installer.verify.steps import Steps
from support.values import asking, failed_import, import_of

TORCH, KERNEL = (Step(kind, kind, package="torch") for kind in ("torch", "device"))
APP, LIB = import_of("app"), import_of("lib")
TRAIN, RUN, COMPILE = Step("smoke", "train"), Step("run", "running x"), Step("compile", "compile")
STEPS = Steps([TORCH, KERNEL, APP, LIB, TRAIN, RUN], [TORCH, KERNEL, COMPILE])
SOUGHT = Lookups(frozenset({"Speedy"}), frozenset({"speed-ups"}), frozenset({"ninja.exe"}))
KEY, TITLES = ProofKey(*"abcdef"), frozenset(step.title for step in STEPS.all)
PROOF = Proof(KEY, TITLES, {"compile.works": True}, ("app",), SOUGHT, "here")
NEW = Addition("new", frozenset({"new"}), frozenset(), loads_unasked=False)
ADDITIONS = {
    "nothing looked for it": (NEW, {}, True),
    "a module that was looked for": (NEW._replace(modules={"speedy"}), {}, False),
    "a distribution that was looked for": (NEW._replace(name="speed-ups"), {}, False),
    "a program that was looked for": (NEW._replace(programs={"ninja"}), {}, False),
    "a hook or a plug-in": (NEW._replace(loads_unasked=True), {}, False),
    "a check listed all packages": (NEW, {"sought": None}, False),
    "a check imported a scanner": (NEW, {"imported": ("pkg_resources",)}, False),
}


@pytest.mark.parametrize("case", ADDITIONS)
def test_whether_a_proof_outlasts_an_addition(tables, case):
    addition, fields, expected = ADDITIONS[case]
    assert (
        inheritance.is_valid_after_adding(PROOF._replace(**fields), [addition], tables) == expected
    )


LEFT = {
    "all is proven": (set(), set(), "here", [], []),
    "a package to import": (set(), {"app"}, "here", [APP], []),
    "another setting": (set(), set(), "there", [APP, LIB], []),
    "a check that had failed": ({"train"}, set(), "here", [TRAIN], []),
    "a slow check that had failed": ({"compile"}, set(), "here", [], STEPS.slow),
}


@pytest.mark.parametrize("case", LEFT)
def test_what_runs_beside_torch_and_the_users_commands(case):
    unproven, to_import, setting, main, slow = LEFT[case]
    proof = PROOF._replace(passed=TITLES - unproven)
    left = inheritance.steps_left(STEPS, proof, to_import, setting)
    assert (left.main, left.slow) == ([TORCH, KERNEL, *main, RUN], slow)


@pytest.mark.parametrize(
    ("due", "expected"),
    [
        (Recheck(), []),
        (Recheck(imports=True), [APP, LIB]),
        (Recheck(imports=True, torch=True), [TORCH, APP, LIB]),
        (Recheck(projects=frozenset({"another"})), [APP, RUN]),
    ],
    ids=["nothing", "imports", "torch too", "the code of any project"],
)
def test_a_recheck_runs_no_kernel_and_no_training(due, expected):
    assert inheritance.steps_due(STEPS, due, {"app", "another"}).all == expected


@pytest.mark.parametrize(("project", "rests"), [("studio", False), ("peft", True), ("lib", True)])
def test_a_proof_rests_on_a_project_that_a_script_or_a_package_needs(tables, project, rests):
    assert inheritance.others_depend_on_projects({project}, {"app": asking("lib")}, tables) == rests


def test_the_variables_that_a_proof_depends_on(tables):
    target = ProbeTarget(
        Path(), "cpu", 1, env={"OURS": "1"}, unset=("TORCH_X",), scratch=("HF_HOME",)
    )
    environ = dict.fromkeys(("LD_PRELOAD", "OF_A_RULE", "SSH_TTY", "TORCH_X", "HF_HOME"), "1")
    keyed = inheritance.keyed_variables(environ, target, {"OF_A_RULE"}, tables)
    assert keyed.keys() == {"LD_PRELOAD", "OF_A_RULE", "OURS"}


@pytest.mark.parametrize(
    ("variables", "root", "is_same"),
    [
        ("", "/other/env-2", True),
        ("new", "/env", False),
        ("", "/my env", False),
        ("", "/é", False),
        pytest.param("", "/long" * 30, False, id="a long path"),
    ],
)
def test_other_variables_or_an_unusual_path_are_another_setting(variables, root, is_same):
    setting = inheritance.import_environment_checksum(
        Shell(variables=variables), PurePosixPath(root)
    )
    assert (
        setting == inheritance.import_environment_checksum(Shell(), PurePosixPath("/env"))
    ) == is_same


def test_a_new_proof_keeps_what_it_inherited_less_what_has_just_failed_or_was_skipped():
    output = ProbeOutput({"torch.version": "2"}, [failed_import("app")], ("torch",), (LIB,))
    output = inheritance.with_inherited(output, PROOF)
    inherited = PROOF._replace(passed=frozenset({APP.title, "train"}))
    proof = inheritance.proof_from(
        KEY, "here", Steps([TORCH, APP, LIB, RUN], []), output, inherited
    )
    assert proof.passed == {"torch", "train"}
    assert proof.facts == {"compile.works": True, "torch.version": "2"}
    assert (proof.imported, proof.sought) == (("app", "torch"), SOUGHT)
