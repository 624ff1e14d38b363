"""Applies the two limits on a file's upload time: --exclude-newer and the cooldown."""

from collections.abc import Callable

from studio_installer.index.settings import Settings
from studio_installer.model.packages import PackageFile, Source
from studio_installer.model.sources import ALL
from studio_installer.model.tables import Tables


class Ages:
    """Filters files by upload time, and records what it excluded for use in error messages."""

    def __init__(
        self, settings: Settings, tables: Tables, is_package_index: Callable[[Source], bool]
    ) -> None:
        """Only files from a package index need an upload time. Folders and vendor indexes don't."""
        self._settings, self._tables = settings, tables
        self._indexes = {source.url for source in settings.sources if is_package_index(source)}
        self._too_new: dict[str, set[str]] = {}
        self._cutoffs: dict[str, str] = {}
        self._undated: dict[str, Source] = {}

    def old_enough(self, name: str, files: list[PackageFile], source: Source) -> list[PackageFile]:
        """Returns the files of a project that --exclude-newer allows."""
        cutoff = self._cutoff(name, source)
        if cutoff is None:
            return files
        kept = [file for file in files if not _is_after(file, cutoff)]
        if source.url in self._indexes and not all(file.upload_time for file in kept):
            self._undated[name] = source
            kept = [file for file in kept if file.upload_time]
        excluded = {file.version for file in files} - {file.version for file in kept}
        self._too_new.setdefault(name, set()).update(excluded)
        self._cutoffs[name] = cutoff
        return kept

    def is_too_new(self, name: str, version: str) -> bool:
        """Whether --exclude-newer has excluded all files of this version from some listing."""
        return version in self._too_new.get(name, ())

    def is_young(self, file: PackageFile) -> bool:
        """Whether a file is still within its cooldown. A studio's own packages have no cooldown."""
        settings, name = self._settings, file.name
        if settings.cooled_by is None or not _is_after(file, settings.cooled_by):
            return False
        is_lifted = settings.exclude_newer_package.get(name, "") is None
        is_own = name in settings.source_of or name in self._tables.own_packages
        is_named = name in settings.without_cooldown
        return file.source in self._indexes and not (is_lifted or is_own or is_named)

    def explanation(self, name: str) -> str | None:
        """Returns a message about the files that --exclude-newer excluded, or None if none."""
        if name in self._undated:
            return (
                f"{self._undated[name]} gives no upload times for {name}, which --exclude-newer "
                "needs. Use an index that gives them, or remove the limit where it is set; "
                "--exclude-newer none clears a saved --exclude-newer."
            )
        if self._too_new.get(name):
            return f"--exclude-newer leaves out uploads of {name} after {self._cutoffs[name]}."
        return None

    def _cutoff(self, name: str, source: Source) -> str | None:
        """Returns the cutoff that applies: as in uv, the package's, the index's, or the global."""
        settings = self._settings
        if name in settings.exclude_newer_package:
            return settings.exclude_newer_package[name]
        of_index = settings.exclude_newer_at.get((source.url, ALL), settings.exclude_newer)
        return settings.exclude_newer_at.get((source.url, name), of_index)


def _is_after(file: PackageFile, moment: str) -> bool:
    """Whether a file was uploaded at or after `moment`. UTC times can be compared as text."""
    return (file.upload_time or "") >= moment[: len("2026-01-31T12:00:00")]
