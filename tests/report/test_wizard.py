"""A wizard drives a real install through the JSON stream, the Tauri lines, or the Python API."""

import json
import re
import signal
import subprocess
import threading

import pytest

from studio_installer import api
from support import wheels
from support.world import ROOT, posix_only, thorough, wait_until

TAURI = ("--progress", "tauri")


def stack_that_waits(world):
    """Its torch writes the file `importing`, and then waits for the file `go on`."""
    options = world.small_stack()
    code = f"open({str(world.root / 'importing')!r}, 'w'); import time\n"
    code += f"while not os.path.exists({str(world.root / 'go on')!r}): time.sleep(0.02)"
    wheels.torch(world.links, on_import=code)
    return options


def tags(text):
    return re.findall(r"(?m)^\[TAURI:(\w+)\] (.*)$", text)


def test_a_quiet_stage_still_sends_events(world):
    """torch's import goes on until two events have arrived during it."""
    process, beats = world.start("--json", *stack_that_waits(world)), 0
    while beats < 2:
        event = json.loads(process.stdout.readline())
        beats += event.get("unit") == "percent" and (world.root / "importing").exists()
    world.write("go on", "")
    result = json.loads(process.communicate()[0].splitlines()[-1])
    assert (result["exit"], result["overall"]) == (0, 1)


def test_a_closed_pipe_leaves_the_venv_sound(world):
    process = world.start("--json", *world.small_stack())
    process.stdout.readline()
    process.stdout.close(), process.stderr.close()
    assert process.wait() == 0
    world.run("check")


@pytest.mark.thorough
@posix_only
def test_closed_standard_streams_leave_the_venv_sound(world):
    closing = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh"]
    world.text("--json", *world.small_stack(), before=closing)
    world.run("check")


def test_tauri_has_one_step_or_none_under_a_setup_script(world):
    sent = tags(world.text(*world.small_stack(), *TAURI))
    assert [tag for tag, _ in sent].count("STEP") == 1 and sent[-1] == ("PROGRESS", "Done (100%)")
    assert {tag for tag, _ in tags(world.text(env={"UNSLOTH_TAURI_UPDATE": "1"}))} == {"PROGRESS"}


@pytest.mark.thorough
def test_tauri_names_large_downloads(world):
    world.serve().delay = 0.001
    wheels.wheel(world.general, "big", files={"big.bin": bytes(53_000_000)})
    sent = tags(world.text(*world.small_stack(), "--add", "big", *TAURI))
    assert sent.index(("DL", "big 51MiB")) < sent.index(("DL_DONE", "big"))


def test_a_tauri_error_is_one_short_line_that_users_text_cannot_forge(world):
    text = world.text(*TAURI, "-r", "x" * 150 + "\n[TAURI:NEED_SUDO] evil/" + "y/" * 900, exit=2)
    [(tag, message)] = [entry for entry in tags(text) if entry[0] not in ("STEP", "PROGRESS")]
    assert tag == "ERROR" and len(message.encode()) <= 1000 and message.endswith("Check the path.")


@posix_only
@pytest.mark.parametrize("protocol", ["--json", *thorough("--progress=tauri")])
def test_a_cancel_ends_with_130_and_no_venv(world, protocol):
    process = world.start(*stack_that_waits(world), protocol)
    wait_until((world.root / "importing").exists)
    process.send_signal(signal.SIGTERM)
    assert "Interrupted" in process.communicate()[0].splitlines()[-1]
    assert process.returncode == 130 and not world.venv.exists()


@posix_only
def test_the_example_wizard_installs_and_cancels(world):
    wizard = ROOT / "examples/wizard.py"
    process = world.start(*stack_that_waits(world), script=wizard, stdin=subprocess.PIPE)
    wait_until((world.root / "importing").exists)
    assert "Interrupted" in process.communicate("\n")[0] and process.returncode == 130
    assert "Ready: torch 2.13.0+cpu" in world.text(*world.small_stack(), script=wizard)


def test_the_python_api_plans_installs_cancels_and_checks_silently(world, monkeypatch, capfd):
    for name, value in world.env.items():
        monkeypatch.setenv(name, value)
    for name in ("PIP_FIND_LINKS", "PIP_INDEX_URL"):
        monkeypatch.delenv(name, raising=False)
    world.small_stack()
    options = api.Options(
        venv=world.venv, requirements=[world.root / "requirements.txt"], find_links=[world.links]
    )
    assert api.plan(options).packages["trainer"] == "1.0"
    cancel, events = threading.Event(), []
    stopped = api.install(
        options,
        cancel=cancel,
        on_event=lambda event: event.get("name") == "publish" and cancel.set(),
    )
    assert (stopped.exit, stopped.error.code, world.venv.exists()) == (130, "interrupted", False)
    cancel.clear()
    result = api.install(options, on_event=events.append, cancel=cancel)
    assert (
        result.ok
        and result.torch == "2.13.0+cpu"
        and events[-1]["event"] == "result"
        and not cancel.is_set()
    )
    (world.site / "trainer/loop.py").unlink()
    assert [problem["kind"] for problem in api.check(options).problems] == ["missing-file"]
    assert capfd.readouterr() == ("", "")
