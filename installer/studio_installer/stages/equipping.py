"""Supplies what the machine turns out to lack: a tool for builds, or Python's headers."""

from studio_installer.model.errors import NetworkError, NoTorchError
from studio_installer.model.goal import Config, CurrentState, HeadersNeededError, ToolNeededError
from studio_installer.native_tools.for_builds import supply_for_builds
from studio_installer.pythons.search import find_python
from studio_installer.stages.provide_python import with_python_provided
from studio_installer.util.run import Run


def equipped(
    config: Config, lack: ToolNeededError | HeadersNeededError, current: CurrentState, run: Run
) -> Config:
    """Returns the configuration to try again with. It never raises the same `lack` again."""
    if isinstance(lack, ToolNeededError):
        assert lack.name not in (config.build_tools or ())
        supplied = {lack.name: supply_for_builds(lack, current, run)}
        return config._replace(build_tools={**(config.build_tools or {}), **supplied})
    version = config.request.python or lack.python.short
    with_headers = config._replace(needs_headers=True, chosen_python=version)
    try:
        python = find_python(version, current.machine, with_headers, run)
        if python.to_fetch:
            with_python_provided(python, with_headers, current, run)
    except (NoTorchError, NetworkError) as error:
        run.cancel.resume_work()
        run.events.log(f"no Python with headers could be had: {error.message}")
        run.events.warning("python", f"{lack.message} No other could be had. {lack.fix}")
        return config._replace(needs_headers=False)
    run.events.warning("python", f"{lack.message} The venv gets another Python {python.version}.")
    return with_headers
