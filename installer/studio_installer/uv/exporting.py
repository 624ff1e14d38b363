"""Has uv turn its own lock into the standard one, without resolving anything."""

from collections.abc import Iterable
from pathlib import Path

from studio_installer.model.errors import InputError
from studio_installer.model.project import Feature
from studio_installer.util.run import Run
from studio_installer.uv import messages
from studio_installer.uv.command import run_uv

_EXPORT = ("export", "--frozen", "--offline", "--quiet", "--format=pylock.toml", "--no-header")


def export_lock(lock: Path, features: Iterable[Feature], run: Run) -> Path:
    """Returns a pylock.toml with a uv.lock's packages for some features, less the project."""
    exported = run.new_folder() / "pylock.toml"
    arguments: list[str | Path] = [*_EXPORT, "--no-emit-project", "--no-default-groups"]
    arguments += [f"--{feature.kind}={feature.name}" for feature in features]
    status, output = run_uv(run, [*arguments, "--project", lock.parent, "--output-file", exported])
    if status != 0:
        fix = "Have its maker run `uv lock` again, or pass --lock none to resolve without it."
        raise InputError(f"{lock} cannot be read:\n{messages.complaint(output)}", fix)
    return exported
