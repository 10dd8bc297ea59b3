"""A large result is kept like any other, but soon moves to a file with no name, whose pages the kernel may drop."""

import contextlib
import ctypes
import mmap
import weakref
from collections.abc import Callable
from typing import BinaryIO

import gevent

from ninep_mcp.hub.contents import PIECE
from ninep_mcp.hub.result import Data, Result

_LIBC = ctypes.CDLL(None)
LARGE = 4 << 20
_DELAY = 1.0  # most results are read at once, and never again


def later(result: Result, new_file: Callable[[], BinaryIO]) -> None:
    if result.size >= LARGE:
        gevent.spawn_later(_DELAY, _move, weakref.ref(result), new_file)


def let_go(data: Data) -> None:
    """Someone has read it, which has brought its pages in."""
    if isinstance(data, memoryview) and isinstance(data.obj, mmap.mmap):
        gevent.spawn_later(_DELAY, data.obj.madvise, mmap.MADV_DONTNEED)


def _move(reference: "weakref.ref[Result]", new_file: Callable[[], BinaryIO]) -> None:
    if (result := reference()) is None:
        return
    parts = [result.json, result.text, *result.attachments.values()]
    with contextlib.suppress(OSError), new_file() as file:  # on a full disk, it stays in memory
        for part in parts:
            for at in range(0, len(part), PIECE):
                file.write(part[at : at + PIECE])
                gevent.sleep(0)
        file.flush()
        rest = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        for at, size in enumerate(map(len, parts)):
            parts[at], rest = rest[:size], rest[size:]
        result.json, result.text = parts[:2]
        result.attachments = dict(zip(result.attachments, parts[2:], strict=True))
    del part
    give_back()


def give_back() -> None:
    """glibc keeps what is freed in the middle of its heap until it is asked."""
    if trim := getattr(_LIBC, "malloc_trim", None):
        trim(0)
