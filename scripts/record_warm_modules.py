"""Rewrite constraints/warm-modules.txt: python scripts/record_warm_modules.py VENV CACHE

VENV holds the default stack, and has just been verified with CACHE as its --cache-dir.
Of the modules that verification imported, this lists those to which no plain import in their own
package leads. A stale list costs only speed: what it misses is compiled when it is first imported.
"""

import argparse
from itertools import groupby
from pathlib import Path

from studio_installer.util.files import walk
from studio_installer.util.locations import cache_in, constraints_folder
from studio_installer.venv.imports import Sources
from studio_installer.verify.proof_cache import Proofs

HEADER = """\
# Modules that a training job imports lazily, in order: a package, then its modules. They, and all
# that they import, are compiled ahead. scripts/record_warm_modules.py writes this file.
"""


def unreached(venv: Path, imported: tuple[str, ...]) -> list[str]:
    """Returns the modules that must be named. A wheel may be compiled before the next arrives."""
    site = next(venv.glob("lib/*/site-packages")).relative_to(venv).as_posix()
    files = walk(venv, site)
    roots = []
    reached: set[str] = set()
    for module in imported:
        top = f"{site}/{module.partition('.')[0]}"
        if module not in reached:
            own = {path for path in files if path.startswith((f"{top}/", f"{top}.py"))}
            found = dict(Sources(venv, site, own).reached_from([module]))
            roots += [module] if module in found else []
            reached.update(found)
    return roots


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("venv", type=Path)
    parser.add_argument("cache")
    arguments = parser.parse_args()
    modules = unreached(arguments.venv, Proofs(cache_in(arguments.cache)).last_imported())
    names = [module.rpartition(".") for module in modules]
    rows = [
        f"{package}. {' '.join(name for _, _, name in group)}\n"
        for package, group in groupby(names, key=lambda parts: parts[0])
    ]
    (constraints_folder() / "warm-modules.txt").write_text(HEADER + "".join(rows), "utf-8")
    print(f"{len(modules)} modules")
