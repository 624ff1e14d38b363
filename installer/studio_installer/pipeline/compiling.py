"""Chooses what to compile ahead, while other work goes on."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from studio_installer.model.installed import Dist, files_of
from studio_installer.probe.proofs import Proofs
from studio_installer.util.run import Run
from studio_installer.venv.imports import Sources, warm_modules


def sources_foreseen(
    root: Path, site: str, dists: Iterable[Dist], modules: Sequence[str], run: Run
) -> Iterable[str]:
    """Returns the sources that verification is likely to import, given the modules that it names.

    What the latest verification imported counts too, so every stack gains from its second install.
    """
    roots = [*Proofs(run.cache).last_imported(), *warm_modules(), *modules]
    return Sources(root, site, files_of(dists)).reached_from(roots).values()


def sources_of(root: Path, site: str, dists: Iterable[Dist], modules: Sequence[str]) -> list[str]:
    """Returns the sources of just these modules."""
    sources = Sources(root, site, files_of(dists))
    return list(filter(None, map(sources.path_of, modules)))
