"""Turn a venv into one that trains on this machine. See `python install.py --help`.

This file must parse on any Python, so that an old one gets a message and not a SyntaxError.
"""

import os
import sys

TOO_OLD = "This installer needs Python 3.10 or newer, and this is Python {}.{}."
GET_PYTHON = "Install one from https://www.python.org/downloads/ and run install.py with it."


def refuse_old_python():
    # type: () -> int
    message = TOO_OLD.format(*sys.version_info[:2])
    if "--json" in sys.argv or os.environ.get("STUDIO_INSTALL_JSON", "0") not in ("", "0"):
        import json

        result = {"v": 1, "event": "result", "ok": False, "exit": 2, "overall": 0.0}
        result.update(backend=None, variant=None, torch=None, serves=[], packages={})
        result.update(skipped=[], changed=[], problems=[], runtime={})
        result["error"] = {"code": "old-python", "message": message, "fix": GET_PYTHON}
        sys.stdout.write(json.dumps(result) + "\n")
    sys.stderr.write("error: " + message + "\n" + GET_PYTHON + "\n")
    return 2


def isolate():
    # type: () -> None
    """Import from the standard library and from us alone: the venv may be what is broken."""
    folders = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    foreign = [os.path.normpath(folder) for folder in folders]
    stdlib = os.path.dirname(os.__file__)
    base = (sys.base_prefix, sys.base_exec_prefix, stdlib)
    sys.path[:] = [os.path.join(os.path.dirname(os.path.realpath(__file__)), "installer")] + [
        entry
        for entry in sys.path
        if entry == stdlib
        or (entry.startswith(base) and entry not in foreign and "-packages" not in entry)
    ]


if __name__ == "__main__":
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit(refuse_old_python())
    isolate()
    # A bundle may be shared by many machines, and stays as it was made.
    if os.path.exists(os.path.join(os.path.dirname(sys.path[0]), "bundle.json")):
        sys.dont_write_bytecode = True
    from studio_installer.cli import main

    main(bootstrap=True)
