"""Finds where Pythons are listed, downloaded from and stored.

These locations come from the request, from uv's environment variables, or from a bundle.
"""

from pathlib import Path

from studio_installer.model.errors import InputError, NeedsPythonError
from studio_installer.model.goal import Config
from studio_installer.model.pythons import PythonDownload
from studio_installer.pythons.folder import fetched_pythons
from studio_installer.util.files import as_url
from studio_installer.util.locations import BUNDLED_PYTHON_LIST, ROOT, default_python_dir
from studio_installer.util.run import Run
from studio_installer.util.text import read_text
from studio_installer.uv.python_list import read_python_list
from studio_installer.uv.pythons import list_downloads, list_pythons
from studio_installer.uv.venvs import uv_for_shell


def python_dir(config: Config, run: Run) -> Path:
    """Returns the folder of fetched Pythons."""
    return Path(config.request.python_dir or default_python_dir(run.environ))


def python_executables(config: Config, run: Run) -> dict[str, str]:
    """Maps the path of each Python on this machine to the version that its name suggests."""
    # uv finds only the pyenv versions whose shims are active.
    pyenv = Path(run.environ.get("PYENV_ROOT") or Path("~/.pyenv").expanduser())
    by_pyenv = {str(path): path.parents[1].name for path in pyenv.glob("versions/3*/bin/python3")}
    return fetched_pythons(python_dir(config, run)) | list_pythons(run) | by_pyenv


def python_downloads(config: Config, run: Run) -> list[PythonDownload]:
    """Returns the Pythons that may be fetched, for every system."""
    path = _bundled_list(config) or config.request.python_list
    if _mirror(config, run) == "none":
        return []
    if path is None:
        return list_downloads(run)
    try:
        return read_python_list(read_text(path))
    except (ValueError, RecursionError) as error:
        fix = "Write it like uv's download-metadata.json."
        raise InputError(f"{path} is not a valid list of Pythons: {error!s:.200}.", fix) from error


def download_urls(download: PythonDownload, config: Config, run: Run) -> list[str]:
    """Returns the URLs of a Python's archive, in the order in which to try them."""
    servers = config.tables.python_servers
    if mirror := _mirror(config, run):
        servers = (as_url(mirror).rstrip("/"),)
    elif not download.url.startswith(servers):
        return [download.url]
    return [f"{server}/{download.path}" for server in servers]


def python_unavailable_error(
    message: str, version: str, config: Config, run: Run
) -> NeedsPythonError:
    """Returns the error for a Python that is not installed, saying why none was fetched."""
    if _mirror(config, run) == "none":
        more = "None is fetched under --python-mirror none."
    elif config.offline:
        more = "None is fetched offline."
    else:
        more = "The list of Pythons has none that fits."
    return NeedsPythonError(message, version, more, uv=uv_for_shell())


def _mirror(config: Config, run: Run) -> str | None:
    if listed := _bundled_list(config):
        return str(listed.parent)
    return config.request.python_mirror or run.environ.get("UV_PYTHON_INSTALL_MIRROR") or None


def _bundled_list(config: Config) -> Path | None:
    path = ROOT / BUNDLED_PYTHON_LIST
    return path if config.bundle and path.is_file() else None
