"""`bundle DIR`: saves all that an install needs without a network."""

from pathlib import Path

from studio_installer.model.layout import for_shell
from studio_installer.model.request import RunOptions
from studio_installer.model.results import Printed
from studio_installer.model.state import Saved
from studio_installer.model.wording import human_size
from studio_installer.pipeline.bundling import make_bundle, require_place_for_bundle
from studio_installer.pipeline.config import read_config
from studio_installer.pipeline.goal import read_goal
from studio_installer.pipeline.observe import observe
from studio_installer.pipeline.outcome import conclude
from studio_installer.pipeline.plan import first_plan
from studio_installer.pipeline.sources import index_for
from studio_installer.policy.notices import summarize
from studio_installer.policy.work import work_needed
from studio_installer.util.files import absolute, files_below, unshared_size
from studio_installer.util.run import Run


def bundle(options: RunOptions, run: Run) -> Printed:
    """Resolves for this machine or the --host file's, and writes the wheels beside an installer."""
    folder = Path(absolute(options.operand or ""))
    require_place_for_bundle(folder)
    config = read_config(options, None, Saved(), run)
    found = observe(None, Saved(), config, run)
    goal = read_goal(config, found, run)
    index = index_for(goal, found, run)
    plan = first_plan(goal, found, work_needed(goal, found), index, run)
    plan = make_bundle(folder, plan, goal, index, run)

    size = human_size(unshared_size(files_below(folder)))
    start = for_shell("python", str(folder / "install.py"))
    if options.with_python:
        start = f"{for_shell('sh', str(folder / 'install.sh'))}, or install.bat on Windows"
    text = (
        f"{folder} holds {len(plan.packages)} packages ({size}) for Python {goal.host.python} on "
        f"{goal.host.platform}.\nTo install from it:\n  {start}"
    )
    summary = summarize(plan, goal, found, changed=(), problems=())
    return Printed(text, conclude(summary, plan, goal, found, run))
