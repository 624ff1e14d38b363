"""The commands, and which options each takes.

The options themselves are declared on the fields of `Request` and `RunOptions`.
"""

from collections.abc import Iterator
from typing import NamedTuple, get_origin

from studio_installer.model.flags import Flag, Group, flags_of
from studio_installer.model.request import Request, RunOptions
from studio_installer.util.option_kinds import convert

GROUP_TITLES: dict[Group, str] = {
    "stack": "what to install",
    "sources": "where packages come from (pip's configuration applies too)",
    "pythons": "where Pythons come from",
    "checks": "what to verify",
    "run": "this run",
    "output": "output",
}


class Option(NamedTuple):
    """One option: its field, and how it is written."""

    name: str
    """The name of its field, which the API uses too."""
    declared: Flag
    is_repeatable: bool
    is_remembered: bool

    @property
    def flags(self) -> list[str]:
        """The option's flags, with the long one last."""
        return self.declared.names

    @property
    def flag(self) -> str:
        """Its long flag."""
        return self.declared.long

    @property
    def value(self) -> str:
        """The name of its value in --help, such as FILE. Empty for a switch."""
        return self.declared.usage.partition(self.flag)[2].strip()

    @property
    def variable(self) -> str:
        """Its environment variable."""
        return f"STUDIO_INSTALL_{self.name.upper()}"

    def convert(self, text: str) -> object:
        """Returns a value as its field stores it. Raises InputError if it is not valid."""
        return convert(self.declared.kind, text)


class Command(NamedTuple):
    """A command. It is run by a function in `commands/`, in a module of the same name."""

    name: str
    operand: str
    """Its operands in --help: `DIR` is one, `NAME...` one or more, and `[NAME...]` any number."""
    help: str
    shared: tuple[str, ...] = ()
    """The groups of options, and the single options, that it has in common with other commands."""
    own: tuple[str, ...] = ()
    """Options that are dangerous to ignore, so commands that do not list them reject them."""
    example: str = ""
    more_help: str = ""
    """Further lines for its own page of help."""
    function: str = ""
    """The name of its function, if that is not the command's."""

    def takes(self, option: Option) -> bool:
        """Whether an option has an effect on this command."""
        names = (*self.shared, *self.own, "output", "cache_dir")
        if option.name == "wait":
            return "venv" in names
        return option.name in names or option.declared.group in names


def _declared_options() -> Iterator[Option]:
    for record in (Request, RunOptions):
        for name, flag in flags_of(record).items():
            field_type = record.__annotations__[name].__origin__
            yield Option(name, flag, get_origin(field_type) is tuple, record is Request)


OPTIONS = {option.name: option for option in _declared_options()}
FOR_THE_BOOTSTRAP = ("index_url", "find_links", "offline", "venv")
"""These affect where the installer's own tools come from, so every command accepts them."""

_REQUEST = ("stack", "sources", "pythons", "checks", "venv", "offline")
_AUDIT = ("deep", "probe_timeout")
_CHANGE = (*_REQUEST, *_AUDIT, "retry_optional", "even_if_running")
_COMMANDS = (
    Command(
        "install",
        "",
        "create, complete or repair the environment (the default)",
        shared=(*_CHANGE, "upgrade"),
        example="--with vision --add wandb",
    ),
    Command(
        "add",
        "[REQUIREMENT...]",
        "add or pin packages, and remember them",
        shared=(*_CHANGE, "upgrade"),
        example="wandb 'trl<1' -e ../my-library",
        more_help="A requirement is a name, a name with versions, a git URL, a wheel or a folder.\n"
        "Here -r FILE copies the file's lines once, and adds them beside the stack.\n"
        "Adding a git branch again fetches its new commit.",
        function="install",
    ),
    Command(
        "remove",
        "NAME...",
        "remove packages, with what only they needed",
        shared=_CHANGE,
        example="wandb tensorboard",
        more_help="It takes back an `add`, or leaves out a package of the default stack.",
        function="install",
    ),
    Command(
        "upgrade",
        "[NAME...]",
        "move packages to their newest releases",
        shared=_CHANGE,
        example="peft",
        more_help="Other packages move only as far as these demand. With no name, all move.",
        function="install",
    ),
    Command(
        "list",
        "",
        "show what was asked for and what is installed; changes nothing",
        shared=("sources", "venv", "project", "offline"),
        own=("outdated",),
        example="--outdated",
        function="list_packages",
    ),
    Command(
        "run",
        "[NAME [ARGUMENT...]]",
        "repair the venv if need be, and run a program in it",
        shared=_CHANGE,
        example="python train.py --epochs 3",
        more_help="NAME is a program, or an entry of a studio's `run` table (`default`).\n"
        "The installer's options come before NAME. All that follows is the program's.",
        function="run_program",
    ),
    Command(
        "plan",
        "",
        "show what install would do, and why; changes nothing",
        shared=(*_REQUEST, *_AUDIT, "upgrade", "retry_optional"),
        own=("host", "no_resolve"),
        example="-r requirements.txt --venv ~/envs/studio",
    ),
    Command(
        "check",
        "",
        "examine any venv or conda environment; changes nothing",
        shared=(*_REQUEST, *_AUDIT),
        example="--deep",
    ),
    Command(
        "adopt",
        "",
        "keep what pip did, or take over a whole venv, if it verifies",
        shared=(*_REQUEST, *_AUDIT),
        own=("repair",),
        example="--venv ~/envs/old",
    ),
    Command(
        "explain", "NAME", "say why a package is there, or why it is not", _REQUEST, example="torch"
    ),
    Command(
        "rollback",
        "",
        "undo the last change of versions",
        shared=(
            *("sources", "pythons", "venv", "project", "python", "offline", "even_if_running"),
            *_AUDIT,
        ),
    ),
    Command(
        "update",
        "",
        "move a studio's git checkout and its venv to a newer release",
        shared=_CHANGE,
        own=("check",),
        example="--check",
        more_help="If anything fails, both stay as they were. `upgrade` moves only packages.",
    ),
    Command(
        "bundle",
        "DIR",
        "save all that an install needs without a network",
        shared=(*_REQUEST, "upgrade"),
        own=("host", "with_python"),
        example="/shared/studio --host node.json --host laptop.json",
    ),
    Command(
        "lock",
        "FILE",
        "write one pylock.toml for many machines",
        shared=(*_REQUEST, "upgrade"),
        own=("host", "check"),
        example="pylock.toml --project . --host pc.json --host node.json",
    ),
    Command(
        "ship", "DIR", "write the installer and its starters into a studio's folder", example="."
    ),
    Command(
        "detect",
        "",
        "print this machine as a host file",
        shared=("python", "rules", "pythons"),
        example="> node.json",
    ),
    Command("report", "", "print a redacted summary for a bug report", (*_REQUEST, *_AUDIT)),
    Command("clean", "", "free the cache and the versions kept for rollback", ("venv", "project")),
    Command(
        "uninstall",
        "",
        "list, or delete, the venv and what only it uses",
        shared=("venv", "project", "even_if_running"),
        own=("yes",),
        example="--yes",
        more_help="Your own files in the venv stay. To remove single packages, use `remove`.",
    ),
)
COMMANDS = {command.name: command for command in _COMMANDS}
