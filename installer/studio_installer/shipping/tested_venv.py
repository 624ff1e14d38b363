"""Lets `lock` and `bundle` start from the target venv, so that they distribute what was tested."""

from studio_installer.model.errors import InputError
from studio_installer.model.goal import Config
from studio_installer.model.locks import TestedVenv
from studio_installer.model.request import Request, RunOptions, is_lock_file
from studio_installer.model.state import Saved
from studio_installer.model.versions import public_version
from studio_installer.stages.config import read_config
from studio_installer.state.loading import load_saved
from studio_installer.transaction.target_venv import lock_for_reading
from studio_installer.util.run import Run


def config_from_venv(options: RunOptions, run: Run) -> tuple[Config, TestedVenv | None]:
    """Returns this run's options merged over the venv's saved request, and the tested venv.

    The venv is None if it does not exist, has no saved state, or is ignored because of --reset.
    """
    try:
        with lock_for_reading(options, run) as venv:
            saved = Saved() if options.reset else load_saved(venv)
    except InputError:
        # Unless --venv was given, ignore a folder that has the default name but is not a venv.
        if options.venv:
            raise
        saved = Saved()
    if saved.state is None or saved.request is None:
        return read_config(options, None, Saved(), run), None

    request, resolution = saved.request.users_own, saved.state.resolution
    tested = TestedVenv(venv.root, resolution.plan, resolution.python, resolution.platform)
    if options.command == "lock" or options.host:
        request = _for_other_machines(request)
    if _names_another_stack(request, options):
        return read_config(options, None, Saved(request=_sources_of(request)), run), tested
    if options.command == "lock" and request.project not in (None, "none"):
        # A maintainer's own additions are not published.
        kept = _sources_of(request)._replace(project=request.project)
        return read_config(options, None, Saved(request=kept), run), tested
    if options.command == "lock" and _is_from_a_lock(request):
        raise InputError(
            f"{venv.root} was installed from a lock, so it does not know what was asked for.",
            "Pass the requirements with -r or --project, or pass --reset for the default stack.",
        )
    config = read_config(options, venv, saved._replace(request=request), run)
    if not options.host:
        config = config._replace(chosen_python=resolution.python)
    return config, tested


def _for_other_machines(request: Request) -> Request:
    """Returns a request without its options for this machine's hardware and Python."""
    torch = request.torch and public_version(request.torch)
    return request._replace(backend="auto", gpus=(), python=None, torch=torch)


def _sources_of(request: Request) -> Request:
    """Returns a request with only its index options.

    Without them, a private package would be looked up on a public index.
    """
    return Request(
        index_url=request.index_url,
        extra_index_url=request.extra_index_url,
        index_strategy=request.index_strategy,
        find_links=request.find_links,
        tool_mirror=request.tool_mirror,
        conda_channel=request.conda_channel,
    )


def _names_another_stack(request: Request, options: RunOptions) -> bool:
    """Whether this run's options specify other inputs than those in the venv's request."""
    stack = ["requirements", "project"]
    if options.command == "bundle":
        stack.append("lock")
    named = {name: options.given[name] for name in stack if name in options.given}
    if options.studio and request.project is None:
        named.setdefault("project", options.studio)
    return any(value != getattr(request, name) for name, value in named.items())


def _is_from_a_lock(request: Request) -> bool:
    return request.lock not in (None, "none") or any(map(is_lock_file, request.requirements))
