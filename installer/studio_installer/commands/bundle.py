"""`bundle DIR`: saves everything that is needed to install without a network."""

from pathlib import Path

from studio_installer.model.layout import for_shell
from studio_installer.model.request import RunOptions
from studio_installer.model.results import Printed
from studio_installer.model.state import Saved
from studio_installer.model.wording import human_size
from studio_installer.shipping.bundling import make_bundle, require_place_for_bundle
from studio_installer.shipping.lock_planning import plan_machine
from studio_installer.shipping.starting_point import (
    about_broken_holds,
    describe_unverified,
    starting_point,
)
from studio_installer.shipping.tested_venv import config_from_venv
from studio_installer.stages.notices import summarize
from studio_installer.stages.observe import observe
from studio_installer.stages.outcome import conclude
from studio_installer.util.files import absolute, files_below, unshared_size
from studio_installer.util.run import Run


def bundle(options: RunOptions, run: Run) -> Printed:
    """Resolves for this machine or for --host, and saves the wheels with an installer."""
    folder = Path(absolute(options.operand))
    require_place_for_bundle(folder)
    config, venv = config_from_venv(options, run)
    current = observe(None, Saved(), config, run)
    kept = starting_point(current.machine, (), venv, config.tables, config.upgrade)
    plan, goal, index = plan_machine(current.machine, config, kept, run)
    verified = describe_unverified([plan], venv, config.tables)
    for warning in about_broken_holds([plan], venv):
        run.events.warning("held", warning)
    tested = venv.plan.tools if venv and venv.platform == goal.host.platform else ()
    plan = make_bundle(
        folder, plan, goal, index, run, with_python=options.with_python, tested=tested
    )

    size = human_size(unshared_size(files_below(folder)))
    start = for_shell("python", str(folder / "install.py"))
    if options.with_python:
        start = f"{for_shell('sh', str(folder / 'install.sh'))}, or install.bat on Windows"
    text = (
        f"{folder} has {len(plan.packages)} packages ({size}) for Python {goal.host.python} on "
        f"{goal.host.platform}. {verified}\nTo install from it:\n  {start}"
    )
    summary = summarize(plan, goal, current, changed=(), problems=())
    return Printed(text, conclude(summary, plan, goal, current, run))
