"""`lock FILE`: writes one pylock.toml for many machines."""

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from packaging.markers import Marker

from studio_installer.host.gpus import identify
from studio_installer.host.host_file import read_host
from studio_installer.locks.file_format import (
    NotServedError,
    parse_lock,
    select_packages,
    write_published_lock,
)
from studio_installer.locks.machines import differences, with_distinct_extras
from studio_installer.locks.variants import described
from studio_installer.model.errors import ConflictError, InputError, NoTorchError, StaleLockError
from studio_installer.model.goal import Config
from studio_installer.model.host import Host
from studio_installer.model.locks import LockedMachine, TestedVenv
from studio_installer.model.markers import marker_environment
from studio_installer.model.project import ExtraOrGroup
from studio_installer.model.request import RunOptions, is_lock_file, is_uv_lock
from studio_installer.model.results import Printed
from studio_installer.model.tags import supported_tags
from studio_installer.model.upgrade import Upgrade
from studio_installer.model.urls import local_path
from studio_installer.native_tools.shipping import tools_to_lock
from studio_installer.native_tools.sources import ToolSources
from studio_installer.native_tools.wishes import hardware_for
from studio_installer.project.requirements import python_limits
from studio_installer.pythons.limits import pinned_series, python_to_lock_for
from studio_installer.shipping.lock_features import (
    locked_machine,
    optional_features,
    plan_with_features,
)
from studio_installer.shipping.lock_planning import (
    MachinePlan,
    plan_machine,
    plan_with_glibc_floor,
    with_common_versions,
    with_hashes,
)
from studio_installer.shipping.starting_point import (
    about_broken_holds,
    describe_unverified,
    starting_point,
)
from studio_installer.shipping.tested_venv import config_from_venv
from studio_installer.stages.observe import observe_machine
from studio_installer.util import interpreter
from studio_installer.util.files import absolute, list_folder, read_or_empty, write_atomically
from studio_installer.util.locations import constraints_folder
from studio_installer.util.run import Run
from studio_installer.util.toml_files import read_toml

_DIFFERENCES_SHOWN = 12


def lock(options: RunOptions, run: Run) -> Printed:
    """Resolves for each --host, or for the common machines, and writes or checks the lock file."""
    path = Path(absolute(options.operand))
    old = _locked_machines(path)
    if not is_lock_file(str(path)) or is_uv_lock(str(path)):
        run.events.warning(
            "lock-name",
            "pip and uv read a lock only if it is named pylock.toml or pylock.NAME.toml.",
        )
    config, venv = config_from_venv(options, run)
    optional = optional_features(config)
    plans = with_common_versions(list(_plans(options, config, optional, old, venv, run)), run)
    hashes = _known_hashes(old, config.upgrade)
    hashed = [
        with_hashes(locked_machine(each, optional, run), each.sources, hashes, run)
        for each in plans
    ]
    machines = with_distinct_extras(
        [_with_tools(machine, each, old, run) for machine, each in zip(hashed, plans, strict=True)]
    )
    _require_lockable(optional, machines)
    content = write_published_lock(machines, path.parent)
    is_current = _is_up_to_date(path, machines, old)
    if options.check and not is_current:
        changes = differences(old, machines)[:_DIFFERENCES_SHOWN]
        heading = f"{path} is stale." if path.exists() else f"{path} does not exist."
        raise StaleLockError("\n  ".join([heading, *changes]), "Run this again without --check.")
    if not is_current:
        write_atomically(path, content)
    if folders := _folders_outside(machines, path.parent):
        run.events.warning(
            "lock-local-files",
            f"The lock refers to files in {', '.join(folders)}. Other machines need the same "
            "folder, or a source that has the same files.",
        )
    resolved = [each.plan for each in plans]
    for warning in about_broken_holds(resolved, venv):
        run.events.warning("held", warning)
    heading = f"{path} is {'up to date' if is_current else 'written'}. It serves:"
    served = "\n  ".join([heading, *dict.fromkeys(map(described, machines))])
    return Printed(f"{served}\n{describe_unverified(resolved, venv, config.tables)}")


def _with_tools(
    machine: LockedMachine, planned: MachinePlan, old: Sequence[LockedMachine], run: Run
) -> LockedMachine:
    plan, goal, index = planned
    earlier = [tool for each in old if each.host == machine.host for tool in each.tools]
    sources = ToolSources(hardware_for(plan, goal)[0], goal, index, run)
    return machine._replace(tools=tuple(tools_to_lock(plan, earlier, sources)))


def _known_hashes(old: Sequence[LockedMachine], upgrade: Upgrade) -> dict[str, str]:
    """Returns the hashes in the old lock by URL, except for packages that are being upgraded."""
    hashes = {}
    for machine in old:
        for package in machine.packages:
            if package.sha256 and not upgrade.allows(package.name):
                hashes[package.url] = package.sha256
    return hashes


