"""Publishes a plan and verifies it, and answers each failure with the one remedy that fits."""

from studio_installer.model.errors import ConflictError, InputError, NetworkError, UnresolvableError
from studio_installer.model.installed import Manifest, Problem
from studio_installer.model.torch import Build
from studio_installer.pipeline import verification
from studio_installer.pipeline.applying import Workbench
from studio_installer.pipeline.plan import Plan
from studio_installer.pipeline.planner import Planner
from studio_installer.pipeline.verification import Report
from studio_installer.probe.runner import StepFailure
from studio_installer.venv import bytecode, scaffold
from studio_installer.venv.audit import audit

# Each is gigabytes; after this many, the fault is not in the build.
_MAX_BUILDS = 3
_MAX_ROUNDS = 12


class Proof:
    def __init__(self, planner: Planner, bench: Workbench) -> None:
        self._planner, self._bench, self._now = planner, bench, planner.situation
        self._failed_builds: list[Build] = []
        self._failures: list[StepFailure] = []
        self._hashed = False

    def run(self, plan: Plan) -> tuple[Plan, Report]:
        for _ in range(_MAX_ROUNDS):
            plan = self._apply(plan)
            report = self.verify(plan)
            self._failures = [*report.failures, *self._failures]
            revised = self._under_observed_facts(plan, report)
            if (
                revised.versions != plan.versions
                or revised.wanted.env != plan.wanted.env
                or self._holds_skipped(revised)
            ):
                plan = revised
            elif not report.failures:
                return revised, report
            elif remedy := self._remedy(revised, report):
                plan = remedy
            else:
                raise self._error()
        raise InputError(
            "The rules do not settle: each round's outcome changes the facts that they fire on.",
            "Look for a rule whose effect undoes its own condition; the log shows each round.",
        )

    def _error(self) -> Exception:
        distinct = {failure.step: failure for failure in self._failures}
        return verification.error_for(
            list(distinct.values()),
            self._now,
            self._now.inventory.dists | self._bench.inventory.dists,
        )

    def verify(self, plan: Plan) -> Report:
        now, bench = self._now, self._bench
        dists = bench.inventory.dists
        with bytecode.Compilers(now.run, now.python.base) as compilers:
            cold = [dists[name] for name in bench.fresh & dists.keys()]
            compilers.start(bench.tx.venv.root, now.site, cold, bytecode.usable_cores() - 1)
            return verification.verify(now, plan, dists)

    def _apply(self, plan: Plan) -> Plan:
        try:
            return self._bench.apply(plan)
        except UnresolvableError as error:
            optional = {need.key for need in plan.wanted.direct if need.optional}
            unbuilt = [
                p for p in plan.packages if p.asked_as in optional and p.name in error.packages
            ]
            if not unbuilt:
                raise
            broken = {package.asked_as or "": "It could not be built." for package in unbuilt}
            return self._apply(
                self._planner.revised(plan, self._bench.inventory, plan.observed, broken)
            )

    def _holds_skipped(self, plan: Plan) -> bool:
        return any(skip.name in self._bench.inventory.dists for skip in plan.wanted.skips)

    def _under_observed_facts(self, plan: Plan, report: Report) -> Plan:
        try:
            return self._planner.revised(plan, self._bench.inventory, report.observed)
        except (ConflictError, NetworkError) as error:
            wanted = self._planner.wanted(plan.build, report.observed)
            allowed_now = {skip.name for skip in plan.wanted.skips} - {
                skip.name for skip in wanted.skips
            }
            if report.failures or not allowed_now:
                raise
            # The runtime is better than predicted, and what works already is worth keeping.
            given_up = plan.given_up | dict.fromkeys(
                allowed_now, " ".join(error.message.split())[:400]
            )
            return plan._replace(wanted=wanted, observed=report.observed, given_up=given_up)

    def _remedy(self, plan: Plan, report: Report) -> Plan | None:
        now, failures = self._now, report.failures
        broken = self._broken_extras(plan, report)
        vital = [failure for failure in failures if failure.step.package not in broken]
        # Neither a missing system library nor a timeout is damage, or the build's fault.
        if any(failure.timed_out or verification.cause_of(failure, now) for failure in vital):
            return None
        if not self._hashed and self._find_damage():
            self._failures = []
            return plan
        first = failures[0]
        replaceable = first.step.kind == "device" or (
            first.step.kind == "torch" and plan.build and plan.build.provenance == "adopted"
        )
        if replaceable and plan.build and len(self._failed_builds) + 1 < _MAX_BUILDS:
            self._failed_builds.append(plan.build)
            other = self._planner.with_another_build(
                self._failed_builds, report.device_archs, self._bench.inventory, plan
            )
            if other and other.build:
                now.run.events.warning(
                    f"torch {plan.build.version} failed {first.step.title} "
                    f"({first.error.splitlines()[0][:200]}); trying {other.build.version}."
                )
            return other
        if broken:
            return self._planner.revised(plan, self._bench.inventory, plan.observed, broken)
        return plan if self._set_hooks_aside() else None

    def _set_hooks_aside(self) -> bool:
        """Start-up hooks of no package's. If they are innocent, the rollback restores them."""
        bench, site = self._bench, self._now.site
        hooks = [f"{site}/{name}" for name in scaffold.hooks_in(bench.tx.venv.root / site)]
        unowned = [
            path
            for path in hooks
            if not any(path in dist.files for dist in bench.inventory.dists.values())
        ]
        bench.tx.set_aside(unowned)
        bench.problems += [
            Problem("fatal-startup-hook", None, f"{path} made verification fail")
            for path in unowned
        ]
        return bool(unowned)

    def _broken_extras(self, plan: Plan, report: Report) -> dict[str, str]:
        """Optional packages that failed at import, or inside another package's step."""
        needs = plan.wanted.direct
        optional = {need.name for need in needs if need.optional} | self._now.tables.companions
        optional -= {need.name for need in needs if not need.optional} - (
            self._now.tables.companions - plan.unwanted
        )
        broken = {}
        for failure in report.failures:
            named = [
                failure.step.package,
                *verification.packages_in(failure, self._bench.inventory.dists),
            ]
            for name in (
                optional.intersection(named)
                & self._bench.inventory.dists.keys() - plan.given_up.keys()
            ):
                if failure.step.kind in ("import", "smoke"):
                    broken[name] = (
                        f"It failed at {failure.step.title}: {failure.error.splitlines()[0][:300]}"
                    )
        return broken

    def _find_damage(self) -> bool:
        """Damage that kept a file's size and time shows only in its hash."""
        now, bench, root = self._now, self._bench, self._bench.tx.venv.root
        self._hashed = True
        known = {
            name: dist
            for name, dist in bench.inventory.dists.items()
            if name not in bench.unrepaired
        }
        manifest = Manifest(known, bench.bytecode, 0)
        found = audit(
            root, now.site, manifest, {}, str(root), deep=True, unaudited=now.tables.unaudited
        )
        bad = bytecode.harmful(now.run, now.python.base, root, manifest, found.folders, deep=True)
        damaged = {
            name: paths for name, paths in found.damaged.items() if name not in bench.unrepaired
        }
        bench.tx.displace(bad)
        bench.tx.set_aside(found.to_set_aside)
        bench.inventory = bench.inventory._replace(damaged=damaged)
        bench.problems += [problem for problem in found.problems if problem.package in damaged]
        return bool(damaged or bad or found.to_set_aside)
