"""Which sources may serve a name. A name belongs to the index that the user named for it.

We import what we install, so a warning about a stranger's namesake would come too late.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple, cast, get_args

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
    filenames: frozenset[str] = frozenset()


Claim = Literal["absent", "a copy", "perhaps a copy", "a namesake", "its own"]
"""What an index has under a name. Without hashes to compare, a mirror is only `perhaps` one.

A public mirror has `a namesake` of a package on a general index that is private.
"""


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
        starts += settings.vendor_mirrors.values()
        if settings.torch_mirror and f"{url}/".startswith(f"{settings.torch_mirror}/"):
            # A company's one server may hold its private index beside the builds of torch.
            folders = url.removeprefix(settings.torch_mirror).split("/")[1:]
            roots = {root.mirror_path for root in tables.index_roots}
            if not folders or any(tables.variant_named(each) or each in roots for each in folders):
                return True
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
        general, doubtful = self._settings.general_index, None
        for index in self.claimants:
            claim = self._claim(index, name) if name in (index.packages or (name,)) else "absent"
            if claim in ("absent", "a copy"):
                continue
            # While the general index is down, either of two could be a mirror, so the run ends.
            is_undecided = doubtful and general and self._offer_of(general, name) is None
            if general and (is_undecided or claim == "a namesake"):
                return OwnIndex(general, self._settings.origins[general], is_strict=False)
            if claim == "its own":
                return index
            doubtful = doubtful or index
        return doubtful

    def _claim(self, index: OwnIndex, name: str) -> Claim:
        subject = f"{index.source.url} has {name}"
        if self._offline and index.source.remote:
            # It lists only what is cached. If it was never asked, it is as if it were down.
            noted = self._store.noted(subject)
            return cast(Claim, noted) if noted in get_args(Claim) else "its own"
        offer = self._offer_of(index.source, name)
        if offer is None:
            return "its own"
        general = self._settings.general_index
        if not offer.has_name or index.is_strict or general is None:
            claim: Claim = "its own" if offer.has_name else "absent"
        elif (public := self._offer_of(general, name)) is None:
            return "perhaps a copy"
        elif not public.hashes.isdisjoint(offer.hashes):
            claim = "a copy"
        elif public.has_name and self._is_public(index.source) and not self._is_public(general):
            # The user has made the private index the main one, and a public mirror the extra.
            claim = "a namesake"
        elif not (offer.hashes and public.hashes) and offer.filenames & public.filenames:
            claim = "perhaps a copy"
        else:
            claim = "its own"
        self._store.note(subject, claim)
        return claim

    def _is_public(self, source: Source) -> bool:
        """Whether an index has what every venv gets, as every copy of the public one does."""
        offers = (self._offer_of(source, name) for name in sorted(self._tables.in_every_venv))
        return any(offer is not None and offer.has_name for offer in offers)
