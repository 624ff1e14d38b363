"""Works out which importable modules a distribution provides."""

import re
from collections.abc import Iterable, Iterator

from studio_installer.model.installed import Dist
from studio_installer.model.names import normalize

# Some wheels ship these by mistake, next to their real package.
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

# Matches a Python module's file. It excludes lib*.so, which is a plain shared library.
_MODULE_FILE = re.compile(
    r"(?!.*(^|/)lib[^/.]*\.so$)(?P<module>([^\W\d]\w*/)*[^\W\d]\w*)(\.py|(\.[\w-]+)?\.(so|pyd))"
)


def modules_of(dist: Dist) -> list[str]:
    """Returns the modules that users of an installed distribution import."""
    prefix = f"{dist.site}/"
    paths = (path.removeprefix(prefix) for path in dist.files if path.startswith(prefix))
    return main_modules(dist.name, paths)


def main_modules(name: str, paths: Iterable[str]) -> list[str]:
    """Returns the main modules of the distribution `name`, given its paths in site-packages.

    That is the module with the distribution's name, if there is one. Otherwise it is all the
    top-level modules that look public or, if there are none, those inside a namespace package.
    """
    packages, plain_modules = _packages_and_modules(paths)
    if named_alike := [module for module in packages | plain_modules if normalize(module) == name]:
        return sorted(named_alike)[:1]
    outermost = (
        module for module in packages | plain_modules if packages.isdisjoint(parents_of(module))
    )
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
    """Yields a module's parent packages, nearest first: `a.b` and `a` for `a.b.c`."""
    while module := module.rpartition(".")[0]:
        yield module


def _is_public(module: str) -> bool:
    top, *inner = module.split(".")
    is_private = any(part.startswith("_") for part in (top, *inner))
    return (
        not is_private and top not in _NOT_THE_PACKAGE and not {"test", "tests"}.intersection(inner)
    )
