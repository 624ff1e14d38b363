"""A script that compiles the source files in a list, or checks their bytecode.

The venv's Python runs it, because bytecode is specific to a Python version.
"""

import compileall
import contextlib
import gc
import importlib.util
import marshal
import os
import py_compile
import sys
import warnings

# SOURCE_DATE_EPOCH would otherwise choose a kind of bytecode that is hashed at every import.
_BY_TIME = py_compile.PycInvalidationMode.TIMESTAMP


def header_for(source: str) -> bytes:
    """Returns the 16-byte header that up-to-date bytecode for this source file has."""
    status = os.stat(source)
    stamp = (int(status.st_mtime), status.st_size)
    return (
        importlib.util.MAGIC_NUMBER
        + bytes(4)
        + b"".join((n & 0xFFFFFFFF).to_bytes(4, "little") for n in stamp)
    )


def code_of(source: str) -> object:
    """Compiles a source file, and returns its code object."""
    with open(source, "rb") as file:
        return compile(file.read(), source, "exec", dont_inherit=True)


def is_harmful(target: str, thorough: bool) -> bool:
    """Whether a `.pyc` file is damaged although its header, which is all Python checks, is valid.

    With `thorough`, its code is also compared with freshly compiled code.
    """
    try:
        source = importlib.util.source_from_cache(target)
        with open(target, "rb") as file:
            is_stale = file.read(16) != header_for(source)
            if is_stale or target != importlib.util.cache_from_source(source):
                return False
            data = file.read()
    except (OSError, ValueError):
        return False
    try:
        code = marshal.loads(data)
        return type(code).__name__ != "code" or (thorough and code != code_of(source))
    except Exception:
        return True


def main(action: str, listing: str, stop: str = "") -> None:
    """Runs the action `compile`, `load` or `compare` on each path in the file `listing`.

    Compiling ends early when the file `stop` appears. The other two actions print the position of
    each damaged `.pyc` file in the list.
    """
    gc.disable()
    warnings.simplefilter("ignore")
    if action == "compile" and hasattr(os, "nice"):
        os.nice(10)
    with open(listing, "rb") as file:
        paths = file.read().decode("utf-8", "surrogatepass").split("\0")
    for number, path in enumerate(map(os.path.normpath, paths)):
        if action != "compile":
            if is_harmful(path, action == "compare"):
                print("harmful", number, flush=True)
        elif os.path.exists(stop):
            return
        else:
            with contextlib.suppress(OSError, ValueError):
                compileall.compile_file(path, quiet=2, invalidation_mode=_BY_TIME)


if __name__ == "__main__":
    main(*sys.argv[1:])
