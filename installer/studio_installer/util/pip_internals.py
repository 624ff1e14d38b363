"""Wraps every use of pip's private modules. Check this file when the pinned pip is updated.

Each function imports what it needs, because importing pip takes a noticeable part of a second.
"""

from collections.abc import Iterator, Set
from pathlib import Path

from studio_installer.model.errors import InputError


def configuration_values(venv: Path | None) -> dict[str, str]:
    """Returns the settings that pip would see in a venv, under keys like `global.index-url`."""
    from pip._internal.configuration import CONFIG_BASENAME, Configuration, Kind
    from pip._internal.exceptions import ConfigurationError

    class InVenv(Configuration):
        def iter_config_files(self) -> Iterator[tuple[Kind, list[str]]]:
            for kind, files in super().iter_config_files():
                yield kind, [str(venv / CONFIG_BASENAME)] if venv and kind == Kind.SITE else files

    configuration = InVenv(isolated=False)
    try:
        configuration.load()
    except ConfigurationError as error:
        raise InputError(f"pip's configuration is broken: {error}", "Correct that file.") from error
    return {key: value for _, file in configuration.items() for key, value in file.items()}


def default_cache() -> str | None:
    """Returns the folder of pip's cache, unless one is configured. Without a home, it has none."""
    from pip._internal.utils.appdirs import user_cache_dir

    try:
        return user_cache_dir("pip")
    except RuntimeError:
        return None


def unknown_options(names: Set[str]) -> set[str]:
    """Returns the names that none of pip's commands has as a long option."""
    from pip._internal.commands import commands_dict, create_command

    parsers = [create_command(command).parser for command in commands_dict]
    return {name for name in names if not any(each.has_option(f"--{name}") for each in parsers)}


def apply_format_option(value: str, own: set[str], other: set[str]) -> None:
    """Adds the packages of --only-binary or --no-binary to `own`, and removes them from `other`."""
    from pip._internal.models.format_control import FormatControl

    FormatControl.handle_mutual_excludes(value, own, other)


def proxy_from_environment(origin: str) -> str | None:
    """Returns the proxy for a URL, from the variables or the settings of Windows or macOS."""
    from pip._vendor.requests.utils import get_environ_proxies, select_proxy

    proxy: str | None = select_proxy(origin, get_environ_proxies(origin))
    return proxy


def netrc_login(origin: str) -> tuple[str, str] | None:
    """Returns the user name and the password that the netrc file has for a host."""
    from pip._vendor.requests.utils import get_netrc_auth

    try:
        login: tuple[str, str] | None = get_netrc_auth(origin)
    except ValueError:
        return None
    return login


def unpack_source_archive(archive: Path, folder: Path) -> None:
    """Unpacks a tar or zip file without its top folder. Raises ValueError if pip refuses it."""
    from pip._internal.exceptions import InstallationError
    from pip._internal.utils.unpacking import unpack_file

    try:
        unpack_file(str(archive), str(folder))
    except InstallationError as error:
        raise ValueError(str(error)) from error


def windows_launcher() -> bytes:
    """Returns the program with which pip starts a console script on this Windows."""
    from importlib.resources import files
    from sysconfig import get_platform

    name = "t64-arm.exe" if get_platform() == "win-arm64" else "t64.exe"
    return files("pip._vendor.distlib").joinpath(name).read_bytes()
