"""Which sources may serve a name. A name belongs to the index that the user named for it.

We import what we install, so a warning about a stranger's namesake would come too late.
"""

from collections.abc import Callable
from typing import NamedTuple

from studio_installer.index.settings import OwnIndex, Settings
from studio_installer.index.store import Store
from studio_installer.model.packages import Source
from studio_installer.model.tables import Tables
from studio_installer.util.tasks import Once

STRATEGY_FIX = (
    "With --index-strategy unsafe-best-match, all indexes merge as in pip, and anybody can "
    "publish under a private package's name."
)


class Offer(NamedTuple):
    """What a source lists under a name, for any machine and of any age."""

    has_name: bool = False
    hashes: frozenset[str] = frozenset()


class Ownership:
    """Finds the owner of each name, by asking the user's own indexes in turn."""

    def __init__(
        self,
        settings: Settings,
        tables: Tables,
        offer_of: Callable[[Source, str], Offer | None],
        store: Store,
        *,
        offline: bool,
    ) -> None:
        """`offer_of` returns None for a source that is down, or that refuses to say."""
        self._settings, self._tables, self._offer_of = settings, tables, offer_of
        self._store, self._offline = store, offline
        self.owner_of = Once(self._find_owner)
        self.claimants = [
            index
            for index in settings.own_indexes
            if settings.strategy != "unsafe-best-match"
            and not self.is_vendors(index.source.url)
            and (index.is_strict or index.source.remote)
        ]
        """The indexes that can own names. A new resolution needs an answer from each."""

    def is_vendors(self, url: str) -> bool:
        """Whether an address is in a vendor's public index, or in the user's mirror of those."""
        settings, tables = self._settings, self._tables
        starts = [*tables.public_indexes, *(root.url for root in tables.index_roots)]
        starts += filter(None, [settings.torch_mirror, *settings.vendor_mirrors.values()])
        starts += [settings.sole_torch_index.url] if settings.sole_torch_index else []
        return any(f"{url}/".startswith(f"{start.rstrip('/')}/") for start in starts)

    def is_package_index(self, source: Source) -> bool:
        """Whether a source is one of the user's indexes on the network, and not a vendor's."""
        is_named = source in self._settings.sources and not source.optional
        is_remote_index = source.remote and source.kind == "index"
        return is_named and is_remote_index and not self.is_vendors(source.url)

    def may_serve(self, source: Source, name: str) -> bool:
        """Whether a source's files of a name are on offer at all."""
        settings = self._settings
        if name in settings.source_of:
            return source == settings.source_of[name]
        if source in settings.torch_sources:
            return self._tables.moves_with_torch(name)
        if name not in settings.only_for.get(source, (name,)):
            return False
        return settings.strategy != "first-index" or not self.is_outranked(source, name)

    def is_outranked(self, source: Source, name: str) -> bool:
        """Whether a name belongs to another index than this one. Folders merge with any."""
        if source.kind != "index" or source not in self._settings.sources or source.optional:
            return False
        owner = self.owner_of(name)
        return owner is not None and owner.source != source

    def explanation(self, name: str) -> str | None:
        """Says that a name's owner keeps the other indexes out, if one is known to."""
        owner = self.owner_of.known(name)
        if owner is None or self._settings.strategy != "first-index":
            return None
        return (
            f"{name} comes only from {owner.source}, which has that name, and is named in "
            f"{owner.origin}. {STRATEGY_FIX}"
        )

    def _find_owner(self, name: str) -> OwnIndex | None:
        if name in self._settings.source_of:
            return None
        only_for = self._settings.only_for
        asked = (each for each in self.claimants if name in only_for.get(each.source, (name,)))
        return next((index for index in asked if self._owns(index, name)), None)

    def _owns(self, index: OwnIndex, name: str) -> bool:
        # Offline, an index lists only what is cached, which says little of what it has.
        subject = f"{index.source.url} has {name}"
        if self._offline and index.source.remote and (verdict := self._store.noted(subject)):
            return verdict == "its own"
        offer = self._offer_of(index.source, name)
        if offer is None:
            return True
        is_mirror = offer.has_name and not index.is_strict and self._is_mirrored(offer, name)
        if not self._offline:
            verdict = "a copy" if is_mirror else "its own"
            self._store.note(subject, verdict if offer.has_name else "")
        return offer.has_name and not is_mirror

    def _is_mirrored(self, offer: Offer, name: str) -> bool:
        """Whether the general index has one of the very files of an offer."""
        general = self._settings.general_index
        public = self._offer_of(general, name) if general and offer.hashes else None
        return public is not None and not public.hashes.isdisjoint(offer.hashes)
