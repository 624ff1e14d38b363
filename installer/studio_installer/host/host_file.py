"""Reads and validates host files, which describe another machine and may be written by hand."""

import json
import re
from typing import Any

from studio_installer.host.file_format import dump_host, parse_host
from studio_installer.model.arch import VENDORS_THAT_NAME_ARCHS, normal_arch, parse_arch
from studio_installer.model.errors import InputError, did_you_mean
from studio_installer.model.host import NO_DRIVER, Gpu, Host
from studio_installer.model.tables import Tables
from studio_installer.util.pasted import pasting_mistake, plain
from studio_installer.util.text import read_text

_OS_ALIASES = {
    "darwin": "macos",
    "mac": "macos",
    "osx": "macos",
    "win": "windows",
    "win32": "windows",
}
_ARCH_ALIASES = {"amd64": "x86_64", "x64": "x86_64", "x86-64": "x86_64", "arm64": "aarch64"}
_SYSTEM_VERSIONS = ("glibc", "musl", "os_version", "nvidia_driver", "rocm")
_ARCHS = ("x86_64", "aarch64", "x86", "ppc64le", "s390x", "riscv64", "armv7l")


def read_host(path: str, tables: Tables) -> Host:
    """Reads and checks a host file."""
    text = plain(read_text(path))
    try:
        # As text, the number 3.10 stays 3.10.
        data = json.loads(text, parse_float=str, object_pairs_hook=_object_builder(path))
    except json.JSONDecodeError as error:
        cause, fix = pasting_mistake(text, error.pos) or (error.msg, "Correct that line.")
        raise InputError(
            f"{path}, line {error.lineno}: {cause}.",
            f"{fix} A host file is JSON; `detect` prints one.",
        ) from error
    except (RecursionError, ValueError) as error:
        message = f"{path} is nested too deeply, or contains a huge number."
        raise InputError(message, "`detect` prints a host file.") from error
    return _checked(parse_host(_tidy(data), path), path, tables)


def _object_builder(path: str) -> Any:
    """Returns an `object_pairs_hook` that rejects conflicting duplicate keys, and drops nulls."""

    def build(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        table: dict[str, Any] = {}
        for key, value in pairs:
            value = value.strip() if isinstance(value, str) else value
            if table.setdefault(key, value) != value:
                raise InputError(f"{path}: '{key}' is given twice.", "Keep one.")
        return {key: value for key, value in table.items() if value is not None}

    return build


def _tidy(data: Any) -> Any:
    """Normalizes values that people spell in several ways, such as `Windows` and `AMD64`."""
    if not isinstance(data, dict):
        return data
    for key in ("python", *_SYSTEM_VERSIONS):
        if type(data.get(key)) is int:
            data[key] = str(data[key])
        elif data.get(key) == "" and key != "python":
            del data[key]
    for key, aliases in (("os", _OS_ALIASES), ("arch", _ARCH_ALIASES)):
        if isinstance(data.get(key), str):
            data[key] = aliases.get(data[key].lower(), data[key].lower())
    if isinstance(data.get("env"), dict):
        data["env"] = {name: _as_text(value) for name, value in data["env"].items()}
    if isinstance(drivers := data.get("drivers"), dict):
        data["drivers"] = {name.lower(): _as_text(value) for name, value in drivers.items()}
    return data


def _as_text(value: object) -> object:
    return str(value) if type(value) is int else value


def _checked(host: Host, path: str, tables: Tables) -> Host:
    if not re.fullmatch(r"[23]\.\d{1,3}(\.\d{1,3})?t?", host.python):
        raise InputError(f"{path}: python is '{host.python}'.", 'Give a version such as "3.12".')
    if host.arch not in _ARCHS:
        raise InputError(f"{path}: arch is '{host.arch}'.", did_you_mean(host.arch, _ARCHS[:2]))
    stored = dump_host(host)
    versions = {key: stored.get(key, NO_DRIVER) for key in _SYSTEM_VERSIONS}
    for vendor, driver in stored.get("drivers", {}).items():
        versions[f"the driver of {_known_vendor(vendor, path, tables)}"] = driver
    for key, value in versions.items():
        if value != NO_DRIVER and not re.match(r"\d{1,9}(\.\d{1,9})*($|[-+ ])", value):
            raise InputError(f"{path}: {key} is '{value}'.", "Give a version, with dots.")
    return host._replace(gpus=tuple(_checked_gpu(gpu, path, tables) for gpu in host.gpus))


def _known_vendor(written: str, path: str, tables: Tables) -> str:
    vendor = written.lower()
    known = tables.vendor_names
    if vendor not in known:
        raise InputError(f"{path}: GPU vendor '{written}'.", did_you_mean(vendor, known))
    return vendor


def _checked_gpu(gpu: Gpu, path: str, tables: Tables) -> Gpu:
    vendor = _known_vendor(gpu.vendor, path, tables)
    arch = normal_arch(gpu.arch) if gpu.arch else None
    parsed = parse_arch(arch)
    if arch and vendor in VENDORS_THAT_NAME_ARCHS and not (parsed and parsed.vendor == vendor):
        message = f"{path}: '{gpu.arch}' is no architecture of an {vendor} GPU."
        raise InputError(message, "Write it like sm_120 or gfx1151, or leave it out.")
    return gpu._replace(vendor=vendor, arch=arch)
