"""Unsloth Studio's variables, requirements files and completion record, as a profile."""

import hashlib
import json
import re
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from studio_installer.profiles.adapter import InstalledVenv, Studio

RECORD = "unsloth_install_manifest.json"
NO_TORCH_MARK = ".unsloth-no-torch"
REQUIREMENTS = "studio/backend/requirements"
PLUGINS = "studio/backend/plugins"
DIGESTED = (
    "studio.txt",
    "base.txt",
    "extras.txt",
    "extras-no-deps.txt",
    "no-torch-runtime.txt",
    "single-env/data-designer-deps.txt",
    "single-env/data-designer.txt",
)
FAMILY = r"cpu|xpu|cu\d+|rocm\d[\d.]*"
Environ = Mapping[str, str]


def options(environ: Environ, venv: Path | None, platform: str) -> dict[str, Any]:
    """Returns the installer's options that the studio's variables stand for."""
    chosen: dict[str, Any] = {}
    if mode := environ.get("UNSLOTH_NO_TORCH", "").strip().lower():
        chosen["no_torch"] = mode in ("1", "true", "yes", "on")
    elif platform == "macos-x86_64" or (venv and _recorded_no_torch(venv)):
        chosen["no_torch"] = True
    backend = _backend(environ, venv)
    # The studio's setup says "cpu" on a Mac too, whose one wheel also serves its GPU.
    if backend and not platform.startswith("macos"):
        chosen["backend"] = backend
    arch = environ.get("UNSLOTH_ROCM_GFX_ARCH", "").strip()
    if arch and (backend in ("", "auto") or backend.startswith("rocm")):
        chosen["gpus"] = [arch]
    if mirrors := _mirrors(environ, platform):
        chosen["index_mirrors"] = [f"{prefix}={url}" for prefix, url in mirrors.items()]
    return chosen


def _backend(environ: Environ, venv: Path | None) -> str:
    """Returns the backend or the variant that was asked for; empty to keep the venv's choice."""
    index = environ.get("UNSLOTH_TORCH_INDEX_URL") or environ.get("UNSLOTH_TORCH_INDEX_FAMILY", "")
    family = _last_segment(index).lower()
    if re.fullmatch(FAMILY, family):
        return family
    if environ.get("UNSLOTH_ROCM_TORCH_INSTALLED") == "1" or family.startswith("gfx"):
        return "rocm"
    if environ.get("UNSLOTH_TORCH_BACKEND_SOURCE", "").strip().lower() != "resolved":
        return environ.get("UNSLOTH_TORCH_BACKEND", "").lower()
    # It is only the setup's guess, so the hardware decides, unless an earlier run was told.
    return "" if venv and _record(venv).get("expected_torch_tag_pinned") is True else "auto"


def _mirrors(environ: Environ, platform: str) -> dict[str, str]:
    """Returns the mirror of each vendor index. The first whose path fits is used."""
    if url := environ.get("UNSLOTH_TORCH_INDEX_URL", "").rstrip("/ "):
        return {"*": url}
    mirrors = {}
    used = environ.get("UNSLOTH_TORCH_INSTALL_INDEX_URL", "").rstrip("/ ")
    if re.fullmatch(rf"{FAMILY}|gfx[\w-]+", family := _last_segment(used)):
        mirrors[f"{'amd/rocm/whl' if family.startswith('gfx') else 'pytorch'}/{family}"] = used
    variables = {"pytorch": "UNSLOTH_PYTORCH_MIRROR", "amd/rocm/whl": "UNSLOTH_AMD_ROCM_MIRROR"}
    if platform.startswith("windows"):
        variables["amd/rocm/whl"] = "UNSLOTH_ROCM_WINDOWS_MIRROR"
        variables["amd/rocm/whl-multi-arch"] = "UNSLOTH_ROCM_WINDOWS_MULTIARCH_MIRROR"
    return mirrors | {path: environ[name] for path, name in variables.items() if environ.get(name)}


def _last_segment(url: str) -> str:
    return url.strip("/ ").rpartition("/")[2]


