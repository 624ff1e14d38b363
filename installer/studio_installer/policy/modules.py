"""Which modules a distribution provides."""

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


def top_level_modules(dist: Dist) -> list[str]:
    """Returns the module that is named like the distribution, or else all that look public."""
    prefix = f"{dist.site}/"
    tops = set()
    for path in dist.files:
        if path.startswith(prefix) and path.endswith((".py", ".so", ".pyd")):
            top, slash, rest = path.removeprefix(prefix).partition("/")
            if not slash or rest == "__init__.py":
                tops.add(top.partition(".")[0])
    public = sorted(top for top in tops if top.isidentifier() and not top.startswith("_"))
    named_alike = [top for top in public if normalize(top) == dist.name]
    return named_alike or [top for top in public if top not in _NOT_THE_PACKAGE]
