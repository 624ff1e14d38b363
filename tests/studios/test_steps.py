"""A studio's steps run when they are due, and only then."""

import shutil

from support.studios import describe

STEP = """\
import os, sys, core, studio_runtime
print(sys.argv[1], file=open(os.environ["LOG"], "a"))
if os.path.exists(f"fail-{sys.argv[1]}"):
    sys.exit("the database is locked")
for folder in sys.argv[2:]:
    os.makedirs(folder, exist_ok=True)
    open(f"{folder}/page", "w").write(os.urandom(8).hex())
"""
MIGRATE = '{ name = "Migrating", run = "step.py migrate" }'
BUILD = """{ name = "Building", run = ["python ../step.py build dist"], cwd = "ui", \
inputs = ["ui/**"], outputs = ["ui/dist"] }"""


def ran(world, *options, exit=0):
    log = world.write("ran", "")
    world.last = world.run(*options, exit=exit, env={"LOG": log})
    return log.read_text().split()


def test_a_step_runs_for_changed_inputs_or_missing_outputs_and_a_migration_once(world):
    world.write("studio/step.py", STEP)
    source = world.write("studio/ui/src/home.js", "one")
    options = describe(world, f'step = [{MIGRATE}, {BUILD}]\nverify = ["python step.py verify"]')
    assert ran(world, *options) == ["migrate", "build", "verify"]
    assert "Migrating\nBuilding" in world.last.said("stage")
    source.write_text("one")
    assert ran(world) == []
    source.write_text("two")
    assert "'Building' is due" in str(world.run("check", exit=1)["problems"])
    assert ran(world) == ["build", "verify"]
    shutil.rmtree(world.root / "studio/ui/dist")
    assert ran(world) == ["build", "verify"]
    world.run("uninstall", "--yes")
    assert not world.venv.exists()


def test_a_failing_step_undoes_the_packages_but_not_the_steps_before_it(world):
    world.write("studio/step.py", STEP)
    trouble = world.write("studio/ui/fail-build", "")
    steps = f"step = [{MIGRATE}, {BUILD}]"
    assert ran(world, *describe(world, steps), exit=7) and not world.venv.exists()
    world.run(*describe(world, needs=["core==1.0"]))
    assert ran(world, *describe(world, steps, ["core==2.0"]), exit=7) == ["migrate", "build"]
    assert "the database is locked" in world.last.error and world.installed() == {"core": "1.0"}
    trouble.unlink()
    assert ran(world) == ["build"] and world.installed() == {"core": "2.0"}


def test_a_step_that_makes_no_output_or_has_no_program_fails(world):
    step = 'step = [{{ name = "Building", run = "{}", outputs = ["dist"] }}]'.format
    assert "did not make dist" in world.run(*describe(world, step("python -V")), exit=7).error
    assert "no program 'mpn'" in world.run(*describe(world, step("mpn ci")), exit=7).error
