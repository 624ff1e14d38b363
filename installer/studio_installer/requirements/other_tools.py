"""Recognises other tools' files, which the installer cannot read, and suggests what to pass."""

from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

from studio_installer.model.errors import InputError
from studio_installer.util.files import list_folder


class _Kind(NamedTuple):
    patterns: tuple[str, ...]
    what: str
    fix: str


_KINDS = (
    _Kind(
        ("poetry.lock",),
        "Poetry's lock",
        "Name its folder with --project. For the locked versions, write them out with "
        "`poetry export -o requirements.txt`, and give that file to -r.",
    ),
    _Kind(
        ("pdm.lock",),
        "PDM's lock",
        "Write it out with `pdm export -f pylock -o pylock.toml`, and give that file to --lock.",
    ),
    _Kind(
        ("Pipfile", "Pipfile.lock"),
        "a Pipenv file",
        "Write it out with `pipenv requirements > requirements.txt`, and give that file to -r.",
    ),
    _Kind(
        ("pixi.toml", "pixi.lock"),
        "a file for pixi, which installs conda packages",
        "List the Python packages of its dependencies and pypi-dependencies in a requirements "
        "file, and give that to -r. Leave out Python, CUDA and compilers.",
    ),
    _Kind(
        ("*env*.y*ml", "*conda*.y*ml"),
        "a conda environment",
        "List its Python packages, those under `pip:` too, in a requirements file, and give that "
        "to -r. Write `pytorch=2.6` as `torch==2.6.*`, and leave out Python, CUDA and compilers.",
    ),
)
# These names are too common to identify a folder's tool, so they apply only to a given file.
_BY_SUFFIX = (
    _Kind(("setup.py", "setup.cfg"), "part of a project", "Name its folder with --project."),
    _KINDS[-1]._replace(patterns=("*.yml", "*.yaml"), what="YAML, probably a conda environment"),
    _Kind(("*.py",), "a Python script", "List what it needs in a requirements file."),
)


def refuse_other_tools_file(path: Path) -> None:
    """Raises if a file that was passed as requirements, a lock or a project is another tool's."""
    _refuse(path, (*_KINDS, *_BY_SUFFIX))


def refuse_other_tools_folder(folder: Path) -> None:
    """Raises if a folder that has no pyproject.toml contains another tool's dependency file."""
    for name in list_folder(folder):
        _refuse(folder / name, _KINDS)


def _refuse(path: Path, kinds: tuple[_Kind, ...]) -> None:
    for kind in kinds:
        if any(fnmatch(path.name, pattern) for pattern in kind.patterns) and path.is_file():
            raise InputError(f"{path} is {kind.what}. This installer does not read it.", kind.fix)
