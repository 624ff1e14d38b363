"""The errors for words that the command line does not know, with what to type instead."""

from collections.abc import Collection

from studio_installer.model.errors import InputError, closest, did_you_mean
from studio_installer.options import COMMANDS, OPTIONS

# The commands and flags of pip, uv and conda that people try here, and ours for the same job.
_OUR_COMMAND = {
    **dict.fromkeys(("sync", "repair", "fix", "create", "venv", "init"), "install"),
    **dict.fromkeys(("doctor", "verify", "audit"), "check"),
    **dict.fromkeys(("why", "show", "tree", "info"), "explain NAME"),
    **dict.fromkeys(("status", "ls"), "list"),
    **dict.fromkeys(("freeze", "export", "compile"), "lock FILE"),
    **dict.fromkeys(("rm", "delete"), "remove NAME"),
    **dict.fromkeys(("download", "wheel", "pack"), "bundle DIR"),
    **dict.fromkeys(("cache", "prune"), "clean"),
    **dict.fromkeys(("exec", "python", "shell", "activate"), "run PROGRAM"),
    "outdated": "list --outdated",
    "undo": "rollback",
    "pip": "add NAME",
}
_FOR_FLAG = {
    **dict.fromkeys(("--upgrade-package", "-P"), "Use the command `upgrade NAME`."),
    **dict.fromkeys(
        ("--force-reinstall", "--reinstall", "--reinstall-package"),
        "Use --deep, which hashes every file and restores those that differ.",
    ),
    **dict.fromkeys(
        ("--user", "--system", "--target", "--prefix", "--break-system-packages"),
        "The installer changes only venvs. Name one with --venv.",
    ),
    **dict.fromkeys(("--no-cache", "--no-cache-dir"), "The command `clean` empties the cache."),
    "--dry-run": "Use the command `plan`, which takes the same options and changes nothing.",
    "--torch-backend": "Use --backend.",
    "--prerelease": "Use --pre.",
    "--default-index": "Use --index-url.",
    "--index": "Use --extra-index-url.",
    "--no-index": "Use --offline, with --find-links.",
    "--no-build-isolation": "Leave it out: a package that needs torch to build gets the venv's.",
    "-p": "Use --python.",
}


def unknown_command(word: str, given: Collection[str]) -> InputError:
    """Returns the error for a word that is no command. `given` names the options beside it."""
    if ours := _OUR_COMMAND.get(word):
        return InputError(f"Unknown command '{word}'.", f"Use `{ours}`.")
    if word.endswith((".txt", ".in")):
        return InputError(f"Unknown command '{word}'.", f"To install from that file, use -r {word}")
    if not {"upgrade", "add", "remove"}.isdisjoint(given) and not closest(word, COMMANDS):
        return unexpected_operand(word, given)
    return InputError(f"Unknown command '{word}'.", did_you_mean(word, COMMANDS))


def unexpected_operand(word: str, given: Collection[str]) -> InputError:
    """Returns the error for a word that neither the command nor an option takes."""
    if word.endswith((".txt", ".in")):
        fix = f"To install that, use -r {word}"
    elif "upgrade" in given:
        fix = f"--upgrade moves every package. To move only this one, use `upgrade {word}`."
    elif "remove" in given:
        fix = "--remove takes one package. The command `remove` takes several."
    elif "add" in given:
        fix = "--add takes one package. The command `add` takes several."
    else:
        fix = f"To install that, use `add {word}`. To remove it, use `remove {word}`."
    return InputError(f"Unexpected argument '{word}'.", fix)


def unknown_option(flag: str) -> InputError:
    """Returns the error for a flag that the installer does not have."""
    guess = closest(flag, [option.flag for option in OPTIONS.values()])
    fix = _FOR_FLAG.get(flag) or (f"Did you mean '{guess}'?" if guess else "See --help.")
    return InputError(f"Unknown option {flag}.", fix)
