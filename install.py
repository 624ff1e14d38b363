"""Turn a venv into one that trains on this machine. See `python install.py --help`.

This file must parse on any Python, so that an old one gets a message and not a SyntaxError.
"""

import os
import sys

TOO_OLD = "This installer needs Python 3.10 or newer, and this is Python {}.{}."
GET_PYTHON = (
    "Run `sh install.sh`, or install.bat on Windows, which fetches one. "
    "Or install one from https://www.python.org/downloads/"
)


def refuse(status, code, message, fix):
    # type: (int, str, str, str) -> None
    """Reports a failure that comes before the installer is imported, and exits."""
    if "--json" in sys.argv or os.environ.get("STUDIO_INSTALL_JSON", "0") not in ("", "0"):
        import json

        result = {"v": 1, "event": "result", "ok": False, "exit": status, "overall": 0.0}
        result.update(backend=None, variant=None, torch=None, serves=[], packages={})
        result.update(skipped=[], changed=[], problems=[], runtime={}, log=None)
        result["error"] = {"code": code, "message": message, "fix": fix}
        sys.stdout.write(json.dumps(result) + "\n")
    sys.stderr.write("error: " + message + "\n" + fix + "\n")
    sys.exit(status)


def isolate():
    # type: () -> None
    """Refuses an old Python, and imports from the standard library alone: a venv may be broken."""
    if sys.version_info < (3, 10):  # noqa: UP036
        refuse(2, "old-python", TOO_OLD.format(*sys.version_info[:2]), GET_PYTHON)
    folders = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    foreign = [os.path.normpath(folder) for folder in folders]
    foreign.append(os.path.dirname(os.path.realpath(__file__)))
    stdlib = os.path.dirname(os.__file__)
    base = (sys.base_prefix, sys.base_exec_prefix, stdlib)
    sys.path[:] = [
        entry
        for entry in sys.path
        if entry == stdlib
        or (entry.startswith(base) and entry not in foreign and "-packages" not in entry)
    ]


def start(root, studio=None, name=""):
    # type: (str, str | None, str) -> None
    """Runs the installer that is in `root`. A shipped one has its `studio`'s folder and name."""
    sys.path.insert(0, os.path.join(root, "installer"))
    # A bundle may be shared by many machines, and stays as it was made.
    if os.path.exists(os.path.join(root, "bundle.json")):
        sys.dont_write_bytecode = True
    try:
        from studio_installer.cli import main
    except (EOFError, ValueError, TypeError, ImportError):
        # Python trusts bytecode that a power cut has damaged behind its header.
        for folder, _, names in os.walk(sys.path[0]):
            for name in (name for name in names if name.endswith(".pyc")):
                os.remove(os.path.join(folder, name))
        from studio_installer.cli import main

    main(bootstrap=True, studio=studio, studio_name=name)


if __name__ == "__main__":
    isolate()
    start(os.path.dirname(os.path.realpath(__file__)))
