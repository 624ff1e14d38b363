"""`run` repairs the venv, and then steps aside for a program."""

import json
import signal
import subprocess

import pytest

from studio_installer.arguments import parse
from support import wheels
from support.world import posix_only, wait_until


@pytest.mark.parametrize(
    ("words", "operands", "is_json"),
    [
        ("run python a.py --json -r x --help", "python a.py --json -r x --help", False),
        ("--json run --venv run python run", "python run", True),
        ("run --add run --json -- --odd-name -x", "--odd-name -x", True),
        ("--venv=a run --offline train --offline", "train --offline", False),
    ],
)
def test_all_that_follows_the_programs_name_is_the_programs(words, operands, is_json):
    options = parse(words.split(), {})
    assert (options.command, options.operands, options.json) == (
        "run",
        tuple(operands.split()),
        is_json,
    )


def test_the_streams_and_the_status_are_the_programs_even_after_a_repair(installed):
    (installed.site / "trainer/loop.py").unlink()
    code = "import os, sys, trainer; print(input(), os.environ['VIRTUAL_ENV'], sys.argv[1:])"
    script = installed.write("job.py", f"{code}; sys.exit(42)")
    process = installed.start("run", script, "$HOME *", "--help", stdin=subprocess.PIPE)
    stdout, stderr = process.communicate("typed\n")
    assert (stdout, process.returncode) == (f"typed {installed.venv} ['$HOME *', '--help']\n", 42)
    assert "Repaired" in stderr
    assert installed.text("run", "train") == f"{installed.venv}\n"
    assert "no program 'absent'" in installed.text("run", "absent", exit=2)


@posix_only
@pytest.mark.parametrize("options", [[], ["--json"]], ids=["terminal", "wizard"])
def test_a_signal_reaches_the_program(installed, options):
    code = (
        "import signal, sys, time; signal.signal(signal.SIGUSR1, lambda *_: sys.exit(42));"
        "print('output', flush=True); open('started', 'w'); time.sleep(60)"
    )
    process = installed.start("run", *options, "python", "-c", code)
    wait_until((installed.root / "started").exists)
    process.send_signal(signal.SIGUSR1)
    stdout, stderr = process.communicate()
    assert process.returncode == 42
    if options:
        events = [json.loads(line) for line in stdout.splitlines()]
        assert "started" in {event["event"] for event in events}
        assert (events[-1]["exit"], stderr) == (42, "output\n")


def test_without_a_network_only_an_undamaged_venv_is_started(world):
    server = world.serve()
    wheels.wheel(world.general, "base")
    world.run("--no-torch", "-r", world.write("requirements.txt", "base"))
    world.write("requirements.txt", "base\nlater")
    server.fault = lambda request: request.answer(503)
    world.env["PIP_RETRIES"] = "0"
    assert "used as it is" in world.text("run", "python", "-c", "open('started', 'w')")
    (world.root / "started").unlink()
    (world.site / "base/__init__.py").unlink()
    world.text("run", "python", "-c", "open('started', 'w')", exit=5)
    assert not (world.root / "started").exists()
