"""Turns the advice in an error into command lines that a wizard can offer as buttons."""

import re
from collections.abc import Iterator

from studio_installer.model.errors import InstallError
from studio_installer.model.request import RunOptions
from studio_installer.model.results import Action

# Much advice is written in constraint files, so it is recognised by its words. Each pattern has the
# title of a button, and the options to add to the failed command.
_ADVICE = {
    r"--lock none": ("Resolve without the lock file", "--lock none"),
    r"(?:use|with) --upgrade": ("Move to newer versions", "--upgrade"),
    r"--even-if-running": ("Change the venv under the running job", "--even-if-running"),
    r"--wait 600": ("Wait for it", "--wait 600"),
    r"--backend cpu": ("Train on the CPU", "--backend cpu"),
    r"--backend auto": ("Choose torch by the hardware", "--backend auto"),
    r"(?i:pass|use) --no-torch": ("Install without torch", "--no-torch"),
    r"--project none": ("Forget the project", "--project none"),
    r"--reset": ("Forget the remembered options", "--reset"),
    r"--index-strategy unsafe-best-match": (
        "Let any index serve any package, as pip does",
        "--index-strategy unsafe-best-match",
    ),
    r"--python (3\.\d+t?)\b": ("Use Python {}", "--python {}"),
    r"(?i:add) --tool ([\w.+-]*\w)": ("Supply {}", "--tool {}"),
    r"--skip-check ([\w-]+)": ("Leave {} unproven", "--skip-check {}"),
    r"Add that with --add '([\w.,<>=!-]+)'": ("Add {}", "--add {}"),
    r"without --offline": ("Use the network", ""),
    r"raise --probe-timeout": ("Give the checks more time", "--probe-timeout 600"),
}


def actions_for(error: InstallError, options: RunOptions, venv: str | None) -> Iterator[Action]:
    """Yields the commands that may mend a failure. Each repeats the failed run's options."""
    if venv is None:
        return
    typed = (*options.typed, "--venv", venv)
    for name in error.earlier_additions:
        yield Action(f"Remove {name}", ("remove", name, *_without_files_to_add(typed, options)))
    # A program is not started again by a button.
    command = ("install",) if options.command == "run" else (options.command, *options.operands)
    for pattern, (title, more) in _ADVICE.items():
        if match := re.search(pattern, error.fix):
            kept = typed if more else tuple(word for word in typed if word != "--offline")
            added = more.format(*match.groups()).split()
            yield Action(title.format(*match.groups()), (*command, *kept, *added))
    if "`adopt --repair`" in error.fix:
        yield Action("Repair the venv, and keep its packages", ("adopt", "--repair", *typed))
    if "`adopt`" in error.fix:
        yield Action("Keep what is in the venv now", ("adopt", "--venv", venv))


def _without_files_to_add(typed: tuple[str, ...], options: RunOptions) -> list[str]:
    """Leaves out the files of `add -r`, which under another command would replace the stack."""
    files = {f"--requirement={path}" for path in options.added_files}
    return [word for word in typed if word not in files]
