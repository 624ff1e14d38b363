"""Builds the error for a failed verification: what failed, who required it, and how to fix it.

Each piece of advice is given only for the kind of failure that it fixes.
"""

from collections.abc import Mapping, Sequence

from studio_installer.model.attempt import (
    Applied,
    Attempt,
)
from studio_installer.model.credentials import without_credentials
from studio_installer.model.errors import (
    InstallError,
    VerificationError,
)
from studio_installer.model.evidence import StepFailure
from studio_installer.model.goal import Goal
from studio_installer.model.installed import Dist
from studio_installer.model.plan import Plan
from studio_installer.model.requirements import Requirement
from studio_installer.tables.causes import cause_of
from studio_installer.verify.blame import blame, requested_dependents

_FAILURES_SHOWN = 6
_PACKAGES_SHOWN = 5
_ORIGINS_SHOWN = 6
_HEADING = "Verification failed, and nothing was changed."


def verification_error(
    failures: Sequence[StepFailure], plan: Plan, dists: Mapping[str, Dist], goal: Goal
) -> VerificationError:
    """Returns the error that ends a run, with each failed step, its packages and the fix."""
    causes = (cause_of(failure, goal.host, goal.tables) for failure in failures)
    cause = next(filter(None, causes), None)
    # No package is to blame when the machine has run out of something, such as memory.
    suspects = {} if cause and cause.shortage else dists
    lines = [_describe_failure(failure, suspects) for failure in failures[:_FAILURES_SHOWN]]
    blamed = blame(failures[0], suspects)
    requirements = _requirements_behind(blamed, plan)
    if requirements:
        lines.append("Asked for:")
        lines += [f"  {_with_origin(item)}" for item in requirements[:_ORIGINS_SHOWN]]
    involved = frozenset((*blamed, *(item.name for item in requirements)))
    if cause is not None:
        message = "\n".join([f"{_HEADING} {cause.message}", *lines])
        return VerificationError(message, cause.fix, involved)
    fix = _fix(failures, blamed, requirements, goal)
    if goal.host.loader_variables:
        fix += f" Also try without {' and '.join(goal.host.loader_variables)}."
    return VerificationError("\n".join([_HEADING, *lines]), fix, involved)


def _describe_failure(failure: StepFailure, dists: Mapping[str, Dist]) -> str:
    """Formats a failure as the step, the blamed packages and the start of the error."""
    blamed = sorted(blame(failure, dists), key=lambda name: name != failure.step.package)
    packages = ", ".join(f"{name} {dists[name].version}" for name in blamed[:_PACKAGES_SHOWN])
    step = f"{failure.step.title} ({packages})" if packages else failure.step.title
    first, last = (" ".join(error.split()) for error in (failure.errors[0], failure.error))
    _, _, first_message = first.partition(": ")
    # A lazy importer's error only repeats the first one.
    if failure.earlier_errors and not (first_message and first_message in last):
        return f"  {step}: {first[:400]}\n    which led to {last[:200]}"
    return f"  {step}: {first[:400]}"


def _requirements_behind(blamed: Sequence[str], plan: Plan) -> list[Requirement]:
    """Returns the requirements that brought in the blamed packages, or limit their versions."""
    name_of = {package.asked_as: package.name for package in plan.packages if package.asked_as}
    by_name: dict[str, list[Requirement]] = {}
    for item in plan.active_requirements.all:
        by_name.setdefault(name_of.get(item.key, item.name), []).append(item)
    names = list(blamed)
    requested = {name_of.get(item.key, item.name) for item in plan.requirements.direct}
    if blamed and requested.isdisjoint(blamed):
        names += sorted(requested_dependents(blamed[0], plan))
    return list(dict.fromkeys(item for name in names for item in by_name.get(name, ())))


def _with_origin(requirement: Requirement) -> str:
    return f"{without_credentials(requirement.line)}: from {requirement.origin}"


def _fix(
    failures: Sequence[StepFailure],
    blamed: Sequence[str],
    requirements: Sequence[Requirement],
    goal: Goal,
) -> str:
    """Returns the advice for a failure that has no row in the table of causes."""
    first = failures[0]
    if any(failure.timed_out for failure in failures):
        return (
            "A GPU driver may be stuck: reboot. If this machine is just slow, raise "
            "--probe-timeout."
        )
    if first.step.kind == "device":
        return (
            "Update the GPU's driver, or choose another build with --backend or --torch; "
            "--backend cpu always runs."
        )
    if module := first.missing_package:
        return advice_for_missing(module, goal)
    if not blamed:
        return (
            "Check that command or script: it must exit 0 in the activated venv. Its output is in "
            "the log."
        )
    if goal.inputs.lock or goal.config.bundle:
        source = "lock" if goal.inputs.lock else "bundle"
        advice = f"These versions come from the {source}. Send this message to whoever made it."
        other_way = " With --lock none, the installer looks for versions that work here."
        return advice + other_way if goal.inputs.lock else advice
    if goal.request.no_fallback:
        return "--no-fallback keeps the installer from looking for releases that work together."
    advice = (
        f"The fault may be in {blamed[0]}, or in something that it needs from this system. The log "
        "has the whole traceback, for its documentation or its maintainers."
    )
    for item in requirements:
        has_upper_bound = "<" in item.specifier or "==" in item.specifier
        if has_upper_bound and not item.rule:
            return f"{advice} If you do not need {item.line}, remove that limit from {item.origin}."
    return advice


def advice_for_missing(module: str, goal: Goal) -> str:
    """Returns advice on how to get a module that no installed package provides.

    It suggests a package only if the tables list one for the module, because anybody can publish a
    package under a module's name.
    """
    if row := goal.tables.module_named(module):
        return (
            f"{module} comes with {row.package}. Add that with --add '{row.package}{row.version}'."
        )
    return f"No installed package provides {module}. Add the one that does, with --add."


def failure_of(attempt: Attempt, applied: Applied, goal: Goal) -> InstallError:
    """Returns the error that ends a run when no remedy has fixed its failures."""
    if attempt.search_error is not None:
        return attempt.search_error
    displaced = {name: package.dist for name, package in applied.displaced.items()}
    dists = displaced | applied.inventory.dists
    return verification_error(attempt.failures, attempt.plan or Plan(), dists, goal)
