"""Constraint files: the key that stands for each field of the tables.

docs/rules.md and docs/platforms.md say what the keys mean.
"""

from pathlib import Path
from typing import Any

from studio_installer.formats import schema
from studio_installer.formats.fields import check_format
from studio_installer.model.names import normalize
from studio_installer.model.tables import (
    ArchRow,
    Backend,
    BadPython,
    BuildRow,
    Case,
    Cause,
    CompileOption,
    CpuBuild,
    Extension,
    Fit,
    GpuRow,
    IndexRoot,
    Label,
    Mask,
    Module,
    Package,
    ProbeStep,
    ProbeVariables,
    Release,
    Rule,
    Smoke,
    Tables,
    Use,
    Variant,
    WheelHost,
)

CONSTRAINTS_FORMAT = 1


def _keys(same: str, **renamed: str) -> dict[str, str]:
    """Maps stored keys to fields: those that are spelled alike, then `key="field"`."""
    return {key: key for key in same.split()} | renamed


_KEYS: schema.Keys = {
    Tables: _keys(
        "not_installable unaudited never_held proven probe_variables python_servers "
        "python_for_starters proof_variables system_files metadata_scanners "
        "library_variables harmless_variables system_programs editor_tools "
        "public_indexes own_packages known_hooks",
        bad_python="bad_pythons",
        probe_step="probe_steps",
        package="packages",
        smoke="smokes",
        use="uses",
        module="modules",
        index_root="index_roots",
        backend="backends",
        release="releases",
        variant="variants",
        arch="archs",
        gpu="gpus",
        rule="rules",
        compile_option="compile_options",
        cause="causes",
        label="labels",
        extension="extensions",
        wheel_host="wheel_hosts",
    ),
    Package: _keys(
        "name version imports required group companion stays in_every_venv when enabled"
    ),
    Smoke: _keys(
        "id script needs capability versions package when own_device required expected beside "
        "needs_any required_by enabled"
    ),
    Use: _keys("id package names version needs enabled"),
    Module: _keys("name package version source enabled"),
    ProbeStep: _keys("id title phase when gpu_only facts rests_on options enabled"),
    ProbeVariables: _keys("id set unset scratch enabled"),
    IndexRoot: _keys("name url mirror_path nightly_path"),
    Mask: _keys("variables os hide_all fastest_first_unless"),
    Backend: _keys(
        "name title device_type vendor labels minor_compatible masks runtime vendor_only "
        "serves_unknown needs_driver driver_help libraries version_mark also_serves",
        disguises="override_variables",
    ),
    Release: _keys("series versions python glibc free_threaded matches source"),
    BuildRow: _keys("platforms torch archs python glibc os_version default_index index_path avoid"),
    Variant: _keys(
        "name backend index_path builds toolkit driver toolkit_driver wsl device_extra "
        "all_devices_extra families source enabled"
    ),
    ArchRow: _keys("name exact exact_before_toolkit driver toolkit"),
    GpuRow: _keys("vendor arch names pci integrated dated source"),
    Case: _keys("when pin override"),
    Rule: _keys(
        "id reason when unless skip add pin override swap env warn cases best_effort source enabled"
    ),
    Label: _keys("id pattern when enabled"),
    CpuBuild: _keys("index_path preferred"),
    Fit: _keys("when version only"),
    Extension: _keys(
        "name fits on_vendor_index same_version_as compiles build_requires build_env "
        "gigabytes_per_job source enabled cpu_build parts"
    ),
    WheelHost: _keys(
        "name packages url listing platform_tags community when source enabled", list="wheel_list"
    ),
    CompileOption: _keys("id when options enabled"),
    BadPython: _keys("version reason source enabled"),
    Cause: _keys("id pattern message fix unverified shortage of_the_binary without_gpu"),
}


def parse_tables(data: dict[str, Any], path: Path) -> Tables:
    """Reads one parsed constraint file. Its scripts and lists are named relative to it."""
    check_format(data, CONSTRAINTS_FORMAT, path)
    schema.load(int, data.get("format", 1), f"{path}: format")
    rows = {key: value for key, value in data.items() if key != "format"}
    tables = schema.load(Tables, rows, str(path), _KEYS)
    return tables._replace(
        packages=tuple(row._replace(name=normalize(row.name)) for row in tables.packages),
        smokes=tuple(row._replace(script=str(path.parent / row.script)) for row in tables.smokes),
        uses=tuple(row._replace(package=normalize(row.package or row.id)) for row in tables.uses),
        modules=tuple(row._replace(package=normalize(row.package)) for row in tables.modules),
        extensions=tuple(row._replace(name=normalize(row.name)) for row in tables.extensions),
        wheel_hosts=tuple(_located(row, path.parent) for row in tables.wheel_hosts),
    )


def _located(host: WheelHost, folder: Path) -> WheelHost:
    wheel_list = str(folder / host.wheel_list) if host.wheel_list else ""
    return host._replace(packages=tuple(map(normalize, host.packages)), wheel_list=wheel_list)


def key_of_table(field: str) -> str:
    """Returns what files call one of the tables, for messages."""
    return next(key for key, name in _KEYS[Tables].items() if name == field)
