"""Counts GPUs: `python cuda.py [LIBMXNET]`. It is a script, since counting starts CUDA.

With no argument it asks NVIDIA's driver. Otherwise it asks MXNet, and fails with the reason if
MXNet finds none only because CUDA does not work.
"""

import ctypes
import mmap
import sys

_SUCCESS, _STUB_LIBRARY, _NO_DEVICE = 0, 34, 100


def driver_count() -> int:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int()
    status = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    if status not in (_SUCCESS, _STUB_LIBRARY, _NO_DEVICE):
        name = ctypes.c_char_p(b"an unknown error")
        driver.cuGetErrorName(status, ctypes.byref(name))
        sys.exit(f"NVIDIA's driver gives {(name.value or b'').decode()} ({status})")
    return count.value


def mxnet_count(path: str) -> int:
    library = ctypes.CDLL(path)
    if not hasattr(library, "MXGetGPUCount"):  # before 1.3
        return driver_count()
    count = ctypes.c_int()
    if library.MXGetGPUCount(ctypes.byref(count)):
        library.MXGetLastError.restype = ctypes.c_char_p
        error = library.MXGetLastError().decode(errors="replace")
        sys.exit(" ".join(error.split("Stack trace")[0].split()))
    if not count.value and driver_count():
        # MXNet answers 0 for cudaErrorInsufficientDriver.
        sys.exit("NVIDIA's driver sees a GPU and MXNet does not; the driver may be too old for it")
    return count.value


def has_kernels(path: str) -> bool:
    """Whether a library was built with CUDA. Section names stand at the end of its file."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return b".nv_fatbin" in content[-(1 << 20) :]


if __name__ == "__main__":
    print(mxnet_count(sys.argv[1]) if sys.argv[1:] else driver_count())
