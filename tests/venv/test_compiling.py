"""What a job will import is compiled before the job begins."""

import shutil

import pytest

from studio_installer.venv.imports import Sources, warm_modules
from support import wheels
from support.world import posix_only


def reached(tmp_path, files, *roots):
    for name, text in files.items():
        path = tmp_path / "site" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
    sources = Sources(tmp_path, "site", {f"site/{name}" for name in files})
    return [module for module, _ in sources.reached_from(roots)]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import pkg.a, pkg.b as c", ["pkg.a", "pkg.b"]),
        ("from . import b, a", ["pkg.b", "pkg.a"]),
        ("from .a import name\r\nfrom pkg import (\r\n    b,\r\n)", ["pkg.a", "pkg.b"]),
        ("from .sub.deep import name", ["pkg.sub", "pkg.sub.deep", "pkg.c"]),
        ("import os, pkg\nfrom ..... import nothing", []),
        ("def later():\n    import pkg.a", []),
    ],
)
def test_plain_imports_are_followed_in_pythons_order(tmp_path, source, expected):
    files = dict.fromkeys(["pkg/a.py", "pkg/b.py", "pkg/c.py", "pkg/sub/__init__.py"], "")
    files |= {"pkg/__init__.py": source, "pkg/sub/deep.py": "from .. import c"}
    assert reached(tmp_path, files, "pkg", "absent") == ["pkg", *expected]


def test_the_shipped_list_names_modules():
    names = warm_modules()
    assert names and all(part.isidentifier() for name in names for part in name.split("."))


def compiled(world):
    return {path.name.partition(".")[0] for path in world.site.glob("lazy/__pycache__/*.pyc")}


@pytest.fixture
def lazy(world):
    """Options for a package that imports one module in a way that its source does not show."""
    wheels.torch(world.links)
    files = dict.fromkeys(["lazy/used.py", "lazy/extra.py", "lazy/unused.py"], "")
    files["lazy/__init__.py"] = "__import__('lazy.' + 'used')"
    wheels.wheel(world.links, "lazy", files=files)
    return world.asking("lazy")


def test_an_inherited_proof_says_what_to_compile(world, lazy):
    world.env["USERPROFILE"] = str(world.root)
    world.run(*lazy)
    shutil.rmtree(world.cache / "bytecode")
    world.venv = world.root / "second"
    assert "earlier run" in world.run(*lazy, "--venv", world.venv)["verified"]
    assert compiled(world) == {"__init__", "used"}


@posix_only
def test_the_cache_takes_up_what_a_later_venv_compiled(world, lazy):
    world.run(*lazy)
    world.write("rules/check.py", "import lazy.extra")
    check = world.rules('[[smoke]]\nid = "check"\nscript = "check.py"')
    for name, options in (("second", check), ("third", [])):
        world.venv = world.root / name
        world.run(*lazy, *options, "--venv", world.venv)
    assert compiled(world) == {"__init__", "used", "extra"}
