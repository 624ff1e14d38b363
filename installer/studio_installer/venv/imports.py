"""Predicts which source files a job will import, so that they can be precompiled."""

import contextlib
import re
from collections.abc import Container, Iterator, Sequence
from pathlib import Path

from studio_installer.util.files import read_or_empty
from studio_installer.util.locations import constraints_folder
from studio_installer.venv.modules import parents_of

# Matches unindented imports, which always run. Parsing would cost as much as compiling.
_IMPORT = re.compile(rb"\n(?:import ([\w., ]+)|from (\.*)([\w.]*) import (\([^)]*\)|[\w, ]*))")
_NAME = re.compile(r"(?<!as )\b\w[\w.]*")


def warm_modules() -> list[str]:
    """Returns the modules that a training job imports lazily, from `warm-modules.txt`."""
    with contextlib.suppress(OSError):
        lines = (constraints_folder() / "warm-modules.txt").read_text("utf-8").splitlines()
        modules = []
        for line in lines:
            if line and not line.startswith("#"):
                package, *names = line.split()
                modules += [f"{package}{name}".lstrip(".") for name in names]
        return modules
    return []


class Sources:
    """Finds modules, and follows their imports, in a set of files relative to `root`."""

    def __init__(self, root: Path, site: str, files: Container[str]) -> None:
        self._root, self._site, self._files = root, site, files

    def path_of(self, module: str) -> str | None:
        """Returns the path of a module's source file, or None if it is not among the files."""
        stem = f"{self._site}/{module.replace('.', '/')}"
        for path in (f"{stem}/__init__.py", f"{stem}.py"):
            if path in self._files:
                return path
        return None

    def reached_from(self, modules: Sequence[str]) -> Iterator[tuple[str, str]]:
        """Yields the name and path of these modules and all that they import, in import order.

        A module in `modules` is yielded at its position there, even if an earlier one imports it.
        """
        seen: set[str] = set()
        named = set(modules)
        pending = list(reversed(modules))
        while pending:
            module = pending.pop()
            if module in seen:
                continue
            if unseen := [parent for parent in parents_of(module) if parent not in seen]:
                pending += [module, *unseen]
                continue
            seen.add(module)
            if path := self.path_of(module):
                yield module, path
                imported = (name for name in self._imports(module, path) if name not in named)
                pending += reversed([name for name in imported if name not in seen])

    def _imports(self, module: str, path: str) -> Iterator[str]:
        """Yields the dotted names that a source file imports. Some are attributes, not modules."""
        parts = module.split(".") if path.endswith("/__init__.py") else module.split(".")[:-1]
        for plain, dots, origin, names in _IMPORT.findall(b"\n" + read_or_empty(self._root / path)):
            if plain:
                yield from _NAME.findall(plain.decode())
                continue
            above = parts[: len(parts) + 1 - len(dots)] if dots else []
            package = ".".join(filter(None, [*above, origin.decode()]))
            yield package
            if f"{self._site}/{package.replace('.', '/')}.py" not in self._files:
                yield from (f"{package}.{name}" for name in _NAME.findall(names.decode("latin-1")))
