"""Who is at fault when a step of verification fails: the machine, or which packages."""

import re
from collections.abc import Mapping, Sequence

from studio_installer.model.errors import VerificationError
from studio_installer.model.evidence import StepFailure
from studio_installer.model.host import Host
from studio_installer.model.installed import Dist
from studio_installer.model.tables import Cause, Tables
from studio_installer.policy.causes import cause_of_doubt, recognise
from studio_installer.policy.modules import modules_of, parents_of

# A frame of a traceback, or of faulthandler's report of a crash.
_FRAME = re.compile(r'(?m)^[ |]*File "[^"\n]*site-packages[/\\](\w+)[^"\n]*", line ')
_FAILURES_SHOWN = 6
_PACKAGES_SHOWN = 5


def blame(failure: StepFailure, dists: Mapping[str, Dist]) -> list[str]:
    """Returns the installed packages that a failure implicates, likeliest first.

    They own the module that could not be imported or used, then the traceback's frames from the
    innermost out, and last the step. A word in the message is never taken for a package's name.
    """
    # A frame names only the top of a namespace, which many packages share.
    owners = {module: name for name, dist in dists.items() for module in modules_of(dist)}
    named = (prefix for module in failure.modules for prefix in (module, *parents_of(module)))
    modules = [*named, *modules_in(failure.trace)]
    names = [*map(owners.get, modules), failure.step.package]
    return [name for name in dict.fromkeys(names) if name is not None and name in dists]


def modules_in(trace: str) -> list[str]:
    """Returns the top modules of a traceback's frames in site-packages, from the innermost out."""
    frames = _FRAME.findall(trace)
    return frames if "most recent call first" in trace else frames[::-1]


def machine_fault(failure: StepFailure, host: Host, tables: Tables) -> Cause | None:
    """Returns what the machine lacks, if that is why a step failed."""
    if failure.step.kind == "device":
        for doubt in host.doubts:
            if cause := cause_of_doubt(doubt, tables):
                return cause
    # A traceback's source lines are indented, and mention causes that did not occur.
    said = (line for line in failure.trace.splitlines() if not line.startswith(" "))
    return recognise("\n".join([failure.error, *said]), tables)


def verification_error(
    failures: Sequence[StepFailure], dists: Mapping[str, Dist], host: Host, tables: Tables
) -> VerificationError:
    """Returns the error that ends a run, with each failed step, its packages and the fix."""
    cause = next(filter(None, (machine_fault(failure, host, tables) for failure in failures)), None)
    heading = "Verification failed, and nothing was changed."
    blamable = {} if cause and cause.shortage else dists
    lines = [_described(failure, blamable) for failure in failures[:_FAILURES_SHOWN]]
    if cause is not None:
        return VerificationError("\n".join([f"{heading} {cause.message}", *lines]), cause.fix)
    fix = _general_fix(failures, dists)
    if host.loader_variables:
        fix += f" Also try without {' and '.join(host.loader_variables)}."
    return VerificationError("\n".join([heading, *lines]), fix)


def _described(failure: StepFailure, dists: Mapping[str, Dist]) -> str:
    blamed = sorted(blame(failure, dists), key=lambda name: name != failure.step.package)
    packages = ", ".join(f"{name} {dists[name].version}" for name in blamed[:_PACKAGES_SHOWN])
    step = f"{failure.step.title} ({packages})" if packages else failure.step.title
    return f"  {step}: {' '.join(failure.error.split())[:400]}"


def _general_fix(failures: Sequence[StepFailure], dists: Mapping[str, Dist]) -> str:
    if any(failure.timed_out for failure in failures):
        return (
            "A GPU driver may be stuck: reboot. If this machine is just slow, raise "
            "--probe-timeout."
        )
    if failures[0].step.kind == "device":
        return (
            "Update the GPU's driver, or choose another build with --backend or --torch; "
            "--backend cpu always runs."
        )
    if not any(blame(failure, dists) for failure in failures):
        return (
            "Check that command or script: it must exit 0 in the activated venv. Its output is in "
            "the log."
        )
    return (
        "Ask for another version of the package named above, with --add 'NAME<VERSION', or try "
        "--upgrade."
    )
