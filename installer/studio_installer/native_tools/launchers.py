"""Writes the small programs by which a tool's own are started by name in the activated venv.

A launcher finds the venv from its own place, so that it still works after a move. Whatever it sets
reaches only the tool.
"""

import io
import os
import shlex
import sys
import zipfile
from collections.abc import Mapping
from typing import NamedTuple

from studio_installer.model.layout import SCRIPTS, WINDOWS
from studio_installer.util.pip_internals import windows_launcher

VENV = "{venv}"
"""Stands for the venv's folder in a launcher's words, until the launcher runs."""

_SH_START = """\
#!/bin/sh
# Starts a native tool of this venv. studio-installer writes this file.
self=$0
if [ -L "$self" ]; then self=$(readlink -f -- "$self"); fi
venv=$(CDPATH='' cd -- "${self%/*}/.." && pwd)
"""
# This is a script for both sh and Python, as people also start it with `python`.
_PYTHON_START = """\
#!/bin/sh
'''exec' "${0%/*}/python" "$0" "$@"
' '''
"""
_IN_PYTHON = """\
# Starts a native tool of this venv. studio-installer writes this file.
import os, sys
words = [word.replace("{{venv}}", sys.prefix) for word in {words!a}]
for name, value in {env!a}.items():
    os.environ.setdefault(name, value.replace("{{venv}}", sys.prefix))
"""
_RUN_SCRIPT = """\
import runpy
sys.argv[:1] = words
sys.path.insert(0, os.path.dirname(words[0]))
runpy.run_path(words[0], run_name="__main__")
"""
_RUN_ENTRY_POINT = """\
from importlib.metadata import EntryPoint
sys.path.insert(0, words[0])
sys.exit(EntryPoint("", {entry_point!a}, "").load()())
"""
_RUN_ON_WINDOWS = """\
import signal, subprocess
folders = [folder.replace("{{venv}}", sys.prefix) for folder in {libraries!a}]
os.environ["PATH"] = os.pathsep.join([*folders, os.environ.get("PATH", "")])
program = subprocess.Popen(words + sys.argv[1:])
signal.signal(signal.SIGINT, signal.SIG_IGN)
sys.exit(program.wait())
"""


class Program(NamedTuple):
    """What one launcher starts."""

    words: tuple[str, ...]
    """The command line or, with an `entry_point`, only the folder to import that from."""
    libraries: tuple[str, ...] = ()
    env: Mapping[str, str] = {}
    entry_point: str = ""


def launcher_path(name: str) -> str:
    """Returns the launcher's path in the venv, for a program's name."""
    return f"{SCRIPTS}/{name}.exe" if WINDOWS else f"{SCRIPTS}/{name}"


def launcher_for(program: Program) -> bytes:
    """Returns a launcher's content."""
    code = _IN_PYTHON.format(words=list(program.words), env=dict(program.env))
    if program.entry_point:
        code += _RUN_ENTRY_POINT.format(entry_point=program.entry_point)
    elif program.words[0].endswith(".py"):
        code += _RUN_SCRIPT
    elif WINDOWS:
        code += _RUN_ON_WINDOWS.format(libraries=list(program.libraries))
    else:
        return os.fsencode(_for_sh(program))
    return _as_exe(code) if WINDOWS else (_PYTHON_START + code).encode()


def _for_sh(program: Program) -> str:
    lines = [
        f'[ -n "${{{name}-}}" ] || export {name}={_quoted(value)}\n'
        for name, value in program.env.items()
    ]
    if program.libraries:
        name = "DYLD_LIBRARY_PATH" if sys.platform == "darwin" else "LD_LIBRARY_PATH"
        folders = _quoted(":".join(program.libraries))
        lines.append(f'export {name}={folders}"${{{name}:+:${name}}}"\n')
    command = " ".join(map(_quoted, program.words))
    return "".join([_SH_START, *lines, f'exec {command} "$@"\n'])


def _quoted(word: str) -> str:
    """Quotes a word for sh, in which only the venv's folder is expanded."""
    return '"$venv"'.join(shlex.quote(part) if part else "" for part in word.split(VENV)) or "''"


def _as_exe(code: str) -> bytes:
    """Returns a real program, as pip makes one. A batch file's arguments would be read by cmd."""
    script = io.BytesIO()
    with zipfile.ZipFile(script, "w") as archive:
        archive.writestr(zipfile.ZipInfo("__main__.py"), code)
    return windows_launcher() + b"#!<launcher_dir>\\python.exe\r\n" + script.getvalue()
