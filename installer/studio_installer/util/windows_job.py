"""Uses a Windows job object to end a process tree when the installer ends."""

import contextlib
import ctypes
import struct
import sys
from collections.abc import Iterator

assert sys.platform == "win32"

_EXTENDED_LIMITS = 9
_KILL_ON_JOB_CLOSE = 0x2000
_SET_QUOTA_AND_TERMINATE = 0x0101


@contextlib.contextmanager
def kill_on_close(pid: int) -> Iterator[None]:
    """Kills a process and its descendants when the block ends, or when the installer dies."""
    kernel = ctypes.WinDLL("kernel32")
    kernel.CreateJobObjectW.restype = kernel.OpenProcess.restype = ctypes.c_void_p
    job = ctypes.c_void_p(kernel.CreateJobObjectW(None, None))
    # JOBOBJECT_EXTENDED_LIMIT_INFORMATION: its flags follow two 64-bit time limits.
    limits = ctypes.create_string_buffer(144 if ctypes.sizeof(job) == 8 else 112)
    struct.pack_into("I", limits, 16, _KILL_ON_JOB_CLOSE)
    kernel.SetInformationJobObject(job, _EXTENDED_LIMITS, limits, len(limits))
    process = ctypes.c_void_p(kernel.OpenProcess(_SET_QUOTA_AND_TERMINATE, False, pid))
    kernel.AssignProcessToJobObject(job, process)
    kernel.CloseHandle(process)
    try:
        yield
    finally:
        kernel.CloseHandle(job)
