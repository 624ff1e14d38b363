"""What a wizard gets in place of sentences: actions, choices, sizes and the ids of warnings."""

from typing import get_args

import pytest

from studio_installer import api
from studio_installer.arguments import parse
from studio_installer.model.actions import actions_for
from studio_installer.model.errors import InputError
from studio_installer.model.results import WarningId
from support import wheels
from support.world import ROOT


@pytest.mark.parametrize(
    ("typed", "fix", "expected"),
    [
        (
            "--with vision",
            "Or pass --backend cpu to train.",
            "install --with=vision --venv /v --backend cpu",
        ),
        ("add a", "Get it, then add --python 3.12. More.", "add --add=a --venv /v --python 3.12"),
        ("upgrade a --offline", "Run without --offline.", "upgrade a --venv /v"),
        ("run train --key x", "Or add --even-if-running.", "install --venv /v --even-if-running"),
        (
            "-i https://me:secret@host/simple",
            "Pass --lock none.",
            "install --index-url=https://host/simple --venv /v --lock none",
        ),
        ("", "Add that with --add 'setuptools<81'.", "install --venv /v --add setuptools<81"),
        ("", "Name one with --python and a new --venv.", None),
    ],
)
def test_advice_becomes_a_whole_command_line(typed, fix, expected):
    actions = list(actions_for(InputError("", fix), parse(typed.split(), {}), "/v"))
    assert [" ".join(action.arguments) for action in actions] == ([expected] if expected else [])
    assert all(parse(action.arguments, {}).venv for action in actions)


def test_the_api_runs_an_action(world):
    wheels.wheel(world.links, "base")
    with world.entered():
        arguments = [str(word) for word in world.asking("base")]
        failed = api.execute([*arguments, "--backend", "cuda", "--gpu", "sm_20"])
        on_cpu = next(action for action in failed.error.actions if "cpu" in action.arguments)
        wheels.torch(world.links)
        assert api.execute(on_cpu.arguments).backend == "cpu"


def test_choices_follow_the_machine_and_the_options(world):
    def choices(*options):
        rows = world.run("plan", "--no-resolve", *options)["choices"]
        assert all(row["available"] == (row["reason"] is None) for row in rows)
        return {row["name"]: row["selected"] for row in rows if row["available"]}

    on_gpu = choices(*world.host("sm_89"), "--with", "vision")
    assert on_gpu.items() >= {"cuda": True, "cpu": False, "vision": True, "xformers": False}.items()
    assert {"mps", "rocm"}.isdisjoint(on_gpu)
    assert {"cuda", "xformers"}.isdisjoint(choices(*world.host()))
    project = wheels.studio(
        world.root / "studio", "[project.optional-dependencies]\nui = []\nweb = []"
    )
    assert (
        choices("--project", project, "--extra", "ui").items() >= {"ui": True, "web": False}.items()
    )


def test_sizes_are_planned_and_then_counted_while_they_arrive(world):
    world.serve()
    large = wheels.wheel(world.general, "large", files={"large/__init__.py": "#" * 2_000_000})
    options = ["--no-torch", "-r", world.write("requirements.txt", "large")]
    sizes = world.run("plan", *options)["sizes"]
    assert large.stat().st_size == sizes["download"] < sizes["disk"] < sizes["free"]

    events = world.run(*options).events
    totals = [event["downloads"] for event in events if "downloads" in event]
    assert totals[-1]["done"] == totals[-1]["total"] == sizes["download"]
    assert "importing large" in {event.get("detail") for event in events}
    assert not any("trains" in event.get("message", "") for event in events)


def test_the_manual_describes_each_id_of_a_warning():
    manual = (ROOT / "docs/wizards.md").read_text()
    assert [name for name in get_args(WarningId) if f"`{name}`" not in manual] == []
