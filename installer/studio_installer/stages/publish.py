"""The publish stage: moves staged packages into the venv, and the ones that they replace out."""

from collections.abc import Mapping, Sequence, Set

from studio_installer.model.attempt import Applied
from studio_installer.model.installed import (
    HASH,
    UNKNOWN_FILE,
    Dist,
    FileRecord,
    Hook,
    Inventory,
    files_of,
)
from studio_installer.model.state import DisplacedPackage
from studio_installer.model.tables import Tables
from studio_installer.stages.stage import Staged
from studio_installer.torch.keeping import is_unreleased
from studio_installer.transaction.journal import VenvTransaction
from studio_installer.transaction.swap import Swap, swap_in
from studio_installer.transaction.sweeping import stat_records
from studio_installer.util.run import Run
from studio_installer.uv.unpacking import STAGING_EXTRAS
from studio_installer.venv.bytecode import source_of
from studio_installer.venv.exports import origin_of
from studio_installer.venv.hooks import code_hooks, warnings_about
from studio_installer.venv.integrity import hashed_records


def publish(
    staged: Staged, applied: Applied, site: str, tables: Tables, tx: VenvTransaction, run: Run
) -> Applied:
    """Applies the staged changes to the venv, and returns its new contents."""
    locked_as = applied.locked_as | {package.name: package for package in staged.plan.packages}
    if not staged.folder:
        return applied._replace(locked_as=locked_as)
    run.events.stage("publish")
    before = applied.inventory
    _warn_of_new_hooks(staged, before, site, tables, tx, run)
    # Stale copies are not kept for `rollback`, so the user's own builds among them are set aside.
    own_builds = [
        dist
        for dist in before.stale
        if is_unreleased(dist.version, tables) and origin_of(tx.root, dist)
    ]
    swap = _swap_for(staged, before)._replace(to_set_aside=own_builds)
    _record_staged_files(staged, tx)
    with_components = swap._replace(staying=[*swap.staying, *before.components.values()])
    folder = swap_in(with_components, staged.folder, site, tx)

    unrepaired = applied.unrepaired | staged.unrepaired
    placed = files_of(swap.arriving)
    placed |= {path: new for path, new in swap.patches.items() if new}
    staying = (dist.overlaid(placed) for dist in swap.staying)
    after = Inventory(
        dists={dist.name: dist for dist in (*staying, *swap.arriving)},
        components=before.components,
        by_hand=before.by_hand.difference(staged.changes.remove, staged.dists),
        damaged={name: files for name, files in before.damaged.items() if name in unrepaired},
        hooks=tuple(path for path in before.hooks if (tx.root / path).exists()),
    )
    arrived = {dist.name for dist in swap.arriving}
    # `rollback` restores the copy from before this run, and not one from an earlier round of it.
    gone = (arrived.union(staged.changes.remove) & before.dists.keys()) - applied.fresh
    departed = [*(before.dists[name] for name in gone), *before.superseded]
    displaced = {dist.name: DisplacedPackage(folder, dist) for dist in departed}
    for name in displaced.keys() & staged.irreplaceable:
        # Record the files as they are, so that any edits are kept too.
        files = hashed_records(tx.root / folder, displaced[name].dist.files)
        tx.record_own_files(files, folder)
        with_edits = displaced[name].dist._replace(files=files)
        displaced[name] = DisplacedPackage(folder, with_edits, is_users=True)
    return applied._replace(
        inventory=after,
        locked_as={name: locked_as[name] for name in locked_as.keys() & after.dists.keys()},
        bytecode=_without_bytecode_of(swap.leaving, applied.bytecode) | staged.bytecode,
        revision=applied.revision + 1,
        changed=applied.changed.union(staged.dists, (dist.name for dist in swap.leaving)),
        fresh=applied.fresh | arrived,
        displaced=displaced | applied.displaced,
        unrepaired=unrepaired,
    )


def _without_bytecode_of(
    leaving: Sequence[Dist], bytecode: dict[str, FileRecord]
) -> dict[str, FileRecord]:
    """Forgets the bytecode of packages that leave, as their successors' would look like damage."""
    sources = files_of(leaving)
    if not sources:
        return bytecode
    return {path: record for path, record in bytecode.items() if source_of(path) not in sources}


def _warn_of_new_hooks(
    staged: Staged, before: Inventory, site: str, tables: Tables, tx: VenvTransaction, run: Run
) -> None:
    """Warns of new or changed start-up hooks in the staged packages, before any of them can run."""

    def hash_in(dists: Mapping[str, Dist], hook: Hook) -> str | None:
        dist = dists.get(hook.package or "")
        return dist.files.get(hook.file, UNKNOWN_FILE)[HASH] if dist else None

    def is_new(hook: Hook) -> bool:
        old = hash_in(before.dists, hook)
        return old is None or old != hash_in(staged.dists, hook)

    hooks = code_hooks(tx.root / staged.folder, site, staged.dists, tables)
    for warning in warnings_about(filter(is_new, hooks), seen=()):
        run.events.warning("start-up-hook", warning)


def _record_staged_files(staged: Staged, tx: VenvTransaction) -> None:
    """Records in the ledger that the installer wrote the staged files.

    A repair does not hash the staged files that it does not need, so those are recorded by size and
    mtime.
    """
    repaired = (staged.dists[name] for name in staged.changes.repair.keys() & staged.dists.keys())
    unhashed = stat_records(tx.root / staged.folder, [*STAGING_EXTRAS, *files_of(repaired)])
    tx.record_own_files(files_of(staged.dists.values()), staged.folder)
    tx.record_own_files(unhashed, staged.folder)


def _swap_for(staged: Staged, inventory: Inventory) -> Swap:
    """Sorts the packages into those that stay, perhaps patched, and those that leave or arrive."""
    arriving = {
        name: dist for name, dist in staged.dists.items() if not _can_patch(dist, staged, inventory)
    }
    staying, leaving = [], []
    patches: dict[str, FileRecord | None] = {}

    for name, dist in inventory.dists.items():
        if name in arriving or name in staged.changes.remove:
            leaving.append(dist)
        elif name in staged.dists:
            patched, own_patches = _patched(dist, staged.dists[name], staged.changes.repair[name])
            staying.append(patched)
            patches |= own_patches
        else:
            staying.append(dist)

    before = [inventory.dists[dist.name] for dist in staying if dist.name in staged.dists]
    leaving += [*inventory.stale, *inventory.superseded]
    return Swap(staying, leaving, list(arriving.values()), patches, before)


def _can_patch(new: Dist, staged: Staged, inventory: Inventory) -> bool:
    """Whether a repair can replace single files. Without a RECORD, it must replace the package."""
    if new.name not in staged.changes.repair:
        return False
    installed = inventory.dists[new.name]
    return installed.has_record and installed.info == new.info


def _patched(
    installed: Dist, staged: Dist, damaged: Set[str]
) -> tuple[Dist, dict[str, FileRecord | None]]:
    """Returns the repaired package, and the files to replace or remove (None) to get it."""
    files: dict[str, FileRecord] = {}
    patches: dict[str, FileRecord | None] = {}
    for path, new in staged.files.items():
        old = installed.files.get(path)
        if old is not None and path not in damaged and old[HASH] == new[HASH]:
            files[path] = old
            continue
        files[path] = patches[path] = new
    patches |= dict.fromkeys(installed.files.keys() - staged.files.keys())
    return staged._replace(files=files), patches
