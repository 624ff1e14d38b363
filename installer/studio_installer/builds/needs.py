"""Checks the tools for a build against torch, sets its variables, and diagnoses its failure."""

import re
from collections.abc import Sequence, Set

from studio_installer.builds.toolchain import Toolchain, Toolkit
from studio_installer.model.arch import compute_capability
from studio_installer.model.earlier_releases import ladder, wheels_below
from studio_installer.model.errors import UnresolvableError
from studio_installer.model.names import normalize
from studio_installer.model.packages import PackageFile
from studio_installer.model.plan import Plan
from studio_installer.model.tables import Backend, Extension, Tables
from studio_installer.model.versions import major_minor
from studio_installer.model.wording import filled_in
from studio_installer.tables.causes import recognise
from studio_installer.verify.blame import modules_in

_ERROR = re.compile(
    r"(?i)\b(fatal error|error)( [A-Z]+\d+)? ?:|\bnvcc fatal\b|undefined reference to|^\w*Error\b"
)
# These lines only report that an earlier step failed.
_SUMMARY = re.compile(r"(?i)^(error: (command|subprocess)|ninja: |collect2: |subprocess\.Called)")
_LINES_SHOWN = 3
_MAX_BUILD_TRIALS = 4
_MISSING_NAME = re.compile(r"(?m)^(ModuleNotFound|Import|Attribute)Error: ")


def toolkit_for(name: str, toolkit: str, toolchain: Toolchain) -> Toolkit:
    """Returns an installed CUDA toolkit with the same major version as torch's `toolkit`.

    The same minor version is preferred. Raises if there is none.
    """
    major, minor = major_minor(toolkit)
    fitting = [each for each in toolchain.toolkits if major_minor(each.version)[0] == major]
    if fitting:
        return min(fitting, key=lambda each: major_minor(each.version) != (major, minor))
    installed = " and ".join(f"{each.version} in {each.home}" for each in toolchain.toolkits)
    raise unbuildable(
        name,
        f"It needs the CUDA toolkit {major}.x, as torch has {toolkit}, and "
        + (f"this machine has {installed}." if installed else "no nvcc was found."),
        f"Install CUDA toolkit {toolkit} from https://developer.nvidia.com/cuda-toolkit-archive "
        "(on a cluster: module load cuda), or set CUDA_HOME. Or use a prebuilt wheel: see "
        "docs/extensions.md.",
    )


def has_toolkit(toolkit: str, toolchain: Toolchain) -> bool:
    """Whether the machine has a C++ compiler, and a toolkit of the major version of `toolkit`."""
    majors = {major_minor(each.version)[0] for each in toolchain.toolkits}
    return toolchain.has_compiler and major_minor(toolkit)[0] in majors


def require_compiler(name: str, toolchain: Toolchain, tables: Tables) -> None:
    """Raises if there is no C++ compiler."""
    if not toolchain.has_compiler:
        fixes = [cause.fix for cause in tables.causes if cause.id == "c-compiler"]
        fix = fixes[0] if fixes else "Install one."
        raise unbuildable(name, "It needs a C++ compiler, and none was found.", fix)


def build_variables(
    extension: Extension, backend: Backend, archs: Sequence[str], toolchain: Toolchain
) -> dict[str, str]:
    """Returns the variables that limit a build to these GPUs, and to the memory that is free."""
    nvidia = sorted(filter(None, map(compute_capability, archs)))
    values = {
        "archs": ";".join(archs),
        "cuda_archs": ";".join(f"{arch.major}.{arch.minor}" for arch in nvidia),
        "cuda_families": ";".join(dict.fromkeys(f"{arch.major}0" for arch in nvidia)),
        "rocm_archs": ";".join(arch for arch in archs if arch.startswith("gfx")),
    }
    fitting_in_memory = (toolchain.free_memory or 0) // (extension.gigabytes_per_job << 30)
    jobs = str(max(1, min(toolchain.cores, fitting_in_memory)))
    templates = {
        **backend.build_env,
        "MAX_JOBS": jobs,
        "CMAKE_BUILD_PARALLEL_LEVEL": jobs,
        **extension.build_env,
    }
    filled = {name: filled_in(template, values) for name, template in templates.items()}
    return {name: value for name, value in filled.items() if value}


def built_for(plan: Plan) -> str:
    """Returns a plan's torch version and GPU architectures, which a build is specific to."""
    return " ".join([plan.build.version, *sorted(plan.archs)]) if plan.build else ""


def first_error(output: str) -> str:
    """Returns the first real error in a build's output, and its last line."""
    lines = [line.rstrip()[:400] for line in output.splitlines() if line.strip()]
    errors = (n for n, line in enumerate(lines) if _ERROR.search(line) and not _SUMMARY.match(line))
    start = next(errors, max(len(lines) - _LINES_SHOWN - 1, 0))
    shown = lines[start : start + _LINES_SHOWN]
    rest = lines[start + _LINES_SHOWN :]
    ending = ["...", rest[-1]] if len(rest) > 1 else rest
    return "\n".join(f"  {line}" for line in (*shown, *ending))


def unbuildable(name: str, why: str, fix: str) -> UnresolvableError:
    """Returns the error for a package that cannot be built."""
    message = f"{name} could not be built. {why}"
    return UnresolvableError(
        message, fix, packages=frozenset({name}), detail=message, is_build=True
    )


def blamed_tool(output: str, installed: Set[str], tables: Tables) -> str | None:
    """Returns the innermost build requirement in an ImportError or AttributeError traceback."""
    if not _MISSING_NAME.search(output) or recognise(output, tables):
        return None
    candidates = installed - set(tables.never_held)
    for module in modules_in(output):
        if normalize(module) in candidates:
            return normalize(module)
    return None


def earlier_tool_releases(
    files: Sequence[PackageFile], installed: str, published: str | None
) -> list[str]:
    """Returns older versions of a build requirement to try.

    The first is the newest one that existed when the sdist was `published`, if that is known.
    """
    wheels = wheels_below(installed, files)
    dated = [
        f.version for f in wheels if published and f.upload_time and f.upload_time <= published
    ]
    return list(dict.fromkeys([*dated[:1], *ladder(wheels)]))[:_MAX_BUILD_TRIALS]