def requirements(studio: Studio) -> None:
    """Adds the studio's packages and files. rules.toml has those that it does not list."""
    root = _core(studio)
    folder, environ = root / REQUIREMENTS, studio.environ

    def add(mode: str, name: str, *, optional: bool = False, verify: bool = False) -> None:
        # Releases of the studio differ in which files they have.
        if (folder / name).is_file() or name == "studio.txt":
            studio.add_file(mode, folder / name, optional=optional, verify=verify)

    studio.add("requirements", "pip")
    add("constraints", "single-env/constraints.txt")
    if environ.get("UV_OVERRIDE"):
        studio.add_file("overrides", Path(environ["UV_OVERRIDE"]))
    elif studio.platform == "macos-aarch64":
        add("overrides", "single-env/overrides-darwin-arm64.txt")
    if studio.no_torch:
        studio.add("requirements", "pydantic")
        add("no_deps", "no-torch-runtime.txt")
    if environ.get("UNSLOTH_STUDIO_SKIP_FLASHATTN_INSTALL") != "1":
        studio.flag("flash-attn")
    for name in (
        "base.txt",
        "extras.txt",
        "single-env/data-designer-deps.txt",
        "diffusers-pin.txt",
    ):
        add("requirements", name)
    add("requirements", "studio.txt", verify=True)
    add("no_deps", "extras-no-deps.txt")
    add("no_deps", "single-env/data-designer.txt")
    add("no_deps", "triton-kernels.txt", optional=True)
    if environ.get("UNSLOTH_DIFFUSERS_MAIN") != "0":
        add("overrides", "diffusers-main.txt", optional=True)
    if studio.platform == "macos-aarch64":
        # Its own floors would move the pins of MLX. rules.toml adds what it really needs.
        studio.add("no_deps", "mflux==0.22.0", optional=True)
    for plugin in sorted((root / PLUGINS).glob("*/pyproject.toml")):
        studio.add("no_deps", plugin.parent.as_uri())


def _core(studio: Studio) -> Path:
    """Asks for the studio's own packages, and returns the folder that holds its files."""
    environ, mode = studio.environ, "no_deps" if studio.no_torch else "requirements"
    newest = environ.get("SKIP_STUDIO_BASE") != "1"
    checkout = environ.get("STUDIO_LOCAL_REPO")
    if checkout:
        studio.add(mode, f"-e {Path(checkout).absolute().as_uri()}")
        zoo = "unsloth-zoo @ git+https://github.com/unslothai/unsloth-zoo"
        revision = environ.get("UNSLOTH_ZOO_REF", "").strip()
        studio.add("overrides", f"{zoo}@{revision}" if revision else zoo, optional=True)
        studio.add(mode, "unsloth-zoo")
        return Path(checkout).absolute()
    name, floor = _package(environ), environ.get("UNSLOTH_DESKTOP_BACKEND_VERSION")
    version = studio.version_of(name, f">={floor}" if floor else "", newest=newest)
    studio.add(mode, f"{name}=={version}")
    studio.add(mode, f"unsloth-zoo>={studio.version_of('unsloth-zoo', newest=newest)}")
    return studio.files_of(name, version, (REQUIREMENTS, PLUGINS))


def completion_files(installed: InstalledVenv) -> dict[str, bytes | None]:
    """Returns what `unsloth studio verify-install` reads, less the files that are right already."""
    environ, venv, no_torch = installed.environ, installed.root, installed.no_torch
    folder = Path(environ.get("STUDIO_LOCAL_REPO") or installed.site) / REQUIREMENTS
    name = _package(environ)
    facts = {
        "schema": 1,
        "package": name,
        "package_version": installed.versions.get(re.sub(r"[-_.]+", "-", name).lower()),
        "python": installed.python,
        "platform": sys.platform,
        "prefix": str(venv),
        "steps_total": 1,
        "no_torch": no_torch,
        "expected_torch_tag": _torch_tag(installed.versions.get("torch")),
        "expected_torch_tag_pinned": installed.backend != "auto" and not no_torch,
        "requirement_files": {
            file: hashlib.sha256((folder / file).read_bytes()).hexdigest()
            for file in DIGESTED
            if (folder / file).is_file()
        },
    }
    changes: dict[str, bytes | None] = {}
    if any(_record(venv).get(key) != value for key, value in facts.items()):
        changes[RECORD] = json.dumps({**facts, "completed_at_ms": time.time_ns() // 10**6}).encode()
    if (venv / NO_TORCH_MARK).exists() != no_torch:
        changes[NO_TORCH_MARK] = b"" if no_torch else None
    return changes


def _torch_tag(version: str | None) -> str | None:
    """Returns a torch's flavour as the studio words it. To it, one without a label is for CPUs."""
    if version is None:
        return None
    label = re.search(r"\+(cu\d+|rocm|xpu)", version)
    return label[1] if label else "cpu"


def _package(environ: Environ) -> str:
    return environ.get("STUDIO_PACKAGE_NAME") or "unsloth"


def _recorded_no_torch(venv: Path) -> bool:
    return bool(_record(venv).get("no_torch", (venv / NO_TORCH_MARK).exists()))


def _record(venv: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((venv / RECORD).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}
