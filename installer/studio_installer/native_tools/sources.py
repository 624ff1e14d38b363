"""Turns a tool's row into exact files, and fetches them."""

from functools import partial
from pathlib import Path

from studio_installer.index import Catalog, CatalogLimits, Index
from studio_installer.model.errors import ConflictError, NetworkError
from studio_installer.model.facts import Facts
from studio_installer.model.goal import Goal
from studio_installer.model.installed import Inventory
from studio_installer.model.names import normalize
from studio_installer.model.packages import PackageFile
from studio_installer.model.plan import Plan
from studio_installer.model.requirements import Requirements
from studio_installer.model.tables import Archive, Rule, ToolRow
from studio_installer.model.tools import LockedTool
from studio_installer.model.urls import filename_of, local_path
from studio_installer.model.versions import same_version
from studio_installer.model.wording import filled_in
from studio_installer.native_tools import conda
from studio_installer.resolve.resolver import Resolver, ResolveTask
from studio_installer.resolve.source_builds import builder_for
from studio_installer.tables.rules import rule_requirement
from studio_installer.util.files import as_url
from studio_installer.util.run import Run
from studio_installer.util.tasks import in_parallel

_DOWNLOADS_AT_ONCE = 6


class ToolSources:
    """Where the tools of one goal come from: archives, the package index and conda-forge."""

    def __init__(self, facts: Facts, goal: Goal, index: Index, run: Run) -> None:
        self.facts, self.goal, self.index, self.run = facts, goal, index, run
        is_cuda = facts.get("backend") == "cuda"
        self._toolkit = str(facts["toolkit"]) if is_cuda and facts.get("toolkit") else None

    def locked(self, candidate: LockedTool | ToolRow) -> LockedTool:
        """Returns a row with its exact files. A tool that is locked already stays as it is."""
        if isinstance(candidate, LockedTool):
            return candidate
        row = candidate
        if row.conda:
            version, files = conda.solve(row.conda, self._toolkit, self.goal, self.index, self.run)
        elif row.requirements:
            version, files = self._wheels(row)
        else:
            version, files = "", tuple(map(self._located, row.archives))
        # The row is saved, and the addresses of its archives are kept once, in `files`.
        return LockedTool(row._replace(archives=()), row.version or version, files)

    def with_sizes(self, tool: LockedTool) -> LockedTool:
        """Returns a tool with the size of each file, as far as its servers tell."""
        files = (file._replace(size=self._size(file, tool)) for file in tool.files)
        return tool._replace(files=tuple(files))

    def bytes_to_download(self, tool: LockedTool) -> int:
        """Returns the size of a tool's files that are neither in a folder nor in the cache."""
        remote = (f for f in tool.files if not self.index.is_local_file(self._listed(f, tool)))
        return sum(file.size or 0 for file in remote)

    def fetch(self, tool: LockedTool) -> list[Path]:
        """Returns a local copy of each of a tool's files, with the hash that the tool records."""
        self.run.events.expect_downloads(self.bytes_to_download(tool))
        fetch = partial(self._fetch, tool=tool)
        return in_parallel(fetch, tool.files, self.run.cancel, _DOWNLOADS_AT_ONCE)

    def _fetch(self, file: Archive, tool: LockedTool) -> Path:
        listed = self._listed(file, tool)
        fix = "Check the tool's row, and any --tool-mirror or --conda-channel."
        if (path := local_path(listed.url)) and not path.is_file():
            raise NetworkError(f"{path}, a file of the tool {tool.name}, does not exist.", fix)
        if self._mirror_of(file, tool) == "none" and not self.index.is_local_file(listed):
            raise NetworkError(f"{listed.filename} is not in the cache, and has no source.", fix)
        path, fetched = self.index.fetch(listed)
        if fetched.sha256 != file.sha256:
            raise NetworkError(f"{path} does not have the hash that {tool.name} needs.", fix)
        return path

    def _size(self, file: Archive, tool: LockedTool) -> int | None:
        listed = self._listed(file, tool)
        path = local_path(listed.url) or self.index.stored_path(listed)
        if path is not None:
            return path.stat().st_size if path.is_file() else None
        return file.size if self._mirror_of(file, tool) == "none" else self.index.size(listed)

    def _mirror_of(self, file: Archive, tool: LockedTool) -> str | None:
        if self.goal.config.bundle is not None or file.package or tool.row.requirements:
            return None
        return self.goal.request.conda_channel if tool.row.conda else self.goal.request.tool_mirror

    def _listed(self, file: Archive, tool: LockedTool) -> PackageFile:
        """Returns a file at the address to fetch it from, which may be a mirror's."""
        url, mirror = file.url, self._mirror_of(file, tool)
        if mirror not in (None, "none"):
            # A channel has a folder for each platform.
            kept = url.partition("?")[0].split("/")[-2 if tool.row.conda else -1 :]
            url = "/".join([as_url(mirror or "").rstrip("/"), *kept])
        name = filename_of(file.url)
        return PackageFile(name, "", name, url, sha256=file.sha256, size=file.size)

    def _located(self, archive: Archive) -> Archive:
        """Gives a source archive on the package index its address there."""
        if not archive.package:
            return archive
        name, _, version = archive.package.partition("==")
        for source in self.index.sources:
            for file in self.index.files(source, normalize(name)):
                is_that_one = not file.is_wheel and same_version(file.version, version)
                if is_that_one and file.sha256 in (None, archive.sha256):
                    return archive._replace(url=file.url, size=file.size)
        message = f"No source has the source archive of {archive.package} with the row's hash."
        raise self.index.outage_or(NetworkError(message, "Name an index that has it."))

    def _wheels(self, row: ToolRow) -> tuple[str, tuple[Archive, ...]]:
        """Resolves a row's requirements apart from the venv's, so that neither limits the other."""
        goal, index, run = self.goal, self.index, self.run
        lines = (filled_in(line, {"toolkit": self._toolkit}) for line in row.requirements)
        wanted = tuple(
            rule_requirement(line, Rule(row.id))._replace(origin=f"the tool {row.name}", rule=None)
            for line in lines
        )
        catalog = Catalog(index, goal.tables, None, limits=CatalogLimits(only_sources=frozenset()))
        builder = builder_for(Plan(), goal, None, Inventory(), index, run)
        python = goal.python.base
        resolver = Resolver(catalog, builder, goal.tables, python, run, foreign=goal.is_foreign)
        packages = resolver.resolve(ResolveTask(Requirements(wanted)))
        files = []
        for package in packages:
            if not package.is_wheel:
                message = f"The tool {row.name} needs {package.name}, which has no wheel."
                raise ConflictError(message, "Name only wheels in a tool's row.")
            sha256 = package.sha256 or index.fetch(package.as_file())[1].sha256
            files.append(Archive(sha256 or "", package.url, size=package.size))
        versions = (package.version for package in packages if package.name == wanted[0].name)
        return next(versions, ""), tuple(files)
