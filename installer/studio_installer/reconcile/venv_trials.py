"""Carries out the search's trials in the venv. Each is undone as soon as its checks have run."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from studio_installer.index import package_file
from studio_installer.model.attempt import Applied
from studio_installer.model.errors import (
    ConflictError,
    InputError,
    InstallError,
    NetworkError,
    UnresolvableError,
)
from studio_installer.model.evidence import Step, StepFailure
from studio_installer.model.installed import Dist
from studio_installer.model.metadata import dependencies_of
from studio_installer.model.packages import PackageFile
from studio_installer.model.plan import Plan
from studio_installer.model.requirements import Requirement
from studio_installer.model.upgrade import Upgrade
from studio_installer.model.versions import at_most
from studio_installer.reconcile.holding import is_safe
from studio_installer.reconcile.trials import Limits, Trial
from studio_installer.resolve.one_build import (
    BuildResolution,
    ResolveContext,
    resolve_variation,
    reusable_packages,
)
from studio_installer.stages.diff import diff
from studio_installer.stages.publish import publish
from studio_installer.stages.shared_files import assign_shared_files
from studio_installer.stages.stage import stage
from studio_installer.transaction.journal import VenvTransaction
from studio_installer.util.tasks import Once, in_parallel
from studio_installer.venv import bytecode
from studio_installer.venv.distributions import read_metadata
from studio_installer.venv.modules import modules_of
from studio_installer.verify.blame import blame, owners_of
from studio_installer.verify.verification import try_steps, verify

MAX_BYTES = 10**9
_WHEEL_NAME = re.compile(r"[\w.+!%-]+\.whl")


def trial_of(plan: Plan, failure: StepFailure | None, dists: Mapping[str, Dist]) -> Trial:
    """Returns a plan's outcome, with the packages that its failure points at."""
    if failure is None:
        return Trial(plan)
    blamed, nearby = blame(failure, dists), owners_of(failure.nearby, dists)
    return Trial(plan, failure, blamed=tuple(blamed), nearby=tuple(nearby))


