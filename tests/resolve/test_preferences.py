"""Which names may move the choice of torch, and what a build lacks of them."""

import pytest

from studio_installer.model.inputs import Inputs
from studio_installer.model.request import Request
from studio_installer.model.requirements import Requirements
from studio_installer.resolve.preferences import TorchPreferences, missing_packages, preferences_of
from support.values import asking, goal, healthy, plan_of

STATE = healthy("tuner").saved.state
VISION = Request(groups=("vision",))


def asking_for(*names, **fields):
    inputs = Inputs(Requirements(asking(*names, **fields)), replaces_stack=True)
    return goal()._replace(inputs=inputs)


CASES = {
    "a named package": (lambda: goal("tuner"), {"named": {"tuner"}}),
    "a range": (lambda: asking_for("tuner", specifier="==1.*"), {"named": {"tuner"}}),
    "an exact pin": (lambda: asking_for("tuner", specifier="==1.0"), {}),
    "a URL": (lambda: asking_for("tuner", url="file:///tuner"), {}),
    "a release that stays": (lambda: goal("locked"), {}),
    "torch and what follows it": (lambda: goal("torch", "torchvision", "nvidia-cublas-cu12"), {}),
    "a group": (lambda: goal(request=VISION), {"groups": {"torchvision"}}),
    "an extension that compiles": (
        lambda: goal("flash-attn"),
        {"named": {"flash-attn"}, "prebuilt": {"flash-attn"}},
    ),
    "a working torch, and nothing new": (lambda: goal("tuner", state=STATE), {}),
    "a working torch, and something new": (
        lambda: goal("tuner", "server", "mamba-ssm", state=STATE, request=VISION),
        {"named": {"server"}, "groups": {"torchvision"}, "prebuilt": {"mamba-ssm"}},
    ),
    "an adopted torch": (lambda: goal("server", state=STATE)._replace(baseline=None), {}),
    "an upgrade": (lambda: goal("tuner", state=STATE, upgrade=True), {"named": {"tuner"}}),
}


@pytest.mark.parametrize("case", CASES)
def test_what_may_move_the_choice(case):
    wanted, expected = CASES[case]
    assert preferences_of(wanted(), {"locked": "1.0"}) == TorchPreferences(**expected)


def test_the_default_stacks_optional_packages_do_not_move_a_working_torch():
    new, working = (each._replace(inputs=Inputs()) for each in (goal(), goal(state=STATE)))
    assert {"bitsandbytes", "torchao"} <= preferences_of(new, {}).optional
    assert not preferences_of(working, {}).optional


def test_a_build_lacks_only_what_is_absent_or_must_be_compiled():
    preferences = TorchPreferences(
        groups={"torchvision", "torchaudio"},
        prebuilt={"flash-attn", "mamba-ssm"},
        optional={"torchao", "bitsandbytes", "mlx"},
    )
    # mlx is for other machines, so the draft does not ask for it.
    draft = plan_of(asked=asking("torchao", "bitsandbytes"))
    missing = missing_packages(preferences, draft, {"torchaudio", "bitsandbytes"}, {"flash-attn"})
    group, extension = missing.requested
    assert "torchvision" in group and "prebuilt flash-attn" in extension
    assert missing.optional == ("torchao",)
