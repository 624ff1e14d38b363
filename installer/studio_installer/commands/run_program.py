"""`run`: repairs the venv if it needs that, and says which program to start in it."""

import contextlib
from collections.abc import Collection, Mapping
from typing import Any

from studio_installer.commands.install import install_into
from studio_installer.model.errors import InputError, NetworkError
from studio_installer.model.goal import Config
from studio_installer.model.layout import Venv
from studio_installer.model.project import DEFAULT_ENTRY
from studio_installer.model.request import RunOptions
from studio_installer.model.results import Change, Installed, Launch, Summary
from studio_installer.model.state import Saved, State
from studio_installer.project.studio_table import read_run_table
from studio_installer.stages.config import read_config
from studio_installer.stages.observe import observe
from studio_installer.stages.removal import with_names_checked
from studio_installer.state.loading import load_saved, load_state
from studio_installer.studios.programs import activated, located
from studio_installer.transaction.target_venv import OwnVenv, sharing_until_change
from studio_installer.util.option_values import split_command
from studio_installer.util.run import Run


def run_program(options: RunOptions, run: Run) -> Launch:
    """Returns the program to start. The caller starts it, once the venv and the cache are free."""
    name, *arguments = options.operands or (DEFAULT_ENTRY,)
    venv, config, installed = _ready_venv(options, run)
    environment = activated(venv, run.environ)
    folder = config.project_folder
    entries = read_run_table(folder) if folder and config.studio.run else {}
    if name not in entries:
        _require_program_named(name, entries)
        try:
            return Launch(installed, located([name, *arguments], venv, environment), environment)
        except InputError as error:
            error.fix += f" The studio's own are: {', '.join(entries)}." if entries else ""
            raise
    entry = entries[name]
    words = [*split_command(entry.command, name), *arguments]
    command = located(words, venv, environment, str(folder))
    # A program that is no Python does not set the studio's variables by itself.
    return Launch(
        installed, command, {**installed.summary.env, **environment}, str(folder), entry.url
    )


def _ready_venv(
    options: RunOptions, run: Run, *, may_update: bool = True
) -> tuple[Venv, Config, Installed]:
    """Repairs the venv, after an update if the studio asks for one at each start."""

    def act(venv: Venv, own_venv: OwnVenv) -> tuple[Venv, Config, Installed | None]:
        saved = load_saved(venv)
        config = read_config(options, venv, saved, run)
        if not options.operands:
            _require_program_named(DEFAULT_ENTRY, config.studio.run)
        if may_update and config.studio.update.on_start and not config.offline:
            return venv, config, None
        return venv, config, _repaired(venv, saved, config, run, own_venv)

    venv, config, installed = sharing_until_change(act, options, run)
    if installed is not None:
        return venv, config, installed
    # Imported here, as most studios do not update at each start.
    from studio_installer.commands.update import update_on_start

    updated = update_on_start(options, run)
    if updated is None:
        return _ready_venv(options, run, may_update=False)
    # The new release's installer has done the work, which this older one must not undo.
    run.events.decision("update", f"The studio is updated to {updated.news.available!s:.7}.")
    return venv, config, _as_reported(updated.installed or {}, venv)


def _repaired(venv: Venv, saved: Saved, config: Config, run: Run, own_venv: OwnVenv) -> Installed:
    current = with_names_checked(config, observe(venv, saved, config, run))
    try:
        return install_into(current, config, run, own_venv)
    except NetworkError as error:
        if saved.state is None or current.inventory.problems:
            raise
        # A proven and undamaged venv will do when only the network keeps it from catching up.
        cause = error.message.splitlines()[0]
        run.events.warning(
            "source-unreachable", f"{cause} The venv is used as it is, without changes."
        )
        return _as_saved(saved.state, venv)


def _require_program_named(name: str, entries: Collection[str]) -> None:
    if name == DEFAULT_ENTRY and name not in entries:
        fix = (
            f"Name one of: {', '.join(entries)}"
            if entries
            else "Write, for example: run python train.py"
        )
        raise InputError("run needs the name of a program, as there is no `run.default`.", fix)


def _as_saved(state: State, venv: Venv) -> Installed:
    plan = state.resolution.plan
    summary = Summary(plan.build, plan.versions, venv=venv, capabilities=state.capabilities)
    return Installed(
        summary._replace(tools=plan.tools, addons=plan.addons, env=plan.env), state.verified
    )


def _as_reported(result: Mapping[str, Any], venv: Venv) -> Installed:
    """Returns the outcome of an update, from the result of the installer that did the work."""
    changes = tuple(Change(row["name"], row["from"], row["to"]) for row in result["changes"])
    installed = Installed(Summary(packages=result["packages"], venv=venv), result["verified"])
    # A newer installer may have saved a format that this one cannot read.
    with contextlib.suppress(InputError):
        if state := load_state(venv):
            installed = _as_saved(state, venv)
    summary = installed.summary._replace(changes=changes, changed=tuple(result["changed"]))
    return installed._replace(summary=summary, earlier_capabilities=summary.capabilities)
