"""The C library, for the few calls that Python does not wrap."""

import ctypes

LIBC = ctypes.CDLL(None)


def give_back_memory() -> None:
    """glibc keeps what is freed in the middle of its heap until it is asked."""
    if hasattr(LIBC, "malloc_trim"):
        LIBC.malloc_trim(0)
