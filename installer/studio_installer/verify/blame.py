"""Works out which packages are at fault when a step of verification fails."""

import re
from collections.abc import Iterable, Mapping

from studio_installer.model.evidence import StepFailure
from studio_installer.model.installed import Dist
from studio_installer.model.plan import Plan
from studio_installer.venv.modules import modules_of, parents_of

# A frame of a traceback, or of faulthandler's report of a crash.
_FRAME = re.compile(r'(?m)^[ |]*File "[^"\n]*site-packages[/\\](\w+)[^"\n]*", line ')
_NEXT_ERROR = re.compile(r"(?m)^(?:The above exception was|During handling of the above)")


def blame(failure: StepFailure, dists: Mapping[str, Dist]) -> list[str]:
    """Returns the installed packages that may have caused a failure, likeliest first.

    First come the owners of the modules that could not be imported or used, then the owners of the
    traceback's frames from the innermost out, and last the package that the step tests. A word in
    the error message is never taken for a package's name.
    """
    names = owners_of([*failure.modules, *modules_in(failure.trace)], dists)
    tested = failure.step.package
    return [*names, tested] if tested and tested in dists and tested not in names else names


def owners_of(modules: Iterable[str], dists: Mapping[str, Dist]) -> list[str]:
    """Returns the distributions that provide the modules, each once, in the modules' order."""
    # A frame gives only the top-level name of a namespace package, which many distributions share.
    owners = {module: name for name, dist in dists.items() for module in modules_of(dist)}
    prefixes = (prefix for module in modules for prefix in (module, *parents_of(module)))
    return list(dict.fromkeys(owners[prefix] for prefix in prefixes if owners.get(prefix)))


def modules_in(trace: str) -> list[str]:
    """Returns the top-level module of each frame of a traceback that is in site-packages.

    In a chain of errors, the first error comes first. Each error's frames are listed from the
    innermost out.
    """
    if "most recent call first" in trace:
        return _FRAME.findall(trace)
    return [module for error in _NEXT_ERROR.split(trace) for module in _FRAME.findall(error)[::-1]]


def requested_dependents(name: str, plan: Plan) -> set[str]:
    """Returns the requested packages that depend on a package, directly or indirectly."""
    needed_by = {package.name: package.needed_by for package in plan.packages}
    dependents: set[str] = set()
    pending = [name]
    while pending:
        new = set(needed_by.get(pending.pop(), ())) - dependents
        dependents |= new
        pending += new
    return (dependents & {item.name for item in plan.requirements.direct}) - {name}
