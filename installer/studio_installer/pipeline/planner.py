"""The select and resolve stages: from a situation to a plan, and to a better one after a probe."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from studio_installer.model.errors import (
    ConflictError,
    InstallError,
    NeedsPythonError,
    UnresolvableError,
)
from studio_installer.model.installed import Inventory
from studio_installer.model.metadata import dependencies_of
from studio_installer.model.requirements import Requirement, Wanted
from studio_installer.model.torch import Build, Selection
from studio_installer.model.versions import local_label, release_in, version_order
from studio_installer.pipeline.plan import Plan
from studio_installer.pipeline.situation import Situation
from studio_installer.policy import advice, rules
from studio_installer.policy.cautions import cautions
from studio_installer.policy.keeping import nothing_to_go_by, still_suits
from studio_installer.policy.selection import confirm, select
from studio_installer.policy.wanted import want

if TYPE_CHECKING:
    from studio_installer.index import Index
    from studio_installer.model.torch import TorchCandidate


class Planner:
    def __init__(self, situation: Situation) -> None:
        self.situation = situation
        self.report = situation.run.events
        self._passed_over: list[TorchCandidate] = []
        self._offers: dict[str, TorchCandidate] = {}

    @cached_property
    def sources(self) -> "Index":
        from studio_installer.pipeline.sourcing import open_sources

        now = self.situation
        return open_sources(
            now.run,
            now.request,
            now.inputs,
            now.host,
            now.tables,
            bundled=now.bundle is not None,
        )

    @cached_property
    def pip_constraints(self) -> tuple[Requirement, ...]:
        from studio_installer.pipeline.sourcing import pip_constraints

        return pip_constraints(self.sources, self.situation.tables, self.situation.run)

    @cached_property
    def standing(self) -> tuple[Build, dict[str, Any]] | None:
        """The installed or bundled build, if it still suits. Another tool's is probed first."""
        now, found = self.situation, None
        if now.selection is None:
            return None
        if now.earlier and now.earlier.build and now.earlier.python == now.host.python:
            installed = now.state and now.state.resolution.build
            same = installed and installed.version == now.earlier.build.version
            found = now.earlier.build, dict(now.state.observed) if now.state and same else {}
        if found is None and "torch" in now.inventory.dists:
            from studio_installer.pipeline.adoption import adopt

            found = adopt(now)
        if found is None or not still_suits(found[0], now.host, now.selection, now.tables):
            return None
        if any(
            need.name == "torch"
            and need.url
            and found[0].version not in need.url.replace("%2B", "+")
            for need in now.inputs.requirements
        ):
            return None
        build, observed = found
        judged = confirm(build.version, build.variant, now.host, now.selection, now.tables)
        if build.backend == now.selection.backend and judged and not build.stands_in:
            build = build._replace(serves=judged.serves or build.serves)
        return build, observed

    @cached_property
    def selection(self) -> Selection | None:
        """On a login node, a GPU venv stays one, whatever else the request changes."""
        now = self.situation
        build = self.standing[0] if self.standing else now.earlier and now.earlier.build
        if (
            now.selection is None
            or build is None
            or build.backend in ("cpu", now.selection.backend)
        ):
            return now.selection
        if now.selection.constraints.backend == "auto" and nothing_to_go_by(
            build, now.host, now.selection, now.tables
        ):
            archs = now.earlier.archs if now.earlier else ()
            return select(
                now.host,
                now.selection.constraints._replace(backend=build.backend, archs=archs),
                now.tables,
            )
        return now.selection

    def wanted(self, build: Build | None, observed: Mapping[str, Any]) -> Wanted:
        now = self.situation
        return want(now.request, now.inputs, self.facts(build, observed), observed, now.tables)

    def facts(self, build: Build | None, observed: Mapping[str, Any]) -> dict[str, Any]:
        now = self.situation
        return rules.facts_for(now.host, build, self.archs, observed, now.tables)

    @property
    def archs(self) -> tuple[str, ...]:
        """The architectures that the venv is for. They outlast a run that cannot see them."""
        earlier = self.situation.earlier
        found = self.selection.archs if self.selection else ()
        return found or (earlier.archs if earlier and self.standing else ())

    def unresolved(self) -> Plan:
        """By the tables alone."""
        build, observed = self.standing or (None, {})
        if self.selection is not None and (build is None or self.situation.run.options.upgrade):
            self._refuse_if_needed(self.selection)
            build, observed = self.selection.builds[0], {}
        return self.announced(Plan(build, self.wanted(build, observed), (), {}, observed))

    def unchanged(self) -> Plan | None:
        """The standing resolution, if nothing calls for another. Needs no index."""
        now, earlier = self.situation, self.situation.earlier
        if (
            earlier is None
            or earlier.python != now.host.python
            or (now.run.options.upgrade and not now.bundle)
        ):
            return None
        build, observed = self.standing or (None, {})
        if (build and build.version) != (earlier.build and earlier.build.version) or (
            build is None and now.selection
        ):
            return None
        wanted = self.wanted(build, observed)
        if wanted.fingerprint() != earlier.wanted.fingerprint():
            return None
        return Plan(build, wanted, earlier.packages, earlier.given_up, observed)

    def first(self, *, resolve: bool = False) -> Plan:
        self.report.stage("select")
        plan = None if resolve else self.unchanged()
        if plan is not None:
            return self.announced(plan)
        if self.selection is None:
            return self.announced(self._resolved(None, {}, self.situation.inventory, None))
        return self._first_that_resolves(self._candidates, self.situation.inventory, None)

    def revised(
        self,
        plan: Plan,
        inventory: Inventory,
        observed: dict[str, Any],
        broken: Mapping[str, str] | None = None,
    ) -> Plan:
        """The same build under the observed facts, less what proved broken."""
        wanted = self.wanted(plan.build, observed)
        if not broken and wanted.fingerprint() == plan.wanted.fingerprint():
            return self.announced(plan._replace(wanted=wanted, observed=observed))
        return self.announced(
            self._resolved(self.offer_of(plan.build), observed, inventory, plan, broken)
        )

    def with_another_build(
        self, failed: list[Build], seen_archs: tuple[str, ...], inventory: Inventory, plan: Plan
    ) -> Plan | None:
        """Other variants first: one that lacks a kernel usually lacks it in every release."""
        now, selection = self.situation, self.selection
        if selection is None:
            return None
        seen = selection._replace(archs=selection.archs or seen_archs)
        offers = [
            o
            for o in (*self._passed_over, *self._candidates)
            if o.build.version not in {b.version for b in failed}
        ]
        offers = [
            o
            for o in offers
            if o.build.stands_in
            or confirm(o.build.version, o.build.variant, now.host, seen, now.tables)
        ]
        offers.sort(key=lambda offer: offer.build.variant in {build.variant for build in failed})
        self._passed_over = offers
        try:
            return self._first_that_resolves(iter(offers), inventory, plan) if offers else None
        except ConflictError:
            return None

    def offer_of(self, build: Build | None) -> "TorchCandidate | None":
        from studio_installer.model.torch import TorchCandidate

        return build and self._offers.get(build.version, TorchCandidate(build, None))._replace(
            build=build
        )

    @cached_property
    def _candidates(self) -> Iterator["TorchCandidate"]:
        return self._all_offers()

    def _all_offers(self) -> Iterator["TorchCandidate"]:
        from studio_installer.index.pages import package_file
        from studio_installer.model.torch import TorchCandidate
        from studio_installer.pipeline.offers import TorchOffers

        now, selection = self.situation, self.selection
        assert selection is not None
        kept = self.standing and TorchCandidate(self.standing[0], None)
        if kept and not now.run.options.upgrade:
            yield kept
            if selection.refusal or kept.build.backend != selection.backend:
                return
            kept = None
        if caps := [
            need for need in self.pip_constraints if need.name == "torch" and need.specifier
        ]:
            ranges = ",".join(
                filter(None, [selection.constraints.specifier, *(need.specifier for need in caps)])
            )
            selection = select(
                now.host, selection.constraints._replace(specifier=ranges), now.tables
            )
            self.report.log(f"torch{caps[0].specifier} is from {caps[0].origin}")
        if not kept:
            self._refuse_if_needed(selection)
        url = next(
            (
                n.url
                for n in now.inputs.overrides + now.inputs.requirements
                if n.name == "torch" and n.url
            ),
            None,
        )
        offers = TorchOffers(
            self.sources, selection, now.tables, package_file(url) if url else None
        )
        for offer in () if selection.refusal else offers:
            if kept and not _is_upgrade(offer.build, kept.build):
                yield kept
                kept = None
            self._offers[offer.build.version] = offer
            yield offer
        if kept:
            yield kept
        elif not self._offers and not self.standing:
            raise offers.failure()

    def _first_that_resolves(
        self, offers: Iterator["TorchCandidate"], inventory: Inventory, last: Plan | None
    ) -> Plan:
        """If the stack caps torch, the best build under the cap."""

        conflict: InstallError | None = None
        ranges: list[str] = []
        for offer in offers:
            if conflict is not None and not any(
                release_in(offer.build.version, allowed) for allowed in ranges
            ):
                continue
            observed = (
                self.standing[1]
                if self.standing and self.standing[0].version == offer.build.version
                else {}
            )
            try:
                plan = self._resolved(offer, observed, inventory, last)
            except ConflictError as error:
                conflict, ranges = (
                    conflict or error,
                    list(error.torch_ranges if isinstance(error, UnresolvableError) else ()),
                )
                if not ranges:
                    raise conflict from None
                self.report.log(
                    f"torch {offer.build.version} is outside {ranges}; looking for another build"
                )
                continue
            if offer.warning:
                self.report.warning(offer.warning)
            return self.announced(plan)
        assert conflict is not None
        raise conflict

    def _resolved(
        self,
        offer: "TorchCandidate | None",
        observed: dict[str, Any],
        inventory: Inventory,
        last: Plan | None,
        broken: Mapping[str, str] | None = None,
    ) -> Plan:
        from studio_installer.pipeline.resolving import Resolving

        self.report.stage("resolve")
        if offer and offer.file and offer.build.requires is None:
            offer = offer._replace(
                build=offer.build._replace(
                    requires=tuple(
                        sorted(
                            d.name
                            for d in dependencies_of(
                                "torch", self.sources.metadata(offer.file), self.situation.host
                            )
                        )
                    )
                )
            )
        wanted = self.wanted(offer and offer.build, observed)
        return Resolving(
            self.situation, self.sources, self.pip_constraints, offer, inventory, last
        ).plan(wanted, observed, broken or {})

    def _refuse_if_needed(self, selection: Selection) -> None:
        if selection.refusal is None:
            return
        for line in advice.rejections(selection.rejected, None, self.situation.tables):
            self.report.decision("rejected", line)
        refusal = selection.refusal
        if isinstance(refusal, NeedsPythonError) and not self.situation.run.options.host:
            from studio_installer.uv.venvs import uv_for_shell

            refusal.fix = refusal.fix.replace("`uv ", f"`{uv_for_shell()} ")
            if self.situation.scaffold.python:
                refusal.fix += " A venv keeps its Python, so name a new --venv too."
        raise refusal

    def announced(self, plan: Plan) -> Plan:
        now, selection, build = self.situation, self.selection, plan.build
        self.report.known.update(
            backend=build and build.backend,
            variant=build and build.shown_variant,
            torch=build and build.version,
        )
        if build is not None and selection is not None:
            kept = (
                self.standing is not None
                and self.standing[0].version == build.version
                and "torch" in now.inventory.dists
            )
            backend = now.tables.backend_named(build.backend)
            self.report.decision(
                "torch", advice.choice(build, selection.gpus, now.host, backend, kept=kept)
            )
            for line in advice.rejections(selection.rejected, build, now.tables):
                self.report.decision("rejected", line)
            for warning in cautions(selection, build, now.host, now.tables):
                self.report.warning(warning)
        for warning in now.inputs.warnings + plan.wanted.warnings:
            self.report.warning(warning)
        return plan


def _is_upgrade(offer: Build, kept: Build) -> bool:
    """An outage at the vendor must not trade a labelled build for the package index's."""
    if local_label(kept.version) and not local_label(offer.version):
        return False
    return (
        version_order(offer.version) > version_order(kept.version) or offer.version == kept.version
    )
