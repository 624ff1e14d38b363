"""Decides which sources may serve a package name, to prevent dependency confusion.

A name belongs to the user's index that has it. The installer imports what it installs, so a warning
about someone else's package of the same name would come too late.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple, cast, get_args

from studio_installer.index.settings import OwnIndex, Settings
from studio_installer.index.store import Store
from studio_installer.model.packages import Source
from studio_installer.model.tables import Tables
from studio_installer.util.tasks import Once

STRATEGY_FIX = (
    "With --index-strategy unsafe-best-match, all indexes are merged as in pip, but then anybody "
    "can publish a package that replaces a private one of the same name."
)


class Offer(NamedTuple):
    """What a source lists for a project, regardless of platform and upload time."""

    has_name: bool = False
    hashes: frozenset[str] = frozenset()
    filenames: frozenset[str] = frozenset()


Claim = Literal["absent", "a copy", "perhaps a copy", "a namesake", "its own"]
"""How an index's project relates to the project of that name on the general index.

`a copy` shares file hashes with it, and `perhaps a copy` may be a mirror but has no hashes to
compare. `a namesake` is a public mirror's package whose name a private general index also has. `its
own` makes the index the owner. These strings are stored in the cache.
"""


class Ownership:
    """Finds the index that owns each package name, by querying the user's indexes in order."""

    def __init__(
        self,
        settings: Settings,
        tables: Tables,
        offer_of: Callable[[Source, str], Offer | None],
        store: Store,
        *,
        offline: bool,
    ) -> None:
        """`offer_of` returns None for a source that is down or has refused the listing."""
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
        """The indexes that can own names. A new resolution needs a response from each."""

    def is_vendors(self, url: str) -> bool:
        """Whether a URL is within a vendor's public index, or the user's mirror of one."""
        settings, tables = self._settings, self._tables
        prefixes = [*tables.public_indexes, *(root.url for root in tables.index_roots)]
        prefixes += settings.vendor_mirrors.values()
        if settings.torch_mirror and f"{url}/".startswith(f"{settings.torch_mirror}/"):
            # A company may host its private index on the same server as its torch mirror.
            folders = url.removeprefix(settings.torch_mirror).split("/")[1:]
            roots = {root.mirror_path for root in tables.index_roots}
            if not folders or any(tables.variant_named(each) or each in roots for each in folders):
                return True
        if settings.sole_torch_index:
            prefixes.append(settings.sole_torch_index.url)
        return any(f"{url}/".startswith(f"{prefix.rstrip('/')}/") for prefix in prefixes)

    def is_package_index(self, source: Source) -> bool:
        """Whether a source is a remote index that the user configured, and not a vendor's."""
        is_named = source in self._settings.sources and not source.optional
        is_remote_index = source.remote and source.kind == "index"
        return is_named and is_remote_index and not self.is_vendors(source.url)

    def may_serve(self, source: Source, name: str) -> bool:
        """Whether a package may come from this source."""
        settings = self._settings
        if name in settings.source_of:
            return source == settings.source_of[name]
        if source in settings.torch_sources:
            return self._tables.moves_with_torch(name)
        if source in settings.only_for and name not in settings.only_for[source]:
            return False
        return settings.strategy != "first-index" or not self.is_outranked(source, name)

    def is_outranked(self, source: Source, name: str) -> bool:
        """Whether another index owns the name. A --find-links source is never outranked."""
        if source.kind != "index" or source not in self._settings.sources or source.optional:
            return False
        owner = self.owner_of(name)
        return owner is not None and owner.source != source

    def explanation(self, name: str) -> str | None:
        """Returns a message that only the owning index is used for a name, if that is known."""
        owner = self.owner_of.known(name)
        if owner is None or self._settings.strategy != "first-index":
            return None
        return (
            f"{name} comes only from {owner.source}, as that index has a package of this name "
            f"and is configured in {owner.origin}. {STRATEGY_FIX}"
        )

    def _find_owner(self, name: str) -> OwnIndex | None:
        if name in self._settings.source_of:
            return None
        general = self._settings.general_index
        possible_mirror = None
        for index in self.claimants:
            if index.packages and name not in index.packages:
                continue
            claim = self._claim(index, name)
            if claim in ("absent", "a copy"):
                continue
            # While the general index is down, either of two indexes could be a mirror of it. Making
            # it the owner ends the run with its outage.
            is_undecided = possible_mirror and general and self._offer_of(general, name) is None
            if general and (is_undecided or claim == "a namesake"):
                return OwnIndex(general, self._settings.origins[general], is_strict=False)
            if claim == "its own":
                return index
            possible_mirror = possible_mirror or index
        return possible_mirror

    def _claim(self, index: OwnIndex, name: str) -> Claim:
        subject = f"{index.source.url} has {name}"
        if self._offline and index.source.remote:
            # Offline, use the saved claim. An index that was never queried counts as down.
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
        """Whether an index has a package that every venv gets, as any mirror of PyPI does."""
        offers = (self._offer_of(source, name) for name in sorted(self._tables.in_every_venv))
        return any(offer is not None and offer.has_name for offer in offers)
