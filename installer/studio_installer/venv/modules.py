"""Which modules a distribution provides."""

import re
from collections.abc import Iterable, Iterator

from studio_installer.model.installed import Dist
from studio_installer.model.names import normalize

# Careless wheels ship these beside their real package.
_NOT_THE_PACKAGE = (
    "test",
    "tests",
    "docs",
    "examples",
    "benchmarks",
    "scripts",
    "setup",
    "conftest",
    "tools",
)

# A shared library that is no extension is named lib*.so.
_MODULE_FILE = re.compile(
    r"(?!.*(^|/)lib[^/.]*\.so$)(?P<module>([^\W\d]\w*/)*[^\W\d]\w*)(\.py|(\.[\w-]+)?\.(so|pyd))"
)


def modules_of(dist: Dist) -> list[str]:
    """Returns the modules by which an installed distribution is used."""
    prefix = f"{dist.site}/"
    paths = (path.removeprefix(prefix) for path in dist.files if path.startswith(prefix))
    return main_modules(dist.name, paths)


def main_modules(name: str, paths: Iterable[str]) -> list[str]:
    """Returns, among these files, the module that is named like a distribution.

    Failing that it returns all that look public, inside a namespace if none is at the top.
    """
    packages, loose = _packages_and_modules(paths)
    if named_alike := [module for module in packages | loose if normalize(module) == name]:
        return sorted(named_alike)[:1]
    outermost = (module for module in packages | loose if packages.isdisjoint(parents_of(module)))
    public = sorted(filter(_is_public, outermost))
    if at_the_top := [module for module in public if "." not in module]:
        return at_the_top
    if in_namespaces := [module for module in public if module in packages]:
        return in_namespaces
    # Many files in a folder without `__init__.py` may be scripts, which must not be run.
    namespaces = sorted({module.partition(".")[0] for module in public})
    is_library = all(name.startswith(f"{normalize(namespace)}-") for namespace in namespaces)
    return public if len(public) == 1 or is_library else namespaces


def _packages_and_modules(paths: Iterable[str]) -> tuple[set[str], set[str]]:
    packages, modules = set(), set()
    for path in paths:
        if match := _MODULE_FILE.fullmatch(path):
            dotted = match["module"].replace("/", ".")
            if dotted.endswith(".__init__"):
                packages.add(dotted.removesuffix(".__init__"))
            else:
                modules.add(dotted)
    return packages, modules


def parents_of(module: str) -> Iterator[str]:
    """Yields the packages above a module, nearest first."""
    while module := module.rpartition(".")[0]:
        yield module


def _is_public(module: str) -> bool:
    top, *inner = module.split(".")
    is_private = any(part.startswith("_") for part in (top, *inner))
    return (
        not is_private and top not in _NOT_THE_PACKAGE and not {"test", "tests"}.intersection(inner)
    )
