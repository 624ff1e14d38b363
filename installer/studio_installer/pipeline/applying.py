"""The stage and publish stages: brings the venv to a plan, inside a transaction."""

from collections.abc import Mapping
from typing import TYPE_CHECKING
from urllib.parse import quote

from studio_installer.model.errors import ConflictError, InstallError
from studio_installer.model.installed import Dist, FileRecord, Inventory, Problem
from studio_installer.model.packages import LockedPackage
from studio_installer.model.state import DisplacedPackage
from studio_installer.model.versions import same_version
from studio_installer.pipeline.findings import users_own
from studio_installer.pipeline.plan import Changes, Plan, changes_for
from studio_installer.pipeline.planner import Planner
from studio_installer.pipeline.situation import Situation
from studio_installer.pipeline.unpack import Unpacked, UnpackJob, fetch_and_unpack
from studio_installer.uv.unpacking import Unpacker
from studio_installer.uv.venvs import create_venv
from studio_installer.venv import generations, runtime_package, scaffold
from studio_installer.venv.journal import Transaction
from studio_installer.venv.swap import publish

if TYPE_CHECKING:
    from studio_installer.index.catalog import Catalog


def pending_changes(
    situation: Situation,
    plan: Plan,
    inventory: Inventory,
    origins: Mapping[str, LockedPackage],
    last: Plan | None = None,
) -> Changes:
    theirs = users_own(situation, inventory, last)
    disposable = inventory.dists.keys() - theirs - plan.versions.keys() - {runtime_package.NAME}
    disposable -= {package.name for package in situation.tables.packages if package.stays}
    if disposable and theirs - plan.versions.keys() and situation.venv:
        from studio_installer.venv.dependencies import needed_by

        disposable -= needed_by(
            situation.venv.root, inventory.dists, theirs - plan.versions.keys(), situation.host
        )
    rebuild = situation.run.options.upgrade and last is None
    return changes_for(plan, inventory, origins, disposable, situation.tables, rebuild=rebuild)


def origins_of(situation: Situation) -> dict[str, LockedPackage]:
    return {
        package.name: package
        for package in (situation.state.resolution.packages if situation.state else ())
    }


