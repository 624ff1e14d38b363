"""nvcc builds a library with a kernel, which then loads. That needs no GPU."""

import ctypes
import os
import shutil
import subprocess
import sys
from pathlib import Path

SOURCE = """
#include <string>
#include <thrust/version.h>
__global__ void twice(float* values) { values[threadIdx.x] *= 2; }
extern "C" void launch(float* values) { twice<<<1, 8>>>(values); }
extern "C" int length(const char* text) { return std::string(text).size(); }
"""

nvcc = shutil.which("nvcc")
if nvcc is None:
    sys.exit("there is no nvcc")
Path("twice.cu").write_text(SOURCE)
library = os.path.abspath("twice.so")
commands = [[nvcc, "-shared", "-Xcompiler", "-fPIC", "-o", library]]
if home := os.environ.get("CUDA_HOME"):
    # torch starts nvcc in this way when it builds an extension.
    compiler = ["-ccbin", os.environ["CC"]] if os.environ.get("CC") else []
    commands.append([os.path.join(home, "bin", "nvcc"), *compiler, "-E", "-o", "twice.ii"])
for command in commands:
    built = subprocess.run([*command, "twice.cu"], capture_output=True, text=True, errors="replace")
    if built.returncode:
        print(built.stdout, built.stderr)
        sys.exit("nvcc cannot build a kernel: " + built.stderr.strip().partition("\n")[0])
if ctypes.CDLL(library).length(b"kernel") != 6:
    sys.exit("what nvcc built computes wrongly")