def _require_lockable(optional: Sequence[ExtraOrGroup], machines: Sequence[LockedMachine]) -> None:
    """Raises if an optional extra or group fits no machine, or an extra has a variant's name."""
    for feature in optional:
        if not any(feature in machine.features for machine in machines):
            raise ConflictError(
                f"No machine can have {feature} together with the rest. The warnings say why.",
                "Leave it out, or write a second lock for it, such as pylock.other.toml.",
            )
        if any(feature == ExtraOrGroup("extra", machine.extra) for machine in machines):
            message = f"The lock needs the name '{feature.name}' for a build of torch."
            raise InputError(message, "Rename that extra.")


def _is_up_to_date(
    path: Path, machines: Sequence[LockedMachine], old: Sequence[LockedMachine]
) -> bool:
    """Whether the file, which was parsed into `old`, is already the lock file for `machines`."""
    if any(machine.extras_asked is None for machine in old):
        # A file is not stale merely because an older installer recorded less in it.
        machines = [machine._replace(extras_asked=None) for machine in machines]
    # git may have changed its line endings.
    content = read_or_empty(path).replace(b"\r\n", b"\n")
    return content == write_published_lock(machines, path.parent)


def _folders_outside(machines: Sequence[LockedMachine], lock_folder: Path) -> list[str]:
    """Returns the local folders outside `lock_folder` that contain a locked file."""
    paths = (local_path(package.url) for machine in machines for package in machine.packages)
    return sorted(
        {str(path.parent) for path in paths if path and not path.is_relative_to(lock_folder)}
    )


def _locked_machines(path: Path) -> list[LockedMachine]:
    """Returns the machines in an existing lock file. Raises if this command did not write it."""
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return []
    refusal = InputError(
        f"{path} exists, and is not a lock that this command wrote.",
        "Name another file, or delete it.",
    )
    try:
        data = read_toml(path)
    except InputError as error:
        raise refusal from error
    if data.get("created-by") != "studio-installer":
        raise refusal
    parsed = parse_lock(data, path)
    if not parsed.machines:
        raise refusal
    machines = []
    for machine in parsed.machines:
        features = [ExtraOrGroup("extra", machine.extra)] if machine.extra else []
        features += machine.features
        with contextlib.suppress(NotServedError):
            selected = select_packages(parsed, machine.host, supported_tags(machine.host), features)
            machines.append(machine._replace(packages=selected.packages))
    return machines


def _plans(
    options: RunOptions,
    config: Config,
    optional: Sequence[ExtraOrGroup],
    old: Sequence[LockedMachine],
    venv: TestedVenv | None,
    run: Run,
) -> Iterator[MachinePlan]:
    """Yields a plan for each machine.

    A common machine on which the stack cannot be resolved is skipped with a warning. For a machine
    given with --host, that is an error.
    """
    if options.host:
        hosts = dict(_named_hosts(options, config, run))
    else:
        hosts = dict(_common_hosts(config, old, venv))
    if not hosts:
        message = "None of the common machines matches the project's `environments`."
        raise InputError(message, "Name one with --host.")

    def plan_on(host: Host, config: Config) -> MachinePlan:
        start = starting_point(host, old, venv, config.tables, config.upgrade)
        return plan_machine(host, config, start, run)

    def plan_for(host: Host, config: Config) -> MachinePlan:
        if options.host:
            return plan_on(host, config)
        return plan_with_glibc_floor(host, partial(plan_on, config=config))

    failures = []
    for name, host in hosts.items():
        run.events.decision("lock", f"Resolving for {name}.")
        for_host = config._replace(host_file=name)
        try:
            yield plan_with_features(for_host, optional, partial(plan_for, host), run)
        except (NoTorchError, ConflictError) as error:
            error.message = f"For {name}: {error.message}"
            if options.host:
                raise
            failures.append(error)
            run.events.warning(
                "lock-incomplete", f"The lock will not serve one machine. {error.message}"
            )
    if len(failures) == len(hosts):
        raise failures[0]


def _named_hosts(options: RunOptions, config: Config, run: Run) -> Iterator[tuple[str, Host]]:
    for file in filter(None, (options.host, *options.more_hosts)):
        yield file, observe_machine(config._replace(host_file=file), run)


def _common_hosts(
    config: Config, old: Sequence[LockedMachine], venv: TestedVenv | None
) -> Iterator[tuple[str, Host]]:
    folder = constraints_folder() / "hosts"
    limits = python_limits(config.workspace) if config.workspace else ()
    pinned = pinned_series(config.python_pin.wanted) if config.python_pin else None
    earlier = old[0].host.python if old else None
    preferred = filter(None, [earlier, venv and venv.python, pinned, interpreter.running().short])
    python = python_to_lock_for(config.request.python, preferred, limits, config.tables)
    environments = config.workspace.settings.environments if config.workspace else ()
    for name in list_folder(folder):
        host = identify(read_host(str(folder / name), config.tables), config.tables)
        host = host._replace(python=python)
        if not environments or any(_matches_marker(host, marker) for marker in environments):
            yield name.removesuffix(".json"), host


def _matches_marker(host: Host, marker: str) -> bool:
    try:
        return Marker(marker).evaluate(marker_environment(host))
    except (ValueError, KeyError, RecursionError) as error:
        message = f"The project's `environments` has '{marker:.200}', which is not a valid marker."
        raise InputError(message, "Write it like \"sys_platform == 'linux'\".") from error