class Workbench:
    """The venv in the middle of a transaction."""

    def __init__(self, planner: Planner, tx: Transaction) -> None:
        self._planner, self._now, self.tx = planner, planner.situation, tx
        self.inventory = self._now.inventory
        self.origins = origins_of(self._now)
        self.last: Plan | None = None
        self.touched: set[str] = set()
        self.fresh: set[str] = set()
        """Installed whole in this run."""
        self.kept: dict[str, DisplacedPackage] = {}
        self.bytecode: dict[str, FileRecord] = dict(
            self._now.manifest.bytecode if self._now.manifest else {}
        )
        self.unrepaired: set[str] = set()
        self.problems: list[Problem] = []

    def clear_the_way(self) -> None:
        """uv has to start the venv's Python, so that comes first."""
        self.tx.set_aside(self.inventory.to_set_aside)
        self.tx.displace(self.inventory.to_delete)
        self.inventory = self.inventory._replace(to_set_aside=(), to_delete=())
        if self._now.scaffold.rebuild:
            self._rebuild_skeleton()

    def _rebuild_skeleton(self) -> None:
        now, tx, venv = self._now, self.tx, self.tx.venv
        system_packages = venv.configuration().get("include-system-site-packages") == "true"
        generated, scripts = scaffold.scaffold_files(venv)
        # People keep their own settings in the activation scripts, and wrap the interpreter.
        edited = [path for path in scripts if scaffold.is_whole_script(venv.root / path)]
        links = {path for path in generated if (venv.root / path).is_symlink()}
        tx.set_aside(
            [
                path
                for path in set(generated[1:]) - links
                if scaffold.is_whole_script(venv.root / path)
            ]
        )
        if any(problem.kind == "moved" for problem in now.scaffold.problems):
            tx.set_aside([path for path in edited if path.endswith(("/activate", "/activate.bat"))])
            edited = []
        old = tx.displace(generated + scripts)
        create_venv(venv.root, now.python, now.run, system_packages=system_packages)
        tx.claim(path for part in scaffold.scaffold_files(venv) for path in part)
        tx.displace(edited)
        tx.move([(f"{old}/{path}", path) for path in edited])

    def apply(
        self,
        plan: Plan,
        changes: Changes | None = None,
        kept: Mapping[str, DisplacedPackage] | None = None,
    ) -> Plan:
        """Returns the plan with the hashes and versions that staging learned."""
        now, dists = self._now, self.inventory.dists
        changes = changes or pending_changes(now, plan, self.inventory, self.origins, self.last)
        self.last = plan
        if not changes.names and not self.inventory.stale:
            return plan
        now.run.events.stage("stage")
        folder = self.tx.new_folder()
        restored = {
            package.name: dist
            for package in changes.install
            if (old := (kept or {}).get(package.name))
            and same_version(old.dist.version, package.version)
            if (dist := generations.restage(self.tx.venv, old, self.tx.venv.root / folder))
        }
        staged = self._stage(
            plan,
            changes._replace(install=tuple(p for p in changes.install if p.name not in restored)),
            folder,
        )
        staged.dists.update(restored)
        now.run.check_cancelled()
        now.run.events.stage("publish")
        self._publish(changes, staged, folder)
        packages = tuple(
            p._replace(
                sha256=p.sha256 or s.sha256,
                size=p.size or s.size,
                version=staged.dists[p.name].version,
            )
            if (s := staged.packages.get(p.name)) and p.kind != "adopted"
            else p
            for p in plan.packages
        )
        self.origins = {
            **{n: p for n, p in self.origins.items() if n in dists},
            **{p.name: p for p in packages},
        }
        self.last = plan._replace(packages=packages)
        return self.last

    def _stage(self, plan: Plan, changes: Changes, folder: str) -> Unpacked:
        from studio_installer.index.catalog import Catalog, CatalogLimits

        now = self._now
        if not changes.install and not changes.repair:
            return Unpacked({}, {}, {})
        catalog = Catalog(
            self._planner.sources,
            now.tables,
            self._planner.offer_of(plan.build),
            limits=CatalogLimits(frozenset(changes.names)),
        )
        locked = {package.name: package for package in plan.packages}
        wanted = [
            *changes.install,
            *(
                locked.get(name)
                or LockedPackage(name, self.inventory.dists[name].version, "adopted")
                for name in changes.repair
            ),
        ]
        packages = [
            package
            for package in (
                self._with_source(p, catalog, required=p.name in locked) for p in wanted
            )
            if package
        ]
        job = UnpackJob(
            self.tx.venv.root / folder,
            now.site,
            now.python,
            packages,
            plan.wanted.direct + plan.wanted.constraints,
            changes.repair,
            self.inventory.dists,
        )
        # uv cannot read past a start-up hook that prints.
        hooks = now.scaffold.noisy_hooks
        shelf = self.tx.displace(hooks)
        unpacker = Unpacker(
            job.folder,
            now.site,
            self.tx.venv.python,
            catalog,
            now.tables,
            now.run,
            rebuild_projects=now.run.options.upgrade,
        )
        staged = fetch_and_unpack(job, unpacker, catalog, now.run)
        self.tx.move(
            [
                (f"{shelf}/{path}", path)
                for path in hooks
                if (self.tx.venv.root / shelf / path).exists()
            ]
        )
        return staged

    def _with_source(
        self, package: LockedPackage, catalog: "Catalog", *, required: bool
    ) -> LockedPackage | None:
        """A package that we did not install can still be mended, if a source has that version."""
        from studio_installer.model.packages import locked_file

        if package.kind != "adopted":
            return package
        dist = self.inventory.dists.get(package.name)
        file = catalog.find(package.name, package.version)
        origin = self.tx.venv.root / (dist.info if dist else "") / "direct_url.json"
        # What came from a URL or a folder may be a fork, unless it is that very wheel.
        if (
            file
            and not required
            and origin.is_file()
            and quote(file.filename).encode() not in origin.read_bytes()
        ):
            file = None
        if file is not None and (
            required
            or (file.is_wheel and (not catalog.index.offline or catalog.index.is_here(file)))
        ):
            return locked_file(file)
        only_launchers = set(self.inventory.damaged.get(package.name, {}).values()) <= {
            "stale-launcher"
        }
        if required and not (dist and dist.version == package.version and only_launchers):
            error: InstallError | None = next(iter(catalog.index.outages.values()), None)
            raise error or ConflictError(
                f"{package.name} {package.version} must be installed again, and no source offers "
                "it.",
                "Name a folder that has it with --find-links, or move to another version with "
                "--upgrade.",
            )
        self.unrepaired.add(package.name)
        return None

    def _publish(self, changes: Changes, staged: Unpacked, folder: str) -> None:
        dists, now = dict(self.inventory.dists), self._now
        # Without a list of its files, a package can only be replaced whole.
        whole = [
            name
            for name in staged.dists
            if name not in changes.repair
            or not dists[name].has_record
            or dists[name].info != staged.dists[name].info
        ]
        leaving = [dists.pop(name) for name in (*whole, *changes.remove) if name in dists]
        patches: dict[str, FileRecord | None] = {}
        for name in changes.repair.keys() & staged.dists.keys() - set(whole):
            dists[name] = _patched(dists[name], staged.dists[name], changes.repair[name], patches)
        edited = [
            path
            for paths in self.inventory.damaged.values()
            for path, kind in paths.items()
            if kind in ("modified-file", "truncated-file") and ".dist-info/" not in path
        ]
        replaced = {path for dist in leaving for path in dist.files}
        old = publish(
            self.tx,
            now.site,
            folder,
            staying=dists.values(),
            leaving=[*leaving, *self.inventory.stale],
            arriving=[staged.dists[name] for name in whole],
            patches=patches,
            edited=[path for path in edited if path in patches or path in replaced],
        )
        for dist in leaving:
            if dist.name not in self.fresh:
                self.kept.setdefault(dist.name, DisplacedPackage(old, dist))
        self.fresh.update(whole)
        self.touched.update(
            staged.dists, changes.remove, (dist.name for dist in self.inventory.stale)
        )
        self.bytecode |= staged.bytecode
        dists |= {name: staged.dists[name] for name in whole}
        self.inventory = Inventory(
            dists,
            {
                name: self.inventory.damaged[name]
                for name in self.unrepaired
                if name in self.inventory.damaged
            },
        )

    def install_runtime(self, files: Mapping[str, bytes] | None) -> None:
        root, site, dists = self.tx.venv.root, self._now.site, dict(self.inventory.dists)
        old = dists.pop(runtime_package.NAME, None)
        whole = runtime_package.NAME not in self._now.inventory.damaged
        if (files and whole and runtime_package.is_installed(root, site, old, files)) or not (
            files or old
        ):
            return
        folder = self.tx.new_folder()
        new = [runtime_package.build(root / folder, site, files)] if files else []
        publish(
            self.tx,
            site,
            folder,
            staying=dists.values(),
            leaving=[old] if old else [],
            arriving=new,
            patches={},
        )
        # New facts alone are no change of packages; a repair, or a new variable, is.
        if not (old and new and whole and old.files.keys() == new[0].files.keys()):
            self.touched.add(runtime_package.NAME)
        self.inventory = self.inventory._replace(dists=dists | {dist.name: dist for dist in new})


def _patched(
    installed: Dist, staged: Dist, damaged: set[str], patches: dict[str, FileRecord | None]
) -> Dist:
    """Adds to `patches` what is damaged or differs, and leaves every other file where it is."""
    files = dict(installed.files)
    for path, entry in staged.files.items():
        known = files.get(path)
        if path in damaged or known is None or known[2] != entry[2]:
            patches[path] = files[path] = (*entry[:3], (known and known[3]) or entry[3])
    for path in installed.files.keys() - staged.files.keys():
        patches[path] = None
        del files[path]
    return staged._replace(files=files)
