"""Builds the text for --help and --version."""

from collections.abc import Iterable, Iterator, Sequence

from studio_installer import __version__
from studio_installer.options import COMMANDS, GROUP_TITLES, OPTIONS, Command, Option

_HELP_COLUMN = 27
# What a studio's users are shown. An empty text stands for the command's usual one.
_STUDIO_COMMANDS = {
    "install": "install or repair {} (the default)",
    "run": "start {}, or another program in its environment",
    "update": "move {} to its newest release",
    "rollback": "go back to the release before",
    "check": "look for problems; changes nothing",
    **dict.fromkeys(("add", "remove", "list", "report", "clean", "uninstall"), ""),
}
_STUDIO_OPTIONS = ("extras", "backend", "index_url", "offline", "cache_dir", "verbose")


def help_or_version(argv: Sequence[str], program: str, studio: str = "") -> str | None:
    """Returns the text for --help or --version, or None if the arguments have neither.

    For an installer that a `studio` ships, the first page is for that studio's users.
    """
    if "-h" in argv or "--help" in argv or list(argv[:1]) == ["help"]:
        named = [COMMANDS[word] for word in argv if word in COMMANDS]
        first_page = _studio_help(program, studio) if studio else _general_help(program)
        lines = _command_help(named[0], program) if named else first_page
        return "\n".join(lines) + "\n"
    if "--version" in argv or "-V" in argv:
        return f"studio-installer {__version__}\n"
    return None


def _general_help(program: str) -> Iterator[str]:
    install = COMMANDS["install"]
    yield f"usage: {program} [COMMAND] [OPTIONS] [--help] [--version]"
    yield "\nMakes a venv that trains on this machine, and verifies it. Run it again to repair."
    yield "\ncommands (COMMAND --help lists the options of each):"
    for command in COMMANDS.values():
        yield _line(f"{command.name} {command.operand}", command.help)
    usual = [option for option in OPTIONS.values() if not option.declared.is_advanced]
    yield from _option_lines(filter(install.takes, usual), install)
    yield f"\nexample:\n  {program} {install.example}"


def _studio_help(program: str, studio: str) -> Iterator[str]:
    yield f"usage: {program} [COMMAND] [OPTIONS] [--help] [--version]"
    yield f"\nInstalls {studio} for this machine, and verifies it. Run it again to repair."
    yield "\ncommands (COMMAND --help lists all options of each):"
    for name, text in _STUDIO_COMMANDS.items():
        yield _line(f"{name} {COMMANDS[name].operand}", text.format(studio) or COMMANDS[name].help)
    yield "\nusual options:"
    for option in (OPTIONS[name] for name in _STUDIO_OPTIONS):
        yield _line(f"{', '.join(option.flags)} {option.value}", option.declared.help)


def _command_help(command: Command, program: str) -> Iterator[str]:
    yield " ".join(f"usage: {program} {command.name} {command.operand} [OPTIONS]".split())
    yield f"\n{command.name}: {command.help}"
    if command.more_help:
        yield f"\n{command.more_help}"
    yield from _option_lines(filter(command.takes, OPTIONS.values()), command)
    if command.example:
        yield f"\nexample:\n  {program} {command.name} {command.example}"


def _option_lines(options: Iterable[Option], command: Command) -> Iterator[str]:
    options = list(options)
    for group, title in GROUP_TITLES.items():
        members = [option for option in options if option.declared.group == group]
        if not members:
            continue
        is_remembered = command.name == "install" and members[0].is_remembered
        yield f"\n{title}; the venv remembers these:" if is_remembered else f"\n{title}:"
        for option in members:
            mark = " *" if option.is_repeatable else ""
            yield _line(f"{', '.join(option.flags)} {option.value}", option.declared.help + mark)
    yield ""
    if any(option.is_repeatable for option in options):
        yield "* can be given many times. Most options can also be set as STUDIO_INSTALL_<OPTION>."
    else:
        yield "Each option can also be set as STUDIO_INSTALL_<OPTION>."


def _line(usage: str, text: str) -> str:
    return f"  {usage:{_HELP_COLUMN - 3}} {text}"
