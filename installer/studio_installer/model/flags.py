"""Describes a command-line option on the field that stores its value.

A field of `Request` or `RunOptions` that is annotated with a `Flag` gets its flag, its
STUDIO_INSTALL_* variable and its line of help from that. A `bool` field is a switch, and a tuple
field can be given many times.
"""

from typing import Any, Literal, NamedTuple

Group = Literal["stack", "sources", "pythons", "checks", "run", "output"]
"""Options that belong together. A command takes whole groups, and single options of `run`."""

ValueKind = Literal[
    "text",
    "name",
    "lower-case",
    "path",
    "path-or-name",
    "path-or-none",
    "requirement",
    "editable",
    "command-line",
    "date-or-none",
    "duration",
    "seconds",
    "wait",
    "index-strategy",
    "progress-mode",
]
"""How a value is checked and converted."""


class Flag(NamedTuple):
    """How an option is written and described."""

    group: Group
    usage: str
    """The flags, with the long one last, then the name of any value: `-r --requirement FILE`."""
    help: str
    kind: ValueKind = "text"
    has_variable: bool = True
    """Whether an environment variable can set the option.

    Most repeatable options have none, because a variable has only one value.
    """
    in_api: bool = True
    is_advanced: bool = False
    """If true, only `COMMAND --help` lists the option."""

    @property
    def names(self) -> list[str]:
        """The flags, with the long one last."""
        return [word for word in self.usage.split() if word.startswith("-")]

    @property
    def long(self) -> str:
        """The long flag, such as `--requirement`."""
        return self.names[-1]


def flags_of(record: Any) -> dict[str, Flag]:
    """Returns the flag of each field of a named tuple that has one."""
    flags = {}
    for name, annotation in record.__annotations__.items():
        for mark in getattr(annotation, "__metadata__", ()):
            if isinstance(mark, Flag):
                flags[name] = mark
    return flags
