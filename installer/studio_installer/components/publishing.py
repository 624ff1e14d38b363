"""Brings the components of a venv up to date, inside its transaction."""

from collections.abc import Iterable

from studio_installer.components.protocol import ComponentInput
from studio_installer.components.registry import COMPONENTS
from studio_installer.model.attempt import Applied
from studio_installer.model.goal import CurrentState
from studio_installer.model.installed import Dist, files_of
from studio_installer.transaction.journal import VenvTransaction
from studio_installer.transaction.swap import Swap, swap_in


def publish_components(
    given: ComponentInput, applied: Applied, current: CurrentState, tx: VenvTransaction
) -> Applied:
    """Stages each wanted component that is missing, damaged or outdated, and removes the rest."""
    installed, site = applied.inventory.components, given.goal.site
    applied = remove_components(installed.keys() - given.goal.components, applied, site, tx)
    for name in given.goal.components:
        component, old = COMPONENTS[name], installed.get(name)
        whole = None if name in current.inventory.damaged else old
        if whole and component.is_current(whole, tx.root, given):
            continue
        staging = tx.new_staging()
        new = component.stage(tx.root / staging, given)
        tx.record_own_files(files_of([new]), staging)
        applied = _replace(name, [new], staging, applied, site, tx)
        # New contents in the same files are no change to report. A repair or a new file is.
        if whole is None or _paths(whole) != _paths(new):
            applied = applied._replace(changed=applied.changed | {name})
    return applied


def remove_components(
    names: Iterable[str], applied: Applied, site: str, tx: VenvTransaction
) -> Applied:
    """Takes some installed components out of the venv."""
    for name in sorted(names):
        applied = _replace(name, [], tx.new_staging(), applied, site, tx)
        applied = applied._replace(changed=applied.changed | {name})
    return applied


def _replace(
    name: str, arriving: list[Dist], staging: str, applied: Applied, site: str, tx: VenvTransaction
) -> Applied:
    components = dict(applied.inventory.components)
    leaving = [components.pop(name)] if name in components else []
    staying = [*applied.inventory.dists.values(), *components.values()]
    swap_in(Swap(staying, leaving, arriving), staging, site, tx)
    components |= {dist.name: dist for dist in arriving}
    return applied._replace(inventory=applied.inventory._replace(components=components))


def _paths(dist: Dist) -> set[str]:
    return {path for path in dist.files if not path.startswith(f"{dist.info}/")}
