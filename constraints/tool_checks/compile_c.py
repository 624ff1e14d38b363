"""A C compiler builds a library that then loads and computes: compile_c.py [FOLDER OF THE TOOL]

Without a folder, this tries the compiler that Triton would take from the machine.
"""

import ctypes
import os
import shutil
import subprocess
import sys
from pathlib import Path

SOURCE = """
#include <stdlib.h>
#ifdef _WIN32
__declspec(dllexport)
#endif
int doubled(const char *digits) { return 2 * atoi(digits); }
"""

if any(sys.argv[1:]):
    names = ["cc"]
else:
    names = [os.environ["CC"]] if os.environ.get("CC") else ["gcc", "clang"]
compiler = next(filter(None, map(shutil.which, names)), None)
if compiler is None:
    sys.exit(f"there is no {' or '.join(names)}")
Path("doubled.c").write_text(SOURCE)
library = os.path.abspath("doubled.dll" if os.name == "nt" else "doubled.so")
if subprocess.call([compiler, "doubled.c", "-O3", "-shared", "-fPIC", "-o", library]):
    sys.exit(f"{compiler} cannot build a library")
if ctypes.CDLL(library).doubled(b"21") != 42:
    sys.exit(f"what {compiler} built computes wrongly")
