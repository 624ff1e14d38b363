"""`list`: shows the remembered request and the installed packages, and changes nothing."""

from collections.abc import Iterator, Mapping, Sequence

from studio_installer.model.errors import InputError
from studio_installer.model.layout import OWN_METADATA, Venv, site_packages
from studio_installer.model.plan import Plan
from studio_installer.model.request import Request, RunOptions
from studio_installer.model.request_edits import request_as_options
from studio_installer.model.results import Listed, Outdated, Summary
from studio_installer.model.state import Saved, State
from studio_installer.model.versions import same_version
from studio_installer.state.loading import load_saved
from studio_installer.transaction.target_venv import lock_for_reading
from studio_installer.util.files import list_folder
from studio_installer.util.run import Run
from studio_installer.venv.distributions import is_metadata_folder, name_and_version
from studio_installer.venv.scaffold import recorded_version
from studio_installer.venv.target import venv_exists


def list_packages(options: RunOptions, run: Run) -> Listed:
    """Lists the venv from its folders' names. Only --outdated audits it and asks an index."""
    with lock_for_reading(options, run) as venv:
        if not venv_exists(venv):
            message = f"There is no venv in {venv.root}."
            raise InputError(message, "Name yours with --venv, or run its own `studio-install`.")
        saved = load_saved(venv)
        python = saved.state.resolution.python if saved.state else recorded_version(venv)
        versions = _installed_versions(venv, python)
        outdated = None
        if options.outdated:
            # Imported here, so that a plain `list` loads no index.
            from studio_installer.stages.newer_releases import outdated_packages

            outdated = outdated_packages(options, venv, saved, run)
    plan = saved.state.resolution.plan if saved.state else Plan()
    summary = Summary(
        plan.build, versions, venv=venv, held=plan.held, tools=plan.tools, addons=plan.addons
    )
    if saved.state:
        summary = summary._replace(capabilities=saved.state.capabilities)
    if outdated is not None:
        lines = _outdated_lines(outdated)
    else:
        torch = f", torch {versions['torch']}" if "torch" in versions else ""
        lines = [f"{venv.root}: Python {python}{torch}, {len(versions)} packages."]
        lines += [_about_request(saved.state), *_package_lines(versions, saved)]
        lines += [
            f"Tool: {tool.name} {tool.version}" + (f", for {tool.reason}" if tool.reason else "")
            for tool in plan.tools
        ]
        lines += [
            f"Add-on: {addon.name}" + (f", left out. {addon.reason}" if addon.reason else "")
            for addon in plan.addons
        ]
    return Listed(summary, (saved.request or Request()).users_own, "\n".join(lines), outdated)


def _installed_versions(venv: Venv, python: str) -> dict[str, str]:
    folders = filter(is_metadata_folder, list_folder(venv.root / site_packages(python)))
    return dict(
        sorted(name_and_version(name) for name in folders if not name.endswith(OWN_METADATA))
    )


def _about_request(state: State | None) -> str:
    if state is None:
        return (
            "This installer has not completed it. `check` examines it, and `adopt` takes it over."
        )
    stack = [] if state.resolution.inputs.replaces_stack else ["the default stack"]
    return f"Asked for: {', '.join([*stack, *request_as_options(state.resolution.request)])}"


def _package_lines(versions: Mapping[str, str], saved: Saved) -> list[str]:
    names = sorted({*versions, *saved.versions})
    plan = saved.state.resolution.plan if saved.state else None
    remarks = {name: next(_remarks(name, versions.get(name), plan), "") for name in names}
    return _table([(name, versions.get(name, "-"), remarks[name]) for name in names])


def _remarks(name: str, version: str | None, plan: Plan | None) -> Iterator[str]:
    """Yields what is worth knowing about a package, most important first."""
    if plan is None:
        return
    locked = next((package for package in plan.packages if package.name == name), None)
    if locked is None:
        yield "installed by hand, and not in the lock"
        return
    if version is None or not same_version(version, locked.version):
        yield f"the lock has {locked.version}"
    yield from (f"held back from {held.newest}" for held in plan.held if held.name == name)
    for item in plan.active_requirements.direct:
        if item.name == name or item.key == locked.asked_as:
            yield f"{item.line}, from {item.origin}" if item.url else f"from {item.origin}"


def _outdated_lines(outdated: Sequence[Outdated]) -> list[str]:
    if not outdated:
        return ["Every package is at its newest release."]
    rows = [(row.name, row.version, row.newest, row.reason or "") for row in outdated]
    lines = _table([("package", "version", "newest", ""), *rows])
    free = [row.name for row in outdated if row.reason is None]
    return [*lines, f"To move one: upgrade {free[0]}"] if free else lines


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
