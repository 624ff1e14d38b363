"""Says why a package that the user named is far behind its newest release."""

from studio_installer.model.errors import (
    InstallError,
    NetworkError,
    UnresolvableError,
    WheelsElsewhereError,
)
from studio_installer.model.plan import Plan
from studio_installer.model.versions import public_version, satisfies
from studio_installer.pipeline.resolve import Setting, at_hand, resolve_variation
from studio_installer.policy.laggards import far_newer_release
from studio_installer.policy.resolution import preferred_versions
from studio_installer.policy.wishes import specifiers_by_name

_MAX_EXPLAINED = 5
_LONGEST_REASON = 400


def with_laggards_explained(plan: Plan, setting: Setting) -> Plan:
    """Asks the resolver for each laggard's newest release, and passes on its reason against that.

    Where there is none, the resolver only happened to favour another package, and the newest
    release is taken.
    """
    laggards = _laggards(plan, setting)
    for name, newest in list(laggards.items())[:_MAX_EXPLAINED]:
        try:
            plan = _with_release(name, newest, plan, setting)
        except (UnresolvableError, NetworkError, WheelsElsewhereError) as error:
            setting.run.events.warning(
                f"{name} {plan.versions[name]} is far behind its newest release, {newest}. "
                f"{_reason(error)}"
            )
    return plan


def _laggards(plan: Plan, setting: Setting) -> dict[str, str]:
    """Returns the newest release of each named package that is newly chosen, and is far behind."""
    goal, index = setting.goal, setting.sources
    staying = preferred_versions(goal, setting.found)
    specifiers = specifiers_by_name(plan.active_requirements.all)
    named = {item.name for item in goal.inputs.requirements.direct if not item.optional}
    laggards = {}
    for package in plan.packages:
        name = package.name
        if name not in named or name in staying or not package.is_listed:
            continue
        listed = (file for source in index.sources for file in index.files(source, name))
        admitted = [file for file in listed if satisfies(file.version, specifiers.get(name, ""))]
        newest = far_newer_release(package.version, admitted)
        # The choice of torch has said why, for the packages that go with it.
        if newest and not goal.tables.moves_with_torch(name):
            laggards[name] = newest
    return laggards


def _with_release(name: str, version: str, plan: Plan, setting: Setting) -> Plan:
    """Returns the plan with one package at a newer release, and no other named one at an older."""
    named = {item.name for item in plan.active_requirements.direct}
    floors = {
        p.name: public_version(p.version) for p in plan.packages if p.name in named and p.is_listed
    }
    return resolve_variation(plan, setting, at_hand(setting), floors=floors | {name: version})


def _reason(error: InstallError) -> str:
    if not isinstance(error, UnresolvableError):
        return error.message
    if error.elsewhere:
        return error.elsewhere.message
    # The first line only says that there is no solution.
    _, _, derivation = error.detail.strip().partition("\n")
    return " ".join(derivation.split())[:_LONGEST_REASON]
