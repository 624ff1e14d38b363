"""Chooses which source files to compile to bytecode in the background."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from studio_installer.model.installed import Dist, OwnedPaths
from studio_installer.util.run import Run
from studio_installer.venv.imports import Sources, warm_modules
from studio_installer.verify.proof_cache import Proofs


def sources_likely_imported(
    root: Path, site: str, dists: Iterable[Dist], modules: Sequence[str], run: Run
) -> Iterator[str]:
    """Yields the source files that verification will probably import, starting from `modules`.

    The modules that the latest verification imported are included, so any stack is faster from its
    second install on.
    """
    roots = [*Proofs(run.cache).last_imported(), *warm_modules(), *modules]
    for _, path in Sources(root, site, OwnedPaths(dists)).reached_from(roots):
        yield path


def sources_of(root: Path, site: str, dists: Iterable[Dist], modules: Sequence[str]) -> list[str]:
    """Returns the source files of these modules, without following their imports."""
    sources = Sources(root, site, OwnedPaths(dists))
    return list(filter(None, map(sources.path_of, modules)))
