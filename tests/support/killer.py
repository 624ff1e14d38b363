"""Starts the real install.py, and kills it outright before its Nth change to the venv."""

from support.world import INSTALL

KILLER = """
import os, runpy, sys
step, venv, script = sys.argv.pop(1), sys.argv.pop(1), sys.argv.pop(1)
countdown = int(step) if step.isdecimal() else -1

def watch(event, arguments):
    global countdown
    journal = event in ("open", "os.remove") and str(arguments[0]).endswith("journal")
    writes = event != "open" or "a" in (arguments[1] or "")
    moves = event == "os.rename" and str(arguments[1]).startswith(venv)
    moves = moves and not str(arguments[0]).endswith(".tmp")
    if step == "cleanup" and event == "os.rmdir" and str(arguments[0]).startswith(venv):
        os.kill(os.getpid(), 9)
    if (journal and writes) or moves:
        countdown -= 1
        if countdown == 0 or (step == "commit" and event == "os.remove"):
            os.kill(os.getpid(), 9)

sys.addaudithook(watch)
sys.argv[0] = script
runpy.run_path(script, run_name="__main__")
"""


def killed(world, step, *arguments):
    process = world.start(
        step, world.venv, INSTALL, *arguments, script=world.write("killer.py", KILLER)
    )
    _, errors = process.communicate()
    assert "Traceback" not in errors, errors
    return process.returncode in (9, -9)