class VenvTrials:
    """Implements the `Trials` protocol with uv, the index and the probe."""

    def __init__(
        self, context: ResolveContext, applied: Applied, tx: VenvTransaction, downloaded: int = 0
    ) -> None:
        assert context.attempt.plan is not None
        self._context, self._applied, self._tx = context, applied, tx
        self._goal, self._index, self._run = context.goal, context.sources, context.run
        self._installed = reusable_packages(context)
        self._catalog = BuildResolution(context.attempt.plan, context, ()).catalog
        self._releases = Once(self._list)
        self._refused: set[tuple[str, str]] = set()
        self.downloaded = downloaded

    def releases(self, names: Iterable[str]) -> Mapping[str, Sequence[PackageFile]]:
        """Returns one file for each release of the packages, with its upload time if known."""
        wanted = list(names)
        listings = in_parallel(self._releases, wanted, self._run.cancel)
        return {
            name: [file for file in files if (name, file.version) not in self._refused]
            for name, files in zip(wanted, listings, strict=True)
        }

    def dependencies(self, name: str, version: str) -> Sequence[Requirement]:
        """Returns what a release requires, or nothing if that cannot be learned without a build."""
        dist = self._applied.inventory.dists.get(name)
        if dist is not None and dist.version == version:
            metadata = read_metadata(self._tx.root, dist)
        else:
            metadata = self._catalog.wheel_metadata(name, version)
        return dependencies_of(name, metadata, self._goal.host)

    def plan_within(self, base: Plan, limits: Limits) -> Plan | UnresolvableError:
        """Returns the plan nearest to `base` within the limits, with no new source build."""
        while True:
            try:
                plan = self._resolve(base, limits)
            except (UnresolvableError, NetworkError) as error:
                self._run.events.log(f"{dict(limits)} does not resolve: {error.message}")
                if isinstance(error, UnresolvableError):
                    return error
                if not self._note_refused_file(error):
                    return _unusable(error.message)
            else:
                is_allowed = is_safe(plan, base, self._goal.tables)
                return (
                    plan
                    if is_allowed
                    else _unusable(
                        "It adds a pre-release, or drops or downgrades a package that must stay."
                    )
                )

    def run(self, plan: Plan, steps: Sequence[Step], *, to_the_end: bool = False) -> Trial | None:
        """Runs checks on a plan. Returns None if its packages cannot be fetched."""
        with self._installing(plan) as applied:
            if applied is None:
                return None
            current = self._context.current
            ends_all = None if to_the_end else self._counts
            output = try_steps(steps, plan, applied, self._goal, current, self._run, ends_all)
        dists = applied.inventory.dists
        failures = [failure for failure in output.failures if self._counts(failure)]
        not_passed = {*output.skipped, *(failure.step for failure in failures)}
        return trial_of(plan, failures[0] if failures else None, dists)._replace(
            passed=tuple(step for step in steps if step not in not_passed),
            imported=frozenset(owners_of(output.imported, dists)),
        )

    def passes_all_checks(self, plan: Plan) -> bool:
        """Whether a plan passes a complete verification."""
        with self._installing(plan) as applied:
            if applied is None:
                return False
            return not verify(plan, applied, self._goal, self._context.current, self._run).failures

    def say(self, message: str) -> None:
        """Shows the user what is being tried."""
        self._run.events.decision("hold", message)

    def _counts(self, failure: StepFailure) -> bool:
        """Whether a failure makes a trial fail.

        It does not if a name that was skipped before turns out to lack a package, probably an
        extra.
        """
        evidence = self._context.attempt.evidence
        is_untried = evidence is not None and failure.step in evidence.skipped
        return not (is_untried and failure.step.kind == "use" and failure.missing_package)

    def _list(self, name: str) -> list[PackageFile]:
        return [self._catalog.with_upload_time(file) for file in self._catalog.files(name)]

    def _resolve(self, base: Plan, limits: Limits) -> Plan:
        specifiers = [*limits.items(), *((held.name, at_most(held.version)) for held in base.held)]
        specifiers += [(name, f"!={version}") for name, version in self._refused]
        pins = tuple(Requirement(name, "stepping back", text) for name, text in specifiers)
        context = self._context._replace(attempt=self._context.attempt._replace(plan=base))
        return resolve_variation(base, context, self._installed, limits=pins)

    @contextlib.contextmanager
    def _installing(self, plan: Plan) -> Iterator[Applied | None]:
        """Installs a plan for the duration of the block. Yields None if it cannot be fetched."""
        goal, tx, run = self._goal, self._tx, self._run
        changes = diff(plan, self._applied, goal.tables, Upgrade())
        with tx.temporarily():
            try:
                self._spend(package.as_file() for package in changes.install if package.is_listed)
                staged = stage(changes, plan, self._applied, goal, self._index, tx, run)
            except (NetworkError, ConflictError, InputError) as error:
                run.events.log(f"the trial is skipped: {error.message}")
                self._note_refused_file(error)
                yield None
                return
            applied = publish(staged, self._applied, goal.site, goal.tables, tx, run)
            yield assign_shared_files(plan, applied, goal, self._index, tx, run)
            # Cache the bytecode, as the next trial installs most of these packages again.
            dists = {name: applied.inventory.dists[name] for name in staged.dists}
            compiled = bytecode.present(tx.root, dists.values(), applied.bytecode)
            cache = bytecode.BytecodeCache(run.cache, goal.python.short)
            cache.keep_all(staged.plan.packages, dists, tx.root, compiled)
            # Undoing the trial removes a package's folder with its bytecode, but would leave the
            # bytecode of a single-file module behind.
            modules = {module for dist in dists.values() for module in modules_of(dist)}
            loose = (path for path in compiled if path.startswith(f"{goal.site}/__pycache__/"))
            tx.record_created(
                [path for path in loose if Path(path).name.partition(".")[0] in modules]
            )

    def _spend(self, files: Iterable[PackageFile]) -> None:
        """Adds a trial's downloads to the total. Raises if that would exceed `MAX_BYTES`."""
        size = sum(
            self._index.size(file) or 0 for file in files if not self._index.is_local_file(file)
        )
        if self.downloaded + size > MAX_BYTES:
            raise _unusable("The search has downloaded enough.")
        self.downloaded += size

    def _note_refused_file(self, error: InstallError) -> bool:
        """Excludes the releases whose wheels an error mentions. Returns whether any is new."""
        files = (package_file(f"file:///{name}") for name in _WHEEL_NAME.findall(error.message))
        new = {(file.name, file.version) for file in files if file} - self._refused
        self._refused |= new
        return bool(new)


def _unusable(why: str) -> UnresolvableError:
    return UnresolvableError(why, "", packages=frozenset(), detail=why)
