"""Prints the GPUs that NVML reports, in nvidia-smi's CSV format.

It runs as a child process, because a hung driver blocks the caller.
"""

import ctypes
import sys

NOT_LOADABLE = 100


def main(library: str) -> int:
    """Prints a row for each GPU, and returns NVML's status."""
    try:
        nvml = ctypes.CDLL(library)
    except OSError:
        return NOT_LOADABLE
    if status := nvml.nvmlInitWithFlags(0):
        return int(status)
    driver, count = ctypes.create_string_buffer(80), ctypes.c_uint()
    nvml.nvmlSystemGetDriverVersion(driver, 80)
    nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
    for index in range(count.value):
        handle, major, minor = ctypes.c_void_p(), ctypes.c_int(), ctypes.c_int()
        name, uuid = ctypes.create_string_buffer(96), ctypes.create_string_buffer(96)
        if nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(handle)):
            continue
        nvml.nvmlDeviceGetName(handle, name, 96)
        nvml.nvmlDeviceGetUUID(handle, uuid, 96)
        failed = nvml.nvmlDeviceGetCudaComputeCapability(
            handle, ctypes.byref(major), ctypes.byref(minor)
        )
        capability = "[N/A]" if failed else f"{major.value}.{minor.value}"
        print(
            index,
            uuid.value.decode(),
            name.value.decode(),
            capability,
            driver.value.decode(),
            sep=", ",
        )
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
