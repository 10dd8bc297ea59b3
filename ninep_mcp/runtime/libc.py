"""The C library, for the few calls that Python does not wrap."""

import ctypes

LIBC = ctypes.CDLL(None, use_errno=True)
