"""Plans the next round of the search for releases that work."""

from collections.abc import Iterator

from studio_installer.index import Index
from studio_installer.model.attempt import Applied, Attempt, Fail, Search
from studio_installer.model.errors import UnresolvableError
from studio_installer.model.metadata import dependency_names
from studio_installer.model.names import normalize
from studio_installer.model.plan import Held, Plan
from studio_installer.model.requirements import Requirement, Requirements
from studio_installer.pipeline.plan import next_plan
from studio_installer.pipeline.provenance import with_provenance_checked
from studio_installer.pipeline.resolve import BuildResolution, Setting, resolve
from studio_installer.policy.blame import requested_dependents
from studio_installer.policy.holding import (
    MAX_BYTES,
    MAX_SUSPECTS,
    MAX_TRIALS,
    after_trial,
    holds_to_try,
    is_bare_rerun,
    is_safe,
    suspects_of,
)
from studio_installer.policy.next_step import after_fruitless_search, failure_of


def step_back(setting: Setting, applied: Applied) -> tuple[Plan, Attempt]:
    """Returns a plan with another package held, or what follows if none is left to try."""
    goal, found, _, attempt, index, run = setting
    plan, evidence, search = attempt.plan, attempt.evidence, attempt.search
    assert plan is not None and evidence is not None
    if search is None:
        failure = evidence.failures[0]
        suspects = suspects_of(failure, plan, applied, goal.tables)
        search = Search(failure_of(attempt, applied, goal), plan, evidence, suspects)
        if is_bare_rerun(plan, found) or not any(_holds(search, setting)):
            return _give_up(search, setting, applied)
        run.events.decision("hold", f"{failure.step.title} failed. Trying it once more.")
        return plan, attempt._replace(search=search, evidence=None)

    search = after_trial(search, plan, evidence, applied, goal.tables)
    for held in _holds(search, setting):
        if len(search.tried) >= MAX_TRIALS:
            break
        trial = _resolved_with(held, search.base, setting)
        if trial is None or not is_safe(trial, search.base, goal.tables):
            continue
        downloaded = search.downloaded + _bytes_to_fetch(trial, plan, index)
        if downloaded <= MAX_BYTES:
            run.events.decision("hold", f"Trying {held.name} {held.version}. {held.reason}")
            search = search._replace(trial=held, tried=(*search.tried, held), downloaded=downloaded)
            trial = with_provenance_checked(trial, applied, goal, found.venv, index, run)
            return trial, attempt._replace(search=search)
    return _give_up(search, setting, applied)


def _give_up(search: Search, setting: Setting, applied: Applied) -> tuple[Plan, Attempt]:
    goal, found, _, attempt, index, run = setting
    step = after_fruitless_search(search, applied, attempt, goal.tables)
    if isinstance(step, Fail):
        raise step.error
    return next_plan(goal, found, applied, step.attempt, index, run), step.attempt


def _holds(search: Search, setting: Setting) -> Iterator[Held]:
    plan, state = search.base, setting.found.saved.state
    catalog = BuildResolution(plan, setting, ()).catalog
    names = set(search.suspects).union(*(requested_dependents(s, plan) for s in search.suspects))
    files = {name: catalog.files(name) for name in names}
    proven = setting.goal.tables.proven | (state.resolution.plan.versions if state else {})
    # Packages often rely on one that a dependency brought along, and no longer does.
    missing = {
        normalize(name.partition(".")[0]) for name in search.failure.modules
    } - plan.versions.keys()
    for held in holds_to_try(search, files, proven) if missing else ():
        file = catalog.find(held.name, held.version)
        if file and missing & set(dependency_names(catalog.metadata(file), catalog.index.host)):
            yield held
    yield from holds_to_try(search._replace(suspects=search.suspects[:MAX_SUSPECTS]), files, proven)


def _resolved_with(held: Held, base: Plan, setting: Setting) -> Plan | None:
    """Returns the plan with one more hold and as few other changes as can be, or None."""
    holds = (*base.held, held)
    pins = tuple(Requirement(each.name, "stepping back", f"=={each.version}") for each in holds)
    draft = base._replace(requirements=base.requirements.plus(Requirements(constraints=pins)))
    try:
        plan = resolve(draft, setting._replace(attempt=setting.attempt._replace(plan=base)))
    except UnresolvableError as error:
        setting.run.events.log(f"{held.name} {held.version} does not resolve: {error.detail}")
        return None
    return plan._replace(requirements=base.requirements).holding(holds)


def _bytes_to_fetch(plan: Plan, installed: Plan, index: Index) -> int:
    new = (
        p.as_file()
        for p in plan.packages
        if p.is_listed and installed.versions.get(p.name) != p.version
    )
    return sum(index.size(file) or 0 for file in new if not index.is_here(file))
