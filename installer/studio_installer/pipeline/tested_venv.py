"""Lets `lock` and `bundle` start from the target venv, so that they hand out what was tested."""

from studio_installer.model.errors import InputError
from studio_installer.model.goal import Config
from studio_installer.model.locks import TestedVenv
from studio_installer.model.request import Request, RunOptions, is_lock_file
from studio_installer.model.state import Saved
from studio_installer.model.versions import public_version
from studio_installer.pipeline.config import read_config
from studio_installer.pipeline.run_lock import lock_for_reading
from studio_installer.util.run import Run
from studio_installer.venv.saved import load_saved


def config_from_venv(options: RunOptions, run: Run) -> tuple[Config, TestedVenv | None]:
    """Returns this run's request over that of the target venv, and that venv if there is one."""
    try:
        with lock_for_reading(options, run) as venv:
            saved = Saved() if options.reset else load_saved(venv)
    except InputError:
        # A folder of the default name that is no venv is none of this command's business.
        if options.venv:
            raise
        saved = Saved()
    if saved.state is None or saved.request is None:
        return read_config(options, None, Saved(), run), None

    request, resolution = saved.request, saved.state.resolution
    tested = TestedVenv(venv.root, resolution.plan, resolution.python, resolution.platform)
    if options.command == "lock" or options.host:
        request = _for_other_machines(request)
    if options.command == "lock" and _is_a_project_or_a_lock(request, options):
        # A maintainer's own additions are not published. Their private index still keeps its names.
        kept = Request(
            project=request.project,
            extra_index_url=request.extra_index_url,
            index_strategy=request.index_strategy,
        )
        return read_config(options, None, Saved(request=kept), run), tested
    config = read_config(options, venv, saved._replace(request=request), run)
    if not options.host:
        config = config._replace(chosen_python=resolution.python)
    return config, tested


def _for_other_machines(request: Request) -> Request:
    """Returns a request without what it says of this machine's own hardware and Python."""
    torch = request.torch and public_version(request.torch)
    return request._replace(backend="auto", gpus=(), python=None, torch=torch)


def _is_a_project_or_a_lock(request: Request, options: RunOptions) -> bool:
    project = options.given.get("project", request.project or options.studio)
    has_lock = request.lock not in (None, "none") or any(map(is_lock_file, request.requirements))
    return project not in (None, "none") or has_lock
