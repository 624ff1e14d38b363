"""`bundle DIR`: saves everything that is needed to install without a network."""

from pathlib import Path

from studio_installer.model.errors import ConflictError, NoTorchError
from studio_installer.model.goal import Config, CurrentState
from studio_installer.model.layout import for_shell
from studio_installer.model.locks import TestedVenv
from studio_installer.model.request import RunOptions
from studio_installer.model.results import Printed
from studio_installer.model.state import Saved
from studio_installer.model.wording import human_size
from studio_installer.shipping.bundling import make_bundle, require_place_for_bundle
from studio_installer.shipping.lock_planning import MachinePlan, plan_machine, with_common_versions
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
    """Resolves for this machine or for each --host, and saves the wheels with an installer."""
    folder = Path(absolute(options.operand))
    require_place_for_bundle(folder)
    config, venv = config_from_venv(options, run)
    hosts = (options.host, *options.more_hosts)
    plans = [_plan(config._replace(host_file=host), venv, run) for host in dict.fromkeys(hosts)]
    plans = (
        plans if len(plans) == 1 or plans[0].goal.inputs.lock else with_common_versions(plans, run)
    )
    resolved = [each.plan for each in plans]
    for warning in about_broken_holds(resolved, venv):
        run.events.warning("held", warning)
    variants = make_bundle(folder, plans, run, with_python=options.with_python, tested=venv)

    count = len({package.sha256 for variant in variants for package in variant.plan.packages})
    size = human_size(unshared_size(files_below(folder)))
    start = for_shell("python", str(folder / "install.py"))
    if options.with_python:
        start = f"{for_shell('sh', str(folder / 'install.sh'))}, or install.bat on Windows"
    lines = [
        f"{folder} has {count} packages ({size}) for:",
        *(f"  {variant.description}" for variant in variants),
        describe_unverified(resolved, venv, config.tables),
        f"To install from it:\n  {start}",
    ]
    bundled, goal = variants[0].plan, plans[0].goal
    plan = resolved[0]._replace(packages=bundled.packages, tools=bundled.tools)
    current = CurrentState(goal.host)
    summary = summarize(plan, goal, current, changed=(), problems=())
    return Printed("\n".join(lines), conclude(summary, plan, goal, current, run))


def _plan(config: Config, venv: TestedVenv | None, run: Run) -> MachinePlan:
    machine = observe(None, Saved(), config, run).machine
    kept = starting_point(machine, (), venv, config.tables, config.upgrade)
    try:
        planned = plan_machine(machine, config, kept, run)
    except (NoTorchError, ConflictError) as error:
        if config.host_file:
            error.message = f"For {config.host_file}: {error.message}"
        raise
    return planned._replace(goal=planned.goal.with_addons(planned.plan.addons))
