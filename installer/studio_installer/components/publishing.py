"""Brings the components of a venv up to date, inside its transaction."""

from collections.abc import Iterable

from studio_installer.components.protocol import ComponentInput
from studio_installer.components.registry import COMPONENTS
from studio_installer.model.attempt import Applied
from studio_installer.model.evidence import Evidence
from studio_installer.model.goal import CurrentState, Goal
from studio_installer.model.installed import Dist, files_of
from studio_installer.model.layout import RUNTIME_PACKAGE
from studio_installer.model.plan import Plan
from studio_installer.transaction.journal import VenvTransaction
from studio_installer.transaction.swap import Swap, swap_in
from studio_installer.util.run import Run


def publish_components(
    given: ComponentInput, applied: Applied, current: CurrentState, tx: VenvTransaction
) -> Applied:
    """Stages each wanted component that is missing, damaged or outdated, and removes the rest."""
    installed = applied.inventory.components
    site = given.goal.site
    unwanted = (name for name in installed.keys() - given.goal.components if name in COMPONENTS)
    applied = remove_components(unwanted, applied, site, tx)
    return _publish(given.goal.components, given, applied, current, tx)


def with_runtime_for_studio(
    plan: Plan, applied: Applied, goal: Goal, current: CurrentState, tx: VenvTransaction, run: Run
) -> Applied:
    """Writes `studio_runtime` ahead of the commit, as a studio's steps and checks may import it.

    What only verification can tell is as the last one left it.
    """
    if not (goal.inputs.verify or goal.config.studio.steps):
        return applied
    state = current.saved.state
    evidence = Evidence(capabilities=state.capabilities if state else {})
    given = ComponentInput(goal, plan, evidence, tx.root, run)
    return _publish([RUNTIME_PACKAGE], given, applied, current, tx)


def _publish(
    names: Iterable[str],
    given: ComponentInput,
    applied: Applied,
    current: CurrentState,
    tx: VenvTransaction,
) -> Applied:
    installed, site = applied.inventory.components, given.goal.site
    for name in names:
        component = COMPONENTS[name]
        old = installed.get(name)
        undamaged = None if name in current.inventory.damaged else old
        if undamaged and component.is_current(undamaged, given):
            continue
        staging = tx.new_staging()
        new = component.stage(tx.root / staging, given)
        tx.record_own_files(files_of([new]), staging)
        applied, _ = replace_component(name, [new], staging, applied, site, tx)
        # Report a repair, or a start-up hook that comes or goes. The rest is our own business.
        is_news = undamaged is None or _has_hook(undamaged) != _has_hook(new)
        if name == RUNTIME_PACKAGE and is_news:
            applied = applied._replace(changed=applied.changed | {name})
    return applied


def _has_hook(dist: Dist) -> bool:
    return any(path.endswith(".pth") for path in dist.files)


def remove_components(
    names: Iterable[str], applied: Applied, site: str, tx: VenvTransaction
) -> Applied:
    """Removes these installed components from the venv."""
    for name in sorted(names):
        applied, _ = replace_component(name, [], tx.new_staging(), applied, site, tx)
        if name == RUNTIME_PACKAGE:
            applied = applied._replace(changed=applied.changed | {name})
    return applied


def replace_component(
    name: str, arriving: list[Dist], staging: str, applied: Applied, site: str, tx: VenvTransaction
) -> tuple[Applied, str]:
    """Swaps a component for its staged copy, or for none. Also returns where the old files are."""
    components = dict(applied.inventory.components)
    leaving = [components.pop(name)] if name in components else []
    staying = [*applied.inventory.dists.values(), *components.values()]
    folder = swap_in(Swap(staying, leaving, arriving), staging, site, tx)
    components |= {dist.name: dist for dist in arriving}
    # The package studio-installer has a command of the same name as the venv's own.
    applied = applied.overlaid(files_of(arriving))
    inventory = applied.inventory._replace(components=components)
    return applied._replace(inventory=inventory), folder
